//! The layer that every request passes first, and its settings.

use std::fmt;
use std::sync::Arc;

use http::{HeaderName, Response};
use ipnet::IpNet;

use super::address::Resolver;
use super::{HeaderStyle, cors};
use crate::env::Env;
use crate::sampler::Sampler;
use crate::{ConfigError, Error, Limiter, Value, network};

/// Gives each request a context with the client's address, reports limits in headers, and answers
/// a refusal with 429. Needs the `tower` or the `actix` feature.
///
/// Put it outside everything that is limited or that adds to the context. The context stays in
/// scope while a streaming body is produced.
///
/// The peer's address comes from actix-web, from axum's `ConnectInfo` (feature `axum`), from tonic
/// (feature `tonic`), or from a [`SocketAddr`](std::net::SocketAddr) in the request's extensions.
/// Without one, a limit that needs the address fails with an error that says so.
///
/// ```
/// use ratelimit_core::{ContextLayer, HeaderStyle};
///
/// let layer = ContextLayer::new().trusted_proxies("10.0.0.0/8")?.header_style(HeaderStyle::GitHub);
/// # Ok::<(), ratelimit_core::ConfigError>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct ContextLayer {
    pub(super) settings: Arc<Settings>,
}

type Edit = dyn Fn(&Error, &mut Response<String>) + Send + Sync;

#[derive(Clone)]
pub(super) struct Settings {
    pub(super) resolver: Resolver,
    pub(super) limiter: Option<Limiter>,
    pub(super) style: HeaderStyle,
    pub(super) on_refusal: Option<Arc<Edit>>,
    pub(super) rewrites: bool,
    pub(super) rewritten: Arc<Sampler>,
}

impl ContextLayer {
    /// A layer that trusts no proxy, so that the client is always the peer.
    pub fn new() -> Self {
        let settings = Settings {
            resolver: Resolver::default(),
            limiter: None,
            style: HeaderStyle::Ietf,
            on_refusal: None,
            rewrites: true,
            rewritten: Arc::new(Sampler::new()),
        };
        Self { settings: Arc::new(settings) }
    }

    /// A layer that trusts the proxies in `RATE_LIMIT_TRUSTED_PROXY_CIDRS`, or none if it is unset.
    ///
    /// # Errors
    ///
    /// If the variable is not a list that [`trusted_proxies`](Self::trusted_proxies) accepts.
    pub fn from_env() -> Result<Self, ConfigError> {
        let trusted = Env::PROCESS.parse("RATE_LIMIT_TRUSTED_PROXY_CIDRS", parse_proxies)?;
        Ok(Self::new().with(|settings| settings.resolver.trusted = trusted.unwrap_or_default()))
    }

    /// Sets the proxies whose forwarding header is believed: networks or bare addresses, with
    /// commas or spaces between them.
    ///
    /// # Errors
    ///
    /// If an item is neither a network nor an address.
    pub fn trusted_proxies(self, networks: impl AsRef<str>) -> Result<Self, ConfigError> {
        let trusted = parse_proxies(networks.as_ref())
            .map_err(|problem| ConfigError::new("trusted_proxies", problem))?;
        Ok(self.with(|settings| settings.resolver.trusted = trusted))
    }

    /// Sets the one header in which trusted proxies name the client: `X-Forwarded-For`, which is
    /// the default, `Forwarded`, or one that holds a single address, such as `X-Real-IP` or
    /// `CloudFront-Viewer-Address`.
    ///
    /// # Errors
    ///
    /// If `name` cannot be the name of a header.
    pub fn forwarding_header(self, name: impl AsRef<str>) -> Result<Self, ConfigError> {
        let name = name.as_ref();
        let header = HeaderName::try_from(name.trim()).map_err(|_| {
            let problem = format!("{name:?} is not a header's name: use one such as X-Real-IP");
            ConfigError::new("forwarding_header", problem)
        })?;
        Ok(self.with(|settings| settings.resolver.header = header))
    }

    /// Uses this limiter in place of the process's, which keeps parallel tests apart.
    pub fn limiter(self, limiter: Limiter) -> Self {
        self.with(|settings| settings.limiter = Some(limiter))
    }

    /// Sets which headers tell a client where it stands. The default is the IETF's.
    pub fn header_style(self, style: HeaderStyle) -> Self {
        self.with(|settings| settings.style = style)
    }

    /// The headers that a page on another origin needs to read, in this layer's style.
    ///
    /// The layer exposes them by itself. Give them to CORS middleware that has a list of its own,
    /// since that list replaces the layer's.
    ///
    /// ```
    /// # use ratelimit_core::ContextLayer;
    /// assert!(ContextLayer::new().exposed_headers().contains(&http::header::RETRY_AFTER));
    /// ```
    #[must_use]
    pub fn exposed_headers(&self) -> Vec<HeaderName> {
        cors::names(self.settings.style)
    }

    /// The value of `ip` that these lines of the forwarding header give, if a trusted proxy has sent them.
    ///
    /// It is for code that is told of a request, and does not serve it. It is `None` if they name nobody.
    ///
    /// ```
    /// # use ratelimit_core::{ContextLayer, RateContext};
    /// let layer = ContextLayer::new().trusted_proxies("10.0.0.0/8")?;
    /// let client = layer.forwarded_client([&b"192.0.2.1, 198.51.100.7, 10.0.0.2"[..]]);
    /// assert_eq!(RateContext::new().ip(client), RateContext::new().ip("198.51.100.7"));
    /// # Ok::<(), ratelimit_core::ConfigError>(())
    /// ```
    pub fn forwarded_client<'a>(
        &self,
        lines: impl IntoIterator<Item = &'a [u8], IntoIter: DoubleEndedIterator>,
    ) -> Option<Value> {
        self.settings.resolver.named_in(lines.into_iter())
    }

    /// Lets `edit` change each 429 or 503 that answers a refusal over HTTP.
    ///
    /// It is given the response that would be sent, whose `Content-Type` shows whether the client
    /// prefers HTML. The error's own text is not for clients: it may hold a module path.
    ///
    /// ```
    /// # use ratelimit_core::ContextLayer;
    /// let layer = ContextLayer::new().on_refusal(|_error, response| {
    ///     response.headers_mut().insert("content-type", "text/plain".parse().unwrap());
    ///     *response.body_mut() = "Slow down.".into();
    /// });
    /// ```
    pub fn on_refusal(
        self,
        edit: impl Fn(&Error, &mut Response<String>) + Send + Sync + 'static,
    ) -> Self {
        self.with(|settings| settings.on_refusal = Some(Arc::new(edit)))
    }

    /// Sets whether a 500, or gRPC's `INTERNAL` or `UNKNOWN`, is replaced by a refusal that
    /// the request met. It is by default, for error types that hide an [`Error`].
    ///
    /// To opt out for one refusal, see [`Error::handled`].
    pub fn rewrite_internal_errors(self, enabled: bool) -> Self {
        self.with(|settings| settings.rewrites = enabled)
    }

    pub(in crate::edge) fn around<S>(&self, inner: S) -> ContextService<S> {
        ContextService { inner, layer: self.clone() }
    }

    fn with(mut self, change: impl FnOnce(&mut Settings)) -> Self {
        change(Arc::make_mut(&mut self.settings));
        self
    }
}

fn parse_proxies(list: &str) -> Result<Vec<IpNet>, String> {
    let networks = network::parse_list(list)?;
    if let Some(network) = networks.iter().find(|network| network.prefix_len() == 0) {
        crate::log::warning!(
            network = tracing::field::display(&network),
            "every address is trusted as a proxy, so a client can choose its own address: \
             list only the networks of your proxies"
        );
    }
    Ok(networks)
}

impl Default for ContextLayer {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for ContextLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ContextLayer")
            .field("trusted_proxies", &self.settings.resolver.trusted)
            .field("forwarding_header", &self.settings.resolver.header)
            .field("header_style", &self.settings.style)
            .finish_non_exhaustive()
    }
}

/// A service inside a [`ContextLayer`]. Needs the `tower` or the `actix` feature.
#[derive(Clone, Debug)]
pub struct ContextService<S> {
    pub(in crate::edge) inner: S,
    pub(in crate::edge) layer: ContextLayer,
}
