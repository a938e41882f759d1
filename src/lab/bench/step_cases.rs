//! Whole training steps, and selection from scores to the chosen candidate.

use rand::RngExt;

use super::{Bench, Case, Contender, SCALING, Shapes, Subject};
use crate::bracketing::select::{Family, Selector, pairs};
use crate::data::mnist::PIXELS;
use crate::error::{Result, to_u32};
use crate::experiments::mnist::{LOCAL_SCALING, PAPER, standardising};
use crate::experiments::{cifar_pair, cloud};
use crate::lab::libtorch::Work;
use crate::nn::{Architecture, Net};
use crate::ops::batch::{Inputs, Samples, Scaling, Scores};
use crate::ops::case::{Fixture, widen};
use crate::ops::loss::reference::Reference;
use crate::ops::loss::{Loss, Objective};
use crate::ops::select::Reading;
use crate::ops::{AUTOGRAD_OPS, linear_sweep, narrow_sweep};
use crate::runtime::{OpInfo, Shape};
use crate::train::{Rows, Scorer, Sweep, TrainConfig, Trainer};

pub(super) fn all(shapes: &Shapes) -> Vec<Case> {
    let mut cases = vec![
        Case::new("step/linear-sweep", |b| linear(b, b.mnist_rows(false)?, b.shapes.models, true)),
        Case::new("step/linear-sweep-dense", |b| linear(b, b.dense_rows()?, b.shapes.models, true)),
        Case::new("step/lenet", lenet),
        Case::new("step/narrow-sweep", narrow_lenets),
        Case::new("select/bracket", select),
    ];
    for models in (0..).map(|power| 1 << power).take_while(|&models| models <= shapes.most_models) {
        cases.push(Case::new(format!("{SCALING}{models}"), move |b| {
            linear(b, b.mnist_rows(false)?, models, false)
        }));
    }
    cases
}

impl Bench<'_> {
    /// One run's rows of real MNIST, for odd against even. A long run repeats images.
    fn mnist_rows(&self, standardised: bool) -> Result<Rows> {
        let (device, images, total) =
            (&self.context.device, &self.mnist()?.train, self.shapes.steps * self.shapes.batch);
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
        let (f, total) =
            (&mut Fixture::new(&self.context.device), self.shapes.steps * self.shapes.batch);
        let scaling = Scaling { scale: 0.5, shift: 0.0 };
        Ok(Rows {
            inputs: f.inputs(total, self.shapes.width, true)?,
            scaling,
            listed: f.samples(1, total, 2)?,
        })
    }

    /// How the preferred variant of one of these ops fails, if one does.
    pub(super) fn first_fault(&self, ops: &[&'static OpInfo]) -> Result<Option<String>> {
        for &info in ops {
            for variant in self.context.candidates(info).into_iter().take(1) {
                if let Some(fault) = self.fault(info, variant)? {
                    return Ok(Some(fault));
                }
            }
        }
        Ok(None)
    }
}

/// Each model's mean loss over all rows.
fn losses(bench: &Bench<'_>, rows: &Rows, sweep: &Sweep) -> Result<Vec<f64>> {
    let (device, scores) = (&bench.context.device, Scorer::once(bench.context, rows, &sweep.net)?);
    let (reference, samples) =
        (Reference::read(device, &sweep.objective)?, rows.listed.read(device)?);
    let of_model = |model| {
        let by_head = widen(device, &scores.of_model(model))?;
        let by_row = (0..by_head.len())
            .map(|at| by_head[at % scores.heads * scores.rows + at / scores.heads]);
        Ok(reference.mean(model, &samples, &by_row.collect::<Vec<_>>()))
    };
    (0..scores.models).map(of_model).collect()
}

/// A contender for each path, the default first, all from one start. With `baseline`, the first also runs once here,
/// and its start, batches and final losses are kept for libtorch.
fn training<'a>(
    bench: &'a Bench<'a>,
    (rows, config): (&Rows, TrainConfig),
    sweep: impl Fn() -> Result<Sweep>,
    fused: &[bool],
    mut baseline: Option<Work>,
) -> Result<Subject<'a>> {
    let (context, device) = (bench.context, &bench.context.device);
    let steps = rows.listed.total / bench.shapes.batch;
    let mut subject = Subject { steps, whole: true, ..Subject::default() };
    // However many runs the timing takes, the rate stays the first.
    let config = TrainConfig { halve_every: usize::MAX, batch: bench.shapes.batch, ..config };
    for &fuse in fused {
        let variant = if fuse { "fused" } else { "autograd" }.to_owned();
        let sweep = sweep()?;
        let kernel = [if sweep.net.as_narrow().is_some() {
            &narrow_sweep::TRAIN
        } else {
            &linear_sweep::INFO
        }];
        if let Some(fault) = bench.first_fault(if fuse { &kernel } else { AUTOGRAD_OPS })? {
            subject.refused.push((variant, fault));
            continue;
        }
        let mut trainer =
            Trainer::new(context, rows, &[0], config, std::slice::from_ref(&sweep), fuse)?;
        if let Some(mut work) = baseline.take().filter(|_| bench.checking) {
            let start = sweep.net.read(device)?.concat();
            trainer.epoch()?;
            let (order, inputs) =
                (trainer.order().read(device)?, rows.inputs.widen(device, rows.scaling)?);
            work.files = vec![
                (
                    "x",
                    order
                        .iter()
                        .flat_map(|draw| &inputs[draw.row as usize])
                        .map(|&x| x as f32)
                        .collect(),
                ),
                ("answers", order.iter().map(|draw| draw.answer as f32).collect()),
                ("parameters", start),
                ("knobs", device.read(&sweep.objective.knobs)?.concat()),
            ];
            (subject.baseline, subject.result) = (Some(work), losses(bench, rows, &sweep)?);
        }
        subject.contenders.push(Contender {
            variant,
            default: fuse == fused[0],
            run: Box::new(move || trainer.epoch().map(drop)),
        });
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
    let (device, f) = (&bench.context.device, &mut bench.fixture());
    let starts: Vec<_> = (0..models).map(|_| architecture.initial(&mut f.random)).collect();
    let xi = |model: usize| 1.2 * (model / 2 % 21) as f32;
    let knobs: Vec<_> =
        (0..models).map(|m| if m % 2 == 0 { [1.0, xi(m)] } else { [xi(m), 1.0] }).collect();
    let objective = Objective::new(device, Loss::OneSided, &knobs, rows.listed.total)?;
    Ok(Sweep { net: Net::new(device, architecture, &starts)?, objective })
}

/// Bracketing's sweep on images of noise, so that no download is needed. Nothing that is timed on
/// the CPU depends on the pixels. A GPU skips the squares that ReLU cuts, which are few here.
fn narrow_lenets<'a>(bench: &'a Bench<'a>) -> Result<Subject<'a>> {
    let (f, batch, models) =
        (&mut bench.fixture(), bench.shapes.batch, bench.shapes.narrow_models());
    let (steps, net) = (bench.shapes.steps.div_ceil(10), Architecture::narrow_lenet(1, 1));
    let mut pixels = vec![0_u8; steps * batch * net.input.features()];
    f.random.fill(&mut pixels[..]);
    let rows = Rows {
        inputs: Inputs::upload(f.device, &pixels, net.input.features())?,
        scaling: cifar_pair::LOCAL_SCALING,
        listed: f.samples(1, steps * batch, 2)?,
    };
    let config = TrainConfig { augment: false, ..cifar_pair::PAPER.local };
    let numbers = vec![steps as f64, batch as f64, models as f64, config.rate, config.decay.into()];
    let work = Work { kind: "step/narrow-sweep", numbers, files: Vec::new() };
    let sweep = || brackets(bench, &net, models, &rows);
    Ok(Subject {
        shape: format!("{batch}x{models}"),
        flops: (batch * models * net.training_flops()) as u64,
        bytes: (batch * net.input.features() + 24 * models * net.parameter_count()) as u64,
        ..training(bench, (&rows, config), sweep, &[true, false], Some(work))?
    })
}

/// Bracketing's linear sweep. Without `in_full`, the fused path alone.
fn linear<'a>(
    bench: &'a Bench<'a>,
    rows: Rows,
    models: usize,
    in_full: bool,
) -> Result<Subject<'a>> {
    let (&Shapes { steps, batch, .. }, width) = (bench.shapes, rows.inputs.width);
    let config = PAPER.local.for_difference_of_outputs();
    let architecture = Architecture::on(Shape::flat(width)).linear(1);
    let sweep = || brackets(bench, &architecture, models, &rows);
    let numbers = [steps, batch, width, models]
        .map(|n| n as f64)
        .into_iter()
        .chain([config.rate, config.decay.into()]);
    let work = in_full.then(|| Work {
        kind: "step/linear-sweep",
        numbers: numbers.collect(),
        files: Vec::new(),
    });
    Ok(Subject {
        shape: format!("{batch}x{width}x{models}"),
        flops: 4 * (batch * width * models) as u64,
        bytes: (batch * rows.inputs.row_bytes() + 8 * models * (width + 1)) as u64,
        ..training(
            bench,
            (&rows, config),
            sweep,
            if in_full { &[true, false] } else { &[true] },
            work,
        )?
    })
}

fn lenet<'a>(bench: &'a Bench<'a>) -> Result<Subject<'a>> {
    let (rows, config, lenet) = (bench.mnist_rows(true)?, PAPER.cloud, Architecture::lenet(2));
    let &Shapes { steps, batch, .. } = bench.shapes;
    let numbers = vec![steps as f64, batch as f64, config.rate, config.decay.into()];
    let work = Work { kind: "step/lenet", numbers, files: Vec::new() };
    Ok(Subject {
        shape: batch.to_string(),
        flops: (batch * lenet.training_flops()) as u64,
        // The images; and the weights and both moments, read and written.
        bytes: (batch * PIXELS + 24 * lenet.parameter_count()) as u64,
        ..training(
            bench,
            (&rows, config),
            || cloud::untrained(bench.context, &lenet, &rows),
            &[false],
            Some(work),
        )?
    })
}

/// Bracketing's selection at the target 0.98, on scores about as good as the trained models'.
pub(super) fn selection(bench: &Bench<'_>) -> Result<(Selector, Work)> {
    let (f, side) = (&mut Fixture::new(&bench.context.device), bench.shapes.models.div_ceil(2));
    let mut files = Vec::new();
    let mut scored = |rows: usize, names: [&'static str; 2]| -> Result<(Scores, Samples)> {
        let answers: Vec<u8> = (0..rows)
            .map(|row| (row % 2) as u8)
            .zip(f.picks(rows, &[0, 1]))
            .map(|(a, b)| a ^ b)
            .collect();
        let (difficulty, mut logits) =
            (f.values(rows, -2.0, 2.0), f.values(2 * side * rows, -1.0, 1.0));
        for (at, logit) in logits.iter_mut().enumerate() {
            *logit += difficulty[at % rows] + 3.0 * f32::from(answers[at % rows]) - 1.5;
        }
        let scores = Scores { data: f.device.upload(&logits)?, models: 2 * side, heads: 1, rows };
        files.extend(
            names.into_iter().zip([logits, answers.iter().map(|&answer| answer.into()).collect()]),
        );
        Ok((scores, Samples::listed(f.device, &vec![0; rows], &answers)?))
    };
    let (train_rows, rows) = (bench.shapes.rows, bench.shapes.rows / 9);
    let sets = [
        scored(train_rows, ["train-scores", "train-answers"])?,
        scored(rows, ["scores", "answers"])?,
    ];
    let readings = [vec![Reading::FromBelow; side], vec![Reading::FromAbove; side]].concat();
    let pairs = pairs(Family::Brackets, &readings, &vec![true; 2 * side])?;
    let sets = sets.each_ref().map(|(scores, listed)| (scores, listed));
    let selector =
        Selector::new(&bench.context.device, Family::Brackets, (&readings, pairs), sets, &[0.98])?;
    let limit = selector.limits[0];
    let numbers =
        vec![side as f64, train_rows as f64, rows as f64, limit.indices.into(), limit.wrong.into()];
    Ok((selector, Work { kind: "select/bracket", numbers, files }))
}

fn select<'a>(bench: &'a Bench<'a>) -> Result<Subject<'a>> {
    let (context, (selector, work)) = (bench.context, selection(bench)?);
    let mut subject = Subject {
        shape: Vec::from_iter(work.numbers.iter().map(f64::to_string)).join("x"),
        whole: true,
        bytes: work.files.iter().map(|(_, values)| 4 * values.len() as u64).sum(),
        baseline: Some(work),
        ..Subject::default()
    };
    if let Some(fault) = bench.first_fault(&selector.ops().map(|op| op.info()))? {
        subject.refused.push(("sweep".into(), fault));
        return Ok(subject);
    }
    if bench.checking {
        selector.run(context)?;
        subject.result = vec![selector.choices(&context.device)?[0].validation.local as f64];
    }
    subject.contenders.push(Contender {
        variant: "sweep".into(),
        default: true,
        run: Box::new(move || selector.run(context)),
    });
    Ok(subject)
}
