//! The formats of logs. Each fills a row with the wanted columns of a line.

mod csv;
mod json;
mod pattern;
mod table;
mod text;
mod w3c;

use std::io;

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
    /// Whether that line has another format.
    pub(super) is_other_format: bool,
}

enum Syntax<'a> {
    Pattern(text::Parser<'a>),
    W3c(w3c::Parser),
    Json,
    Csv(Box<csv::Parser<'a>>),
}

impl<'a> Parser<'a> {
    pub(super) fn new(format: Format, pattern: Option<&'a Pattern>, columns: &'a [String]) -> Self {
        let syntax = match (pattern, format) {
            (Some(pattern), _) => Syntax::Pattern(text::Parser::new(pattern, columns)),
            (_, Format::W3c) => Syntax::W3c(w3c::Parser::default()),
            (_, Format::Csv) => Syntax::Csv(Box::new(csv::Parser::new(columns))),
            _ => Syntax::Json,
        };
        Self { columns, syntax, has_advised: false, is_other_format: false }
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
            Syntax::Pattern(parser) => {
                if parser.read(inner, row) {
                    Found::Row
                } else if std::mem::replace(&mut self.has_advised, true) {
                    Found::Unusable(String::new())
                } else {
                    let other = other_format(inner);
                    self.is_other_format = other.is_some();
                    Found::Unusable(advice(other))
                }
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

/// Returns the format that a line seems to have, since it is not the one that was asked for.
fn other_format(line: &[u8]) -> Option<Format> {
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
    let by_fit = table::LINES.map(|(format, _)| format).into_iter().find(fits);
    by_fit.or(by_sign.map(|(_, format)| format))
}

fn advice(other: Option<Format>) -> String {
    let Some(other) = other else {
        let remedy = "or it needs --log-format or --format csv";
        return format!("it does not fit the format: it is cut short or is no request, {remedy}");
    };
    format!("it looks like another format: add --format {}", format!("{other:?}").to_lowercase())
}
