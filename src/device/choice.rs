//! Which back end to open.

use std::str::FromStr;

use super::backend::Device;
use super::gpu_info::GpuInfo;
use crate::error::Result;
use crate::progress::note;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Choice {
    /// The first GPU that can be used, and otherwise the CPU.
    Auto,
    Cpu,
    Cuda(usize),
}

impl FromStr for Choice {
    type Err = String;

    fn from_str(text: &str) -> std::result::Result<Self, String> {
        match text {
            "auto" => Ok(Self::Auto),
            "cpu" => Ok(Self::Cpu),
            "cuda" => Ok(Self::Cuda(0)),
            _ => match text.strip_prefix("cuda:").map(str::parse) {
                Some(Ok(ordinal)) => Ok(Self::Cuda(ordinal)),
                _ => Err("a device is auto, cpu, cuda or cuda:N".into()),
            },
        }
    }
}

fn first_usable(threads: usize) -> Result<Device> {
    // Where there is no GPU, opening the first says why.
    let count = GpuInfo::count().unwrap_or(1);
    for ordinal in 0..count {
        match Device::cuda(ordinal).map_err(|why| why.explained()) {
            Ok(device) => return Ok(device),
            Err(why) if count == 1 => note(format_args!("Using the CPU, because {why}")),
            Err(why) => note(format_args!("Passing over cuda:{ordinal}, because {why}")),
        }
    }
    if count > 1 {
        note("Using the CPU, because none of the GPUs can be used.");
    }
    Device::cpu(threads)
}

impl Choice {
    /// Says which device it opened and, if `auto` passed over a GPU, why.
    pub fn open(self, threads: usize) -> Result<Device> {
        let device = match self {
            Self::Cpu => Device::cpu(threads),
            Self::Cuda(ordinal) => Device::cuda(ordinal),
            Self::Auto => first_usable(threads),
        }?;
        note(format_args!("Device: {} ({})", device.label(), device.description()));
        Ok(device)
    }
}
