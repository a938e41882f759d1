//! A run of the exact brackets: the stored form, the table, and the page with its pictures.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::cascade::with_header;
use super::html::{self, Series, escape, paragraph};
use super::plain_table;

/// `results.json`. docs/theory.md describes each field.
#[derive(Debug, Serialize, Deserialize)]
pub struct Report {
    pub format: u32,
    pub version: String,
    pub experiment: String,
    pub device: String,
    pub threads: usize,
    /// The first, which the pictures show.
    pub seed: u64,
    pub settings: Settings,
    pub seconds: BTreeMap<String, f64>,
    pub command: String,
    pub results: Vec<Row>,
    pub boxes: BoxesPicture,
    pub polygon: PolygonPicture,
    pub notes: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Settings {
    pub quick: bool,
    pub seeds: Vec<u64>,
    /// Of the sample that builds a bracket, and of the fresh one.
    pub sample_rows: usize,
}

/// One construction at one budget. The figures are means over the seeds.
#[derive(Debug, Serialize, Deserialize)]
pub struct Row {
    pub method: String,
    /// The cloud's boxes, points, parts or sides.
    pub size: usize,
    /// The name of the budget.
    pub knob: String,
    pub budget: usize,
    pub bound: f64,
    /// On the sample that built the bracket, which is what the bound is about.
    pub usage: f64,
    pub fresh_usage: f64,
    /// Of both sides together. It and the agreement are over both samples.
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

#[derive(Debug, Serialize, Deserialize)]
pub struct BoxesPicture {
    pub budget: usize,
    /// From the bottom up. `1` and `0` are local answers; `+` and `-` defer a 1 and a 0.
    pub rows: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct PolygonPicture {
    pub budget: usize,
    pub cloud: Vec<[f64; 2]>,
    pub inner: Vec<[f64; 2]>,
    pub outer: Vec<[f64; 2]>,
    /// The start of the sample.
    pub inputs: Vec<[f64; 2]>,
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

/// The side of a picture, in pixels.
const PICTURE: f64 = 400.0;
const ONE: &str = "#0072b2";
const ZERO: &str = "#e69f00";
const DEFERRED_ONE: &str = "#bbbbbb";
const DEFERRED_ZERO: &str = "#eeeeee";

/// `shapes` is SVG. What falls outside the square is cut off.
fn picture(title: &str, shapes: &str) -> String {
    let key = [
        (ONE, "answers 1"),
        (ZERO, "answers 0"),
        (DEFERRED_ONE, "defers; the cloud says 1"),
        (DEFERRED_ZERO, "defers; the cloud says 0"),
    ];
    let entry = |(y, (colour, text)): (usize, (&str, &str))| {
        format!(
            "<rect x=\"490\" y=\"{y}\" width=\"14\" height=\"14\" fill=\"{colour}\" stroke=\"#999\"/><text x=\"512\" y=\"{y}\" dy=\"12\">{text}</text>\n"
        )
    };
    format!(
        "<p>{title}</p>\n<svg role=\"img\" aria-label=\"{title}\" width=\"880\" viewBox=\"0 0 880 {PICTURE}\">\n\
         <svg x=\"70\" width=\"{PICTURE}\" height=\"{PICTURE}\">\n{shapes}</svg>\n{}</svg>\n",
        String::from_iter((4..).step_by(22).zip(key).map(entry))
    )
}

impl BoxesPicture {
    fn svg(&self, seed: u64) -> String {
        let (side, mut shapes) = (PICTURE / self.rows.len() as f64, String::new());
        for (down, row) in self.rows.iter().rev().enumerate() {
            for (across, mark) in row.chars().enumerate() {
                let colour = match mark {
                    '1' => ONE,
                    '0' => ZERO,
                    '+' => DEFERRED_ONE,
                    _ => DEFERRED_ZERO,
                };
                let [x, y] = [across, down].map(|step| step as f64 * side);
                shapes += &format!(
                    "<rect x=\"{x:.1}\" y=\"{y:.1}\" width=\"{side:.1}\" height=\"{side:.1}\" fill=\"{colour}\" stroke=\"#fff\"/>\n"
                );
            }
        }
        picture(&format!("The boxes of seed {seed}, at kappa = {}.", self.budget), &shapes)
    }
}

impl PolygonPicture {
    fn svg(&self, seed: u64) -> String {
        let reach = |corners: &[[f64; 2]]| {
            corners.as_flattened().iter().fold(f64::MIN_POSITIVE, |most, at| most.max(at.abs()))
        };
        // Nearly parallel sides put an outer corner far away.
        let cloud = reach(&self.cloud);
        let scale = PICTURE / 2.0 / (1.1 * reach(&self.outer)).max(1.5 * cloud).min(2.5 * cloud);
        let place = |[x, y]: &[f64; 2]| [PICTURE / 2.0 + scale * x, PICTURE / 2.0 - scale * y];
        let mut shapes =
            format!("<rect width=\"{PICTURE}\" height=\"{PICTURE}\" fill=\"{ZERO}\"/>\n");
        for (corners, colour, name) in [
            (&self.outer, DEFERRED_ZERO, "outer bracket"),
            (&self.cloud, DEFERRED_ONE, "cloud"),
            (&self.inner, ONE, "inner bracket"),
        ] {
            let path = corners.iter().map(place).map(|[x, y]| format!("{x:.1},{y:.1}"));
            shapes += &format!(
                "<polygon points=\"{}\" fill=\"{colour}\" stroke=\"#333\"><title>{name}</title></polygon>\n",
                Vec::from_iter(path).join(" ")
            );
        }
        let dot = |[x, y]: [f64; 2]| format!("<circle cx=\"{x:.1}\" cy=\"{y:.1}\" r=\"1.2\"/>\n");
        shapes.extend(self.inputs.iter().map(place).map(dot));
        let title = format!(
            "The polygon of seed {seed} between its inner and outer brackets, at d = {}. The dots are {} inputs.",
            self.budget,
            self.inputs.len()
        );
        picture(&title, &shapes)
    }
}

fn plot(rows: &[Row]) -> String {
    let series = |name: &str, figure: fn(&Row) -> f64| {
        let point = |row: &Row| {
            let text = format!("{} = {}: {name} {:.4}", row.knob, row.budget, figure(row));
            (row.budget as f64, figure(row), text)
        };
        Series { name: name.into(), points: rows.iter().map(point).collect(), joined: true }
    };
    let all = [
        series("usage", |row| row.usage),
        series("bound", |row| row.bound),
        Series { joined: false, ..series("fresh usage", |row| row.fresh_usage) },
    ];
    html::linear_plot([&rows[0].knob, "share deferred"], &all)
}

impl Report {
    fn title(&self) -> String {
        format!("{}{}", self.experiment, if self.settings.quick { " (quick)" } else { "" })
    }

    fn setting(&self) -> String {
        let Self { seed, device, settings: Settings { seeds, sample_rows, .. }, .. } = self;
        let what = match seeds.len() {
            0 | 1 => format!("seed {seed}"),
            count => format!("mean ± standard deviation of {count} seeds from {seed}"),
        };
        format!("{what}, on {device}, with {sample_rows} inputs in each sample")
    }

    fn by_method(&self) -> impl Iterator<Item = &[Row]> {
        self.results.chunk_by(|a, b| a.method == b.method)
    }

    fn table(&self) -> Vec<Vec<String>> {
        let figure = |mean: f64, spread: f64| match self.settings.seeds.len() {
            0 | 1 => format!("{mean:.3}"),
            _ => format!("{mean:.3} ± {spread:.3}"),
        };
        let cells = |(index, row): (usize, &Row)| {
            let once = |text: String| if index == 0 { text } else { String::new() };
            vec![
                once(row.method.clone()),
                format!("{} = {}", row.knob, row.budget),
                once(row.size.to_string()),
                figure(row.bound, row.spread.bound),
                figure(row.usage, row.spread.usage),
                figure(row.fresh_usage, row.spread.fresh_usage),
                // Unrounded, so that one leak would show.
                row.leakage.to_string(),
            ]
        };
        let header = ["method", "budget", "size", "bound", "usage", "fresh", "leakage"];
        let rows = self.by_method().flat_map(|rows| rows.iter().enumerate().map(cells));
        with_header(&header, rows)
    }

    fn remarks(&self) -> Vec<String> {
        let mut lines = vec![LEGEND.to_owned()];
        lines.extend(self.notes.iter().map(|note| format!("Note: {note}")));
        lines.extend(self.seconds.get("total").map(|total| format!("\nSeconds: total {total:.1}")));
        lines
    }

    pub fn text(&self) -> String {
        let (table, remarks) = (plain_table(self.table(), 2), self.remarks().join("\n"));
        format!("{}, {}\n\n{table}\n\n{remarks}\n", self.title(), self.setting())
    }

    pub fn html(&self) -> String {
        let mut body = paragraph(&self.setting()) + &html::table(&self.table());
        body.extend(self.remarks().iter().map(|text| paragraph(text)));
        for rows in self.by_method() {
            let (about, picture) = match rows[0].method.as_str() {
                "boxes" => (ABOUT_BOXES, self.boxes.svg(self.seed)),
                "points" => (ABOUT_POINTS, String::new()),
                "thresholds" => (ABOUT_THRESHOLDS, String::new()),
                "polygon" => (ABOUT_POLYGON, self.polygon.svg(self.seed)),
                _ => Default::default(),
            };
            let (method, about) = (escape(&rows[0].method), paragraph(about));
            body += &format!("<h2>{method}</h2>\n{about}{}{picture}", plot(rows));
        }
        body += &format!("<h2>To reproduce</h2>\n<pre>{}</pre>\n", escape(&self.command));
        html::page(&self.title(), &body)
    }

    pub fn csv(&self) -> String {
        let header = "method,size,knob,budget,bound,usage,fresh_usage,leakage,agreement,\
                      bound_spread,usage_spread,fresh_usage_spread\n";
        let line = |row: &Row| {
            let Row { method, size, knob, budget, spread, .. } = row;
            let means = [row.bound, row.usage, row.fresh_usage, row.leakage, row.agreement];
            let figures = means.into_iter().chain([spread.bound, spread.usage, spread.fresh_usage]);
            let figures = Vec::from_iter(figures.map(|figure| figure.to_string())).join(",");
            format!("{method},{size},{knob},{budget},{figures}\n")
        };
        header.to_owned() + &String::from_iter(self.results.iter().map(line))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FIXTURE: &str = include_str!("../../tests/fixtures/constructions-format-1.json");

    #[test]
    fn a_file_of_format_1_opens_whole_and_its_text_stays_text() {
        let mut report: Report = serde_json::from_str(FIXTURE).unwrap();
        let stored: serde_json::Value = serde_json::from_str(FIXTURE).unwrap();
        assert_eq!(serde_json::to_value(&report).unwrap(), stored);
        (report.results[0].method, report.results[0].knob) = ("<script>".into(), "<script>".into());
        (report.command, report.notes) = ("<script>".into(), vec!["<script>".into()]);
        assert!(report.text().contains("Note: <script>") && !report.html().contains("<script"));
    }

    #[test]
    fn the_page_has_four_plots_and_two_pictures_and_the_csv_every_row() {
        let report: Report = serde_json::from_str(FIXTURE).unwrap();
        let (page, csv) = (report.html(), report.csv());
        assert_eq!(["role=\"img\"", "<polygon "].map(|tag| page.matches(tag).count()), [6, 3]);
        assert!(page.contains(&report.command) && !page.contains("NaN") && !page.contains("http"));
        let lines = Vec::from_iter(csv.lines().map(|line| Vec::from_iter(line.split(','))));
        assert_eq!((lines.len(), lines[0][5]), (report.results.len() + 1, "usage"));
        for (cells, row) in lines[1..].iter().zip(&report.results) {
            assert_eq!((cells.len(), cells[5].parse()), (lines[0].len(), Ok(row.usage)));
        }
    }
}
