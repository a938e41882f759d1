//! Vector code, written once and compiled for each instruction set. The choice is made at run time.
//!
//! Whatever a [`Kernel`] calls with vectors must be `#[inline(always)]`, and so no closure: code
//! that is not inlined is compiled without the instruction set, and runs many times slower.

use std::ops::Range;
use std::sync::atomic::AtomicBool;

pub use pulp::Simd;

pub use super::floats::{Floats, Mask};
use super::pool::Pool;

/// An instruction set that this processor has.
#[derive(Clone, Copy)]
pub enum Isa {
    #[cfg(target_arch = "x86_64")]
    Avx512(pulp::x86::V4),
    #[cfg(target_arch = "x86_64")]
    Avx2(pulp::x86::V3),
    #[cfg(target_arch = "aarch64")]
    Neon(pulp::aarch64::Neon),
    Scalar,
    /// The shapes of AVX-512 and NEON in plain Rust, so that any machine tests their indexing.
    #[cfg(test)]
    Lanes16,
    #[cfg(test)]
    Lanes4,
}

impl Isa {
    /// Lists this processor's sets, the fastest first.
    pub fn available() -> Vec<Self> {
        let mut all = Vec::new();
        #[cfg(target_arch = "x86_64")]
        {
            all.extend(pulp::x86::V4::try_new().map(Self::Avx512));
            all.extend(pulp::x86::V3::try_new().map(Self::Avx2));
        }
        #[cfg(target_arch = "aarch64")]
        all.extend(pulp::aarch64::Neon::try_new().map(Self::Neon));
        all.push(Self::Scalar);
        #[cfg(test)]
        all.extend([Self::Lanes16, Self::Lanes4]);
        all
    }

    pub fn name(self) -> &'static str {
        self.facts().0
    }

    pub fn lanes(self) -> usize {
        self.facts().1
    }

    /// The set with vectors half as wide, if there is one.
    pub fn halved(self) -> Option<Self> {
        match self {
            #[cfg(target_arch = "x86_64")]
            Self::Avx512(simd) => Some(Self::Avx2(*simd)),
            _ => None,
        }
    }

    /// Runs some code that is compiled for this set.
    pub fn dispatch(self, call: impl pulp::WithSimd<Output = ()>) {
        match self {
            #[cfg(target_arch = "x86_64")]
            Self::Avx512(simd) => Simd::vectorize(simd, call),
            #[cfg(target_arch = "x86_64")]
            Self::Avx2(simd) => Simd::vectorize(simd, call),
            #[cfg(target_arch = "aarch64")]
            Self::Neon(simd) => Simd::vectorize(simd, call),
            Self::Scalar => Simd::vectorize(pulp::Scalar, call),
            #[cfg(test)]
            Self::Lanes16 => Simd::vectorize(pulp::Scalar512b, call),
            #[cfg(test)]
            Self::Lanes4 => Simd::vectorize(pulp::Scalar128b, call),
        }
    }

    /// Runs some of a kernel's tasks on this thread.
    ///
    /// # Safety
    /// As for [`Kernel::run`].
    pub unsafe fn run<K: Kernel>(self, kernel: &K, tasks: Range<usize>) {
        struct Call<'a, K>(&'a K, Range<usize>);
        impl<K: Kernel> pulp::WithSimd for Call<'_, K> {
            type Output = ();
            #[inline(always)]
            fn with_simd<S: Simd>(self, simd: S) {
                // SAFETY: passed on to the caller of `run`.
                unsafe { self.0.run(simd, self.1) }
            }
        }
        self.dispatch(Call(kernel, tasks));
    }

    fn facts(self) -> (&'static str, usize) {
        match self {
            #[cfg(target_arch = "x86_64")]
            Self::Avx512(_) => ("avx512", 16),
            #[cfg(target_arch = "x86_64")]
            Self::Avx2(_) => ("avx2", 8),
            #[cfg(target_arch = "aarch64")]
            Self::Neon(_) => ("neon", 4),
            Self::Scalar => ("scalar", 1),
            #[cfg(test)]
            Self::Lanes16 => ("lanes16", 16),
            #[cfg(test)]
            Self::Lanes4 => ("lanes4", 4),
        }
    }
}

/// Whether the set has 32 vector registers and not 16. Of ours, those of 4 and 16 lanes do.
pub const fn has_32_registers<S: Simd>() -> bool {
    S::F32_LANES == 4 || S::F32_LANES == 16
}

/// Work that is cut into independent tasks.
pub trait Kernel: Sync {
    /// # Safety
    /// While this runs, nothing touches the kernel's buffers but calls for other tasks.
    unsafe fn run<S: Simd>(&self, simd: S, tasks: Range<usize>);
}

/// A kernel that keeps nothing from one task to the next.
pub trait TaskKernel: Sync {
    /// # Safety
    /// As for [`Kernel::run`].
    unsafe fn task<S: Simd>(&self, simd: S, task: usize);
}

impl<K: TaskKernel> Kernel for K {
    #[inline(always)]
    unsafe fn run<S: Simd>(&self, simd: S, tasks: Range<usize>) {
        for task in tasks {
            // SAFETY: passed on to the caller.
            unsafe { self.task(simd, task) };
        }
    }
}

/// The threads and the instruction set for one op.
#[derive(Clone, Copy)]
pub struct Cpu<'a> {
    pub pool: &'a Pool,
    pub isa: Isa,
    /// Once this is set, the op's results will be thrown away, so a long one may return early.
    pub interrupt: &'a AtomicBool,
}

impl Cpu<'_> {
    /// Runs tasks `0..tasks`, each of about `task_work` multiply-adds.
    pub fn launch<K: Kernel>(self, kernel: &K, tasks: usize, task_work: usize) {
        let isa = self.isa;
        // SAFETY: the pool hands out disjoint ranges. Its owner, the only thread that can start
        // other work, is inside `split` until all have returned.
        self.pool.split(tasks, task_work, |range| unsafe { isa.run(kernel, range) });
    }
}

/// Runs `work`, which must be `#[inline(always)]`, for [`outlined`].
#[inline(never)]
pub fn call_outlined<S: Simd>(simd: S, work: impl FnOnce()) {
    simd.vectorize(work);
}

/// Runs some code as a function of its own, with the instruction set. Inlining many copies of a
/// loop into one kernel takes the compiler minutes.
macro_rules! outlined {
    ($simd:expr, $work:expr) => {
        $crate::device::simd::call_outlined(
            $simd,
            #[inline(always)]
            || $work,
        )
    };
}
pub(crate) use outlined;

/// Bit `i` is flag `i`, which is 0 or 1.
#[inline(always)]
pub fn pack_flags(flags: &[u8; 64]) -> u64 {
    let mut bits = 0;
    #[cfg(target_arch = "x86_64")]
    for (part, &sixteen) in flags.as_chunks::<16>().0.iter().enumerate() {
        use std::arch::x86_64::{_mm_movemask_epi8, _mm_slli_epi16};
        // SAFETY: SSE2 is part of x86-64.
        let mask = unsafe { _mm_movemask_epi8(_mm_slli_epi16::<7>(pulp::cast(sixteen))) };
        bits |= u64::from(mask.cast_unsigned()) << (16 * part);
    }
    #[cfg(not(target_arch = "x86_64"))]
    for (byte, &eight) in flags.as_chunks::<8>().0.iter().enumerate() {
        // The product gathers the low bit of each byte in its top byte.
        bits |= (u64::from_le_bytes(eight).wrapping_mul(0x0102_0408_1020_4080) >> 56) << (8 * byte);
    }
    bits
}

/// Swaps the rows and the columns of 4 x 4 words.
#[inline(always)]
pub fn transposed(rows: [[u32; 4]; 4]) -> [[u32; 4]; 4] {
    #[cfg(target_arch = "x86_64")]
    {
        let [mut a, mut b, mut c, mut d] = pulp::cast::<_, [std::arch::x86_64::__m128; 4]>(rows);
        // SAFETY: SSE is part of x86-64.
        unsafe { std::arch::x86_64::_MM_TRANSPOSE4_PS(&mut a, &mut b, &mut c, &mut d) };
        pulp::cast([a, b, c, d])
    }
    #[cfg(not(target_arch = "x86_64"))]
    std::array::from_fn(|column| rows.map(|row| row[column]))
}

/// The places of the bits that are set, rising.
#[inline(always)]
pub fn ones(mut bits: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lowest = (bits != 0).then_some(bits.trailing_zeros() as usize);
        bits &= bits.wrapping_sub(1);
        lowest
    })
}

/// Lists the places of the set bits of masks, with a few of them in each. It always writes four
/// places and keeps those that are real, which is cheaper than a branch that cannot be predicted.
pub struct Places {
    places: Vec<u32>,
    len: usize,
}

impl Places {
    /// It has room for this many bits.
    pub fn new(bits: usize) -> Self {
        Self { places: vec![0; bits + 4], len: 0 }
    }

    /// Appends the places of a mask's bits, counted from `first`.
    #[inline(always)]
    pub fn push(&mut self, first: usize, mut bits: u64) {
        let mut at = self.len;
        self.len += bits.count_ones() as usize;
        loop {
            for place in &mut self.places[at..at + 4] {
                *place = (first as u32).wrapping_add(bits.trailing_zeros());
                bits &= bits.wrapping_sub(1);
            }
            at += 4;
            if bits == 0 {
                break;
            }
        }
    }

    /// The places so far. The list then starts afresh.
    #[inline(always)]
    pub fn take(&mut self) -> &[u32] {
        &self.places[..std::mem::take(&mut self.len)]
    }
}

/// Asks for the cache line at an address, which need not be valid.
#[inline(always)]
pub fn prefetch<T>(at: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch cannot fault, and SSE is part of x86-64.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(at.cast());
    }
    let _ = at;
}

#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C, align(64))]
pub(super) struct CacheLine([f32; 16]);

/// Vectors that start on a cache line. A `Vec` of them is aligned only as a float is, and a store
/// that straddles two lines costs several times as much.
#[derive(Clone)]
pub struct Aligned<S: Simd> {
    lines: Vec<CacheLine>,
    len: usize,
    vectors: std::marker::PhantomData<S>,
}

impl<S: Simd> Aligned<S> {
    pub fn zeros(len: usize) -> Self {
        let lines = vec![CacheLine([0.0; 16]); (len * S::F32_LANES).div_ceil(16)];
        Self { lines, len, vectors: std::marker::PhantomData }
    }
}

impl<S: Simd> std::ops::Deref for Aligned<S> {
    type Target = [S::f32s];
    #[inline(always)]
    fn deref(&self) -> &[S::f32s] {
        &bytemuck::cast_slice(&self.lines)[..self.len]
    }
}

impl<S: Simd> std::ops::DerefMut for Aligned<S> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [S::f32s] {
        &mut bytemuck::cast_slice_mut(&mut self.lines)[..self.len]
    }
}
