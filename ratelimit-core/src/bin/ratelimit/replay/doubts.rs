//! Looks for the signs that a log has been misread, once all of it is known.

use std::collections::BTreeMap;
use std::time::SystemTime;

use super::addresses::{address, is_private};
use super::intake::{Intake, Skipped};
use super::tally::Tally;
use super::words::{counted, grouped, moment, percent, quote};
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
        warnings.add("implausible", || format!("A request's time is {}, which is not plausible: check the column that --time names.", moment(time)));
    }
    if !tally.has_seconds && requests >= FEW {
        warnings.add("rounded", || "Every time is on the minute, so peaks may be too high: if a spreadsheet has dropped the seconds, export the log again.".into());
    }
    for limit in &tally.limits {
        let mut private = BTreeMap::<_, u64>::new();
        for (caller, id) in limit.callers.iter().zip(0..).filter(|(caller, _)| caller.requests > 0)
        {
            for (_, text) in
                callers[limit.keys.caller].values(id).filter(|(is_address, _)| *is_address)
            {
                match address(text) {
                    Some(address) if is_private(address) => *private.entry(address).or_default() += caller.requests,
                    Some(_) => {}
                    None => warnings.add("address", || format!("The caller {} is no address: say where that is, with --format, --log-format or --field ip=KEY.", quote(text))),
                }
            }
        }
        if let Some((proxy, count)) = private.into_iter().find(|(_, count)| 2 * count > requests) {
            let share = percent(count, requests);
            warnings.add("proxy", || format!("The private address {proxy} is behind {share} of the requests. If it is your proxy, log X-Forwarded-For, and give --trusted-proxies."));
        }
    }
    std::mem::take(warnings).sentences()
}
