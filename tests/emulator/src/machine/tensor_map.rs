//! Tensor maps. A card's are opaque, so this layout is the emulator's own. They are tiled, and not
//! interleaved.

use bytemuck::{Pod, Zeroable};

use super::bulk::Piece;
use crate::ptx::syntax::Type;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct TensorMap {
    pub address: u64,
    /// In bytes, from the second dimension on.
    pub strides: [u64; 4],
    pub sizes: [u32; 5],
    pub box_sizes: [u32; 5],
    pub element_strides: [u32; 5],
    /// These five are numbered as `tensormap.replace` takes them.
    pub rank_less_one: u32,
    pub element: u32,
    pub interleave: u32,
    pub swizzle: u32,
    pub fill: u32,
    pub unused: [u32; 2],
}

/// Where a swizzle puts the byte at an offset of shared memory. Within each `width` bytes, the
/// chunks of 16 trade places by the number of their 128-byte line. A width of 16 moves nothing.
#[inline(always)]
pub fn swizzled(offset: u32, width: u32) -> u32 {
    offset ^ (offset >> 3 & (width - 16))
}

impl TensorMap {
    pub fn rank(&self) -> usize {
        self.rank_less_one as usize + 1
    }

    pub fn element_type(&self) -> Option<Type> {
        use Type::{Bf16, F16, F32, F64, S, Tf32, U};
        let all = [U(8), U(16), U(32), S(32), U(64), S(64), F16, F32, F32, F64, Bf16, Tf32, Tf32];
        all.get(self.element as usize).copied()
    }

    /// The rules of `cuTensorMapEncodeTiled`. Returns the element's type.
    pub fn check(&self) -> Result<Type, String> {
        let rule = |holds: bool, text: &str| holds.then_some(()).ok_or(text.to_owned());
        let element = self.element_type().ok_or("its element type is not emulated")?;
        rule(self.rank_less_one < 5, "it must have 1 to 5 dimensions")?;
        let all =
            |values: &[u32; 5], most| values[..self.rank()].iter().all(|n| (1..=most).contains(n));
        let is_stride = |stride: &u64| stride.is_multiple_of(16) && *stride < 1 << 40;
        let row = self.box_sizes[0].saturating_mul(element.bytes());
        rule(
            self.interleave == 0 && self.swizzle <= 3,
            "its interleave or swizzle is not emulated",
        )?;
        rule(self.address.is_multiple_of(16), "its address must be a multiple of 16")?;
        rule(all(&self.sizes, u32::MAX), "no size may be 0")?;
        rule(
            self.strides[..self.rank() - 1].iter().all(is_stride),
            "its strides must be multiples of 16 bytes",
        )?;
        rule(all(&self.box_sizes, 256), "the sides of its box must be from 1 to 256")?;
        rule(all(&self.element_strides, 8), "its element strides must be from 1 to 8")?;
        rule(row.is_multiple_of(16), "a row of its box must be a multiple of 16 bytes")?;
        let width = 16 << self.swizzle;
        rule(self.swizzle == 0 || row <= width, "a row of its box must fit in the swizzle")?;
        rule(self.swizzle == 0 || row == width, "a box narrower than its swizzle is not emulated")?;
        rule(self.fill == 0 || !element.is_integer(), "only floats can be filled with NaN")?;
        Ok(element)
    }

    /// The box's elements along each dimension. A card ignores the element stride of the first.
    fn extents(&self) -> impl Iterator<Item = u32> {
        let stride = |axis: usize| if axis == 0 { 1 } else { self.element_strides[axis] };
        (0..self.rank()).map(move |axis| self.box_sizes[axis].div_ceil(stride(axis)))
    }

    pub fn box_bytes(&self, element: Type) -> u32 {
        self.extents().fold(element.bytes(), u32::saturating_mul)
    }

    /// The pieces of the box whose corner is at these coordinates, and which starts at this offset of
    /// shared memory.
    pub fn pieces(&self, element: Type, corner: &[i32], start: u32) -> Vec<Piece> {
        let (size, extents) = (element.bytes(), Vec::from_iter(self.extents()));
        let (row_bytes, mut pieces) = (extents[0] * size, Vec::new());
        for row in 0..extents[1..].iter().product() {
            let (mut rest, mut address) = (row, Some(self.address));
            for axis in 1..self.rank() {
                let index = i64::from(corner[axis])
                    + i64::from(rest % extents[axis] * self.element_strides[axis]);
                let inside = address.filter(|_| (0..self.sizes[axis].into()).contains(&index));
                address = inside
                    .map(|at| at.wrapping_add((index as u64).wrapping_mul(self.strides[axis - 1])));
                rest /= extents[axis];
            }
            for chunk in (0..row_bytes).step_by(16) {
                let shared = swizzled(start + row * row_bytes + chunk, 16 << self.swizzle);
                let first = i64::from(corner[0]) * i64::from(size) + i64::from(chunk);
                let end = i64::from(self.sizes[0]) * i64::from(size);
                let [from, to] = [-first, end - first].map(|edge| edge.clamp(0, 16) as u32);
                let inside = address.map(|at| at.wrapping_add_signed(first + i64::from(from)));
                for (part, global) in [(0..from, None), (from..to, inside), (to..16, None)] {
                    if !part.is_empty() {
                        pieces
                            .push(Piece { shared: shared + part.start..shared + part.end, global });
                    }
                }
            }
        }
        pieces
    }
}
