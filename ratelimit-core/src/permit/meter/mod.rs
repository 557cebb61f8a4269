//! Meter events: each charge of a metered policy waits in the `outbox` until the user has acknowledged it.

mod event;
#[expect(clippy::module_inception, reason = "the file is named for the type that it holds")]
mod meter;
mod outbox;

pub use self::event::MeterEvent;
pub(super) use self::event::{Part, Record};
pub use self::meter::{Meter, MeterBatch};
pub(crate) use self::outbox::Outbox;
