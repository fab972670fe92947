//! How much of an unknown limit does the learned pace use, and how often is it refused?
//!
//! `cargo bench --bench pace`. It runs in simulated time. With `-- --chart` it also redraws
//! `docs/pace.svg`.

mod held_out;
mod peers;
#[path = "../../tests/support/simulation/mod.rs"]
mod simulation;

use std::error::Error;

use peers::{Adaptive, IncreaseAndCut};
use plotters::prelude::*;
use simulation::client::{NewClient, Penstock};
use simulation::upstream::Limit;
use simulation::{Outcome, Scenario, named};

const CLIENTS: [(&str, NewClient); 3] = [
    ("penstock", Penstock::boxed),
    ("AWS's adaptive mode", Adaptive::boxed),
    ("increase and cut", IncreaseAndCut::boxed),
];

/// One panel for each client, at a limit that falls to a quarter and then rises eightfold.
fn draw(path: &str) -> Result<(), Box<dyn Error>> {
    let limit = Limit::Changing { rates: &[100.0, 25.0, 200.0], each: 120.0 };
    let scenario = Scenario { seconds: 360.0, ..Scenario::of(limit) };
    let area = SVGBackend::new(path, (860, 600)).into_drawing_area();
    area.fill(&WHITE)?;
    let area = area.titled(
        "Each client's rate (blue) and the limit (grey), in calls per second",
        ("sans-serif", 20),
    )?;
    for (panel, (name, client)) in area.split_evenly((3, 1)).iter().zip(CLIENTS) {
        let outcome = scenario.run(client);
        let used = 100.0 * outcome.used;
        let refused = 100.0 * outcome.refused;
        let title = format!("{name}: {used:.0}% of the quota used, {refused:.1}% of calls refused");
        let mut builder = ChartBuilder::on(panel);
        builder
            .caption(title, ("sans-serif", 17))
            .margin(8)
            .margin_right(24)
            .x_label_area_size(22)
            .y_label_area_size(36);
        let mut chart = builder.build_cartesian_2d(0.0..scenario.seconds, 0.0..300.0)?;
        let seconds = |time: &f64| format!("{time:.0} s");
        let whole = |rate: &f64| format!("{rate:.0}");
        let mut mesh = chart.configure_mesh();
        mesh.disable_mesh()
            .y_labels(4)
            .label_style(("sans-serif", 14))
            .x_label_formatter(&seconds)
            .y_label_formatter(&whole)
            .draw()?;
        let limit = (0..360).map(f64::from).map(|time| (time, limit.rate_at(time)));
        chart.draw_series([PathElement::new(
            limit.collect::<Vec<_>>(),
            RGBColor(190, 190, 190).stroke_width(5),
        )])?;
        let rates = outcome.rates.iter().step_by(23).map(|&(time, rate)| (time, rate.min(300.0)));
        chart.draw_series([PathElement::new(rates.collect::<Vec<_>>(), RGBColor(33, 102, 172))])?;
    }
    Ok(area.present()?)
}

fn cell(used: f64, refused: f64) -> String {
    format!("{:.0}% / {:.1}%", 100.0 * used, 100.0 * refused)
}

fn print_row(name: &str, cells: [String; 3]) {
    println!("| {name} | {} |", cells.join(" | "));
}

/// The use and the refusals that this share of the outcomes is worse than, each ranked by itself.
fn quantile(outcomes: &[Outcome], worse: f64) -> String {
    let mut used: Vec<_> = outcomes.iter().map(|outcome| outcome.used).collect();
    let mut refused: Vec<_> = outcomes.iter().map(|outcome| outcome.refused).collect();
    used.sort_by(f64::total_cmp);
    refused.sort_by(|a, b| b.total_cmp(a));
    let rank = (worse * outcomes.len() as f64) as usize;
    cell(used[rank], refused[rank])
}

fn main() -> Result<(), Box<dyn Error>> {
    print_row("Quota used / calls refused", CLIENTS.map(|client| client.0.into()));
    println!("| --- | ---: | ---: | ---: |");
    for named::Case { name, scenario, .. } in named::all() {
        let cells = CLIENTS.map(|(_, client)| {
            let outcome = scenario.run(client);
            let least =
                (scenario.clients > 1).then(|| format!(", least share {:.2}", outcome.least_share));
            cell(outcome.used, outcome.refused) + &least.unwrap_or_default()
        });
        print_row(&name, cells);
    }
    let drawn = held_out::scenarios();
    let outcomes = CLIENTS.map(|(_, client)| {
        let run = |scenario: &Scenario| Outcome { rates: Vec::new(), ..scenario.run(client) };
        drawn.iter().map(run).collect::<Vec<_>>()
    });
    for (name, worse) in [("median", 0.5), ("worst tenth", 0.1)] {
        let cells = outcomes.each_ref().map(|outcomes| quantile(outcomes, worse));
        print_row(&format!("{} held-out upstreams, {name}", drawn.len()), cells);
    }
    if std::env::args().any(|arg| arg == "--chart") {
        draw(concat!(env!("CARGO_MANIFEST_DIR"), "/docs/pace.svg"))?;
    }
    Ok(())
}
