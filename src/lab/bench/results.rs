//! A benchmark file. docs/benchmarks.md describes each field.

use std::collections::BTreeMap;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::curve::Curve;
use crate::error::{Error, Result};
use crate::lab::timing::Timing;
use crate::report::FORMAT;
use crate::runtime::Shapes;
use crate::store::unreadable;

#[derive(Serialize, Deserialize)]
pub struct Results {
    pub format: u32,
    pub version: String,
    pub commit: String,
    pub device: String,
    pub hardware: String,
    pub threads: usize,
    pub seed: u64,
    /// This is false on the emulator, whose timings mean nothing.
    pub meaningful: bool,
    pub software: Software,
    pub settings: BenchSettings,
    pub peak: Peaks,
    pub cases: Vec<Measured>,
    /// What was not timed, and why.
    pub refused: Vec<Refused>,
}

#[derive(PartialEq, Serialize, Deserialize)]
pub struct Software {
    pub rustc: String,
    pub nvcc: Option<String>,
    /// The CUDA version that the driver serves.
    pub driver: Option<String>,
    pub libtorch: Option<String>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct BenchSettings {
    pub filter: String,
    pub precision: String,
    pub cold: bool,
    pub quick: bool,
    pub samples: usize,
    pub shapes: Shapes,
    /// The sizes that were given as a list, if any were.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub curve: Option<Curve>,
}

/// The device's limits, measured in the same run.
#[derive(Clone, Serialize, Deserialize)]
pub struct Peaks {
    /// The rate of f32 arithmetic, without tensor cores.
    pub gflops: f64,
    /// The bandwidth of main memory.
    pub gbs: f64,
    /// The time of a kernel that does next to nothing.
    pub launch_seconds: f64,
    /// The rate of a GPU's tensor cores through `mma.sync`, at each precision.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub tensor_gflops: BTreeMap<String, f64>,
}

/// One variant of one case. The figures are for one call of an op, or one training step.
#[derive(Serialize, Deserialize)]
pub struct Measured {
    pub name: String,
    pub variant: String,
    pub shape: String,
    /// `wall`, or `graph` for replays by that clock. Older files may have `events`.
    pub clock: String,
    #[serde(flatten)]
    pub timing: Timing,
    /// A fixed piece of arithmetic that took turns with it, and so shows how fast the machine was.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub control: Option<Timing>,
    /// The FLOPs of the plain dense algorithm.
    pub flops: u64,
    /// The bytes of each input and output, counted once.
    pub bytes: u64,
    pub gflops: f64,
    pub gbs: f64,
    /// Of the tensor cores' peak, for a variant of reduced precision.
    pub peak_share: f64,
    pub bandwidth_share: f64,
    /// Each rung's median.
    pub libtorch: BTreeMap<String, f64>,
    pub rungs: BTreeMap<String, RungDetail>,
    /// libtorch's fastest rung over ours. `None` without libtorch, at another precision than its,
    /// or on a GPU without its graph rung.
    pub ratio: Option<f64>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct RungDetail {
    pub spread: f64,
    pub samples: usize,
    /// The number of threads, up to ours, with which the rung is fastest.
    pub threads: usize,
    /// The largest relative difference between its result and ours, for cases that have one.
    pub gap: Option<f64>,
}

#[derive(Serialize, Deserialize)]
pub struct Refused {
    pub name: String,
    /// One of our variants, or `libtorch` and a rung.
    pub variant: String,
    pub reason: String,
}

impl Results {
    pub fn open(path: &Path) -> Result<Self> {
        let fix = "Give it the bench.json that `engine bench` writes.";
        let bytes = std::fs::read(path).map_err(unreadable(path, fix))?;
        let foreign = |error| Error::file(path, format!("is not a benchmark file: {error}"), fix);
        let mut value: serde_json::Value = serde_json::from_slice(&bytes).map_err(foreign)?;
        if let Some(format) = value["format"].as_u64().filter(|&format| format > FORMAT.into()) {
            let problem = format!("has format {format}, and this engine reads up to {FORMAT}");
            return Err(Error::file(path, problem, "Update the engine."));
        }
        // The file of `scripts/gpu-check` holds one.
        let inner = value.pointer_mut("/parts/bench/result").map(serde_json::Value::take);
        serde_json::from_value(inner.unwrap_or(value)).map_err(foreign)
    }

    /// Takes over the cases of an earlier run of the same command, if `path` has one.
    pub(super) fn resume(&mut self, path: &Path) -> Result<()> {
        if !path.exists() {
            return Ok(());
        }
        let earlier = Self::open(path)?;
        if (&earlier.commit, &earlier.hardware, &earlier.software, &earlier.settings)
            != (&self.commit, &self.hardware, &self.software, &self.settings)
        {
            let problem = "is from another commit, machine, libtorch or set of flags";
            return Err(Error::file(path, problem, "Give --resume another file."));
        }
        // The cases' shares of the peaks must stay true.
        (self.peak, self.cases, self.refused) = (earlier.peak, earlier.cases, earlier.refused);
        Ok(())
    }

    /// The cases that have been timed or refused.
    pub(super) fn names(&self) -> Vec<String> {
        let names = self.cases.iter().map(|case| &case.name);
        names.chain(self.refused.iter().map(|refused| &refused.name)).cloned().collect()
    }

    /// The geometric mean, over the `op/` cases that libtorch has, of the best variant's ratio.
    pub fn op_ratio(&self) -> Option<f64> {
        let best =
            |variants: &[Measured]| variants.iter().filter_map(|case| case.ratio).reduce(f64::max);
        let by_case = self.cases.chunk_by(|a, b| a.name == b.name);
        let by_case = by_case.filter(|cases| cases[0].name.starts_with("op/"));
        let logs: Vec<_> = by_case.filter_map(best).map(f64::ln).collect();
        (!logs.is_empty()).then(|| (logs.iter().sum::<f64>() / logs.len() as f64).exp())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_of_format_1_opens_whole() {
        let path =
            &Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/fixtures/bench-format-1.json");
        let stored: serde_json::Value =
            serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
        assert_eq!(serde_json::to_value(Results::open(path).unwrap()).unwrap(), stored);
    }
}
