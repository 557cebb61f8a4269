//! The commands and their flags. The doc comments are the text of `--help`.

use std::net::IpAddr;

use clap::{Args, Parser, Subcommand};
use ratelimit_core::admin::{IPV6_PREFIX, MAX_NUMBER, text};

use super::flags::{Author, builtin, field};
use super::set::Set;

const EPILOGUE: &str = "\
Run it with the variables of the service: RATE_LIMIT_MODE, REDIS_URL and any other RATE_LIMIT_*.

Examples:
  ratelimit status --user ada --project acme/site
  ratelimit top --policy login
  ratelimit reset --ip 203.0.113.9 --policy login --dry-run
  ratelimit set --policy export --namespace acme --limit project:sliding:5m=100 --for 2h
  ratelimit check

Exit codes:
  0  done
  1  status found the caller blocked, or check found a problem
  2  the arguments or the variables are wrong
  3  Redis failed, so the answer is missing or partial";

/// Looks into a service's rate limits in Redis, and changes them.
#[derive(Debug, Parser)]
#[command(name = "ratelimit", bin_name = "ratelimit", version, after_help = EPILOGUE)]
pub(super) struct Arguments {
    #[command(subcommand)]
    pub(super) command: Command,
    /// Print one JSON object in place of a table
    #[arg(long, global = true)]
    pub(super) json: bool,
}

#[derive(Debug, Subcommand)]
pub(super) enum Command {
    /// Show why a caller is blocked, and until when
    ///
    /// Gives the service's own answer for every limit on the values that you name. A caller can also
    /// be blocked by a budget that it shares, so name its project and namespace too.
    Status {
        /// Answer for a call of this weight
        #[arg(long, value_name = "NUMBER", value_parser = clap::value_parser!(u64).range(..=MAX_NUMBER))]
        cost: Option<u64>,
        #[command(flatten)]
        scope: Scope,
        #[command(flatten)]
        caller: Caller,
    },
    /// Show who is nearest their limits
    ///
    /// Scans every primary a little at a time, so Redis goes on serving.
    Top {
        /// Refresh until interrupted, with this many seconds between scans
        #[arg(long, value_name = "SECONDS", num_args = 0..=1, default_missing_value = "2")]
        #[arg(value_parser = clap::value_parser!(u64).range(1..=86_400))]
        watch: Option<u64>,
        #[command(flatten)]
        scope: Scope,
    },
    /// Clear one caller's counters
    ///
    /// Clears the counters of every value that you name, and no others: --user leaves the budgets
    /// that the user shares with a project or with everyone. It lifts a ban, and forgets its steps.
    /// It passes over a limit that lasts forever, unless --limit names it.
    Reset {
        /// List what would be cleared, and clear nothing
        #[arg(long)]
        dry_run: bool,
        /// Do not ask before clearing a window of a day or more
        #[arg(short, long)]
        yes: bool,
        #[command(flatten)]
        scope: Scope,
        #[command(flatten)]
        caller: Caller,
    },
    /// List the policies that the services have used
    Policies,
    /// Change a limit or a mode in every process, for a time
    Set(Box<Set>),
    /// End a shared override before its time
    Unset {
        /// Its id, from `set` or `overrides`
        id: String,
        #[command(flatten)]
        author: Author,
    },
    /// List the shared overrides in force, and the last 100 changes
    Overrides,
    /// Print the script that completes these commands in a shell
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
    /// Validate the variables and the overrides file, and try Redis
    ///
    /// Tries each primary for reach, the commands that the service needs, and its eviction policy.
    Check,
    /// Show what limits would have done to the traffic in a log
    ///
    /// Reports who would have been denied and when, the callers' peaks, and the numbers that would
    /// leave them untouched. It needs no variables and no Redis.
    Replay(super::replay::Arguments),
}

#[derive(Debug, Args)]
#[command(next_help_heading = "Whose counters (at least one)")]
pub(super) struct Caller {
    /// A user, and the client that is known by that user
    #[arg(long, value_name = "ID")]
    pub(super) user: Option<String>,
    /// An address, and the client without a user that is known by it
    #[arg(long, value_name = "ADDRESS", value_parser = ip)]
    pub(super) ip: Option<IpAddr>,
    /// A client whose id the service sets
    #[arg(long, value_name = "ID")]
    pub(super) client_id: Option<String>,
    /// A project
    #[arg(long, value_name = "ID")]
    pub(super) project: Option<String>,
    /// A namespace
    #[arg(long, value_name = "ID")]
    pub(super) namespace: Option<String>,
    /// A field of the service's own, such as org=7 (can be repeated)
    #[arg(long = "field", value_name = "NAME=VALUE", value_parser = field)]
    pub(super) fields: Vec<(String, String)>,
    /// The budgets that all callers share
    #[arg(long)]
    pub(super) global: bool,
    /// How many leading bits of an IPv6 address the service takes as one caller
    #[arg(long, value_name = "BITS", default_value_t = IPV6_PREFIX, help_heading = None::<&str>)]
    #[arg(value_parser = clap::value_parser!(u8).range(1..=128))]
    pub(super) ipv6_prefix: u8,
}

impl Caller {
    /// Returns the built-in fields that are given, with their values.
    pub(super) fn builtin(&self) -> impl Iterator<Item = (String, String)> {
        let Self { user, ip, client_id, project, namespace, .. } = self;
        builtin([user, &ip.map(|ip| ip.to_string()), client_id, project, namespace])
    }
}

#[derive(Clone, Debug, Args)]
pub(super) struct Scope {
    /// Only this policy
    #[arg(long, value_name = "NAME", value_parser = text::policy_name)]
    pub(super) policy: Option<String>,
    /// Only this limit, by its name or an id such as project:sliding:5m
    #[arg(long, value_name = "ID", value_parser = limit)]
    pub(super) limit: Option<String>,
    /// List at most this many counters, the most used first
    #[arg(short = 'n', long, value_name = "COUNT", default_value_t = 30)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    pub(super) rows: u32,
}

fn ip(text: &str) -> Result<IpAddr, &'static str> {
    text::address(text).ok_or("give one address, such as 203.0.113.9 or 2001:db8::1")
}

fn limit(text: &str) -> Result<String, String> {
    if text.parse::<u64>().is_ok() {
        return Err(format!("to list that many counters, use --rows {text}"));
    }
    Ok(text::limit_id(text)?)
}
