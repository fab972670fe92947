//! The scoreboard's leads as bars on a logarithmic scale.

use std::error::Error;

use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

const ROW: i32 = 16;
const TOP: i32 = 64;
const LABELS: i32 = 290;

/// Where a lead lies. Anything beyond 16× runs to the edge.
fn x(lead: f64) -> i32 {
    LABELS + 10 + (80.0 * (lead.clamp(0.25, 16.0).log2() + 2.0)) as i32
}

pub fn draw(path: &str, leads: &[(String, f64)]) -> Result<(), Box<dyn Error>> {
    let bottom = TOP + ROW * leads.len() as i32;
    let area = SVGBackend::new(path, (x(16.0) as u32 + 70, bottom as u32 + 12)).into_drawing_area();
    area.fill(&WHITE)?;
    let text = |text: &str, size: u32, side, at| {
        area.draw_text(
            text,
            &TextStyle::from(("sans-serif", size)).pos(Pos::new(side, VPos::Center)),
            at,
        )
    };
    text("Decisions per second, over the fastest peer's", 20, HPos::Left, (12, 20))?;
    for lead in [0.25, 0.5, 1.0, 2.0, 4.0, 8.0, 16.0] {
        let shade = BLACK.mix(if lead == 1.0 { 0.8 } else { 0.15 });
        area.draw(&PathElement::new([(x(lead), TOP - 4), (x(lead), bottom)], shade))?;
        text(&format!("{lead}×"), 14, HPos::Center, (x(lead), TOP - 14))?;
    }
    for ((title, lead), y) in leads.iter().zip((TOP..).step_by(ROW as usize)) {
        let colour = if *lead >= 1.0 { RGBColor(33, 102, 172) } else { RGBColor(214, 96, 39) };
        let (left, right) = (x(lead.min(1.0)), x(lead.max(1.0)));
        area.draw(&Rectangle::new([(left, y + 2), (right, y + ROW - 2)], colour.filled()))?;
        text(title, 14, HPos::Right, (LABELS, y + ROW / 2))?;
        text(&format!("{lead:.1}×"), 14, HPos::Left, (right + 5, y + ROW / 2))?;
    }
    Ok(area.present()?)
}
