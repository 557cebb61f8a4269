//! Keeps the newest credentials at hand, so that no connection has to wait for their source.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::credentials::{CredentialSource, Secret};

/// The pause before a source is asked again, or a refused login is repeated.
pub(super) const SHORTEST_PAUSE: Duration = Duration::from_secs(1);

/// The source's last good answer, or else its last failure. It is `None` until the first of either.
type Newest = Option<Result<Secret, String>>;

pub(super) struct Rotation {
    pub(super) source: CredentialSource,
    /// The task that asks the source starts on first use, and ends when this is dropped.
    newest: OnceLock<watch::Receiver<Newest>>,
    refused: Arc<Notify>,
    /// What a server last accepted.
    pub(super) accepted: Mutex<Option<Secret>>,
}

impl Rotation {
    pub(super) fn new(source: CredentialSource) -> Self {
        Self {
            source,
            newest: OnceLock::new(),
            refused: Arc::default(),
            accepted: Mutex::default(),
        }
    }

    /// Returns the newest secret. It waits only if the source has never answered.
    pub(super) async fn current(&self, longest: Duration) -> Result<Secret, String> {
        let mut newest = self.subscribe();
        drop(timeout(longest, newest.wait_for(Option::is_some)).await);
        let answer = newest.borrow().clone();
        answer.unwrap_or_else(|| Err(format!("{} has not answered yet", self.source.name())))
    }

    /// Asks the source ahead of time, and returns a secret other than the refused one if it has any.
    pub(super) async fn replacement(&self, refused: &Secret, longest: Duration) -> Option<Secret> {
        let mut newest = self.subscribe();
        if other_than(&newest.borrow_and_update(), refused).is_none() {
            self.refused.notify_one();
            drop(timeout(longest, newest.changed()).await);
        }
        other_than(&newest.borrow(), refused)
    }

    /// Waits until the newest secret is not `used`, and returns it.
    pub(super) async fn successor(&self, used: &Secret) -> Option<Secret> {
        let mut newest = self.subscribe();
        let found = newest.wait_for(|newest| other_than(newest, used).is_some()).await.ok()?;
        other_than(&found, used)
    }

    fn subscribe(&self) -> watch::Receiver<Newest> {
        let start = || {
            let (sender, receiver) = watch::channel(None);
            tokio::spawn(refresh(self.source.clone(), sender, Arc::clone(&self.refused)));
            receiver
        };
        self.newest.get_or_init(start).clone()
    }
}

fn other_than(newest: &Newest, secret: &Secret) -> Option<Secret> {
    newest.as_ref()?.as_ref().ok().filter(|newest| *newest != secret).cloned()
}

async fn refresh(source: CredentialSource, newest: watch::Sender<Newest>, refused: Arc<Notify>) {
    let (mut is_failing, mut heed_refusal_at) = (false, Instant::now());
    loop {
        let answer = source.fetch().await;
        let mut pause = SHORTEST_PAUSE;
        match &answer {
            Ok(credentials) => {
                pause = pause.max(credentials.refresh_after());
                if is_failing {
                    tracing::info!("{} for Redis works again", source.name());
                }
            }
            Err(cause) if !is_failing => crate::log::warning!(
                cause,
                "cannot refresh the credentials for Redis: any earlier ones stay in use"
            ),
            Err(_) => {}
        }
        is_failing = answer.is_err();
        newest.send_modify(|newest| {
            if !(is_failing && matches!(newest, Some(Ok(_)))) {
                *newest = Some(answer.map(|credentials| credentials.secret));
            }
        });
        tokio::select! {
            () = newest.closed() => return,
            () = sleep(pause) => {}
            () = async { sleep_until(heed_refusal_at).await; refused.notified().await } => {
                heed_refusal_at = Instant::now() + SHORTEST_PAUSE;
            }
        }
    }
}
