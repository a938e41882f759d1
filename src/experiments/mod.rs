//! The papers' experiments, and fitting a user's table. A new experiment is a file of its own,
//! and a row of [`ALL`].

pub mod cascade;
pub mod cifar_cloud;
pub mod cifar_pair;
pub mod cloud;
pub mod constructions;
pub mod fit;
pub mod merge;
pub mod merge_cascades;
pub mod mnist;
pub mod mnist_budget;
mod output;
pub mod published;
pub mod runner;
mod synthetic;

pub use output::Output;

#[derive(Clone, Copy)]
pub enum Experiment {
    Bracketing(&'static runner::Experiment),
    Cascade(&'static cascade::Experiment),
    Constructions,
}

/// What `engine run` offers.
pub static ALL: &[Experiment] = &[
    Experiment::Bracketing(&mnist::ODD_EVEN),
    Experiment::Bracketing(&mnist::DIGITS),
    Experiment::Bracketing(&mnist_budget::EXPERIMENT),
    Experiment::Bracketing(&cifar_pair::EXPERIMENT),
    Experiment::Bracketing(&synthetic::EXPERIMENT),
    Experiment::Constructions,
    Experiment::Cascade(&cascade::MNIST),
    Experiment::Cascade(&cascade::LANDSAT),
    Experiment::Cascade(&cascade::LETTER),
    Experiment::Cascade(&cascade::PIMA),
];

impl Experiment {
    pub fn name(self) -> &'static str {
        match self {
            Self::Bracketing(experiment) => experiment.name,
            Self::Cascade(experiment) => experiment.name,
            Self::Constructions => constructions::NAME,
        }
    }

    pub fn help(self) -> &'static str {
        match self {
            Self::Bracketing(experiment) => experiment.help,
            Self::Cascade(experiment) => experiment.help,
            Self::Constructions => "The four exact brackets, with measured usage beside each bound",
        }
    }
}

/// How to find the published figures of the experiment with this name.
pub fn published_for(name: &str) -> published::LookUp {
    match ALL.iter().find(|experiment| experiment.name() == name) {
        Some(Experiment::Bracketing(experiment)) => experiment.published,
        _ => published::NONE,
    }
}
