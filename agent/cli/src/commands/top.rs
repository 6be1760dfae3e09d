//! `hostler top`.

use console::Term;
use hostler_api::v1;

use crate::args::{Globals, Top};
use crate::connect::connect;
use crate::failure::Failure;
use crate::output::table::{Cell, Table};
use crate::output::{self, words};

/// Moves the cursor to the top left corner, and erases all below it.
const CLEAR_SCREEN: &str = "\x1b[H\x1b[J";
/// For the header, the count of the rows that do not fit, and the cursor.
const SPARE_LINES: usize = 3;

pub async fn run(args: &Top, globals: &Globals) -> Result<(), Failure> {
    let request = v1::MeasureLoadRequest {
        interval: Some(args.interval.0.into()),
    };
    let terminal = Term::stdout();
    let is_live = terminal.is_term() && std::env::var_os("TERM").is_some_and(|term| term != "dumb") && !args.once;
    let mut client = connect(globals).await?;
    loop {
        // The agent answers at once when no guest runs.
        let earliest_next = tokio::time::sleep(args.interval.0);
        let reply = client.measure_load(request).await?.into_inner();
        if globals.json {
            return output::json(&reply);
        }
        let loads = busiest_first(reply.workspaces);
        if !is_live {
            return output::print(table(&loads).render(0));
        }
        let (lines, _) = terminal.size();
        output::print(CLEAR_SCREEN.to_owned() + &screen(&loads, lines.into()))?;
        earliest_next.await;
    }
}

fn busiest_first(mut loads: Vec<v1::WorkspaceLoad>) -> Vec<v1::WorkspaceLoad> {
    let busy_cpus = |load: &v1::WorkspaceLoad| load.busy_cpus.unwrap_or(-1.0);
    loads.sort_by(|one, other| busy_cpus(other).total_cmp(&busy_cpus(one)));
    loads
}

/// As much of the table as fits into `lines`.
fn screen(loads: &[v1::WorkspaceLoad], lines: usize) -> String {
    let (shown, hidden) = loads.split_at(loads.len().min(lines.saturating_sub(SPARE_LINES)));
    let mut text = table(shown).render(0);
    if !hidden.is_empty() {
        text += &format!("and {} more, which `hostler top --once` shows\n", hidden.len());
    }
    text
}

fn table(loads: &[v1::WorkspaceLoad]) -> Table {
    let header = [
        "NAME", "CPU", "CPUS", "RESIDENT", "MEMORY", "READ/S", "WRITE/S", "RX/S", "TX/S",
    ];
    Table::new(header, loads.iter().map(row)).dropping_if_narrow(&["CPUS", "MEMORY"])
}

fn row(load: &v1::WorkspaceLoad) -> [Cell; 9] {
    let percent = load.busy_cpus.map(|busy| format!("{:.0}%", busy * 100.0));
    let texts = [
        load.name.clone(),
        percent.unwrap_or_default(),
        load.cpus.to_string(),
        words::size(load.resident_bytes),
        words::size(Some(load.memory_bytes)),
        words::size(load.disk_read_rate),
        words::size(load.disk_write_rate),
        words::size(load.network_receive_rate),
        words::size(load.network_send_rate),
    ];
    texts.map(Cell::from)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_short_terminal_shows_the_busiest_and_counts_the_rest() {
        let load = |(name, busy_cpus): (&str, _)| v1::WorkspaceLoad {
            name: name.to_owned(),
            busy_cpus,
            ..Default::default()
        };
        let loads = [("frozen", None), ("idle", Some(0.0)), ("busy", Some(1.5))].map(load);
        let text = screen(&busiest_first(loads.into()), 5);
        let starts: Vec<Vec<&str>> = text
            .lines()
            .map(|line| line.split_whitespace().take(2).collect())
            .collect();
        assert_eq!(starts[1..], [["busy", "150%"], ["idle", "0%"], ["and", "1"]]);
    }
}
