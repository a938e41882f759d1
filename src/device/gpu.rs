//! One CUDA device: memory, launches and graphs, all on one stream.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use bytemuck::Pod;
use cudarc::driver::sys::{self, CUresult};
use cudarc::driver::{
    CudaContext, CudaFunction, CudaGraph, CudaStream, DevicePtr, DeviceRepr, DriverError,
    LaunchConfig, PushKernelArg, result,
};
use cudarc::nvrtc::Ptx;

use super::buffer::{Buffer, Storage};
use super::card::{Card, built_kernels};
use super::ptx;
use crate::error::{Error, Result, narrow};

/// More than any kernel's static shared memory that also takes dynamic shared memory.
pub(super) const STATIC_SHARED_RESERVE: usize = 1 << 10;
const SHARED_WITHOUT_OPT_IN: usize = 48 << 10;

/// Names the step at which a driver call failed.
pub(super) fn failed(doing: impl fmt::Display) -> impl FnOnce(DriverError) -> Error {
    move |error| match error.0 {
        CUresult::CUDA_ERROR_OUT_OF_MEMORY => Error::GpuMemory(format!("while {doing}")),
        code => Error::Failed(format!(
            "the CUDA driver failed while {doing}: {code:?}. `engine check --device cuda` tests \
             each kernel, and --device cpu avoids the GPU."
        )),
    }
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

/// Entry points by name, each with the size of its argument.
type Kernels = HashMap<String, (CudaFunction, Option<usize>)>;

/// An open card, with the kernels loaded.
pub struct Gpu {
    card: Card,
    stream: Arc<CudaStream>,
    kernels: Kernels,
    /// A user's own, which take the place of those of the same name while `use_custom` is set.
    custom: RefCell<Kernels>,
    use_custom: Cell<bool>,
    /// During a dry run, the names that would have been launched.
    dry_run: RefCell<Option<Vec<String>>>,
}

fn load(context: &Arc<CudaContext>, text: &str) -> std::result::Result<Kernels, DriverError> {
    let module = context.load_module(Ptx::from_src(text))?;
    ptx::entries(text)
        .map(|(name, bytes)| Ok((name.into(), (module.load_function(name)?, bytes))))
        .collect()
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
        for module in built_kernels()?.modules {
            let doing = format!("loading the kernels of {}.cu", module.name);
            kernels.extend(load(&context, module.ptx).map_err(failed(doing))?);
        }
        let (custom, use_custom, dry_run) = Default::default();
        Ok(Self { card, stream, kernels, custom, use_custom, dry_run })
    }

    /// Loads a user's PTX, which has no NUL byte. The error is the driver's.
    pub fn load_custom(&self, text: &str) -> std::result::Result<(), CUresult> {
        self.custom.replace(load(self.stream.context(), text).map_err(|error| error.0)?);
        Ok(())
    }

    /// The launches that `queue` makes take the user's kernels, where there are some.
    pub fn with_custom(&self, queue: impl FnOnce() -> Result<()>) -> Result<()> {
        self.use_custom.set(true);
        let outcome = queue();
        self.use_custom.set(false);
        outcome
    }

    /// The entry points that `queue` would launch. None of them runs.
    pub fn entries_of(&self, queue: impl FnOnce() -> Result<()>) -> Result<Vec<String>> {
        self.dry_run.replace(Some(Vec::new()));
        let (outcome, names) = (queue(), self.dry_run.take());
        outcome.map(|()| names.unwrap_or_default())
    }

    pub(super) fn time(&self, queue: impl FnOnce() -> Result<()>) -> Result<f64> {
        // With no flags, cudarc makes an event that cannot time.
        let mark = || self.stream.record_event(Some(sys::CUevent_flags::CU_EVENT_DEFAULT));
        let start = mark().map_err(failed("starting a timer"))?;
        queue()?;
        let milliseconds = mark().and_then(|end| start.elapsed_ms(&end));
        Ok(f64::from(milliseconds.map_err(failed("timing kernels"))?) / 1e3)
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

        if let Some(names) = self.dry_run.borrow_mut().as_mut() {
            names.push(name.into());
            return Ok(());
        }
        let (size, custom) = (size_of::<A>(), self.custom.borrow());
        let kernel = custom.get(name).filter(|_| self.use_custom.get()).or(self.kernels.get(name));
        let Some((function, _)) = kernel.filter(|kernel| kernel.1 == Some(size)) else {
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
