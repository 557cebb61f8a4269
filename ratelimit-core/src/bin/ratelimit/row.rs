//! One counter, as a line of a table and as JSON.

use ratelimit_core::admin::{Algorithm, Counter, CounterKey, StoredValue};
use serde_json::{Map, Value, json};

use super::catalogue::Catalogue;
use super::output::{moment, quoted};
use crate::time::{self, MILLISECOND, Micros, SECOND, micros, since_epoch};

#[derive(Debug)]
pub(super) struct Row {
    pub(super) name: CounterKey,
    pub(super) counter: Standing,
    pub(super) basis: Basis,
    /// Whether the call can never fit, because the limit is 0, is below its cost or never refills.
    pub(super) never_fits: bool,
    /// This is `None` if the service computes it. The limit is then judged as hard.
    pub(super) is_soft: Option<bool>,
}

/// Where a counter stands, by what it holds or by the service's answer.
#[derive(Clone, Copy, Debug)]
pub(super) struct Standing {
    pub(super) number: u64,
    pub(super) capacity: u64,
    pub(super) used: u64,
    pub(super) wait: Micros,
    /// When it was read.
    pub(super) now: Micros,
}

impl Standing {
    /// This is false for a calendar's period or a ban that has ended, and is only remembered.
    pub(super) fn is_in_use(&self) -> bool {
        self.used > 0
    }

    pub(super) fn is_exhausted(&self) -> bool {
        self.wait > 0
    }
}

/// What is known of how the service treats a counter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Basis {
    /// Only what the counter holds.
    Stored,
    /// The service's answer, in which the number may be no more than the last one applied.
    Decided { is_shadow: bool, is_last_applied: bool },
    /// It limits nothing, for this reason.
    Idle(&'static str),
}

impl Row {
    pub(super) const HEADINGS: &str = "POLICY\tLIMIT\tCOUNTED FOR\tUSED\tBLOCKED";

    pub(super) fn stored(name: CounterKey, counter: Counter, catalogue: &Catalogue) -> Self {
        let Counter { number, capacity, used, wait, read_at, .. } = counter;
        let is_soft = catalogue.is_soft(&name.policy, &name.limit);
        let wait = if is_soft == Some(true) { 0 } else { micros(wait) };
        let counter = Standing { number, capacity, used, wait, now: since_epoch(read_at) };
        let never_fits = wait > 0 && name.limit.is_forever();
        Self { name, counter, basis: Basis::Stored, never_fits, is_soft }
    }

    /// Whether the call does not fit the limit, be that enforced or not.
    pub(super) fn is_exceeded(&self) -> bool {
        self.never_fits || self.counter.is_exhausted()
    }

    pub(super) fn blocks(&self) -> bool {
        self.is_exceeded()
            && matches!(self.basis, Basis::Stored | Basis::Decided { is_shadow: false, .. })
    }

    /// Orders blocking counters by when they free, above the others by the share that is used.
    pub(super) fn urgency(&self) -> (Option<Micros>, u128) {
        let Standing { capacity, used, .. } = self.counter;
        (self.frees_at(), (u128::from(used) << 64) / u128::from(capacity.max(1)))
    }

    /// The cells under [`HEADINGS`](Self::HEADINGS).
    pub(super) fn cells(&self) -> String {
        let Self { name, counter: Standing { capacity, used, .. }, .. } = self;
        let fields: Vec<_> =
            name.fields().map(|(field, value)| format!("{field}={}", shown(value))).collect();
        let whose = if fields.is_empty() { "everyone".into() } else { fields.join(" ") };
        let mut blocked = self.blockage().unwrap_or_else(|| match self.basis {
            Basis::Idle(reason) => format!("no: {reason}"),
            _ if self.is_soft == Some(true) => "no: it is soft".into(),
            _ if self.is_exceeded() => "no: it is over the limit, but in shadow mode".into(),
            _ => "no".into(),
        });
        if self.is_last_applied() {
            blocked.push_str(" (by the number last applied)");
        }
        let used = match (self.is_ban(), self.counter.is_in_use()) {
            (true, true) => "banned".into(),
            (true, false) => "ban ended".into(),
            (false, _) => format!("{used}/{capacity}"),
        };
        format!("{}\t{}\t{whose}\t{used}\t{blocked}", name.policy.escape_debug(), name.limit.id())
    }

    pub(super) fn is_last_applied(&self) -> bool {
        matches!(self.basis, Basis::Decided { is_last_applied: true, .. })
    }

    pub(super) fn is_ban(&self) -> bool {
        self.name.limit.algorithm() == Algorithm::Ban
    }

    /// How long the counter blocks calls, in words, if it does.
    pub(super) fn blockage(&self) -> Option<String> {
        self.frees_at()?;
        let when = wait_in_words(self.counter.wait, self.counter.now);
        let when = match self.name.limit.member() {
            _ if self.name.limit.is_forever() => "until its number is raised".into(),
            _ if self.never_fits => "for good".into(),
            Some(member) => format!("{when}, for a new {member}"),
            None if self.name.limit.algorithm() == Algorithm::Concurrent => {
                "until a running call ends".into()
            }
            None => when,
        };
        Some(when + if self.is_soft.is_none() { ", unless it is soft for this caller" } else { "" })
    }

    pub(super) fn json(&self) -> Value {
        let Self { name, counter: Standing { number, capacity, used, wait, .. }, .. } = self;
        let fields: Map<_, _> =
            name.fields().map(|(field, value)| (field.into(), value.text().into())).collect();
        let mut json = json!({
            "policy": name.policy,
            "limit": name.limit.id(),
            "fields": fields,
            "number": number,
            "capacity": capacity,
            "used": used,
            "remaining": capacity.saturating_sub(*used),
            "blocked": self.blocks(),
            "wait_ms": (!self.never_fits).then(|| wait.div_ceil(MILLISECOND)),
            "until": self.until(),
            "key": name.key,
        });
        let is_shadow = matches!(self.basis, Basis::Decided { is_shadow: true, .. });
        for (flag, is_set) in [("shadow", is_shadow), ("last_applied", self.is_last_applied())] {
            if is_set {
                json[flag] = true.into();
            }
        }
        if self.is_soft != Some(false) {
            json["soft"] = soft_json(self.is_soft);
        }
        json
    }

    /// When an exhausted counter takes a call again, if that can be known.
    pub(super) fn until(&self) -> Option<String> {
        self.frees_at()
            .filter(|_| self.name.limit.algorithm() != Algorithm::Concurrent && !self.never_fits)
            .map(moment)
    }

    pub(super) fn frees_at(&self) -> Option<Micros> {
        let Standing { now, wait, .. } = self.counter;
        self.blocks().then_some(if self.never_fits { Micros::MAX } else { now + wait })
    }
}

pub(super) fn soft_json(is_soft: Option<bool>) -> Value {
    is_soft.map_or("computed".into(), Value::from)
}

/// Returns how long a wait is from `now`, and when it ends.
pub(super) fn wait_in_words(wait: Micros, now: Micros) -> String {
    format!("for {}, until {}", time::spell(wait.div_ceil(SECOND) * SECOND), moment(now + wait))
}

fn shown(value: &StoredValue) -> String {
    let text = value.text();
    if let Some(address) = value.address() {
        format!("<ip {address}>")
    } else if value.is_hashed() {
        format!("<hash {}>", text.chars().skip(1).take(12).collect::<String>().escape_debug())
    } else {
        quoted(&text)
    }
}
