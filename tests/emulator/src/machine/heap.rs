//! Global memory.

use std::alloc::{Layout, alloc, dealloc};
use std::ptr::NonNull;

use super::address::{MOST_ALLOCATIONS, allocation_at, of_allocation};

/// Blocks on several threads read and write it through raw pointers, as they do on a card.
pub struct Allocation {
    pub start: NonNull<u8>,
    pub bytes: usize,
}

// SAFETY: it owns its memory, and never makes a reference to it.
unsafe impl Send for Allocation {}
// SAFETY: as above.
unsafe impl Sync for Allocation {}

fn layout(bytes: usize) -> Option<Layout> {
    Layout::from_size_align(bytes.max(1), 16).ok()
}

impl Drop for Allocation {
    fn drop(&mut self) {
        // SAFETY: `Heap::allocate` got the memory with this layout.
        unsafe { dealloc(self.start.as_ptr(), layout(self.bytes).expect("it was allocated")) }
    }
}

/// The allocations by their number. Numbers are used again only when all have been used once, so
/// that a use after a free is caught. Number 0 is the null pointer's.
#[derive(Default)]
pub struct Heap(Vec<Option<Allocation>>);

impl Heap {
    /// Fresh memory has all bits set, which is NaN in every float format.
    pub fn allocate(&mut self, bytes: usize) -> Option<u64> {
        let number = match self.0.len() {
            MOST_ALLOCATIONS => (1..MOST_ALLOCATIONS).find(|&number| self.0[number].is_none())?,
            used => used.max(1),
        };
        // SAFETY: the layout's size is not zero.
        let start = NonNull::new(unsafe { alloc(layout(bytes)?) })?;
        // SAFETY: that many bytes have just been allocated.
        unsafe { start.write_bytes(0xff, bytes) };
        self.0.resize_with(self.0.len().max(number + 1), || None);
        self.0[number] = Some(Allocation { start, bytes });
        Some(of_allocation(number))
    }

    pub fn free(&mut self, address: u64) {
        self.0[allocation_at(address)] = None;
    }

    /// The allocation in whose window an address lies, and the address at which it starts.
    #[inline(always)]
    pub fn around(&self, address: u64) -> Option<(&Allocation, u64)> {
        let number = allocation_at(address);
        Some((self.0.get(number)?.as_ref()?, of_allocation(number)))
    }

    /// The memory of a range, if one allocation holds all of it.
    pub fn range(&self, address: u64, bytes: usize) -> Option<*mut u8> {
        let (allocation, start) = self.around(address)?;
        let offset = usize::try_from(address.checked_sub(start)?).ok()?;
        (offset.checked_add(bytes)? <= allocation.bytes)
            .then(|| allocation.start.as_ptr().wrapping_add(offset))
    }
}
