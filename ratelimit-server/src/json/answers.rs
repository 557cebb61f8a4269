//! What callers get. The comments here are the descriptions in the `OpenAPI` document.

use std::collections::BTreeMap;
use std::time::Duration;

use axum::http::header::CONTENT_TYPE;
use ratelimit_core::admin::LEASE;
use ratelimit_core::{Error, LimitStatus, Permit, Ticket};
use serde::Serialize;
use utoipa::ToSchema;

use crate::service::Decision;

/// A caller is told to renew its slots this long before they would lapse.
const MARGIN: Duration = Duration::from_secs(5);

/// Whether the call may go on.
#[derive(Default, Serialize, ToSchema)]
pub(super) struct Verdict {
    allowed: bool,
    /// Whether it was decided without Redis.
    degraded: bool,
    /// Where the caller stands with each limit, or in a refusal with each that it is over.
    #[schema(value_type = Vec<Limit>)]
    limits: Vec<LimitStatus>,
    /// The headers for your own client, with their names in lower case.
    headers: BTreeMap<String, String>,
    /// The call, for `extend` and `settle`, if `hold` asked for it.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>, nullable = false)]
    ticket: Option<Ticket>,
    /// It comes with a ticket. To keep any `concurrent` slots, call `extend` within this time.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    renew_within_ms: Option<u128>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    reason: Option<Reason>,
    /// The status for your own client, in a refusal.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    status: Option<u16>,
    /// In a refusal, how long until the call fits. It is null if the call never will, or if that is not known.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<u64>)]
    #[expect(clippy::option_option, reason = "only a refusal has it, and there it may be null")]
    retry_after_ms: Option<Option<u128>>,
}

/// Why a call is refused.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
enum Reason {
    Limited,
    Blocked,
    Unavailable,
}

impl Verdict {
    /// Starts the verdict on a call that has this permit.
    pub(super) fn of(permit: &Permit) -> Self {
        Self { degraded: permit.is_degraded(), limits: permit.limits(), ..Self::default() }
    }

    pub(super) fn with_ticket(self, ticket: Ticket) -> Self {
        Self {
            ticket: Some(ticket),
            renew_within_ms: Some(LEASE.saturating_sub(MARGIN).as_millis()),
            ..self
        }
    }

    pub(super) fn decided(self, Decision { refusal, response }: Decision) -> Self {
        let headers = response.headers().iter().filter(|(name, _)| **name != CONTENT_TYPE);
        let headers = headers
            .map(|(name, value)| {
                (name.to_string(), String::from_utf8_lossy(value.as_bytes()).into())
            })
            .collect();
        let Some(error) = refusal else { return Self { allowed: true, headers, ..self } };
        Self {
            degraded: error.is_degraded(),
            limits: error.exceeded().into(),
            headers,
            reason: Some(Reason::of(&error)),
            status: Some(response.status().as_u16()),
            retry_after_ms: Some(error.retry_after().map(|wait| wait.as_micros().div_ceil(1_000))),
            ..self
        }
    }
}

impl Reason {
    fn of(error: &Error) -> Self {
        match (error.is_blocked(), error.is_limited()) {
            (true, _) => Self::Blocked,
            (_, true) => Self::Limited,
            _ => Self::Unavailable,
        }
    }
}

#[derive(Serialize, ToSchema)]
pub(super) struct Charged {
    /// This is false if the key has been charged before.
    pub(super) new: bool,
}

#[derive(Serialize, ToSchema)]
pub(super) struct Done {}

/// The core serializes these itself. A test holds the two together.
#[expect(dead_code, reason = "they are only described")]
mod described {
    use utoipa::ToSchema;

    /// Where a caller stands with a policy.
    #[derive(ToSchema)]
    pub(in crate::json) struct Usage {
        limits: Vec<Limit>,
        /// Whether Redis did not answer, so that this is only what one replica has seen.
        degraded: bool,
        /// It is there if an override blocks the caller.
        #[schema(nullable = false)]
        blocked: Option<bool>,
    }

    /// Where a caller stands with one limit.
    #[derive(ToSchema)]
    pub(in crate::json) struct Limit {
        /// Its name, or else its fields, kind and window.
        id: String,
        number: u64,
        /// A bucket's burst, or else the number.
        capacity: u64,
        used: u64,
        remaining: u64,
        #[schema(required)]
        window_ms: Option<u64>,
        /// How long until the call fits, or null if it never will.
        #[schema(required)]
        wait_ms: Option<u64>,
        /// How long until some of what is used comes back.
        refill_ms: u64,
        #[schema(required)]
        period: Option<Period>,
        /// It is there if the limit only counts, and never denies.
        #[schema(nullable = false)]
        soft: Option<bool>,
    }

    /// The period in use of a `calendar` or a `fixed` window.
    #[derive(ToSchema)]
    struct Period {
        #[schema(format = DateTime)]
        start: String,
        #[schema(format = DateTime)]
        end: String,
    }
}

use self::described::Limit;
pub(super) use self::described::Usage;
