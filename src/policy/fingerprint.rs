//! A few hashes of the rows that made a policy, by which those rows are known if they come again.

use serde::{Deserialize, Serialize};

const HASHES: usize = 128;
/// So many bits of a hash are dropped, so that any reader of JSON keeps the rest.
const DROPPED_BITS: u32 = 16;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Fingerprint {
    rows: u64,
    /// Of all the rows' hashes, if the table had enough different rows for that to tell it.
    sum: Option<u64>,
    /// The least hashes of rows that came once, in order.
    hashes: Vec<u64>,
    /// How often such a row would come by chance in as many new rows, by Good and Turing's estimate.
    recurs: f64,
    /// Whether a row's hash is of its values other than 0, with their columns.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub sparse: bool,
}

/// A row of the table.
#[derive(Clone, Copy)]
pub(crate) struct HashedRow {
    pub hash: u64,
    /// A row that comes again within its group has still come once.
    pub group: u32,
    /// A test row had no say in the policy.
    pub was_used: bool,
}

fn added(sum: u64, hash: u64) -> u64 {
    (sum + (hash >> DROPPED_BITS)) & (u64::MAX >> DROPPED_BITS)
}

impl Fingerprint {
    pub fn new(mut rows: Vec<HashedRow>, sparse: bool) -> Self {
        let (count, sum) = (rows.len(), rows.iter().fold(0, |sum, row| added(sum, row.hash)));
        rows.sort_unstable_by_key(|row| (row.hash, row.group));
        rows.dedup_by_key(|row| (row.hash, row.group));
        let alike = || rows.chunk_by(|a, b| a.hash == b.hash);
        let [once, twice] = [1, 2].map(|times| alike().filter(|same| same.len() == times).count());
        let single = alike().filter(|same| same.len() == 1 && same[0].was_used);
        Self {
            rows: count as u64,
            sum: (alike().count() >= 6).then_some(sum),
            hashes: single.map(|same| same[0].hash >> DROPPED_BITS).take(HASHES).collect(),
            recurs: (2 * twice + 1) as f64 / once.max(1) as f64,
            sparse,
        }
    }

    pub fn matcher(&self) -> Matcher<'_> {
        Matcher { fingerprint: self, rows: 0, sum: 0, last_seen: vec![0; self.hashes.len()] }
    }
}

/// Looks for a fingerprint's rows among others.
pub(crate) struct Matcher<'a> {
    fingerprint: &'a Fingerprint,
    rows: u64,
    sum: u64,
    /// For each hash, the last row that had it, from 1.
    last_seen: Vec<u64>,
}

impl Matcher<'_> {
    pub fn add(&mut self, hash: u64) {
        self.rows += 1;
        self.sum = added(self.sum, hash);
        let (hashes, short) = (&self.fingerprint.hashes, hash >> DROPPED_BITS);
        if hashes.last() >= Some(&short)
            && let Ok(at) = hashes.binary_search(&short)
        {
            self.last_seen[at] = self.rows;
        }
    }

    /// The share of the fingerprint's table that is among so many of the last rows, if chance cannot
    /// account for it.
    pub fn share(&self, last: u64) -> Option<f64> {
        let Fingerprint { rows, sum, ref hashes, recurs, .. } = *self.fingerprint;
        let last = last.min(self.rows);
        let found = self.last_seen.iter().filter(|&&row| row > self.rows - last).count() as f64;
        let expected = hashes.len() as f64 * recurs * last as f64 / rows as f64;
        if (last, Some(self.sum)) == (rows, sum) {
            return Some(1.0);
        }
        (found >= 2.0 * expected + 3.0 * expected.sqrt() + 3.0).then(|| found / hashes.len() as f64)
    }
}
