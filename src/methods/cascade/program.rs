//! The savings of the linear programs. With them, a cascade's risk on an example is exactly
//! `M - (the sum of the savings) + lp::forgone`.

use super::lp::Savings;

/// The paper's: `M` is an error and every sensor, whatever the example.
pub(super) fn paper(risks: &[f64], stages: usize, all_sensors: f64) -> Savings {
    Savings {
        stages,
        values: risks.iter().map(|risk| (1.0 + all_sensors - risk).max(0.0)).collect(),
    }
}

/// Ours: `M` is the example's own worst risk, so its least saving is 0.
pub(super) fn shifted(risks: &[f64], stages: usize) -> Savings {
    let of_row = |row: &'_ [f64]| {
        let worst = row.iter().copied().fold(0.0, f64::max);
        Vec::from_iter(row.iter().map(|risk| worst - risk))
    };
    Savings { stages, values: risks.chunks(stages).flat_map(of_row).collect() }
}
