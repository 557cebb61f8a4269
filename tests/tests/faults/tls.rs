//! TLS with a private authority.

use ratelimit_core::{LimiterBuilder, OnStoreFailure};
use ratelimit_tests::{Port, Redis};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tempfile::TempDir;

use crate::{THREE, admitted, problem, strict, user};

/// An authority, and a certificate of its for 127.0.0.1 that serves both sides.
struct Certificates(TempDir);

impl Certificates {
    fn new() -> Self {
        let mut authority = CertificateParams::default();
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        authority.distinguished_name.push(DnType::CommonName, "test authority");
        let authority =
            CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
        let key = KeyPair::generate().unwrap();
        let leaf = CertificateParams::new(["127.0.0.1".into()])
            .unwrap()
            .signed_by(&key, &authority)
            .unwrap();
        let files = Self(tempfile::tempdir().unwrap());
        for (name, pem) in
            [("ca", authority.pem()), ("cert", leaf.pem()), ("key", key.serialize_pem())]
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

    fn serve(&self, port: &Port, checks_clients: &str) -> (Redis, String) {
        let ([ca, cert, key], port) =
            (["ca", "cert", "key"].map(|name| self.path(name)), port.number());
        let redis = Redis::start_with(&format!(
            "tls-port {port}\ntls-ca-cert-file {ca}\ntls-cert-file {cert}\ntls-key-file {key}\n\
             tls-auth-clients {checks_clients}"
        ));
        (redis, format!("rediss://127.0.0.1:{port}"))
    }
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
