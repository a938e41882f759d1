//! A sweep of your own: many copies of one small model, trained side by side through the autograd,
//! each with its own value of a knob in your loss.
//!
//! The layers and the optimiser run on the device. The loss runs on the host, so a GPU waits for it
//! in every step; `docs/own-kernel.md` says how to move a loss that has proved itself into a kernel.

use rand::SeedableRng;
use rand::rngs::ChaCha8Rng;

pub use super::dual::Dual;
use super::{Engine, Table};
use crate::bracketing::methods::architecture_of;
use crate::error::{Error, Result};
use crate::experiments::fit::prepare;
use crate::nn::Net;
use crate::ops::optimizer::OptimizerKind;
use crate::policy::{self, Layer, Scaling, Scratch};
use crate::runtime::Shape;
use crate::train::{TrainConfig, train_on};

/// A chain of layers. Whether they fit together is checked when it is swept.
#[derive(Clone, Debug)]
pub struct Model(policy::Model);

impl Model {
    /// No layers yet, on rows of this many columns. Each column is standardised on its own.
    pub fn flat(columns: usize) -> Self {
        Self::image(columns, 1, 1)
    }

    /// No layers yet, on rows that are images, channel by channel. All pixels are standardised alike.
    pub fn image(channels: usize, height: usize, width: usize) -> Self {
        Self(policy::Model {
            input: [channels, height, width],
            channels_last: false,
            layers: Vec::new(),
            nets: Vec::new(),
        })
    }

    fn then(mut self, layer: Layer) -> Self {
        self.0.layers.push(layer);
        self
    }

    /// Adds a linear layer, with a bias.
    pub fn linear(self, outputs: usize) -> Self {
        self.then(Layer::Linear { outputs })
    }

    /// Adds an unpadded convolution with a square window, a stride of 1 and a bias.
    pub fn conv(self, filters: usize, window: usize) -> Self {
        self.then(Layer::Conv { filters, window })
    }

    /// Adds ReLU.
    pub fn relu(self) -> Self {
        self.then(Layer::Relu)
    }

    /// Adds ReLU and 2x2 max pooling.
    pub fn relu_pool(self) -> Self {
        self.then(Layer::ReluPool)
    }
}

/// For Adam. Start from the default, and set what differs.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Schedule {
    /// The default is 30.
    pub epochs: usize,
    /// The default is 64.
    pub batch: usize,
    /// The first rate, which halves after each sixth of the epochs. The default is 0.01.
    pub rate: f64,
    /// The weight of an L2 term in the gradient. The default is 1e-5.
    pub decay: f32,
    /// Draws the first weights and the order of the batches. The default is 0.
    pub seed: u64,
}

impl Default for Schedule {
    fn default() -> Self {
        Self { epochs: 30, batch: 64, rate: 0.01, decay: 1e-5, seed: 0 }
    }
}

/// One model of a sweep.
#[derive(Clone, Debug)]
pub struct Trained {
    model: policy::Model,
    scaling: Scaling,
    loss: f64,
}

impl Trained {
    /// Its mean loss in the last epoch. If that is not finite, it has diverged.
    pub fn loss(&self) -> f64 {
        self.loss
    }

    /// Its outputs for one row of raw values.
    ///
    /// # Errors
    /// If the row does not have one value for each column.
    pub fn outputs(&self, row: &[f32]) -> Result<Vec<f32>> {
        let (mut scaled, mut outputs) = (vec![0.0; self.scaling.scale.len()], Vec::new());
        if row.len() != scaled.len() {
            return Err(Error::Usage(format!(
                "the row has {} values, and the model takes {}.",
                row.len(),
                scaled.len()
            )));
        }
        self.scaling.apply(row, &mut scaled);
        self.model.heads(&scaled, &mut Scratch::default(), &mut outputs);
        Ok(outputs)
    }
}

impl Engine {
    /// Trains one model for each knob, on all of the table's rows. `loss` is that of one row, given
    /// the model's outputs, the row's class and the knob.
    ///
    /// # Errors
    /// If the layers do not fit the table or each other, the last is not linear, there is no knob,
    /// the schedule is out of range, or the device fails.
    pub fn sweep<K>(
        &self,
        table: &Table,
        Model(model): &Model,
        knobs: &[K],
        loss: impl Fn(&[Dual], usize, &K) -> Dual,
        schedule: &Schedule,
    ) -> Result<Vec<Trained>> {
        let (Schedule { epochs, batch, rate, decay, seed }, table) = (*schedule, &table.rows);
        model
            .check_layers(table.columns.len())
            .map_err(|problem| Error::Usage(format!("the model {problem}.")))?;
        if !matches!(model.layers.last(), Some(Layer::Linear { .. })) {
            return Err(Error::Usage("the model must end with a linear layer.".into()));
        } else if knobs.is_empty() || epochs.min(batch) == 0 || !(rate > 0.0 && decay >= 0.0) {
            return Err(Error::Usage(
                "a sweep needs a knob; epochs, a batch and a rate above 0; and a decay from 0 up."
                    .into(),
            ));
        }
        let (device, all, input) =
            (&self.context.device, Vec::from_iter(0..table.answers.len()), model.input);
        let shape = Shape::image(input[0], input[1], input[2]);
        let scaling = prepare::standardising(table, &all, shape.pixels() > 1);
        let (architecture, mut random) =
            (architecture_of(shape, &model.layers, 1), ChaCha8Rng::seed_from_u64(seed));
        // Each parameter has a gradient and moments, and each activation a gradient, in two programs.
        let each = 5.0 * architecture.parameter_count() as f64
            + 4.0 * model.activations() as f64 * batch.min(all.len()) as f64;
        let bytes = 4.0 * each * knobs.len() as f64 + 4.0 * table.values.len() as f64;
        prepare::check_memory(
            "the sweep".as_ref(),
            bytes,
            "Give fewer knobs, or a smaller model or batch.",
        )?;
        let net = Net::new(
            device,
            &architecture,
            &Vec::from_iter(knobs.iter().map(|_| architecture.initial(&mut random))),
        )?;
        let rows = prepare::upload(device, table, &all, (&scaling, None), &[])?;
        let config = TrainConfig {
            rule: OptimizerKind::Adam,
            rate,
            halve_every: epochs.div_ceil(6),
            tenth_after: &[],
            epochs,
            batch,
            decay,
            augment: false,
        };

        let losses = train_on(
            &self.context,
            (&rows, &net),
            (config, seed),
            &|model, draw, outputs, slopes| {
                let (mut duals, mut value) =
                    (Vec::from_iter(outputs.iter().map(|&z| Dual::from(f64::from(z)))), 0.0);
                for (output, slope) in slopes.iter_mut().enumerate() {
                    duals[output].slope = 1.0;
                    let result = loss(&duals, draw.answer as usize, &knobs[model]);
                    (value, *slope, duals[output].slope) = (result.value, result.slope as f32, 0.0);
                }
                value
            },
        )?;
        let trained = |(net, loss)| Trained {
            model: policy::Model { nets: vec![net], ..model.clone() },
            scaling: scaling.clone(),
            loss,
        };
        Ok(net.read(device)?.into_iter().zip(losses).map(trained).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ops::loss::{Loss, Objective};
    use crate::train::{Sweep, Trainer};

    #[test]
    fn a_users_loss_trains_as_the_same_loss_in_a_kernel_does() {
        let values = Vec::from_iter((0..3 * 70_u16).map(|at| f32::from(at * 37 % 101)));
        let answers =
            Vec::from_iter(values.chunks(3).map(|row| if row[0] > row[1] { "1" } else { "0" }));
        let (table, engine) =
            (Table::new(&["a", "b", "c"], values, &answers).unwrap(), Engine::open("cpu").unwrap());
        let (model, schedule) = (
            Model::flat(3).linear(4).relu().linear(1),
            Schedule { epochs: 3, batch: 32, ..Schedule::default() },
        );
        let loss = |z: &[Dual], class, &xi: &f64| {
            if class == 1 { (-z[0]).softplus() } else { xi * z[0].softplus() }
        };
        let trained = engine.sweep(&table, &model, &[2.0, 9.0], loss, &schedule).unwrap();

        let (device, all, mut random) =
            (&engine.context.device, Vec::from_iter(0..70), ChaCha8Rng::seed_from_u64(0));
        let architecture = architecture_of(Shape::flat(3), &model.0.layers, 1);
        let net =
            Net::new(device, &architecture, &[(); 2].map(|()| architecture.initial(&mut random)))
                .unwrap();
        let objective =
            Objective::new(device, Loss::OneSided, &[[1.0, 2.0], [1.0, 9.0]], 70).unwrap();
        let rows =
            prepare::upload(device, &table.rows, &all, (&trained[0].scaling, None), &[]).unwrap();
        let config = TrainConfig {
            rule: OptimizerKind::Adam,
            rate: 0.01,
            halve_every: 1,
            tenth_after: &[],
            epochs: 3,
            batch: 32,
            decay: 1e-5,
            augment: false,
        };
        let sweeps = [Sweep { net, objective }];
        let mut trainer =
            Trainer::new(&engine.context, &rows, &[0], config, &sweeps, false).unwrap();
        let losses = [(); 3].map(|()| trainer.epoch().unwrap().remove(0));
        for ((trained, weights), &loss) in
            trained.iter().zip(sweeps[0].net.read(device).unwrap()).zip(&losses[2])
        {
            approx::assert_abs_diff_eq!(trained.model.nets[0][..], weights[..], epsilon = 1e-4);
            approx::assert_relative_eq!(trained.loss(), loss.into(), max_relative = 1e-5);
        }
        for wrong in [
            Model::flat(4).linear(1),
            Model::flat(3).conv(2, 5).linear(1),
            Model::flat(3).relu(),
            Model::flat(3).linear(0),
        ] {
            assert!(matches!(
                engine.sweep(&table, &wrong, &[1.0], loss, &schedule),
                Err(Error::Usage(_))
            ));
        }
    }
}
