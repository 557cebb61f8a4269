//! The W3C's extended format, whose `#Fields` line names the columns of the lines after it.

use crate::replay::row::{Found, Row};

#[derive(Default)]
pub(in crate::replay) struct Parser {
    fields: Vec<Vec<u8>>,
}

impl Parser {
    pub(super) fn read(&mut self, line: &[u8], columns: &[String], row: &mut Row) -> Found {
        if let Some(directive) = line.strip_prefix(b"#") {
            if let Some(fields) = directive.strip_prefix(b"Fields:") {
                self.fields = words(fields).map(Into::into).collect();
            }
            return Found::Blank;
        }
        let values: Vec<_> = words(line).collect();
        if values.len() != self.fields.len() {
            let (fields, values) = (self.fields.len(), values.len());
            return Found::Unusable(format!(
                "a #Fields line before it names {fields} columns, and it has {values}"
            ));
        }
        let value = |name: &str| {
            let is_it = |field: &Vec<u8>| field.eq_ignore_ascii_case(name.as_bytes());
            self.fields.iter().position(is_it).map(|at| values[at])
        };
        for (column, name) in columns.iter().enumerate() {
            match value(name) {
                Some(time) if name == "time" => {
                    let date = value("date").unwrap_or_default();
                    row.set(column, &[date, b"T", time, b"Z"].concat());
                }
                // IIS and CloudFront each have their way to write the spaces in a list.
                Some(list) if name.contains("forwarded") => {
                    let list = String::from_utf8_lossy(list).replace('+', " ").replace("%20", " ");
                    row.set(column, list.as_bytes());
                }
                Some(value) => row.set(column, value),
                None => {}
            }
        }
        Found::Row
    }
}

fn words(line: &[u8]) -> impl Iterator<Item = &[u8]> {
    line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty())
}
