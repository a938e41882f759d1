//! A cloud that is constant on each box of a grid. The bracket knows a few boxes of each answer.

use super::{Bracket, Classifier, all_but, heaviest, require, require_sample};
use crate::error::Result;

/// Equal boxes that fill the closed unit cube, numbered with the first axis running fastest.
pub struct Boxes<const AXES: usize> {
    side: usize,
    answers: Vec<bool>,
    /// The answer off the cube, which is 0 for a cloud.
    elsewhere: bool,
}

impl<const AXES: usize> Boxes<AXES> {
    /// Takes `side` boxes along each axis, and an answer for each box.
    pub fn new(side: usize, answers: Vec<bool>) -> Result<Self> {
        require(
            side > 0 && side.checked_pow(AXES as u32) == Some(answers.len()),
            format_args!("{} answers do not fill a grid of {side}^{AXES} boxes", answers.len()),
        )?;
        Ok(Self { side, answers, elsewhere: false })
    }

    fn locate(&self, input: &[f64; AXES]) -> Option<usize> {
        input.iter().rev().try_fold(0, |index, at| {
            let step = ((at * self.side as f64) as usize).min(self.side - 1);
            (0.0..=1.0).contains(at).then_some(index * self.side + step)
        })
    }

    /// Keeps the κ heaviest boxes of each answer, for a usage of at most 1 − κV/3.
    ///
    /// The κ heaviest of all are among them. So the sample need not be uniform, only on the cube.
    pub fn bracket(&self, sample: &[[f64; AXES]], kappa: usize) -> Result<Bracket<Self>> {
        let boxes = self.answers.len();
        require_sample(sample)?;
        require(kappa <= boxes, format_args!("kappa is {kappa}, but there are {boxes} boxes"))?;
        let mut mass = vec![0; boxes];
        sample.iter().filter_map(|input| self.locate(input)).for_each(|index| mass[index] += 1);
        require(
            mass.iter().sum::<usize>() == sample.len(),
            "the sample must lie in the unit cube, which the boxes fill",
        )?;
        let [lower, upper] = [true, false].map(|known| {
            let candidates = (0..boxes).filter(|&index| self.answers[index] == known);
            let mut answers = vec![!known; boxes];
            heaviest(candidates, &mass, kappa).into_iter().for_each(|index| answers[index] = known);
            Self { side: self.side, answers, elsewhere: !known }
        });
        Ok(Bracket { lower, upper, bound: all_but(kappa, 3 * boxes) })
    }
}

impl<const AXES: usize> Classifier<[f64; AXES]> for Boxes<AXES> {
    fn answer(&self, input: &[f64; AXES]) -> bool {
        self.locate(input).map_or(self.elsewhere, |index| self.answers[index])
    }
}

#[cfg(test)]
mod tests {
    use rand::RngExt;

    use super::super::tests::{cases, hold, samples};
    use super::*;

    fn random_grids<const AXES: usize>() {
        for mut random in cases(300) {
            let side: usize = random.random_range(1..=6);
            let boxes = side.pow(AXES as u32);
            let share = random.random_range(-0.2..1.2);
            let answers = (0..boxes).map(|_| random.random::<f64>() < share).collect();
            let cloud = Boxes::<AXES>::new(side, answers).unwrap();
            let skew = random.random_range(1..=4);
            let [sample, mut others] = samples(&mut random, |random| {
                [(); AXES].map(|()| match random.random_range(0..5) {
                    0 => random.random_range(0..=side) as f64 / side as f64,
                    _ => random.random::<f64>().powi(skew),
                })
            });
            others.extend([f64::NAN, f64::INFINITY, -1e-300, 1.1].map(|at| [at; AXES]));
            for kappa in [0, 1, random.random_range(0..=boxes), boxes - 1, boxes] {
                let bracket = cloud.bracket(&sample, kappa).unwrap();
                assert!(hold(&bracket, &cloud, &sample, &others) <= all_but(kappa, boxes));
                for side in [bracket.lower, bracket.upper] {
                    assert!(
                        side.answers.iter().filter(|&&answer| answer != side.elsewhere).count()
                            <= kappa
                    );
                }
            }
        }
    }

    #[test]
    fn no_grid_leaks_or_passes_its_bound() {
        random_grids::<1>();
        random_grids::<2>();
        random_grids::<3>();
    }

    #[test]
    fn it_answers_in_the_heaviest_box_of_each_answer() {
        let cloud = Boxes::new(4, vec![true, true, false, false]).unwrap();
        let bracket = cloud.bracket(&[[0.1], [0.3], [0.4], [1.0]], 1).unwrap();
        let decisions = [0.1, 0.3, 0.6, 0.8, f64::NAN].map(|at| bracket.decide(&[at]));
        assert_eq!(decisions, [None, Some(true), None, Some(false), None]);
        assert_eq!(bracket.bound, 11.0 / 12.0);
    }

    #[test]
    fn what_would_break_the_bound_is_refused() {
        let cloud = Boxes::new(2, vec![true, false]).unwrap();
        assert!(cloud.bracket(&[[0.5]], 3).is_err() && cloud.bracket(&[], 1).is_err());
        assert!(cloud.bracket(&[[1.5]], 1).is_err() && cloud.bracket(&[[f64::NAN]], 1).is_err());
        assert!(Boxes::<2>::new(2, vec![true; 3]).is_err() && Boxes::<2>::new(0, vec![]).is_err());
    }
}
