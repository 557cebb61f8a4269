//! What a caller says that a call has cost.

use smallvec::SmallVec;

use crate::grammar::MAX_NUMBER;
use crate::policy::{Call, Count, Definition, Integer, Number};

/// The true cost of a call: an [`Integer`], or an array or a `Vec` of limits' ids with their costs.
///
/// ```
/// # use ratelimit_core::{Limiter, RateContext, policy};
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), ratelimit_core::Error> {
/// let chat = policy!(
///     name = "chat",
///     global = sliding(1_000, "1m", name = "tokens", cost = 400),
///     global = sliding(100, "1d", name = "cents", cost = 12),
/// );
/// let (limiter, anyone) = (Limiter::memory(), RateContext::new());
///
/// limiter.check(&chat, &anyone).await?.settle([("tokens", 100), ("cents", 3)]).await;
/// assert_eq!(limiter.peek(&chat, &anyone).await?.remaining(), Some(97));
/// # Ok(()) }
/// ```
#[diagnostic::on_unimplemented(
    message = "a true cost must be an integer, or pairs of a limit's id and its cost, not `{Self}`",
    label = "expected an integer, or pairs as in `[(\"tokens\", 100)]`"
)]
pub trait Costs {
    #[doc(hidden)]
    fn into_true_cost(self) -> TrueCost;
}

#[doc(hidden)]
#[diagnostic::on_unimplemented(
    message = "these limits have different costs, so one number cannot settle them all",
    label = "give each limit a `name`, and return pairs as in `[(\"tokens\", 100), (\"spend\", 3)]`"
)]
pub trait CostOfEach: Costs {}

#[doc(hidden)]
#[derive(Debug)]
pub enum TrueCost {
    One(Number),
    Each(GivenAmounts),
}

#[diagnostic::do_not_recommend]
impl<C: Integer> Costs for C {
    #[inline]
    fn into_true_cost(self) -> TrueCost {
        TrueCost::One(self.to_number())
    }
}

impl<I: AsRef<str>, C: Integer, const N: usize> Costs for [(I, C); N] {
    fn into_true_cost(self) -> TrueCost {
        TrueCost::Each(GivenAmounts::new(self))
    }
}

impl<I: AsRef<str>, C: Integer> Costs for Vec<(I, C)> {
    fn into_true_cost(self) -> TrueCost {
        TrueCost::Each(GivenAmounts::new(self))
    }
}

impl<I: AsRef<str>, C: Integer, const N: usize> CostOfEach for [(I, C); N] {}
impl<I: AsRef<str>, C: Integer> CostOfEach for Vec<(I, C)> {}

/// Limits' ids with an amount for each, as a caller gave them.
#[doc(hidden)]
#[derive(Debug)]
pub struct GivenAmounts(Vec<(Box<str>, Number)>);

/// An amount for some limits, by their index.
#[derive(Clone, Debug, Default)]
pub(crate) struct Amounts(SmallVec<[Option<u64>; 4]>);

impl GivenAmounts {
    pub(crate) fn new(pairs: impl IntoIterator<Item = (impl AsRef<str>, impl Integer)>) -> Self {
        Self(
            pairs
                .into_iter()
                .map(|(id, amount)| (id.as_ref().into(), amount.to_number()))
                .collect(),
        )
    }

    /// Sums the amounts of each limit.
    pub(crate) fn check(&self, policy: &Definition) -> Result<Amounts, String> {
        let mut sums = Amounts(policy.limits.iter().map(|_| None).collect());
        for (id, amount) in &self.0 {
            let (limit, amount) = checked(policy, id, *amount)?;
            sums.0[limit] = Some(sums.0[limit].unwrap_or(0).saturating_add(amount));
        }
        Ok(sums)
    }
}

/// Returns the index of a limit that counts cost, and the amount if that is in range.
pub(super) fn checked(
    policy: &Definition,
    id: &str,
    amount: Number,
) -> Result<(usize, u64), String> {
    let limit = policy.find(id)?;
    if !policy.limits[limit].kind.has_cost() {
        return Err(format!("`{id}` does not count cost: give the id of a limit that does"));
    }
    Ok((limit, in_range(amount)?))
}

fn in_range(cost: Number) -> Result<u64, String> {
    cost.up_to(MAX_NUMBER).ok_or_else(|| format!("a settled cost is not from 0 to {MAX_NUMBER}"))
}

impl Amounts {
    /// Returns what a call costs each limit as it starts. A cost that is out of range has none.
    pub(crate) fn of(call: &Call<'_>) -> Self {
        let limits = call.definition.limits.iter().enumerate();
        Self(
            limits
                .map(|(at, limit)| Some(limit.kind.weigh(call.cost(at).up_to(MAX_NUMBER)?)))
                .collect(),
        )
    }

    pub(crate) fn get(&self, limit: usize) -> Option<u64> {
        self.0.get(limit).copied().flatten()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (usize, u64)> {
        self.0.iter().enumerate().filter_map(|(limit, amount)| Some((limit, (*amount)?)))
    }
}

impl FromIterator<Option<u64>> for Amounts {
    fn from_iter<I: IntoIterator<Item = Option<u64>>>(amounts: I) -> Self {
        Self(amounts.into_iter().collect())
    }
}

/// How a call ended.
#[derive(Default)]
pub(crate) enum Ending {
    /// The charge stands, or what was recorded.
    #[default]
    Unknown,
    /// The same, if the policy's `count` counts a call that ended so.
    Outcome {
        is_success: bool,
    },
    TrueCost(TrueCost),
}

impl Ending {
    #[inline]
    pub(crate) fn of(is_success: Option<bool>) -> Self {
        is_success.map_or(Self::Unknown, |is_success| Self::Outcome { is_success })
    }

    /// Returns the true costs that it gives the call.
    pub(crate) fn costs(&self, call: &Call<'_>) -> Result<Amounts, String> {
        let uncounted = |is_success| if is_success { Count::Errors } else { Count::Successes };
        match self {
            Self::Outcome { is_success } if call.options.count == Some(uncounted(*is_success)) => {
                one_cost(call, 0)
            }
            Self::Unknown | Self::Outcome { .. } => Ok(Amounts::default()),
            Self::TrueCost(TrueCost::One(cost)) => one_cost(call, in_range(*cost)?),
            Self::TrueCost(TrueCost::Each(costs)) => costs.check(call.definition),
        }
    }
}

/// One number is for the limits that have a cost of their own, or for all if none has.
fn one_cost(call: &Call<'_>, cost: u64) -> Result<Amounts, String> {
    let Definition { limits, description, .. } = &**call.definition;
    let has_own = |at: &usize| limits[*at].description.cost.is_some();
    let mut own_costs = (0..limits.len()).filter(has_own).map(|at| call.cost(at));
    let first = own_costs.next();
    if cost > 0 && (description.costs_differ || own_costs.any(|other| Some(other) != first)) {
        return Err("its limits have different costs, and one number cannot settle them all: \
                    give `settle` pairs of a limit's id and its cost"
            .into());
    }
    let cost_of = |at| (first.is_none() || has_own(&at)).then(|| limits[at].kind.weigh(cost));
    Ok(Amounts((0..limits.len()).map(cost_of).collect()))
}
