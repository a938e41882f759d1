//! The op's cases. Their images keep clear of ties, at which rounding would decide the gradient.

use rand::RngExt;

use super::layout::{IMAGE, LenetStep, SIDE0, layers};
use super::reference::simulate;
use crate::ops::batch::{Inputs, Samples, Scaling};
use crate::ops::loss::{Loss, Objective};
use crate::ops::optimizer::{Optimizer, OptimizerKind};
use crate::runtime::prelude::*;

const SCALING: Scaling = Scaling { scale: 0.0127, shift: -0.42 };

#[derive(Clone, Copy)]
struct CaseShape {
    classes: usize,
    batch: usize,
    total: usize,
    rule: OptimizerKind,
    rate: f64,
    /// This layer's parameters are multiplied by this factor.
    stretch: (usize, f32),
}

/// The FLOPs of the dense algorithm, for one image of two classes.
pub const FLOPS: usize = 1_513_008;

pub(super) fn all(&Shapes { batch, .. }: &Shapes) -> Vec<Case> {
    let case = |name: &str, shape| Case::new(name, move |f| build(f, shape));
    let rule = OptimizerKind::Sgd;
    let one = CaseShape { classes: 2, batch: 1, total: 1, rule, rate: 0.05, stretch: (0, 1.0) };
    let adam = CaseShape { rule: OptimizerKind::Adam, ..one };
    // The last layer's weights set the size of every gradient below it.
    let extreme = |layer, by| CaseShape { batch: 3, total: 3, stretch: (layer, by), ..one };
    // The images; and the weights and both moments, read and written.
    let cost = Cost::new(&[batch], batch * FLOPS, batch * IMAGE.features() + 24 * layers(2)[4].end);
    vec![
        case("one", one),
        case("ten-classes", CaseShape { classes: 10, batch: 5, total: 7, ..adam }),
        case("most-classes", CaseShape { classes: 16, batch: 9, total: 2, ..one }),
        case("batch-over-64", CaseShape { classes: 3, batch: 67, total: 69, ..adam }),
        case("zero-filters", extreme(0, 0.0)),
        case("zero-gradients", extreme(4, 0.0)),
        case("gradients-1e-20", extreme(4, 1e-20)),
        case("gradients-1e20", extreme(4, 1e20)),
        case("nan-filters", extreme(0, f32::NAN)),
        case("nan-weights", extreme(2, f32::NAN)),
        // So slow a rate never learns the batch, which would leave few gradients to work on.
        case("one-step", CaseShape { batch, total: batch, rate: 1e-8, ..adam }).benchmark(cost),
    ]
}

pub(super) fn replica(op: &LenetStep) -> Replica {
    let (classes, rule) = (op.layers[4].outputs, op.optimizer.kind);
    let case = |batch, total, rate| {
        let shape = CaseShape { classes, batch, total, rule, rate, stretch: (0, 1.0) };
        let name = format!("{classes}-classes-{total}-rows-batch-{batch}-{rule:?}");
        Case::new(name.to_lowercase(), move |f| build(f, shape))
    };
    // The reference is slow, and a larger batch only has more thread blocks of the same kind.
    let few = op.batch.min(67);
    Replica { checked: case(few, few + 1, 0.05), timed: case(op.batch, 8 * op.batch, 1e-8) }
}

/// Noise in a random box, which may reach the edges, on a blank ground.
fn image(f: &mut Fixture<'_>) -> Vec<u8> {
    let [down, across] = [(); 2].map(|()| {
        f.random.random_range(0..SIDE0 / 2).saturating_sub(4)..f.random.random_range(SIDE0 / 2..32)
    });
    let inside = |at: usize| down.contains(&(at / SIDE0)) && across.contains(&(at % SIDE0));
    let noise = f.bytes(IMAGE.features()).into_iter().enumerate();
    noise.map(|(at, pixel)| if inside(at) { pixel } else { 0 }).collect()
}

fn build(f: &mut Fixture<'_>, shape: CaseShape) -> Result<LenetStep> {
    let CaseShape { classes, batch, total, rule, rate, stretch } = shape;
    let device = f.device;
    let layers = layers(classes);
    let mut parameters = vec![0.0; layers[4].end];
    for (number, layer) in layers.iter().enumerate() {
        let bound = (4.0 / layer.inputs as f32).sqrt();
        let factor = if number == stretch.0 { stretch.1 } else { 1.0 };
        for (at, len) in
            [(layer.weights, layer.inputs * layer.outputs), (layer.bias, layer.outputs)]
        {
            let values = f.values(len, -bound, bound);
            parameters[at..].iter_mut().zip(values).for_each(|(to, value)| *to = value * factor);
        }
    }
    let optimizer = Optimizer::new(device, &device.upload(&parameters)?, rule, 0.01)?;
    if let Some(second) = optimizer.moments.get(1) {
        // From zero, Adam turns the rounding of a tiny gradient into a whole step.
        let mut values = vec![0.0; second.len()];
        for (value, _) in values.iter_mut().zip(&parameters).filter(|(_, w)| **w != 0.0) {
            *value = f.random.random_range(1e-4..1e-3);
        }
        device.write(second, &values)?;
    }
    let objective = Objective::new(device, Loss::CrossEntropy(classes), &[[0.0; 2]], total)?;
    let rates = (0..).map(|step| rule.rate(rate / (1.0 + step as f64), step));
    let rates = device.upload(&Vec::from_iter(rates.take(total.div_ceil(batch))))?;
    let answers = f.picks(total, &Vec::from_iter((0..=u8::MAX).take(classes)));
    let samples = Samples::listed(device, &Vec::from_iter((0..to_u32(total)?).rev()), &answers)?;
    let upload = |images: &[Vec<u8>]| Inputs::upload(device, &images.concat(), IMAGE.features());
    let mut images = Vec::from_iter((0..total).map(|_| image(f)));
    let rows = (&upload(&images)?, SCALING, &samples);
    let op = LenetStep::new(device, rows, batch, &rates, (&objective, &optimizer))?;
    if total * FLOPS > Cost::MOST_CHECKED_FLOPS {
        return Ok(op);
    }
    // A blank ground gives the same outputs in every image, so a tie there would never end.
    let mut tries = 0..10 * total;
    simulate(&op, device, |row| {
        images[row as usize] = image(f);
        tries.next().expect("a case's weights leave some images clear of ties");
        Some(images[row as usize].clone())
    })?;
    Ok(LenetStep { inputs: upload(&images)?, ..op })
}
