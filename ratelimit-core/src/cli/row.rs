//! One counter, as a line of a table and as JSON.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Map, Value, json};

use crate::grammar::Kind;
use crate::store::redis::format::{ParsedKey, StoredCounter, StoredValue};
use crate::time::{self, MILLISECOND, Micros, SECOND};

#[derive(Debug)]
pub(super) struct Row {
    pub(super) name: ParsedKey,
    pub(super) counter: StoredCounter,
}

impl Row {
    pub(super) const HEADINGS: &str = "POLICY\tLIMIT\tCOUNTED FOR\tUSED\tBLOCKED";

    /// Orders exhausted counters by when they free, above the others by the share that is used.
    pub(super) fn urgency(&self) -> (Option<Micros>, u128) {
        let StoredCounter { capacity, balance, .. } = self.counter;
        (self.frees_at(), (u128::from(balance.used) << 64) / u128::from(capacity))
    }

    /// The cells under [`HEADINGS`](Self::HEADINGS).
    pub(super) fn cells(&self) -> String {
        let Self { name, counter: StoredCounter { capacity, balance, .. } } = self;
        let fields: Vec<_> =
            name.fields().map(|(field, value)| format!("{field}={}", shown(value))).collect();
        let whose = if fields.is_empty() { "everyone".into() } else { fields.join(" ") };
        let blocked = self.blockage().unwrap_or_else(|| "no".into());
        let used = match (self.is_ban(), self.counter.is_in_use()) {
            (true, true) => "banned".into(),
            (true, false) => "ban ended".into(),
            (false, _) => format!("{}/{capacity}", balance.used),
        };
        format!("{}\t{}\t{whose}\t{used}\t{blocked}", name.policy.escape_debug(), name.limit.id)
    }

    pub(super) fn is_ban(&self) -> bool {
        self.name.limit.kind == Kind::Ban
    }

    /// How long the counter blocks calls, in words, if it does.
    pub(super) fn blockage(&self) -> Option<String> {
        let seconds = time::whole_seconds(Duration::from_micros(self.counter.balance.wait));
        let when =
            format!("for {}, until {}", time::spell(seconds * SECOND), moment(self.frees_at()?));
        Some(match &self.name.limit.member {
            Some(member) => format!("{when}, for a new {}", member.name()),
            None if self.name.limit.kind == Kind::Concurrent => "until a running call ends".into(),
            None => when,
        })
    }

    pub(super) fn json(&self) -> Value {
        let Self { name, counter: StoredCounter { number, capacity, balance, .. } } = self;
        let fields: Map<_, _> =
            name.fields().map(|(field, value)| (field.into(), value.text().into())).collect();
        json!({
            "policy": name.policy,
            "limit": name.limit.id,
            "fields": fields,
            "number": number,
            "capacity": capacity,
            "used": balance.used,
            "remaining": capacity.saturating_sub(balance.used),
            "blocked": self.counter.is_exhausted(),
            "wait_ms": balance.wait.div_ceil(MILLISECOND),
            "until": self.until(),
            "key": name.key,
        })
    }

    /// When an exhausted counter takes a call again, if that can be known.
    pub(super) fn until(&self) -> Option<String> {
        self.frees_at().filter(|_| self.name.limit.kind != Kind::Concurrent).map(moment)
    }

    fn frees_at(&self) -> Option<Micros> {
        let StoredCounter { now, balance, .. } = self.counter;
        self.counter.is_exhausted().then_some(now + balance.wait)
    }
}

/// In UTC, rounded up to a second so that whoever waits until then is not early.
fn moment(time: Micros) -> String {
    let second = i64::try_from(time.div_ceil(SECOND)).unwrap_or(i64::MAX);
    Timestamp::from_second(second).unwrap_or(Timestamp::MAX).to_string()
}

/// Quotes any value that could pass for something else, or that a terminal would act on.
fn shown(value: &StoredValue) -> String {
    let text = value.text();
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "_-.:/@+".contains(c);
    if let Some(address) = value.address() {
        format!("<ip {address}>")
    } else if value.is_hashed() {
        format!("<hash {}>", text.chars().skip(1).take(12).collect::<String>().escape_debug())
    } else if !text.is_empty() && text.chars().all(is_plain) {
        text.into()
    } else {
        format!("{text:?}")
    }
}
