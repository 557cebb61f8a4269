//! The policies that calls are made under.

use std::time::{Duration, UNIX_EPOCH};

use ratelimit_core::{Limit, Period, Policy, RateContext};

/// The number of the limits that only keep accounts, and never deny.
pub(crate) const PLENTY: u64 = 1_000_000;
const YEAR: Duration = Duration::from_hours(366 * 24);
const WINDOW: Duration = Duration::from_secs(5);
pub(crate) const LONGEST_LIFE: Duration = Duration::from_secs(1);
const TEAMS: usize = 4;
/// How long into a run a calendar turns, by a clock at full speed.
const TURN: Duration = Duration::from_secs(25);
const DAY: Duration = Duration::from_hours(24);
/// The names of the rule's limit and of its ban.
pub(crate) const RULE: &str = "rule";
pub(crate) const BAN: &str = "ban";
/// The names of the limits that keep accounts. The first is the team's.
const BOOKS: [&str; 6] = ["team", "sliding", "twin", "fixed", "bucket", "calendar"];
/// The position of the bucket among an account's own limits.
pub(crate) const BUCKET: usize = 3;

/// The one limit of a policy that can deny. It is counted by user.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Rule {
    Sliding {
        number: u64,
        window: Duration,
    },
    Fixed {
        number: u64,
        window: Duration,
    },
    Bucket {
        number: u64,
        window: Duration,
        burst: u64,
    },
    Distinct {
        number: u64,
        window: Duration,
    },
    Concurrent {
        number: u64,
    },
    /// Its day turns this long after midnight UTC.
    Daily {
        number: u64,
        turn: Duration,
    },
    Banning {
        number: u64,
        window: Duration,
        step: Duration,
    },
}

/// The rules of ordinary calls. Their numbers are such that many calls are denied.
pub(crate) const MIXED: &[Rule] = &[
    Rule::Sliding { number: 40, window: WINDOW },
    Rule::Sliding { number: 70, window: WINDOW },
    Rule::Fixed { number: 50, window: WINDOW },
    Rule::Bucket { number: 40, window: WINDOW, burst: 20 },
    Rule::Distinct { number: 4, window: WINDOW },
    Rule::Concurrent { number: 3 },
    Rule::Daily { number: 100, turn: TURN },
    ANNOTATED,
    // A ban outlasts the window, so that only the ban keeps calls out.
    Rule::Banning { number: 8, window: Duration::from_secs(2), step: WINDOW },
];
/// The rule of the functions in `attribute.rs`, whose window is a literal there.
pub(crate) const ANNOTATED: Rule = Rule::Sliding { number: 10, window: Duration::from_secs(1) };
/// The rule of users who make just two calls, of which the second is one too many.
pub(crate) const ONCE: Rule = Rule::Banning { number: 1, window: YEAR, step: WINDOW };
/// The rule of a flood. It has room for most of one, so that no remembered denial cuts it short.
pub(crate) const FLOOD: Rule = Rule::Sliding { number: 1200, window: Duration::from_hours(1) };
/// The rule of the slots that are held for a whole run.
pub(crate) const KEPT: Rule = Rule::Concurrent { number: 1 };

/// The rules of the workers, which all use one of them in a run. They ask for somewhat more than it allows.
pub(crate) const PREFETCHED: [Rule; 3] = [
    Rule::Sliding { number: 4000, window: Duration::from_secs(32) },
    Rule::Fixed { number: 3000, window: Duration::from_secs(24) },
    Rule::Daily { number: 4000, turn: TURN },
];

/// What one call asks for.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Request {
    pub(crate) rule: Rule,
    pub(crate) user: usize,
    pub(crate) project: u8,
    pub(crate) cost: u64,
    /// Calls without one can be equal, and so be merged in a batch.
    pub(crate) account: Option<Account>,
}

/// Counters that a single call is charged to, which show afterwards what Redis did with that call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Account {
    pub(crate) id: usize,
    /// How often Redis had lost its data when the call was made.
    pub(crate) wipes: usize,
}

impl Account {
    /// A team's counter is shared by its accounts, so it shows a refund that is larger than its charge.
    pub(crate) fn team(self) -> usize {
        self.wipes * TEAMS + self.id % TEAMS
    }
}

impl Rule {
    /// Returns it for a run that begins at `start`, and whose clock is this many times slower than full speed.
    pub(crate) fn timed(mut self, start: Duration, slowness: u32) -> Self {
        if self == ANNOTATED {
            return self;
        }
        match &mut self {
            Self::Sliding { window, .. }
            | Self::Fixed { window, .. }
            | Self::Bucket { window, .. }
            | Self::Distinct { window, .. } => *window /= slowness,
            Self::Banning { window, step, .. } => {
                (*window, *step) = (*window / slowness, *step / slowness);
            }
            Self::Daily { turn, .. } => {
                *turn = Duration::from_secs((start + *turn / slowness).as_secs() % DAY.as_secs());
            }
            Self::Concurrent { .. } => {}
        }
        self
    }

    /// Returns the most that an empty counter admits at once.
    pub(crate) const fn capacity(self) -> u64 {
        match self {
            Self::Bucket { burst, .. } => burst,
            Self::Sliding { number, .. }
            | Self::Fixed { number, .. }
            | Self::Distinct { number, .. }
            | Self::Concurrent { number }
            | Self::Daily { number, .. }
            | Self::Banning { number, .. } => number,
        }
    }

    /// Returns how long a charge counts for, at the most.
    pub(crate) fn reach(self) -> Duration {
        match self {
            Self::Sliding { window, .. }
            | Self::Fixed { window, .. }
            | Self::Bucket { window, .. }
            | Self::Distinct { window, .. }
            | Self::Banning { window, .. } => window,
            Self::Daily { .. } | Self::Concurrent { .. } => DAY,
        }
    }

    pub(crate) fn counts_cost(self) -> bool {
        !matches!(self, Self::Distinct { .. } | Self::Concurrent { .. })
    }

    /// Returns the number of the period that a time is in, if the rule has periods.
    pub(crate) fn period(self, time: Duration) -> Option<u128> {
        match self {
            Self::Fixed { window, .. } => Some(time.as_micros() / window.as_micros()),
            Self::Daily { turn, .. } => {
                Some(time.saturating_sub(turn).as_micros() / DAY.as_micros())
            }
            _ => None,
        }
    }

    /// Returns the policy of a worker. Its limits are the rule's and the account's.
    pub(crate) fn prefetching(self) -> Policy {
        let builder = Policy::builder("workers").per(["user"], self.limit().name(RULE));
        builder.per(["account"], Limit::sliding(PLENTY, YEAR)).prefetch().build().unwrap()
    }

    /// Returns how long a slice of its limit may be spent for.
    pub(crate) fn life(self) -> Duration {
        match self {
            Self::Sliding { window, .. } | Self::Fixed { window, .. } => {
                LONGEST_LIFE.min(window / 64)
            }
            _ => LONGEST_LIFE,
        }
    }

    fn limit(self) -> Limit {
        match self {
            Self::Sliding { number, window } | Self::Banning { number, window, .. } => {
                Limit::sliding(number, window)
            }
            Self::Fixed { number, window } => Limit::fixed(number, window),
            Self::Bucket { number, window, burst } => Limit::bucket(number, window).burst(burst),
            Self::Distinct { number, window } => Limit::distinct("project", number, window),
            Self::Concurrent { number } => Limit::concurrent(number),
            Self::Daily { number, turn } => {
                Limit::calendar(number, Period::Day).anchor(UNIX_EPOCH + turn)
            }
        }
    }
}

impl Request {
    /// A call that costs 1 and has no account.
    pub(crate) fn plain(rule: Rule, user: usize) -> Self {
        Self { rule, user, project: 0, cost: 1, account: None }
    }

    /// The limits are the rule's, the team's, the account's, and then any ban.
    pub(crate) fn policy(&self) -> Policy {
        let name = match self.rule {
            ANNOTATED => "annotated".to_owned(),
            rule => format!("{rule:?}").replace(|c: char| !c.is_alphanumeric(), ""),
        };
        let [team, sliding, twin, fixed, bucket, calendar] = BOOKS;
        let mut builder = Policy::builder(name)
            .per(["user"], self.rule.limit().name(RULE))
            .per(["team"], Limit::sliding(PLENTY, YEAR).name(team))
            .per(["account"], Limit::sliding(PLENTY, YEAR).name(sliding))
            .per(["account"], Limit::sliding(PLENTY, YEAR).name(twin))
            .per(["account"], Limit::fixed(PLENTY, YEAR).name(fixed))
            .per(["account"], Limit::bucket(1, YEAR).burst(PLENTY).name(bucket))
            .per(["account"], Limit::calendar(PLENTY, Period::Year).name(calendar));
        if let Rule::Banning { step, .. } = self.rule {
            builder = builder.per(["user"], Limit::ban([step, 2 * step]).name(BAN));
        }
        builder.cost(self.cost).build().unwrap()
    }

    /// Returns the ids of the limits that count cost.
    pub(crate) fn metered(&self) -> impl Iterator<Item = &'static str> + use<> {
        BOOKS.into_iter().chain(self.rule.counts_cost().then_some(RULE))
    }

    /// Returns the part of its context that an annotated function takes from its scope.
    pub(crate) fn caller(&self) -> RateContext {
        RateContext::new().user(self.user).project(self.project)
    }

    pub(crate) fn context(&self) -> RateContext {
        self.caller()
            .with("team", self.account.map(Account::team))
            .with("account", self.account.map(|account| account.id))
    }
}
