//! TLS through rustls, with the provider that the application installed, or else ring.

use std::sync::Arc;

use redis::{ConnectionAddr, ErrorKind, RedisError, RedisResult};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_rustls::rustls::crypto::{CryptoProvider, ring};
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use tokio_rustls::rustls::{CertificateError, ClientConfig, Error, RootCertStore};

use super::remedy::CLIENT_CERTIFICATE;
use super::trust::{Trusted, lacks_issuer};

/// The certificates that a limiter is given, in PEM.
#[derive(Clone, Default)]
pub(crate) struct Certificates {
    /// Trusted in place of the system's authorities.
    pub(crate) authorities: Option<Vec<u8>>,
    /// The client's chain and its private key.
    pub(crate) identity: Option<(Vec<u8>, Vec<u8>)>,
    /// The name that every server's certificate must have, in place of the host that is dialled.
    pub(crate) server_name: Option<String>,
}

#[derive(Clone)]
pub(crate) struct Connector {
    rustls: TlsConnector,
    server_name: Option<ServerName<'static>>,
}

impl Connector {
    pub(super) async fn connect(
        &self,
        host: &str,
        stream: TcpStream,
    ) -> RedisResult<TlsStream<TcpStream>> {
        let name = match &self.server_name {
            Some(name) => name.clone(),
            None => host.to_owned().try_into().map_err(std::io::Error::other)?,
        };
        self.rustls.connect(name, stream).await.map_err(with_remedy)
    }
}

/// Names the setting that mends a refused certificate.
fn with_remedy(error: std::io::Error) -> RedisError {
    let cause = error.get_ref().and_then(|cause| cause.downcast_ref());
    let cause = match cause {
        Some(Error::InvalidCertificate(cause)) => cause,
        // Before TLS 1.3, a client is turned away within the handshake.
        Some(Error::AlertReceived(_)) => {
            return std::io::Error::other(format!("{error}; {CLIENT_CERTIFICATE}")).into();
        }
        _ => return error.into(),
    };
    let detail = match cause {
        CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. } => {
            format!("{cause}: set RATE_LIMIT_REDIS_SERVER_NAME to a name that it lists")
        }
        _ if lacks_issuer(cause) || *cause == CertificateError::BadSignature => {
            "no trusted authority has issued it: set RATE_LIMIT_REDIS_CA_FILE to its authority, \
             or to the certificate itself if it is self-signed"
                .into()
        }
        CertificateError::Other(other) if other.to_string() == "UnsupportedCertVersion" => {
            "it is not X.509 version 3: issue it again with a subject alternative name".into()
        }
        _ => format!("{cause}: replace it"),
    };
    (ErrorKind::Client, "the server's certificate is refused", detail).into()
}

impl Certificates {
    /// A connector, if any of the servers needs one.
    pub(crate) fn connector(
        &self,
        servers: &[ConnectionAddr],
    ) -> Result<Option<Connector>, String> {
        if !servers.iter().any(|address| matches!(address, ConnectionAddr::TcpTls { .. })) {
            return if self.authorities.is_some() || self.identity.is_some() {
                Err("certificates are given, but the URL is not `rediss://`".into())
            } else if self.server_name.is_some() {
                Err("a server name is given, but the URL is not `rediss://`".into())
            } else {
                Ok(None)
            };
        }
        #[allow(deprecated, reason = "ring has no post-quantum key exchange, but needs no CMake")]
        let provider = CryptoProvider::get_default()
            .cloned()
            .unwrap_or_else(|| Arc::new(ring::default_provider()));
        let builder = ClientConfig::builder_with_provider(Arc::clone(&provider))
            .with_safe_default_protocol_versions()
            .map_err(|error| error.to_string())?;
        let builder = if let Some(pem) = &self.authorities {
            let trusted = Trusted::new(certificates(pem)?, &provider);
            builder.dangerous().with_custom_certificate_verifier(Arc::new(trusted))
        } else {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
            builder.with_root_certificates(roots)
        };
        let config = match &self.identity {
            None => builder.with_no_client_auth(),
            Some((chain, key)) => {
                builder.with_client_auth_cert(certificates(chain)?, private_key(key)?).map_err(
                    |error| format!("the client certificate and key cannot be used: {error}"),
                )?
            }
        };
        let server_name = self.server_name.as_deref().map(server_name).transpose()?;
        Ok(Some(Connector { rustls: Arc::new(config).into(), server_name }))
    }
}

/// The error does not quote the text, which may be a URL with a password.
pub(crate) fn server_name(text: &str) -> Result<ServerName<'static>, String> {
    text.to_owned().try_into().map_err(|_| {
        "expected a server name such as redis.example.com, with no scheme, port or `*`".into()
    })
}

pub(crate) fn certificates(pem: &[u8]) -> Result<Vec<CertificateDer<'static>>, String> {
    let parsed = CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>().ok();
    parsed
        .filter(|all| !all.is_empty())
        .ok_or_else(|| "expected one or more certificates in PEM".into())
}

pub(crate) fn private_key(pem: &[u8]) -> Result<PrivateKeyDer<'static>, String> {
    PrivateKeyDer::from_pem_slice(pem)
        .map_err(|_| "expected a private key in PEM, not encrypted".into())
}
