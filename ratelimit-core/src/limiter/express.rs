//! Admits the usual call without making a plan, which would cost more than the decision.
//!
//! The usual call has up to four sliding windows, each on one field, and fits counters in memory
//! that are already in use. Any other is left untouched for the plan.

use super::plan::{demand, status};
use super::{Engine, Trail};
use crate::RateContext;
use crate::context::Slot;
use crate::grammar::MAX_NUMBER;
use crate::policy::{Call, Number};
use crate::store::{ExpressLine, MemoryStore};
use crate::telemetry::Outcome;

impl Engine {
    /// `Some` if the call is admitted, with nothing left for a permit to do.
    #[inline(always)]
    pub(super) fn try_express(&self, call: &Call<'_>, context: &RateContext) -> Option<()> {
        let memory =
            self.store.memory_alone().filter(|_| call.shape.is_usual && !call.terms.settled)?;
        #[cfg(feature = "overrides")]
        if self.overrides.adjust(call, context).is_some() {
            return None;
        }
        match call.numbers.len() {
            1 => self.express::<1>(memory, call, context),
            2 => self.express::<2>(memory, call, context),
            3 => self.express::<3>(memory, call, context),
            _ => self.express::<4>(memory, call, context),
        }
    }

    #[inline(never)]
    fn express<const N: usize>(
        &self,
        memory: &MemoryStore,
        call: &Call<'_>,
        context: &RateContext,
    ) -> Option<()> {
        let Call { shape, numbers, terms } = call;
        let (rules, numbers): (&[_; N], &[_; N]) =
            (shape.rules[..].try_into().ok()?, (*numbers).try_into().ok()?);
        let cost = terms.cost.up_to(MAX_NUMBER).filter(|cost| *cost > 0)?;
        let mut network = None;
        let mut lines = [ExpressLine { limit: 0, values: &Slot::UNSET, capacity: 0 }; N];
        for (at, line) in lines.iter_mut().enumerate() {
            if let Some(field) = rules[at].fields.first() {
                line.values = context.slot(field);
                if line.values.is_address() {
                    network = Some(line.values.grouped(self.ipv6_prefix));
                }
            }
            // An unset or absent value has no counter, so the plan will deal with it.
            line.capacity = numbers[at]
                .number
                .up_to(MAX_NUMBER)
                .filter(|_| numbers[at].cost == Number::OMITTED)?;
            line.limit = rules[at].identity;
        }
        // A context has one address.
        if let Some(network) = &network {
            for line in lines.iter_mut().filter(|line| line.values.is_address()) {
                line.values = network;
            }
        }

        let mut statuses = (!terms.shadow && Trail::is_in_scope()).then(|| Vec::with_capacity(N));
        memory.try_express(&lines, cost, |at, counter, now| {
            if let Some(statuses) = &mut statuses {
                let demand = demand(&rules[at], lines[at].capacity, lines[at].capacity, cost);
                statuses.push(status(shape, at, &demand, counter.reading(0, now)));
            }
        })?;
        shape.telemetry.decisions.count(Outcome::Allowed, None);
        if let Some(statuses) = statuses {
            Trail::admitted(terms, || statuses);
        }
        Some(())
    }
}
