//! How a table with a pair of numbers for each column repeats, so that a device holds less of it.

/// Column `i` has the pair `i / run % count`. Channels that come first are long runs, and channels
/// that come last are runs of 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Repeats {
    pub columns: usize,
    pub run: usize,
    pub count: usize,
}

fn gcd(a: usize, b: usize) -> usize {
    if b == 0 { a } else { gcd(b, a % b) }
}

impl Repeats {
    /// Finds the longest runs, and then their shortest period. Pairs are equal if their bits are.
    pub fn of(columns: usize, pair: impl Fn(usize) -> [f32; 2]) -> Self {
        let same = |a: usize, b: usize| pair(a).map(f32::to_bits) == pair(b).map(f32::to_bits);
        let mut run = columns.max(1);
        for change in (1..columns).filter(|&at| !same(at - 1, at)) {
            run = gcd(run, change);
            if run == 1 {
                break;
            }
        }
        let runs = columns / run;
        let is_period = |&period: &usize| {
            runs.is_multiple_of(period)
                && (period..runs).all(|at| same(at * run, (at - period) * run))
        };
        Self { columns, run, count: (2..=runs / 2).find(is_period).unwrap_or(runs) }
    }

    /// The columns whose pairs a device holds.
    pub fn held(self) -> impl Iterator<Item = usize> {
        (0..self.count).map(move |at| at * self.run)
    }

    pub fn bytes(self) -> usize {
        self.count * size_of::<[f32; 2]>()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_finds_runs_and_periods() {
        for (pattern, run, count) in [
            ("", 1, 0),
            ("a", 1, 1),
            ("aaaaa", 5, 1),
            ("aaabbbccc", 3, 3),
            ("aaaabb", 2, 3),
            ("abcabcabc", 1, 3),
            ("aabaab", 1, 3),
            ("aabbaabb", 2, 2),
            ("aaaab", 1, 5),
            ("abcabd", 1, 6),
        ] {
            let found = Repeats::of(pattern.len(), |at| [1.0, pattern.as_bytes()[at].into()]);
            assert_eq!((found.run, found.count), (run, count), "{pattern}");
        }
    }
}
