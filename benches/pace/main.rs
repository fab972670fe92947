//! How much of an unknown limit does the learned pace use, and how often is it refused?
//!
//! `cargo bench --bench pace`. It runs in simulated time. With `-- --chart` it also redraws
//! `docs/pace.svg`.

mod peers;
#[path = "../../tests/support/simulation.rs"]
mod simulation;

use std::error::Error;

use peers::{Adaptive, IncreaseAndCut};
use plotters::prelude::*;
use simulation::{Client, Penstock, Scenario, Upstream};

type NewClient = fn(f64) -> Box<dyn Client>;

const CLIENTS: [(&str, NewClient); 3] = [
    ("penstock", Penstock::boxed),
    ("AWS's adaptive mode", Adaptive::boxed),
    ("increase and cut", IncreaseAndCut::boxed),
];

/// One panel for each client, at a limit that falls to a quarter and then rises eightfold.
fn draw(path: &str) -> Result<(), Box<dyn Error>> {
    let scenario = Scenario { seconds: 360.0, ..Scenario::of(Upstream::Changing { rate: 100.0 }) };
    let area = SVGBackend::new(path, (860, 600)).into_drawing_area();
    area.fill(&WHITE)?;
    let area = area.titled(
        "Each client's rate (blue) and the limit (grey), in calls per second",
        ("sans-serif", 20),
    )?;
    for (panel, (name, client)) in area.split_evenly((3, 1)).iter().zip(CLIENTS) {
        let outcome = scenario.run(client);
        let (used, refused) =
            (100.0 * scenario.share_used(&outcome), 100.0 * outcome.share_refused());
        let title = format!("{name}: {used:.0}% of the quota used, {refused:.1}% of calls refused");
        let mut builder = ChartBuilder::on(panel);
        builder
            .caption(title, ("sans-serif", 17))
            .margin(8)
            .margin_right(24)
            .x_label_area_size(22)
            .y_label_area_size(36);
        let mut chart = builder.build_cartesian_2d(0.0..scenario.seconds, 0.0..300.0)?;
        let (seconds, whole) =
            (|time: &f64| format!("{time:.0} s"), |rate: &f64| format!("{rate:.0}"));
        let mut mesh = chart.configure_mesh();
        mesh.disable_mesh()
            .y_labels(4)
            .label_style(("sans-serif", 14))
            .x_label_formatter(&seconds)
            .y_label_formatter(&whole)
            .draw()?;
        let limit = (0..=360).map(f64::from).map(|time| (time, scenario.limit_at(time)));
        chart.draw_series([PathElement::new(
            limit.collect::<Vec<_>>(),
            RGBColor(190, 190, 190).stroke_width(5),
        )])?;
        let rates = outcome.rates.iter().step_by(23).map(|&(time, rate)| (time, rate.min(300.0)));
        chart.draw_series([PathElement::new(rates.collect::<Vec<_>>(), RGBColor(33, 102, 172))])?;
    }
    Ok(area.present()?)
}

fn main() -> Result<(), Box<dyn Error>> {
    println!(
        "| The upstream | {} |\n| --- | ---: | ---: | ---: |",
        CLIENTS.map(|client| client.0).join(" | ")
    );
    for (name, scenario, ..) in simulation::scenarios() {
        let cells = CLIENTS.map(|(_, client)| {
            let outcome = scenario.run(client);
            let (used, refused) =
                (100.0 * scenario.share_used(&outcome), 100.0 * outcome.share_refused());
            let least = (scenario.clients > 1)
                .then(|| format!(", least share {:.2}", outcome.least_share(scenario.clients)));
            format!("{used:.0}% / {refused:.1}%{}", least.unwrap_or_default())
        });
        println!("| {name} | {} |", cells.join(" | "));
    }
    if std::env::args().any(|arg| arg == "--chart") {
        draw(concat!(env!("CARGO_MANIFEST_DIR"), "/docs/pace.svg"))?;
    }
    Ok(())
}
