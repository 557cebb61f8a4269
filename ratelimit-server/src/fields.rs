//! Gathers the fields of a request into a context, within the limits on their number and size.

use std::borrow::Cow;

use ratelimit_core::RateContext;

use crate::problem::{Cause, Problem, quoted};

const MAX_FIELDS: usize = 64;
/// This keeps a ticket, which holds its context, well within the limit on a body.
const MAX_BYTES: usize = 16 << 10;

/// A value of `None` is absent.
#[derive(Default)]
pub(crate) struct Fields<'a> {
    fields: Vec<(Cow<'a, str>, Option<Cow<'a, str>>)>,
    bytes: usize,
}

impl<'a> Fields<'a> {
    /// A field may be given again, but only with the same value.
    pub(crate) fn add(
        &mut self,
        name: Cow<'a, str>,
        value: Option<Cow<'a, str>>,
    ) -> Result<(), Problem> {
        match self.fields.iter().find(|(other, _)| *other == name) {
            Some((_, first)) if *first == value => return Ok(()),
            Some(_) => {
                let detail = format!(
                    "the field {} has two values: send one, and drop any that the client sent",
                    quoted(&name)
                );
                return Err(Problem::new(Cause::Field, detail));
            }
            None => {}
        }
        self.bytes += name.len() + value.as_deref().map_or(0, str::len);
        if self.fields.len() == MAX_FIELDS || self.bytes > MAX_BYTES {
            let detail = format!(
                "a context is limited to {MAX_FIELDS} fields and {MAX_BYTES} bytes: send only what limits use"
            );
            return Err(Problem::new(Cause::Size, detail));
        }
        self.fields.push((name, value));
        Ok(())
    }

    /// Adds what a gateway has sent, which is any bytes. Gateways send an empty value for one that they lack.
    pub(crate) fn add_bytes(&mut self, name: Cow<'a, str>, value: &'a [u8]) -> Result<(), Problem> {
        match value.trim_ascii() {
            [] => Ok(()),
            value => self.add(name, Some(text(value))),
        }
    }

    /// Returns `base` with these fields laid over it.
    pub(crate) fn over(&self, base: RateContext) -> RateContext {
        self.fields.iter().fold(base, |context, (name, value)| context.with(name, value))
    }
}

/// Returns any bytes as text. What is not UTF-8 is escaped, so that two such callers stay two.
pub(crate) fn text(bytes: &[u8]) -> Cow<'_, str> {
    str::from_utf8(bytes).map_or_else(|_| bytes.escape_ascii().to_string().into(), Cow::Borrowed)
}
