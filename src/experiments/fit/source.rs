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
const FEWEST_IN_A_SET: usize = 2;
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

    /// All of the table that decides what is trained on it.
    pub fn identity(&self) -> String {
        let Labelled { columns, classes, shape, .. } = self.table;
        format!("{} {:?}", self.fingerprint(), (columns.len(), classes.len(), shape))
    }

    /// Splits the rows at random, by any percentages that the user gave.
    pub fn split(
        &self,
        promise: Option<Promise>,
        percentages: Option<[f64; 4]>,
        seed: u64,
    ) -> Result<Sets> {
        let rows = self.table.answers.len();
        if rows < FEWEST_ROWS {
            let fix = format!("At least {FEWEST_ROWS} are needed.");
            return Err(Error::file(self.path, format!("has {rows} rows"), fix));
        }
        if promise.is_some_and(|promise| promise.fewest_rows().is_none()) {
            let flags = "--target, or use --select paper, which promises nothing";
            let fix = self.caller.choose(flags, "the target");
            let problem = "no number of rows can certify a target of 1";
            return Err(Error::Usage(format!("{problem}. Lower {fix}.")));
        }
        let counts = match percentages {
            Some(percentages) => self.counts_of(percentages, promise)?,
            None => self.usual_counts(promise)?,
        };
        let mut train = Vec::from_iter(0..rows);
        train.shuffle(&mut ChaCha8Rng::seed_from_u64(seed));
        let [mut test, validation, calibration] =
            counts.map(|count| train.split_off(train.len() - count));
        test.sort_unstable();
        Ok(Sets { train, validation, calibration, test })
    }

    fn weaker_promise(&self) -> &'static str {
        self.caller.choose(
            "lower --target, raise --delta, or use --select paper, which promises nothing",
            "lower the target, or raise delta",
        )
    }

    /// How many rows test, validate and calibrate. Calibration takes a fifth, or up to two if the
    /// promise needs them.
    fn usual_counts(&self, promise: Option<Promise>) -> Result<[usize; 3]> {
        let rows = self.table.answers.len();
        let mut calibration = 0;
        if let Some((promise, fewest)) = promise.and_then(|own| Some((own, own.fewest_rows()?))) {
            // With the fewest, one disagreement fails. Three times as many allow about four.
            calibration =
                (rows / 5).min(MOST_HELD_OUT).max(fewest.saturating_mul(3)).min(2 * rows / 5);
            if let Some(why) = promise.shortfall(calibration) {
                let problem =
                    format!("has too few rows to certify: {why}, two fifths of its {rows}");
                let enough = fewest.saturating_mul(5).div_ceil(2);
                let fix = format!("Give at least {enough} rows in all, {}.", self.weaker_promise());
                return Err(Error::file(self.path, problem, fix));
            }
        }
        let fifth = ((rows - calibration) / 5).min(MOST_HELD_OUT);
        Ok([fifth, fifth, calibration])
    }

    /// The same from the user's percentages. With no promise, the calibration rows train.
    fn counts_of(&self, percentages: [f64; 4], promise: Option<Promise>) -> Result<[usize; 3]> {
        let rows = self.table.answers.len();
        let name = self.caller.choose("--split", "`split`");
        let sum: f64 = percentages.iter().sum();
        let needed = if promise.is_some() { 3 } else { 2 };
        let sound = percentages.iter().all(|&own| own >= 0.0) && (sum - 100.0).abs() < 1e-6;
        if !sound || percentages[..needed].contains(&0.0) {
            return Err(Error::Usage(format!(
                "{name} is {percentages:?}. Give the percentages that train, validate, calibrate and \
                 test. They must add up to 100, and only the last may be 0."
            )));
        }
        let [_, validation, calibration, test] =
            percentages.map(|own| (own * rows as f64 / 100.0).round() as usize);
        let calibration = if promise.is_some() { calibration } else { 0 };
        if let Some(why) = promise.and_then(|promise| promise.shortfall(calibration)) {
            let problem =
                format!("has too few rows to certify: {why}, {}% of its {rows}", percentages[2]);
            let fix = format!("Raise the third number of {name}, {}.", self.weaker_promise());
            return Err(Error::file(self.path, problem, fix));
        }
        let train = rows.saturating_sub(test + validation + calibration);
        if train.min(validation) < FEWEST_IN_A_SET {
            let problem =
                format!("has {rows} rows, of which {train} would train and {validation} validate");
            let fix =
                format!("Each needs {FEWEST_IN_A_SET} at least: change {name}, or give more rows.");
            return Err(Error::file(self.path, problem, fix));
        }
        Ok([test, validation, calibration])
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
            source.split(Some(Promise { target: 0.99, delta: 0.05 }), None, 0)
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
