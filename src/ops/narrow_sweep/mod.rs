//! The fused narrow-LeNet sweep: a whole epoch of forward, loss, backward and update, for the
//! models of several methods and groups at once. Or the forward pass alone, which scores rows.
//!
//! ```text
//! image 3x32x32 -> 5x5 conv, ReLU, 2x2 pool: 3x14x14 -> the same again: 3x5x5
//!               -> linear, ReLU: 15 -> linear: two outputs for each head, whose difference is its logit
//! ```
//!
//! A model is one net, or two that meet in its loss. The tensor variants round the pixels and the
//! weights as they enter the first convolution. Bytes lose nothing by that.

pub mod cases;
mod cpu;
mod cuda;
mod reference;

use super::batch::{Inputs, Samples, Scaling, Scores};
use super::case::Expected;
use super::loss::Objective;
use super::optimizer::{Optimizer, Rate};
use crate::device::simd::Cpu;
use crate::device::{Buffer, Device, Gpu};
use crate::error::Result;
use crate::runtime::{Op, OpInfo, Shape};

const VARIANTS: &[&str] = &["tiled", "tensor-tf32", "tensor-bf16", "tensor-f16", "plain"];
pub static TRAIN: OpInfo = OpInfo { name: "narrow-sweep", cuda: VARIANTS, cases: cases::training };
pub static SCORE: OpInfo = OpInfo { name: "narrow-score", cuda: VARIANTS, cases: cases::scoring };

pub const IMAGE: Shape = Shape::image(3, 32, 32);
/// The inputs of each unit of the first three layers.
const TAPS: usize = 75;
const HIDDEN: usize = 15;
const MOST_HEADS: usize = 3;
/// Of a net with the most heads.
const PARAMETERS: usize = (6 + HIDDEN) * (TAPS + 1) + 2 * MOST_HEADS * (HIDDEN + 1);

/// The nets of one sweep.
#[derive(Clone)]
pub struct Nets {
    pub parameters: Buffer<f32>,
    /// Where each layer's weights, `[net][unit][input]`, and then its biases start.
    pub starts: [usize; 8],
    pub models: usize,
    /// Of each model.
    pub nets: usize,
    /// Of each net.
    pub heads: usize,
}

impl Nets {
    /// Each layer's units, and the inputs of each.
    fn layers(heads: usize) -> [(usize, usize); 4] {
        [(3, TAPS), (3, TAPS), (HIDDEN, TAPS), (2 * heads, HIDDEN)]
    }

    /// Where a net's parameters lie: layer by layer and unit by unit, the weights and then the bias.
    fn places(&self, net: usize) -> impl Iterator<Item = usize> + use<> {
        let (layers, starts) = (Self::layers(self.heads), self.starts);
        layers.into_iter().enumerate().flat_map(move |(layer, (units, inputs))| {
            (net * units..(net + 1) * units).flat_map(move |unit| {
                let weights = starts[2 * layer] + unit * inputs;
                (weights..weights + inputs).chain([starts[2 * layer + 1] + unit])
            })
        })
    }
}

/// One method's models. The optimiser's parameters are the nets'.
#[derive(Clone)]
pub struct Job {
    pub nets: Nets,
    pub objective: Objective,
    pub optimizer: Optimizer,
}

/// Where one model is found.
#[derive(Clone, Copy)]
struct Model {
    sweep: usize,
    index: usize,
    group: usize,
}

enum Task {
    /// With a job for each sweep, and a rate for each step of the epoch.
    Train { jobs: Vec<Job>, batch: usize, rates: Buffer<Rate> },
    /// Of the one sweep.
    Score(Scores),
}

pub struct NarrowSweep {
    inputs: Inputs,
    scaling: Scaling,
    /// Between runs they may be shuffled, but not replaced.
    samples: Samples,
    sweeps: Vec<Nets>,
    /// By group. In a group pairs of nets come first, so that packs have no gaps, and then the
    /// rest by their heads, so that those which a GPU must score ahead share blocks.
    models: Vec<Model>,
    task: Task,
    on_gpu: Option<cuda::Tables>,
}

impl NarrowSweep {
    /// The jobs share an update rule and a decay, and no buffers.
    pub fn train(
        device: &Device,
        images: (&Inputs, Scaling, &Samples),
        batch: usize,
        rates: &Buffer<Rate>,
        jobs: Vec<Job>,
    ) -> Result<Self> {
        let (samples, rule) =
            (images.2, |job: &Job| (job.optimizer.state().count(), job.optimizer.decay));
        assert_eq!(rates.len(), samples.total.div_ceil(batch));
        for job @ Job { nets, objective, optimizer } in &jobs {
            assert!(objective.loss.code().is_some() && objective.suits(samples));
            assert!(objective.models() == nets.models && rule(job) == rule(&jobs[0]));
            assert!(rule(job).0 != 2, "momentum is not fused");
            assert!(objective.loss.heads() == nets.nets * nets.heads);
            assert!(optimizer.parameters.len() == nets.parameters.len());
        }
        let sweeps = jobs.iter().map(|job| job.nets.clone()).collect();
        let (batch, rates) = (batch.min(samples.total), rates.clone());
        Self::new(device, images, sweeps, Task::Train { jobs, batch, rates })
    }

    pub fn score(
        device: &Device,
        images: (&Inputs, Scaling, &Samples),
        nets: Nets,
        scores: &Scores,
    ) -> Result<Self> {
        let shape = (nets.models, nets.nets * nets.heads, images.2.total);
        assert_eq!((scores.models, scores.heads, scores.rows), shape);
        Self::new(device, images, vec![nets], Task::Score(scores.clone()))
    }

    fn new(
        device: &Device,
        (inputs, scaling, samples): (&Inputs, Scaling, &Samples),
        sweeps: Vec<Nets>,
        task: Task,
    ) -> Result<Self> {
        assert!(inputs.width == IMAGE.features() && samples.row_bound <= inputs.rows);
        let mut models = Vec::new();
        for (sweep, nets) in sweeps.iter().enumerate() {
            assert!(nets.nets <= 2 && nets.nets * nets.heads <= MOST_HEADS);
            assert!(nets.models.is_multiple_of(samples.groups));
            assert!(nets.places(nets.models * nets.nets - 1).all(|at| at < nets.parameters.len()));
            let each = nets.models / samples.groups;
            models.extend((0..nets.models).map(|index| Model {
                sweep,
                index,
                group: index / each,
            }));
        }
        let kind = |nets: &Nets| (2 - nets.nets, nets.heads);
        models.sort_by_key(|model| (model.group, kind(&sweeps[model.sweep])));
        let (inputs, samples) = (inputs.clone(), samples.clone());
        let mut op = Self { inputs, scaling, samples, sweeps, models, task, on_gpu: None };
        op.on_gpu = device.gpu().map(|_| cuda::Tables::new(device, &op)).transpose()?;
        Ok(op)
    }

    /// Cuts each group's models into runs of at most `room` nets.
    fn packs(&self, room: usize) -> Vec<&[Model]> {
        let mut packs = Vec::new();
        for mut rest in self.models.chunk_by(|a, b| a.group == b.group) {
            while !rest.is_empty() {
                let mut nets = 0;
                let fits = |model: &&Model| (nets += self.nets_of(model).len(), nets <= room).1;
                let pack;
                (pack, rest) = rest.split_at(rest.iter().take_while(fits).count());
                packs.push(pack);
            }
        }
        packs
    }

    /// A model's nets, by their numbers in its sweep.
    fn nets_of(&self, model: &Model) -> std::ops::Range<usize> {
        let nets = self.sweeps[model.sweep].nets;
        model.index * nets..(model.index + 1) * nets
    }
}

impl Op for NarrowSweep {
    fn info(&self) -> &'static OpInfo {
        if matches!(self.task, Task::Score(_)) { &SCORE } else { &TRAIN }
    }

    fn cpu(&self, cpu: Cpu<'_>) {
        cpu::run(self, cpu);
    }

    fn cuda(&self, gpu: &Gpu, variant: &str) -> Result<()> {
        cuda::run(self, gpu, variant)
    }

    fn fits(&self, gpu: &Gpu, variant: &str) -> bool {
        cuda::block(gpu, variant).is_some()
    }

    fn reference(&self, device: &Device) -> Result<Vec<Expected>> {
        reference::expected(self, device)
    }
}
