//! A cloud with one threshold on each part of a line. The bracket knows the heaviest parts.

use super::{Bracket, Classifier, all_but, heaviest, require, require_sample};
use crate::error::Result;

/// This cloud is 1 from its part's threshold up. A cut belongs to the part on its right.
pub struct Thresholds {
    cuts: Vec<f64>,
    /// A side of a bracket lacks those of some parts.
    thresholds: Vec<Option<f64>>,
    /// The answer in such a part, and for NaN.
    elsewhere: bool,
}

impl Thresholds {
    /// D − 1 rising cuts make D parts.
    pub fn new(cuts: Vec<f64>, thresholds: Vec<f64>) -> Result<Self> {
        require(thresholds.len() == cuts.len() + 1, "there must be one more threshold than cuts")?;
        require(
            cuts.iter().chain(&thresholds).all(|at| at.is_finite())
                && cuts.is_sorted_by(|a, b| a < b),
            "cuts and thresholds must be finite, and the cuts must rise",
        )?;
        Ok(Self { cuts, thresholds: thresholds.into_iter().map(Some).collect(), elsewhere: false })
    }

    fn part(&self, input: f64) -> usize {
        self.cuts.partition_point(|&cut| cut <= input)
    }

    /// Keeps the d − 1 heaviest parts, for a usage of at most 1 − (d − 1)/D. Past d = D + 1 that
    /// would be negative.
    pub fn bracket(&self, sample: &[f64], d: usize) -> Result<Bracket<Self>> {
        let count = self.thresholds.len();
        require_sample(sample)?;
        require(sample.iter().all(|input| input.is_finite()), "the sample must be finite")?;
        require(
            (1..=count + 1).contains(&d),
            format_args!("d is {d}, but for {count} parts it must be from 1 to {}", count + 1),
        )?;
        let mut mass = vec![0; count];
        sample.iter().for_each(|&input| mass[self.part(input)] += 1);
        let mut known = vec![None; count];
        for part in heaviest(0..count, &mass, d - 1) {
            known[part] = self.thresholds[part];
        }
        let side =
            |elsewhere| Self { cuts: self.cuts.clone(), thresholds: known.clone(), elsewhere };
        Ok(Bracket { lower: side(false), upper: side(true), bound: all_but(d - 1, count) })
    }
}

impl Classifier<f64> for Thresholds {
    fn answer(&self, &input: &f64) -> bool {
        let threshold = self.thresholds[self.part(input)].filter(|_| !input.is_nan());
        threshold.map_or(self.elsewhere, |threshold| input >= threshold)
    }
}

#[cfg(test)]
mod tests {
    use rand::RngExt;

    use super::super::tests::{cases, hold, samples};
    use super::*;

    #[test]
    fn no_line_leaks_or_passes_its_bound() {
        for mut random in cases(500) {
            let count = random.random_range(1..=20_usize);
            let skew = random.random_range(1..=4);
            let mut marks = Vec::from_iter((1..2 * count).map(|_| random.random::<f64>()));
            marks.sort_by(f64::total_cmp);
            let [cuts, thresholds] =
                [1, 0].map(|first| marks.iter().copied().skip(first).step_by(2).collect());
            let cloud = Thresholds::new(cuts, thresholds).unwrap();
            let [sample, mut others] =
                samples(&mut random, |random| match random.random_range(0..5) {
                    0 => marks[random.random_range(0..marks.len())],
                    _ => random.random::<f64>().powi(skew),
                });
            others.extend(marks.iter().flat_map(|&at| [at.next_down(), at, at.next_up()]));
            others.extend([f64::NAN, f64::INFINITY, f64::NEG_INFINITY, f64::MAX, f64::MIN]);
            for d in [1, 2, random.random_range(1..=count), count, count + 1] {
                let bracket = cloud.bracket(&sample, d).unwrap();
                assert!(hold(&bracket, &cloud, &sample, &others) < 1.0 || d == 1);
                assert_eq!(bracket.lower.thresholds.iter().flatten().count(), d - 1);
            }
        }
    }

    #[test]
    fn parts_of_equal_mass_meet_the_bound_exactly() {
        let cloud = Thresholds::new(vec![1.0, 2.0], vec![0.5, 1.5, 2.5]).unwrap();
        let sample = [0.0, 1.0, 2.0];
        for (d, usage) in [(1, 1.0), (2, 2.0 / 3.0), (3, 1.0 / 3.0), (4, 0.0)] {
            let bracket = cloud.bracket(&sample, d).unwrap();
            assert_eq!([hold(&bracket, &cloud, &sample, &[]), bracket.bound], [usage; 2]);
        }
        let bracket = cloud.bracket(&[1.2], 2).unwrap();
        let decisions = [0.9, 1.0, 1.5, 2.0, f64::NAN].map(|input| bracket.decide(&input));
        assert_eq!(decisions, [None, Some(false), Some(true), None, None]);
    }

    #[test]
    fn what_would_break_the_bound_is_refused() {
        let cloud = Thresholds::new(vec![1.0], vec![0.5, 1.5]).unwrap();
        assert!(cloud.bracket(&[0.0], 0).is_err() && cloud.bracket(&[0.0], 4).is_err());
        assert!(cloud.bracket(&[], 2).is_err() && cloud.bracket(&[f64::NAN], 2).is_err());
        for cuts in [vec![1.0], vec![1.0, 1.0], vec![2.0, 1.0], vec![1.0, f64::NAN]] {
            assert!(Thresholds::new(cuts, vec![0.0; 3]).is_err());
        }
    }
}
