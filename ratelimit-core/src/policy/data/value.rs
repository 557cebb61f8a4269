//! The keys and the values of a table. Each is judged while it is being read, so that its error has its line.

use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};

use crate::grammar::check_field;

/// Reads one of the `known` keys, unless it has been `seen`.
pub(super) struct Key<'a> {
    pub(super) known: &'static [&'static str],
    pub(super) seen: &'a mut Vec<&'static str>,
}

impl<'de> DeserializeSeed<'de> for Key<'_> {
    type Value = &'static str;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Self::Value, D::Error> {
        deserializer.deserialize_str(self)
    }
}

impl Visitor<'_> for Key<'_> {
    type Value = &'static str;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a key")
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Self::Value, E> {
        let Some(key) = self.known.iter().find(|key| **key == text) else {
            let (text, known) = (text.escape_debug(), self.known.join("`, `"));
            return Err(E::custom(format!("unknown key `{text}`: use one of `{known}`")));
        };
        if self.seen.contains(key) {
            return Err(E::custom(format!("`{key}` is given twice: remove one")));
        }
        self.seen.push(key);
        Ok(key)
    }
}

/// A value as text, whatever type it was written as, since a field of a context is text too.
pub(super) enum Written {
    One(String),
    List(Vec<String>),
}

impl Written {
    pub(super) fn text(&self) -> Result<&str, String> {
        match self {
            Self::One(text) => Ok(text.trim()),
            Self::List(_) => Err("it takes one value: remove the brackets".into()),
        }
    }

    pub(super) fn list(self) -> Vec<String> {
        match self {
            Self::One(text) => vec![text.trim().into()],
            Self::List(list) => list,
        }
    }

    /// Returns the field that `"$field"` names with the stand-in `unread`, or else what `parse` makes of it.
    pub(super) fn or_field<T>(
        &self,
        unread: T,
        parse: impl FnOnce(&str) -> Result<T, String>,
    ) -> Result<(Option<String>, T), String> {
        let text = self.text()?;
        match text.strip_prefix('$') {
            Some(field) => check_field(field).map(|()| (Some(field.into()), unread)),
            None => Ok((None, parse(text)?)),
        }
    }
}

/// Gives the value of a key to a function, which says what is wrong with it.
pub(super) struct Value<F>(pub(super) &'static str, pub(super) F);

impl<F: FnOnce(Written) -> Result<(), String>> Value<F> {
    fn take<E: Error>(self, written: Written) -> Result<(), E> {
        self.1(written).map_err(|problem| E::custom(format!("`{}`: {problem}", self.0)))
    }
}

impl<'de, F: FnOnce(Written) -> Result<(), String>> DeserializeSeed<'de> for Value<F> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

/// Defines the methods that take a value of each of these types as its text.
macro_rules! as_text {
    ($($method:ident: $type:ty),+) => {$(
        fn $method<E: Error>(self, value: $type) -> Result<(), E> {
            self.take(Written::One(value.to_string()))
        }
    )+};
}

impl<'de, F: FnOnce(Written) -> Result<(), String>> Visitor<'de> for Value<F> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a value for `{}`: give it one, or leave it out", self.0)
    }

    as_text!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64, visit_str: &str);

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        let mut list = Vec::new();
        let mut push = |item: Written| item.text().map(|text| list.push(text.into()));
        while items
            .next_element_seed(Value::<&mut dyn FnMut(Written) -> _>(self.0, &mut push))?
            .is_some()
        {}
        self.take(Written::List(list))
    }

    /// TOML gives a time as a table with one key of its own.
    fn visit_map<A: MapAccess<'de>>(self, mut table: A) -> Result<(), A::Error> {
        match table.next_key::<String>()? {
            Some(key) if key.ends_with("_datetime") => self.take(Written::One(table.next_value()?)),
            _ => Err(Error::invalid_type(serde::de::Unexpected::Map, &self)),
        }
    }
}
