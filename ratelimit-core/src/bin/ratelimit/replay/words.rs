//! Spells numbers, times and text from a log for a person.

use std::fmt::Write as _;

use jiff::Timestamp;

use crate::time::Micros;

/// The most characters of a log's text that are shown.
const MOST_SHOWN: usize = 80;

/// Sentences on what may be wrong with the result. It keeps the first of each kind.
#[derive(Default)]
pub(super) struct Warnings(Vec<(&'static str, String)>);

impl Warnings {
    pub(super) fn has(&self, kind: &str) -> bool {
        self.0.iter().any(|(other, _)| *other == kind)
    }

    pub(super) fn add(&mut self, kind: &'static str, sentence: impl FnOnce() -> String) {
        if !self.has(kind) {
            self.0.push((kind, sentence()));
        }
    }

    pub(super) fn sentences(self) -> Vec<String> {
        self.0.into_iter().map(|(_, sentence)| sentence).collect()
    }
}

/// Returns the bytes as text, with `escape` and two hex digits for each byte that is not UTF-8.
pub(super) fn decode(bytes: &[u8], escape: &str) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        text.push_str(chunk.valid());
        for byte in chunk.invalid() {
            _ = write!(text, "{escape}{byte:02x}");
        }
    }
    text
}

/// Escapes what is not printable, such as tabs, controls and direction marks.
pub(super) fn printable(text: &str) -> String {
    let mut shown = String::new();
    for c in text.chars() {
        if c.is_ascii_graphic() { shown.push(c) } else { shown.extend(c.escape_debug()) }
    }
    shown
}

/// Returns the printable start of a text from a log.
pub(super) fn excerpt(text: &str) -> String {
    match text.char_indices().nth(MOST_SHOWN) {
        Some((end, _)) => printable(&text[..end]) + "…",
        None => printable(text),
    }
}

pub(super) fn quote(bytes: &[u8]) -> String {
    format!("\"{}\"", excerpt(&decode(&bytes[..bytes.len().min(8 * MOST_SHOWN)], "\\x")))
}

/// Returns a number such as `12,345`.
pub(super) fn grouped(number: u64) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", grouped(number / 1000), number % 1000),
    }
}

/// Returns a count such as `1 caller` or `1,200 callers`.
pub(super) fn counted(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", grouped(number), if number == 1 { "" } else { "s" })
}

/// Returns a share such as `3.12%`. Only none is `0%`, and only all is `100%`.
pub(super) fn percent(part: u64, whole: u64) -> String {
    match u128::from(part) * 10_000 / u128::from(whole.max(1)) {
        0 if part > 0 => "under 0.01%".into(),
        share @ (0 | 10_000) => format!("{}%", share / 100),
        share => format!("{}.{:02}%", share / 100, share % 100),
    }
}

pub(super) fn timestamp(time: Micros) -> Timestamp {
    let time = i64::try_from(time).ok().and_then(|time| Timestamp::from_microsecond(time).ok());
    time.unwrap_or(Timestamp::MAX)
}

/// Returns a time in UTC, such as `2026-03-02 09:30:00`.
pub(super) fn moment(time: Micros) -> String {
    timestamp(time).strftime("%F %T").to_string()
}
