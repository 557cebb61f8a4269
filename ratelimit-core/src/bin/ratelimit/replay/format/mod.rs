//! The formats of logs. Each fills a row with the wanted columns of a line.

mod csv;
mod json;
mod pattern;
mod table;
mod w3c;

use std::io;
use std::ops::Range;

use memchr::memmem;

pub(super) use self::pattern::Pattern;
pub(super) use self::table::Format;
use super::lines::{Line, Lines};
use super::row::{Found, Row};

pub(super) struct Parser<'a> {
    /// The first is the time.
    columns: &'a [String],
    syntax: Syntax<'a>,
    /// Only the first line that does not fit is worth trying other formats on.
    has_advised: bool,
}

enum Syntax<'a> {
    /// It has which variable each column is, and room for the spans of them all.
    Pattern(&'a Pattern, Vec<Option<usize>>, Vec<Range<usize>>),
    W3c(w3c::Parser),
    Json,
    Csv(Box<csv::Parser<'a>>),
}

impl<'a> Parser<'a> {
    pub(super) fn new(format: Format, pattern: Option<&'a Pattern>, columns: &'a [String]) -> Self {
        let syntax = match (pattern, format) {
            (Some(pattern), _) => {
                let places =
                    columns.iter().map(|column| pattern.names().position(|name| name == column));
                Syntax::Pattern(pattern, places.collect(), Vec::new())
            }
            (_, Format::W3c) => Syntax::W3c(w3c::Parser::default()),
            (_, Format::Csv) => Syntax::Csv(Box::new(csv::Parser::new(columns))),
            _ => Syntax::Json,
        };
        Self { columns, syntax, has_advised: false }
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
        let in_docker = json::in_docker(line);
        let inner = in_docker.as_deref().map_or(line, str::as_bytes).trim_ascii();
        Ok(match &mut self.syntax {
            Syntax::Pattern(pattern, places, spans) => {
                if !pattern.split(inner, spans) {
                    let is_first = !std::mem::replace(&mut self.has_advised, true);
                    return Ok(Found::Unusable(if is_first {
                        advice(inner)
                    } else {
                        String::new()
                    }));
                }
                for (column, place) in places.iter().enumerate() {
                    place.inspect(|place| row.set_unescaped(column, &inner[spans[*place].clone()]));
                }
                Found::Row
            }
            Syntax::W3c(parser) => parser.read(inner, self.columns, row),
            Syntax::Json => {
                json::read(inner, self.columns, row).map_or_else(Found::Unusable, |()| Found::Row)
            }
            Syntax::Csv(parser) => match parser.start(line, row) {
                Some(found) => found,
                None => parser.finish(lines, row)?,
            },
        })
    }
}

/// Says which format a line has, since it is not the one that was asked for.
fn advice(line: &[u8]) -> String {
    let signs = [
        ("#Software", Format::W3c),
        ("#Version", Format::W3c),
        ("#Fields", Format::W3c),
        ("\"remote_ip\"", Format::Caddy),
        ("\"costs\"", Format::Meter),
        ("{\"", Format::Json),
    ];
    let fits =
        |format: &Format| Pattern::of(*format).is_some_and(|it| it.split(line, &mut Vec::new()));
    let by_sign = signs.into_iter().find(|(sign, _)| memmem::find(line, sign.as_bytes()).is_some());
    match table::LINES.map(|(format, _)| format).into_iter().find(fits).or(by_sign.map(|(_, format)| format)) {
        Some(format) => format!("it looks like another format: add --format {}", format!("{format:?}").to_lowercase()),
        None => "it does not fit the format: it is cut short or is no request, or it needs --log-format or --format csv".into(),
    }
}
