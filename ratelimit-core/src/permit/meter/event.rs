//! A meter event, as it waits and as the user gets it.

use std::fmt;
use std::sync::Arc;
use std::time::SystemTime;

use smallvec::SmallVec;

use crate::context::{RateContext, Snapshot};
use crate::policy::Definition;
use crate::time::{Micros, system_time};

/// The hexadecimal digits of a call's id.
const CALL_LENGTH: usize = 32;

/// An event in little memory.
pub(crate) struct Record {
    pub(in crate::permit) policy: Arc<Definition>,
    pub(in crate::permit) context: Snapshot,
    pub(in crate::permit) call: u128,
    pub(in crate::permit) part: Part,
    pub(in crate::permit) date: Micros,
    /// Each has the index of its limit.
    pub(in crate::permit) costs: SmallVec<[(usize, i64); 3]>,
}

/// Tells the events of one call apart.
#[derive(Clone, Copy)]
pub(in crate::permit) enum Part {
    /// One in the process that admitted the call, counted from the admission.
    Step(u64),
    /// A charge under the call's ticket, with a random number.
    Added(u64),
    /// That charge taken back, since the call turned out to be settled.
    Withdrawn(u64),
    /// One date of the ticket's settlement, which every process numbers alike.
    Settlement(u64),
}

impl Record {
    pub(super) fn event(&self) -> MeterEvent {
        let (letter, number) = match self.part {
            Part::Step(number) => ("", number),
            Part::Added(number) => ("x", number),
            Part::Withdrawn(number) => ("w", number),
            Part::Settlement(number) => ("s", number),
        };
        MeterEvent {
            id: format!("{:032x}-{letter}{number:x}", self.call),
            time: system_time(self.date),
            policy: Arc::clone(&self.policy),
            context: self.context.context(),
            costs: self.costs.clone(),
        }
    }

    /// Returns a bound on the bytes that it takes in JSON.
    pub(super) fn json_size(&self) -> usize {
        const IDS_TIME_AND_KEYS: usize = 192;
        let costs = self.costs.iter().map(|(limit, _)| self.policy.limits[*limit].id.len() + 24);
        IDS_TIME_AND_KEYS + self.policy.name.len() + self.context.json_size() + costs.sum::<usize>()
    }
}

/// A charge or a refund of a metered policy, from a [`Meter`](crate::Meter).
///
/// A call's events add up to its true cost, and a period's events to that period's counter. An event
/// may come more than once, so keep it under its [`id`](Self::id).
#[derive(Clone)]
pub struct MeterEvent {
    id: String,
    time: SystemTime,
    policy: Arc<Definition>,
    context: RateContext,
    costs: SmallVec<[(usize, i64); 3]>,
}

impl MeterEvent {
    /// What tells it from every other event: at most 100 ASCII letters, digits and hyphens.
    #[must_use]
    pub fn id(&self) -> &str {
        &self.id
    }

    /// What the events of one call share.
    #[must_use]
    pub fn call(&self) -> &str {
        &self.id[..CALL_LENGTH]
    }

    /// The date of the charge, by the store's clock. A refund has that of the charge that it takes back.
    #[must_use]
    pub fn time(&self) -> SystemTime {
        self.time
    }

    /// The policy's name.
    #[must_use]
    pub fn policy(&self) -> &str {
        &self.policy.name
    }

    /// The call's whole context.
    pub fn context(&self) -> &RateContext {
        &self.context
    }

    /// The amount for the limit with this id: negative for a refund, and 0 if the event has none.
    #[must_use]
    pub fn cost(&self, id: &str) -> i64 {
        self.costs().find(|(other, _)| *other == id).map_or(0, |(_, cost)| cost)
    }

    /// The id of each limit that it has an amount for, with the amount.
    pub fn costs(&self) -> impl Iterator<Item = (&str, i64)> {
        self.costs.iter().map(|(limit, cost)| (&*self.policy.limits[*limit].id, *cost))
    }
}

impl fmt::Debug for MeterEvent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MeterEvent")
            .field("id", &self.id)
            .field("time", &self.time)
            .field("policy", &self.policy())
            .field("context", &self.context)
            .field("costs", &self.costs().collect::<Vec<_>>())
            .finish()
    }
}

/// A struct of `id`, `call`, `time` in RFC 3339, `policy`, `context` and `costs`. Needs the `serde` feature.
#[cfg(feature = "serde")]
impl serde::Serialize for MeterEvent {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        use serde::ser::SerializeStruct;

        let mut fields = serializer.serialize_struct("MeterEvent", 6)?;
        fields.serialize_field("id", self.id())?;
        fields.serialize_field("call", self.call())?;
        fields.serialize_field("time", &crate::time::rfc_3339(self.time))?;
        fields.serialize_field("policy", self.policy())?;
        fields.serialize_field("context", &self.context)?;
        fields.serialize_field(
            "costs",
            &self.costs().collect::<std::collections::BTreeMap<_, _>>(),
        )?;
        fields.end()
    }
}
