//! A user's table with where it came from, and the sets of its rows.

use std::collections::HashMap;
use std::path::Path;

use itertools::Itertools;

use crate::methods::{Features, Group, HeldOut, RawRows};
use crate::note::{Note, NoteKind};
use crate::policy::{Fingerprint, HashedRow, Policy, Scaling};
use crate::report::Results;
use crate::store::sha256;
use crate::tables::copies::RowHasher;
use crate::tables::{Categories, Labelled, Wanted};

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
        sha256(&[bytemuck::cast_slice(&self.table.values), &self.table.answers])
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
        let Labelled { columns, classes, shape, groups, .. } = self.table;
        let groups = groups.as_ref().map(|all| sha256(&[bytemuck::cast_slice(all)]));
        format!("{} {:?}", self.fingerprint(), (columns.len(), classes.len(), shape, groups))
    }

    /// Records in a policy of this table's columns what it was made from.
    pub fn sign(&self, policy: &mut Policy, sets: &Sets) {
        let table = self.table;
        let columns = table.categories.iter().zip(&policy.preprocessing.encoding);
        let codes = Vec::from_iter(columns.map(|(all, column)| recoding(all, &column.categories)));
        let mut hasher = RowHasher::default();
        let hashed = |at: usize| {
            let row = table.row(at).iter().copied();
            let recoded =
                row.clone().zip(&codes).map(|(x, codes)| *codes.get(&x.to_bits()).unwrap_or(&x));
            let hash = if codes.is_empty() { hasher.hash(row) } else { hasher.hash(recoded) };
            let group = table.groups.as_ref().map_or(at as u32, |groups| groups[at]);
            HashedRow { hash, group, was_used: true }
        };
        let mut rows = Vec::from_iter((0..table.answers.len()).map(hashed));
        sets.test.iter().for_each(|&at| rows[at].was_used = false);
        let about = &mut policy.about;
        about.fingerprints.push(Fingerprint::new(rows));
        (about.class_type, about.group) = (Some(table.class_type), table.group.clone());
        if let Some(certificate) = &mut about.certificate {
            certificate.by_group = table.group.is_some();
        }
    }

    pub fn held_out(&self, places: &[usize]) -> HeldOut {
        let of = |all: &Vec<u8>| places.iter().map(|&at| all[at]).collect();
        let rows = places.iter().map(|&at| at as u32).collect();
        HeldOut { rows, cloud: of(&self.table.answers), labels: self.table.truth.as_ref().map(of) }
    }

    pub fn features(&self, scaling: Scaling) -> Features<'_> {
        let (columns, raw) = (self.table.columns.clone(), RawRows::Floats(&self.table.values));
        Features { source: self.name(), columns, scaling, raw, withheld: &[] }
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
