//! `gateway`, driven by `OpenAI`'s own client for Python.

use ratelimit_tests::{Service, program};

use crate::GATEWAY;

const PYTHON: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../target/openai/bin/python");

#[test]
#[cfg_attr(not(feature = "full"), ignore = "run `scripts/test --full`")]
fn the_openai_client_gets_replies_and_honours_retry_after() {
    let gateway = Service::start(GATEWAY, &[("RATE_LIMIT_MODE", "memory")]);
    // Without variables, no proxy or base URL can lead the client anywhere else.
    let output = program(PYTHON)
        .env_clear()
        .args(["-I", "-c", include_str!("official_client.py")])
        .arg(format!("http://{}/v1", gateway.address()))
        .output()
        .unwrap_or_else(|error| {
            panic!("cannot run {PYTHON}: {error}: `scripts/install full` installs it")
        });
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}
