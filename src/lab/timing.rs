//! Timing contenders fairly: warmed up by time, in turns, and summed up by medians.

use serde::{Deserialize, Serialize};

use crate::device::Device;
use crate::error::Result;

/// Does the work this many times, and returns the seconds that took.
pub type Timer<'a> = Box<dyn FnMut(u64) -> Result<f64> + 'a>;

/// A graph has this many calls, as in `benches/libtorch/main.cpp`, unless one lasts over this long.
const CALLS_IN_A_GRAPH: u64 = 20;
const SHORT_CALL: f64 = 1e-3;
/// Samples have settled once their median is known to this share. Waiting for that ends at this many
/// times the usual number.
const SETTLED: f64 = 0.01;
const MOST_TO_SETTLE: usize = 3;

/// Times kernels alone, by a synchronised wall clock. A GPU replays them as a graph, and many to a graph if
/// they are short, since launching one takes the host longer than a small kernel runs.
pub fn kernel_timer<'a>(
    device: &'a Device,
    queue: impl Fn() -> Result<()> + 'a,
) -> Result<Timer<'a>> {
    let Some(gpu) = device.gpu() else { return Ok(wall_timer(device, 1, queue)) };
    gpu.load_for(&queue)?;
    let is_short = !device.is_emulator() && device.wall_time(&queue)? < SHORT_CALL;
    let calls = if is_short { CALLS_IN_A_GRAPH } else { 1 };
    let graph = gpu.replayable(move || (0..calls).try_for_each(|_| queue()))?;
    Ok(wall_timer(device, calls, graph))
}

/// Times work of which `run` does so many `calls` at once. The time of those that were asked for is
/// worked out from that of whole runs.
pub fn wall_timer<'a>(
    device: &'a Device,
    calls: u64,
    mut run: impl FnMut() -> Result<()> + 'a,
) -> Timer<'a> {
    Box::new(move |times| {
        let runs = times.div_ceil(calls);
        let seconds = device.wall_time(|| (0..runs).try_for_each(|_| run()))?;
        Ok(seconds * times as f64 / (runs * calls) as f64)
    })
}

/// How much timing to do.
#[derive(Clone, Copy)]
pub struct Effort {
    pub samples: usize,
    pub warm_up_seconds: f64,
    /// A sample repeats the work until it lasts about this long.
    pub sample_seconds: f64,
    /// A contender that would take longer over all its samples gives fewer, but at least three.
    pub most_seconds: f64,
    /// Whether more rounds follow while some samples have not settled.
    pub settles: bool,
}

impl Effort {
    pub const FULL: Self = Self {
        samples: 21,
        warm_up_seconds: 0.1,
        sample_seconds: 0.02,
        most_seconds: 4.0,
        settles: true,
    };
    pub const LEAST: Self = Self {
        samples: 3,
        warm_up_seconds: 0.0,
        sample_seconds: 0.0,
        most_seconds: 0.0,
        settles: false,
    };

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
        for round in 1..=self.samples * if self.settles { MOST_TO_SETTLE } else { 1 } {
            // One that is too slow for the usual number is not waited for.
            let is_done = |(_, wanted, samples): &(u64, usize, Vec<f64>)| {
                *wanted < self.samples || Timing::of(samples.clone()).has_settled()
            };
            if round > self.samples && plans.iter().all(is_done) {
                break;
            }
            for (timer, (times, wanted, samples)) in timers.iter_mut().zip(&mut plans) {
                let due = (round * *wanted).div_ceil(self.samples);
                if samples.len() < if *wanted < self.samples { due.min(*wanted) } else { due } {
                    samples.push(timer(*times)? / *times as f64);
                }
            }
        }
        Ok(plans.into_iter().map(|(_, _, samples)| Timing::of(samples)).collect())
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Timing {
    /// The median.
    pub seconds: f64,
    /// The distance between the quartiles, over the median.
    pub spread: f64,
    pub samples: usize,
    /// Each sample, in the order taken. Older files have none.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sample_seconds: Vec<f64>,
}

impl Timing {
    pub fn of(sample_seconds: Vec<f64>) -> Self {
        let mut timing =
            Self { seconds: 0.0, spread: 0.0, samples: sample_seconds.len(), sample_seconds };
        // A clock can be too coarse to see the work at all.
        timing.seconds = timing.quantile(0.5).max(1e-12);
        timing.spread = (timing.quantile(0.75) - timing.quantile(0.25)) / timing.seconds;
        timing
    }

    /// It needs the samples.
    pub fn quantile(&self, share: f64) -> f64 {
        let mut sorted = self.sample_seconds.clone();
        sorted.sort_by(f64::total_cmp);
        let place = share * (sorted.len() - 1) as f64;
        let (below, above) = (sorted[place as usize], sorted[place.ceil() as usize]);
        below + (above - below) * place.fract()
    }

    /// A median's standard error is about the spread over the root of the count.
    fn has_settled(&self) -> bool {
        self.spread <= SETTLED * (self.samples as f64).sqrt()
    }

    /// For one of this many steps.
    pub fn per_step(self, steps: usize) -> Self {
        Self::of(self.sample_seconds.iter().map(|seconds| seconds / steps as f64).collect())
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
        assert_eq!((timing.seconds, timing.spread, timing.samples), (4.0, 0.5, 5));
        assert_eq!(timing.sample_seconds, [100.0, 4.0, 1.0, 3.0, 5.0]);
        assert_eq!(Timing::of(vec![1.0, 3.0]).seconds, 2.0);
    }

    #[test]
    fn sampling_goes_on_until_the_samples_settle_or_it_is_hopeless() {
        let samples = |noisy_calls: u32| {
            let mut calls = 0;
            let timer: Timer<'_> = Box::new(move |_| {
                calls += 1;
                Ok(if calls <= noisy_calls { 0.1 + 0.01 * f64::from(calls % 5) } else { 0.12 })
            });
            Effort::FULL.race(&mut [timer]).unwrap()[0].samples
        };
        assert_eq!([samples(0), samples(1_000)], [21, 63]);
        assert!((22..63).contains(&samples(23)));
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
