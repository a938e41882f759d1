//! Sweeps on a table, and a certified policy from the best of their models.

use std::sync::Arc;

use rand::SeedableRng;
use rand::rngs::ChaCha8Rng;

use super::dual::Dual;
use super::loss::Loss;
use super::model::{Model, check_memory};
use super::net::Net;
use super::train::{Batched, Member, Outcome, floats_of};
use crate::api::{Engine, Table};
use crate::certify::{HeldOutSearch, Scheme, TrainedModels};
use crate::error::{Error, Result};
use crate::fit::{Demand, FitOptions, Fitted, adam, guard, prepare};
use crate::methods::{Shipped, Shipper};
use crate::ops::host::Host;
use crate::policy::{self, Checked, Policy, Preprocessing, Scaling, ScoreRule, Scratch};
use crate::progress::Progress;
use crate::report::{Header, Results};
use crate::tables::Row;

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
    training: Arc<Provenance>,
    loss: f64,
}

/// What the models of a sweep have from the table that trained them.
#[derive(Debug, PartialEq)]
struct Provenance {
    columns: Vec<String>,
    classes: Vec<String>,
    scaling: Scaling,
}

/// How a model's outputs give an answer and a confidence. It answers where that is above a threshold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Score {
    /// It answers this class, and its first output is the confidence. A policy takes at most one
    /// such model for each class, and answers where exactly one is confident.
    Class(u8),
    /// It answers class 1 where its first output `z` is above 0, and else class 0, with confidence `|z|`.
    Margin,
    /// It answers as for `Margin`, and its second output is the confidence.
    Gate,
    /// It has a logit for each class, and answers the likeliest.
    Softmax,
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
        let mut scaled = vec![0.0; self.training.columns.len()];
        if row.len() != scaled.len() {
            let [given, taken] = [row.len(), scaled.len()];
            return Err(Error::Usage(format!(
                "the row has {given} values, and the model takes {taken}."
            )));
        }
        self.training.scaling.apply(row, &mut scaled);
        let mut outputs = Vec::new();
        self.model.heads(Row::Dense(&scaled), &mut Scratch::default(), &mut outputs);
        Ok(outputs)
    }
}

impl Engine {
    /// Trains one model for each knob, on all of the table's rows. `loss` is that of one row, given
    /// the model's outputs, the row's class and the knob. It is called once for each class and knob: see [`Dual`].
    ///
    /// # Errors
    /// If the layers do not fit the table or each other, the last is not linear, there is no knob,
    /// the schedule is out of range, the loss cannot be traced, or the device fails.
    pub fn sweep<K>(
        &self,
        table: &Table,
        model: &Model,
        knobs: &[K],
        loss: impl Fn(&[Dual], usize, &K) -> Dual,
        schedule: &Schedule,
    ) -> Result<Vec<Trained>> {
        let Schedule { epochs, batch, rate, decay, seed } = *schedule;
        table.check_plain()?;
        let table = &table.rows;
        let (architecture, chain) = (model.checked()?, &model.chain);
        chain
            .check_layers(table.columns.len())
            .map_err(|problem| Error::Usage(format!("the model {problem}.")))?;
        if knobs.is_empty() || epochs.min(batch) == 0 || !(rate > 0.0 && decay >= 0.0) {
            return Err(Error::Usage(
                "a sweep needs a knob; epochs, a batch and a rate above 0; and a decay from 0 up."
                    .into(),
            ));
        }
        let all = Vec::from_iter(0..table.answers.len());
        let is_image = architecture.input.pixels() > 1;
        let scaling =
            prepare::standardising(table, &all, |column| if is_image { 0 } else { column });
        let each = floats_of(&Net::new(model, 0)?, batch.min(all.len()));
        check_memory(each * knobs.len() as f64 + table.values.len() as f64)?;
        let mut random = ChaCha8Rng::seed_from_u64(seed);
        let member = |knob| {
            let loss =
                Loss::by_class(architecture.output.features(), table.classes.len(), |z, class| {
                    loss(z, class, knob)
                })?;
            let net = Net { model: model.clone(), parameters: architecture.initial(&mut random) };
            Ok(Member { rate: 1.0, decay, ..Member::new(net, &loss) })
        };
        let members = knobs.iter().map(member).collect::<Result<Vec<_>>>()?;
        let rows = prepare::upload(&self.context.device, table, &all, &scaling, chain)?;
        let outcomes = Batched::new(&members).train(
            self,
            (&rows, &[]),
            None,
            (adam(rate, epochs, batch, decay), seed),
        )?;
        let training = Arc::new(Provenance {
            columns: table.columns.clone(),
            classes: table.classes.clone(),
            scaling,
        });
        let trained = |Outcome { net, losses, .. }| Trained {
            model: policy::Model { nets: vec![net.parameters], ..chain.clone() },
            training: training.clone(),
            loss: losses[epochs - 1].into(),
        };
        Ok(outcomes.into_iter().map(trained).collect())
    }

    /// Picks among trained models, sets their thresholds, and certifies the policy, as [`Self::fit`]
    /// does. The certificate holds only if no row of `held_out` has trained them. Of the options, it
    /// takes the target, delta and the seed.
    ///
    /// # Errors
    /// If there is no model, the models were trained on different tables, `held_out` has other columns
    /// or classes, a score does not fit its model, or the rows are too few to certify.
    pub fn certify(
        &self,
        models: &[(&Trained, Score)],
        held_out: &Table,
        options: &FitOptions,
    ) -> Result<Fitted> {
        let (training, trained) = candidates(models, held_out)
            .map_err(|problem| Error::Usage(format!("no policy can be made: {problem}.")))?;
        let goal = &options.goal()?;
        let source = held_out.source();
        held_out.check_plain()?;
        if options.prices.is_some() {
            return Err(Error::Usage("only `fit` takes `prices`.".into()));
        }
        let FitOptions { target, per_class, seed, .. } = *options;
        let demand = Demand { promise: goal.promise(target), per_class, ..Demand::default() };
        let sets = source.split(demand, seed)?;
        let guard = guard::limits(source.table, &sets, options);
        let preprocessing = Preprocessing { guard, ..Preprocessing::default() };
        let (host, progress) = (&Host::new(&self.context, self.threads)?, &Progress::start());
        let features = &source.features(preprocessing, training.scaling.clone());
        let group = &source.group(&sets, seed, goal.select.name());
        // Nothing is left to train, so those rows set the thresholds too.
        let rows = source.held_out(&[&sets.train[..], &sets.validation].concat());
        let validation = features.exact_scores(host, &trained, &rows, 0..models.len());
        let search = HeldOutSearch { trained, validation };
        let shortlist = search.shortlist(goal, sets.calibration.len());
        let shipper = Shipper { host, features, goal, group, trained: &search.trained };
        let Shipped { mut policy, row, .. } = shipper.ship(&shortlist, None)?.0.remove(0);
        source.sign(&mut policy, &sets);
        let notes = held_out.rows.notes.clone();
        let header = Header { notes, ..Header::on_host("certify", self.threads, seed, progress) };
        let fitted = Fitted::new(policy, &row, Results::new(header, (), Vec::new()))?;
        Ok(Fitted { json: String::new(), ..fitted })
    }
}

/// The models as selection takes them. The error is a clause.
fn candidates<'a>(
    models: &[(&'a Trained, Score)],
    table: &Table,
) -> Checked<(&'a Provenance, TrainedModels)> {
    let training = &*models.first().ok_or("there is no model")?.0.training;
    let brackets = models.iter().filter(|(_, score)| matches!(score, Score::Class(_))).count();
    if models.iter().any(|(trained, _)| *trained.training != *training) {
        return Err("the models were trained on different tables".into());
    } else if training.columns != table.columns() || training.classes != table.classes() {
        return Err(
            "the held-out table has other columns or classes than the training table".into()
        );
    } else if (1..models.len()).contains(&brackets) {
        return Err("either every model is scored by `Score::Class`, or none is".into());
    }
    let rule = |&(_, score): &(_, Score)| match score {
        Score::Class(class) => ScoreRule::Class { class: class.into(), negated: false },
        Score::Margin => ScoreRule::Margin,
        Score::Gate => ScoreRule::GateHigh,
        Score::Softmax => ScoreRule::Softmax,
    };
    let is_finite = |weights: &[f32]| weights.iter().all(|w| w.is_finite());
    let all = TrainedModels {
        method: "own-loss",
        scheme: if brackets > 0 { Scheme::Brackets } else { Scheme::Gates },
        models: models.iter().map(|(trained, _)| trained.model.clone()).collect(),
        rules: models.iter().map(rule).collect(),
        labels: Policy::numbered(models.len()),
        usable: models.iter().map(|(trained, _)| is_finite(&trained.model.nets[0])).collect(),
    };
    for (at, (model, &rule)) in all.models.iter().zip(&all.rules).enumerate() {
        model
            .check_rule(rule, training.classes.len())
            .map_err(|problem| format!("model {at} {problem}"))?;
    }
    Ok((training, all))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::nn::Net;
    use crate::ops::loss::{Loss, Objective};
    use crate::ops::optimizer::OptimizerKind;
    use crate::train::{Sweep, TrainConfig, Trainer};

    #[test]
    fn a_users_loss_trains_as_the_same_loss_in_a_kernel_does() {
        let values = Vec::from_iter((0..3 * 70_u16).map(|at| f32::from(at * 37 % 101)));
        let answers =
            Vec::from_iter(values.chunks(3).map(|row| if row[0] > row[1] { "1" } else { "0" }));
        let table = Table::new(&["a", "b", "c"], values, &answers).unwrap();
        let engine = Engine::open("cpu").unwrap();
        let model = Model::flat(3).linear(4).relu().linear(1);
        let schedule = Schedule { epochs: 3, batch: 32, ..Schedule::default() };
        let loss = |z: &[Dual], class, &xi: &f64| {
            if class == 1 { (-z[0]).softplus() } else { xi * z[0].softplus() }
        };
        let trained = engine.sweep(&table, &model, &[2.0, 9.0], loss, &schedule).unwrap();

        let device = &engine.context.device;
        let all = Vec::from_iter(0..70);
        let mut random = ChaCha8Rng::seed_from_u64(0);
        let architecture = model.chain.architecture();
        let weights = [(); 2].map(|()| architecture.initial(&mut random));
        let net = Net::new(device, &architecture, &weights).unwrap();
        let objective =
            Objective::new(device, Loss::OneSided, &[[1.0, 2.0], [1.0, 9.0]], 70).unwrap();
        let scaling = &trained[0].training.scaling;
        let rows = prepare::upload(device, &table.rows, &all, scaling, &model.chain).unwrap();
        let config = TrainConfig { batch: 32, ..TrainConfig::new(OptimizerKind::Adam, 0.01, 3, 1) };
        let sweeps = [Sweep::new(net, objective)];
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
            let refusal = engine.sweep(&table, &wrong, &[1.0], loss, &schedule);
            assert!(matches!(refusal, Err(Error::Usage(_))));
        }
    }
}
