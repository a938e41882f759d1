//! What `engine run` and `engine report` know of an experiment.

use std::path::PathBuf;

use super::options::RunOptions;
use super::stored::Stored;
use crate::error::Result;
use crate::report::Results;
use crate::runtime::Context;

pub struct Description {
    pub name: &'static str,
    pub help: &'static str,
    /// The flags of [`RunOptions`] that it takes, beyond `--quick` and the seeds.
    pub flags: Vec<&'static str>,
    /// The names that its `--methods` takes.
    pub methods: Vec<&'static str>,
}

pub trait Experiment: Sync {
    fn describe(&self) -> Description;

    /// Checks the options, and starts what can go on while the device opens. `None` if that was all
    /// that they asked for.
    fn plan(&'static self, options: &RunOptions, threads: usize) -> Result<Option<Plan>>;

    /// Merges stored runs of it, of which there is at least one.
    fn merge(&self, runs: &[Stored]) -> Result<Results> {
        Err(runs[0].unmergeable())
    }
}

pub struct Plan {
    /// The name of its folder under `runs/`.
    pub folder: String,
    /// A file that the results must not replace.
    pub input: Option<PathBuf>,
    pub work: Work,
}

type OnDevice = dyn Fn(&Context) -> Result<Results>;

pub enum Work {
    OnHost(Box<dyn Fn() -> Result<Results>>),
    OnDevice(Box<OnDevice>),
}
