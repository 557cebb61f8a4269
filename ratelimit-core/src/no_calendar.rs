//! What stands in for `calendar.rs` without the `calendar` feature.

use std::time::SystemTime;

use crate::time::Micros;

/// There is none, so the code that takes one compiles and never runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Calendar {}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Zone {}

impl Zone {
    pub(crate) fn find(_: &str) -> Result<Self, String> {
        Err("needs the `calendar` feature of `ratelimit-core`: turn it on".into())
    }
}

impl Calendar {
    pub(crate) fn new(_: Micros, zone: Zone, _: Option<SystemTime>) -> Result<Self, String> {
        match zone {}
    }

    #[cfg(feature = "_web")]
    pub(crate) fn subsecond(self) -> Micros {
        match self {}
    }

    pub(crate) fn period(self, _: Micros, _: Option<Micros>) -> [Micros; 2] {
        match self {}
    }

    pub(crate) fn turns<const N: usize>(self, _: Micros) -> [Micros; N] {
        match self {}
    }
}
