//! A candidate: which of a sweep's models it uses, at which thresholds. And how it fares on rows.

use itertools::izip;

use crate::device::Device;
use crate::error::Result;
use crate::ops::batch::{Samples, Scores};
use crate::ops::host::widely;
use crate::policy::ScoreRule;
use crate::report::bracketing::Figures;

/// The rows that are voted on together, in the L1 cache and with counts of 16 bits.
const STRETCH: usize = 1_024;

/// A sweep's scores on a list of rows.
pub type Scored<'a> = (&'a Scores, &'a Samples);

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pick {
    /// The model's number in its sweep.
    pub model: usize,
    /// The model fires where its confidence is above this.
    pub threshold: f32,
}

/// It answers where exactly one of its models fires, and otherwise defers. With none it always defers.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Candidate {
    pub picks: Vec<Pick>,
}

/// Models' answers and confidences on a set of rows, on the host.
pub struct ScoreTable {
    pub cloud: Vec<u16>,
    /// `[model][row]`. A model that no candidate picks may be left empty.
    pub confidence: Vec<Vec<f32>>,
    pub answers: Vec<Vec<u16>>,
}

impl ScoreTable {
    /// Each model gives each row's confidence and answer.
    pub fn new(cloud: Vec<u16>, models: impl IntoIterator<Item = (Vec<f32>, Vec<u16>)>) -> Self {
        let (confidence, answers) = models.into_iter().unzip();
        Self { cloud, confidence, answers }
    }

    pub fn read(
        device: &Device,
        (scores, listed): Scored<'_>,
        rules: &[ScoreRule],
    ) -> Result<Self> {
        let cloud = listed.read(device)?.iter().map(|sample| sample.answer as u16).collect();
        let mut models = Vec::new();
        let mut heads = vec![0.0; scores.heads];
        for (model, rule) in rules.iter().enumerate() {
            let logits = device.read(&scores.of_model(model))?;
            let of_row = |row| {
                heads.iter_mut().zip(logits.chunks(scores.rows)).for_each(|(z, all)| *z = all[row]);
                rule.of(&heads)
            };
            models.push((0..scores.rows).map(of_row).unzip());
        }
        Ok(Self::new(cloud, models))
    }

    /// Adds a row, with each model's confidence and answer.
    pub fn push(&mut self, cloud: u16, scores: impl IntoIterator<Item = (f32, u16)>) {
        self.cloud.push(cloud);
        let models = izip!(&mut self.confidence, &mut self.answers);
        for ((confidence, answer), (confidences, answers)) in izip!(scores, models) {
            confidences.push(confidence);
            answers.push(answer);
        }
    }

    pub fn rows(&self) -> usize {
        self.cloud.len()
    }

    /// How many rows the cloud gives this class.
    pub fn rows_of(&self, class: usize) -> usize {
        self.cloud.iter().filter(|&&answer| usize::from(answer) == class).count()
    }

    pub fn subset(&self, rows: &[usize]) -> Self {
        fn of<T: Copy>(all: &[T], rows: &[usize]) -> Vec<T> {
            rows.iter().map(|&row| all[row]).collect()
        }
        let models = self.confidence.iter().zip(&self.answers);
        Self::new(of(&self.cloud, rows), models.map(|(c, o)| (of(c, rows), of(o, rows))))
    }

    /// Gives `each` one stretch of rows after another: for each row 1 if it is answered locally, that answer, and
    /// the cloud's. It must be `#[inline(always)]`.
    fn votes(&self, candidate: &Candidate, mut each: impl FnMut(&[u16], &[u16], &[u16])) {
        widely(
            #[inline(always)]
            || {
                for (first, cloud) in (0..).step_by(STRETCH).zip(self.cloud.chunks(STRETCH)) {
                    let [mut fired, mut local] = [[0_u16; STRETCH]; 2];
                    for &Pick { model, threshold } in &candidate.picks {
                        let (confidence, answers) =
                            (&self.confidence[model][first..], &self.answers[model][first..]);
                        for (fired, local, &confidence, &answer) in
                            izip!(&mut fired, &mut local, confidence, answers)
                        {
                            // As in a policy, a score that is not a number makes the row defer.
                            let fires = confidence > threshold;
                            *fired = fired.saturating_add(
                                u16::from(fires) | u16::from(confidence.is_nan()) << 1,
                            );
                            *local |= if fires { answer } else { 0 };
                        }
                    }
                    each(&fired, &local, cloud);
                }
            },
        );
    }

    /// The local answer for each row, or `None` where it defers.
    pub fn decide(&self, candidate: &Candidate) -> Vec<Option<u16>> {
        let mut all = Vec::with_capacity(self.rows());
        self.votes(
            candidate,
            #[inline(always)]
            |fired, local, cloud| {
                all.extend(
                    izip!(fired, local, cloud)
                        .map(|(&fired, &answer, _)| (fired == 1).then_some(answer)),
                )
            },
        );
        all
    }

    pub fn tally(&self, candidate: &Candidate) -> Tally {
        let mut tally = Tally { rows: self.rows(), local: 0, wrong: 0 };
        self.votes(
            candidate,
            #[inline(always)]
            |fired, answers, cloud| {
                let [mut local, mut wrong] = [0_u16; 2];
                for (&fired, answer, cloud) in izip!(fired, answers, cloud) {
                    local = local.wrapping_add((fired == 1).into());
                    wrong = wrong.wrapping_add(((fired == 1) & (answer != cloud)).into());
                }
                tally.local += usize::from(local);
                tally.wrong += usize::from(wrong);
            },
        );
        tally
    }

    /// The least usage of one model alone, if it may disagree on 0 rows, on 1, on 2 and so on.
    fn usages(&self, model: usize) -> Vec<f64> {
        let rows = izip!(&self.confidence[model], &self.answers[model], &self.cloud);
        let mut rows =
            Vec::from_iter(rows.filter(|row| !row.0.is_nan()).map(|(&c, a, b)| (c, a != b)));
        // No threshold parts equal confidences.
        rows.sort_unstable_by(|a, b| b.0.total_cmp(&a.0));
        let before = |row: &(f32, bool)| rows.partition_point(|other| other.0 > row.0);
        let local = rows.iter().filter(|row| row.1).map(before).chain([rows.len()]);
        local.map(|local| 1.0 - local as f64 / self.rows() as f64).collect()
    }

    /// The least usage at which one model alone has this agreement.
    pub fn usage_at(&self, model: usize, agreement: f64) -> f64 {
        let usages = self.usages(model);
        usages[allowance(agreement, self.rows()).min(usages.len() - 1)]
    }

    /// The mean of that, from a quarter of the disagreements that each agreement allows to twice as
    /// many. It is far less noisy, and tells apart models that all defer nothing at the target.
    pub fn usage_around(&self, model: usize, agreements: &[f64]) -> f64 {
        let usages = self.usages(model);
        let around = |&agreement: &f64| {
            let allowed = allowance(agreement, self.rows());
            let counts = allowed / 4..2 * allowed + 3;
            let all = counts.clone().map(|wrong| usages[wrong.min(usages.len() - 1)]);
            all.sum::<f64>() / counts.len() as f64
        };
        agreements.iter().map(around).sum::<f64>() / agreements.len() as f64
    }

    /// The same decisions on these rows, with each threshold midway between two of their scores.
    /// Rounding in another program then moves no row like these across it.
    pub fn centred(&self, candidate: &Candidate) -> Candidate {
        let centre = |&Pick { model, threshold }: &Pick| {
            let all = || self.confidence[model].iter().copied();
            let below = all().filter(|&c| c <= threshold).fold(f32::NEG_INFINITY, f32::max);
            let above = all().filter(|&c| c > threshold).fold(f32::INFINITY, f32::min);
            let middle = below.midpoint(above);
            let between = middle.is_finite() && middle < above;
            Pick { model, threshold: if between { middle } else { threshold } }
        };
        Candidate { picks: candidate.picks.iter().map(centre).collect() }
    }

    /// The candidate at tighter thresholds, at which each model fires on a rising share of the rows
    /// that it did.
    pub fn tightened(&self, candidate: &Candidate) -> Vec<Candidate> {
        let percents = (10..70).step_by(10).chain((70..90).step_by(4)).chain(90..100);
        self.tightened_to(candidate, &Vec::from_iter(percents))
    }

    /// The same at these percentages.
    pub fn tightened_to(&self, candidate: &Candidate, percents: &[usize]) -> Vec<Candidate> {
        let mut all = vec![Candidate::default(); percents.len()];
        for &Pick { model, threshold } in &candidate.picks {
            let mut fired = self.confidence[model].clone();
            fired.retain(|&confidence| confidence > threshold);
            fired.sort_unstable_by(|a, b| b.total_cmp(a));
            for (percent, tighter) in percents.iter().zip(&mut all) {
                let threshold =
                    fired.get(fired.len() * percent / 100).copied().unwrap_or(threshold);
                tighter.picks.push(Pick { model, threshold });
            }
        }
        all
    }
}

/// Counts of a policy's decisions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tally {
    pub rows: usize,
    pub local: usize,
    /// Answered locally, and differently from the cloud.
    pub wrong: usize,
}

impl Tally {
    pub fn of(decisions: &[Option<u16>], cloud: &[u16]) -> Self {
        // With no branch, the loop is vectorised.
        let (mut local, mut wrong) = (0, 0);
        for (&ours, &theirs) in izip!(decisions, cloud) {
            local += usize::from(ours.is_some());
            wrong += usize::from(ours.unwrap_or(theirs) != theirs);
        }
        Self { rows: decisions.len(), local, wrong }
    }

    /// The share deferred.
    pub fn usage(self) -> f64 {
        (self.rows - self.local) as f64 / self.rows as f64
    }

    /// A deferred row agrees.
    pub fn agreement(self) -> f64 {
        (self.rows - self.wrong) as f64 / self.rows as f64
    }

    pub fn figures(self) -> Figures {
        Figures { usage: self.usage(), agreement: self.agreement() }
    }
}

/// The whole system against the true labels: the cloud answers what is deferred.
pub fn accuracy(decisions: &[Option<u16>], cloud: &[u16], labels: &[u16]) -> f64 {
    let answers = decisions.iter().zip(cloud).map(|(local, &cloud)| local.unwrap_or(cloud));
    answers.zip(labels).filter(|&(answer, &label)| answer == label).count() as f64
        / labels.len() as f64
}

/// The most rows that may disagree. The slack keeps 1 - 0.9, which is under 0.1, from losing one.
pub fn allowance(target: f64, rows: usize) -> usize {
    ((1.0 - target) * rows as f64 + 1e-7) as usize
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bracket(thresholds: [f32; 2]) -> Candidate {
        Candidate { picks: [0, 1].map(|model| Pick { model, threshold: thresholds[model] }).into() }
    }

    #[test]
    fn a_models_usage_counts_ties_and_nan_against_it() {
        let confidence = vec![9.0, 8.0, 7.0, 7.0, 5.0, 4.0, 3.0, 2.0, 1.0, f32::NAN];
        let table =
            ScoreTable::new(vec![0; 10], [(confidence, vec![0, 0, 0, 1, 0, 0, 1, 0, 0, 0])]);
        let found = [1.0, 0.9, 0.8, 0.5].map(|agreement| table.usage_at(0, agreement));
        approx::assert_abs_diff_eq!(found[..], [0.8, 0.4, 0.1, 0.1], epsilon = 1e-12);
        approx::assert_abs_diff_eq!(table.usage_around(0, &[0.9]), 1.5 / 5.0, epsilon = 1e-12);
    }

    #[test]
    fn a_bracket_answers_where_one_side_fires_and_its_thresholds_move_midway() {
        // One side fires; the other; neither; both; a score is on its threshold.
        let cloud = [1, 1, 0, 1, 1];
        let labels = [1, 0, 0, 0, 0];
        let sides = [
            (vec![1.0, -1.0, -1.0, 1.0, 0.0], vec![1; 5]),
            (vec![-1.0, 1.0, -1.0, 1.0, -1.0], vec![0; 5]),
        ];
        let table = ScoreTable::new(cloud.into(), sides);
        let candidate = bracket([0.0; 2]);
        let decisions = table.decide(&candidate);
        assert_eq!(decisions, [Some(1), Some(0), None, None, None]);

        let tally = table.tally(&candidate);
        assert_eq!((tally.usage(), tally.agreement()), (0.6, 0.8));
        assert_eq!(accuracy(&decisions, &cloud, &labels), 0.6);
        assert_eq!(table.decide(&Candidate::default()), [None; 5]);
        assert_eq!(table.centred(&candidate), bracket([0.5, 0.0]));
        assert_eq!(table.centred(&bracket([-7.0, 7.0])), bracket([-7.0, 7.0]));
    }
}
