//! Vector code, written once and compiled for each instruction set. The choice is made at run time.
//!
//! Whatever a [`Kernel`] calls with vectors must be `#[inline(always)]`, and so no closure: code
//! that is not inlined is compiled without the instruction set, and runs many times slower.

use std::ops::{Add, Div, Mul, Neg, Range, Sub};
use std::sync::atomic::AtomicBool;

pub use pulp::Simd;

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
struct CacheLine([f32; 16]);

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

/// A vector of `f32`, with operators.
#[derive(Clone, Copy)]
pub struct Floats<S: Simd>(S, pub S::f32s);

/// The outcome of a comparison in each lane. NaN compares false.
#[derive(Clone, Copy)]
pub struct Mask<S: Simd>(S, S::m32s);

impl<S: Simd> Mask<S> {
    #[inline(always)]
    pub fn select(self, yes: Floats<S>, no: Floats<S>) -> Floats<S> {
        Floats(self.0, self.0.select_f32s(self.1, yes.1, no.1))
    }

    /// The value, with zeros where the comparison holds. It is cheaper than [`Self::select`].
    #[inline(always)]
    pub fn zero(self, value: Floats<S>) -> Floats<S> {
        let simd = self.0;
        // Only AVX-512 has masks that are not as wide as the lanes, and its select costs nothing.
        if const { size_of::<S::m32s>() != size_of::<S::f32s>() || S::F32_LANES == 1 } {
            return self.select(value.like(0.0), value);
        }
        // SAFETY: the sizes match, and each lane of such a mask is all ones or all zeros.
        let mask: S::u32s = unsafe { std::mem::transmute_copy(&self.1) };
        let kept = simd.and_u32s(simd.not_u32s(mask), simd.transmute_u32s_f32s(value.1));
        Floats(simd, simd.transmute_f32s_u32s(kept))
    }
}

macro_rules! operators {
    ($($Trait:ident $method:ident $pulp:ident),*) => {$(
        impl<S: Simd> $Trait for Floats<S> {
            type Output = Self;
            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                Self(self.0, self.0.$pulp(self.1, other.1))
            }
        }
        impl<S: Simd> $Trait<f32> for Floats<S> {
            type Output = Self;
            #[inline(always)]
            fn $method(self, other: f32) -> Self {
                self.$method(self.like(other))
            }
        }
    )*};
}
operators!(Add add add_f32s, Sub sub sub_f32s, Mul mul mul_f32s, Div div div_f32s);

impl<S: Simd> Neg for Floats<S> {
    type Output = Self;
    #[inline(always)]
    fn neg(self) -> Self {
        Self(self.0, self.0.neg_f32s(self.1))
    }
}

impl<S: Simd> Floats<S> {
    #[inline(always)]
    pub fn new(simd: S, lanes: S::f32s) -> Self {
        Self(simd, lanes)
    }

    #[inline(always)]
    pub fn splat(simd: S, value: f32) -> Self {
        Self(simd, simd.splat_f32s(value))
    }

    #[inline(always)]
    pub fn zero(simd: S) -> Self {
        Self::splat(simd, 0.0)
    }

    /// The byte of each word that starts at bit `shift`. Put in the mantissa of 2^23, it needs no
    /// conversion.
    #[inline(always)]
    pub fn from_byte(simd: S, words: S::u32s, shift: u32) -> Self {
        const TWO_TO_23: f32 = 8_388_608.0;
        let shifted = simd.wrapping_dyn_shr_u32s(words, simd.splat_u32s(shift));
        let byte = simd.and_u32s(shifted, simd.splat_u32s(0xff));
        let bits = simd.or_u32s(byte, simd.splat_u32s(TWO_TO_23.to_bits()));
        Self(simd, simd.transmute_f32s_u32s(bits)) - TWO_TO_23
    }

    /// These lanes, in a vector like this one.
    #[inline(always)]
    pub fn with(self, lanes: S::f32s) -> Self {
        Self(self.0, lanes)
    }

    /// `value` in every lane of a vector like this one.
    #[inline(always)]
    pub fn like(self, value: f32) -> Self {
        Self::splat(self.0, value)
    }

    /// The vector at `values[at..]`.
    #[inline(always)]
    pub fn load(simd: S, values: &[f32], at: usize) -> Self {
        // SAFETY: the slice is one vector long.
        unsafe { Self::read(simd, values[at..at + S::F32_LANES].as_ptr()) }
    }

    #[inline(always)]
    pub fn store(self, values: &mut [f32], at: usize) {
        // SAFETY: the slice is one vector long.
        unsafe { self.write(values[at..at + S::F32_LANES].as_mut_ptr()) }
    }

    /// Stores as many lanes as `values` has room for.
    #[inline(always)]
    pub fn store_up_to(self, values: &mut [f32]) {
        if values.len() >= S::F32_LANES {
            self.store(values, 0);
        } else {
            self.0.partial_store_f32s(values, self.1);
        }
    }

    /// # Safety
    /// One vector's worth of floats can be read at `at`.
    #[inline(always)]
    pub unsafe fn read(simd: S, at: *const f32) -> Self {
        // SAFETY: passed on to the caller.
        Self(simd, unsafe { at.cast::<S::f32s>().read_unaligned() })
    }

    /// # Safety
    /// One vector's worth of floats can be written at `at`.
    #[inline(always)]
    pub unsafe fn write(self, at: *mut f32) {
        // SAFETY: passed on to the caller.
        unsafe { at.cast::<S::f32s>().write_unaligned(self.1) }
    }

    /// `self * factor + addend`, fused where the processor can.
    #[inline(always)]
    pub fn mul_add(self, factor: Self, addend: Self) -> Self {
        Self(self.0, self.0.mul_add_e_f32s(self.1, factor.1, addend.1))
    }

    #[inline(always)]
    pub fn above(self, other: Self) -> Mask<S> {
        Mask(self.0, self.0.greater_than_f32s(self.1, other.1))
    }

    #[inline(always)]
    pub fn equals(self, other: Self) -> Mask<S> {
        Mask(self.0, self.0.equal_f32s(self.1, other.1))
    }

    /// `max(self, floor)`, but NaN stays NaN.
    #[inline(always)]
    pub fn at_least(self, floor: f32) -> Self {
        self.like(floor).above(self).select(self.like(floor), self)
    }

    #[inline(always)]
    pub fn abs(self) -> Self {
        Self(self.0, self.0.abs_f32s(self.1))
    }

    #[inline(always)]
    pub fn sqrt(self) -> Self {
        Self(self.0, self.0.sqrt_f32s(self.1))
    }

    /// The sum of the lanes.
    #[inline(always)]
    pub fn sum(self) -> f32 {
        self.0.reduce_sum_f32s(self.1)
    }

    /// `exp(-|self|)`. It stops falling at `exp(-60)`, so that products stay clear of subnormals.
    #[inline(always)]
    pub fn decay(self) -> Self {
        // Adding 1.5 * 2^23 rounds to an integer n, left in the low bits; 127 biases the exponent.
        const ROUND: f32 = 12_582_912.0 + 127.0;
        let simd = self.0;
        let x = (-self.abs()).at_least(-60.0);
        let rounded = x.mul_add(self.like(std::f32::consts::LOG2_E), self.like(ROUND));
        let n = rounded - ROUND;
        // ln 2 in two parts, of which the first times n is exact.
        let r = n.mul_add(self.like(2.121_944_4e-4), n.mul_add(self.like(-355.0 / 512.0), x));
        let mut series = self.like(1.0 / 5040.0);
        for factorial in [720.0, 120.0, 24.0, 6.0, 2.0, 1.0, 1.0] {
            series = series.mul_add(r, self.like(1.0 / factorial));
        }
        let bits = simd.transmute_u32s_f32s(rounded.1);
        let power = simd.wrapping_dyn_shl_u32s(bits, simd.splat_u32s(23));
        series * Self(simd, simd.transmute_f32s_u32s(power))
    }

    /// `1 / (1 + exp(-self))`.
    #[inline(always)]
    pub fn sigmoid(self) -> Self {
        self.sigmoid_from(self.decay())
    }

    /// The same, given the [`Self::decay`].
    #[inline(always)]
    pub fn sigmoid_from(self, e: Self) -> Self {
        self.above(self.like(0.0)).select(self.like(1.0), e) / (e + 1.0)
    }

    /// `ln(1 + exp(self))`, finite for any finite input.
    #[inline(always)]
    pub fn softplus(self) -> Self {
        self.softplus_from(self.decay())
    }

    /// The same, given the [`Self::decay`].
    #[inline(always)]
    pub fn softplus_from(self, e: Self) -> Self {
        // ln(1 + e) = 2 atanh(s), with s = e / (2 + e) at most a third.
        let s = e / (e + 2.0);
        let floored = s.at_least(1e-9);
        let square = floored * floored;
        let mut series = self.like(1.0 / 15.0);
        for odd in [13.0, 11.0, 9.0, 7.0, 5.0, 3.0, 1.0] {
            series = series.mul_add(square, self.like(1.0 / odd));
        }
        (s + s).mul_add(series, self.at_least(0.0))
    }
}

#[cfg(test)]
mod tests {
    use approx::assert_relative_eq;

    use super::*;

    #[test]
    fn sigmoid_and_softplus_are_accurate_finite_and_keep_nan() {
        let vector = |z| Floats::splat(pulp::Scalar, z);
        for z in (-10_000..=10_000).map(|i| i as f32 * 0.01) {
            let e = f64::from(z).exp();
            let sigmoid = vector(z).sigmoid().1;
            let softplus = vector(z).softplus().1;
            let exact = (e / (1.0 + e)) as f32;
            assert_relative_eq!(sigmoid, exact, epsilon = 1e-25, max_relative = 5e-7);
            assert_relative_eq!(softplus, e.ln_1p() as f32, epsilon = 1e-25, max_relative = 5e-7);
        }
        assert!(vector(f32::NAN).sigmoid().1.is_nan() && vector(f32::NAN).softplus().1.is_nan());
    }
}
