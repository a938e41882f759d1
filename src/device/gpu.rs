//! One CUDA device: memory, launches and graphs, all on one stream.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::HashMap;
use std::fmt::Debug;
use std::ptr::{from_ref, null_mut};
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytemuck::Pod;
use cudarc::driver::sys;
use cudarc::driver::{CudaFunction, CudaGraph, CudaStream, DevicePtr, result};

use super::args::Args;
use super::buffer::{Buffer, DeviceId, Storage};
use super::driver::{self, failed};
use super::gpu_info::{GpuInfo, STATIC_SHARED_RESERVE};
use super::modules::{Entry, Modules};
use crate::error::{Error, Result, to_u32};

const SHARED_WITHOUT_OPT_IN: usize = 48 << 10;
/// The first driver whose graphs can hold an overlapped launch.
const DRIVER_FOR_OVERLAPS: u32 = 12030;

/// A one-dimensional launch.
#[derive(Clone, Copy)]
pub struct Grid {
    pub blocks: usize,
    pub threads: u32,
    /// The kernel also gets what it declares with `dynamic_shared<T>()`.
    pub shared_bytes: usize,
    /// The thread blocks of a cluster. Above 1 it needs sm_90.
    pub cluster: u32,
    /// Whether it may start before the launch ahead of it ends, which needs sm_90. The kernel then
    /// waits for that itself.
    pub overlaps: bool,
}

impl Grid {
    pub fn blocks(blocks: usize, threads: u32) -> Self {
        Self { blocks, threads, shared_bytes: 0, cluster: 1, overlaps: false }
    }

    /// One thread for each of `count` elements, in blocks of 256.
    pub fn covering(count: usize) -> Self {
        Self::blocks(count.div_ceil(256), 256)
    }

    fn attributes(&self) -> Vec<sys::CUlaunchAttribute> {
        use sys::CUlaunchAttributeID::*;
        let attribute = |id, words: [u32; 3]| {
            let mut pad = [0; 64];
            pad[..12].copy_from_slice(bytemuck::cast_slice(&words));
            sys::CUlaunchAttribute { id, pad: [0; 4], value: sys::CUlaunchAttributeValue { pad } }
        };
        let cluster = attribute(CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, [self.cluster, 1, 1]);
        let overlap = attribute(CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, [1, 0, 0]);
        itertools::chain((self.cluster > 1).then_some(cluster), self.overlaps.then_some(overlap))
            .collect()
    }
}

/// What follows a kernel's name in that of its companion, which states its launch.
pub const LAUNCH_SUFFIX: &str = "_launch";

/// An open GPU.
pub struct Gpu {
    pub(super) id: DeviceId,
    info: GpuInfo,
    pub(super) stream: Arc<CudaStream>,
    modules: Modules,
    /// While it is set, a user's own kernels take the place of those of the same name.
    use_custom: Cell<bool>,
    /// What the companions have answered, by the kernel and its argument.
    custom_grids: RefCell<HashMap<(String, String), Grid>>,
    /// During a dry run, the names that would have been launched.
    dry_run: RefCell<Option<Vec<String>>>,
    times_finished: Cell<u64>,
    /// While it is set, a wait that lasts longer fails, and so does every wait after that.
    patience: Cell<Option<Duration>>,
    hang: OnceCell<String>,
}

impl Gpu {
    pub(super) fn open(ordinal: usize, id: DeviceId) -> Result<Self> {
        let info = GpuInfo::find(ordinal)?;
        info.check()?;
        let context = driver::context(ordinal)?;
        // SAFETY: all work is on one stream, which orders it. The events would break capture.
        unsafe { context.disable_event_tracking() };
        let stream = context.new_stream().map_err(failed("making a stream"))?;
        let modules = Modules::new(context, info.arch)?;
        Ok(Self {
            id,
            info,
            stream,
            modules,
            use_custom: Cell::default(),
            custom_grids: RefCell::default(),
            dry_run: RefCell::default(),
            times_finished: Cell::default(),
            patience: Cell::default(),
            hang: OnceCell::new(),
        })
    }

    /// Loads a user's PTX, which has no NUL byte. The error names the driver's status.
    pub fn load_custom(&self, text: &str) -> std::result::Result<(), String> {
        self.modules.load_custom(text).map_err(driver::describe)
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
        let outcome = queue();
        let names = self.dry_run.take();
        outcome.map(|()| names.unwrap_or_default())
    }

    /// Loads the modules that `queue` needs, and runs none of its kernels.
    pub fn load_for(&self, queue: impl FnOnce() -> Result<()>) -> Result<()> {
        self.entries_of(queue)?
            .iter()
            .try_for_each(|name| self.modules.entry(name, false).map(drop))
    }

    pub(super) fn time(&self, queue: impl FnOnce() -> Result<()>) -> Result<f64> {
        // With no flags, cudarc makes an event that cannot time.
        let mark = || self.stream.record_event(Some(sys::CUevent_flags::CU_EVENT_DEFAULT));
        let start = mark().map_err(failed("starting a timer"))?;
        queue()?;
        let milliseconds = mark().and_then(|end| start.elapsed_ms(&end));
        Ok(f64::from(milliseconds.map_err(failed("timing kernels"))?) / 1e3)
    }

    /// Whether this build has a kernel of this name, which the GPU can run on this grid.
    pub fn can_launch(&self, entry: &str, grid: Grid) -> bool {
        let declared = self.modules.shared_bytes(entry);
        declared.is_some_and(|bytes| grid.shared_bytes + bytes <= self.info.shared_limit)
    }

    pub fn info(&self) -> &GpuInfo {
        &self.info
    }

    pub(super) fn allocate(&self, bytes: usize) -> Result<Storage> {
        let megabytes = bytes.div_ceil(1 << 20);
        let slice = self.stream.alloc_zeros::<u8>(bytes);
        let slice = slice.map_err(failed(format_args!("allocating {megabytes} MB")))?;
        let address = slice.device_ptr(&self.stream).0;
        Ok(Storage::Cuda { address, _owner: Some(slice) })
    }

    pub(super) fn write<T: Pod>(&self, buffer: &Buffer<T>, values: &[T]) -> Result<()> {
        // SAFETY: `Device::write` has matched the lengths, and `values` is borrowed until the
        // stream has drained. NVIDIA does not promise that pageable memory has been read any
        // sooner.
        unsafe { result::memcpy_htod_async(buffer.address(), values, self.stream.cu_stream()) }
            .map_err(failed("copying to the GPU"))?;
        self.synchronise()
    }

    pub(super) fn clear<T: Pod>(&self, buffer: &Buffer<T>) -> Result<()> {
        let bytes = buffer.len() * size_of::<T>();
        // SAFETY: these are the buffer's bytes, and freeing them would be ordered after this.
        unsafe { result::memset_d8_async(buffer.address(), 0, bytes, self.stream.cu_stream()) }
            .map_err(failed("clearing memory on the GPU"))
    }

    pub(super) fn copy<T: Pod>(&self, from: &Buffer<T>, to: &Buffer<T>) -> Result<()> {
        let bytes = from.len() * size_of::<T>();
        let stream = self.stream.cu_stream();
        // SAFETY: `Device::copy` has matched the lengths, and freeing would be ordered after this.
        unsafe { result::memcpy_dtod_async(to.address(), from.address(), bytes, stream) }
            .map_err(failed("copying within the GPU"))
    }

    pub(super) fn read<T: Pod>(&self, buffer: &Buffer<T>) -> Result<Vec<T>> {
        let mut values = vec![T::zeroed(); buffer.len()];
        let stream = self.stream.cu_stream();
        // SAFETY: the lengths match, and `values` is left alone until the stream has drained.
        unsafe { result::memcpy_dtoh_async(&mut values, buffer.address(), stream) }
            .map_err(failed("copying from the GPU"))?;
        self.synchronise()?;
        Ok(values)
    }

    pub(super) fn synchronise(&self) -> Result<()> {
        self.poll();
        if let Some(hang) = self.hang.get() {
            return Err(Error::Failed(format!("the GPU hangs: {hang}")));
        }
        self.stream.synchronize().map_err(failed("running kernels"))?;
        self.times_finished.update(|times| times + 1);
        Ok(())
    }

    /// A wait in the driver cannot be cancelled, so this one only asks.
    fn poll(&self) {
        let Some(patience) = self.patience.get() else { return };
        let started = Instant::now();
        // SAFETY: the stream is alive.
        let status = || unsafe { sys::cuStreamQuery(self.stream.cu_stream()) };
        while self.hang.get().is_none() && status() == sys::CUresult::CUDA_ERROR_NOT_READY {
            if started.elapsed() > patience {
                let _ = self.hang.set(format!("no end within {} s", patience.as_secs()));
                // Releasing any of these would wait for the kernel.
                std::mem::forget((self.stream.clone(), self.modules.functions()));
            }
        }
    }

    /// Within `work`, a kernel that keeps a wait going for longer than this counts as a fault.
    pub fn within<T>(&self, patience: Duration, work: impl FnOnce() -> T) -> T {
        self.patience.set(Some(patience));
        let outcome = work();
        self.patience.set(None);
        outcome
    }

    /// How often it has been waited for, with no fault.
    pub fn times_finished(&self) -> u64 {
        self.times_finished.get()
    }

    /// Waits, and says what happened if a kernel has faulted or hangs. Nothing can run after that.
    pub fn kernel_fault(&self) -> Option<String> {
        self.poll();
        self.hang.get().cloned().or_else(|| {
            self.stream.synchronize().err().filter(driver::is_kernel_fault).map(driver::describe)
        })
    }

    /// The launch that a user's kernel wants. One thread of its companion, if it has one, gets the
    /// kernel's argument and may change our `Launch`. That waits for the GPU, so the answer is kept:
    /// the dry run before a capture has always asked.
    fn custom_grid(&self, name: &str, ours: Grid, argument: &dyn Debug) -> Result<Grid> {
        let companion = format!("{name}{LAUNCH_SUFFIX}");
        let Some(Entry { function, .. }) = self.modules.entry(&companion, true)? else {
            return Ok(ours);
        };
        let key = (name.to_owned(), format!("{argument:?}"));
        if let Some(&known) = self.custom_grids.borrow().get(&key) {
            return Ok(known);
        }
        let words = [to_u32(ours.blocks)?, ours.threads, to_u32(ours.shared_bytes)?];
        let running = || failed(format!("running {companion}"));
        let launch = self.stream.clone_htod(&words).map_err(running())?;
        let address = launch.device_ptr(&self.stream).0;
        let values = [from_ref(argument).cast(), &raw const address];
        // SAFETY: the user's file was checked for these two parameters, and the first is the
        // kernel's own.
        unsafe { self.queue(&companion, &function, Grid::blocks(1, 1), &values) }?;
        let answer = self.stream.clone_dtoh(&launch).map_err(running())?;
        self.stream.synchronize().map_err(running())?;
        let (blocks, threads, shared_bytes) = (answer[0] as usize, answer[1], answer[2] as usize);
        if blocks == 0 || !(1..=1024).contains(&threads) || shared_bytes > self.info.shared_limit {
            return Err(Error::Failed(format!(
                "{companion} asks for {blocks} blocks of {threads} threads with {shared_bytes} bytes \
                 of shared memory. Ask for at least one block, of 1 to 1024 threads and at most {} bytes.",
                self.info.shared_limit
            )));
        }
        let grid = Grid { blocks, threads, shared_bytes, ..ours };
        self.custom_grids.borrow_mut().insert(key, grid);
        Ok(grid)
    }

    /// Queues a kernel. Nothing ties its name to a struct, so the struct's size is held to the PTX.
    ///
    /// # Safety
    /// `args` is the kernel's struct, its buffers are alive and of the sizes that the kernel
    /// expects, and `grid` is one that the kernel is written for.
    pub unsafe fn launch(&self, name: &str, mut grid: Grid, args: &Args<dyn Debug>) -> Result<()> {
        args.checks.pass(self.id)?;
        let argument = &args.value;
        let declared = self.modules.shared_bytes(name).unwrap_or(0);
        if self.use_custom.get() {
            let custom = self.modules.entry(name, true)?.map_or(0, |entry| entry.shared_bytes);
            grid.shared_bytes += declared.max(custom);
            grid = self.custom_grid(name, grid, argument)?;
        } else {
            grid.shared_bytes += declared;
        }
        if let Some(names) = self.dry_run.borrow_mut().as_mut() {
            names.push(name.into());
            return Ok(());
        }
        let size = size_of_val(argument);
        let entry = self.modules.entry(name, self.use_custom.get())?;
        let missing =
            || Error::Failed(format!("the PTX has no kernel {name} that takes {size} bytes"));
        let function =
            entry.filter(|entry| entry.argument_size == Some(size)).ok_or_else(missing)?.function;
        if grid.shared_bytes + STATIC_SHARED_RESERVE > SHARED_WITHOUT_OPT_IN {
            let most = sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
            let allowed =
                function.set_attribute(most, to_u32(self.info.shared_limit)?.cast_signed());
            allowed.map_err(failed(format_args!("giving {name} its shared memory")))?;
        }
        // SAFETY: passed on to the caller.
        unsafe { self.queue(name, &function, grid, &[from_ref(argument).cast()]) }
    }

    /// # Safety
    /// As for [`Self::launch`], with a pointer to the value of each of the kernel's parameters.
    unsafe fn queue(
        &self,
        name: &str,
        function: &CudaFunction,
        grid: Grid,
        values: &[*const u64],
    ) -> Result<()> {
        let overlaps = grid.overlaps && self.info.driver >= DRIVER_FOR_OVERLAPS;
        let mut attributes = Grid { overlaps, ..grid }.attributes();
        let config = sys::CUlaunchConfig {
            gridDimX: to_u32(grid.blocks)?,
            gridDimY: 1,
            gridDimZ: 1,
            blockDimX: grid.threads,
            blockDimY: 1,
            blockDimZ: 1,
            sharedMemBytes: to_u32(grid.shared_bytes)?,
            hStream: self.stream.cu_stream(),
            attrs: attributes.as_mut_ptr(),
            numAttrs: to_u32(attributes.len())?,
        };
        let values = values.as_ptr().cast_mut().cast();
        let launch = |()| {
            // SAFETY: the configuration and the values outlive the call, which only reads them. The
            // rest is passed on to the caller.
            unsafe { sys::cuLaunchKernelEx(&config, function.cu_function(), values, null_mut()) }
                .result()
        };
        let bound = self.stream.context().bind_to_thread();
        bound.and_then(launch).map_err(failed(format_args!("launching {name}")))
    }

    /// Records the launches that `queue` makes, without running them. It must not allocate or copy.
    pub fn capture(&self, queue: impl Fn() -> Result<()>) -> Result<Graph> {
        // Loading a module may synchronise, which a capture does not allow.
        self.load_for(&queue)?;
        let mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
        self.stream.begin_capture(mode).map_err(failed("starting a graph"))?;
        let queued = queue();
        // The capture ends even if a launch failed, or the stream would stay unusable.
        let graph = self.stream.end_capture(sys::CUgraphInstantiate_flags(0));
        queued?;
        let graph = graph.map_err(failed("building a graph"))?;
        graph.map(Graph).ok_or_else(|| Error::Failed("the CUDA driver captured no graph".into()))
    }

    /// Captures `queue`, which owns or borrows its buffers, and returns a function that replays it.
    pub fn replayable<Q: Fn() -> Result<()>>(
        &self,
        queue: Q,
    ) -> Result<impl Fn() -> Result<()> + use<Q>> {
        let graph = self.capture(&queue)?;
        Ok(move || {
            let _buffers = &queue;
            // SAFETY: the buffers live as long as `queue` does.
            unsafe { graph.launch() }
        })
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
