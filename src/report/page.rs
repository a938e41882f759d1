//! A bracketing run's page, and the files that go with it.

use super::html::{self, paragraph};
use super::table::{heading, main_table, remarks, stage_times, table_of_parts};
use super::{Report, Row, curves};

/// What each chosen policy costs the device.
fn sizes(results: &[Row]) -> Vec<Vec<String>> {
    // A mean over parts names no models.
    let last = if results.iter().all(|row| row.models.is_empty()) { "" } else { "models" };
    let header =
        ["target", "method", "parameters", "multiply-adds", last].map(String::from).to_vec();
    let line = |row: &Row| {
        let (size, knobs) =
            (row.size.as_ref()?, Vec::from_iter(row.models.iter().map(|model| &model.knob[..])));
        let knobs =
            if knobs.len() > 2 { format!("{} models", knobs.len()) } else { knobs.join("; ") };
        Some(vec![
            row.target.to_string(),
            row.method.clone(),
            size.parameters.to_string(),
            size.multiply_adds.to_string(),
            knobs,
        ])
    };
    std::iter::once(header).chain(results.iter().filter_map(line)).collect()
}

/// `report.html`, with `extra` as a section of its own; and the curves as CSV and as SVG.
pub fn files(report: &Report, extra: &str) -> Vec<(String, Vec<u8>)> {
    let ([title, cloud], plot) = (heading(report), curves::plot(&report.curves, &report.results));
    let mut body = paragraph(&cloud);
    body.extend(
        report.fit.as_ref().map(|fit| format!("<p><b>{}</b></p>\n", html::escape(&fit.summary))),
    );
    // The terminal's rule between our figures and the paper's is no column of a page.
    let mut lines = main_table(&report.results);
    lines.iter_mut().for_each(|cells| cells.retain(|cell| cell != "|"));
    body += &html::table(&lines);
    body.extend(
        table_of_parts(report).map(|(title, lines)| paragraph(&title) + &html::table(&lines)),
    );
    body.extend(remarks(report).iter().map(|text| paragraph(text)));
    body.extend(plot.iter().map(|plot| format!("<h2>Usage against agreement</h2>\n{plot}")));
    body += extra;
    let sizes = sizes(&report.results);
    if sizes.len() > 1 {
        let cloud = match report.cloud.parameters {
            0 => String::new(),
            count => format!(" The cloud model has {count} parameters."),
        };
        let text = format!("What the device holds, and computes for each input.{cloud}");
        body += &format!("<h2>Local models</h2>\n{}{}", paragraph(&text), html::table(&sizes));
    }
    body += &html::closing(&stage_times(&report.seconds), report.command.as_deref());

    let mut files = vec![("report.html".into(), html::page(&title, &body).into())];
    if let Some(plot) = plot {
        files.push(("curves.csv".into(), curves::csv(&report.curves)));
        files.push(("curves.svg".into(), html::standalone(&plot).into()));
    }
    files
}
