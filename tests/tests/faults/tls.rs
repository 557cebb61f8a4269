//! TLS with a private authority or a self-signed certificate, in every topology.

use ratelimit_core::{Limiter, LimiterBuilder, OnStoreFailure, Topology};
use ratelimit_tests::{Cluster, Port, Redis, Sentinels, eventually};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tempfile::TempDir;

use crate::{THREE, admitted, problem, strict, user};

const NAME: &str = "redis.test";

/// An authority, and a certificate of its that serves both sides.
struct Certificates(TempDir);

impl Certificates {
    fn new() -> Self {
        Self::issued_for(&["127.0.0.1"])
    }

    fn issued_for(names: &[&str]) -> Self {
        let mut authority = CertificateParams::default();
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        authority.distinguished_name.push(DnType::CommonName, "test authority");
        let authority =
            CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
        let key = KeyPair::generate().unwrap();
        let leaf = parameters(names).signed_by(&key, &authority).unwrap();
        Self::write(&authority.pem(), &leaf.pem(), &key)
    }

    /// `openssl req -x509` makes an authority, with no names unless it is given `-addext`.
    fn self_signed(names: &[&str], is_authority: bool, last_year: i32) -> Self {
        let (mut parameters, key) = (parameters(names), KeyPair::generate().unwrap());
        if is_authority {
            parameters.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        }
        parameters.not_after = rcgen::date_time_ymd(last_year, 1, 1);
        let pem = parameters.self_signed(&key).unwrap().pem();
        Self::write(&pem, &pem, &key)
    }

    fn write(authority: &str, certificate: &str, key: &KeyPair) -> Self {
        let files = Self(tempfile::tempdir().unwrap());
        for (name, pem) in [("ca", authority), ("cert", certificate), ("key", &key.serialize_pem())]
        {
            std::fs::write(files.path(name), pem).unwrap();
        }
        files
    }

    fn path(&self, name: &str) -> String {
        self.0.path().join(name).display().to_string()
    }

    fn pem(&self, name: &str) -> Vec<u8> {
        std::fs::read(self.path(name)).unwrap()
    }

    fn configuration(&self, port: &str, checks_clients: &str) -> String {
        let [ca, cert, key] = ["ca", "cert", "key"].map(|name| self.path(name));
        format!(
            "tls-port {port}\ntls-ca-cert-file {ca}\ntls-cert-file {cert}\ntls-key-file {key}\n\
             tls-auth-clients {checks_clients}\n"
        )
    }

    /// The configuration of servers that speak only TLS, to clients and to each other.
    fn only_tls(&self) -> String {
        self.configuration("$PORT", "no") + "port 0\ntls-cluster yes\ntls-replication yes\n"
    }

    fn serve(&self, port: &Port, checks_clients: &str) -> (Redis, String) {
        let port = port.number().to_string();
        let redis = Redis::start_with(&self.configuration(&port, checks_clients));
        (redis, format!("rediss://127.0.0.1:{port}"))
    }
}

fn parameters(names: &[&str]) -> CertificateParams {
    CertificateParams::new(names.iter().map(ToString::to_string).collect::<Vec<_>>()).unwrap()
}

#[tokio::test]
async fn only_a_server_that_the_authority_vouches_for_is_used() {
    let (certificates, port) = (Certificates::new(), Port::reserve());
    let (redis, url) = certificates.serve(&port, "no");
    for doubter in [strict(&url), strict(&url).tls_authorities(Certificates::new().pem("ca"))] {
        assert!(problem(&doubter.build().unwrap()).await.contains("certificate"));
    }
    let limiter = strict(&url).tls_authorities(certificates.pem("ca")).build().unwrap();
    assert_eq!(admitted(&limiter, &THREE, &user("ada"), 5).await, 3);
    assert_eq!(redis.keys().len(), 1);
}

#[tokio::test]
async fn the_variables_name_a_client_certificate() {
    let (certificates, port) = (Certificates::new(), Port::reserve());
    let (_redis, url) = certificates.serve(&port, "yes");
    let anonymous = strict(&url).tls_authorities(certificates.pem("ca")).build().unwrap();
    assert!(!anonymous.health().await.is_healthy());

    let builder = LimiterBuilder::from_vars([
        ("RATE_LIMIT_MODE", "redis".into()),
        ("REDIS_URL", url),
        ("RATE_LIMIT_TIMEOUT", "30s".into()),
        ("RATE_LIMIT_REDIS_CA_FILE", certificates.path("ca")),
        ("RATE_LIMIT_REDIS_CERT_FILE", certificates.path("cert")),
        ("RATE_LIMIT_REDIS_KEY_FILE", certificates.path("key")),
    ]);
    let limiter = builder.unwrap().on_store_failure(OnStoreFailure::Deny).build().unwrap();
    assert_eq!(admitted(&limiter, &THREE, &user("ada"), 5).await, 3);
}

#[tokio::test]
async fn a_self_signed_certificate_is_trusted_only_if_it_is_the_one_given() {
    for (names, is_authority) in [(&["127.0.0.1"][..], true), (&[], true), (&[], false)] {
        let make = || Certificates::self_signed(names, is_authority, 4000);
        let (certificates, port) = (make(), Port::reserve());
        let (_redis, url) = certificates.serve(&port, "no");
        for doubter in [strict(&url), strict(&url).tls_authorities(make().pem("cert"))] {
            let message = problem(&doubter.build().unwrap()).await;
            assert!(message.contains("RATE_LIMIT_REDIS_CA_FILE"), "{message}");
        }
        let trusting = strict(&format!("{url}?ssl=true&ssl_cert_reqs=required"));
        let limiter = trusting.tls_authorities(certificates.pem("cert")).build().unwrap();
        assert_eq!(admitted(&limiter, &THREE, &user("ada"), 5).await, 3);
    }
}

#[tokio::test]
async fn a_given_certificate_is_still_held_to_its_dates_and_names() {
    for (certificates, trusted, words) in [
        (Certificates::self_signed(&["127.0.0.1"], true, 2001), "cert", "expired"),
        (Certificates::self_signed(&[NAME], true, 4000), "cert", "SERVER_NAME"),
        (Certificates::self_signed(&["127.0.0.2"], true, 4000), "cert", "SERVER_NAME"),
        // An authority vouches only for the names that a certificate lists.
        (Certificates::issued_for(&[]), "ca", "SERVER_NAME"),
    ] {
        let port = Port::reserve();
        let (_redis, url) = certificates.serve(&port, "no");
        let limiter = strict(&url).tls_authorities(certificates.pem(trusted)).build().unwrap();
        let message = problem(&limiter).await;
        assert!(message.contains(words), "{message}");
    }
}

/// The servers announce 127.0.0.1, and their certificate is for `NAME` alone.
async fn needs_the_server_name(certificates: &Certificates, urls: &str, topology: &str) -> Limiter {
    let limiter = |name: &str| {
        let builder = LimiterBuilder::from_vars([
            ("RATE_LIMIT_MODE", "redis"),
            ("REDIS_URL", &urls.replace("redis:", "rediss:")),
            ("RATE_LIMIT_TIMEOUT", "30s"),
            ("RATE_LIMIT_REDIS_TOPOLOGY", topology),
            ("RATE_LIMIT_REDIS_CA_FILE", &certificates.path("ca")),
            ("RATE_LIMIT_REDIS_SERVER_NAME", name),
        ]);
        builder.unwrap().build().unwrap()
    };
    for wrong in ["", "other.test"] {
        assert!(problem(&limiter(wrong)).await.contains("RATE_LIMIT_REDIS_SERVER_NAME"));
    }
    let limiter = limiter(NAME);
    assert_eq!(admitted(&limiter, &THREE, &user("ada"), 5).await, 3);
    limiter
}

#[tokio::test]
async fn a_cluster_that_announces_addresses_is_verified_by_name() {
    let certificates = Certificates::issued_for(&[NAME]);
    let cluster = Cluster::start_configured(&certificates.only_tls());
    let limiter = needs_the_server_name(&certificates, &cluster.url(), "cluster").await;
    assert!(limiter.health().await.is_healthy());
    assert!(cluster.nodes.iter().all(|node| node.script_calls() > 0));
}

#[tokio::test]
async fn sentinels_and_each_primary_they_announce_are_verified_by_name() {
    let certificates = Certificates::issued_for(&[NAME]);
    let servers = Sentinels::start_configured(&certificates.only_tls(), "");
    let limiter = needs_the_server_name(&certificates, &servers.url(), "sentinel:main").await;
    servers.sentinels[0].run(&["SENTINEL", "FAILOVER", "main"]);
    eventually("the new primary is reached", async || {
        limiter.health().await.is_healthy() && servers.replica.script_calls() > 0
    })
    .await;
}

#[test]
fn a_server_name_must_be_a_name_and_needs_tls() {
    let refusal = |url, name| strict(url).tls_server_name(name).build().unwrap_err().to_string();
    assert!(refusal("redis://127.0.0.1:1", NAME).contains("not `rediss://`"));
    assert!(refusal("rediss://127.0.0.1:1", "redis.test:6380").contains("no scheme, port"));
}

#[tokio::test]
async fn a_plain_url_for_a_tls_port_gets_the_scheme() {
    let (certificates, port) = (Certificates::new(), Port::reserve());
    let (_redis, url) = certificates.serve(&port, "no");
    for start in ["redis://", "redis://:secret@"] {
        for topology in [Topology::Single, Topology::Cluster, Topology::Sentinel("main".into())] {
            let limiter = strict(&url.replace("rediss://", start)).topology(topology);
            let message = problem(&limiter.build().unwrap()).await;
            assert!(message.contains("start the URL with `rediss://`"), "{message}");
        }
    }
}

#[tokio::test]
async fn a_missing_or_untrusted_client_certificate_gets_its_variables() {
    for version in ["TLSv1.2", "TLSv1.3"] {
        let (certificates, other, port) =
            (Certificates::new(), Certificates::new(), Port::reserve());
        let (redis, url) = certificates.serve(&port, "yes");
        redis.run(&["CONFIG", "SET", "tls-protocols", version]);
        let anonymous = || strict(&url).tls_authorities(certificates.pem("ca"));
        for client in [anonymous(), anonymous().tls_identity(other.pem("cert"), other.pem("key"))] {
            let message = problem(&client.build().unwrap()).await;
            assert!(message.contains("RATE_LIMIT_REDIS_CERT_FILE"), "{version}: {message}");
        }
    }
}
