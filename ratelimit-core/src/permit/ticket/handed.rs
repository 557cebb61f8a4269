//! All that a ticket says of its call. This is a stored format: see `docs/stored-format.md`.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::books::Books;
use super::unanswered::Unanswered;
use super::wire::{Reader, Writer};
use crate::algorithm::{Charge, Detail, Member};
use crate::context::RateContext;
use crate::description::{Description, LimitDescription, Source};
use crate::grammar::{Kind, MAX_LIMITS, MAX_MILLIS, MAX_NUMBER, MAX_STEPS};
use crate::policy::{
    CalendarOptions, CallOptions, Count, Definition, Number, Numbers, OnStoreFailure, OwnedCall,
};
use crate::store::Item;
use crate::time::{MILLISECOND, Micros};

/// Each choice is written as its position.
const SOURCES: [Option<Source>; 3] = [None, Some(Source::Constant), Some(Source::Computed)];
const COUNTS: [Option<Count>; 3] = [None, Some(Count::Errors), Some(Count::Successes)];
const FAILURE_MODES: [Option<OnStoreFailure>; 4] =
    [None, Some(OnStoreFailure::Local), Some(OnStoreFailure::Allow), Some(OnStoreFailure::Deny)];
/// This is more than a context can hold.
const MAX_FIELDS: usize = 512;

#[derive(Clone)]
pub(crate) struct Handed {
    pub(in crate::permit) id: u128,
    /// This is by the store's clock.
    pub(crate) deadline: Micros,
    pub(crate) call: OwnedCall,
    pub(crate) context: RateContext,
    pub(crate) is_shadow: bool,
    pub(in crate::permit) is_waived: bool,
    /// There is one for each limit.
    pub(crate) counters: Vec<Option<Counter>>,
    pub(in crate::permit) books: Books,
    pub(in crate::permit) unanswered: Vec<Unanswered>,
}

/// What a call's item has that does not follow from its policy and its context.
#[derive(Clone, Copy)]
pub(crate) struct Counter {
    number: u64,
    capacity: u64,
    is_soft: bool,
    is_counted: bool,
    slot: Option<Member>,
}

impl Counter {
    pub(in crate::permit) fn of((Item { charge, .. }, is_counted): (Item, bool)) -> Self {
        let Charge { number, capacity, is_soft, .. } = charge;
        Self {
            number,
            capacity,
            is_soft,
            is_counted,
            slot: charge.kind.has_slots().then(|| charge.member()),
        }
    }

    /// Returns the call's item, given any item of the same counter, and whether its limit applies now.
    pub(crate) fn item(self, item: Item) -> (Item, bool) {
        let Self { number, capacity, is_soft, is_counted, slot } = self;
        let detail = slot.map_or(item.charge.detail, Detail::Member);
        (
            Item { charge: Charge { is_soft, number, capacity, detail, ..item.charge }, ..item },
            is_counted,
        )
    }
}

impl Handed {
    pub(super) fn write(&self, writer: &mut Writer) {
        let OwnedCall { definition, numbers, calendars, options } = &self.call;
        writer
            .raw(&self.id.to_be_bytes())
            .number(self.deadline)
            .flags([self.is_shadow, self.is_waived]);
        write_policy(writer, definition);
        write_options(writer, options);
        for (numbers, counter) in numbers.iter().zip(&self.counters) {
            numbers.all().into_iter().fold(&mut *writer, write_number).list(
                *counter,
                |writer, counter| {
                    writer
                        .number(counter.number)
                        .number(counter.capacity)
                        .flags([counter.is_soft, counter.is_counted]);
                    writer.raw(counter.slot.as_ref().map_or(&[], |slot| slot))
                },
            );
        }
        for CalendarOptions { zone, anchor } in calendars {
            writer.text(zone).list(*anchor, write_time);
        }
        writer.list(self.context.fields(), |writer, (name, value)| {
            writer.text(&name).list(value.text(), |writer, text| writer.text(&text))
        });
        self.books.write(writer).list(&self.unanswered, |writer, charge| charge.write(writer));
    }

    pub(super) fn read(reader: &mut Reader<'_>) -> Option<Self> {
        let (id, deadline, [is_shadow, is_waived]) =
            (u128::from_be_bytes(reader.raw()?), reader.time()?, reader.flags()?);
        let (definition, options) = (read_policy(reader)?, read_options(reader)?);
        let (mut numbers, mut counters) = (smallvec::SmallVec::new(), Vec::new());
        for limit in &definition.limits {
            numbers.push(Numbers {
                number: read_number(reader)?,
                burst: read_number(reader)?,
                cost: read_number(reader)?,
            });
            counters.push(reader.option(|reader| {
                let (number, capacity) =
                    (reader.up_to(limit.max_number)?, reader.up_to(limit.max_number)?);
                let [is_soft, is_counted] = reader.flags()?;
                let slot = if limit.kind.has_slots() { Some(reader.raw()?) } else { None };
                let is_sound =
                    if is_soft { limit.kind.can_be_soft() } else { number > 0 && capacity > 0 };
                is_sound.then_some(Counter { number, capacity, is_soft, is_counted, slot })
            })?);
        }
        let calendars = definition.limits.iter().filter(|limit| limit.kind.has_periods());
        let calendars = calendars
            .map(|_| {
                Some(CalendarOptions {
                    zone: reader.text()?.into(),
                    anchor: reader.option(read_time)?,
                })
            })
            .collect::<Option<_>>()?;
        let fields = reader
            .list(MAX_FIELDS, |reader| Some((reader.text()?, reader.option(Reader::text)?)))?;
        let context = fields
            .iter()
            .fold(RateContext::new(), |context, (name, value)| context.with(name, value));
        let (books, call) = (
            Books::read(reader, counters.len())?,
            OwnedCall { definition, numbers, calendars, options },
        );
        let unanswered =
            reader.list(usize::MAX, |reader| Unanswered::read(reader, counters.len()))?;
        Some(Self {
            id,
            deadline,
            call,
            context,
            is_shadow,
            is_waived,
            counters,
            books,
            unanswered,
        })
    }
}

fn position<T: PartialEq>(choices: &[T], choice: &T) -> u64 {
    choices.iter().take_while(|other| *other != choice).count() as u64
}

fn write_policy(writer: &mut Writer, Definition { name, description, .. }: &Definition) {
    let Description { limits, partition, prefetch, metered, costs_differ, .. } = description;
    writer.text(name).flags([description.name.is_some(), *prefetch, *metered, *costs_differ]);
    writer.list(partition, |writer, field| writer.text(field)).list(limits, |writer, limit| {
        let LimitDescription { kind, number, burst, cost, zone, anchor, soft, .. } = limit;
        writer
            .text(kind.name())
            .number(limit.window)
            .list(&limit.fields, |writer, field| writer.text(field));
        writer
            .list(&limit.member, |writer, field| writer.text(field))
            .list(&limit.name, |writer, name| writer.text(name));
        writer.list(&limit.steps, |writer, step| writer.number(*step));
        let sources = [&Some(*number), burst, cost, zone, anchor, soft];
        sources.into_iter().fold(writer, |writer, source| writer.number(position(&SOURCES, source)))
    });
}

fn read_policy(reader: &mut Reader<'_>) -> Option<Arc<Definition>> {
    let limit = |reader: &mut Reader<'_>| {
        let (kind, window) = (reader.text()?, reader.up_to(u64::MAX)?);
        let kind = *Kind::ALL.iter().find(|known| known.name() == kind)?;
        let checked = if kind.has_window() {
            kind.parse_window(&kind.spell_window(window)).ok()?
        } else {
            0
        };
        let limit = LimitDescription::new(reader.list(MAX_FIELDS, Reader::text)?, kind, window);
        Some(LimitDescription {
            member: reader.option(Reader::text)?,
            name: reader.option(Reader::text)?,
            steps: reader.list(MAX_STEPS, |reader| reader.up_to(MAX_MILLIS))?,
            number: reader.one_of(&SOURCES)??,
            burst: reader.one_of(&SOURCES)?,
            cost: reader.one_of(&SOURCES)?,
            zone: reader.one_of(&SOURCES)?,
            anchor: reader.one_of(&SOURCES)?,
            soft: reader.one_of(&SOURCES)?,
            ..(checked == window).then_some(limit)?
        })
    };
    let (name, [is_named, prefetch, metered, costs_differ]) = (reader.text()?, reader.flags()?);
    let (partition, limits) = (reader.option(Reader::text)?, reader.list(MAX_LIMITS, limit)?);
    let given = is_named.then(|| name.clone());
    let description = Description {
        name: given,
        limits,
        partition,
        prefetch,
        metered,
        costs_differ,
        cost_field: None,
    };
    // A function's path may have letters that a given name may not.
    let is_name =
        !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || "_.:-".contains(c));
    (is_name && description.check().is_ok()).then(|| Arc::new(Definition::new(&name, description)))
}

fn write_options(writer: &mut Writer, options: &CallOptions) {
    write_number(writer, options.cost).number(options.wait).number(options.soft.into());
    writer
        .number(position(&COUNTS, &options.count))
        .number(position(&FAILURE_MODES, &options.on_store_failure));
    writer.flags([options.has_computed_cost, options.shadow, options.internal]);
}

fn read_options(reader: &mut Reader<'_>) -> Option<CallOptions> {
    let (cost, wait) = (read_number(reader)?, reader.up_to(MAX_MILLIS * MILLISECOND)?);
    let soft = reader.up_to(u64::MAX)?.try_into().ok()?;
    let (count, on_store_failure) = (reader.one_of(&COUNTS)?, reader.one_of(&FAILURE_MODES)?);
    let ([has_computed_cost, shadow, internal], settled, direct) = (reader.flags()?, true, true);
    Some(CallOptions {
        cost,
        has_computed_cost,
        wait,
        soft,
        count,
        on_store_failure,
        shadow,
        internal,
        settled,
        direct,
    })
}

/// 0 is unlimited, 1 is out of range, and any other is 2 above the number.
fn write_number(writer: &mut Writer, number: Number) -> &mut Writer {
    writer.number(
        number.up_to(MAX_NUMBER).map_or((number != Number::UNLIMITED).into(), |number| number + 2),
    )
}

fn read_number(reader: &mut Reader<'_>) -> Option<Number> {
    let code = reader.up_to(MAX_NUMBER + 2)?;
    Some(if code == 0 { Number::UNLIMITED } else { Number::new(i128::from(code) - 2) })
}

/// An anchor may be before 1970.
fn write_time(writer: &mut Writer, time: SystemTime) -> &mut Writer {
    let since = time.duration_since(SystemTime::UNIX_EPOCH);
    let (is_before, span) =
        since.map_or_else(|before| (true, before.duration()), |span| (false, span));
    writer.flags([is_before]).number(span.as_secs()).number(span.subsec_nanos().into())
}

fn read_time(reader: &mut Reader<'_>) -> Option<SystemTime> {
    let ([is_before], seconds) = (reader.flags()?, reader.up_to(u64::MAX)?);
    let span = Duration::new(seconds, reader.up_to(999_999_999)?.try_into().ok()?);
    if is_before {
        SystemTime::UNIX_EPOCH.checked_sub(span)
    } else {
        SystemTime::UNIX_EPOCH.checked_add(span)
    }
}
