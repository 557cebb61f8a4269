//! The results, as a Markdown table and a chart.

use std::fmt::Write;

pub(crate) struct Report {
    /// Each contest, and how many times as fast as its peer we were.
    bars: Vec<(String, f64)>,
}

impl Report {
    pub(crate) fn start() -> Self {
        println!("| Work | ratelimit | Beside | Result |\n|---|---|---|---|");
        Self { bars: Vec::new() }
    }

    /// A row for our time per call against a peer's, both in nanoseconds.
    pub(crate) fn contest(&mut self, work: &str, ours: f64, peer: &str, theirs: f64) {
        let result = format!("{:.2}x as fast", theirs / ours);
        Self::row(work, &time(ours), &format!("{peer}: {}", time(theirs)), &result);
        self.bars.push((format!("{work}, against {peer}"), theirs / ours));
    }

    /// A row for a time that is to stay near a smaller one.
    pub(crate) fn overhead(work: &str, ours: f64, base: &str, least: f64) {
        let result = format!("{:.2}x the time", ours / least);
        Self::row(work, &time(ours), &format!("{base}: {}", time(least)), &result);
    }

    pub(crate) fn row(work: &str, ours: &str, beside: &str, result: &str) {
        println!("| {work} | {ours} | {beside} | {result} |");
    }

    /// Draws a bar for each contest, on a logarithmic scale that starts at the peer's speed.
    pub(crate) fn draw(&self, path: &str) {
        let x = |ratio: f64| 590.0 + 32.0 * ratio.log2();
        let (start, bottom) = (x(1.0), 40 + 26 * self.bars.len());
        let mut svg = format!(
            "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 960 {}' font-family='sans-serif' font-size='13'>\n\
             <rect width='100%' height='100%' fill='white'/>\n\
             <text x='{start}' y='22' font-weight='bold'>Times as fast as the peer (log scale)</text>\n",
            bottom + 28,
        );
        for tick in [0.25, 1.0, 4.0, 16.0, 64.0, 256.0] {
            let (x, label) = (x(tick), bottom + 16);
            writeln!(svg, "<path d='M{x} 34V{bottom}' stroke='#ddd'/><text x='{x}' y='{label}' text-anchor='middle'>{tick}x</text>").unwrap();
        }
        for ((work, ratio), y) in self.bars.iter().zip((52..).step_by(26)) {
            let (end, label) = (x(*ratio), x(ratio.max(1.0)) + 6.0);
            let colour = if *ratio < 1.0 { "#c05621" } else { "#2b6cb0" };
            writeln!(
                svg,
                "<text x='510' y='{y}' dy='4' text-anchor='end'>{work}</text>\
                 <path d='M{start} {y}H{end:.0}' stroke='{colour}' stroke-width='16'/>\
                 <text x='{label:.0}' y='{y}' dy='4'>{ratio:.1}x</text>"
            )
            .unwrap();
        }
        std::fs::write(path, svg + "</svg>\n").unwrap();
    }
}

/// Returns a size from a process's status, such as `VmRSS:`, unless the process has ended.
pub(crate) fn megabytes(process: u32, name: &str) -> Option<u64> {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    let size = status.lines().find_map(|line| line.strip_prefix(name))?;
    Some(size.trim_end_matches("kB").trim().parse::<u64>().ok()? * 1024 / 1_000_000)
}

fn time(nanos: f64) -> String {
    match nanos {
        ..100.0 => format!("{nanos:.1} ns"),
        ..1000.0 => format!("{nanos:.0} ns"),
        _ => format!("{:.1} µs", nanos / 1000.0),
    }
}
