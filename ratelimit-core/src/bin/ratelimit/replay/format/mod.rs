//! The formats of logs. Each fills a row with the wanted columns of a line.

mod access;
mod csv;
mod json;

use std::io;

pub(super) use self::access::COLUMNS as ACCESS_COLUMNS;
use super::arguments::Format;
use super::lines::{Line, Lines};
use super::row::{Found, Row};

pub(super) enum Parser<'a> {
    Access(access::Parser),
    Json(&'a [String]),
    Csv(Box<csv::Parser<'a>>),
}

impl<'a> Parser<'a> {
    /// The first of `columns` is the time.
    pub(super) fn new(format: Format, columns: &'a [String]) -> Self {
        match format {
            Format::Access => Self::Access(access::Parser::new(columns)),
            Format::Json => Self::Json(columns),
            Format::Csv => Self::Csv(Box::new(csv::Parser::new(columns))),
        }
    }

    /// Reads one line, or as many as one record of CSV takes.
    pub(super) fn next(&mut self, lines: &mut Lines, row: &mut Row) -> io::Result<Found> {
        row.clear();
        let line = match lines.next()? {
            Line::End => return Ok(Found::End),
            Line::Unreadable(cause) => return Ok(Found::Unusable(cause.into())),
            Line::Text(line) if line.trim_ascii().is_empty() => return Ok(Found::Blank),
            Line::Text(line) => line,
        };
        let outcome = match self {
            Self::Access(parser) => parser.read(line.trim_ascii(), row).map_err(Into::into),
            Self::Json(columns) => json::read(line, columns, row),
            Self::Csv(parser) => {
                return match parser.start(line, row) {
                    Some(found) => Ok(found),
                    None => parser.finish(lines, row),
                };
            }
        };
        Ok(outcome.map_or_else(Found::Unusable, |()| Found::Row))
    }
}
