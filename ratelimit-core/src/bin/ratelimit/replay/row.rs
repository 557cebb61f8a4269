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

    /// Sets a value that has escapes as nginx and Apache write them, such as `\xC3` and `\"`.
    pub(super) fn set_unescaped(&mut self, column: usize, mut value: &[u8]) {
        (self.values[column].start, self.seen[column]) = (self.bytes.len(), true);
        while let Some(at) = memchr::memchr(b'\\', value) {
            let digits = value.get(at + 2..at + 4).and_then(|digits| str::from_utf8(digits).ok());
            let (byte, length) =
                match (value.get(at + 1), digits.and_then(|it| u8::from_str_radix(it, 16).ok())) {
                    (Some(b'x'), Some(byte)) => (byte, 4),
                    (Some(byte @ (b'"' | b'\\')), _) => (*byte, 2),
                    _ => (b'\\', 1),
                };
            self.bytes.extend(value[..at].iter().chain([&byte]));
            value = &value[at + length..];
        }
        self.bytes.extend_from_slice(value);
        self.values[column].end = self.bytes.len();
    }

    /// Returns `None` for a value that is missing or empty, or is what logs write for none.
    pub(super) fn get(&self, column: usize) -> Option<&[u8]> {
        Some(&self.bytes[self.values[column].clone()])
            .filter(|value| !matches!(*value, b"" | b"-" | b"\"\""))
    }

    pub(super) fn is_dash(&self, column: usize) -> bool {
        self.bytes[self.values[column].clone()] == *b"-"
    }
}
