use approx::assert_relative_eq;
use proptest::prelude::*;

use super::curvature::DECAY;
use super::fitter::Fitter;
use super::lp::general::sparse;
use super::lp::{self, MOST_ITERATIONS, Savings, dot};
use super::training::Training;
use super::*;
use crate::datasets::sensors::LANDSAT;
use crate::device::Device;
use crate::ops::host::Host;
use crate::policy::{Decision, Gate};
use crate::progress::Progress;
use crate::report::hull::{Point, budget_for, lower_hull};
use crate::runtime::Context;
use crate::tables::Table;

proptest! {
    /// Both as a maximum over stages, and as the solver's recursion.
    #[test]
    fn the_risk_identity_holds_on_every_sign_pattern(
        errors in any::<[bool; 5]>(), costs in prop::array::uniform5(0.0..9.0), alpha in 0.0..1.0,
    ) {
        for stages in 2..=5 {
            let paid = |k: usize| alpha * costs[..=k].iter().sum::<f64>();
            let risks = Vec::from_iter((0..stages).map(|k| f64::from(errors[k]) + paid(k)));
            let paper = (1.0 + paid(stages - 1), Savings::paper(&risks, stages, paid(stages - 1)));
            let shifted = (risks.iter().copied().fold(0.0, f64::max), Savings::shifted(&risks, stages));
            for (top, Savings { values: pi, .. }) in [paper, shifted] {
                prop_assert!(pi.iter().all(|&saving| saving >= 0.0));
                for signs in 0..1_u32 << (stages - 1) {
                    let (go, stop) = (|k| f64::from(signs >> k & 1), |k| f64::from(!signs >> k & 1));
                    let term = |k: usize| {
                        (0..k).map(|j| pi[j] * go(j)).sum::<f64>() + pi[k + 1..].iter().sum::<f64>() * stop(k)
                    };
                    for forgone in [(0..stages).map(term).fold(0.0, f64::max), lp::forgone(&pi, go, stop)] {
                        let risk = top - pi.iter().sum::<f64>() + forgone;
                        prop_assert!((risk - risks[signs.trailing_ones() as usize]).abs() < 1e-12);
                    }
                }
            }
        }
    }

    #[test]
    fn the_budget_is_the_least_of_any_mix_of_two_cascades(
        grid in prop::collection::vec((0..=8, 0..=8), 1..12), target in 0.0..1.0,
    ) {
        let points = Vec::from_iter(grid.iter().map(|&(b, e)| Point { budget: f64::from(b) / 8.0, error: f64::from(e) / 8.0 }));
        let mix = |a: &Point, b: &Point| match a.error > target {
            true => a.budget + (b.budget - a.budget) * (a.error - target) / (a.error - b.error),
            false => a.budget,
        };
        let good = points.iter().filter(|point| point.error <= target);
        let least = good.flat_map(|b| points.iter().map(move |a| mix(a, b))).reduce(f64::min);
        match (budget_for(&lower_hull(points), target), least) {
            (Some(ours), Some(least)) => prop_assert!((ours - least).abs() < 1e-12),
            (ours, least) => prop_assert_eq!(ours, least),
        }
    }
}

/// On some of landsat's rows, with so many of its bands at these costs.
fn on_landsat(rows: usize, costs: &[f64], test: impl FnOnce(&Host<'_>, &Table, &Training<'_>)) {
    let context = Context::new(Device::cpu(2).unwrap(), &[]).unwrap();
    let host = &Host::new(&context, 2).unwrap();
    let table = LANDSAT.load(None, rows).unwrap().train;
    let sensors = (LANDSAT.sensors)().into_iter().zip(costs);
    let sensors = sensors.map(|(columns, &cost)| Sensor { cost, ..Sensor::of_unit_cost(columns) });
    let sensors = Vec::from_iter(sensors);
    let training = Training::new(host, &Progress::start(), &table, &sensors, Resume::default());
    test(host, &table, &training.unwrap());
}

/// Each row's decision. Only the bands before `known(row)` are numbers.
fn decisions(
    training: &Training<'_>,
    gates: &[Gate],
    table: &Table,
    known: impl Fn(usize) -> usize,
) -> Vec<Decision> {
    let policy = training.policy(gates).unwrap();
    let value = |row, column: usize| {
        if column % 4 < known(row) { table.row(row)[column] as f32 } else { f32::NAN }
    };
    let decide =
        |row| policy.decide(&Vec::from_iter((0..36).map(|column| value(row, column)))).unwrap();
    (0..table.rows()).map(decide).collect()
}

#[test]
fn each_program_on_landsat_has_clarabels_objective() {
    on_landsat(700, &[1.0; 4], |host, _, training| {
        for (method, alpha) in [
            (Method::Lp, 0.05),
            (Method::LpShifted, 0.1),
            (Method::LpConfidence, 0.02),
            (Method::LpStagewise, 0.05),
        ] {
            let fitter = Fitter::new(host, training, method, MOST_ITERATIONS).unwrap();
            let fit = fitter.fit(host, alpha, 0).unwrap();
            assert_eq!(fit.programs.len(), if method == Method::LpStagewise { 3 } else { 1 });
            for solved in &fit.programs {
                // Where stopping is better for every row, the optimum is 0. clarabel ends near 1e-7.
                let theirs = crate::clarabel::minimum(&sparse(&fitter.program(solved)), 1e-8);
                let ours = solved.solution.optimum.as_ref().unwrap().objective;
                assert_relative_eq!(ours, theirs, epsilon = 5e-7, max_relative = 1e-6);
            }
        }
    });
}

#[test]
fn the_classifiers_gradient_vanishes_in_f64() {
    on_landsat(600, &[1.0; 2], |_, table, training| {
        let logits = &training.stages[1].classifier;
        for (class, logit) in logits.iter().enumerate() {
            let all = logit.weights.iter().chain([&logit.bias]);
            let mut gradient = Vec::from_iter(all.map(|w| DECAY * w));
            for (row, &label) in table.values.chunks(table.width).zip(&table.labels) {
                let x = Vec::from_iter(training.features.iter().map(|f| f.of(row)).chain([1.0]));
                let odds =
                    Vec::from_iter(logits.iter().map(|c| (dot(&c.weights, &x) + c.bias).exp()));
                let grad =
                    odds[class] / odds.iter().sum::<f64>() - f64::from(class == usize::from(label));
                gradient.iter_mut().zip(x).for_each(|(g, x)| *g += grad * x / table.rows() as f64);
            }
            let is_small = |grad: &f64| grad.abs() < 1.1 * classifier::TOLERANCE;
            assert!(gradient.iter().all(is_small), "{gradient:?}");
        }
    });
}

#[test]
fn with_uneven_costs_a_cascade_pays_for_what_it_reads_and_lowers_the_risk() {
    let costs = [2.0, 7.0, 0.5];
    let alpha = 0.02;
    on_landsat(900, &costs, |host, table, training| {
        let risk = |gates: &[Gate]| {
            let Point { budget, error } =
                Classified::new(host, training, table).unwrap().measure(host, gates);
            error + alpha * (2.0 + 7.5 * budget)
        };
        for method in
            [Method::LpShifted, Method::LpConfidence, Method::LpStagewise, Method::Alternating]
        {
            // A program minimises only a bound on the risk, so a later fixed stage may beat it.
            let rivals = if method.is_program() { 0..1 } else { 0..3 };
            let fixed = rivals.map(|stage| risk(&training.fixed(stage))).fold(1.0, f64::min);
            let fitter = Fitter::new(host, training, method, MOST_ITERATIONS).unwrap();
            let gates = fitter.fit(host, alpha, 0).unwrap().gates.unwrap();
            assert!(risk(&gates) < fixed, "{method:?}: {} against {fixed}", risk(&gates));
            let all = decisions(training, &gates, table, |_| 4);
            assert!(
                all.iter().all(|row| row.cost == Some(costs[..row.stage.unwrap()].iter().sum()))
            );
            assert_eq!(decisions(training, &gates, table, |row| all[row].stage.unwrap()), all);
            let of_row = |(row, &label): (&Decision, &u16)| {
                f64::from(row.answer != Some(label.into())) + alpha * row.cost.unwrap()
            };
            let shipped = all.iter().zip(&table.labels).map(of_row).sum::<f64>() / all.len() as f64;
            assert_relative_eq!(risk(&gates), shipped, max_relative = 1e-12);
        }
    });
}

#[test]
fn every_myopic_stage_passes_on_the_same_share() {
    on_landsat(400, &[1.0; 3], |_, table, training| {
        for (share, reaching) in [(0.001, [400, 0, 0]), (0.3, [400, 120, 36]), (0.999, [400; 3])] {
            let all = decisions(training, &myopic::fit(training, share), table, |_| 4);
            let count = |k| all.iter().filter(|row| row.stage > Some(k)).count();
            assert_eq!([0, 1, 2].map(count), reaching);
        }
    });
}

#[test]
fn alphas_span_the_range_in_units_of_the_later_sensors_cost() {
    let sensors = [100.0, 1.0, 3.0].map(|cost| Sensor { cost, ..Sensor::of_unit_cost(vec![0]) });
    let grid = Method::Lp.grid(16, &sensors);
    assert_eq!((grid.len(), grid[0], grid[15]), (16, 0.001, 0.25));
    assert_eq!(Method::Myopic.grid(3, &sensors), [0.25, 0.5, 0.75]);
}
