//! The charts of the page. Shapes are SVG that stretches, and labels are HTML that does not.

#![expect(clippy::cast_precision_loss, reason = "a picture needs only a few digits")]

use std::fmt::Write as _;

use maud::{Markup, html};

use super::timeline::{Step, Timeline};
use super::words::{counted, grouped, moment};

/// Draws a bar for each step of time. `class` colours the bars, and `height` says what they show.
pub(super) fn bars(timeline: &Timeline, class: &str, height: fn(&Step) -> u64) -> Markup {
    let (Some(first), Some(last)) = (timeline.steps.first(), timeline.steps.last()) else {
        return html! {};
    };
    let top = round_up(timeline.steps.iter().map(height).max().unwrap_or(0));
    let end = last.start + timeline.width;
    let across = |span| share(span, end - first.start);
    let shapes = html! {
        @for step in timeline.steps.iter().filter(|step| height(step) > 0) {
            // The least count stays visible beside the greatest.
            @let tall = share(height(step), top).max(1.0);
            rect class=(class) x=(short(across(step.start - first.start))) y=(short(100.0 - tall))
                width=(short(0.85 * across(timeline.width))) height=(short(tall)) {
                title {
                    (moment(step.start)) ": " (counted(step.requests, "request")) ", "
                    (grouped(step.denied)) " denied"
                }
            }
        }
    };
    let ticks = html! { span { (moment(first.start)) } span { (moment(end)) } };
    frame(&format!("{class} over time"), top, &shapes, &html! {}, &ticks)
}

/// Draws the callers' peaks from the highest, with a line at the limit. `peaks` is from the lowest.
pub(super) fn peaks(peaks: &[u64], limit: Option<u64>) -> Markup {
    let count = peaks.len();
    let top = round_up(peaks.last().copied().max(limit).unwrap_or(0));
    // The scale of ranks is logarithmic, since the few busiest callers are the ones that matter.
    let across = |rank: usize| 100.0 * (rank as f64).ln() / (count as f64 + 1.0).ln();
    let outline = |ceiling: u64| {
        let (mut path, mut rank) = (String::from("M0 100"), 1);
        while rank <= count {
            let height = share(peaks[count - rank].min(ceiling), top);
            rank = (rank + 1 + rank / 64).min(count + 1);
            _ = write!(path, "V{:.2}H{:.2}", 100.0 - height, across(rank));
        }
        path + "V100Z"
    };
    let shapes = html! {
        @if limit.is_some() { path.denials d=(outline(u64::MAX)) {} }
        path.requests d=(outline(limit.unwrap_or(u64::MAX))) {}
    };
    let line = html! {
        @if let Some(limit) = limit {
            // Near the top, a label above the line would run into the title.
            div.limit.high[share(limit, top) > 80.0] style={ "bottom:" (short(share(limit, top))) "%" } {
                span { "limit " (grouped(limit)) }
            }
        }
    };
    let ranks = std::iter::successors(Some(1_usize), |rank| rank.checked_mul(10));
    let ticks = html! {
        @for rank in ranks.take_while(|rank| *rank <= count) {
            span.rank style={ "left:" (short(across(rank))) "%" } { (brief(rank as u64)) }
        }
    };
    frame("the callers' peaks, from the highest", top, &shapes, &line, &ticks)
}

fn frame(label: &str, top: u64, shapes: &Markup, overlay: &Markup, ticks: &Markup) -> Markup {
    html! {
        div.chart {
            div.scale { @for mark in [top, top / 2, 0] { span { (brief(mark)) } } }
            div.plot {
                svg viewBox="0 0 100 100" preserveAspectRatio="none" role="img" aria-label=(label) {
                    (shapes)
                }
                (overlay)
            }
            div.ticks { (ticks) }
        }
    }
}

/// Returns a round, even number that is no less than `most`, for the top of a scale.
fn round_up(most: u64) -> u64 {
    let unit = 10_u64.pow(most.max(1).ilog10());
    let unit = if unit == 1 {
        2
    } else if most / unit < 3 && unit > 10 {
        unit / 5
    } else {
        unit
    };
    most.max(1).div_ceil(unit).saturating_mul(unit)
}

/// Returns a round number in few characters, such as `1.5k`.
fn brief(number: u64) -> String {
    let units = [(1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k")];
    let unit = units.into_iter().find(|(size, _)| number as f64 >= *size);
    unit.map_or_else(
        || number.to_string(),
        |(size, name)| format!("{}{name}", number as f64 / size),
    )
}

fn share(part: u64, whole: u64) -> f64 {
    100.0 * part as f64 / whole as f64
}

fn short(number: f64) -> String {
    format!("{number:.2}")
}
