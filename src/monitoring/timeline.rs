//! Figures over time, in constant memory.

use crate::report::audit::Stretch;

/// At so many stretches, neighbours are joined.
const MOST_STRETCHES: usize = 128;

/// Each stretch has the sums of its rows, deferrals, disagreements and costs.
pub(super) struct Timeline {
    stretches: Vec<[f64; 4]>,
    length: f64,
}

fn added(a: [f64; 4], b: [f64; 4]) -> [f64; 4] {
    std::array::from_fn(|at| a[at] + b[at])
}

impl Timeline {
    pub fn new() -> Self {
        Self { stretches: Vec::new(), length: 25.0 }
    }

    pub fn add(&mut self, deferred: bool, wrong: bool, cost: f64) {
        let row = [1.0, deferred.into(), wrong.into(), cost];
        match self.stretches.last_mut() {
            Some(last) if last[0] < self.length => *last = added(*last, row),
            _ => {
                if self.stretches.len() == MOST_STRETCHES {
                    self.stretches =
                        self.stretches.chunks(2).map(|two| added(two[0], two[1])).collect();
                    self.length *= 2.0;
                }
                self.stretches.push(row);
            }
        }
    }

    /// A short last stretch joins the one before it, since its figures would be mere noise.
    pub fn finish(mut self, has_costs: bool) -> Vec<Stretch> {
        if let [.., before, last] = &mut self.stretches[..]
            && last[0] < self.length / 2.0
        {
            *before = added(*before, *last);
            self.stretches.pop();
        }
        let mut end = 0;
        let stretch = |[rows, deferred, wrong, cost]: [f64; 4]| {
            end += rows as u64;
            let cost = has_costs.then_some(cost / rows);
            Stretch { end, usage: deferred / rows, agreement: 1.0 - wrong / rows, cost }
        };
        self.stretches.into_iter().map(stretch).collect()
    }
}
