//! The rows as the candidates see them: on the device to train on, and on the host to be ranked by.

use std::collections::BTreeMap;

use itertools::{Itertools, iproduct};
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};

use super::candidate::{Candidate, Problem};
use super::task::Search;
use crate::device::Device;
use crate::error::{Result, to_u32};
use crate::methods::{HeldOut, Pipeline};
use crate::ops::batch::{Inputs, Samples};

/// The rows that a thread takes at a time.
const CHUNK: usize = 256;

pub(super) struct Prepared<'a> {
    problem: Problem<'a>,
    /// For each view and noise: `[copy][row]`, with the training rows first.
    inputs: BTreeMap<(usize, u32), Inputs>,
    answers: Vec<u8>,
    copies: usize,
    /// For each view, the ranking rows.
    ranking: BTreeMap<usize, Vec<f32>>,
}

fn key(problem: Problem<'_>, candidate: &Candidate) -> (usize, u32) {
    (problem.view_of(&candidate.body), candidate.noise.to_bits())
}

impl<'a> Prepared<'a> {
    /// The winner may train on the validation rows that are `seen`.
    pub fn new(
        &Pipeline { host, progress, features, groups, .. }: &Pipeline<'_>,
        search: &Search<'a>,
        candidates: &[Candidate],
        [seen, ranking]: [&HeldOut; 2],
    ) -> Result<Self> {
        let rows = [&search.train.rows[..], &seen.rows].concat();
        let (raw, copies) = (search.raw, search.copies());
        let answers = [&search.train.cloud[..], &seen.cloud].concat();
        let problem = search.problem;
        let mut all =
            Self { problem, inputs: BTreeMap::new(), answers, copies, ranking: BTreeMap::new() };
        let keys = candidates.iter().map(|candidate| key(problem, candidate));
        let keys = keys.sorted().dedup().collect_vec();
        let mut bar = progress.stage("data", "Preparing the nets' inputs", keys.len());
        for alike in keys.chunk_by(|a, b| a.0 == b.0) {
            let view = &problem.views[alike[0].0];
            let of = |rows: &[u32]| {
                let work = CHUNK * features.columns.len();
                host.map(rows.chunks(CHUNK), work, |rows| view.of(raw, rows))
            };
            all.ranking.insert(alike[0].0, of(&ranking.rows).concat());
            let (chunks, width) = (of(&rows), view.input.width());
            for &key @ (_, noise) in alike {
                // Uniform noise within this has the standard deviation that was asked for.
                let bound = 3.0_f32.sqrt() * f32::from_bits(noise);
                let seed = groups[0].seed;
                let fill = |at: usize, out: &mut [f32]| {
                    let row = at % rows.len();
                    out.copy_from_slice(&chunks[row / CHUNK][row % CHUNK * width..][..width]);
                    if at >= rows.len() {
                        let mut random = ChaCha8Rng::seed_from_u64(seed);
                        random.set_stream(at as u64);
                        out.iter_mut()
                            .for_each(|x| *x += bound * random.random_range(-1.0..1.0_f32));
                    }
                };
                let sizes = [copies * rows.len(), width];
                all.inputs.insert(key, Inputs::filled(&host.context.device, sizes, fill)?);
                bar.advance(1);
            }
        }
        bar.finish();
        Ok(all)
    }

    /// The training rows and the validation rows that are seen, without their copies.
    pub fn len(&self) -> usize {
        self.answers.len()
    }

    /// The first `rows` rows, in as many copies as a net that sees `seen` rows can use.
    pub fn list(&self, device: &Device, rows: usize, seen: usize) -> Result<Samples> {
        let copies = self.copies.min(seen / rows).max(1);
        let places =
            iproduct!(0..copies, 0..rows).map(|(copy, row)| to_u32(copy * self.len() + row));
        let places = places.collect::<Result<Vec<_>>>()?;
        Samples::listed(device, &places, &self.answers[..rows].repeat(copies))
    }

    pub fn inputs(&self, candidate: &Candidate) -> &Inputs {
        &self.inputs[&key(self.problem, candidate)]
    }

    pub fn ranking(&self, candidate: &Candidate) -> &[f32] {
        &self.ranking[&self.problem.view_of(&candidate.body)]
    }
}
