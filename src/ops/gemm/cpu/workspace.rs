//! Memory that a thread keeps from op to op, so that it stays in that core's cache and the layers
//! of a deep net do not each hold their own.

use std::cell::Cell;

use crate::runtime::TILE;

thread_local!(static KEPT: Cell<Vec<f32>> = const { Cell::new(Vec::new()) });

/// This thread's memory, until it is dropped.
pub struct Workspace(Vec<f32>);

impl Workspace {
    pub fn take() -> Self {
        Self(KEPT.take())
    }

    /// Starts on a cache line, and holds whatever was left there. It allocates only to grow.
    #[inline(always)]
    pub fn floats(&mut self, len: usize) -> &mut [f32] {
        if self.0.len() < len + TILE {
            self.0 = vec![0.0; len + TILE];
        }
        let start = self.0.as_ptr().addr().wrapping_neg() / size_of::<f32>() % TILE;
        &mut self.0[start..start + len]
    }
}

impl Drop for Workspace {
    fn drop(&mut self) {
        KEPT.set(std::mem::take(&mut self.0));
    }
}
