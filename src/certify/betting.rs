//! Tests and bounds for the mean of values in [0, 1], which hold however often they are looked at.
//! See Waudby-Smith and Ramdas, "Estimating means of bounded random variables by betting".
//!
//! A gambler who stakes a share `f` of the wealth on the mean being over `m` has it multiplied by
//! `1 - f + f x / m` at each value `x`. If the mean is at most `m`, that game is at best fair, and by
//! Ville's inequality the wealth ever grows `1 / delta` times with a chance of at most `delta`. The
//! best share depends on the true mean, so the wealth is spread evenly over many.

const SHARES: [f64; 16] = [
    0.9, 0.7, 0.5, 0.3, 0.17, 0.09, 0.05, 0.027, 0.014, 0.007, 0.0035, 0.0017, 8e-4, 4e-4, 2e-4,
    1e-4,
];
/// A [`Monitor`] starts a new bet after every so many rows.
const RESTART: u64 = 16;

/// Each value, with how often it came.
pub type Counts<'a> = &'a [(f64, u64)];

/// The true mean is ever under this with a chance of at most `delta`.
pub fn lower_bound(counts: Counts<'_>, delta: f64) -> f64 {
    let is_refuted = |mean: f64| {
        let growth = |share: &f64| {
            let seen = counts.iter().filter(|&&(_, count)| count > 0);
            let logs = seen.map(|&(x, count)| count as f64 * (share * (x / mean - 1.0)).ln_1p());
            logs.sum::<f64>().exp()
        };
        SHARES.iter().map(growth).sum::<f64>() * delta >= SHARES.len() as f64
    };
    let halve = |[low, high]: [f64; 2], _| {
        let middle = low.midpoint(high);
        if is_refuted(middle) { [middle, high] } else { [low, middle] }
    };
    (0..40).fold([0.0, 1.0], halve)[0]
}

pub fn upper_bound(counts: Counts<'_>, delta: f64) -> f64 {
    1.0 - lower_bound(&Vec::from_iter(counts.iter().map(|&(x, count)| (1.0 - x, count))), delta)
}

/// Watches for a mean that is over a bound, from the start or from any later time on.
///
/// Half of its wealth is staked at the start. The rest joins bit by bit, so that a long good
/// stretch, in which the early bets are lost, delays an alarm only by its logarithm.
pub struct Monitor {
    bound: f64,
    delta: f64,
    wealth: [f64; SHARES.len()],
    /// What has not been staked yet.
    reserve: f64,
    /// How many bets have been started.
    bets: u64,
    has_alarmed: bool,
}

fn reserve_after(bets: u64) -> f64 {
    if bets == 0 { 1.0 } else { 0.5 / (1.0 + (bets as f64).ln()) }
}

impl Monitor {
    /// It watches the rows after the first so many, and has only the bets that start among them. So
    /// it raises no alarm that one from the first row on would not, wherever it starts.
    pub fn new(bound: f64, delta: f64, skipped: u64) -> Self {
        let bets = skipped.div_ceil(RESTART);
        let (bound, reserve) = (bound.max(1e-15), reserve_after(bets));
        Self { bound, delta, wealth: [0.0; _], reserve, bets, has_alarmed: false }
    }

    /// Takes the value of a row, which counts from 1. Says whether this value raises the alarm,
    /// which happens once. While each value's expectation is within the bound, the chance that it
    /// ever does is at most `delta`.
    pub fn add(&mut self, row: u64, value: f64) -> bool {
        if self.has_alarmed {
            return false;
        }
        let mut stake = 0.0;
        if row.div_ceil(RESTART) > self.bets {
            self.bets = row.div_ceil(RESTART);
            let left = reserve_after(self.bets);
            stake = std::mem::replace(&mut self.reserve, left) - left;
        }
        let gain = value / self.bound - 1.0;
        for (wealth, share) in self.wealth.iter_mut().zip(SHARES) {
            *wealth = (*wealth + stake) * (1.0 + share * gain);
        }
        self.has_alarmed =
            gain > 0.0 && self.wealth.iter().sum::<f64>() * self.delta >= SHARES.len() as f64;
        self.has_alarmed
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::ChaCha8Rng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    /// For each of 500 streams: the row at which a monitor of a 1% bound raises its alarm, if it does.
    fn alarms(rows: usize, chance: impl Fn(usize) -> f64) -> Vec<Option<usize>> {
        let mut random = ChaCha8Rng::seed_from_u64(0);
        let stream = |_| {
            let mut monitor = Monitor::new(0.01, 0.05, 0);
            (0..rows)
                .find(|&row| monitor.add(row as u64 + 1, random.random_bool(chance(row)).into()))
        };
        (0..500).map(stream).collect()
    }

    #[test]
    fn over_500_streams_false_alarms_are_rare_and_true_ones_are_early() {
        let false_alarms = alarms(20_000, |_| 0.01).iter().flatten().count();
        let early = alarms(400, |_| 0.05).iter().flatten().count();
        println!(
            "at the target: {false_alarms} of 500 alarm; at .95: {early} alarm within 400 rows"
        );
        assert!(false_alarms <= 25 && early >= 450);
        for (good, after) in [(0, 0.05), (1_000, 0.05), (100_000, 0.05), (100_000, 0.02)] {
            let all = alarms(good + 20_000, |row| if row < good { 0.005 } else { after });
            let mut delays =
                Vec::from_iter(all.iter().map(|row| row.unwrap().saturating_sub(good)));
            delays.sort_unstable();
            println!(
                "{after} after {good} good rows: half alarm within {}, nine in ten within {}",
                delays[250], delays[450]
            );
            assert!(delays[450] < if after > 0.03 { 800 } else { 8_000 });
        }
    }

    #[test]
    fn a_window_that_is_looked_at_every_20_rows_has_no_more_false_alarms() {
        let (streams, rows) =
            if std::env::var_os("EXHAUSTIVE").is_some() { (400, 20_000) } else { (100, 5_000) };
        let mut random = ChaCha8Rng::seed_from_u64(0);
        let mut alarms = |chance: f64, from: usize| {
            let stream = |_: &usize| {
                let chance = |row| if row < from { 0.01 } else { chance };
                let wrong = Vec::from_iter((0..rows).map(|row| random.random_bool(chance(row))));
                (20..=rows).step_by(20).any(|end| {
                    let start = end.saturating_sub(1_000);
                    let mut monitor = Monitor::new(0.01, 0.05, start as u64);
                    (start..end).any(|row| monitor.add(row as u64 + 1, wrong[row].into()))
                })
            };
            (0..streams).filter(stream).count()
        };
        let [false_alarms, true_alarms] = [alarms(0.01, 0), alarms(0.05, rows - 1_000)];
        println!(
            "of {streams} streams, {false_alarms} alarm at the target, and {true_alarms} after a fall to .95"
        );
        assert!(20 * false_alarms <= streams && 100 * true_alarms >= 95 * streams);
    }

    #[test]
    fn the_bounds_cover_the_mean_at_every_look_and_close_in_on_it() {
        let mut random = ChaCha8Rng::seed_from_u64(0);
        let mut missed = 0;
        for _ in 0..100 {
            // The mean is 0.3.
            let mut counts = [(0.0, 0), (0.25, 0), (1.0, 0)];
            let looks = Vec::from_iter((0..10).map(|_| {
                (0..200).for_each(|_| counts[random.random_range(0..5_usize) / 2].1 += 1);
                [lower_bound(&counts, 0.025), upper_bound(&counts, 0.025)]
            }));
            missed += usize::from(!looks.iter().all(|&[low, high]| (low..high).contains(&0.3)));
            assert!(looks[9][1] - looks[9][0] < 0.07);
        }
        assert!(missed <= 5, "{missed}");
        assert_eq!([lower_bound(&[], 0.05), upper_bound(&[], 0.05)], [0.0, 1.0]);
    }
}
