//! A policy: which local models speak, at which thresholds. And how it fares on a set of rows.

use crate::device::Device;
use crate::error::Result;
use crate::ops::batch::Scores;
use crate::ops::select::{Reading, fires};

/// One local model of a policy.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Voice {
    /// In its sweep.
    pub model: usize,
    pub reading: Reading,
    pub threshold: f32,
    /// Whether a confidence equal to the threshold fires.
    pub inclusive: bool,
}

/// Answers where exactly one of its voices fires, and otherwise defers. With none it always defers.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Policy {
    pub voices: Vec<Voice>,
}

impl Policy {
    /// The local answer for each scored row, or `None` where it defers.
    pub fn decide(&self, device: &Device, scores: &Scores) -> Result<Vec<Option<u8>>> {
        let logits = self.voices.iter().map(|voice| device.read(&scores.of_model(voice.model)));
        let logits = logits.collect::<Result<Vec<_>>>()?;
        let decide = |row: usize| {
            let mut answers = self.voices.iter().zip(&logits).filter_map(|(voice, logits)| {
                let (confidence, answer) =
                    voice.reading.offer(|head| logits[head * scores.rows + row]);
                fires(confidence, voice.threshold, voice.inclusive).then_some(answer)
            });
            answers.next().filter(|_| answers.next().is_none())
        };
        Ok((0..scores.rows).map(decide).collect())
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
    pub fn of(decisions: &[Option<u8>], cloud: &[u8]) -> Self {
        let local =
            || decisions.iter().zip(cloud).filter_map(|(ours, &theirs)| Some((*ours)? != theirs));
        Self {
            rows: decisions.len(),
            local: local().count(),
            wrong: local().filter(|&wrong| wrong).count(),
        }
    }

    /// The share deferred.
    pub fn usage(self) -> f64 {
        (self.rows - self.local) as f64 / self.rows as f64
    }

    /// A deferred row agrees.
    pub fn agreement(self) -> f64 {
        (self.rows - self.wrong) as f64 / self.rows as f64
    }
}

/// The whole system against the true labels: the cloud answers what is deferred.
pub fn accuracy(decisions: &[Option<u8>], cloud: &[u8], labels: &[u8]) -> f64 {
    let answers = decisions.iter().zip(cloud).map(|(local, &cloud)| local.unwrap_or(cloud));
    answers.zip(labels).filter(|&(answer, &label)| answer == label).count() as f64
        / labels.len() as f64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bracket_answers_where_its_sides_agree_and_defers_where_they_differ_or_cross() {
        let device = Device::cpu(1).unwrap();
        // Both say 1; both say 0; the row lies between them; they cross; a logit is on its threshold.
        let data =
            device.upload(&[1.0, -1.0, -1.0, 1.0, 0.0, /**/ 1.0, -1.0, 1.0, -1.0, 1.0]).unwrap();
        let scores = Scores { data, models: 2, heads: 1, rows: 5 };
        let voice = |model, reading| Voice { model, reading, threshold: 0.0, inclusive: false };
        let bracket =
            Policy { voices: vec![voice(0, Reading::FromBelow), voice(1, Reading::FromAbove)] };
        let decisions = bracket.decide(&device, &scores).unwrap();
        assert_eq!(decisions, [Some(1), Some(0), None, None, None]);

        let (cloud, labels) = ([1, 1, 0, 1, 1], [1, 0, 0, 0, 0]);
        let tally = Tally::of(&decisions, &cloud);
        assert_eq!((tally.usage(), tally.agreement()), (0.6, 0.8));
        assert_eq!(accuracy(&decisions, &cloud, &labels), 0.6);
        assert_eq!(Policy::default().decide(&device, &scores).unwrap(), [None; 5]);
    }
}
