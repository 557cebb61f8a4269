//! Every limit of the service.

use ratelimit_core::{Policy, policy};

/// Routes that need no login.
pub(super) static ANONYMOUS: Policy = policy!(name = "anonymous", window = "1m", per_ip = 60);

/// Every attempt to log in, right or wrong.
pub(super) static LOGIN: Policy = policy!(name = "login", window = "1m", per_ip = 20);

/// Wrong passwords. The tight limit stops one guesser without locking the account's owner out, and
/// the loose one stops a guesser with many addresses.
///
/// An attempt is charged before the password is checked, and only its own charge comes back if it
/// was right. So parallel guesses cannot outrun the count, and a success wipes no failure.
pub(super) static LOGIN_FAILURES: Policy = policy!(
    name = "login.failures",
    count = "errors",
    per(account, ip) = sliding(5, "15m"),
    per(account) = sliding(20, "1h"),
);

/// Every route of a logged-in user, together.
pub(super) static SESSION: Policy = policy!(name = "session", window = "1m", per_user = 120);

/// How many runs an organisation may start. One that is idle saves up a day's worth.
pub(super) fn dispatch_budget(runs_per_hour: u32) -> Policy {
    let runs_per_hour = u64::from(runs_per_hour);
    policy!(name = "dispatch", per(org) = bucket(runs_per_hour, "1h", burst = runs_per_hour * 24))
}

/// The limits of one route for machines. No two routes share either, so logs cannot starve `done`.
pub(super) struct Layers {
    /// Before authentication. It is loose, since many runners may be behind one address.
    pub(super) address: Policy,
    /// After authentication.
    pub(super) identity: Policy,
}

pub(super) static POLL: Layers = Layers {
    address: policy!(name = "poll.address", window = "1m", per_ip = 600),
    identity: policy!(name = "poll", window = "1m", per(runner_group) = 120),
};

pub(super) static HEARTBEAT: Layers = Layers {
    address: policy!(name = "heartbeat.address", window = "1m", per_ip = 120),
    identity: policy!(name = "heartbeat", window = "1m", per(runner_group) = 12),
};

pub(super) static READY: Layers = Layers {
    address: policy!(name = "ready.address", window = "1m", per_ip = 120),
    identity: policy!(name = "ready", window = "1m", per(runner) = 10),
};

pub(super) static ACCEPT: Layers = Layers {
    address: policy!(name = "accept.address", window = "1m", per_ip = 120),
    identity: policy!(name = "accept", window = "1m", per(runner) = 10),
};

pub(super) static STATUS: Layers = Layers {
    address: policy!(name = "status.address", window = "1m", per_ip = 600),
    identity: policy!(name = "status", window = "1m", per(run) = 60),
};

pub(super) static LOGS: Layers = Layers {
    address: policy!(name = "logs.address", window = "1m", per_ip = 1200),
    identity: policy!(name = "logs", window = "1m", per(run) = 120),
};

pub(super) static DONE: Layers = Layers {
    address: policy!(name = "done.address", window = "1m", per_ip = 120),
    identity: policy!(name = "done", window = "1m", per(run) = 10),
};

pub(super) static CANCEL: Layers = Layers {
    address: policy!(name = "cancel.address", window = "1m", per_ip = 120),
    identity: policy!(name = "cancel", window = "1m", per(run) = 10),
};

pub(super) static DEREGISTER: Layers = Layers {
    address: policy!(name = "deregister.address", window = "1m", per_ip = 120),
    identity: policy!(name = "deregister", window = "1m", per(runner) = 5),
};
