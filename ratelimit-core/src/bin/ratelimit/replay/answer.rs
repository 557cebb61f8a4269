//! Writes the report for the terminal, and as JSON.

use serde_json::{Map, Value, json};

use super::intake::Skipped;
use super::report::{LimitReport, Report};
use super::words::timestamp;
use crate::output::{Exit, Output};
use crate::time::{Micros, SECOND};

pub(super) fn output(report: &Report<'_>) -> Output {
    let mut output = Output::new(to_json(report), Exit::Fine);
    output.paragraph(
        [report.headline() + "."].into_iter().chain(report.notes()).chain(report.warnings.clone()),
    );
    output.errors.clone_from(&report.warnings);
    for limit in &report.limits {
        output.paragraph([limit.title()].into_iter().chain(limit.notes(report.requests)));
        let (headings, rows) = limit.table();
        if !rows.is_empty() {
            let rows = rows.iter().map(|row| row.join("\t"));
            output.paragraph([headings.join("\t").to_uppercase()].into_iter().chain(rows));
        }
        if limit.callers() > 0 {
            output.paragraph(limit.suggestions.iter().map(|suggestion| {
                format!("To leave {} untouched:\t{}", suggestion.share, limit.advice(suggestion))
            }));
        }
    }
    if let Some(attribute) = report.attribute.as_ref().filter(|_| report.limits.len() > 1) {
        output.paragraph(["As one policy that denies nobody:", attribute]);
    }
    output
}

fn to_json(report: &Report<'_>) -> Value {
    let steps = report.timeline.steps.iter().map(
        |step| json!({"start": time(step.start), "requests": step.requests, "denied": step.denied}),
    );
    let first_skipped =
        report.intake.first_skipped.as_ref().map(
            |Skipped { file, line, cause }| json!({"file": file, "line": line, "cause": cause}),
        );
    json!({
        "requests": report.requests,
        "denied": report.denied,
        "filtered": report.intake.filtered,
        "skipped": report.intake.skipped,
        "late": report.intake.late,
        "first_skipped": first_skipped,
        "warnings": report.warnings,
        "from": report.span.map(|(from, _)| time(from)),
        "to": report.span.map(|(_, to)| time(to)),
        "limits": report.limits.iter().map(limit_json).collect::<Value>(),
        "attribute": report.attribute,
        "timeline": {"step_seconds": report.timeline.width / SECOND, "steps": steps.collect::<Value>()},
    })
}

fn limit_json(limit: &LimitReport<'_>) -> Value {
    let spec = &limit.trial.spec;
    let suggested = limit.suggestions.iter().map(|suggestion| {
        let advice = json!({"number": suggestion.number, "attribute": suggestion.attribute()});
        (suggestion.key.to_owned(), advice)
    });
    let top = limit.top.iter().map(|(values, caller)| {
        let fields = spec.fields().zip(values);
        let fields = fields.map(|(field, value)| (field.to_owned(), json!(value)));
        let when = |at| (caller.denied > 0).then(|| time(at));
        json!({
            "fields": fields.collect::<Map<_, _>>(),
            "requests": caller.requests,
            "peak": caller.peak,
            "peak_at": time(caller.peak_at),
            "denied": caller.denied,
            "first_denied": when(caller.first_denied),
            "last_denied": when(caller.last_denied),
        })
    });
    json!({
        "id": spec.id(),
        "number": limit.trial.number,
        "burst": limit.trial.burst,
        "requests": limit.requests,
        "denied": limit.denied,
        "callers": limit.callers(),
        "callers_denied": limit.callers_denied,
        "peak": {"p50": limit.peak(500), "p99": limit.peak(990), "max": limit.peak(1000)},
        "suggested": suggested.collect::<Map<_, _>>(),
        "top": top.collect::<Value>(),
    })
}

fn time(time: Micros) -> String {
    timestamp(time).to_string()
}
