//! Checks of whole training steps: the autograd against finite differences, the fused sweep
//! against the autograd, and each reduced precision against f32.

use super::check::{Check, worst};
use crate::device::Backend;
use crate::error::{Result, to_u32};
use crate::nn::autograd::Tape;
use crate::nn::{Architecture, Net};
use crate::ops::batch::{Inputs, Sample, Samples, Scaling};
use crate::ops::case::{Fixture, Verdict, compare, differences};
use crate::ops::loss::reference::Reference;
use crate::ops::loss::{Loss, Objective};
use crate::ops::optimizer::OptimizerKind;
use crate::ops::{gemm, linear_sweep};
use crate::runtime::{Context, Precision, Shape};
use crate::train::{Rows, Sweep, TrainConfig, Trainer};

pub(super) fn all(context: &Context) -> Vec<Check<'_>> {
    let mut checks = Vec::new();
    let mut gradient = |name: &str, architecture: Architecture, loss: Loss, sizes: [usize; 3]| {
        let run = move || gradient(context, &architecture, loss, sizes).map(Some);
        checks.push(Check { name: format!("gradient/{name}"), run: Box::new(run) });
    };
    gradient("lenet", Architecture::lenet(2), Loss::CrossEntropy(2), [1, 1, 2]);
    for loss in Loss::OF_METHODS.into_iter().chain([Loss::CrossEntropy(3)]) {
        let features =
            Architecture::on(Shape::image(2, 9, 8)).conv(3, 3).relu_pool().conv(2, 2).relu();
        let architecture = features.linear(5).relu().linear(loss.heads());
        gradient(&format!("small-conv-{loss}"), architecture, loss, [2, 4, 19]);
    }
    for (name, rule, floats, width, batch) in [
        ("sgd-bytes", OptimizerKind::Sgd, false, 101, 64),
        ("sgd-floats", OptimizerKind::Sgd, true, 7, 13),
        ("adam-floats", OptimizerKind::Adam, true, 29, 37),
    ] {
        let config = TrainConfig {
            rule,
            rate: 0.02,
            halve_every: 1,
            tenth_after: &[],
            epochs: 2,
            batch,
            decay: 0.01,
            augment: false,
        };
        let run = move || fused(context, config, floats, width).map(Some);
        checks.push(Check { name: format!("fused/{name}"), run: Box::new(run) });
    }
    if let Backend::Cuda(_) = context.device.backend() {
        for precision in [Precision::Tf32, Precision::Bf16, Precision::F16] {
            for (path, fuse) in [("fused", true), ("autograd", false)] {
                let run = Box::new(move || reduced(context, precision, fuse));
                checks.push(Check { name: format!("precision/{path}/{}", precision.name()), run });
            }
        }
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
    Ok(Sweep {
        net: Net::new(f.device, architecture, &starts)?,
        objective: Objective::sample(f, loss, models, rows)?,
    })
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
    let (device, f) = (&context.device, &mut Fixture::new(&context.device));
    let batch = f.batch(groups, count, count, to_u32(loss.classes())?)?;
    let inputs = f.inputs(batch.samples.total, architecture.input.features(), true)?;
    let rows =
        Rows { inputs, scaling: Scaling { scale: 2.0, shift: 0.1 }, listed: batch.samples.clone() };
    let Sweep { net, objective } =
        sample_sweep(f, architecture, loss, models, batch.samples.total)?;
    let gradients = device.upload(&vec![f32::NAN; net.parameters.len()])?;

    let mut tape = Tape::new(device);
    let logits = rows.logits(&mut tape, &batch, &net, Some(&gradients))?;
    tape.minimise(logits, &objective, &batch)?;
    context.compile(tape.ops)?.run()?;

    let (found, parameters) = (net.by_model(&device.read(&gradients)?), net.read(device)?);
    let (reference, x) =
        (Reference::read(device, &objective)?, rows.inputs.widen(device, rows.scaling)?);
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
                let batch = samples.iter().map(|draw| x[draw.row as usize].clone()).collect();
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
        let (f, total) = (&mut Fixture::new(device), 3 * config.batch + 5);
        let scaling = Scaling { scale: if floats { 1.0 } else { 1.0 / 255.0 }, shift: 0.0 };
        let rows = Rows {
            inputs: f.inputs(total, width, floats)?,
            scaling,
            listed: f.samples(2, total, 2)?,
        };
        let mut sweeps = Vec::new();
        for loss in Loss::OF_METHODS {
            sweeps.push(sample_sweep(
                f,
                &Architecture::on(Shape::flat(width)).linear(loss.heads()),
                loss,
                4,
                total,
            )?);
        }
        let mut trainer = Trainer::new(context, &rows, &[1, 2], config, &sweeps, fuse)?;
        assert_eq!(trainer.is_fused(), fuse, "the check must compare the two paths");
        let mut outcome = Vec::new();
        for _ in 0..config.epochs {
            outcome.extend(trainer.epoch()?.iter().map(|losses| wide(losses)));
        }
        for sweep in &sweeps {
            outcome.push(wide(&sweep.net.read(device)?.concat()));
        }
        Ok(outcome)
    };
    let (fused, autograd) = (train(true)?, train(false)?);
    let pairs = fused.iter().zip(&autograd).zip(Loss::OF_METHODS.iter().cycle());
    Ok(worst(
        pairs.map(|((fused, autograd), loss)| compare(&loss.to_string(), fused, autograd, 1e-4)),
    ))
}

/// A short sweep of all losses ends with each model's loss within 2% of what f32 gives.
/// `None` if this build, this card or a pin leaves either precision without its kernels.
fn reduced(context: &Context, precision: Precision, fuse: bool) -> Result<Option<Verdict>> {
    const WIDTH: usize = 196;
    const ROWS: u32 = 300;
    let device = &context.device;
    let op = if fuse { &linear_sweep::INFO } else { &gemm::LINEAR[0] };
    let takes = |precision| {
        let first = context.with_precision(precision, || context.candidates(op)[0]);
        gemm::is_built(precision) && Precision::of_variant(first) == precision
    };
    if !takes(precision) || !takes(Precision::F32) {
        return Ok(None);
    }
    let config = TrainConfig {
        rule: OptimizerKind::Sgd,
        rate: 0.02,
        halve_every: 2,
        tenth_after: &[],
        epochs: 6,
        batch: 64,
        decay: 1e-4,
        augment: false,
    };
    let train = || -> Result<Vec<f64>> {
        let (f, total) = (&mut Fixture::new(device), ROWS as usize);
        // There is something to learn: the answer says which half of the row is the brighter.
        let pixels = f.picks(total * WIDTH, &[0_u8, 0, 0, 0, 0, 37, 141, 255]);
        let sum = |half: &[u8]| half.iter().map(|&pixel| u32::from(pixel)).sum::<u32>();
        let samples = (0..ROWS).zip(pixels.chunks(WIDTH)).map(|(row, pixels)| {
            let (left, right) = pixels.split_at(WIDTH / 2);
            Sample { row, position: row, answer: u32::from(sum(left) > sum(right)), view: 0 }
        });
        let rows = Rows {
            inputs: Inputs::upload(device, &pixels, WIDTH)?,
            scaling: Scaling { scale: 1.0 / 255.0, shift: 0.0 },
            listed: Samples::upload(device, &[samples.collect()])?,
        };
        let sweep = |loss: Loss| {
            let architecture = Architecture::on(Shape::flat(WIDTH)).linear(loss.heads());
            sample_sweep(f, &architecture, loss, 4, total)
        };
        let sweeps = Loss::OF_METHODS.into_iter().map(sweep).collect::<Result<Vec<_>>>()?;
        let mut trainer = Trainer::new(context, &rows, &[1], config, &sweeps, fuse)?;
        assert_eq!(trainer.is_fused(), fuse, "the check must take the path that it names");
        (1..config.epochs).try_for_each(|_| trainer.epoch().map(drop))?;
        Ok(wide(&trainer.epoch()?.concat()))
    };
    let found = context.with_precision(precision, train)?;
    let full = context.with_precision(Precision::F32, train)?;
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
