//! `synthetic`: a cloud that is a quartic curve in the plane, and local models that are conics.
//! The test rows are a dense grid, so usage and agreement are the true ones.

use itertools::Itertools;
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};

use super::runner::{BracketingExperiment, Runner, Schedule, usual_methods};
use super::{mnist, published};
use crate::error::{Result, to_u32};
use crate::methods::bracketing::{Grids, Protocol, SweepConfig, Sweeps};
use crate::methods::{Features, Group, HeldOut, RawRows, Shipped};
use crate::ops::batch::{Inputs, Samples};
use crate::policy;
use crate::report::bracketing::PolicyRow;
use crate::report::regions;
use crate::store::sha256;
use crate::tables::class_bytes;
use crate::train::{Rows, TrainConfig, UNSCALED};

const HALF_SIDE: f32 = 10.0;

pub const EXPERIMENT: BracketingExperiment = BracketingExperiment {
    name: "synthetic",
    help: "Conics that defer to a quartic curve, with a picture of each method's regions",
    classes: 2,
    paper: PAPER,
    quick: QUICK,
    flags: &["grid"],
    methods: usual_methods,
    is_default: |_| true,
    resumes: false,
    published: published::NONE,
    prepare: |_| Ok(Some(String::new())),
    run,
};

/// An epoch has few steps, so there are many. Xi has the range of the MNIST experiment.
const PAPER: Schedule = Schedule {
    cloud: TrainConfig { epochs: 0, ..mnist::PAPER.cloud },
    local: SweepConfig {
        train: TrainConfig { epochs: 1_200, halve_every: 400, ..mnist::PAPER.local.train },
        bounded: TrainConfig {
            epochs: 1_200,
            halve_every: 200,
            batch: 64,
            ..mnist::PAPER.local.bounded
        },
        grids: Grids { lambda: [0.25, 0.75], cost: 0.3, ..Grids::new(21, 24.0, 25) },
    },
    cloud_rows: 0,
    train_rows: 2_500,
    validation_rows: 2_500,
    test_rows: 400 * 400,
};

const QUICK: Schedule = Schedule {
    local: SweepConfig {
        train: TrainConfig { epochs: 150, halve_every: 75, ..PAPER.local.train },
        bounded: TrainConfig { epochs: 150, halve_every: 25, ..PAPER.local.bounded },
        grids: Grids { xi_values: 5, knob_values: 5, ..PAPER.local.grids },
    },
    test_rows: 150 * 150,
    ..PAPER
};

fn cloud(point: [f32; 2]) -> u16 {
    let [x, y] = point.map(f64::from);
    let of_x = x + 4.0 * x.powi(2) + 3.0 * x.powi(3) + 3.0 * x.powi(4);
    let of_y = y + y.powi(2) + y.powi(3) + y.powi(4);
    u16::from(of_x + of_y + 5.0 * x * y * y + 30.0 * x * x * y < 1000.0)
}

/// It goes by the moments of the uniform distribution on the square.
fn standardising() -> policy::Scaling {
    let square = HALF_SIDE * HALF_SIDE;
    let [plain, squared] = [3_f32.sqrt() / HALF_SIDE, 45_f32.sqrt() / (2.0 * square)];
    policy::Scaling {
        clips: Vec::new(),
        centre: vec![0.0, 0.0, square / 3.0, square / 3.0],
        scale: vec![plain, plain, squared, squared],
    }
}

fn run(runner: &mut Runner<'_>) -> Result<()> {
    let options = runner.options;
    let device = &runner.context.device;
    let Schedule { train_rows, validation_rows, test_rows, .. } = options.schedule;
    // First come the cells' centres, line by line from the top, and then each seed's random points.
    let side = test_rows.isqrt();
    let place = |cell: usize| HALF_SIDE * ((2 * cell + 1) as f32 / side as f32 - 1.0);
    let mut points = (0..test_rows).map(|at| [place(at % side), -place(at / side)]).collect_vec();
    for &seed in &options.seeds {
        let mut random = ChaCha8Rng::seed_from_u64(seed);
        let point = |_| [(); 2].map(|()| random.random_range(-HALF_SIDE..HALF_SIDE));
        points.extend((0..train_rows + validation_rows).map(point));
    }
    let answers = points.iter().copied().map(cloud).collect_vec();
    let raw = points.iter().map(|&[x, y]| [x, y, x * x, y * y]).collect_vec();
    let scaling = standardising();
    let inputs = Inputs::filled(device, [raw.len(), 4], |row, out| scaling.apply(&raw[row], out))?;
    let numbers = Vec::from_iter(0..to_u32(points.len())?);
    let rows = |first: usize, count: usize| {
        let starts = (first..points.len()).step_by(train_rows + validation_rows);
        let lists = starts.map(|at| Samples::list(&numbers[at..at + count], &answers[at..]));
        Rows::of(device, &inputs, UNSCALED, &lists.collect_vec())
    };
    let grid = &answers[..test_rows];
    let group = Group {
        classes: vec!["outside".into(), "inside".into()],
        data_sha256: sha256(&[&class_bytes(grid)]),
        canonical: true,
        test: HeldOut {
            rows: numbers[..test_rows].into(),
            cloud: grid.into(),
            labels: Some(grid.into()),
        },
        ..Group::default()
    };
    let columns = ["x", "y", "x^2", "y^2"].map(String::from).into();
    let (source, floats) = (EXPERIMENT.name.into(), RawRows::Floats(raw.as_flattened()));
    let features = Features {
        source,
        columns: Vec::into(columns),
        preprocessing: Default::default(),
        scaling,
        raw: floats,
    };
    let sweeps = Sweeps {
        methods: &options.methods,
        config: options.schedule.local,
        body: policy::Model::flat(4),
        train: rows(test_rows, train_rows)?,
        validation: rows(test_rows + train_rows, validation_rows)?,
        protocol: Protocol::Paper { test: inputs.clone() },
        identity: String::new(),
    };
    let groups = options.seeds.iter().map(|&seed| runner.seeded(&group, seed)).collect_vec();
    let shipped = runner.compare(&features, &groups, &sweeps)?.shipped;

    let shown = options.goal.targets.iter().find_or_first(|&&target| target == 0.99);
    let picture = |Shipped { policy, row, .. }: &Shipped| {
        let PolicyRow { method, target, usage, agreement, .. } = row;
        let title = format!("{method} at {target}: usage {usage:.3}, agreement {agreement:.4}");
        let mut decider = policy.decider();
        (title, raw[..test_rows].iter().map(|row| decider.decide(row).ok()?.answer).collect())
    };
    let policies = shipped[0].iter().filter(|shipped| Some(&shipped.row.target) == shown);
    runner.pictures = regions(options.seeds[0], grid, policies.map(picture));
    runner
        .notes
        .push("bracketing's xi runs from 0 to 24, which is wider than the paper's 1 to 3.".into());
    Ok(())
}
