//! `engine devices`

use super::common::Common;
use crate::api::{DeviceEntry, Devices, EngineOptions};
use crate::error::Result;
use crate::report::plain_table;

pub(super) fn run(common: &Common) -> Result<()> {
    let listing = Devices::list(&EngineOptions {
        threads: common.threads().try_into().ok(),
        ..EngineOptions::default()
    });
    common.print(&listing, || {
        let line = |entry: &DeviceEntry| {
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
