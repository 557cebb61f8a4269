//! What a store is asked about a call, and what it decides.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use smallvec::SmallVec;

use super::error::StoreError;
use crate::algorithm::{Balance, Charge, Receipt};
use crate::context::Layers;
use crate::policy::{Definition, LimitDefinition, OnStoreFailure};
use crate::time::Micros;

/// One atomic action on the counters of one caller. It borrows, so a decision in memory copies nothing.
#[derive(Clone, Copy)]
pub(crate) struct Request<'a> {
    pub(crate) policy: &'a Arc<Definition>,
    #[cfg_attr(
        not(feature = "redis"),
        expect(dead_code, reason = "memory goes by the items' keys")
    )]
    pub(crate) context: Layers<'a>,
    /// There is at least one, and they are in the policy's order.
    pub(crate) items: &'a [Item],
    pub(crate) action: Action,
    pub(crate) on_failure: OnStoreFailure,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Action {
    /// Charges every item if all of them fit, and otherwise none.
    Check(Check),
    /// Finds the balances that a check would, and changes no counter.
    Peek,
    /// Starts each item's ban, for this long or else for its next step.
    Ban(Option<Micros>),
    Reset,
    /// Raises what each counter has used to at least its item's cost.
    Restore,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Check {
    pub(crate) wants: Wants,
    /// Whether a denial starts the bans that it [calls for](Request::calls_for), which then do not fit either.
    pub(crate) starts_bans: bool,
    /// Whether calls like it are settled afterwards, so that any process may refund one at any moment.
    pub(crate) is_settled: bool,
    /// Why the call can wait for the store no longer, so that the failure mode decides it at once.
    pub(crate) waited: Option<Waited>,
}

/// For how long a call has waited already.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Waited {
    /// A timeout, in which a new process has heard nothing from Redis.
    #[cfg_attr(not(all(feature = "redis", feature = "overrides")), allow(dead_code))]
    Timeout,
    /// Until its caller's deadline.
    Deadline,
}

/// What the decision must tell of a call that is admitted. Each includes the ones before.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Wants {
    Verdict,
    Balances,
    Receipts,
}

/// What a call asks of one counter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Item {
    /// The index of the limit in its policy.
    pub(crate) limit: usize,
    pub(crate) key: Key,
    pub(crate) charge: Charge,
}

/// Identifies a counter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Key {
    /// The digest of its limit.
    pub(crate) limit: u64,
    /// The words of its fields' packed values. As bytes, they would be copied one by one.
    pub(crate) values: [u64; 3],
}

#[derive(Debug)]
pub(crate) struct Decision {
    /// Whether every item fits.
    pub(crate) is_admitted: bool,
    /// When it was made, by the store's clock as this process would read it.
    pub(crate) date: Micros,
    /// There is one for each item, or none. After a denial, only those that do not fit are sure to be right.
    pub(crate) balances: SmallVec<[Balance; 4]>,
    /// There is one for each item, or none. An item that was not charged has no receipt.
    pub(crate) receipts: Vec<Option<Receipt>>,
    /// Why it was made without the store, or with a limit skipped, if it was.
    pub(crate) degraded: Option<StoreError>,
}

impl Decision {
    #[inline(always)]
    pub(crate) fn admitted(date: Micros) -> Self {
        Self {
            is_admitted: true,
            date,
            balances: SmallVec::new(),
            receipts: Vec::new(),
            degraded: None,
        }
    }

    /// Returns the decision that these balances make.
    pub(crate) fn of(date: Micros, balances: SmallVec<[Balance; 4]>) -> Self {
        Self { is_admitted: balances.iter().all(Balance::fits), balances, ..Self::admitted(date) }
    }
}

impl Request<'_> {
    pub(crate) fn limit(&self, item: &Item) -> &LimitDefinition {
        &self.policy.limits[item.limit]
    }

    #[inline(always)]
    pub(crate) fn check(&self) -> Option<Check> {
        if let Action::Check(check) = self.action { Some(check) } else { None }
    }

    /// Returns a bit for the position of each item whose denial starts the ban `item`.
    pub(super) fn causes(&self, item: &Item) -> u16 {
        let causes = self.limit(item).causes;
        self.items.iter().rfold(0, |bits, cause| bits << 1 | causes >> cause.limit & 1)
    }

    /// Returns whether the item is a ban that the denials among these balances call for.
    pub(crate) fn calls_for(&self, item: &Item, balances: &[Balance]) -> bool {
        let denials =
            balances.iter().rfold(0, |bits, balance| bits << 1 | u16::from(!balance.fits()));
        self.causes(item) & denials != 0
    }
}

/// A request that outlives its caller's borrows, while a store that must wait has it.
pub(crate) struct OwnedRequest {
    policy: Arc<Definition>,
    context: crate::RateContext,
    items: SmallVec<[Item; 3]>,
    action: Action,
    on_failure: OnStoreFailure,
}

impl OwnedRequest {
    #[cfg(feature = "redis")]
    pub(super) fn new(request: &Request<'_>) -> Arc<Self> {
        let Request { policy, context, items, action, on_failure } = *request;
        let (policy, context, items) =
            (Arc::clone(policy), context.merged(), SmallVec::from_slice(items));
        Arc::new(Self { policy, context, items, action, on_failure })
    }

    #[inline]
    pub(crate) fn borrow(&self) -> Request<'_> {
        let Self { policy, context, items, action, on_failure } = self;
        Request { policy, context: context.into(), items, action: *action, on_failure: *on_failure }
    }
}

impl Item {
    pub(crate) fn costing(self, cost: u64) -> Self {
        Self { charge: Charge { cost, ..self.charge }, ..self }
    }
}

impl Hash for Key {
    #[inline]
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        let [first, second, third] = self.values.map(u128::from);
        hasher.write_u128(first << 64 | second);
        hasher.write_u128(third << 64 | u128::from(self.limit));
    }
}
