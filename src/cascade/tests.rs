use approx::assert_relative_eq;
use proptest::prelude::*;

use super::hull::{Point, budget_for, lower_hull};
use super::lp::general::sparse;
use super::lp::{self, dot};
use super::*;
use crate::data::table::Table;
use crate::device::Device;
use crate::experiments::cascade_data::Task;
use crate::ops::host::Host;
use crate::progress::Stages;
use crate::runtime::Context;

proptest! {
    /// Both as a maximum over stages, and as the solver's recursion.
    #[test]
    fn the_risk_identity_holds_on_every_sign_pattern(
        errors in any::<[bool; 5]>(), costs in prop::array::uniform5(0.0..9.0), alpha in 0.0..1.0,
    ) {
        for stages in 2..=5 {
            let paid = |k: usize| alpha * costs[..=k].iter().sum::<f64>();
            let risks = Vec::from_iter((0..stages).map(|k| f64::from(errors[k]) + paid(k)));
            let paper = (1.0 + paid(stages - 1), program::paper(&risks, stages, paid(stages - 1)));
            let shifted = (risks.iter().copied().fold(0.0, f64::max), program::shifted(&risks, stages));
            for (top, lp::Savings { values: pi, .. }) in [paper, shifted] {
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
    let (host, table) =
        (&Host::new(&context, 2).unwrap(), Task::Landsat.load(None, rows).unwrap().train);
    let sensors = Task::Landsat.sensors().into_iter().zip(costs);
    let sensors = Vec::from_iter(sensors.map(|(sensor, &cost)| Sensor { cost, ..sensor }));
    let training =
        Stages::default().run("", "Training", 0, |bar| Training::new(host, &table, &sensors, bar));
    test(host, &table, &training.unwrap());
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
            let fitter = Fitter::new(host, training, method, 0).unwrap();
            let fit = fitter.fit(alpha).unwrap();
            assert_eq!(fit.programs.len(), if method == Method::LpStagewise { 3 } else { 1 });
            for solved in &fit.programs {
                // Where stopping is better for every row, the optimum is 0.
                let theirs = crate::clarabel::minimum(&sparse(&fitter.program(solved)), 1e-8);
                assert_relative_eq!(
                    solved.solution.optimum.as_ref().unwrap().objective,
                    theirs,
                    epsilon = 1e-7,
                    max_relative = 1e-6
                );
            }
        }
    });
}

#[test]
fn the_classifiers_gradient_vanishes_in_f64() {
    on_landsat(600, &[1.0; 2], |_, table, training| {
        let Cascade { stages, .. } = training.fixed(1);
        let features = || stages.iter().flat_map(|stage| &stage.features);
        for (class, own) in stages[1].classifier.iter().enumerate() {
            let all = own.weights.iter().chain([&own.bias]);
            let mut gradient = Vec::from_iter(all.map(|w| classifier::DECAY * w));
            for (row, &label) in table.values.chunks(table.width).zip(&table.labels) {
                let x = Vec::from_iter(features().map(|feature| feature.of(row)).chain([1.0]));
                let odds = Vec::from_iter(
                    stages[1].classifier.iter().map(|c| (dot(&c.weights, &x) + c.bias).exp()),
                );
                let slope =
                    odds[class] / odds.iter().sum::<f64>() - f64::from(class == usize::from(label));
                gradient.iter_mut().zip(x).for_each(|(g, x)| *g += slope * x / table.rows() as f64);
            }
            assert!(
                gradient.iter().all(|slope| slope.abs() < 1.1 * classifier::TOLERANCE),
                "{gradient:?}"
            );
        }
    });
}

#[test]
fn with_uneven_costs_a_cascade_pays_for_what_it_reads_and_lowers_the_risk() {
    let (costs, alpha) = ([2.0, 7.0, 0.5], 0.02);
    on_landsat(900, &costs, |host, table, training| {
        let risk = |cascade: &Cascade| {
            let Point { budget, error } = Point::measure(host, cascade, table);
            error + alpha * (2.0 + 7.5 * budget)
        };
        for method in
            [Method::LpShifted, Method::LpConfidence, Method::LpStagewise, Method::Alternating]
        {
            // A program minimises only a bound on the risk, so a later fixed stage may beat it.
            let rivals = if method.is_program() { 0..1 } else { 0..3 };
            let fixed = rivals.map(|stage| risk(&training.fixed(stage))).fold(1.0, f64::min);
            let fit = Fitter::new(host, training, method, 0).unwrap().fit(alpha).unwrap();
            let cascade = fit.cascade.unwrap();
            assert!(risk(&cascade) < fixed, "{method:?}: {} against {fixed}", risk(&cascade));
            for row in table.values.chunks(table.width) {
                let decision = cascade.decide(row);
                assert_eq!(decision.cost, costs[..=decision.stage].iter().sum::<f64>());
                let bought =
                    |column| if column % 4 <= decision.stage { row[column] } else { f64::NAN };
                assert_eq!(cascade.decide(&Vec::from_iter((0..36).map(bought))), decision);
            }
        }
    });
}

#[test]
fn every_myopic_stage_passes_on_the_same_share() {
    on_landsat(400, &[1.0; 3], |_, table, training| {
        for (share, reaching) in [(0.001, [400, 0, 0]), (0.3, [400, 120, 36]), (0.999, [400; 3])] {
            let cascade = myopic::fit(training, share);
            let count =
                |k| (0..400).filter(|&row| cascade.decide(table.row(row)).stage >= k).count();
            assert_eq!([0, 1, 2].map(count), reaching);
        }
    });
}

#[test]
fn alphas_span_the_range_in_units_of_the_later_sensors_cost() {
    let sensors = [100.0, 1.0, 3.0].map(|cost| Sensor { columns: vec![0], cost });
    let grid = Method::Lp.grid(16, &sensors);
    assert_eq!((grid.len(), grid[0], grid[15]), (16, 0.001, 0.25));
    assert_eq!(Method::Myopic.grid(3, &sensors), [0.25, 0.5, 0.75]);
}
