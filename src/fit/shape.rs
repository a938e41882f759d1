//! Whether a row is an image or a window of a sensor's samples.

use itertools::Itertools;

use super::options::FitOptions;
use super::source::Source;
use crate::caller;
use crate::error::{Error, Result};
use crate::policy::Model;
use crate::tables::Labelled;

/// A row of two axes is a window if one is at least this many times as long as the other.
const ELONGATION: usize = 2;

/// A body of no layers on an image of this height and width, perhaps with up to four channels
/// before or after them.
pub fn image_of(sizes: &[usize]) -> Option<Model> {
    let (input, channels_last) = match *sizes {
        [height, width] => ([1, height, width], false),
        [channels @ 1..=4, height, width] => ([channels, height, width], false),
        [height, width, channels @ 1..=4] => ([channels, height, width], true),
        _ => return None,
    };
    sizes.iter().try_fold(1_usize, |product, &size| product.checked_mul(size))?;
    Some(Model { input, channels_last, ..Model::default() })
}

/// A body of no layers on the table's windows, if its rows are that. The shorter axis is the channels.
pub fn window(table: &Labelled, options: &FitOptions) -> Option<Model> {
    let is_elongated =
        |sizes: &&Vec<usize>| matches!(sizes[..], [a, b] if a.max(b) / ELONGATION >= a.min(b));
    let shape = options.image.as_ref().or(table.shape.as_ref()).filter(is_elongated);
    let (first, second) = match options.window.as_ref().or(shape)?[..] {
        [samples] => (1, samples),
        [first, second] => (first, second),
        _ => return None,
    };
    let input = [first.min(second), 1, first.max(second)];
    let fits = first.checked_mul(second) == Some(table.columns.len());
    fits.then(|| Model { input, channels_last: first > second && second > 1, ..Model::default() })
}

/// The channel that a column of a window belongs to.
pub fn channel(window: &Model, column: usize) -> usize {
    let [channels, _, samples] = window.input;
    if window.channels_last { column % channels } else { column / samples }
}

/// Refuses a `window` that the columns do not make, and names the nearest that they do.
pub fn check_window(source: &Source<'_>, options: &FitOptions) -> Result<()> {
    let (Some(sizes), None) = (&options.window, window(source.table, options)) else {
        return Ok(());
    };
    let width = source.table.columns.len();
    let asked = if sizes.len() > 1 { sizes.iter().copied().min().unwrap_or(1) } else { 1 };
    let counts = (1..=width.isqrt()).filter(|channels| width.is_multiple_of(*channels));
    let channels = counts.min_by_key(|channels| channels.abs_diff(asked)).unwrap_or(1);
    let mut nearest = [channels, width / channels];
    nearest.rotate_left(usize::from(sizes.first() > sizes.last()));
    let [first, second] = nearest;
    let problem =
        format!("has {width} columns, which are not a window of {}", sizes.iter().join(" x "));
    let shape = caller::choose(
        format!("--window {first}x{second}"),
        format!("a `window` of [{first}, {second}]"),
    );
    Err(Error::file(source.path, problem, format!("The nearest that would do is {shape}.")))
}

/// Whether a pixel is like the one below it on these rows, as in an image and not in an embedding of a square width.
pub fn is_smooth(table: &Labelled, rows: &[usize], image: &Model) -> bool {
    let gap = |step: usize| {
        let pairs = rows.iter().take(200).tuple_windows().flat_map(|(&row, &other)| {
            // Between two rows, each column's own offset cancels.
            let gaps = table
                .row(row)
                .iter()
                .zip(table.row(other))
                .map(|(a, b)| f64::from(*a) - f64::from(*b))
                .collect_vec();
            (0..gaps.len()).map(move |at| (gaps[at] - gaps[(at + step) % gaps.len()]).powi(2))
        });
        pairs.sum::<f64>()
    };
    let [_, height, width] = image.input;
    gap(width) < 0.9 * gap(height / 2 * width + width / 2)
}
