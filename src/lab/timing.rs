//! Timing contenders fairly: warmed up by time, in turns, and summed up by medians.

use serde::{Deserialize, Serialize};

use crate::error::Result;

/// Does the work this many times, and returns the seconds that took.
pub type Timer<'a> = Box<dyn FnMut(u64) -> Result<f64> + 'a>;

/// How much timing to do.
#[derive(Clone, Copy)]
pub struct Effort {
    pub samples: usize,
    pub warm_up_seconds: f64,
    /// A sample repeats the work until it lasts about this long.
    pub sample_seconds: f64,
    /// A contender that would take longer over all its samples gives fewer, but at least three.
    pub most_seconds: f64,
}

impl Effort {
    pub const FULL: Self =
        Self { samples: 21, warm_up_seconds: 0.1, sample_seconds: 0.02, most_seconds: 4.0 };
    pub const LEAST: Self =
        Self { samples: 3, warm_up_seconds: 0.0, sample_seconds: 0.0, most_seconds: 0.0 };

    /// Warms a contender up, and returns the seconds that it needs for the work once.
    pub fn warm_up(self, timer: &mut Timer<'_>) -> Result<f64> {
        // The first call pays for whatever is set up lazily, so it says little.
        let mut spent = timer(1)?;
        let mut times = 1;
        let mut once = spent;
        while spent < self.warm_up_seconds || (times == 1 && spent < self.most_seconds / 4.0) {
            let seconds = timer(times)?.max(1e-9);
            (spent, once, times) = (spent + seconds, seconds / times as f64, times * 2);
        }
        Ok(once.max(1e-9))
    }

    /// The contenders take turns, so that a machine that drifts treats them alike.
    pub fn race(self, timers: &mut [Timer<'_>]) -> Result<Vec<Timing>> {
        let mut plans = Vec::new();
        for timer in timers.iter_mut() {
            let once = self.warm_up(timer)?;
            let samples = ((self.most_seconds / once) as usize).max(3).min(self.samples);
            plans.push((((self.sample_seconds / once) as u64).max(1), samples, Vec::new()));
        }
        for round in 1..=self.samples {
            for (timer, (times, wanted, samples)) in timers.iter_mut().zip(&mut plans) {
                if samples.len() < (round * *wanted).div_ceil(self.samples) {
                    samples.push(timer(*times)? / *times as f64);
                }
            }
        }
        Ok(plans.into_iter().map(|(_, _, samples)| Timing::of(samples)).collect())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Timing {
    /// The median.
    pub seconds: f64,
    /// The distance between the quartiles, over the median.
    pub spread: f64,
    pub samples: usize,
}

impl Timing {
    fn of(mut samples: Vec<f64>) -> Self {
        samples.sort_by(f64::total_cmp);
        let quantile = |share: f64| {
            let place = share * (samples.len() - 1) as f64;
            let (below, above) = (samples[place as usize], samples[place.ceil() as usize]);
            below + (above - below) * place.fract()
        };
        // A clock can be too coarse to see the work at all.
        let seconds = quantile(0.5).max(1e-12);
        let spread = (quantile(0.75) - quantile(0.25)) / seconds;
        Self { seconds, spread, samples: samples.len() }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use approx::assert_relative_eq;

    use super::*;

    #[test]
    fn a_timing_is_the_median_and_the_spread_of_the_middle_half() {
        let timing = Timing::of(vec![100.0, 4.0, 1.0, 3.0, 5.0]);
        assert_eq!(timing, Timing { seconds: 4.0, spread: 0.5, samples: 5 });
        assert_eq!(Timing::of(vec![1.0, 3.0]).seconds, 2.0);
    }

    #[test]
    fn contenders_take_turns_and_a_slow_one_gives_fewer_samples() {
        let turns = &RefCell::new(String::new());
        let clock = |name: char, once: f64| -> Timer<'_> {
            Box::new(move |times| {
                turns.borrow_mut().push(name);
                Ok(once * times as f64)
            })
        };
        let effort = Effort { samples: 6, ..Effort::FULL };
        let timings =
            effort.race(&mut [clock('a', 1e-6), clock('b', 1e-3), clock('c', 9.0)]).unwrap();
        assert!(turns.borrow().ends_with("abcababcababcab"), "{turns:?}");
        assert_eq!(Vec::from_iter(timings.iter().map(|timing| timing.samples)), [6, 6, 3]);
        assert_relative_eq!(timings[0].seconds, 1e-6);
    }
}
