//! Each kind of results, on its stored samples.

use super::bracketing::{Bracketing, Curve, Figures};
use super::cascade::Cascades;
use super::constructions::Constructions;
use super::fit_cascade::FittedCascade;
use super::{Body, Report, Results};
use crate::note::Note;

macro_rules! fixture {
    ($name:literal) => {
        include_str!(concat!("../../tests/fixtures/", $name, ".json"))
    };
}

/// Opens a stored sample, and asserts that nothing of it is lost.
fn open_whole<T: Body + serde::de::DeserializeOwned>(text: &str) -> Report<T> {
    let report = serde_json::from_str(text).unwrap();
    let stored: serde_json::Value = serde_json::from_str(text).unwrap();
    assert_eq!(serde_json::to_value(&report).unwrap(), stored);
    report
}

/// The terminal's text with markup in the header too. None of it may reach the page.
fn text_with_markup(mut report: Report<impl Body>) -> String {
    report.header.hardware = "<script>".into();
    report.header.command = Some("<script>".into());
    report.header.notes.push(Note::of_run("<script>"));
    let results = Results::from(report);
    assert!(!results.html().contains("<script"));
    results.text()
}

#[test]
fn files_of_format_1_open_whole() {
    for text in [
        fixture!("results-format-1"),
        fixture!("results-format-1-pairs"),
        fixture!("results-format-1-certified"),
        fixture!("fit-format-1"),
    ] {
        let report = open_whole::<Bracketing>(text);
        let method = report.body.results[0].method.clone();
        assert!(Results::from(report).text().contains(&method));
    }
    open_whole::<FittedCascade>(fixture!("fit-cascade-format-1"));
}

#[test]
fn a_fit_shows_its_ram_where_the_file_has_it() {
    let [old, mut new] = [fixture!("fit-format-1"); 2].map(open_whole::<Bracketing>);
    new.body.results[0].size.as_mut().unwrap().ram_bytes = Some(52);
    let [old, new] = [old, new].map(Results::from);
    assert!(new.text().contains("52 bytes of RAM and 216 multiply-adds"));
    assert!(new.html().contains("RAM bytes") && !old.html().contains("RAM"));
}

#[test]
fn cascades_of_format_1_open_whole_and_their_text_stays_text() {
    let mut report = open_whole::<Cascades>(fixture!("cascade-format-1"));
    report.body.results[0].method = "<script>".into();
    report.body.results[0].budget = None;
    assert!(text_with_markup(report).contains("not reached"));
}

#[test]
fn constructions_of_format_1_open_whole_and_their_text_stays_text() {
    let mut report = open_whole::<Constructions>(fixture!("constructions-format-1"));
    report.body.results[0].method = "<script>".into();
    report.body.results[0].knob = "<script>".into();
    assert!(text_with_markup(report).contains("Note: <script>"));
}

#[test]
fn the_page_of_constructions_has_four_plots_and_two_pictures_and_the_csv_every_row() {
    let [report, copy] = [fixture!("constructions-format-1"); 2].map(open_whole::<Constructions>);
    let page = Results::from(copy).html();
    assert_eq!(["role=\"img\"", "<polygon "].map(|tag| page.matches(tag).count()), [6, 3]);
    assert!(page.contains(&report.header.command.unwrap()));
    assert!(!page.contains("NaN") && !page.contains("http"));
    let csv = String::from_utf8(report.body.curve_files().remove(0).1).unwrap();
    let lines = Vec::from_iter(csv.lines().map(|line| Vec::from_iter(line.split(','))));
    assert_eq!((lines.len(), lines[0][5]), (report.body.results.len() + 1, "usage"));
    for (cells, row) in lines[1..].iter().zip(&report.body.results) {
        assert_eq!((cells.len(), cells[5].parse()), (lines[0].len(), Ok(row.usage)));
    }
}

#[test]
fn a_curve_is_read_between_its_corners() {
    let corners = [(0.2, 0.96), (0.4, 0.98), (1.0, 1.0)]
        .map(|(usage, agreement)| Figures { usage, agreement });
    let curve = Curve { method: "a".into(), pair: None, seed: 0, corners: corners.into() };
    for (agreement, usage) in [(0.9, 0.2), (0.97, 0.3), (0.99, 0.7), (1.0, 1.0)] {
        approx::assert_abs_diff_eq!(curve.usage_at(agreement).unwrap(), usage, epsilon = 1e-12);
    }
}
