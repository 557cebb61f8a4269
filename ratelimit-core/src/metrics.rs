//! The `metrics` facade, in each version that is enabled. With neither, everything here does nothing.
//!
//! Each version has a global recorder of its own, which sees nothing that is sent to the other.

#![cfg_attr(
    not(any(feature = "metrics", feature = "metrics-0-24")),
    allow(unused_variables, clippy::unused_self)
)]

use std::sync::Arc;
use std::time::Duration;

use crate::sampler::Sampler;

pub(crate) const IS_ENABLED: bool = cfg!(any(feature = "metrics", feature = "metrics-0-24"));

type Labels<'a> = &'a [(&'static str, &'a str)];

/// A metric's name with its labels.
///
/// It keeps keys and not handles, which would miss a recorder that is installed later.
pub(crate) struct Series {
    #[cfg(feature = "metrics")]
    key: ::metrics::Key,
    #[cfg(feature = "metrics-0-24")]
    key_0_24: metrics_0_24::Key,
}

/// What one policy reports its decisions with.
pub(crate) struct Reporter {
    /// The digest of each limit that the series were made for.
    pub(crate) limits: Box<[u64]>,
    /// The series of each outcome: first for no limit, and then for each limit in order.
    pub(crate) decisions: Box<[[Series; 5]]>,
    pub(crate) samplers: Arc<Samplers>,
}

pub(crate) struct Samplers {
    pub(crate) denials: Sampler,
    pub(crate) mistakes: Sampler,
}

/// Makes a key for one version of the facade.
#[cfg(any(feature = "metrics", feature = "metrics-0-24"))]
macro_rules! key {
    ($facade:ident, $name:expr, $labels:expr) => {{
        let label =
            |&(name, value): &(&'static str, &str)| ::$facade::Label::new(name, value.to_owned());
        ::$facade::Key::from_parts($name, $labels.iter().map(label).collect::<Vec<_>>())
    }};
}

/// Registers a series with the recorder of each version, and updates it there.
macro_rules! update {
    ($series:expr, $register:ident, $update:ident($value:expr)) => {
        #[cfg(feature = "metrics")]
        update!(@in metrics, $series.key, $register, $update($value));
        #[cfg(feature = "metrics-0-24")]
        update!(@in metrics_0_24, $series.key_0_24, $register, $update($value));
    };
    (@in $facade:ident, $key:expr, $register:ident, $update:ident($value:expr)) => {{
        static METADATA: ::$facade::Metadata<'static> =
            ::$facade::Metadata::new("ratelimit_core", ::$facade::Level::INFO, None);
        ::$facade::with_recorder(|recorder| recorder.$register(&$key, &METADATA)).$update($value);
    }};
}

impl Series {
    pub(crate) fn new(name: &'static str, labels: Labels<'_>) -> Self {
        Self {
            #[cfg(feature = "metrics")]
            key: key!(metrics, name, labels),
            #[cfg(feature = "metrics-0-24")]
            key_0_24: key!(metrics_0_24, name, labels),
        }
    }

    #[inline]
    pub(crate) fn count(&self, amount: u64) {
        update!(self, register_counter, increment(amount));
    }

    /// Makes a counter exist. Prometheus sees no increase in a series whose first sample is 1.
    pub(crate) fn register(&self) {
        self.count(0);
    }

    /// Makes a gauge exist, and keeps any value that it has.
    pub(crate) fn register_gauge(&self) {
        update!(self, register_gauge, increment(0));
    }

    pub(crate) fn record(&self, time: Duration) {
        update!(self, register_histogram, record(time));
    }
}

pub(crate) fn set_gauge(name: &'static str, labels: Labels<'_>, value: u32) {
    let series = Series::new(name, labels);
    update!(series, register_gauge, set(value));
}
