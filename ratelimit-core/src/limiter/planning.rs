//! Works out which counters a call touches, and what it asks of each.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};

use super::engine::Engine;
use crate::algorithm::{Charge, Detail, Member};
use crate::calendar::Calendar;
use crate::context::{Field, PackedValue, RateContext};
use crate::error::{Error, Reason};
use crate::grammar::{Kind, MAX_NUMBER};
use crate::policy::{Call, CallOptions, Definition, LimitDefinition, Number, Numbers};
use crate::store::{Key, Plan};

/// What a plan is made for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    Check,
    Peek,
    Reset,
    /// To start the ban with this index, which needs nothing of the other limits.
    Ban(usize),
}

impl Engine {
    /// Adds an item to the plan for each limit that applies to the call.
    #[inline(always)]
    pub(super) fn plan(
        &self,
        plan: &mut Plan<'_>,
        call: &Call<'_>,
        context: &RateContext,
        purpose: Purpose,
    ) -> Result<(), Error> {
        let Call { definition, numbers, options, .. } = call;
        #[cfg(feature = "redis")]
        if let Some(fleet) = &self.fleet {
            fleet.note(call);
        }
        #[cfg(feature = "overrides")]
        let overridden = self.overrides.apply(call, context);
        #[cfg(feature = "overrides")]
        let numbers = overridden.as_ref().map_or(*numbers, |overridden| {
            plan.options.shadow = overridden.shadow;
            &overridden.numbers
        });
        #[cfg(feature = "overrides")]
        if let Some(block) = overridden.as_ref().and_then(|overridden| overridden.block)
            && matches!(purpose, Purpose::Check | Purpose::Peek)
        {
            return Err(Error::new(definition, Reason::Blocked(block)));
        }
        let missing = |field: &Field| Error::new(definition, Reason::MissingField(field.clone()));
        context.check_size().map_err(|problem| Error::new(definition, Reason::Invalid(problem)))?;
        let mut call_id = None;
        for (index, (limit, numbers)) in definition.limits.iter().zip(numbers.iter()).enumerate() {
            plan.own_costs |= u16::from(numbers.cost != Number::OMITTED) << index;
            let numbers = match purpose {
                Purpose::Check | Purpose::Peek => numbers,
                Purpose::Ban(ban) if ban != index => continue,
                // A counter may be left from other numbers, so these pay them no heed.
                Purpose::Reset | Purpose::Ban(_) => &ANY_NUMBERS,
            };
            let Some([number, capacity, mut cost]) = amounts(definition, limit, numbers, options)?
            else {
                continue;
            };
            let Some(values) = self.values(&limit.fields, context).map_err(missing)? else {
                continue;
            };
            let mut detail = Detail::None;
            match (limit.kind, &limit.member) {
                (Kind::Concurrent, _) => {
                    (cost, detail) = (1, Detail::Member(*call_id.get_or_insert_with(new_call_id)));
                }
                (Kind::Calendar, _) => detail = Detail::Calendar(calendar(call, index)?),
                (Kind::Ban, _) => cost = 0,
                (_, Some(field)) => {
                    cost = cost.min(1);
                    detail =
                        Detail::Member(match self.values(std::slice::from_ref(field), context) {
                            Ok(Some(value)) => value.member(),
                            Ok(None) if purpose != Purpose::Reset => continue,
                            Err(field) if purpose == Purpose::Check => return Err(missing(field)),
                            // A peek without the value answers for one that has not been seen.
                            _ => Member::default(),
                        });
                }
                (_, None) => {}
            }
            let (kind, window) = (limit.kind, limit.window);
            let charge = Charge { kind, window, number, capacity, cost, detail };
            plan.add(index, Key { limit: limit.digest, values: values.words() }, charge);
        }
        Ok(())
    }

    /// Returns the values of `fields` as one, or `None` if one is absent, or a field that is unset.
    #[inline(always)]
    fn values<'a>(
        &self,
        fields: &'a [Field],
        context: &RateContext,
    ) -> Result<Option<PackedValue>, &'a Field> {
        if let [field] = fields
            && let value = context.packed(field)
            && value.is_text()
        {
            return Ok(Some(*value));
        }
        let value = |field| context.packed(field).grouped(self.ipv6_prefix);
        if fields.iter().any(|field| context.packed(field).is_absent()) {
            return Ok(None);
        }
        match (fields.iter().find(|field| !context.packed(field).is_set()), fields) {
            (Some(unset), _) => Err(unset),
            (None, []) => Ok(Some(PackedValue::UNSET)),
            (None, [field]) => Ok(Some(value(field))),
            (None, _) => Ok(Some(PackedValue::digest(fields.iter().map(value)))),
        }
    }
}

const ANY_NUMBERS: Numbers = Numbers::new(Number::new(1)).cost(Number::new(0));

/// Returns the number, the capacity and the cost for a limit, or `None` if the limit is unlimited.
#[inline(always)]
fn amounts(
    definition: &Arc<Definition>,
    limit: &LimitDefinition,
    numbers: &Numbers,
    options: &CallOptions,
) -> Result<Option<[u64; 3]>, Error> {
    let burst = numbers.burst.or(numbers.number);
    if numbers.number == Number::UNLIMITED || burst == Number::UNLIMITED {
        return Ok(None);
    }
    let checked = |number: Number, what, most| {
        number.up_to(most).ok_or_else(|| out_of_range(definition, limit, number, what, most))
    };
    let number = checked(numbers.number, "number", limit.kind.max_number())?;
    let burst = checked(burst, "burst", MAX_NUMBER)?;
    let cost = checked(numbers.cost.or(options.cost), "cost", MAX_NUMBER)?;
    Ok(Some([number, if number == 0 { 0 } else { burst }, cost]))
}

/// Returns the calendar of the limit with this index.
#[inline(never)]
fn calendar(call: &Call<'_>, index: usize) -> Result<Calendar, Error> {
    let (earlier, limit) = (&call.definition.limits[..index], &call.definition.limits[index]);
    let options =
        &call.calendars[earlier.iter().filter(|limit| limit.kind == Kind::Calendar).count()];
    Calendar::new(limit.window, &options.zone, options.anchor).map_err(|problem| {
        Error::new(call.definition, Reason::Invalid(format!("`{}` {problem}", limit.id)))
    })
}

#[cold]
fn out_of_range(
    definition: &Arc<Definition>,
    limit: &LimitDefinition,
    number: Number,
    what: &str,
    most: u64,
) -> Error {
    let how = if number == Number::NEGATIVE { "negative" } else { "too large" };
    let problem =
        format!("the {what} computed for `{}` is {how}: keep it from 0 to {most}", limit.id);
    Error::new(definition, Reason::Invalid(problem))
}

/// Returns an id that no other running call has, in any process.
pub(super) fn new_call_id() -> Member {
    static PROCESS: LazyLock<u64> = LazyLock::new(crate::random::random);
    static NEXT: AtomicU64 = AtomicU64::new(0);
    (u128::from(*PROCESS) << 64 | u128::from(NEXT.fetch_add(1, Relaxed))).to_be_bytes()
}
