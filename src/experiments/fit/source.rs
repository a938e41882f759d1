//! A user's table with where it came from.

use std::path::Path;

use super::split::Sets;
use crate::bracketing::{Features, Group, HeldOut, RawRows};
use crate::data::table::{Labelled, Wanted};
use crate::error::Caller;
use crate::policy::Scaling;
use crate::store::sha256;

#[derive(Clone, Copy)]
pub struct Source<'a> {
    pub path: &'a Path,
    pub wanted: &'a Wanted,
    pub table: &'a Labelled,
    pub caller: Caller,
}

impl Source<'_> {
    /// The file's name without its folder, which is no business of whoever gets the policy.
    pub(super) fn name(&self) -> String {
        self.path.file_name().unwrap_or_default().to_string_lossy().into()
    }

    pub(super) fn fingerprint(&self) -> String {
        sha256(&[bytemuck::cast_slice(&self.table.values), &self.table.answers])
    }

    /// All of the table that decides what is trained on it.
    pub fn identity(&self) -> String {
        let Labelled { columns, classes, shape, groups, .. } = self.table;
        let groups = groups.as_ref().map(|all| sha256(&[bytemuck::cast_slice(all)]));
        format!("{} {:?}", self.fingerprint(), (columns.len(), classes.len(), shape, groups))
    }

    pub fn held_out(&self, places: &[usize]) -> HeldOut {
        let of = |all: &Vec<u8>| places.iter().map(|&at| all[at]).collect();
        let rows = places.iter().map(|&at| at as u32).collect();
        HeldOut { rows, cloud: of(&self.table.answers), labels: self.table.truth.as_ref().map(of) }
    }

    pub fn features(&self, scaling: Scaling, channels_last: bool) -> Features<'_> {
        let raw = RawRows::Floats(&self.table.values);
        Features {
            source: self.name(),
            columns: self.table.columns.clone(),
            scaling,
            channels_last,
            raw,
            withheld: &[],
        }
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
