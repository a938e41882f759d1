//! Error against budget. Mixing two policies at random reaches the line between their points.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Point {
    /// The usage or, for a cascade, the mean cost, from 0 for the first sensor alone to 1 for all of them.
    pub budget: f64,
    pub error: f64,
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
    let [a, b] = [first.saturating_sub(1), first].map(|at| hull[at]);
    let along = if first == 0 { 0.0 } else { (a.error - target) / (a.error - b.error) };
    Some(a.budget + along * (b.budget - a.budget))
}
