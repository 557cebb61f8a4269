//! The attribute changes nothing else: each function of one table is compiled without it and under
//! every family of options, and all must agree on results, the order of drops, and `Send`.

#[macro_use]
mod table;
mod probe;
mod settle;

use ratelimit_core::{Policy, policy, rate_limited};

static ROOMY: Policy = policy!(name = "roomy", global = sliding(1_000, "1m"), count = "errors");

table!(bare);

macro_rules! families {
    ($($family:ident: $(#[$attribute:meta])+;)*) => {$(
        table!($family $(#[$attribute])+);

        #[tokio::test]
        async fn $family() {
            let expected = bare::observe().await;
            let observed = crate::as_ada($family::observe()).await;
            assert_eq!(observed.len(), expected.len());
            let differences: Vec<_> = observed.iter().zip(&expected).filter(|(a, b)| a != b).collect();
            assert!(differences.is_empty(), "with and without the attribute: {differences:#?}");
        }
    )*};
}

families! {
    plain: #[rate_limited(window = "1m", per_user = 1_000, wait = "1s", cost = 2)];
    shadow: #[rate_limited(window = "1m", per_user = 1, shadow)];
    context: #[rate_limited(window = "1m", per_project = 1_000, context(project = 7))];
    count: #[rate_limited(window = "1m", per_user = 1_000, count = "errors")];
    concurrent: #[rate_limited(per_user = concurrent(1))];
    by_policy: #[rate_limited(policy = super::ROOMY)];
    settled: #[rate_limited(policy = super::ROOMY, settle = |a| u64::from(a.is_ok()) + size_of::<Cell<u64>>() as u64)];
    permit: #[rate_limited(per_user = concurrent(1), permit = _permit)];
    permit_in_context: #[rate_limited(per_project = concurrent(1), context(project = 7), permit = _permit)];
    on_refusal: #[rate_limited(policy = super::ROOMY, internal, on_refusal = |error| Err(error.into()))];
    calendar: #[rate_limited(per_user = calendar(1_000, "day", zone = String::from("UTC")), per_user = ban("1m"))];
    stacked:
        #[rate_limited(name = "top", per_project = concurrent(1), context(project = 7))]
        #[rate_limited(name = "middle", window = "1m", per_user = 1_000)]
        #[rate_limited(policy = super::ROOMY, settle = |_| 1)];
}

/// Keeps the comparisons from passing because nothing was observed.
#[tokio::test]
async fn the_probes_see_drops_and_send() {
    let observed = bare::observe().await;
    let of = |name: &str| observed.iter().find(|seen| seen.call.starts_with(name)).unwrap();
    assert_eq!(of("sets_a_field").events, ["b", "a, committed", "Ok(())"]);
    assert!(of("reads_a_cell").is_send && !of("holds_an_rc").is_send);
}
