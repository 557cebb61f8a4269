//! Tests of the checker. Each bad history must break one promise, and its good twin none.

use std::time::Duration;

use crate::checker::{self, PROMISES};
use crate::coverage;
use crate::evidence::Evidence;
use crate::history::Outcome::{Admitted, Cancelled, Degraded, Denied, Granted, Shed};
use crate::history::{Call, History};
use crate::rules::{BUCKET, ONCE, Rule};
use crate::sketch::{call, history};

const WINDOW: Duration = Duration::from_secs(5);
const SLIDING: Rule = Rule::Sliding { number: 10, window: WINDOW };
const FIXED: Rule = Rule::Fixed { number: 10, window: WINDOW };
const DAILY: Rule = Rule::Daily { number: 10, turn: WINDOW };
const TOKENS: Rule = Rule::Bucket { number: 5, window: WINDOW, burst: 10 };
const DISTINCT: Rule = Rule::Distinct { number: 1, window: WINDOW };
const SLOT: Rule = Rule::Concurrent { number: 1 };
const BANNING: Rule = Rule::Banning { number: 10, window: Duration::from_secs(2), step: WINDOW };
const ROOMY: Rule = Rule::Sliding { number: 1000, window: Duration::from_secs(64) };

/// What is wrong with the bad history, its good twin, and the bad one.
type Case = (String, History, History);

/// Each promise's cases, in the order of [`PROMISES`].
const CASES: [fn() -> Vec<Case>; PROMISES.len()] = [
    windows,
    denials,
    whole_charges,
    refusals,
    charged_once,
    losses,
    unanswered,
    late_charges_first,
    bans,
    bans_by_failure,
    slots,
    leases,
    charged_first,
    given_back,
    lives,
    degradation,
    totals,
];

#[test]
fn each_bad_history_breaks_its_promise_alone_and_its_twin_breaks_none() {
    let mut wrong = Vec::new();
    for ((promise, _), cases) in PROMISES.iter().zip(CASES) {
        assert!(!cases().is_empty(), "{promise:?} has no bad history");
        for (what, good, bad) in cases() {
            let [good, bad] = [good, bad].map(|history| checker::broken(&Evidence::of(&history)));
            if !good.is_empty() || !bad.iter().map(|(broken, _)| broken).eq([promise]) {
                wrong.push(format!("{what}: the good one broke {good:?}, and the bad one {bad:?}"));
            }
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn a_run_with_few_calm_calls_tests_too_little() {
    let gap = |calm: u64| {
        let troubled = (0..4 - calm).map(|_| call(ROOMY, 200, 1, Degraded));
        let calls = troubled.chain((0..calm).map(|_| call(ROOMY, 2000, 1, Admitted)));
        let gaps = coverage::gaps(&Evidence::of(&history(calls).asking(0, Some(500))));
        gaps.into_iter().find(|gap| gap.contains("calm"))
    };
    assert_eq!(gap(1), None);
    assert_eq!(gap(0).unwrap(), "only 0% of the calls were calm, and 25% must be");
}

/// Makes both histories from one pattern, with the good value and then the bad one.
fn case<T>(what: impl Into<String>, [good, bad]: [T; 2], make: impl Fn(T) -> History) -> Case {
    (what.into(), make(good), make(bad))
}

/// Makes the bad history by changing the good one.
fn spoilt(what: &str, good: impl Fn() -> History, spoil: impl Fn(&mut History)) -> Case {
    let mut bad = good();
    spoil(&mut bad);
    (what.into(), good(), bad)
}

/// Returns two calls of another user, which show that Redis had every settlement from before them.
fn later_calls(start: u64) -> [Call; 2] {
    [start, start + 5].map(|start| call(ROOMY, start, 1, Admitted))
}

fn windows() -> Vec<Case> {
    let mut cases = Vec::new();
    for rule in [SLIDING, FIXED, DAILY, TOKENS, BANNING] {
        cases.push(case(format!("one too many for {rule:?}"), [4, 5], |cost| {
            history([call(rule, 0, 6, Admitted), call(rule, 10, cost, Admitted)])
        }));
        cases.push(case(format!("an extension past {rule:?}"), [4, 5], |cost| {
            history([call(rule, 0, 6, Admitted).with_extension(10, cost, Granted)])
        }));
    }
    cases.extend([
        case("a window that ends early", [5000, 4990], |start| {
            history([call(SLIDING, 0, 10, Admitted), call(SLIDING, start, 1, Admitted)])
        }),
        case("a project too many", [0, 1], |project| {
            let second = call(DISTINCT, 10, 1, Admitted).of_project(project);
            history([call(DISTINCT, 0, 1, Admitted), second])
        }),
        case("a project too many, which no late charge has brought", [1, 2], |project| {
            let late = call(DISTINCT, 200, 1, Degraded).of_project(1);
            let last = call(DISTINCT, 1000, 1, Admitted).of_project(project);
            history([call(DISTINCT, 0, 1, Admitted), late, last]).asking(50, Some(500))
        }),
        case("an extension in trouble, under `deny`", [true, false], |falls_back| {
            let extended = call(SLIDING, 0, 10, Admitted).with_extension(200, 1, Granted);
            let mut history = history([extended]).asking(50, Some(500));
            history.limiters[0].falls_back = falls_back;
            history
        }),
        case("an annotated body past the limit", [4, 5], |cost| {
            history([call(SLIDING, 0, 6, Granted), call(SLIDING, 10, cost, Granted)])
        }),
        case("slices past the limit", [4, 5], |cost| {
            let calls = [call(SLIDING, 0, 6, Admitted), call(SLIDING, 10, cost, Admitted)];
            history([]).with_shift(calls, 6 + cost)
        }),
    ]);
    cases
}

fn denials() -> Vec<Case> {
    let mut cases = Vec::new();
    for rule in [SLIDING, FIXED, DAILY, TOKENS, BANNING] {
        cases.push(case(format!("a call that just fits {rule:?}"), [5, 4], |cost| {
            history([call(rule, 0, 6, Admitted), call(rule, 10, cost, Denied)])
        }));
        cases.push(case(format!("an extension that just fits {rule:?}"), [5, 4], |cost| {
            history([call(rule, 0, 6, Admitted).with_extension(10, cost, Denied)])
        }));
        cases.push(case(format!("a charge that outlasts {rule:?}"), [1500, 5100], |start| {
            history([call(rule, 0, 10, Admitted), call(rule, start, 2, Denied)])
        }));
    }
    let then_denied = |first: Call, start| {
        let denial = call(first.request.rule, start, 1, Denied);
        history([first, denial].into_iter().chain(later_calls(100)))
    };
    cases.extend([
        case("a refund that frees nothing", [50, 2000], |start| {
            then_denied(call(SLIDING, 0, 10, Admitted).settled(9), start)
        }),
        case("a cancelled call that keeps its room", [50, 2000], |start| {
            then_denied(call(SLIDING, 0, 10, Cancelled), start)
        }),
        case("a slot that is not freed", [3000, 50], |end| {
            then_denied(call(SLOT, 0, 1, Admitted).held_until(end), 2000)
        }),
        case("a project that has its place", [1, 0], |project| {
            then_denied(call(DISTINCT, 0, 1, Admitted).of_project(project), 10)
        }),
        case("a denial that is remembered too long", [5800, 6100], |start| {
            let denials = [4900, start].map(|start| call(SLIDING, start, 1, Denied));
            history(denials.into_iter().chain([call(SLIDING, 0, 10, Admitted)]))
        }),
        case("a ban for a call that fits", [5, 4], |cost| {
            let denial = call(BANNING, 10, cost, Denied).banned_for(5000);
            history([call(BANNING, 0, 6, Admitted), denial])
        }),
        case("a ban that outlasts its last step", [9000, 11_000], |start| {
            let denials = [10, start].map(|start| call(BANNING, start, 1, Denied).banned_for(500));
            history(denials.into_iter().chain([call(BANNING, 0, 10, Admitted)]))
        }),
        spoilt(
            "a denial by a limit that has plenty",
            || then_denied(call(SLIDING, 0, 10, Admitted), 10),
            |history| history.calls[1].is_denied_by_account = true,
        ),
    ]);
    cases
}

fn whole_charges() -> Vec<Case> {
    let good = || history([call(SLIDING, 0, 3, Admitted)]).holding(&[3]);
    vec![
        spoilt("a limit left out", good, |bad| bad.accounts.get_mut(&0).unwrap().own[2] = 0),
        spoilt("a token too many", good, |bad| bad.accounts.get_mut(&0).unwrap().own[BUCKET] = 4),
        spoilt("a team that is short", good, |bad| bad.accounts.get_mut(&0).unwrap().team = 2),
    ]
}

fn refusals() -> Vec<Case> {
    let refused = |outcome, used| history([call(SLIDING, 0, 11, outcome)]).holding(&[used]);
    let mut cases = Vec::from([Denied, Cancelled, Shed].map(|outcome| {
        case(format!("a charge for a call that was {outcome:?}"), [0, 11], |used| {
            refused(outcome, used)
        })
    }));
    cases.extend([
        case("a charge though the reply came", [true, false], |is_lost| {
            let history = refused(Cancelled, 11);
            if is_lost { history.unheard(0, 1) } else { history.asking(0, Some(500)) }
        }),
        case("two charges for a lost reply", [11, 22], |used| {
            refused(Cancelled, used).unheard(0, 1)
        }),
        case("two charges for a counted loss", [11, 22], |used| {
            refused(Cancelled, used).leaping(50, 9)
        }),
        case("a counted loss for a denial", [Cancelled, Denied], |outcome| {
            refused(outcome, 11).leaping(50, 9)
        }),
    ]);
    cases
}

fn charged_once() -> Vec<Case> {
    let admitted = || call(SLIDING, 0, 4, Admitted);
    let degraded = || call(SLIDING, 0, 4, Degraded).held_until(300);
    let in_outage = |call: Call, used| {
        let call = Call { decided: call.released.unwrap(), ..call };
        history([call]).holding(&[used])
    };
    vec![
        case("a charge made twice", [4, 8], |used| history([admitted()]).holding(&[used])),
        case("a refund not made", [1, 4], |used| history([admitted().settled(1)]).holding(&[used])),
        case("an overspend made twice", [6, 8], |used| {
            history([admitted().settled(6)]).holding(&[used])
        }),
        case("an extension that is not charged", [7, 4], |used| {
            history([admitted().with_extension(10, 3, Granted)]).holding(&[used])
        }),
        case("a denied extension that is charged", [4, 11], |used| {
            history([admitted().with_extension(10, 7, Denied)]).holding(&[used])
        }),
        case("a record from an outage that is not sent", [6, 0], |used| {
            in_outage(degraded().recorded(6), used).asking(0, Some(500))
        }),
        case("a plain call from an outage that is not sent", [4, 0], |used| {
            in_outage(degraded(), used).asking(0, Some(500))
        }),
        case("a refund that overtakes its late charge", [1, 4], |used| {
            in_outage(degraded().settled(1), used).asking(0, Some(500))
        }),
        case("an unanswered check that is charged again", [4, 8], |used| {
            in_outage(degraded(), used).unheard(0, 1)
        }),
        case("an overspend that is gone with its unanswered check", [2, 0], |used| {
            in_outage(degraded().settled(6), used).unheard(0, 1)
        }),
        case("a record made twice, behind a counted loss", [4, 12], |used| {
            history([admitted().recorded(6)]).holding(&[used]).leaping(50, 9)
        }),
        case("a charge that is gone, behind a counted loss", [4, 0], |used| {
            history([admitted().recorded(6)]).holding(&[used]).leaping(50, 9)
        }),
        case("a late check and its record, behind a counted loss", [0, 8], |used| {
            in_outage(degraded().recorded(4), used).asking(0, Some(500)).leaping(600, 9)
        }),
        case("a loss of what Redis had long before", [50, 2000], |leap| {
            let calls = [admitted().settled(1)].into_iter().chain(later_calls(100));
            history(calls).holding(&[4]).leaping(leap, 9)
        }),
        case("a loss from after the leap", [0, 100], |start| {
            history([call(SLIDING, start, 4, Admitted).settled(1)]).holding(&[4]).leaping(50, 9)
        }),
    ]
}

fn losses() -> Vec<Case> {
    let unsettled = || history([0, 10].map(|start| call(SLIDING, start, 4, Admitted).settled(1)));
    vec![
        case("one loss counted for two", [2, 1], |lost| {
            unsettled().holding(&[4, 4]).leaping(50, lost)
        }),
        case("a loss with no long outage", [0, 1], |lost| history([]).losing(lost)),
        spoilt(
            "a flush that hides a loss",
            || history([]).leaping(50, 1),
            |history| history.limiters[0].flushes[0] = Ok(()),
        ),
    ]
}

fn unanswered() -> Vec<Case> {
    let absent = || history([call(SLIDING, 0, 4, Cancelled)]).holding(&[4]);
    vec![
        case("one that is not counted", [1, 0], |counted| absent().unheard(0, counted)),
        case("one that is counted twice", [1, 2], |counted| absent().unheard(0, counted)),
    ]
}

fn late_charges_first() -> Vec<Case> {
    let next = |rule, cost| {
        let calls = [call(rule, 200, 6, Degraded), call(ROOMY, 510, 1, Admitted)];
        history(calls.into_iter().chain([call(rule, 1000, cost, Admitted)])).asking(0, Some(500))
    };
    Vec::from([SLIDING, FIXED, DAILY].map(|rule| {
        case(format!("a call that passes a late charge of {rule:?}"), [4, 5], |cost| {
            next(rule, cost)
        })
    }))
}

fn bans() -> Vec<Case> {
    let banned = |first: Call, others: Option<Call>| {
        history([first, call(BANNING, 10, 5, Denied).banned_for(5000)].into_iter().chain(others))
    };
    vec![
        case("a call during a ban", [5100, 4900], |start| {
            banned(call(BANNING, 0, 6, Admitted), Some(call(BANNING, start, 1, Admitted)))
        }),
        case("an extension during a ban", [5100, 4900], |start| {
            banned(call(BANNING, 0, 6, Admitted).with_extension(start, 1, Granted), None)
        }),
    ]
}

fn bans_by_failure() -> Vec<Case> {
    vec![case("a ban that Redis never started", [Denied, Degraded], |outcome| {
        let calls = [call(ONCE, 0, 1, Admitted), call(ONCE, 200, 1, outcome).banned_for(5000)];
        history(calls).asking(50, Some(500))
    })]
}

fn slots() -> Vec<Case> {
    let two = |end, start| {
        history([call(SLOT, 0, 1, Admitted).held_until(end), call(SLOT, start, 1, Admitted)])
    };
    vec![
        case("two holders", [50, 200], |end| two(end, 100)),
        case("a lease that was not renewed", [20_000, 500], |answered| {
            two(40_000, 30_000).asking(50, Some(answered))
        }),
    ]
}

fn leases() -> Vec<Case> {
    vec![
        spoilt("a slot not taken again", || history([]), |bad| bad.kept.missing.push(0)),
        spoilt("a slot not released", || history([]), |bad| bad.kept.unreleased.push(0)),
        case("a lost lease that is not counted", [1, 0], |counted| {
            let mut history = history([]);
            (history.kept.doubled, history.limiters[0].lost_leases) = (1, counted);
            history
        }),
    ]
}

fn shift(used: u64) -> History {
    history([]).with_shift([0, 10].map(|start| call(ROOMY, start, 3, Admitted)), used)
}

fn charged_first() -> Vec<Case> {
    vec![case("a killed worker that spent what it had not charged", [9, 5], |used| {
        let mut history = shift(used);
        history.workers[0].was_killed = true;
        history
    })]
}

fn given_back() -> Vec<Case> {
    vec![
        case("a slice that is kept", [6, 7], shift),
        case("more than a slice, behind one counted loss", [12, 13], |used| {
            shift(used).leaping(50, 1)
        }),
    ]
}

fn lives() -> Vec<Case> {
    vec![case("a slice that is spent late", [900, 1100], |start| {
        history([]).with_shift([0, start].map(|start| call(ROOMY, start, 3, Admitted)), 6)
    })]
}

fn degradation() -> Vec<Case> {
    vec![
        case("a degraded call though Redis was prompt", [500, 50], |answered| {
            history([call(SLIDING, 200, 1, Degraded)]).asking(0, Some(answered))
        }),
        case("a degraded call after Redis was back", [550, 700], |start| {
            let calls = [call(SLIDING, 510, 1, Admitted), call(SLIDING, start, 1, Degraded)];
            history(calls).asking(0, Some(500))
        }),
        case("a limiter that is slow to recover", [1400, 1600], |start| {
            let calls = [call(SLIDING, start, 1, Degraded), call(SLIDING, 3000, 1, Admitted)];
            history(calls).asking(0, Some(500))
        }),
    ]
}

fn totals() -> Vec<Case> {
    let good = || {
        history([Degraded, Shed].map(|outcome| call(SLIDING, 200, 1, outcome))).asking(0, Some(500))
    };
    vec![
        spoilt("a degraded call not counted", good, |bad| bad.limiters[0].degraded_calls = 0),
        spoilt("a shed call not counted", good, |bad| bad.limiters[0].shed_calls = 0),
        spoilt("a call counted twice", good, |bad| bad.limiters[0].degraded_calls = 2),
    ]
}
