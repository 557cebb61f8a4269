//! Middleware that authenticates. Each adds who is calling to the context in one line.

use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::Response;
use ratelimit_core::RateContext;

use super::App;
use super::error::ApiError;
use crate::bearer_token;

type Outcome = Result<Response, ApiError>;

pub(super) async fn user(State(app): State<App>, mut request: Request, next: Next) -> Outcome {
    let user = identify(&mut request, |token| app.directory.session(token))?;
    Ok(RateContext::new().user(user.name).scope(next.run(request)).await)
}

pub(super) async fn runner_group(
    State(app): State<App>,
    mut request: Request,
    next: Next,
) -> Outcome {
    let group = identify(&mut request, |token| app.directory.runner_group(token))?;
    Ok(RateContext::new().with("runner_group", group.id).scope(next.run(request)).await)
}

pub(super) async fn runner(State(app): State<App>, mut request: Request, next: Next) -> Outcome {
    let runner = identify(&mut request, |token| app.queue.runner(token))?;
    let context = RateContext::new().with("runner", runner.id).with("run", runner.run);
    Ok(context.scope(next.run(request)).await)
}

/// Finds the owner of the request's token, and leaves it in the request for the handler.
fn identify<T: Copy + Send + Sync + 'static>(
    request: &mut Request,
    find: impl FnOnce(&str) -> Option<T>,
) -> Result<T, ApiError> {
    let caller = bearer_token(request.headers()).and_then(find).ok_or(ApiError::Unauthorized)?;
    request.extensions_mut().insert(caller);
    Ok(caller)
}
