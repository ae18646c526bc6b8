//! The table, its JSON, and the plot.

use std::{error::Error, path::Path};

use plotters::prelude::*;
use serde::Serialize;

use crate::measure::quantile;

#[derive(Serialize)]
struct Row {
    work: String,
    measure: String,
    dlock: f64,
    peer: Option<Peer>,
}

#[derive(Serialize)]
struct Peer {
    name: String,
    value: f64,
    ratio: f64,
}

pub struct Report(Vec<Row>);

impl Report {
    pub fn start() -> Self {
        println!(
            "| Work | Measure | dlock | Compared with | Its figure | Ratio |\n|---|---|--:|---|--:|--:|"
        );
        Self(Vec::new())
    }

    pub fn add(&mut self, work: &str, measure: &str, dlock: f64, peer: Option<(&str, f64)>) {
        let peer = peer.map(|(name, value)| Peer { name: name.into(), value, ratio: dlock / value });
        let beside = peer.as_ref().map_or("| |".into(), |Peer { name, value, ratio }| {
            format!("{name} | {} | {ratio:.2}", show(*value))
        });
        let repeated = self.0.last().is_some_and(|last| last.work == work);
        println!("| {} | {measure} | {} | {beside} |", if repeated { "" } else { work }, show(dlock));
        self.0.push(Row { work: work.into(), measure: measure.into(), dlock, peer });
    }

    pub fn save(&self, path: &Path) {
        std::fs::write(path, serde_json::to_string_pretty(&self.0).unwrap()).unwrap();
    }
}

fn show(value: f64) -> String {
    if value >= 100.0 || value.fract() == 0.0 { format!("{value:.0}") } else { format!("{value:.1}") }
}

/// Each contestant's sorted waits in milliseconds, by percentile.
pub fn plot(path: &Path, waits: &[(&str, Vec<f64>)]) -> Result<(), Box<dyn Error>> {
    let canvas = SVGBackend::new(path, (720, 380)).into_drawing_area();
    canvas.fill(&WHITE)?;
    let longest = waits.iter().map(|(_, waits)| quantile(waits, 0.999)).fold(0.0, f64::max);
    let mut chart = ChartBuilder::on(&canvas)
        .caption("Wait for one key among 64 tasks", ("sans-serif", 20))
        .margin(16)
        .x_label_area_size(44)
        .y_label_area_size(64)
        .build_cartesian_2d(0.0..100.0, 0.0..longest * 1.05)?;
    let whole = |value: &f64| format!("{value:.0}");
    let mut mesh = chart.configure_mesh();
    mesh.max_light_lines(0)
        .label_style(("sans-serif", 15))
        .x_label_formatter(&whole)
        .y_label_formatter(&whole);
    mesh.x_desc("percentile of grants").y_desc("wait (ms)").draw()?;
    for ((name, waits), colour) in waits.iter().zip([RGBColor(0, 102, 204), RGBColor(217, 95, 2)]) {
        let points = (0..=333)
            .map(|step| f64::from(step) * 0.003)
            .map(|share| (share * 100.0, quantile(waits, share)));
        let style = colour.stroke_width(2);
        let line = chart.draw_series(LineSeries::new(points, style))?;
        line.label(*name).legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], style));
    }
    let mut legend = chart.configure_series_labels();
    legend
        .position(SeriesLabelPosition::UpperLeft)
        .label_font(("sans-serif", 15))
        .background_style(WHITE)
        .draw()?;
    Ok(canvas.present()?)
}
