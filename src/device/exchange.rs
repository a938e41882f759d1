//! Memory that passes between a GPU of ours and another library on the same GPU.

use std::sync::Arc;

use bytemuck::Pod;
use cudarc::driver::{CudaContext, result, sys};

use super::buffer::{Buffer, Storage};
use super::driver::failed;
use super::gpu::Gpu;
use crate::error::Result;

/// A buffer whose writes have ended, so that any stream may read it.
pub struct Lent {
    buffer: Buffer<f32>,
    context: Arc<CudaContext>,
}

impl Lent {
    pub fn address(&self) -> u64 {
        self.buffer.address()
    }
}

impl Drop for Lent {
    /// The memory is freed in the order of our stream, and other streams may still be reading it.
    fn drop(&mut self) {
        let _ = self.context.synchronize();
    }
}

impl Gpu {
    /// Waits for the legacy default stream, and gives a view of another library's memory.
    ///
    /// # Safety
    /// The memory is on this GPU and outlives our work on it. That stream is behind all writes to it.
    pub unsafe fn borrow<T: Pod>(&self, address: u64, len: usize) -> Result<Buffer<T>> {
        const LEGACY: sys::CUstream = std::ptr::without_provenance_mut(1);
        // SAFETY: that stream is always there.
        let wait = |()| unsafe { result::stream::synchronize(LEGACY) };
        self.stream
            .context()
            .bind_to_thread()
            .and_then(wait)
            .map_err(failed("waiting for an array"))?;
        Ok(Buffer::new(Storage::Cuda { address, _owner: None }, self.id, len))
    }

    pub fn lend(&self, buffer: Buffer<f32>) -> Result<Lent> {
        self.id.must_own(buffer.device())?;
        self.synchronise().map(|()| Lent { buffer, context: self.stream.context().clone() })
    }
}
