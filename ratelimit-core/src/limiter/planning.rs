//! Works out which counters a call touches, and what it asks of each.

use super::engine::Engine;
use super::plan::{Plan, Purpose};
use crate::algorithm::{Charge, Detail, Member};
use crate::calendar::{Calendar, Zone};
use crate::context::{Field, Layers, PackedValue};
use crate::error::{Error, Reason};
use crate::grammar::MAX_NUMBER;
use crate::permit::{Claim, new_id};
use crate::policy::{Call, LimitDefinition, Number, Numbers, OnStoreFailure};
use crate::store::{Action, Item, Key, Request};

impl Engine {
    #[inline(always)]
    pub(super) fn request<'a>(
        &self,
        call: &Call<'a>,
        context: Layers<'a>,
        plan: &'a Plan,
        action: Action,
    ) -> Request<'a> {
        let on_failure = plan.options.on_store_failure.unwrap_or(self.failure_mode);
        Request { policy: call.definition, context, items: &plan.items, action, on_failure }
    }

    /// Plans a claim, and returns whether it needs a decision. An extension first settles any overspend.
    pub(super) fn plan_claim(&self, plan: &mut Plan, claim: &Claim) -> bool {
        let (open, amounts) = (&claim.call, &claim.amounts);
        let purpose = if claim.is_extension { Purpose::Extend(amounts) } else { Purpose::Check };
        self.plan(plan, &open.call.borrow(), (&open.context).into(), purpose);
        if claim.is_extension {
            if plan.options.shadow && open.lets_through(amounts) {
                return false;
            }
            let is_complete =
                plan.error.is_none() && plan.impossible.iter().all(|item| item.charge.capacity > 0);
            open.settle_overspend(is_complete.then_some(&plan.items));
            plan.items
                .retain(|item| amounts.get(item.limit).is_some() || item.charge.kind.has_steps());
            plan.is_extension = true;
        }
        true
    }

    /// Step 1: adds an item to the plan for each limit that applies to the call.
    #[inline(always)]
    pub(super) fn plan(
        &self,
        plan: &mut Plan,
        call: &Call<'_>,
        context: Layers<'_>,
        purpose: Purpose<'_>,
    ) {
        if let Err(reason) = self.add_items(plan, call, context, purpose) {
            plan.error = Some(Error::new(call.definition, *reason));
        }
    }

    #[inline(always)]
    fn add_items(
        &self,
        plan: &mut Plan,
        call: &Call<'_>,
        context: Layers<'_>,
        purpose: Purpose<'_>,
    ) -> Result<(), Box<Reason>> {
        #[cfg(feature = "redis")]
        if let Some(fleet) = self.fleet.as_ref().filter(|_| !matches!(purpose, Purpose::Counter(_)))
        {
            fleet.note(call);
        }
        #[cfg(feature = "overrides")]
        let mut overridden = self.overrides.apply(call, context);
        #[cfg(feature = "overrides")]
        let call = &match &mut overridden {
            None => *call,
            Some(overridden) => plan.take_on(overridden, call, context, purpose)?,
        };
        context.check_size().map_err(Reason::Invalid)?;
        for (index, (limit, numbers)) in call.definition.limits.iter().zip(call.numbers).enumerate()
        {
            let (numbers, cost) = match purpose {
                Purpose::Check | Purpose::Peek => (numbers, limit.cost(numbers, &call.options)),
                Purpose::Extend(_) if limit.kind.has_members() => continue,
                Purpose::Extend(amounts) => {
                    (numbers, Number::new(amounts.get(index).unwrap_or(0).into()))
                }
                Purpose::Charge(amounts) | Purpose::Restore(amounts) => {
                    let Some(amount) = amounts.get(index) else { continue };
                    // What is restored must be there when the limit applies again.
                    let is_kept = matches!(purpose, Purpose::Restore(_))
                        && numbers.number == Number::UNLIMITED;
                    (if is_kept { &NO_NUMBERS } else { numbers }, Number::new(amount.into()))
                }
                Purpose::Counter(wanted) if wanted != index => continue,
                // A counter may be left from other numbers, so these pay them no heed.
                Purpose::Reset | Purpose::Counter(_) => (&ANY_NUMBERS, Number::new(0)),
            };
            let checked = (
                numbers.number.up_to(limit.max_number),
                numbers.burst.up_to(MAX_NUMBER),
                cost.up_to(MAX_NUMBER),
            );
            let (Some(number), Some(burst), Some(cost)) = checked else {
                unlimited(limit, numbers, cost)?;
                continue;
            };
            let Some(values) = self.values(&limit.fields, context)? else { continue };
            let (kind, window, capacity) =
                (limit.kind, limit.window, if number == 0 { 0 } else { burst });
            let (key, detail) = (Key { limit: limit.digest, values }, Detail::None);
            plan.items.push(Item {
                limit: index,
                key,
                charge: Charge { kind, is_soft: false, window, number, capacity, cost, detail },
            });
            if !limit.is_plain {
                self.add_detail(plan, call, context, purpose)?;
            } else if cost > capacity || capacity == 0 {
                plan.set_aside(purpose);
            }
        }
        Ok(())
    }

    /// Gives the last item what its kind needs beside a cost, or takes it out if its limit does not apply.
    #[inline(never)]
    fn add_detail(
        &self,
        plan: &mut Plan,
        call: &Call<'_>,
        context: Layers<'_>,
        purpose: Purpose<'_>,
    ) -> Result<(), Box<Reason>> {
        let Some(Item { limit: index, key, mut charge }) = plan.items.pop() else { return Ok(()) };
        let limit = &call.definition.limits[index];
        charge.cost = limit.kind.weigh(charge.cost);
        let is_lifted = plan.lifted >> index & 1 == 1
            || (plan.options.shadow && call.definition.keeps_counting(index));
        charge.is_soft = is_lifted || (call.options.is_soft(index) && limit.kind.can_be_soft());
        if charge.is_forever() {
            if let Purpose::Reset = purpose {
                return Ok(());
            }
            let deny = (!is_lifted).then_some(OnStoreFailure::Deny);
            plan.options.on_store_failure = plan.options.on_store_failure.or(deny);
        }
        if limit.kind.has_slots() {
            // A call has one id for all its slots.
            let slot = plan.items.iter().find(|item| item.charge.kind.has_slots());
            charge.detail = slot
                .map_or_else(|| Detail::Member(new_id().to_be_bytes()), |slot| slot.charge.detail);
        } else if limit.kind.has_periods() {
            charge.detail = Detail::Calendar(calendar(call, index)?);
        } else if let Some(field) = &limit.member {
            charge.detail = Detail::Member(
                match (self.joined_values(std::slice::from_ref(field), context), purpose) {
                    (Ok(Some(value)), _) => value.member(),
                    (Err(missing), Purpose::Check) => return Err(missing),
                    // A peek without the value answers for one that has not been seen.
                    (Err(_), _) | (Ok(None), Purpose::Reset) => Member::default(),
                    (Ok(None), _) => return Ok(()),
                },
            );
        }
        plan.items.push(Item { limit: index, key, charge });
        if !charge.is_soft && (charge.cost > charge.capacity || charge.capacity == 0) {
            plan.set_aside(purpose);
        }
        Ok(())
    }

    /// Returns the values of `fields` as a key has them, or `None` if one is absent.
    #[inline(always)]
    fn values(
        &self,
        fields: &[Field],
        context: Layers<'_>,
    ) -> Result<Option<[u64; 3]>, Box<Reason>> {
        if let [field] = fields
            && let value = context.packed(field)
            && value.is_text()
        {
            return Ok(Some(value.words()));
        }
        Ok(self.joined_values(fields, context)?.map(|value| value.words()))
    }

    #[inline(never)]
    fn joined_values(
        &self,
        fields: &[Field],
        context: Layers<'_>,
    ) -> Result<Option<PackedValue>, Box<Reason>> {
        let value = |field| context.packed(field).grouped(self.ipv6_prefix);
        if fields.iter().any(|field| context.packed(field).is_absent()) {
            return Ok(None);
        }
        match (fields.iter().find(|field| !context.packed(field).is_set()), fields) {
            (Some(unset), _) => Err(Reason::MissingField(unset.clone()).into()),
            (None, []) => Ok(Some(PackedValue::UNSET)),
            (None, [field]) => Ok(Some(value(field))),
            (None, _) => Ok(Some(PackedValue::digest(fields.iter().map(value)))),
        }
    }
}

const ANY_NUMBERS: Numbers = Numbers::new(Number::new(1));
const NO_NUMBERS: Numbers = Numbers::new(Number::new(0));

/// Checks that a limit whose numbers are not all in range is unlimited.
#[inline(never)]
fn unlimited(limit: &LimitDefinition, numbers: &Numbers, cost: Number) -> Result<(), Box<Reason>> {
    if numbers.number == Number::UNLIMITED || numbers.burst == Number::UNLIMITED {
        return Ok(());
    }
    let all = [
        (numbers.number, "number", limit.max_number),
        (numbers.burst, "burst", MAX_NUMBER),
        (cost, "cost", MAX_NUMBER),
    ];
    let Some((number, what, most)) =
        all.into_iter().find(|(number, _, most)| number.up_to(*most).is_none())
    else {
        return Ok(());
    };
    let how = if number.is_negative() { "negative" } else { "too large" };
    Err(Reason::Invalid(format!(
        "the {what} computed for `{}` is {how}: keep it from 0 to {most}",
        limit.id
    ))
    .into())
}

/// Returns the calendar of the limit with this index.
#[inline(never)]
fn calendar(call: &Call<'_>, index: usize) -> Result<Calendar, Box<Reason>> {
    let (earlier, limit) = (&call.definition.limits[..index], &call.definition.limits[index]);
    let options = &call.calendars[earlier.iter().filter(|limit| limit.kind.has_periods()).count()];
    let calendar = Zone::find(&options.zone)
        .and_then(|zone| Calendar::new(limit.window, zone, options.anchor));
    calendar.map_err(|problem| Reason::Invalid(format!("`{}` {problem}", limit.id)).into())
}
