//! The two-stage learner of "Budget Learning via Bracketing" (Theorem 1): picks, from a finite set,
//! a one-sided model that provably leaks little.
//!
//! A model from below should fire only where the cloud answers `true`. Its *leakage* is the share
//! of all inputs where it fires and the cloud says `false`. Its *misses* are the share of all inputs
//! where it is silent and the cloud says `true`. The first stage keeps the models that leak under
//! λ/2 of one sample. The second returns the kept model with the fewest misses on another.
//!
//! With probability at least 1 − δ, both of these hold:
//! - the true leakage of the chosen model is at most 3λ/4;
//! - if some model's true leakage is at most λ/4, one is chosen, and its true misses are at most 2ε
//!   above those of the best such model.
//!
//! That needs every input of both samples to be drawn independently from the distribution that the
//! model will meet, and the models to be fixed without seeing either sample.
//!
//! For a model from above, negate the cloud's answers, and let a model fire where it says `false`.
//!
//! `examples/two_stage.rs` shows it at work.

use crate::error::{Error, Result};

/// The learner, for one choice of λ, ε and δ.
#[derive(Clone, Copy, Debug)]
pub struct Learner {
    lambda: f64,
    epsilon: f64,
    delta: f64,
}

/// What [`Learner::learn`] found.
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use = "the learner may have kept no model"]
pub enum Outcome {
    /// The kept model with the fewest misses. Of equals, the earliest.
    #[non_exhaustive]
    Chosen {
        /// Its place among the models.
        index: usize,
        /// Its leakage on the first sample.
        leakage: f64,
        /// Its misses on the second sample.
        misses: f64,
    },
    /// Every model leaked λ/2 of the first sample or more. Defer every input, raise λ, or add more
    /// cautious models: one that never fires is always kept.
    #[non_exhaustive]
    NoneKept {
        /// The least leakage of any model on the first sample.
        least_leakage: f64,
    },
}

impl Learner {
    /// `lambda` limits the leakage, `epsilon` the excess of misses, and `delta` the chance of
    /// failure, as [the module](self) sets out.
    ///
    /// # Errors
    /// If one of them is not strictly between 0 and 1.
    pub fn new(lambda: f64, epsilon: f64, delta: f64) -> Result<Self> {
        for (name, value) in [("lambda", lambda), ("epsilon", epsilon), ("delta", delta)] {
            if !(value > 0.0 && value < 1.0) {
                return Err(Error::Failed(format!(
                    "{name} is {value}. Give a number above 0 and below 1."
                )));
            }
        }
        Ok(Self { lambda, epsilon, delta })
    }

    /// The fewest inputs that the first and the second sample need, for this many models:
    /// (24/λ)·ln(4·models/δ) and (2/ε²)·ln(4·models/δ), rounded up.
    ///
    /// # Errors
    /// If there is no model, or a size does not fit in a `usize`.
    pub fn sample_sizes(&self, models: usize) -> Result<[usize; 2]> {
        if models == 0 {
            return Err(Error::Failed("there is no model to choose. Give at least one.".into()));
        }
        let log = (4.0 * models as f64).ln() - self.delta.ln();
        let size = |factor: f64, name: &str| match (factor * log).ceil() {
            size if size < usize::MAX as f64 => Ok(size as usize),
            _ => Err(Error::Failed(format!("no sample can be large enough. Raise {name}."))),
        };
        Ok([size(24.0 / self.lambda, "lambda")?, size(2.0 / self.epsilon.powi(2), "epsilon")?])
    }

    /// Chooses among `models`. `fires` runs a model on an input, and each sample pairs inputs with
    /// the cloud's answers. All of both samples is used, and they must not share a draw.
    ///
    /// # Errors
    /// As [`sample_sizes`](Self::sample_sizes), and if a sample is smaller than that asks. The
    /// message gives both sizes.
    pub fn learn<M, X>(
        &self,
        models: &[M],
        fires: impl FnMut(&M, &X) -> bool,
        first: &[(X, bool)],
        second: &[(X, bool)],
    ) -> Result<Outcome> {
        let [first_needs, second_needs] = self.sample_sizes(models.len())?;
        if first.len() < first_needs || second.len() < second_needs {
            return Err(Error::Failed(format!(
                "the samples have {} and {} inputs, but need {first_needs} and {second_needs}. \
                 Draw more, or raise lambda for the first and epsilon for the second.",
                first.len(),
                second.len()
            )));
        }
        Ok(self.choose(models, fires, first, second))
    }

    fn choose<M, X>(
        &self,
        models: &[M],
        mut fires: impl FnMut(&M, &X) -> bool,
        first: &[(X, bool)],
        second: &[(X, bool)],
    ) -> Outcome {
        let mut wrong = |model: &M, sample: &[(X, bool)], on: bool| {
            let wrong = sample.iter().filter(|(x, answer)| *answer == on && fires(model, x) != on);
            wrong.count() as f64 / sample.len() as f64
        };
        let leakages = Vec::from_iter(models.iter().map(|model| wrong(model, first, false)));
        let best = (0..models.len())
            .filter(|&index| leakages[index] < self.lambda / 2.0)
            .map(|index| (index, wrong(&models[index], second, true)))
            .min_by(|a, b| a.1.total_cmp(&b.1));
        match best {
            Some((index, misses)) => Outcome::Chosen { index, leakage: leakages[index], misses },
            None => Outcome::NoneKept { least_leakage: leakages.into_iter().fold(1.0, f64::min) },
        }
    }
}

#[cfg(test)]
mod tests {
    use std::ops::Range;

    use rand::rngs::ChaCha8Rng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    /// Inputs are uniform on [0, 1), so true shares are lengths.
    const CLOUD: Range<f64> = 0.3..0.7;

    fn leakage_and_misses(model: &Range<f64>) -> (f64, f64) {
        let shared = (model.end.min(CLOUD.end) - model.start.max(CLOUD.start)).max(0.0);
        (model.end - model.start - shared, CLOUD.end - CLOUD.start - shared)
    }

    #[test]
    fn the_guarantee_holds_on_its_samples_and_fails_on_tiny_ones() {
        let lambda = 0.2;
        let epsilon = 0.05;
        let delta = 0.1;
        let trials = 500;
        // The more a model leaks the less it misses, and several lie just past each limit.
        let models = Vec::from_iter((0..20).map(|step| {
            let step = f64::from(step);
            0.3 - 0.0101 * step..0.7 - 0.004 * (19.0 - step)
        }));
        let timid = (0..10).map(|step| 0.3..0.53 - 0.01 * f64::from(step));
        let models = Vec::from_iter(timid.chain(models));
        let truths = Vec::from_iter(models.iter().map(leakage_and_misses));
        let careful = truths.iter().filter(|truth| truth.0 <= lambda / 4.0);
        let best = careful.map(|truth| truth.1).fold(1.0, f64::min);
        let good = |&(leakage, misses): &(f64, f64)| {
            leakage <= 0.75 * lambda && misses <= best + 2.0 * epsilon
        };
        assert!(truths.iter().filter(|truth| !good(truth)).count() >= models.len() / 2);
        let failed =
            |outcome| !matches!(outcome, Outcome::Chosen { index, .. } if good(&truths[index]));

        let learner = Learner::new(lambda, epsilon, delta).unwrap();
        let mut random = ChaCha8Rng::seed_from_u64(0);
        let mut full = 0;
        let mut tiny = 0;
        for _ in 0..trials {
            let [first, second] = learner.sample_sizes(models.len()).unwrap().map(|size| {
                Vec::from_iter((0..size).map(|_| random.random()).map(|x| (x, CLOUD.contains(&x))))
            });
            let fires = |model: &Range<f64>, x: &f64| model.contains(x);
            full += u32::from(failed(learner.learn(&models, fires, &first, &second).unwrap()));
            tiny += u32::from(failed(learner.choose(&models, fires, &first[..5], &second[..5])));
        }
        println!("failures in {trials} trials: {full}, and {tiny} on tiny samples");
        let allowed = delta * f64::from(trials);
        assert!(f64::from(full) <= allowed && f64::from(tiny) > allowed);
    }
}
