//! `fit --model search`: the views that suit a table, and the search over them.

use super::job::Job;
use super::options::FitOptions;
use super::prepare::{self, check_memory};
use super::shape::{self, image_of};
use crate::caller;
use crate::error::{Error, Result};
use crate::methods::families::narrow_lenet::LEAST_SIDE;
use crate::methods::search::{Effort, Problem, Search, View};
use crate::methods::{Outcome, RawRows};
use crate::note::Note;
use crate::policy::Model;

/// Each column by itself and, if a row is a window, an image or could be a square one, that too.
fn views(&Job { source, options, sets, .. }: &Job<'_>, notes: &mut Vec<Note>) -> Result<Vec<View>> {
    let table = source.table;
    let width = table.columns.len();
    let fitting = |sizes: &[usize]| image_of(sizes).filter(|image| image.width() == width);
    let known = match &options.image {
        Some(sizes) => Some(fitting(sizes).ok_or_else(|| {
            let problem = format!("has {width} columns, which are not an image of {sizes:?}");
            let flags = "Give its shape, as in --image 28x28, 3x32x32 or 32x32x3.";
            Error::file(source.path, problem, caller::choose(flags, "Correct `image`."))
        })?),
        None => table.shape.as_deref().and_then(fitting),
    };
    shape::check_window(source, options)?;
    let window = shape::window(table, options);
    let is_image = |image: &Model| image.input[1].min(image.input[2]) >= LEAST_SIDE;
    let known =
        known.filter(|image| window.is_none() || options.window.is_none() && is_image(image));
    let scaling = prepare::scaling(table, sets, known.is_some(), notes);
    let square = fitting(&[width.isqrt(); 2]).filter(|image| window.is_none() && is_image(image));
    // An image that is known to be one is its own view of all columns.
    let mut views = Vec::from_iter(known.is_none().then(|| View::of_columns(scaling.clone())));
    if let Some(image) = known {
        views.extend(View::of_image(&scaling, &image));
    } else if let Some(image) = square {
        views.extend(View::of_image(&prepare::standardising(table, &sets.train, |_| 0), &image));
    }
    views.extend(window.map(|input| {
        let scaling =
            prepare::standardising(table, &sets.train, |column| shape::channel(&input, column));
        View { scaling, input }
    }));
    Ok(views)
}

pub(super) fn run(job: &Job<'_>, notes: &mut Vec<Note>) -> Result<Outcome> {
    let &Job { progress, source, options, sets, budget, .. } = job;
    let bar = progress.stage("data", "Standardising the rows", 1);
    let views = &views(job, notes)?;
    bar.finish();
    // Each view has a copy of the rows, and one has two while it is made.
    let width =
        views.iter().map(|view| view.input.width()).sum::<usize>() + source.table.columns.len();
    let bytes = 4.0 * (sets.train.len() + sets.validation.len()) as f64 * (width + 16) as f64;
    check_memory(source.path, bytes, "Give fewer rows or columns.")?;

    let FitOptions { quick, epochs, batch, rate, .. } = *options;
    let search = Search {
        problem: Problem { views, classes: source.table.classes.len() },
        budget,
        effort: Effort { quick, epochs, batch, rate },
        raw: RawRows::Floats(&source.table.values),
        train: source.held_out(&sets.train),
        validation: source.held_out(&sets.validation),
    };
    job.pipeline(views[0].scaling.clone(), &search)
}
