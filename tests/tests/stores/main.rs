//! Both stores against one set of scenarios, and against a model.

mod atomicity;
mod bans;
mod billing;
mod bucket;
mod calendar;
mod clocks;
mod concurrent;
mod distinct;
mod fixed;
mod identity;
mod model;
mod names;
mod narrow;
mod numbers;
mod settling;
mod shadow;
mod sliding;
mod streams;
mod waiting;

use std::time::Duration;

use ratelimit_core::RateContext;

const TICK: Duration = Duration::from_micros(1);
const SECOND: Duration = Duration::from_secs(1);
const MINUTE: Duration = Duration::from_mins(1);
const HOUR: Duration = Duration::from_hours(1);
const DAY: Duration = Duration::from_hours(24);

const ANYONE: &RateContext = &RateContext::new();

fn user(name: &str) -> RateContext {
    RateContext::new().user(name)
}
