//! Who is calling, and on what.

mod field;
mod fields;
mod scope;
#[cfg(feature = "serde")]
mod serde;
mod slot;
mod value;

use std::fmt;

use self::field::Place;
pub(crate) use self::field::{Builtin, Field};
use self::fields::{Fields, NO_FIELDS};
pub use self::scope::Scoped;
pub(crate) use self::slot::{Content, Slot};
pub use self::value::{FieldValue, Value};

/// The fields that limits are counted by: who is calling, and on what.
///
/// A context is immutable and cheap to clone. Each entry point builds one and runs its work in
/// [`scope`](Self::scope), where every rate-limited function reads it.
///
/// A field that was never set is an error for a limit that needs it. One set to `None` is
/// deliberately absent, and drops the limits on it.
///
/// ```
/// # use ratelimit_core::RateContext;
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() {
/// let request = RateContext::new().user("ada").with("org", 7);
/// let project = RateContext::new().project("acme/site");
///
/// let seen = request.scope(project.scope(async { RateContext::current() })).await;
/// assert_eq!(seen.get("user").as_deref(), Some("ada"));
/// assert_eq!(seen.get("project").as_deref(), Some("acme/site"));
/// # }
/// ```
#[derive(Default)]
#[must_use = "a context does nothing until it is given to `scope`, `attach` or a limiter"]
pub struct RateContext(Option<Box<Fields>>);

impl RateContext {
    /// A context with no fields.
    #[inline]
    pub const fn new() -> Self {
        Self(None)
    }

    /// Sets the user. Pass `None` for a caller known to be anonymous.
    #[inline]
    pub fn user(self, user: impl FieldValue) -> Self {
        self.with_builtin(Builtin::User, &user)
    }

    /// Sets the project.
    #[inline]
    pub fn project(self, project: impl FieldValue) -> Self {
        self.with_builtin(Builtin::Project, &project)
    }

    /// Sets the root namespace: the tenant.
    #[inline]
    pub fn namespace(self, namespace: impl FieldValue) -> Self {
        self.with_builtin(Builtin::Namespace, &namespace)
    }

    /// Sets the caller's address. IPv4-mapped addresses are IPv4, and IPv6 is grouped by /64.
    #[inline]
    pub fn ip(self, address: impl FieldValue) -> Self {
        self.with_builtin(Builtin::Ip, &address)
    }

    /// Sets the client, which is otherwise the user, or without one the address.
    #[inline]
    pub fn client_id(self, client_id: impl FieldValue) -> Self {
        self.with_builtin(Builtin::ClientId, &client_id)
    }

    /// Sets any field by name, one of the above or the application's own.
    #[inline]
    pub fn with(mut self, field: impl AsRef<str>, value: impl FieldValue) -> Self {
        let field = field.as_ref();
        if let Some(builtin) = Builtin::named(field) {
            return self.with_builtin(builtin, &value);
        }
        self.write().set_extra(field.to_value(), value.to_value().into_text());
        self
    }

    /// The text that `field` was set to, or `None` if it is unset or absent.
    #[must_use]
    pub fn get(&self, field: &str) -> Option<String> {
        self.value(&Field::new(field)).text().map(Into::into)
    }

    /// What a limit on `field` counts by, which for `client_id` may come from other fields.
    #[inline]
    pub(crate) fn slot(&self, field: &Field) -> &Slot {
        match &field.place {
            Place::Builtin(builtin) => &self.read().builtin[self.source(*builtin) as usize],
            Place::Extra(name) => self.read().extra(name).map_or(&Slot::UNSET, |value| &value.slot),
        }
    }

    /// The whole text behind a [`slot`](Self::slot) that holds a digest.
    #[cfg(feature = "redis")]
    pub(crate) fn long_text(&self, field: &Field) -> Option<&str> {
        let name = match &field.place {
            Place::Builtin(builtin) => &self.source(*builtin).name().to_value(),
            Place::Extra(name) => name,
        };
        self.read().extra(name)?.long.as_deref()
    }

    /// Every field that is set, by name, in order.
    pub(crate) fn fields(&self) -> Vec<(String, Value)> {
        let builtin = Builtin::ALL.map(|builtin| builtin.name().to_owned());
        let extra = self.read().extra.iter().filter_map(|(name, _)| name.text().map(Into::into));
        let mut names: Vec<String> = builtin.into_iter().chain(extra).collect();
        names.sort();
        names.dedup();
        let fields = names.into_iter().map(|name| {
            let value = self.value(&Field::new(&name));
            (name, value)
        });
        fields.filter(|(_, value)| value.slot.is_set()).collect()
    }

    /// This context with the fields of `top` laid over it.
    pub(crate) fn under(&self, top: &Self) -> Self {
        let mut merged = self.clone();
        merged.write().cover_with(top.read());
        merged
    }

    #[inline]
    fn source(&self, field: Builtin) -> Builtin {
        let slot = |field| &self.read().builtin[field as usize];
        if field != Builtin::ClientId || slot(field).is_set() {
            field
        } else if slot(Builtin::User).is_set() && !slot(Builtin::User).is_absent() {
            Builtin::User
        } else {
            Builtin::Ip
        }
    }

    fn value(&self, field: &Field) -> Value {
        let stored = self.read().extra(&field.name().to_value());
        match field.builtin().map(|builtin| self.read().builtin[builtin as usize]) {
            Some(slot) if !matches!(slot.content(), Content::Digest(_)) => Value::short(slot),
            _ => stored.cloned().unwrap_or(Value::short(Slot::UNSET)),
        }
    }

    #[inline(always)]
    fn with_builtin(mut self, field: Builtin, value: &impl FieldValue) -> Self {
        let fields = self.write();
        let Value { slot, long } = value.to_value();
        fields.builtin[field as usize] = slot;
        if long.is_some() || slot.is_address() != (field == Builtin::Ip) {
            fields.convert(field, long);
        }
        self
    }

    #[inline]
    fn read(&self) -> &Fields {
        self.0.as_deref().unwrap_or(&NO_FIELDS)
    }

    #[inline]
    fn write(&mut self) -> &mut Fields {
        match &mut self.0 {
            Some(fields) => fields,
            none => none.insert(Fields::boxed()),
        }
    }
}

impl Clone for RateContext {
    fn clone(&self) -> Self {
        Self(self.0.as_deref().map(|fields| {
            let mut copy = Fields::boxed();
            copy.builtin = fields.builtin;
            copy.extra.extend_from_slice(&fields.extra);
            copy
        }))
    }
}

impl Drop for RateContext {
    #[inline]
    fn drop(&mut self) {
        if let Some(fields) = self.0.take() {
            fields.recycle();
        }
    }
}

impl PartialEq for RateContext {
    fn eq(&self, other: &Self) -> bool {
        self.fields() == other.fields()
    }
}

impl Eq for RateContext {}

impl fmt::Debug for RateContext {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.fields()).finish()
    }
}
