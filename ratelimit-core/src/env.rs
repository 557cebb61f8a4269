//! Reads environment variables, so that every error names its variable.

use std::ffi::OsString;

use crate::ConfigError;

/// A source of variables: the environment, or a table in tests.
pub(crate) struct Env<'a>(pub(crate) &'a dyn Fn(&str) -> Option<OsString>);

impl Env<'_> {
    pub(crate) const PROCESS: Env<'static> = Env(&|name| std::env::var_os(name));

    /// Parses a variable without its surrounding spaces. A blank one counts as unset.
    pub(crate) fn parse<T>(
        &self,
        name: &str,
        parse: impl FnOnce(&str) -> Result<T, String>,
    ) -> Result<Option<T>, ConfigError> {
        let Some(value) = self.0(name) else { return Ok(None) };
        match value.to_str().map(str::trim) {
            None => Err("the value is not valid UTF-8".into()),
            Some("") => Ok(None),
            Some(text) => parse(text).map(Some),
        }
        .map_err(|problem| ConfigError::new(name, problem))
    }
}

/// Picks the choice that `text` names, in any letter case.
pub(crate) fn keyword<T: Copy>(text: &str, choices: &[(&str, T)]) -> Result<T, String> {
    let found = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(text.trim()));
    found.map(|(_, choice)| *choice).ok_or_else(|| {
        let names: Vec<_> = choices.iter().map(|(name, _)| format!("`{name}`")).collect();
        format!("{text:?} is not one of {}", names.join(", "))
    })
}
