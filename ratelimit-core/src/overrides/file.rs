//! Reads an overrides file.

use std::path::Path;

use super::set::Overrides;
use super::syntax;
use super::watch::Contents;

/// Reads and parses a file once. Each problem starts with the path.
#[cfg(feature = "redis")]
pub(crate) fn load(path: &Path) -> Result<Overrides, Vec<String>> {
    interpret(path, &super::watch::read(path))
}

pub(super) fn interpret(path: &Path, contents: &Contents) -> Result<Overrides, Vec<String>> {
    let path = path.display();
    let text = contents.as_ref().map_err(|problem| vec![format!("{path}: {problem}")])?;
    syntax::parse(text)
        .map_err(|problems| problems.iter().map(|problem| format!("{path}, {problem}")).collect())
}
