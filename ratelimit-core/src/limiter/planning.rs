//! Works out which counters a call touches, and what it asks of each.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};

use arrayvec::ArrayVec;

use super::engine::Engine;
use crate::algorithm::{Balance, Charge, Detail, Member};
use crate::calendar::{Calendar, Zone};
use crate::context::{Field, Layers, PackedValue};
use crate::decision_log::DecisionLog;
use crate::error::{Error, Reason};
use crate::grammar::{MAX_LIMITS, MAX_NUMBER};
use crate::permit::{Amounts, Claim};
use crate::policy::{Call, CallOptions, Definition, LimitDefinition, Number, Numbers};
use crate::status::LimitStatus;
use crate::store::{Action, Check, Item, Key, Request, Wants};

/// What a plan is made for.
#[derive(Clone, Copy)]
pub(super) enum Purpose<'a> {
    Check,
    Peek,
    /// To charge an admitted call these amounts more, and its other limits nothing.
    Extend(&'a Amounts),
    Reset,
    /// To start the ban with this index, which needs nothing of the other limits.
    Ban(usize),
}

/// What a call asks, under the overrides of the moment.
pub(super) struct Plan {
    pub(super) options: CallOptions,
    /// There is one for each limit that applies and allows anything, in the policy's order.
    pub(super) items: ArrayVec<Item, MAX_LIMITS>,
    /// The items that can never fit, because their limit is 0 or below their cost.
    impossible: Vec<Item>,
    /// Why the call cannot be decided, or that its caller is blocked.
    pub(super) error: Option<Error>,
    is_extension: bool,
    pub(super) skips_store: bool,
}

impl Plan {
    #[inline(always)]
    pub(super) fn new(options: CallOptions) -> Self {
        Self {
            options,
            items: ArrayVec::new(),
            impossible: Vec::new(),
            error: None,
            is_extension: false,
            skips_store: false,
        }
    }

    /// Returns whether only the store can say if the call fits.
    pub(super) fn needs_store(&self) -> bool {
        self.error.is_none() && self.impossible.is_empty() && !self.items.is_empty()
    }

    /// Returns why the call is refused whatever the counters hold, if it is.
    #[inline(always)]
    pub(super) fn refusal(&mut self, policy: &Arc<Definition>) -> Option<Error> {
        if self.error.is_none() && !self.impossible.is_empty() {
            let limits = self.statuses(policy, &[]);
            return Some(Error::new(policy, Reason::Limited { limits, is_degraded: false }));
        }
        self.error.take()
    }

    #[inline(always)]
    pub(super) fn check(&self, call: &Call<'_>) -> Check {
        let wants = if call.needs_permit() {
            Wants::Receipts
        } else if DecisionLog::is_in_scope() {
            Wants::Balances
        } else {
            Wants::Verdict
        };
        let starts_bans = call.definition.starts_bans && !self.options.shadow && !self.is_extension;
        Check {
            wants,
            starts_bans,
            is_settled: self.options.settled,
            skips_store: self.skips_store,
        }
    }

    #[inline(always)]
    pub(super) fn may_wait(&self) -> bool {
        self.options.wait > 0 && !self.options.shadow && self.needs_store()
    }

    /// Returns the check of a call that may wait, whose denial is not yet final.
    pub(super) fn try_in_turn(&self, call: &Call<'_>) -> Action {
        let check = self.check(call);
        Action::Check(Check {
            starts_bans: false,
            wants: check.wants.max(Wants::Balances),
            ..check
        })
    }

    /// Returns the status of each limit that has a balance or can never fit, in the policy's order.
    #[cold]
    pub(super) fn statuses(
        &self,
        policy: &Arc<Definition>,
        balances: &[Balance],
    ) -> Vec<LimitStatus> {
        let mut limits: Vec<_> =
            LimitStatus::shown(policy, self.items.iter().zip(balances)).collect();
        for item in &self.impossible {
            let found = limits.binary_search_by_key(&item.limit, |limit| limit.index);
            let at = found.unwrap_or_else(|at| {
                limits.insert(at, LimitStatus::new(policy, item, &Balance::default()));
                at
            });
            limits[at].wait = None;
        }
        limits
    }

    /// Notes that the last item can never fit. It stays among the items if a peek can read how much is used.
    #[cold]
    fn set_aside(&mut self) {
        let Some(item) = self.items.pop() else { return };
        self.impossible.push(item);
        if item.charge.capacity > 0 {
            self.items.push(item.costing(item.charge.capacity));
        }
    }
}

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
        if let Some(fleet) = &self.fleet {
            fleet.note(call);
        }
        #[cfg(feature = "overrides")]
        let overridden = self.overrides.apply(call, context);
        #[cfg(feature = "overrides")]
        let call = &match &overridden {
            None => *call,
            Some(overridden) => {
                plan.options.shadow = overridden.shadow;
                if let Some(block) = overridden
                    .block
                    .filter(|_| !matches!(purpose, Purpose::Reset | Purpose::Ban(_)))
                {
                    return Err(Reason::Blocked(block).into());
                }
                Call { numbers: &overridden.numbers, ..*call }
            }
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
                Purpose::Ban(ban) if ban != index => continue,
                // A counter may be left from other numbers, so these pay them no heed.
                Purpose::Reset | Purpose::Ban(_) => (&ANY_NUMBERS, Number::new(0)),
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
            let (key, detail) = (Key { limit: limit.digest, values: values.words() }, Detail::None);
            plan.items.push(Item {
                limit: index,
                key,
                charge: Charge { kind, window, number, capacity, cost, detail },
            });
            if !limit.is_plain {
                self.add_detail(plan, call, context, purpose)?;
            } else if cost > capacity || capacity == 0 {
                plan.set_aside();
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
        if limit.kind.has_slots() {
            // A call has one id for all its slots.
            let slot = plan.items.iter().find(|item| item.charge.kind.has_slots());
            charge.detail =
                slot.map_or_else(|| Detail::Member(new_call_id()), |slot| slot.charge.detail);
        } else if limit.kind.has_periods() {
            charge.detail = Detail::Calendar(calendar(call, index)?);
        } else if let Some(field) = &limit.member {
            charge.detail = Detail::Member(
                match (self.values(std::slice::from_ref(field), context), purpose) {
                    (Ok(Some(value)), _) => value.member(),
                    (Err(missing), Purpose::Check) => return Err(missing),
                    // A peek without the value answers for one that has not been seen.
                    (Err(_), _) | (Ok(None), Purpose::Reset) => Member::default(),
                    (Ok(None), _) => return Ok(()),
                },
            );
        }
        plan.items.push(Item { limit: index, key, charge });
        if charge.cost > charge.capacity || charge.capacity == 0 {
            plan.set_aside();
        }
        Ok(())
    }

    /// Returns the values of `fields` as one, or `None` if one is absent.
    #[inline(always)]
    fn values(
        &self,
        fields: &[Field],
        context: Layers<'_>,
    ) -> Result<Option<PackedValue>, Box<Reason>> {
        if let [field] = fields
            && let value = context.packed(field)
            && value.is_text()
        {
            return Ok(Some(*value));
        }
        self.joined_values(fields, context)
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

/// Returns an id that no other running call has, in any process.
fn new_call_id() -> Member {
    static PROCESS: LazyLock<u64> = LazyLock::new(crate::random::random);
    static NEXT: AtomicU64 = AtomicU64::new(0);
    (u128::from(*PROCESS) << 64 | u128::from(NEXT.fetch_add(1, Relaxed))).to_be_bytes()
}
