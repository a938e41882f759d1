//! Figures from Acar, Gangrade and Saligrama, "Budget Learning via Bracketing", AISTATS 2020.

use crate::report::bracketing::{PaperRow, Part, Published};

/// Gives the paper's figures for a method at a target, in a row that is the mean of these parts.
pub type LookUp = fn(&[&Part], &str, f64) -> Option<Published>;

pub const NONE: LookUp = |_, _, _| None;

/// The columns of the paper's tables.
const METHODS: [&str; 5] =
    ["bracketing", "local-threshold", "adapt-lin", "sum-relaxation", "selective-net"];

/// A target, bracketing's gain, and the usage and test agreement of each of [`METHODS`].
type Table = [(f64, f64, [(f64, f64); 5]); 3];

const MNIST_ODD_EVEN: Table = [
    (
        0.995,
        1.431,
        [(0.457, 0.994), (0.653, 0.995), (0.830, 0.991), (0.785, 0.997), (0.658, 0.996)],
    ),
    (0.99, 1.332, [(0.387, 0.990), (0.515, 0.991), (0.740, 0.985), (0.651, 0.992), (0.544, 0.992)]),
    (0.98, 1.199, [(0.299, 0.982), (0.358, 0.983), (0.604, 0.974), (0.651, 0.992), (0.423, 0.985)]),
];

/// Means over [`PAIRS`].
const CIFAR: Table = [
    (
        0.995,
        1.280,
        [(0.363, 0.991), (0.510, 0.996), (0.854, 0.991), (0.620, 0.997), (0.436, 0.992)],
    ),
    (0.99, 1.265, [(0.294, 0.986), (0.399, 0.991), (0.754, 0.986), (0.488, 0.994), (0.347, 0.987)]),
    (0.98, 1.195, [(0.214, 0.975), (0.276, 0.983), (0.611, 0.975), (0.345, 0.986), (0.257, 0.977)]),
];
/// Bracketing's mean ROL at each of those targets.
const CIFAR_ROL: [f64; 3] = [4.01, 5.66, 9.97];

/// Each pair of classes, with bracketing's and SelectiveNet's usage at the target 0.99.
pub const PAIRS: [([u8; 2], [f64; 2]); 10] = [
    ([0, 3], [0.304, 0.364]),
    ([6, 4], [0.452, 0.526]),
    ([5, 2], [0.616, 0.631]),
    ([6, 1], [0.095, 0.122]),
    ([9, 3], [0.220, 0.211]),
    ([8, 1], [0.235, 0.381]),
    ([7, 4], [0.615, 0.646]),
    ([8, 7], [0.059, 0.091]),
    ([4, 0], [0.195, 0.315]),
    ([6, 7], [0.152, 0.179]),
];

fn in_table(table: &Table, method: &str, target: f64) -> Option<Published> {
    let (_, gain, figures) = table.iter().find(|row| row.0 == target)?;
    let column = METHODS.iter().position(|&other| other == method)?;
    let (usage, agreement) = figures[column];
    let gain = (column == 0).then_some(*gain);
    Some(Published { usage, agreement: Some(agreement), gain, rol: None })
}

pub fn mnist_odd_even(_: &[&Part], method: &str, target: f64) -> Option<Published> {
    in_table(&MNIST_ODD_EVEN, method, target)
}

/// The search stands beside the paper's own method.
pub fn mnist_budget(parts: &[&Part], _: &str, target: f64) -> Option<Published> {
    mnist_odd_even(parts, METHODS[0], target).map(|figures| Published { gain: None, ..figures })
}

/// Each method's usage at each target, on odd against even digits.
pub fn mnist_table() -> Vec<PaperRow> {
    let mut rows = Vec::new();
    for (target, _, figures) in MNIST_ODD_EVEN {
        for (method, (usage, _)) in METHODS.into_iter().zip(figures) {
            rows.push(PaperRow { method: method.into(), target, usage });
        }
    }
    rows
}

pub fn pair_name([a, b]: [u8; 2]) -> String {
    format!("{a}-{b}")
}

pub fn cifar(parts: &[&Part], method: &str, target: f64) -> Option<Published> {
    let number = |part: &&Part| {
        let is = |classes| part.pair == Some(pair_name(classes));
        PAIRS.iter().position(|&([a, b], _)| is([a, b]) || is([b, a]))
    };
    let pairs = parts.iter().map(number).collect::<Option<Vec<_>>>()?;
    let times = |pair| pairs.iter().filter(|&&other| other == pair).count();
    if (0..PAIRS.len()).all(|pair| times(pair) * PAIRS.len() == pairs.len()) {
        let published = in_table(&CIFAR, method, target)?;
        let row = CIFAR.iter().position(|row| row.0 == target)?;
        return Some(Published { rol: Some(published.gain.map(|_| CIFAR_ROL[row])), ..published });
    }
    let listed = ["bracketing", "selective-net"];
    let column = listed.iter().position(|&other| other == method && target == 0.99)?;
    let mean = |of: fn(f64) -> f64| {
        pairs.iter().map(|&pair| of(PAIRS[pair].1[column])).sum::<f64>() / pairs.len() as f64
    };
    let rol = (pairs.len() > 1).then(|| Some(mean(f64::recip)));
    Some(Published { usage: mean(|usage| usage), agreement: None, gain: None, rol })
}
