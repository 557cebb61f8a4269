//! Organisations, their users and their runner groups. The credentials are stand-ins.

use std::collections::HashMap;
use std::sync::Mutex;

use ratelimit_core::rate_limited;
use serde::Serialize;
use uuid::Uuid;

use super::error::ApiError;
use super::policies;

const DEFAULT_RUNS_PER_HOUR: u32 = 2;

#[derive(Clone, Copy, Debug, Serialize)]
pub(super) struct User {
    pub(super) name: &'static str,
    pub(super) org: &'static str,
    pub(super) is_admin: bool,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct RunnerGroup {
    pub(super) id: u64,
    pub(super) org: &'static str,
}

#[derive(Debug)]
pub(super) struct Directory {
    /// With their passwords.
    users: [(User, &'static str); 2],
    /// With their tokens.
    runner_groups: [(RunnerGroup, &'static str); 3],
    sessions: Mutex<HashMap<String, User>>,
    runs_per_hour: Mutex<HashMap<&'static str, u32>>,
}

impl Default for Directory {
    fn default() -> Self {
        Self {
            users: [
                (User { name: "ada", org: "acme", is_admin: true }, "ada-password"),
                (User { name: "grace", org: "initech", is_admin: false }, "grace-password"),
            ],
            runner_groups: [
                (RunnerGroup { id: 1, org: "acme" }, "acme-linux"),
                (RunnerGroup { id: 2, org: "acme" }, "acme-macos"),
                (RunnerGroup { id: 3, org: "initech" }, "initech-linux"),
            ],
            sessions: Mutex::default(),
            runs_per_hour: Mutex::new(
                ["acme", "initech"].map(|org| (org, DEFAULT_RUNS_PER_HOUR)).into(),
            ),
        }
    }
}

impl Directory {
    /// Opens a session, and gives its token.
    pub(super) async fn log_in(&self, account: &str, password: &str) -> Result<String, ApiError> {
        // One spelling for each account, or `Ada` and `ada` would be two budgets for guesses.
        let user = self.verify(&account.trim().to_lowercase(), password).await?;
        let token = Uuid::new_v4().to_string();
        self.sessions.lock().unwrap().insert(token.clone(), user);
        Ok(token)
    }

    /// An unknown account is counted like any other, so that a denial does not show which exist.
    #[rate_limited(policy = policies::LOGIN_FAILURES, context(account = account))]
    async fn verify(&self, account: &str, password: &str) -> Result<User, ApiError> {
        let found =
            self.users.iter().find(|(user, known)| user.name == account && *known == password);
        found.map(|(user, _)| *user).ok_or(ApiError::Unauthorized)
    }

    pub(super) fn session(&self, token: &str) -> Option<User> {
        self.sessions.lock().unwrap().get(token).copied()
    }

    pub(super) fn runner_group(&self, token: &str) -> Option<RunnerGroup> {
        self.runner_groups.iter().find(|(_, known)| *known == token).map(|(group, _)| *group)
    }

    pub(super) fn runs_per_hour(&self, org: &str) -> Result<u32, ApiError> {
        self.runs_per_hour
            .lock()
            .unwrap()
            .get(org)
            .copied()
            .ok_or(ApiError::NotFound("organisation"))
    }

    pub(super) fn set_runs_per_hour(&self, org: &str, rate: u32) -> Result<(), ApiError> {
        let mut rates = self.runs_per_hour.lock().unwrap();
        *rates.get_mut(org).ok_or(ApiError::NotFound("organisation"))? = rate;
        Ok(())
    }
}
