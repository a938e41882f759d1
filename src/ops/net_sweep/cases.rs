//! Random sweeps for the ops' cases. Their rows keep clear of ties, at which rounding would decide the gradient.

use super::layout::{Job, Layer, NetSweep, Nets, Pooling};
use crate::ops::batch::{Inputs, Samples, Scaling};
use crate::ops::gemm::Geometry;
use crate::ops::loss::traced::Program;
use crate::ops::loss::{Loss, Objective};
use crate::ops::optimizer::{Optimizer, OptimizerKind};
use crate::runtime::prelude::*;

/// Every layer of a net but the last.
#[derive(Clone)]
pub struct Body {
    input: Shape,
    layers: Vec<Layer>,
}

impl Body {
    pub fn on(input: Shape) -> Self {
        Self { input, layers: Vec::new() }
    }

    fn output(&self) -> Shape {
        self.layers.last().map_or(self.input, |layer| layer.pooled())
    }

    pub fn conv(mut self, [filters, window, stride]: [usize; 3], pooling: Pooling) -> Self {
        let geometry = Geometry::conv(self.output(), filters, window).padded(0, stride, true);
        self.layers.push(Layer::new(geometry, pooling, [0; 2]));
        self
    }

    pub fn linear(mut self, outputs: usize) -> Self {
        let geometry = Geometry::linear(self.output().features(), outputs);
        self.layers.push(Layer::new(geometry, Pooling::None, [0; 2]));
        self
    }
}

#[derive(Clone)]
pub struct JobShape {
    pub body: Body,
    pub loss: Loss,
    pub differences: bool,
    pub models: usize,
    /// The parameters are multiplied by this.
    pub stretch: f32,
}

impl JobShape {
    pub fn new(body: Body, loss: Loss, models: usize) -> Self {
        Self { body, loss, differences: false, models, stretch: 1.0 }
    }

    /// The nets, and the length of their buffer.
    fn nets(&self) -> (Nets, usize) {
        let Self { loss, differences, models, .. } = *self;
        let last = (loss.heads() / loss.nets()) << usize::from(differences);
        let mut end = 0;
        let mut place = |len: usize| {
            let start = end;
            end = (start + len * models * loss.nets()).next_multiple_of(TILE);
            start
        };
        let layers = self.body.clone().linear(last).layers.into_iter().map(|layer| Layer {
            weights: place(layer.inputs * layer.outputs),
            bias: place(layer.outputs),
            ..layer
        });
        (Nets { layers: layers.collect(), nets: loss.nets(), differences }, end)
    }

    /// The work in one step.
    pub fn cost(&self, batch: usize) -> Cost {
        let (nets, models) = (self.nets().0, self.models);
        // The rows; and the weights and both moments, read and written.
        let bytes = 4 * batch * nets.input().features() + 24 * models * nets.parameters();
        Cost::new(&[batch, models], 2 * batch * models * nets.multiply_adds(), bytes)
    }
}

#[derive(Clone)]
pub struct CaseShape {
    pub jobs: Vec<JobShape>,
    pub groups: usize,
    pub classes: u32,
    pub batch: usize,
    pub total: usize,
    pub rule: OptimizerKind,
    pub rate: f64,
    /// Whether the rows are bytes, which are scaled, mirrored and cropped.
    pub augmented: bool,
    /// Whether the softmax learns probabilities, and not answers.
    pub soft: bool,
    /// What a traced loss of so many heads is.
    pub program: fn(usize) -> Program,
}

/// An op's constructor.
pub type New<T> = fn(&Device, &Samples, Scaling, usize, Vec<Job>) -> Result<NetSweep<T>>;

impl CaseShape {
    pub fn new(jobs: &[JobShape], batch: usize, total: usize, rule: OptimizerKind) -> Self {
        Self {
            jobs: jobs.into(),
            groups: 1,
            classes: 2,
            batch,
            total,
            rule,
            rate: 0.02,
            augmented: false,
            soft: false,
            program: Program::of_every_operation,
        }
    }

    /// So slow a rate never learns the batch, which would leave few gradients to work on.
    pub fn one_step(job: JobShape, batch: usize) -> Self {
        Self { rate: 1e-8, ..Self::new(&[job], batch, batch, OptimizerKind::Adam) }
    }
}

pub fn build<T>(f: &mut Fixture<'_>, shape: &CaseShape, new: New<T>) -> Result<NetSweep<T>> {
    let &CaseShape { groups, classes, batch, total, rule, rate, augmented, .. } = shape;
    let device = f.device;
    let samples = f.samples(groups, total, classes)?;
    let (samples, scaling) = match augmented {
        true => (f.viewed(&samples)?, Scaling { scale: 1.0 / 128.0, shift: -0.75 }),
        false => (samples, Scaling { scale: 1.0, shift: 0.0 }),
    };
    let mut parts = Vec::new();
    for (number, job) in (1_u8..).zip(&shape.jobs) {
        let (nets, len) = job.nets();
        let mut parameters = vec![0.0; len];
        let mut second = vec![0.0; len];
        let bound = (3.0 / nets.layers[0].inputs as f32).sqrt();
        for at in (0..job.models * nets.nets).flat_map(|net| nets.places(net)) {
            parameters[at] = job.stretch * f.values(1, -bound, bound)[0];
            // From zero, Adam turns the rounding of a tiny gradient into a whole step.
            second[at] = f.values(1, 1e-4, 1e-3)[0];
        }
        let decay = 0.003 * f32::from(number);
        let optimizer = Optimizer::new(device, &device.upload(&parameters)?, rule, decay)?;
        optimizer.moments.get(1).map(|moments| device.write(moments, &second)).transpose()?;
        let rates = (0..).map(|step| rule.rate(rate / (f64::from(number) + step as f64), step));
        let rates = device.upload(&Vec::from_iter(rates.take(total.div_ceil(batch))))?;
        let objective = match job.loss {
            Loss::Traced(heads) => {
                Objective::sample_of(f, (shape.program)(heads), job.models, total)
            }
            loss => Objective::sample(f, loss, job.models, total),
        }?;
        let objective =
            if shape.soft { objective.with_probabilities(f, total)? } else { objective };
        let x = f.values(total * nets.input().features(), -1.0, 1.0);
        parts.push((x, nets, rates, objective, optimizer));
    }
    // A model that is scaled to nothing is always near a tie, and has no gradient to lose.
    let movable = |job: usize| shape.jobs[job].stretch >= 1.0;
    for _ in 0..100 {
        let mut jobs = Vec::new();
        for (x, nets, rates, objective, optimizer) in parts.iter().cloned() {
            let (width, byte) = (nets.input().features(), |x: &f32| (128.0 * (x + 1.0)) as u8);
            let inputs = match augmented {
                true => Inputs::upload(device, &Vec::from_iter(x.iter().map(byte)), width)?,
                false => Inputs::upload(device, &x, width)?,
            };
            jobs.push(Job { nets, inputs, rates, objective, optimizer });
        }
        let flops = 2 * total * jobs[0].objective.models() * jobs[0].nets.multiply_adds();
        let op = new(device, &samples, scaling, batch, jobs)?;
        if flops > Cost::MOST_CHECKED_FLOPS {
            return Ok(op);
        }
        let tied = op.rows_near_a_tie(device)?.into_iter().enumerate();
        let tied = Vec::from_iter(tied.filter(|(job, rows)| movable(*job) && !rows.is_empty()));
        if tied.is_empty() {
            return Ok(op);
        }
        for (job, rows) in tied {
            let width = shape.jobs[job].body.input.features();
            for row in rows {
                parts[job].0[row * width..][..width].copy_from_slice(&f.values(width, -1.0, 1.0));
            }
        }
    }
    panic!("a case's weights leave some rows clear of ties")
}
