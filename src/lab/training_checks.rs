//! Checks of whole training steps: the autograd against finite differences, the fused sweep
//! against the autograd, and each reduced precision against f32.

use itertools::{Itertools, iproduct};

use super::op_checks::Check;
use crate::error::{Result, to_u32};
use crate::nn::autograd::Tape;
use crate::nn::{Architecture, Layer, Net};
use crate::ops::batch::{Inputs, Samples, Scaling};
use crate::ops::loss::reference::Reference;
use crate::ops::loss::{Loss, Objective};
use crate::ops::optimizer::OptimizerKind;
use crate::ops::{gemm, linear_sweep};
use crate::runtime::{
    Context, Fixture, OpInfo, Precision, Shape, Verdict, compare, differences, worst,
};
use crate::train::{Rows, Sweep, TrainConfig, Trainer};

/// What the checks train with, but for the settings that each has of its own.
pub(super) const CONFIG: TrainConfig =
    TrainConfig { decay: 0.01, ..TrainConfig::new(OptimizerKind::Sgd, 0.02, 2, 1) };

pub(super) fn all(context: &Context) -> Vec<Check<'_>> {
    let mut checks = Vec::new();
    let mut gradient = |name: &str, architecture: Architecture, loss: Loss, sizes: [usize; 3]| {
        let run = move || gradient(context, &architecture, loss, sizes);
        checks.push(Check::new(format!("gradient/{name}"), run));
    };
    gradient("lenet", Architecture::lenet(2), Loss::CrossEntropy(2), [1, 1, 2]);
    for loss in Loss::OF_METHODS.iter().copied().chain([Loss::CrossEntropy(3)]) {
        let conv = |filters, window| Layer::Conv { filters, window };
        let [hidden, last] = [5, loss.heads()].map(|outputs| Layer::Linear { outputs });
        let layers =
            [conv(3, 3), Layer::ReluPool, conv(2, 2), Layer::Relu, hidden, Layer::Relu, last];
        let architecture = Architecture::new(Shape::image(2, 9, 8), &layers, 1);
        gradient(&format!("small-conv-{loss}"), architecture, loss, [2, 4, 19]);
    }
    for (name, rule, floats, width, batch) in [
        ("sgd-bytes", OptimizerKind::Sgd, false, 101, 64),
        ("sgd-floats", OptimizerKind::Sgd, true, 7, 13),
        ("adam-floats", OptimizerKind::Adam, true, 29, 37),
    ] {
        let run =
            move || fused(context, TrainConfig { optimizer: rule, batch, ..CONFIG }, floats, width);
        checks.push(Check::new(format!("fused/{name}"), run));
    }
    for (name, floats) in [("bytes", false), ("floats", true)] {
        checks.push(Check::new(format!("fused/packing-{name}"), move || packing(context, floats)));
    }
    let reduced_paths = iproduct!(Precision::REDUCED, [("fused", true), ("autograd", false)]);
    for (precision, (path, fuse)) in reduced_paths.filter(|_| context.device.gpu().is_some()) {
        let name = format!("precision/{path}/{}", precision.name());
        checks.push(Check::new(name, move || reduced(context, precision, fuse)));
    }
    checks
}

pub(super) fn sample_sweep(
    f: &mut Fixture<'_>,
    architecture: &Architecture,
    loss: Loss,
    models: usize,
    rows: usize,
) -> Result<Sweep> {
    let starts: Vec<_> =
        (0..models * architecture.nets).map(|_| architecture.initial(&mut f.random)).collect();
    let net = Net::new(f.device, architecture, &starts)?;
    Ok(Sweep::new(net, Objective::sample(f, loss, models, rows)?))
}

/// Four linear models for each loss.
fn linear_sweeps(f: &mut Fixture<'_>, rows: &Rows) -> Result<Vec<Sweep>> {
    let sweep = |&loss: &Loss| {
        let architecture = Architecture::linear(rows.inputs.width, loss.heads());
        sample_sweep(f, &architecture, loss, 4, rows.listed.total)
    };
    Loss::OF_METHODS.iter().map(sweep).collect()
}

pub(super) fn wide(values: &[f32]) -> Vec<f64> {
    values.iter().map(|&value| value.into()).collect()
}

/// Differences need two f64 forward passes for each parameter, so of a large tensor they take a
/// spread of this many.
const PROBES: usize = 60;

pub(super) fn gradient(
    context: &Context,
    architecture: &Architecture,
    loss: Loss,
    [groups, models, count]: [usize; 3],
) -> Result<Verdict> {
    let device = &context.device;
    let f = &mut Fixture::new(&context.device);
    let batch = f.batch(groups, count, count, to_u32(loss.classes())?)?;
    let inputs = f.inputs(batch.samples.total, architecture.input.features(), true)?;
    let rows =
        Rows { inputs, scaling: Scaling { scale: 2.0, shift: 0.1 }, listed: batch.samples.clone() };
    let Sweep { net, objective, .. } =
        sample_sweep(f, architecture, loss, models, batch.samples.total)?;
    let gradients = device.upload(&vec![f32::NAN; net.parameters.len()])?;

    let mut tape = Tape::new(device);
    let logits = rows.logits(&mut tape, &batch, &net, Some(&gradients))?;
    tape.minimise(logits, &objective, &batch)?;
    context.compile(tape.ops)?.run()?;

    let found = net.by_model(&device.read(&gradients)?);
    let parameters = net.read(device)?;
    let reference = Reference::read(device, &objective)?;
    let x = rows.inputs.widen(device, rows.scaling)?;
    let mut verdicts = Vec::new();
    for (model, samples) in batch.read(device, models)?.iter().enumerate() {
        let mut start = 0;
        for (tensor, len) in architecture.tensor_lengths().filter(|&len| len > 0).enumerate() {
            let probes: Vec<_> = (start..start + len).step_by(len.div_ceil(PROBES)).collect();
            let at_probes =
                |values: &[f32]| Vec::from_iter(probes.iter().map(|&at| f64::from(values[at])));
            let expected = differences(&at_probes(&parameters[model]), |moved| {
                let mut all = wide(&parameters[model]);
                probes.iter().zip(moved).for_each(|(&at, &value)| all[at] = value);
                let batch = samples.iter().map(|sample| x[sample.row as usize].clone()).collect();
                reference.mean(model, samples, &architecture.reference(&all, None, batch).concat())
            });
            let name = format!("model {model}, tensor {tensor}: probe");
            verdicts.push(compare(&name, &at_probes(&found[model]), &expected, 2e-4));
            start += len;
        }
    }
    Ok(worst(verdicts))
}

/// All losses in one launch, for two groups, with a last batch that is not full.
fn fused(context: &Context, config: TrainConfig, floats: bool, width: usize) -> Result<Verdict> {
    let device = &context.device;
    let train = |fuse: bool| -> Result<Vec<Vec<f64>>> {
        let f = &mut Fixture::new(device);
        let total = 3 * config.batch + 5;
        let scaling = Scaling { scale: if floats { 1.0 } else { 1.0 / 255.0 }, shift: 0.0 };
        let inputs = f.inputs(total, width, floats)?;
        let rows = Rows { inputs, scaling, listed: f.samples(2, total, 2)? };
        let sweeps = linear_sweeps(f, &rows)?;
        let mut trainer = Trainer::new(context, &rows, &[1, 2], config, &sweeps, fuse)?;
        assert_eq!(trainer.is_fused(), fuse, "the check must compare the two paths");
        let mut outcome = Vec::new();
        // One path queues its epochs together, and the other waits for each.
        let together = if fuse { config.epochs } else { 1 };
        while trainer.epochs_done() < config.epochs {
            outcome.extend(trainer.epochs(together)?.iter().flatten().map(|losses| wide(losses)));
        }
        for sweep in &sweeps {
            outcome.push(wide(&sweep.net.read(device)?.concat()));
        }
        Ok(outcome)
    };
    let (fused, autograd) = (train(true)?, train(false)?);
    let pairs = fused.iter().zip(&autograd).zip(Loss::OF_METHODS.iter().cycle());
    Ok(worst(pairs.map(|((one, other), loss)| compare(&loss.to_string(), one, other, 1e-4))))
}

/// A model ends with the same bits alone as in a sweep so large that it shares its thread block, or
/// on the CPU its vectors.
fn packing(context: &Context, floats: bool) -> Result<Verdict> {
    const WIDTH: usize = 225;
    const ROWS: usize = 67;
    let config = TrainConfig { epochs: 1, batch: ROWS, ..CONFIG };
    let train = |others: usize| -> Result<Vec<f64>> {
        let f = &mut Fixture::new(&context.device);
        let scaling = Scaling { scale: 0.01, shift: 0.0 };
        let rows = Rows {
            inputs: f.inputs(ROWS, WIDTH, floats)?,
            scaling,
            listed: f.samples(1, ROWS, 2)?,
        };
        let mut sweep = |loss: Loss, models| {
            sample_sweep(f, &Architecture::linear(WIDTH, loss.heads()), loss, models, ROWS)
        };
        let sweeps = [sweep(Loss::OneSided, 1)?, sweep(Loss::Selective, others)?];
        Trainer::new(context, &rows, &[1], config, &sweeps, true)?.epoch()?;
        let first = |sweep: &Sweep| Ok(wide(&sweep.net.read(&context.device)?[0]));
        Ok(sweeps.iter().map(first).collect::<Result<Vec<_>>>()?.concat())
    };
    Ok(compare("weights", &train(150)?, &train(1)?, 0.0))
}

/// A short sweep of all losses ends with each model's loss within 2% of what f32 gives.
fn reduced(context: &Context, precision: Precision, fuse: bool) -> Result<Option<Verdict>> {
    const WIDTH: usize = 196;
    const ROWS: u32 = 300;
    let config = TrainConfig { halve_every: 2, epochs: 6, decay: 1e-4, ..CONFIG };
    let op = if fuse { &linear_sweep::INFO } else { &gemm::LINEAR[0] };
    let takes = |precision| prefers(context, op, precision);
    against_f32(context, precision, takes, || {
        let f = &mut Fixture::new(&context.device);
        // There is something to learn: the answer says which half of the row is the brighter.
        let pixels = f.picks(ROWS as usize * WIDTH, &[0_u8, 0, 0, 0, 0, 37, 141, 255]);
        let sums =
            pixels.chunks(WIDTH / 2).map(|half| half.iter().map(|&x| u32::from(x)).sum::<u32>());
        let answers = sums.tuples().map(|(left, right)| u8::from(left > right)).collect_vec();
        let rows = Rows {
            inputs: Inputs::upload(f.device, &pixels, WIDTH)?,
            scaling: Scaling { scale: 1.0 / 255.0, shift: 0.0 },
            listed: Samples::listed(f.device, &Vec::from_iter(0..ROWS), &answers)?,
        };
        let mut trainer =
            Trainer::new(context, &rows, &[1], config, &linear_sweeps(f, &rows)?, fuse)?;
        assert_eq!(trainer.is_fused(), fuse, "the check must take the path that it names");
        (1..config.epochs).try_for_each(|_| trainer.epoch().map(drop))?;
        Ok(wide(&trainer.epoch()?.concat()))
    })
}

fn prefers(context: &Context, op: &OpInfo, precision: Precision) -> bool {
    precision.is_built()
        && context.candidates(op).first().is_some_and(|first| first.precision == precision)
}

/// Holds each of the losses that `train` gives at a precision to within 2% of its value in f32.
/// `None` if `takes` says that this build, this GPU or a pin leaves either precision without its
/// kernels.
pub(super) fn against_f32(
    context: &Context,
    precision: Precision,
    takes: impl Fn(Precision) -> bool,
    train: impl Fn() -> Result<Vec<f64>>,
) -> Result<Option<Verdict>> {
    if ![precision, Precision::F32].iter().all(|&at| context.with_precision(at, || takes(at))) {
        return Ok(None);
    }
    let found = context.with_precision(precision, &train)?;
    let full = context.with_precision(Precision::F32, &train)?;
    if found == full {
        return Ok(Some(Err("the losses have f32's bits, so nothing was rounded".into())));
    }
    // Each alone, so that a small loss is not measured against the large ones. For one element,
    // `compare` divides by twice its size.
    let verdicts = found.iter().zip(&full).enumerate().map(|(model, (&found, &full))| {
        compare(&format!("model {model}: loss"), &[found], &[full], 0.01).map(|error| 2.0 * error)
    });
    Ok(Some(worst(verdicts)))
}
