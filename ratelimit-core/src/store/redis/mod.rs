//! Counters in Redis.
//!
//! | Part | Its job |
//! |---|---|
//! | `store` | sends requests, and clears up the `doubt` of a check that is `unanswered` at its deadline |
//! | `session` | keeps up what is owed to Redis: `settlements`, in a `lane` or `owed`, with their `tally`, and the `leases` of slots |
//! | `format` | names keys and lays values out |
//! | `script` | holds the Lua that decides requests, and their encoding |
//! | `lists` | reads and edits what a fleet shares beside its counters |
//! | `client` | gets requests to the right server, and knows nothing of limits |

pub(crate) mod client;
mod doubt;
pub(crate) mod format;
mod guarded;
mod lane;
mod leases;
pub(crate) mod lists;
mod owed;
pub(crate) mod script;
mod session;
mod settings;
mod settlements;
mod store;
mod tally;
mod unanswered;

pub use self::client::Topology;
pub use self::client::credentials::Credentials;
pub(crate) use self::settings::RedisSettings;
pub(crate) use self::store::RedisStore;
