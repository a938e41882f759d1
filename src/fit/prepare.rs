//! A user's rows made ready for training: their scaling, the layout of an image, and the memory.

use std::path::Path;

use sysinfo::{MemoryRefreshKind, System};

use super::oddities;
use super::source::Sets;
use crate::device::Device;
use crate::error::{Error, Result};
use crate::note::Note;
use crate::ops::batch::Inputs;
use crate::policy::{Model, Scaling, Scratch};
use crate::tables::Labelled;
use crate::train::{Rows, UNSCALED};

/// Scales to a mean of 0 and a standard deviation of 1 on these rows: each column on its own, or else, as
/// a convolution needs, all alike. A constant column becomes 0.
pub fn standardising(table: &Labelled, rows: &[usize], alike: bool) -> Scaling {
    let means = |term: &dyn Fn(&mut [f64], &[f32])| {
        let mut sums = vec![0.0; table.columns.len()];
        rows.iter().for_each(|&at| term(&mut sums, table.row(at)));
        let pooled = alike.then(|| sums.iter().sum::<f64>() / sums.len() as f64);
        Vec::from_iter(sums.iter().map(|&sum| pooled.unwrap_or(sum) / rows.len() as f64))
    };
    let centre =
        means(&|sums, row| sums.iter_mut().zip(row).for_each(|(sum, &x)| *sum += f64::from(x)));
    // Rounded first, a constant column's centre is its value, and its variance exactly 0.
    let centre = Vec::from_iter(centre.into_iter().map(|mean| mean as f32));
    let variances = means(&|sums, row| {
        for ((sum, &x), &centre) in sums.iter_mut().zip(row).zip(&centre) {
            *sum += (f64::from(x) - f64::from(centre)).powi(2);
        }
    });
    let scale =
        |variance: f64| Some(variance.sqrt().recip() as f32).filter(|scale| scale.is_finite());
    let scales = variances.into_iter().map(|variance| scale(variance).unwrap_or(0.0));
    Scaling::new(centre, scales.collect())
}

/// The scaling that a policy gets. It notes what is odd.
pub fn scaling(table: &Labelled, sets: &Sets, is_image: bool, notes: &mut Vec<Note>) -> Scaling {
    let train = sets.sorted_train();
    let mut scaling = standardising(table, &train, is_image);
    notes.extend((!is_image).then(|| oddities::tame(table, &train, &mut scaling)).flatten());
    notes.extend(oddities::lost_digits(table, &scaling));
    scaling
}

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

/// Puts these rows on the device, as a body's first layer sees them.
pub fn upload(
    device: &Device,
    table: &Labelled,
    rows: &[usize],
    scaling: &Scaling,
    body: &Model,
) -> Result<Rows> {
    let inputs = Inputs::filled(device, [rows.len(), table.columns.len()], |at, scaled| {
        scaling.apply(table.row(rows[at]), scaled);
        if body.channels_last {
            let stored = scaled.to_vec();
            scaled.copy_from_slice(body.first_input(&stored, &mut Scratch::default()));
        }
    })?;
    Rows::all(device, inputs, UNSCALED, &Vec::from_iter(rows.iter().map(|&at| table.answers[at])))
}

/// Fails now, rather than have the system kill the process later.
pub fn check_memory(path: &Path, bytes: f64, fix: &str) -> Result<()> {
    let mut system = System::new();
    system.refresh_memory_specifics(MemoryRefreshKind::nothing().with_ram());
    // A system that does not tell reports no memory at all.
    if system.total_memory() == 0 {
        return Ok(());
    }
    // A container's page cache gives way, so only what its processes hold counts against its limit.
    let contained =
        system.cgroup_limits().map(|limits| limits.total_memory.saturating_sub(limits.rss));
    let free = system.available_memory().min(contained.unwrap_or(u64::MAX)) as f64;
    if free >= bytes {
        return Ok(());
    }
    let [needed, free] = [bytes, free].map(|bytes| bytes / 1e9);
    let problem =
        format!("needs about {needed:.1} GB more memory to fit, and {free:.1} GB are free");
    Err(Error::file(path, problem, fix))
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_more_memory_than_is_free_is_refused() {
        let fits = |bytes| super::check_memory("t".as_ref(), bytes, "").is_ok();
        assert!(fits(1e6) && !fits(1e18));
    }
}
