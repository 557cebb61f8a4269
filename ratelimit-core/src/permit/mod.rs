//! An admitted call, until it ends.
//!
//! A `permit` is the user's hold on an `open_call`. The call's `ledger` keeps what it costs each limit, and
//! works out the settlement for how it ended, which `costs` says.

mod costs;
mod ledger;
mod open_call;
#[expect(clippy::module_inception, reason = "the file is named for the type that it holds")]
mod permit;

pub(crate) use self::costs::{Amounts, Ending, GivenAmounts};
pub use self::costs::{CostOfEach, Costs, TrueCost};
pub(crate) use self::open_call::{Authority, Claim, OpenCall};
pub use self::permit::Permit;
