//! Figures from Acar, Gangrade and Saligrama, "Budget Learning via Bracketing", AISTATS 2020.

use crate::methods::Method;
use crate::report::Published;

/// A target, bracketing's gain, and the usage and test agreement of each of [`Method::ALL`].
pub type Table = [(f64, f64, [(f64, f64); 5]); 3];

pub const MNIST_ODD_EVEN: Table = [
    (
        0.995,
        1.431,
        [(0.457, 0.994), (0.653, 0.995), (0.830, 0.991), (0.785, 0.997), (0.658, 0.996)],
    ),
    (0.99, 1.332, [(0.387, 0.990), (0.515, 0.991), (0.740, 0.985), (0.651, 0.992), (0.544, 0.992)]),
    (0.98, 1.199, [(0.299, 0.982), (0.358, 0.983), (0.604, 0.974), (0.651, 0.992), (0.423, 0.985)]),
];

pub fn look_up(table: &Table, method: Method, target: f64) -> Option<Published> {
    let (_, gain, figures) = table.iter().find(|row| row.0 == target)?;
    let (usage, agreement) = figures[Method::ALL.iter().position(|&other| other == method)?];
    Some(Published { usage, agreement, gain: (method == Method::Bracketing).then_some(*gain) })
}
