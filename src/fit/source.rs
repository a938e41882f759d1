//! A user's table with where it came from, and the sets of its rows.

use std::collections::HashMap;
use std::path::Path;

use itertools::Itertools;
use rand::SeedableRng;
use rand::rngs::ChaCha8Rng;
use rand::seq::SliceRandom;

use crate::error::{Error, Result};
use crate::methods::{Features, Group, HeldOut, RawRows};
use crate::note::{Note, NoteKind};
use crate::policy::{Fingerprint, HashedRow, Policy, Preprocessing, Scaling};
use crate::report::Results;
use crate::store::sha256;
use crate::tables::copies::RowHasher;
use crate::tables::{Categories, Labelled, SparseRows, Wanted, class_bytes};

/// Places among the table's rows.
pub struct Sets {
    pub train: Vec<usize>,
    pub validation: Vec<usize>,
    pub calibration: Vec<usize>,
    /// In the table's order.
    pub test: Vec<usize>,
}

impl Sets {
    /// The training rows in the table's order, in which they are quicker to read.
    pub fn sorted_train(&self) -> Vec<usize> {
        self.train.iter().copied().sorted_unstable().collect()
    }

    /// Repeats each training and validation row about as often as its weight says, if there are weights.
    pub(super) fn weigh(&mut self, weights: &[f32], seed: u64) -> Result<()> {
        /// A row of the mean weight comes up to so many times, so that light rows still come once.
        const MOST_REPEATS: f64 = 4.0;
        let random = &mut ChaCha8Rng::seed_from_u64(seed);
        for rows in
            [&mut self.train, &mut self.validation].into_iter().filter(|_| !weights.is_empty())
        {
            let positive = rows
                .iter()
                .map(|&row| f64::from(weights[row]))
                .filter(|&weight| weight > 0.0)
                .collect_vec();
            if positive.len() < 2 {
                return Err(Error::Usage(
                    "too few rows of each class have a weight above zero to train and to validate on. Give more."
                        .into(),
                ));
            }
            let mean = positive.iter().sum::<f64>() / positive.len() as f64;
            let unit = positive.into_iter().fold(mean, f64::min).max(mean / MOST_REPEATS);
            let (mut due, mut repeated) = (0.5, Vec::new());
            for &row in &*rows {
                due += f64::from(weights[row]) / unit;
                repeated.extend(std::iter::repeat_n(row, due as usize));
                due = due.fract();
            }
            if repeated != *rows {
                repeated.shuffle(random);
            }
            *rows = repeated;
        }
        Ok(())
    }
}

/// For the bits of each of a table's codes, the one that a policy makes of that category's name.
pub(super) fn recoding(table: &Categories, policy: &Categories) -> HashMap<u32, f32> {
    let named = table.codes().iter().zip(table.names());
    named.map(|(code, name)| (code.to_bits(), policy.code(name))).collect()
}

#[derive(Clone, Copy)]
pub struct Source<'a> {
    pub path: &'a Path,
    pub wanted: &'a Wanted,
    pub table: &'a Labelled,
    /// What reading it took.
    pub seconds: f64,
}

impl Source<'_> {
    /// The file's name without its folder, which is no business of whoever gets the policy.
    pub(super) fn name(&self) -> String {
        self.path.file_name().unwrap_or_default().to_string_lossy().into()
    }

    pub(super) fn fingerprint(&self) -> String {
        let Labelled { values, sparse, answers, .. } = self.table;
        let rows = sparse.iter().flat_map(SparseRows::rows);
        let entries = rows.flat_map(|row| {
            row.iter().flat_map(|&(column, value)| [column, value.to_bits()]).chain([u32::MAX])
        });
        sha256(&[
            bytemuck::cast_slice(values),
            &class_bytes(answers),
            bytemuck::cast_slice(&entries.collect_vec()),
        ])
    }

    pub(super) fn with_reading_time(&self, mut results: Results) -> Results {
        for stage in ["data", "total"] {
            *results.header.seconds.entry(stage.into()).or_default() += self.seconds;
        }
        results
    }

    /// The notes that say where its groups came from, if the caller named none.
    pub fn grouping_notes(&self) -> impl Iterator<Item = &Note> {
        let is_guess = |note: &&Note| matches!(note.kind, NoteKind::Grouped | NoteKind::Copies);
        self.table.notes.iter().filter(is_guess)
    }

    /// All of the table that decides what is trained on it.
    pub fn identity(&self) -> String {
        let Labelled { columns, classes, shape, groups, probabilities, weights, .. } = self.table;
        let others = [probabilities, weights].map(|values| sha256(&[bytemuck::cast_slice(values)]));
        let groups = groups.as_ref().map(|all| sha256(&[bytemuck::cast_slice(all)]));
        format!(
            "{} {:?}",
            self.fingerprint(),
            (columns.len(), classes.len(), shape, groups, others)
        )
    }

    /// Records in a policy of this table's columns what it was made from.
    pub fn sign(&self, policy: &mut Policy, sets: &Sets) {
        let table = self.table;
        let columns = table.categories.iter().zip(&policy.preprocessing.encoding);
        let codes = Vec::from_iter(columns.map(|(all, column)| recoding(all, &column.categories)));
        let mut hasher = RowHasher::default();
        let hashed = |at: usize| {
            let recoded = || {
                table
                    .row(at)
                    .iter()
                    .zip(&codes)
                    .map(|(x, codes)| *codes.get(&x.to_bits()).unwrap_or(x))
            };
            let hash = match codes.is_empty() {
                true => hasher.hash_row(
                    table.stored_row(at),
                    table.columns.len(),
                    table.sparse.is_some(),
                ),
                false => hasher.hash(recoded()),
            };
            let group = table.groups.as_ref().map_or(at as u32, |groups| groups[at]);
            HashedRow { hash, group, was_used: true }
        };
        let mut rows = Vec::from_iter((0..table.answers.len()).map(hashed));
        sets.test.iter().for_each(|&at| rows[at].was_used = false);
        let about = &mut policy.about;
        about.fingerprints.push(Fingerprint::new(rows, table.sparse.is_some()));
        (about.class_type, about.group) = (Some(table.class_type), table.group.clone());
        if let Some(certificate) = &mut about.certificate {
            certificate.by_group = table.group.is_some();
        }
    }

    pub fn held_out(&self, places: &[usize]) -> HeldOut {
        let of = |all: &Vec<u16>| places.iter().map(|&at| all[at]).collect();
        let rows = places.iter().map(|&at| at as u32).collect();
        HeldOut { rows, cloud: of(&self.table.answers), labels: self.table.truth.as_ref().map(of) }
    }

    pub fn features(&self, preprocessing: Preprocessing, scaling: Scaling) -> Features<'_> {
        let (columns, raw) = (self.table.columns[..].into(), RawRows::of(self.table));
        Features { source: self.name(), columns, preprocessing, scaling, raw }
    }

    pub fn group(&self, sets: &Sets, seed: u64, select: &str) -> Group {
        Group {
            seed,
            classes: self.table.classes.clone(),
            data_sha256: self.fingerprint(),
            calibration: self.held_out(&sets.calibration),
            test: self.held_out(&sets.test),
            settings: serde_json::json!({"seed": seed, "select": select, "label": self.wanted.label}),
            ..Group::default()
        }
    }
}
