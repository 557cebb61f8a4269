//! `ratelimit replay`: what limits would have done to the traffic in a log.
//!
//! One thread does the `intake`: it reads `lines` in a `format`, picks values by the `schema`, numbers
//! the `callers`, and puts the requests in `order`. The other keeps the `tally` of the limiter's
//! decisions and of each caller's `demand`. The `report`, with its `doubts`, then becomes the `answer` and the `page`.

mod addresses;
mod answer;
mod arguments;
mod callers;
mod calls;
mod charts;
mod demand;
mod doubts;
mod format;
mod intake;
mod lines;
mod order;
mod page;
mod report;
mod row;
mod schema;
mod source;
mod tally;
mod timeline;
mod times;
mod trial;
mod words;

use std::collections::HashSet;
use std::io::{self, IsTerminal};
use std::path::Path;
use std::sync::{Arc, mpsc};
use std::{fs, thread};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use ratelimit_core::admin::{MAX_LIMITS, MAX_NUMBER};

pub(super) use self::arguments::Arguments;
use self::intake::{Intake, name};
use self::lines::is_stdin;
use self::report::Report;
use self::schema::Schema;
use self::tally::Tally;
use super::output::{Abort, Exit, Output};

/// How many batches of requests may wait for the limiter.
const WAITING_BATCHES: usize = 16;

pub(super) async fn run(mut arguments: Arguments) -> Result<Output, Abort> {
    if arguments.files.is_empty() {
        if io::stdin().is_terminal() {
            return Err(Abort::misused("name a log to replay, or pipe one in"));
        }
        arguments.files.push("-".into());
    }
    check(&arguments).map_err(Abort::misused)?;
    let schema = Schema::new(&arguments).map_err(Abort::misused)?;
    let mut tally = Tally::new(&arguments, &schema).map_err(Abort::misused)?;
    let arguments = Arc::new(arguments);
    // Many requests wait to be put in order, so each has little more room than its keys and costs need.
    let intake = match (schema.keys.len(), schema.costs.len()) {
        (..=1, ..=1) => replay::<1, 1>(&arguments, schema, &mut tally).await,
        (..=5, ..=2) => replay::<5, 2>(&arguments, schema, &mut tally).await,
        _ => replay::<{ 2 * MAX_LIMITS }, MAX_LIMITS>(&arguments, schema, &mut tally).await,
    };
    let report = Report::new(&arguments, intake?, tally);
    let mut output = answer::output(&report);
    if let Some(path) = &arguments.html
        && let Err(error) = fs::write(path, page::render(&report))
    {
        output.errors.push(format!("cannot write {}: {error}", path.display()));
        output.exit = Exit::Misused;
    }
    Ok(output)
}

/// Finds the mistakes that no one flag shows, before any time is spent on reading.
fn check(Arguments { limits, files, html, .. }: &Arguments) -> Result<(), String> {
    if limits.len() > MAX_LIMITS {
        return Err(format!("there are {} limits: give at most {MAX_LIMITS}", limits.len()));
    }
    let mut ids = HashSet::new();
    if let Some(id) = limits.iter().map(|limit| limit.spec.id()).find(|id| !ids.insert(*id)) {
        return Err(format!("`{id}` is given twice: to compare two numbers, replay once for each"));
    }
    let real = |path: &Path| path.canonicalize().unwrap_or_else(|_| path.into());
    let mut logs = HashSet::new();
    if let Some(path) = files.iter().find(|path| !logs.insert(real(path))) {
        return Err(format!("{} is named twice, which would double its requests", name(path)));
    }
    let Some(html) = html else { return Ok(()) };
    if logs.contains(&real(html)) {
        return Err(format!("--html would overwrite the log {}: name another file", name(html)));
    }
    match html.parent().filter(|folder| !folder.as_os_str().is_empty() && !folder.is_dir()) {
        Some(folder) => Err(format!("--html needs the folder {}: create it", folder.display())),
        None => Ok(()),
    }
}

/// Reads the logs on a thread of its own, and tallies their requests on this one.
async fn replay<const KEYS: usize, const COSTS: usize>(
    arguments: &Arc<Arguments>,
    schema: Schema,
    tally: &mut Tally,
) -> Result<Intake, Abort> {
    let (sender, batches) = mpsc::sync_channel(WAITING_BATCHES);
    let (progress, arguments) = (progress(arguments), Arc::clone(arguments));
    let bar = progress.clone();
    let reader = thread::Builder::new()
        .spawn(move || intake::read::<KEYS, COSTS>(&arguments, &schema, &bar, &sender))
        .map_err(|error| Abort::failed(format!("cannot start a thread: {error}")))?;
    for batch in batches {
        for request in &batch {
            // A call is negative if the log has its refund, and starts after its charge.
            let costs = request.costs.map(|cost| cost.max(0).cast_unsigned().min(MAX_NUMBER));
            let added = tally.add(request.time, &costs, &request.ids).await;
            added.map_err(Abort::failed)?;
        }
    }
    let intake = reader.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
    progress.finish_and_clear();
    intake.map_err(Abort::misused)
}

/// Returns a bar of the bytes that have been read, which shows only on a terminal.
fn progress(arguments: &Arguments) -> ProgressBar {
    let sizes = arguments.files.iter().map(|path| {
        let file = fs::metadata(path).ok().filter(|file| file.is_file() && !is_stdin(path));
        file.map(|file| file.len())
    });
    let (bar, template) = match sizes.sum() {
        Some(total) => (ProgressBar::new(total), "replaying {wide_bar} {percent}%, {eta} left"),
        None => (ProgressBar::no_length(), "replaying: {bytes} read in {elapsed}"),
    };
    let style = ProgressStyle::with_template(template);
    let style = style.unwrap_or_else(|_| ProgressStyle::default_bar());
    bar.with_style(style).with_finish(ProgressFinish::AndClear)
}
