//! The flags of `replay`. The doc comments are the text of `--help`.

use std::path::PathBuf;

use clap::Args;
use jiff::tz::TimeZone;
use ratelimit_core::admin::{IPV6_PREFIX, text};

use super::format::{Format, Pattern};
use super::trial::Trial;
use crate::time::{Micros, micros};

const EXAMPLES: &str = "\
Examples:
  ratelimit replay access.log.gz --limit ip:sliding:1m=60 --limit path:sliding:1h=500
  ratelimit replay access.log --where method=POST --limit ip:sliding:1m --html report.html
  ratelimit replay lb.log --trusted-proxies 10.0.0.0/8 --limit ip:sliding:1m
  ratelimit replay events.jsonl --format meter --limit org:calendar:month=5000,cost=spend
  ratelimit replay usage.jsonl --format json --time ts --field org=account.id --cost tokens \\
      --limit org:bucket:1h=1000";

#[derive(Debug, Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Arguments {
    /// Logs in any order, plain or gzip. With none, or with -, it reads standard input
    #[arg(value_name = "FILE")]
    pub(super) files: Vec<PathBuf>,
    /// A limit to try, such as ip:sliding:1m=60 or org:bucket:1m=9000,cost=input+output. With no number it is only measured (can be repeated)
    #[arg(long = "limit", value_name = "ID[=NUMBER]", required = true, value_parser = Trial::parse)]
    pub(super) limits: Vec<Trial>,
    /// Only the lines with this value, such as method=POST or status!=404 (can be repeated)
    #[arg(long = "where", value_name = "FIELD=VALUE", value_parser = condition)]
    pub(super) conditions: Vec<Condition>,
    /// How the logs are written
    #[arg(long, value_enum, default_value_t = Format::Access)]
    pub(super) format: Format,
    /// How the logs are written, as the text of an nginx log format
    #[arg(long, value_name = "TEXT", conflicts_with = "format", value_parser = Pattern::parse)]
    pub(super) log_format: Option<Pattern>,
    /// The networks of your proxies, such as 10.0.0.0/8. The caller is then found in X-Forwarded-For
    #[arg(long, value_name = "NETWORKS", value_parser = networks)]
    pub(super) trusted_proxies: Option<String>,
    /// The key or column that holds the time
    #[arg(long, value_name = "KEY", default_value = "time")]
    pub(super) time: String,
    /// Takes a field from a key or column of another name, such as org=account.id (can be repeated)
    #[arg(long = "field", value_name = "NAME=KEY", value_parser = field)]
    pub(super) fields: Vec<(String, String)>,
    /// The key or column that holds each request's cost, for limits with none of their own. It is otherwise 1
    #[arg(long, value_name = "KEY")]
    pub(super) cost: Option<String>,
    /// The time zone of calendar limits, and of times that have no offset, such as Europe/Berlin
    #[arg(long, value_name = "NAME", value_parser = zone)]
    pub(super) zone: Option<TimeZone>,
    /// How far a line may be behind earlier lines of its file, and still be put in order
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = duration)]
    pub(super) reorder: Micros,
    /// How many leading bits of an IPv6 address are one caller
    #[arg(long, value_name = "BITS", default_value_t = IPV6_PREFIX)]
    #[arg(value_parser = clap::value_parser!(u8).range(1..=128))]
    pub(super) ipv6_prefix: u8,
    /// List at most this many callers for each limit, the most denied first
    #[arg(short = 'n', long, value_name = "COUNT", default_value_t = 10)]
    pub(super) rows: usize,
    /// Also write the report to this file, as one self-contained page
    #[arg(long, value_name = "FILE")]
    pub(super) html: Option<PathBuf>,
}

impl Arguments {
    pub(super) fn zone_name(&self) -> Option<&str> {
        self.zone.as_ref().and_then(TimeZone::iana_name)
    }
}

#[derive(Clone, Debug)]
pub(super) struct Condition {
    pub(super) field: String,
    pub(super) value: String,
    pub(super) is_negated: bool,
}

fn condition(text: &str) -> Result<Condition, &'static str> {
    let parts = text.split_once('=').filter(|(field, _)| !["", "!"].contains(field));
    let (field, value) = parts.ok_or("give a field and a value, as in method=POST")?;
    let (field, is_negated) = field.strip_suffix('!').map_or((field, false), |field| (field, true));
    Ok(Condition { field: field.trim().into(), value: value.into(), is_negated })
}

fn field(text: &str) -> Result<(String, String), String> {
    let parts = text.split_once('=').filter(|(_, key)| !key.is_empty());
    let (name, key) = parts.ok_or("give a field and where it is, as in org=account.id")?;
    Ok((text::field(name)?.into(), key.into()))
}

fn networks(text: &str) -> Result<String, String> {
    Ok(text::networks(text).map(|_| text.into())?)
}

fn zone(text: &str) -> Result<TimeZone, &'static str> {
    let zone = TimeZone::get(text).ok().filter(|zone| zone.iana_name().is_some());
    zone.ok_or("give an IANA name, such as Europe/Berlin or UTC")
}

fn duration(text: &str) -> Result<Micros, String> {
    Ok(micros(text::duration(text)?))
}
