//! An optimizer and its schedule.

use crate::ops::optimizer::{OptimizerKind, Rate};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TrainConfig {
    pub optimizer: OptimizerKind,
    /// The first epoch's learning rate.
    pub rate: f64,
    /// The rate halves after every so many epochs.
    pub halve_every: usize,
    /// The rate also falls to a tenth after each of these shares of the epochs.
    pub tenth_after: &'static [f64],
    /// Whether the rate also falls to zero along half a cosine, step by step.
    pub cosine: bool,
    pub epochs: usize,
    pub batch: usize,
    /// The L2 term's weight in the gradient.
    pub decay: f32,
    /// Whether images are mirrored and cropped at random.
    pub augment: bool,
    /// Whether each epoch takes the rows in a new order.
    pub shuffle: bool,
}

impl TrainConfig {
    /// A schedule with batches of 64, a decay of 1e-5 and no augmentation, as the paper has.
    pub const fn new(
        optimizer: OptimizerKind,
        rate: f64,
        epochs: usize,
        halve_every: usize,
    ) -> Self {
        Self {
            optimizer,
            rate,
            halve_every,
            tenth_after: &[],
            cosine: false,
            epochs,
            batch: 64,
            decay: 1e-5,
            augment: false,
            shuffle: true,
        }
    }

    /// The same schedule, stretched or squeezed to this many epochs.
    pub fn over(self, epochs: usize) -> Self {
        Self {
            epochs,
            halve_every: self.halve_every.saturating_mul(epochs).div_ceil(self.epochs),
            ..self
        }
    }

    /// The schedule under which one logit moves as `z1 - z0` of a net with two outputs does. The two
    /// get opposite gradients, so their difference moves twice as far; the decay per step stays.
    pub fn for_difference_of_outputs(self) -> Self {
        Self { rate: 2.0 * self.rate, decay: self.decay / 2.0, ..self }
    }

    /// The rate of each of an epoch's steps.
    pub fn rates(&self, epoch: usize, steps: usize) -> Vec<Rate> {
        let rate = self.rate * 0.5_f64.powf((epoch / self.halve_every) as f64);
        let passed =
            self.tenth_after.iter().filter(|&share| epoch as f64 >= share * self.epochs as f64);
        let rate = passed.fold(rate, |rate, _| rate / 10.0);
        let of_step = |done: usize| {
            let angle = std::f64::consts::PI * done as f64 / (self.epochs * steps) as f64;
            let share = if self.cosine { 1.0_f64.midpoint(angle.cos()) } else { 1.0 };
            self.optimizer.rate(rate * share, done as u64)
        };
        (epoch * steps..(epoch + 1) * steps).map(of_step).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rate_halves_on_schedule_and_the_schedule_scales() {
        let config = TrainConfig::new(OptimizerKind::Sgd, 1.0, 120, 25);
        let rate = |config: TrainConfig, epoch| config.rates(epoch, 1)[0].step;
        assert_eq!([0, 24, 25, 119].map(|epoch| rate(config, epoch)), [1.0, 1.0, 0.5, 0.0625]);
        assert_eq!([4, 5, 23].map(|epoch| rate(config.over(24), epoch)), [1.0, 0.5, 0.0625]);
        assert_eq!(config.over(120), config);
        assert_eq!(rate(config.over(1), 0), 1.0);

        let tenths = TrainConfig { halve_every: usize::MAX, tenth_after: &[0.5, 0.75], ..config };
        assert_eq!([59, 60, 89, 90].map(|epoch| rate(tenths, epoch)), [1.0, 0.1, 0.1, 0.01]);
        assert_eq!(rate(tenths.over(1), 0), 1.0);

        let cosine = TrainConfig { halve_every: usize::MAX, cosine: true, epochs: 2, ..config };
        let rates = (0..2).flat_map(|epoch| cosine.rates(epoch, 3)).map(|rate| rate.step);
        assert_eq!(Vec::from_iter(rates)[..5], [1.0, 0.933_012_7, 0.75, 0.5, 0.25]);
    }
}
