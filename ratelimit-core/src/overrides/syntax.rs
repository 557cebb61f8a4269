//! The TOML of an overrides file. It is a stored format: see `docs/overrides.md`.
//!
//! The document is walked here, not by serde, so that each setting knows its line and one mistake
//! does not hide the next. No message quotes a whole line, in case the path leads to another file.

use std::collections::{HashMap, HashSet};
use std::hash::Hash;
use std::str::FromStr;
use std::sync::Arc;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::OverrideMode;
use super::clause::{Clause, Id, Origin, Problem, Setting};
use super::limit_id::{self, LimitId};
use super::pieces::{self, Piece};
use super::set::{Overrides, first_of};
use super::target::{Condition, Conditions, FOREVER, Policies, Target, policy_name};
use crate::context::Field;
use crate::policy::Number;
use crate::time::Micros;
use crate::{ConfigError, FieldValue, Value};

type Node<'a> = Spanned<DeValue<'a>>;

impl FromStr for Overrides {
    type Err = ConfigError;

    /// Parses TOML. An error names the first line that is wrong.
    fn from_str(text: &str) -> Result<Self, ConfigError> {
        parse(text).map_err(|problems| first_of(&problems))
    }
}

pub(super) fn parse(text: &str) -> Result<Overrides, Vec<Problem>> {
    let mut reader = Reader::default();
    // Room that is never written takes no memory, while growing the list would leave holes in the heap.
    reader.clauses.reserve(text.len() / 32);
    for piece in pieces::split(text) {
        reader.piece(&piece).map_err(|problem| vec![problem])?;
    }
    Overrides::gather(reader.clauses, reader.problems)
}

/// Its methods give `None` for what they have noted as a problem.
#[derive(Default)]
struct Reader {
    /// How many lines the earlier pieces had.
    lines_before: usize,
    /// Where the lines of the current piece end.
    line_ends: Vec<usize>,
    /// The top-level keys so far, each with whether it was written as `[[key]]`.
    top_keys: HashMap<String, bool>,
    /// One copy of each policy's name, limit's id and field, for all the clauses that have it.
    names: HashSet<Arc<str>>,
    ids: HashSet<Id>,
    fields: HashMap<Box<str>, Arc<Field>>,
    clauses: Vec<Clause>,
    problems: Vec<Problem>,
}

impl Reader {
    /// Reads the next piece of the file. An error means that the file is not TOML.
    fn piece(&mut self, piece: &Piece<'_>) -> Result<(), Problem> {
        self.lines_before += self.line_ends.len();
        self.line_ends = piece.text.match_indices('\n').map(|(at, _)| at).collect();
        let document = DeTable::parse(&piece.text).map_err(|error| {
            self.not_toml(error.span().map_or(0, |span| span.start), error.message())
        })?;
        // Only `[[key]]` may come again, which the parser cannot check from one piece to the next.
        for (key, node) in document.get_ref() {
            let is_section = node.get_ref().is_array() && node.span().start < key.span().start;
            let is_continued = piece.continues_list && key.span().start == 0;
            let earlier = self.top_keys.insert(key.get_ref().to_string(), is_section);
            if earlier.is_some_and(|was_section| !(is_continued || was_section && is_section)) {
                return Err(self.not_toml(key.span().start, "duplicate key"));
            }
        }
        let known = self.clauses.len();
        self.document(document.get_ref());
        self.clauses[known..].sort_by_key(|clause| clause.origin);
        Ok(())
    }

    fn not_toml(&self, offset: usize, why: &str) -> Problem {
        Problem(self.line_at(offset), format!("this is not valid TOML: {why}"))
    }

    fn document(&mut self, document: &DeTable<'_>) {
        let [overrides, exemptions] = self.keys(document, "the file", ["override", "exempt"]);
        for entry in entries(overrides) {
            self.override_entry(entry);
        }
        for entry in entries(exemptions) {
            self.exempt_entry(entry);
        }
    }

    fn override_entry(&mut self, entry: &Node<'_>) -> Option<()> {
        let table = self.table(entry, "a section that starts with [[override]]")?;
        let [policy, when, mode, limits, until] =
            self.keys(table, "[[override]]", ["policy", "when", "mode", "limits", "until"]);
        let policy = match policy {
            Some(policy) => self.policies(policy),
            None => self.refuse(entry, "this override names no policy: add policy = \"<name>\""),
        };
        let conditions = when.map_or(Some(Conditions::new()), |when| self.conditions(when));
        let until = until.map_or(Some(FOREVER), |until| self.checked(until, time(until)));
        if mode.is_none() && limits.is_none() {
            return self.refuse(entry, "this override changes nothing: add `mode` or `limits`");
        }
        let mut settings = Vec::new();
        if let Some(node) = mode {
            let text =
                expect(node, DeValue::as_str, "\"enforce\", \"shadow\", \"off\" or \"block\"");
            let mode = text.and_then(OverrideMode::parse).map(Setting::Mode);
            settings.extend(self.located(node, mode));
        }
        let example = "a table, as in limits = { \"project:sliding:5m\" = 20 }";
        for (id, node) in
            limits.and_then(|limits| self.table(limits, example)).into_iter().flatten()
        {
            if let Some(limit) = self.checked(id, limit_id::parse(id.get_ref())) {
                settings.extend(self.limit(&limit, node).into_iter().flatten());
            }
        }
        let target = self.checked(entry, Target::new(policy?, conditions?, until?))?;
        for (origin, mut setting) in settings {
            if let Setting::Number(id, _) | Setting::Burst(id, _) = &mut setting {
                *id = share(&mut self.ids, Arc::clone(id));
            }
            self.clauses.push(Clause { origin, target: Arc::clone(&target), setting });
        }
        Some(())
    }

    fn conditions(&mut self, when: &Node<'_>) -> Option<Conditions> {
        let table = self.table(when, "a table, as in when = { namespace = \"acme\" }")?;
        if table.is_empty() {
            return self
                .refuse(when, "`when` is empty: name a field, or remove it for all callers");
        }
        let conditions = table.iter().map(|(name, node)| {
            let condition = value(node).and_then(|value| Condition::new(name.get_ref(), &value));
            self.checked(node, condition).map(|condition| self.share_field(condition))
        });
        let conditions: Vec<_> = conditions.collect();
        self.checked(when, Condition::all(conditions.into_iter().collect::<Option<_>>()?))
    }

    fn limit(&mut self, limit: &LimitId, node: &Node<'_>) -> [Option<(Origin, Setting)>; 2] {
        let [rate, burst] = match node.get_ref().as_table() {
            None => [Some(node), None],
            Some(table) if table.is_empty() => {
                [self.refuse(node, "this limit is empty: give it `number` or `burst`"), None]
            }
            Some(table) => self.keys(table, "a limit", ["number", "burst"]),
        };
        let mut setting = |node: Option<&Node<'_>>, make: fn(&LimitId, Number) -> _| {
            self.located(node?, number(node?).and_then(|number| make(limit, number)))
        };
        [setting(rate, Setting::number), setting(burst, Setting::burst)]
    }

    fn exempt_entry(&mut self, entry: &Node<'_>) -> Option<()> {
        let table = self.table(entry, "a section that starts with [[exempt]]")?;
        let [policy, users, networks] =
            self.keys(table, "[[exempt]]", ["policy", "users", "networks"]);
        let policy = policy.and_then(|policy| self.policy(policy));
        if users.is_none() && networks.is_none() {
            return self.refuse(entry, "this exempts nobody: add `users` or `networks`");
        }
        let mut callers = Vec::new();
        for node in self.list(users, "a list, as in users = [\"deploy-bot\", 7]") {
            let user = value(node).and_then(|user| Condition::new("user", &user));
            callers.extend(self.located(node, user));
        }
        for node in self.list(networks, "a list, as in networks = [\"10.0.0.0/8\"]") {
            let text = expect(node, DeValue::as_str, "a network in quotes");
            let network = text.and_then(crate::network::parse).map(Condition::network);
            callers.extend(self.located(node, network));
        }
        for (origin, caller) in callers {
            let target = Target::exempt(policy.clone(), self.share_field(caller));
            self.clauses.push(Clause { origin, target, setting: Setting::Exempt });
        }
        Some(())
    }

    fn policy(&mut self, node: &Node<'_>) -> Option<Arc<str>> {
        let name = expect(node, DeValue::as_str, "one policy's name in quotes");
        self.checked(node, name.and_then(policy_name)).map(|name| share(&mut self.names, name))
    }

    fn policies(&mut self, node: &Node<'_>) -> Option<Policies> {
        let name = expect(node, DeValue::as_str, "one policy's name in quotes");
        Some(match self.checked(node, name.and_then(Policies::parse))? {
            Policies::Named(name) => Policies::Named(share(&mut self.names, name)),
            policies => policies,
        })
    }

    fn share_field(&mut self, mut condition: Condition) -> Condition {
        let first = self.fields.entry(condition.field.name().into()).or_insert(condition.field);
        condition.field = Arc::clone(first);
        condition
    }

    /// The values of `names` in a table. Any other key is a problem.
    fn keys<'n, 'a, const N: usize>(
        &mut self,
        table: &'n DeTable<'a>,
        place: &str,
        names: [&str; N],
    ) -> [Option<&'n Node<'a>>; N] {
        for key in table.keys().filter(|key| !names.contains(&&**key.get_ref())) {
            let known = names.map(|name| format!("`{name}`")).join(", ");
            self.refuse::<(), _>(
                key,
                &format!("{:?} is not a key of {place}: use {known}", key.get_ref()),
            );
        }
        names.map(|name| table.get(name))
    }

    fn table<'n, 'a>(&mut self, node: &'n Node<'a>, wanted: &str) -> Option<&'n DeTable<'a>> {
        self.checked(node, expect(node, DeValue::as_table, wanted))
    }

    fn list<'n, 'a>(&mut self, node: Option<&'n Node<'a>>, wanted: &str) -> &'n [Node<'a>] {
        let list =
            node.and_then(|node| self.checked(node, expect(node, DeValue::as_array, wanted)));
        list.map_or(&[], |list| list)
    }

    fn checked<T, S>(&mut self, at: &Spanned<S>, result: Result<T, String>) -> Option<T> {
        self.located(at, result).map(|(_, value)| value)
    }

    fn refuse<T, S>(&mut self, at: &Spanned<S>, message: &str) -> Option<T> {
        self.checked(at, Err(message.into()))
    }

    fn located<T, S>(&mut self, at: &Spanned<S>, result: Result<T, String>) -> Option<(Origin, T)> {
        let origin = self.line_at(at.span().start);
        let value = result.map_err(|message| self.problems.push(Problem(origin, message)));
        Some((origin, value.ok()?))
    }

    fn line_at(&self, offset: usize) -> Origin {
        let line = 1 + self.lines_before + self.line_ends.partition_point(|end| *end < offset);
        Origin::Line(line.try_into().unwrap_or(u32::MAX))
    }
}

/// Returns the first copy of a value that was given.
fn share<T: Clone + Eq + Hash>(known: &mut HashSet<T>, value: T) -> T {
    known.get(&value).cloned().unwrap_or_else(|| {
        known.insert(value.clone());
        value
    })
}

/// The sections of `[[name]]`, or the one of `[name]`.
fn entries<'n, 'a>(node: Option<&'n Node<'a>>) -> &'n [Node<'a>] {
    let Some(node) = node else { return &[] };
    node.get_ref().as_array().map_or(std::slice::from_ref(node), |array| array)
}

fn expect<'n, 'a, T>(
    node: &'n Node<'a>,
    read: impl FnOnce(&'n DeValue<'a>) -> Option<T>,
    wanted: &str,
) -> Result<T, String> {
    let found = node.get_ref().type_str();
    read(node.get_ref()).ok_or_else(|| format!("expected {wanted}, not this {found}"))
}

fn integer(value: &DeValue<'_>) -> Option<i128> {
    let integer = value.as_integer()?;
    i128::from_str_radix(integer.as_str(), integer.radix()).ok()
}

fn value(node: &Node<'_>) -> Result<Value, String> {
    let read = |value: &DeValue<'_>| {
        value.as_str().map(FieldValue::to_value).or_else(|| Some(integer(value)?.to_value()))
    };
    expect(node, read, "one value, in quotes or as a whole number")
}

/// Reads a date and time with an offset, in quotes or not.
fn time(node: &Node<'_>) -> Result<Micros, String> {
    let wanted = "a date and time with an offset, as in until = 2030-01-31T18:00:00Z";
    let read = |value: &DeValue<'_>| {
        let quoted = value.as_str().map(|text| text.trim().to_owned());
        quoted.or_else(|| Some(value.as_datetime()?.to_string()))
    };
    let text = expect(node, read, wanted)?;
    let time: jiff::Timestamp = text.parse().map_err(|_| format!("{text:?} is not {wanted}"))?;
    Ok(time.as_microsecond().try_into().unwrap_or(0))
}

/// Templates often quote what they fill in, so digits in quotes are a number too.
fn number(node: &Node<'_>) -> Result<Number, String> {
    let read = |value: &DeValue<'_>| match value.as_str().map(str::trim) {
        Some(text) if text.eq_ignore_ascii_case("unlimited") => Some(Number::UNLIMITED),
        Some(text) => text.parse().ok().map(Number::new),
        None => integer(value).map(Number::new),
    };
    expect(node, read, "a whole number such as 1000, or \"unlimited\"")
}
