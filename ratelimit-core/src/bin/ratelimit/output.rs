//! Writes an answer for a person or a script, with nothing in it that a terminal would act on.

use std::fmt::Write as _;
use std::io::{self, Write};

use jiff::Timestamp;
use ratelimit_core::admin;
use serde_json::Value;
use tabwriter::TabWriter;

use crate::time::{Micros, SECOND};

/// How a command ended, as its exit code.
#[derive(Clone, Copy, Debug)]
pub(super) enum Exit {
    Fine = 0,
    /// The caller is blocked, or the check found a problem.
    Found = 1,
    /// The arguments or variables are wrong. clap uses this code too.
    Misused = 2,
    /// Redis failed, so the answer is missing or partial.
    Failed = 3,
}

/// Why a command has no answer at all.
pub(super) struct Abort(pub(super) Exit, pub(super) String);

impl Abort {
    pub(super) fn misused(problem: impl std::fmt::Display) -> Self {
        Self(Exit::Misused, problem.to_string())
    }

    pub(super) fn failed(problem: impl std::fmt::Display) -> Self {
        Self(Exit::Failed, problem.to_string())
    }
}

impl From<admin::Error> for Abort {
    fn from(error: admin::Error) -> Self {
        if error.is_unavailable() { Self::failed(error) } else { Self::misused(error) }
    }
}

/// A command's answer, in both forms.
#[derive(Debug)]
pub(super) struct Output {
    /// Tabs divide the columns of a table.
    text: String,
    pub(super) json: Value,
    /// Lines for stderr.
    pub(super) errors: Vec<String>,
    pub(super) exit: Exit,
}

impl Output {
    pub(super) fn new(json: Value, exit: Exit) -> Self {
        Self { text: String::new(), json, errors: Vec::new(), exit }
    }

    pub(super) fn paragraph(&mut self, lines: impl IntoIterator<Item: AsRef<str>>) {
        if !self.text.is_empty() {
            self.text.push('\n');
        }
        for line in lines {
            self.text.extend([&harmless(line.as_ref(), char::escape_debug), "\n"]);
        }
    }

    pub(super) fn print(self, as_json: bool) -> Result<Exit, Abort> {
        let exit = self.exit;
        self.show(as_json).map(|_| exit)
    }

    /// Prints it, and returns whether anybody is still reading.
    pub(super) fn show(self, as_json: bool) -> Result<bool, Abort> {
        let text =
            if as_json { harmless(&self.json.to_string(), json_escape) + "\n" } else { self.text };
        let mut table = TabWriter::new(io::stdout().lock());
        let written = table.write_all(text.as_bytes()).and_then(|()| table.flush());
        self.errors.iter().for_each(|error| print_error(error));
        match written {
            // A reader such as `head` has all that it wants.
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
                Err(Abort::failed(format!("cannot write the answer: {error}")))
            }
            written => Ok(written.is_ok()),
        }
    }
}

pub(super) fn print_error(message: &str) {
    // If stderr is closed there is nobody to tell, and `eprintln!` would panic.
    _ = writeln!(io::stderr(), "ratelimit: {}", harmless(message, char::escape_debug));
}

/// Such as `1 counter` or `2 counters`.
pub(super) fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// Returns a time in UTC, rounded up to a second so that whoever waits until then is not early.
pub(super) fn moment(time: Micros) -> String {
    let second = i64::try_from(time.div_ceil(SECOND)).unwrap_or(i64::MAX);
    Timestamp::from_second(second).unwrap_or(Timestamp::MAX).to_string()
}

/// Quotes any value that could pass for something else, or that a terminal would act on.
pub(super) fn quoted(text: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "_-.:/@+".contains(c);
    if !text.is_empty() && text.chars().all(is_plain) { text.into() } else { format!("{text:?}") }
}

/// Escapes every character but a tab that is not printable, such as controls and direction marks.
fn harmless<E: std::fmt::Display>(text: &str, escape: fn(char) -> E) -> String {
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_ascii_graphic() || c == '\t' || c.escape_debug().len() == 1 {
            safe.push(c);
        } else {
            _ = write!(safe, "{}", escape(c));
        }
    }
    safe
}

fn json_escape(c: char) -> String {
    c.encode_utf16(&mut [0; 2])
        .iter()
        .fold(String::new(), |text, unit| format!("{text}\\u{unit:04x}"))
}
