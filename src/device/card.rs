//! Finding the cards, and saying why there is none to use.

use std::fmt;

use cudarc::driver::sys::{self, CUdevice_attribute as Attribute, CUresult};
use cudarc::driver::{CudaContext, DriverError, result};

use super::gpu::{STATIC_SHARED_RESERVE, failed};
use super::ptx::{self, Build, version_text};
use crate::error::{Error, Result};

/// A card's facts, which need no context.
pub struct Card {
    pub ordinal: usize,
    pub name: String,
    /// The CUDA version that its driver serves: 13.0 is 13000.
    pub driver: u32,
    /// 90 for sm_90.
    pub arch: u32,
    pub memory: usize,
    pub multiprocessors: usize,
    /// The most dynamic shared memory that a block can have.
    pub shared_limit: usize,
}

impl Card {
    /// Every card that the driver shows, or why there is none to use.
    pub fn all() -> Result<Vec<Self>> {
        let driver = check_driver(built_kernels()?)?;
        let none = |cause: String| {
            let fix = "Check that nvidia-smi lists a card and that CUDA_VISIBLE_DEVICES does not \
                       hide it, or use --device cpu.";
            Error::no_gpu(cause, fix)
        };
        match CudaContext::device_count() {
            Ok(0) | Err(DriverError(CUresult::CUDA_ERROR_NO_DEVICE)) => {
                Err(none("the NVIDIA driver finds no card".into()))
            }
            Err(error) => Err(none(format!("the NVIDIA driver does not start ({:?})", error.0))),
            Ok(count) => (0..count)
                .map(|ordinal| Self::query(ordinal, driver).map_err(failed("listing the cards")))
                .collect(),
        }
    }

    fn query(ordinal: i32, driver: u32) -> std::result::Result<Self, DriverError> {
        let device = result::device::get(ordinal)?;
        // SAFETY: `device` has just come from the driver.
        let get = |which| unsafe { result::device::get_attribute(device, which) };
        let size = |which| get(which).map(|value| value.unsigned_abs() as usize);
        let major = get(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
        let minor = get(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
        Ok(Self {
            ordinal: ordinal.unsigned_abs() as usize,
            driver,
            name: result::device::get_name(device)?,
            arch: (major * 10 + minor).unsigned_abs(),
            // SAFETY: as above.
            memory: unsafe { result::device::total_mem(device) }?,
            multiprocessors: size(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
            shared_limit: size(Attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?
                .saturating_sub(STATIC_SHARED_RESERVE),
        })
    }

    pub fn is_emulator(&self) -> bool {
        self.name == "emulator"
    }

    /// `cuda:N`, or `emulator`.
    pub fn label(&self) -> String {
        if self.is_emulator() { self.name.clone() } else { format!("cuda:{}", self.ordinal) }
    }

    /// Whether this build's kernels run on the card.
    pub fn check(&self) -> Result<()> {
        let (has, needs) = (self.arch, built_kernels()?.arch);
        if has >= needs {
            return Ok(());
        }
        Err(Error::no_gpu(
            format!(
                "{} is sm_{has}, and the kernels were built for sm_{needs} or later",
                self.name
            ),
            format!("Build again with ENGINE_CUDA_ARCH=sm_{has}, or use --device cpu."),
        ))
    }
}

impl fmt::Display for Card {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_emulator() {
            return write!(out, "the stand-in driver, posing as sm_{}; not a GPU", self.arch);
        }
        let Self { name, arch, multiprocessors, memory, .. } = self;
        write!(out, "{name}, sm_{arch}, {multiprocessors} multiprocessors, {} MB", memory >> 20)
    }
}

/// The embedded kernels, or why there are none.
pub fn built_kernels() -> Result<&'static Build> {
    ptx::build().ok_or_else(|| {
        Error::no_gpu(
            "this engine was built without nvcc, so it has no CUDA kernels",
            "Run scripts/install-nvcc in a clone, or set NVCC to a CUDA 12 or 13 compiler; then \
             build again.",
        )
    })
}

/// Returns the driver's version. cudarc panics on a missing library or symbol, so both are ruled
/// out here, before any other call.
fn check_driver(build: &Build) -> Result<u32> {
    let needs = version_text(build.cuda);
    // SAFETY: this loads the system's libcuda, whose initialisers are safe to run.
    if !unsafe { sys::is_culib_present() } {
        return Err(Error::no_gpu(
            "no NVIDIA driver was found (libcuda does not load)",
            format!("Install a driver for CUDA {needs} or later, or use --device cpu."),
        ));
    }
    let mut version = 0;
    // SAFETY: every driver has this function, it may precede cuInit, and the pointer is valid.
    let answered = unsafe { sys::cuDriverGetVersion(&raw mut version) }.result();
    answered.map_err(|error| {
        let cause = format!("the NVIDIA driver does not answer ({:?})", error.0);
        Error::no_gpu(cause, "If libcuda is the toolkit's stub, take it off LD_LIBRARY_PATH.")
    })?;
    if version.unsigned_abs() >= build.cuda {
        return Ok(version.unsigned_abs());
    }
    let has = version_text(version.unsigned_abs());
    let or_rebuild = match version {
        12000.. => format!(", or build again with NVCC set to a compiler from 12.0 to {has}"),
        _ => String::new(),
    };
    Err(Error::no_gpu(
        format!("the NVIDIA driver is too old: it serves CUDA {has}, and the kernels need {needs}"),
        format!("Update the driver{or_rebuild}."),
    ))
}
