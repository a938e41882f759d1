//! A run of the exact brackets: the stored form, the table, and the page with its pictures.

use serde::{Deserialize, Serialize};

use super::csv;
use super::document::{Block, Document, cells};
use super::header::{Body, Files, Header};
pub use super::pictures::{BoxesPicture, PolygonPicture};
use super::plot::{Mark, Plot, Series};

/// docs/results.md describes each field. The pictures are of the first seed.
#[derive(Debug, Serialize, Deserialize)]
pub struct Constructions {
    pub settings: ConstructionSettings,
    pub results: Vec<ConstructionRow>,
    pub boxes: BoxesPicture,
    pub polygon: PolygonPicture,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ConstructionSettings {
    pub quick: bool,
    pub seeds: Vec<u64>,
    /// The rows of the sample that builds a bracket, and of the fresh one.
    pub sample_rows: usize,
}

/// One construction at one budget. The figures are means over the seeds.
#[derive(Debug, Serialize, Deserialize)]
pub struct ConstructionRow {
    pub method: String,
    /// The cloud's boxes, points, parts or sides.
    pub size: usize,
    /// The name of the budget.
    pub knob: String,
    pub budget: usize,
    pub bound: f64,
    /// The usage on the sample that built the bracket, which is what the bound is about.
    pub usage: f64,
    pub fresh_usage: f64,
    /// The leakage of both sides together. It and the agreement are over both samples.
    pub leakage: f64,
    pub agreement: f64,
    pub spread: Spread,
}

/// Sample standard deviations over the seeds. They are 0 for one seed.
#[derive(Debug, Serialize, Deserialize)]
pub struct Spread {
    pub bound: f64,
    pub usage: f64,
    pub fresh_usage: f64,
}

const LEGEND: &str = "Usage is the share deferred of the sample that built the bracket, which the paper bounds. Fresh is\n\
    the same on a second sample. Leakage is over both. Size counts the cloud's boxes, points, parts or sides.";
const ABOUT_BOXES: &str = "The cloud is constant on boxes of volume V. The bracket knows the kappa \
    heaviest boxes of each answer. The bound is 1 − kappa·V/3.";
const ABOUT_POINTS: &str = "The cloud is 1 on finitely many points, and the bracket knows the d \
    heaviest. The bound, 1 − their mass, is the usage itself, so its line hides the other.";
const ABOUT_THRESHOLDS: &str = "The cloud has a threshold on each of D parts of a line. The bracket \
    knows the d − 1 heaviest parts. The bound is 1 − (d − 1)/D.";
const ABOUT_POLYGON: &str = "The cloud is a convex polygon of D sides, between two of at most d. \
    The bound is 1 − 1/⌈D/(d − 2)⌉.";

fn plot(rows: &[ConstructionRow]) -> Plot {
    let marks = |name: &'static str, figure: fn(&ConstructionRow) -> f64| {
        rows.iter().map(move |row| {
            let label = format!("{} = {}: {name} {:.4}", row.knob, row.budget, figure(row));
            Mark::new(row.budget as f64, figure(row), label)
        })
    };
    let series = [
        Series::line("usage", marks("usage", |row| row.usage)),
        Series::line("bound", marks("bound", |row| row.bound)),
        Series::dots("fresh usage", marks("fresh usage", |row| row.fresh_usage)),
    ];
    Plot::new(&rows[0].knob, "share deferred", series)
}

impl Body for Constructions {
    fn document(&self, header: &Header) -> Document {
        let ConstructionSettings { quick, seeds, sample_rows } = &self.settings;
        let seed = header.seed;
        let figure = |mean: f64, spread: f64| match seeds.len() {
            0 | 1 => format!("{mean:.3}"),
            _ => format!("{mean:.3} ± {spread:.3}"),
        };
        let line = |(index, row): (usize, &ConstructionRow)| {
            let once = |text: String| if index == 0 { text } else { String::new() };
            cells![
                once(row.method.clone()),
                format!("{} = {}", row.knob, row.budget),
                once(row.size.to_string()),
                figure(row.bound, row.spread.bound),
                figure(row.usage, row.spread.usage),
                figure(row.fresh_usage, row.spread.fresh_usage),
                // It is not rounded, so that one leak would show.
                row.leakage,
            ]
        };
        let mut lines = Vec::new();
        let mut details = Vec::new();
        for rows in self.results.chunk_by(|a, b| a.method == b.method) {
            lines.extend(rows.iter().enumerate().map(line));
            let (about, picture) = match rows[0].method.as_str() {
                "boxes" => (ABOUT_BOXES, Some(self.boxes.draw(seed))),
                "points" => (ABOUT_POINTS, None),
                "thresholds" => (ABOUT_THRESHOLDS, None),
                "polygon" => (ABOUT_POLYGON, Some(self.polygon.draw(seed))),
                _ => ("", None),
            };
            let start =
                [Block::heading(&rows[0].method), Block::line(about), Block::Plot(plot(rows))];
            details.extend(start.into_iter().chain(picture));
        }
        let which = match seeds.len() {
            0 | 1 => format!("seed {seed}"),
            count => format!("mean ± standard deviation of {count} seeds from {seed}"),
        };
        let columns = cells!["method", "budget", "size", "bound", "usage", "fresh", "leakage"];
        let title = header.title(*quick, &which);
        Document {
            title: format!("{title}, with {sample_rows} inputs in each sample"),
            body: vec![Block::table(columns, lines, 2), Block::line(LEGEND)],
            details,
            summary: None,
        }
    }

    fn curve_files(&self) -> Files {
        let header = "method,size,knob,budget,bound,usage,fresh_usage,leakage,agreement,\
                      bound_spread,usage_spread,fresh_usage_spread";
        let line =
            |row @ ConstructionRow { method, size, knob, budget, spread, .. }: &ConstructionRow| {
                let means =
                    cells![row.bound, row.usage, row.fresh_usage, row.leakage, row.agreement];
                let spreads = cells![spread.bound, spread.usage, spread.fresh_usage];
                [cells![method, size, knob, budget], means, spreads].concat()
            };
        vec![("curves.csv".into(), csv::table(header, self.results.iter().map(line)))]
    }
}
