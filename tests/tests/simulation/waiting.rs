//! Calls that wait, on a limiter of their own whose relay suffers the first limiter's faults.
//!
//! Each round is a short story with new counters, so its right ending is known.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use futures_util::future::join_all;
use ratelimit_core::{
    Error, Limit, LimitStatus, Override, OverrideMode, Overrides, Permit, Policy, PolicyBuilder,
    RateContext,
};
use ratelimit_tests::GENEROUS;
use tokio::time::{sleep, timeout};

use crate::world::World;

/// The stories' unit of time, as it passes in real time.
const BEAT: Duration = Duration::from_millis(50);
const HOUR: Duration = Duration::from_hours(1);
const BAN: &str = "user:ban";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Story {
    SpentBudget,
    FullSlot,
    Paced,
    Reset,
    Block,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Ending {
    Admitted,
    Denied,
    Banned,
    Blocked,
    Unavailable,
    Asleep,
}

/// Each story with its promise, and the endings that keep it.
const PROMISES: [(Story, &str, &[Ending]); 5] = [
    (Story::SpentBudget, "A spent budget idles no shared limit", &[Ending::Admitted]),
    // An outage may cost the holder its slot.
    (Story::FullSlot, "A queue starts no ban", &[Ending::Denied, Ending::Admitted]),
    (Story::Paced, "Every patient call gets its turn", &[Ending::Admitted]),
    (Story::Reset, "A reset admits a waiter", &[Ending::Admitted]),
    (Story::Block, "A block refuses a waiter", &[Ending::Blocked]),
];

/// What the calls that wait came to.
#[derive(Debug, Default)]
pub(crate) struct Report {
    endings: Vec<(Story, Ending)>,
    /// For each round of paced calls, how many ran and how many Redis has charged.
    accounts: Vec<(u64, u64)>,
    /// How many checks went unanswered, and how many settlements were lost.
    excuses: u64,
}

impl Report {
    pub(crate) fn broken(&self) -> Vec<String> {
        let mut broken = Vec::new();
        for (story, promise, right) in PROMISES {
            let endings = self.endings.iter().filter(|(told, _)| *told == story);
            let wrong = endings.filter(|(_, it)| *it != Ending::Unavailable && !right.contains(it));
            broken.extend(wrong.map(|(_, ending)| format!("{promise}: a call was {ending:?}")));
        }
        let wrong: Vec<_> = self.accounts.iter().filter(|(ran, charged)| ran != charged).collect();
        if wrong.len() as u64 > self.excuses {
            broken.push(format!("A call that waits is charged once: ran and charged {wrong:?}"));
        }
        broken
    }

    pub(crate) fn gaps(&self) -> impl Iterator<Item = String> {
        let untold =
            PROMISES.iter().filter(|(story, _, right)| !self.endings.contains(&(*story, right[0])));
        untold.map(|(story, ..)| format!("no round of {story:?} was told to its end"))
    }

    pub(crate) fn summary(&self) -> String {
        let (endings, accounts) = (self.endings.len(), self.accounts.len());
        format!("{endings} waiting calls were judged, and {accounts} of their accounts")
    }
}

impl Ending {
    fn of(result: &Result<Permit, Error>) -> Self {
        match result {
            Ok(_) => Self::Admitted,
            Err(error) if error.is_blocked() => Self::Blocked,
            Err(error) if error.exceeded().iter().any(|limit| limit.id() == BAN) => Self::Banned,
            Err(error) if error.is_limited() => Self::Denied,
            Err(error) if error.is_unavailable() => Self::Unavailable,
            Err(error) => panic!("{error}"),
        }
    }
}

/// Tells every story again and again until the run is over, and then reads the accounts.
pub(crate) async fn run(world: Arc<World>) -> Report {
    let (world, mut report) = (&*world, Report::default());
    let rounds = join_all(PROMISES.map(|(story, ..)| async move {
        let mut rounds = Vec::new();
        while !world.is_over.load(SeqCst) {
            let (round, before) = (Round { world, id: world.new_account().id }, world.now());
            let endings = round.tell(story).await;
            let after = world.now();
            if (before.wipes, before.leaps) == (after.wipes, after.leaps) {
                rounds.extend(endings.map(|endings| (story, round, before.wipes, endings)));
            }
            sleep(BEAT).await;
        }
        rounds
    }))
    .await;
    // A flush fails once for a settlement that was lost.
    let flushes = [world.waiting.flush().await, world.waiting.flush().await];
    assert!(flushes[1].is_ok(), "{flushes:?}");
    for (story, round, wipes, endings) in rounds.into_iter().flatten() {
        report.endings.extend(endings.iter().map(|ending| (story, *ending)));
        if story == Story::Paced && wipes == world.now().wipes {
            let usage = world.auditor.peek(&round.paced(), &round.caller("ada")).await.unwrap();
            let ran = endings.iter().filter(|ending| **ending == Ending::Admitted).count();
            report.accounts.push((ran as u64, usage.limits().last().map_or(0, LimitStatus::used)));
        }
    }
    let health = world.waiting.health().await;
    Report { excuses: health.unanswered_checks() + health.lost_settlements(), ..report }
}

struct Round<'a> {
    world: &'a World,
    id: usize,
}

impl Round<'_> {
    /// Returns the endings to judge, or `None` if a fault spoilt the story's beginning.
    async fn tell(&self, story: Story) -> Option<Vec<Ending>> {
        match story {
            Story::SpentBudget => Some(vec![self.spent_budget().await?]),
            Story::FullSlot => Some(vec![self.full_slot().await?]),
            Story::Paced => {
                let policy = &self.paced();
                Some(join_all((0..5).map(|_| self.ending(policy, "ada"))).await)
            }
            Story::Reset | Story::Block => Some(vec![self.change(story).await?]),
        }
    }

    /// Ada waits for her own limit and a shared one. Once the shared one has room, Cy calls.
    async fn spent_budget(&self) -> Option<Ending> {
        let builder = Policy::builder("spent")
            .per(["user"], Limit::sliding(1, HOUR))
            .per(["project"], Limit::sliding(2, self.beats(1)));
        let (patient, hasty) =
            (waiting(builder.clone(), 2 * HOUR), waiting(builder, self.beats(1)));
        for user in ["ada", "bob"] {
            self.admitted(&patient, user).await?;
        }
        let drained_at = self.world.now().clock + self.beats(2);
        let newcomer = async {
            while self.world.now().clock < drained_at {
                sleep(BEAT / 5).await;
            }
            self.ending(&hasty, "cy").await
        };
        tokio::select! {
            _ = self.ending(&patient, "ada") => None,
            ending = newcomer => Some(ending),
        }
    }

    /// Ada waits for her own limit, and gives up on a shared slot.
    async fn full_slot(&self) -> Option<Ending> {
        let builder = Policy::builder("slot")
            .per(["user"], Limit::sliding(1, self.beats(1)))
            .per(["project"], Limit::concurrent(1))
            .per(["user"], Limit::ban([HOUR]));
        let policy = waiting(builder, self.beats(4));
        let _holder = self.admitted(&policy, "ada").await?;
        Some(self.ending(&policy, "ada").await)
    }

    fn paced(&self) -> Policy {
        let builder = Policy::builder("paced")
            .per(["user"], Limit::sliding(2, self.beats(1)))
            .per(["user"], Limit::sliding(50, 24 * HOUR));
        waiting(builder, HOUR)
    }

    /// Ada would wait for an hour, and is reset or blocked.
    async fn change(&self, story: Story) -> Option<Ending> {
        let (limiter, ada) = (&self.world.waiting, self.caller("ada"));
        let builder = Policy::builder("changed").per(["user"], Limit::sliding(1, HOUR));
        let policy = waiting(builder, 2 * HOUR);
        self.admitted(&policy, "ada").await?;
        let unanswered = limiter.health().await.unanswered_checks();
        let mut waiter = pin!(self.ending(&policy, "ada"));
        timeout(BEAT, &mut waiter).await.err()?;
        if story == Story::Reset {
            limiter.reset(&policy, &ada).await.ok()?;
        } else {
            let block = Override::new("changed").when("project", self.id).mode(OverrideMode::Block);
            limiter.set_overrides(Overrides::new([block], []).unwrap());
        }
        let ending = waiter.await;
        if ending == Ending::Asleep && limiter.health().await.unanswered_checks() > unanswered {
            // A check of hers that Redis ran after the reset, and never answered, has taken the room.
            let usage = self.world.auditor.peek(&policy, &ada).await.ok()?;
            return (usage.remaining() != Some(0)).then_some(ending);
        }
        Some(ending)
    }

    fn beats(&self, beats: u32) -> Duration {
        BEAT * beats * self.world.speed()
    }

    fn caller(&self, user: &str) -> RateContext {
        RateContext::new().user(format!("{user} {}", self.id)).project(self.id)
    }

    /// Returns the permit of a call that Redis itself admits.
    async fn admitted(&self, policy: &Policy, user: &str) -> Option<Permit> {
        let permit = self.world.waiting.check(policy, &self.caller(user)).await.ok();
        permit.filter(|permit| !permit.is_degraded())
    }

    async fn ending(&self, policy: &Policy, user: &str) -> Ending {
        let result = timeout(GENEROUS, self.world.waiting.check(policy, &self.caller(user))).await;
        result.as_ref().map_or(Ending::Asleep, Ending::of)
    }
}

fn waiting(builder: PolicyBuilder, wait: Duration) -> Policy {
    builder.wait(wait).build().unwrap()
}

#[test]
fn a_wrong_ending_or_a_doubled_charge_breaks_a_promise() {
    let ending = |story, ending| Report { endings: vec![(story, ending)], ..Report::default() };
    for (story, wrong) in [
        (Story::SpentBudget, Ending::Denied),
        (Story::FullSlot, Ending::Banned),
        (Story::Paced, Ending::Denied),
        (Story::Reset, Ending::Asleep),
        (Story::Block, Ending::Admitted),
    ] {
        assert_eq!(ending(story, wrong).broken().len(), 1, "{story:?}");
        assert!(ending(story, Ending::Unavailable).broken().is_empty());
    }
    let doubled = |excuses| Report { accounts: vec![(5, 5), (5, 6)], excuses, ..Report::default() };
    assert_eq!((doubled(0).broken().len(), doubled(1).broken().len()), (1, 0));
}
