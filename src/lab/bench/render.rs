//! A benchmark as text, and as a page.

use itertools::Itertools;

use super::results::{Measured, Refused, Results};
use super::subject::SCALING;
use crate::report::html::{self, Series, escape};
use crate::report::{duration, plain_table};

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
        let warning =
            "THESE TIMINGS ARE MEANINGLESS: they are of the stand-in driver, not of a GPU.";
        lines.extend((!self.meaningful).then(|| warning.into()));
        lines
    }

    fn rows(&self) -> Vec<Vec<String>> {
        let mut header =
            vec!["case", "variant", "median", "spread", "n", "GFLOP/s", "GB/s", "of peak"];
        if self.software.libtorch.is_some() {
            header.extend(["libtorch", "its fastest rung", "ratio"]);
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
        std::iter::once(header.into_iter().map(String::from).collect())
            .chain(self.cases.iter().map(row))
            .collect()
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
        for Refused { name, variant, reason } in &self.refused {
            lines.push(format!("NOT TIMED: {name} {variant}: {reason}"));
        }
        lines
    }

    pub fn text(&self) -> String {
        let parts =
            [self.heading().join("\n"), plain_table(self.rows(), 2), self.remarks().join("\n")];
        parts.join("\n\n") + "\n"
    }

    fn roofline(&self) -> String {
        let placed = || self.cases.iter().filter(|case| case.flops > 0 && case.bytes > 0);
        let intensity = |case: &Measured| case.flops as f64 / case.bytes as f64;
        let ridge = self.peak.gflops / self.peak.gbs;
        let ends = [
            placed().map(intensity).fold(ridge / 2.0, f64::min),
            ridge,
            placed().map(intensity).fold(ridge * 2.0, f64::max),
        ];
        let roof = ends.map(|x| (x, self.peak.gflops.min(x * self.peak.gbs), String::new()));
        let mut series =
            vec![Series { name: "measured peaks".into(), points: roof.into(), joined: true }];
        for kind in ["op/", "step/"] {
            let point = |case: &Measured| {
                (intensity(case), case.gflops, format!("{} {}", case.name, case.variant))
            };
            let points = placed().filter(|case| case.name.starts_with(kind)).map(point).collect();
            series.push(Series { name: format!("{kind} cases"), points, joined: false });
        }
        html::log_plot(["FLOPs for each byte", "GFLOP/s"], &series)
    }

    fn scaling(&self) -> Option<String> {
        let point = |case: &Measured| {
            let models: f64 = case.name.strip_prefix(SCALING)?.parse().ok()?;
            let label =
                format!("{models} models: {} for each", duration(case.timing.seconds / models));
            Some((models, models / case.timing.seconds / 1e3, label))
        };
        let of_variant = |name: &String| {
            let points = self.cases.iter().filter(|case| case.variant == *name).filter_map(point);
            Series { name: name.clone(), points: points.collect(), joined: true }
        };
        let mut series =
            self.cases.iter().map(|case| &case.variant).unique().map(of_variant).collect_vec();
        series.retain(|series| !series.points.is_empty());
        (!series.is_empty()).then(|| {
            html::log_plot(["models in the linear sweep", "thousand model-steps a second"], &series)
        })
    }

    pub fn page(&self) -> String {
        let paragraphs = |lines: Vec<String>| {
            lines.iter().map(|line| format!("<p>{}</p>\n", escape(line))).join("")
        };
        let mut body = paragraphs(self.heading());
        body += "<h2>Roofline</h2>\n<p>Hover over a point for its case. A point can pass the slope if its data is in a cache.</p>\n";
        body += &self.roofline();
        if let Some(plot) = self.scaling() {
            body += &format!("<h2>Throughput against the number of models</h2>\n{plot}");
        }
        body +=
            &format!("<h2>Cases</h2>\n{}{}", html::table(&self.rows()), paragraphs(self.remarks()));
        html::page("bracket-engine benchmarks", &body)
    }
}
