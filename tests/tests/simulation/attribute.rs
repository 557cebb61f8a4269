//! Annotated functions, which spend the same counters as the direct checks of [`ANNOTATED`].
//!
//! [`ANNOTATED`]: crate::rules::ANNOTATED

use ratelimit_core::{Error, Permit, rate_limited};

use crate::rules::{ANNOTATED, Account, PLENTY, Request};

/// Defines a function with the limits of [`Request::policy`], and with these options besides.
///
/// The user and the project come from the scope, and the account from the argument.
macro_rules! annotated {
    ($request:ident, [$($option:tt)*], $function:item) => {
        #[rate_limited(
            name = "annotated",
            per(user) = sliding(ANNOTATED.capacity(), "1s", name = "rule"),
            per(team) = sliding(PLENTY, "366d", name = "team"),
            per(account) = sliding(PLENTY, "366d", name = "sliding"),
            per(account) = sliding(PLENTY, "366d", name = "twin"),
            per(account) = fixed(PLENTY, "366d", name = "fixed"),
            per(account) = bucket(1, "366d", burst = PLENTY, name = "bucket"),
            per(account) = calendar(PLENTY, "year", name = "calendar"),
            cost = $request.cost,
            context(
                team = $request.account.map(Account::team),
                account = $request.account.map(|account| account.id),
            ),
            $($option)*
        )]
        $function
    };
}

annotated!(
    request,
    [permit = permit],
    pub(crate) async fn open(request: Request) -> Result<Permit, Error> {
        Ok(permit)
    }
);

annotated!(
    request,
    [],
    pub(crate) async fn run(request: Request, body: impl Future<Output = ()>) -> Result<(), Error> {
        body.await;
        Ok(())
    }
);

annotated!(
    request,
    [settle = |_| true_cost],
    pub(crate) async fn run_and_settle(
        request: Request,
        true_cost: u64,
        body: impl Future<Output = ()>,
    ) -> Result<(), Error> {
        body.await;
        Ok(())
    }
);
