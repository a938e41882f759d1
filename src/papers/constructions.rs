//! `constructions`: one random instance of each exact bracket, at several budgets.

use std::f64::consts::TAU;
use std::sync::OnceLock;

use itertools::Itertools;
use rand::rngs::ChaCha8Rng;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};

use super::experiment::{Description, Experiment, Plan, Work};
use super::merge::mean_and_spread;
use super::options::RunOptions;
use crate::device::Pool;
use crate::error::{Error, Result};
use crate::note::Note;
use crate::papers::theory::exact::boxes::Boxes;
use crate::papers::theory::exact::points::Points;
use crate::papers::theory::exact::polygon::Polygon;
use crate::papers::theory::exact::thresholds::Thresholds;
use crate::papers::theory::exact::{Bracket, Classifier, Counts};
use crate::progress::Progress;
use crate::report::constructions::{
    BoxesPicture, ConstructionRow, ConstructionSettings, Constructions, PolygonPicture, Spread,
};
use crate::report::{Header, Report};

const NAME: &str = "constructions";

const ROWS: usize = 100_000;
const QUICK_ROWS: usize = 5_000;
const GRID_SIDE: usize = 16;
const KEYS: usize = 2_000;
/// The polygon's lattice has this many steps to a unit.
const UNIT: f64 = 1e6;
const DRAWN_INPUTS: usize = 400;

/// A construction, how many boxes, points, parts or sides its cloud has, and the budgets to try.
struct Construction {
    method: &'static str,
    knob: &'static str,
    size: usize,
    budgets: [usize; 6],
}

const BOXES: Construction = Construction {
    method: "boxes",
    knob: "kappa",
    size: GRID_SIDE * GRID_SIDE,
    budgets: [8, 16, 32, 64, 128, 256],
};
const POINTS: Construction = Construction {
    method: "points",
    knob: "d",
    size: 1_000,
    budgets: [4, 16, 64, 250, 500, 1_000],
};
const THRESHOLDS: Construction =
    Construction { method: "thresholds", knob: "d", size: 32, budgets: [2, 5, 9, 17, 25, 33] };
const POLYGON: Construction =
    Construction { method: "polygon", knob: "d", size: 24, budgets: [4, 6, 8, 12, 16, 24] };

/// One construction at one budget and one seed.
struct Trial {
    construction: &'static Construction,
    budget: usize,
    bound: f64,
    built: Counts,
    fresh: Counts,
}

/// Draws one seed's instances, and keeps their trials.
struct Trials {
    random: ChaCha8Rng,
    rows: usize,
    all: Vec<Trial>,
}

/// It is Box and Muller's, since a library's would draw other instances from each seed.
fn normal(random: &mut ChaCha8Rng) -> f64 {
    (-2.0 * (1.0 - random.random::<f64>()).ln()).sqrt() * (TAU * random.random::<f64>()).cos()
}

impl Trials {
    /// Returns the sample that built the brackets.
    fn sweep<X, C: Classifier<X>>(
        &mut self,
        construction: &'static Construction,
        cloud: &C,
        build: impl Fn(&C, &[X], usize) -> Result<Bracket<C>>,
        draw: impl Fn(&mut ChaCha8Rng) -> X,
    ) -> Result<Vec<X>> {
        let [sample, others] =
            [(); 2].map(|()| Vec::from_iter((0..self.rows).map(|_| draw(&mut self.random))));
        for budget in construction.budgets {
            let bracket = build(cloud, &sample, budget)?;
            let [built, fresh] = [&sample, &others].map(|all| Counts::of(&bracket, cloud, all));
            self.all.push(Trial { construction, budget, bound: bracket.bound, built, fresh });
        }
        Ok(sample)
    }

    /// Three discs, as a grid sees them, under uniform inputs.
    fn boxes(&mut self) -> Result<BoxesPicture> {
        let discs = [(); 3].map(|()| {
            [0.15..0.85, 0.15..0.85, 0.15..0.3].map(|range| self.random.random_range(range))
        });
        let centres = Vec::from_iter((0..BOXES.size).map(|index| {
            [index % GRID_SIDE, index / GRID_SIDE].map(|at| (at as f64 + 0.5) / GRID_SIDE as f64)
        }));
        let covered = |[x, y]: &[f64; 2]| {
            discs.iter().any(|[u, v, radius]: &[f64; 3]| (x - u).hypot(y - v) < *radius)
        };
        let cloud = Boxes::new(GRID_SIDE, centres.iter().map(covered).collect())?;
        let sample = self.sweep(&BOXES, &cloud, Boxes::bracket, |random| random.random())?;

        let budget = BOXES.budgets[2];
        let bracket = cloud.bracket(&sample, budget)?;
        let mark = |centre| match bracket.decide(centre) {
            Some(true) => '1',
            Some(false) => '0',
            None if cloud.answer(centre) => '+',
            None => '-',
        };
        let rows = centres.chunks(GRID_SIDE).map(|row| row.iter().map(mark).collect()).collect();
        Ok(BoxesPicture { budget, rows })
    }

    /// A random set of keys, where key k is asked for about as often as 1 / k.
    fn points(&mut self) -> Result<()> {
        let mut keys = Vec::from_iter(1..=KEYS);
        keys.shuffle(&mut self.random);
        keys.truncate(POINTS.size);
        let draw = |random: &mut ChaCha8Rng| (KEYS as f64 + 1.0).powf(random.random()) as usize;
        self.sweep(&POINTS, &Points::new(keys), Points::bracket, draw).map(drop)
    }

    /// Equal parts of [−4, 4], the outer two without end, under normal inputs.
    fn thresholds(&mut self) -> Result<()> {
        let parts = THRESHOLDS.size;
        let at = |part: usize, within: f64| 8.0 * (part as f64 + within) / parts as f64 - 4.0;
        let cloud = Thresholds::new(
            (1..parts).map(|part| at(part, 0.0)).collect(),
            (0..parts).map(|part| at(part, self.random.random())).collect(),
        )?;
        self.sweep(&THRESHOLDS, &cloud, Thresholds::bracket, normal).map(drop)
    }

    /// Unevenly spaced corners on an ellipse, under normal inputs that are off its centre.
    fn polygon(&mut self) -> Result<PolygonPicture> {
        let snap = |at: f64| (UNIT * at).round() as i32;
        let height = self.random.random_range(0.6..1.0);
        let corners = Vec::from_iter((0..POLYGON.size).map(|index| {
            let place = index as f64 + self.random.random_range(0.0..0.7);
            let (sin, cos) = (TAU * place / POLYGON.size as f64).sin_cos();
            [cos, height * sin].map(snap)
        }));
        let cloud = Polygon::new(&corners)?;
        let centre = [(); 2].map(|()| self.random.random_range(-0.4..0.4));
        let draw = |random: &mut ChaCha8Rng| centre.map(|at: f64| snap(at + 0.6 * normal(random)));
        let sample = self.sweep(&POLYGON, &cloud, Polygon::bracket, draw)?;

        let budget = POLYGON.budgets[2];
        let bracket = cloud.bracket(&sample, budget)?;
        let in_units = |point: [f64; 2]| point.map(|at| at.round() / UNIT);
        let [cloud, inner, outer] = [&cloud, &bracket.lower, &bracket.upper]
            .map(|polygon| polygon.corners().into_iter().map(in_units).collect());
        let inputs = sample.iter().take(DRAWN_INPUTS).map(|point| in_units(point.map(f64::from)));
        Ok(PolygonPicture { budget, cloud, inner, outer, inputs: inputs.collect() })
    }
}

fn run_seed(seed: u64, rows: usize) -> Result<(Vec<Trial>, BoxesPicture, PolygonPicture)> {
    let mut trials = Trials { random: ChaCha8Rng::seed_from_u64(seed), rows, all: Vec::new() };
    let boxes = trials.boxes()?;
    trials.points()?;
    trials.thresholds()?;
    let polygon = trials.polygon()?;
    Ok((trials.all, boxes, polygon))
}

/// One trial from each seed.
fn summarise(trials: &[&Trial]) -> ConstructionRow {
    let moments = |figure: fn(&Trial) -> f64| {
        mean_and_spread(&Vec::from_iter(trials.iter().copied().map(figure)))
    };
    let total = |figure: fn(&Counts) -> usize| {
        trials.iter().map(|trial| figure(&trial.built) + figure(&trial.fresh)).sum::<usize>() as f64
    };
    let usage = moments(|trial| trial.built.usage());
    let fresh = moments(|trial| trial.fresh.usage());
    let bound = moments(|trial| trial.bound);
    let inputs = total(|counts| counts.inputs);
    let Trial { construction, budget, .. } = *trials[0];
    ConstructionRow {
        method: construction.method.into(),
        size: construction.size,
        knob: construction.knob.into(),
        budget,
        bound: bound[0],
        usage: usage[0],
        fresh_usage: fresh[0],
        leakage: total(|counts| counts.leaks) / inputs,
        agreement: 1.0 - total(|counts| counts.wrong) / inputs,
        spread: Spread { bound: bound[1], usage: usage[1], fresh_usage: fresh[1] },
    }
}

/// They are exact, and built on the host: nothing is trained.
pub struct Exact;

impl Experiment for Exact {
    fn describe(&self) -> Description {
        let help = "The four exact brackets, with measured usage beside each bound";
        Description { name: NAME, help, flags: Vec::new(), methods: Vec::new() }
    }

    fn plan(&self, flags: &RunOptions, threads: usize) -> Result<Option<Plan>> {
        let (seeds, quick) = (flags.seeds(), flags.quick);
        let work = Work::OnHost(Box::new(move || Ok(run(&seeds, quick, threads)?.into())));
        Ok(Some(Plan { folder: flags.folder_name(NAME), input: None, work }))
    }
}

fn run(seeds: &[u64], quick: bool, threads: usize) -> Result<Report<Constructions>> {
    let progress = Progress::start();
    let Some(&seed) = seeds.first() else {
        return Err(Error::Usage("there is no seed to run. Give --seeds 1 or more.".into()));
    };
    let rows = if quick { QUICK_ROWS } else { ROWS };
    let slots = Vec::from_iter(seeds.iter().map(|_| OnceLock::new()));
    Pool::new(threads.min(seeds.len()))?.split(seeds.len(), 1_000 * rows, |part| {
        for index in part {
            slots[index].get_or_init(|| run_seed(seeds[index], rows));
        }
    });
    let mut runs =
        slots.into_iter().filter_map(OnceLock::into_inner).collect::<Result<Vec<_>>>()?;
    let row = |index: usize| summarise(&Vec::from_iter(runs.iter().map(|run| &run.0[index])));
    let results = Vec::from_iter((0..runs[0].0.len()).map(row));
    let (_, boxes, polygon) = runs.swap_remove(0);

    let over = Vec::from_iter(results.iter().filter(|row| row.fresh_usage > row.bound));
    let methods = over.iter().map(|row| &row.method).dedup().join(" and ");
    let note = over.iter().map(|row| row.fresh_usage - row.bound).reduce(f64::max).map(|most| {
        format!(
            "fresh usage is up to {most:.4} over the bound for {methods}: a bound is on the building sample.")
    });
    let header = Header {
        notes: note.into_iter().map(Note::of_run).collect(),
        ..Header::on_host(NAME, threads, seed, &progress)
    };
    let settings = ConstructionSettings { quick, seeds: seeds.into(), sample_rows: rows };
    Ok(Report { header, body: Constructions { settings, results, boxes, polygon } })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::Body;

    fn quick(seeds: &[u64], threads: usize) -> Result<Constructions> {
        Ok(run(seeds, true, threads)?.body)
    }

    #[test]
    fn every_row_meets_its_bound_and_the_largest_budget_defers_less() {
        let report = quick(&[0, 1, 2], 2).unwrap();
        assert_eq!(report.results.len(), 24);
        for row in &report.results {
            assert_eq!((row.leakage, row.agreement), (0.0, 1.0));
            assert!(row.usage <= row.bound && row.bound < 1.0, "{row:?}");
        }
        for rows in report.results.chunk_by(|a, b| a.method == b.method) {
            assert!(rows[5].usage < rows[0].usage && rows[5].fresh_usage < rows[0].fresh_usage);
        }
        // Uniform inputs fall in 2κ boxes by their volume. The sample flatters its own heaviest.
        let row = &report.results[0];
        let truth = 1.0 - 2.0 * row.budget as f64 / row.size as f64;
        assert!((row.fresh_usage - truth).abs() < 0.01 && row.usage < truth - 0.01, "{row:?}");
        assert_eq!(report.boxes.rows.concat().matches('0').count(), report.boxes.budget);
        assert_eq!(report.polygon.outer.len(), report.polygon.budget);
        assert_eq!(report.curve_files(), quick(&[0, 1, 2], 1).unwrap().curve_files());
    }

    #[test]
    fn several_seeds_give_the_mean_and_spread_of_their_own_runs() {
        let [a, b, both] = [&[3][..], &[4], &[3, 4]].map(|seeds| quick(seeds, 1).unwrap());
        for ((a, b), both) in a.results.iter().zip(&b.results).zip(&both.results) {
            assert_eq!((both.usage, a.spread.usage), ((a.usage + b.usage) / 2.0, 0.0));
            assert!((both.spread.usage - (a.usage - b.usage).abs() / 2_f64.sqrt()).abs() < 1e-12);
        }
        assert!(a.curve_files() != b.curve_files() && both.boxes.rows == a.boxes.rows);
        assert!(quick(&[], 1).is_err());
    }
}
