//! How long the nets train, and how many there are. Both follow what the largest nets cost, and never the clock, so
//! that a seed gives the same policy on any machine.

use std::ops::RangeInclusive;

use super::candidate::{Kind, Shape};
use super::task::Search;

/// In its last round a net goes over the rows this often, within bounds on the rows that it sees.
const EPOCHS: usize = 32;
const ROWS: [usize; 2] = [1_600_000, 4_000_000];
const QUICK_ROWS: usize = 40_000;
const ROUNDS: RangeInclusive<usize> = 3..=5;
/// The first round has so many epochs, or else rows.
const FIRST_EPOCHS: usize = 6;
const FIRST_ROUND: usize = 50_000;
/// A small table is learnt sooner than those bounds say.
const MOST_EPOCHS: usize = 500;
/// In multiply-adds. A large net trains beyond the usual epochs only while its last round costs under the first
/// of these, and for fewer if it would cost over the second.
const WORK_OF_A_NET: [f64; 2] = [4e10, 1.2e11];
const FEWEST_EPOCHS: usize = 4;
/// There are as many nets of the largest size as would take this many multiply-adds in all rounds.
const WORK: f64 = 7e11;
const CONVOLUTIONAL_WORK: f64 = 1.4e12;
const MOST_NETS: usize = 96;
const QUICK_NETS: usize = 12;
/// A logit's loss, and Adam's step of a parameter, cost about as much as this many multiply-adds.
const LOGIT_WORK: f64 = 60.0;
const STEP_WORK: f64 = 30.0;
/// On sparse rows the step is not fused, and goes through memory.
const SPARSE_STEP_WORK: f64 = 90.0;

#[derive(Clone, Copy)]
pub(super) struct Schedule {
    pub rounds: usize,
    /// How many rows a net sees in the last round, repeats included.
    pub last_round: usize,
    pub batch: usize,
}

impl Search<'_> {
    /// The multiply-adds of training a net on one row.
    fn work(&self, shape: &Shape, batch: usize) -> f64 {
        let (architecture, view) =
            (self.problem.architecture(shape), &self.problem.views[shape.view]);
        let first = architecture.tensor_lengths().next().unwrap_or(0) as f64;
        let zeros = view.entries.map_or(0.0, |entries| 1.0 - entries / view.input.width() as f64);
        let step = if view.entries.is_some() { SPARSE_STEP_WORK } else { STEP_WORK };
        let step = step * architecture.parameter_count() as f64 / batch as f64;
        architecture.training_flops() as f64 / 2.0 - 2.0 * first * zeros
            + step
            + LOGIT_WORK * self.problem.classes as f64
    }

    /// The schedule that suits these, the largest shapes.
    pub(super) fn schedule(&self, shapes: &[Shape]) -> Schedule {
        let (rows, effort, view) = (self.train.rows.len(), self.effort, &self.problem.views[0]);
        // Adam steps every weight, so a batch of sparse rows should have about as many entries as there are columns.
        let filling = view
            .entries
            .map_or(0, |entries| (view.input.width() as f64 / entries.max(1.0)) as usize);
        let usual = filling
            .min(rows / 16)
            .min(4_096)
            .max(if rows < 5_000 && view.entries.is_none() { 64 } else { 128 });
        let batch = effort.batch.unwrap_or(usual.next_multiple_of(64));
        let [fewest, most] = if effort.quick { [QUICK_ROWS; 2] } else { ROWS };
        // Convolutions learn from fewer rows, and cost far more for each.
        let has_convolutions = shapes.iter().any(|shape| shape.kind() == Kind::Convolutional);
        let seen = (EPOCHS * rows)
            .clamp(fewest, if has_convolutions { fewest } else { most })
            .min(MOST_EPOCHS * rows);
        let dense =
            shapes.iter().filter(|shape| !has_convolutions && shape.kind() != Kind::Convolutional);
        let work = dense.map(|shape| self.work(shape, batch)).fold(1.0, f64::max);
        let [cheap, dear] = WORK_OF_A_NET.map(|most| (most / work) as usize);
        let seen = seen.min(cheap.max(EPOCHS * rows)).min(dear.max(FEWEST_EPOCHS * rows));
        let last_round = effort.epochs.map_or(seen, |epochs| epochs.saturating_mul(rows));
        // A very short round would favour the nets that learn soonest, which are those with the least decay.
        let is_long_enough =
            |&rounds: &usize| last_round >> (rounds - 1) >= (FIRST_EPOCHS * rows).min(FIRST_ROUND);
        let rounds = if effort.quick {
            2
        } else {
            ROUNDS.rev().find(is_long_enough).unwrap_or(*ROUNDS.start())
        };
        Schedule { rounds, last_round, batch }
    }

    /// How many nets of these shapes, which are of one kind and of the largest size, enter the first round.
    pub(super) fn nets(
        &self,
        shapes: &[&Shape],
        Schedule { rounds, last_round, batch }: Schedule,
    ) -> usize {
        let Some(first) = shapes.first() else { return 0 };
        let most = if self.effort.quick { QUICK_NETS } else { MOST_NETS };
        let each =
            shapes.iter().map(|shape| self.work(shape, batch)).sum::<f64>() / shapes.len() as f64;
        let (work, most) = match first.kind() {
            Kind::Mlp => (WORK, most),
            Kind::Convolutional => (CONVOLUTIONAL_WORK, most / 2),
            Kind::Linear => (WORK / 4.0, most / 3),
        };
        // Each round has half the nets and twice the rows.
        let seen = rounds.saturating_mul(last_round) >> (rounds - 1);
        ((work / each / seen.max(1) as f64) as usize).clamp(most.div_ceil(6), most)
    }
}
