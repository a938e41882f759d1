//! Which rows of a table are not independent: those of one id, and copies.

use itertools::Itertools;
use twox_hash::XxHash64;

use super::categories::is_missing;
use super::labelled::Labelled;
use super::message::quoted;
use super::names::is_named_as_id;
use super::spelling::loose_key;
use crate::caller;
use crate::note::NoteKind;
use crate::tables::copies::{self, Links, Matrix};

/// The same number for each spelling of an id.
pub fn id_key(id: &str) -> u64 {
    XxHash64::oneshot(0, loose_key(id).as_bytes())
}

/// Each row's id, as a number. A row that has none is a group of its own.
#[derive(Default)]
pub struct Keys(Vec<Option<u64>>);

impl Keys {
    /// The least likeness of the rows of a group, and that of rows which are all but copies.
    pub const ALIKE: f64 = 0.15;
    pub const MUCH_ALIKE: f64 = 0.5;

    /// They keep the numbers' order.
    pub fn of_numbers(numbers: &[f64]) -> Self {
        let key = |bits: u64| if bits >> 63 == 1 { !bits } else { bits | 1 << 63 };
        Self(numbers.iter().map(|x| (!x.is_nan()).then(|| key((x + 0.0).to_bits()))).collect())
    }

    pub fn push(&mut self, id: &str) {
        self.0.push((!is_missing(id)).then(|| id_key(id)));
    }

    /// How much nearer a row is to another of its key than to one of the next key, as a share of the
    /// distance between any two rows: in the answers, or in whichever column shows it most. It is 0 if
    /// chance could account for that, and so it is for a measurement, whose next value is as good as its own.
    pub fn likeness(&self, table: &Labelled, but: Option<usize>) -> f64 {
        const MOST_TRIALS: usize = 4_000;
        let mixed = |row: usize| XxHash64::oneshot(1, &(row as u64).to_le_bytes());
        let rows = self.0.iter().zip(0..).filter_map(|(key, row)| Some(((*key)?, mixed(row), row)));
        let rows = rows.sorted_unstable().collect_vec();
        let mut trials = Vec::new();
        for (group, next) in rows.chunk_by(|a, b| a.0 == b.0).tuple_windows() {
            let others = group.as_chunks().0.iter().zip(next.iter().rev()).take(4);
            let any = |mixed: u64| (mixed % rows.len() as u64) as usize;
            trials.extend(others.map(|([a, b], c)| [a.2, b.2, c.2, any(a.1)]));
        }
        let trials = trials.iter().step_by(trials.len().div_ceil(MOST_TRIALS).max(1)).collect_vec();
        let excess = |distance: &dyn Fn(usize, usize) -> f64| {
            let [mut sum, mut squares, mut usual] = [0.0_f64; 3];
            for &&[row, same, next, any] in &trials {
                let gain = distance(row, next) - distance(row, same);
                if gain.is_finite() && distance(row, any).is_finite() {
                    sum += gain;
                    squares += gain * gain;
                    usual += distance(row, any);
                }
            }
            if sum > 4.0 * squares.sqrt() { sum / usual } else { 0.0 }
        };
        let width = table.columns.len();
        let of_column = |column: usize| {
            let value = |row: usize| f64::from(table.values[row * width + column]);
            match table.categories.get(column).is_some_and(|known| !known.names().is_empty()) {
                true => excess(&|a, b| f64::from(value(a).to_bits() != value(b).to_bits())),
                false => excess(&|a, b| (value(a) - value(b)).abs()),
            }
        };
        let columns = (0..width).step_by(width.div_ceil(64)).filter(|&column| Some(column) != but);
        let of_answers = excess(&|a, b| f64::from(table.answers[a] != table.answers[b]));
        columns.map(of_column).fold(of_answers, f64::max)
    }
}

/// A column that is no feature, and might be the group.
pub struct Candidate {
    pub name: String,
    pub keys: Keys,
    /// Its rows must be so alike for it to be the group, unless it is named as ids are.
    pub least_likeness: f64,
}

impl Labelled {
    /// Takes for the group the column of ids that repeat which has the fewest values. One whose
    /// rows are seen to be alike comes before one that is only named as ids.
    pub(super) fn choose_group(&mut self, candidates: Vec<Candidate>) {
        const FEWEST_GROUPS: usize = 20;
        let rows = self.answers.len();
        let ranked =
            candidates.into_iter().filter_map(|Candidate { name, keys, least_likeness }| {
                let links =
                    Links::of_keys(keys.0.iter().enumerate().map(|(row, key)| key.ok_or(row)));
                let count = Some(links.count())
                    .filter(|count| (FEWEST_GROUPS + 1..rows).contains(count))?;
                let is_alike = keys.likeness(self, None) > least_likeness;
                (is_alike || is_named_as_id(&name)).then_some(((!is_alike, count), name, links))
            });
        let Some(((_, count), name, links)) = ranked.min_by_key(|ranked| ranked.0) else { return };
        self.notes.push(NoteKind::Grouped.says(format!(
            "the ids in {} repeat, so it is the group: each of its {count} values stays on one side of \
             every split and counts once, and the certificate is for a random row of a new group. {}",
            quoted(&name),
            if_independent()
        )));
        (self.group, self.groups) = (Some(name), Some(links.numbered()));
    }

    /// Puts the rows that are copies of each other in one group.
    pub fn group_copies(&mut self) {
        let matrix = Matrix { values: &self.values, width: self.columns.len() };
        let rows = matrix.rows();
        let runs = || self.group.is_none().then(|| copies::distinct_runs(matrix)).flatten();
        let Some(found) = copies::copies(matrix).or_else(runs) else { return };
        let by_column = self.groups.as_ref().map(|groups| Links::of_keys(groups.iter()));
        let mut links = by_column.unwrap_or_else(|| Links::new(rows));
        let before = links.count();
        links.absorb(found, rows);
        let count = links.count();
        // Rows that many groups have in common would chain them all into one.
        let chains =
            self.groups.is_some() && links.sizes().iter().any(|&size| 2 * size as usize > rows);
        if count == before || chains {
            return;
        }
        self.notes.push(NoteKind::Copies.says(format!(
            "some rows are copies or near copies of others. They stay on one side of every split and \
             count once, which leaves {count} of {rows}. {}",
            if_independent()
        )));
        self.groups = Some(links.numbered());
    }
}

/// The sentence that gives the other reading of rows that were grouped unasked.
pub fn if_independent() -> &'static str {
    caller::choose(
        "If the rows are independent, use --group none.",
        "If the rows are independent, give `group` as \"none\".",
    )
}

/// What stands in place of a column's name to say that the rows are independent.
pub const NO_GROUP: &str = "none";
