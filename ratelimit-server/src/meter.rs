//! Empties the limiter's outbox to where `--meter` says.

use std::io::{BufWriter, Write};
use std::time::Duration;

use axum::http::Uri;
use ratelimit_core::{Meter, MeterEvent};
use ureq::Agent;
use ureq::tls::{RootCerts, TlsConfig};

const TIMEOUT: Duration = Duration::from_secs(10);
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

pub(crate) enum Destination {
    Output,
    /// Any part of the URL but its host may be a secret.
    Url(Agent, Uri),
}

impl Destination {
    pub(crate) fn new(text: &str) -> Result<Self, String> {
        if text.trim() == "-" {
            return Ok(Self::Output);
        }
        let url = text
            .trim()
            .parse()
            .ok()
            .filter(|url: &Uri| matches!(url.scheme_str(), Some("http" | "https")));
        let url = url.ok_or(
            "--meter is not valid: give a URL that starts with https:// or http://, or `-`",
        )?;
        #[allow(deprecated, reason = "ring has no post-quantum key exchange, but needs no CMake")]
        let provider = tokio_rustls::rustls::crypto::ring::default_provider();
        _ = provider.install_default();
        let settings = Agent::config_builder()
            .tls_config(TlsConfig::builder().root_certs(RootCerts::PlatformVerifier).build())
            .timeout_global(Some(TIMEOUT))
            .http_status_as_error(false)
            // A redirect is followed without the body, so its 200 would lose the events.
            .max_redirects(0)
            .user_agent(concat!("ratelimit-server/", env!("CARGO_PKG_VERSION")));
        Ok(Self::Url(settings.build().into(), url))
    }

    /// Sends events for as long as the process runs. It has a thread, since standard output can block.
    pub(crate) fn start(self, meter: Meter) -> Result<(), String> {
        let (runtime, mut pause) = (tokio::runtime::Handle::current(), FIRST_PAUSE);
        let send_all = move || loop {
            let batch = runtime.block_on(meter.next());
            if let Err(problem) = self.send(batch.events()) {
                tracing::error!("meter events are waiting, and will be sent again: {problem}");
                std::thread::sleep(pause);
                pause = LONGEST_PAUSE.min(2 * pause);
            } else {
                batch.ack();
                pause = FIRST_PAUSE;
            }
        };
        let thread = std::thread::Builder::new().name("meter".into()).spawn(send_all);
        thread
            .map(drop::<std::thread::JoinHandle<()>>)
            .map_err(|error| format!("cannot start the meter's thread: {error}"))
    }

    fn send(&self, events: &[MeterEvent]) -> Result<(), String> {
        let Self::Url(agent, url) = self else {
            return print(events)
                .map_err(|error| format!("cannot write to standard output: {error}"));
        };
        let host = url.host().unwrap_or_default();
        let body = serde_json::to_vec(events).map_err(|error| error.to_string())?;
        match agent.post(url).content_type("application/json").send(&body) {
            Ok(mut response) if response.status().is_success() => {
                // The connection is kept only if the body is read.
                _ = response.body_mut().read_to_vec();
                Ok(())
            }
            Ok(response) => {
                Err(format!("{host} answered {}, and must answer 2xx", response.status()))
            }
            Err(ureq::Error::BadUri(_)) => Err("the URL of --meter is not valid".into()),
            Err(error) => Err(format!("cannot post to {host}: {error}")),
        }
    }
}

fn print(events: &[MeterEvent]) -> std::io::Result<()> {
    let mut output = BufWriter::new(std::io::stdout().lock());
    for event in events {
        serde_json::to_writer(&mut output, event)?;
        output.write_all(b"\n")?;
    }
    output.flush()
}
