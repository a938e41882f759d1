//! One CUDA device: finding it, memory, launches and graphs, all on one stream.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use bytemuck::Pod;
use cudarc::driver::sys::{self, CUdevice_attribute as Attribute, CUresult};
use cudarc::driver::{
    CudaContext, CudaFunction, CudaGraph, CudaStream, DevicePtr, DeviceRepr, DriverError,
    LaunchConfig, PushKernelArg, result,
};
use cudarc::nvrtc::Ptx;

use super::buffer::{Buffer, Storage};
use super::ptx::{self, Build, version_text};
use crate::error::{Error, Result, narrow};

/// More than any kernel's static shared memory that also takes dynamic shared memory.
const STATIC_SHARED_RESERVE: usize = 1 << 10;
const SHARED_WITHOUT_OPT_IN: usize = 48 << 10;

/// Names the step at which a driver call failed.
fn failed(doing: impl fmt::Display) -> impl FnOnce(DriverError) -> Error {
    move |error| match error.0 {
        CUresult::CUDA_ERROR_OUT_OF_MEMORY => Error::GpuMemory(format!("while {doing}")),
        code => Error::Failed(format!(
            "the CUDA driver failed while {doing}: {code:?}. `engine check --device cuda` tests \
             each kernel, and --device cpu avoids the GPU."
        )),
    }
}

/// A card's facts, which need no context.
pub struct Card {
    pub ordinal: usize,
    pub name: String,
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
        check_driver(built_kernels()?)?;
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
                .map(|ordinal| Self::query(ordinal).map_err(failed("listing the cards")))
                .collect(),
        }
    }

    fn query(ordinal: i32) -> std::result::Result<Self, DriverError> {
        let device = result::device::get(ordinal)?;
        // SAFETY: `device` has just come from the driver.
        let get = |which| unsafe { result::device::get_attribute(device, which) };
        let size = |which| get(which).map(|value| value.unsigned_abs() as usize);
        let major = get(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
        let minor = get(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
        Ok(Self {
            ordinal: ordinal.unsigned_abs() as usize,
            name: result::device::get_name(device)?,
            arch: (major * 10 + minor).unsigned_abs(),
            // SAFETY: as above.
            memory: unsafe { result::device::total_mem(device) }?,
            multiprocessors: size(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
            shared_limit: size(Attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?
                .saturating_sub(STATIC_SHARED_RESERVE),
        })
    }

    fn is_emulator(&self) -> bool {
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

fn built_kernels() -> Result<&'static Build> {
    ptx::build().ok_or_else(|| {
        Error::no_gpu(
            "this engine was built without nvcc, so it has no CUDA kernels",
            "Run scripts/install-nvcc in a clone, or set NVCC to a CUDA 12 or 13 compiler; then \
             build again.",
        )
    })
}

/// cudarc panics on a missing library or symbol, so both are ruled out before any other call.
fn check_driver(build: &Build) -> Result<()> {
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
        return Ok(());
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

/// A one-dimensional launch.
#[derive(Clone, Copy)]
pub struct Grid {
    pub blocks: usize,
    pub threads: u32,
    pub shared_bytes: usize,
}

impl Grid {
    pub fn blocks(blocks: usize, threads: u32) -> Self {
        Self { blocks, threads, shared_bytes: 0 }
    }

    /// One thread for each of `count` elements, in blocks of 256.
    pub fn covering(count: usize) -> Self {
        Self::blocks(count.div_ceil(256), 256)
    }
}

/// An open card, with the kernels loaded.
pub struct Gpu {
    card: Card,
    stream: Arc<CudaStream>,
    /// Each entry point, with the size of its argument.
    kernels: HashMap<&'static str, (CudaFunction, usize)>,
}

impl Gpu {
    pub(super) fn open(ordinal: usize) -> Result<Self> {
        let cards = Card::all()?;
        let count = cards.len();
        let card = cards.into_iter().nth(ordinal).ok_or_else(|| {
            let cause = format!("there is no cuda:{ordinal}; the last card is cuda:{}", count - 1);
            Error::no_gpu(cause, "`engine devices` lists them.")
        })?;
        card.check()?;
        let context = CudaContext::new(ordinal).map_err(failed("making a context"))?;
        // SAFETY: all work is on one stream, which orders it. The events would break capture.
        unsafe { context.disable_event_tracking() };
        let stream = context.new_stream().map_err(failed("making a stream"))?;
        let mut kernels = HashMap::new();
        for &text in built_kernels()?.modules {
            let module = context.load_module(Ptx::from_src(text));
            let module = module.map_err(failed("loading the kernels"))?;
            for (name, bytes) in ptx::entries(text) {
                let function = module.load_function(name);
                let function = function.map_err(failed(format_args!("loading {name}")))?;
                kernels.insert(name, (function, bytes));
            }
        }
        Ok(Self { card, stream, kernels })
    }

    pub fn card(&self) -> &Card {
        &self.card
    }

    pub(super) fn allocate(&self, bytes: usize) -> Result<Storage> {
        let megabytes = bytes.div_ceil(1 << 20);
        let slice = self.stream.alloc_zeros::<u8>(bytes);
        let slice = slice.map_err(failed(format_args!("allocating {megabytes} MB")))?;
        let address = slice.device_ptr(&self.stream).0;
        Ok(Storage::Cuda { address, _owner: slice })
    }

    pub(super) fn write<T: Pod>(&self, buffer: &Buffer<T>, values: &[T]) -> Result<()> {
        // SAFETY: `Device::write` has matched the lengths. `values` is pageable memory, which the
        // driver has staged by the time that it returns.
        unsafe { result::memcpy_htod_async(buffer.address(), values, self.stream.cu_stream()) }
            .map_err(failed("copying to the card"))
    }

    pub(super) fn read<T: Pod>(&self, buffer: &Buffer<T>) -> Result<Vec<T>> {
        let mut values = vec![T::zeroed(); buffer.len()];
        // SAFETY: the lengths match, and `values` is left alone until the stream has drained.
        unsafe {
            result::memcpy_dtoh_async(&mut values, buffer.address(), self.stream.cu_stream())
        }
        .map_err(failed("copying from the card"))?;
        self.synchronise()?;
        Ok(values)
    }

    pub(super) fn synchronise(&self) -> Result<()> {
        self.stream.synchronize().map_err(failed("running kernels"))
    }

    /// Queues a kernel. cudarc does not check arguments, so their size is held to the PTX here.
    ///
    /// # Safety
    /// `arguments` has the fields of the kernel's struct, its addresses are those of live buffers
    /// of the sizes that the kernel expects, and `grid` is one that the kernel is written for.
    pub unsafe fn launch<A: Pod>(&self, name: &str, grid: Grid, arguments: A) -> Result<()> {
        #[repr(transparent)]
        struct ByValue<A>(A);
        // SAFETY: a `Pod` is plain bytes with no padding.
        unsafe impl<A: Pod> DeviceRepr for ByValue<A> {}

        let size = size_of::<A>();
        let Some((function, _)) = self.kernels.get(name).filter(|kernel| kernel.1 == size) else {
            return Err(Error::Failed(format!(
                "the PTX has no kernel {name} that takes {size} bytes"
            )));
        };
        let config = LaunchConfig {
            grid_dim: (narrow(grid.blocks)?, 1, 1),
            block_dim: (grid.threads, 1, 1),
            shared_mem_bytes: narrow(grid.shared_bytes)?,
        };
        if grid.shared_bytes + STATIC_SHARED_RESERVE > SHARED_WITHOUT_OPT_IN {
            let most = sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
            let allowed =
                function.set_attribute(most, narrow(self.card.shared_limit)?.cast_signed());
            allowed.map_err(failed(format_args!("giving {name} its shared memory")))?;
        }
        // SAFETY: passed on to the caller.
        unsafe { self.stream.launch_builder(function).arg(&ByValue(arguments)).launch(config) }
            .map(drop)
            .map_err(failed(format_args!("launching {name}")))
    }

    /// Records the launches that `queue` makes, without running them. It must not allocate or copy.
    pub fn capture(&self, queue: impl FnOnce() -> Result<()>) -> Result<Graph> {
        let mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
        self.stream.begin_capture(mode).map_err(failed("starting a graph"))?;
        let queued = queue();
        // The capture ends even if a launch failed, or the stream would stay unusable.
        let graph = self.stream.end_capture(sys::CUgraphInstantiate_flags(0));
        queued?;
        let graph = graph.map_err(failed("building a graph"))?;
        graph.map(Graph).ok_or_else(|| Error::Failed("the CUDA driver captured no graph".into()))
    }
}

/// Launches that replay as one.
pub struct Graph(CudaGraph);

impl Graph {
    /// # Safety
    /// The buffers of the captured launches are still alive.
    pub unsafe fn launch(&self) -> Result<()> {
        self.0.launch().map_err(failed("launching a graph"))
    }
}
