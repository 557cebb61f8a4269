//! What the attribute adds to the time of a build.

use std::fmt::Write;
use std::path::Path;
use std::process::Command;

use crate::report::Report;
use crate::workload::{race, time_each};

const FUNCTIONS: usize = 200;
const ATTRIBUTE: &str = r#"#[ratelimit_core::rate_limited(window = "5m", per_project = 10, per_client_id = 5, per_namespace = 50)]"#;

pub(crate) fn time(_: &mut Report) {
    let project = Path::new(env!("CARGO_TARGET_TMPDIR")).join("build-time");
    std::fs::create_dir_all(project.join("src")).unwrap();
    let manifest = format!(
        "[package]\nname = 'build-time'\nedition = '2024'\n[workspace]\n[dependencies]\n\
         ratelimit-core = {{ path = '{}/../ratelimit-core', default-features = false }}\n",
        env!("CARGO_MANIFEST_DIR"),
    );
    std::fs::write(project.join("Cargo.toml"), manifest).unwrap();

    let build = |attribute| {
        std::fs::write(project.join("src/lib.rs"), source(attribute)).unwrap();
        let mut cargo = Command::new(env!("CARGO"));
        cargo.args(["build", "--quiet"]).current_dir(&project).env("CARGO_INCREMENTAL", "0");
        time_each(1, || assert!(cargo.status().unwrap().success())) / 1e9
    };
    let [with, without] = race([&mut || build(ATTRIBUTE), &mut || build("")]);
    Report::row(
        "A debug build of 200 annotated functions",
        &format!("{with:.2} s"),
        &format!("without the attribute: {without:.2} s"),
        &format!("{:.1} ms more for each", 1000.0 * (with - without) / FUNCTIONS as f64),
    );
}

/// The functions, and one that boxes them all so that their code is generated.
fn source(attribute: &str) -> String {
    let (mut functions, mut calls) = (String::new(), String::new());
    for id in 0..FUNCTIONS {
        writeln!(functions, "{attribute} async fn f{id}() -> Outcome {{ Ok({id}) }}").unwrap();
        write!(calls, "Box::new(f{id}()),").unwrap();
    }
    format!(
        "type Outcome = Result<u32, ratelimit_core::Error>;\n{functions}\
         pub fn all() -> Vec<Box<dyn Future<Output = Outcome>>> {{ vec![{calls}] }}"
    )
}
