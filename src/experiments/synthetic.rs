//! `synthetic`: a cloud that is a quartic curve in the plane, and local models that are conics.
//! The test rows are a dense grid, so usage and agreement are the true ones.

use std::time::Instant;

use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};

use super::compare::{Compared, Group, Split, Task};
use super::mnist;
use super::options::{Options, Run, Schedule};
use crate::bracketing::methods::{Grids, Local};
use crate::error::{Result, to_u32};
use crate::ops::batch::{Inputs, Samples, Scaling};
use crate::policy;
use crate::progress::Stages;
use crate::report::regions;
use crate::runtime::Context;
use crate::store::sha256;
use crate::train::{Rows, TrainConfig};

pub const NAME: &str = "synthetic";
const HALF_SIDE: f32 = 10.0;

/// An epoch has few steps, so there are many. Xi has the range of the MNIST experiment.
pub const PAPER: Schedule = Schedule {
    cloud: TrainConfig { epochs: 0, ..mnist::PAPER.cloud },
    local: TrainConfig { epochs: 1_200, halve_every: 400, ..mnist::PAPER.local },
    bounded: TrainConfig { epochs: 1_200, halve_every: 200, batch: 64, ..mnist::PAPER.bounded },
    grids: Grids { xi: (21, 24.0), others: 25, lambda: [0.25, 0.75], cost: 0.3 },
    cloud_rows: 0,
    train_rows: 2_500,
    validation_rows: 2_500,
    test_rows: 400 * 400,
};

pub const QUICK: Schedule = Schedule {
    local: TrainConfig { epochs: 150, halve_every: 75, ..PAPER.local },
    bounded: TrainConfig { epochs: 150, halve_every: 25, ..PAPER.bounded },
    grids: Grids { xi: (5, 24.0), others: 5, ..PAPER.grids },
    test_rows: 150 * 150,
    ..PAPER
};

fn cloud(point: [f32; 2]) -> u8 {
    let [x, y] = point.map(f64::from);
    let of_x = x + 4.0 * x.powi(2) + 3.0 * x.powi(3) + 3.0 * x.powi(4);
    let of_y = y + y.powi(2) + y.powi(3) + y.powi(4);
    u8::from(of_x + of_y + 5.0 * x * y * y + 30.0 * x * x * y < 1000.0)
}

/// By the moments of the uniform distribution on the square.
fn standardising() -> policy::Scaling {
    let square = HALF_SIDE * HALF_SIDE;
    let [plain, squared] = [3_f32.sqrt() / HALF_SIDE, 45_f32.sqrt() / (2.0 * square)];
    policy::Scaling {
        centre: vec![0.0, 0.0, square / 3.0, square / 3.0],
        scale: vec![plain, plain, squared, squared],
    }
}

pub fn run(context: &Context, options: &Options) -> Result<Run> {
    let (started, mut stages) = (Instant::now(), Stages::default());
    let (device, schedule, scaling) = (&context.device, &options.schedule, standardising());
    let side = schedule.test_rows.isqrt();
    // The cells' centres, line by line from the top; and then each seed's random points.
    let place = |cell: usize| HALF_SIDE * ((2 * cell + 1) as f32 / side as f32 - 1.0);
    let mut points =
        Vec::from_iter((0..side * side).map(|at| [place(at % side), -place(at / side)]));
    let mut lists = [Vec::new(), Vec::new()];
    for &seed in &options.seeds {
        let mut random = ChaCha8Rng::seed_from_u64(seed);
        for (lists, rows) in lists.iter_mut().zip([schedule.train_rows, schedule.validation_rows]) {
            lists.push(points.len()..points.len() + rows);
            points.extend(
                (0..rows).map(|_| [(); 2].map(|()| random.random_range(-HALF_SIDE..HALF_SIDE))),
            );
        }
    }
    let (answers, mut features) =
        (Vec::from_iter(points.iter().copied().map(cloud)), vec![0.0; 4 * points.len()]);
    for (&[x, y], row) in points.iter().zip(features.chunks_mut(4)) {
        scaling.apply(&[x, y, x * x, y * y], row);
    }
    let (inputs, numbers) =
        (Inputs::upload(device, &features, 4)?, Vec::from_iter(0..to_u32(points.len())?));
    let rows = |lists: Vec<std::ops::Range<usize>>| {
        let lists =
            lists.into_iter().map(|own| Samples::list(&numbers[own.clone()], &answers[own]));
        let listed = Samples::upload(device, &Vec::from_iter(lists))?;
        Ok(Rows { inputs: inputs.clone(), scaling: Scaling { scale: 1.0, shift: 0.0 }, listed })
    };
    let ([train, validation], grid) = (lists, &answers[..side * side]);
    let group = |&seed: &u64| Group {
        pair: None,
        seed,
        classes: ["outside", "inside"].map(String::from).into(),
        data_sha256: sha256(&[grid]),
        canonical: true,
        test_answers: grid.into(),
        test_labels: grid.into(),
    };
    let split = Split {
        train: rows(train)?,
        validation: rows(validation)?,
        test: rows(vec![0..grid.len(); options.seeds.len()])?,
        groups: options.seeds.iter().map(group).collect(),
    };
    let task = Task {
        name: NAME,
        local: Local::Linear,
        columns: ["x", "y", "x^2", "y^2"].map(String::from).into(),
        scaling,
        several: options.seeds.len() > 1,
        checkpoints: None,
    };
    let mut compared = Compared::default();
    compared.add(context, (options, &task), &split, &mut stages)?;

    let shown = options
        .targets
        .iter()
        .copied()
        .find(|&target| target == 0.99)
        .unwrap_or(options.targets[0]);
    let rows = compared.parts[0]
        .results
        .iter()
        .zip(&compared.decisions)
        .filter(|(row, _)| row.target == shown);
    let pictures =
        regions::pictures(options.seeds[0], side, grid, rows.map(|(row, own)| (row, &own[..])));
    let settings = options.settings(context, 0, &split);
    let mut run =
        options.report(context, NAME, (settings, (0, false)), compared, (&stages, started));
    run.report
        .notes
        .push("bracketing's xi runs from 0 to 24, which is wider than the paper's 1 to 3.".into());
    Ok(Run { pictures, ..run })
}
