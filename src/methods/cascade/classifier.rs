//! A stage's classifier: multinomial logistic regression, by L-BFGS on the autograd's gradients.

use std::collections::VecDeque;

use super::curvature::{Curvature, DECAY};
use super::feature::Feature;
use super::lp::dot;
use crate::device::Buffer;
use crate::error::Result;
use crate::nn::{Architecture, Net};
use crate::ops::batch::Inputs;
use crate::ops::host::Host;
use crate::ops::loss::{Loss, Objective};
use crate::policy::Linear;
use crate::runtime::Context;
use crate::tables::Table;
use crate::train::{Pass, Rows, Scorer, UNSCALED};

/// The fit has converged when no entry of the gradient is larger.
pub(super) const TOLERANCE: f64 = 1e-5;
const MOST_STEPS: usize = 1_000;
const MEMORY: usize = 30;
/// Rows whose gradient is summed in f32. The batches are added up in f64.
const BATCH: usize = 256;
/// What rounding in f32 may add to a loss.
const NOISE: f64 = 1e-6;

#[derive(Clone, Copy, serde::Serialize, serde::Deserialize)]
pub struct Convergence {
    pub steps: usize,
    pub converged: bool,
}

/// The mean loss over all rows. Parameters are `[class][feature, bias]`.
struct Problem<'a> {
    context: &'a Context,
    rows: Rows,
    net: Net,
    gradients: Buffer<f32>,
    objective: Objective,
    pass: Pass<'a>,
}

struct Point {
    parameters: Vec<f64>,
    loss: f64,
    gradient: Vec<f64>,
}

impl<'a> Problem<'a> {
    fn new(
        context: &'a Context,
        table: &Table,
        features: &[Feature],
        classes: usize,
    ) -> Result<Self> {
        let device = &context.device;
        let inputs = Inputs::filled(device, [table.rows(), features.len()], |row, out| {
            for (x, feature) in out.iter_mut().zip(features) {
                *x = feature.of(table.row(row)) as f32;
            }
        })?;
        let rows = Rows::all(device, inputs, UNSCALED, &table.labels)?;
        let architecture = Architecture::linear(features.len(), classes);
        let net = Net::new(device, &architecture, &[vec![0.0; architecture.parameter_count()]])?;
        let objective =
            Objective::new(device, Loss::CrossEntropy(classes), &[[0.0; 2]], table.rows())?;
        let gradients = device.zeros(net.parameters.len())?;
        let pass = Pass::new(context, &rows.listed, BATCH, |tape, batch| {
            let logits = rows.logits(tape, batch, &net, Some(&gradients))?;
            tape.minimise(logits, &objective, batch)
        })?;
        Ok(Self { context, rows, net, gradients, objective, pass })
    }

    /// Also leaves the net at these parameters.
    fn at(&self, parameters: Vec<f64>) -> Result<Point> {
        let device = &self.context.device;
        let width = self.rows.inputs.width;
        // The net keeps all weights first, and then the biases.
        let (weights, biases): (Vec<_>, Vec<_>) =
            (0..parameters.len()).partition(|at| at % (width + 1) < width);
        let places = [weights, biases].concat();
        self.net.write(device, &[places.iter().map(|&at| parameters[at] as f32).collect()])?;
        let total = self.rows.listed.total as f64;
        let mut loss = 0.5 * DECAY * dot(&parameters, &parameters);
        let mut gradient = Vec::from_iter(parameters.iter().map(|w| DECAY * w));
        self.pass.run_with(|rows| {
            loss += f64::from(device.read(&self.objective.totals)?[0]) / total;
            let grads = self.net.by_model(&device.read(&self.gradients)?).remove(0);
            let share = rows as f64 / total;
            for (&at, grad) in places.iter().zip(grads) {
                gradient[at] += share * f64::from(grad);
            }
            device.write(&self.objective.totals, &[0.0])
        })?;
        Ok(Point { parameters, loss, gradient })
    }

    /// `[class][row]`, at the net as it is.
    fn logits(&self) -> Result<Vec<f32>> {
        self.context.device.read(&Scorer::once(self.context, &self.rows, &self.net)?.data)
    }

    /// Backtracks along `-descent` until the loss falls, or gives up.
    fn search(&self, from: &Point, descent: &[f64]) -> Result<Option<Point>> {
        let promised = dot(&from.gradient, descent);
        for length in (0..30).map(|halvings| 0.5_f64.powi(halvings)) {
            let point = self.at(plus(&from.parameters, -length, descent))?;
            // Where rounding hides the fall, the slope still shows a step that went too far.
            let rise = point.loss - from.loss;
            if rise <= -1e-4 * length * promised - NOISE
                || rise <= NOISE && dot(&point.gradient, descent) >= -0.9 * promised
            {
                return Ok(Some(point));
            }
        }
        Ok(None)
    }
}

fn plus(a: &[f64], factor: f64, b: &[f64]) -> Vec<f64> {
    a.iter().zip(b).map(|(a, b)| a + factor * b).collect()
}

/// The two-loop recursion. `history` holds each step with the change that it made to the gradient.
fn descent(
    gradient: &[f64],
    history: &VecDeque<[Vec<f64>; 2]>,
    precondition: impl Fn(&[f64]) -> Vec<f64>,
) -> Vec<f64> {
    let mut rest = gradient.to_vec();
    let mut shares = Vec::new();
    for [step, change] in history.iter().rev() {
        let share = dot(step, &rest) / dot(step, change);
        rest = plus(&rest, -share, change);
        shares.push(share);
    }
    let scale = history
        .back()
        .map_or(1.0, |[step, change]| dot(step, change) / dot(change, &precondition(change)));
    let mut descent = Vec::from_iter(precondition(&rest).iter().map(|value| scale * value));
    for ([step, change], share) in history.iter().zip(shares.iter().rev()) {
        descent = plus(&descent, share - dot(change, &descent) / dot(step, change), step);
    }
    descent
}

/// Each class's logit, on these features.
pub(super) fn fit(
    host: &Host<'_>,
    table: &Table,
    features: &[Feature],
) -> Result<(Vec<Linear>, Convergence)> {
    let width = features.len();
    let classes = table.labels.iter().max().map_or(1, |&last| usize::from(last) + 1);
    let problem = Problem::new(host.context, table, features, classes)?;
    let mut curvature = Curvature::new(host, table, features, classes)?;
    let mut point = problem.at(vec![0.0; classes * (width + 1)])?;
    let mut history = VecDeque::new();
    let mut steps = 0;
    let settled = |point: &Point| point.gradient.iter().all(|grad| grad.abs() <= TOLERANCE);
    while !settled(&point) && steps < MOST_STEPS {
        if [8, 24, 64, 160, 400].contains(&steps) {
            curvature.update(&problem.logits()?)?;
        }
        let descent = descent(&point.gradient, &history, |grads| curvature.solve(grads));
        let Some(next) = problem.search(&point, &descent)? else { break };
        let step = plus(&next.parameters, -1.0, &point.parameters);
        let change = plus(&next.gradient, -1.0, &point.gradient);
        if dot(&step, &change) > 0.0 {
            history.push_back([step, change]);
            history.drain(..history.len().saturating_sub(MEMORY));
        }
        point = next;
        steps += 1;
    }
    let logit = |class: &[f64]| Linear { weights: class[..width].to_vec(), bias: class[width] };
    let classifier = point.parameters.chunks(width + 1).map(logit).collect();
    Ok((classifier, Convergence { steps, converged: settled(&point) }))
}
