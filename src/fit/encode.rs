//! Learns a policy's encoding from the training rows, and applies it and its guard to the table.

use std::borrow::Cow;
use std::collections::HashMap;

use itertools::Itertools;

use super::prepare::{check_memory, row};
use super::source::Source;
use super::split::Sets;
use crate::error::{Error, Result};
use crate::note::{Note, NoteKind};
use crate::policy::{Column, Policy, Preprocessing};
use crate::tables::{Categories, Labelled, MOST_CELLS, listed, quoted};

pub(super) struct Encoded<'a> {
    pub preprocessing: Preprocessing,
    /// Its columns are the features, which are all finite.
    pub table: Cow<'a, Labelled>,
    /// Whether each row is deferred before any model sees it. If it is empty, none is.
    pub withheld: Vec<bool>,
    /// The rows, in order, each with the first feature of a column in which training never saw its like.
    unseen: Vec<(usize, usize)>,
}

fn median(mut values: Vec<f32>) -> f32 {
    if values.is_empty() {
        return 0.0;
    }
    let middle = values.len() / 2;
    *values.select_nth_unstable_by(middle, f32::total_cmp).1
}

/// For the bits of each of a table's codes, the one that a policy makes of that category's name.
pub(super) fn recoding(table: &Categories, policy: &Categories) -> HashMap<u32, f32> {
    let named = table.codes().iter().zip(table.names());
    named.map(|(code, name)| (code.to_bits(), policy.code(name))).collect()
}

/// A column as training sees it.
struct Learnt {
    column: Column,
    /// The policy's code for the bits of each of the table's.
    codes: HashMap<u32, f32>,
    /// What training takes for a value that the policy would defer at.
    filler: f32,
}

impl Learnt {
    fn new(table: &Labelled, train: &[usize], at: usize) -> Self {
        let present =
            train.iter().map(|&own| row(table, own)[at]).filter(|x| !x.is_nan()).collect_vec();
        let is_gappy = present.len() < train.len();
        let all = &table.categories[at];
        if all.names().is_empty() {
            let filler = median(present);
            let column = Column { fill: is_gappy.then_some(filler), ..Column::default() };
            return Self { column, codes: HashMap::new(), filler };
        }
        let counts = present.iter().map(|code| code.to_bits()).counts();
        let named = all.names().iter().zip(all.codes());
        let mut seen =
            named.clone().filter(|(_, code)| counts.contains_key(&code.to_bits())).collect_vec();
        // With no category at all, it would pass for a column of numbers.
        seen.extend(named.take(usize::from(seen.is_empty())));
        let categories = Categories::new(seen.iter().map(|own| own.0.clone()).collect());
        let codes = recoding(all, &categories);
        Self { column: Column { categories, fill: is_gappy.then_some(0.0) }, codes, filler: 0.0 }
    }

    /// Adds a value's features, and says whether training saw its like.
    fn encode(&self, value: f32, features: &mut Vec<f32>) -> bool {
        let start = features.len();
        let is_code = !(self.column.is_number() || value.is_nan());
        let recoded = || self.codes.get(&value.to_bits()).copied().unwrap_or(Categories::UNKNOWN);
        self.column.encode(if is_code { recoded() } else { value }, features);
        let is_known = !features[start].is_nan();
        features[start..].iter_mut().filter(|x| x.is_nan()).for_each(|x| *x = self.filler);
        is_known
    }
}

fn feature_names(name: &str, column: &Column) -> impl Iterator<Item = String> {
    let categories = column.categories.names().iter().map(move |own| format!("{name} = {own}"));
    let number = column.is_number().then(|| name.into());
    number.into_iter().chain(categories).chain(column.fill.map(|_| format!("{name} is missing")))
}

impl<'a> Encoded<'a> {
    pub fn new(
        source: &Source<'a>,
        sets: &Sets,
        guard: Vec<[f32; 2]>,
        notes: &mut Vec<Note>,
    ) -> Result<Self> {
        let (preprocessing, withheld, unseen) = Default::default();
        let mut all = Self { preprocessing, table: Cow::Borrowed(source.table), withheld, unseen };
        if !source.table.categories.is_empty() {
            all.encode(source, sets, notes)?;
        }
        if !guard.is_empty() {
            all.guard(source.table, guard);
        }
        Ok(all)
    }

    fn encode(
        &mut self,
        &Source { path, table, .. }: &Source<'_>,
        sets: &Sets,
        notes: &mut Vec<Note>,
    ) -> Result<()> {
        let train = sets.train.iter().copied().sorted_unstable().collect_vec();
        let learnt =
            (0..table.columns.len()).map(|at| Learnt::new(table, &train, at)).collect_vec();
        self.preprocessing.encoding = learnt.iter().map(|own| own.column.clone()).collect();
        let named = || table.columns.iter().zip(&self.preprocessing.encoding);
        let columns = named().flat_map(|(name, own)| feature_names(name, own)).collect_vec();
        let cells = columns.len().saturating_mul(table.answers.len());
        let fix = "Leave out a column that has many categories, or give fewer rows.";
        if cells > MOST_CELLS {
            let problem = format!(
                "has {cells} cells once its categories are encoded, over the limit of {MOST_CELLS}"
            );
            return Err(Error::file(path, problem, fix));
        }
        check_memory(path, 4.0 * cells as f64, fix)?;
        let mut values = Vec::new();
        values
            .try_reserve_exact(cells)
            .map_err(|_| Error::file(path, "does not fit in memory", fix))?;
        let mut unseen = vec![0; learnt.len()];
        for (at, raw) in table.values.chunks(learnt.len()).enumerate() {
            let mut is_withheld = false;
            for ((own, &value), unseen) in learnt.iter().zip(raw).zip(&mut unseen) {
                let feature = values.len() - at * columns.len();
                let is_new = !own.encode(value, &mut values);
                self.unseen.extend(is_new.then_some((at, feature)));
                *unseen += usize::from(is_new);
                is_withheld |= is_new;
            }
            self.withheld.push(is_withheld);
        }

        let categories = named().filter(|(_, own)| !own.is_number());
        let categories = categories
            .map(|(name, own)| format!("{} ({})", quoted(name), own.categories.names().len()));
        let filled = named().filter(|(_, own)| own.fill.is_some()).map(|(name, _)| quoted(name));
        let unseen = table.columns.iter().zip(unseen).filter(|own| own.1 > 0);
        let lists = [
            ("these columns are categories", listed(categories)),
            ("missing values are filled, with a feature that marks them, in", listed(filled)),
            (
                "so many held-out rows have a category or a gap that training never saw, and are deferred",
                listed(unseen.map(|(name, rows)| format!("{rows} in {}", quoted(name)))),
            ),
        ];
        notes.extend(
            lists
                .iter()
                .filter(|own| !own.1.is_empty())
                .map(|(what, list)| NoteKind::Encoding.says(format!("{what}: {list}"))),
        );
        self.table = Cow::Owned(Labelled {
            columns,
            values,
            classes: table.classes.clone(),
            answers: table.answers.clone(),
            truth: table.truth.clone(),
            groups: table.groups.clone(),
            rows: table.rows.clone(),
            ..Labelled::default()
        });
        Ok(())
    }

    fn guard(&mut self, table: &Labelled, limits: Vec<[f32; 2]>) {
        self.preprocessing.guard = limits;
        self.withheld.resize(table.answers.len(), false);
        for (withheld, raw) in
            self.withheld.iter_mut().zip(table.values.chunks(table.columns.len()))
        {
            *withheld |= self.preprocessing.is_far(raw);
        }
    }

    /// A row's features, in `room`, with NaN where they make the policy defer. A cascade does so
    /// only if it reads that column.
    pub fn features<'r>(&self, at: usize, room: &'r mut Vec<f32>) -> &'r [f32] {
        row(&self.table, at).clone_into(room);
        let later = &self.unseen[self.unseen.partition_point(|own| own.0 < at)..];
        later.iter().take_while(|own| own.0 == at).for_each(|own| room[own.1] = f32::NAN);
        if !self.preprocessing.guard.is_empty() && self.withheld[at] {
            room.fill(f32::NAN);
        }
        room
    }

    /// Makes a policy of the features into one of the table's own columns.
    pub fn wrap(&self, policy: Policy, columns: &[String]) -> Result<Policy> {
        Policy { columns: columns.into(), preprocessing: self.preprocessing.clone(), ..policy }
            .validated()
    }
}
