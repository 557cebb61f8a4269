//! Counts requests and denials over time, in steps that widen as the log goes on.

use crate::time::{Micros, SECOND};

const MOST_STEPS: u64 = 200;
/// The widths of a step in seconds. Each divides the next, and after the last they double.
const WIDTHS: [u64; 13] = [1, 5, 10, 30, 60, 300, 600, 1800, 3600, 10_800, 21_600, 43_200, 86_400];

#[derive(Clone, Copy, Default)]
pub(super) struct Step {
    pub(super) start: Micros,
    pub(super) requests: u64,
    pub(super) denied: u64,
}

pub(super) struct Timeline {
    pub(super) width: Micros,
    /// The steps that have requests, in order.
    pub(super) steps: Vec<Step>,
}

impl Timeline {
    pub(super) fn new() -> Self {
        Self { width: SECOND, steps: Vec::new() }
    }

    /// Adds a request, which is no earlier than the last.
    pub(super) fn add(&mut self, time: Micros, is_denied: bool) {
        while self.steps.first().is_some_and(|first| time - first.start >= MOST_STEPS * self.width)
        {
            let wider = WIDTHS.iter().map(|width| width * SECOND).find(|width| *width > self.width);
            self.width = wider.unwrap_or(2 * self.width);
            for step in std::mem::take(&mut self.steps) {
                self.merge(step);
            }
        }
        self.merge(Step { start: time, requests: 1, denied: is_denied.into() });
    }

    fn merge(&mut self, step: Step) {
        match self.steps.last_mut() {
            Some(last) if step.start < last.start + self.width => {
                last.requests += step.requests;
                last.denied += step.denied;
            }
            _ => self.steps.push(Step { start: step.start / self.width * self.width, ..step }),
        }
    }
}
