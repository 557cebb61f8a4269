//! Says which columns of a log are wanted, and makes fields, a cost and a verdict on `--where` of them.

use std::io::Write as _;
use std::net::{IpAddr, Ipv6Addr};

use ratelimit_core::admin::{MAX_NUMBER, text};

use super::arguments::{Arguments, Format};
use super::format::ACCESS_COLUMNS;
use super::row::Row;
use super::words::quote;

/// The time is always the first column.
pub(super) const TIME: usize = 0;

/// Where a field's value comes from: the first of these columns that has one.
#[derive(Clone, PartialEq)]
pub(super) struct Source {
    name: String,
    /// Each column, and whether it holds an address.
    columns: Vec<(usize, bool)>,
}

/// The conditions on one field.
struct Filter {
    source: Source,
    any_of: Vec<Vec<u8>>,
    none_of: Vec<Vec<u8>>,
}

/// Which of the schema's keys a limit counts by, and which it counts if it is `distinct`.
#[derive(Clone, Copy)]
pub(super) struct LimitKeys {
    pub(super) caller: usize,
    pub(super) member: Option<usize>,
}

#[derive(Default)]
pub(super) struct Schema {
    pub(super) columns: Vec<String>,
    /// A key is a combination of fields that some limit uses. A global limit's has none.
    pub(super) keys: Vec<Vec<Source>>,
    pub(super) limits: Vec<LimitKeys>,
    filters: Vec<Filter>,
    cost: Option<usize>,
    ipv6_prefix: u8,
}

impl Schema {
    pub(super) fn new(arguments: &Arguments) -> Result<Self, String> {
        let mut schema = Self { ipv6_prefix: arguments.ipv6_prefix, ..Self::default() };
        schema.column(arguments, &arguments.time);
        for limit in arguments.limits.iter().map(|limit| &limit.spec) {
            let caller = schema.key(arguments, limit.fields());
            let member = limit.member().map(|member| schema.key(arguments, [member]));
            schema.limits.push(LimitKeys { caller, member });
        }
        schema.cost = arguments.cost.as_ref().map(|cost| schema.column(arguments, cost));
        for condition in &arguments.conditions {
            let source = schema.source(arguments, &condition.field);
            let mut value = Vec::new();
            let is_address = source.columns.iter().any(|(_, is_address)| *is_address);
            schema.spell(condition.value.as_bytes(), is_address, &mut value);
            let at = schema.filters.iter().position(|filter| filter.source == source);
            let at = at.unwrap_or_else(|| {
                schema.filters.push(Filter { source, any_of: Vec::new(), none_of: Vec::new() });
                schema.filters.len() - 1
            });
            let Filter { any_of, none_of, .. } = &mut schema.filters[at];
            if condition.is_negated { none_of.push(value) } else { any_of.push(value) }
        }
        let is_unknown = |name: &&String| !ACCESS_COLUMNS.contains(&name.as_str());
        match schema.columns.iter().find(is_unknown) {
            Some(name) if arguments.format == Format::Access => Err(format!(
                "an access log has no field `{name}`: use one of {}, client_id, or give \
                 --format json or --format csv",
                ACCESS_COLUMNS[1..].join(", ")
            )),
            _ => Ok(schema),
        }
    }

    fn column(&mut self, arguments: &Arguments, name: &str) -> usize {
        let renamed = arguments.fields.iter().rfind(|(field, _)| field == name);
        place(&mut self.columns, renamed.map_or(name, |(_, column)| column).into())
    }

    fn source(&mut self, arguments: &Arguments, name: &str) -> Source {
        // As in a context, a client with no id of its own is the user, or else the address.
        let names = match name {
            "client_id" if arguments.fields.iter().any(|(field, _)| field == name) => &[name][..],
            "client_id" if arguments.format == Format::Access => &["user", "ip"],
            "client_id" => &["client_id", "user", "ip"],
            _ => &[name],
        };
        let columns = names.iter().map(|name| (self.column(arguments, name), *name == "ip"));
        Source { name: name.into(), columns: columns.collect() }
    }

    fn key<'a>(
        &mut self,
        arguments: &Arguments,
        fields: impl IntoIterator<Item = &'a str>,
    ) -> usize {
        let sources = fields.into_iter().map(|field| self.source(arguments, field)).collect();
        place(&mut self.keys, sources)
    }

    /// Adds a field's value to `out`, and returns whether it is an address, or `None` if it is absent.
    pub(super) fn value(&self, source: &Source, row: &Row, out: &mut Vec<u8>) -> Option<bool> {
        let mut columns = source.columns.iter();
        let (text, is_address) = columns.find_map(|(at, is)| Some((row.get(*at)?, *is)))?;
        self.spell(text, is_address, out);
        Some(is_address)
    }

    /// Adds a value to `out`. All the addresses that the limiter takes as one get one spelling.
    fn spell(&self, text: &[u8], is_address: bool, out: &mut Vec<u8>) {
        if is_address
            && !text.iter().all(|byte| byte.is_ascii_digit() || *byte == b'.')
            && let Some(address) = str::from_utf8(text).ok().and_then(text::address)
        {
            _ = match address {
                IpAddr::V4(address) => write!(out, "{address}"),
                IpAddr::V6(address) => {
                    let bits = address.to_bits() & u128::MAX << (128 - self.ipv6_prefix);
                    write!(out, "{}/{}", Ipv6Addr::from_bits(bits), self.ipv6_prefix)
                }
            };
        } else {
            out.extend_from_slice(text);
        }
    }

    /// Returns whether a row meets every `--where`.
    pub(super) fn selects(&self, row: &Row, scratch: &mut Vec<u8>) -> bool {
        self.filters.iter().all(|Filter { source, any_of, none_of }| {
            scratch.clear();
            self.value(source, row, scratch);
            (any_of.is_empty() || any_of.contains(scratch)) && !none_of.contains(scratch)
        })
    }

    pub(super) fn cost(&self, row: &Row) -> Result<u64, String> {
        let Some(column) = self.cost else { return Ok(1) };
        let name = &self.columns[column];
        let text = row.get(column).ok_or_else(|| format!("it has no `{name}` for --cost"))?;
        let cost = str::from_utf8(text).ok().and_then(|text| {
            if text.contains(['e', 'E']) {
                return text.parse::<f64>().ok()?.to_string().parse().ok();
            }
            // Exports write 12 as 12.0 or 12.00, but 12.000 may be twelve thousand.
            let whole = [".0", ".00"].iter().find_map(|zeros| text.strip_suffix(zeros));
            whole.unwrap_or(text).parse().ok()
        });
        cost.filter(|cost| *cost <= MAX_NUMBER).ok_or_else(|| {
            format!("the cost {} is not a whole number from 0 to {MAX_NUMBER}", quote(text))
        })
    }

    /// Fails if a field is in none of the columns that were seen, which is most likely a misspelling.
    pub(super) fn check_seen(&self, seen: &[bool]) -> Result<(), String> {
        let mut sources = self.keys.iter().flatten().chain(self.filters.iter().map(|f| &f.source));
        match sources.find(|source| source.columns.iter().all(|(column, _)| !seen[*column])) {
            None => Ok(()),
            Some(Source { name, columns }) => Err(format!(
                "no line has `{}`: say where the field is, as in --field {name}=KEY",
                self.columns[columns[0].0]
            )),
        }
    }
}

/// Returns the place of an item in a list, to which it is added if it is new.
fn place<T: PartialEq>(list: &mut Vec<T>, item: T) -> usize {
    list.iter().position(|other| *other == item).unwrap_or_else(|| {
        list.push(item);
        list.len() - 1
    })
}
