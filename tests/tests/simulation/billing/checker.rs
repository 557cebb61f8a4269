//! The promises of billing, each a function from one sale's evidence to whether it is kept.

use std::collections::{BTreeMap, BTreeSet};

use super::history::{History, Kind, Row, Sale, TEAM};

pub(super) const SERVED: &str = "events add up to what was served";
pub(super) const COUNTED: &str = "events add up to the counters";
pub(super) const ONE_AMOUNT: &str = "an id has one amount";
pub(super) const KILLED: &str = "a killed process overcharges nobody";
pub(super) const NEW_ONCE: &str = "a key is new once";
pub(super) const NOT_LOST: &str = "no billed charge is lost or presumed";

type Check = fn(&Evidence<'_>) -> bool;

const PROMISES: [(&str, Check); 5] = [
    (SERVED, is_billed_as_served),
    (COUNTED, is_billed_as_counted),
    (ONE_AMOUNT, has_one_amount_for_each_id),
    (KILLED, is_not_overcharged),
    (NEW_ONCE, is_new_once),
];

struct Evidence<'a> {
    history: &'a History,
    sale: &'a Sale,
    rows: Vec<&'a Row>,
    counters: [u64; 3],
}

impl History {
    /// Returns each violation, with its promise.
    pub(crate) fn broken(&self) -> Vec<(&'static str, String)> {
        let (evidence, mut broken, mut excuses) = (self.evidence(), vec![], self.counts.presumed);
        for it in &evidence {
            let unkept: Vec<_> = PROMISES.iter().filter(|(_, is_kept)| !is_kept(it)).collect();
            if !unkept.is_empty() && it.may_be_presumed() && excuses > 0 {
                excuses -= 1;
                continue;
            }
            broken.extend(unkept.iter().map(|(promise, _)| (*promise, it.describe())));
        }
        for team in evidence.chunk_by(|one, other| one.sale.id / TEAM == other.sale.id / TEAM) {
            let (own, pool) =
                (team.iter().map(|it| it.counters[1]).sum::<u64>(), team[0].counters[2]);
            if team.iter().all(Evidence::has_whole_counters) && pool != own {
                let sales: Vec<_> = team.iter().map(Evidence::describe).collect();
                let text = format!("a pool has {pool} and its sales {own}: {}", sales.join("\n"));
                broken.push((COUNTED, text));
            }
        }
        if self.counts.lost > 0 && self.long_leap.is_none() {
            broken.push((NOT_LOST, format!("{} are counted, with no long leap", self.counts.lost)));
        }
        broken
    }

    /// Returns what the run failed to test.
    pub(crate) fn gaps(&self) -> Vec<String> {
        let evidence = self.evidence();
        let any = |is_one: &dyn Fn(&Sale) -> bool| {
            evidence.iter().any(|it| it.knows_its_cost() && !it.is_killed() && is_one(it.sale))
        };
        let needs = [
            ("refused stream", any(&|sale| sale.kind == Kind::Stream && sale.served == [0])),
            ("degraded sale", self.sales.iter().any(|sale| sale.is_degraded)),
            ("charge", any(&|sale| sale.kind == Kind::Charge)),
            ("repeated key", any(&|sale| sale.kind == Kind::ChargeOnce)),
            ("job with two settlements", any(&|sale| sale.served.len() > 1)),
            ("sale of a killed process", evidence.iter().any(Evidence::is_killed)),
            ("counter to compare", evidence.iter().any(Evidence::has_whole_counters)),
            ("dropped batch", self.dropped_batches > 0),
        ];
        let unmet = needs.iter().filter(|(_, is_met)| !is_met);
        unmet.map(|(what, _)| format!("billing had no {what}")).collect()
    }

    pub(crate) fn summary(&self) -> String {
        let evidence = self.evidence();
        format!(
            "{} sales with {} events, {} held to their cost and {} to their counters, {:?}",
            self.sales.len(),
            self.rows.len(),
            evidence.iter().filter(|it| it.knows_its_cost() && !it.is_killed()).count(),
            evidence.iter().filter(|it| it.has_whole_counters()).count(),
            self.counts,
        )
    }

    /// The sales are in the order of their ids.
    fn evidence(&self) -> Vec<Evidence<'_>> {
        let mut rows = BTreeMap::<_, Vec<_>>::new();
        for row in &self.rows {
            rows.entry(row.sale).or_default().push(row);
        }
        let sales = self.sales.iter().map(|sale| {
            let rows = rows.remove(&sale.id).unwrap_or_default();
            Evidence { history: self, sale, rows, counters: self.counters[&sale.id] }
        });
        sales.collect()
    }
}

impl Evidence<'_> {
    /// Returns what a table keeps whose key is the id: the first row of each.
    fn by_id(&self) -> impl Iterator<Item = &Row> {
        let mut seen = BTreeSet::new();
        self.rows.iter().copied().filter(move |row| seen.insert(row.id.clone()))
    }

    fn billed(&self) -> [i64; 3] {
        [0, 1, 2].map(|limit| self.by_id().map(|row| row.costs[limit]).sum())
    }

    fn is_killed(&self) -> bool {
        !self.sale.processes.is_disjoint(&self.history.killed)
    }

    fn is_wiped(&self) -> bool {
        self.sale.wipes < self.history.wipes
    }

    fn is_before_long_leap(&self) -> bool {
        self.history.long_leap.is_some_and(|leaps| self.sale.leaps < leaps)
    }

    /// A Redis that has lost a ticket's key lets a second settlement win too.
    fn knows_its_cost(&self) -> bool {
        !(self.is_wiped() && self.sale.is_contested())
    }

    fn may_be_lost(&self) -> bool {
        self.is_before_long_leap() && self.history.counts.lost > 0
    }

    fn has_whole_counters(&self) -> bool {
        !self.is_killed() && !self.is_wiped() && !self.may_be_lost()
    }

    fn may_be_presumed(&self) -> bool {
        let has_waited = self.is_before_long_leap() || self.history.long_leap.is_none();
        self.sale.kind == Kind::Job && has_waited
    }

    fn describe(&self) -> String {
        let Self { history, sale, rows, counters } = self;
        let Sale { id, kind, served, reserved, steps, .. } = sale;
        let row = |row: &&Row| {
            let since_turn = row.time.as_secs_f64() - history.turn.as_secs_f64();
            format!("event {} at {since_turn:+.3}s: {:?}", row.id, row.costs)
        };
        let lines: Vec<_> = steps.iter().cloned().chain(rows.iter().map(row)).collect();
        format!(
            "{kind:?} {id}: served {served:?}, reserved {reserved}, billed {:?}, counted {counters:?}, killed {:?}\n      {}",
            self.billed(),
            history.killed,
            lines.join("\n      "),
        )
    }
}

fn is_billed_as_served(it: &Evidence<'_>) -> bool {
    let is_billed = |cost: &u64| it.billed() == [cost.cast_signed(); 3];
    it.is_killed() || !it.knows_its_cost() || it.sale.served.iter().any(is_billed)
}

/// The calendar's counter has only the events since it turned.
fn is_billed_as_counted(it: &Evidence<'_>) -> bool {
    let History { turn, skew, .. } = *it.history;
    let [spend, credits, _] = it.counters.map(u64::cast_signed);
    let since_turn: i64 = it.by_id().filter(|row| row.time >= turn).map(|row| row.costs[0]).sum();
    let is_at_turn = it.rows.iter().any(|row| row.time.abs_diff(turn) < skew);
    !it.has_whole_counters() || (credits == it.billed()[1] && (spend == since_turn || is_at_turn))
}

fn has_one_amount_for_each_id(it: &Evidence<'_>) -> bool {
    let agrees =
        |first: &Row| it.rows.iter().all(|it| it.id != first.id || it.costs == first.costs);
    !it.knows_its_cost() || it.by_id().all(agrees)
}

/// A worker's reservation that never reached the ticket's key stays in the counters, beside another's settlement.
fn is_not_overcharged(it: &Evidence<'_>) -> bool {
    let Sale { served, reserved, reserved_by_workers, .. } = it.sale;
    let served = served.iter().copied().max().unwrap_or(0);
    let most_billed = served.max(reserved + reserved_by_workers);
    let most_counted = served.max(*reserved) + reserved_by_workers;
    let is_billed_fairly = it.billed().iter().all(|billed| *billed <= most_billed.cast_signed());
    let is_counted_fairly = it.counters[..2].iter().all(|used| *used <= most_counted);
    let has_sound_counters = !it.is_wiped() && !it.may_be_lost();
    !it.is_killed()
        || !it.knows_its_cost()
        || (is_billed_fairly && (is_counted_fairly || !has_sound_counters))
}

fn is_new_once(it: &Evidence<'_>) -> bool {
    it.sale.times_new <= 1 || it.is_wiped()
}
