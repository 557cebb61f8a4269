//! Fills rows from the lines of one log that a pattern describes.

use std::ops::Range;

use super::pattern::Pattern;
use crate::replay::addresses::address;
use crate::replay::row::Row;

pub(super) struct Parser<'a> {
    pattern: &'a Pattern,
    /// Which of the pattern's variables each column is.
    places: Vec<Option<usize>>,
    spans: Vec<Range<usize>>,
    /// Whether it is from `grep -n`. One line cannot always tell, since `2500:` may start an IPv6 address.
    is_numbered: bool,
}

impl<'a> Parser<'a> {
    pub(super) fn new(pattern: &'a Pattern, columns: &[String]) -> Self {
        let places = columns.iter().map(|column| pattern.names().position(|name| name == column));
        Self { pattern, places: places.collect(), spans: Vec::new(), is_numbered: false }
    }

    /// Returns whether the line fits.
    pub(super) fn read(&mut self, mut line: &[u8], row: &mut Row) -> bool {
        if self.is_numbered {
            line = &line[end_of_number(line).unwrap_or(0)..];
        }
        if !self.pattern.split(line, &mut self.spans) {
            return false;
        }
        let first = &self.spans[0];
        self.is_numbered |= first.start > 0
            && end_of_number(line) == Some(first.start)
            && address(&line[..first.end]).is_none();
        for (column, place) in self.places.iter().enumerate() {
            place.inspect(|place| row.set_unescaped(column, &line[self.spans[*place].clone()]));
        }
        true
    }
}

/// Returns where a line goes on after `12:` or `access.log:12:`.
fn end_of_number(line: &[u8]) -> Option<usize> {
    let mut end = 0;
    line.split_inclusive(|byte| *byte == b':').take(2).find_map(|field| {
        end += field.len();
        let digits = field.strip_suffix(b":").filter(|digits| !digits.is_empty())?;
        digits.iter().all(u8::is_ascii_digit).then_some(end)
    })
}
