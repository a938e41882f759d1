//! Finds the columns that the caller has named, and those that are left to be features.

use super::groups::NO_GROUP;
use super::message::{or_ignore, quoted};
use super::names::Names;
use crate::error::{Parsed, Refusal};

/// The columns to read, by name. An array's name stands for all of its columns.
#[derive(Clone, Debug, Default)]
pub struct Wanted {
    /// This column holds the big model's answers.
    pub label: String,
    pub truth: Option<String>,
    /// Rows that share this column's value belong together. By default the table's ids and copies
    /// tell which do, and under [`NO_GROUP`] none do.
    pub group: Option<String>,
    pub ignore: Vec<String>,
    /// These are features, though they look like ids or times.
    pub keep: Vec<String>,
    /// These hold categories, whatever they look like.
    pub categorical: Vec<String>,
    /// If this is not empty, only these features are read, in this order.
    pub only: Vec<String>,
}

/// Places among a file's columns.
#[derive(Default)]
pub struct Places {
    /// The label, any true label, and any group.
    pub labels: Vec<usize>,
    pub features: Vec<usize>,
    pub categorical: Vec<usize>,
    pub kept: Vec<usize>,
    pub ignored: Vec<usize>,
    /// The features that are left out for having no name.
    pub unnamed: Vec<usize>,
    /// Each name in `only` gave so many of the features.
    pub widths: Vec<usize>,
}

impl Wanted {
    pub fn group_column(&self) -> Option<&String> {
        self.group.as_ref().filter(|name| *name != NO_GROUP)
    }

    pub fn is_independent(&self) -> bool {
        self.group.as_deref() == Some(NO_GROUP)
    }

    pub(super) fn labels(&self) -> impl Iterator<Item = &String> {
        [&self.label].into_iter().chain(&self.truth).chain(self.group_column())
    }

    pub(super) fn names(&self) -> impl Iterator<Item = &String> {
        let lists = [&self.ignore, &self.keep, &self.categorical, &self.only];
        self.labels().chain(lists.into_iter().flatten())
    }

    /// All that is wrong with the names comes in one refusal.
    pub(super) fn find(&self, names: &Names) -> Parsed<Places> {
        let index = names.index();
        let mut faults = Vec::new();
        let mut found = |places: Parsed<Vec<usize>>| {
            places.map_err(|refusal| faults.push(refusal)).unwrap_or_default()
        };
        let labels = self.labels().flat_map(|name| found(index.one(name).map(|at| vec![at])));
        let labels = Vec::from_iter(labels);
        let [ignored, kept, categorical] = [&self.ignore, &self.keep, &self.categorical]
            .map(|list| Vec::from_iter(list.iter().flat_map(|name| found(index.all(name)))));
        let mut free = vec![true; names.columns.len()];
        labels.iter().chain(&ignored).for_each(|&place| free[place] = false);
        let mut places = Places { labels, categorical, kept, ignored, ..Places::default() };
        if self.only.is_empty() {
            (places.unnamed, places.features) = (0..free.len())
                .filter(|&place| free[place])
                .partition(|&place| names.is_unnamed(place) && !places.kept.contains(&place));
        }
        for name in &self.only {
            let columns = found(index.all(name).and_then(|mut columns| {
                columns.retain(|&place| free[place]);
                let name = quoted(name);
                let problem =
                    format!("{name} is named as a feature, but is a label, ignored or named twice");
                let refusal = Refusal::new(problem, "Name each column once");
                if columns.is_empty() { Err(refusal) } else { Ok(columns) }
            }));
            columns.iter().for_each(|&place| free[place] = false);
            places.widths.push(columns.len());
            places.features.extend(columns);
        }
        for &place in &places.features {
            let name = &names.columns[place];
            let is_first = || index.all(name).is_ok_and(|all| all[0] == place);
            if let Err(refusal) = index.check_unique(place)
                && is_first()
            {
                let advised = or_ignore(refusal.clone(), name, " to leave out both");
                faults.push(if self.only.is_empty() { advised } else { refusal });
            }
        }
        Refusal::all(faults).map(|()| places)
    }
}
