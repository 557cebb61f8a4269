//! One function for each operation. The comments here are the descriptions in the `OpenAPI` document.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::State;
use ratelimit_core::Ticket;
use ratelimit_core::admin::text;

use super::answers::{Charged, Done, Usage, Verdict};
use super::body::{Admin, Asked};
use super::requests::{Caller, Charge, Check, Restore, TicketCosts};
use crate::problem::{Cause, Problem};
use crate::service::Service;

const LONGEST_HOLD: Duration = Duration::from_secs(7 * 24 * 3600);

type Answer<T> = Result<Json<T>, Problem>;

/// Charge one call to every limit of a policy, or to none
#[utoipa::path(post, path = "/v1/check", request_body = Check, responses(
    (status = 200, body = Verdict, description = "The verdict.")
))]
pub(super) async fn check(
    State(service): State<Arc<Service>>,
    Asked(asked): Asked<Check>,
) -> Answer<Verdict> {
    let file = service.policies.get();
    let (served, context) = (file.find(&asked.policy)?, asked.context.read()?);
    let hold = asked.hold.as_deref().map(hold).transpose()?;
    if served.has_slots && hold.is_none() {
        let detail = format!(
            "`{}` has a `concurrent` limit: add \"hold\": \"10m\", and settle the ticket when the call ends",
            asked.policy
        );
        return Err(Problem::new(Cause::Invalid, detail));
    }
    let costed = asked.cost.map(|cost| served.policy.with_cost(cost));
    let mut verdict = Verdict::default();
    let call = async {
        let permit =
            service.limiter.check(costed.as_ref().unwrap_or(&served.policy), &context).await?;
        let admitted = Verdict::of(&permit);
        verdict = match hold {
            Some(hold) => admitted.with_ticket(permit.hand_over(hold).await?),
            None => admitted,
        };
        Ok(())
    };
    let decision = service.decide(None, pin!(call)).await?;
    Ok(Json(verdict.decided(decision)))
}

/// Charge a running call more, all or nothing, and renew its slots
///
/// Refused or not, the ticket stays good. Go on with the one in the answer, which has the extension in it.
/// With no costs it only renews the slots.
#[utoipa::path(post, path = "/v1/extend", request_body = TicketCosts, responses(
    (status = 200, body = Verdict, description = "The verdict.")
))]
pub(super) async fn extend(
    State(service): State<Arc<Service>>,
    Asked(TicketCosts { ticket, costs }): Asked<TicketCosts>,
) -> Answer<Verdict> {
    check_ticket(&service, &ticket, true)?;
    let mut verdict = Verdict::default().with_ticket(ticket.clone());
    let call = async {
        let permit = service.limiter.resume(&ticket).await?;
        let extended = if costs.0.is_empty() { Ok(()) } else { permit.extend(costs.0).await };
        // This renews the slots. The ticket keeps its deadline.
        verdict = Verdict::of(&permit).with_ticket(permit.hand_over(Duration::ZERO).await?);
        extended
    };
    let decision = service.decide(None, pin!(call)).await?;
    Ok(Json(verdict.decided(decision)))
}

/// Replace a call's charges with its true costs, and free its slots
///
/// A limit that is not named keeps its charge. The first settlement wins, so it is safe to repeat.
#[utoipa::path(post, path = "/v1/settle", request_body = TicketCosts, responses(
    (status = 200, body = Done, description = "It is settled, or will be once Redis is back.")
))]
pub(super) async fn settle(
    State(service): State<Arc<Service>>,
    Asked(TicketCosts { ticket, costs }): Asked<TicketCosts>,
) -> Answer<Done> {
    check_ticket(&service, &ticket, false)?;
    service.limiter.settle(&ticket, Vec::from_iter(costs.0)).await?;
    Ok(Json(Done {}))
}

/// Charge a cost that is learnt afterwards, even past the limit
#[utoipa::path(post, path = "/v1/charge", request_body = Charge, responses(
    (status = 200, body = Charged, description = "It is charged, or without a key will be once Redis is back.")
))]
pub(super) async fn charge(
    State(service): State<Arc<Service>>,
    Asked(asked): Asked<Charge>,
) -> Answer<Charged> {
    let file = service.policies.get();
    let (policy, context) = (&file.find(&asked.policy)?.policy, &asked.context.read()?);
    let new = match asked.key {
        Some(key) => service.limiter.charge_once(key, policy, context, asked.costs.0).await?,
        None => service.limiter.charge(policy, context, asked.costs.0).await.map(|()| true)?,
    };
    Ok(Json(Charged { new }))
}

/// Read where a caller stands, and charge nothing
#[utoipa::path(post, path = "/v1/peek", request_body = Caller, responses(
    (status = 200, body = Usage, description = "The caller's usage.")
))]
pub(super) async fn peek(
    State(service): State<Arc<Service>>,
    Asked(asked): Asked<Caller>,
) -> Answer<ratelimit_core::Usage> {
    let file = service.policies.get();
    Ok(Json(service.limiter.peek(&file.find(&asked.policy)?.policy, &asked.context.read()?).await?))
}

/// Clear a caller's counters, but for credit
///
/// It needs an `admin` token.
#[utoipa::path(post, path = "/v1/reset", request_body = Caller, responses(
    (status = 200, body = Done, description = "They are cleared.")
))]
pub(super) async fn reset(
    State(service): State<Arc<Service>>,
    _: Admin,
    Asked(asked): Asked<Caller>,
) -> Answer<Done> {
    let file = service.policies.get();
    service.limiter.reset(&file.find(&asked.policy)?.policy, &asked.context.read()?).await?;
    Ok(Json(Done {}))
}

/// Raise what `calendar` and `fixed` limits have used, after Redis has lost its data
///
/// It needs an `admin` token.
#[utoipa::path(post, path = "/v1/restore", request_body = Restore, responses(
    (status = 200, body = Done, description = "They are restored.")
))]
pub(super) async fn restore(
    State(service): State<Arc<Service>>,
    _: Admin,
    Asked(asked): Asked<Restore>,
) -> Answer<Done> {
    let file = service.policies.get();
    service
        .limiter
        .restore(&file.find(&asked.policy)?.policy, &asked.context.read()?, asked.used.0)
        .await?;
    Ok(Json(Done {}))
}

/// This comes before the check, so that a mistake charges nothing.
fn hold(written: &str) -> Result<Duration, Problem> {
    let hold = text::duration(written).ok().filter(|hold| *hold <= LONGEST_HOLD);
    hold.ok_or_else(|| {
        Problem::new(
            Cause::Invalid,
            "`hold` is not valid: use a duration up to \"7d\", such as \"10m\"",
        )
    })
}

fn check_ticket(service: &Service, ticket: &Ticket, is_extension: bool) -> Result<(), Problem> {
    ticket
        .policy()
        .map_or(Ok(()), |policy| service.policies.get().check_ticket(&policy, is_extension))
}
