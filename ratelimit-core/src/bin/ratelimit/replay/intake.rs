//! Reads all the logs side by side, and sends on their requests in order of time.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::io;
use std::path::Path;
use std::sync::mpsc::SyncSender;
use std::time::Duration;

use indicatif::ProgressBar;

use super::arguments::Arguments;
use super::callers::{ABSENT, Callers};
use super::calls::Calls;
use super::format::{Format, Parser};
use super::lines::{Lines, is_stdin};
use super::order::{Order, Request};
use super::row::{Found, Row};
use super::schema::Schema;
use super::times::Times;
use super::words::{Warnings, moment, printable};
use crate::time::{Micros, SECOND, micros, spell};

/// How many usable lines are read from one log before another has its turn.
const BLOCK: usize = 1024;
/// How many requests are sent on at once.
const BATCH: usize = 8192;
/// A log with no usable line is passed over if it has at most this many, as after a rotation.
const NOTICES: u64 = 3;

/// What reading found, apart from the requests.
#[derive(Default)]
pub(super) struct Intake {
    /// There is one for each key of the schema.
    pub(super) callers: Vec<Callers>,
    /// The lines that `--where` left out.
    pub(super) filtered: u64,
    pub(super) skipped: u64,
    /// The skipped lines that were too far out of order.
    pub(super) late: u64,
    pub(super) first_skipped: Option<Skipped>,
    pub(super) warnings: Warnings,
}

#[derive(Clone)]
pub(super) struct Skipped {
    pub(super) file: String,
    pub(super) line: u64,
    pub(super) cause: String,
}

struct Log<'a> {
    name: String,
    lines: Lines,
    parser: Parser<'a>,
    times: Times,
    rank: u32,
    /// The time of the first usable line.
    start: Option<Micros>,
    first_skipped: Option<Skipped>,
}

struct Reader<'a, const KEYS: usize, const COSTS: usize> {
    arguments: &'a Arguments,
    schema: &'a Schema,
    intake: Intake,
    order: Order<KEYS, COSTS>,
    calls: Calls,
    row: Row,
    scratch: Vec<u8>,
    block_times: Vec<Micros>,
}

pub(super) fn read<const KEYS: usize, const COSTS: usize>(
    arguments: &Arguments,
    schema: &Schema,
    progress: &ProgressBar,
    sender: &SyncSender<Vec<Request<KEYS, COSTS>>>,
) -> Result<Intake, String> {
    let callers = schema.keys.iter().map(|_| Callers::default()).collect();
    let mut reader = Reader {
        arguments,
        schema,
        intake: Intake { callers, ..Intake::default() },
        order: Order::default(),
        row: Row::new(schema.columns.len()),
        calls: Calls::default(),
        scratch: Vec::new(),
        block_times: Vec::new(),
    };
    let send = |requests: &[Request<KEYS, COSTS>]| {
        let sent = requests.chunks(BATCH).try_for_each(|batch| sender.send(batch.to_vec()));
        sent.map_err(|_| "the replay has stopped".to_owned())
    };
    let (mut logs, mut unfinished) = (Vec::new(), BinaryHeap::new());
    for (path, rank) in arguments.files.iter().zip(0..) {
        let name = name(path);
        let lines = Lines::open(path, progress).map_err(|error| unreadable(&name, &error))?;
        let parser = Parser::new(arguments.format, schema.pattern.as_ref(), &schema.columns);
        let times = Times::new(arguments.zone.clone(), arguments.format == Format::Csv);
        let mut log = Log { name, lines, parser, times, rank, start: None, first_skipped: None };
        unfinished.extend(reader.read_block(&mut log)?.map(|time| Reverse((time, logs.len()))));
        logs.push(log);
    }
    if let Some(log) = logs.first().filter(|_| logs.iter().all(|log| log.start.is_none())) {
        return Err(log.unusable());
    }
    rank(&mut logs, &mut reader.order.held);
    // The log that is furthest behind is always read next, so one that starts later waits its turn.
    while let Some(Reverse((time, at))) = unfinished.pop() {
        if schema.event.is_none()
            && let Some(requests) = reader.order.release(time.saturating_sub(arguments.reorder))
        {
            send(requests.as_slice())?;
        }
        unfinished.extend(reader.read_block(&mut logs[at])?.map(|time| Reverse((time, at))));
    }
    schema.check_seen(&reader.row.seen)?;
    send(&reader.order.finish())?;
    logs.sort_by_key(|log| log.rank);
    Ok(Intake {
        first_skipped: logs.into_iter().find_map(|log| log.first_skipped),
        ..reader.intake
    })
}

/// Ranks the logs by their start, and then by name, so the order in which they were named is lost.
fn rank<const KEYS: usize, const COSTS: usize>(
    logs: &mut [Log<'_>],
    held: &mut [Request<KEYS, COSTS>],
) {
    let mut places: Vec<_> = (0..logs.len()).collect();
    places.sort_by_key(|at| (logs[*at].start, &logs[*at].name));
    for (at, rank) in places.into_iter().zip(0..) {
        logs[at].rank = rank;
    }
    for request in held {
        request.file = logs[request.file as usize].rank;
    }
}

impl<const KEYS: usize, const COSTS: usize> Reader<'_, KEYS, COSTS> {
    /// Reads some lines, and returns the time that the log has reached, or `None` at its end.
    fn read_block(&mut self, log: &mut Log<'_>) -> Result<Option<Micros>, String> {
        self.block_times.clear();
        while self.block_times.len() < BLOCK {
            let line = log.lines.number + 1;
            let found = log.parser.next(&mut log.lines, &mut self.row);
            let outcome = match found.map_err(|error| unreadable(&log.name, &error))? {
                Found::Row => self.take_row(log),
                Found::Blank => Ok(()),
                Found::Unusable(cause) => Err(cause),
                Found::End if log.start.is_some() => return Ok(None),
                Found::End => {
                    let is_long = log.first_skipped.is_some() && line > NOTICES + 1;
                    if log.parser.is_other_format || is_long {
                        return Err(log.unusable());
                    }
                    self.intake.warnings.add("empty", || format!("{} has no requests.", log.name));
                    return Ok(None);
                }
            };
            if let Err(cause) = outcome {
                self.intake.skipped += log.lines.number + 1 - line;
                log.first_skipped.get_or_insert_with(|| Skipped {
                    file: log.name.clone(),
                    line,
                    cause,
                });
            }
        }
        // The median is not moved by a few lines with a wrong date.
        Ok(Some(*self.block_times.select_nth_unstable(BLOCK / 2).1))
    }

    fn take_row(&mut self, log: &mut Log<'_>) -> Result<(), String> {
        let Self { schema, row, intake, .. } = self;
        if let Some(column) =
            schema.required.iter().chain(&schema.event).find(|it| row.get(**it).is_none())
        {
            return Err(format!(
                "it has no `{}`, so it is no request in this --format",
                schema.columns[*column]
            ));
        }
        let text = schema.time.get(row).ok_or_else(|| {
            format!("it has no `{}`: say where the time is with --time", schema.columns[0])
        })?;
        let logged = log.times.read(text, &mut intake.warnings)?;
        let time = logged.saturating_sub(elapsed(schema.elapsed.get(row), text.contains(&b'.')));
        schema.addresses.iter().for_each(|addresses| addresses.resolve(row, &mut intake.warnings));
        let (is_selected, mut costs) = (schema.selects(row, &mut self.scratch), [1; COSTS]);
        for (cost, terms) in costs
            .iter_mut()
            .zip(&schema.costs)
            .filter(|(_, terms)| is_selected && !terms.is_empty())
        {
            *cost = terms
                .iter()
                .map(|term| term.cost(row, schema.event.is_some()))
                .sum::<Result<_, _>>()?;
        }
        log.start.get_or_insert(time);
        self.block_times.push(time);
        if !is_selected {
            intake.filtered += 1;
            return Ok(());
        }
        if time < self.order.released_to {
            intake.late += 1;
            return Err(format!(
                "its time, {}, is too far out of order: raise --reorder from {}, or sort the log",
                moment(time),
                spell(self.arguments.reorder)
            ));
        }
        let mut ids = [ABSENT; KEYS];
        for ((id, key), callers) in ids.iter_mut().zip(&schema.keys).zip(&mut intake.callers) {
            *id = callers.id(schema, key, row);
        }
        let request = Request { time, costs, file: log.rank, ids };
        let value = |column: Option<usize>| row.get(column?);
        match (value(schema.required), value(schema.event)) {
            (Some(call), Some(id)) => {
                let is_sum = schema.costs.iter().map(|terms| !terms.is_empty());
                self.calls.add([call, id], request, is_sum, &mut self.order.held);
            }
            _ => self.order.held.push(request),
        }
        Ok(())
    }
}

impl Log<'_> {
    fn unusable(&self) -> String {
        let why = self
            .first_skipped
            .as_ref()
            .map(|Skipped { line, cause, .. }| format!("at line {line}, {cause}"));
        format!(
            "{} has no usable line: {}",
            self.name,
            why.as_deref().unwrap_or("it holds no requests")
        )
    }
}

/// Returns how long before it was logged a request came. It is in whole seconds unless the log's times are finer.
fn elapsed(seconds: Option<&[u8]>, is_fine: bool) -> Micros {
    let seconds = seconds.and_then(|text| {
        Duration::try_from_secs_f64(str::from_utf8(text).ok()?.parse().ok()?).ok()
    });
    seconds.map(micros).map_or(0, |time| {
        if is_fine { time } else { time.saturating_add(SECOND / 2) / SECOND * SECOND }
    })
}

pub(super) fn name(path: &Path) -> String {
    if is_stdin(path) { "standard input".into() } else { printable(&path.to_string_lossy()) }
}

fn unreadable(name: &str, error: &io::Error) -> String {
    format!("cannot read {name}: {error}")
}
