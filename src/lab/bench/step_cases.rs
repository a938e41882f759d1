//! Whole training steps, ResNet-32's inference, and selection from scores to the chosen candidate.

use super::subject::{Bench, Case, Contender, SCALING, Subject};
use crate::certify::{Scheme, Selector, pairs};
use crate::datasets::mnist::PIXELS;
use crate::error::{Result, to_u32};
use crate::lab::libtorch::Work;
use crate::lab::resnet_checks::{inference, reference_logits};
use crate::nn::{Architecture, Layer, Net, RESNET_CHANNELS};
use crate::ops::batch::{Inputs, Samples, Scaling, Scores};
use crate::ops::loss::reference::Reference;
use crate::ops::loss::{Loss, Objective};
use crate::ops::optimizer::OptimizerKind;
use crate::ops::select::ScoreRule;
use crate::ops::{self, AUTOGRAD_OPS, RESIDUAL_OPS, conv_sweep, mlp_sweep, narrow_sweep};
use crate::papers::mnist::{LOCAL_SCALING, PAPER, standardising};
use crate::papers::{cifar_cloud, cifar_pair, cloud};
use crate::runtime::{Cost, Precision, Shape, Shapes, compare, widen};
use crate::train::{Rows, Scorer, Sweep, TrainConfig, Trainer, UNSCALED};

pub(super) fn all(shapes: &Shapes) -> Vec<Case> {
    let mut cases = vec![
        Case::new("step/linear-sweep", |b| linear(b, b.mnist_rows(false)?, b.shapes.models, true)),
        Case::new("step/linear-sweep-dense", |b| linear(b, b.dense_rows()?, b.shapes.models, true)),
        Case::new("step/lenet", lenet),
        Case::new("step/narrow-sweep", narrow_lenets),
        Case::new("step/mlp-sweep", mlps),
        Case::new("step/conv-sweep", convolutional),
        Case::new("select/bracket", select),
    ];
    for models in (0..).map(|power| 1 << power).take_while(|&models| models <= shapes.most_models) {
        cases.push(Case::new(format!("{SCALING}{models}"), move |b| {
            linear(b, b.mnist_rows(false)?, models, false)
        }));
    }
    cases.push(Case::new("infer/resnet32", infer));
    cases
}

impl Bench<'_> {
    /// One run's rows of real MNIST, for odd against even. A long run repeats images.
    fn mnist_rows(&self, standardised: bool) -> Result<Rows> {
        self.mnist_steps(self.shapes.steps, standardised)
    }

    fn mnist_steps(&self, steps: usize, standardised: bool) -> Result<Rows> {
        let device = &self.context.device;
        let images = &self.mnist()?.train;
        let total = steps * self.shapes.batch;
        let kept = total.min(images.labels.len());
        let listed: Vec<_> = (0..to_u32(kept)?).cycle().take(total).collect();
        let answers: Vec<_> =
            listed.iter().map(|&image| images.labels[image as usize] % 2).collect();
        Ok(Rows {
            inputs: Inputs::upload(device, &images.pixels[..kept * PIXELS], PIXELS)?,
            scaling: if standardised { standardising(&images.pixels) } else { LOCAL_SCALING },
            listed: Samples::listed(device, &listed, &answers)?,
        })
    }

    /// Floats of which none is zero, with about MNIST's length.
    fn dense_rows(&self) -> Result<Rows> {
        let f = &mut self.fixture();
        let total = self.shapes.steps * self.shapes.batch;
        let scaling = Scaling { scale: 0.5, shift: 0.0 };
        let inputs = f.inputs(total, self.shapes.width, true)?;
        Ok(Rows { inputs, scaling, listed: f.samples(1, total, 2)? })
    }
}

/// Each model's mean loss over all rows.
fn losses(bench: &Bench<'_>, rows: &Rows, sweep: &Sweep) -> Result<Vec<f64>> {
    let device = &bench.context.device;
    let scores = Scorer::once(bench.context, rows, &sweep.net)?;
    let reference = Reference::read(device, &sweep.objective)?;
    let samples = rows.listed.read(device)?;
    let of_model = |model| Ok(reference.mean(model, &samples, &scores.by_row(device, model)?));
    (0..scores.models).map(of_model).collect()
}

/// A contender for each path that can run, the default first, all from one start. The first also runs
/// once here, and its start, batches and final losses are kept for libtorch, whose case has this name
/// and these sizes. With no such `baseline`, only the fused path runs.
fn training<'a>(
    bench: &'a Bench<'a>,
    cost: Cost,
    (rows, config): (&Rows, TrainConfig),
    sweep: impl Fn() -> Result<Sweep>,
    mut baseline: Option<(&'static str, &[usize])>,
) -> Result<Subject<'a>> {
    let context = bench.context;
    let device = &bench.context.device;
    let fused: &[bool] = if baseline.is_some() { &[true, false] } else { &[true] };
    let steps = rows.listed.total / bench.shapes.batch;
    let mut subject = Subject { steps, ..Subject::new(cost) };
    // However many runs the timing takes, the rate stays the first.
    let config = TrainConfig { halve_every: usize::MAX, batch: bench.shapes.batch, ..config };
    for &fuse in fused {
        let variant = if fuse { "fused" } else { "autograd" };
        let sweep = sweep()?;
        let ops =
            match fuse.then(|| Trainer::fused_op(context, rows, config, &sweep)).transpose()? {
                Some(Some((info, _))) => vec![info],
                Some(None) => continue,
                None => AUTOGRAD_OPS.into(),
            };
        if let Some(fault) = bench.first_fault(&ops)? {
            subject.refused.push((variant.into(), fault));
            continue;
        }
        let mut trainer =
            Trainer::new(context, rows, &[0], config, std::slice::from_ref(&sweep), fuse)?;
        if let Some((kind, sizes)) = baseline.take().filter(|_| bench.checking) {
            let mut work = Work::new(kind, sizes, &[config.rate, config.decay.into()]);
            let start = sweep.net.read(device)?.concat();
            trainer.epoch()?;
            let order = trainer.order().read(device)?;
            let inputs = rows.inputs.widen(device, rows.scaling)?;
            let x = order.iter().flat_map(|sample| &inputs[sample.row as usize]);
            work.files = vec![
                ("x", x.map(|&x| x as f32).collect()),
                ("answers", order.iter().map(|sample| sample.answer as f32).collect()),
                ("parameters", start),
                ("knobs", device.read(&sweep.objective.knobs)?.concat()),
            ];
            (subject.baseline, subject.result) = (Some(work), losses(bench, rows, &sweep)?);
        }
        let contender = Contender::new(variant, move || trainer.epoch().map(drop));
        subject.enter(Contender { default: subject.contenders.is_empty(), ..contender }, None);
    }
    Ok(subject)
}

/// Models from below and from above in turn, with xi in steps of 1.2.
fn brackets(
    bench: &Bench<'_>,
    architecture: &Architecture,
    models: usize,
    rows: &Rows,
) -> Result<Sweep> {
    let device = &bench.context.device;
    let f = &mut bench.fixture();
    let starts: Vec<_> = (0..models).map(|_| architecture.initial(&mut f.random)).collect();
    let xi = |model: usize| 1.2 * (model / 2 % 21) as f32;
    let knobs: Vec<_> =
        (0..models).map(|m| if m % 2 == 0 { [1.0, xi(m)] } else { [xi(m), 1.0] }).collect();
    let objective = Objective::new(device, Loss::OneSided, &knobs, rows.listed.total)?;
    Ok(Sweep::new(Net::new(device, architecture, &starts)?, objective))
}

/// Bracketing's sweep on images of noise, so that no download is needed. Nothing that is timed on
/// the CPU depends on the pixels. A GPU skips the squares that ReLU cuts, which are few here.
fn narrow_lenets<'a>(bench: &'a Bench<'a>) -> Result<Subject<'a>> {
    let f = &mut bench.fixture();
    let batch = bench.shapes.batch;
    let models = bench.shapes.narrow_models();
    let steps = bench.shapes.steps.div_ceil(10);
    let net = Architecture::narrow_lenet(1, 1);
    let pixels = f.bytes(steps * batch * net.input.features());
    let rows = Rows {
        inputs: Inputs::upload(f.device, &pixels, net.input.features())?,
        scaling: cifar_pair::LOCAL_SCALING,
        listed: f.samples(1, steps * batch, 2)?,
    };
    let config = TrainConfig { augment: false, ..cifar_pair::LOCAL };
    let sweep = || brackets(bench, &net, models, &rows);
    let cost = narrow_sweep::cases::cost(bench.shapes, true);
    training(
        bench,
        cost,
        (&rows, config),
        sweep,
        Some(("step/narrow-sweep", &[steps, batch, models])),
    )
}

/// Bracketing's losses on small MLPs. The rows are random floats, with the parity of two signs to learn.
fn mlps<'a>(bench: &'a Bench<'a>) -> Result<Subject<'a>> {
    let f = &mut bench.fixture();
    let &Shapes { steps, batch, .. } = bench.shapes;
    let models = bench.shapes.mlp_models();
    let widths @ [inputs, first, second, outputs] = mlp_sweep::cases::WIDTHS;
    let net = Architecture::mlp(inputs, &[first, second], outputs);
    let x = f.values(steps * batch * inputs, -1.0, 1.0);
    let answers = Vec::from_iter(x.chunks(inputs).map(|row| u8::from(row[0] * row[1] > 0.0)));
    let rows = Rows::all(f.device, Inputs::upload(f.device, &x, inputs)?, UNSCALED, &answers)?;
    let config = TrainConfig { decay: 1e-4, ..TrainConfig::new(OptimizerKind::Adam, 1e-3, 1, 1) };
    let sizes = [&[steps, batch, models][..], &widths[..3]].concat();
    let sweep = || brackets(bench, &net, models, &rows);
    let cost = mlp_sweep::cases::cost(bench.shapes);
    training(bench, cost, (&rows, config), sweep, Some(("step/mlp-sweep", &sizes)))
}

/// Bracketing's losses on convolutional nets of 1,632 parameters, on MNIST.
fn convolutional<'a>(bench: &'a Bench<'a>) -> Result<Subject<'a>> {
    let (batch, models) = (bench.shapes.batch, bench.shapes.mlp_models());
    let steps = bench.shapes.steps.div_ceil(10);
    let rows = bench.mnist_steps(steps, true)?;
    let (first, conv) = (Layer::Conv { filters: 6, window: 5, stride: 2 }, Layer::conv(8, 3));
    let convs = [first, Layer::Relu, conv, Layer::ReluPool, conv, Layer::Relu];
    let layers = [&convs[..], &Layer::hidden(&[6]), &Layer::differences(1)].concat();
    let net = Architecture::new(Shape::image(1, 28, 28), &layers, 1);
    let config = TrainConfig { decay: 1e-4, ..TrainConfig::new(OptimizerKind::Adam, 1e-3, 1, 1) };
    let sweep = || brackets(bench, &net, models, &rows);
    let cost = conv_sweep::cases::cost(bench.shapes);
    training(
        bench,
        cost,
        (&rows, config),
        sweep,
        Some(("step/conv-sweep", &[steps, batch, models])),
    )
}

/// Bracketing's linear sweep. Without `in_full`, the fused path alone.
fn linear<'a>(
    bench: &'a Bench<'a>,
    rows: Rows,
    models: usize,
    in_full: bool,
) -> Result<Subject<'a>> {
    let &Shapes { steps, batch, .. } = bench.shapes;
    let width = rows.inputs.width;
    let config = PAPER.local.train.for_difference_of_outputs();
    let architecture = Architecture::linear(width, 1);
    let sweep = || brackets(bench, &architecture, models, &rows);
    let baseline = ("step/linear-sweep", &[steps, batch, width, models][..]);
    let flops = batch * models * architecture.training_flops();
    let bytes = batch * rows.inputs.row_bytes() + 8 * models * architecture.parameter_count();
    let cost = Cost::new(&[batch, width, models], flops, bytes);
    training(bench, cost, (&rows, config), sweep, in_full.then_some(baseline))
}

fn lenet<'a>(bench: &'a Bench<'a>) -> Result<Subject<'a>> {
    let rows = bench.mnist_rows(true)?;
    let lenet = Architecture::lenet(2);
    let &Shapes { steps, batch, .. } = bench.shapes;
    // The images; and the weights and both moments, read and written.
    let bytes = batch * PIXELS + 24 * lenet.parameter_count();
    let cost = Cost::new(&[batch], batch * lenet.training_flops(), bytes);
    let sweep = || cloud::untrained(bench.context, &lenet, &rows);
    training(bench, cost, (&rows, PAPER.cloud), sweep, Some(("step/lenet", &[steps, batch])))
}

/// From bytes to logits, with random weights. The first row is held to the f64 reference of the net
/// before folding, in f32 whatever the precision, and libtorch to each logit's mean square.
fn infer<'a>(bench: &'a Bench<'a>) -> Result<Subject<'a>> {
    let context = bench.context;
    let f = &mut bench.fixture();
    let [count, side, blocks] = bench.shapes.resnet;
    let resnet = Architecture::resnet(side, 16, blocks, 10);
    let parameters = resnet.initial(&mut f.random);
    let moments = f.values(resnet.statistic_count() / 2, -0.5, 0.5).into_iter();
    let statistics = Vec::from_iter(moments.flat_map(|mean| [mean, 3.0 + mean]));
    let (folded, weights) = resnet.folded(&parameters, &statistics);
    let pixels = f.picks(count * resnet.input.features(), &Vec::from_iter(0..=u8::MAX));
    let rows = cifar_cloud::rows(context, &pixels, &vec![0; count])?;
    let net = Net::new(f.device, &folded, std::slice::from_ref(&weights))?;
    let bytes = pixels.len() + 4 * weights.len();
    let mut subject =
        Subject::new(Cost::new(&bench.shapes.resnet, count * resnet.forward_flops(), bytes));
    let scorer = Scorer::new(context, &rows, &net, false)?;
    let reference = || reference_logits(context, &rows, &resnet, [&parameters, &statistics], 1);
    let mut fault = bench.first_fault(RESIDUAL_OPS)?;
    if bench.checking && fault.is_none() {
        let expected = reference()?;
        let check = || inference(context, &rows, &net, &expected);
        fault = context.with_precision(Precision::F32, check)?.err();
        scorer.run()?;
        let logits = widen(f.device, &scorer.scores.data)?;
        let mean_square = |logits: &[f64]| logits.iter().map(|z| z * z).sum::<f64>() / count as f64;
        subject.result = logits.chunks(count).map(mean_square).collect();
        let planes = pixels.chunks(side * side).zip(RESNET_CHANNELS.iter().cycle());
        let x = planes.flat_map(|(plane, [mean, deviation])| {
            plane.iter().map(move |&pixel| (f32::from(pixel) / 255.0 - mean) / deviation)
        });
        let work = Work::new("infer/resnet32", &[count, side, blocks, weights.len()], &[]);
        subject.baseline =
            Some(Work { files: vec![("x", x.collect()), ("parameters", weights)], ..work });
    }
    let fused = Scorer::new(context, &rows, &net, true)?;
    let default = !fused.is_fused;
    if fused.is_fused {
        let mut fault = bench.first_fault(&[&ops::resnet::INFO])?;
        if bench.checking && fault.is_none() {
            fused.run()?;
            let found = fused.scores.by_row(f.device, 0)?;
            let expected = reference()?;
            let is_16_bits = [Precision::Bf16, Precision::F16].contains(&context.precision);
            let tolerance = if is_16_bits { 0.03 } else { 1e-5 };
            fault = compare("logits", &found[..expected.len()], &expected, tolerance).err();
        }
        subject.enter(Contender::new("on-chip", move || fused.run()), fault);
    }
    subject.enter(Contender { default, ..Contender::new("folded", move || scorer.run()) }, fault);
    Ok(subject)
}

/// Bracketing's selection at the target 0.98, on scores about as good as the trained models'.
pub(super) fn selection(bench: &Bench<'_>) -> Result<(Selector, Work)> {
    let f = &mut bench.fixture();
    let side = bench.shapes.models.div_ceil(2);
    let mut files = Vec::new();
    let mut scored = |rows: usize, names: [&'static str; 2]| -> Result<(Scores, Samples)> {
        let flips = f.picks(rows, &[0, 1]).into_iter().enumerate();
        let answers = Vec::from_iter(flips.map(|(row, flip)| (row % 2) as u8 ^ flip));
        let difficulty = f.values(rows, -2.0, 2.0);
        let mut logits = f.values(2 * side * rows, -1.0, 1.0);
        for (at, logit) in logits.iter_mut().enumerate() {
            *logit += difficulty[at % rows] + 3.0 * f32::from(answers[at % rows]) - 1.5;
        }
        let scores = Scores { data: f.device.upload(&logits)?, models: 2 * side, heads: 1, rows };
        files.push((names[0], logits));
        files.push((names[1], answers.iter().map(|&answer| answer.into()).collect()));
        Ok((scores, Samples::listed(f.device, &vec![0; rows], &answers)?))
    };
    let (train_rows, rows) = (bench.shapes.rows, bench.shapes.rows / 9);
    let sets = [
        scored(train_rows, ["train-scores", "train-answers"])?,
        scored(rows, ["scores", "answers"])?,
    ];
    let rules = [vec![ScoreRule::FROM_BELOW; side], vec![ScoreRule::FROM_ABOVE; side]].concat();
    let pairs = pairs(Scheme::Brackets, &rules, &vec![true; 2 * side])?;
    let sets = sets.each_ref().map(|(scores, listed)| (scores, listed));
    let selector =
        Selector::new(&bench.context.device, Scheme::Brackets, (&rules, pairs), sets, &[0.98])?;
    let limit = selector.limits[0];
    let sizes = [side, train_rows, rows, limit.indices as usize, limit.wrong as usize];
    Ok((selector, Work { files, ..Work::new("select/bracket", &sizes, &[]) }))
}

fn select<'a>(bench: &'a Bench<'a>) -> Result<Subject<'a>> {
    let context = bench.context;
    let (selector, work) = selection(bench)?;
    let sizes = Vec::from_iter(work.numbers.iter().map(|&size| size as usize));
    let bytes = work.files.iter().map(|(_, values)| 4 * values.len()).sum();
    let mut subject = Subject { baseline: Some(work), ..Subject::new(Cost::new(&sizes, 0, bytes)) };
    let fault = bench.first_fault(&selector.ops().map(|op| op.info()))?;
    if bench.checking && fault.is_none() {
        selector.run(context)?;
        subject.result = vec![selector.choices(&context.device)?[0].validation.local as f64];
    }
    subject.enter(Contender::new("sweep", move || selector.run(context)), fault);
    Ok(subject)
}
