//! The split of a table into rows that train, validate, calibrate and test.

use rand::SeedableRng;
use rand::rngs::ChaCha8Rng;
use rand::seq::SliceRandom;

use super::source::{Sets, Source};
use crate::caller;
use crate::certify::binomial::Promise;
use crate::error::{Error, Result};
use crate::tables::quoted;

const FEWEST_GROUPS: usize = 5;
const FEWEST_ROWS: usize = 10;
const FEWEST_IN_A_SET: usize = 2;
/// More rows than this teach a validation, calibration or test set little, and go to training.
const MOST_HELD_OUT: usize = 50_000;
const ENOUGH_TO_TEST: usize = 800;

/// What the calibration rows must suffice for.
#[derive(Clone, Copy, Default)]
pub struct Demand {
    pub promise: Option<Promise>,
    pub per_class: bool,
    /// Those that train, validate, calibrate and test, if the user gave them.
    pub percentages: Option<[f64; 4]>,
    /// Whether half of the usual test rows train instead, as long as enough are left.
    pub tests_less: bool,
}

fn weaker_promise() -> &'static str {
    let flags = "lower --target, raise --delta, or use --select paper, which promises nothing";
    caller::choose(flags, "lower the target, or raise delta")
}

/// The rows of a table that can spare so many for calibration, which takes up to two fifths.
fn rows_for(calibration: usize) -> usize {
    calibration.saturating_mul(5).div_ceil(2)
}

impl Source<'_> {
    /// What is split: groups, if the table has them, or else rows. And how many there are.
    fn units(&self) -> (&'static str, usize) {
        match &self.table.groups {
            Some(groups) => ("groups", groups.iter().max().map_or(0, |&last| last as usize + 1)),
            None => ("rows", self.table.answers.len()),
        }
    }

    /// Splits at random. A group's rows stay together, and only one of them calibrates: they are not
    /// independent, as the certificate needs its rows to be.
    pub fn split(&self, demand: Demand, seed: u64) -> Result<Sets> {
        let mut sets = self.split_units(demand, seed);
        // A refusal for too few groups says where they came from, if the caller named none.
        if let Err(Error::File { fix, .. }) = &mut sets {
            let guesses = self.grouping_notes();
            fix.extend(guesses.map(|note| format!(" It has groups because {}", note.text)));
        }
        sets
    }

    fn split_units(&self, demand: Demand, seed: u64) -> Result<Sets> {
        let Demand { promise, percentages, .. } = demand;
        let rows = ("rows", self.table.answers.len());
        for ((unit, count), fewest) in [(rows, FEWEST_ROWS), (self.units(), FEWEST_GROUPS)] {
            if count < fewest {
                let certifying =
                    promise.and_then(Promise::fewest_rows).filter(|_| percentages.is_none());
                let fewest = fewest.max(certifying.map_or(0, rows_for));
                let fix = format!("At least {fewest} are needed.");
                return Err(Error::file(self.path, format!("has {count} {unit}"), fix));
            }
        }
        if promise.is_some_and(|promise| promise.fewest_rows().is_none()) {
            let flags = "--target, or use --select paper, which promises nothing";
            let fix = caller::choose(flags, "the target");
            let problem = "no number of rows can certify a target of 1";
            return Err(Error::Usage(format!("{problem}. Lower {fix}.")));
        }
        let counts = match percentages {
            Some(percentages) => self.counts_of(percentages, promise)?,
            None => self.usual_counts(demand)?,
        };
        let random = &mut ChaCha8Rng::seed_from_u64(seed);
        let mut train = Vec::from_iter(0..self.units().1);
        train.shuffle(random);
        let [test, validation, calibration] =
            counts.map(|count| train.split_off(train.len() - count));
        let mut sets = Sets { train, validation, calibration, test };
        if demand.tests_less && percentages.is_none() {
            let kept = (sets.test.len() / 2).max(ENOUGH_TO_TEST).min(sets.test.len());
            sets.train.extend(sets.test.drain(kept..));
        }
        if let Some(groups) = &self.table.groups {
            sets = sets.rows_of(groups, random);
            if sets.train.len().min(sets.validation.len()) < FEWEST_IN_A_SET {
                let problem = "has too few groups to train and validate on";
                return Err(Error::file(self.path, problem, "Give more groups."));
            }
        }
        sets.test.sort_unstable();
        self.check_classes(demand, &sets).map(|()| sets)
    }

    /// The class that the fewest of these rows have, and how many do.
    fn rarest(&self, rows: impl Iterator<Item = usize>) -> (usize, usize) {
        let mut counts = vec![0; self.table.classes.len()];
        rows.for_each(|row| counts[usize::from(self.table.answers[row])] += 1);
        counts.into_iter().enumerate().min_by_key(|&(_, count)| count).unwrap_or_default()
    }

    /// Refuses sets in which a class has too few calibration rows.
    pub(super) fn check_classes(&self, demand: Demand, sets: &Sets) -> Result<()> {
        let Some(promise) = demand.promise.filter(|_| demand.per_class) else { return Ok(()) };
        let (class, rows) = self.rarest(sets.calibration.iter().copied());
        promise.shortfall(rows).map_or(Ok(()), |why| {
            let name = quoted(&self.table.classes[class]);
            let problem = format!("has too few rows of the class {name} to certify it: {why}");
            let fix = format!("Give more rows of that class, {}.", weaker_promise());
            Err(Error::file(self.path, problem, fix))
        })
    }

    /// How many rows test, validate and calibrate. Calibration takes a fifth, or up to two if the
    /// promise needs them.
    fn usual_counts(&self, Demand { promise, per_class, .. }: Demand) -> Result<[usize; 3]> {
        let (unit, rows) = self.units();
        let all = self.table.answers.len();
        let for_each = if per_class { all / self.rarest(0..all).1.max(1) } else { 1 };
        let mut calibration = 0;
        if let Some((promise, fewest)) = promise.zip(promise.and_then(Promise::fewest_rows)) {
            // With the fewest, one disagreement fails. Three times as many allow about four.
            let ample = fewest.saturating_mul(3 * for_each);
            calibration = (rows / 5).min(MOST_HELD_OUT).max(ample).min(2 * rows / 5);
            if let Some(why) = promise.shortfall_of(calibration, unit) {
                let problem =
                    format!("has too few {unit} to certify: {why}, two fifths of its {rows}");
                let enough = rows_for(fewest);
                let fix = format!("Give at least {enough} {unit} in all, {}.", weaker_promise());
                return Err(Error::file(self.path, problem, fix));
            }
        }
        let fifth = ((rows - calibration) / 5).clamp(1, MOST_HELD_OUT);
        Ok([fifth, fifth, calibration])
    }

    /// The same from the user's percentages. With no promise, the calibration rows train.
    fn counts_of(&self, percentages: [f64; 4], promise: Option<Promise>) -> Result<[usize; 3]> {
        let (unit, rows) = self.units();
        let name = caller::option("split");
        let sum: f64 = percentages.iter().sum();
        let needed = if promise.is_some() { 3 } else { 2 };
        let sound = percentages.iter().all(|&share| share >= 0.0) && (sum - 100.0).abs() < 1e-6;
        if !sound || percentages[..needed].contains(&0.0) {
            return Err(Error::Usage(format!(
                "{name} is {percentages:?}. Give the percentages that train, validate, calibrate and \
                 test. They must add up to 100, and only the last may be 0."
            )));
        }
        let [_, validation, calibration, test] =
            percentages.map(|share| (share * rows as f64 / 100.0).round() as usize);
        let calibration = if promise.is_some() { calibration } else { 0 };
        if let Some(why) = promise.and_then(|promise| promise.shortfall_of(calibration, unit)) {
            let problem =
                format!("has too few {unit} to certify: {why}, {}% of its {rows}", percentages[2]);
            let fix = format!("Raise the third number of {name}, {}.", weaker_promise());
            return Err(Error::file(self.path, problem, fix));
        }
        let train = rows.saturating_sub(test + validation + calibration);
        if train.min(validation) < FEWEST_IN_A_SET {
            let problem = format!(
                "has {rows} {unit}, of which {train} would train and {validation} validate"
            );
            let fix =
                format!("Each needs {FEWEST_IN_A_SET} at least: change {name}, or give more rows.");
            return Err(Error::file(self.path, problem, fix));
        }
        Ok([test, validation, calibration])
    }
}

impl Sets {
    /// From sets of groups to sets of their rows, in a random order.
    fn rows_of(self, groups: &[u32], random: &mut ChaCha8Rng) -> Self {
        let of_groups = [self.train, self.validation, self.calibration, self.test];
        let mut homes = vec![None; of_groups.iter().map(Vec::len).sum()];
        for (set, members) in of_groups.iter().enumerate() {
            members.iter().for_each(|&group| homes[group] = Some(set));
        }
        let mut rows = Vec::from_iter(0..groups.len());
        rows.shuffle(random);
        let mut sets = <[Vec<usize>; 4]>::default();
        for row in rows {
            let home = &mut homes[groups[row] as usize];
            home.take_if(|set| *set == 2).or(*home).into_iter().for_each(|set| sets[set].push(row));
        }
        let [train, validation, calibration, test] = sets;
        Self { train, validation, calibration, test }
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;
    use crate::tables::{Labelled, Wanted};

    #[test]
    fn the_sets_share_no_row_and_the_refusal_gives_a_count_that_will_do() {
        let split = |rows: usize| {
            let table = &Labelled { answers: vec![0; rows], ..Labelled::default() };
            let source =
                Source { path: Path::new("t"), wanted: &Wanted::default(), table, seconds: 0.0 };
            let promise = Some(Promise { target: 0.99, delta: 0.05 });
            source.split(Demand { promise, ..Demand::default() }, 0)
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
