//! Reads lines by the text of an nginx `log_format`.

use std::net::IpAddr;
use std::ops::Range;

use memchr::{memchr, memchr2, memrchr};
use ratelimit_core::admin::text;

use super::table::{Format, LINES};

/// What syslog and the like put before a line is no longer than this, and nor is a user's name.
const LONGEST_PREFIX: usize = 512;

#[derive(Clone, Debug)]
pub(in crate::replay) struct Pattern(Vec<Variable>);

#[derive(Clone, Debug)]
struct Variable {
    /// This is empty, but for the first variable of each part of a format.
    before: Vec<u8>,
    name: String,
    shape: Shape,
    /// How many spaces its value has, which matters if a space ends it.
    inner_spaces: usize,
    after: Vec<u8>,
}

/// What is known of a variable's value, which tells a line from what is before it.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Shape {
    Address,
    Ident,
    /// A client chooses it, and it may hold spaces and brackets.
    User,
    Time,
    Status,
    Any,
}

impl Pattern {
    pub(in crate::replay) fn of(format: Format) -> Option<Self> {
        let (_, parts) = LINES.iter().find(|(other, _)| *other == format)?;
        Some(Self(parts.iter().flat_map(|part| variables(part)).collect()))
    }

    /// Reads the text, or the whole directive as it is pasted from nginx's configuration.
    pub(in crate::replay) fn parse(text: &str) -> Result<Self, &'static str> {
        let is_pasted =
            text.trim_start().starts_with("log_format") || text.trim_start().starts_with('\'');
        let text: String =
            if is_pasted { text.split('\'').skip(1).step_by(2).collect() } else { text.into() };
        let variables = variables(text.replace("\\t", "\t").replace("\\\"", "\"").trim());
        if variables.is_empty() {
            return Err("it has no $variable: put it in single quotes, or the shell replaces them");
        }
        Ok(Self(variables))
    }

    pub(in crate::replay) fn names(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|variable| &*variable.name)
    }

    /// Finds where each variable's value is in a line, and returns whether the line has this format.
    ///
    /// The line proper starts at the first word from which the format fits, with an address where it has one.
    pub(super) fn split(&self, line: &[u8], spans: &mut Vec<Range<usize>>) -> bool {
        spans.resize(self.0.len(), 0..0);
        let later =
            (1..line.len().min(LONGEST_PREFIX)).filter(|at| b" :\t".contains(&line[at - 1]));
        let mut starts = std::iter::once(0).chain(later);
        starts.any(|start| self.fit(0, line, start, spans, true).is_some())
            || self.fit(0, line, 0, spans, false).is_some()
    }

    fn fit(
        &self,
        first: usize,
        line: &[u8],
        mut at: usize,
        spans: &mut [Range<usize>],
        needs_address: bool,
    ) -> Option<()> {
        for (index, variable) in self.0.iter().enumerate().skip(first) {
            let Some(start) = skip(&variable.before, line, at) else {
                spans[index..].fill(0..0);
                return (index > 0).then_some(());
            };
            let mut end = variable.end(line, start)?;
            if variable.shape == Shape::User {
                while skip(&variable.after, line, end)
                    .and_then(|rest| self.fit(index + 1, line, rest, spans, needs_address))
                    .is_none()
                {
                    end = variable.end(line, end + 1).filter(|end| end - start < LONGEST_PREFIX)?;
                }
                spans[index] = start..end;
                return Some(());
            }
            spans[index] = start..end;
            at = skip(&variable.after, line, end)
                .filter(|_| variable.may_be(&line[start..end], needs_address))?;
        }
        Some(())
    }
}

impl Variable {
    /// Returns where a value that goes on at `at` ends.
    #[inline(always)]
    fn end(&self, line: &[u8], mut at: usize) -> Option<usize> {
        let until = self.after.first().copied().unwrap_or(b' ');
        if until == b'"' {
            loop {
                at += memchr2(b'"', b'\\', line.get(at..)?)?;
                if line[at] == b'"' {
                    return Some(at);
                }
                at += 2;
            }
        }
        let rest = line.get(at..).filter(|rest| !rest.is_empty() || until != b' ')?;
        if until == b':' && self.shape == Shape::Address {
            // IPv6 has colons of its own, so the port follows the last one before any other separator.
            let is_separator =
                |byte: &u8| !byte.is_ascii_alphanumeric() && !b":.[]%-".contains(byte);
            return Some(at + memrchr(b':', rest.split(is_separator).next()?)?);
        } else if until != b' ' {
            return Some(at + memchr(until, rest)?);
        }
        let (mut spaces, mut length) = (self.inner_spaces, 1);
        while let Some(more) = rest[length..].iter().position(|byte| *byte == b' ') {
            length += more + 1;
            // A space after a comma is inside a list.
            if rest[length - 2] != b',' {
                let Some(fewer) = spaces.checked_sub(1) else { return Some(at + length - 1) };
                spaces = fewer;
            }
        }
        Some(line.len())
    }

    fn may_be(&self, value: &[u8], needs_address: bool) -> bool {
        match self.shape {
            Shape::Address if needs_address => starts_with_address(value),
            Shape::Ident => !value.iter().any(|byte| matches!(byte, b'.' | b':' | b'|')),
            Shape::Time => {
                value.len() >= 10 && value[0].is_ascii_digit() && memchr(b'[', value).is_none()
            }
            Shape::Status => {
                value.len() <= 3 && value.iter().all(|byte| byte.is_ascii_digit() || *byte == b'-')
            }
            _ => true,
        }
    }
}

fn starts_with_address(list: &[u8]) -> bool {
    // Nearly all are plainly IPv4.
    if list.len() >= "1.2.3.4".len() && list.iter().all(|byte| matches!(byte, b'0'..=b'9' | b'.')) {
        return true;
    }
    let first = &list[..memchr(b',', list).unwrap_or(list.len())];
    match str::from_utf8(first).ok().and_then(text::address) {
        // A line number from `grep -n` and an IPv6 address make another, which is seldom one in use.
        Some(IpAddr::V6(address)) => {
            matches!(address.segments(), [0 | 0x2000..0x4000 | 0xfc00.., ..] | [0x64, 0xff9b, ..])
        }
        address => address.is_some(),
    }
}

/// Returns what follows `literal` at this place. Any number of spaces stands for one.
#[inline(always)]
fn skip(literal: &[u8], line: &[u8], mut at: usize) -> Option<usize> {
    for byte in literal {
        if line.get(at) != Some(byte) {
            return None;
        }
        at += 1;
        while line.get(at) == Some(&b' ') && *byte == b' ' {
            at += 1;
        }
    }
    Some(at)
}

fn variables(text: &str) -> Vec<Variable> {
    let literal = |text: &str| {
        let mut bytes = text.as_bytes().to_vec();
        bytes.dedup_by(|next, last| [*next, *last] == *b"  ");
        bytes
    };
    let (mut pieces, mut variables) = (text.split('$'), Vec::<Variable>::new());
    let mut before = literal(pieces.next().unwrap_or_default());
    for piece in pieces {
        let length =
            piece.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(piece.len());
        let braced = piece.strip_prefix('{').and_then(|rest| rest.split_once('}'));
        let (name, after) = braced.unwrap_or(piece.split_at(length));
        let shape = match name {
            "remote_addr" => Shape::Address,
            "ident" => Shape::Ident,
            "remote_user" => Shape::User,
            "time_local" | "time_iso8601" | "msec" => Shape::Time,
            "status" => Shape::Status,
            _ => Shape::Any,
        };
        let inner_spaces = match name {
            "time_local" => 1,
            "request" => 2,
            "http_user_agent" if after.is_empty() => usize::MAX,
            _ => 0,
        };
        match variables.last_mut().filter(|last| last.after.is_empty()) {
            // Nothing divides `$uri$is_args$args`, so the first has all of it.
            Some(last) => last.after = literal(after),
            None => variables.push(Variable {
                before: std::mem::take(&mut before),
                name: name.into(),
                shape,
                inner_spaces,
                after: literal(after),
            }),
        }
    }
    variables
}
