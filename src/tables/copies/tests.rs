use itertools::Itertools;
use rand::rngs::ChaCha8Rng;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};

use super::*;

fn normal(random: &mut ChaCha8Rng) -> f32 {
    (0..12).map(|_| random.random::<f32>()).sum::<f32>() - 6.0
}

/// Each row comes with the number of its original. `noisy` further columns are drawn for each copy.
fn drawn(
    seed: u64,
    [originals, width, noisy]: [usize; 3],
    jitter: f32,
    copies: impl Fn(usize) -> usize,
) -> Vec<(usize, Vec<f32>)> {
    let random = &mut ChaCha8Rng::seed_from_u64(seed);
    let mut rows = Vec::new();
    for original in 0..originals {
        let values = (0..width).map(|_| normal(random)).collect_vec();
        for _ in 0..copies(original) {
            let mut row = values.iter().map(|x| x + jitter * normal(random)).collect_vec();
            row.extend((0..noisy).map(|_| normal(random)));
            rows.push((original, row));
        }
    }
    rows
}

/// How many sets a search finds, over how many originals there are.
fn found(rows: &[(usize, Vec<f32>)], search: fn(Matrix<'_>) -> Option<Links>) -> Option<f64> {
    let values = rows.iter().flat_map(|row| row.1.clone()).collect_vec();
    let links = search(Matrix { values: &values, width: rows[0].1.len() })?;
    Some(links.count() as f64 / rows.iter().map(|row| row.0).unique().count() as f64)
}

#[test]
fn copies_are_found_in_any_order_whatever_their_number_and_the_columns_that_vary() {
    type Count = fn(usize) -> usize;
    let cases: [([usize; 3], f32, Count); 11] = [
        ([1_000, 6, 1], 0.0, |_| 10),
        ([1_000, 6, 0], 0.02, |_| 10),
        ([1_000, 6, 2], 0.01, |_| 4),
        ([2_000, 5, 1], 0.0, |_| 2),
        ([1_000, 8, 3], 0.0, |at| 1 + at % 7),
        ([3_000, 6, 1], 0.0, |at| if at % 20 == 0 { 8 } else { 1 }),
        ([3_000, 6, 0], 0.0, |at| if at % 30 == 0 { 2 } else { 1 }),
        ([800, 2, 0], 0.0, |_| 5),
        ([500, 100, 0], 0.05, |_| 3),
        ([150, 6, 1], 0.0, |_| 140),
        ([8_000, 6, 1], 0.005, |_| 5),
    ];
    for (seed, (sizes, jitter, count)) in (0..).zip(cases) {
        let mut rows = drawn(seed, sizes, jitter, count);
        rows.shuffle(&mut ChaCha8Rng::seed_from_u64(seed));
        let ratio = found(&rows, copies);
        assert!(ratio.is_some_and(|ratio| (0.95..1.03).contains(&ratio)), "case {seed}: {ratio:?}");
    }
}

#[test]
fn independent_rows_are_no_copies_however_coarse_clustered_or_sorted() {
    type Change = fn(&mut [f32]);
    let changes: [Change; 6] = [
        |_| {},
        |row| row.iter_mut().for_each(|x| *x = x.round()),
        |row| row.iter_mut().for_each(|x| *x = (10.0 * *x).round()),
        |row| row.iter_mut().for_each(|x| *x = f32::from(*x > 1.0)),
        |row| (1..row.len()).for_each(|at| row[at] = row[0] + 0.001 * row[at]),
        |row| (1..row.len()).for_each(|at| row[at] = (2.0 * row[0]).round() + 0.01 * row[at]),
    ];
    for (seed, (change, sizes)) in
        (0..).zip(changes.iter().cartesian_product([[300, 4, 0], [3_000, 1, 0], [3_000, 7, 0]]))
    {
        let mut rows = drawn(seed, sizes, 0.0, |_| 1);
        rows.iter_mut().for_each(|row| change(&mut row.1));
        assert_eq!([found(&rows, copies), found(&rows, runs)], [None; 2], "case {seed}");
        rows.sort_by(|a, b| a.1[0].total_cmp(&b.1[0]));
        // Tight clusters that come one after another are just what visits look like.
        if seed < 15 {
            assert_eq!(found(&rows, distinct_runs), None, "case {seed}, sorted");
        }
    }
}

#[test]
fn runs_are_found_where_their_rows_are_too_far_apart_to_be_copies() {
    for (seed, (sizes, jitter)) in (0..).zip([([1_000, 6, 0], 0.15), ([12, 6, 1], 0.0)]) {
        let ratio = found(&drawn(seed, sizes, jitter, |_| 8), distinct_runs);
        assert!(ratio.is_some_and(|ratio| (0.9..1.1).contains(&ratio)), "case {seed}: {ratio:?}");
    }
}
