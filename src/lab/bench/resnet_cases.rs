//! ResNet-32's inference, and the ops that only residual nets use.

use super::op_cases::Facts;
use super::{Bench, Case, Subject};
use crate::error::Result;
use crate::ops::Shape;
use crate::ops::affine::{Affine, Geometry, Pass};
use crate::ops::mean_pool::MeanPool;
use crate::ops::norm::{Norm, NormGradient, Sample};
use crate::ops::shortcut::{ShortcutGradient, Slopes};

impl Bench<'_> {
    /// Of the activations in stage 1, 2 or 3.
    fn stage(&self, stage: usize) -> Shape {
        let side = self.shapes.resnet[1] >> (stage - 1);
        Shape::image(8 << stage, side, side)
    }

    /// For an op that reads and writes this many tensors of one shape.
    fn streaming(&self, shape: Shape, tensors: usize) -> Facts {
        let rows = self.shapes.batch;
        let numbers = [rows, shape.channels, shape.height, shape.width];
        Facts::shared(&numbers, 0, tensors * rows * shape.features())
    }
}

fn conv<'a>(bench: &'a Bench<'a>, pass: Pass, [from, to]: [usize; 2]) -> Result<Subject<'a>> {
    let (input, output, rows) = (bench.stage(from), bench.stage(to), bench.shapes.batch);
    let unpadded = Geometry::conv(input, output.channels, 3);
    let geometry = Geometry { padding: 1, stride: 1 + to - from, bias: false, ..unpadded };
    let op = Affine::sample(&mut bench.fixture(), pass, geometry, [1, 1, bench.tiles()])?;
    let numbers =
        [rows, input.channels, input.height, input.width, output.channels, geometry.stride];
    let floats = rows * (input.features() + output.features()) + output.channels * geometry.taps();
    let flops = 2 * rows * output.features() * geometry.taps();
    bench.race_variants(op, Facts::shared(&numbers, flops, floats))
}

/// The batch norm that ends a block of stage 2.
fn norm_sample(bench: &Bench<'_>) -> Sample {
    let (rows, shape) = (bench.shapes.batch, bench.stage(2));
    Sample { models: 1, rows, shape, shortcut: Some(shape), relu: true, centre: 0.3 }
}

pub(super) fn ops() -> Vec<Case> {
    let mut cases = Vec::new();
    for (name, pass) in [
        ("forward", Pass::Forward),
        ("input-gradient", Pass::InputGradient),
        ("weight-gradient", Pass::WeightGradient),
    ] {
        for (layer, stages) in [("1", [1, 1]), ("2-halving", [1, 2]), ("3", [3, 3])] {
            let name = format!("op/padded-conv-{name}/resnet-{layer}");
            cases.push(Case::new(name, move |b| conv(b, pass, stages)));
        }
    }
    for (name, training) in [("forward", true), ("inference", false)] {
        cases.push(Case::new(format!("op/batch-norm-{name}/resnet-2"), move |b| {
            let op = Norm::sample(&mut b.fixture(), norm_sample(b), training)?;
            b.race_variants(op, b.streaming(b.stage(2), 3))
        }));
    }
    cases.extend([
        Case::new("op/batch-norm-backward/resnet-2", |b| {
            let op = NormGradient::sample(&mut b.fixture(), norm_sample(b))?;
            b.race_variants(op, b.streaming(b.stage(2), 4))
        }),
        Case::new("op/shortcut-backward/resnet-2", |b| {
            let f = &mut b.fixture();
            let other = f.tensor(1, b.tiles(), b.stage(2))?;
            let (slopes, dx) = (Slopes::sample(f, &other, true)?, other.zeros_like(f.device)?);
            let op = ShortcutGradient::new(slopes, Some(other), &dx);
            b.race_variants(op, b.streaming(b.stage(2), 4))
        }),
        Case::new("op/mean-pool-forward/resnet", |b| {
            let f = &mut b.fixture();
            let op = MeanPool::forward(f.device, &f.tensor(1, b.tiles(), b.stage(3))?)?;
            b.race_variants(op, b.streaming(b.stage(3), 1))
        }),
        Case::new("op/mean-pool-backward/resnet", |b| {
            let f = &mut b.fixture();
            let dy = f.tensor(1, b.tiles(), Shape::flat(b.stage(3).channels))?;
            b.race_variants(
                MeanPool::backward(f.device, b.stage(3), &dy)?,
                b.streaming(b.stage(3), 1),
            )
        }),
    ]);
    cases
}
