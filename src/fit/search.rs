//! `fit`'s search: the views that suit a table, and the search over them.

use super::job::Job;
use super::options::{FitOptions, LocalModel, MOST_SWEPT_CLASSES};
use super::prepare::check_memory;
use super::source::Source;
use super::{sparse, views};
use crate::caller;
use crate::error::{Error, Result};
use crate::methods::Outcome;
use crate::methods::families::narrow_lenet;
use crate::methods::search::{Effort, Problem, Search, Teacher};
use crate::note::Note;
use crate::policy::Model;

/// The body of the model that the user named, if any.
fn named(&Job { source, encoded, options, .. }: &Job<'_>) -> Result<Option<Model>> {
    let is_sparse = source.table.sparse.is_some();
    let has_shape = options.image.is_some()
        || options.window.is_some()
        || options.model == LocalModel::NarrowLenet;
    if options.names_methods() {
        let problem = if is_sparse {
            "is sparse".into()
        } else {
            format!("has over {MOST_SWEPT_CLASSES} classes")
        };
        let fix = format!(
            "Only the search takes that, so leave out {} and {}.",
            caller::option("methods"),
            caller::option("grid")
        );
        return Err(Error::file(source.path, problem, fix));
    } else if is_sparse && has_shape {
        return Err(Error::file(
            source.path,
            "is sparse, and convolutions take dense rows",
            "Give it as an array.",
        ));
    }
    let flat = Model::flat(encoded.table.columns.len());
    Ok(match options.model {
        LocalModel::Linear => Some(flat),
        LocalModel::Mlp => Some(options.mlps(&flat)?.remove(0)),
        LocalModel::NarrowLenet => {
            Some(narrow_lenet::body(&options.image(&Source { table: &encoded.table, ..*source })?))
        }
        LocalModel::Search | LocalModel::Auto => None,
    })
}

pub(super) fn run(job: &Job<'_>, notes: &mut Vec<Note>) -> Result<Outcome> {
    let &Job { progress, source, encoded, options, sets, budget, .. } = job;
    let named = named(job)?;
    let bar = progress.stage("data", "Looking at the columns", 1);
    let is_sparse = sparse::suits(source.table, sets, options);
    let (views, trees) =
        &if is_sparse { (sparse::views(job), None) } else { views::all(job, notes)? };
    bar.finish();
    // A view has two copies of the rows while it is made, and others are in use beside it.
    let width = views
        .iter()
        .map(|view| view.entries.map_or(view.input.width(), |entries| 2 * entries as usize))
        .max();
    let bytes = 4.0
        * (sets.train.len() + sets.validation.len()) as f64
        * (3 * width.unwrap_or(0) + 16) as f64;
    check_memory(source.path, bytes, "Give fewer rows or columns.")?;

    let FitOptions { quick, epochs, batch, rate, .. } = *options;
    let search = Search {
        problem: Problem { views, classes: source.table.classes.len() },
        budget,
        effort: Effort { quick, epochs, batch, rate },
        layers: named.as_ref().map(|body| &body.layers[..]),
        raw: encoded.raw(),
        probabilities: &source.table.probabilities,
        teacher: trees.as_ref().map(|trees| trees as &dyn Teacher),
        train: source.held_out(&sets.train),
        validation: source.held_out(&sets.validation),
    };
    job.pipeline(views[0].scaling.clone(), &search)
}
