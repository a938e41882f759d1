//! The op's cases.

use super::layout::MlpSweep;
use crate::ops::loss::Loss;
use crate::ops::loss::traced::Program;
use crate::ops::net_sweep::cases::{Body, CaseShape, JobShape, build};
use crate::ops::optimizer::OptimizerKind::{Adam, Sgd};
use crate::runtime::prelude::*;

/// The benchmarks' net.
pub const WIDTHS: [usize; 4] = [64, 16, 26, 1];

/// `widths` has the inputs, and then each hidden layer.
fn job(widths: &[usize], loss: Loss, models: usize) -> JobShape {
    let body = widths[1..].iter().copied().fold(Body::on(Shape::flat(widths[0])), Body::linear);
    JobShape::new(body, loss, models)
}

/// The work in one step of the benchmarks' sweep.
pub fn cost(shapes: &Shapes) -> Cost {
    job(&WIDTHS[..3], Loss::OneSided, shapes.mlp_models()).cost(shapes.batch)
}

pub(super) fn all(shapes: &Shapes) -> Vec<Case> {
    let case =
        |name: &str, shape: CaseShape| Case::new(name, move |f| build(f, &shape, MlpSweep::new));
    let of = CaseShape::new;
    let bodies: [&[usize]; 3] = [&[7, 5, 9], &[18, 13], &[3]];
    let losses = Loss::OF_METHODS.iter().flat_map(|&loss| {
        let body = bodies[loss.code().unwrap_or(0) as usize % 3];
        [job(body, loss, 2), JobShape { differences: true, ..job(&[5, 6], loss, 2) }]
    });
    let softmax = |classes| bodies.map(|body| job(body, Loss::CrossEntropy(classes), 2));
    let long = [Loss::Selective, Loss::Gated, Loss::CrossEntropy(2)].map(|l| job(&[6, 4, 3], l, 1));
    let one = job(&WIDTHS[..3], Loss::OneSided, 1);
    let stretched = |stretch| JobShape { stretch, ..job(&[4, 3], Loss::OneSided, 1) };
    let extremes = [0.0, 1e-20, 1e3, f32::NAN, 1.0].map(stretched);
    let sweep = JobShape { models: shapes.mlp_models(), ..one.clone() };
    // In three planes on an H100, the first body takes turns of 32 rows and the second of 16.
    let both_losses = |body| [Loss::Selective, Loss::CrossEntropy(2)].map(|l| job(body, l, 1));
    let short_turns = [&[130, 17], &[9, 200]].map(|body| both_losses(body)).concat();
    let too_large = [job(&[601, 3], Loss::Bounded, 1), job(&[1301, 2], Loss::OneSided, 1), one];
    let traced = [
        job(bodies[0], Loss::Traced(5), 2),
        job(&[9, 200], Loss::Traced(7), 1),
        job(&[3], Loss::CrossEntropy(5), 1),
    ];
    // Cross entropy as it is built in, and traced, on the nets of a table with 26 classes.
    let on_letters = |name: &str, loss| {
        let job = job(&[16, 32], loss, shapes.mlp_models());
        let (cost, shape) = (job.cost(shapes.batch), CaseShape::one_step(job, shapes.batch));
        let total = 8 * shapes.batch;
        let cost = Cost { flops: 8 * cost.flops, bytes: 8 * cost.bytes, ..cost };
        case(name, CaseShape { classes: 26, total, program: Program::cross_entropy, ..shape })
            .benchmark(cost)
    };
    vec![
        case("traced", CaseShape { classes: 5, ..of(&traced, 70, 81, Adam) }),
        // Its values have no room in shared memory.
        case("traced-many-classes", of(&[job(&[3], Loss::Traced(150), 1)], 3, 5, Sgd)),
        on_letters("built-in-cross-entropy", Loss::CrossEntropy(26)),
        on_letters("traced-cross-entropy", Loss::Traced(26)),
        case("one", of(&[job(&[1], Loss::OneSided, 1)], 1, 1, Sgd)),
        case("shapes", CaseShape { classes: 5, ..of(&softmax(5), 64, 131, Adam) }),
        case(
            "probabilities",
            CaseShape { classes: 5, soft: true, ..of(&softmax(5)[1..], 70, 75, Adam) },
        ),
        case("all-losses", CaseShape { groups: 2, ..of(&Vec::from_iter(losses), 19, 41, Adam) }),
        case("many-classes", CaseShape { classes: 37, ..of(&softmax(37)[..1], 11, 13, Sgd) }),
        case("batch-over-64", of(&long, 150, 217, Adam)),
        case("wide-layers", of(&[job(&[9, 70, 67], Loss::OneSided, 1)], 5, 7, Adam)),
        case("short-turns", of(&short_turns, 37, 55, Adam)),
        // The largest net goes to a kernel that rounds nothing.
        case("beyond-shared", of(&too_large, 3, 5, Adam)).only_f32(),
        case("extremes", of(&extremes, 3, 3, Sgd)),
        case("one-step", CaseShape::one_step(sweep, shapes.batch)).benchmark(cost(shapes)),
    ]
}
