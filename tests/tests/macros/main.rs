//! The attribute and `policy!`. The workspace's lints apply here, so the expansion passes clippy pedantic.

mod differential;
mod functions;
mod names;
mod options;
mod quotas;

use ratelimit_core::{Limiter, RateContext};

/// Runs `future` as Ada, on a limiter of its own.
async fn as_ada<T>(future: impl Future<Output = T>) -> T {
    Limiter::memory().scope(RateContext::new().user("ada").scope(future)).await
}

#[test]
fn each_mistake_is_an_error_on_its_token() {
    trybuild::TestCases::new().compile_fail("tests/macros/ui/*.rs");
}

#[test]
#[rustversion::attr(not(stable(1.95)), ignore = "it pins the wording of Rust 1.95")]
fn a_wrong_type_is_explained() {
    trybuild::TestCases::new().compile_fail("tests/macros/ui/types/*.rs");
}
