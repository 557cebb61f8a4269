//! `ratelimit replay` on ten million generated lines, beside `zcat | awk` counting their addresses.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use flate2::Compression;
use flate2::write::GzEncoder;

use crate::report::Report;

const LINES: i64 = 10_000_000;
const ADDRESSES: u32 = 200_000;
const WEEK: i64 = 7 * 86_400;
const ROUNDS: usize = 3;
const PEER: &str = "zcat \"$1\" | awk '{ n[$1]++ } END { for (ip in n) all += n[ip]; print all }'";
const AGENTS: [&str; 3] = [
    "Mozilla/5.0 (X11; Linux x86_64; rv:140.0) Gecko/20100101 Firefox/140.0",
    "Mozilla/5.0 (Windows NT 10.0; Win64; x64) AppleWebKit/537.36 Chrome/138.0.0.0 Safari/537.36",
    "curl/8.5.0",
];

pub(crate) fn lines(_: &mut Report) {
    let log = tempfile::NamedTempFile::new().unwrap();
    generate(log.as_file());
    let replay = |limits| format!("\"$0\" replay \"$1\" --json {limits}");
    let scripts = [
        PEER.into(),
        replay("--limit ip:sliding:1m=60"),
        replay("--limit ip:sliding:1m=60 --limit path:sliding:1h=500"),
    ];
    let mut best = [[f64::MAX; 2]; 3];
    for _ in 0..ROUNDS {
        for (script, best) in scripts.iter().zip(&mut best) {
            let [wall, processor] = seconds(script, log.path());
            *best = [best[0].min(wall), best[1].min(processor)];
        }
    }
    let spell = |[wall, processor]: [f64; 2]| format!("{wall:.1} s, {processor:.1} s of CPU");
    for (limits, ours) in ["one limit", "two limits"].into_iter().zip(&best[1..]) {
        let [wall, processor] = [0, 1].map(|at| ours[at] / best[0][at]);
        Report::row(
            &format!("`replay`, ten million lines, {limits}"),
            &spell(*ours),
            &format!("`zcat` and `awk`: {}", spell(best[0])),
            &format!("{wall:.2}x the time, {processor:.2}x the CPU"),
        );
    }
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

/// Writes a week of traffic in which a few callers are busy, and one line in 20 is up to 5 minutes late.
fn generate(file: &File) {
    let mut log = BufWriter::with_capacity(1 << 20, GzEncoder::new(file, Compression::default()));
    let mut rng = fastrand::Rng::with_seed(1);
    for line in 0..LINES {
        let late = if rng.u8(..20) == 0 { rng.i64(0..300) } else { 0 };
        let time =
            jiff::Timestamp::from_second(1_772_409_600 + line * WEEK / LINES - late).unwrap();
        let mut skewed = |most: u32| rng.u32(..most) >> rng.u32(..14);
        let ([_, b, c, d], item) = (skewed(ADDRESSES).to_be_bytes(), skewed(20_000));
        writeln!(
            log,
            "10.{b}.{c}.{d} - - [{}] \"GET /api/items/{item}?page={} HTTP/1.1\" 200 {} \"-\" \"{}\"",
            time.strftime("%d/%b/%Y:%H:%M:%S +0000"),
            rng.u8(..20),
            rng.u16(..),
            AGENTS[usize::from(d) % AGENTS.len()],
        )
        .unwrap();
    }
    log.into_inner().unwrap().finish().unwrap();
}
