//! Tests of the checker. Each bad history must break one promise, and its good twin none.

use std::collections::BTreeSet;
use std::time::Duration;

use super::checker::{COUNTED, KILLED, NEW_ONCE, NOT_LOST, ONE_AMOUNT, SERVED};
use super::history::{History, Kind, Row, Sale};

const TURN: Duration = Duration::from_secs(100);

/// Returns a history of one sale in process 0, which reserved 20. Each event is an id and an amount.
fn sold(kind: Kind, served: &[u64], events: &[(&str, i64)], counted: u64) -> History {
    let (served, processes) = (served.to_vec(), [0].into());
    let row =
        |&(id, cost): &(&str, i64)| Row { id: id.into(), sale: 0, time: TURN, costs: [cost; 3] };
    History {
        sales: vec![Sale { kind, served, reserved: 20, processes, ..Sale::default() }],
        rows: events.iter().map(row).collect(),
        counters: [(0, [counted; 3])].into(),
        turn: TURN,
        ..History::default()
    }
}

fn with(mut history: History, change: impl FnOnce(&mut History)) -> History {
    change(&mut history);
    history
}

fn stream(events: &[(&str, i64)], counted: u64) -> History {
    sold(Kind::Stream, &[15], events, counted)
}

fn settled(counted: u64) -> History {
    stream(&[("0", 20), ("1", -5)], counted)
}

/// Two workers have settled it, to 15 and to 12.
fn job(events: &[(&str, i64)], counted: u64) -> History {
    sold(Kind::Job, &[15, 12], events, counted)
}

#[track_caller]
fn only_the_second_breaks(promise: &str, good: &History, bad: &History) {
    assert_eq!(good.broken(), []);
    let broken: BTreeSet<_> = bad.broken().into_iter().map(|(promise, _)| promise).collect();
    assert_eq!(broken, [promise].into());
}

#[test]
fn events_that_differ_from_what_was_served_are_rejected() {
    only_the_second_breaks(SERVED, &settled(15), &stream(&[("0", 20)], 20));
    let again = |id| [("0", 20), ("1", -5), (id, -5)];
    only_the_second_breaks(SERVED, &stream(&again("1"), 15), &stream(&again("2"), 10));
    let refused = |events, counted| sold(Kind::Stream, &[0], events, counted);
    only_the_second_breaks(SERVED, &refused(&[], 0), &refused(&[("0", 20)], 20));
    let both_won = job(&[("0", 20), ("s0", -5), ("s1", -8)], 7);
    only_the_second_breaks(SERVED, &job(&[("0", 20), ("s0", -8)], 12), &both_won);
    let wiped = |history| with(history, |it| it.wipes = 1);
    only_the_second_breaks(SERVED, &wiped(settled(0)), &wiped(stream(&[("0", 20)], 0)));
}

#[test]
fn events_that_differ_from_the_counters_are_rejected() {
    only_the_second_breaks(COUNTED, &settled(15), &settled(35));
    only_the_second_breaks(COUNTED, &with(settled(0), |it| it.wipes = 1), &settled(0));
    let counting = |counters| with(settled(15), |it| it.counters = [(0, counters)].into());
    only_the_second_breaks(COUNTED, &counting([15; 3]), &counting([15, 15, 20]));
    let misdated = with(settled(15), |it| it.rows[1].time = TURN / 2);
    only_the_second_breaks(COUNTED, &settled(15), &misdated);
    let lost = |leaps| {
        with(settled(20), |it| {
            (it.long_leap, it.counts.lost, it.sales[0].leaps) = (Some(2), 1, leaps);
        })
    };
    only_the_second_breaks(COUNTED, &lost(0), &lost(2));
}

#[test]
fn an_id_with_two_amounts_is_rejected_unless_a_presumed_settlement_is_counted() {
    let events = [("0", 20), ("s0", -5), ("s0", -8)];
    let presumed = |history| with(history, |it| it.counts.presumed = 1);
    only_the_second_breaks(ONE_AMOUNT, &presumed(job(&events, 15)), &job(&events, 15));
    only_the_second_breaks(ONE_AMOUNT, &presumed(settled(15)), &presumed(stream(&events, 15)));
}

#[test]
fn a_killed_process_that_overcharges_is_rejected() {
    let killed = |events, counted| with(stream(events, counted), |it| it.killed = [0].into());
    only_the_second_breaks(KILLED, &killed(&[("0", 20)], 20), &killed(&[("0", 20), ("1", 1)], 20));
    only_the_second_breaks(KILLED, &killed(&[], 20), &killed(&[], 21));
}

#[test]
fn a_key_that_is_new_twice_is_rejected() {
    let new = |times| {
        with(sold(Kind::ChargeOnce, &[20], &[("0", 20); 2], 20), |it| it.sales[0].times_new = times)
    };
    only_the_second_breaks(NEW_ONCE, &new(1), &new(2));
}

#[test]
fn a_loss_with_no_long_leap_is_rejected() {
    let lost = |leap| with(settled(15), |it| (it.counts.lost, it.long_leap) = (1, leap));
    only_the_second_breaks(NOT_LOST, &lost(Some(2)), &lost(None));
}

#[test]
fn a_run_with_one_plain_sale_has_tested_too_little() {
    assert_eq!(settled(15).gaps().len(), 7);
}
