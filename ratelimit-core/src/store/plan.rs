//! A call as a store sees it: the counters that it touches, and what it asks of each.

use std::borrow::Cow;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use smallvec::SmallVec;

use super::error::StoreError;
use crate::algorithm::{Balance, Charge, Detail, Member, Receipt};
use crate::context::RateContext;
use crate::grammar::Kind;
use crate::policy::{CallOptions, Definition, OnStoreFailure};
use crate::time::Micros;

/// One call, from its check to its settlement.
///
/// It borrows from the caller until it must outlive the call, so a decision in memory copies nothing.
#[derive(Debug)]
pub(crate) struct Plan<'a> {
    pub(crate) definition: Cow<'a, Arc<Definition>>,
    pub(crate) context: Cow<'a, RateContext>,
    pub(crate) options: CallOptions,
    pub(crate) failure_mode: OnStoreFailure,
    /// There is one for each limit that applies, in the policy's order.
    pub(crate) items: SmallVec<[Item; 4]>,
    /// The items that can never fit, because their limit is 0 or below their cost.
    pub(crate) impossible: Vec<Item>,
    /// A bit for each limit that has a cost of its own. If there are any, settling adjusts only those.
    pub(crate) own_costs: u16,
    /// Why the call was decided without the store, or with a limit skipped, if it was.
    pub(crate) degraded: Option<StoreError>,
    /// Whether a denial of its check starts bans.
    pub(crate) starts_bans: bool,
    /// Whether anyone will read its balances if it is admitted. If not, a store may leave them out.
    pub(crate) is_watched: bool,
    /// Whether it was let through unseen, so that its items have no cost and no balance.
    pub(crate) is_waived: bool,
    /// The receipts of each item, if the call [may be adjusted](Self::may_adjust) and any store gave some.
    receipts: Vec<Receipts>,
}

/// What a call asks of one counter, and what the store answered.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Item {
    /// The index of the limit in its policy.
    pub(crate) limit: usize,
    pub(crate) key: Key,
    pub(crate) charge: Charge,
    pub(crate) balance: Balance,
}

/// Identifies a counter within this process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Key {
    /// The digest of its limit.
    pub(crate) limit: u64,
    /// The words of its fields' packed values. As bytes, they would be copied one by one.
    pub(crate) values: [u64; 3],
}

/// What identifies one charge in each store that made it.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Receipts {
    pub(super) memory: Option<Receipt>,
    #[cfg_attr(not(feature = "redis"), allow(dead_code, reason = "only Redis reads it"))]
    pub(super) redis: Option<Receipt>,
}

impl<'a> Plan<'a> {
    /// Returns a plan with no items. `failure_mode` applies unless the options have their own.
    #[inline(always)]
    pub(crate) fn new(
        definition: &'a Arc<Definition>,
        context: &'a RateContext,
        options: CallOptions,
        failure_mode: OnStoreFailure,
    ) -> Self {
        Self {
            definition: Cow::Borrowed(definition),
            context: Cow::Borrowed(context),
            options,
            failure_mode: options.on_store_failure.unwrap_or(failure_mode),
            items: SmallVec::new(),
            impossible: Vec::new(),
            own_costs: 0,
            degraded: None,
            starts_bans: false,
            is_watched: true,
            is_waived: false,
            receipts: Vec::new(),
        }
    }

    /// Moves the contents into a plan that borrows nothing.
    pub(crate) fn take(&mut self) -> Box<Plan<'static>> {
        Box::new(Plan {
            definition: Cow::Owned(Arc::clone(&self.definition)),
            context: Cow::Owned(RateContext::clone(&self.context)),
            options: self.options,
            failure_mode: self.failure_mode,
            items: std::mem::take(&mut self.items),
            impossible: std::mem::take(&mut self.impossible),
            own_costs: self.own_costs,
            degraded: self.degraded.take(),
            starts_bans: self.starts_bans,
            is_watched: self.is_watched,
            is_waived: self.is_waived,
            receipts: std::mem::take(&mut self.receipts),
        })
    }

    /// Returns a plan for the same caller, with no items.
    pub(crate) fn sibling(&self) -> Plan<'_> {
        Plan::new(&self.definition, &self.context, self.options, self.failure_mode)
    }

    /// Adds an item, or two if it can never fit, since a peek still reads how much is used.
    #[inline(always)]
    pub(crate) fn add(&mut self, limit: usize, key: Key, charge: Charge) {
        let item = |cost| Item {
            limit,
            key,
            charge: Charge { cost, ..charge },
            balance: Balance::default(),
        };
        if charge.cost > charge.capacity || charge.capacity == 0 {
            self.impossible.push(item(charge.cost));
        }
        if charge.capacity > 0 {
            self.items.push(item(charge.cost.min(charge.capacity)));
        }
    }

    /// Takes on the later balances of a [sibling](Self::sibling).
    pub(crate) fn take_balances(&mut self, sibling: &Plan<'_>) {
        for later in sibling.shown() {
            if let Some(item) = self.items.iter_mut().find(|item| item.limit == later.limit) {
                item.balance = later.balance;
            }
        }
    }

    pub(crate) fn receipts(&self, at: usize) -> Receipts {
        self.receipts.get(at).copied().unwrap_or_default()
    }

    /// Returns the items, and a place for the receipts of each if the call may be adjusted.
    #[inline]
    pub(super) fn items_and_receipts(&mut self) -> (&mut [Item], &mut [Receipts]) {
        if self.may_adjust() {
            self.receipts.resize(self.items.len(), Receipts::default());
        }
        (&mut self.items, &mut self.receipts)
    }

    /// Returns the steps of an item, which has none unless it is a ban.
    pub(super) fn steps(&self, item: &Item) -> &[Micros] {
        self.definition.limits[item.limit].steps.as_deref().unwrap_or_default()
    }

    /// Returns a bit for the position of each item whose denial starts the ban `item`.
    pub(super) fn causes(&self, item: &Item) -> u16 {
        let limits = &self.definition.limits;
        let starts = |cause: &Item| {
            limits[item.limit].steps.is_some() && limits[cause.limit].starts(&limits[item.limit])
        };
        self.items.iter().rfold(0, |bits, cause| bits << 1 | u16::from(starts(cause)))
    }

    /// Returns whether the item is a ban that the denials in the store's latest answer call for.
    pub(crate) fn calls_for(&self, item: &Item) -> bool {
        let denials = self.items.iter().rfold(0, |bits, item| bits << 1 | u16::from(!item.fits()));
        self.causes(item) & denials != 0
    }

    /// Forgets the store's answer, and gives the slots another member, to ask again.
    pub(crate) fn start_over(&mut self, call_id: Member) {
        self.degraded = None;
        for item in &mut self.items {
            item.balance = Balance::default();
            if item.is_slot() {
                item.charge.detail = Detail::Member(call_id);
            }
        }
    }

    /// Returns whether the call fits every limit, by the store's latest answer.
    #[inline]
    pub(crate) fn fits(&self) -> bool {
        self.impossible.is_empty() && self.items.iter().all(Item::fits)
    }

    /// Returns whether the call may be adjusted once it is admitted, and so needs a permit.
    #[inline]
    pub(crate) fn may_adjust(&self) -> bool {
        self.options.settled || self.options.direct || self.definition.has_slots
    }

    /// Returns the items that a caller is told of. A ban is one only while it is in force.
    #[inline]
    pub(crate) fn shown(&self) -> impl Iterator<Item = &Item> {
        self.items.iter().filter(|item| !(self.is_waived || item.is_ban() && item.fits()))
    }

    /// Returns the items of `concurrent` limits, which all have one member.
    #[inline]
    #[cfg(any(feature = "redis", feature = "_web"))]
    pub(crate) fn slots(&self) -> impl Iterator<Item = &Item> + Clone {
        self.items.iter().filter(|item| item.is_slot())
    }
}

impl Item {
    #[inline]
    pub(crate) fn fits(&self) -> bool {
        self.balance.wait == 0
    }

    #[inline]
    pub(crate) fn is_slot(&self) -> bool {
        self.charge.kind == Kind::Concurrent
    }

    #[inline]
    pub(crate) fn is_ban(&self) -> bool {
        self.charge.kind == Kind::Ban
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
