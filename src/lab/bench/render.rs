//! A benchmark as text, and as a page.

use itertools::Itertools;

use super::lp_cases::GROWTH;
use super::results::{Measured, Refused, Results};
use super::subject::SCALING;
use crate::report::{Block, Document, Mark, Plot, Series, Table, cells, duration};

impl Results {
    fn heading(&self) -> Vec<String> {
        let Self { device, hardware, commit, settings, peak, .. } = self;
        let caches = if settings.cold { "cold" } else { "hot" };
        let libtorch =
            self.software.libtorch.iter().map(|version| format!(", libtorch {version}")).join("");
        let precision = &settings.precision;
        let mut lines = vec![
            format!(
                "{device} ({hardware}), {precision}, {caches} caches, commit {commit}{libtorch}"
            ),
            format!(
                "Measured peaks: {:.1} GFLOP/s in f32, and {:.1} GB/s from memory. An empty kernel takes {}.",
                peak.gflops,
                peak.gbs,
                duration(peak.launch_seconds)
            ),
        ];
        let tensor =
            peak.tensor_gflops.iter().map(|(name, rate)| format!("{rate:.1} in {name}")).join(", ");
        lines.extend(
            (!tensor.is_empty())
                .then(|| format!("Tensor cores, through mma.sync, in GFLOP/s: {tensor}.")),
        );
        let warning = "THESE TIMINGS ARE MEANINGLESS: they are of the emulator, not of a GPU.";
        lines.extend((!self.meaningful).then(|| warning.into()));
        lines
    }

    fn rows(&self) -> Vec<Vec<String>> {
        let mut header =
            cells!["case", "variant", "median", "spread", "n", "GFLOP/s", "GB/s", "of peak"];
        if self.software.libtorch.is_some() {
            header.extend(cells!["libtorch", "its fastest rung", "ratio"]);
        }
        let row = |case: &Measured| {
            let arithmetic = |text: String| if case.flops > 0 { text } else { String::new() };
            let mut cells = vec![
                case.name.clone(),
                case.variant.clone(),
                duration(case.timing.seconds),
                format!("{:.0}%", 100.0 * case.timing.spread),
                case.timing.samples.to_string(),
                arithmetic(format!("{:.1}", case.gflops)),
                format!("{:.1}", case.gbs),
                arithmetic(format!("{:.0}%", 100.0 * case.peak_share)),
            ];
            let fastest = case.libtorch.iter().min_by(|a, b| a.1.total_cmp(b.1));
            if let Some(((rung, &seconds), ratio)) = fastest.zip(case.ratio) {
                cells.extend([duration(seconds), rung.clone(), format!("{ratio:.2}x")]);
            }
            cells
        };
        std::iter::once(header).chain(self.cases.iter().map(row)).collect()
    }

    fn remarks(&self) -> Vec<String> {
        let mut lines = vec![
            "Figures are for one call, or one training step. Spread is the distance between the quartiles.".into(),
            "FLOPs are the dense algorithm's: a kernel that skips zeros, or uses Winograd's method, can pass the peak.".into(),
        ];
        if let Some(ratio) = self.op_ratio() {
            lines.push(format!("op/ cases against libtorch: {ratio:.2}x in geometric mean."));
        }
        for cases in self.cases.chunk_by(|a, b| a.name == b.name) {
            let gap = cases[0].rungs.values().filter_map(|rung| rung.gap).reduce(f64::max);
            lines.extend(gap.map(|gap| {
                format!("{}: libtorch's results are within {gap:.1e} of ours.", cases[0].name)
            }));
        }
        let solves =
            self.cases.iter().filter_map(|case| Some((case.name.strip_prefix(GROWTH)?, case)));
        for ((few, short), (many, long)) in solves.tuple_windows() {
            let growth = long.timing.seconds / short.timing.seconds;
            lines.push(format!(
                "The cascade's solver takes {growth:.1} times as long on {many} rows as on {few}."
            ));
        }
        for Refused { name, variant, reason } in &self.refused {
            lines.push(format!("NOT TIMED: {name} {variant}: {reason}"));
        }
        lines
    }

    pub fn document(&self) -> Document {
        let table = Block::Table(Table { rows: self.rows(), first_number: 2, rule: None });
        let hint = "Hover over a point for its case. A point can pass the slope if its data is in a cache.";
        let mut details =
            vec![Block::heading("Roofline"), Block::line(hint), Block::Plot(self.roofline())];
        let scaling = Some(self.scaling()).filter(|plot| !plot.series.is_empty());
        let scaling = scaling.map(|plot| ("Throughput against the number of models".into(), plot));
        for (title, plot) in scaling.into_iter().chain(self.curves()) {
            details.extend([Block::heading(title), Block::Plot(plot)]);
        }
        let mut heading = self.heading();
        let title = heading.remove(0);
        let body = vec![Block::Text(heading), table, Block::Text(self.remarks())];
        Document { title, body, details, summary: None }
    }

    fn roofline(&self) -> Plot {
        let placed = || self.cases.iter().filter(|case| case.flops > 0 && case.bytes > 0);
        let intensity = |case: &Measured| case.flops as f64 / case.bytes as f64;
        let ridge = self.peak.gflops / self.peak.gbs;
        let ends = [
            placed().map(intensity).fold(ridge / 2.0, f64::min),
            ridge,
            placed().map(intensity).fold(ridge * 2.0, f64::max),
        ];
        let roof = ends.map(|x| Mark::new(x, self.peak.gflops.min(x * self.peak.gbs), ""));
        let mark = |case: &Measured| {
            Mark::new(intensity(case), case.gflops, format!("{} {}", case.name, case.variant))
        };
        let dots = |kind| {
            let cases = placed().filter(|case| case.name.starts_with(kind));
            Series::dots(format!("{kind} cases"), cases.map(mark))
        };
        let series = [Series::line("measured peaks", roof), dots("op/"), dots("step/")];
        Plot { logarithmic: true, ..Plot::new("FLOPs for each byte", "GFLOP/s", series) }
    }

    /// A plot for each case that ran at several sizes, with a line for each variant and for libtorch.
    fn curves(&self) -> Vec<(String, Plot)> {
        fn point(case: &Measured) -> Option<((&str, &str), f64)> {
            let (plain, suffix) = case.name.split_once('@').unwrap_or((&case.name, ""));
            let of_a_curve = suffix.split_once('=').map(|at| (plain, at));
            let square = plain.rsplit_once('/').filter(|_| plain.starts_with("op/matmul"));
            let square = square.map(|(name, side)| (name, ("side", side)));
            let (name, (axis, size)) = square.or(of_a_curve)?;
            Some(((name, axis), size.parse().ok()?))
        }
        let points = self.cases.iter().filter_map(|case| Some((point(case)?, case))).collect_vec();
        let plot = |key @ (name, axis)| {
            let curve = points.iter().filter(|((other, _), _)| *other == key);
            let mut curve = curve.map(|&((_, size), case)| (size, case)).collect_vec();
            curve.sort_by(|a, b| a.0.total_cmp(&b.0));
            let in_flops = curve[0].1.flops > 0;
            let mark = |size: f64, case: &Measured, seconds: f64| {
                let work = if in_flops { case.flops } else { case.bytes };
                Mark::new(
                    size,
                    work as f64 / seconds / 1e9,
                    format!("{size}: {}", duration(seconds)),
                )
            };
            let ours = curve.iter().map(|(_, case)| &case.variant).unique().map(|variant| {
                let cases = curve.iter().filter(|(_, case)| case.variant == *variant);
                let marks = cases.map(|&(size, case)| mark(size, case, case.timing.seconds));
                Series::line(variant, marks)
            });
            let theirs = curve.iter().dedup_by(|a, b| a.0 == b.0).filter_map(|&(size, case)| {
                Some(mark(size, case, case.libtorch.values().copied().reduce(f64::min)?))
            });
            let series = ours.chain([Series::line("libtorch", theirs)]);
            let plot = Plot::new(axis, if in_flops { "GFLOP/s" } else { "GB/s" }, series);
            let title = format!("{name} against its size");
            (curve[0].0 < curve[curve.len() - 1].0)
                .then_some((title, Plot { logarithmic: true, ..plot }))
        };
        points.iter().map(|((key, _), _)| *key).unique().filter_map(plot).collect()
    }

    fn scaling(&self) -> Plot {
        let mark = |case: &Measured| {
            let models: f64 = case.name.strip_prefix(SCALING)?.parse().ok()?;
            let label =
                format!("{models} models: {} for each", duration(case.timing.seconds / models));
            Some(Mark::new(models, models / case.timing.seconds / 1e3, label))
        };
        let series = self.cases.iter().map(|case| &case.variant).unique().map(|variant| {
            let cases = self.cases.iter().filter(|case| case.variant == *variant);
            Series::line(variant, cases.filter_map(mark))
        });
        Plot {
            logarithmic: true,
            ..Plot::new("models in the linear sweep", "thousand model-steps a second", series)
        }
    }
}
