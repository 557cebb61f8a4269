//! JSON lines. Only the wanted values are taken out, and no tree is built.

use std::borrow::Cow;
use std::fmt;

use serde::de::{Error, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use crate::replay::row::Row;
use crate::replay::words::{decode, excerpt};

pub(super) fn read(line: &[u8], columns: &[String], row: &mut Row) -> Result<(), String> {
    let line = str::from_utf8(line).map_or_else(|_| decode(line, r"\\x").into(), Cow::Borrowed);
    // What syslog and the like put before a line has no brace.
    let start = line.find('{').ok_or("it is not a JSON object: give one object on each line")?;
    let mut json = serde_json::Deserializer::from_str(&line[start..]);
    let outcome = json.deserialize_map(Object { columns, row, path: "" }).and_then(|()| json.end());
    outcome.map_err(|error| {
        if error.is_eof() {
            return "it is cut short, or its object goes on in the next line".into();
        }
        let text = error.to_string();
        let cause = excerpt(text.split(" at line ").next().unwrap_or_default());
        format!("its JSON cannot be used at column {}: {cause}", error.column())
    })
}

/// Returns the line inside one of Docker's `json-file` driver, if this is one.
pub(super) fn in_docker(line: &[u8]) -> Option<String> {
    #[derive(Deserialize)]
    struct Entry {
        log: String,
        #[serde(rename = "stream")]
        _stream: serde::de::IgnoredAny,
    }
    serde_json::from_slice::<Entry>(Some(line).filter(|line| line.starts_with(b"{\"log\""))?)
        .ok()
        .map(|entry| entry.log)
}

/// A string, which is copied only if it has escapes.
#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

struct Object<'a> {
    columns: &'a [String],
    row: &'a mut Row,
    /// The keys that lead to this object, each followed by a dot.
    path: &'a str,
}

impl<'de> Visitor<'de> for Object<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        let Self { columns, row, path } = self;
        while let Some((Text(key), value)) = map.next_entry::<Text<'_>, &RawValue>()? {
            let (value, mut inner) = (value.get(), None);
            for (column, name) in columns.iter().enumerate() {
                match after(name, path, &key) {
                    Some("") if value.starts_with(['{', '[']) => {
                        // Caddy writes each header as a list of its lines.
                        let lines = serde_json::from_str::<Vec<String>>(value);
                        let lines = lines.map_err(|_| {
                            Error::custom(format!("`{name}` is not text or a number"))
                        })?;
                        row.set(column, lines.join(",").as_bytes());
                    }
                    Some("") if value.starts_with('"') => {
                        // Half of a surrogate pair is no text, so it stays as it is written.
                        let text = serde_json::from_str(value).unwrap_or(Text(value.into()));
                        row.set(column, text.0.as_bytes());
                    }
                    Some("") => {
                        row.set(column, if value == "null" { b"" } else { value.as_bytes() });
                    }
                    Some(_) => inner = Some(&name[..=path.len() + key.len()]),
                    None => {}
                }
            }
            if let Some(path) = inner.filter(|_| value.starts_with('{')) {
                let mut json = serde_json::Deserializer::from_str(value);
                json.deserialize_map(Object { columns, row, path }).map_err(Error::custom)?;
            }
        }
        Ok(())
    }
}

/// Returns the rest of a column's name from its dot on, if the name leads to this key.
fn after<'a>(name: &'a str, path: &str, key: &str) -> Option<&'a str> {
    let (start, rest) = name.split_at_checked(path.len() + key.len())?;
    // Few names end or go on here, which is the quickest to find out.
    let is_step = rest.is_empty() || rest.starts_with('.');
    (is_step && start.ends_with(key) && start.starts_with(path)).then_some(rest)
}
