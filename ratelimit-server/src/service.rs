//! What every request is served with, and the rules that keep it safe as it starts.

use std::convert::Infallible;
use std::pin::Pin;
use std::sync::Arc;

use axum::body::Body;
use axum::http::{HeaderValue, Request, header};
use axum::response::{IntoResponse, Response};
use ratelimit_core::middleware::ContextFuture;
use ratelimit_core::{ConfigError, ContextLayer, Error, Limiter, LimiterBuilder};
use tower::{Layer, Service as _, service_fn};

use crate::arguments::Arguments;
use crate::files::{Policies, Reloading, Right, Tokens};
use crate::problem::{Cause, Problem};

const MODE: &str = "RATE_LIMIT_MODE";

pub(crate) struct Service {
    pub(crate) limiter: Limiter,
    /// It finds a client's address, and writes the same headers and refusals as in a Rust service.
    pub(crate) layer: ContextLayer,
    pub(crate) policies: Arc<Reloading<Policies>>,
    pub(crate) tokens: Option<Arc<Reloading<Tokens>>>,
}

/// What a client is to be told of some calls.
pub(crate) struct Decision {
    pub(crate) refusal: Option<Error>,
    /// This is an empty 200 if they were admitted.
    pub(crate) response: Response,
}

impl Service {
    pub(crate) fn new(arguments: &Arguments) -> Result<Self, String> {
        let has_meter = arguments.meter.is_some();
        let read = move |text: &str, old: Option<&Policies>| Policies::read(text, has_meter, old);
        let policies = Reloading::start("policies", &arguments.policies, read)?;
        let tokens = arguments.tokens.as_ref();
        let tokens = tokens.map(|path| Reloading::start("tokens", path, Tokens::read));
        if !arguments.is_loopback() && tokens.is_none() && !arguments.no_auth {
            return Err(format!(
                "anyone who can reach {} could spend and reset budgets: add --tokens FILE, or else --no-auth",
                arguments.listen
            ));
        }
        let layer = ContextLayer::from_env().map_err(|error| error.to_string())?;
        let limiter = limiter(arguments).map_err(|error| error.to_string())?;
        Ok(Self { limiter, layer, policies, tokens: tokens.transpose()? })
    }

    /// Checks that one of the tokens that a request has `given` has this right. `how` says how to give one.
    pub(crate) fn authorize<T: AsRef<[u8]>>(
        &self,
        given: impl IntoIterator<Item = T>,
        needed: Right,
        how: &str,
    ) -> Result<(), Problem> {
        let Some(tokens) = self.tokens.as_ref().map(|tokens| tokens.get()) else { return Ok(()) };
        match given.into_iter().filter_map(|token| tokens.right(token.as_ref())).max() {
            Some(right) if right >= needed => Ok(()),
            Some(_) => Err(Problem::new(
                Cause::Forbidden,
                "this needs a token that is followed by `admin` in the tokens file",
            )),
            None => Err(Problem::new(
                Cause::Token,
                format!("the token is missing or wrong: send one from the tokens file {how}"),
            )),
        }
    }

    /// Makes some calls as one request, of a client that has sent this `Accept` header.
    pub(crate) async fn decide(
        &self,
        accept: Option<&HeaderValue>,
        calls: Pin<&mut impl Future<Output = Result<(), Error>>>,
    ) -> Result<Decision, Problem> {
        let mut outcome = Ok(None);
        let mut request = Request::new(async {
            outcome = match calls.await {
                Ok(()) => Ok(None),
                Err(error) if error.is_limited() || error.is_unavailable() => Ok(Some(error)),
                Err(mistake) => Err(Problem::from(mistake)),
            };
            let refusal = outcome.as_ref().ok().and_then(Option::clone);
            Ok::<_, Infallible>(refusal.map_or_else(Response::default, IntoResponse::into_response))
        });
        // The layer gets no other header of the client's. It would refuse a gRPC request with a 200, which admits.
        request.headers_mut().extend(accept.map(|accept| (header::ACCEPT, accept.clone())));
        let Ok(response) = self.run_body(request).await;
        Ok(Decision { refusal: outcome?, response: response.map(Body::new) })
    }

    /// Runs a request whose body is the future of its own response, inside the layer.
    fn run_body<F>(&self, request: Request<F>) -> ContextFuture<F>
    where
        F: Future<Output = Result<Response, Infallible>>,
    {
        self.layer.layer(service_fn(Request::into_body)).call(request)
    }
}

fn limiter(arguments: &Arguments) -> Result<Limiter, ConfigError> {
    let is_set = |name| {
        std::env::var_os(name)
            .is_some_and(|value| !value.as_encoded_bytes().trim_ascii().is_empty())
    };
    if !arguments.is_loopback() || is_set(MODE) || is_set("REDIS_URL") {
        return Limiter::from_env();
    }
    tracing::warn!(
        "counting in memory, so no other process shares these budgets and a restart clears them: \
         to share them, set {MODE}=redis and REDIS_URL"
    );
    LimiterBuilder::from_vars(std::env::vars_os().chain([(MODE.into(), "memory".into())]))?.build()
}
