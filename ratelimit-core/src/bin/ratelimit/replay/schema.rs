//! Says which columns of a log are wanted, and makes callers' values, costs and a verdict on `--where` of them.

use std::io::Write as _;
use std::net::{IpAddr, Ipv6Addr};

use ratelimit_core::admin::text;

use super::addresses::Addresses;
use super::arguments::Arguments;
use super::format::{Format, Pattern};
use super::row::Row;
use super::source::{Piece, Source};

/// The conditions on one field.
struct Filter {
    source: Source,
    any_of: Vec<Vec<u8>>,
    none_of: Vec<Vec<u8>>,
}

/// Which of the schema's keys a limit counts by, which it counts if it is `distinct`, and which cost it has.
#[derive(Clone, Copy)]
pub(super) struct LimitKeys {
    pub(super) caller: usize,
    pub(super) member: Option<usize>,
    pub(super) cost: usize,
}

pub(super) struct Schema {
    pub(super) pattern: Option<Pattern>,
    /// The time is always the first.
    pub(super) columns: Vec<String>,
    pub(super) time: Source,
    /// How many seconds a request had taken when it was logged.
    pub(super) elapsed: Source,
    /// The column that every request has, which for a meter event is its call.
    pub(super) required: Option<usize>,
    /// The column of a meter event's id.
    pub(super) event: Option<usize>,
    pub(super) addresses: Option<Addresses>,
    /// A key is a combination of fields that some limit uses. A global limit's has none.
    pub(super) keys: Vec<Vec<Source>>,
    /// Each is the sum of these, or 1 if there are none.
    pub(super) costs: Vec<Vec<Source>>,
    pub(super) limits: Vec<LimitKeys>,
    filters: Vec<Filter>,
    ipv6_prefix: u8,
}

/// The columns that have been asked for so far.
struct Columns<'a> {
    arguments: &'a Arguments,
    pattern: Option<&'a Pattern>,
    names: Vec<String>,
}

impl Columns<'_> {
    /// Returns where a field is, if the format has it. `object` is where a meter event keeps such fields.
    fn find(&mut self, field: &str, object: &str) -> Source {
        let Arguments { fields, format, .. } = self.arguments;
        let renamed = fields.iter().rfind(|(other, _)| other == field).map(|(_, key)| &**key);
        let key = renamed.unwrap_or(field);
        let known =
            format.places().iter().find(|(other, _)| *other == key).map(|(_, places)| *places);
        let own = if *format == Format::Meter && !key.contains('.') {
            format!("{object}.{key}")
        } else {
            key.into()
        };
        let (own, mut columns) = ([own.trim_start_matches('$')], Vec::new());
        for name in known
            .unwrap_or(&own)
            .iter()
            .filter(|name| self.pattern.is_none_or(|it| it.names().any(|other| other == **name)))
        {
            let piece = match (field, key, *name) {
                ("ip", ..) => Piece::Address,
                (_, "method", "request") => Piece::MethodOfRequest,
                (_, "path", "request") => Piece::PathOfRequest,
                (_, "path", _) if known.is_some() => Piece::PathOfTarget,
                _ => Piece::Whole,
            };
            columns.push((place(&mut self.names, (*name).to_owned()), piece));
        }
        // As in a context, a client with no id of its own is the user, or else the address.
        if field == "client_id" && renamed.is_none() {
            columns.extend(
                ["user", "ip"].into_iter().flat_map(|field| self.find(field, object).columns),
            );
        }
        Source { name: field.into(), columns }
    }

    fn need(&mut self, field: &str, object: &str) -> Result<Source, String> {
        let source = self.find(field, object);
        let Some(pattern) = self.pattern.filter(|_| source.columns.is_empty()) else {
            return Ok(source);
        };
        let places = self.arguments.format.places().iter();
        let known = places.filter(|(_, places)| pattern.names().any(|name| places.contains(&name)));
        let known: Vec<_> = known
            .map(|(field, _)| *field)
            .filter(|field| !["time", "elapsed"].contains(field))
            .collect();
        Err(format!(
            "this format has no field `{field}`: use one of {}, or give another --format or --log-format",
            known.join(", ")
        ))
    }

    fn need_all<'a>(
        &mut self,
        fields: impl IntoIterator<Item = &'a str>,
        object: &str,
    ) -> Result<Vec<Source>, String> {
        fields.into_iter().map(|field| self.need(field, object)).collect()
    }
}

impl Schema {
    pub(super) fn new(arguments: &Arguments) -> Result<Self, String> {
        let (format, ipv6_prefix) = (arguments.format, arguments.ipv6_prefix);
        let pattern = arguments.log_format.clone().or_else(|| Pattern::of(format));
        let mut columns = Columns { arguments, pattern: pattern.as_ref(), names: Vec::new() };
        let time = columns.need(&arguments.time, "context")?;
        let (mut keys, mut costs, mut limits, mut filters) =
            (Vec::new(), Vec::new(), Vec::new(), Vec::<Filter>::new());
        for trial in &arguments.limits {
            let caller = place(&mut keys, columns.need_all(trial.spec.fields(), "context")?);
            let member = trial
                .spec
                .member()
                .map(|member| columns.need_all([member], "context"))
                .transpose()?;
            let cost = place(&mut costs, columns.need_all(trial.cost(arguments), "costs")?);
            limits.push(LimitKeys {
                caller,
                member: member.map(|member| place(&mut keys, member)),
                cost,
            });
        }
        for condition in &arguments.conditions {
            let (source, mut value) = (columns.need(&condition.field, "context")?, Vec::new());
            let is_address = source.columns.iter().any(|(_, piece)| *piece == Piece::Address);
            spell(condition.value.as_bytes(), is_address.then_some(ipv6_prefix), &mut value);
            let at =
                filters.iter().position(|filter| filter.source == source).unwrap_or_else(|| {
                    filters.push(Filter { source, any_of: Vec::new(), none_of: Vec::new() });
                    filters.len() - 1
                });
            let Filter { any_of, none_of, .. } = &mut filters[at];
            if condition.is_negated { none_of.push(value) } else { any_of.push(value) }
        }
        let sources = keys.iter().flatten().chain(filters.iter().map(|filter| &filter.source));
        let has_address =
            sources.flat_map(|source| &source.columns).any(|(_, piece)| *piece == Piece::Address);
        let addresses = has_address.then(|| {
            Addresses::new(
                arguments.trusted_proxies.as_deref(),
                columns.find("ip", "context"),
                columns.find("forwarded", "context"),
            )
        });
        // A key of JSON or CSV that happens to have this name may be in any unit.
        let has_elapsed = format.places().iter().any(|(field, _)| *field == "elapsed")
            || arguments.fields.iter().any(|(field, _)| field == "elapsed");
        let elapsed = if has_elapsed {
            columns.find("elapsed", "context")
        } else {
            Source { name: String::new(), columns: Vec::new() }
        };
        let mut columns = columns.names;
        let required = format.required().map(|key| place(&mut columns, key.into()));
        let event = (format == Format::Meter).then(|| place(&mut columns, "id".into()));
        let addresses = addresses.transpose()?;
        Ok(Self {
            pattern,
            columns,
            time,
            elapsed,
            required,
            event,
            addresses,
            keys,
            costs,
            limits,
            filters,
            ipv6_prefix,
        })
    }

    /// Adds a field's value to `out`, and returns whether it is an address, or `None` if it is absent.
    pub(super) fn value(&self, source: &Source, row: &Row, out: &mut Vec<u8>) -> Option<bool> {
        let (piece, text) = source.piece(row)?;
        spell(text, (piece == Piece::Address).then_some(self.ipv6_prefix), out);
        Some(piece == Piece::Address)
    }

    /// Returns whether a row meets every `--where`.
    pub(super) fn selects(&self, row: &Row, scratch: &mut Vec<u8>) -> bool {
        self.filters.iter().all(|Filter { source, any_of, none_of }| {
            scratch.clear();
            self.value(source, row, scratch);
            (any_of.is_empty() || any_of.contains(scratch)) && !none_of.contains(scratch)
        })
    }

    /// Fails if a field is in none of the columns that were seen, which is most likely a misspelling.
    pub(super) fn check_seen(&self, seen: &[bool]) -> Result<(), String> {
        let sources = self.keys.iter().chain(&self.costs).flatten();
        let mut sources = sources.chain(self.filters.iter().map(|filter| &filter.source));
        match sources.find(|source| source.columns.iter().all(|(column, _)| !seen[*column])) {
            None => Ok(()),
            Some(Source { name, columns }) => Err(format!(
                "no line has `{}`: say where the field is, as in --field {name}=KEY",
                self.columns[columns[0].0]
            )),
        }
    }
}

/// Adds a value to `out`. With a `prefix` it is an address, and all those that the limiter takes as one get one spelling.
fn spell(text: &[u8], prefix: Option<u8>, out: &mut Vec<u8>) {
    if let Some(prefix) = prefix
        && !text.iter().all(|byte| byte.is_ascii_digit() || *byte == b'.')
        && let Some(address) = str::from_utf8(text).ok().and_then(text::address)
    {
        _ = match address {
            IpAddr::V4(address) => write!(out, "{address}"),
            IpAddr::V6(address) => write!(
                out,
                "{}/{prefix}",
                Ipv6Addr::from_bits(address.to_bits() & u128::MAX << (128 - prefix))
            ),
        };
    } else {
        out.extend_from_slice(text);
    }
}

/// Returns the place of an item in a list, to which it is added if it is new.
fn place<T: PartialEq>(list: &mut Vec<T>, item: T) -> usize {
    list.iter().position(|other| *other == item).unwrap_or_else(|| {
        list.push(item);
        list.len() - 1
    })
}
