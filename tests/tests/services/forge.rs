//! One `forge` process.

use std::net::SocketAddr;

use ratelimit_examples::forge::proto::exports_client::ExportsClient;
use ratelimit_examples::forge::proto::{ExportProjectRequest, ExportProjectsRequest};
use ratelimit_tests::{Fetch, Service, Site};
use serde_json::json;
use tonic::Code;
use tonic::transport::Channel;

use crate::FORGE;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Way {
    Web,
    Rest,
    GraphQl,
    Grpc,
}

pub(crate) const WAYS: [Way; 4] = [Way::Web, Way::Rest, Way::GraphQl, Way::Grpc];

pub(crate) struct Forge {
    service: Service,
    site: Site,
    grpc: ExportsClient<Channel>,
}

impl Forge {
    pub(crate) fn start(variables: &[(&str, &str)]) -> Self {
        let service = Service::start(FORGE, variables);
        let site = Site::at(service.address());
        let grpc = ExportsClient::new(Channel::from_shared(site.url("")).unwrap().connect_lazy());
        Self { service, site, grpc }
    }

    /// Whether the export ran. If not, it must have been denied. `caller` is a header.
    pub(crate) async fn export(&self, way: Way, caller: (&'static str, &str), path: &str) -> bool {
        let post = |path: &str| self.site.post(path).header(caller.0, caller.1);
        let (has_run, is_denied) = match way {
            Way::Web | Way::Rest => {
                let prefix = if let Way::Rest = way { "/api" } else { "" };
                let status = post(&format!("{prefix}/projects/{path}/export")).fetch().await.status;
                (status == 200, status == 429)
            }
            Way::GraphQl => {
                let query = format!("mutation {{ exportProject(path: {path:?}) {{ id }} }}");
                let answer = post("/graphql").json(&json!({ "query": query })).fetch().await.json();
                let code = &answer["errors"][0]["extensions"]["code"];
                (answer["data"]["exportProject"]["id"].is_number(), code == "RATE_LIMITED")
            }
            Way::Grpc => {
                let mut request = tonic::Request::new(ExportProjectRequest { path: path.into() });
                request.metadata_mut().insert(caller.0, caller.1.parse().unwrap());
                let outcome = self.grpc.clone().export_project(request).await;
                (
                    outcome.is_ok(),
                    outcome.is_err_and(|status| status.code() == Code::ResourceExhausted),
                )
            }
        };
        assert_ne!(has_run, is_denied, "{way:?}: {}", self.service.log());
        has_run
    }

    pub(crate) fn address(&self) -> SocketAddr {
        self.service.address()
    }

    pub(crate) async fn completed(&self) -> u64 {
        self.site.get("/api/exports").fetch().await.json()["completed"].as_u64().unwrap()
    }
}

const ADA: (&str, &str) = ("authorization", "Bearer ada");

#[tokio::test]
async fn without_set_up_every_way_in_spends_one_budget() {
    let forge = Forge::start(&[]);
    for (turn, way) in WAYS.into_iter().cycle().take(9).enumerate() {
        assert_eq!(forge.export(way, ADA, "acme/site").await, turn < 5, "{turn}");
    }
    assert!(forge.export(Way::Rest, ("authorization", "bearer grace"), "acme/site").await);
    assert_eq!(forge.site.get("/api/exports").fetch().await.json(), json!({ "completed": 6 }));
}

#[tokio::test]
async fn a_stream_of_exports_ends_where_the_budget_does() {
    let forge = Forge::start(&[]);
    let request = ExportProjectsRequest { paths: vec!["acme/site".into(); 7] };
    let mut exports = forge.grpc.clone().export_projects(request).await.unwrap().into_inner();
    for id in 1..=5 {
        assert_eq!(exports.message().await.unwrap().unwrap().id, id);
    }
    assert_eq!(exports.message().await.unwrap_err().code(), Code::ResourceExhausted);
}

#[tokio::test]
async fn an_untrusted_forwarding_header_buys_nothing_and_is_warned_of_once() {
    let forge = Forge::start(&[]);
    for turn in 0..7 {
        let caller = ("x-forwarded-for", &*format!("192.0.2.{turn}"));
        assert_eq!(forge.export(Way::Rest, caller, "acme/site").await, turn < 5);
    }
    assert_eq!(forge.service.log().matches("RATE_LIMIT_TRUSTED_PROXY_CIDRS").count(), 1);
}

#[tokio::test]
async fn the_page_shows_what_is_left_and_its_form_exports() {
    let forge = Forge::start(&[]);
    let page = forge.site.get("/").fetch().await.body;
    assert!(["10 of 10", "5 of 5", "50 of 50"].iter().all(|left| page.contains(left)), "{page}");

    let submit =
        || forge.site.post("/").header("accept", "text/html").form(&[("project", "acme/site")]);
    let page = submit().fetch().await.body;
    assert!(["9 of 10", "4 of 5", "49 of 50"].iter().all(|left| page.contains(left)), "{page}");
    assert_eq!(submit().statuses(4).await, [200; 4]);

    let denial = submit().fetch().await;
    assert_eq!(
        (denial.status, denial.header("content-type")),
        (429, Some("text/html; charset=utf-8"))
    );
    assert!(forge.site.get("/").fetch().await.body.contains("The next export can start in"));
}

#[tokio::test]
async fn odd_names_are_projects_like_any_other_and_stay_text() {
    let forge = Forge::start(&[]);
    let page =
        forge.site.post("/projects/%22%3E%3Cscript%3E/a%20%7Bb%7D%3A%C3%A9/export").fetch().await;
    assert!(
        page.body.contains("&quot;&gt;&lt;script&gt;/a {b}:é") && !page.body.contains("<script")
    );

    let long = "x".repeat(4000);
    let reply = forge.site.post(&format!("/api/projects/acme%2Fteam/{long}/export")).fetch().await;
    assert_eq!(reply.json(), json!({ "id": 2, "project": format!("acme/team/{long}") }));
    assert!(forge.site.get("/").fetch().await.body.contains("49 of 50"));

    let problem = forge.site.post("/").form(&[("project", "<b>")]).fetch().await;
    assert_eq!(problem.status, 400);
    assert!(problem.body.contains("&lt;b&gt;&quot; is not a project"), "{}", problem.body);
}

#[tokio::test]
async fn metrics_count_decisions_without_naming_callers() {
    let forge = Forge::start(&[]);
    for _ in 0..7 {
        forge.export(Way::Rest, ADA, "acme/site").await;
    }
    let metrics = forge.site.get("/metrics").fetch().await.body;
    for line in [
        r#"ratelimit_decisions_total{policy="export",limit="none",outcome="allowed"} 5"#,
        r#"ratelimit_decisions_total{policy="export",limit="client_id:sliding:5m",outcome="denied"} 2"#,
    ] {
        assert!(metrics.contains(line), "{metrics}");
    }
    assert!(!metrics.contains("ada") && !metrics.contains("acme"), "{metrics}");
}

#[tokio::test]
async fn the_disabled_mode_turns_every_way_off() {
    let forge = Forge::start(&[("RATE_LIMIT_MODE", "disabled")]);
    for way in WAYS.into_iter().cycle().take(60) {
        assert!(forge.export(way, ADA, "acme/site").await);
    }
    assert!(forge.site.get("/").fetch().await.body.contains("No limit applies."));
}
