//! Checks of whole training steps: the autograd against finite differences, a model alone against
//! itself among others, and each reduced precision against f32.

use itertools::Itertools;

use super::fused_checks::wide;
use super::op_checks::Check;
use crate::error::{Result, to_u32};
use crate::nn::autograd::Tape;
use crate::nn::{Architecture, Layer};
use crate::ops::batch::{Inputs, Scaling};
use crate::ops::gemm;
use crate::ops::loss::Loss;
use crate::ops::loss::reference::Reference;
use crate::runtime::{Context, Fixture, Precision, Shape, Verdict, compare, differences, worst};
use crate::train::fused::{Example, SMALL, linear, narrow};
use crate::train::{Rows, Sweep, TrainConfig, Trainer};

pub(super) fn all(context: &Context) -> Vec<Check<'_>> {
    let mut checks = Vec::new();
    let mut gradient = |name: &str, architecture: Architecture, loss: Loss, sizes: [usize; 3]| {
        let run = move || gradient(context, &architecture, loss, sizes);
        checks.push(Check::new(format!("gradient/{name}"), run));
    };
    gradient("lenet", Architecture::lenet(2), Loss::CrossEntropy(2), [1, 1, 2]);
    for loss in Loss::OF_METHODS.iter().copied().chain([Loss::CrossEntropy(3)]) {
        let conv = Layer::conv;
        let [hidden, last] = [5, loss.heads()].map(|outputs| Layer::Linear { outputs });
        let layers =
            [conv(3, 3), Layer::ReluPool, conv(2, 2), Layer::Relu, hidden, Layer::Relu, last];
        let architecture = Architecture::new(Shape::image(2, 9, 8), &layers, 1);
        gradient(&format!("small-conv-{loss}"), architecture, loss, [2, 4, 19]);
    }
    for (name, input) in [("1d", Shape::image(3, 1, 29)), ("2d", Shape::image(2, 16, 17))] {
        let [strided, last] =
            [Layer::Conv { filters: 3, window: 5, stride: 2 }, Layer::Linear { outputs: 3 }];
        let layers = [strided, Layer::ReluPool, Layer::conv(4, 2), Layer::Relu, Layer::Mean, last];
        let architecture = Architecture::new(input, &layers, 1);
        gradient(&format!("strided-{name}"), architecture, Loss::CrossEntropy(3), [1, 2, 5]);
    }
    let sparse = Architecture { sparse: true, ..Architecture::mlp(23, &[7], 3) };
    gradient("sparse", sparse, Loss::CrossEntropy(3), [2, 4, 19]);
    for (name, floats) in [("bytes", false), ("floats", true)] {
        checks.push(Check::new(format!("fused/packing-{name}"), move || packing(context, floats)));
    }
    for precision in Precision::REDUCED.into_iter().filter(|_| context.device.gpu().is_some()) {
        // An op's own cases round nothing.
        let paths = [
            ("fused", learnable(), true),
            ("autograd", learnable(), false),
            ("narrow", narrow::example(Loss::Selective), true),
        ];
        checks.extend(paths.map(|(path, example, fuse)| {
            let name = format!("precision/{path}/{}", precision.name());
            Check::new(name, move || reduced(context, precision, &example, fuse))
        }));
    }
    checks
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
    let [total, width] = [batch.samples.total, architecture.input.features()];
    let inputs = if architecture.sparse {
        f.sparse_inputs(total, width, 9)
    } else {
        f.inputs(total, width, true)
    }?;
    let rows =
        Rows { inputs, scaling: Scaling { scale: 2.0, shift: 0.1 }, listed: batch.samples.clone() };
    let Sweep { net, objective, .. } =
        Sweep::sample(f, architecture, loss, [models, batch.samples.total])?;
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

/// A model ends with the same bits alone as in a sweep so large that it shares its thread block, or
/// on the CPU its vectors.
fn packing(context: &Context, floats: bool) -> Result<Verdict> {
    const WIDTH: usize = 225;
    const ROWS: usize = 67;
    let config = TrainConfig { batch: ROWS, ..SMALL };
    let train = |others: usize| -> Result<Vec<f64>> {
        let f = &mut Fixture::new(&context.device);
        let (inputs, listed) = (f.inputs(ROWS, WIDTH, floats)?, f.samples(1, ROWS, 2)?);
        let rows = Rows { inputs, scaling: Scaling { scale: 0.01, shift: 0.0 }, listed };
        let mut sweep = |loss: Loss, models| {
            Sweep::sample(f, &Architecture::linear(WIDTH, loss.heads()), loss, [models, ROWS])
        };
        let sweeps = [sweep(Loss::OneSided, 1)?, sweep(Loss::Selective, others)?];
        Trainer::new(context, &rows, &[1], config, &sweeps, true)?.epoch()?;
        let first = |sweep: &Sweep| Ok(wide(&sweep.net.read(&context.device)?[0]));
        Ok(sweeps.iter().map(first).collect::<Result<Vec<_>>>()?.concat())
    };
    Ok(compare("weights", &train(150)?, &train(1)?, 0.0))
}

/// Linear sweeps of all losses, whose answer says which half of the row is the brighter.
fn learnable() -> Example {
    const WIDTH: usize = 196;
    let draw = |f: &mut Fixture<'_>| {
        let pixels = f.picks(300 * WIDTH, &[0_u8, 0, 0, 0, 0, 37, 141, 255]);
        let sums =
            pixels.chunks(WIDTH / 2).map(|half| half.iter().map(|&x| u32::from(x)).sum::<u32>());
        let answers = sums.tuples().map(|(left, right)| u8::from(left > right)).collect_vec();
        let scaling = Scaling { scale: 1.0 / 255.0, shift: 0.0 };
        let rows =
            Rows::all(f.device, Inputs::upload(f.device, &pixels, WIDTH)?, scaling, &answers)?;
        Ok((rows.clone(), linear::sweeps(f, &rows)?))
    };
    let config = TrainConfig { halve_every: 2, epochs: 6, decay: 1e-4, ..SMALL };
    Example { name: String::new(), config, draws: 1, draw: Box::new(draw) }
}

/// Holds each model's last loss at a precision to within 2% of its value in f32. `None` if this
/// build, this GPU or a pin leaves either precision without its kernels.
fn reduced(
    context: &Context,
    precision: Precision,
    example: &Example,
    fuse: bool,
) -> Result<Option<Verdict>> {
    let train = |precision: Precision| {
        let (rows, sweeps) = (example.draw)(&mut Fixture::new(&context.device))?;
        let variant = match fuse {
            true => Trainer::fused_op(context, &rows, example.config, &sweeps[0])?.map(|op| op.1),
            false => context.candidates(&gemm::LINEAR[0]).first().copied(),
        };
        if !precision.is_built() || variant.is_none_or(|variant| variant.precision != precision) {
            return Ok(None);
        }
        let seeds = &[1, 2][..rows.listed.groups];
        let mut trainer = Trainer::new(context, &rows, seeds, example.config, &sweeps, fuse)?;
        Result::Ok(trainer.epochs(example.config.epochs)?.pop().map(|last| wide(&last.concat())))
    };
    let [found, full] =
        [precision, Precision::F32].map(|at| context.with_precision(at, || train(at)));
    let Some((found, full)) = found?.zip(full?) else { return Ok(None) };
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
