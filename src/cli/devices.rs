//! `engine devices`

use serde::Serialize;

use super::common::Common;
use crate::device::simd::Isa;
use crate::device::{Device, GpuInfo, describe_cpu, ptx};
use crate::error::Result;
use crate::report::{FORMAT, VERSION, plain_table};

#[derive(Serialize)]
struct Listing {
    format: u32,
    version: &'static str,
    /// The one that `--device auto` takes.
    device: String,
    threads: usize,
    instruction_sets: Vec<&'static str>,
    /// `None` in a build without nvcc.
    kernels: Option<String>,
    devices: Vec<Entry>,
}

#[derive(Serialize)]
struct Entry {
    name: String,
    usable: bool,
    /// The hardware, or else the cause and the fix.
    detail: String,
}

fn entry(name: String, detail: Result<String>) -> Entry {
    Entry { name, usable: detail.is_ok(), detail: detail.unwrap_or_else(|why| why.explained()) }
}

pub(super) fn run(common: &Common) -> Result<()> {
    let mut devices = vec![entry("cpu".into(), Ok(describe_cpu(common.threads())))];
    match GpuInfo::count() {
        // Only opening a GPU shows whether it is busy.
        Ok(count) => devices.extend((0..count).map(|ordinal| {
            let name =
                GpuInfo::find(ordinal).map_or(format!("cuda:{ordinal}"), |info| info.label());
            entry(name, Device::cuda(ordinal).map(|device| device.description()))
        })),
        Err(why) => devices.push(entry("cuda".into(), Err(why))),
    }
    let listing = Listing {
        format: FORMAT,
        version: VERSION,
        device: devices[1..].iter().find(|info| info.usable).unwrap_or(&devices[0]).name.clone(),
        threads: common.threads(),
        instruction_sets: Isa::available().into_iter().map(Isa::name).collect(),
        kernels: ptx::build().map(ToString::to_string),
        devices,
    };
    common.print(&listing, || {
        let line = |entry: &Entry| {
            let state = if entry.usable { "ready" } else { "unavailable" };
            vec![entry.name.clone(), state.into(), entry.detail.clone()]
        };
        format!(
            "{}\n\nKernels: {}\n--device auto takes {}\n",
            plain_table(listing.devices.iter().map(line), usize::MAX),
            listing.kernels.as_deref().unwrap_or("none for CUDA"),
            listing.device,
        )
    })
}
