//! A call that any process may finish.
//!
//! A `ticket` is the text of a `handed` call. From then on the call's `books` are a note in the store. Each
//! process's `job` changes them in one step with the counters, and `jobs` keeps those that must try again.

mod books;
mod handed;
mod job;
mod jobs;
#[expect(clippy::module_inception, reason = "the file is named for the type that it holds")]
mod ticket;
mod unanswered;
mod wire;

pub(super) use self::books::Books;
pub(super) use self::handed::Counter;
pub(crate) use self::handed::Handed;
pub(crate) use self::job::Job;
pub(crate) use self::jobs::Jobs;
pub use self::ticket::Ticket;
pub(super) use self::unanswered::Unanswered;
pub(super) use self::wire::{Reader, Writer};
