//! How the search sees rows of which most values are 0, such as counts of words. It never centres them, so they stay
//! sparse, and never scales a column by its variance, which would blow up the rare ones.

use itertools::Itertools;

use super::job::Job;
use super::options::{FitOptions, LocalModel};
use super::source::Sets;
use super::views::{SQUARED_LENGTH, widths};
use crate::methods::search::View;
use crate::policy::{Scaling, Selected};
use crate::tables::{Labelled, MOST_COLUMNS};

/// A dense table is taken as sparse if it has so many columns, and at most this share of its values are not 0.
const FEWEST_COLUMNS: usize = 256;
const MOST_FILLED: f64 = 0.05;
/// Columns are alike in scale if the largest of their usual values is at most this many times the median.
const ALIKE: f64 = 8.0;

pub(super) fn suits(table: &Labelled, sets: &Sets, options: &FitOptions) -> bool {
    let width = table.columns.len();
    let has_shape = table.shape.is_some()
        || options.image.is_some()
        || options.window.is_some()
        || options.model == LocalModel::NarrowLenet;
    let is_mostly_zero = || {
        let sample = &sets.train[..sets.train.len().min(1_000)];
        let filled: usize = sample.iter().map(|&at| table.stored_row(at).entries().count()).sum();
        filled as f64 <= MOST_FILLED * (sample.len() * width) as f64
    };
    let may_be = width >= FEWEST_COLUMNS
        && table.categories.is_empty()
        && !has_shape
        && options.searches(table);
    table.sparse.is_some() || may_be && is_mostly_zero()
}

#[derive(Clone, Copy, Default)]
struct Statistics {
    /// The rows in which the column is not 0, and the sum of the squares of its values.
    rows: f64,
    squares: f64,
    /// The sum of its values, and for each class that of the square of its own sum over its rows.
    sum: f64,
    by_class: f64,
}

impl Statistics {
    /// The mean square of its values other than 0.
    fn usual(self) -> f64 {
        if self.squares > 0.0 { self.squares / self.rows } else { 1.0 }
    }

    /// How much of it the classes of so many rows explain, in units of its usual value.
    fn merit(self, rows: f64) -> f64 {
        (self.by_class - self.sum * self.sum / rows) / self.usual() / self.rows.max(1.0).sqrt()
    }
}

fn statistics(table: &Labelled, train: &[usize]) -> Vec<Statistics> {
    let mut all = vec![Statistics::default(); table.columns.len()];
    let by_class = train.iter().copied().sorted_by_key(|&at| table.answers[at]).collect_vec();
    for rows in by_class.chunk_by(|&a, &b| table.answers[a] == table.answers[b]) {
        let entries = rows
            .iter()
            .flat_map(|&at| table.stored_row(at).entries())
            .sorted_by_key(|entry| entry.0)
            .collect_vec();
        for same in entries.chunk_by(|a, b| a.0 == b.0) {
            let (column, values) =
                (&mut all[same[0].0 as usize], same.iter().map(|entry| f64::from(entry.1)));
            let sum: f64 = values.clone().sum();
            column.rows += same.len() as f64;
            column.squares += values.map(|x| x * x).sum::<f64>();
            column.sum += sum;
            column.by_class += sum * sum / rows.len() as f64;
        }
    }
    all
}

/// The columns that are ever used and, for a budget or a vast table, the most telling of them.
pub(super) fn views(&Job { source, encoded, sets, budget, .. }: &Job<'_>) -> Vec<View> {
    let (table, rows) = (source.table, sets.train.len() as f64);
    let statistics = statistics(table, &sets.train);
    // The winner trains on the validation rows too.
    let mut is_used = statistics.iter().map(|column| column.rows > 0.0).collect_vec();
    sets.validation
        .iter()
        .flat_map(|&at| table.stored_row(at).entries())
        .for_each(|(column, _)| is_used[column as usize] = true);
    is_used[0] |= !is_used.contains(&true);
    let merit = |&column: &usize| statistics[column].merit(rows);
    let ranked = is_used
        .iter()
        .positions(|&is| is)
        .sorted_by(|a, b| merit(b).total_cmp(&merit(a)))
        .take(MOST_COLUMNS)
        .collect_vec();
    let usual = ranked
        .iter()
        .map(|&column| statistics[column].usual().sqrt())
        .sorted_by(f64::total_cmp)
        .collect_vec();
    let are_alike = usual[usual.len() - 1] <= ALIKE * usual[usual.len() / 2];

    let view = |count: usize, has_own_scale: bool| {
        let columns = ranked[..count].iter().copied().sorted_unstable().collect_vec();
        let own = |column: usize| {
            if has_own_scale { statistics[column].usual().sqrt().recip() } else { 1.0 }
        };
        let squares: f64 =
            columns.iter().map(|&column| statistics[column].squares * own(column).powi(2)).sum();
        let common = if squares > 0.0 {
            (SQUARED_LENGTH.min(count as f64) * rows / squares).sqrt()
        } else {
            1.0
        };
        let scale =
            columns.iter().map(|&column| ((common * own(column)) as f32).min(f32::MAX)).collect();
        let scaling = Scaling::new(vec![0.0; count], scale);
        let selection =
            columns.iter().map(|&column| Selected { column, value: true, ..Selected::default() });
        let selection = if count < table.columns.len() { selection.collect() } else { Vec::new() };
        let preprocessing = match selection.is_empty() {
            true => encoded.preprocessing.clone(),
            false => encoded.preprocessing.selecting(selection),
        };
        let kind = if has_own_scale { "sparse columns, each scaled" } else { "sparse columns" };
        let mut view =
            View::flat(kind, preprocessing, if has_own_scale { scaling.coarse() } else { scaling });
        view.entries =
            Some(columns.iter().map(|&column| statistics[column].rows).sum::<f64>() / rows);
        view
    };
    let is_vast = ranked.len() * table.classes.len() > 1 << 22;
    let fewer = widths(ranked.len(), true)
        .filter(|&count| budget.parameters.or(budget.bytes).is_some() || is_vast && count >= 1_024);
    let counts = std::iter::once(ranked.len()).chain(fewer).collect_vec();
    let kinds = [false, true].into_iter().take(if are_alike { 1 } else { 2 });
    kinds
        .flat_map(|has_own_scale| counts.iter().map(move |&count| (count, has_own_scale)))
        .map(|(count, own)| view(count, own))
        .collect()
}
