//! Starting the NVIDIA driver, and saying what its errors mean.
//!
//! cudarc looks each function up on its first call, and panics if libcuda lacks it. So functions
//! are looked for here, before the stage that needs them. A library that has only a few can then
//! still give its own error.

use std::fmt::Display;
use std::sync::Arc;

use cudarc::driver::{CudaContext, DriverError, sys};

use super::ptx::{Build, version_text};
use crate::error::{Error, Result};

const FOR_LISTING: &[&str] =
    &["cuDeviceGet", "cuDeviceGetAttribute", "cuDeviceGetName", "cuDeviceTotalMem_v2"];
const FOR_A_CONTEXT: &[&str] = &[
    "cuCtxGetCurrent",
    "cuCtxSetCurrent",
    "cuDevicePrimaryCtxRelease_v2",
    "cuDevicePrimaryCtxRetain",
];
const FOR_WORK: &[&str] = &[
    "cuCtxSynchronize",
    "cuEventCreate",
    "cuEventDestroy_v2",
    "cuEventElapsedTime",
    "cuEventRecord",
    "cuEventSynchronize",
    "cuFuncSetAttribute",
    "cuGraphDestroy",
    "cuGraphExecDestroy",
    "cuGraphInstantiateWithFlags",
    "cuGraphLaunch",
    "cuLaunchKernelEx",
    "cuMemcpyDtoDAsync_v2",
    "cuMemcpyDtoHAsync_v2",
    "cuMemcpyHtoDAsync_v2",
    "cuMemsetD8Async",
    "cuModuleGetFunction",
    "cuModuleLoadData",
    "cuModuleUnload",
    "cuStreamBeginCapture_v2",
    "cuStreamCreate",
    "cuStreamDestroy_v2",
    "cuStreamEndCapture",
    "cuStreamQuery",
    "cuStreamSynchronize",
];
const WITH_MEMORY_POOLS: &[&str] = &["cuMemAllocAsync", "cuMemFreeAsync"];
const WITHOUT_MEMORY_POOLS: &[&str] = &["cuMemAlloc_v2", "cuMemFree_v2"];

const NOT_THE_STUB: &str = "Take the stub's folder off LD_LIBRARY_PATH; in a container, give it the \
    host's driver, as `docker run --gpus all` does. Or use the CPU.";

/// Whether libcuda, which must be known to load, has this function.
fn has(function: &str) -> bool {
    // SAFETY: libcuda's initialisers are safe to run, and the symbol is not used.
    unsafe { sys::culib().get::<*const ()>(function.as_bytes()) }.is_ok()
}

fn require(functions: &[&str]) -> Result<()> {
    match functions.iter().find(|function| !has(function)) {
        None => Ok(()),
        Some(missing) => Err(Error::no_gpu(
            format!(
                "libcuda lacks the symbol {missing}, so it is a stub and not a whole NVIDIA driver"
            ),
            NOT_THE_STUB,
        )),
    }
}

/// The status by its number and, if the driver gives one, its name. A newer driver has statuses
/// that cudarc cannot name.
pub(super) fn describe(error: DriverError) -> String {
    let number = format!("error {}", error.0 as u32);
    match has("cuGetErrorName").then(|| error.error_name()) {
        Some(Ok(name)) => format!("{}, {number}", name.to_string_lossy()),
        _ => number,
    }
}

/// A bad address, a timeout, an assertion, a stack error, a bad instruction, or a trap.
pub(super) fn is_kernel_fault(error: &DriverError) -> bool {
    matches!(error.0 as u32, 700 | 702 | 710 | 714..=719)
}

/// The cause and the fix, for a status that is about the machine and not about our kernels.
fn explain(status: u32) -> Option<(&'static str, &'static str)> {
    Some(match status {
        34 => ("libcuda is the toolkit's stub, and not a driver", NOT_THE_STUB),
        46 => (
            "the GPU is busy: another process holds it in exclusive mode, or its use is prohibited",
            "`nvidia-smi -q -d COMPUTE,PIDS` shows the mode and the process. Wait for that, choose \
             another GPU, or use the CPU.",
        ),
        100 | 101 => (
            "the NVIDIA driver finds no GPU",
            "Check that nvidia-smi lists a GPU and that CUDA_VISIBLE_DEVICES does not hide it, or \
             use the CPU.",
        ),
        102 => (
            "this virtual GPU has no licence for CUDA",
            "`nvidia-smi -q` shows its licence. Get one, or use the CPU.",
        ),
        214 => (
            "the GPU's memory has an uncorrectable ECC error",
            "`nvidia-smi -q -d ECC` shows it. Choose another GPU, or use \
             the CPU.",
        ),
        221 | 223 => (
            "this GPU needs the driver's PTX compiler, which is missing or switched off",
            "Unset CUDA_DISABLE_PTX_JIT and install the driver's libnvidia-ptxjitcompiler, or build \
             again with ENGINE_CUDA_ARCH set to this GPU's, such as sm_120.",
        ),
        222 => (
            "the driver's PTX compiler is older than the nvcc that built the kernels",
            "Update the driver, or build again with NVCC set to an older compiler.",
        ),
        802 => (
            "the machine's NVLink fabric is not ready",
            "Start nvidia-fabricmanager, in the driver's version, or use the CPU.",
        ),
        803 => (
            "there is a version mismatch between libcuda and the NVIDIA kernel module",
            "After an update of the driver, reboot. In a container, take the image's own libcuda, \
             such as that of cuda-compat, off LD_LIBRARY_PATH. Or use the CPU.",
        ),
        804 => (
            "libcuda is a forward-compatibility library, which this GPU does not support",
            "Take cuda-compat off LD_LIBRARY_PATH and update the driver itself, or use the CPU.",
        ),
        805..=810 => (
            "the Multi-Process Service does not take this process",
            "Check nvidia-cuda-mps-control and CUDA_MPS_PIPE_DIRECTORY, or use the CPU.",
        ),
        _ => return None,
    })
}

fn explained(error: DriverError, doing: &dyn Display) -> Option<Error> {
    if error.0 == sys::CUresult::CUDA_ERROR_OUT_OF_MEMORY {
        return Some(Error::GpuMemory(format!("while {doing}")));
    }
    let (cause, fix) = explain(error.0 as u32)?;
    Some(Error::no_gpu(format!("{cause} ({})", describe(error)), fix))
}

/// For a call that came before any of our kernels, which therefore are not to blame.
pub(super) fn failed_to_start(doing: &str) -> impl FnOnce(DriverError) -> Error {
    move |error| {
        explained(error, &doing).unwrap_or_else(|| {
            Error::no_gpu(
                format!("the NVIDIA driver failed while {doing} ({})", describe(error)),
                "See whether nvidia-smi works, and what dmesg says. After a suspend, load the \
                 nvidia_uvm module again. Or use the CPU.",
            )
        })
    }
}

/// Names the step at which a driver call failed.
pub(super) fn failed(doing: impl Display) -> impl FnOnce(DriverError) -> Error {
    move |error| {
        explained(error, &doing).unwrap_or_else(|| {
            let fix = "`engine check` tests each kernel, and the CPU back end avoids the GPU.";
            Error::Failed(format!(
                "the CUDA driver failed while {doing} ({}). {fix}",
                describe(error)
            ))
        })
    }
}

pub(super) struct Started {
    /// The CUDA version that the driver serves: 13.0 is 13000.
    pub version: u32,
    /// There is at least one.
    pub gpus: usize,
}

/// Starts the driver. This must come before any other call of it, and may be repeated.
pub(super) fn start(build: &Build) -> Result<Started> {
    let version = version(build)?;
    require(&["cuInit"])?;
    cudarc::driver::result::init().map_err(failed_to_start("starting"))?;
    require(&["cuDeviceGetCount"])?;
    let gpus = CudaContext::device_count().and_then(|count| match count {
        ..=0 => Err(DriverError(sys::CUresult::CUDA_ERROR_NO_DEVICE)),
        _ => Ok(count.unsigned_abs() as usize),
    });
    let gpus = gpus.map_err(failed_to_start("counting the GPUs"))?;
    require(FOR_LISTING).map(|()| Started { version, gpus })
}

/// Whether the driver shows a GPU, whatever this build could do with it.
pub fn has_a_gpu() -> bool {
    // SAFETY: this loads the system's libcuda, whose initialisers are safe to run.
    let is_there = unsafe { sys::is_culib_present() };
    is_there
        && require(&["cuInit", "cuDeviceGetCount"]).is_ok()
        && CudaContext::device_count().is_ok_and(|count| count > 0)
}

fn version(build: &Build) -> Result<u32> {
    let needs = version_text(build.cuda);
    // SAFETY: this loads the system's libcuda, whose initialisers are safe to run.
    if !unsafe { sys::is_culib_present() } {
        return Err(Error::no_gpu(
            "no NVIDIA driver was found (libcuda does not load)",
            format!("Install a driver for CUDA {needs} or later, or use the CPU."),
        ));
    }
    require(&["cuDriverGetVersion"])?;
    let mut version = 0;
    // SAFETY: this function may precede cuInit, and the pointer is valid.
    let answered = unsafe { sys::cuDriverGetVersion(&raw mut version) }.result();
    answered.map_err(failed_to_start("giving its version"))?;
    let has = version_text(version.unsigned_abs());
    let or_rebuild = match version {
        ..=0 => return Err(Error::no_gpu("libcuda has no version, so it is a stub", NOT_THE_STUB)),
        _ if version.unsigned_abs() >= build.cuda => return Ok(version.unsigned_abs()),
        12000.. => format!(", or build again with NVCC set to a compiler from 12.0 to {has}"),
        _ => String::new(),
    };
    Err(Error::no_gpu(
        format!("the NVIDIA driver is too old: it serves CUDA {has}, and the kernels need {needs}"),
        format!("Update the driver{or_rebuild}."),
    ))
}

/// A GPU's primary context. After this, every function that the engine calls is there.
pub(super) fn context(ordinal: usize) -> Result<Arc<CudaContext>> {
    require(FOR_A_CONTEXT)?;
    let context = CudaContext::new(ordinal).map_err(failed_to_start("making a context"))?;
    require(FOR_WORK)?;
    require(if context.has_async_alloc() { WITH_MEMORY_POOLS } else { WITHOUT_MEMORY_POOLS })?;
    Ok(context)
}
