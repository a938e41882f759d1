//! What each example saves by stopping at each stage, which is the data of the program.

/// `[row][stage]`: what stopping at each stage saves. None is negative.
pub struct Savings {
    pub stages: usize,
    pub values: Vec<f64>,
}

impl Savings {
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
