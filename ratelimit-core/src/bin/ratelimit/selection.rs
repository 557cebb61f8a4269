//! Which counters are those of the caller that the flags name.

use ratelimit_core::RateContext;
use ratelimit_core::admin::{CounterKey, StoredValue};

use super::arguments::Caller;
use super::output::Abort;

#[derive(Debug)]
pub(super) struct Selection {
    pub(super) context: RateContext,
    /// A field can have several values here, since a client is known in three ways.
    values: Vec<(String, StoredValue)>,
    has_global: bool,
}

impl Selection {
    pub(super) fn new(caller: &Caller) -> Result<Self, Abort> {
        let (mut context, mut values) = (RateContext::new(), Vec::new());
        for (name, value) in caller.builtin().chain(caller.fields.clone()) {
            let name = name.as_str();
            if context.get(name).is_some() {
                let message = format!("`{name}` is given twice: name one caller at a time");
                return Err(Abort::misused(message));
            }
            context = context.with(name, &value);
            let alone = RateContext::new().with(name, &value);
            let client = ["user", "ip"].contains(&name).then_some("client_id");
            for field in [name].into_iter().chain(client) {
                values.push((field.into(), StoredValue::of(field, &alone, caller.ipv6_prefix)));
            }
        }
        if values.is_empty() && !caller.global {
            let message = "name a caller, with --user, --ip, --client-id, --project, --namespace, \
                           --field or --global";
            return Err(Abort::misused(message));
        }
        Ok(Self { context, values, has_global: caller.global })
    }

    /// Whether the counter is kept by a value that was named, and by none that differs from one.
    pub(super) fn covers(&self, name: &CounterKey) -> bool {
        let mut is_named = self.has_global && name.limit.is_global();
        for (field, value) in name.fields() {
            if self.values.iter().any(|(named, wanted)| named == field && wanted == value) {
                is_named = true;
            } else if self.is_given(field) {
                return false;
            }
        }
        is_named
    }

    /// An address alone leaves the client open, since any user can call from it.
    fn is_given(&self, field: &str) -> bool {
        self.context.get(field).is_some() || (field == "client_id" && self.is_given("user"))
    }
}
