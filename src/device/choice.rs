//! `--device`: which back end to open.

use std::str::FromStr;

use super::Device;
use crate::error::Result;
use crate::progress::note;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Choice {
    /// The first GPU if it can be used, and otherwise the CPU.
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
            _ => (text
                .strip_prefix("cuda:")
                .and_then(|ordinal| ordinal.parse().ok())
                .map(Self::Cuda))
            .ok_or_else(|| "a device is auto, cpu, cuda or cuda:N".into()),
        }
    }
}

impl Choice {
    /// Says which device it opened and, if `auto` passed over the GPU, why.
    pub fn open(self, threads: usize) -> Result<Device> {
        let device = match self {
            Self::Cpu => Device::cpu(threads),
            Self::Cuda(ordinal) => Device::cuda(ordinal),
            Self::Auto => Device::cuda(0).or_else(|why| {
                note(format_args!("Using the CPU, because {why}"));
                Device::cpu(threads)
            }),
        }?;
        note(format_args!("Device: {} ({})", device.label(), device.description()));
        Ok(device)
    }
}
