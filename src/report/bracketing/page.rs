//! The document of a bracketing run.

use itertools::Itertools;

use super::results::{Bracketing, Curve, PolicyRow, Spread, ratio};
use crate::report::classes::ClassFigures;
use crate::report::csv;
use crate::report::document::{Block, Document, Table, cells, fixed, or_blank};
use crate::report::header::{Body, Files, Header};
use crate::report::plot::{Mark, Plot, Series};

impl Body for Bracketing {
    fn document(&self, header: &Header) -> Document {
        let which = match &self.parts[..] {
            [] => format!("seed {}", header.seed),
            [part] => part.name(),
            parts => format!("means of {} parts", parts.len()),
        };
        let mut body = vec![Block::line(self.setting()), self.main_table()];
        let fitted = self.fit.as_ref().and(self.results.first());
        let [classes, every_class] = ClassFigures::tables(fitted.map_or(&[], |row| &row.per_class));
        body.extend(classes);
        let tables = [self.paper_table(), self.parts_table(), self.front_table()];
        body.extend(tables.into_iter().flatten().flatten());
        body.push(Block::Text(self.remarks()));
        let plot =
            self.plot().map(|plot| [Block::heading("Usage against agreement"), Block::Plot(plot)]);
        let front =
            self.front_plot().map(|plot| [Block::heading("Usage against size"), Block::Plot(plot)]);
        let plots = front.into_iter().chain(plot).flatten();
        Document {
            title: header.title(self.settings.quick, &which),
            body,
            details: plots.chain(self.sizes().into_iter().flatten()).chain(every_class).collect(),
            summary: self.fit.as_ref().map(|fit| fit.summary.clone()),
        }
    }

    fn curve_files(&self) -> Files {
        let Some(plot) = self.plot() else { return Files::new() };
        let lines = self.curves.iter().flat_map(|Curve { method, pair, seed, corners }| {
            let pair = pair.as_deref().unwrap_or_default();
            let traced = self.fit.as_ref().map(|fit| &fit.curve).filter(|curve| !curve.is_empty());
            let points = traced.unwrap_or(corners).iter();
            points.map(move |at| cells![method, pair, seed, at.usage, at.agreement])
        });
        let table = csv::table("method,pair,seed,usage,agreement", lines);
        let mut files =
            vec![("curves.csv".into(), table), ("curves.svg".into(), plot.svg().into())];
        files.extend(self.front_plot().map(|plot| ("front.svg".into(), plot.svg().into())));
        files
    }
}

fn row_cells(row: &PolicyRow, first_of_target: bool, equal: bool) -> Vec<String> {
    let spread = row.spread.as_ref().filter(|spread| spread.parts > 1);
    let figure = |mean: Option<f64>, of: fn(&Spread) -> Option<f64>, places| {
        let spread = mean.and(spread).and_then(of).map(|spread| format!(" ±{spread:.places$}"));
        fixed(mean, places) + &spread.unwrap_or_default()
    };
    let mut cells = vec![
        if first_of_target { row.target.to_string() } else { String::new() },
        row.method.clone(),
        figure(Some(row.usage), |spread| Some(spread.usage), 3),
        figure(Some(row.agreement), |spread| Some(spread.agreement), 4)
            + if row.agreement < row.target { "*" } else { " " },
        fixed(row.local_agreement, 3),
        figure(row.rol, |spread| spread.rol, 2),
        figure(row.gain.flatten(), |spread| spread.gain, 2),
    ];
    cells.extend(equal.then(|| figure(row.equal_usage, |spread| spread.equal_usage, 3)));
    cells.extend(row.spread.as_ref().map(|spread| spread.parts.to_string()));
    if let Some(paper) = &row.published {
        let rol = fixed(paper.rol.unwrap_or(ratio(1.0, paper.usage)), 2);
        cells.extend([fixed(paper.usage, 3), fixed(paper.agreement, 3), rol, fixed(paper.gain, 2)]);
    }
    cells
}

impl Bracketing {
    pub(super) fn any(&self, holds: fn(&PolicyRow) -> bool) -> bool {
        self.results.iter().any(holds)
    }

    /// Describes the table or the cloud.
    fn setting(&self) -> String {
        let Self { settings, cloud, .. } = self;
        let tested = settings.test_rows;
        match &self.fit {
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
            None => {
                let mean = if self.parts.len() > 1 { ", on average" } else { "" };
                let accuracy = 100.0 * cloud.accuracy;
                format!("Cloud model: {accuracy:.2}% accurate on {tested} test images{mean}")
            }
        }
    }

    /// Each method at each target, beside the paper.
    fn main_table(&self) -> Block {
        let equal = self.any(|row| row.equal_usage.is_some());
        let mut rows =
            vec![cells!["target", "method", "usage", "agreement ", "local", "ROL", "gain"]];
        rows[0].extend(equal.then(|| "at equal".into()));
        rows[0].extend(self.any(|row| row.spread.is_some()).then(|| "of".into()));
        let rule = self.any(|row| row.published.is_some()).then_some(rows[0].len());
        if let Some(ours) = rule {
            let mut sources = cells!["", "", "ours"];
            sources.resize(ours, String::new());
            sources.push("paper".into());
            rows[0].extend(cells!["usage", "agreement", "ROL", "gain"]);
            rows.insert(0, sources);
        }
        for of_target in self.results.chunk_by(|a, b| a.target == b.target) {
            rows.push(cells![""]);
            rows.extend(
                of_target.iter().enumerate().map(|(at, row)| row_cells(row, at == 0, equal)),
            );
        }
        Block::Table(Table { rows, first_number: 2, rule })
    }

    /// If there are several parts, each one's usage at one target: the paper's, if it was run.
    fn parts_table(&self) -> Option<[Block; 2]> {
        let first = self.results.first().filter(|_| self.parts.len() > 1)?;
        let target = self.results.iter().find(|row| row.target == 0.99).unwrap_or(first).target;
        let methods =
            || self.results.iter().filter(|row| row.target == target).map(|row| &row.method);
        let rows = self.parts.iter().map(|part| {
            let cell = |method: &String| {
                let row = part.row(method, target)?;
                let paper = row.published.as_ref().map(|paper| format!(" [{:.3}]", paper.usage));
                Some(format!("{:.3} ({:.3}){}", row.usage, row.agreement, or_blank(paper)))
            };
            let start = [part.name(), format!("{:.2}%", 100.0 * part.cloud_accuracy)];
            start.into_iter().chain(methods().map(|m| cell(m).unwrap_or_default())).collect()
        });
        let header = cells!["", "cloud"].into_iter().chain(methods().cloned()).collect();
        let title = format!("Usage at {target}, with (agreement) and [the paper's usage]:");
        Some([Block::line(title), Block::table(header, rows, usize::MAX)])
    }

    /// The lines under the tables.
    fn remarks(&self) -> Vec<String> {
        let certified = self.settings.delta.zip(self.settings.calibration_rows);
        let missed = if certified.is_some() {
            "* Under the target on these rows. The certificate is about the true agreement."
        } else {
            "* Under the target, which the paper's selection meets on validation data only."
        };
        let figures_on = self.fit.as_ref().and_then(|fit| fit.figures_on.as_deref());
        let usage = format!(
            "Usage is the share deferred to the cloud, and ROL its inverse. {} figures are on {} data.",
            if self.front_table().is_some() { "The policies'" } else { "All" },
            figures_on.unwrap_or("test")
        );
        let mut lines = vec![usage];
        let mut add = |line: &str, wanted: bool| lines.extend(wanted.then(|| line.into()));
        let gain = "Gain is the usage of the paper's best other method over this one's.";
        add(gain, self.any(|row| row.gain.flatten().is_some()));
        let equal = "\"At equal\" is the usage where the method's curve has exactly the target's agreement.";
        add(equal, self.any(|row| row.equal_usage.is_some()));
        let means =
            "ROL and gain are means of each part's ratio. After ± is the standard deviation.";
        add(means, self.parts.len() > 1);
        add(missed, self.any(|row| row.agreement < row.target));
        lines.extend(self.size_remarks());
        let Some(fit) = &self.fit else {
            lines.extend(certified.map(|(delta, rows)| {
                format!("Each policy is certified at delta {delta}, on {rows} other rows of the test set.")
            }));
            return lines;
        };
        let usages =
            fit.contest.iter().map(|one| format!("{} {:.3}", one.method, one.usage)).join(", ");
        if self.search.is_none() {
            lines.push(format!("The method was picked by its usage on validation rows: {usages}."));
            let again = |rows| {
                format!("It then trained again, on all {rows} training and validation rows.")
            };
            lines.extend(self.settings.refit_rows.map(again));
        }
        lines.extend(fit.truth.iter().zip(&self.results).map(|(truth, row)| {
            let [with, without] = [row.accuracy, self.cloud.accuracy].map(|share| 100.0 * share);
            format!("Against {truth}, accuracy is {with:.2}% with the policy, and {without:.2}% for the big model alone.")
        }));
        lines
    }

    /// Each method's mean over the parts, around the targets; and the paper's bracketing.
    fn plot(&self) -> Option<Plot> {
        const STEPS: u32 = 60;
        let slack = self.results.iter().map(|row| 1.0 - row.target).reduce(f64::max)?;
        let slack = (1.2 * slack).clamp(0.001, 1.0);
        let rows_of = |method| self.results.iter().filter(move |row| row.method == method);
        let lines = self.curves.iter().map(|curve| curve.method.as_str()).unique().map(|method| {
            let parts = self.curves.iter().filter(|curve| curve.method == method).collect_vec();
            let usage_at = |agreement: f64| {
                let usages = parts.iter().map(|curve| curve.usage_at(agreement));
                Some(usages.sum::<Option<f64>>()? / parts.len() as f64)
            };
            let steps = (3..=STEPS).map(|step| 1.0 - slack * f64::from(step) / f64::from(STEPS));
            let line =
                steps.filter_map(|agreement| Some(Mark::new(agreement, usage_at(agreement)?, "")));
            let targets = rows_of(method).filter_map(|&PolicyRow { target, .. }| {
                let usage = usage_at(target)?;
                Some(Mark::new(target, usage, format!("{method}: usage {usage:.3} at {target}")))
            });
            Series::line(method, line.chain(targets).sorted_by(|a, b| a.x.total_cmp(&b.x)))
        });
        let published = rows_of("bracketing").chain(rows_of("search")).filter_map(|row| {
            let paper = row.published.as_ref()?;
            let label = format!("the paper's bracketing at {}: {:.3}", row.target, paper.usage);
            Some(Mark::new(paper.agreement?, paper.usage, label))
        });
        let traced = self.fit.iter().flat_map(|fit| &fit.curve);
        let traced = traced.filter(|at| at.agreement >= 1.0 - 4.0 * slack).map(|at| at.mark(""));
        let traced = Series::line("at other thresholds", traced);
        let series = lines.chain([traced, Series::dots("the paper's bracketing", published)]);
        let plot =
            Plot::new("agreement with the cloud on test data", "usage: the share deferred", series);
        (!self.curves.is_empty()).then_some(plot)
    }
}
