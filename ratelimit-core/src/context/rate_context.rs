//! The fields of one call.

use std::fmt;

use super::field::{Builtin, Place};
use super::fields::{Fields, NO_FIELDS};
use super::packed::{Content, PackedValue};
use super::value::{FieldValue, Value};

/// The most fields of the application's own in a context. They are searched one by one.
pub(super) const MAX_FIELDS: usize = 256;

/// The fields that limits are counted by: who is calling, and on what.
///
/// A context is immutable and cheap to clone. Each entry point builds one and runs its work in
/// [`scope`](Self::scope), where every rate-limited function reads it.
///
/// A field that was never set is an error for a limit that needs it. One set to `None` is
/// deliberately absent, and drops the limits on it. A context holds up to 256 fields of your own, and
/// with more every call in it is an error.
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

    /// Sets the caller's address. IPv4-mapped and NAT64 addresses are IPv4, and IPv6 is grouped by /64.
    ///
    /// Text may have a port, brackets or a zone, which are no part of the caller.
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
        self.set_extra(field.to_value(), value.to_value().into_text());
        self
    }

    /// The text that `field` was set to, or `None` if it is unset or absent.
    #[must_use]
    pub fn get(&self, field: &str) -> Option<String> {
        self.value(field).text().map(Into::into)
    }

    /// Returns the value that this context itself has for `field`.
    #[inline(always)]
    pub(super) fn own(&self, place: &Place) -> &PackedValue {
        match place {
            Place::Builtin(builtin) => &self.read().builtin[*builtin as usize],
            Place::Extra(name) => {
                self.extra(name).map_or(&PackedValue::UNSET, |value| &value.packed)
            }
        }
    }

    /// Returns every field that is set, in order of name.
    pub(crate) fn fields(&self) -> Vec<(String, Value)> {
        let builtin = Builtin::ALL.map(|builtin| builtin.name().to_owned());
        let extra = self.read().extra.iter().filter_map(|(name, _)| name.text().map(Into::into));
        let mut names: Vec<String> = builtin.into_iter().chain(extra).collect();
        names.sort();
        names.dedup();
        let fields = names.into_iter().map(|name| {
            let value = self.value(&name);
            (name, value)
        });
        fields.filter(|(_, value)| value.packed.is_set()).collect()
    }

    /// Returns how many fields it has besides the built-in ones, or more than it may if some are lost.
    #[inline]
    pub(super) fn size(&self) -> usize {
        if self.read().is_overfull { MAX_FIELDS + 1 } else { self.read().extra.len() }
    }

    /// Returns what is wrong if it was given too many fields, and so lacks some.
    pub(crate) fn check_size(&self) -> Result<(), String> {
        if self.read().is_overfull {
            return Err(format!(
                "the context has more than {MAX_FIELDS} fields of your own: set only those that limits use"
            ));
        }
        Ok(())
    }

    /// Sets each field that `top` has.
    pub(crate) fn cover_with(&mut self, top: &Self) {
        let Some(top) = &top.0 else { return };
        for (value, top) in self.write().builtin.iter_mut().zip(&top.builtin) {
            if top.is_set() {
                *value = *top;
            }
        }
        self.write().is_overfull |= top.is_overfull;
        for (name, value) in &top.extra {
            self.set_extra(name.clone(), value.clone());
        }
    }

    fn value(&self, field: &str) -> Value {
        match Builtin::named(field).map(|builtin| self.read().builtin[builtin as usize]) {
            Some(packed) if !matches!(packed.content(), Content::Digest(_)) => Value::short(packed),
            _ => {
                let stored = self.extra(&field.to_value().packed);
                stored.cloned().unwrap_or(Value::short(PackedValue::UNSET))
            }
        }
    }

    #[inline(always)]
    fn with_builtin(mut self, field: Builtin, value: &impl FieldValue) -> Self {
        let Value { packed, long } = value.to_value();
        let packed = if field == Builtin::Ip { packed.canonical() } else { packed };
        self.write().builtin[field as usize] = packed;
        if long.is_some() || packed.is_address() != (field == Builtin::Ip) {
            self.convert_builtin(field, long);
        }
        self
    }

    /// Gives a built-in field that was just set the form that it is kept in.
    fn convert_builtin(&mut self, field: Builtin, long: Option<std::sync::Arc<str>>) {
        let value = Value { packed: self.read().builtin[field as usize], long };
        let value = if field == Builtin::Ip { value.into_address() } else { value.into_text() };
        self.write().builtin[field as usize] = value.packed;
        if value.long.is_some() {
            self.set_extra(field.name().to_value(), value);
        }
    }

    #[inline]
    pub(super) fn read(&self) -> &Fields {
        self.0.as_deref().unwrap_or(&NO_FIELDS)
    }

    #[inline]
    pub(super) fn write(&mut self) -> &mut Fields {
        match &mut self.0 {
            Some(fields) => fields,
            none => none.insert(Fields::boxed()),
        }
    }

    fn extra(&self, name: &PackedValue) -> Option<&Value> {
        self.read().extra.iter().find(|(other, _)| other.packed == *name).map(|(_, value)| value)
    }

    fn set_extra(&mut self, name: Value, value: Value) {
        let Fields { extra, is_overfull, .. } = self.write();
        let is_own = |name: &Value| name.text().is_none_or(|name| Builtin::named(&name).is_none());
        if let Some((_, old)) = extra.iter_mut().find(|(other, _)| other.packed == name.packed) {
            *old = value;
        } else if extra.len() < MAX_FIELDS
            || !is_own(&name)
            || (!*is_overfull && extra.iter().filter(|(name, _)| is_own(name)).count() < MAX_FIELDS)
        {
            extra.push((name, value));
        } else {
            *is_overfull = true;
        }
    }
}

impl Clone for RateContext {
    fn clone(&self) -> Self {
        Self(self.0.as_ref().map(|fields| {
            let mut copy = Fields::boxed();
            (copy.builtin, copy.is_overfull) = (fields.builtin, fields.is_overfull);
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
