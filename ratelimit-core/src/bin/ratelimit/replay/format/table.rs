//! The formats that have names. The doc comments of the variants are the text of `--help`.

use clap::ValueEnum;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(in crate::replay) enum Format {
    /// The common or combined format of nginx and Apache
    #[value(alias = "combined")]
    Access,
    /// An AWS Application Load Balancer's
    Alb,
    /// Envoy's default
    Envoy,
    #[value(help = "HAProxy's `option httplog`")]
    Haproxy,
    #[value(help = "IIS's or CloudFront's, with its #Fields line")]
    W3c,
    /// Caddy's JSON
    Caddy,
    /// Meter events, one on each line
    Meter,
    /// One JSON object on each line
    #[value(alias = "jsonl")]
    Json,
    /// A header, and then one request in each row
    Csv,
}

/// Each has its text as nginx's `log_format` would say it. A line may end before any part but the first.
pub(super) const LINES: [(Format, &[&str]); 4] = [
    (
        Format::Access,
        &[
            r#"$remote_addr $ident $remote_user [$time_local] "$request" $status $body_bytes_sent"#,
            r#" "$http_referer""#,
            r#" "$http_user_agent""#,
            r#" "$http_x_forwarded_for""#,
        ],
    ),
    (
        Format::Alb,
        &[concat!(
            "$type $time_iso8601 $elb $remote_addr:$remote_port $target $_ $request_time $_ $status $_ ",
            r#"$request_length $body_bytes_sent "$request" "$http_user_agent""#,
        )],
    ),
    (
        Format::Envoy,
        &[concat!(
            r#"[$time_iso8601] "$request" $status $flags $request_length $body_bytes_sent $_ $_ "#,
            r#""$http_x_forwarded_for" "$http_user_agent" "$request_id" "$host""#,
        )],
    ),
    (
        Format::Haproxy,
        &[concat!(
            "$remote_addr:$remote_port [$time_local] $frontend $backend $_ $status $body_bytes_sent ",
            r#"$_"$request""#,
        )],
    ),
];

/// Each row has a field, and where a log may have it, the best place first.
pub(in crate::replay) type Places = &'static [(&'static str, &'static [&'static str])];

const NGINX: Places = &[
    ("time", &["msec", "time_iso8601", "time_local"]),
    ("elapsed", &["request_time"]),
    ("ip", &["remote_addr", "http_x_forwarded_for", "proxy_add_x_forwarded_for"]),
    ("forwarded", &["http_x_forwarded_for", "proxy_add_x_forwarded_for"]),
    ("user", &["remote_user"]),
    ("method", &["request_method", "request"]),
    ("path", &["request_uri", "request", "uri"]),
    ("status", &["status"]),
    ("bytes", &["body_bytes_sent", "bytes_sent"]),
    ("agent", &["http_user_agent"]),
];

const W3C: Places = &[
    ("ip", &["c-ip"]),
    ("forwarded", &["x-forwarded-for", "cs(x-forwarded-for)"]),
    ("user", &["cs-username"]),
    ("method", &["cs-method"]),
    ("path", &["cs-uri-stem"]),
    ("status", &["sc-status"]),
    ("bytes", &["sc-bytes"]),
    ("agent", &["cs(user-agent)"]),
];

const CADDY: Places = &[
    ("time", &["ts"]),
    ("elapsed", &["duration"]),
    ("ip", &["request.client_ip", "request.remote_ip", "request.remote_addr"]),
    ("forwarded", &["request.headers.X-Forwarded-For"]),
    ("user", &["user_id"]),
    ("method", &["request.method"]),
    ("path", &["request.uri"]),
    ("bytes", &["size"]),
    ("agent", &["request.headers.User-Agent"]),
];

impl Format {
    pub(in crate::replay) fn places(self) -> Places {
        match self {
            Self::Access | Self::Alb | Self::Envoy | Self::Haproxy => NGINX,
            Self::W3c => W3C,
            Self::Caddy => CADDY,
            Self::Meter => &[("time", &["time"]), ("policy", &["policy"])],
            Self::Json | Self::Csv => {
                &[("forwarded", &["forwarded", "x_forwarded_for", "http_x_forwarded_for"])]
            }
        }
    }

    /// Returns the key that tells a request from the log's other entries.
    pub(in crate::replay) fn required(self) -> Option<&'static str> {
        match self {
            Self::Caddy => Some("request.method"),
            Self::Meter => Some("call"),
            _ => None,
        }
    }
}
