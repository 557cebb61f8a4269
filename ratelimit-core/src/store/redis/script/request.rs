//! What is asked of the script, and what it answers.

use std::sync::atomic::AtomicBool;

use smallvec::SmallVec;

use crate::algorithm::{Balance, Charge, Member, Receipt};
use crate::grammar::Kind;
use crate::store::plan::{Item, Key, Plan};
use crate::store::redis::client::Work;
use crate::store::redis::format::Keys;
use crate::time::Micros;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Operation {
    Check,
    Peek,
    /// Refunds the items that have a receipt, and charges the others whether or not they fit.
    Adjust,
    /// Adjusts, unless the marker that is the last key has already reached this number.
    Settle {
        number: u64,
    },
    /// Renews these leases on the one item's counter, of which `used` slots were last in use.
    Renew {
        members: Box<[Member]>,
        used: u64,
    },
    Reset,
    /// Starts the ban of each item.
    Impose,
    /// Tries every command that the script needs, on the one key of a request with no items.
    Probe,
}

impl Operation {
    /// The script's name for each operation, in the order of their codes.
    pub(super) const NAMES: [&str; 8] =
        ["CHECK", "PEEK", "ADJUST", "SETTLE", "RENEW", "RESET", "PROBE", "IMPOSE"];

    pub(super) fn code(&self) -> usize {
        match self {
            Self::Check => 0,
            Self::Peek => 1,
            Self::Adjust => 2,
            Self::Settle { .. } => 3,
            Self::Renew { .. } => 4,
            Self::Reset => 5,
            Self::Probe => 6,
            Self::Impose => 7,
        }
    }

    /// Returns the leases that it renews.
    pub(crate) fn members(&self) -> &[Member] {
        match self {
            Self::Renew { members, .. } => members,
            _ => &[],
        }
    }
}

/// One atomic operation on some counters.
#[derive(Debug)]
pub(crate) struct Request {
    pub(crate) operation: Operation,
    pub(crate) items: SmallVec<[RequestItem; 4]>,
    /// The name of each item's key, in order, and then that of any marker or probe.
    pub(crate) keys: Keys,
    /// The rules of the bans that it may start.
    pub(crate) bans: Vec<BanRule>,
    /// Whether it has left this process, and so may have run.
    pub(crate) is_sent: AtomicBool,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct RequestItem {
    pub(crate) key: Key,
    pub(crate) charge: Charge,
    pub(crate) receipt: Option<Receipt>,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct BanRule {
    /// The position of the ban's item.
    pub(crate) at: usize,
    /// A bit for the position of each item whose denial starts it.
    pub(crate) causes: u16,
    /// The length of a ban by hand.
    pub(crate) length: Option<Micros>,
    pub(crate) steps: SmallVec<[Micros; 4]>,
}

#[derive(Debug)]
pub(crate) struct Reply {
    /// The balance of each item, and its receipt if the request charged it.
    pub(crate) items: SmallVec<[(Balance, Receipt); 4]>,
    /// For each member of a renewal, whether it has its slot.
    pub(crate) held: Vec<bool>,
}

impl Request {
    pub(crate) fn new(
        operation: Operation,
        items: impl IntoIterator<Item = RequestItem>,
        keys: Keys,
    ) -> Self {
        Self {
            operation,
            items: items.into_iter().collect(),
            keys,
            bans: Vec::new(),
            is_sent: false.into(),
        }
    }

    /// Adds the rule of each ban in `plan`, whose items it has. A `length` is for a ban by hand.
    pub(crate) fn with_bans(self, plan: &Plan<'_>, length: Option<Micros>) -> Self {
        let bans = plan.items.iter().enumerate().filter(|(_, item)| item.is_ban());
        let rule = |(at, item)| BanRule {
            at,
            causes: plan.causes(item),
            length,
            steps: plan.steps(item).into(),
        };
        Self { bans: bans.map(rule).collect(), ..self }
    }

    /// Returns a request for some of the same counters. `choose` is given each item and its index.
    pub(crate) fn select(
        &self,
        operation: Operation,
        choose: impl Fn(usize, &RequestItem) -> Option<RequestItem>,
    ) -> Self {
        let chosen =
            self.items.iter().enumerate().filter_map(|(at, item)| Some((at, choose(at, item)?)));
        let chosen: SmallVec<[_; 4]> = chosen.collect();
        let keys = self.keys.select(chosen.iter().map(|(at, _)| *at));
        Self::new(operation, chosen.into_iter().map(|(_, item)| item), keys)
    }

    /// Returns the most that it may take of Redis's time. A small counter is one unit.
    pub(super) fn work(&self) -> Work {
        // A renewal reads the members one by one. Any other operation only copies and searches them.
        if let Operation::Renew { members, used } = &self.operation {
            return 1 + (members.len() as u64).max(*used) / 4;
        }
        let members = |charge: &Charge| if charge.kind.has_members() { charge.capacity } else { 0 };
        self.items.iter().map(|item| 1 + members(&item.charge) / 24).sum()
    }
}

impl RequestItem {
    pub(crate) fn is_slot(&self) -> bool {
        self.charge.kind == Kind::Concurrent
    }
}

impl From<&Item> for RequestItem {
    fn from(item: &Item) -> Self {
        Self { key: item.key, charge: item.charge, receipt: None }
    }
}
