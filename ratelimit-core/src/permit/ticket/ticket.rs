//! A handed call as text.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use sha2::{Digest, Sha256};

use super::handed::Handed;
use super::wire::{Reader, Writer};
use crate::{ConfigError, Policy};

/// It ends with the version of the format.
const PREFIX: &str = "rl1.";
const CHECKSUM_SIZE: usize = 8;

/// An admitted call that any process may finish, from [`Permit::hand_over`](crate::Permit::hand_over).
///
/// It is text of letters, digits and `._-`, for a job's payload. It holds the call's context, and whoever
/// can write one can change counters, so never take one from a client.
///
/// ```
/// # use std::time::Duration;
/// # use ratelimit_core::{Limiter, RateContext, Ticket, policy};
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), ratelimit_core::Error> {
/// let batch = policy!(name = "batch", per_user = fixed(1_000, "forever", name = "credits", cost = 400));
/// let (limiter, ada) = (Limiter::memory(), RateContext::new().user("ada"));
/// let payload = limiter.check(&batch, &ada).await?.hand_over(Duration::from_secs(3600)).await?.to_string();
///
/// let ticket: Ticket = payload.parse()?;
/// limiter.settle(&ticket, [("credits", 150)]).await?;
/// limiter.settle(&ticket, [("credits", 999)]).await?;
///
/// assert_eq!(limiter.peek(&batch, &ada).await?.remaining(), Some(850));
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Ticket {
    text: Arc<str>,
    /// This is `None` for a call that a disabled limiter let run.
    pub(crate) handed: Option<Arc<Handed>>,
}

impl Ticket {
    pub(in crate::permit) fn new(handed: Option<Arc<Handed>>) -> Self {
        let mut writer = Writer::default();
        if let Some(handed) = &handed {
            handed.write(&mut writer);
        }
        let checksum = Sha256::digest(&writer.0);
        let text = URL_SAFE_NO_PAD.encode(&writer.raw(&checksum[..CHECKSUM_SIZE]).0);
        Self { text: [PREFIX, &text].concat().into(), handed }
    }

    /// The policy as it applied to the call, or `None` if a disabled limiter let that run.
    #[must_use]
    pub fn policy(&self) -> Option<Policy> {
        self.handed.as_ref().map(|handed| Policy::from_call(handed.call.clone()))
    }
}

impl FromStr for Ticket {
    type Err = ConfigError;

    fn from_str(text: &str) -> Result<Self, ConfigError> {
        let (text, error) = (text.trim(), |problem: &str| ConfigError::new("ticket", problem));
        let encoded = text.strip_prefix(PREFIX).ok_or_else(|| {
            let remedy = "give the text of a `Ticket`, or upgrade if a later release wrote it";
            error(&format!("it does not start with `{PREFIX}`: {remedy}"))
        })?;
        let damaged =
            || error("it has been cut or altered: pass on the whole of its text, unchanged");
        let bytes = URL_SAFE_NO_PAD.decode(encoded).map_err(|_| damaged())?;
        let (contents, checksum) = bytes.split_last_chunk::<CHECKSUM_SIZE>().ok_or_else(damaged)?;
        if !Sha256::digest(contents).starts_with(checksum) {
            return Err(damaged());
        }
        let reader = &mut Reader(contents);
        let handed = (!contents.is_empty())
            .then(|| Handed::read(reader).filter(|_| reader.0.is_empty()).ok_or_else(damaged));
        Ok(Self { text: text.into(), handed: handed.transpose()?.map(Arc::new) })
    }
}

impl fmt::Display for Ticket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

/// Leaves out the text, with which the call can be settled.
impl fmt::Debug for Ticket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let policy = self.handed.as_ref().map(|handed| &handed.call.definition.name);
        f.debug_struct("Ticket").field("policy", &policy).finish_non_exhaustive()
    }
}

/// Tickets of one call are equal, though a later one has its extensions in its text.
impl PartialEq for Ticket {
    fn eq(&self, other: &Self) -> bool {
        let id = |ticket: &Self| ticket.handed.as_ref().map(|handed| handed.id);
        id(self) == id(other)
    }
}

impl Eq for Ticket {}

/// Its text. Needs the `serde` feature.
#[cfg(feature = "serde")]
impl serde::Serialize for Ticket {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.text)
    }
}

#[cfg(feature = "serde")]
impl<'de> serde::Deserialize<'de> for Ticket {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}
