//! Counters in Redis.
//!
//! | Part | Its job |
//! |---|---|
//! | `store` | turns plans into requests |
//! | `session` | keeps up what is owed to Redis: `settlements`, and the `leases` of slots |
//! | `format` | names keys and lays values out |
//! | `script` | holds the Lua that decides requests, and their encoding |
//! | `lists` | reads and edits what a fleet shares beside its counters |
//! | `client` | gets requests to the right server, and knows nothing of limits |

pub(crate) mod client;
pub(crate) mod format;
mod leases;
pub(crate) mod lists;
pub(crate) mod script;
mod session;
mod settings;
mod settlements;
mod store;

pub use self::client::Topology;
pub use self::client::credentials::Credentials;
pub(crate) use self::settings::RedisSettings;
pub(crate) use self::store::RedisStore;
