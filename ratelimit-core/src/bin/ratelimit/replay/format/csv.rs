//! CSV with a header. It is fed line by line, so that a stray quote cannot swallow the file.

use std::io;

use csv_core::{ReadRecordResult, Reader, ReaderBuilder, Terminator};

use crate::replay::lines::{LONGEST, Line, Lines};
use crate::replay::row::{Found, Row};
use crate::replay::words::quote;

const DELIMITERS: [u8; 4] = *b",;\t|";
/// The most lines that one record may take.
const MOST_LINES: usize = 100;
/// The header is looked for in this many lines, not counting blank ones.
const MOST_TITLES: usize = 100;

pub(in crate::replay) struct Parser<'a> {
    columns: &'a [String],
    header: Option<Header>,
    titles: usize,
    record: Record,
}

struct Header {
    /// Where in a record each wanted column is.
    places: Vec<Option<usize>>,
    length: usize,
}

impl<'a> Parser<'a> {
    pub(super) fn new(columns: &'a [String]) -> Self {
        Self { columns, header: None, titles: 0, record: Record::new(b',') }
    }

    /// Reads the first line of a record. It returns `None` if the line ends inside quotes.
    pub(super) fn start(&mut self, line: &[u8], row: &mut Row) -> Option<Found> {
        if self.header.is_none() {
            return Some(self.find_header(line));
        }
        self.record.clear();
        self.record.add(line).then(|| self.fill(row))
    }

    /// Reads the further lines of a record.
    pub(super) fn finish(&mut self, lines: &mut Lines, row: &mut Row) -> io::Result<Found> {
        for _ in 1..MOST_LINES {
            match lines.next()? {
                Line::Text(line) if self.record.add(line) => return Ok(self.fill(row)),
                Line::Text(_) if self.record.length <= LONGEST => {}
                Line::End => {
                    lines.number -= 1;
                    break;
                }
                _ => break,
            }
        }
        Ok(Found::Unusable("it opens a quote that is not closed".into()))
    }

    /// Takes the line as the header if some delimiter gives it the time's column.
    fn find_header(&mut self, line: &[u8]) -> Found {
        // Excel's hint at the delimiter.
        if line.starts_with(b"sep=") {
            return Found::Blank;
        }
        self.titles += 1;
        if self.titles > MOST_TITLES {
            return Found::Unusable(String::new());
        }
        for delimiter in DELIMITERS {
            let mut record = Record::new(delimiter);
            record.add(line);
            let place = |name: &String| {
                let (name, all) = (name.as_bytes(), 0..record.fields);
                let exact = all.clone().find(|at| record.get(*at) == name);
                exact.or_else(|| all.clone().find(|at| record.get(*at).eq_ignore_ascii_case(name)))
            };
            let places: Vec<_> = self.columns.iter().map(place).collect();
            if places[0].is_some() {
                (self.header, self.record) =
                    (Some(Header { places, length: record.used() }), record);
                return Found::Blank;
            }
        }
        Found::Unusable(format!(
            "{} is not a header with the column `{}`: name the time's column with --time",
            quote(line),
            self.columns[0]
        ))
    }

    fn fill(&self, row: &mut Row) -> Found {
        let (Some(header), used @ 1..) = (&self.header, self.record.used()) else {
            return Found::Blank;
        };
        if self.record.fields < header.length || used > header.length {
            let (fields, wanted) = (self.record.fields, header.length);
            return Found::Unusable(format!(
                "the header has {wanted} columns, and it has {fields}"
            ));
        }
        for (column, place) in header.places.iter().enumerate() {
            if let Some(place) = *place {
                row.set(column, self.record.get(place));
            }
        }
        Found::Row
    }
}

/// The fields of one record, end to end.
struct Record {
    reader: Reader,
    bytes: Vec<u8>,
    ends: Vec<usize>,
    length: usize,
    fields: usize,
}

impl Record {
    fn new(delimiter: u8) -> Self {
        let reader =
            ReaderBuilder::new().delimiter(delimiter).terminator(Terminator::Any(b'\n')).build();
        Self { reader, bytes: vec![0; 256], ends: vec![0; 16], length: 0, fields: 0 }
    }

    fn clear(&mut self) {
        self.reader.reset();
        (self.length, self.fields) = (0, 0);
    }

    /// Adds a line, and returns whether the record is whole.
    fn add(&mut self, line: &[u8]) -> bool {
        for mut input in [line, b"\n"] {
            while !input.is_empty() {
                let (bytes, ends) = (&mut self.bytes[self.length..], &mut self.ends[self.fields..]);
                let (result, read, length, fields) = self.reader.read_record(input, bytes, ends);
                input = &input[read..];
                self.length += length;
                self.fields += fields;
                match result {
                    ReadRecordResult::Record | ReadRecordResult::End => return true,
                    ReadRecordResult::OutputFull => self.bytes.resize(2 * self.bytes.len(), 0),
                    ReadRecordResult::OutputEndsFull => self.ends.resize(2 * self.ends.len(), 0),
                    ReadRecordResult::InputEmpty => {}
                }
            }
        }
        false
    }

    fn get(&self, field: usize) -> &[u8] {
        let start = field.checked_sub(1).map_or(0, |before| self.ends[before]);
        self.bytes[start..self.ends[field]].trim_ascii()
    }

    /// Returns how many fields it has, without the empty ones at its end.
    fn used(&self) -> usize {
        (0..self.fields).rfind(|field| !self.get(*field).is_empty()).map_or(0, |last| last + 1)
    }
}
