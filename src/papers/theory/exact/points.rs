//! A cloud that is 1 on finitely many points. The bracket knows the heaviest, and never answers 0.

use itertools::Itertools;

use super::{Bracket, Classifier, all_but, heaviest, require_sample};
use crate::error::Result;

pub struct Points<X> {
    /// The points are sorted, and none comes twice.
    ones: Vec<X>,
    /// The answer off those points, which is 0 for a cloud.
    elsewhere: bool,
}

impl<X: Clone + Ord> Points<X> {
    pub fn new(ones: Vec<X>) -> Self {
        Self { ones: ones.into_iter().sorted().dedup().collect(), elsewhere: false }
    }

    /// Keeps the d heaviest points, or all if there are fewer. Its usage is 1 − their mass.
    pub fn bracket(&self, sample: &[X], d: usize) -> Result<Bracket<Self>> {
        require_sample(sample)?;
        let mut mass = vec![0; self.ones.len()];
        for index in sample.iter().filter_map(|input| self.ones.binary_search(input).ok()) {
            mass[index] += 1;
        }
        let kept = heaviest(0..mass.len(), &mass, d);
        Ok(Bracket {
            lower: Self::new(kept.iter().map(|&index| self.ones[index].clone()).collect()),
            upper: Self { ones: Vec::new(), elsewhere: true },
            bound: all_but(kept.iter().map(|&index| mass[index]).sum(), sample.len()),
        })
    }
}

impl<X: Ord> Classifier<X> for Points<X> {
    fn answer(&self, input: &X) -> bool {
        self.elsewhere || self.ones.binary_search(input).is_ok()
    }
}

#[cfg(test)]
mod tests {
    use rand::RngExt;

    use super::super::tests::{cases, hold, samples};
    use super::*;

    #[test]
    fn no_set_leaks_and_its_usage_is_the_least_that_d_points_allow() {
        for mut random in cases(500) {
            let keys = random.random_range(1..60_u32);
            let skew = random.random_range(1..=4);
            let count = random.random_range(0..50);
            let ones = Vec::from_iter((0..count).map(|_| random.random_range(0..keys)));
            let [sample, others] = samples(&mut random, |random| {
                (random.random::<f64>().powi(skew) * f64::from(keys)) as u32
            });
            let mass = |key| sample.iter().filter(|&&input| input == key).count();
            let mut masses = Vec::from_iter((0..keys).filter(|key| ones.contains(key)).map(mass));
            masses.sort_unstable();
            let cloud = Points::new(ones);
            for d in [0, 1, random.random_range(0..20), 100] {
                let bracket = cloud.bracket(&sample, d).unwrap();
                let least = all_but(masses.iter().rev().take(d).sum(), sample.len());
                assert_eq!([hold(&bracket, &cloud, &sample, &others), bracket.bound], [least; 2]);
                assert!(bracket.lower.ones.len() <= d);
            }
        }
    }

    #[test]
    fn it_answers_on_the_heaviest_point_alone() {
        let cloud = Points::new(vec!['b', 'a', 'b']);
        let bracket = cloud.bracket(&['a', 'b', 'b', 'c', 'c', 'c', 'c', 'c'], 1).unwrap();
        assert_eq!(['a', 'b', 'c'].map(|key| bracket.decide(&key)), [None, Some(true), None]);
        assert_eq!(bracket.bound, 0.75);
        assert!(cloud.bracket(&[], 1).is_err());
    }
}
