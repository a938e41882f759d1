//! The solver against clarabel, which gets the paper's form of each program.

use approx::assert_relative_eq;

use super::general::{Chained, Paper, sparse};
use super::interior::Status;
use super::sample::Sample;
use super::*;
use crate::clarabel::minimum;
use crate::device::Device;
use crate::ops::host::Host;
use crate::runtime::Context;

fn on_threads<T>(threads: usize, work: impl FnOnce(&Host<'_>) -> T) -> T {
    let context = Context::new(Device::cpu(threads).unwrap(), &[]).unwrap();
    work(&Host::new(&context, threads).unwrap())
}

fn solved(sample: &Sample, threads: usize, most_iterations: usize) -> Solution {
    on_threads(threads, |host| {
        let basis = Basis::new(host, sample.features(host)).unwrap();
        solve(host, &basis, &sample.savings, most_iterations).unwrap()
    })
}

#[track_caller]
fn ours(sample: &Sample) -> f64 {
    let Solution { status, iterations, gap, optimum } = solved(sample, 1, MOST_ITERATIONS);
    assert!(status == Status::Optimal && gap <= 1e-7, "{status:?} at {gap:e} after {iterations}");
    assert!(iterations <= 60 || sample.rows.len() > 2_000, "{iterations} iterations");
    optimum.unwrap().objective
}

#[track_caller]
fn theirs(sample: &Sample) -> f64 {
    minimum(&sparse(&Paper(&on_threads(1, |host| sample.features(host)), &sample.savings)), 1e-9)
}

/// The epsilon is for an optimum of 0, which clarabel only nears.
#[track_caller]
fn assert_same(ours: f64, theirs: f64) {
    assert_relative_eq!(ours, theirs, epsilon = 1e-7, max_relative = 1e-6);
}

/// Seeded programs of 2 to 5 stages with both kinds of savings, each changed in some way.
fn programs(rows: usize, change: impl Fn(&mut Sample)) -> impl Iterator<Item = Sample> {
    (0..8).map(move |seed: usize| {
        let widths = &[6, 8, 9, 12][..1 + seed / 2];
        let mut sample = Sample::new(rows, widths, seed % 2 == 1, (rows + seed) as u64);
        change(&mut sample);
        sample
    })
}

#[track_caller]
fn agrees(rows: usize, change: impl Fn(&mut Sample)) {
    programs(rows, change).for_each(|sample| assert_same(ours(&sample), theirs(&sample)));
}

fn each_row(change: impl Fn(usize, &mut [f64])) -> impl Fn(&mut Sample) {
    move |sample| sample.rows.iter_mut().enumerate().for_each(|(i, row)| change(i, row))
}

#[test]
fn random_programs() {
    [30, 256, 601].into_iter().for_each(|rows| agrees(rows, |_| ()));
}

#[test]
fn collinear_constant_zero_and_rare_features() {
    agrees(200, each_row(|_, x| (x[3], x[4]) = (x[1], 0.3 * x[1] - 7.0 * x[2] + 1.0)));
    agrees(200, each_row(|_, x| (x[1], x[2]) = (5.5, 0.0)));
    agrees(200, each_row(|i, x| (x[1], x[2]) = (f64::from(i == 7), f64::from(i % 90 == 0))));
    agrees(20, each_row(|_, x| x.fill(0.0)));
}

#[test]
fn scales_that_differ_by_a_million() {
    agrees(200, each_row(|_, x| (x[1], x[2]) = (1e3 * x[1], 1e-3 * x[2])));
    agrees(200, each_row(|_, x| x[3] *= 1e6));
    // These are too much for clarabel, but leave the optimum as it was.
    let extreme = each_row(|_, x| (x[1], x[2], x[3]) = (1e12 * x[1], 1e-12 * x[2], x[3] + 1e6));
    for (plain, changed) in programs(200, |_| ()).zip(programs(200, extreme)) {
        assert_same(ours(&changed), theirs(&plain));
    }
}

#[test]
fn savings_that_are_zero() {
    for sample in programs(50, |sample| sample.savings.values.fill(0.0)) {
        assert_eq!(ours(&sample), 0.0);
        assert_same(0.0, theirs(&sample));
    }
    agrees(200, |sample| sample.savings.values[..150 * sample.savings.stages].fill(0.0));
    agrees(200, |Sample { savings, .. }| {
        savings.values.chunks_mut(savings.stages).for_each(|pi| pi[savings.stages / 2..].fill(0.0));
    });
}

#[test]
fn separable_rows() {
    let separate = |Sample { rows, savings, .. }: &mut Sample| {
        for (x, pi) in rows.iter().zip(savings.values.chunks_mut(savings.stages)) {
            pi.fill(0.0);
            pi[(1..savings.stages).take_while(|&k| x[k] + 0.3 * x[5] > -0.4).count()] = 1.0;
        }
    };
    for sample in programs(200, separate) {
        assert_same(ours(&sample), 0.0);
        assert_same(0.0, theirs(&sample));
    }
}

#[test]
fn fewer_rows_than_features() {
    [1, 2, 5].into_iter().for_each(|rows| agrees(rows, |_| ()));
    let wide = Sample::new(25, &[40, 90], false, 0);
    assert_same(ours(&wide), theirs(&wide));
}

#[test]
fn the_chained_form_has_the_papers_optimum() {
    for sample in programs(60, |_| ()) {
        let features = on_threads(1, |host| sample.features(host));
        assert_same(minimum(&sparse(&Chained(&features, &sample.savings)), 1e-9), theirs(&sample));
    }
}

#[test]
fn a_solve_that_does_not_converge_gives_no_answer() {
    let mut sample = Sample::new(300, &[4, 7], true, 0);
    let Solution { status, iterations, gap, optimum } = solved(&sample, 1, 3);
    assert_eq!((status, iterations, optimum.is_some()), (Status::IterationLimit, 3, false));
    assert!(gap > 1e-7 && gap < 1.0);
    for bad in [f64::NAN, f64::INFINITY] {
        sample.rows[17][2] = bad;
        let Solution { status, optimum, .. } = solved(&sample, 1, MOST_ITERATIONS);
        assert_eq!((status, optimum.is_some()), (Status::Stalled, false));
    }
}

#[test]
fn any_number_of_threads_gives_the_same_bits() {
    let sample = Sample::new(5_000, &[9, 20], true, 0);
    let [one, two, five] =
        [1, 2, 5].map(|threads| solved(&sample, threads, MOST_ITERATIONS).optimum.unwrap().weights);
    assert!(one == two && one == five);
}

#[test]
fn many_rows_are_merged_and_reach_the_optimum_of_the_whole() {
    let mut merged = 0;
    for (seed, widths) in [&[4][..], &[3, 6], &[3, 4, 6]].into_iter().cycle().take(6).enumerate() {
        let sample = Sample::new(12_000, widths, seed % 2 == 1, seed as u64);
        on_threads(2, |host| {
            let basis = Basis::new(host, sample.features(host)).unwrap();
            let whole =
                interior::solve(host, &basis, &sample.savings, MOST_ITERATIONS, 1e-7).unwrap();
            let optimum = whole.optimum.unwrap();
            let solution = solve(host, &basis, &sample.savings, MOST_ITERATIONS).unwrap();
            let found = solution.optimum.unwrap();
            assert!(solution.gap <= 1e-7);
            assert_same(found.objective, optimum.objective);
            assert_same(
                basis.features.objective(host, &sample.savings, &found.weights),
                found.objective,
            );
            merged += usize::from(found.weights != optimum.weights);
        });
    }
    assert!(merged >= 5, "only {merged} of 6 were solved by merging");
    let sample = Sample::new(3_000, &[2, 3], true, 0);
    assert_same(ours(&sample), theirs(&sample));
}

/// Smaller programs take no centring correctors.
#[test]
fn programs_of_many_weights_have_clarabels_objective() {
    for shifted in [false, true] {
        let sample = Sample::new(500, &[25, 45], shifted, 0);
        assert_same(ours(&sample), theirs(&sample));
    }
}
