//! Rows that are not independent though no column says so: retries, and runs of like rows.
//! `docs/certificate.md` gives the rules.

mod exact;
mod near;
mod runs;
mod scale;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::hash::Hash;

use twox_hash::XxHash64;

/// With fewer rows, nothing can be told from chance.
const FEWEST_ROWS: usize = 40;

/// Rows that lie one after another. A missing value is NaN.
#[derive(Clone, Copy)]
pub struct Matrix<'a> {
    pub values: &'a [f32],
    pub width: usize,
}

impl<'a> Matrix<'a> {
    pub fn rows(self) -> usize {
        self.values.len() / self.width
    }

    pub fn row(self, row: usize) -> &'a [f32] {
        &self.values[row * self.width..][..self.width]
    }

    /// A row that comes more often than this is a part of the traffic, and no retry.
    fn most_copies(self) -> usize {
        (self.rows() / 100).max((self.rows() / 20).clamp(12, 100))
    }
}

/// Hashes rows so that equal values give equal hashes, on any machine and in any release.
#[derive(Default)]
pub struct RowHasher(Vec<u32>);

impl RowHasher {
    pub fn hash(&mut self, row: impl IntoIterator<Item = f32>) -> u64 {
        let bits = |x: f32| if x.is_nan() { u32::MAX } else { (x + 0.0).to_bits().to_le() };
        self.0.clear();
        self.0.extend(row.into_iter().map(bits));
        XxHash64::oneshot(0, bytemuck::cast_slice(&self.0))
    }
}

/// Which rows belong together. Each set's root is its first row.
#[derive(Clone)]
pub struct Links(Vec<u32>);

impl Links {
    pub fn new(rows: usize) -> Self {
        Self((0..).take(rows).collect())
    }

    /// Rows of one key belong together.
    pub fn of_keys<K: Hash + Eq>(keys: impl Iterator<Item = K>) -> Self {
        let mut firsts = HashMap::new();
        Self(keys.zip(0..).map(|(key, row)| *firsts.entry(key).or_insert(row)).collect())
    }

    pub fn root(&mut self, mut row: usize) -> usize {
        while self.0[row] as usize != row {
            self.0[row] = self.0[self.0[row] as usize];
            row = self.0[row] as usize;
        }
        row
    }

    fn join(&mut self, a: usize, b: usize) {
        let [a, b] = [self.root(a), self.root(b)];
        self.0[a.max(b)] = a.min(b) as u32;
    }

    /// At each root the size of its set, and elsewhere 0.
    pub fn sizes(&mut self) -> Vec<u32> {
        let mut sizes = vec![0; self.0.len()];
        (0..self.0.len()).for_each(|row| sizes[self.root(row)] += 1);
        sizes
    }

    pub fn count(&self) -> usize {
        self.0.iter().zip(0..).filter(|&(&parent, row)| parent == row).count()
    }

    /// Adds the links of another's sets that have up to so many rows.
    pub fn absorb(&mut self, mut other: Self, most: usize) {
        let sizes = other.sizes();
        for row in 0..self.0.len() {
            let root = other.root(row);
            if sizes[root] as usize <= most {
                self.join(root, row);
            }
        }
    }

    /// Each row's set. They are numbered from 0 as they first appear.
    pub fn numbered(mut self) -> Vec<u32> {
        let mut numbers = Vec::<u32>::with_capacity(self.0.len());
        let mut count = 0;
        for row in 0..self.0.len() {
            let known = numbers.get(self.root(row)).copied();
            numbers.push(known.unwrap_or(count));
            count += u32::from(known.is_none());
        }
        numbers
    }
}

/// The rows that are copies of each other, in whatever order they come. A few of the columns may
/// differ wholly, as a retry's latency does.
pub fn copies(matrix: Matrix<'_>) -> Option<Links> {
    if matrix.rows() < FEWEST_ROWS {
        return None;
    }
    let scales = scale::of(matrix, 256, 2_000);
    let search = near::Search::new(matrix, &scales);
    let varying = search.as_ref().and_then(near::Search::varying);
    let near = search.zip(varying.as_ref()).and_then(|(search, varying)| search.links(varying));
    let exact = || {
        // Among coarse columns, a few fine ones are those that may vary.
        let fine = scales.iter().filter(|scale| scale.ties < near::MOST_TIES);
        let fine = Some(Vec::from_iter(fine.map(|scale| scale.column)))
            .filter(|fine| 3 * fine.len() <= scales.len());
        let but_for_some =
            [varying, fine].into_iter().flatten().filter(|columns| !columns.is_empty());
        but_for_some.chain([Vec::new()]).find_map(|columns| exact::links(matrix, &columns))
    };
    let mut links = Links::new(matrix.rows());
    links.absorb(near.or_else(exact)?, matrix.most_copies());
    (links.count() < matrix.rows()).then_some(links)
}

/// The runs of neighbours that are far more alike than rows that lie apart.
pub fn runs(matrix: Matrix<'_>) -> Option<Links> {
    runs::Runs::find(matrix).map(|runs| runs.links())
}

/// The same, only if one run tells nothing of the next. A table that is merely sorted has none.
pub fn distinct_runs(matrix: Matrix<'_>) -> Option<Links> {
    runs::Runs::find(matrix).filter(runs::Runs::are_distinct).map(|runs| runs.links())
}
