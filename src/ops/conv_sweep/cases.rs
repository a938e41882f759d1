//! The op's cases.

use super::layout::ConvSweep;
use crate::ops::loss::Loss;
use crate::ops::net_sweep::Pooling::{self, Max, Mean};
use crate::ops::net_sweep::cases::{Body, CaseShape, JobShape, build};
use crate::ops::optimizer::OptimizerKind::{Adam, Sgd};
use crate::runtime::prelude::*;

const PLAIN: Pooling = Pooling::None;

fn on(channels: usize, height: usize, width: usize) -> Body {
    Body::on(Shape::image(channels, height, width))
}

/// The benchmarks' nets, of 1,632 parameters.
fn mnist(models: usize) -> JobShape {
    let convs = on(1, 28, 28).conv([6, 5, 2], PLAIN).conv([8, 3, 1], Max).conv([8, 3, 1], PLAIN);
    JobShape { differences: true, ..JobShape::new(convs.linear(6), Loss::OneSided, models) }
}

/// The work in one step of the benchmarks' sweep.
pub fn cost(shapes: &Shapes) -> Cost {
    mnist(shapes.mlp_models()).cost(shapes.batch)
}

pub(super) fn all(shapes: &Shapes) -> Vec<Case> {
    let case =
        |name: &str, shape: CaseShape| Case::new(name, move |f| build(f, &shape, ConvSweep::new));
    let (of, job) = (CaseShape::new, JobShape::new);
    let softmax = |bodies: &[Body], batch, total| {
        let jobs = bodies.iter().map(|body| job(body.clone(), Loss::CrossEntropy(5), 1));
        CaseShape { classes: 5, ..of(&Vec::from_iter(jobs), batch, total, Adam) }
    };
    let images = [
        on(2, 9, 12).conv([3, 3, 1], Max).conv([5, 2, 1], PLAIN).linear(4),
        on(1, 12, 10).conv([7, 4, 3], PLAIN).conv([2, 2, 1], Mean),
        // The pooling leaves one row, so the next window is a line.
        on(3, 5, 17).conv([4, 3, 1], Max).conv([3, 3, 2], Max),
    ];
    let windows = [
        on(3, 1, 31).conv([5, 5, 2], PLAIN).conv([6, 3, 2], Mean).linear(3),
        on(1, 1, 20).conv([2, 4, 1], Max).conv([3, 2, 3], PLAIN),
    ];
    let wide = [on(18, 1, 6).conv([19, 2, 1], PLAIN).conv([35, 3, 1], Mean).linear(17)];
    // Each has about 8,000 parameters, and must fit an sm_80's shared memory.
    let large = [
        on(6, 1, 64).conv([33, 5, 2], PLAIN).conv([40, 5, 2], Mean).linear(12),
        on(1, 28, 28)
            .conv([12, 5, 1], Max)
            .conv([18, 3, 1], Max)
            .conv([18, 3, 1], PLAIN)
            .linear(18),
        on(3, 32, 32).conv([14, 3, 1], Max).conv([23, 3, 1], Max).conv([21, 3, 1], Max),
    ];
    let small = on(2, 4, 5).conv([3, 2, 1], Max);
    let with = |loss, models| job(small.clone(), loss, models);
    let losses = Loss::OF_METHODS.iter().map(|&loss| JobShape {
        differences: loss.nets() == 2 || loss == Loss::Selective,
        ..with(loss, 2)
    });
    let long = [Loss::Selective, Loss::CrossEntropy(2)].map(|loss| with(loss, 1));
    let stretched = |stretch| JobShape { stretch, ..with(Loss::OneSided, 1) };
    let extremes = [0.0, 1e-20, 1e3, f32::NAN, 1.0].map(stretched);
    let cropped = job(on(3, 8, 9).conv([4, 3, 1], Max), Loss::OneSided, 2);
    vec![
        case("one", of(&[job(on(1, 1, 2).conv([1, 2, 1], PLAIN), Loss::OneSided, 1)], 1, 1, Sgd)),
        case("images", softmax(&images, 19, 23)),
        case("windows", softmax(&windows, 33, 50)),
        case("probabilities", CaseShape { soft: true, ..softmax(&windows[..1], 19, 23) }),
        case("traced", CaseShape { classes: 5, ..of(&[with(Loss::Traced(6), 2)], 19, 23, Adam) }),
        case("many-channels", softmax(&wide, 5, 7)),
        case("large", CaseShape { augmented: true, ..softmax(&large, 2, 2) }),
        case("all-losses", CaseShape { groups: 2, ..of(&Vec::from_iter(losses), 19, 22, Adam) }),
        case("batch-over-64", of(&long, 70, 91, Adam)),
        case("augmented-bytes", CaseShape { augmented: true, ..of(&[cropped], 9, 13, Sgd) }),
        case("extremes", of(&extremes, 3, 3, Sgd)),
        case("mnist", of(&[mnist(1)], 3, 5, Adam)),
        case("one-step", CaseShape::one_step(mnist(shapes.mlp_models()), shapes.batch))
            .benchmark(cost(shapes)),
    ]
}
