//! The results as text, and as a page.

use comfy_table::{CellAlignment, Table, presets};

use super::{KernelTime, Report, Row, html, ratio};

/// Columns with no rules. Those from `first_number` on are aligned to the right.
pub fn plain_table(rows: impl IntoIterator<Item = Vec<String>>, first_number: usize) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).add_rows(rows);
    for (index, column) in table.column_iter_mut().enumerate() {
        column.set_padding((0, 2));
        if index >= first_number {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    table.trim_fmt()
}

fn number(value: Option<f64>, places: usize) -> String {
    value.map_or_else(String::new, |value| format!("{value:.places$}"))
}

fn words(words: &[&str]) -> Vec<String> {
    words.iter().map(|&word| word.to_owned()).collect()
}

fn cells(row: &Row, first_of_target: bool) -> Vec<String> {
    let mut cells = vec![
        if first_of_target { row.target.to_string() } else { String::new() },
        row.method.clone(),
        format!("{:.3}", row.usage),
        format!("{:.4}{}", row.agreement, if row.agreement < row.target { "*" } else { " " }),
        number(row.rol, 2),
        number(row.gain.flatten(), 2),
    ];
    if let Some(spread) = &row.spread {
        cells.extend([
            number((spread.parts > 1).then_some(spread.usage), 3),
            spread.parts.to_string(),
        ]);
    }
    if let Some(paper) = &row.published {
        cells.extend([
            "|".into(),
            format!("{:.3}", paper.usage),
            number(paper.agreement, 3),
            number(paper.rol.unwrap_or(ratio(1.0, paper.usage)), 2),
            number(paper.gain, 2),
        ]);
    }
    cells
}

/// Each method at each target, beside the paper.
fn main_table(results: &[Row]) -> Vec<Vec<String>> {
    let mut lines = vec![words(&["target", "method", "usage", "agreement ", "ROL", "gain"])];
    if results.iter().any(|row| row.spread.is_some()) {
        lines[0].extend(words(&["spread", "of"]));
    }
    if results.iter().any(|row| row.published.is_some()) {
        let mut sources = words(&["", "", "ours"]);
        sources.resize(lines[0].len(), String::new());
        lines[0].extend(words(&["|", "usage", "agreement", "ROL", "gain"]));
        lines.insert(0, [sources, words(&["|", "paper"])].concat());
    }
    for rows in results.chunk_by(|a, b| a.target == b.target) {
        lines.push(words(&[""]));
        lines.extend(rows.iter().enumerate().map(|(index, row)| cells(row, index == 0)));
    }
    lines
}

/// If there are several parts, a title and each one's usage at one target: the paper's, if it ran.
fn table_of_parts(Report { parts, results, .. }: &Report) -> Option<(String, Vec<Vec<String>>)> {
    let first = results.first().filter(|_| parts.len() > 1)?;
    let target = results.iter().find(|row| row.target == 0.99).unwrap_or(first).target;
    let methods = || results.iter().filter(|row| row.target == target).map(|row| &row.method);
    let mut lines = vec![words(&["", "cloud"]).into_iter().chain(methods().cloned()).collect()];
    for part in parts {
        let cell = |method: &String| {
            let row =
                part.results.iter().find(|row| row.target == target && row.method == *method)?;
            let paper = row.published.as_ref().map(|paper| format!(" [{:.3}]", paper.usage));
            Some(format!("{:.3} ({:.3}){}", row.usage, row.agreement, paper.unwrap_or_default()))
        };
        let start = [part.name(), format!("{:.2}%", 100.0 * part.cloud_accuracy)];
        lines.push(
            start.into_iter().chain(methods().map(|m| cell(m).unwrap_or_default())).collect(),
        );
    }
    Some((format!("Usage at {target}, with (agreement) and [the paper's usage]"), lines))
}

/// What was run and where; and the cloud.
fn heading(report: &Report) -> [String; 2] {
    let Report { experiment, seed, device, hardware, settings, cloud, parts, .. } = report;
    let (what, mean) = match &parts[..] {
        [] => (format!("seed {seed}"), ""),
        [part] => (part.name(), ""),
        _ => (format!("means of {} parts", parts.len()), ", on average"),
    };
    let quick = if settings.quick { " (quick)" } else { "" };
    [
        format!("{experiment}{quick}, {what}, on {device} ({hardware})"),
        format!(
            "Cloud model: {:.2}% accurate on {} test images{mean}",
            100.0 * cloud.accuracy,
            settings.test_rows
        ),
    ]
}

/// The lines under the tables.
fn remarks(report: &Report) -> Vec<String> {
    let mut lines = words(&[
        "Usage is the share deferred to the cloud, and ROL its inverse. Gain is the usage of the\n\
         paper's best other method over bracketing's. All figures are on test data.",
    ]);
    if report.parts.len() > 1 {
        lines.push("ROL and gain are means of each part's ratio. Spread is the usage's standard deviation.".into());
    }
    if report.results.iter().any(|row| row.agreement < row.target) {
        lines.push(
            "* Under the target, which the paper's selection meets on validation data only.".into(),
        );
    }
    lines.extend(report.notes.iter().map(|note| format!("Note: {note}")));
    let stages = [
        "data",
        "resnet",
        "features",
        "cloud",
        "answers",
        "sweep",
        "warm-sweep",
        "alternation",
        "selection",
        "total",
    ];
    let timed = stages
        .iter()
        .filter_map(|&stage| Some(format!("{stage} {:.1}", report.seconds.get(stage)?)));
    lines.push(format!("\nSeconds: {}", timed.collect::<Vec<_>>().join(", ")));
    lines
}

pub fn render(report: &Report) -> String {
    let mut blocks = vec![heading(report).join("\n"), plain_table(main_table(&report.results), 2)];
    blocks.extend(
        table_of_parts(report)
            .map(|(title, lines)| format!("{title}:\n{}", plain_table(lines, 99))),
    );
    blocks.push(remarks(report).join("\n"));
    blocks.extend((!report.profile.is_empty()).then(|| profile(&report.profile)));
    blocks.join("\n\n") + "\n"
}

/// The same as a page.
pub fn page(report: &Report) -> String {
    let ([title, cloud], paragraph) =
        (heading(report), |text: &str| format!("<p>{}</p>\n", html::escape(text)));
    let mut body = paragraph(&cloud) + &html::table(&main_table(&report.results));
    body.extend(
        table_of_parts(report).map(|(title, lines)| paragraph(&title) + &html::table(&lines)),
    );
    body.extend(remarks(report).iter().map(|text| paragraph(text)));
    html::page(&title, &body)
}

pub(super) fn profile(kernels: &[KernelTime]) -> String {
    let total: f64 = kernels.iter().map(|kernel| kernel.seconds).sum();
    let line = |KernelTime { op, variant, calls, seconds }: &KernelTime| {
        let (each, share) =
            (duration(seconds / *calls as f64), format!("{:.1}%", 100.0 * seconds / total));
        vec![op.clone(), variant.clone(), calls.to_string(), duration(*seconds), each, share]
    };
    let header = ["kernel", "variant", "calls", "time", "each", "share"].map(String::from).to_vec();
    plain_table(std::iter::once(header).chain(kernels.iter().map(line)), 2)
}

/// To three figures, in the unit that suits.
pub fn duration(seconds: f64) -> String {
    let units = [(1.0, "s"), (1e-3, "ms"), (1e-6, "us")];
    let (size, unit) = units.into_iter().find(|(size, _)| seconds >= *size).unwrap_or((1e-9, "ns"));
    let value = seconds / size;
    format!("{value:.*} {unit}", usize::from(value < 100.0) + usize::from(value < 10.0))
}
