//! Works out which counters a call touches, and what it asks of each.

use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};

use super::Engine;
use crate::algorithm::{Demand, Member, Reading};
use crate::context::{Field, Slot};
use crate::error::Cause;
use crate::grammar::{MAX_MEMBERS, MAX_NUMBER};
use crate::policy::{Call, Kind, Number, Numbers, Rule, Shape, Terms};
use crate::store::{Claim, Key, Line};
use crate::{Error, LimitStatus, RateContext};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    Check,
    Peek,
    Reset,
}

/// A call, ready for the store.
#[derive(Debug)]
pub(super) struct Plan {
    pub(super) claim: Claim,
    pub(super) terms: Terms,
    /// A bit for each limit that has a cost of its own. If there are any, settling adjusts only those.
    pub(super) own_costs: u16,
    /// The limits that the call can never fit, since they are 0 or below its cost.
    pub(super) impossible: Vec<LimitStatus>,
}

impl Plan {
    #[inline]
    pub(super) fn new(terms: Terms) -> Self {
        Self { claim: Claim::default(), terms, own_costs: 0, impossible: Vec::new() }
    }

    pub(super) fn statuses(&self, shape: &Arc<Shape>) -> Vec<LimitStatus> {
        let mut statuses: Vec<_> =
            self.claim.lines.iter().map(|line| status(shape, line)).collect();
        for limit in &self.impossible {
            match statuses.binary_search_by_key(&limit.index, |status| status.index) {
                Ok(at) => statuses[at].wait = None,
                Err(at) => statuses.insert(at, limit.clone()),
            }
        }
        statuses
    }
}

pub(super) fn status(shape: &Arc<Shape>, line: &Line) -> LimitStatus {
    LimitStatus {
        shape: Arc::clone(shape),
        index: line.index,
        number: line.demand.rate,
        capacity: line.demand.capacity,
        used: line.reading.used,
        wait: Some(line.reading.wait),
        refill: line.reading.refill,
    }
}

impl Engine {
    /// Fills in a new plan, which is passed in because it is large.
    #[inline]
    pub(super) fn plan(
        &self,
        plan: &mut Plan,
        call: Call<'_>,
        context: &RateContext,
        purpose: Purpose,
    ) -> Result<(), Error> {
        let Call { shape, numbers, terms } = call;
        #[cfg(feature = "overrides")]
        let adjustment = self.overrides.adjust(call, context);
        #[cfg(feature = "overrides")]
        let numbers = adjustment.as_ref().map_or(numbers, |adjustment| {
            plan.terms.shadow = adjustment.shadow;
            &adjustment.numbers
        });
        let mut lease = None;
        for (index, (rule, numbers)) in shape.rules.iter().zip(numbers).enumerate() {
            plan.own_costs |= u16::from(numbers.cost != Number::OMITTED) << index;
            let mut demand = match demand(rule, numbers, &terms) {
                // A counter may be left from other numbers, so a reset pays them no heed.
                _ if purpose == Purpose::Reset => Demand {
                    kind: rule.kind,
                    window: rule.window,
                    rate: 1,
                    capacity: 1,
                    cost: 0,
                    member: Member::default(),
                },
                Ok(Some(demand)) => demand,
                Ok(None) => continue,
                Err(problem) => return Err(Error::new(shape, Cause::InvalidNumber(problem))),
            };
            let missing = |field: &Field| Error::new(shape, Cause::MissingField(field.clone()));
            let Some(values) = self.values(&rule.fields, context).map_err(missing)? else {
                continue;
            };
            if let Some(field) = &rule.member {
                match self.values(std::slice::from_ref(field), context) {
                    Ok(Some(value)) => demand.member = member_of(value),
                    Ok(None) if purpose != Purpose::Reset => continue,
                    Err(field) if purpose == Purpose::Check => return Err(missing(field)),
                    // A peek without the value answers for one not yet seen.
                    _ => {}
                }
            } else if rule.kind == Kind::Concurrent {
                demand.member = *lease.get_or_insert_with(new_lease);
            }
            let key = Key::new(shape.identities[index], values);
            let mut line = Line { index, key, demand, reading: Reading::default(), stamp: None };
            if demand.cost > demand.capacity || demand.capacity == 0 {
                plan.impossible.push(LimitStatus { wait: None, ..status(shape, &line) });
                line.demand.cost = demand.capacity;
            }
            if demand.capacity > 0 {
                plan.claim.lines.push(line);
            }
        }
        Ok(())
    }

    /// The values of `fields` in one slot, or `None` if one is absent, or a field that is unset.
    #[inline]
    fn values<'a>(
        &self,
        fields: &'a [Field],
        context: &RateContext,
    ) -> Result<Option<Slot>, &'a Field> {
        let value = |field| context.slot(field).grouped(self.ipv6_prefix);
        if let [field] = fields {
            let slot = value(field);
            return if slot.is_set() {
                Ok((!slot.is_absent()).then_some(slot))
            } else {
                Err(field)
            };
        }
        if fields.is_empty() {
            Ok(Some(Slot::UNSET))
        } else if fields.iter().any(|field| context.slot(field).is_absent()) {
            Ok(None)
        } else if let Some(unset) = fields.iter().find(|field| !context.slot(field).is_set()) {
            Err(unset)
        } else {
            Ok(Some(Slot::digest(fields.iter().map(value))))
        }
    }
}

/// What a call asks of a limit, or `None` if the limit is unlimited, or what is wrong with a number.
#[inline]
fn demand(rule: &Rule, numbers: &Numbers, terms: &Terms) -> Result<Option<Demand>, String> {
    let burst = numbers.burst.or(numbers.number);
    if numbers.number == Number::UNLIMITED || burst == Number::UNLIMITED {
        return Ok(None);
    }
    let checked = |number: Number, what, most| {
        number.up_to(most).ok_or_else(|| out_of_range(number, what, most, rule))
    };
    let rate = checked(
        numbers.number,
        "number",
        if rule.kind.has_members() { MAX_MEMBERS } else { MAX_NUMBER },
    )?;
    let burst = checked(burst, "burst", MAX_NUMBER)?;
    let cost = checked(numbers.cost.or(terms.cost), "cost", MAX_NUMBER)?;
    let cost = match rule.kind {
        Kind::Concurrent => 1,
        Kind::Distinct => cost.min(1),
        _ => cost,
    };
    let capacity = if rate == 0 { 0 } else { burst };
    Ok(Some(Demand {
        kind: rule.kind,
        window: rule.window,
        rate,
        capacity,
        cost,
        member: Member::default(),
    }))
}

#[cold]
fn out_of_range(number: Number, what: &str, most: u64, rule: &Rule) -> String {
    let how = if number == Number::NEGATIVE { "negative" } else { "too large" };
    format!("the {what} computed for `{}` is {how}: keep it from 0 to {most}", rule.id)
}

/// How a `distinct` limit knows a value. It is part of the stored format.
fn member_of(value: Slot) -> Member {
    Slot::digest([value]).as_ref().as_chunks().0[0]
}

/// An id that no other running body has, in any process.
fn new_lease() -> Member {
    static PROCESS: LazyLock<u64> = LazyLock::new(|| RandomState::new().hash_one(()));
    static NEXT: AtomicU64 = AtomicU64::new(0);
    (u128::from(*PROCESS) << 64 | u128::from(NEXT.fetch_add(1, Relaxed))).to_be_bytes()
}
