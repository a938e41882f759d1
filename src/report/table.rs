//! The results as text.

use comfy_table::{CellAlignment, Table, presets};

use super::{KernelTime, Report, Row, ratio};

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

fn cells(row: &Row, first_of_target: bool) -> Vec<String> {
    let mut cells = vec![
        if first_of_target { row.target.to_string() } else { String::new() },
        row.method.clone(),
        format!("{:.3}", row.usage),
        format!("{:.4}{}", row.agreement, if row.agreement < row.target { "*" } else { " " }),
        number(row.rol, 2),
        number(row.gain.flatten(), 2),
    ];
    if let Some(paper) = &row.published {
        let (usage, agreement) = (format!("{:.3}", paper.usage), format!("{:.3}", paper.agreement));
        cells.extend([
            "|".into(),
            usage,
            agreement,
            number(ratio(1.0, paper.usage), 2),
            number(paper.gain, 2),
        ]);
    }
    cells
}

pub fn render(report: &Report) -> String {
    let Report { experiment, seed, device, hardware, settings, cloud, results, .. } = report;
    let words = |words: &[&str]| words.iter().map(|&word| word.to_owned()).collect::<Vec<_>>();
    let mut lines = vec![words(&["target", "method", "usage", "agreement ", "ROL", "gain"])];
    if results.iter().any(|row| row.published.is_some()) {
        lines[0].extend(words(&["|", "usage", "agreement", "ROL", "gain"]));
        lines.insert(0, words(&["", "", "ours", "", "", "", "|", "paper"]));
    }
    for rows in results.chunk_by(|a, b| a.target == b.target) {
        lines.push(words(&[""]));
        lines.extend(rows.iter().enumerate().map(|(index, row)| cells(row, index == 0)));
    }

    let mut text = format!(
        "{experiment}{}, seed {seed}, on {device} ({hardware})\nCloud model: {:.2}% accurate on {} test images\n\n{}\n\n\
         Usage is the share deferred to the cloud, and ROL its inverse. Gain is the best other\n\
         method's usage over bracketing's. All figures are on test data.\n",
        if settings.quick { " (quick)" } else { "" },
        100.0 * cloud.accuracy,
        settings.test_rows,
        plain_table(lines, 2),
    );
    if results.iter().any(|row| row.agreement < row.target) {
        text += "* Under the target, which the paper's selection meets on validation data only.\n";
    }
    for note in &report.notes {
        text += &format!("Note: {note}\n");
    }
    let stages = ["data", "cloud", "answers", "sweep", "alternation", "selection", "total"];
    let timed = stages
        .iter()
        .filter_map(|&stage| Some(format!("{stage} {:.1}", report.seconds.get(stage)?)));
    text += &format!("\nSeconds: {}\n", timed.collect::<Vec<_>>().join(", "));
    if !report.profile.is_empty() {
        text += &format!("\n{}\n", profile(&report.profile));
    }
    text
}

fn profile(kernels: &[KernelTime]) -> String {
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
