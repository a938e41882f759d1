//! Usage against agreement: reading a curve, its plot, and its CSV file.

use serde::{Deserialize, Serialize};

use super::html::{self, Series};
use super::{Figures, Row};
use crate::cascade::hull::{Point, budget_for};

/// One method on one part. Its policies were chosen on validation data, and these are the corners
/// of their lower convex hull on test data, by rising usage. Mixing two reaches the line between.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Curve {
    pub method: String,
    pub pair: Option<String>,
    pub seed: u64,
    pub corners: Vec<Figures>,
}

impl Curve {
    pub fn usage_at(&self, agreement: f64) -> Option<f64> {
        let points =
            self.corners.iter().map(|at| Point { budget: at.usage, error: 1.0 - at.agreement });
        budget_for(&Vec::from_iter(points), 1.0 - agreement)
    }
}

/// Text that a spreadsheet will not take for a formula. A negative number stays as it is.
pub fn inert(text: &str) -> std::borrow::Cow<'_, str> {
    let number = text.parse::<f64>().is_ok_and(f64::is_finite);
    let formula = text.starts_with(['=', '+', '-', '@', '\t', '\r']) && !number;
    if formula { format!("'{text}").into() } else { text.into() }
}

/// The first line is the header.
pub fn to_csv(lines: impl IntoIterator<Item = Vec<String>>) -> Vec<u8> {
    to_csv_verbatim(
        lines.into_iter().map(|line| line.iter().map(|cell| inert(cell).into()).collect()),
    )
}

pub fn to_csv_verbatim(lines: impl IntoIterator<Item = Vec<String>>) -> Vec<u8> {
    let mut writer = csv::WriterBuilder::new().flexible(true).from_writer(Vec::new());
    for line in lines {
        // Writing to a vector cannot fail.
        let _ = writer.write_record(line);
    }
    writer.into_inner().unwrap_or_default()
}

pub fn csv(curves: &[Curve]) -> Vec<u8> {
    let lines = curves.iter().flat_map(|Curve { method, pair, seed, corners }| {
        corners.iter().map(move |at| {
            let pair = pair.clone().unwrap_or_default();
            vec![
                method.clone(),
                pair,
                seed.to_string(),
                at.usage.to_string(),
                at.agreement.to_string(),
            ]
        })
    });
    let header = ["method", "pair", "seed", "usage", "agreement"].map(String::from).to_vec();
    to_csv(std::iter::once(header).chain(lines))
}

/// Each method's mean over the parts, around the targets; and the paper's bracketing.
pub fn plot(curves: &[Curve], results: &[Row]) -> Option<String> {
    const STEPS: u32 = 60;
    let slack = results
        .iter()
        .map(|row| 1.0 - row.target)
        .reduce(f64::max)
        .filter(|_| !curves.is_empty())?;
    let slack = (1.2 * slack).clamp(0.001, 1.0);
    let mut all = Vec::<Series>::new();
    for Curve { method, .. } in curves {
        if all.iter().any(|series| series.name == *method) {
            continue;
        }
        let own = Vec::from_iter(curves.iter().filter(|curve| curve.method == *method));
        let point = |agreement: f64, text: bool| {
            let usage = own.iter().map(|curve| curve.usage_at(agreement)).sum::<Option<f64>>()?
                / own.len() as f64;
            Some((
                agreement,
                usage,
                if text {
                    format!("{method}: usage {usage:.3} at {agreement}")
                } else {
                    String::new()
                },
            ))
        };
        let line = (3..=STEPS)
            .filter_map(|step| point(1.0 - slack * f64::from(step) / f64::from(STEPS), false));
        let marks = results
            .iter()
            .filter(|row| row.method == *method)
            .filter_map(|row| point(row.target, true));
        let mut points = Vec::from_iter(line.chain(marks));
        points.sort_by(|a, b| a.0.total_cmp(&b.0));
        all.push(Series { name: method.clone(), points, joined: true });
    }
    let published = results.iter().filter(|row| row.method == "bracketing").filter_map(|row| {
        let paper = row.published.as_ref()?;
        Some((
            paper.agreement?,
            paper.usage,
            format!("the paper's bracketing at {}: {:.3}", row.target, paper.usage),
        ))
    });
    let points = Vec::from_iter(published);
    all.extend((!points.is_empty()).then(|| Series {
        name: "the paper's bracketing".into(),
        points,
        joined: false,
    }));
    Some(html::linear_plot(
        ["agreement with the cloud on test data", "usage: the share deferred"],
        &all,
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_curve_is_read_between_its_corners() {
        let corners = [(0.2, 0.96), (0.4, 0.98), (1.0, 1.0)]
            .map(|(usage, agreement)| Figures { usage, agreement });
        let curve = Curve { method: "=a,\"b".into(), pair: None, seed: 0, corners: corners.into() };
        for (agreement, usage) in [(0.9, 0.2), (0.97, 0.3), (0.99, 0.7), (1.0, 1.0)] {
            approx::assert_abs_diff_eq!(curve.usage_at(agreement).unwrap(), usage, epsilon = 1e-12);
        }
        assert!(
            String::from_utf8(csv(&[curve])).unwrap().contains("\n\"'=a,\"\"b\",,0,0.2,0.96\n")
        );
        assert_eq!(["-1", "-1+2", "@a", "a="].map(inert), ["-1", "'-1+2", "'@a", "a="]);
    }
}
