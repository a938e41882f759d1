//! `fit` with one kind of local model: the schedule that suits the table's size, the methods that
//! fit the budget, and their sweep.

use itertools::{Itertools, iproduct};

use super::job::Job;
use super::options::{FitOptions, LocalModel};
use super::prepare::{self, check_memory};
use super::shape::image_of;
use super::source::{Sets, Source};
use crate::caller;
use crate::error::{Error, Result};
use crate::methods::Outcome;
use crate::methods::bracketing::{Grids, Method, Offered, Protocol, SweepConfig, Sweeps, methods};
use crate::methods::families::mlp;
use crate::methods::families::narrow_lenet::{self, LEAST_SIDE};
use crate::nn::Layer;
use crate::note::Note;
use crate::ops::optimizer::OptimizerKind;
use crate::policy::{Footprint, Model, Scaling, Weights};
use crate::train::TrainConfig;

/// With more classes, linear brackets take most of the time and lose to one softmax, so they run only if they are named.
const MOST_BRACKETED_CLASSES: usize = 32;
const HIDDEN: usize = 32;
const WIDEST_LAYER: usize = 4_096;

/// Adam, with a rate that halves after each sixth of the epochs.
pub fn adam(rate: f64, epochs: usize, batch: usize, decay: f32) -> TrainConfig {
    let config = TrainConfig::new(OptimizerKind::Adam, rate, epochs, epochs.div_ceil(6));
    TrainConfig { batch, decay, ..config }
}

struct Plan {
    methods: Vec<Method>,
    /// The first that fits the budget trains.
    bodies: Vec<Model>,
    config: SweepConfig,
}

pub(super) fn run(job: &Job<'_>, notes: &mut Vec<Note>) -> Result<Outcome> {
    let &Job { host, progress, source, encoded, options, goal, sets, .. } = job;
    let source = &Source { table: &encoded.table, ..*source };
    let plan = options.plan(source, sets)?;
    let bar = progress.stage("data", "Standardising the rows", 1);
    // Training shuffles the rows again, so they can be uploaded in any order.
    let train = sets.sorted_train();
    let scaling =
        prepare::scaling(source.table, sets, options.model == LocalModel::NarrowLenet, notes);
    let (body, methods, weights) = plan.within_budget(job, &scaling, notes)?;
    let upload =
        |rows: &[usize]| prepare::upload(&host.context.device, source.table, rows, &scaling, body);
    // Beside ten times as many training rows, the validation rows would teach little.
    let refits = goal.is_certified() && 10 * sets.validation.len() >= train.len();
    let refit = refits.then(|| upload(&[&train[..], &sets.validation].concat()));
    let sweeps = Sweeps {
        methods: &methods,
        config: plan.config,
        body: body.clone(),
        train: upload(&train)?,
        validation: upload(&sets.validation)?,
        protocol: Protocol::BestMethod { weights, refit: refit.transpose()? },
        identity: String::new(),
    };
    bar.finish();
    job.pipeline(scaling, &sweeps)
}

impl Plan {
    /// The body, the methods whose policies of it are small enough, and how each stores its weights.
    fn within_budget(
        &self,
        &Job { source, encoded, budget, .. }: &Job<'_>,
        scaling: &Scaling,
        notes: &mut Vec<Note>,
    ) -> Result<(&Model, Vec<Method>, Vec<Weights>)> {
        let inputs = Footprint::of_inputs(&encoded.preprocessing, scaling);
        let size = |(body, method, weights): (&Model, &Method, Weights)| {
            let body = Model { weights, ..body.clone() };
            method.footprint(&body, self.config.grids, source.table.classes.len(), inputs)
        };
        for (shrunk, body) in self.bodies.iter().enumerate() {
            let stored = |method| {
                let fits = |&weights: &Weights| budget.allows(size((body, method, weights)));
                Some((*method, budget.storage().into_iter().find(fits)?))
            };
            let (methods, weights): (Vec<_>, Vec<_>) =
                self.methods.iter().filter_map(stored).unzip();
            if methods.is_empty() {
                continue;
            } else if shrunk > 0 {
                let text =
                    format!("to fit the budget, the hidden layer has {} units.", HIDDEN - shrunk);
                notes.push(Note::of_run(text));
            }
            let left_out = self.methods.iter().filter(|method| !methods.contains(method));
            let names = left_out.map(|method| method.name).join(", ");
            if !names.is_empty() {
                notes.push(Note::of_run(format!("the budget leaves out {names}.")));
            }
            return Ok((body, methods, weights));
        }
        Err(budget.refusal(iproduct!(&self.bodies, &self.methods, budget.storage()).map(size)))
    }
}

impl FitOptions {
    /// An MLP whose widths the user has left open may shrink.
    pub(super) fn mlps(&self, input: &Model) -> Result<Vec<Model>> {
        match self.hidden.as_deref() {
            None => Ok((1..=HIDDEN).rev().map(|width| mlp::body(input, &[width])).collect()),
            Some(widths @ ([1..=WIDEST_LAYER] | [1..=WIDEST_LAYER, 1..=WIDEST_LAYER])) => {
                Ok(vec![mlp::body(input, widths)])
            }
            Some(other) => Err(Error::Usage(format!(
                "{} is {other:?}. Give one or two widths, from 1 to {WIDEST_LAYER}.",
                caller::option("hidden")
            ))),
        }
    }

    pub(super) fn image(&self, &Source { path, table, .. }: &Source<'_>) -> Result<Model> {
        let width = table.columns.len();
        let sizes = self.image.clone().or(table.shape.clone()).unwrap_or(vec![width.isqrt(); 2]);
        let fits = |image: &Model| {
            image.width() == width && image.input[1].min(image.input[2]) >= LEAST_SIDE
        };
        image_of(&sizes).filter(fits).ok_or_else(|| {
            let problem = format!("has {width} columns, which are not an image of {sizes:?} with sides of at least {LEAST_SIDE}");
            let flags = "Give the shape, as in --image 28x28, 3x32x32 or 32x32x3, or choose another --model.";
            let fields = "Give the shape in `image`, as in [28, 28] or [3, 32, 32], or choose another `model`.";
            Error::file(path, problem, caller::choose(flags, fields))
        })
    }

    fn plan(&self, source: &Source<'_>, sets: &Sets) -> Result<Plan> {
        let [rows, held_out] = [&sets.train, &sets.validation].map(Vec::len);
        let classes = source.table.classes.len();
        let width = source.table.columns.len();
        if let Some(Method { name, .. }) =
            self.methods.iter().find(|one| one.offered == Offered::OnCifar)
        {
            return Err(Error::Usage(format!("{name} is only for cifar-pair. Leave it out.")));
        }
        let is_plain = !self.names_methods()
            && self.model == LocalModel::Linear
            && classes > MOST_BRACKETED_CLASSES;
        let methods =
            if is_plain { vec![methods::PLAIN] } else { methods::chosen(&self.methods, classes)? };
        // Each has its rate, and the values of a knob.
        let (bodies, rate, grid) = match self.model {
            LocalModel::NarrowLenet => (vec![narrow_lenet::body(&self.image(source)?)], 3e-3, 4),
            LocalModel::Mlp => (self.mlps(&Model::flat(width))?, 5e-3, 6),
            _ => (vec![Model::flat(width)], 1e-2, 10),
        };
        // Each class has a sweep of its own.
        let grid = self.grid.unwrap_or(if self.quick { 3 } else { (60 / classes).clamp(3, grid) });
        let batch = self.batch.unwrap_or(if rows < 50_000 { 64 } else { 256 });
        // A softmax alone has settled in half the steps that brackets need.
        let steps: usize = if self.quick {
            600
        } else if is_plain {
            3_000
        } else {
            6_000
        };
        let fewest = if self.quick { 1 } else { 3 };
        let epochs = self.epochs.unwrap_or(steps.div_ceil(rows.div_ceil(batch)).clamp(fewest, 300));
        // The decay keeps a model that could memorise a few rows from growing without end.
        let decay = (0.1 / rows as f32).max(1e-5);
        let train = adam(self.rate.unwrap_or(rate), epochs, batch, decay);

        let nets = (grid * if classes == 2 { 13 } else { 2 * classes }) as f64;
        let net = bodies[0].with(&[Layer::Linear { outputs: 1 }]);
        let each = 5 * net.architecture().parameter_count()
            + (batch.min(rows) + 256) * 2 * net.activations()
            + 3 * held_out;
        let assignments = if classes == 2 { 4 * grid * rows } else { 0 };
        let again = if 10 * held_out >= rows { (rows + held_out) * (width + 16) } else { 0 };
        let floats =
            nets * each as f64 + ((rows + held_out) * (width + 16) + again + assignments) as f64;
        let fix = caller::choose(
            "Give fewer rows or columns, or lower --grid or --batch.",
            "Give fewer rows or columns, or lower `grid` or `batch`.",
        );
        check_memory(source.path, 4.0 * floats, fix)?;
        let config = SweepConfig { train, bounded: train, grids: Grids::new(grid, 24.0, grid) };
        Ok(Plan { methods, bodies, config })
    }
}
