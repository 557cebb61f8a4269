//! Shared entries beside a file's, and what the command line says of both.

use std::sync::Arc;
use std::time::Duration;

use super::{Live, Override, OverrideMode, Overrides};
use crate::clock::Clock;
use crate::{Health, Limit, ManualClock, Policy, RateContext};

const HOUR: Duration = Duration::from_secs(3600);

fn live(file: &str) -> (Arc<Live>, ManualClock) {
    let clock = ManualClock::new();
    let live = Live::new(Clock::Manual(clock.clone()));
    live.set(file.parse().unwrap());
    (live, clock)
}

fn share(live: &Arc<Live>, entries: impl IntoIterator<Item = Override>) -> Vec<String> {
    live.set_shared(('a'..).map(|id| id.to_string().into()).zip(entries).collect())
}

fn origins(lines: &[String]) -> Vec<&str> {
    lines.iter().map(|line| line.split_once(": ").unwrap().0).collect()
}

fn deciding(live: &Live) -> Vec<String> {
    let limit = Limit::sliding(5, Duration::from_secs(60)).name("all");
    let policy = Policy::builder("p").global(limit).build().unwrap();
    live.describe(&policy.call(), &RateContext::new().with("org", 7).ip("10.1.2.3"))
}

fn number(number: u32) -> Override {
    Override::new("p").number("all", number)
}

#[test]
fn a_shared_entry_wins_among_equals_until_it_ends() {
    let (live, clock) = live("override = [{ policy = 'p', limits.all = 1 }]");
    let after = |hours| clock.now() + HOUR * hours;
    let entries = [(2, 1), (3, 3), (4, 2), (5, 1)].map(|(n, hours)| number(n).until(after(hours)));
    assert_eq!(share(&live, entries), [""; 0]);
    let newest =
        "shared override d: the number of `all` in policy `p` until 2030-01-01T01:00:00Z is 5";
    assert_eq!(deciding(&live), [newest]);
    for origin in ["shared override c", "shared override b", "line 1"] {
        clock.advance(HOUR);
        assert_eq!(origins(&deciding(&live)), [origin]);
    }
}

#[test]
fn a_named_policy_in_the_file_wins_over_a_shared_star() {
    let (live, _) = live("override = [{ policy = 'p', when.org = 7, limits.all = 1 }]");
    share(&live, [Override::new("*").when("org", 7).number("all", 2).mode(OverrideMode::Shadow)]);
    assert_eq!(origins(&deciding(&live)), ["line 1", "shared override a"]);
}

#[test]
fn a_later_entry_replaces_neither_a_block_nor_a_number_that_it_cannot_stand_in_for() {
    let (live, _) = live("");
    share(&live, [OverrideMode::Block, OverrideMode::Off].map(|mode| number(1).mode(mode)));
    assert_eq!(deciding(&live), ["shared override a: the mode in policy `p` is block"]);

    let slots = Policy::builder("p").global(Limit::concurrent(5).name("all")).build().unwrap();
    share(&live, [number(9), number(1001)]);
    assert_eq!(origins(&live.describe(&slots.call(), &RateContext::new())), ["shared override a"]);
}

#[test]
fn a_bad_shared_entry_is_skipped_whole() {
    let (live, _) = live("");
    let bad = number(2).number("ip:fixed", 1);
    assert!(bad.check().unwrap_err().contains("add the window"));
    assert_eq!(number(2).check(), Ok(()));
    let skipped = share(&live, [Override::new("*").number("all", 1), number(1), bad]);
    assert_eq!(origins(&skipped), ["shared override a", "shared override c"]);
    assert_eq!(origins(&deciding(&live)), ["shared override b"]);
}

#[test]
fn each_source_is_replaced_without_the_other_and_only_the_file_is_unmatched() {
    let (live, _) = live("override = [{ policy = 'p', mode = 'off' }]");
    let before = live.layers.load_full();
    share(&live, [number(1)]);
    let between = live.layers.load_full();
    live.set(Overrides::default());
    let after = live.layers.load_full();
    assert!(Arc::ptr_eq(before.own.as_ref().unwrap(), between.own.as_ref().unwrap()));
    assert!(Arc::ptr_eq(between.shared.as_ref().unwrap(), after.shared.as_ref().unwrap()));

    let mut health = Health::default();
    live.report_health(&mut health);
    assert_eq!(health.unmatched_overrides(), [""; 0]);
}

#[test]
fn what_could_win_over_a_new_entry_is_listed() {
    let (live, _) = live(
        "exempt = [{ users = ['bot'] }, { policy = 'q', users = ['ada'] }]
        override = [{ policy = 'p', when.ip = '10.1.0.0/16', limits.all = 1 },
        { policy = 'p', when.ip = '10.0.0.0/8', limits.all = 1 },
        { policy = 'p', when.ip = '11.1.0.0/16', mode = 'block' },
        { policy = '*', when.org = 7, mode = 'block' },
        { policy = 'p', when = { org = 7, user = 1 }, limits.other = 1 },
        { policy = 'p', mode = 'block', until = 2029-01-01T00:00:00Z },
        { policy = 'p', mode = 'off' }]",
    );
    share(&live, [number(1).when("org", 8).when("user", 1), number(1).when("org", 8)]);
    let new = number(2).when("ip", "10.0.0.0/8");
    let expected = ["line 1", "line 2", "line 5", "line 8", "shared override a"];
    assert_eq!(origins(&live.outranking(&new)), expected);
    assert_eq!(origins(&live.outranking(&new.mode(OverrideMode::Block))), ["line 1"]);
}

#[test]
fn names_leave_out_stars_and_exemptions_from_every_policy() {
    let text = "exempt = [{ users = [1] }, { policy = 'q', users = [1] }]
        override = [{ policy = '*', when.org = 7, mode = 'off' }, { policy = 'p', limits.all = 1 }]";
    let overrides: Overrides = text.parse().unwrap();
    let expected = [("line 1".into(), "q", None), ("line 2".into(), "p", Some("all"))];
    let names =
        overrides.rules().filter_map(|rule| Some((rule.origin(), rule.policy()?, rule.limit())));
    assert_eq!(names.collect::<Vec<_>>(), expected);
}
