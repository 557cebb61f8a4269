//! The JSON API, and the `OpenAPI` document that is made from its code.

mod answers;
mod body;
mod handlers;
mod requests;

use std::sync::Arc;

use axum::routing::get;
use axum::{Json, Router};
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa::openapi::{ContentBuilder, OpenApi, Ref, ResponseBuilder};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::problem::{self, Document};
use crate::service::Service;

/// What any operation may answer beside a 200.
const PROBLEMS: [(&str, &str); 9] = [
    ("400", "The request is a mistake."),
    ("401", "The token is missing or wrong."),
    ("403", "The token may not do this, or the request is from a browser."),
    ("404", "The server's file has no such policy."),
    ("408", "The body came too slowly."),
    ("409", "The ticket's call is settled already."),
    ("410", "The ticket has expired, so its charge stands."),
    ("413", "The body or the context is too large."),
    ("503", "Redis did not confirm it. Try again."),
];

#[derive(utoipa::OpenApi)]
#[openapi(
    info(title = "ratelimit-server", description = "Exact rate limits. A refusal is a 200, since the request worked."),
    components(schemas(Document)),
    security(("token" = []), ()),
)]
struct Api;

pub(crate) fn routes() -> Router<Arc<Service>> {
    let (router, mut document) = OpenApiRouter::with_openapi(<Api as utoipa::OpenApi>::openapi())
        .routes(routes!(handlers::check))
        .routes(routes!(handlers::extend))
        .routes(routes!(handlers::settle))
        .routes(routes!(handlers::charge))
        .routes(routes!(handlers::peek))
        .routes(routes!(handlers::reset))
        .routes(routes!(handlers::restore))
        .split_for_parts();
    add_what_all_share(&mut document);
    router.route("/openapi.json", get(async move || Json(document)))
}

fn add_what_all_share(document: &mut OpenApi) {
    let token = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    document.components.get_or_insert_default().add_security_scheme("token", token);
    for operation in document.paths.paths.values_mut().filter_map(|path| path.post.as_mut()) {
        for (status, description) in PROBLEMS {
            let content =
                ContentBuilder::new().schema(Some(Ref::from_schema_name("Problem"))).build();
            let response = ResponseBuilder::new()
                .description(description)
                .content(problem::MEDIA_TYPE, content);
            operation.responses.responses.insert(status.into(), response.build().into());
        }
    }
}
