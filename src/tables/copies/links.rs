//! Disjoint sets of rows.

use std::collections::HashMap;
use std::hash::Hash;

/// Which rows belong together. Each set's root is its first row.
#[derive(Clone)]
pub struct Links(Vec<u32>);

impl Links {
    pub fn new(rows: usize) -> Self {
        Self((0..).take(rows).collect())
    }

    /// Rows of one key belong together.
    pub fn of_keys<K: Hash + Eq>(keys: impl Iterator<Item = K>) -> Self {
        let mut firsts = HashMap::new();
        Self(keys.zip(0..).map(|(key, row)| *firsts.entry(key).or_insert(row)).collect())
    }

    pub fn root(&mut self, mut row: usize) -> usize {
        while self.0[row] as usize != row {
            self.0[row] = self.0[self.0[row] as usize];
            row = self.0[row] as usize;
        }
        row
    }

    pub(super) fn join(&mut self, a: usize, b: usize) {
        let [a, b] = [self.root(a), self.root(b)];
        self.0[a.max(b)] = a.min(b) as u32;
    }

    /// At each root the size of its set, and elsewhere 0.
    pub fn sizes(&mut self) -> Vec<u32> {
        let mut sizes = vec![0; self.0.len()];
        (0..self.0.len()).for_each(|row| sizes[self.root(row)] += 1);
        sizes
    }

    pub fn count(&self) -> usize {
        self.0.iter().zip(0..).filter(|&(&parent, row)| parent == row).count()
    }

    /// Adds the links of another's sets that have up to so many rows.
    pub fn absorb(&mut self, mut other: Self, most: usize) {
        let sizes = other.sizes();
        for row in 0..self.0.len() {
            let root = other.root(row);
            if sizes[root] as usize <= most {
                self.join(root, row);
            }
        }
    }

    /// Each row's set. They are numbered from 0 as they first appear.
    pub fn numbered(mut self) -> Vec<u32> {
        let mut numbers = Vec::<u32>::with_capacity(self.0.len());
        let mut count = 0;
        for row in 0..self.0.len() {
            let known = numbers.get(self.root(row)).copied();
            numbers.push(known.unwrap_or(count));
            count += u32::from(known.is_none());
        }
        numbers
    }
}
