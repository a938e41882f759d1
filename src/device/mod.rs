//! Where the work runs: buffers, CPU threads and vector dispatch, and the CUDA context.

mod buffer;
mod choice;
mod gpu;
mod pool;
pub mod ptx;
pub mod simd;

use std::marker::PhantomData;

use bytemuck::Pod;

pub use buffer::Buffer;
pub use choice::Choice;
pub use gpu::{Card, Gpu, Graph, Grid};
pub use pool::Pool;

use crate::error::Result;
use buffer::Storage;

/// The CPU or one GPU.
pub enum Backend {
    Cpu(Pool),
    Cuda(Gpu),
}

/// A back end, and the only safe way to the contents of its buffers.
///
/// It stays on one thread, and an op has returned before the next call starts. So no read or write
/// here can race with a kernel's threads.
pub struct Device {
    backend: Backend,
    one_thread: PhantomData<*const ()>,
}

impl Device {
    pub fn cpu(threads: usize) -> Result<Self> {
        Ok(Self { backend: Backend::Cpu(Pool::new(threads)?), one_thread: PhantomData })
    }

    pub fn cuda(ordinal: usize) -> Result<Self> {
        Ok(Self { backend: Backend::Cuda(Gpu::open(ordinal)?), one_thread: PhantomData })
    }

    pub fn backend(&self) -> &Backend {
        &self.backend
    }

    /// `cpu`, `cuda:N`, or `emulator` on the stand-in driver.
    pub fn label(&self) -> String {
        match &self.backend {
            Backend::Cpu(_) => "cpu".into(),
            Backend::Cuda(gpu) => gpu.card().label(),
        }
    }

    /// The hardware, in words.
    pub fn description(&self) -> String {
        match &self.backend {
            Backend::Cpu(pool) => describe_cpu(pool.threads()),
            Backend::Cuda(gpu) => gpu.card().to_string(),
        }
    }

    /// What decides the bits of a result, apart from the variants. Threads do not.
    pub fn arithmetic(&self) -> String {
        match &self.backend {
            Backend::Cpu(_) => "cpu".into(),
            Backend::Cuda(gpu) => {
                let (card, compiler) = (gpu.card(), ptx::build().map(|build| build.cuda));
                format!("{} sm_{} {compiler:?}", card.name, card.arch)
            }
        }
    }

    pub fn zeros<T: Pod>(&self, len: usize) -> Result<Buffer<T>> {
        // A length that overflows is refused as too large, like any other.
        let bytes = len.saturating_mul(size_of::<T>()).max(1);
        let storage = match &self.backend {
            Backend::Cpu(_) => Storage::host(bytes)?,
            Backend::Cuda(gpu) => gpu.allocate(bytes)?,
        };
        Ok(Buffer::new(storage, len))
    }

    pub fn upload<T: Pod>(&self, values: &[T]) -> Result<Buffer<T>> {
        let buffer = self.zeros(values.len())?;
        self.write(&buffer, values)?;
        Ok(buffer)
    }

    /// Replaces a buffer's contents, after the work that is already queued.
    pub fn write<T: Pod>(&self, buffer: &Buffer<T>, values: &[T]) -> Result<()> {
        assert_eq!(buffer.len(), values.len(), "a write must fill its buffer");
        match &self.backend {
            // SAFETY: no kernel is running (see `Device`), so nothing else refers to the buffer.
            Backend::Cpu(_) => unsafe { buffer.all_mut() }.copy_from_slice(values),
            Backend::Cuda(gpu) => gpu.write(buffer, values)?,
        }
        Ok(())
    }

    /// A buffer's contents, once the queued work has run.
    pub fn read<T: Pod>(&self, buffer: &Buffer<T>) -> Result<Vec<T>> {
        match &self.backend {
            // SAFETY: no kernel is running (see `Device`), so nothing writes to the buffer.
            Backend::Cpu(_) => Ok(unsafe { buffer.all() }.to_vec()),
            Backend::Cuda(gpu) => gpu.read(buffer),
        }
    }

    /// Waits for the queued work.
    pub fn finish(&self) -> Result<()> {
        match &self.backend {
            Backend::Cpu(_) => Ok(()),
            Backend::Cuda(gpu) => gpu.synchronise(),
        }
    }
}

/// The CPU back end on this machine, in words.
pub fn describe_cpu(threads: usize) -> String {
    let plural = if threads == 1 { "" } else { "s" };
    format!("{}, {threads} thread{plural}", simd::Isa::available()[0].name())
}
