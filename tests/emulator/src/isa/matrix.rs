//! The tensor cores: `mma.sync`, and the instructions that move its fragments.

use std::cell::Cell;

use half::f16;
use wide::f64x4;

use super::integer::saturate;
use super::rounding::{Format, Rounding, truncate};
use super::unsupported_type;
use crate::decode::{Decoder, Result};
use crate::kernel::{Class, Slot};
use crate::machine::{
    FaultKind, Lane, Mask, Outcome, Registers, WARP, Warp, each_lane, extend, fault,
};
use crate::ptx::syntax::{Space, Type};

const B32: Type = Type::B(32);

/// The most elements that A, B and C have together, which is in m16n8k64.
const MOST_ELEMENTS: usize = 16 * 64 + 64 * 8 + 16 * 8;

// Clearing it for each instruction would take as long as the products.
thread_local!(static STORAGE: Cell<Vec<f64>> = const { Cell::new(Vec::new()) });

#[derive(Clone, Copy)]
pub struct Shape {
    pub m: usize,
    pub n: usize,
    pub k: usize,
}

impl Shape {
    /// Reads a name such as `m16n8k16`.
    pub fn named(name: &str) -> Option<Self> {
        let (m, rest) = name.strip_prefix('m')?.split_once('n')?;
        let (n, k) = rest.split_once('k')?;
        Some(Self { m: m.parse().ok()?, n: n.parse().ok()?, k: k.parse().ok()? })
    }
}

/// A matrix that is spread over a warp's registers. All of the manual's layouts follow one rule.
///
/// The matrix is cut into tiles of 8 rows and `4 * run` columns. Of each tile, lane `l` holds `run`
/// neighbours in row `l / 4`, from column `run * (l % 4)`. A lane's elements list the tiles down
/// the rows first. B counts as its transpose, so that the columns of both A and B go along k.
#[derive(Clone, Copy)]
pub struct Fragment {
    pub element: Type,
    pub rows: usize,
    pub columns: usize,
    run: usize,
    /// More than the matrix needs if it is repeated, as `wmma` does with f16.
    pub registers: usize,
}

impl Fragment {
    fn new(element: Type, rows: usize, columns: usize, run: usize) -> Self {
        assert!(rows.is_power_of_two() && run.is_power_of_two());
        let mut fragment = Self { element, rows, columns, run, registers: 0 };
        fragment.registers = rows * columns / WARP / fragment.per_register();
        fragment
    }

    pub fn operand(element: Type, rows: usize, k: usize) -> Self {
        Self::new(element, rows, k, (32 / element.bits() as usize).max(1))
    }

    pub fn accumulator(element: Type, shape: Shape) -> Self {
        Self::new(element, shape.m, shape.n, 2)
    }

    pub fn per_register(self) -> usize {
        (32 >> self.element.bits().trailing_zeros()).max(1)
    }

    pub fn register_type(self) -> Type {
        if self.element.bits() < 32 { B32 } else { self.element }
    }

    /// Where each lane's element at `index` lies, given the strides of rows and of columns.
    #[inline(always)]
    pub fn places(self, index: usize, [down, across]: [usize; 2]) -> [usize; WARP] {
        // Both divisors are powers of 2, and a division would take longer than the rest.
        let split = |number: usize, by: usize| (number >> by.trailing_zeros(), number & (by - 1));
        let (tile, within) = split(index, self.run);
        let (tiles_across, tiles_down) = split(tile, self.rows / 8);
        let column = tiles_across * 4 * self.run + within;
        let column = if column < self.columns { column } else { column % self.columns };
        let first = 8 * tiles_down * down + column * across;
        let mut places = [0; WARP];
        for (row, four) in places.as_chunks_mut().0.iter_mut().enumerate() {
            *four = [0, 1, 2, 3].map(|lane| first + row * down + lane * self.run * across);
        }
        places
    }

    /// Each lane's element that starts at this bit of a register.
    fn values(self, registers: &Registers, slot: Slot, start: u32) -> [f64; WARP] {
        if self.element == Type::F64 {
            return registers.wide(slot).map(f64::from_bits);
        }
        values_of(self.element, registers.narrow(slot), start)
    }

    pub fn read(
        self,
        warp: &Warp<'_, '_>,
        slots: &[Slot],
        strides: [usize; 2],
        matrix: &mut [f64],
    ) {
        let needed = (self.rows * self.columns / WARP) >> self.per_register().trailing_zeros();
        for (register, &slot) in slots[..needed].iter().enumerate() {
            for part in 0..self.per_register() {
                let values = self.values(&warp.registers, slot, self.element.bits() * part as u32);
                let places = self.places(register * self.per_register() + part, strides);
                for lane in 0..WARP {
                    matrix[places[lane]] = values[lane];
                }
            }
        }
    }

    /// Fills the registers with the bits that `element` gives for each place.
    pub fn write(
        self,
        warp: &mut Warp<'_, '_>,
        slots: &[Slot],
        strides: [usize; 2],
        element: impl Fn(usize) -> u64,
    ) {
        for (register, &slot) in slots.iter().enumerate() {
            let mut words = [0; WARP];
            for part in 0..self.per_register() {
                let places = self.places(register * self.per_register() + part, strides);
                let shift = self.element.bits() * part as u32;
                words
                    .iter_mut()
                    .zip(places)
                    .for_each(|(word, place)| *word |= element(place) << shift);
            }
            warp.write_bits(slot, self.register_type(), Mask::MAX, &words);
        }
    }
}

/// The element that starts at this bit of each word.
pub fn values_of(element: Type, words: &[u32; WARP], start: u32) -> [f64; WARP] {
    match (element, Format::of(element)) {
        (Type::F32, _) => each_lane(|lane| f32::from_bits(words[lane]).into()),
        (Type::Bf16, _) => each_lane(|lane| f32::from_bits(words[lane] >> start << 16).into()),
        (Type::Tf32, _) => each_lane(|lane| f32::from_bits(words[lane] & !0x1fff).into()),
        (Type::F16, _) => {
            each_lane(|lane| f16::from_bits((words[lane] >> start) as u16).to_f32().into())
        }
        (_, Some(format)) => each_lane(|lane| format.decode((words[lane] >> start).into())),
        (of, None) => each_lane(|lane| (extend((words[lane] >> start).into(), of) as i32).into()),
    }
}

/// Adds the step of an instruction that all 32 lanes must execute.
pub fn whole_warp(
    d: &mut Decoder<'_, '_>,
    written: &[Slot],
    read: &[Slot],
    run: impl Fn(&mut Warp<'_, '_>, &[Slot]) -> Outcome + Send + Sync + 'static,
) -> Result {
    d.require(&["sync"])?;
    d.require(&["aligned"])?;
    let read = [read, &[d.literal(B32, u32::MAX.into())]].concat();
    d.collective(written, &read, move |warp, slots, mask| {
        if mask != Mask::MAX {
            let detail = format!("it needs all 32 lanes, and has {mask:#010x}");
            return fault(
                FaultKind::Other,
                mask.trailing_zeros() as usize,
                "a divergent warp-wide instruction",
                detail,
            );
        }
        run(warp, slots)
    })
}

/// Adds `left` times `right` to `sums`, which are all by rows, and writes those to the result's
/// registers. A tensor core adds exact products, and truncates the sum. Cards also truncate the terms
/// as they align them, each generation in its own way, so the last bit may differ from theirs.
#[inline(always)]
pub fn accumulate(
    warp: &mut Warp<'_, '_>,
    (result, written): (Fragment, &[Slot]),
    [left, right]: [&[f64]; 2],
    sums: &mut [f64],
    saturates: bool,
) {
    let (n, k) = (result.columns, left.len() / result.rows);
    // Four rows have enough sums under way to hide the latency of a multiply-add.
    for (left, sums) in left.chunks(4 * k).zip(sums.chunks_mut(4 * n)) {
        for first in (0..n).step_by(8) {
            let load = |from: &[f64], at: usize| {
                bytemuck::pod_read_unaligned::<[f64x4; 2]>(bytemuck::cast_slice(&from[at..at + 8]))
            };
            let mut tile = [0, 1, 2, 3].map(|row| load(sums, row * n + first));
            for term in 0..k {
                let others = load(right, term * n + first);
                for (row, eight) in tile.iter_mut().enumerate() {
                    for (sum, other) in eight.iter_mut().zip(others) {
                        let (factor, old, other) =
                            (left[row * k + term], sum.to_array(), other.to_array());
                        *sum = f64x4::from_array(std::array::from_fn(|lane| {
                            factor.mul_add(other[lane], old[lane])
                        }));
                    }
                }
            }
            for (row, eight) in tile.iter().enumerate() {
                sums[row * n + first..][..8].copy_from_slice(bytemuck::cast_slice(eight));
            }
        }
    }
    match (result.element, Format::of(result.element)) {
        (Type::F32, _) => {
            for (index, &slot) in written.iter().enumerate() {
                let places = result.places(index, [n, 1]);
                let exact = each_lane(|lane| sums[places[lane]]);
                f32::write(
                    &mut warp.registers,
                    slot,
                    Mask::MAX,
                    each_lane(|lane| truncate(exact[lane])),
                );
            }
        }
        (_, Some(format)) => result.write(warp, written, [n, 1], |place| {
            format.encode(sums[place].into(), Rounding::NearestEven, false)
        }),
        (of, None) => result.write(warp, written, [n, 1], |place| match sums[place] as i64 {
            sum if saturates => saturate(sum.into(), of),
            sum => sum as u64,
        }),
    }
}

/// `D = A B + C`, for both `mma` and `wmma.mma`.
pub fn multiply(d: &mut Decoder<'_, '_>, fragments: [Fragment; 4]) -> Result {
    let [result, a, b, c] = fragments;
    let saturates = d.has("satfinite");
    let mut read = Vec::new();
    for (index, fragment) in [(1, a), (2, b), (3, c)] {
        read.extend(d.sources(index, fragment.register_type(), fragment.registers)?);
    }
    let written = d.results(result.register_type(), result.registers)?;
    d.class = Class::Mma;
    whole_warp(d, &written, &read, move |warp, slots| {
        let (n, k) = (b.rows, a.columns);
        let (written, rest) = slots.split_at(result.registers);
        let mut storage = STORAGE.take();
        storage.resize(MOST_ELEMENTS, 0.0);
        let (left, rest_of_storage) = storage.split_at_mut(a.rows * k);
        let (right, sums) = rest_of_storage.split_at_mut(k * n);
        a.read(warp, rest, [k, 1], left);
        b.read(warp, &rest[a.registers..], [1, n], right);
        c.read(warp, &rest[a.registers + b.registers..], [n, 1], sums);
        // A multiply-add of f64 takes as long as 16 of 16 bits.
        let bits = if a.element == Type::F64 { 256 } else { a.element.bits() as usize };
        warp.counts.tensor_bits += (a.rows * n * k * bits) as u64;
        accumulate(warp, (result, written), [left, right], &mut sums[..a.rows * n], saturates);
        STORAGE.set(storage);
        Ok(())
    })
}

/// Whether sums of this type can be made of products of those.
pub fn can_multiply([d, a, b, c]: [Type; 4]) -> bool {
    let all = |types: [Type; 2], allowed: &[Type]| types.iter().all(|of| allowed.contains(of));
    match a {
        Type::F16 => b == a && all([d, c], &[Type::F16, Type::F32]),
        Type::Bf16 | Type::Tf32 => b == a && all([d, c], &[Type::F32]),
        Type::E4m3 | Type::E5m2 => {
            all([a, b], &[Type::E4m3, Type::E5m2]) && all([d, c], &[Type::F16, Type::F32])
        }
        Type::F64 => [d, b, c] == [a; 3],
        Type::U(bits @ (4 | 8)) | Type::S(bits @ (4 | 8)) => {
            all([a, b], &[Type::U(bits), Type::S(bits)]) && all([d, c], &[Type::S(32)])
        }
        _ => false,
    }
}

pub fn mma(d: &mut Decoder<'_, '_>) -> Result {
    let shape = d.take(Shape::named).ok_or("a form without a shape")?;
    if [d.require(&["row", "col"])?, d.require(&["row", "col"])?] != ["row", "col"] {
        return Err("a layout other than .row.col".into());
    }
    let types @ [result, a, b, c] =
        [d.next_type()?, d.next_type()?, d.next_type()?, d.next_type()?];
    if !can_multiply(types) {
        return unsupported_type();
    }
    // A row of A has 128 or 256 bits, or up to 1,024 of f64.
    let lengths: &[usize] = match (shape.m, a) {
        (16, Type::F64) => &[256, 512, 1024],
        (8, Type::F64) => &[256],
        (16, _) => &[128, 256],
        (8, _) if a.is_integer() => &[128],
        _ => &[],
    };
    if shape.n != 8 || !lengths.contains(&shape.k.saturating_mul(a.bits() as usize)) {
        return Err("an unsupported shape".into());
    }
    d.has("rn");
    let [a, b] =
        [(a, shape.m), (b, shape.n)].map(|(of, rows)| Fragment::operand(of, rows, shape.k));
    multiply(d, [Fragment::accumulator(result, shape), a, b, Fragment::accumulator(c, shape)])
}

/// A matrix of 8 by 8 halves, by rows. Lane `l` holds its word `l`.
type Square = [u32; WARP];

fn transposed(square: Square) -> Square {
    let halves: [[u16; 8]; 8] = bytemuck::cast(square);
    bytemuck::cast(std::array::from_fn::<[u16; 8], 8, _>(|row| halves.map(|column| column[row])))
}

/// `ldmatrix` and `stmatrix`. Lanes `8 i` to `8 i + 7` give the addresses of the rows of matrix `i`.
pub fn load_or_store(d: &mut Decoder<'_, '_>) -> Result {
    d.require(&["m8n8"])?;
    d.require(&["b16"])?;
    let count = usize::from(d.require(&["x1", "x2", "x4"])?.as_bytes()[1] - b'0');
    let (transposes, space, rows) = (d.has("trans"), d.space(), Mask::MAX >> (32 - 8 * count));
    if !matches!(space, Space::Shared | Space::Generic) {
        return Err("an unsupported state space".into());
    }
    let arrange = move |square| if transposes { transposed(square) } else { square };
    if d.opcode == "stmatrix" {
        let (operand, base) = d.written_address(0, space, 16)?;
        let read = [d.sources(1, B32, count)?, vec![base]].concat();
        return whole_warp(d, &[], &read, move |warp, slots| {
            let squares: [Square; 4] =
                std::array::from_fn(|i| arrange(*warp.registers.narrow(slots[i % count])));
            warp.locate(&operand, slots[count], rows)?;
            // SAFETY: the operand has the 16 bytes of a row.
            unsafe { warp.store::<[u32; 4]>(rows, &bytemuck::cast(squares)) }
        });
    }
    let ((operand, base, _), written) = (d.address(1, space, 16)?, d.results(B32, count)?);
    whole_warp(d, &written, &[base], move |warp, slots| {
        warp.locate(&operand, slots[count], rows)?;
        // SAFETY: the operand has the 16 bytes of a row.
        let lines: [[u32; 4]; WARP] = unsafe { warp.places.load(0) };
        for (&slot, square) in slots[..count].iter().zip(bytemuck::cast::<_, [Square; 4]>(lines)) {
            warp.registers.set_narrow(slot, Mask::MAX, arrange(square));
        }
        warp.sync();
        Ok(())
    })
}

/// `movmatrix`
pub fn transpose(d: &mut Decoder<'_, '_>) -> Result {
    ["m8n8", "trans", "b16"].into_iter().try_for_each(|name| d.require(&[name]).map(drop))?;
    let (source, result) = (d.source(1, B32)?, d.result(B32)?);
    whole_warp(d, &[result], &[source], |warp, slots| {
        warp.registers.set_narrow(
            slots[0],
            Mask::MAX,
            transposed(*warp.registers.narrow(slots[1])),
        );
        Ok(())
    })
}
