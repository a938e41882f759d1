//! Learns a policy's encoding from the training rows, and applies it to the table.

use std::borrow::Cow;
use std::collections::HashMap;

use itertools::Itertools;

use super::prepare::check_memory;
use super::source::{Sets, Source, recoding};
use crate::error::{Error, Result};
use crate::methods::RawRows;
use crate::note::{Note, NoteKind};
use crate::policy::{Column, Policy, Preprocessing};
use crate::tables::{Categories, Labelled, MOST_CELLS, listed, quoted};

pub(super) struct Encoded<'a> {
    pub preprocessing: Preprocessing,
    /// Its columns are the features, which are all finite.
    pub table: Cow<'a, Labelled>,
    /// The table's values with the policy's codes, if it has categories.
    recoded: Option<Vec<f32>>,
}

fn median(mut values: Vec<f32>) -> f32 {
    if values.is_empty() {
        return 0.0;
    }
    let middle = values.len() / 2;
    *values.select_nth_unstable_by(middle, f32::total_cmp).1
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
            train.iter().map(|&row| table.row(row)[at]).filter(|x| !x.is_nan()).collect_vec();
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
        let categories = Categories::new(seen.iter().map(|&(name, _)| name.clone()).collect());
        let codes = recoding(all, &categories);
        Self { column: Column { categories, fill: is_gappy.then_some(0.0) }, codes, filler: 0.0 }
    }

    /// A value of the table's, as the policy takes it.
    fn recoded(&self, value: f32) -> f32 {
        let is_code = !(self.column.is_number() || value.is_nan());
        if is_code {
            self.codes.get(&value.to_bits()).copied().unwrap_or(Categories::UNKNOWN)
        } else {
            value
        }
    }

    /// Adds such a value's features, and says whether training saw its like.
    fn encode(&self, value: f32, features: &mut Vec<f32>) -> bool {
        let start = features.len();
        let input = self.column.whole(0);
        features.resize(start + input.width(), 0.0);
        input.encode(value, &mut features[start..]);
        let is_known = !features[start].is_nan();
        features[start..].iter_mut().filter(|x| x.is_nan()).for_each(|x| *x = self.filler);
        is_known
    }
}

fn feature_names(name: &str, column: &Column) -> impl Iterator<Item = String> {
    let categories = column.categories.names().iter().map(move |value| format!("{name} = {value}"));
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
        let preprocessing = Preprocessing { guard, ..Preprocessing::default() };
        let mut all = Self { preprocessing, table: Cow::Borrowed(source.table), recoded: None };
        if !source.table.categories.is_empty() {
            all.encode(source, sets, notes)?;
        }
        Ok(all)
    }

    fn encode(&mut self, source: &Source<'_>, sets: &Sets, notes: &mut Vec<Note>) -> Result<()> {
        let (&Source { path, table, .. }, train) = (source, sets.sorted_train());
        let learnt =
            (0..table.columns.len()).map(|at| Learnt::new(table, &train, at)).collect_vec();
        self.preprocessing.encoding = learnt.iter().map(|learnt| learnt.column.clone()).collect();
        let named = || table.columns.iter().zip(&self.preprocessing.encoding);
        let columns = named().flat_map(|(name, column)| feature_names(name, column)).collect_vec();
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
        let recoded = table
            .values
            .iter()
            .zip(learnt.iter().cycle())
            .map(|(&value, learnt)| learnt.recoded(value));
        for row in self.recoded.insert(recoded.collect()).chunks(learnt.len()) {
            for ((learnt, &value), unseen) in learnt.iter().zip(row).zip(&mut unseen) {
                *unseen += usize::from(!learnt.encode(value, &mut values));
            }
        }

        let mut note = |what: &str, list: String| {
            if !list.is_empty() {
                notes.push(NoteKind::Encoding.says(format!("{what}: {list}")));
            }
        };
        let counts = named().map(|(name, column)| (quoted(name), column.categories.names().len()));
        let categories = counts.filter(|&(_, n)| n > 0).map(|(name, n)| format!("{name} ({n})"));
        note("these columns are categories", listed(categories));
        let filled = named().filter_map(|(name, column)| column.fill.map(|_| quoted(name)));
        note("missing values are filled, with a feature that marks them, in", listed(filled));
        let unseen = table.columns.iter().zip(unseen).filter(|&(_, rows)| rows > 0);
        note(
            "so many held-out rows have a category or a gap that training never saw, and are deferred",
            listed(unseen.map(|(name, rows)| format!("{rows} in {}", quoted(name)))),
        );
        self.table = Cow::Owned(Labelled {
            columns,
            values,
            classes: table.classes.clone(),
            answers: table.answers.clone(),
            groups: table.groups.clone(),
            rows: table.rows.clone(),
            ..Labelled::default()
        });
        Ok(())
    }

    /// The rows as the policy takes them.
    pub fn raw(&self) -> RawRows<'_> {
        self.recoded.as_deref().map_or(RawRows::of(&self.table), RawRows::Floats)
    }

    /// A dense row's features, in `room`, with NaN where they make the policy defer.
    pub fn features<'r>(&'r self, at: usize, room: &'r mut Vec<f32>) -> &'r [f32] {
        let (Some(recoded), width) = (&self.recoded, self.preprocessing.encoding.len()) else {
            return self.table.row(at);
        };
        self.preprocessing.encode(&recoded[at * width..][..width], room)
    }

    /// Makes a policy of the features into one of the table's own columns.
    pub fn wrap(&self, policy: Policy, columns: &[String]) -> Result<Policy> {
        Policy { columns: columns.into(), preprocessing: self.preprocessing.clone(), ..policy }
            .validated()
    }
}
