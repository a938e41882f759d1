//! Finding the GPUs, and saying why there is none to use.

use std::fmt;

use cudarc::driver::sys::CUdevice_attribute as Attribute;
use cudarc::driver::{DriverError, result};

use super::driver::{self, failed_to_start};
use super::ptx::{self, Build, version_text};
use crate::error::{Error, Result};

/// The most static shared memory of any kernel that also takes dynamic shared memory. With any more
/// than this, `lenet_step` would no longer fit an sm_86.
pub(super) const STATIC_SHARED_RESERVE: usize = 1 << 10;

/// A GPU's facts, which need no context.
pub struct GpuInfo {
    pub ordinal: usize,
    pub name: String,
    /// The CUDA version that its driver serves: 13.0 is 13000.
    pub driver: u32,
    /// Its architecture: 90 for sm_90.
    pub arch: u32,
    pub memory: usize,
    pub multiprocessors: usize,
    /// The most dynamic shared memory that a block can have.
    pub shared_limit: usize,
}

impl GpuInfo {
    /// How many GPUs the driver shows, or why there is none to use.
    pub fn count() -> Result<usize> {
        driver::start(built_kernels()?).map(|started| started.gpus)
    }

    pub fn find(ordinal: usize) -> Result<Self> {
        let started = driver::start(built_kernels()?)?;
        if ordinal >= started.gpus {
            let last = started.gpus - 1;
            let cause = format!("there is no cuda:{ordinal}; the last GPU is cuda:{last}");
            return Err(Error::no_gpu(cause, "`engine devices` lists them."));
        }
        Self::query(ordinal, started.version).map_err(failed_to_start("describing the GPU"))
    }

    fn query(ordinal: usize, driver: u32) -> std::result::Result<Self, DriverError> {
        let device = result::device::get(ordinal as i32)?;
        // SAFETY: `device` has just come from the driver.
        let get = |which| unsafe { result::device::get_attribute(device, which) };
        let size = |which| get(which).map(|value| value.unsigned_abs() as usize);
        let major = get(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
        let minor = get(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
        Ok(Self {
            ordinal,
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

    /// Whether this build's kernels run on the GPU.
    pub fn check(&self) -> Result<()> {
        let build = built_kernels()?;
        let has = self.arch;
        if has >= build.arch {
            return Ok(());
        }
        let fix = match has {
            ..50 => "No compiler of CUDA 12 or later builds for it, so use the CPU.".into(),
            ..75 if build.cuda >= 13000 => format!(
                "CUDA 13 cannot build for it. Build again with NVCC set to a compiler from CUDA 12.0 \
                 to {} and with ENGINE_CUDA_ARCH=sm_{has}, or use the CPU.",
                version_text(self.driver.min(12090))
            ),
            _ => format!("Build again with ENGINE_CUDA_ARCH=sm_{has}, or use the CPU."),
        };
        let name = &self.name;
        let needs = build.arch;
        let cause =
            format!("{name} is sm_{has}, and the kernels were built for sm_{needs} or later");
        Err(Error::no_gpu(cause, fix))
    }
}

impl fmt::Display for GpuInfo {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_emulator() {
            return write!(out, "the emulator, posing as sm_{}; not a GPU", self.arch);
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
