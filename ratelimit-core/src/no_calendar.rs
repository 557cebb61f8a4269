//! What stands in for `calendar.rs` without the `calendar` feature.

use std::time::SystemTime;

use crate::time::Micros;

/// There is none, so the code that takes one compiles and never runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Calendar {}

impl Calendar {
    pub(crate) fn new(_: Micros, _: &str, _: Option<SystemTime>) -> Result<Self, String> {
        Err("needs the `calendar` feature of `ratelimit-core`: turn it on".into())
    }

    #[cfg(feature = "_web")]
    pub(crate) fn subsecond(self) -> Micros {
        match self {}
    }

    pub(crate) fn turns<const N: usize>(self, _: Micros) -> [Micros; N] {
        match self {}
    }
}
