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

/// Scales to a mean of 0 and a standard deviation of 1 on these rows. Columns of one `group`, which is
/// at most their number, are scaled alike, as a convolution needs. A constant group becomes 0.
pub fn standardising(table: &Labelled, rows: &[usize], group: impl Fn(usize) -> usize) -> Scaling {
    let means = |term: &dyn Fn(&mut [f64], &[f32])| {
        let mut sums = vec![0.0; table.columns.len()];
        rows.iter().for_each(|&at| term(&mut sums, table.row(at)));
        let mut pooled = vec![[0.0; 2]; sums.len()];
        for (column, sum) in sums.iter().enumerate() {
            let [total, count] = &mut pooled[group(column)];
            (*total, *count) = (*total + sum, *count + 1.0);
        }
        let groups = (0..sums.len()).map(|column| pooled[group(column)]);
        Vec::from_iter(groups.map(|[total, count]| total / count / rows.len() as f64))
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
    let mut scaling = standardising(table, &train, |column| if is_image { 0 } else { column });
    notes.extend((!is_image).then(|| oddities::tame(table, &train, &mut scaling)).flatten());
    notes.extend(oddities::lost_digits(table, &scaling));
    scaling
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
