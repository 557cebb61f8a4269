//! A real HTTP client, for a server on loopback.

use std::net::SocketAddr;

use axum::Router;
use reqwest::header::HeaderMap;
use reqwest::{Client, Method, RequestBuilder};
use tokio::net::TcpListener;

use crate::GENEROUS;

/// A server's address, and a client for it.
#[derive(Clone, Debug)]
pub struct Site {
    address: SocketAddr,
    client: Client,
}

impl Site {
    /// For a server that is already running.
    pub fn at(address: SocketAddr) -> Self {
        Self { address, client: Client::builder().no_proxy().timeout(GENEROUS).build().unwrap() }
    }

    /// Serves `app` on a free port, with the peer's address, until the runtime ends.
    pub async fn serve(app: Router) -> Self {
        let (site, listener) = Self::bind().await;
        let app = app.into_make_service_with_connect_info::<SocketAddr>();
        tokio::spawn(axum::serve(listener, app).into_future());
        site
    }

    /// A free port, for the caller to serve.
    pub async fn bind() -> (Self, TcpListener) {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        (Self::at(listener.local_addr().unwrap()), listener)
    }

    /// Where the server listens.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The URL of `path`.
    pub fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.address)
    }

    /// Starts a request.
    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.client.request(method, self.url(path))
    }

    /// Starts a `GET`.
    pub fn get(&self, path: &str) -> RequestBuilder {
        self.request(Method::GET, path)
    }

    /// Starts a `POST`.
    pub fn post(&self, path: &str) -> RequestBuilder {
        self.request(Method::POST, path)
    }
}

/// Shorthands for requests.
pub trait Fetch {
    /// Names the client as a proxy would. The server must trust loopback for it to count.
    #[must_use]
    fn on_behalf_of(self, address: &str) -> Self;

    /// Sends the request, and reads the whole response.
    fn fetch(self) -> impl Future<Output = Reply> + Send;

    /// Sends the request this many times in turn, and gives the statuses.
    fn statuses(self, times: usize) -> impl Future<Output = Vec<u16>> + Send;
}

impl Fetch for RequestBuilder {
    fn on_behalf_of(self, address: &str) -> Self {
        self.header("x-forwarded-for", address)
    }

    async fn fetch(self) -> Reply {
        let response = self.send().await.unwrap();
        let (status, headers) = (response.status().as_u16(), response.headers().clone());
        Reply { status, headers, body: response.text().await.unwrap() }
    }

    async fn statuses(self, times: usize) -> Vec<u16> {
        let mut statuses = Vec::new();
        for _ in 0..times {
            statuses.push(self.try_clone().unwrap().fetch().await.status);
        }
        statuses
    }
}

/// A whole response.
#[derive(Debug)]
pub struct Reply {
    /// Its status.
    pub status: u16,
    /// Its headers.
    pub headers: HeaderMap,
    /// Its body.
    pub body: String,
}

impl Reply {
    /// The value of a header, which must not be repeated.
    #[track_caller]
    pub fn header(&self, name: &str) -> Option<&str> {
        assert!(self.headers.get_all(name).iter().count() <= 1, "{name} is repeated: {self:?}");
        self.headers.get(name).map(|value| value.to_str().unwrap())
    }

    /// The body, which must be JSON.
    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.body).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }
}
