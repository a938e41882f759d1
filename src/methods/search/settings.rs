//! The candidates: each shape with some rates, decays, losses and noise.

use itertools::{Itertools, iproduct};
use rand::SeedableRng;
use rand::rngs::ChaCha8Rng;
use rand::seq::SliceRandom;

use super::candidate::Targets::{self, Answers, Probabilities, Smoothed};
use super::candidate::{Candidate, Kind, Problem, Shape};
use super::rows::lesson_rows;
use super::schedule::Schedule;
use super::task::Search;

const RATES: [f64; 3] = [0.003, 0.01, 0.03];
const CONVOLUTIONAL_RATES: [f64; 2] = [0.01, 0.02];
/// Adam moves every weight at the same pace, so a net on wide rows needs lower rates.
const WIDE_RATES: [f64; 2] = [0.001, 0.003];
/// The L2 term's weight is one of these over the number of rows, as a prior's would be.
const DECAYS: [f32; 3] = [0.3, 1.5, 7.5];
const LINEAR_DECAYS: [f32; 4] = [0.3, 2.0, 8.0, 25.0];
const BOUNDED: [f32; 2] = [0.0, 3.0];
const NOISES: [f32; 3] = [0.0, 0.15, 0.4];
/// Smoothed answers take a float for each class of each row, up to so many.
const MOST_SMOOTHED: usize = 50_000_000;

/// A rate, a decay, a bounded part, a noise, and targets.
type Settings = (f64, f32, f32, f32, Targets);

impl Search<'_> {
    fn rates(&self, shape: &Shape) -> Vec<f64> {
        let view = &self.problem.views[shape.view];
        match self.effort.rate {
            Some(only) => vec![only],
            None if shape.kind() == Kind::Convolutional => CONVOLUTIONAL_RATES.into(),
            None if view.is_wide() => WIDE_RATES.to_vec(),
            None => RATES.to_vec(),
        }
    }

    /// The likeliest to win comes first, and may come twice.
    fn targets(&self, shape: &Shape) -> &'static [Targets] {
        let Self { problem: Problem { views, classes }, .. } = *self;
        // Smoothing changes little for two classes, and does a linear model harm.
        let smooths = classes > 2
            && shape.kind() != Kind::Linear
            && classes * self.train.rows.len() <= MOST_SMOOTHED;
        match (self.probabilities.is_empty(), smooths) {
            _ if views[shape.view].is_taught => &[Probabilities],
            (false, true) => &[Probabilities, Probabilities, Smoothed],
            (false, false) => &[Probabilities, Probabilities, Answers],
            (true, true) => &[Answers, Smoothed],
            (true, false) => &[Answers],
        }
    }

    fn candidate(
        &self,
        shape: &Shape,
        halvings: usize,
        (rate, decay, bounded, noise, targets): Settings,
    ) -> Candidate {
        let rows = self.train.rows.len();
        let rows = if self.problem.views[shape.view].is_taught { lesson_rows(rows) } else { rows };
        // The bounded part makes the loss steeper, and the decay keeps pace.
        let decay = decay * (1.0 + bounded / 2.0) / rows as f32;
        Candidate { shape: shape.clone(), halvings, rate, decay, bounded, noise, targets }
    }

    /// A shape with middling settings.
    pub(super) fn probe(&self, shape: &Shape) -> Candidate {
        let rates = self.rates(shape);
        self.candidate(
            shape,
            0,
            (rates[rates.len() / 2], DECAYS[1], 0.0, 0.0, self.targets(shape)[0]),
        )
    }

    fn settings(&self, shape: &Shape, is_noisy: bool) -> Vec<Settings> {
        let view = &self.problem.views[shape.view];
        let decays =
            if shape.kind() == Kind::Linear { LINEAR_DECAYS.to_vec() } else { DECAYS.to_vec() };
        let bounded = if view.is_taught { vec![0.0] } else { BOUNDED.to_vec() };
        let noises = if is_noisy && !view.is_taught { NOISES.to_vec() } else { vec![0.0] };
        iproduct!(self.rates(shape), decays, bounded, noises, self.targets(shape).iter().copied())
            .collect()
    }

    /// They are in the order of their groups. The largest size has the most, and each smaller one a quarter as many.
    pub(super) fn candidates(
        &self,
        sizes: &[Vec<Shape>],
        schedule: Schedule,
        is_noisy: bool,
        seed: u64,
    ) -> Vec<Candidate> {
        let random = &mut ChaCha8Rng::seed_from_u64(seed);
        let mut all = Vec::new();
        for (halvings, kind) in
            iproduct!(0..sizes.len(), [Kind::Mlp, Kind::Convolutional, Kind::Linear])
        {
            let of_size =
                |size: usize| sizes[size].iter().filter(|shape| shape.kind() == kind).collect_vec();
            let (mut shapes, nets) = (of_size(halvings), self.nets(&of_size(0), schedule));
            // Every shape comes up equally often, and each time with other settings.
            shapes.shuffle(random);
            let order = |shape: &&Shape| {
                let mut settings = self.settings(shape, is_noisy);
                settings.shuffle(random);
                settings.into_iter().unique_by(|settings| format!("{settings:?}")).collect_vec()
            };
            let orders = shapes.iter().map(order).collect_vec();
            let turns = orders.iter().map(Vec::len).max().unwrap_or(0);
            let pairs = iproduct!(0..turns, shapes.iter().zip(&orders));
            let drawn = pairs.filter_map(|(turn, (shape, order))| {
                Some(self.candidate(shape, halvings, *order.get(turn)?))
            });
            all.extend(drawn.take(if halvings == 0 { nets } else { nets.div_ceil(4).max(1) }));
        }
        all
    }
}
