//! The commands that read counters: `status`, `top` and `reset`.

use serde_json::{Value, json};

use super::arguments::{Caller, Scope};
use super::output::{Abort, Exit, Output, count};
use super::row::Row;
use super::selection::Selection;
use super::survey::{Findings, Survey};
use crate::env::Env;
use crate::limiter::{Mode, OVERRIDES};
use crate::overrides::file;
use crate::{ConfigError, LimiterBuilder};

pub(super) async fn status(caller: &Caller, scope: Scope) -> Result<Output, Abort> {
    let selection = Selection::new(caller)?;
    let findings = run(Survey {
        scope: &scope,
        wants: &|name| selection.covers(name) || name.limit.fields.is_empty(),
        keeps: &|row| {
            row.counter.is_exhausted() || row.counter.is_in_use() && selection.covers(&row.name)
        },
        clears: false,
    })
    .await?;

    let worst = findings.rows.first().filter(|row| row.counter.is_exhausted());
    let headline = match worst.and_then(|row| Some((row, row.blockage()?))) {
        Some((row @ Row { name, .. }, blockage)) => {
            let state = if row.is_ban() { "is a ban in force" } else { "is used up" };
            format!("Blocked {blockage}: {} of policy {} {state}.", name.limit.id, name.policy)
        }
        None if !findings.failures.is_empty() => {
            "Not blocked by any counter that could be read.".into()
        }
        None if findings.total == 0 => format!("Not blocked: {}", nothing_found(&findings)),
        None => "Not blocked by these counters.".into(),
    };
    let mut output = listing(&headline, &findings);
    output.json["blocked"] = worst.is_some().into();
    output.json["until"] = worst.and_then(Row::until).into();
    if worst.is_none() && caller.project.is_none() && caller.namespace.is_none() && !caller.global {
        output.paragraph(["A caller can also be blocked by a budget that it shares: add --project, --namespace or --field."]);
    } else if worst.is_some() && findings.failures.is_empty() {
        output.exit = Exit::Found;
    }

    let overrides = overrides_for(&selection, &scope, &mut output);
    if !overrides.is_empty() {
        let heading =
            "The service also applies these overrides, which can change the answer:".into();
        output.paragraph(
            [heading].into_iter().chain(overrides.iter().map(|line| format!("  {line}"))),
        );
    }
    output.json["overrides"] = overrides.into();
    Ok(output)
}

pub(super) async fn top(scope: Scope) -> Result<Output, Abort> {
    let keeps = &|row: &Row| row.counter.is_in_use();
    let findings = run(Survey { scope: &scope, wants: &|_| true, keeps, clears: false }).await?;
    let headline = match findings.total {
        0 => format!("Nothing to list: {}", nothing_found(&findings)),
        total => format!("{} in use, {} used up.", count(total, "counter"), findings.exhausted),
    };
    Ok(listing(&headline, &findings))
}

pub(super) async fn reset(caller: &Caller, scope: Scope, dry_run: bool) -> Result<Output, Abort> {
    let selection = Selection::new(caller)?;
    if caller.global && scope.policy.is_none() {
        let message = "--global would clear the shared budgets of every policy: add --policy";
        return Err(Abort(Exit::Misused, message.into()));
    }
    let wants = &|name: &_| selection.covers(name);
    // A ban that has ended is listed, since forgetting its steps shortens the next one.
    let keeps = &|row: &Row| row.counter.is_in_use() || row.is_ban();
    let findings = run(Survey { scope: &scope, wants, keeps, clears: !dry_run }).await?;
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
    output.json["dry_run"] = dry_run.into();
    Ok(output)
}

async fn run(survey: Survey<'_>) -> Result<Findings, Abort> {
    let misused = |error: ConfigError| Abort(Exit::Misused, error.to_string());
    let builder = LimiterBuilder::from_env().map_err(misused)?;
    let reason = match builder.mode() {
        Mode::Redis => {
            let findings = survey.run(builder.redis_settings().map_err(misused)?).await;
            return findings.map_err(|failure| Abort(Exit::Failed, failure));
        }
        Mode::Memory => "`memory`, so each process of the service keeps its counters to itself",
        Mode::Disabled => "`disabled`, so the service keeps no counters",
    };
    Err(Abort(Exit::Misused, format!("there is nothing to read: RATE_LIMIT_MODE is {reason}")))
}

fn listing(headline: &str, findings: &Findings) -> Output {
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

fn nothing_found(findings: &Findings) -> String {
    match findings.scanned {
        0 => {
            "no counters were found. If there should be some, check RATE_LIMIT_PREFIX and --policy."
                .into()
        }
        scanned => format!("no counter in use matches, of {scanned} scanned."),
    }
}

/// A counter does not say that its policy is in shadow mode or off, nor exist for a limit of 0.
fn overrides_for(selection: &Selection, scope: &Scope, output: &mut Output) -> Vec<String> {
    let read = |path: &str| file::load(path.as_ref()).map_err(|mut problems| problems.remove(0));
    let overrides = Env::PROCESS.parse(OVERRIDES, read).unwrap_or_else(|error| {
        output.errors.push(format!("the overrides are left out: {error}"));
        None
    });
    overrides.unwrap_or_default().describe_for(&selection.context, scope.policy.as_deref())
}
