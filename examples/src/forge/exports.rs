//! The expensive work, and the only file that knows its limits.

use std::str::FromStr;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use ratelimit_core::{Limiter, Policy, RateContext, Usage, policy, rate_limited};
use serde::{Deserialize, Serialize};

use super::error::AppError;

/// A static, and not options of the attribute, so that the page can ask what is left of it.
static EXPORT: Policy = policy!(
    name = "export",
    window = "5m",
    per_project = 10,
    per_client_id = 5,
    per_namespace = 50
);

#[derive(Debug, Default)]
pub(super) struct Exports {
    completed: AtomicU64,
}

#[derive(Debug, Serialize, async_graphql::SimpleObject)]
pub(super) struct Export {
    pub(super) id: u64,
    pub(super) project: String,
}

impl Exports {
    #[rate_limited(policy = EXPORT, context(project = project.path(), namespace = project.root()))]
    pub(super) async fn export_project(&self, project: &Project) -> Result<Export, AppError> {
        let id = self.completed.fetch_add(1, Relaxed) + 1; // a real one would build an archive
        Ok(Export { id, project: project.path() })
    }

    pub(super) fn completed(&self) -> u64 {
        self.completed.load(Relaxed)
    }
}

/// Where the current caller stands with exports of this project. Asking costs nothing.
pub(super) async fn usage(project: &Project) -> Result<Usage, AppError> {
    let context = RateContext::current().project(project.path()).namespace(project.root());
    Ok(Limiter::current()?.peek(&EXPORT, &context).await?)
}

/// Any project exists. A real service would look it up and authorise the caller, then use its id.
#[derive(Debug, Deserialize)]
pub(super) struct Project {
    namespace: String,
    #[serde(rename = "project")]
    name: String,
}

impl Project {
    pub(super) fn path(&self) -> String {
        format!("{}/{}", self.namespace, self.name)
    }

    /// Namespaces nest, and the outermost is the tenant.
    fn root(&self) -> &str {
        self.namespace.split_once('/').map_or(&self.namespace, |(root, _)| root)
    }
}

impl FromStr for Project {
    type Err = String;

    fn from_str(path: &str) -> Result<Self, String> {
        match path.rsplit_once('/') {
            Some((namespace, name)) if !namespace.is_empty() && !name.is_empty() => {
                Ok(Self { namespace: namespace.into(), name: name.into() })
            }
            _ => Err(format!("{path:?} is not a project's path: write it like acme/site")),
        }
    }
}
