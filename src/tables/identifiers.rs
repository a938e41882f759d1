//! Tells the columns of numbers that are ids or times from those that are measurements.
//! `docs/certificate.md` gives the rules.

use chrono::NaiveDate;
use itertools::Itertools;

use super::groups::Keys;
use super::labelled::Labelled;
use super::names::{is_named_as_id, is_named_as_time};

/// An id with up to so many values is a category, at whose new values a policy defers.
pub const FEW_IDS: usize = 100;
const FEWEST_ROWS: usize = 50;
const SAMPLE: usize = 1_000;
/// Sorting a whole column is slow, so no more are sorted than a table has ids.
const MOST_SORTED: usize = 8;
const SORTED_CELLS: usize = 2_000_000;
/// If more columns than this, or than half, merely might be ids, they are measurements of one kind.
const MOST_DOUBTFUL: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Finding {
    Ids,
    Times,
    /// Ids that are few enough to be categories.
    Codes,
    /// A measurement that the rows of one id may share. It stays a feature, and may be the group.
    Shared,
}

/// Whether these are all Unix times from 1995 to 2050, in seconds or a thousandth of a larger unit.
fn are_unix_times(low: f64, high: f64) -> bool {
    [1.0, 1e3, 1e6, 1e9].iter().any(|unit| low >= 7.9e8 * unit && high <= 2.53e9 * unit)
}

/// Whether a number is a date as 203104 or 20310407 is, perhaps with a time of day after it.
fn is_written_date(value: f64) -> bool {
    let digits = format!("{value}");
    let part = |from: usize, to: usize| digits.get(from..to).and_then(|part| part.parse().ok());
    let year = part(0, 4).filter(|year| (1970..2100).contains(year));
    let date = |(year, month)| NaiveDate::from_ymd_opt(year as i32, month, part(6, 8).unwrap_or(1));
    [6, 8, 10, 12, 14].contains(&digits.len())
        && value.fract() == 0.0
        && year.zip(part(4, 6)).and_then(date).is_some()
}

/// Whether sorted values are spread about evenly between their ends.
fn is_even(sorted: &[f64]) -> bool {
    let (low, last) = (sorted[0], sorted.len() - 1);
    let off =
        |(at, value): (usize, &f64)| (value - low) / (sorted[last] - low) - at as f64 / last as f64;
    sorted.iter().enumerate().all(|place| off(place).abs() < 0.15)
}

/// Whether sorted values thin out toward the largest, as measurements do. Ids end at the latest one, or
/// come in ranges with gaps between them.
fn thins_out(different: &[f64]) -> bool {
    let marks = (1..100).map(|hundredth| different[different.len() * hundredth / 100]);
    let gaps = marks.tuple_windows().map(|(low, high)| high - low).collect_vec();
    let middle = gaps[9..89].iter().copied().sorted_by(f64::total_cmp).collect_vec();
    let [usual, widest] = [middle[40], middle[79]];
    widest < 10.0 * usual && gaps[93] > 3.0 * usual && gaps[97] > 1.5 * gaps[93]
}

/// A column's values in some rows, without the missing ones.
struct Values {
    sorted: Vec<f64>,
    different: Vec<f64>,
    is_whole: bool,
    is_monotonic: bool,
}

impl Values {
    fn new(values: impl Iterator<Item = f64>) -> Option<Self> {
        let mut sorted = values.filter(|value| !value.is_nan()).collect_vec();
        let is_monotonic = sorted.is_sorted() || sorted.iter().rev().is_sorted();
        sorted.sort_unstable_by(f64::total_cmp);
        let different = sorted.iter().copied().dedup().collect_vec();
        let is_whole = different.iter().all(|value| value.fract() == 0.0);
        (different.len() > 1).then_some(Self { sorted, different, is_whole, is_monotonic })
    }

    /// A few zeros or the like may stand for an unknown time.
    fn are_times(&self) -> bool {
        let end = self.sorted.len() / 20;
        let most = &self.sorted[end..self.sorted.len() - end];
        are_unix_times(most[0], most[most.len() - 1])
            || most.iter().dedup().all(|&value| is_written_date(value))
    }

    /// Whether no value comes twice, though measurements that lay so close would have; or whether
    /// they rise by one step, as a clock's do.
    fn are_serial(&self) -> bool {
        let gaps = self.different.windows(2).map(|pair| pair[1] - pair[0]);
        let gaps = gaps.sorted_unstable_by(f64::total_cmp).collect_vec();
        let [small, usual, large] = [1, 5, 9].map(|tenths| gaps[gaps.len() * tenths / 10]);
        let expected_repeats = 0.35 * gaps.len() as f64 / usual;
        self.different.len() == self.sorted.len()
            && (large < 1.5 * small || (self.is_whole && expected_repeats >= 7.0))
    }
}

/// Whether the answers in these rows depend on a column's value, by a chi-squared test on its eighths.
fn has_bearing(table: &Labelled, rows: &[(f64, usize)]) -> bool {
    let mut counts = vec![[0.0; 8]; table.classes.len()];
    for (rank, &(_, row)) in rows.iter().enumerate() {
        counts[usize::from(table.answers[row])][8 * rank / rows.len()] += 1.0;
    }
    let [mut statistic, mut freedom] = [0.0_f64, -7.0];
    for class in &counts {
        let expected = class.iter().sum::<f64>() / 8.0;
        if expected > 0.0 {
            statistic +=
                class.iter().map(|count| (count - expected).powi(2) / expected).sum::<f64>();
            freedom += 7.0;
        }
    }
    statistic > freedom + 5.0 * (2.0 * freedom).sqrt()
}

/// What a whole column holds, and whether that is in doubt.
fn examine(table: &Labelled, column: usize, all: &[f64]) -> Option<(Finding, bool)> {
    let values = Values::new(all.iter().copied())?;
    let Values { ref sorted, ref different, is_whole, is_monotonic } = values;
    let count = different.len();
    let (low, span) = (different[0], different[count - 1] - different[0]);
    let kind = if is_whole { Finding::Ids } else { Finding::Times };
    let is_nearly_unique = 10 * count >= 9 * sorted.len();
    if values.are_serial() || (is_monotonic && is_nearly_unique && is_even(sorted)) {
        return Some((kind, false));
    }
    // Rows of one value come in no order, since a table may be sorted by its answers.
    let mixed = |row: usize| (row as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let rows = all.iter().copied().zip(0..).filter(|row| !row.0.is_nan());
    let rows =
        rows.sorted_unstable_by(|a, b| a.0.total_cmp(&b.0).then(mixed(a.1).cmp(&mixed(b.1))));
    let rows = rows.collect_vec();
    if is_whole {
        let likeness = Keys::of_numbers(all).likeness(table, Some(column));
        let one_of_each = rows.iter().copied().dedup_by(|a, b| a.0 == b.0).collect_vec();
        let counts_up = is_even(sorted) && count as f64 > 0.9 * span;
        let least = if is_even(sorted) && count > FEW_IDS { Keys::ALIKE } else { Keys::MUCH_ALIKE };
        if likeness > least && count <= FEW_IDS && 10 * count <= all.len() {
            return counts_up.then_some((Finding::Codes, false));
        } else if likeness > least && (counts_up || !has_bearing(table, &one_of_each)) {
            return Some((
                if thins_out(different) { Finding::Shared } else { Finding::Ids },
                false,
            ));
        }
    }
    let is_offset = low > 10.0 * span;
    let may_be = is_monotonic
        || (is_even(sorted) && (is_offset || (is_whole && (count > 300 || is_nearly_unique))));
    (may_be && !has_bearing(table, &rows)).then_some((kind, true))
}

/// What each of these columns holds, if it is no measurement. `value` gives a column's value in a row,
/// with all of its digits.
pub fn find(
    table: &Labelled,
    columns: &[usize],
    value: &dyn Fn(usize, usize) -> f64,
) -> Vec<(usize, Finding)> {
    let rows = table.answers.len();
    if rows < FEWEST_ROWS {
        return Vec::new();
    }
    let whole_column = |column| (0..rows).map(move |row| value(column, row));
    let (mut found, mut suspects) = (Vec::new(), Vec::new());
    for &column in columns {
        let sample = (0..rows).step_by(rows.div_ceil(SAMPLE)).map(|row| value(column, row));
        let Some(sample) = Values::new(sample) else { continue };
        let name = &table.columns[column];
        let is_varied = sample.different.len() > 20;
        if sample.is_whole && is_named_as_id(name) {
            let count = whole_column(column).map(f64::to_bits).unique().take(FEW_IDS + 1).count();
            let is_code = count <= FEW_IDS && 10 * count <= rows;
            found.push((column, if is_code { Finding::Codes } else { Finding::Ids }));
        } else if sample.are_times()
            || (is_varied && is_named_as_time(name) && is_even(&sample.sorted))
        {
            found.push((column, Finding::Times));
        } else if is_varied
            && (sample.is_whole || sample.is_monotonic || is_even(&sample.different))
        {
            let rank = (sample.is_monotonic, sample.is_whole, sample.different.len());
            suspects.push((std::cmp::Reverse(rank), column));
        }
    }
    let suspects = suspects.into_iter().sorted().take((SORTED_CELLS / rows).clamp(2, MOST_SORTED));
    let examined = suspects.filter_map(|(_, column)| {
        Some((column, examine(table, column, &whole_column(column).collect_vec())?))
    });
    let (doubtful, sure): (Vec<_>, Vec<_>) = examined.partition(|(_, (_, doubt))| *doubt);
    let are_few = doubtful.len() <= MOST_DOUBTFUL.min(table.columns.len() / 2);
    let taken = sure.into_iter().chain(doubtful.into_iter().filter(|_| are_few));
    found.extend(taken.map(|(column, (kind, _))| (column, kind)));
    found.sort_by_key(|found| found.0);
    found
}
