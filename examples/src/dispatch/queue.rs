//! Runs, and how they are handed to runners.

use std::collections::{HashMap, VecDeque};
use std::sync::{Mutex, MutexGuard};

use ratelimit_core::{Error, rate_limited};
use serde::Serialize;
use uuid::Uuid;

use super::error::ApiError;
use super::policies;

#[derive(Clone, Debug, Serialize)]
pub(super) struct Run {
    pub(super) id: usize,
    pub(super) org: &'static str,
    pub(super) state: RunState,
    pub(super) step: String,
    pub(super) log: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum RunState {
    Queued,
    Assigned,
    Running,
    Done,
    Cancelled,
}

/// A machine that was started for one run.
#[derive(Clone, Copy, Debug)]
pub(super) struct Runner {
    pub(super) id: u64,
    pub(super) run: usize,
}

#[derive(Debug, Serialize)]
pub(super) struct Assignment {
    run: usize,
    runner_token: String,
}

#[derive(Debug, Default)]
pub(super) struct Queue(Mutex<Tables>);

#[derive(Debug, Default)]
struct Tables {
    /// A run's id is its index.
    runs: Vec<Run>,
    /// The ids of each organisation's queued runs, oldest first.
    waiting: HashMap<&'static str, VecDeque<usize>>,
    /// By token.
    runners: HashMap<String, Runner>,
    runners_started: u64,
}

impl Queue {
    /// Hands out the organisation's oldest run, if it has one and the budget to start it.
    pub(super) async fn poll(
        &self,
        org: &str,
        runs_per_hour: u32,
    ) -> Result<Option<Assignment>, Error> {
        if self.queued(org) == 0 {
            return Ok(None);
        }
        match self.assign(org, runs_per_hour).await {
            // The runner group has done nothing wrong, so it is not told to slow down.
            Err(error) if error.is_limited() => {
                error.handled();
                Ok(None)
            }
            outcome => outcome,
        }
    }

    /// If another poll has taken the last run meanwhile, this one gets its charge back.
    #[rate_limited(
        policy = policies::dispatch_budget(runs_per_hour),
        context(org = org),
        settle = |result| u8::from(matches!(result, Ok(Some(_)))),
    )]
    async fn assign(&self, org: &str, runs_per_hour: u32) -> Result<Option<Assignment>, Error> {
        let mut tables = self.tables();
        let Some(run) = tables.waiting.get_mut(org).and_then(VecDeque::pop_front) else {
            return Ok(None);
        };
        tables.runs[run].state = RunState::Assigned;
        tables.runners_started += 1;
        let (runner, runner_token) =
            (Runner { id: tables.runners_started, run }, Uuid::new_v4().to_string());
        tables.runners.insert(runner_token.clone(), runner);
        Ok(Some(Assignment { run, runner_token }))
    }

    pub(super) fn enqueue(&self, org: &'static str) -> Run {
        let mut tables = self.tables();
        let id = tables.runs.len();
        let run = Run { id, org, state: RunState::Queued, step: String::new(), log: String::new() };
        tables.runs.push(run.clone());
        tables.waiting.entry(org).or_default().push_back(id);
        run
    }

    pub(super) fn queued(&self, org: &str) -> usize {
        self.tables().waiting.get(org).map_or(0, VecDeque::len)
    }

    pub(super) fn run(&self, id: usize) -> Option<Run> {
        self.tables().runs.get(id).cloned()
    }

    pub(super) fn runner(&self, token: &str) -> Option<Runner> {
        self.tables().runners.get(token).copied()
    }

    /// Changes a runner's run, if it is in one of the `allowed` states.
    pub(super) fn update(
        &self,
        runner: Runner,
        allowed: &[RunState],
        change: impl FnOnce(&mut Run),
    ) -> Result<(), ApiError> {
        let run = &mut self.tables().runs[runner.run];
        allowed.contains(&run.state).then(|| change(run)).ok_or(ApiError::Conflict)
    }

    /// Forgets a runner. A run that it leaves unfinished goes back to the head of the queue.
    pub(super) fn deregister(&self, runner: Runner) {
        let Tables { runs, waiting, runners, .. } = &mut *self.tables();
        let was_known = runners.extract_if(|_, other| other.id == runner.id).count() > 0;
        let run = &mut runs[runner.run];
        if was_known && matches!(run.state, RunState::Assigned | RunState::Running) {
            run.state = RunState::Queued;
            waiting.entry(run.org).or_default().push_front(run.id);
        }
    }

    fn tables(&self) -> MutexGuard<'_, Tables> {
        self.0.lock().unwrap()
    }
}
