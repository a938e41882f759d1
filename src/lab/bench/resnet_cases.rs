//! ResNet-32's inference, and the ops that only residual nets use.

use super::op_cases::Facts;
use super::{Bench, Case, Contender, Subject};
use crate::error::Result;
use crate::experiments::cifar_cloud;
use crate::lab::libtorch::Work;
use crate::lab::resnet_checks::inference;
use crate::nn::{Architecture, Net, RESNET_CHANNELS};
use crate::ops::RESIDUAL_OPS;
use crate::ops::batch_norm::{BatchNorm, BatchNormBackward, Sample};
use crate::ops::case::{Fixture, widen};
use crate::ops::gemm::{Gemm, Geometry, Pass};
use crate::ops::mean_pool::MeanPool;
use crate::ops::shortcut::{ShortcutGradient, Slopes};
use crate::runtime::{Precision, Shape};
use crate::train::Scorer;

/// From bytes to logits, with random weights. The first row is held to the f64 reference of the net
/// before folding, in f32 whatever the precision, and libtorch to each logit's mean square over all rows.
pub(super) fn infer<'a>(bench: &'a Bench<'a>) -> Result<Subject<'a>> {
    let (context, f, [count, side, blocks]) =
        (bench.context, &mut bench.fixture(), bench.shapes.resnet);
    let resnet = Architecture::resnet(side, 16, blocks, 10);
    let parameters = resnet.initial(&mut f.random);
    let moments = f.values(resnet.statistic_count() / 2, -0.5, 0.5).into_iter();
    let statistics = Vec::from_iter(moments.flat_map(|mean| [mean, 3.0 + mean]));
    let (folded, weights) = resnet.folded(&parameters, &statistics);
    let pixels = f.picks(count * resnet.input.features(), &Vec::from_iter(0..=u8::MAX));
    let rows = cifar_cloud::rows(context, &pixels, &vec![0; count])?;
    let net = Net::new(f.device, &folded, std::slice::from_ref(&weights))?;
    let mut subject = Subject {
        shape: format!("{count}x{side}x{blocks}"),
        whole: true,
        flops: (count * resnet.forward_flops()) as u64,
        bytes: (pixels.len() + 4 * weights.len()) as u64,
        ..Subject::default()
    };
    let (scorer, mut fault) =
        (Scorer::new(context, &rows, &net, false)?, bench.first_fault(RESIDUAL_OPS)?);
    if bench.checking && fault.is_none() {
        context.with_precision(Precision::F32, || -> Result<()> {
            let scores = Scorer::once(context, &rows, &net)?;
            fault =
                inference(context, (&rows, &scores), (&resnet, &parameters, &statistics), 1)?.err();
            Ok(())
        })?;
        scorer.run()?;
        let logits = widen(f.device, &scorer.scores.data)?;
        let mean_square = |logits: &[f64]| logits.iter().map(|z| z * z).sum::<f64>() / count as f64;
        subject.result = logits.chunks(count).map(mean_square).collect();
        let planes = pixels.chunks(side * side).zip(RESNET_CHANNELS.iter().cycle());
        let x = planes.flat_map(|(plane, [mean, deviation])| {
            plane.iter().map(move |&pixel| (f32::from(pixel) / 255.0 - mean) / deviation)
        });
        subject.baseline = Some(Work {
            kind: "infer/resnet32",
            numbers: [count, side, blocks, weights.len()].map(|n| n as f64).into(),
            files: vec![("x", x.collect()), ("parameters", weights)],
        });
    }
    let variant = "folded".into();
    match fault {
        Some(fault) => subject.refused.push((variant, fault)),
        None => subject.contenders.push(Contender {
            variant,
            default: true,
            run: Box::new(move || scorer.run()),
        }),
    }
    Ok(subject)
}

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
    let op = |f: &mut Fixture<'_>| Gemm::sample(f, pass, geometry, [1, 1, bench.tiles()]);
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
            b.race_variants(
                |f| BatchNorm::sample(f, norm_sample(b), training),
                b.streaming(b.stage(2), 3),
            )
        }));
    }
    cases.extend([
        Case::new("op/batch-norm-backward/resnet-2", |b| {
            b.race_variants(
                |f| BatchNormBackward::sample(f, norm_sample(b)),
                b.streaming(b.stage(2), 4),
            )
        }),
        Case::new("op/shortcut-backward/resnet-2", |b| {
            let op = |f: &mut Fixture<'_>| {
                let other = f.tensor(1, b.tiles(), b.stage(2))?;
                let (slopes, dx) = (Slopes::sample(f, &other, true)?, other.zeros_like(f.device)?);
                Ok(ShortcutGradient::new(slopes, Some(other), &dx))
            };
            b.race_variants(op, b.streaming(b.stage(2), 4))
        }),
        Case::new("op/mean-pool-forward/resnet", |b| {
            b.race_variants(
                |f| MeanPool::forward(f.device, &f.tensor(1, b.tiles(), b.stage(3))?),
                b.streaming(b.stage(3), 1),
            )
        }),
        Case::new("op/mean-pool-backward/resnet", |b| {
            let channels = Shape::flat(b.stage(3).channels);
            b.race_variants(
                |f| MeanPool::backward(f.device, b.stage(3), &f.tensor(1, b.tiles(), channels)?),
                b.streaming(b.stage(3), 1),
            )
        }),
    ]);
    cases
}
