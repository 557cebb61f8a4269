//! Gives a plan the numbers and the mode of the overrides that its call has met.

use super::plan::{Plan, Purpose};
use crate::context::Layers;
use crate::error::Reason;
use crate::grammar::MAX_NUMBER;
use crate::overrides::Overridden;
use crate::policy::{Call, Number, Numbers, OnStoreFailure};

impl Plan {
    /// Returns the call as its overrides have it.
    #[inline(never)]
    pub(super) fn take_on<'a>(
        &mut self,
        overridden: &'a mut Overridden,
        call: &Call<'a>,
        context: Layers<'_>,
        purpose: Purpose<'_>,
    ) -> Result<Call<'a>, Box<Reason>> {
        self.options.shadow = overridden.shadow;
        if let Some(block) = overridden.block {
            let is_obeyed = matches!(purpose, Purpose::Check | Purpose::Peek | Purpose::Extend(_));
            return if is_obeyed { Err(Reason::Blocked(block).into()) } else { Ok(*call) };
        }
        if call.definition.description.metered {
            self.keep_counting(&mut overridden.numbers[..call.numbers.len()], call, context);
        }
        Ok(Call { numbers: &overridden.numbers, ..*call })
    }

    /// Gives the budgets that an override has lifted their own numbers back, as soft, where the call has their fields.
    fn keep_counting(&mut self, numbers: &mut [Numbers], call: &Call<'_>, context: Layers<'_>) {
        let is_lifted = |numbers: &Numbers| numbers.number == Number::UNLIMITED;
        if numbers.iter().all(is_lifted) {
            self.options.on_store_failure = Some(OnStoreFailure::Allow);
        }
        for (index, (numbers, own)) in numbers.iter_mut().zip(call.numbers).enumerate() {
            let has_fields = call.definition.limits[index]
                .fields
                .iter()
                .all(|field| context.packed(field).is_set());
            let is_valid =
                [own.number, call.cost(index)].iter().all(|it| it.up_to(MAX_NUMBER).is_some());
            if is_lifted(numbers) && call.definition.keeps_counting(index) && has_fields && is_valid
            {
                (*numbers, self.lifted) = (*own, self.lifted | 1 << index);
            }
        }
    }
}
