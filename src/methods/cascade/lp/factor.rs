//! Dense systems whose matrix is a weighted Gram matrix.

use nalgebra::{Cholesky, DMatrix, DVector, Dyn};

/// The diagonal grows by this share of itself, which is about the rounding of its sum.
const REGULARISATION: f64 = 1e-15;
/// Takes the place of a pivot that is not positive, and so holds that direction still.
const HUGE: f64 = 1e128;

pub struct Factor(Cholesky<f64, Dyn>);

impl Factor {
    /// Takes the Cholesky factor of a square matrix, with `ridge` added to its diagonal.
    pub fn new(entries: Vec<f64>, ridge: f64) -> Self {
        let order = entries.len().isqrt();
        let mut matrix = DMatrix::from_vec(order, order, entries);
        for i in 0..order {
            matrix[(i, i)] += REGULARISATION * matrix[(i, i)] + ridge;
        }
        Self(Cholesky::new_with_substitute(matrix, HUGE).expect("the substitute is positive"))
    }

    pub fn solve(&self, right_side: Vec<f64>) -> Vec<f64> {
        let mut vector = DVector::from_vec(right_side);
        self.0.solve_mut(&mut vector);
        vector.data.into()
    }
}

pub fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}
