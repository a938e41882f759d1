//! Columns that hold the big model's own scores. A log often has them, and a row that has not been to the big model
//! cannot. A policy that read them would defer nothing in its test, and could not be used.

use itertools::Itertools;

use super::labelled::Labelled;
use super::message::{listed, quoted};
use super::names::is_named_as_score;
use crate::caller;
use crate::note::NoteKind;

/// How far rounding may take a row's probabilities from a sum of 1.
pub(super) const SLACK: f32 = 0.05;
/// The answers follow scores if they do on all but this share of the rows.
const EXCEPTIONS: f64 = 0.02;
/// With fewer rows, a feature might follow the answers by chance.
const FEWEST_ROWS: usize = 20;

/// The place of the first largest value.
pub(super) fn top(values: impl Iterator<Item = f32>) -> usize {
    values.enumerate().fold((0, f32::MIN), |best, next| if next.1 > best.1 { next } else { best }).0
}

/// How a row's scores become probabilities.
#[derive(Clone, Copy, PartialEq)]
enum Scores {
    /// They add up to 1 or to 100.
    Shares,
    Logits,
}

impl Labelled {
    fn on_most_rows(&self, holds: impl Fn(&[f32], usize) -> bool) -> bool {
        let rows = self.answers.len();
        let mut exceptions =
            (0..rows).filter(|&row| !holds(self.row(row), self.answers[row].into()));
        // Any column follows the answers on most rows if nearly all have one class.
        let mut counts = vec![0; self.classes.len()];
        self.answers.iter().for_each(|&class| counts[usize::from(class)] += 1);
        let rare = rows - counts.into_iter().max().unwrap_or(0);
        let most = ((EXCEPTIONS * rows as f64) as usize).min(rare / 5);
        exceptions.nth(most).is_none()
    }

    /// For each class, the one of these columns that is most often the largest in its rows.
    fn columns_of_classes(
        &self,
        score: impl Fn(usize, usize) -> f32,
        columns: usize,
    ) -> Vec<usize> {
        let tops = self
            .answers
            .iter()
            .enumerate()
            .map(|(row, &class)| (class, top((0..columns).map(|at| score(row, at)))));
        let mut found = vec![0; self.classes.len()];
        let counts =
            tops.counts().into_iter().sorted_unstable_by_key(|&(pair, count)| (count, pair));
        counts.for_each(|((class, column), _)| found[usize::from(class)] = column);
        found
    }

    /// What kind of scores these columns might be. One-hot columns of a feature are none.
    fn kind(&self, columns: &[usize]) -> Option<Scores> {
        let adds_up = |total: f32, term: fn(f32) -> f32| {
            let terms = |row: &[f32]| columns.iter().map(|&at| term(row[at])).collect_vec();
            let is_sum = |terms: Vec<f32>| {
                terms.iter().all(|&x| x >= 0.0)
                    && (terms.iter().sum::<f32>() / total - 1.0).abs() < SLACK
            };
            self.on_most_rows(|row, _| is_sum(terms(row)))
        };
        let is_one_hot = || {
            self.on_most_rows(|row, _| columns.iter().all(|&at| row[at] == 0.0 || row[at] == 1.0))
        };
        let is_named = columns.iter().all(|&at| is_named_as_score(&self.columns[at]));
        match [1.0, 100.0].into_iter().find(|&total| adds_up(total, |x| x)) {
            Some(_) => (is_named || !is_one_hot()).then_some(Scores::Shares),
            None => (is_named || adds_up(1.0, f32::exp)).then_some(Scores::Logits),
        }
    }

    /// Takes these columns for the probabilities, if the answers follow the largest of them.
    fn learn_from(&mut self, columns: &[usize]) -> bool {
        let Some(kind) = self.kind(columns) else { return false };
        let order = self.columns_of_classes(|row, at| self.row(row)[columns[at]], columns.len());
        let ordered = order.iter().map(|&at| columns[at]).collect_vec();
        let leads =
            |row: &[f32], class: usize| columns.iter().all(|&at| row[at] <= row[ordered[class]]);
        if !(order.iter().all_unique() && self.on_most_rows(leads)) {
            return false;
        }
        let odds = |row: &[f32]| {
            let best = ordered.iter().map(|&at| row[at]).fold(f32::MIN, f32::max);
            ordered
                .iter()
                .map(|&at| if kind == Scores::Logits { (row[at] - best).exp() } else { row[at] })
                .collect()
        };
        self.probabilities = (0..self.answers.len())
            .flat_map(|row| self.normalised(row, odds(self.row(row))))
            .collect();
        true
    }

    /// A row's odds as probabilities. If they are unsound, its answer has all.
    pub(super) fn normalised(&self, row: usize, mut odds: Vec<f32>) -> Vec<f32> {
        let sum: f32 = odds.iter().sum();
        let is_sound = sum.is_normal() && odds.iter().all(|&x| x >= 0.0);
        for (class, x) in (0..).zip(&mut odds) {
            *x = if is_sound { *x / sum } else { f32::from(class == self.answers[row]) };
        }
        odds
    }

    /// Whether a column that is named as a score is the probability of one of two classes, or of the answer.
    fn is_lone_probability(&mut self, at: usize) -> bool {
        let least = (1.0 - SLACK) / self.classes.len() as f32;
        let within = |low: f32| self.on_most_rows(|row, _| (low..=1.0).contains(&row[at]));
        if self.classes.len() == 2 && within(0.0) {
            // The big model's threshold need not be one half.
            let sorted = (0..self.answers.len())
                .map(|row| self.row(row)[at])
                .sorted_unstable_by(f32::total_cmp)
                .collect_vec();
            for class in 0..2 {
                let threshold =
                    sorted[self.answers.iter().filter(|&&answer| answer != class).count()];
                if self.on_most_rows(|row, answer| {
                    (row[at] >= threshold) == (answer == usize::from(class))
                }) {
                    let pair =
                        |p: f32| if class == 1 { vec![1.0 - p, p] } else { vec![p, 1.0 - p] };
                    let all = (0..self.answers.len())
                        .flat_map(|row| self.normalised(row, pair(self.row(row)[at])));
                    self.probabilities = all.collect();
                    return true;
                }
            }
        }
        let name = self.columns[at].to_lowercase();
        within(least) && ["prob", "confidence"].iter().any(|word| name.contains(word))
    }

    /// Finds the scores among these columns, keeps what they say of the probabilities, and returns them.
    pub(super) fn take_scores(&mut self, open: &[usize]) -> Vec<usize> {
        if self.answers.len() < FEWEST_ROWS {
            return Vec::new();
        }
        let classes = self.classes.len();
        let named =
            open.iter().copied().filter(|&at| is_named_as_score(&self.columns[at])).collect_vec();
        // Of every run of columns, only those that add up on one row are tried on all.
        let row = self.row(self.answers.len() / 2);
        let mut runs = Vec::new();
        for (total, term) in
            [(1.0, (|x| x) as fn(f64) -> f64), (100.0, |x| x), (1.0, |x| x.min(1.0).exp())]
        {
            let terms = open
                .iter()
                .map(|&at| term(row[at].into()))
                .map(|x| if x >= 0.0 { x.min(1e3) } else { 1e3 });
            let sums = std::iter::once(0.0)
                .chain(terms)
                .scan(0.0, |sum, x| {
                    *sum += x;
                    Some(*sum)
                })
                .collect_vec();
            for start in 0..(open.len() + 1).saturating_sub(classes) {
                // The big model may have classes that it never gave.
                let ends =
                    (start + classes..=open.len().min(start + classes + classes / 4 + 1)).rev();
                let ends = ends
                    .filter(|&end| ((sums[end] - sums[start]) / total - 1.0).abs() < SLACK.into());
                runs.extend(ends.map(|end| &open[start..end]));
            }
        }
        let stem = |&at: &usize| {
            self.columns[at].split(|letter: char| !letter.is_alphabetic()).next().map(String::from)
        };
        let by_stem = named
            .chunk_by(|a, b| stem(a) == stem(b))
            .filter(|run| run.len() >= classes)
            .collect_vec();
        let mut found = Vec::new();
        for run in by_stem.into_iter().chain([&named[..]]).chain(runs) {
            if run.len() >= classes
                && !run.iter().any(|at| found.contains(at))
                && self.learn_from(run)
            {
                found.extend(run);
            }
        }
        let lone = named.into_iter().filter(|at| !found.contains(at)).collect_vec();
        found.extend(lone.into_iter().filter(|&at| self.is_lone_probability(at)));
        if !found.is_empty() {
            let names = listed(found.iter().map(|&at| quoted(&self.columns[at])));
            let learnt = if self.probabilities.is_empty() {
                ""
            } else {
                " A search learns from them instead."
            };
            self.notes.push(NoteKind::LeftOut.says(format!(
                "these columns look like the big model's own scores, which a new row cannot have, and are left out: \
                 {names}.{learnt} If they are features, use {}.",
                caller::option("keep")
            )));
        }
        found
    }
}
