//! The rows that a policy is recalibrated on.

use std::collections::HashSet;

use itertools::izip;
use rand::SeedableRng;
use rand::rngs::ChaCha8Rng;
use rand::seq::SliceRandom;

use super::biases;
use super::log::{Log, Purpose, is_independent};
use crate::caller;
use crate::certify::{ScoreTable, Thresholds};
use crate::error::Result;
use crate::note::{Note, NoteKind};
use crate::policy::{Fingerprint, HashedRow, Policy};
use crate::tables::copies::{self, Links, Matrix};
use crate::tables::{Row, SparseRows, if_independent, quoted};

pub(super) struct Sample {
    /// The rows or, if they are sparse, their sketches.
    values: Vec<f32>,
    sparse: Option<SparseRows>,
    hashes: Vec<u64>,
    pub scores: ScoreTable,
    /// Each row's group, by a column or as a copy.
    pub groups: Vec<u32>,
    /// The column's name.
    pub group: Option<String>,
    pub notes: Vec<Note>,
}

impl Sample {
    pub fn read(
        policy: &Policy,
        mut scores: ScoreTable,
        log: Log<'_>,
        group: Option<&str>,
    ) -> Result<Self> {
        let (mut values, mut hashes, mut keys) = (Vec::new(), Vec::new(), Vec::new());
        let mut entries = Vec::new();
        let mut notes = log.read(policy, group, Purpose::Certify, |row| {
            match row.values {
                Row::Dense(dense) => values.extend_from_slice(dense),
                Row::Sparse(sparse) => {
                    values.extend(row.values.sketch());
                    entries.push(sparse.to_vec());
                }
            }
            hashes.push(row.hash);
            scores.push(row.class, row.decider.scores.iter().copied());
            keys.extend(row.group);
            Ok(())
        })?;
        let was_grouped =
            policy.about.group.is_some() || policy.certificate().is_some_and(|old| old.by_group);
        if was_grouped && keys.is_empty() && group.is_none() {
            let column = policy.about.group.as_deref().map_or("of groups".into(), quoted);
            let problem =
                format!("has no column {column}, and the policy's certificate is by group");
            let flag = caller::option("group");
            let fix = format!("Add that column, or name it with {flag}. {}", if_independent());
            return Err(log.refusal(problem, fix));
        }
        let rows = hashes.len();
        let mut links =
            if keys.is_empty() { Links::new(rows) } else { Links::of_keys(keys.iter()) };
        if keys.is_empty() && !is_independent(group) {
            let matrix = Matrix { values: &values, width: values.len() / rows };
            if let Some(copies) = copies::copies(matrix).or_else(|| copies::distinct_runs(matrix)) {
                links = copies;
                notes.push(NoteKind::Copies.says(format!(
                    "some rows are copies or near copies of others. They count once, which leaves {} of {rows}. {}",
                    links.count(),
                    if_independent()
                )));
            }
        }
        let group =
            group.or(policy.about.group.as_deref()).filter(|_| !keys.is_empty()).map(String::from);
        let sparse = (!entries.is_empty()).then(|| SparseRows::of(policy.columns().len(), entries));
        Ok(Self { values, sparse, hashes, scores, groups: links.numbered(), group, notes })
    }

    /// One random row of each group, in a random order.
    pub fn independent_rows(&self, seed: u64) -> Vec<usize> {
        let mut rows = Vec::from_iter(0..self.groups.len());
        let random = &mut ChaCha8Rng::seed_from_u64(seed);
        rows.shuffle(random);
        let mut seen = HashSet::new();
        rows.retain(|&row| seen.insert(self.groups[row]));
        if rows.len() < self.groups.len() {
            // Large groups came first.
            rows.shuffle(random);
        }
        rows
    }

    fn row(&self, at: usize) -> (Row<'_>, u16) {
        let width = self.values.len() / self.groups.len();
        let dense = || Row::Dense(&self.values[at * width..][..width]);
        (
            self.sparse.as_ref().map_or_else(dense, |all| Row::Sparse(all.row(at))),
            self.scores.cloud[at],
        )
    }

    /// The policy with new biases and its scores, if on these rows it defers less at the target.
    pub fn refitted(
        &self,
        policy: &Policy,
        rows: &[usize],
        target: f64,
    ) -> Option<(Policy, ScoreTable)> {
        let new = biases::refitted(policy, rows.iter().map(|&at| self.row(at)))?;
        let (mut decider, mut scores) = (new.decider(), Thresholds::of(&new)?.empty_table());
        for (row, class) in (0..self.groups.len()).map(|at| self.row(at)) {
            decider.decide_row(row);
            scores.push(class, decider.scores.iter().copied());
        }
        let usage = |scores: &ScoreTable| scores.subset(rows).usage_around(0, &[target]);
        (usage(&scores) < usage(&self.scores)).then_some((new, scores))
    }

    pub fn fingerprint(&self, policy: &Policy) -> Fingerprint {
        let rows = izip!(&self.hashes, &self.groups);
        let rows = rows.map(|(&hash, &group)| HashedRow { hash, group, was_used: true });
        Fingerprint::new(rows.collect(), policy.was_fitted_to_sparse_rows())
    }
}
