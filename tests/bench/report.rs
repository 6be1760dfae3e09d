//! Interleaves two sides, and prints the result as a row of a Markdown table.

use std::time::Duration;

/// The rounds for a command that takes a few milliseconds, some tens, and most of a second.
pub const QUICK: usize = 101;
pub const MIDDLING: usize = 63;
pub const SLOW: usize = 15;

pub fn heading() {
    println!(
        "| Work | Beside | Hostler | The other | Ratio | Middle half | At most | |\n|---|---|---|---|---|---|---|---|"
    );
}

/// The value below which `fraction` of `values` lie.
fn quantile(values: impl IntoIterator<Item = f64>, fraction: f64) -> f64 {
    let mut values: Vec<f64> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values[((values.len() - 1) as f64 * fraction).round() as usize]
}

pub fn median(times: impl IntoIterator<Item = Duration>) -> f64 {
    quantile(times.into_iter().map(|time| time.as_secs_f64()), 0.5)
}

pub fn words(seconds: f64) -> String {
    match seconds {
        ..0.001 => format!("{:.0} µs", seconds * 1e6),
        ..0.1 => format!("{:.1} ms", seconds * 1e3),
        ..1.0 => format!("{:.0} ms", seconds * 1e3),
        _ => format!("{seconds:.2} s"),
    }
}

/// Runs `side(true)` for Hostler and `side(false)` for the other, taking turns to go first. The first round warms up.
pub fn interleave(rounds: usize, mut side: impl FnMut(bool) -> Duration) -> Vec<(Duration, Duration)> {
    let round = |index: usize| {
        let ours_first = index.is_multiple_of(2);
        let (first, second) = (side(ours_first), side(!ours_first));
        if ours_first { (first, second) } else { (second, first) }
    };
    let mut pairs: Vec<_> = (0..=rounds).map(round).collect();
    pairs.remove(0);
    pairs
}

/// The ratio is of the medians. The spread is the middle half of the rounds' own ratios.
pub fn row(work: &str, beside: &str, limit: f64, pairs: &[(Duration, Duration)]) {
    let (ours, theirs) = (
        median(pairs.iter().map(|pair| pair.0)),
        median(pairs.iter().map(|pair| pair.1)),
    );
    let [low, high] = [0.25, 0.75].map(|fraction| {
        quantile(
            pairs.iter().map(|(ours, theirs)| ours.div_duration_f64(*theirs)),
            fraction,
        )
    });
    let (ratio, ours, theirs) = (ours / theirs, words(ours), words(theirs));
    println!(
        "| {work} | {beside} | {ours} | {theirs} | {ratio:.2} | {low:.2} to {high:.2} | {limit} | {} |",
        verdict(ratio <= limit)
    );
}

/// A figure that has nothing beside it.
pub fn figure(what: &str, value: &str, limit: &str, met: bool) {
    println!("| {what} | | {value} | | | | {limit} | {} |", verdict(met));
}

fn verdict(met: bool) -> &'static str {
    if met { "met" } else { "**missed**" }
}
