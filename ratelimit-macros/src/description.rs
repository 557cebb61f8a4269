// A policy as plain data, and the rules that it must keep. The macros, the builder and the command
// line all describe a policy so. The core compiles this file too, through `description!`.

use crate::grammar::{
    Counts, FOREVER_MILLIS, Kind, MAX_LIMITS, MAX_STEPS, check_field, check_limit_name, check_name,
};

/// All that a policy says, but for its numbers and the options of one call.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Description {
    /// This is `None` where the function's path names the policy.
    pub(crate) name: Option<String>,
    pub(crate) limits: Vec<LimitDescription>,
    pub(crate) partition: Option<String>,
    pub(crate) prefetch: bool,
    pub(crate) metered: bool,
    /// Whether limits have their own costs, and those are written differently.
    pub(crate) costs_differ: bool,
    /// The field of the context that holds the call's cost, in a policy read from data.
    pub(crate) cost_field: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct LimitDescription {
    /// These are in order of name. A global limit has none.
    pub(crate) fields: Vec<String>,
    pub(crate) kind: Kind,
    /// This is in milliseconds, and 0 for a kind that has no window.
    pub(crate) window: u64,
    /// The field whose values a `distinct` limit counts.
    pub(crate) member: Option<String>,
    pub(crate) name: Option<String>,
    /// How many milliseconds a ban lasts at each step.
    pub(crate) steps: Vec<u64>,
    pub(crate) number: Source,
    pub(crate) burst: Option<Source>,
    pub(crate) cost: Option<Source>,
    pub(crate) zone: Option<Source>,
    pub(crate) anchor: Option<Source>,
    pub(crate) soft: Option<Source>,
    /// The key of each value that a policy from data reads from the call's context, with the field that holds it.
    pub(crate) value_fields: Vec<(&'static str, String)>,
}

/// Where one of a limit's values comes from.
#[doc(hidden)]
#[allow(unreachable_pub, reason = "the macros' expansion names it through the core")]
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Source {
    Constant,
    /// It may differ from call to call.
    Computed,
}

/// A rule that a description breaks.
#[allow(dead_code, reason = "the builder has no place to point to")]
pub(crate) struct Flaw {
    /// The index of the limit at fault, if it is one.
    pub(crate) limit: Option<usize>,
    /// The option at fault, as the attribute names it.
    pub(crate) key: &'static str,
    pub(crate) problem: String,
}

impl Description {
    pub(crate) fn check(&self) -> Result<(), Flaw> {
        let count = self.limits.len();
        if let Some(Err(problem)) = self.name.as_deref().map(check_name) {
            return Err(Flaw { limit: None, key: "name", problem });
        }
        if !(1..=MAX_LIMITS).contains(&count) {
            let problem = format!("it has {count} limits: give it 1 to {MAX_LIMITS}");
            return Err(Flaw { limit: (count > 0).then_some(MAX_LIMITS), key: "per", problem });
        }
        for (index, limit) in self.limits.iter().enumerate() {
            let checked = limit.check().and_then(|()| self.check_place(index));
            checked.map_err(|(key, problem)| Flaw { limit: Some(index), key, problem })?;
        }
        Ok(())
    }

    /// Checks a limit against the rest of its policy.
    fn check_place(&self, index: usize) -> Result<(), (&'static str, String)> {
        let (limit, id) = (&self.limits[index], self.limits[index].id());
        if self.limits[..index].iter().any(|earlier| earlier.id() == id) {
            return Err(("name", format!("two limits have the id `{id}`: remove one")));
        }
        if let Some(field) = self.partition.as_ref().filter(|field| !limit.fields.contains(field)) {
            let problem = format!("it is partitioned by {field:?}, so `{id}` must name that field");
            return Err(("per", problem));
        }
        if limit.is_forever() && self.name.is_none() {
            let problem = format!(
                "`{id}` must outlast any renaming of the function: name the policy, as in `name = \"credit\"`"
            );
            return Err(("window", problem));
        }
        if self.prefetch && (limit.is_forever() || !limit.kind.can_prefetch()) {
            let remedy = "remove `prefetch`, or move that limit to another policy";
            return Err(("kind", format!("`{id}` cannot be prefetched: {remedy}")));
        }
        Ok(())
    }
}

impl LimitDescription {
    /// Returns a limit with a constant number, and none of the options.
    #[inline]
    pub(crate) fn new(fields: Vec<String>, kind: Kind, window: u64) -> Self {
        let (member, name, steps, value_fields) = Default::default();
        let (number, [burst, cost, zone, anchor, soft]) = (Source::Constant, [None; 5]);
        let fields = in_order(fields);
        Self {
            fields,
            kind,
            window,
            member,
            name,
            steps,
            number,
            burst,
            cost,
            zone,
            anchor,
            soft,
            value_fields,
        }
    }

    pub(crate) fn is_forever(&self) -> bool {
        self.window == FOREVER_MILLIS
    }

    #[allow(dead_code, reason = "the macros know the fields from the start")]
    pub(crate) fn count_by(&mut self, fields: Vec<String>) {
        self.fields = in_order(fields);
    }

    /// Returns the id that errors and headers show: its name, or else its shape.
    pub(crate) fn id(&self) -> String {
        self.name.clone().unwrap_or_else(|| self.shape())
    }

    /// Returns its fields, algorithm and window, such as `account+ip:sliding:5m`.
    pub(crate) fn shape(&self) -> String {
        let mut shape =
            if self.fields.is_empty() { "global".into() } else { self.fields.join("+") };
        shape.extend([":", self.kind.name()]);
        if let Some(member) = &self.member {
            shape.extend(["(", member, ")"]);
        }
        if self.kind.has_window() {
            shape.extend([":", &self.kind.spell_window(self.window)]);
        }
        shape
    }

    pub(crate) fn check(&self) -> Result<(), (&'static str, String)> {
        let Self { fields, kind, member, steps, .. } = self;
        self.name
            .as_deref()
            .map_or(Ok(()), check_limit_name)
            .map_err(|problem| ("name", problem))?;
        fields
            .iter()
            .try_for_each(|field| check_field(field))
            .map_err(|problem| ("per", problem))?;
        member.as_deref().map_or(Ok(()), check_field).map_err(|problem| ("of", problem))?;
        if let Some(member) = member.as_ref().filter(|member| fields.contains(member)) {
            let problem = format!("each budget of a limit by `{member}` sees only one `{member}`");
            return Err(("of", format!("{problem}: count another field")));
        }
        let (key, problem) = if self.burst.is_some() && !kind.has_burst() {
            ("burst", "has a burst, which only a bucket can have".into())
        } else if self.cost.is_some() && kind.has_members() {
            ("cost", "counts each call once: remove its cost".into())
        } else if self.cost.is_some() && !kind.has_cost() {
            ("cost", "counts nothing: remove its cost".into())
        } else if (self.zone.is_some() || self.anchor.is_some()) && !kind.has_periods() {
            let key = if self.zone.is_some() { "zone" } else { "anchor" };
            (key, "has a zone or an anchor, which only a calendar can have".into())
        } else if self.soft.is_some() && !kind.can_be_soft() {
            (
                "soft",
                "cannot be soft: use `sliding`, `fixed` or `calendar`, or remove `soft`".into(),
            )
        } else if let Some(field) = fields
            .iter()
            .find(|field| self.is_forever() && ["ip", "client_id"].contains(&&***field))
        {
            let remedy = "count it by `user` or by your tenant";
            (
                "per",
                format!("never expires, so by `{field}` strangers could fill the store: {remedy}"),
            )
        } else if member.is_some() != (kind.counts() == Counts::Values) {
            ("of", "must name a field to count if it is `distinct`, and no other may".into())
        } else if !steps.is_empty() && !kind.has_steps() {
            ("steps", "has steps, which only a ban can have".into())
        } else if fields.is_empty() && !steps.is_empty() {
            let remedy = "give it no steps, and start it by hand";
            ("steps", format!("would let one caller ban everyone: {remedy}"))
        } else if kind.has_steps() && !fields.is_empty() && !(1..=MAX_STEPS).contains(&steps.len())
        {
            ("steps", format!("has {} steps: give it 1 to {MAX_STEPS}", steps.len()))
        } else {
            return Ok(());
        };
        Err((key, format!("`{}` {problem}", self.id())))
    }
}

#[inline]
fn in_order(mut fields: Vec<String>) -> Vec<String> {
    if fields.len() > 1 {
        fields.sort_unstable();
        fields.dedup();
    }
    fields
}
