//! What comes before the plan, for a policy that is metered or reads its values from fields.

use super::engine::{Engine, Mode};
use super::plan::{Plan, Purpose};
use crate::context::{Layers, RateContext};
use crate::error::{Error, Reason};
use crate::policy::{Call, Needed, Number, OwnedCall, Unread};

impl Engine {
    /// Returns the call as it is to be planned, unless that is as it stands.
    #[inline]
    pub(super) fn prepare(
        &self,
        call: &Call<'_>,
        context: Layers<'_>,
        purpose: Purpose<'_>,
    ) -> Result<Option<OwnedCall>, Error> {
        let is_disabled = self.mode == Mode::Disabled;
        if !call.definition.reads_fields && !is_disabled {
            return Ok(None);
        }
        let Needed { numbers, costs } = match purpose {
            Purpose::Check | Purpose::Extend(_) => Needed::ALL,
            Purpose::Peek => Needed { costs: 0, ..Needed::ALL },
            Purpose::Charge(amounts) | Purpose::Restore(amounts) => Needed {
                numbers: amounts.iter().fold(0, |bits, (limit, _)| bits | 1 << limit),
                costs: 0,
            },
            Purpose::Reset | Purpose::Counter(_) => Needed { numbers: 0, costs: 0 },
        };
        let needed = Needed { numbers: if is_disabled { 0 } else { numbers }, costs };
        let mut call = call.read_fields(context, needed).map_err(|unread| {
            let reason = match unread {
                Unread::Missing(field) => Reason::MissingField(field),
                Unread::Malformed(problem) => Reason::Invalid(problem),
            };
            Error::new(call.definition, reason)
        })?;
        if is_disabled {
            call.numbers.iter_mut().for_each(|numbers| numbers.number = Number::UNLIMITED);
        }
        Ok(Some(call))
    }

    /// Prepares and plans what is no check.
    pub(super) fn plan_alone(
        &self,
        call: &Call<'_>,
        context: &RateContext,
        purpose: Purpose<'_>,
    ) -> Result<Box<Plan>, Error> {
        let prepared = self.prepare(call, context.into(), purpose)?;
        let call = &prepared.as_ref().map_or(*call, OwnedCall::borrow);
        let mut plan = Box::new(Plan::new(call.options));
        self.plan(&mut plan, call, context.into(), purpose);
        plan.error.take().map_or(Ok(plan), Err)
    }
}
