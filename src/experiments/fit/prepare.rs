//! A user's rows made ready for training: the split, the scaling, and the layout of an image.

use std::path::Path;

use rand::SeedableRng;
use rand::rngs::ChaCha8Rng;
use rand::seq::SliceRandom;

use super::oddities::CLIP;
use crate::bracketing::select::certify::Promise;
use crate::data::table::Labelled;
use crate::device::Device;
use crate::error::{Error, Result, to_u32};
use crate::ops::batch::{self, Inputs, Samples};
use crate::policy::Scaling;
use crate::runtime::Shape;
use crate::train::Rows;

const FEWEST_ROWS: usize = 20;
/// More rows than this teach a validation, calibration or test set little, and go to training.
const MOST_HELD_OUT: usize = 50_000;

/// Places among the table's rows.
pub struct Sets {
    pub train: Vec<usize>,
    pub validation: Vec<usize>,
    pub calibration: Vec<usize>,
    /// In the table's order.
    pub test: Vec<usize>,
}

impl Sets {
    /// At random. Calibration takes a fifth, or up to two fifths if the promise needs them.
    pub fn draw(path: &Path, rows: usize, promise: Option<Promise>, seed: u64) -> Result<Self> {
        if rows < FEWEST_ROWS {
            return Err(Error::file(
                path,
                format!("has {rows} rows"),
                format!("At least {FEWEST_ROWS} are needed."),
            ));
        }
        let mut calibration = 0;
        if let Some(promise) = promise {
            let Some(fewest) = promise.fewest_rows() else {
                let fix = "Lower --target, or use --select paper, which promises nothing.";
                return Err(Error::Usage(format!(
                    "no number of rows can certify a target of 1. {fix}"
                )));
            };
            // With the fewest, one disagreement fails. Three times as many allow about four.
            calibration =
                (rows / 5).min(MOST_HELD_OUT).max(fewest.saturating_mul(3)).min(2 * rows / 5);
            if let Some(why) = promise.shortfall(calibration) {
                let fix = format!(
                    "Give at least {} rows in all, lower --target, raise --delta, or use --select paper, which promises nothing.",
                    fewest.saturating_mul(5).div_ceil(2)
                );
                return Err(Error::file(
                    path,
                    format!("has too few rows to certify: {why}, two fifths of its {rows}"),
                    fix,
                ));
            }
        }
        let mut train = Vec::from_iter(0..rows);
        train.shuffle(&mut ChaCha8Rng::seed_from_u64(seed));
        let fifth = ((rows - calibration) / 5).min(MOST_HELD_OUT);
        let [mut test, validation, calibration] =
            [fifth, fifth, calibration].map(|count| train.split_off(train.len() - count));
        test.sort_unstable();
        Ok(Self { train, validation, calibration, test })
    }
}

pub fn row(table: &Labelled, row: usize) -> &[f32] {
    &table.values[row * table.columns.len()..][..table.columns.len()]
}

pub fn answers(all: &[u8], rows: &[usize]) -> Vec<u8> {
    rows.iter().map(|&row| all[row]).collect()
}

/// To a mean of 0 and a standard deviation of 1 on these rows: each column on its own, or else, as
/// a convolution needs, all alike. A constant column becomes 0.
pub fn standardising(table: &Labelled, rows: &[usize], alike: bool) -> Scaling {
    let means = |term: &dyn Fn(&mut [f64], &[f32])| {
        let mut sums = vec![0.0; table.columns.len()];
        rows.iter().for_each(|&at| term(&mut sums, row(table, at)));
        let pooled = alike.then(|| sums.iter().sum::<f64>() / sums.len() as f64);
        Vec::from_iter(sums.iter().map(|&own| pooled.unwrap_or(own) / rows.len() as f64))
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
    Scaling {
        centre,
        scale: variances.into_iter().map(|variance| scale(variance).unwrap_or(0.0)).collect(),
    }
}

/// How a row is an image.
#[derive(Clone, Copy, Debug)]
pub struct Image {
    pub shape: Shape,
    pub channels_last: bool,
}

impl Image {
    /// Height and width, perhaps with up to four channels before or after them.
    pub fn of(sizes: &[usize]) -> Option<Self> {
        let (shape, channels_last) = match *sizes {
            [height, width] => (Shape::image(1, height, width), false),
            [channels @ 1..=4, height, width] => (Shape::image(channels, height, width), false),
            [height, width, channels @ 1..=4] => (Shape::image(channels, height, width), true),
            _ => return None,
        };
        sizes.iter().try_fold(1_usize, |product, &size| product.checked_mul(size))?;
        Some(Self { shape, channels_last })
    }
}

/// These rows on the device, scaled, with the `wild` columns clipped, and any image channel by channel.
pub fn upload(
    device: &Device,
    table: &Labelled,
    rows: &[usize],
    (scaling, image): (&Scaling, Option<Image>),
    wild: &[usize],
) -> Result<Rows> {
    let inputs = Inputs::filled(device, [rows.len(), table.columns.len()], |at, scaled| {
        scaling.apply(row(table, rows[at]), scaled);
        wild.iter().for_each(|&column| scaled[column] = scaled[column].clamp(-CLIP, CLIP));
        if let Some(Image { shape, channels_last: true }) = image {
            let stored = scaled.to_vec();
            for (at, x) in scaled.iter_mut().enumerate() {
                *x = stored[at % shape.pixels() * shape.channels + at / shape.pixels()];
            }
        }
    })?;
    let listed = Samples::listed(
        device,
        &Vec::from_iter(0..to_u32(rows.len())?),
        &answers(&table.answers, rows),
    )?;
    Ok(Rows { inputs, scaling: batch::Scaling { scale: 1.0, shift: 0.0 }, listed })
}

/// In bytes, where the system tells: what it has free, and what a container leaves.
fn free_memory() -> Option<usize> {
    let read = |path: &str| std::fs::read_to_string(path).ok();
    let field = |path: &str, name: &str| {
        read(path)?.split_once(name)?.1.split_whitespace().next()?.parse::<usize>().ok()
    };
    let held = field("/proc/self/status", "VmRSS:").unwrap_or(0) << 10;
    let contained = field("/sys/fs/cgroup/memory.max", "").map(|most| most.saturating_sub(held));
    field("/proc/meminfo", "MemAvailable:")
        .map(|kilobytes| kilobytes << 10)
        .into_iter()
        .chain(contained)
        .min()
}

/// Fails now, rather than have the system kill the process later.
pub fn check_memory(path: &Path, bytes: f64, fix: &str) -> Result<()> {
    match free_memory().map(|free| free as f64).filter(|&free| free < bytes) {
        None => Ok(()),
        Some(free) => {
            let problem = format!(
                "needs about {:.1} GB more memory to fit, and {:.1} GB are free",
                bytes / 1e9,
                free / 1e9
            );
            Err(Error::file(path, problem, fix))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_sets_share_no_row_and_the_refusal_gives_a_count_that_will_do() {
        let (path, promise) = (Path::new("t"), Some(Promise { target: 0.99, delta: 0.05 }));
        for (rows, sizes) in [(748, [271, 89, 299, 89]), (10_000, [4_800, 1_600, 2_000, 1_600])] {
            let Sets { train, validation, calibration, test } =
                Sets::draw(path, rows, promise, 0).unwrap();
            let sets = [train, validation, calibration, test];
            let mut all = sets.concat();
            all.sort_unstable();
            assert!(all.into_iter().eq(0..rows) && sets.map(|set| set.len()) == sizes);
        }
        let refusal = Sets::draw(path, 747, promise, 0).err().unwrap().to_string();
        assert!(refusal.contains("299 calibration rows") && refusal.contains("748 rows in all"));
        assert_eq!(check_memory(path, 1e18, "").is_err(), cfg!(target_os = "linux"));
    }
}
