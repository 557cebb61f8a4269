//! Reads one server's URL. Each of its options is honoured, or refused with the right spelling.
//!
//! The `redis` crate passes over options that it does not know, and URLs are often pasted from the
//! manuals of other clients.

use redis::{ConnectionInfo, IntoConnectionInfo};
use url::Url;

const PLAIN_SCHEMES: [&str; 2] = ["redis", "valkey"];
const TLS_SCHEMES: [&str; 2] = ["rediss", "valkeys"];
const UNIX_SCHEMES: [&str; 3] = ["unix", "redis+unix", "valkey+unix"];

const ALWAYS_VERIFIED: &str = "the server's certificate is always verified, so set \
    RATE_LIMIT_REDIS_CA_FILE or RATE_LIMIT_REDIS_SERVER_NAME if it is refused";
const UNIX_LOGIN: &str = "write unix:///path?user=name&pass=password";

/// Where a URL stands in its list. A password with a comma in it is split over two URLs, so this
/// says which parts an error may quote.
#[derive(Clone, Copy)]
pub(super) struct Position {
    pub(super) is_first: bool,
    pub(super) is_before_a_login: bool,
}

pub(super) fn parse(text: &str, position: Position) -> Result<ConnectionInfo, String> {
    if !text.contains(":/") {
        return Err("the scheme is missing".into());
    }
    let url = Url::parse(text).map_err(|error| error.to_string())?;
    if !(PLAIN_SCHEMES.contains(&url.scheme()) || is_tls(&url) || is_unix(&url)) {
        let scheme = if position.is_first { format!(" {:?}", url.scheme()) } else { String::new() };
        return Err(format!("the scheme{scheme} is not `redis`, `rediss` or `unix`"));
    }
    if is_tls(&url) && !cfg!(feature = "tls") {
        return Err(needs_feature("tls"));
    }
    if url.fragment() == Some("insecure") {
        return Err(format!("`#insecure` is not supported: {ALWAYS_VERIFIED}"));
    }
    // Either would make the start of a password pass for a host and port, which are logged.
    if url.fragment().is_some()
        || (url.has_host() && url.query().is_some_and(|query| query.contains('@')))
    {
        return Err("there is a `#` or `?` that is not percent-encoded".into());
    }
    if url.host_str().is_some_and(|host| host.contains([',', ';', '&', '='])) {
        return Err("the host is followed by options or other hosts: give each server a URL, \
                    and write `rediss://` for TLS"
            .into());
    }
    if is_unix(&url) && (!url.username().is_empty() || url.password().is_some()) {
        return Err(format!("a socket's login cannot come before its path: {UNIX_LOGIN}"));
    }
    check_options(&url, position)?;
    let database = database(&url)?;
    let info = url.into_connection_info().map_err(|error| {
        let message = error.to_string();
        message.split(" - ").next().unwrap_or_default().to_lowercase()
    })?;
    let login = info.redis_settings().clone();
    let database = database.unwrap_or(login.db());
    if database < 0 {
        return Err("the path is not a database's number".into());
    }
    Ok(info.set_redis_settings(login.set_db(database)))
}

pub(crate) fn needs_feature(feature: &str) -> String {
    format!("this needs the `{feature}` feature of ratelimit-core")
}

fn is_tls(url: &Url) -> bool {
    TLS_SCHEMES.contains(&url.scheme())
}

fn is_unix(url: &Url) -> bool {
    UNIX_SCHEMES.contains(&url.scheme())
}

/// Returns the database that the `db` option names.
fn database(url: &Url) -> Result<Option<i64>, String> {
    let Some((_, text)) = url.query_pairs().find(|(name, _)| name == "db") else { return Ok(None) };
    let number: u32 = text.parse().map_err(|_| "the option `db` is not a database's number")?;
    let path = url.path().trim_matches('/');
    if !is_unix(url) && !path.is_empty() && path.parse() != Ok(number) {
        return Err("the path and the option `db` name different databases: keep one".into());
    }
    Ok(Some(number.into()))
}

fn check_options(url: &Url, position: Position) -> Result<(), String> {
    let mut seen = Vec::new();
    for (name, value) in url.query_pairs() {
        let remedy = if seen.contains(&name) {
            Some("give it only once")
        } else {
            remedy(url, &name, &value)
        };
        if let Some(remedy) = remedy {
            // What passes for a name may be a piece of a password with a `?` or `&` in it.
            let is_word = name.chars().all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c));
            let is_secret = !is_word
                || position.is_before_a_login
                || url.query().is_some_and(|query| query.contains('@'))
                || seen.iter().any(|name| name == "pass");
            let which = if is_secret { (seen.len() + 1).to_string() } else { format!("`{name}`") };
            return Err(format!("the option {which} cannot be honoured: {remedy}"));
        }
        seen.push(name);
    }
    Ok(())
}

/// Returns what to do in place of an option, or `None` if the option is honoured.
fn remedy(url: &Url, name: &str, value: &str) -> Option<&'static str> {
    if name == "protocol" && !matches!(value, "2" | "3" | "resp2" | "resp3") {
        return Some("write `protocol=resp2` or `protocol=resp3`");
    }
    if matches!(name, "db" | "protocol") || (is_unix(url) && matches!(name, "user" | "pass")) {
        return None;
    }
    let name = name.to_ascii_lowercase().replace(['_', '-'], "");
    let value = value.to_ascii_lowercase();
    let has = |parts: &[&str]| parts.iter().any(|part| name.contains(part));
    let is_switch = matches!(&*name, "ssl" | "tls" | "usessl" | "usetls" | "secure");
    let is_off = matches!(&*value, "false" | "0" | "no" | "off");
    let is_on = matches!(&*value, "true" | "1" | "yes" | "on");
    Some(match &*name {
        _ if is_switch && if is_tls(url) { is_on } else { is_off } => return None,
        _ if is_switch && is_tls(url) => "`rediss://` always means TLS, and `redis://` never does",
        _ if has(&["ssl", "tls", "secure", "cert", "verify"]) && !is_tls(url) => {
            "for TLS, start the URL with `rediss://` and leave the option out"
        }
        "sslcertreqs" if matches!(&*value, "required" | "cert_required") => return None,
        _ if has(&["verify", "insecure", "certreqs", "checkhostname"]) => ALWAYS_VERIFIED,
        _ if has(&["cacert", "cafile", "capath", "cadata"]) => "set RATE_LIMIT_REDIS_CA_FILE",
        _ if has(&["cert", "keyfile"]) => {
            "set RATE_LIMIT_REDIS_CERT_FILE and RATE_LIMIT_REDIS_KEY_FILE"
        }
        _ if has(&["servername", "sni"]) => "set RATE_LIMIT_REDIS_SERVER_NAME",
        "sentinelusername" | "sentineluser" => "set RATE_LIMIT_SENTINEL_USER",
        "sentinelpassword" => "set RATE_LIMIT_SENTINEL_PASSWORD",
        _ if has(&["sentinel", "master", "cluster"]) => {
            "set RATE_LIMIT_REDIS_TOPOLOGY to `cluster` or `sentinel:<master name>`"
        }
        "user" | "username" | "pass" | "password" | "auth" if is_unix(url) => UNIX_LOGIN,
        "user" | "username" | "pass" | "password" | "auth" => "write the login before the host",
        "db" | "database" | "defaultdatabase" => "write `db`",
        "protocol" => "write `protocol`",
        _ if has(&["timeout"]) => "set RATE_LIMIT_TIMEOUT",
        _ if has(&["prefix"]) => "set RATE_LIMIT_PREFIX",
        _ if is_unix(url) => "a socket's options are `db`, `protocol`, `user` and `pass`",
        _ => "leave it out, since the options are `db` and `protocol`",
    })
}
