//! The ways in which the search may see a dense table's rows.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::job::Job;
use super::options::LocalModel;
use super::prepare;
use super::shape::{self, image_of};
use super::source::Source;
use super::teacher::Trees;
use crate::caller;
use crate::error::{Error, Result};
use crate::methods::families::narrow_lenet::LEAST_SIDE;
use crate::methods::search::View;
use crate::note::Note;
use crate::policy::{Input, Model, Preprocessing, Scaling, Selected};

/// Columns on one scale are scaled so that a row's mean squared length is its width, but no more than this.
pub(super) const SQUARED_LENGTH: f64 = 256.0;
/// Columns are alike if the largest of their standard deviations is at most this many times the median.
const ALIKE: f32 = 3.0;
/// So many columns that are alike are an embedding, unless a few of them matter most.
const EMBEDDING: usize = 128;
const ONE_SCALE: &str = "columns on one scale";
const MOST_STEPS: usize = 256;
const MOST_TAUGHT_COLUMNS: usize = 256;

/// Some numbers of inputs under this, from the most down. A budget has use for `finer` ones.
pub(super) fn widths(under: usize, finer: bool) -> impl Iterator<Item = usize> {
    let all = (0..usize::BITS - 2).rev().flat_map(|power| [3 << power >> 1, 1 << power]).dedup();
    all.filter(move |&width: &usize| width < under && (finer || width.is_power_of_two()))
}

/// One of all of a table's features, or with a threshold a step of it.
type Feature = (usize, Option<f32>);

struct Features<'a> {
    all: &'a Preprocessing,
    /// For each feature: its column, and its place among that column's.
    sources: Vec<(Input<'a>, usize)>,
    /// Whether every byte counts.
    is_tight: bool,
}

impl Features<'_> {
    fn is_value(&self, feature: usize) -> bool {
        let (input, place) = self.sources[feature];
        input.value && place == 0
    }

    /// A view of these features. `scaling` is that of all, and applies to the numbers that give themselves.
    fn view(&self, kind: &'static str, chosen: &[Feature], scaling: &Scaling) -> View {
        let mut columns = BTreeMap::<usize, (Selected, Option<usize>)>::new();
        for &(feature, threshold) in chosen {
            let (input @ Input { column, .. }, place) = self.sources[feature];
            let (selected, value) = columns
                .entry(column)
                .or_insert_with(|| (Selected { column, ..Selected::default() }, None));
            match threshold {
                _ if input.missing && place + 1 == input.width() => selected.missing = true,
                _ if !input.value => selected.steps.push(input.steps[place]),
                Some(threshold) => selected.steps.push(threshold),
                None => (selected.value, *value) = (true, Some(feature)),
            }
        }
        columns
            .values_mut()
            .for_each(|(selected, _)| selected.steps.sort_unstable_by(f32::total_cmp));
        let features = columns.values().flat_map(|(selected, value)| {
            value.map(Some).into_iter().chain(vec![
                None;
                selected.steps.len()
                    + usize::from(selected.missing)
            ])
        });
        let scaling = scaling.of(features);
        let is_all =
            chosen.len() == self.sources.len() && chosen.iter().all(|feature| feature.1.is_none());
        let preprocessing = match is_all && self.all.is_plain() {
            true => self.all.clone(),
            false => self.all.selecting(columns.into_values().map(|column| column.0).collect()),
        };
        View::flat(kind, preprocessing, scaling)
    }
}

/// One scale for all columns, if they are alike. Under a budget of bytes they share a centre too.
fn one_scale(own: &Scaling, is_tight: bool) -> Option<Scaling> {
    let spreads = own
        .scale
        .iter()
        .filter(|&&scale| scale > 0.0)
        .map(|scale| scale.recip())
        .sorted_by(f32::total_cmp)
        .collect_vec();
    let are_alike = spreads.len() >= 4
        && spreads[spreads.len() - 1] <= ALIKE * spreads[spreads.len() / 2]
        && own.clips.is_empty();
    let squares: f64 = spreads.iter().map(|&spread| f64::from(spread).powi(2)).sum();
    let (width, scale) =
        (own.scale.len(), (SQUARED_LENGTH.min(spreads.len() as f64) / squares).sqrt() as f32);
    let mean =
        (own.centre.iter().map(|&centre| f64::from(centre)).sum::<f64>() / width as f64) as f32;
    let is_central = own.centre.iter().all(|centre| ((centre - mean) * scale).abs() <= ALIKE);
    let centre = if is_tight && is_central { vec![mean; width] } else { own.centre.clone() };
    let scaling = Scaling::new(centre, vec![scale; width]);
    (are_alike && scale.is_normal())
        .then(|| if is_tight && !is_central { scaling.coarse() } else { scaling })
}

/// The columns, the most telling of them, and steps.
fn of_columns<'a>(
    job @ &Job { source, encoded, options, budget, .. }: &'a Job<'a>,
    own: &Scaling,
) -> (Vec<View>, Option<Trees<'a>>) {
    let inputs = encoded.preprocessing.inputs(source.table.columns.len());
    let sources =
        inputs.flat_map(|input| (0..input.width()).map(move |place| (input, place))).collect();
    let features =
        Features { all: &encoded.preprocessing, sources, is_tight: budget.bytes.is_some() };
    let (width, is_bounded) = (own.scale.len(), budget.parameters.or(budget.bytes).is_some());
    let shared = one_scale(own, features.is_tight).filter(|_| encoded.preprocessing.is_plain());
    let trees = Trees::new(job);
    let splits = trees.forest.splits();
    let mut gains = vec![0.0; width];
    splits.iter().for_each(|split| gains[split.feature] += split.gain);
    let ranked = (0..width).sorted_by(|&a, &b| {
        gains[b].total_cmp(&gains[a]).then((own.scale[b] > 0.0).cmp(&(own.scale[a] > 0.0)))
    });
    let ranked = ranked.map(|feature| (feature, None)).collect_vec();

    let of_a_few: f32 = ranked[..width / 16].iter().map(|feature| gains[feature.0]).sum();
    let is_embedding =
        shared.is_some() && width >= EMBEDDING && 2.0 * of_a_few < gains.iter().sum();
    let own = &if features.is_tight { own.coarse() } else { own.clone() };
    let scalings = [("columns", Some(own).filter(|_| !is_embedding)), (ONE_SCALE, shared.as_ref())];
    let mut views = Vec::new();
    for (kind, scaling) in scalings.into_iter().filter_map(|(kind, scaling)| Some((kind, scaling?)))
    {
        // With no budget, columns are dropped only where they might be noise.
        let fewer = widths(width, is_bounded)
            .filter(|&count| is_bounded || kind == "columns" && 2 * count <= width && count >= 4);
        views.extend(
            std::iter::once(width)
                .chain(fewer)
                .map(|count| features.view(kind, &ranked[..count], scaling)),
        );
    }
    // An embedding has no odd thresholds.
    if options.model != LocalModel::Search || is_embedding {
        return (views, None);
    }
    let steps = splits
        .iter()
        .take(MOST_STEPS)
        .map(|split| (split.feature, Some(split.threshold)))
        .collect_vec();
    let values = ranked
        .iter()
        .filter(|feature| features.is_value(feature.0) && gains[feature.0] > 0.0)
        .copied()
        .collect_vec();
    let counts =
        || std::iter::once(steps.len()).chain(widths(steps.len(), true)).filter(|&count| count > 0);
    let mixed = |kind, count: usize| {
        let values = &values[..values.len().min(count / 4)];
        (!values.is_empty())
            .then(|| features.view(kind, &[values, &steps[..count - values.len()]].concat(), own))
    };
    views.extend(counts().filter_map(|count| mixed("columns and steps", count)));
    let teaches = trees.forest.can_teach()
        && !is_embedding
        && source.table.columns.len() <= MOST_TAUGHT_COLUMNS;
    let alone = counts()
        .filter(|_| teaches || values.is_empty())
        .map(|count| features.view("steps", &steps[..count], own));
    let beside = counts().filter(|_| teaches).filter_map(|count| mixed("steps and columns", count));
    for mut view in alone.chain(beside) {
        view.is_taught = teaches;
        views.push(view);
    }
    (views, teaches.then_some(trees))
}

/// The columns and, if a row is a window, an image or could be a square one, that too.
pub(super) fn all<'a>(
    job @ &Job { source, encoded, options, sets, .. }: &'a Job<'a>,
    notes: &mut Vec<Note>,
) -> Result<(Vec<View>, Option<Trees<'a>>)> {
    let (table, preprocessing) = (&*encoded.table, &encoded.preprocessing);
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
    shape::check_window(&Source { table, ..*source }, options)?;
    let window = shape::window(table, options);
    let is_image = |image: &Model| image.input[1].min(image.input[2]) >= LEAST_SIDE;
    let known =
        known.filter(|image| window.is_none() || options.window.is_none() && is_image(image));
    let scaling = prepare::scaling(table, sets, known.is_some(), notes);
    let square = fitting(&[width.isqrt(); 2]).filter(|image| window.is_none() && is_image(image));
    // An image that is known to be one is its own view of all columns.
    let (mut views, trees) =
        if known.is_none() { of_columns(job, &scaling) } else { Default::default() };
    if let Some(image) = known {
        views.extend(View::of_image(preprocessing, &scaling, &image));
    } else if let Some(image) = square.filter(|image| {
        options.model == LocalModel::NarrowLenet
            || options.model == LocalModel::Search && shape::is_smooth(table, &sets.train, image)
    }) {
        views.extend(View::of_image(
            preprocessing,
            &prepare::standardising(table, &sets.train, |_| 0),
            &image,
        ));
    }
    views.extend(window.map(|input| {
        let scaling =
            prepare::standardising(table, &sets.train, |column| shape::channel(&input, column));
        View::new("windows", preprocessing.clone(), scaling, input)
    }));
    Ok((views, trees))
}
