//! The overrides file, at start-up and while the limiter runs.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::time::Duration;

use ratelimit_core::{ConfigError, Limiter, LimiterBuilder, ManualClock, RateContext, policy};
use ratelimit_tests::{Logs, eventually};
use tempfile::TempDir;

fn file_with(number: u64) -> String {
    format!("[[override]]\npolicy = 'p'\nlimits = {{ 'global:sliding:1m' = {number} }}\n")
}

fn place() -> (TempDir, PathBuf) {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("limits.toml");
    (directory, path)
}

fn start(mode: &str, path: &Path) -> Result<Limiter, ConfigError> {
    let vars = [("RATE_LIMIT_MODE", mode), ("RATE_LIMIT_OVERRIDES", path.to_str().unwrap())];
    LimiterBuilder::from_vars(vars)?.build()
}

async fn number(limiter: &Limiter) -> u64 {
    let policy = policy!(name = "p", window = "1m", global = 1);
    limiter.peek(&policy, &RateContext::new()).await.unwrap().limits()[0].number()
}

async fn becomes(limiter: &Limiter, wanted: u64) {
    eventually("the file is reloaded", async || number(limiter).await == wanted).await;
}

async fn is_refused_for(limiter: &Limiter, cause: &str) {
    let says =
        async || limiter.health().await.overrides_problem().is_some_and(|p| p.contains(cause));
    eventually(cause, says).await;
}

fn make_pipe(path: &Path) {
    assert!(std::process::Command::new("mkfifo").arg(path).status().unwrap().success());
}

#[tokio::test]
async fn an_edit_a_rename_and_an_emptied_file_are_each_taken() {
    let (directory, path) = place();
    fs::write(&path, file_with(2)).unwrap();
    let limiter = start("memory", &path).unwrap();
    assert_eq!(number(&limiter).await, 2);

    // The same size and the same time, as a copy that keeps times would leave it.
    let modified = fs::metadata(&path).unwrap().modified().unwrap();
    fs::write(&path, file_with(3)).unwrap();
    fs::File::open(&path).unwrap().set_modified(modified).unwrap();
    becomes(&limiter, 3).await;

    fs::write(directory.path().join("new"), file_with(4)).unwrap();
    fs::rename(directory.path().join("new"), &path).unwrap();
    becomes(&limiter, 4).await;

    limiter.set_overrides(file_with(5).parse().unwrap());
    assert_eq!(number(&limiter).await, 5);
    fs::write(&path, "").unwrap();
    becomes(&limiter, 1).await;
}

#[tokio::test]
async fn a_symlink_swap_as_kubernetes_does_it_is_taken() {
    let (directory, path) = place();
    let publish = |version: &str, number| {
        let root = directory.path();
        fs::create_dir(root.join(version)).unwrap();
        fs::write(root.join(version).join("limits.toml"), file_with(number)).unwrap();
        symlink(version, root.join("..data_tmp")).unwrap();
        fs::rename(root.join("..data_tmp"), root.join("..data")).unwrap();
    };
    publish("..v1", 2);
    symlink("..data/limits.toml", &path).unwrap();
    let limiter = Limiter::builder().overrides_file(&path).build().unwrap();
    assert_eq!(number(&limiter).await, 2);
    publish("..v2", 3);
    becomes(&limiter, 3).await;
}

#[tokio::test]
async fn the_last_good_file_stays_through_a_bad_one_a_missing_one_and_a_pipe() {
    let (logs, (_directory, path)) = (Logs::capture(), place());
    fs::write(&path, file_with(2)).unwrap();
    let limiter = start("memory", &path).unwrap();

    fs::write(&path, file_with(3) + "mdoe = 'off'").unwrap();
    is_refused_for(&limiter, "line 4: \"mdoe\"").await;
    fs::remove_file(&path).unwrap();
    is_refused_for(&limiter, "cannot read it").await;
    make_pipe(&path);
    is_refused_for(&limiter, "not a regular file").await;
    assert_eq!(number(&limiter).await, 2);
    assert!(limiter.health().await.is_healthy());

    fs::remove_file(&path).unwrap();
    fs::write(&path, file_with(4)).unwrap();
    becomes(&limiter, 4).await;
    let lines = || logs.with(path.to_str().unwrap());
    eventually("the reload is logged", async || lines().len() == 5).await;
    assert_eq!(limiter.health().await.overrides_problem(), None);
    let lines = lines();
    assert!(lines[1].contains("ERROR") && lines[1].contains("limits.toml, line 4"), "{lines:?}");
    assert!(lines[4].contains("loaded the rate-limit overrides"), "{lines:?}");
}

#[test]
fn a_bad_file_refuses_start_up_unless_limits_are_disabled() {
    type Make = fn(&Path);
    let cases: [(Make, &str); 6] = [
        (|path| fs::write(path, "\nx = 1").unwrap(), ", line 2: \"x\" is not a key"),
        (|_| (), ": cannot read it: No such file"),
        (|path| fs::create_dir(path).unwrap(), ": it is not a regular file"),
        (make_pipe, ": it is not a regular file"),
        (|path| fs::write(path, b"\xff\xfe[\0").unwrap(), ": it is not UTF-8"),
        (
            |path| fs::File::create(path).unwrap().set_len(1 << 30).unwrap(),
            ": it is larger than 16 MiB",
        ),
    ];
    for (make, cause) in cases {
        let (_directory, path) = place();
        make(&path);
        let message = start("memory", &path).unwrap_err().to_string();
        let expected = format!("RATE_LIMIT_OVERRIDES: {}{cause}", path.display());
        assert!(message.starts_with(&expected), "{message}");
        assert!(start("disabled", &path).is_ok());
    }
}

#[tokio::test]
async fn the_log_gives_the_lines_that_match_no_call_in_a_minute_and_no_callers_value() {
    let (logs, clock) = (Logs::capture(), ManualClock::new());
    let text = file_with(2) + &"\n".repeat(700) + "[[exempt]]\nusers = ['never-calls']";
    let limiter =
        Limiter::builder().clock(&clock).overrides(text.parse().unwrap()).build().unwrap();
    assert_eq!(number(&limiter).await, 2);

    clock.advance(Duration::from_mins(1));
    let lines = || logs.with("unmatched=1 at=\"line 705\"");
    eventually("the line is logged", async || !lines().is_empty()).await;
    assert!(lines()[0].contains("WARN") && lines()[0].contains("have matched no call"));
    assert_eq!(logs.with("never-calls"), [""; 0]);
}
