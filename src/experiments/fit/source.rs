//! A user's table with where it came from, and its split into four sets of rows.

use std::path::Path;

use rand::SeedableRng;
use rand::rngs::ChaCha8Rng;
use rand::seq::SliceRandom;

use crate::bracketing::select::certify::Promise;
use crate::bracketing::{Features, Group, HeldOut, RawRows};
use crate::data::table::{Labelled, Wanted};
use crate::error::{Caller, Error, Result};
use crate::policy::Scaling;
use crate::store::sha256;

const FEWEST_ROWS: usize = 20;
/// More rows than this teach a validation, calibration or test set little, and go to training.
const MOST_HELD_OUT: usize = 50_000;

/// Places among the table's rows.
pub struct Sets {
    pub train: Vec<usize>,
    pub validation: Vec<usize>,
    pub calibration: Vec<usize>,
    /// In the table's order.
    pub test: Vec<usize>,
}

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

    /// Splits the rows at random. Calibration takes a fifth, or up to two if the promise needs them.
    pub fn split(&self, promise: Option<Promise>, seed: u64) -> Result<Sets> {
        let rows = self.table.answers.len();
        if rows < FEWEST_ROWS {
            let fix = format!("At least {FEWEST_ROWS} are needed.");
            return Err(Error::file(self.path, format!("has {rows} rows"), fix));
        }
        let mut calibration = 0;
        if let Some(promise) = promise {
            let Some(fewest) = promise.fewest_rows() else {
                let fix = self.caller.choose(
                    "--target, or use --select paper, which promises nothing",
                    "the target",
                );
                return Err(Error::Usage(format!(
                    "no number of rows can certify a target of 1. Lower {fix}."
                )));
            };
            // With the fewest, one disagreement fails. Three times as many allow about four.
            calibration =
                (rows / 5).min(MOST_HELD_OUT).max(fewest.saturating_mul(3)).min(2 * rows / 5);
            if let Some(why) = promise.shortfall(calibration) {
                let problem =
                    format!("has too few rows to certify: {why}, two fifths of its {rows}");
                let others = self.caller.choose(
                    "lower --target, raise --delta, or use --select paper, which promises nothing",
                    "lower the target, or raise delta",
                );
                let enough = fewest.saturating_mul(5).div_ceil(2);
                return Err(Error::file(
                    self.path,
                    problem,
                    format!("Give at least {enough} rows in all, {others}."),
                ));
            }
        }
        let mut train = Vec::from_iter(0..rows);
        train.shuffle(&mut ChaCha8Rng::seed_from_u64(seed));
        let fifth = ((rows - calibration) / 5).min(MOST_HELD_OUT);
        let [mut test, validation, calibration] =
            [fifth, fifth, calibration].map(|count| train.split_off(train.len() - count));
        test.sort_unstable();
        Ok(Sets { train, validation, calibration, test })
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_sets_share_no_row_and_the_refusal_gives_a_count_that_will_do() {
        let split = |rows: usize| {
            let table = &Labelled { answers: vec![0; rows], ..Labelled::default() };
            let source = Source {
                path: Path::new("t"),
                wanted: &Wanted::default(),
                table,
                caller: Caller::Rust,
            };
            source.split(Some(Promise { target: 0.99, delta: 0.05 }), 0)
        };
        for (rows, sizes) in [(748, [271, 89, 299, 89]), (10_000, [4_800, 1_600, 2_000, 1_600])] {
            let Sets { train, validation, calibration, test } = split(rows).unwrap();
            let sets = [train, validation, calibration, test];
            let mut all = sets.concat();
            all.sort_unstable();
            assert!(all.into_iter().eq(0..rows) && sets.map(|set| set.len()) == sizes);
        }
        let refusal = split(747).err().unwrap().to_string();
        assert!(refusal.contains("299 calibration rows") && refusal.contains("748 rows in all"));
        assert!(!refusal.contains("--"), "{refusal}");
    }
}
