//! Runs a program on the CPU. Each element of a value is a line of rows, which fill the lanes.

use std::cell::Cell;

use super::graph::Operation::*;
use super::objective::Traced;
use super::program::Step;
use crate::ops::abi::traced_loss::TRACED_ROWS;
use crate::ops::batch::Sample;
use crate::runtime::prelude::*;

/// A smaller gradient would only breed subnormal numbers in the backward pass.
const LEAST_GRADIENT: f32 = 1e-18;

thread_local!(static ROOM: Cell<Vec<Line>> = const { Cell::new(Vec::new()) });

#[derive(Clone, Copy)]
#[repr(align(64))]
struct Line([f32; TRACED_ROWS]);

/// One model's batch. The logits and their gradients are `[tile][head][TILE]`.
pub(in crate::ops::loss) struct TracedBatch<'a> {
    pub traced: &'a Traced,
    pub model: usize,
    pub samples: &'a [Sample],
    pub logits: &'a [f32],
    pub grads: &'a mut [f32],
}

impl pulp::WithSimd for TracedBatch<'_> {
    type Output = f32;

    /// Writes the mean loss's derivatives, and returns the summed loss.
    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) -> f32 {
        let Self { traced, model, samples: all, logits, grads } = self;
        let (program, mut room, mut total) = (&traced.program, ROOM.take(), 0.0);
        let (heads, [loss, gradient]) = (program.sizes[0], program.results);
        room.resize(room.len().max(program.room_floats / TRACED_ROWS), Line([0.0; _]));
        for (first, samples) in (0..).step_by(TRACED_ROWS * heads).zip(all.chunks(TRACED_ROWS)) {
            let mut rows =
                Rows { simd, traced, model, samples, logits: &logits[first..], room: &mut room };
            for &step in &program.steps {
                rows.step(step);
            }
            total += rows.line(loss, 0)[..samples.len()].iter().sum::<f32>();
            let per_row = 1.0 / all.len() as f32;
            for head in 0..heads {
                let line = rows.line(gradient, head);
                line[samples.len()..].fill(0.0);
                for row in (0..samples.len().next_multiple_of(TILE)).step_by(S::F32_LANES) {
                    let value = Floats::load(simd, line, row);
                    let kept = value.like(LEAST_GRADIENT).above(value.abs()).zero(value);
                    (kept * per_row)
                        .store(grads, first + (row / TILE * heads + head) * TILE + row % TILE);
                }
            }
        }
        ROOM.set(room);
        total
    }
}

struct Rows<'a, S> {
    simd: S,
    traced: &'a Traced,
    model: usize,
    samples: &'a [Sample],
    logits: &'a [f32],
    room: &'a mut [Line],
}

impl<S: Simd> Rows<'_, S> {
    #[inline(always)]
    fn line(&mut self, operand: u32, element: usize) -> &mut [f32; TRACED_ROWS] {
        &mut self.room[(operand & !3) as usize + (operand & 1) as usize * element].0
    }

    /// The whole number below `len` that a value is on one row.
    #[inline(always)]
    fn index(&mut self, operand: u32, row: usize, len: u32) -> Option<usize> {
        let value = self.line(operand, 0)[row];
        (value as u32 as f32 == value && (value as u32) < len).then_some(value as usize)
    }

    #[inline(always)]
    fn step(&mut self, Step { operation, length, to, fields: [a, b, c] }: Step) {
        let (simd, len, samples) = (self.simd, length as usize, self.samples);
        let (zero, one) = (Floats::zero(simd), Floats::splat(simd, 1.0));
        macro_rules! each {
            (at $element:expr, $($name:ident),* => $value:expr) => {{
                let (i, j) = $element;
                $(let $name = self.line($name, j).as_ptr();)*
                let to = self.line(to, i).as_mut_ptr();
                for row in (0..TRACED_ROWS).step_by(S::F32_LANES) {
                    // SAFETY: each pointer is to a whole line, and no reference to one is alive.
                    unsafe {
                        $(let $name = Floats::read(simd, $name.add(row));)*
                        $value.write(to.add(row));
                    }
                }
            }};
            ($($name:ident),* => $value:expr) => {
                for i in 0..len {
                    each!(at (i, i), $($name),* => $value);
                }
            };
        }
        match operation {
            Add => each!(a, b => a + b),
            Sub => each!(a, b => a - b),
            Mul => each!(a, b => a * b),
            Div => each!(a, b => a / b),
            Pow => each!(a, b => a.pow(b)),
            Less => each!(a, b => b.above(a).select(one, zero)),
            Equal => each!(a, b => a.equals(b).select(one, zero)),
            Chain => each!(a, b => a.equals(zero).zero(a * b)),
            Exp => each!(a, b => (a - b).exp()),
            Log => each!(a => a.ln()),
            Sqrt => each!(a => a.sqrt()),
            Sigmoid => each!(a => a.sigmoid()),
            Softplus => each!(a => a.softplus()),
            Where => each!(a, b, c => a.equals(zero).select(c, b)),
            Sum | Largest => {
                *self.line(to, 0) = *self.line(a, 0);
                let so_far = to;
                for j in 1..b as usize {
                    if operation == Sum {
                        each!(at (0, j), so_far, a => so_far + a);
                    } else {
                        each!(at (0, j), so_far, a => a.above(so_far).select(a, a.equals(a).select(so_far, a)));
                    }
                }
            }
            Constant => self.line(to, 0).fill(f32::from_bits(a)),
            Outputs => {
                let tiles = self
                    .logits
                    .as_chunks::<TILE>()
                    .0
                    .chunks(len)
                    .take(samples.len().div_ceil(TILE));
                for (tile, heads) in tiles.enumerate() {
                    for (i, head) in heads.iter().enumerate() {
                        self.line(to, i).as_chunks_mut().0[tile] = *head;
                    }
                }
            }
            Answer => self
                .line(to, 0)
                .iter_mut()
                .zip(samples)
                .for_each(|(to, sample)| *to = sample.answer as f32),
            Knobs => {
                // SAFETY: nothing writes to the knobs.
                let knobs = unsafe { self.traced.knobs.part(self.model * len, len) };
                knobs.iter().enumerate().for_each(|(i, &knob)| self.line(to, i).fill(knob));
            }
            Shift => {
                for i in 0..length {
                    let from = i.wrapping_add(c);
                    *self.line(to, i as usize) =
                        if from < b { *self.line(a, from as usize) } else { [0.0; _] };
                }
            }
            AddAt => {
                if to != a {
                    each!(a => a);
                }
                for row in 0..samples.len() {
                    if let Some(i) = self.index(b, row, length) {
                        self.line(to, i)[row] += self.line(c, 0)[row];
                    }
                }
            }
            Pick => {
                for row in 0..samples.len() {
                    self.line(to, 0)[row] =
                        self.index(b, row, c).map_or(f32::NAN, |i| self.line(a, i)[row]);
                }
            }
            Targets | Lookup => {
                let traced = self.traced;
                for (row, sample) in samples.iter().enumerate() {
                    let values = match operation {
                        // SAFETY: nothing writes to the targets.
                        Targets => Some(unsafe {
                            traced.targets.part(sample.position as usize * len, len)
                        }),
                        _ => self
                            .index(a, row, b)
                            .map(|at| &traced.program.constants[c as usize + at * len..]),
                    };
                    (0..len).for_each(|i| {
                        self.line(to, i)[row] = values.map_or(f32::NAN, |all| all[i])
                    });
                }
            }
            Detach => unreachable!("it takes no instruction"),
        }
    }
}
