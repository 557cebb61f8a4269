//! Real gateways, each from the configuration that the manual shows.

use std::fs::File;
use std::net::{SocketAddr, TcpStream};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use axum::Router;
use futures_util::future::join_all;
use ratelimit_tests::{Fetch, Port, Redis, Replica, Site, eventually, program};
use reqwest::RequestBuilder;
use reqwest::header::HeaderValue;
use serde_json::json;
use tempfile::TempDir;

use crate::{TOKEN, manual, mistakes, server};

const PAGE: &str = "docs/gateways.md";
/// Each is of the password `secret`.
const SHA_1: &str = "{SHA}5en6G6MezRroT3XKqkdPOmY/BfQ=";
const BCRYPT: &str = "$2b$04$BcPaEetKMpyW8ZcBtP/9hOGc65Ky8A.vJhB4mtop2Tmmtz2sYmlNG";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Envoy,
    Nginx,
    Caddy,
    Traefik,
}

impl Kind {
    fn configuration(self) -> String {
        match self {
            Self::Envoy => manual(PAGE, "Envoy", "yaml"),
            Self::Nginx => manual(PAGE, "nginx", "nginx"),
            Self::Caddy => manual(PAGE, "Caddy", "caddyfile"),
            Self::Traefik => manual(PAGE, "Traefik", "yaml"),
        }
    }

    /// Adds only what keeps it in its directory and on its port, and off the network.
    fn command(self, home: &TempDir, configuration: &str, port: u16) -> Command {
        let write = |name: &str, text: &str| std::fs::write(home.path().join(name), text).unwrap();
        let user = |name| {
            if self == Self::Caddy {
                format!("{name} {BCRYPT}\n")
            } else {
                format!("{name}:{SHA_1}\n")
            }
        };
        write("users", &["ada", "bob"].map(user).concat());
        let (name, arguments) = match self {
            Self::Envoy => {
                write("envoy.yaml", configuration);
                ("envoy", "-c envoy.yaml --disable-hot-restart --concurrency 1".into())
            }
            Self::Nginx => {
                let paths = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
                    .map(|kind| format!("{kind}_temp_path {kind};"))
                    .concat();
                write(
                    "nginx.conf",
                    &format!(
                        "daemon off; master_process off; pid pid; events {{}} http {{ access_log off; {paths}\n{configuration} }}"
                    ),
                );
                ("nginx", "-p . -c nginx.conf -e stderr".into())
            }
            Self::Caddy => {
                write("Caddyfile", &format!("{{\nadmin off\nauto_https off\n}}\n{configuration}"));
                ("caddy", "run".into())
            }
            Self::Traefik => {
                write("routes.yaml", configuration);
                let quiet = "--global.checkNewVersion=false --global.sendAnonymousUsage=false";
                (
                    "traefik",
                    format!(
                        "--providers.file.filename=routes.yaml --entryPoints.web.address=127.0.0.1:{port} {quiet}"
                    ),
                )
            }
        };
        let mut command = program(name);
        command
            .args(arguments.split(' '))
            .current_dir(home)
            .env("HOME", home.path())
            .env("no_proxy", "*");
        command
    }
}

/// A gateway on a free loopback port. It is killed when dropped.
struct Gateway {
    process: Child,
    site: Site,
    _home: TempDir,
    _port: Port,
}

impl Gateway {
    fn as_user(&self, user: &str) -> RequestBuilder {
        self.site.get("/export?token=mine").basic_auth(user, Some("secret"))
    }
}

impl Drop for Gateway {
    fn drop(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }
}

/// Two replicas on one Redis, and a service that counts what reaches it.
struct Scene {
    replicas: [Replica; 2],
    service: Site,
    served: Arc<AtomicUsize>,
    _redis: Redis,
}

impl Scene {
    async fn new() -> Self {
        let (redis, served) = (Redis::start(), Arc::new(AtomicUsize::new(0)));
        let replicas = [(); 2].map(|()| {
            server(manual(PAGE, "Gateways", "toml")).tokens(TOKEN).redis(&redis.url()).start()
        });
        let count = Arc::clone(&served);
        let serve = async move || ([("x-tokens", "600")], count.fetch_add(1, SeqCst).to_string());
        Self {
            replicas,
            service: Site::serve(Router::new().fallback(serve)).await,
            served,
            _redis: redis,
        }
    }

    /// Starts a gateway whose first replica is this one.
    async fn gateway(&self, kind: Kind, first: usize, configuration: &str) -> Gateway {
        let (home, port) = (TempDir::new().unwrap(), Port::reserve());
        let replica = |at: usize| self.replicas[(first + at) % 2].address().port();
        let ports = [
            ("8000", port.number()),
            ("3000", self.service.address().port()),
            ("8081", replica(0)),
            ("8082", replica(1)),
        ];
        let own_port = |word: &str| {
            ports
                .iter()
                .find(|(old, _)| *old == word)
                .map_or(word.into(), |(_, new)| new.to_string())
        };
        let words = configuration
            .as_bytes()
            .chunk_by(|one, other| one.is_ascii_digit() == other.is_ascii_digit());
        let configuration: String =
            words.map(|word| own_port(str::from_utf8(word).unwrap())).collect();

        let (address, log) =
            (SocketAddr::from(([127, 0, 0, 1], port.number())), home.path().join("log"));
        let mut command =
            kind.command(&home, &configuration.replace("YOUR-TOKEN", TOKEN), port.number());
        let output = File::create(&log).unwrap();
        let process = command
            .stdin(Stdio::null())
            .stdout(output.try_clone().unwrap())
            .stderr(output)
            .spawn()
            .unwrap();
        let mut gateway = Gateway { process, site: Site::at(address), _home: home, _port: port };
        eventually("the gateway asks for a login", async || {
            assert!(
                gateway.process.try_wait().unwrap().is_none(),
                "{}",
                std::fs::read_to_string(&log).unwrap()
            );
            TcpStream::connect(address).is_ok() && gateway.site.get("/").fetch().await.status == 401
        })
        .await;
        gateway
    }
}

async fn it_limits_exactly_and_admits_nobody_by_mistake(kind: Kind) {
    let (scene, configuration) = (Scene::new().await, kind.configuration());
    let gateways = [
        scene.gateway(kind, 0, &configuration).await,
        scene.gateway(kind, 1, &configuration).await,
    ];
    let admitted = async |user, forge: fn(RequestBuilder, usize) -> RequestBuilder| {
        let replies =
            join_all((0..30).map(|at| forge(gateways[at % 2].as_user(user), at).fetch())).await;
        for reply in replies.iter().filter(|reply| reply.status != 200) {
            assert_eq!(reply.status, 429, "{reply:?}");
            assert!(
                (240..=300).contains(&reply.header("retry-after").unwrap().parse::<u32>().unwrap())
            );
        }
        replies.iter().filter(|reply| reply.status == 200).count()
    };

    for (wrong, cause) in [
        (configuration.replace("YOUR-TOKEN", "wrong"), "token"),
        (configuration.replace("export", "exprot"), "policy"),
    ] {
        let statuses = scene.gateway(kind, 0, &wrong).await.as_user("ada").statuses(4).await;
        assert!(statuses.iter().all(|status| [401, 429, 500].contains(status)), "{statuses:?}");
        assert_eq!(
            mistakes(&scene.replicas[0], cause).await + mistakes(&scene.replicas[1], cause).await,
            4
        );
    }
    assert_eq!(
        gateways[0].site.get("/").basic_auth("ada", Some("guess")).statuses(11).await,
        [401; 11]
    );
    assert_eq!(scene.served.load(SeqCst), 0);

    assert_eq!(admitted("ada", |request, _| request).await, 10);
    assert_eq!(
        admitted("ada", |request, at| request.header("x-user", at).header("x-user", "bob")).await,
        0
    );
    assert_eq!(
        admitted("ada", |request, _| request.header("content-type", "application/grpc-web")).await,
        0
    );
    let odd = [("connection", &b"X-User, X-Forwarded-For"[..]), ("x-user", b"Jos\xe9")];
    for (name, value) in odd {
        gateways[0]
            .as_user("ada")
            .header(name, HeaderValue::from_bytes(value).unwrap())
            .send()
            .await
            .ok();
    }
    // The address has five left.
    assert_eq!(
        admitted("bob", |request, at| request.on_behalf_of(&format!("192.0.2.{at}"))).await,
        5
    );
    assert_eq!(scene.served.load(SeqCst), 15);
    for replica in &scene.replicas {
        assert!(
            replica
                .metrics()
                .await
                .iter()
                .any(|line| line.contains("outcome=\"denied\"") && !line.ends_with(" 0"))
        );
    }

    for replica in &scene.replicas {
        replica.signal("KILL");
    }
    assert!(gateways[0].as_user("bob").fetch().await.status >= 500);
}

macro_rules! on_each {
    ($($name:ident: $kind:ident),+) => {$(
        #[tokio::test]
        #[cfg_attr(not(feature = "full"), ignore = "run `scripts/test --full`")]
        async fn $name() {
            it_limits_exactly_and_admits_nobody_by_mistake(Kind::$kind).await;
        }
    )+};
}

on_each!(envoy: Envoy, nginx: Nginx, caddy: Caddy, traefik: Traefik);

#[tokio::test]
#[cfg_attr(not(feature = "full"), ignore = "run `scripts/test --full`")]
async fn envoy_charges_what_a_reply_used_and_refuses_a_message_that_is_too_large() {
    let (scene, indent) = (Scene::new().await, " ".repeat(20));
    let more =
        manual(PAGE, "Charge what a reply used", "yaml").replace('\n', &format!("\n{indent}"));
    let large = "- actions: [request_headers: { header_name: x-a, descriptor_key: a }, request_headers: { header_name: x-a, descriptor_key: b }]";
    let configuration = Kind::Envoy
        .configuration()
        .replace("  clusters:", &format!("{indent}{more}{large}\n  clusters:"));
    let gateway = scene.gateway(Kind::Envoy, 0, &configuration).await;
    let used = async || {
        let peek = scene.replicas[0].site().post("/v1/peek").bearer_auth(TOKEN);
        peek.json(&json!({ "policy": "tokens", "context": { "user": "ada" } })).fetch().await.json()
            ["limits"][0]["used"]
            .take()
    };
    for (status, total) in [(200, 600), (200, 1_200), (429, 1_200)] {
        assert_eq!(gateway.as_user("ada").fetch().await.status, status);
        eventually("the reply is charged", async || used().await == total).await;
    }
    assert_eq!(gateway.as_user("bob").header("x-a", "a".repeat(50_000)).fetch().await.status, 429);
}
