//! A description as the macros write it. It is constant data, since code that made one would double their time to compile.

use crate::description::{Description, LimitDescription, Source};
use crate::grammar::Kind;

#[doc(hidden)]
#[derive(Debug)]
pub struct WrittenPolicy {
    pub name: Option<&'static str>,
    pub limits: &'static [WrittenLimit],
    pub partition: Option<&'static str>,
    pub prefetch: bool,
    pub metered: bool,
    pub costs_differ: bool,
}

#[doc(hidden)]
#[derive(Debug)]
pub struct WrittenLimit {
    pub fields: &'static [&'static str],
    pub kind: Kind,
    pub window: u64,
    pub member: Option<&'static str>,
    pub name: Option<&'static str>,
    pub steps: &'static [u64],
    pub number: Source,
    pub burst: Option<Source>,
    pub cost: Option<Source>,
    pub zone: Option<Source>,
    pub anchor: Option<Source>,
    pub soft: Option<Source>,
}

impl WrittenPolicy {
    pub(super) fn describe(&self) -> Description {
        let Self { name, limits, partition, prefetch, metered, costs_differ } = *self;
        let (name, partition) = (name.map(Into::into), partition.map(Into::into));
        let limits = limits.iter().map(WrittenLimit::describe).collect();
        Description { name, limits, partition, prefetch, metered, costs_differ, cost_field: None }
    }
}

impl WrittenLimit {
    fn describe(&self) -> LimitDescription {
        let fields = self.fields.iter().map(|field| (*field).into()).collect();
        LimitDescription {
            member: self.member.map(Into::into),
            name: self.name.map(Into::into),
            steps: self.steps.into(),
            number: self.number,
            burst: self.burst,
            cost: self.cost,
            zone: self.zone,
            anchor: self.anchor,
            soft: self.soft,
            ..LimitDescription::new(fields, self.kind, self.window)
        }
    }
}
