//! The papers' experiments, their cloud models, and the theory. A new experiment is a file of its
//! own, and a row of [`ALL`].

mod cascade;
pub mod cifar_cloud;
mod cifar_options;
pub mod cifar_pair;
pub mod cloud;
mod constructions;
mod experiment;
mod merge;
mod merge_cascades;
pub mod mnist;
mod mnist_budget;
mod options;
mod published;
mod runner;
mod stored;
mod synthetic;
pub mod theory;

pub use experiment::{Description, Experiment, Work};
pub use options::RunOptions;

use std::path::PathBuf;

use self::stored::Stored;
use crate::error::Result;
use crate::report::Results;

/// What `engine run` offers.
pub static ALL: &[&dyn Experiment] = &[
    &mnist::ODD_EVEN,
    &mnist::DIGITS,
    &mnist_budget::EXPERIMENT,
    &cifar_pair::EXPERIMENT,
    &synthetic::EXPERIMENT,
    &constructions::Exact,
    &cascade::MNIST,
    &cascade::LANDSAT,
    &cascade::LETTER,
    &cascade::PIMA,
];

pub fn by_name(name: &str) -> Option<&'static dyn Experiment> {
    ALL.iter().copied().find(|experiment| experiment.describe().name == name)
}

/// Merges stored runs of one experiment, or sets fits side by side. There is at least one.
pub fn merge_runs(folders: &[PathBuf]) -> Result<Results> {
    let runs = Stored::read_alike(folders)?;
    by_name(runs[0].experiment()).map_or_else(|| stored::merge_fits(&runs), |one| one.merge(&runs))
}
