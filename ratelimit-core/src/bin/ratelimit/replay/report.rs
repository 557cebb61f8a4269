//! The findings of a replay, which the terminal, the JSON and the page all show.

use std::cmp::Reverse;

use ratelimit_core::admin::{Algorithm, SLIDING_PARTS};

use super::arguments::Arguments;
use super::callers::Callers;
use super::doubts;
use super::intake::{Intake, name};
use super::tally::{Caller, LimitTally, Tally};
use super::timeline::Timeline;
use super::trial::Trial;
use super::words::{counted, decode, excerpt, grouped, moment, percent};
use crate::time::Micros;

/// Each share of callers that gets a number: its name in JSON, its name in text, and its thousandths.
const SHARES: [(&str, &str, usize); 3] =
    [("p99", "99%", 990), ("p999", "99.9%", 999), ("all", "all", 1000)];

pub(super) struct Report<'a> {
    pub(super) files: Vec<String>,
    pub(super) requests: u64,
    pub(super) denied: u64,
    pub(super) intake: Intake,
    pub(super) warnings: Vec<String>,
    pub(super) span: Option<(Micros, Micros)>,
    pub(super) timeline: Timeline,
    pub(super) limits: Vec<LimitReport<'a>>,
    /// The attribute with every limit at the number that denies nobody.
    pub(super) attribute: Option<String>,
}

pub(super) struct LimitReport<'a> {
    pub(super) trial: &'a Trial,
    /// The requests that had the limit's fields.
    pub(super) requests: u64,
    pub(super) denied: u64,
    pub(super) callers_denied: u64,
    /// Every caller's peak, from the lowest.
    pub(super) peaks: Vec<u64>,
    pub(super) suggestions: [Suggestion; 3],
    /// The most denied callers and then the busiest, each with its value for each field.
    pub(super) top: Vec<(Vec<String>, Caller)>,
}

pub(super) struct Suggestion {
    pub(super) key: &'static str,
    pub(super) share: &'static str,
    /// This is `None` if there are no callers, or a limit cannot have so large a number.
    pub(super) number: Option<u64>,
    option: Option<String>,
}

impl<'a> Report<'a> {
    pub(super) fn new(arguments: &'a Arguments, mut intake: Intake, tally: Tally) -> Self {
        let limits = arguments.limits.iter().zip(&tally.limits).map(|(trial, tally)| {
            LimitReport::new(arguments, trial, tally, &intake.callers[tally.keys.caller])
        });
        let limits: Vec<_> = limits.collect();
        let options: Option<Vec<_>> =
            limits.iter().map(|limit| limit.suggestions[2].option.as_deref()).collect();
        let requests = tally.timeline.steps.iter().map(|step| step.requests).sum();
        Self {
            warnings: doubts::find(&mut intake, &tally, requests),
            files: arguments.files.iter().map(|path| name(path)).collect(),
            requests,
            denied: tally.timeline.steps.iter().map(|step| step.denied).sum(),
            attribute: options.map(|options| attribute(&options.join(", "))),
            intake,
            span: tally.span,
            timeline: tally.timeline,
            limits,
        }
    }

    pub(super) fn has_numbers(&self) -> bool {
        self.limits.iter().any(|limit| limit.trial.number.is_some())
    }

    pub(super) fn headline(&self) -> String {
        let requests = counted(self.requests, "request");
        if !self.has_numbers() {
            return format!("{requests} measured");
        }
        let share = percent(self.denied, self.requests);
        format!("{} of {requests} would have been denied ({share})", grouped(self.denied))
    }

    /// Returns sentences on the time that the requests cover, and on the lines that were left out.
    pub(super) fn notes(&self) -> Vec<String> {
        let mut notes = Vec::new();
        if let Some((from, to)) = self.span {
            notes.push(format!("From {} to {}. Times are in UTC.", moment(from), moment(to)));
        }
        let worst = self.timeline.steps.iter().rev().max_by_key(|step| step.denied);
        if let Some(step) = worst.filter(|step| step.denied > 0) {
            let (width, start) = (crate::time::spell(self.timeline.width), moment(step.start));
            let denials = counted(step.denied, "denial");
            notes.push(format!("The worst {width} began at {start}, with {denials}."));
        }
        if self.intake.filtered > 0 {
            notes.push(format!("--where left out {}.", counted(self.intake.filtered, "line")));
        }
        notes
    }
}

impl<'a> LimitReport<'a> {
    fn new(arguments: &Arguments, trial: &'a Trial, tally: &LimitTally, names: &Callers) -> Self {
        let mut callers: Vec<_> =
            tally.callers.iter().zip(0..).filter(|(caller, _)| caller.requests > 0).collect();
        let sorted = |of: fn(&Caller) -> u64| {
            let mut numbers: Vec<_> = callers.iter().map(|(caller, _)| of(caller)).collect();
            numbers.sort_unstable();
            numbers
        };
        let (peaks, merged) = (sorted(|caller| caller.peak), sorted(|caller| caller.merged_peak));
        let is_sliding = trial.spec.algorithm() == Algorithm::Sliding;
        let suggestions = SHARES.map(|(key, share, thousandths)| {
            let number = match percentile(&peaks, thousandths) {
                peak if is_sliding && peak > SLIDING_PARTS => percentile(&merged, thousandths),
                // A limit of 0 denies even a call that costs nothing.
                peak => peak.max(1),
            };
            let number = (!peaks.is_empty() && number <= trial.spec.max_number()).then_some(number);
            let option = number.map(|number| trial.option(number, arguments));
            Suggestion { key, share, number, option }
        });
        let total = |of: fn(&Caller) -> u64| callers.iter().map(|(caller, _)| of(caller)).sum();
        let (requests, denied) = (total(|caller| caller.requests), total(|caller| caller.denied));
        let callers_denied = total(|caller| caller.denied.min(1));
        // Ties go by value, since the callers' numbers depend on the order of the files.
        callers.sort_unstable_by_key(|(caller, id)| {
            (Reverse((caller.denied, caller.peak)), names.stored(*id))
        });
        let top = callers.iter().take(arguments.rows);
        let top = top
            .map(|(caller, id)| {
                (names.values(*id).map(|(_, value)| decode(value, "\\x")).collect(), **caller)
            })
            .collect();
        Self { trial, requests, denied, callers_denied, peaks, suggestions, top }
    }

    pub(super) fn callers(&self) -> u64 {
        self.peaks.len() as u64
    }

    pub(super) fn peak(&self, thousandths: usize) -> u64 {
        percentile(&self.peaks, thousandths)
    }

    /// Returns a title such as `ip:sliding:1m = 60`.
    pub(super) fn title(&self) -> String {
        let id = self.trial.spec.id();
        match (self.trial.number.map(grouped), self.trial.burst.map(grouped)) {
            (Some(number), Some(burst)) => format!("{id} = {number}, burst {burst}"),
            (Some(number), None) => format!("{id} = {number}"),
            (None, _) => format!("{id}, with no number"),
        }
    }

    /// Returns sentences on its denials and peaks, given how many requests there were in all.
    pub(super) fn notes(&self, requests: u64) -> Vec<String> {
        let (callers, mut notes) = (counted(self.callers(), "caller"), Vec::new());
        if self.trial.number.is_some() {
            let (denied, hit) = (counted(self.denied, "request"), grouped(self.callers_denied));
            let share = percent(self.callers_denied, self.callers());
            notes.push(format!("It denies {denied}, from {hit} of {callers} ({share})."));
        }
        if self.callers() > 0 {
            let [p50, p99, max] = [500, 990, 1000].map(|share| grouped(self.peak(share)));
            notes.push(format!(
                "Peaks of {callers}: median {p50}, 99th percentile {p99}, most {max}."
            ));
        }
        if self.requests < requests {
            let outside = counted(requests - self.requests, "request");
            notes.push(format!("It does not cover {outside} with no value for its fields."));
        }
        notes
    }

    /// Returns a suggestion's attribute, or says why it has none.
    pub(super) fn advice(&self, suggestion: &Suggestion) -> String {
        suggestion.attribute().unwrap_or_else(|| {
            let most = grouped(self.trial.spec.max_number());
            format!("no number is enough: this kind of limit goes up to {most}")
        })
    }

    /// Returns the headings and the rows of the table of callers.
    pub(super) fn table(&self) -> (Vec<&'static str>, Vec<Vec<String>>) {
        let mut headings = vec!["Caller", "Requests", "Peak"];
        if self.denied == 0 {
            headings.push("Peak at");
        } else {
            headings.extend(["Denied", "First denied", "Last denied"]);
        }
        let rows = self.top.iter().map(|(values, caller)| {
            let values: Vec<_> = values.iter().map(|value| excerpt(value)).collect();
            let name = if values.is_empty() { "everyone".into() } else { values.join(" + ") };
            let mut row = vec![name, grouped(caller.requests), grouped(caller.peak)];
            if self.denied == 0 {
                row.push(moment(caller.peak_at));
            } else {
                let when = |time| if caller.denied > 0 { moment(time) } else { "-".into() };
                row.push(grouped(caller.denied));
                row.extend([caller.first_denied, caller.last_denied].map(when));
            }
            row
        });
        (headings, rows.collect())
    }
}

impl Suggestion {
    pub(super) fn attribute(&self) -> Option<String> {
        self.option.as_deref().map(attribute)
    }
}

fn attribute(options: &str) -> String {
    format!("#[rate_limited({options})]")
}

/// Returns the least of the sorted numbers that this share of them do not exceed, or 0 if there are none.
fn percentile(sorted: &[u64], thousandths: usize) -> u64 {
    (sorted.len() * thousandths).div_ceil(1000).checked_sub(1).map_or(0, |at| sorted[at])
}
