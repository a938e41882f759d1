//! Error against budget. Mixing two cascades at random reaches the line between their points.

use super::Cascade;
use crate::data::table::Table;
use crate::ops::host::Host;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Point {
    /// The mean cost, from 0 for the first sensor alone to 1 for all of them.
    pub budget: f64,
    pub error: f64,
}

impl Point {
    pub fn measure(host: &Host<'_>, cascade: &Cascade, table: &Table) -> Self {
        let decisions =
            host.map(0..table.rows(), 10 * table.width, |row| cascade.decide(table.row(row)));
        let wrong = decisions
            .iter()
            .zip(&table.labels)
            .filter(|(d, label)| d.answer != usize::from(**label));
        let (rows, first) = (table.rows() as f64, cascade.stages[0].cost);
        let most = cascade.stages.iter().map(|stage| stage.cost).sum::<f64>() - first;
        let spent = decisions.iter().map(|decision| decision.cost - first).sum::<f64>() / rows;
        Self {
            budget: if most > 0.0 { spent / most } else { 0.0 },
            error: wrong.count() as f64 / rows,
        }
    }
}

/// The corners of the lower convex hull, by rising budget.
pub fn lower_hull(mut points: Vec<Point>) -> Vec<Point> {
    points.sort_by(|a, b| a.budget.total_cmp(&b.budget).then(a.error.total_cmp(&b.error)));
    points.dedup_by_key(|point| point.budget);
    let mut hull = Vec::<Point>::new();
    for c in points {
        while let [.., a, b] = hull[..]
            && (b.error - a.error) * (c.budget - a.budget)
                >= (c.error - a.error) * (b.budget - a.budget)
        {
            hull.pop();
        }
        hull.push(c);
    }
    hull
}

/// The least budget at which a hull's error is at most `target`.
pub fn budget_for(hull: &[Point], target: f64) -> Option<f64> {
    let first = hull.iter().position(|point| point.error <= target)?;
    let (a, b) = (hull[first.saturating_sub(1)], hull[first]);
    let along = if first == 0 { 0.0 } else { (a.error - target) / (a.error - b.error) };
    Some(a.budget + along * (b.budget - a.budget))
}
