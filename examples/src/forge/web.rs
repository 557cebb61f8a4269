//! The pages. `maud` escapes whatever is put into them.

use std::sync::Arc;

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Form, Router};
use maud::{DOCTYPE, Markup, PreEscaped, html};
use ratelimit_core::{LimitStatus, Usage};
use serde::Deserialize;

use super::error::AppError;
use super::exports::{self, Exports, Project};

type Page = (StatusCode, Markup);

pub(super) fn routes() -> Router<Arc<Exports>> {
    Router::new()
        .route("/", get(home).post(submit))
        .route("/projects/{namespace}/{project}/export", post(export))
}

#[derive(Deserialize)]
struct Choice {
    project: Option<String>,
}

impl Choice {
    fn path(&self) -> &str {
        self.project.as_deref().map_or("acme/site", str::trim)
    }
}

async fn home(Form(choice): Form<Choice>) -> Page {
    match choice.path().parse() {
        Ok(project) => project_page(&project, html! {}).await,
        Err(problem) => problem_page(choice.path(), &problem),
    }
}

/// A form cannot put what is typed into its own address, so it has a route of its own.
async fn submit(
    exports: State<Arc<Exports>>,
    Form(choice): Form<Choice>,
) -> Result<Page, AppError> {
    match choice.path().parse() {
        Ok(project) => export(exports, Path(project)).await,
        Err(problem) => Ok(problem_page(choice.path(), &problem)),
    }
}

async fn export(
    State(exports): State<Arc<Exports>>,
    Path(project): Path<Project>,
) -> Result<Page, AppError> {
    let export = exports.export_project(&project).await?;
    let news = html! {
        p.done role="status" { "Export " (export.id) " of " b { (export.project) } " is ready." }
    };
    Ok(project_page(&project, news).await)
}

async fn project_page(project: &Project, news: Markup) -> Page {
    // The page is worth showing, and an export has run, even if the store cannot say what is left.
    let usage = exports::usage(project).await.ok();
    let content = html! { (news) @if let Some(usage) = usage { (budgets(&usage)) } };
    (StatusCode::OK, layout(&project.path(), &content))
}

fn problem_page(path: &str, problem: &str) -> Page {
    (StatusCode::BAD_REQUEST, layout(path, &html! { p.problem role="alert" { (problem) } }))
}

fn layout(path: &str, content: &Markup) -> Markup {
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                link rel="icon" href="data:,";
                title { "Export a project · forge" }
                style { (PreEscaped(include_str!("style.css"))) }
            }
            body {
                h1 { "Export a project" }
                form method="post" action="/" {
                    label for="project" { "Project" }
                    input #project name="project" value=(path) placeholder="namespace/project" required;
                    button { "Export" }
                    button.quiet formmethod="get" { "Show what is left" }
                }
                (content)
            }
        }
    }
}

/// Every number here comes from the limiter.
fn budgets(usage: &Usage) -> Markup {
    html! {
        h2 { "Exports left" }
        table {
            @for limit in usage.limits() {
                tr {
                    th scope="row" { (whose(limit)) }
                    td { meter value=(limit.remaining()) max=(limit.capacity()) {} }
                    td {
                        (limit.remaining()) " of " (limit.capacity())
                        @if let Some(window) = limit.window() {
                            small { " in any " (window.as_secs() / 60) " minutes" }
                        }
                    }
                }
            }
        }
        @match usage.wait().map(|wait| wait.as_secs_f64().ceil()) {
            _ if usage.limits().is_empty() => p { "No limit applies." },
            Some(0.0) => {},
            Some(seconds) => p.problem { "The next export can start in " (seconds) " seconds." },
            None => p.problem { "Exports are turned off." },
        }
    }
}

fn whose(limit: &LimitStatus) -> &'static str {
    match limit.fields().next() {
        Some("project") => "This project",
        Some("namespace") => "This namespace",
        _ => "You",
    }
}
