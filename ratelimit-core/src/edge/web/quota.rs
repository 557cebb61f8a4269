//! The headers that tell a client where it stands.

use std::cmp::Reverse;
use std::time::{Duration, SystemTime};

use http::HeaderName;

use super::Headers;
use crate::LimitStatus;
use crate::time::{Micros, SECOND, since_epoch, whole_seconds};

/// Which headers tell a client where it stands. Needs the `tower` or the `actix` feature.
///
/// No style shows a field's value, a module path, a soft limit, or a policy that is internal or counts errors.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum HeaderStyle {
    /// `RateLimit` and `RateLimit-Policy`, from the IETF's draft, with every limit, tightest first.
    #[default]
    Ietf,
    /// `X-RateLimit-Limit`, `-Remaining`, `-Used`, `-Reset` and `-Resource`, for the tightest limit.
    GitHub,
    /// `RateLimit-Limit`, `-Remaining`, `-Observed`, `-Reset` and `-Name`, for the tightest limit,
    /// and `RateLimit-ResetTime` when it is exceeded.
    GitLab,
    /// No such headers. A denial still has its `Retry-After`.
    None,
}

/// A limit's status, with the time at which it was decided if the style gives dates.
pub(super) type Shown<'a> = (&'a LimitStatus, Option<SystemTime>);

/// The names that a style gives to the numbers of one limit.
struct Names {
    limit: HeaderName,
    remaining: HeaderName,
    used: HeaderName,
    reset: HeaderName,
    label: HeaderName,
    reset_date: Option<HeaderName>,
}

const GITHUB: Names = Names {
    limit: HeaderName::from_static("x-ratelimit-limit"),
    remaining: HeaderName::from_static("x-ratelimit-remaining"),
    used: HeaderName::from_static("x-ratelimit-used"),
    reset: HeaderName::from_static("x-ratelimit-reset"),
    label: HeaderName::from_static("x-ratelimit-resource"),
    reset_date: None,
};

const GITLAB: Names = Names {
    limit: HeaderName::from_static("ratelimit-limit"),
    remaining: HeaderName::from_static("ratelimit-remaining"),
    used: HeaderName::from_static("ratelimit-observed"),
    reset: HeaderName::from_static("ratelimit-reset"),
    label: HeaderName::from_static("ratelimit-name"),
    reset_date: Some(HeaderName::from_static("ratelimit-resettime")),
};

const RATELIMIT: HeaderName = HeaderName::from_static("ratelimit");
const RATELIMIT_POLICY: HeaderName = HeaderName::from_static("ratelimit-policy");

impl HeaderStyle {
    /// Whether it says when a limit resets by the clock, and not as a wait.
    pub(super) fn gives_dates(self) -> bool {
        matches!(self, Self::GitHub | Self::GitLab)
    }

    /// Returns every header that it may write.
    pub(super) fn names(self) -> Vec<HeaderName> {
        match self {
            Self::Ietf => vec![RATELIMIT, RATELIMIT_POLICY],
            Self::GitHub => GITHUB.all(),
            Self::GitLab => GITLAB.all(),
            Self::None => Vec::new(),
        }
    }

    pub(super) fn write(self, limits: &mut [Shown<'_>], headers: &mut impl Headers) {
        limits.sort_by_key(|(limit, _)| {
            (Reverse(limit.delay()), limit.remaining(), Reverse(limit.refill))
        });
        let Some(&tightest) = limits.first() else { return };
        match self {
            Self::Ietf => write_ietf(limits, headers),
            Self::GitHub => GITHUB.write(tightest, headers),
            Self::GitLab => GITLAB.write(tightest, headers),
            Self::None => {}
        }
    }
}

/// The format of draft-ietf-httpapi-ratelimit-headers-11.
fn write_ietf(limits: &[Shown<'_>], headers: &mut impl Headers) {
    let list = || String::with_capacity(64 * limits.len());
    let (mut policies, mut states, mut digits) = (list(), list(), itoa::Buffer::new());
    for (at, (limit, _)) in limits.iter().enumerate() {
        let label = label_parts(limit);
        // Unnamed policies can share a label, and a list must not hold one twice.
        if limits[..at].iter().any(|(tighter, _)| label_parts(tighter) == label) {
            continue;
        }
        for list in [&mut policies, &mut states] {
            list.push_str(if at == 0 { "\"" } else { ", \"" });
            list.extend(label);
            list.push('"');
        }
        policies.extend([";q=", digits.format(limit.number())]);
        match limit.window() {
            Some(window) => policies.extend([";w=", digits.format(whole_seconds(window))]),
            None if limit.kind().has_slots() => {
                policies.push_str(";qu=\"concurrent-requests\"");
            }
            None => {}
        }
        states.extend([";r=", digits.format(limit.remaining())]);
        if let Some(reset) = reset(limit) {
            states.extend([";t=", digits.format(whole_seconds(reset))]);
        }
    }
    headers.set(RATELIMIT_POLICY, policies);
    headers.set(RATELIMIT, states);
}

impl Names {
    fn all(self) -> Vec<HeaderName> {
        let Self { limit, remaining, used, reset, label, reset_date } = self;
        [limit, remaining, used, reset, label].into_iter().chain(reset_date).collect()
    }

    fn write(self, (limit, decided_at): Shown<'_>, headers: &mut impl Headers) {
        headers.set(self.limit, limit.capacity());
        headers.set(self.remaining, limit.remaining());
        headers.set(self.used, limit.used);
        headers.set(self.label, label(limit));
        let Some(reset) = reset(limit) else { return };
        let time = since_epoch(decided_at.unwrap_or_else(SystemTime::now) + reset);
        let seconds = without_latency(limit, time).div_ceil(SECOND);
        headers.set(self.reset, seconds);
        if let Some(name) = self.reset_date.filter(|_| limit.is_exceeded()) {
            let time = SystemTime::UNIX_EPOCH + Duration::from_secs(seconds);
            headers.set(name, httpdate::fmt_http_date(time));
        }
    }
}

/// Moves a time that is near the end of a `fixed` window or a calendar's period onto it.
///
/// Those mostly end on a whole second, where the least jitter would change the rounded time.
fn without_latency(limit: &LimitStatus, time: Micros) -> Micros {
    if !limit.kind().turns() {
        return time;
    }
    let step = if limit.kind().has_periods() {
        SECOND
    } else {
        limit.definition.limits[limit.index].window
    };
    let subsecond = limit.calendar.map_or(0, crate::calendar::Calendar::subsecond);
    let end = (time + step / 2).saturating_sub(subsecond) / step * step + subsecond;
    if end.abs_diff(time) <= SECOND / 2 { end } else { time }
}

/// How long until there is more to spend: enough for the call, if it did not fit.
fn reset(limit: &LimitStatus) -> Option<Duration> {
    if limit.is_exceeded() { limit.wait() } else { (!limit.is_forever()).then(|| limit.refill()) }
}

/// What clients know a limit by: `name/id`, or the id alone where the name is a module path.
pub(in crate::edge) fn label(limit: &LimitStatus) -> String {
    label_parts(limit).concat()
}

fn label_parts(limit: &LimitStatus) -> [&str; 3] {
    if limit.definition.description.name.is_some() {
        [&limit.definition.name, "/", limit.id()]
    } else {
        ["", "", limit.id()]
    }
}
