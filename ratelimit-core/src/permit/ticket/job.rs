//! One process's part in a handed call: what it has to add to the books, and how it would settle them.
//!
//! It works out the new books from those that it last saw, and the store takes them, with the changes to
//! the counters, only if it still has those. Otherwise it tells what it has, and the job starts again.
//! Events are made once the store has taken their lines, so a process that loses makes none.

use std::sync::Arc;

use parking_lot::Mutex;

use super::books::Books;
use super::handed::Handed;
use super::wire::{Reader, Writer};
use crate::algorithm::{Charge, Detail, Receipt};
use crate::permit::costs::Amounts;
use crate::permit::ledger::{Changes, Entry, Ledger, Line, Lines, Moment};
use crate::permit::meter::Part;
use crate::permit::posting::{Backend, Posting, Trouble};
use crate::random::random;
use crate::store::{
    Change, Confirmation, Effect, Guard, Item, NoteName, Settled, StoreError, Terms,
};
use crate::time::{DAY, Micros, SECOND};

/// The books outlast the deadline by this long, so that a settlement made in time survives an outage.
const GRACE: Micros = DAY;
/// The last try is this long before they expire, since clocks differ.
const MARGIN: Micros = 600 * SECOND;

pub(crate) struct Job {
    pub(in crate::permit) backend: Arc<dyn Backend>,
    pub(crate) handed: Arc<Handed>,
    /// There is one for each limit: its counter, and whether it applies now.
    pub(in crate::permit) counters: Vec<Option<(Item, bool)>>,
    /// Whoever holds this has the only try that is on its way.
    turn: tokio::sync::Mutex<()>,
    work: Mutex<Work>,
}

#[derive(Default)]
struct Work {
    /// The books as they were last seen, in the ticket or in the store.
    seen: Books,
    /// The note that the store was last found to have. It is empty if there was none.
    note: Vec<u8>,
    additions: Vec<Addition>,
    closing: Option<Closing>,
    /// The latest try. It is sent again as it is, until the store says what became of it.
    attempt: Option<Arc<Attempt>>,
}

/// An extension or an overspend.
struct Addition {
    number: u64,
    lines: Lines,
    is_told: bool,
}

struct Closing {
    costs: Amounts,
    at: Moment,
    is_told: bool,
}

struct Attempt {
    number: u64,
    guard: Arc<Guard>,
    changes: Changes,
    /// How many of the additions it has.
    additions: usize,
    settlement: Option<Lines>,
}

impl Job {
    pub(crate) fn new(
        backend: Arc<dyn Backend>,
        handed: Arc<Handed>,
        counters: Vec<Option<(Item, bool)>>,
    ) -> Arc<Self> {
        let work = Work { seen: handed.books.clone(), ..Work::default() }.into();
        Arc::new(Self { backend, handed, counters, turn: ().into(), work })
    }

    pub(crate) fn is_expired(&self) -> bool {
        self.backend.moment().date() > self.handed.deadline
    }

    pub(super) fn is_too_late(&self) -> bool {
        self.backend.moment().date() + MARGIN > self.handed.deadline + GRACE
    }

    /// Returns a ledger of the books as they were last seen.
    pub(in crate::permit) fn ledger(&self) -> Ledger {
        Ledger::of(&self.counters, self.work.lock().seen.charges.iter().copied())
    }

    /// Returns the call with its latest books, which stand in for the store's if that loses them.
    pub(in crate::permit) fn latest(&self) -> Arc<Handed> {
        let books = self.work.lock().seen.clone();
        if books.total() <= self.handed.books.total() {
            return Arc::clone(&self.handed);
        }
        Arc::new(Handed { books, ..Handed::clone(&self.handed) })
    }

    pub(crate) fn items(&self) -> impl Iterator<Item = Item> {
        self.counters.iter().flatten().map(|(item, _)| *item)
    }

    pub(crate) fn slots(&self) -> impl Iterator<Item = Item> {
        self.items().filter(|item| item.charge.kind.has_slots())
    }

    /// Makes the slots last one lease from now.
    pub(in crate::permit) fn lease_slots(&self) -> Confirmation {
        let lease = |item: Item| {
            let charge = Charge { detail: Detail::Lease(item.charge.member()), ..item.charge };
            Change {
                item: Item { charge, ..item }.costing(1),
                effect: Effect::Charge(self.backend.now()),
            }
        };
        self.posting().settle(&self.slots().map(lease).collect::<Changes>(), Terms::Prompt)
    }

    pub(crate) fn free_slots(&self) -> Confirmation {
        let free = |item: Item| Change {
            item: item.costing(1),
            effect: Effect::Refund(Receipt::dated(0)),
        };
        self.posting().settle(&self.slots().map(free).collect::<Changes>(), Terms::Prompt)
    }

    /// Takes back the late charges among these lines, which are then made under the books, by whoever is first.
    pub(in crate::permit) fn withdraw_late(&self, lines: impl Iterator<Item = Line>) {
        drop(self.posting().settle(&self.changes(lines.filter_map(Line::withdrawal)), Terms::Late));
    }

    /// Takes charges for the books. Those that are pending are yet to be made.
    pub(in crate::permit) fn add(&self, lines: Lines) {
        if !lines.is_empty() {
            self.work.lock().additions.push(Addition { number: random(), lines, is_told: false });
        }
    }

    /// Takes the call's true costs. A limit that has none keeps what the books have.
    pub(crate) fn close(&self, costs: Amounts) {
        self.work.lock().closing =
            Some(Closing { costs, at: self.backend.moment(), is_told: false });
    }

    /// Returns whether it has anything that the store must get.
    pub(super) fn owes(&self) -> bool {
        let Work { seen, additions, closing, .. } = &*self.work.lock();
        !additions.is_empty()
            || closing.is_some()
            || seen.charges.iter().any(|line| line.entry.is_pending)
    }

    /// Brings the books in the store up to date, and returns whether the call is still open.
    pub(super) async fn sync(&self) -> Result<bool, StoreError> {
        let _turn = self.turn.lock().await;
        while let Some(attempt) = self.attempt() {
            match self.posting().settle(&attempt.changes, Terms::Guarded(&attempt.guard)).await {
                Settled::Refused(error) => return Err(error),
                Settled::Found(note) => self.learn(note, &attempt),
                _ => self.learn(attempt.guard.new.clone(), &attempt),
            }
        }
        Ok(!self.work.lock().seen.is_settled)
    }

    /// Makes the events now, since the store may never say whose settlement has won.
    pub(super) fn presume(&self) {
        let work = &mut *self.work.lock();
        work.additions.iter_mut().for_each(|addition| self.tell_addition(addition));
        if work.closing.as_ref().is_some_and(|closing| !closing.is_told) {
            let lines = self.draft(work).settlement.unwrap_or_default();
            work.closing.iter_mut().for_each(|closing| self.tell_settlement(closing, &lines));
            self.backend.report(&self.handed.call.definition, Trouble::Presumed);
        }
    }

    /// Returns what to send, unless there is nothing more to do.
    fn attempt(&self) -> Option<Arc<Attempt>> {
        let work = &mut *self.work.lock();
        if work.seen.is_settled {
            self.abandon(work);
        } else if work.attempt.is_none()
            && (work.note.is_empty() || !work.additions.is_empty() || work.closing.is_some())
        {
            work.attempt = Some(Arc::new(self.draft(work)));
        }
        work.attempt.clone()
    }

    fn draft(&self, Work { seen, note, additions, closing, .. }: &Work) -> Attempt {
        let added = additions.iter().flat_map(|addition| &addition.lines);
        let (mut lines, mut due) =
            (seen.charges.iter().chain(added).copied().collect::<Vec<_>>(), Vec::new());
        for line in lines.iter_mut().filter(|line| line.entry.is_pending) {
            let receipt = line.entry.receipt.map(|receipt| Receipt::dated(receipt.at));
            due.push(*line);
            line.entry = Entry { receipt, is_pending: false, ..line.entry };
        }
        let (books, due) =
            (Books::new(lines, &self.counters), Books::new(due, &self.counters).charges);
        let settlement = closing.as_ref().map(|Closing { costs, at, .. }| {
            Ledger::of(&self.counters, books.charges.iter().copied()).close(costs, || *at)
        });
        let changes = self.changes(due.iter().chain(settlement.iter().flatten()).copied());
        let (number, mut new) = (random(), Writer::default());
        closing.as_ref().map_or(books, |_| Books::settled()).after(seen, number).write(&mut new);
        let lifetime =
            (self.handed.deadline + GRACE).saturating_sub(self.backend.moment().date()).max(MARGIN);
        // The first change to the books makes the ticket's pending charges, and so undoes its checks.
        let unanswered = self.handed.unanswered.iter().filter(|_| seen.are_new());
        let guard = Guard {
            undo: unanswered.filter_map(|charge| charge.undo(&self.counters)).collect(),
            name: NoteName::Ticket(self.handed.id),
            expected: note.clone(),
            new: new.0,
            lifetime,
        };
        Attempt { number, guard: Arc::new(guard), changes, additions: additions.len(), settlement }
    }

    /// Takes in the store's note. If the store has lost it, the books that were last seen take its place.
    fn learn(&self, note: Vec<u8>, attempt: &Attempt) {
        let work = &mut *self.work.lock();
        if let Some(books) = Books::read(&mut Reader(&note), self.counters.len()) {
            work.seen = books;
        }
        (work.note, work.attempt) = (note, None);
        if work.seen.has_had(attempt.number) {
            work.additions
                .drain(..attempt.additions)
                .for_each(|mut addition| self.tell_addition(&mut addition));
            if let Some(lines) = &attempt.settlement
                && let Some(mut closing) = work.closing.take()
            {
                self.tell_settlement(&mut closing, lines);
            }
        }
    }

    /// Gives back what another's settlement was not measured against.
    fn abandon(&self, work: &mut Work) {
        work.closing = None;
        for Addition { number, lines, is_told } in work.additions.drain(..) {
            let refunds = lines.iter().copied().map(Line::reversed);
            let made = refunds.clone().filter(|line| !line.entry.is_pending);
            drop(self.posting().settle(&self.changes(made), Terms::Prompt));
            if is_told {
                self.posting().tell(Part::Withdrawn(number), lines[0].entry.date, refunds);
            }
        }
    }

    fn tell_addition(&self, Addition { number, lines, is_told }: &mut Addition) {
        if !std::mem::replace(is_told, true) {
            self.posting().tell(Part::Added(*number), lines[0].entry.date, lines.iter().copied());
        }
    }

    fn tell_settlement(&self, closing: &mut Closing, lines: &[Line]) {
        if !std::mem::replace(&mut closing.is_told, true) {
            self.posting().tell_by_date(lines, &mut 0, Part::Settlement);
        }
    }

    fn changes(&self, lines: impl Iterator<Item = Line>) -> Changes {
        lines
            .filter_map(|line| line.change(self.counters[line.limit].map(|(item, _)| item)))
            .collect()
    }

    fn posting(&self) -> Posting<'_> {
        let Handed { id, call, context, .. } = &*self.handed;
        Posting { backend: &*self.backend, policy: &call.definition, context, call: *id }
    }
}
