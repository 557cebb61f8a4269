//! `ratelimit replay` on ten million generated lines, beside `zcat | awk` counting their addresses.

use std::io::{BufWriter, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use flate2::Compression;
use flate2::write::GzEncoder;
use tempfile::NamedTempFile;

use crate::report::Report;

const LINES: i64 = 10_000_000;
const ADDRESSES: u32 = 200_000;
const WEEK: i64 = 7 * 86_400;
const ROUNDS: usize = 3;
const AGENTS: [&str; 3] = [
    "Mozilla/5.0 (X11; Linux x86_64; rv:140.0) Gecko/20100101 Firefox/140.0",
    "Mozilla/5.0 (Windows NT 10.0; Win64; x64) AppleWebKit/537.36 Chrome/138.0.0.0 Safari/537.36",
    "curl/8.5.0",
];
const ONE: &str = "--limit ip:sliding:1m=60";
const TWO: &str = "--limit ip:sliding:1m=60 --limit path:sliding:1h=500";
const PROXIED: &str = "--limit ip:sliding:1m=60 --trusted-proxies 10.0.0.0/8";

/// Each has its name, the character that ends awk's fields, the number of the address's, and the flags to try.
const FORMATS: [(&str, char, usize, &[&str]); 4] = [
    ("access", ' ', 1, &[ONE, TWO]),
    ("proxied", '"', 8, &[PROXIED]),
    ("json", '"', 4, &[ONE]),
    ("csv", ',', 1, &[ONE]),
];

pub(crate) fn lines(_: &mut Report) {
    for (format, separator, field, trials) in FORMATS {
        let (log, header) = (generate(format, LINES), u8::from(format == "csv"));
        let name = format.replace("proxied", "access");
        let count = format!(
            "{{ n[${field}]++ }} END {{ for (ip in n) all += n[ip]; print all - {header} }}"
        );
        let peer = format!("zcat \"$1\" | awk -F '{separator}' '{count}'");
        let replays = trials
            .iter()
            .map(|flags| format!("\"$0\" replay \"$1\" --format {name} --json {flags}"));
        let mut scripts: Vec<_> =
            [peer].into_iter().chain(replays).map(|script| (script, [f64::MAX; 2])).collect();
        for _ in 0..ROUNDS {
            for (script, best) in &mut scripts {
                let [wall, processor] = seconds(script, log.path());
                *best = [best[0].min(wall), best[1].min(processor)];
            }
        }
        let theirs = scripts[0].1;
        let spell = |[wall, processor]: [f64; 2]| format!("{wall:.1} s, {processor:.1} s of CPU");
        for (flags, (_, ours)) in trials.iter().zip(&scripts[1..]) {
            let [wall, processor] = [0, 1].map(|at| ours[at] / theirs[at]);
            Report::row(
                &format!("`replay --format {name} {flags}`, ten million lines"),
                &spell(*ours),
                &format!("`zcat` and `awk`: {}", spell(theirs)),
                &format!("{wall:.2}x the time, {processor:.2}x the CPU"),
            );
        }
        if format == "access" {
            let [few, many] =
                [generate(format, LINES / 10), log].map(|log| peak_megabytes(log.path()));
            Report::row(
                "`replay`'s memory, ten million lines",
                &format!("{many} MB"),
                &format!("a million: {few} MB"),
                "",
            );
        }
    }
}

fn peak_megabytes(log: &Path) -> u64 {
    let mut command = Command::new(env!("CARGO_BIN_EXE_ratelimit-under-test"));
    command.arg("replay").arg(log).args(ONE.split(' ')).stdout(Stdio::null());
    let (mut child, mut peak) = (command.spawn().unwrap(), 0);
    while child.try_wait().unwrap().is_none() {
        peak = crate::report::megabytes(child.id(), "VmHWM:").unwrap_or(peak);
        std::thread::sleep(Duration::from_millis(2));
    }
    peak
}

/// Runs a script on the log, and returns its wall time and its processor time.
fn seconds(script: &str, log: &Path) -> [f64; 2] {
    let (started, program) = (Instant::now(), env!("CARGO_BIN_EXE_ratelimit-under-test"));
    let script = format!("{script} && times");
    let output = Command::new("sh").args(["-c", &script, program]).arg(log).output().unwrap();
    let (wall, text) = (started.elapsed().as_secs_f64(), String::from_utf8(output.stdout).unwrap());
    let answer: serde_json::Value = text.lines().next().unwrap().parse().unwrap();
    assert_eq!(*answer.get("requests").unwrap_or(&answer), LINES);
    // The last line of `times` has the children's user and system time, as in `0m1.50s 0m0.25s`.
    let processor = text.lines().last().unwrap().split_whitespace().map(|time| {
        let (minutes, seconds) = time.trim_end_matches('s').split_once('m').unwrap();
        60.0 * minutes.parse::<f64>().unwrap() + seconds.parse::<f64>().unwrap()
    });
    [wall, processor.sum()]
}

/// Writes ten million lines a week, in which a few callers are busy, and one line in 20 is up to 5 minutes late.
fn generate(format: &str, lines: i64) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    let mut log = BufWriter::with_capacity(1 << 20, GzEncoder::new(file, Compression::default()));
    if format == "csv" {
        writeln!(log, "ip,time,path,status,bytes,agent").unwrap();
    }
    let mut rng = fastrand::Rng::with_seed(1);
    for line in 0..lines {
        let late = if rng.u8(..20) == 0 { rng.i64(0..300) } else { 0 };
        let time =
            jiff::Timestamp::from_second(1_772_409_600 + line * WEEK / LINES - late).unwrap();
        let mut skewed = |most: u32| rng.u32(..most) >> rng.u32(..14);
        let ([_, b, c, d], item) = (skewed(ADDRESSES).to_be_bytes(), skewed(20_000));
        let (ip, path) =
            (format!("198.{b}.{c}.{d}"), format!("/api/items/{item}?page={}", rng.u8(..20)));
        let (bytes, agent) = (rng.u16(..), AGENTS[usize::from(d) % AGENTS.len()]);
        let local = time.strftime("%d/%b/%Y:%H:%M:%S +0000");
        let written = match format {
            "json" => writeln!(
                log,
                r#"{{"ip":"{ip}","time":"{time}","path":"{path}","status":200,"bytes":{bytes},"agent":"{agent}"}}"#
            ),
            "proxied" => writeln!(
                log,
                r#"10.0.0.5 - - [{local}] "GET {path} HTTP/1.1" 200 {bytes} "-" "{agent}" "{ip}""#
            ),
            "csv" => writeln!(log, "{ip},{time},{path},200,{bytes},{agent}"),
            _ => writeln!(
                log,
                r#"{ip} - - [{local}] "GET {path} HTTP/1.1" 200 {bytes} "-" "{agent}""#
            ),
        };
        written.unwrap();
    }
    log.into_inner().unwrap().finish().unwrap()
}
