//! Boosted trees as the teacher of a net, after Buciluă, Caruana and Niculescu-Mizil, "Model Compression" (2006). A net
//! that learns the table's rows alone overfits them long before it has the trees' shape. It can learn that from made-up rows.

use itertools::Itertools;
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};

use super::job::Job;
use super::trees::Forest;
use crate::methods::search::{Lesson, Teacher};

/// A made-up row is one of the table's, in which each value is another row's with this chance, or so many of them are.
const SWAPPED: f64 = 0.15;
const FEWEST_SWAPPED: f64 = 1.5;
const CHUNK: usize = 256;

pub(super) struct Trees<'a> {
    job: &'a Job<'a>,
    pub forest: Forest,
}

impl<'a> Trees<'a> {
    pub fn new(job @ Job { host, encoded, sets, options, .. }: &'a Job<'a>) -> Self {
        Self {
            job,
            forest: Forest::new(
                host,
                &encoded.table,
                [
                    &sets.train,
                    &sets.validation
                        [..sets.validation.len() / if job.goal.is_certified() { 1 } else { 2 }],
                ],
                options.quick,
                None,
            ),
        }
    }
}

impl Teacher for Trees<'_> {
    fn lesson(&self, validation: &[u32], count: usize) -> Lesson {
        let &Job { host, progress, source, encoded, sets, options, .. } = self.job;
        let bar = progress.stage("data", "Making up rows for the trees to label", 1);
        let rows = validation
            .iter()
            .map(|&at| at as usize)
            .interleave(sets.train.iter().copied())
            .collect_vec();
        let again = (!validation.is_empty()).then(|| {
            Forest::new(host, &encoded.table, [&rows, &[]], options.quick, Some(&self.forest))
        });
        let (forest, columns) =
            (again.as_ref().unwrap_or(&self.forest), source.table.columns.len());
        let chance = SWAPPED.max(FEWEST_SWAPPED / columns as f64).min(0.5);
        let (table, preprocessing, seed) = (encoded.raw(), &encoded.preprocessing, options.seed);
        let chunks = host.map((0..count).step_by(CHUNK), usize::MAX, |first| {
            let mut random = ChaCha8Rng::seed_from_u64(seed);
            random.set_stream((first + count) as u64);
            let [mut raw, mut features, mut room, mut dense] = [(); 4].map(|()| Vec::new());
            for at in first..count.min(first + CHUNK) {
                for column in 0..columns {
                    let is_swapped = at >= rows.len() && random.random_bool(chance);
                    let row = rows[if is_swapped {
                        random.random_range(0..rows.len())
                    } else {
                        at % rows.len()
                    }];
                    raw.push(table.row(row, columns, &mut room).dense(columns, &mut dense)[column]);
                }
                features.extend(preprocessing.encode(&raw[raw.len() - columns..], &mut room));
            }
            let width = features.len() / (raw.len() / columns);
            (raw, forest.probabilities(&features, width))
        });
        let (raw, probabilities): (Vec<_>, Vec<_>) = chunks.into_iter().unzip();
        bar.finish();
        Lesson { raw: raw.concat(), probabilities: probabilities.concat() }
    }
}
