//! The op's cases. Their rows keep clear of ties, at which rounding would decide the gradient.

use super::layout::{Job, Layer, MlpSweep, Nets};
use crate::ops::batch::Inputs;
use crate::ops::loss::{Loss, Objective};
use crate::ops::optimizer::{Optimizer, OptimizerKind};
use crate::runtime::prelude::*;

/// The benchmarks' net.
pub const WIDTHS: [usize; 4] = [64, 16, 26, 1];

#[derive(Clone)]
struct JobShape {
    /// The inputs, and then each hidden layer.
    body: Vec<usize>,
    loss: Loss,
    differences: bool,
    models: usize,
    /// The parameters are multiplied by this.
    stretch: f32,
}

fn job(body: &[usize], loss: Loss, models: usize) -> JobShape {
    JobShape { body: body.into(), loss, differences: false, models, stretch: 1.0 }
}

#[derive(Clone)]
struct CaseShape {
    jobs: Vec<JobShape>,
    groups: usize,
    classes: u32,
    batch: usize,
    total: usize,
    rule: OptimizerKind,
    rate: f64,
}

/// The work in one step of the benchmarks' sweep.
pub fn cost(shapes: &Shapes) -> Cost {
    let (batch, models) = (shapes.batch, shapes.mlp_models());
    let nets = nets(&job(&WIDTHS[..3], Loss::OneSided, 1)).0;
    // The rows; and the weights and both moments, read and written.
    let bytes = 4 * batch * WIDTHS[0] + 24 * models * nets.places(0).count();
    Cost::new(&[batch, models], 2 * batch * models * nets.multiply_adds(), bytes)
}

pub(super) fn all(shapes: &Shapes) -> Vec<Case> {
    use OptimizerKind::{Adam, Sgd};
    let case = |name: &str, shape: CaseShape| Case::new(name, move |f| build(f, &shape));
    let of = |jobs: &[JobShape], batch, total, rule| CaseShape {
        jobs: jobs.into(),
        groups: 1,
        classes: 2,
        batch,
        total,
        rule,
        rate: 0.02,
    };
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
    vec![
        case("one", of(&[job(&[1], Loss::OneSided, 1)], 1, 1, Sgd)),
        case("shapes", CaseShape { classes: 5, ..of(&softmax(5), 64, 131, Adam) }),
        case("all-losses", CaseShape { groups: 2, ..of(&Vec::from_iter(losses), 19, 41, Adam) }),
        case("many-classes", CaseShape { classes: 37, ..of(&softmax(37)[..1], 11, 13, Sgd) }),
        case("batch-over-64", of(&long, 150, 217, Adam)),
        case("wide-layers", of(&[job(&[9, 70, 67], Loss::OneSided, 1)], 5, 7, Adam)),
        case("short-turns", of(&short_turns, 37, 55, Adam)),
        // The largest net goes to a kernel that rounds nothing.
        case("beyond-shared", of(&too_large, 3, 5, Adam)).only_f32(),
        case("extremes", of(&extremes, 3, 3, Sgd)),
        // So slow a rate never learns the batch, which would leave few gradients to work on.
        case(
            "one-step",
            CaseShape { rate: 1e-8, ..of(&[sweep], shapes.batch, shapes.batch, Adam) },
        )
        .benchmark(cost(shapes)),
    ]
}

/// The nets, and the length of their buffer.
fn nets(&JobShape { ref body, loss, differences, models, .. }: &JobShape) -> (Nets, usize) {
    let last = (loss.heads() / loss.nets()) << usize::from(differences);
    let mut end = 0;
    let mut place = |len: usize| {
        let start = end;
        end = (start + len * models * loss.nets()).next_multiple_of(TILE);
        start
    };
    let outputs = body[1..].iter().chain([&last]);
    let layers = body.iter().zip(outputs).map(|(&inputs, &outputs)| Layer {
        inputs,
        outputs,
        weights: place(inputs * outputs),
        bias: place(outputs),
    });
    (Nets { layers: layers.collect(), nets: loss.nets(), differences }, end)
}

fn build(f: &mut Fixture<'_>, shape: &CaseShape) -> Result<MlpSweep> {
    let &CaseShape { groups, classes, batch, total, rule, rate, .. } = shape;
    let device = f.device;
    let samples = f.samples(groups, total, classes)?;
    let mut parts = Vec::new();
    for (number, own) in (1_u8..).zip(&shape.jobs) {
        let (nets, len) = nets(own);
        let mut parameters = vec![0.0; len];
        let mut second = vec![0.0; len];
        let bound = (3.0 / own.body[0] as f32).sqrt();
        for at in (0..own.models * nets.nets).flat_map(|net| nets.places(net)) {
            parameters[at] = own.stretch * f.values(1, -bound, bound)[0];
            // From zero, Adam turns the rounding of a tiny gradient into a whole step.
            second[at] = f.values(1, 1e-4, 1e-3)[0];
        }
        let decay = 0.003 * f32::from(number);
        let optimizer = Optimizer::new(device, &device.upload(&parameters)?, rule, decay)?;
        optimizer.moments.get(1).map(|moments| device.write(moments, &second)).transpose()?;
        let rates = (0..).map(|step| rule.rate(rate / (f64::from(number) + step as f64), step));
        let rates = device.upload(&Vec::from_iter(rates.take(total.div_ceil(batch))))?;
        let objective = Objective::sample(f, own.loss, own.models, total)?;
        let x = f.values(total * own.body[0], -1.0, 1.0);
        parts.push((x, nets, rates, objective, optimizer));
    }
    // A model that is scaled to nothing is always near a tie, and has no gradient to lose.
    let movable = |job: usize| shape.jobs[job].stretch >= 1.0;
    for _ in 0..100 {
        let mut jobs = Vec::new();
        for (x, nets, rates, objective, optimizer) in parts.iter().cloned() {
            let inputs = Inputs::upload(device, &x, nets.layers[0].inputs)?;
            jobs.push(Job { nets, inputs, rates, objective, optimizer });
        }
        let flops = 2 * total * jobs[0].objective.models() * jobs[0].nets.multiply_adds();
        let op = MlpSweep::new(device, &samples, batch, jobs)?;
        if flops > Cost::MOST_CHECKED_FLOPS {
            return Ok(op);
        }
        let tied = op.rows_near_a_tie(device)?.into_iter().enumerate();
        let tied = Vec::from_iter(tied.filter(|(job, rows)| movable(*job) && !rows.is_empty()));
        if tied.is_empty() {
            return Ok(op);
        }
        for (job, rows) in tied {
            let width = shape.jobs[job].body[0];
            for row in rows {
                parts[job].0[row * width..][..width].copy_from_slice(&f.values(width, -1.0, 1.0));
            }
        }
    }
    panic!("a case's weights leave some rows clear of ties")
}
