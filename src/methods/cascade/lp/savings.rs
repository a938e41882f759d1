//! What each example saves by stopping at each stage, which is the data of the program. A cascade's
//! risk on an example is exactly `M - (the sum of the savings) + forgone`.

/// `[row][stage]`: what stopping at each stage saves. None is negative.
pub struct Savings {
    pub stages: usize,
    pub values: Vec<f64>,
}

impl Savings {
    /// The paper's: `M` is an error and every sensor, whatever the example.
    pub fn paper(risks: &[f64], stages: usize, all_sensors: f64) -> Self {
        let values = risks.iter().map(|risk| (1.0 + all_sensors - risk).max(0.0)).collect();
        Self { stages, values }
    }

    /// Ours: `M` is the example's own worst risk, so its least saving is 0.
    pub fn shifted(risks: &[f64], stages: usize) -> Self {
        let values = risks.chunks(stages).flat_map(|row| {
            let worst = row.iter().copied().fold(0.0, f64::max);
            row.iter().map(move |risk| worst - risk)
        });
        Self { stages, values: values.collect() }
    }

    pub fn rows(&self) -> std::slice::Chunks<'_, f64> {
        self.values.chunks(self.stages)
    }
}

/// Returns the largest, over stages k, of `sum over j < k of pi[j] go(j) + later[k] stop(k)`. With
/// indicators that is the savings which a cascade forgoes, and with hinges it is `gamma`.
pub fn forgone(savings: &[f64], go: impl Fn(usize) -> f64, stop: impl Fn(usize) -> f64) -> f64 {
    let mut later = 0.0;
    let mut most = 0.0;
    for k in (0..savings.len() - 1).rev() {
        later += savings[k + 1];
        most = f64::max(later * stop(k), savings[k] * go(k) + most);
    }
    most
}
