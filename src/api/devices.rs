//! The devices of this machine.

use serde::Serialize;

use super::engine::EngineOptions;
use crate::device::simd::Isa;
use crate::device::{Device, GpuInfo, describe_cpu, has_a_gpu, ptx};
use crate::error::Result;
use crate::report::{FORMAT, VERSION};

/// What `engine devices --json` prints.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Devices {
    format: u32,
    version: &'static str,
    /// The one that `auto` takes.
    pub device: String,
    /// The CPU's threads.
    pub threads: usize,
    /// The CPU's, the fastest first.
    pub instruction_sets: Vec<&'static str>,
    /// What the kernels were built for. `None` in a build without nvcc.
    pub kernels: Option<String>,
    /// The CPU comes first.
    pub devices: Vec<DeviceEntry>,
}

/// One of [`Devices`].
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct DeviceEntry {
    /// As `Engine::open` takes it.
    pub name: String,
    /// Whether it opens.
    pub usable: bool,
    /// The hardware, or else the cause and the fix.
    pub detail: String,
}

fn entry(name: String, detail: Result<String>) -> DeviceEntry {
    DeviceEntry {
        name,
        usable: detail.is_ok(),
        detail: detail.unwrap_or_else(|why| why.explained()),
    }
}

impl Devices {
    /// It opens each GPU, since only that shows whether one is busy.
    pub fn list(options: &EngineOptions) -> Self {
        let mut devices = vec![entry("cpu".into(), Ok(describe_cpu(options.threads())))];
        match GpuInfo::count() {
            Ok(count) => devices.extend((0..count).map(|ordinal| {
                let name =
                    GpuInfo::find(ordinal).map_or(format!("cuda:{ordinal}"), |info| info.label());
                entry(name, Device::cuda(ordinal).map(|device| device.description()))
            })),
            Err(why) => devices.push(entry("cuda".into(), Err(why))),
        }
        Self {
            format: FORMAT,
            version: VERSION,
            device: devices[1..]
                .iter()
                .find(|info| info.usable)
                .unwrap_or(&devices[0])
                .name
                .clone(),
            threads: options.threads(),
            instruction_sets: Isa::available().into_iter().map(Isa::name).collect(),
            kernels: ptx::build().map(ToString::to_string),
            devices,
        }
    }

    /// The cause and the fix, if the driver shows a GPU and this build can use none.
    pub fn unusable_gpu() -> Option<String> {
        let faults = |count| {
            (0..count)
                .map(|ordinal| GpuInfo::find(ordinal)?.check())
                .map(Result::err)
                .collect::<Option<Vec<_>>>()
        };
        let why =
            has_a_gpu().then(GpuInfo::count)?.map_or_else(Some, |count| faults(count)?.pop())?;
        Some(why.explained())
    }
}
