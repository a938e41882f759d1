//! The rows as the candidates see them: on the device to train on, and on the host to be ranked by.

use std::collections::BTreeMap;

use itertools::{Itertools, iproduct};
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};

use super::candidate::{Candidate, Shape, Targets};
use super::task::{Lesson, Search};
use super::view::Seen;
use crate::device::{Buffer, Device};
use crate::error::{Result, to_u32};
use crate::methods::{HeldOut, Pipeline, RawRows};
use crate::ops::batch::{Inputs, Samples};
use crate::tables::Row;

/// The rows that a thread takes at a time.
const CHUNK: usize = 256;
/// A small table is copied up to this often, while the copies have at most so many rows, and values in all views.
const MOST_COPIES: usize = 8;
const MOST_COPIED: [usize; 2] = [100_000, 12_000_000];

/// A lesson has so many rows for each of the table's, up to a number that only the table itself may pass.
const LESSON_COPIES: usize = 16;
const LESSON_ROWS: usize = 128_000;
/// The share of a smoothed answer that is spread over all classes.
const SMOOTHING: f32 = 0.1;

pub(super) fn lesson_rows(rows: usize) -> usize {
    (LESSON_COPIES * rows).min(LESSON_ROWS).max(rows)
}

pub(super) struct Prepared<'a> {
    search: &'a Search<'a>,
    ranking: &'a HeldOut,
    /// The training rows, and then the validation rows that the winner may train on.
    rows: HeldOut,
    /// How many of them any net trains on.
    pub train: usize,
    /// If it is there, those rows are its own.
    lesson: Option<Lesson>,
    /// How many copies of each row a net trains on. All but the first have its noise.
    pub copies: usize,
    /// So many of the first rows are on the device.
    prepared: usize,
    /// For each view and noise: `[copy][row]`.
    inputs: BTreeMap<(usize, u32), Inputs>,
    /// For each view, the ranking rows.
    ranked: BTreeMap<usize, Seen>,
}

fn key(candidate: &Candidate) -> (usize, u32) {
    (candidate.shape.view, candidate.noise.to_bits())
}

impl<'a> Prepared<'a> {
    /// The winner may train on the validation rows that are `seen`.
    pub fn new(search: &'a Search<'a>, [seen, ranking]: [&'a HeldOut; 2]) -> Self {
        let rows = [&search.train.rows[..], &seen.rows].concat();
        let rows =
            HeldOut { rows, cloud: [&search.train.cloud[..], &seen.cloud].concat(), labels: None };
        Self {
            search,
            ranking,
            rows,
            train: search.train.rows.len(),
            lesson: None,
            copies: 1,
            prepared: 0,
            inputs: BTreeMap::new(),
            ranked: BTreeMap::new(),
        }
    }

    /// From now on its rows are the teacher's, which has also seen these validation rows.
    pub fn take_lesson(&mut self, validation: &[u32]) {
        let Search { teacher, train, problem, .. } = self.search;
        self.train = lesson_rows(train.rows.len() + validation.len());
        self.inputs.clear();
        self.lesson = teacher.map(|teacher| teacher.lesson(validation, self.train));
        let all =
            self.lesson.iter().flat_map(|lesson| lesson.probabilities.chunks(problem.classes));
        let cloud = all
            .map(|row| row.iter().position_max_by(|a, b| a.total_cmp(b)).unwrap_or(0) as u16)
            .collect();
        (self.rows, self.prepared) =
            (HeldOut { rows: (0..).take(self.train).collect(), cloud, labels: None }, 0);
    }

    /// From now on it has as many copies as suit these shapes.
    pub fn copy_for<'s>(&mut self, shapes: impl Iterator<Item = &'s Shape>) {
        let views = shapes
            .map(|shape| shape.view)
            .unique()
            .map(|view| &self.search.problem.views[view])
            .collect_vec();
        let views = views.into_iter().filter(|view| !view.is_taught).collect_vec();
        if views.iter().all(|view| view.input.pool.is_none() && view.entries.is_none())
            && !views.is_empty()
        {
            let width: usize = views.iter().map(|view| view.input.width()).sum();
            self.copies = (MOST_COPIED[0].min(MOST_COPIED[1] / width)
                / self.search.train.rows.len())
            .clamp(1, MOST_COPIES);
        }
        self.inputs.clear();
    }

    /// Makes so many of the first rows ready for these candidates, and frees what only others needed.
    pub fn prepare<'c>(
        &mut self,
        &Pipeline { host, progress, features, groups, .. }: &Pipeline<'_>,
        candidates: impl Iterator<Item = &'c Candidate>,
        count: usize,
    ) -> Result<()> {
        if count > self.prepared {
            self.prepared =
                if self.len() <= 2 * count.max(MOST_COPIED[0]) { self.len() } else { count };
            self.inputs.clear();
        }
        let mut keys = candidates.map(key).sorted().dedup().collect_vec();
        self.inputs.retain(|key, _| keys.contains(key));
        keys.retain(|key| !self.inputs.contains_key(key));
        let (rows, columns) = (&self.rows.rows[..self.prepared], features.columns.len());
        let raw =
            self.lesson.as_ref().map_or(self.search.raw, |lesson| RawRows::Floats(&lesson.raw));
        let device = &host.context.device;
        let mut bar = progress.stage("data", "Preparing the nets' inputs", keys.len());
        for alike in keys.chunk_by(|a, b| a.0 == b.0) {
            let view = &self.search.problem.views[alike[0].0];
            self.ranked
                .entry(alike[0].0)
                .or_insert_with(|| view.of(self.search.raw, columns, &self.ranking.rows));
            let chunks =
                host.map(rows.chunks(CHUNK), CHUNK * columns, |rows| view.of(raw, columns, rows));
            let width = view.input.width();
            for &key @ (_, noise) in alike {
                // Uniform noise within this has the standard deviation that was asked for.
                let bound = 3.0_f32.sqrt() * f32::from_bits(noise);
                let fill = |at: usize, out: &mut [f32]| {
                    let row = at % rows.len();
                    out.copy_from_slice(
                        chunks[row / CHUNK].row(row % CHUNK, width).dense(width, &mut Vec::new()),
                    );
                    if at >= rows.len() && bound > 0.0 {
                        let mut random = ChaCha8Rng::seed_from_u64(groups[0].seed);
                        random.set_stream(at as u64);
                        out.iter_mut()
                            .for_each(|x| *x += bound * random.random_range(-1.0..1.0_f32));
                    }
                };
                let sparse = chunks.iter().filter_map(|chunk| {
                    if let Seen::Sparse(rows) = chunk { Some(rows.rows()) } else { None }
                });
                let inputs = match view.entries {
                    Some(_) => Inputs::sparse(device, sparse.flatten(), width),
                    None => Inputs::filled(device, [self.copies * rows.len(), width], fill),
                };
                self.inputs.insert(key, inputs?);
                bar.advance(1);
            }
        }
        bar.finish();
        Ok(())
    }

    /// The training rows and the validation rows that are seen, without their copies.
    pub fn len(&self) -> usize {
        self.rows.rows.len()
    }

    /// The first `rows` rows, in as many copies as a net that sees `seen` rows can use.
    pub fn list(&self, device: &Device, rows: usize, seen: usize) -> Result<Samples> {
        let copies = self.copies.min(seen / rows).max(1);
        let places =
            iproduct!(0..copies, 0..rows).map(|(copy, row)| to_u32(copy * self.prepared + row));
        Samples::listed(
            device,
            &places.collect::<Result<Vec<_>>>()?,
            &self.rows.cloud[..rows].repeat(copies),
        )
    }

    /// What to learn on a list of the first `rows` rows, unless that is the answers.
    pub fn probabilities(
        &self,
        device: &Device,
        targets: Targets,
        rows: usize,
        list: &Samples,
    ) -> Result<Option<Buffer<f32>>> {
        let classes = self.search.problem.classes;
        let all =
            self.lesson.as_ref().map_or(self.search.probabilities, |lesson| &lesson.probabilities);
        let probability = |(at, class): (usize, usize)| match targets {
            Targets::Probabilities => all[self.rows.rows[at] as usize * classes + class],
            _ => {
                SMOOTHING / classes as f32
                    + (1.0 - SMOOTHING) * f32::from(usize::from(self.rows.cloud[at]) == class)
            }
        };
        let upload = || {
            device.upload(
                &iproduct!(0..rows, 0..classes)
                    .map(probability)
                    .collect_vec()
                    .repeat(list.total / rows),
            )
        };
        (targets != Targets::Answers).then(upload).transpose()
    }

    pub fn inputs(&self, candidate: &Candidate) -> &Inputs {
        &self.inputs[&key(candidate)]
    }

    /// The ranking rows, as this shape sees them, each with its answer.
    pub fn ranking(&self, shape: &Shape) -> impl Iterator<Item = (Row<'_>, u16)> + Send + use<'_> {
        let (seen, width) = (&self.ranked[&shape.view], shape.body.width());
        self.ranking
            .cloud
            .iter()
            .enumerate()
            .map(move |(row, &answer)| (seen.row(row, width), answer))
    }
}
