//! Redis as the command line sees it: each primary's keys and values, and the fleet's lists.

mod audit;
mod deadline;
mod deployment;
mod fleet;
mod primary;

pub(crate) use self::audit::Audit;
pub(crate) use self::deadline::SHORTEST_TIMEOUT;
pub(crate) use self::deployment::Deployment;
pub(crate) use self::primary::Primary;
