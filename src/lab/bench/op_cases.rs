//! Each op on its own, at the experiment's shapes.

use super::{Bench, Case, Contender, Shapes, Subject, step_cases};
use crate::data::mnist::PIXELS;
use crate::error::Result;
use crate::lab::check::check_op;
use crate::lab::libtorch::Work;
use crate::nn::Architecture;
use crate::ops::assign::{Assign, Form};
use crate::ops::batch::{Scaling, Scores};
use crate::ops::case::Fixture;
use crate::ops::collect::Collect;
use crate::ops::gather::Gather;
use crate::ops::gemm::{Gemm, Geometry, Parameters};
use crate::ops::gram::{self, CHUNK, Gram};
use crate::ops::linear_sweep::{Job, LinearSweep};
use crate::ops::logit_diff::LogitDiff;
use crate::ops::loss::{Loss, LossOp, Objective};
use crate::ops::narrow_sweep::cases::CaseShape;
use crate::ops::optimizer::{Optimizer, OptimizerKind, OptimizerStep};
use crate::ops::relu::{Relu, output_shape};
use crate::ops::shuffle::Shuffle;
use crate::runtime::{Op, Shape, TILE};

/// Above this many FLOPs the f64 reference is too slow, and only the op's own cases are checked.
const MOST_CHECKED_FLOPS: u64 = 300_000_000;

/// What is known of an op at one shape.
pub(super) struct Facts {
    /// The sizes, in the order that `benches/libtorch/ops.h` takes them.
    numbers: Vec<usize>,
    flops: usize,
    bytes: usize,
    in_libtorch: bool,
}

impl Facts {
    /// For an op that libtorch has too, whose inputs and outputs are this many floats.
    pub(super) fn shared(numbers: &[usize], flops: usize, floats: usize) -> Self {
        Self { numbers: numbers.to_vec(), flops, bytes: 4 * floats, in_libtorch: true }
    }

    fn ours_alone(numbers: &[usize], flops: usize, bytes: usize) -> Self {
        Self { numbers: numbers.to_vec(), flops, bytes, in_libtorch: false }
    }
}

impl<'a> Bench<'a> {
    /// Every variant that fits, and passes both the op's own cases and this one. Each gets an op of
    /// its own from `build`, on the same seeded inputs, so that none sees what another has changed.
    pub(super) fn race_variants<O: Op + 'a>(
        &'a self,
        build: impl Fn(&mut Fixture<'a>) -> Result<O>,
        facts: Facts,
    ) -> Result<Subject<'a>> {
        self.race_part(build, |op| op, facts)
    }

    /// The same for an op that something else holds.
    fn race_part<T: 'a>(
        &'a self,
        build: impl Fn(&mut Fixture<'a>) -> Result<T>,
        part: impl (Fn(&T) -> &dyn Op) + Copy + 'a,
        facts: Facts,
    ) -> Result<Subject<'a>> {
        let (context, first) = (self.context, build(&mut self.fixture())?);
        let info = part(&first).info();
        let numbers = facts.numbers.iter().map(|&number| number as f64).collect();
        let mut subject = Subject {
            shape: Vec::from_iter(facts.numbers.iter().map(usize::to_string)).join("x"),
            flops: facts.flops as u64,
            bytes: facts.bytes as u64,
            baseline: facts.in_libtorch.then(|| Work {
                kind: info.name,
                numbers,
                files: Vec::new(),
            }),
            ..Subject::default()
        };
        let mut variants = context.allowed(info);
        if variants.len() > 1 {
            // The fallback for old processors would take minutes. Pinning it times it.
            variants.retain(|&variant| variant != "scalar");
        }
        variants.retain(|variant| context.fits(part(&first), variant));
        let default = context.choose(part(&first)).ok();
        let mut unused = Some(first);
        for variant in variants {
            let holder = unused.take().map_or_else(|| build(&mut self.fixture()), Ok)?;
            let mut fault = self.fault(info, variant)?;
            if self.checking && fault.is_none() && subject.flops <= MOST_CHECKED_FLOPS {
                fault =
                    check_op(context, part(&holder), variant)?.and_then(|verdict| verdict.err());
            }
            match fault {
                Some(reason) => subject.refused.push((variant.into(), reason)),
                None => subject.contenders.push(Contender {
                    variant: variant.into(),
                    default: default == Some(variant),
                    run: Box::new(move || context.run_variant(part(&holder), variant)),
                }),
            }
        }
        Ok(subject)
    }

    pub(super) fn fixture(&self) -> Fixture<'a> {
        Fixture::new(&self.context.device)
    }

    pub(super) fn tiles(&self) -> usize {
        self.shapes.batch.div_ceil(TILE)
    }
}

const PASSES: [&str; 3] = ["forward", "input-gradient", "weight-gradient"];

/// `models` share one input.
fn affine<'a>(
    bench: &'a Bench<'a>,
    pass: &str,
    geometry: Geometry,
    models: usize,
    rows: usize,
) -> Result<Subject<'a>> {
    let (f, tiles, filters) =
        (&mut bench.fixture(), rows.div_ceil(TILE), models * geometry.filters);
    let weights = f.uniform(filters * geometry.taps(), -1.0, 1.0)?;
    let parameters = Parameters { weights, bias: f.uniform(filters, -1.0, 1.0)? };
    let (x, dy) =
        (f.tensor(1, tiles, geometry.input)?, f.tensor(models, tiles, geometry.output())?);
    // The variants share these tensors, which can be large. No pass reads what it writes.
    let op = |f: &mut Fixture<'_>| match pass {
        "forward" => Gemm::forward(f.device, geometry, &x, &parameters),
        "input-gradient" => Gemm::input_gradient(f.device, geometry, &parameters, &dy),
        _ => Gemm::weight_gradient(f.device, geometry, &x, &dy, &parameters),
    };
    let Shape { channels, height, width } = geometry.input;
    let numbers = match geometry.is_linear() {
        true => vec![rows, channels, filters],
        false => vec![rows, channels, height, width, filters, geometry.window],
    };
    let outputs = rows * models * geometry.output().features();
    let floats = rows * geometry.input.features() + outputs + filters * (geometry.taps() + 1);
    bench.race_variants(op, Facts::shared(&numbers, 2 * outputs * geometry.taps(), floats))
}

fn affine_cases(shapes: &Shapes, cases: &mut Vec<Case>) {
    let conv = |[channels, height, width, filters, window]: [usize; 5]| {
        Geometry::conv(Shape::image(channels, height, width), filters, window)
    };
    let linear = |[inputs, outputs]: [usize; 2]| Geometry::linear(inputs, outputs);
    let joined = |numbers: &[usize]| Vec::from_iter(numbers.iter().map(usize::to_string)).join("x");
    // A name, the layer, its models, and whether it is a first layer, which has no input gradient.
    let mut layers = vec![
        ("lenet-1".to_owned(), conv([1, 28, 28, 6, 5]), 1, true),
        ("lenet-2".into(), conv([6, 12, 12, 16, 5]), 1, false),
        ("lenet-3".into(), linear([256, 120]), 1, false),
        ("lenet-4".into(), linear([120, 84]), 1, false),
        ("lenet-5".into(), linear([84, 2]), 1, false),
        ("sweep".into(), linear([PIXELS, 1]), shapes.models, true),
    ];
    layers.extend(shapes.convs.iter().map(|numbers| (joined(numbers), conv(*numbers), 1, false)));
    layers
        .extend(shapes.linears.iter().map(|numbers| (joined(numbers), linear(*numbers), 1, false)));
    for (name, geometry, models, first) in layers {
        let kind = if geometry.is_linear() { "linear" } else { "conv" };
        for pass in PASSES.into_iter().filter(|&pass| !first || pass != "input-gradient") {
            cases.push(Case::new(format!("op/{kind}-{pass}/{name}"), move |b| {
                affine(b, pass, geometry, models, b.shapes.batch)
            }));
        }
    }
    for &size in &shapes.sizes {
        cases.push(Case::new(format!("op/matmul/{size}"), move |b| {
            affine(b, "forward", linear([size; 2]), 1, size)
        }));
    }
}

fn rectify<'a>(bench: &'a Bench<'a>, shape: Shape, forward: bool) -> Result<Subject<'a>> {
    let (rows, pool) = (bench.shapes.batch, shape.pixels() > 1);
    let output = output_shape(shape, pool);
    let op = |f: &mut Fixture<'_>| {
        let (x, dy) = (f.tensor(1, bench.tiles(), shape)?, f.tensor(1, bench.tiles(), output)?);
        match forward {
            true => Relu::forward(f.device, &x, pool),
            false => Relu::backward(f.device, &x, pool, &dy),
        }
    };
    let floats = rows * (shape.features() * if forward { 1 } else { 2 } + output.features());
    bench.race_variants(
        op,
        Facts::shared(&[rows, shape.channels, shape.height, shape.width], 0, floats),
    )
}

fn loss<'a>(bench: &'a Bench<'a>, loss: Loss, models: usize) -> Result<Subject<'a>> {
    let (rows, logits) = (bench.shapes.batch, models * loss.heads());
    let op = |f: &mut Fixture<'_>| {
        let batch = f.batch(1, rows, rows, 2)?;
        let objective = Objective::sample(f, loss, models, 2 * rows)?;
        let logits = f.tensor(models, batch.tiles(), Shape::flat(loss.heads()))?;
        LossOp::new(f.device, &objective, &batch, &logits)
    };
    bench.race_variants(op, Facts::shared(&[rows, logits], 0, rows * (2 * logits + 1)))
}

fn update<'a>(bench: &'a Bench<'a>, rule: OptimizerKind, count: usize) -> Result<Subject<'a>> {
    let count = count.next_multiple_of(TILE);
    let op = |f: &mut Fixture<'_>| {
        let optimizer = Optimizer::new(f.device, &f.uniform(count, -1.0, 1.0)?, rule, 1e-5)?;
        let (rates, step) = (f.device.upload(&[rule.rate(1e-3, 0)])?, f.device.zeros(1)?);
        Ok(OptimizerStep::new(&optimizer, &f.uniform(count, -1.0, 1.0)?, &rates, &step))
    };
    let (flops, floats) = match rule {
        OptimizerKind::Sgd => (4, 3),
        OptimizerKind::Momentum => (6, 5),
        OptimizerKind::Adam => (14, 7),
    };
    bench.race_variants(op, Facts::shared(&[count], flops * count, floats * count))
}

fn gather<'a>(bench: &'a Bench<'a>) -> Result<Subject<'a>> {
    let (rows, scaling) = (bench.shapes.batch, Scaling { scale: 0.01, shift: -0.4 });
    let op = |f: &mut Fixture<'_>| {
        let inputs = f.inputs(2 * rows, PIXELS, false)?;
        Gather::new(f.device, &inputs, &f.batch(1, rows, rows, 2)?, scaling, Shape::flat(PIXELS))
    };
    bench.race_variants(
        op,
        Facts { bytes: 5 * rows * PIXELS, ..Facts::shared(&[rows, PIXELS], 0, 0) },
    )
}

/// The fused kernel alone, for ten steps. `step/linear-sweep` is the one to hold against libtorch.
fn linear_sweep<'a>(bench: &'a Bench<'a>) -> Result<Subject<'a>> {
    let &Shapes { batch, models, .. } = bench.shapes;
    let (steps, count) = (bench.shapes.steps.min(10), models * (PIXELS + 1));
    let op = |f: &mut Fixture<'_>| {
        let (inputs, samples) =
            (f.inputs(steps * batch, PIXELS, false)?, f.samples(1, steps * batch, 2)?);
        let weights = f.uniform(count.next_multiple_of(TILE), -0.05, 0.05)?;
        let job = Job {
            optimizer: Optimizer::new(f.device, &weights, OptimizerKind::Sgd, 1e-5)?,
            objective: Objective::sample(f, Loss::OneSided, models, samples.total)?,
            bias_start: models * PIXELS,
        };
        let rates = f.device.upload(&vec![OptimizerKind::Sgd.rate(1e-3, 0); steps])?;
        LinearSweep::new(f.device, (&inputs, 1.0 / 255.0), &samples, batch, &rates, vec![job])
    };
    let inputs = steps * batch * PIXELS;
    bench.race_variants(
        op,
        Facts::ours_alone(&[steps, batch, PIXELS, models], 4 * inputs * models, inputs + 8 * count),
    )
}

/// The fused kernel alone, for one step or one batch's scores.
fn narrow_sweep<'a>(bench: &'a Bench<'a>, training: bool) -> Result<Subject<'a>> {
    let (batch, models) = (bench.shapes.batch, bench.shapes.narrow_models());
    let (sample, net) = (
        CaseShape { models, batch, total: batch, rate: 0.0, ..CaseShape::BRACKETING },
        Architecture::narrow_lenet(1, 1),
    );
    let flops = batch * models * if training { net.training_flops() } else { net.forward_flops() };
    let op = |f: &mut Fixture<'_>| match training {
        true => sample.training(f, flops as u64 <= MOST_CHECKED_FLOPS),
        false => sample.scoring(f),
    };
    let state = models * net.parameter_count() * if training { 24 } else { 4 };
    bench.race_variants(
        op,
        Facts::ours_alone(&[batch, models], flops, batch * net.input.features() + state),
    )
}

/// One iteration's matrix, for a cascade whose gates have these widths. A smaller `--rows` shrinks it.
fn gram<'a>(bench: &'a Bench<'a>, rows: usize, widths: &[usize]) -> Result<Subject<'a>> {
    let chunks = rows.min(bench.shapes.rows).div_ceil(CHUNK);
    let op = |f: &mut Fixture<'_>| Gram::sample(f, chunks, &gram::nested(widths));
    let (rows, order) = (chunks * CHUNK, widths.iter().sum::<usize>());
    let doubles = rows * (widths[widths.len() - 1] + gram::pair(0, widths.len())) + order * order;
    let flops = op(&mut bench.fixture())?.flops().unwrap_or(0) as usize;
    bench.race_variants(op, Facts::shared(&[&[rows], widths].concat(), flops, 2 * doubles))
}

/// The ops around training and selection, which libtorch has no single op for.
fn other_cases(cases: &mut Vec<Case>) {
    cases.push(Case::new("op/shuffle/epoch", |b| {
        let rows = b.shapes.rows;
        b.race_variants(
            |f| Shuffle::new(f.device, &f.samples(1, rows, 2)?, &[0]),
            Facts::ours_alone(&[rows], 0, 32 * rows),
        )
    }));
    cases.push(Case::new("op/collect/sweep", |b| {
        let &Shapes { batch: rows, models, .. } = b.shapes;
        let op = |f: &mut Fixture<'_>| {
            let (batch, scores) =
                (f.batch(1, rows, rows, 2)?, Scores::zeros(f.device, models, 1, 2 * rows)?);
            Ok(Collect::new(&batch, &f.tensor(models, b.tiles(), Shape::flat(1))?, &scores))
        };
        b.race_variants(op, Facts::ours_alone(&[rows, models], 0, 8 * rows * models))
    }));
    cases.push(Case::new("op/contrast/pairs", |b| {
        let &Shapes { batch: rows, models, .. } = b.shapes;
        b.race_variants(
            |f| LogitDiff::forward(f.device, &f.tensor(2 * models, b.tiles(), Shape::flat(2))?, 2),
            Facts::ours_alone(&[rows, models], 0, 24 * rows * models),
        )
    }));
    for (op, form) in [("assign", Form::Soft), ("assign-lp", Form::Lp)] {
        cases.push(Case::new(format!("op/{op}/round"), move |b| {
            let (rows, budgets) = (b.shapes.rows, [0.1, 0.3, 0.5, 0.7]);
            let op = |f: &mut Fixture<'_>| {
                let scores =
                    Scores { data: f.uniform(8 * rows, -6.0, 6.0)?, models: 4, heads: 2, rows };
                let (listed, q) = (f.samples(1, rows, 2)?, f.uniform(4 * rows, 0.0, 1.0)?);
                Assign::new(f.device, form, &scores, &listed, &budgets, &q)
            };
            b.race_variants(op, Facts::ours_alone(&[rows, 4], 0, 4 * 16 * rows))
        }));
    }
    // Each with its place among the selector's ops, and its bytes for each model and training row.
    for (name, place, bytes) in [
        ("readout", 0, 9.0),
        ("top-scores", 1, 5.0),
        ("first-fire", 3, 8.0 / 9.0),
        ("threshold-sweep", 4, 5.0 / 9.0),
    ] {
        cases.push(Case::new(format!("op/{name}/bracket"), move |b| {
            let &Shapes { rows, models, .. } = b.shapes;
            let selector = |_: &mut Fixture<'_>| {
                let selector = step_cases::selection(b)?.0;
                selector.ops()[..place].iter().try_for_each(|op| b.context.run(*op))?;
                Ok(selector)
            };
            let facts =
                Facts::ours_alone(&[rows, models], 0, (bytes * (models * rows) as f64) as usize);
            b.race_part(selector, move |selector| selector.ops()[place], facts)
        }));
    }
}

pub(super) fn all(shapes: &Shapes) -> Vec<Case> {
    let mut cases = Vec::new();
    affine_cases(shapes, &mut cases);
    for (op, name, shape) in [
        ("relu-pool", "lenet-1", Shape::image(6, 24, 24)),
        ("relu-pool", "lenet-2", Shape::image(16, 8, 8)),
        ("relu", "lenet-3", Shape::flat(120)),
    ] {
        for pass in ["forward", "backward"] {
            cases.push(Case::new(format!("op/{op}-{pass}/{name}"), move |b| {
                rectify(b, shape, pass == "forward")
            }));
        }
    }
    cases.extend([
        Case::new("op/cross-entropy/lenet", |b| loss(b, Loss::CrossEntropy(2), 1)),
        Case::new("op/method-loss/one-sided", |b| loss(b, Loss::OneSided, b.shapes.models)),
        Case::new("op/sgd/sweep", |b| {
            update(b, OptimizerKind::Sgd, b.shapes.models * (PIXELS + 1))
        }),
        Case::new("op/momentum/resnet", |b| update(b, OptimizerKind::Momentum, 464_154)),
        Case::new("op/adam/lenet", |b| update(b, OptimizerKind::Adam, 43_746)),
        Case::new("op/gather/mnist", gather),
        Case::new("op/gram/landsat", |b| gram(b, 4_435, &[10, 19, 28])),
        Case::new("op/gram/mnist", |b| gram(b, 60_000, &[17, 64, (b.shapes.width / 4).max(64)])),
        Case::new("op/linear-sweep/ten-steps", linear_sweep),
        Case::new("op/narrow-sweep/one-step", |b| narrow_sweep(b, true)),
        Case::new("op/narrow-score/one-batch", |b| narrow_sweep(b, false)),
    ]);
    other_cases(&mut cases);
    cases.extend(super::resnet_cases::ops());
    cases
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::device::Device;
    use crate::runtime::Context;

    /// `assign` changes `q` in place, and a second run from there moves nothing. Every machine has
    /// the portable variants of 16 and of 4 lanes here.
    #[test]
    fn no_variant_is_checked_on_what_another_has_left() {
        let (context, shapes) =
            (Context::new(Device::cpu(1).unwrap(), &[]).unwrap(), Shapes::new(true));
        let bench = Bench::new(&context, &shapes, true);
        for filter in
            ["op/assign", "op/sgd", "op/momentum", "op/adam", "op/linear-sweep", "op/method-loss"]
        {
            for Case(name, build) in bench.cases(filter).unwrap() {
                let subject = build(&bench).unwrap();
                assert_eq!(subject.refused, [], "{name}");
                let raced = |variant| subject.contenders.iter().any(|one| one.variant == variant);
                assert!(raced("lanes16") && raced("lanes4"), "{name}");
            }
        }
    }

    #[test]
    fn every_op_has_a_case_or_is_one_of_the_peaks() {
        let cases = all(&Shapes::new(false));
        for info in crate::ops::all()
            .filter(|info| info.name != "advance" && !info.name.starts_with("peak-"))
        {
            assert!(
                cases.iter().any(|case| case.0.starts_with(&format!("op/{}/", info.name))),
                "{}",
                info.name
            );
        }
    }
}
