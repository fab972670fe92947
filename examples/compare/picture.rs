//! The timelines as an SVG: a row of requests for each algorithm, with its worst window shaded.

use std::error::Error;
use std::path::Path;
use std::time::Duration;

use penstock::Rate;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use crate::Timeline;

const LEFT: i32 = 140;
const WIDTH: i32 = 620;
const TOP: i32 = 76;
const ROW: i32 = 44;
const BLUE: RGBColor = RGBColor(33, 102, 172);
const ORANGE: RGBColor = RGBColor(214, 96, 39);

pub fn draw(
    path: &Path,
    times: &[Duration],
    timelines: &[Timeline],
    rate: Rate,
) -> Result<(), Box<dyn Error>> {
    let (right, bottom) = (LEFT + WIDTH, TOP + ROW * timelines.len() as i32);
    let area = SVGBackend::new(path, (right as u32 + 130, bottom as u32 + 40)).into_drawing_area();
    area.fill(&WHITE)?;
    let text = |text: &str, size: u32, side, at| {
        let style = TextStyle::from(("sans-serif", size)).pos(Pos::new(side, VPos::Center));
        area.draw_text(text, &style, at)
    };
    let (first, last) = (times[0], times[times.len() - 1]);
    let span = (last - first).max(Duration::from_nanos(1));
    let x =
        |time: Duration| LEFT + (f64::from(WIDTH) * (time - first).div_duration_f64(span)) as i32;

    text(&format!("{} requests at a limit of {rate}", times.len()), 22, HPos::Left, (12, 22))?;
    let key =
        "Blue: granted. Grey: refused. Shaded: the fullest rolling window. Lines: window edges.";
    text(key, 16, HPos::Left, (12, 48))?;
    text("worst window", 16, HPos::Center, (right + 70, TOP - 8))?;
    for (time, side) in [(first, HPos::Left), (last, HPos::Right)] {
        text(&format!("{time:?}"), 16, side, (x(time), bottom + 20))?;
    }

    let period = rate.period().as_nanos();
    let edges = first.as_nanos().div_ceil(period)..last.as_nanos() / period + 1;
    // More lines than this would hide the requests.
    if edges.end - edges.start <= 40 {
        for edge in edges.map(|edge| Duration::from_nanos_u128(edge * period)) {
            area.draw(&PathElement::new([(x(edge), TOP), (x(edge), bottom + 6)], BLACK))?;
        }
    }

    for (timeline, y) in timelines.iter().zip((TOP + ROW / 2..).step_by(ROW as usize)) {
        let (count, window) = &timeline.worst;
        let colour = if *count as f64 > rate.count() { ORANGE } else { BLUE };
        let corners = [(x(window.start) - 5, y - 17), (x(window.end) + 5, y + 17)];
        area.draw(&Rectangle::new(corners, colour.mix(0.16).filled()))?;

        let mut marks: Vec<_> =
            timeline.is_granted.iter().zip(times).map(|(&is, &time)| (is, x(time))).collect();
        marks.sort_unstable();
        marks.dedup();
        for (is_granted, x) in marks {
            let (half, colour) = if is_granted { (12, BLUE) } else { (4, RGBColor(150, 150, 150)) };
            area.draw(&Rectangle::new([(x - 2, y - half), (x + 2, y + half)], colour.filled()))?;
        }
        text(timeline.name, 18, HPos::Left, (12, y))?;
        text(&count.to_string(), 18, HPos::Center, (right + 70, y))?;
    }
    Ok(area.present()?)
}
