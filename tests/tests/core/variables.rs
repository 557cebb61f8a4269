//! The environment's variables, as people type them. Nothing here connects.

use ratelimit_core::{ConfigError, Limiter, LimiterBuilder};

fn start(variables: &[(&str, &str)]) -> Result<Limiter, ConfigError> {
    LimiterBuilder::from_vars(variables.iter().copied())?.build()
}

fn on_redis(name: &str, value: &str) -> Result<Limiter, ConfigError> {
    start(&[("RATE_LIMIT_MODE", "redis"), ("REDIS_URL", "redis://127.0.0.1:1"), (name, value)])
}

#[test]
fn keywords_ignore_case_and_spaces_and_a_blank_is_unset() {
    let limiter = start(&[("RATE_LIMIT_MODE", " Memory\r\n")]).unwrap();
    assert_eq!(format!("{limiter:?}"), r#"Limiter { mode: "memory", .. }"#);
    for (name, value) in [
        ("RATE_LIMIT_ON_STORE_FAILURE", "DENY "),
        ("RATE_LIMIT_REDIS_TOPOLOGY", " Cluster"),
        ("RATE_LIMIT_REDIS_TOPOLOGY", "SENTINEL: MyMaster"),
        ("RATE_LIMIT_REDIS_CLOCK", "Client"),
        ("RATE_LIMIT_TIMEOUT", "1S 500 ms"),
        ("RATE_LIMIT_TIMEOUT", ""),
        ("RATE_LIMIT_PREFIX", "shop:limits"),
        ("REDIS_URL", " redis://[::1]:1/2\n"),
        ("REDIS_URL", "REDIS://user:a,b@127.0.0.1:1"),
    ] {
        on_redis(name, value).unwrap();
    }
}

#[test]
fn the_mode_is_required_and_so_is_the_url_for_redis() {
    let message = |variables| start(variables).unwrap_err().to_string();
    assert_eq!(
        message(&[]),
        "RATE_LIMIT_MODE: it is not set: set it to `redis`, `memory` or `disabled`"
    );
    assert_eq!(
        message(&[("RATE_LIMIT_MODE", "off")]),
        r#"RATE_LIMIT_MODE: "off" is not one of `redis`, `memory`, `disabled`"#
    );
    assert!(message(&[("RATE_LIMIT_MODE", "redis")]).starts_with("REDIS_URL: it is not set"));
}

#[test]
fn turning_limits_off_works_whatever_else_is_wrong() {
    let limiter = start(&[
        ("RATE_LIMIT_MODE", "disabled"),
        ("REDIS_URL", "junk"),
        ("RATE_LIMIT_ON_STORE_FAILURE", "junk"),
    ]);
    assert!(format!("{:?}", limiter.unwrap()).contains("disabled"));
}

#[test]
fn an_error_names_the_variable_and_what_it_accepts() {
    for (name, value, hint) in [
        ("RATE_LIMIT_ON_STORE_FAILURE", "open", "`local`, `allow`, `deny`"),
        ("RATE_LIMIT_REDIS_TOPOLOGY", "sentinel", "`sentinel:<master name>`"),
        ("RATE_LIMIT_TIMEOUT", "250", "the units ms, s"),
        ("RATE_LIMIT_TIMEOUT", "0ms", "from 1ms"),
        ("RATE_LIMIT_PREFIX", "{rl}", "letters, digits"),
        ("RATE_LIMIT_REDIS_CA_FILE", "no/such/file", "cannot read"),
        ("REDIS_URL", "localhost:6379", "the scheme is missing"),
        ("REDIS_URL", "http://127.0.0.1", "\"http\" is not `redis`"),
        ("REDIS_URL", "redis://127.0.0.1:99999", "port"),
        ("REDIS_URL", "redis://127.0.0.1/one", "database"),
        ("REDIS_URL", "redis://127.0.0.1:1,redis://127.0.0.1:2", "set the topology"),
    ] {
        let error = on_redis(name, value).unwrap_err().to_string();
        assert!(error.starts_with(&format!("{name}: ")) && error.contains(hint), "{error}");
    }
}

#[test]
fn no_url_gets_its_password_printed() {
    let pieces = [
        "redis://",
        "rediss://",
        "unix:///",
        ":",
        "@",
        "/",
        "#",
        "?",
        ",",
        " ",
        "%",
        "host",
        "1",
        "=",
    ];
    let mut rng = fastrand::Rng::with_seed(4);
    for _ in 0..3000 {
        let mut junk = |most| {
            (0..rng.usize(..most)).map(|_| pieces[rng.usize(..pieces.len())]).collect::<String>()
        };
        let url = format!("redis://{}:{}hunter2{}@127.0.0.1{}", junk(2), junk(3), junk(3), junk(3));
        let builder = Limiter::builder().redis(&url).max_counters(1);
        let told = format!(
            "{builder:?} {:?}",
            builder.clone().topology(ratelimit_core::Topology::Cluster).build()
        );
        assert!(!told.contains("hunter2"), "{url} gives {told}");
    }
}
