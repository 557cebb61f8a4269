//! Finds the programs that `scripts/install` provides.

use std::path::{Path, PathBuf};
use std::process::Command;

/// A command for a program of the full tier, such as `prometheus`.
///
/// It fails a test that is not marked for that tier, even where the program is installed.
pub fn program(name: &str) -> Command {
    let is_full_tier = cfg!(feature = "full");
    assert!(is_full_tier, "mark this test for the full tier, as docs/contributing.md shows");
    Command::new(locate(name))
}

/// The installed copy of a program, or else its bare name, which is looked up on the `PATH`.
pub(crate) fn locate(name: &str) -> PathBuf {
    let installed = Path::new(env!("CARGO_MANIFEST_DIR")).join("../target/programs/bin").join(name);
    if installed.exists() { installed } else { name.into() }
}
