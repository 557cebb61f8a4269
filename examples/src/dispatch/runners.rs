//! The handlers for runner groups and runners. None of them mentions a limit.

use axum::extract::State;
use axum::{Extension, Json};
use serde::Serialize;
use serde_json::{Value, json};

use super::App;
use super::directory::RunnerGroup;
use super::error::ApiError;
use super::queue::RunState::{Assigned, Cancelled, Done, Running};
use super::queue::{Assignment, Runner};

type Caller = Extension<Runner>;
type Outcome = Result<(), ApiError>;

#[derive(Serialize)]
#[serde(tag = "status")]
pub(super) enum Work {
    #[serde(rename = "assigned")]
    Assigned(Assignment),
    #[serde(rename = "no work")]
    None,
}

pub(super) async fn poll(
    State(app): State<App>,
    Extension(group): Extension<RunnerGroup>,
) -> Result<Json<Work>, ApiError> {
    let assignment = app.queue.poll(group.org, app.directory.runs_per_hour(group.org)?).await?;
    Ok(Json(assignment.map_or(Work::None, Work::Assigned)))
}

pub(super) async fn heartbeat(
    State(app): State<App>,
    Extension(group): Extension<RunnerGroup>,
) -> Json<Value> {
    Json(json!({ "queued": app.queue.queued(group.org) }))
}

pub(super) async fn ready(Extension(runner): Caller) -> Json<Value> {
    Json(json!({ "run": runner.run }))
}

pub(super) async fn accept(State(app): State<App>, Extension(runner): Caller) -> Outcome {
    app.queue.update(runner, &[Assigned, Running], |run| run.state = Running)
}

pub(super) async fn status(
    State(app): State<App>,
    Extension(runner): Caller,
    step: String,
) -> Outcome {
    app.queue.update(runner, &[Running], |run| run.step = step)
}

pub(super) async fn logs(
    State(app): State<App>,
    Extension(runner): Caller,
    lines: String,
) -> Outcome {
    app.queue.update(runner, &[Running], |run| run.log += &lines)
}

pub(super) async fn done(State(app): State<App>, Extension(runner): Caller) -> Outcome {
    app.queue.update(runner, &[Running, Done], |run| run.state = Done)
}

pub(super) async fn cancel(State(app): State<App>, Extension(runner): Caller) -> Outcome {
    app.queue.update(runner, &[Assigned, Running, Cancelled], |run| run.state = Cancelled)
}

pub(super) async fn deregister(State(app): State<App>, Extension(runner): Caller) {
    app.queue.deregister(runner);
}
