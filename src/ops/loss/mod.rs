//! The losses. The op adds a batch's summed loss to each model's total, and writes the derivative
//! of the mean loss by the logits. `table.rs` has the formulas.

mod objective;
pub mod reference;
mod table;
pub mod traced;

pub use objective::Objective;
pub(super) use table::Sides;
pub use table::{Knob, Loss, MOST_HEADS};

use super::batch::Batch;
use crate::ops::abi;
use crate::runtime::prelude::*;

/// A knob as the kernels take it.
pub(super) fn knob([a, b]: Knob) -> Args<abi::loss::Knob> {
    args!(abi::loss::Knob { a, b })
}

pub static CROSS_ENTROPY: OpInfo = OpInfo::new(
    "cross-entropy",
    &[&CudaVariant::new("plain", "cross_entropy", models_to_a_block::<1>)],
    |shapes| cases(shapes, &[1, 2, 11].map(Loss::CrossEntropy)),
);
pub static METHOD_LOSS: OpInfo =
    OpInfo::new("method-loss", VARIANTS, |shapes| cases(shapes, Loss::OF_METHODS));
pub static TRACED_LOSS: OpInfo = OpInfo::new(
    "traced-loss",
    &[&CudaVariant::new("plain", "traced_loss", |op: &LossOp, _| {
        Some(Grid::blocks(op.logits.models, 256))
    })],
    |shapes| cases(shapes, &[1, 11].map(Loss::Traced)),
);
const VARIANTS: Variants = &[
    &CudaVariant::new("vector", "method_loss_vector", models_to_a_block::<4>),
    &CudaVariant::new("plain", "method_loss_plain", models_to_a_block::<1>),
];

fn models_to_a_block<const MODELS: usize>(op: &LossOp, _: &GpuInfo) -> Option<Grid> {
    Some(Grid::blocks(op.logits.models.div_ceil(MODELS), 128))
}

pub struct LossOp {
    objective: Objective,
    batch: Batch,
    logits: Tensor,
    pub grads: Tensor,
    /// `[model][answers, side data][row]`, on the CPU.
    scratch: Buffer<f32>,
}

impl LossOp {
    pub fn new(
        device: &Device,
        objective: &Objective,
        batch: &Batch,
        logits: &Tensor,
    ) -> Result<Self> {
        let models = objective.models();
        let heads = objective.loss.heads();
        assert_eq!(logits.dimensions(), (models, batch.tiles(), Shape::flat(heads)));
        assert!(objective.suits(&batch.samples));
        let read = Vec::from_iter(
            objective.side.iter().chain(&objective.probabilities).chain([&logits.data]),
        );
        assert_disjoint(&[&objective.totals], &read);
        Ok(Self {
            objective: objective.clone(),
            batch: batch.clone(),
            logits: logits.clone(),
            grads: logits.zeros_like(device)?,
            scratch: device.zeros(models * 2 * batch.tiles() * TILE)?,
        })
    }
}

impl TaskKernel for LossOp {
    /// A task is one model.
    #[inline(always)]
    unsafe fn task<S: Simd>(&self, simd: S, model: usize) {
        let rows = self.logits.tiles * TILE;
        let models = self.logits.models;
        let len = rows * self.objective.loss.heads();
        // SAFETY: this model's gradients, scratch and total belong to this task, and no task
        // writes anything else.
        unsafe {
            let samples = self.batch.of_model(model, models);
            let logits = self.logits.data.part(model * len, len);
            let grads = self.grads.data.part_mut(model * len, len);
            let scratch = self.scratch.part_mut(model * 2 * rows, 2 * rows);
            self.objective.add_batch(simd, model, samples, logits, grads, scratch);
        }
    }
}

impl Op for LossOp {
    fn info(&self) -> &'static OpInfo {
        match self.objective.loss {
            Loss::CrossEntropy(_) => &CROSS_ENTROPY,
            Loss::Traced(_) => &TRACED_LOSS,
            _ => &METHOD_LOSS,
        }
    }

    fn work(&self) -> Work {
        Work::over(&self.logits)
    }

    fn cpu(&self, cpu: Cpu<'_>) {
        cpu.launch(self, self.logits.models, self.batch.rows * self.objective.loss.heads() * 100);
    }

    fn cuda(&self, launch: &Launch<'_>) -> Result<()> {
        let Objective { loss, knobs, side, probabilities, traced, totals } = &self.objective;
        if let Some(traced) = traced {
            let args = args!(abi::traced_loss::TracedLossArgs {
                batch: self.batch.args(),
                traced: traced.args(0),
                logits: self.logits,
                dlogits: self.grads,
                totals,
                models: knobs.len(),
                heads: loss.heads(),
                knobs: traced.program.sizes[2],
            });
            // SAFETY: `new` held the logits and the targets to the program, which checks its own indices.
            return unsafe { launch.queue(&args) };
        }
        let args = args!(abi::loss::LossArgs {
            batch: self.batch.args(),
            logits: self.logits,
            knobs: knobs.cast(),
            side: side.as_ref().or(probabilities.as_ref()),
            dlogits: self.grads,
            totals,
            models: knobs.len(),
            heads: loss.heads(),
            kind: loss.code().unwrap_or(0),
        });
        // SAFETY: `new` held the logits, the side data and the answers to the loss and the batch.
        unsafe { launch.queue(&args) }
    }

    fn reference(&self, device: &Device, _: Precision) -> Result<Vec<Expected>> {
        let mut loss = reference::Reference::read(device, &self.objective)?;
        let logits = widen(device, &self.logits.data)?;
        let mut grads = vec![0.0; logits.len()];
        for (model, samples) in self.batch.read(device, self.logits.models)?.iter().enumerate() {
            let places: Vec<_> =
                (0..samples.len()).flat_map(|row| self.logits.row(model, row)).collect();
            let z: Vec<_> = places.iter().map(|&at| logits[at]).collect();
            for (&at, grad) in places.iter().zip(loss.add_batch(model, samples, &z)) {
                grads[at] = grad;
            }
        }
        Ok(vec![
            Expected::new("grads", &self.grads.data, grads, 1e-5),
            Expected::new("totals", &self.objective.totals, loss.totals, 1e-5).in_place(),
        ])
    }
}

fn cases(&Shapes { batch, models, .. }: &Shapes, losses: &[Loss]) -> Vec<Case> {
    let mut cases = Vec::new();
    for &loss in losses {
        for (name, [groups, models, size, rows]) in [
            ("one", [1, 1, 1, 1]),
            ("primes", [2, 10, 41, 37]),
            ("long", [1, 3, 163, 163]),
            ("extreme", [1, 5, 19, 19]),
            ("sweep", [1, 42, 64, 64]),
        ] {
            // The largest of equal logits has no derivative.
            if name == "extreme" && matches!(loss, Loss::Traced(_)) {
                continue;
            }
            let case = Case::new(format!("{loss}-{name}"), move |f| {
                let op = sample(f, loss, [groups, models, size, rows], 4.0)?;
                if name == "extreme" {
                    let logits = &op.logits.data;
                    f.device.write(logits, &f.picks(logits.len(), &[-100.0, 100.0, 0.25]))?;
                }
                Ok(op)
            });
            cases.push(case.tuned(name == "sweep" && loss == Loss::OneSided));
        }
    }
    if let Some(&loss @ Loss::CrossEntropy(_)) = losses.last() {
        cases.push(Case::new("probabilities", move |f| {
            let op = sample(f, loss, [2, 4, 41, 37], 4.0)?;
            LossOp::new(
                f.device,
                &op.objective.with_probabilities(f, 41 + 37)?,
                &op.batch,
                &op.logits,
            )
        }));
    }
    let (name, loss, models) = match losses[0] {
        Loss::CrossEntropy(_) => ("lenet", Loss::CrossEntropy(2), 1),
        Loss::Traced(_) => ("every-operation", Loss::Traced(10), models),
        _ => ("one-sided", Loss::OneSided, models),
    };
    let logits = models * loss.heads();
    let cost = Cost::with_twin(&[batch, logits], 0, batch * (2 * logits + 1));
    let cost = Cost { in_libtorch: !matches!(loss, Loss::Traced(_)), ..cost };
    cases.push(
        Case::new(name, move |f| sample(f, loss, [1, models, batch, batch], 1.0)).benchmark(cost),
    );
    cases
}

/// Makes the op on logits within `bound` of zero.
fn sample(
    f: &mut Fixture<'_>,
    loss: Loss,
    [groups, models, size, rows]: [usize; 4],
    bound: f32,
) -> Result<LossOp> {
    let batch = f.batch(groups, size, rows, to_u32(loss.classes())?)?;
    let objective = Objective::sample(f, loss, models, size + rows)?;
    let logits = Tensor::zeros(f.device, models, batch.tiles(), Shape::flat(loss.heads()))?;
    f.fill(&logits.data, -bound, bound)?;
    f.fill(&objective.totals, 0.0, 1.0)?;
    LossOp::new(f.device, &objective, &batch, &logits)
}
