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
    pub(super) holds_slots: bool,
    /// The limits that the call can never fit, since they are 0 or below its cost.
    pub(super) impossible: Vec<LimitStatus>,
}

impl Plan {
    #[inline]
    pub(super) fn new(terms: Terms) -> Self {
        Self {
            claim: Claim::default(),
            terms,
            own_costs: 0,
            holds_slots: false,
            impossible: Vec::new(),
        }
    }

    /// Readies the plan for another try, under a new lease: the last one's release may be late.
    pub(super) fn start_over(&mut self) {
        let lease = new_lease();
        for line in &mut self.claim.lines {
            line.reading = Reading::default();
            if line.demand.kind == Kind::Concurrent {
                line.demand.member = lease;
            }
        }
    }

    pub(super) fn statuses(&self, shape: &Arc<Shape>) -> Vec<LimitStatus> {
        let mut statuses: Vec<_> =
            self.claim.lines.iter().map(|line| status_of(shape, line)).collect();
        for limit in &self.impossible {
            match statuses.binary_search_by_key(&limit.index, |status| status.index) {
                Ok(at) => statuses[at].wait = None,
                Err(at) => statuses.insert(at, limit.clone()),
            }
        }
        statuses
    }
}

#[inline]
pub(super) fn status(
    shape: &Arc<Shape>,
    index: usize,
    demand: &Demand,
    reading: Reading,
) -> LimitStatus {
    let (Demand { rate, capacity, .. }, Reading { used, wait, refill }) = (*demand, reading);
    LimitStatus {
        shape: Arc::clone(shape),
        index,
        number: rate,
        capacity,
        used,
        wait: Some(wait),
        refill,
    }
}

pub(super) fn status_of(shape: &Arc<Shape>, line: &Line) -> LimitStatus {
    status(shape, line.index, &line.demand, line.reading)
}

impl Engine {
    /// Fills in a new plan, which is passed in because it is large.
    #[inline]
    pub(super) fn plan(
        &self,
        plan: &mut Plan,
        call: &Call<'_>,
        context: &RateContext,
        purpose: Purpose,
    ) -> Result<(), Error> {
        let Call { shape, numbers, ref terms } = *call;
        #[cfg(feature = "overrides")]
        let adjustment = self.overrides.adjust(call, context);
        #[cfg(feature = "overrides")]
        let numbers = adjustment.as_ref().map_or(numbers, |adjustment| {
            plan.terms.shadow = adjustment.shadow;
            &adjustment.numbers
        });
        for (index, (rule, numbers)) in shape.rules.iter().zip(numbers).enumerate() {
            plan.own_costs |= u16::from(numbers.cost != Number::OMITTED) << index;
            // A counter may be left from other numbers, so a reset pays them no heed.
            let asked = if purpose == Purpose::Reset {
                Ok(Some(demand(rule, 1, 1, 0)))
            } else {
                asked(rule, numbers, terms)
            };
            let Some(demand) = asked.map_err(|wrong| out_of_range(shape, rule, wrong))? else {
                continue;
            };
            let combined;
            let values = match &*rule.fields {
                [field] if context.slot(field).is_text() => context.slot(field),
                fields => {
                    combined =
                        self.values(fields, context).map_err(|field| missing(shape, field))?;
                    let Some(values) = &combined else { continue };
                    values
                }
            };
            plan.claim.lines.push(Line {
                index,
                key: Key::new(rule.identity, *values),
                demand,
                reading: Reading::default(),
                stamp: None,
            });
            if rule.kind.has_members() || demand.cost > demand.capacity || demand.capacity == 0 {
                self.amend_last_line(plan, shape, context, purpose)?;
            }
        }
        Ok(())
    }

    /// Gives the line its member, if it counts members, and notes if the call can never fit it.
    fn amend_last_line(
        &self,
        plan: &mut Plan,
        shape: &Arc<Shape>,
        context: &RateContext,
        purpose: Purpose,
    ) -> Result<(), Error> {
        let Some(mut line) = plan.claim.lines.pop() else { return Ok(()) };
        if let Some(field) = &shape.rules[line.index].member {
            line.demand.cost = line.demand.cost.min(1);
            match self.values(std::slice::from_ref(field), context) {
                Ok(Some(value)) => line.demand.member = member_of(value),
                Ok(None) if purpose != Purpose::Reset => return Ok(()),
                Err(field) if purpose == Purpose::Check => return Err(missing(shape, field)),
                // A peek without the value answers for one not yet seen.
                _ => {}
            }
        } else if line.demand.kind == Kind::Concurrent {
            line.demand.cost = 1;
            line.demand.member =
                plan.claim.slots().next().map_or_else(new_lease, |other| other.demand.member);
            plan.holds_slots = true;
        }
        if line.demand.cost > line.demand.capacity || line.demand.capacity == 0 {
            plan.impossible.push(LimitStatus { wait: None, ..status_of(shape, &line) });
            line.demand.cost = line.demand.capacity;
        }
        if line.demand.capacity > 0 {
            plan.claim.lines.push(line);
        }
        Ok(())
    }

    /// The values of `fields` in one slot, or `None` if one is absent, or a field that is unset.
    #[inline(never)]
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

/// A number that is out of range, what it is for, and the most that it may be.
type Wrong = (Number, &'static str, u64);

/// What a call asks of a limit, or `None` if the limit is unlimited.
#[inline(always)]
fn asked(rule: &Rule, numbers: &Numbers, terms: &Terms) -> Result<Option<Demand>, Wrong> {
    let burst = numbers.burst.or(numbers.number);
    if numbers.number == Number::UNLIMITED || burst == Number::UNLIMITED {
        return Ok(None);
    }
    let checked = |number: Number, what, most| number.up_to(most).ok_or((number, what, most));
    let most = if rule.kind.has_members() { MAX_MEMBERS } else { MAX_NUMBER };
    let rate = checked(numbers.number, "number", most)?;
    let burst = checked(burst, "burst", MAX_NUMBER)?;
    let cost = checked(numbers.cost.or(terms.cost), "cost", MAX_NUMBER)?;
    Ok(Some(demand(rule, rate, if rate == 0 { 0 } else { burst }, cost)))
}

#[inline]
pub(super) fn demand(rule: &Rule, rate: u64, capacity: u64, cost: u64) -> Demand {
    Demand { kind: rule.kind, window: rule.window, rate, capacity, cost, member: Member::default() }
}

#[cold]
fn missing(shape: &Arc<Shape>, field: &Field) -> Error {
    Error::new(shape, Cause::MissingField(field.clone()))
}

#[cold]
fn out_of_range(shape: &Arc<Shape>, rule: &Rule, (number, what, most): Wrong) -> Error {
    let how = if number == Number::NEGATIVE { "negative" } else { "too large" };
    let problem =
        format!("the {what} computed for `{}` is {how}: keep it from 0 to {most}", rule.id);
    Error::new(shape, Cause::InvalidNumber(problem))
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
