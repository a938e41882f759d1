//! What counts once in an audit: a group, a row with its copies, or a run of like rows.

use std::collections::{HashMap, VecDeque};

use itertools::Itertools;

use super::claims::Seen;
use crate::tables::copies::{self, Matrix};

/// Like rows are sought within blocks of so many rows, and in up to so many of their columns.
const BLOCK: usize = 16_384;
const MOST_COLUMNS: usize = 64;
/// While no copies are found, only one block in so many is searched for them.
const SEARCHED: u64 = 64;

/// Gathers rows into units. It holds a block of rows, or a window, or else all if they have groups.
#[derive(Default)]
pub(super) struct Units {
    window: Option<usize>,
    are_independent: bool,
    /// Each row has its unit's key.
    held: VecDeque<(u64, Seen)>,
    block: Vec<Seen>,
    values: Vec<f32>,
    blocks: u64,
    has_copies: bool,
    pub has_groups: bool,
}

impl Units {
    pub fn new(window: Option<usize>, are_independent: bool) -> Self {
        Self { window, are_independent, ..Self::default() }
    }

    /// Gives `each` any units that are whole now, unless there is a window.
    pub fn add(
        &mut self,
        seen: Seen,
        values: &[f32],
        group: Option<u64>,
        each: impl FnMut(&[Seen]),
    ) {
        if let Some(group) = group {
            self.has_groups = true;
            return self.hold(group, seen);
        }
        self.block.push(seen);
        if values.len() <= MOST_COLUMNS {
            self.values.extend_from_slice(values);
        } else {
            self.values.extend(values.iter().step_by(values.len().div_ceil(MOST_COLUMNS)));
        }
        if self.block.len() == BLOCK {
            self.end_block();
            if self.window.is_none() {
                self.release(each);
            }
        }
    }

    fn hold(&mut self, key: u64, seen: Seen) {
        if Some(self.held.len()) == self.window {
            self.held.pop_front();
        }
        self.held.push_back((key, seen));
    }

    pub fn end_block(&mut self) {
        let Some(width) = self.values.len().checked_div(self.block.len()) else { return };
        let matrix = Matrix { values: &self.values, width };
        let mut links = None;
        if !self.are_independent {
            let is_searched = self.has_copies || self.blocks.is_multiple_of(SEARCHED);
            let copies = is_searched.then(|| copies::copies(matrix)).flatten();
            self.has_copies = copies.is_some();
            links = [copies, copies::runs(matrix)].into_iter().flatten().reduce(|mut all, more| {
                all.absorb(more, matrix.rows());
                all
            });
        }
        let block = std::mem::replace(&mut self.block, Vec::with_capacity(BLOCK));
        for (at, &seen) in block.iter().enumerate() {
            self.hold(block[links.as_mut().map_or(at, |links| links.root(at))].row, seen);
        }
        self.values.clear();
        self.blocks += 1;
    }

    /// How many rows came before those that are held.
    pub fn skipped(&self) -> u64 {
        self.held.front().map_or(0, |first| first.1.row - 1)
    }

    /// Gives `each` the units that are held, in the order of their last rows.
    pub fn release(&mut self, mut each: impl FnMut(&[Seen])) {
        if self.held.iter().all(|(key, seen)| *key == seen.row) {
            return self.held.drain(..).for_each(|(_, seen)| each(&[seen]));
        }
        let ends = HashMap::<_, _>::from_iter(self.held.iter().map(|(key, seen)| (*key, seen.row)));
        let rows = self.held.drain(..).map(|(key, seen)| (ends[&key], seen));
        for (_, unit) in &rows.sorted_by_key(|row| row.0).chunk_by(|row| row.0) {
            each(&unit.map(|row| row.1).collect_vec());
        }
    }
}
