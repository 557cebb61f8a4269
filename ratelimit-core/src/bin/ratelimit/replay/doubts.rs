//! Looks for the signs that a log has been misread, once all of it is known.

use std::collections::BTreeMap;
use std::time::SystemTime;

use super::addresses::{address, is_private};
use super::callers::Callers;
use super::intake::{Intake, Skipped};
use super::tally::{LimitTally, Tally};
use super::words::{Warnings, counted, grouped, moment, percent, quote};
use crate::time::{DAY, Micros, since_epoch};

/// The start of the year 2000.
const EARLIEST: Micros = 10_957 * DAY;
/// Fewer requests than this may all be on the minute by chance.
const FEW: u64 = 5;

/// Returns a sentence for each, with its remedy.
pub(super) fn find(intake: &mut Intake, tally: &Tally, requests: u64) -> Vec<String> {
    let Intake { callers, warnings, skipped, late, first_skipped, .. } = intake;
    if let Some(Skipped { file, line, cause }) = first_skipped {
        warnings.add("skipped", || {
            format!(
                "Skipped {}. The first is line {line} of {file}: {cause}.",
                counted(*skipped, "line")
            )
        });
    }
    if *late > 0 {
        warnings.add("late", || {
            format!("Of those, {} came too far out of order: see --reorder.", grouped(*late))
        });
    }
    let plausible = EARLIEST..since_epoch(SystemTime::now()) + 2 * DAY;
    if let Some(time) =
        tally.span.into_iter().flat_map(<[_; 2]>::from).find(|time| !plausible.contains(time))
    {
        warnings.add("implausible", || {
            let remedy = "check the column that --time names";
            format!("A request's time is {}, which is not plausible: {remedy}.", moment(time))
        });
    }
    if !tally.has_seconds && requests >= FEW {
        warnings.add("rounded", || {
            let remedy = "if a spreadsheet has dropped the seconds, export the log again";
            format!("Every time is on the minute, so peaks may be too high: {remedy}.")
        });
    }
    for limit in &tally.limits {
        check_addresses(limit, &callers[limit.keys.caller], requests, warnings);
    }
    std::mem::take(warnings).sentences()
}

fn check_addresses(limit: &LimitTally, names: &Callers, requests: u64, warnings: &mut Warnings) {
    let mut private = BTreeMap::<_, u64>::new();
    for (caller, id) in limit.callers.iter().zip(0..).filter(|(caller, _)| caller.requests > 0) {
        for (_, text) in names.values(id).filter(|(is_address, _)| *is_address) {
            match address(text) {
                Some(it) if is_private(it) => *private.entry(it).or_default() += caller.requests,
                Some(_) => {}
                None => warnings.add("address", || {
                    let remedy = "say where that is, with --format, --log-format or --field ip=KEY";
                    format!("The caller {} is no address: {remedy}.", quote(text))
                }),
            }
        }
    }
    if let Some((proxy, count)) = private.into_iter().find(|(_, count)| 2 * count > requests) {
        let share = percent(count, requests);
        let remedy = "If it is your proxy, log X-Forwarded-For, and give --trusted-proxies";
        warnings.add("proxy", || {
            format!("The private address {proxy} is behind {share} of the requests. {remedy}.")
        });
    }
}
