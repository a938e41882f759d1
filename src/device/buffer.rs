//! Typed, shared views of host or GPU memory.

use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytemuck::{Pod, Zeroable};
use cudarc::driver::CudaSlice;
use itertools::Itertools;

use super::simd::CacheLine;
use crate::error::{Error, Result, USE_LESS};

/// Tells the devices of a process apart, even two that are opened on the same hardware.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct DeviceId(u64);

impl DeviceId {
    pub(super) fn unused() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Ordering::Relaxed))
    }

    /// Another device's address would point at other memory, or be raced for by another thread.
    pub(super) fn must_own(self, owner: Self) -> Result<()> {
        let foreign =
            || Error::Failed("a buffer was given to a device that did not make it".into());
        (self == owner).then_some(()).ok_or_else(foreign)
    }
}

/// One zeroed allocation, or with no owner another library's memory.
pub(super) enum Storage {
    Host { start: *mut u8, _owner: Vec<CacheLine> },
    Cuda { address: u64, _owner: Option<CudaSlice<u8>> },
}

// SAFETY: the memory is owned, and reached only through `Device`, which stays on one thread, or
// through the unsafe accessors of `Buffer`, whose callers rule out races.
unsafe impl Send for Storage {}
// SAFETY: as for `Send`.
unsafe impl Sync for Storage {}

impl Storage {
    /// Host memory is aligned to a cache line, so that no vector load straddles two.
    pub(super) fn host(bytes: usize) -> Result<Self> {
        let count = bytes.div_ceil(size_of::<CacheLine>());
        let mut lines = Vec::<CacheLine>::new();
        lines.try_reserve_exact(count).map_err(|_| {
            Error::Failed(format!("cannot allocate {} MB. {USE_LESS}", bytes.div_ceil(1 << 20)))
        })?;
        advise_huge_pages(lines.as_mut_ptr().cast(), bytes);
        lines.resize(count, CacheLine::zeroed());
        Ok(Self::Host { start: lines.as_mut_ptr().cast(), _owner: lines })
    }
}

/// Asks Linux to back the whole huge pages within an allocation as such. A batch's rows lie all over
/// the inputs, and with small pages each would miss the TLB.
fn advise_huge_pages(start: *mut u8, bytes: usize) {
    const HUGE_PAGE: usize = 2 << 20;
    let skipped = start.addr().wrapping_neg() % HUGE_PAGE;
    let len = bytes.saturating_sub(skipped) / HUGE_PAGE * HUGE_PAGE;
    if len > 0 {
        #[cfg(target_os = "linux")]
        // SAFETY: this advice changes no memory. If it is refused, the pages stay small.
        let _ = unsafe {
            let first = start.wrapping_add(skipped).cast();
            rustix::mm::madvise(first, len, rustix::mm::Advice::LinuxHugepage)
        };
    }
}

/// A run of `T` on a device. Clones and views share the memory, and keep it alive.
#[derive(Clone)]
pub struct Buffer<T> {
    storage: Arc<Storage>,
    device: DeviceId,
    offset_bytes: usize,
    len: usize,
    element: PhantomData<fn() -> T>,
}

impl<T: Pod> Buffer<T> {
    pub(super) fn new(storage: Storage, device: DeviceId, len: usize) -> Self {
        Self { storage: Arc::new(storage), device, offset_bytes: 0, len, element: PhantomData }
    }

    pub(super) fn device(&self) -> DeviceId {
        self.device
    }

    pub fn len(&self) -> usize {
        self.len
    }

    /// The `len` elements from `start`.
    pub fn view(&self, start: usize, len: usize) -> Self {
        assert!(start + len <= self.len, "a view must lie within its buffer");
        Self { offset_bytes: self.offset_bytes + start * size_of::<T>(), len, ..self.clone() }
    }

    /// The same memory as elements of another type, for which it must be aligned.
    pub fn cast<U: Pod>(&self) -> Buffer<U> {
        assert!(self.offset_bytes.is_multiple_of(align_of::<U>()));
        let Self { storage, device, offset_bytes, len, .. } = self.clone();
        let len = len * size_of::<T>() / size_of::<U>();
        Buffer { storage, device, offset_bytes, len, element: PhantomData }
    }

    /// Whether the two share any memory.
    pub fn overlaps(&self, other: &Self) -> bool {
        let end = |view: &Self| view.offset_bytes + view.len * size_of::<T>();
        Arc::ptr_eq(&self.storage, &other.storage)
            && self.offset_bytes.max(other.offset_bytes) < end(self).min(end(other))
    }

    /// The address on its device, which the caller has compared with its own.
    pub(super) fn address(&self) -> u64 {
        match *self.storage {
            Storage::Cuda { address, .. } => address + self.offset_bytes as u64,
            Storage::Host { .. } => self.pointer().addr() as u64,
        }
    }

    /// The host address, for a CPU kernel.
    #[inline(always)]
    pub fn pointer(&self) -> *mut T {
        match *self.storage {
            Storage::Host { start, .. } => start.wrapping_add(self.offset_bytes).cast(),
            Storage::Cuda { .. } => unreachable!("a GPU buffer was given to a CPU kernel"),
        }
    }

    /// The `len` elements from `start`, on the host.
    ///
    /// # Safety
    /// Nothing writes to them while the slice lives.
    #[inline(always)]
    pub unsafe fn part(&self, start: usize, len: usize) -> &[T] {
        assert!(start + len <= self.len);
        // SAFETY: the range is in bounds and initialised; the caller rules out writers.
        unsafe { std::slice::from_raw_parts(self.pointer().add(start), len) }
    }

    /// The `len` elements from `start`, on the host, to write.
    ///
    /// # Safety
    /// Nothing else reads or writes them while the slice lives.
    #[inline(always)]
    #[expect(clippy::mut_from_ref, reason = "threads write disjoint parts of one buffer")]
    pub unsafe fn part_mut(&self, start: usize, len: usize) -> &mut [T] {
        assert!(start + len <= self.len);
        // SAFETY: the range is in bounds and initialised; the caller rules out other access.
        unsafe { std::slice::from_raw_parts_mut(self.pointer().add(start), len) }
    }

    /// # Safety
    /// As for [`Self::part`].
    #[inline(always)]
    pub unsafe fn all(&self) -> &[T] {
        // SAFETY: passed on to the caller.
        unsafe { self.part(0, self.len) }
    }

    /// # Safety
    /// As for [`Self::part_mut`].
    #[inline(always)]
    #[expect(clippy::mut_from_ref, reason = "see `part_mut`")]
    pub unsafe fn all_mut(&self) -> &mut [T] {
        // SAFETY: passed on to the caller.
        unsafe { self.part_mut(0, self.len) }
    }
}

/// Asserts that nothing which an op writes overlaps anything else that it writes or reads.
#[track_caller]
pub fn assert_disjoint(written: &[&Buffer<f32>], read: &[&Buffer<f32>]) {
    let mut pairs =
        written.iter().tuple_combinations().chain(written.iter().cartesian_product(read));
    assert!(!pairs.any(|(one, other)| one.overlaps(other)), "an op's buffers overlap");
}
