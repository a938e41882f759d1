//! The bracketing paper's exact brackets: for four kinds of cloud, a pair h⁻ ≤ g ≤ h⁺ that is
//! built and not trained, and a bound on its usage. docs/theory.md has the proofs.
//!
//! The input distribution is given as a sample. No input leaks, in the sample or out of it; the
//! bound is on the sample's usage.

pub mod boxes;
pub mod points;
pub mod polygon;
pub mod thresholds;

use std::cmp::Reverse;

use itertools::Itertools;

use crate::error::{Error, Result};

/// A cloud, or one side of its bracket.
pub trait Classifier<X> {
    fn answer(&self, input: &X) -> bool;
}

/// Two classifiers of the cloud's own kind, which know less than it does.
pub struct Bracket<C> {
    /// This is h⁻, which is true only where the cloud is.
    pub lower: C,
    /// This is h⁺, which is false only where the cloud is.
    pub upper: C,
    /// The paper's bound on the usage of the sample that built the bracket.
    pub bound: f64,
}

impl<C> Bracket<C> {
    /// Returns the answer, or `None` to defer.
    pub fn decide<X>(&self, input: &X) -> Option<bool>
    where
        C: Classifier<X>,
    {
        let lower = self.lower.answer(input);
        (lower == self.upper.answer(input)).then_some(lower)
    }
}

/// What a bracket did on some inputs.
#[derive(Clone, Copy, Debug, Default)]
pub struct Counts {
    pub inputs: usize,
    pub deferred: usize,
    /// So many inputs were answered locally, and not as the cloud would.
    pub wrong: usize,
    /// This adds the leaks of h⁻ to those of h⁺.
    pub leaks: usize,
}

impl Counts {
    pub fn of<X, C: Classifier<X>>(bracket: &Bracket<C>, cloud: &C, inputs: &[X]) -> Self {
        let mut counts = Self { inputs: inputs.len(), ..Self::default() };
        for input in inputs {
            let truth = cloud.answer(input);
            let decision = bracket.decide(input);
            counts.deferred += usize::from(decision.is_none());
            counts.wrong += usize::from(decision == Some(!truth));
            let side = if truth { &bracket.upper } else { &bracket.lower };
            counts.leaks += usize::from(side.answer(input) != truth);
        }
        counts
    }

    pub fn usage(&self) -> f64 {
        self.deferred as f64 / self.inputs as f64
    }
}

/// Returns 1 − part / whole. It rounds once, as a usage does, so a bound that is met exactly
/// compares so.
fn all_but(part: usize, whole: usize) -> f64 {
    (whole - part) as f64 / whole as f64
}

/// Returns the `count` candidates of most mass, in rising order of index. Of equals, the earlier
/// wins.
fn heaviest(candidates: impl Iterator<Item = usize>, mass: &[usize], count: usize) -> Vec<usize> {
    candidates.sorted_by_key(|&index| Reverse(mass[index])).take(count).sorted().collect()
}

fn require(condition: bool, problem: impl ToString) -> Result<()> {
    if condition { Ok(()) } else { Err(Error::Failed(problem.to_string())) }
}

fn require_sample<X>(sample: &[X]) -> Result<()> {
    require(!sample.is_empty(), "an exact bracket needs a sample of at least one input")
}

#[cfg(test)]
mod tests {
    use rand::rngs::ChaCha8Rng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    pub fn cases(count: u64) -> impl Iterator<Item = ChaCha8Rng> {
        (0..count).map(ChaCha8Rng::seed_from_u64)
    }

    /// Returns a sample, often so small that masses tie, and fresh inputs.
    pub fn samples<X>(
        random: &mut ChaCha8Rng,
        mut draw: impl FnMut(&mut ChaCha8Rng) -> X,
    ) -> [Vec<X>; 2] {
        let most = [3, 30, 400][random.random_range(0..3)];
        [random.random_range(1..=most), 200].map(|size| (0..size).map(|_| draw(random)).collect())
    }

    /// Holds a bracket to its promises, and returns its usage on the sample.
    pub fn hold<X, C: Classifier<X>>(
        bracket: &Bracket<C>,
        cloud: &C,
        sample: &[X],
        others: &[X],
    ) -> f64 {
        let [built, fresh] = [sample, others].map(|inputs| Counts::of(bracket, cloud, inputs));
        assert_eq!([built.leaks, built.wrong, fresh.leaks, fresh.wrong], [0; 4]);
        assert!(built.usage() <= bracket.bound, "{built:?} is over {}", bracket.bound);
        built.usage()
    }

    #[test]
    fn leaks_of_both_sides_are_counted_and_a_crossing_defers() {
        let [lower, upper] = [vec![0, 4, 8, 9], vec![3, 4, 6, 8, 9]].map(points::Points::new);
        let sloppy = Bracket { lower, upper, bound: 1.0 };
        let counts =
            Counts::of(&sloppy, &points::Points::new((5..10).collect()), &Vec::from_iter(0..10));
        assert_eq!((counts.leaks, counts.wrong, counts.usage()), (4, 3, 0.3));
        assert_eq!([0, 1, 8].map(|input| sloppy.decide(&input)), [None, Some(false), Some(true)]);
    }
}
