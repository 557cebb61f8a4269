//! An admitted call, until it ends.
//!
//! A `permit` is the user's hold on an `open_call`. The call's `ledger` keeps what it costs each limit, and
//! works out the lines for how it ended, which `costs` says. Its `posting` takes those lines to the store and
//! the `meter`, or a job shares them with other processes once it has a `ticket`. A `charge` needs no call.

mod charge;
mod costs;
mod handing;
mod ledger;
mod meter;
mod open_call;
#[expect(clippy::module_inception, reason = "the file is named for the type that it holds")]
mod permit;
mod posting;
mod ticket;

pub(crate) use self::charge::Charging;
pub(crate) use self::costs::{Amounts, Ending, GivenAmounts};
pub use self::costs::{CostOfEach, Costs, TrueCost};
pub(crate) use self::meter::Outbox;
pub use self::meter::{Meter, MeterBatch, MeterEvent};
pub(crate) use self::open_call::{Authority, Claim, OpenCall};
pub use self::permit::Permit;
pub(crate) use self::posting::{Backend, Trouble, new_id, tell_admission};
pub use self::ticket::Ticket;
pub(crate) use self::ticket::{Handed, Job, Jobs};
