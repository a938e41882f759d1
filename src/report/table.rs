//! The results as tables and text.

use std::collections::BTreeMap;

use comfy_table::{CellAlignment, Table, presets};

use super::{KernelTime, Report, Row, Spread, ratio};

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

fn cells(row: &Row, first_of_target: bool, equal: bool) -> Vec<String> {
    let spread = row.spread.as_ref().filter(|spread| spread.parts > 1);
    let figure = |mean: Option<f64>, of: fn(&Spread) -> Option<f64>, places| {
        let spread = mean.and(spread).and_then(of).map(|spread| format!(" ±{spread:.places$}"));
        number(mean, places) + &spread.unwrap_or_default()
    };
    let mut cells = vec![
        if first_of_target { row.target.to_string() } else { String::new() },
        row.method.clone(),
        figure(Some(row.usage), |spread| Some(spread.usage), 3),
        figure(Some(row.agreement), |spread| Some(spread.agreement), 4)
            + if row.agreement < row.target { "*" } else { " " },
        figure(row.rol, |spread| spread.rol, 2),
        figure(row.gain.flatten(), |spread| spread.gain, 2),
    ];
    cells.extend(equal.then(|| figure(row.equal_usage, |spread| spread.equal_usage, 3)));
    cells.extend(row.spread.as_ref().map(|spread| spread.parts.to_string()));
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
pub(super) fn main_table(results: &[Row]) -> Vec<Vec<String>> {
    let mut lines = vec![words(&["target", "method", "usage", "agreement ", "ROL", "gain"])];
    let equal = results.iter().any(|row| row.equal_usage.is_some());
    lines[0].extend(equal.then(|| "at equal".into()));
    lines[0].extend(results.iter().any(|row| row.spread.is_some()).then(|| "of".into()));
    if results.iter().any(|row| row.published.is_some()) {
        let mut sources = words(&["", "", "ours"]);
        sources.resize(lines[0].len(), String::new());
        lines[0].extend(words(&["|", "usage", "agreement", "ROL", "gain"]));
        lines.insert(0, [sources, words(&["|", "paper"])].concat());
    }
    for rows in results.chunk_by(|a, b| a.target == b.target) {
        lines.push(words(&[""]));
        lines.extend(rows.iter().enumerate().map(|(index, row)| cells(row, index == 0, equal)));
    }
    lines
}

/// If there are several parts, a title and each one's usage at one target: the paper's, if it ran.
pub(super) fn table_of_parts(
    Report { parts, results, .. }: &Report,
) -> Option<(String, Vec<Vec<String>>)> {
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
pub(super) fn heading(report: &Report) -> [String; 2] {
    let Report { experiment, seed, device, hardware, settings, cloud, parts, .. } = report;
    let (what, mean) = match &parts[..] {
        [] => (format!("seed {seed}"), ""),
        [part] => (part.name(), ""),
        _ => (format!("means of {} parts", parts.len()), ", on average"),
    };
    let (quick, accuracy, tested) =
        (if settings.quick { " (quick)" } else { "" }, 100.0 * cloud.accuracy, settings.test_rows);
    let second = match &report.fit {
        Some(fit) => format!(
            "{}: {} columns and {} classes; {} training, {} validation, {} calibration and {tested} test rows",
            fit.table,
            fit.columns.len(),
            fit.classes.len(),
            settings.train_rows,
            settings.validation_rows,
            settings.calibration_rows.unwrap_or(0),
        ),
        None if cloud.parameters == 0 => {
            format!("The cloud is a formula, tested on {tested} points of a grid")
        }
        None => format!("Cloud model: {accuracy:.2}% accurate on {tested} test images{mean}"),
    };
    [format!("{experiment}{quick}, {what}, on {device} ({hardware})"), second]
}

/// The lines under the tables.
pub(super) fn remarks(report: &Report) -> Vec<String> {
    let any = |holds: fn(&Row) -> bool| report.results.iter().any(holds);
    let mut lines = words(&[
        "Usage is the share deferred to the cloud, and ROL its inverse. All figures are on test data.",
    ]);
    if any(|row| row.gain.flatten().is_some()) {
        lines.push("Gain is the usage of the paper's best other method over this one's.".into());
    }
    if any(|row| row.equal_usage.is_some()) {
        lines.push("\"At equal\" is the usage where the method's curve has exactly the target's agreement.".into());
    }
    if report.parts.len() > 1 {
        lines.push(
            "ROL and gain are means of each part's ratio. After ± is the standard deviation."
                .into(),
        );
    }
    let certified = report.settings.delta.zip(report.settings.calibration_rows);
    if let Some((delta, rows)) = certified.filter(|_| report.fit.is_none()) {
        lines.push(format!(
            "Each policy is certified at delta {delta}, on {rows} other rows of the test set."
        ));
    }
    if any(|row| row.agreement < row.target) {
        lines.push(match certified {
            Some(_) => {
                "* Under the target on these rows. The certificate is about the true agreement."
                    .into()
            }
            None => {
                "* Under the target, which the paper's selection meets on validation data only."
                    .into()
            }
        });
    }
    if let Some(fit) = &report.fit {
        let entrants = Vec::from_iter(
            fit.contest.iter().map(|one| format!("{} {:.3}", one.method, one.usage)),
        );
        lines.push(format!(
            "The method was picked by its usage on validation rows: {}.",
            entrants.join(", ")
        ));
        lines.extend(fit.truth.iter().zip(&report.results).map(|(truth, row)| {
            let [with, without] = [row.accuracy, report.cloud.accuracy].map(|share| 100.0 * share);
            format!("Against {truth}, accuracy is {with:.2}% with the policy, and {without:.2}% for the big model alone.")
        }));
    }
    lines.extend(report.notes.iter().map(|note| format!("Note: {note}")));
    lines
}

/// In the order in which they run.
pub(super) fn stage_times(seconds: &BTreeMap<String, f64>) -> Vec<(&str, f64)> {
    let stages =
        "data resnet features cloud answers sweep warm-sweep alternation bounded selection total";
    stages.split(' ').filter_map(|stage| Some((stage, *seconds.get(stage)?))).collect()
}

pub fn render(report: &Report) -> String {
    let mut blocks = vec![heading(report).join("\n"), plain_table(main_table(&report.results), 2)];
    blocks.extend(
        table_of_parts(report)
            .map(|(title, lines)| format!("{title}:\n{}", plain_table(lines, 99))),
    );
    blocks.push(remarks(report).join("\n"));
    let timed =
        stage_times(&report.seconds).into_iter().map(|(stage, time)| format!("{stage} {time:.1}"));
    blocks.push(format!("Seconds: {}", Vec::from_iter(timed).join(", ")));
    blocks.extend((!report.profile.is_empty()).then(|| profile(&report.profile)));
    blocks.extend(report.fit.as_ref().map(|fit| fit.summary.clone()));
    blocks.join("\n\n") + "\n"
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
