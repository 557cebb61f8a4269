//! One line of the shared overrides, or of their history.

use std::time::SystemTime;

use super::error::Error;
use crate::fleet::SharedOverride;
use crate::random::random;
use crate::store::redis::lists::Line;
use crate::time::{Micros, since_epoch, system_time};

/// The longest entry in bytes. Every process reads all of them at each change.
const LONGEST: usize = 4096;
/// What the name of a note starts with in a line.
const NOTE: &str = "note.";

/// A shared override or a past change to one, with notes that mean nothing to a service.
#[derive(Clone, Debug)]
pub struct Entry(pub(super) Line);

impl Entry {
    /// Makes an entry with a new id, which ends at `until` by [the store's clock](super::Fleet::now).
    ///
    /// # Errors
    ///
    /// If the services would skip it, or it is over 4,096 bytes.
    pub fn new(
        settings: &SharedOverride,
        until: SystemTime,
        notes: &[(&str, String)],
    ) -> Result<Self, Error> {
        settings.check()?;
        let line = line(settings.fields(), since_epoch(until), notes);
        if line.to_string().len() > LONGEST {
            return Err(Error::invalid(format!(
                "the entry is over {LONGEST} bytes: shorten its reason or its values"
            )));
        }
        Ok(Self(line))
    }

    /// Its id, of letters and digits.
    #[must_use]
    pub fn id(&self) -> &str {
        &self.0.id
    }

    /// When it leaves its list.
    #[must_use]
    pub fn until(&self) -> SystemTime {
        system_time(self.0.ends_at)
    }

    /// The note with this name.
    #[must_use]
    pub fn note(&self, name: &str) -> Option<&str> {
        let found = self.0.fields.iter().find(|(key, _)| key.strip_prefix(NOTE) == Some(name));
        found.map(|(_, value)| &**value)
    }

    /// What it sets, and for whom.
    ///
    /// # Errors
    ///
    /// If it has a field that this build does not know.
    pub fn settings(&self) -> Result<SharedOverride, Error> {
        SharedOverride::read(&self.0).map_err(Error::invalid)
    }

    /// Returns a line of the history, with the same settings and these notes.
    pub(super) fn change(&self, ends_at: Micros, notes: &[(&str, String)]) -> Line {
        let settings = self.0.fields.iter().filter(|(name, _)| !name.starts_with(NOTE));
        line(settings.cloned().collect(), ends_at, notes)
    }
}

fn line(mut fields: Vec<(String, String)>, ends_at: Micros, notes: &[(&str, String)]) -> Line {
    fields.extend(notes.iter().map(|(name, value)| ([NOTE, name].concat(), value.clone())));
    Line { id: format!("{:012x}", random() >> 16), ends_at, fields }
}

impl SharedOverride {
    /// Checks it as a service will.
    ///
    /// # Errors
    ///
    /// With the first thing that is wrong with it.
    pub fn check(&self) -> Result<(), Error> {
        self.to_override().and_then(|entry| entry.check()).map_err(Error::invalid)
    }

    fn fields(&self) -> Vec<(String, String)> {
        let mut fields = vec![("policy".into(), self.policy.clone())];
        fields.extend(self.mode.clone().map(|mode| ("mode".into(), mode)));
        for (prefix, list) in
            [("when", &self.when), ("number", &self.numbers), ("burst", &self.bursts)]
        {
            fields.extend(
                list.iter().map(|(name, value)| (format!("{prefix}.{name}"), value.clone())),
            );
        }
        fields
    }
}
