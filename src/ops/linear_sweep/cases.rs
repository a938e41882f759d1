//! The op's cases.

use super::layout::{Job, LinearSweep};
use crate::ops::loss::{Loss, Objective};
use crate::ops::optimizer::{Optimizer, OptimizerKind};
use crate::runtime::prelude::*;

#[derive(Clone, Copy)]
struct CaseShape {
    groups: usize,
    /// The models of each loss in each group.
    models: usize,
    width: usize,
    floats: bool,
    batch: usize,
    total: usize,
    rule: OptimizerKind,
    losses: &'static [Loss],
}

const MNIST: CaseShape = CaseShape {
    groups: 1,
    models: 1,
    width: Shapes::MNIST,
    floats: false,
    batch: 64,
    total: 150,
    rule: OptimizerKind::Sgd,
    losses: Loss::OF_METHODS,
};

pub(super) fn all(shapes: &Shapes) -> Vec<Case> {
    let floats = CaseShape { floats: true, ..MNIST };
    let adam = CaseShape { rule: OptimizerKind::Adam, ..MNIST };
    let one_sided = CaseShape { losses: &[Loss::OneSided], ..MNIST };
    let by_class = CaseShape { losses: &[Loss::OneClass, Loss::Bounded], ..MNIST };
    let selective = CaseShape { losses: &[Loss::Selective], ..MNIST };
    let floats_adam = CaseShape { floats: true, ..adam };
    let sized = |base, [models, width, batch, total]: [usize; 4]| CaseShape {
        models,
        width,
        batch,
        total,
        ..base
    };
    let case = |name: &str, base, sizes| {
        let shape = sized(base, sizes);
        Case::new(name, move |f| build_case(f, shape, BRISK))
    };
    let extremes =
        |name: &str, shape| Case::new(name, move |f| build_extremes(f, shape)).only_f32();
    // The fused kernel alone. `step/linear-sweep` is the one to hold against libtorch.
    let &Shapes { batch, models, .. } = shapes;
    let steps = shapes.steps.min(10);
    let inputs = steps * batch * MNIST.width;
    let bytes = inputs + 8 * models * (MNIST.width + 1);
    let cost = Cost::new(&[steps, batch, MNIST.width, models], 4 * inputs * models, bytes);
    // The sizes are the models, the width, the batch and the rows.
    vec![
        case("one", MNIST, [1, 1, 1, 1]),
        case("batch-1", floats, [1, 5, 1, 7]),
        case("primes", CaseShape { groups: 2, ..MNIST }, [3, 67, 13, 43]),
        case("floats-adam", floats_adam, [1, 37, 31, 83]),
        case("bytes-adam", adam, [2, 131, 17, 41]),
        case("batch-of-three-chunks", MNIST, [1, 19, 149, 367]),
        case("batch-over-the-rows", MNIST, [1, 3, 100, 11]),
        case("widest-staged", MNIST, [1, 896, 5, 11]),
        case("too-wide", MNIST, [1, 897, 3, 5]),
        case("wide-floats", floats, [1, 601, 7, 17]),
        case("large-shared", one_sided, [1, MNIST.width, 128, 129]),
        case("many-models", MNIST, [23, 11, 16, 37]),
        case("more-models-than-multiprocessors", adam, [57, 3, 5, 7]),
        case("eight-slots-in-chunks", selective, [177, 2, 67, 71]),
        case("floats-in-chunks", floats, [1, 211, 67, 139]),
        case("two-blocks", adam, [1, 257, 70, 150]),
        case("eight-blocks", by_class, [1, 1025, 9, 20]),
        case("colour-images", adam, [1, 3072, 6, 13]),
        case("embeddings", floats, [1, 1541, 66, 70]),
        case("widest-cluster", floats_adam, [1, 4096, 2, 5]),
        case("too-wide-for-a-cluster", CaseShape { floats: true, ..one_sided }, [1, 4097, 2, 3]),
        case("classes", by_class, [4, 9, 64, 70]),
        extremes("extreme-bytes", sized(MNIST, [4, 71, 29, 29])),
        extremes("extreme-floats", sized(floats, [4, 7, 29, 29])),
        case("mnist", MNIST, [1, MNIST.width, 64, 150]),
        case("bracketing", one_sided, [42, MNIST.width, 64, 256]).tuned(true),
        Case::new("ten-steps", move |f| {
            build_case(f, CaseShape { models, batch, total: steps * batch, ..one_sided }, GENTLE)
        })
        .benchmark(cost),
    ]
}

/// How far a case's weights start from zero, and how fast they move.
#[derive(Clone, Copy)]
struct Pace {
    bound: f32,
    decay: f32,
    rate: fn(u64) -> f64,
}

/// A check needs each step to show, where a benchmark runs many thousands.
const BRISK: Pace = Pace { bound: 0.2, decay: 0.1, rate: |step| 0.05 / (1.0 + step as f64) };
const GENTLE: Pace = Pace { bound: 0.05, decay: 1e-5, rate: |_| 1e-3 };

pub(super) fn replica(op: &LinearSweep) -> Replica {
    let (groups, width, floats, batch) =
        (op.samples.groups, op.inputs.width, op.inputs.floats, op.batch);
    let rule = op.jobs[0].optimizer.kind;
    let jobs = Vec::from_iter(
        op.jobs.iter().map(|job| (job.objective.loss, job.objective.models() / groups)),
    );
    let heads: usize = op.models.iter().map(|model| model.heads).sum();
    let case = |total: usize, pace| {
        let (shape, jobs) =
            (CaseShape { groups, width, floats, batch, total, rule, ..MNIST }, jobs.clone());
        let kind = if floats { "floats" } else { "bytes" };
        let name = format!(
            "{}-models-{heads}-heads-{total}x{width}-{kind}-batch-{batch}-{rule:?}",
            op.models.len()
        );
        Case::new(name.to_lowercase(), move |f| build_jobs(f, shape, &jobs, pace))
    };
    // A brisker step would throw a wide model so far that its rounding showed in the next.
    let careful = Pace { bound: 0.05, rate: |_| 0.01, ..BRISK };
    // A cluster has two sets of buffers and barriers, whose phases repeat after four chunks of rows.
    let full_batches = 4_usize.div_ceil(batch.div_ceil(64));
    let checked = case(full_batches * batch + batch.min(3), careful)
        .checked_within(4 * heads * width * batch * full_batches);
    Replica { checked, timed: case(op.samples.total.min(16 * batch), GENTLE) }
}

fn build_case(f: &mut Fixture<'_>, shape: CaseShape, pace: Pace) -> Result<LinearSweep> {
    let losses = Vec::from_iter(shape.losses.iter().map(|&loss| (loss, shape.models)));
    build_jobs(f, shape, &losses, pace)
}

/// Each job has a loss, and so many models in each group.
fn build_jobs(
    f: &mut Fixture<'_>,
    shape: CaseShape,
    losses: &[(Loss, usize)],
    pace: Pace,
) -> Result<LinearSweep> {
    let CaseShape { groups, width, floats, batch, total, rule, .. } = shape;
    let classes = losses.iter().map(|job| job.0.classes() as u32).min().unwrap_or(2);
    let inputs = f.inputs(total, width, floats)?;
    let samples = f.samples(groups, total, classes)?;
    let mut jobs = Vec::new();
    for &(loss, models) in losses {
        let heads = groups * models * loss.heads();
        let parameters =
            f.uniform((heads * (width + 1)).next_multiple_of(TILE), -pace.bound, pace.bound)?;
        let optimizer = Optimizer::new(f.device, &parameters, rule, pace.decay)?;
        if let Some(second) = optimizer.moments.get(1) {
            // From zero, Adam turns the rounding of a tiny gradient into a whole step.
            f.fill(second, 1e-4, 1e-3)?;
        }
        let objective = Objective::sample(f, loss, groups * models, total)?;
        jobs.push(Job { objective, optimizer, bias_start: heads * width });
    }
    let rates = (0..).map(|step| rule.rate((pace.rate)(step), step));
    let rates = f.device.upload(&Vec::from_iter(rates.take(total.div_ceil(batch))))?;
    let scale = if floats { 0.5 } else { 1.0 / 255.0 };
    LinearSweep::new(f.device, (&inputs, scale), &samples, batch, &rates, jobs)
}

/// One step of jobs whose weights or gradients are zero, tiny, huge or NaN, beside ordinary ones.
/// There are enough models that the variants which can will put several in a thread block.
fn build_extremes(f: &mut Fixture<'_>, shape: CaseShape) -> Result<LinearSweep> {
    let mut jobs = Vec::new();
    for (weights, gradients) in [
        (0.0, 1.0),
        (1e-20, 1.0),
        (f32::NAN, 1.0),
        (1.0, 1.0),
        (1e20, 1.0),
        (0.0, 0.0),
        (0.0, 1e-20),
        (0.0, 1e20),
    ] {
        // The one-sided loss is in proportion to its knob.
        let losses = if gradients == 1.0 { shape.losses } else { &[Loss::OneSided] };
        let scaled = build_case(f, CaseShape { losses, ..shape }, BRISK)?.jobs;
        for Job { objective, optimizer, .. } in &scaled {
            for (buffer, by) in
                [(&optimizer.parameters, weights), (&objective.knobs.cast(), gradients)]
            {
                let values = f.device.read(buffer)?.into_iter().map(|value: f32| value * by);
                f.device.write(buffer, &Vec::from_iter(values))?;
            }
        }
        jobs.extend(scaled);
    }
    jobs.extend(build_case(f, shape, BRISK)?.jobs);
    let LinearSweep { inputs, scale, samples, batch, rates, .. } = build_case(f, shape, BRISK)?;
    LinearSweep::new(f.device, (&inputs, scale), &samples, batch, &rates, jobs)
}
