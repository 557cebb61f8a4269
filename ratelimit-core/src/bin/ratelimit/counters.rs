//! The commands that walk the counters: `top` and `reset`.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use ratelimit_core::admin::CounterKey;
use serde_json::{Value, json};

use super::arguments::{Caller, Scope};
use super::output::{Abort, Exit, Output, count};
use super::relapse;
use super::row::Row;
use super::selection::Selection;
use super::service;
use super::survey::{Findings, Survey};
use crate::time::{DAY, micros};

/// Shows `top` again and again, until its reader goes. A failure of Redis does not end it.
pub(super) async fn watch(scope: &Scope, pause: Duration, as_json: bool) -> Result<Exit, Abort> {
    const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";
    loop {
        let answer = top(scope).await;
        if !as_json {
            _ = write!(
                io::stdout(),
                "{}",
                if io::stdout().is_terminal() { CLEAR_SCREEN } else { "\n" }
            );
        }
        let output = answer.or_else(|Abort(exit, message)| {
            let Exit::Failed = exit else { return Err(Abort(exit, message)) };
            let mut output = Output::new(json!({ "complete": false }), exit);
            output.errors.push(message);
            Ok(output)
        })?;
        if !output.show(as_json)? {
            return Ok(Exit::Fine);
        }
        tokio::time::sleep(pause).await;
    }
}

pub(super) async fn top(scope: &Scope) -> Result<Output, Abort> {
    let (deployment, keeps) = (service::locate().await?, &|row: &Row| row.counter.is_in_use());
    let findings =
        Survey { scope, wants: &|_| true, keeps, clears: false }.run(&deployment).await?;
    let headline = match findings.total {
        0 => format!("Nothing to list: {}", nothing_found(&findings)),
        total => format!("{} in use, {} used up.", count(total, "counter"), findings.exhausted),
    };
    Ok(listing(&headline, &findings))
}

pub(super) async fn reset(
    caller: &Caller,
    scope: &Scope,
    dry_run: bool,
    yes: bool,
) -> Result<Output, Abort> {
    let selection = Selection::new(caller)?;
    if caller.global && scope.policy.is_none() {
        let message = "--global would clear the shared budgets of every policy: add --policy";
        return Err(Abort::misused(message));
    }
    // Clearing a limit that never refills gives away all the credit ever spent, so it must be named.
    let passed_over = RefCell::new(BTreeSet::new());
    let wants = &|name: &CounterKey| {
        let is_kept = name.limit.is_forever() && scope.limit.is_none();
        if is_kept && selection.covers(name) {
            passed_over.borrow_mut().insert((name.policy.clone(), name.limit.id().to_owned()));
        }
        !is_kept && selection.covers(name)
    };
    let bans = RefCell::new(Vec::new());
    // A ban that has ended is listed, since forgetting its steps shortens the next one.
    let keeps = &|row: &Row| {
        bans.borrow_mut().extend(row.is_ban().then(|| row.name.clone()));
        row.counter.is_in_use() || row.is_ban()
    };
    let deployment = &service::locate_with(caller.ipv6_prefix).await?;
    if !dry_run && !yes && io::stdin().is_terminal() {
        let keeps = &|row: &Row| row.counter.is_in_use() && micros(row.name.limit.window()) >= DAY;
        if let total @ 1.. =
            (Survey { scope, wants, keeps, clears: false }).run(deployment).await?.total
        {
            confirm(total)?;
        }
    }
    let findings = Survey { scope, wants, keeps, clears: !dry_run }.run(deployment).await?;
    let counters = count(findings.total, "counter");
    let headline = match findings.total {
        0 => format!("Nothing to clear: {}", nothing_found(&findings)),
        _ if dry_run => format!("Would clear {counters}. Run it without --dry-run to do so."),
        _ => format!("Cleared {counters}, which stood at:"),
    };
    let mut output = listing(&headline, &findings);
    if findings.bans > 0 {
        let verb = if dry_run { "Would lift" } else { "Lifted" };
        let forgot = if dry_run { "forget" } else { "forgot" };
        let bans = count(findings.bans, "ban");
        output.paragraph([format!(
            "{verb} {bans} and {forgot} the steps taken, so a new ban starts at the first."
        )]);
    }
    tell_passed_over(&passed_over.take(), &mut output);
    // The reset is done, so a failure to look further must not hide its answer.
    match relapse::warnings(&bans.take(), caller, scope, deployment).await {
        Ok(warnings) => output.errors.extend(warnings),
        Err(Abort(_, cause)) => {
            output
                .errors
                .push(format!("warning: cannot tell if the ban will start again: {cause}"));
        }
    }
    output.json["dry_run"] = dry_run.into();
    Ok(output)
}

/// Each of the limits is a policy's name and an id.
fn tell_passed_over(limits: &BTreeSet<(String, String)>, output: &mut Output) {
    output.json["passed_over"] =
        limits.iter().map(|(policy, id)| json!({ "policy": policy, "limit": id })).collect();
    if !limits.is_empty() {
        output.paragraph(limits.iter().map(|(policy, id)| {
            format!(
                "Passed over {id} of policy {}, which never refills. To give back all that it has \
                 ever used, add --limit {id}",
                policy.escape_debug()
            )
        }));
    }
}

/// Asks the person at the terminal before long windows are cleared.
fn confirm(long_counters: u64) -> Result<(), Abort> {
    let (counters, mut answer) = (count(long_counters, "counter"), String::new());
    _ = write!(
        io::stderr(),
        "This clears {counters} with a window of a day or more, and cannot be undone. Go on? [y/N] "
    );
    _ = io::stdin().read_line(&mut answer);
    if ["y", "yes"].contains(&&*answer.trim().to_lowercase()) {
        return Ok(());
    }
    Err(Abort::misused(
        "nothing was cleared: --dry-run lists the counters, and --yes skips the question",
    ))
}

pub(super) fn listing(headline: &str, findings: &Findings) -> Output {
    let Findings { rows, total, failures, .. } = findings;
    let json = json!({
        "counters": rows.iter().map(Row::json).collect::<Value>(),
        "total": total,
        "complete": failures.is_empty(),
    });
    let mut output = Output::new(json, if failures.is_empty() { Exit::Fine } else { Exit::Failed });
    output
        .errors
        .extend(failures.iter().map(|failure| format!("the answer is partial: {failure}")));
    output.paragraph([headline]);
    if !rows.is_empty() {
        let left_out = total - rows.len() as u64;
        let rest =
            (left_out > 0).then(|| format!("... and {left_out} more: raise --rows to list them"));
        let lines = [Row::HEADINGS.into()].into_iter().chain(rows.iter().map(Row::cells));
        output.paragraph(lines.chain(rest));
    }
    output
}

pub(super) fn nothing_found(findings: &Findings) -> String {
    match findings.scanned {
        0 => {
            "no counters were found. If there should be some, check RATE_LIMIT_PREFIX and --policy."
                .into()
        }
        scanned => format!("no counter in use matches, of {scanned} scanned."),
    }
}
