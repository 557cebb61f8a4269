//! Writes the report as one page, which has no script and loads nothing. maud escapes all text.

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::charts;
use super::report::{LimitReport, Report};
use crate::time::spell;

pub(super) fn render(report: &Report<'_>) -> String {
    let step = spell(report.timeline.width);
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy"
                    content="default-src 'none'; style-src 'unsafe-inline'";
                title { "Replay: " (report.headline()) }
                style { (PreEscaped(include_str!("page.css"))) }
            }
            body {
                header {
                    p.quiet { "ratelimit replay of " (report.files.join(", ")) }
                    h1 { (report.headline()) }
                    p { (report.notes().join(" ")) }
                    @for warning in &report.warnings { p.warning { (warning) } }
                }
                @if report.requests > 0 {
                    section.pair {
                        @if report.has_numbers() {
                            div {
                                h3 { "Denials in each " (step) }
                                (charts::bars(&report.timeline, "denials", |step| step.denied))
                            }
                        }
                        div {
                            h3 { "Requests in each " (step) }
                            (charts::bars(&report.timeline, "requests", |step| step.requests))
                        }
                    }
                }
                @for limit in &report.limits { (section(limit, report.requests)) }
                @if let Some(attribute) = report.attribute.as_ref().filter(|_| report.limits.len() > 1) {
                    section { h2 { "As one policy that denies nobody" } code { (attribute) } }
                }
            }
        }
    };
    page.into_string()
}

fn section(limit: &LimitReport<'_>, requests: u64) -> Markup {
    let (headings, rows) = limit.table();
    html! {
        section {
            h2 { (limit.title()) }
            p { (limit.notes(requests).join(" ")) }
            @if limit.callers() > 0 {
                div.pair {
                    div {
                        h3 { "Each caller's peak: the most it asked for in one window" }
                        (charts::peaks(&limit.peaks, limit.trial.number))
                        p.quiet.axis { "Callers by rank, the busiest first (log scale)" }
                    }
                    div {
                        @for suggestion in &limit.suggestions {
                            h3 { "To leave " (suggestion.share) " of its callers untouched" }
                            code { (limit.advice(suggestion)) }
                        }
                    }
                }
            }
            @if !rows.is_empty() {
                h3 { @if limit.denied > 0 { "The callers most affected" } @else { "The busiest callers" } }
                table {
                    thead { tr { @for heading in &headings { th { (heading) } } } }
                    tbody {
                        @for row in &rows {
                            tr {
                                @for (cell, heading) in row.iter().zip(&headings) {
                                    td data-label=(heading) { bdi { (cell) } }
                                }
                            }
                        }
                    }
                }
            }
        }
    }
}
