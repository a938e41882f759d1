//! The room for copies of a pass's operands, which only some variants need.

use std::fmt::Debug;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::runtime::prelude::*;

#[derive(Default)]
pub(super) struct Copies {
    /// Variants share any that is large enough. None is freed, since a graph may refer to it.
    rooms: Mutex<Vec<Buffer<u8>>>,
    are_kept: AtomicBool,
}

impl Copies {
    fn rooms(&self) -> MutexGuard<'_, Vec<Buffer<u8>>> {
        self.rooms.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn room(&self, device: &Device, bytes: usize) -> Result<Buffer<u8>> {
        let mut rooms = self.rooms();
        if let Some(room) = rooms.iter().find(|room| room.len() >= bytes) {
            return Ok(room.clone());
        }
        let room = device.zeros(bytes)?;
        rooms.push(room.clone());
        Ok(room)
    }

    /// Queues the kernel of this name and the launch's precision, unless the copies are kept.
    ///
    /// # Safety
    /// As for [`crate::device::Gpu::launch`].
    pub(super) unsafe fn make(
        &self,
        launch: &Launch<'_>,
        kernel: &str,
        grid: Grid,
        args: &Args<dyn Debug>,
    ) -> Result<()> {
        if self.are_kept.load(Relaxed) {
            return Ok(());
        }
        // SAFETY: passed on to the caller.
        unsafe { launch.gpu.launch(&format!("{kernel}_{}", launch.precision.name()), grid, args) }
    }

    /// Has later runs read the copies as they are now. It is false if there are none.
    pub(super) fn keep(&self) -> bool {
        self.are_kept.store(!self.rooms().is_empty(), Relaxed);
        self.are_kept.load(Relaxed)
    }
}
