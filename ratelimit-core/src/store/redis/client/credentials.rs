//! Credentials that change, and where they come from.

use std::fmt;
use std::io::Read;
use std::panic::AssertUnwindSafe;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::runtime::Handle;

/// How long a source may take to answer.
const FETCH_TIMEOUT: Duration = Duration::from_secs(10);
/// A source is asked at least this often.
const LONGEST_USE: Duration = Duration::from_secs(60);
const MAX_FILE_BYTES: usize = 64 * 1024;

/// A login for Redis, as a [provider](crate::LimiterBuilder::credentials) returns it. Needs the
/// `redis` feature.
///
/// ```
/// use std::time::Duration;
///
/// let credentials = ratelimit_core::Credentials::new("a token")
///     .user("limiter")
///     .expires_in(Duration::from_secs(900));
/// assert!(!format!("{credentials:?}").contains("a token"));
/// ```
#[derive(Clone)]
#[must_use]
pub struct Credentials {
    pub(super) secret: Secret,
    lifetime: Duration,
}

/// What is sent to log in.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct Secret {
    pub(super) user: Option<String>,
    pub(super) password: String,
}

impl Credentials {
    /// A password or token for the URL's user, or for `default` if the URL names none.
    pub fn new(password: impl Into<String>) -> Self {
        Self { secret: Secret { user: None, password: password.into() }, lifetime: Duration::MAX }
    }

    /// Logs in as this user, in place of the URL's.
    pub fn user(mut self, name: impl Into<String>) -> Self {
        self.secret.user = Some(name.into());
        self
    }

    /// Says how much longer the token is good for. The provider is asked again after half of that,
    /// or after a minute if that is sooner.
    pub fn expires_in(self, lifetime: Duration) -> Self {
        Self { lifetime, ..self }
    }

    /// Returns how soon the source is to be asked again.
    pub(super) fn refresh_after(&self) -> Duration {
        LONGEST_USE.min(self.lifetime / 2)
    }
}

/// Leaves out the password.
impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Credentials").field("user", &self.secret.user).finish_non_exhaustive()
    }
}

type Provider = Box<dyn Fn() -> BoxFuture<'static, Result<Credentials, String>> + Send + Sync>;

#[derive(Clone)]
pub(crate) enum CredentialSource {
    File(PathBuf),
    /// The wrapper keeps the builder unwind-safe. `fetch` catches a provider's panic.
    Provider(Arc<AssertUnwindSafe<Provider>>),
}

impl CredentialSource {
    pub(crate) fn provider<F, E>(provider: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Credentials, E>> + Send + 'static,
        E: fmt::Display,
    {
        Self::Provider(Arc::new(AssertUnwindSafe(Box::new(move || {
            let answer = provider();
            Box::pin(async move { answer.await.map_err(|error| format!("{error:#}")) })
        }))))
    }

    /// Asks on a thread for blocking work, so that a source that blocks delays no call to Redis.
    pub(super) async fn fetch(&self) -> Result<Credentials, String> {
        let source = self.clone();
        let fetching = tokio::task::spawn_blocking(move || match source {
            // A file may change at any time, so it is read as often as is allowed.
            Self::File(path) => read_password(&path)
                .map(|password| Credentials::new(password).expires_in(Duration::ZERO)),
            Self::Provider(provider) => Handle::current()
                .block_on(tokio::time::timeout(FETCH_TIMEOUT, (provider.0)()))
                .unwrap_or_else(|_| Err(format!("no answer within {FETCH_TIMEOUT:?}"))),
        });
        let answer = fetching.await.unwrap_or_else(|_| Err("it panicked".into()));
        answer.map_err(|problem| format!("{} failed: {problem}", self.name()))
    }

    pub(crate) fn name(&self) -> &'static str {
        match self {
            Self::File(_) => "the password file",
            Self::Provider(_) => "the credentials provider",
        }
    }
}

/// Reads a file's one line. No error quotes the path, which may be a password given by mistake.
pub(crate) fn read_password(path: &Path) -> Result<String, String> {
    let mut text = String::new();
    std::fs::File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES as u64).read_to_string(&mut text))
        .map_err(|error| format!("cannot read it: {error}: give the path of a text file"))?;
    // Editors on Windows start a file with a byte order mark.
    let password = text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']);
    if password.is_empty() || password.contains('\n') || text.len() == MAX_FILE_BYTES {
        return Err("it must hold only the password, on one line of less than 64 KiB".into());
    }
    Ok(password.into())
}
