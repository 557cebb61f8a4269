//! The values that are wanted from one line, whatever its format.

use std::ops::Range;

/// What a format found at the next line.
pub(super) enum Found {
    /// The row has been filled.
    Row,
    Blank,
    /// Says why the line cannot be used.
    Unusable(String),
    End,
}

/// Has a value for each wanted column, and keeps its memory from line to line.
pub(super) struct Row {
    bytes: Vec<u8>,
    values: Vec<Range<usize>>,
    /// Whether any line so far has had each column, even with no value.
    pub(super) seen: Vec<bool>,
}

impl Row {
    pub(super) fn new(columns: usize) -> Self {
        Self { bytes: Vec::new(), values: vec![0..0; columns], seen: vec![false; columns] }
    }

    pub(super) fn clear(&mut self) {
        self.bytes.clear();
        self.values.fill(0..0);
    }

    pub(super) fn set(&mut self, column: usize, value: &[u8]) {
        self.values[column] = self.bytes.len()..self.bytes.len() + value.len();
        self.bytes.extend_from_slice(value);
        self.seen[column] = true;
    }

    /// Returns `None` for a value that is missing or empty.
    pub(super) fn get(&self, column: usize) -> Option<&[u8]> {
        Some(&self.bytes[self.values[column].clone()]).filter(|value| !value.is_empty())
    }
}
