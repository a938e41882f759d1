//! The fused LeNet step on the CPU.
//!
//! The autograd takes the whole batch through one layer after another, and its 28 ops push each
//! other's data out of the cache. Here a thread takes a tile of images from the pixels to their
//! gradients, and the threads meet twice in a step. Tiles have a fixed size, and their gradients
//! are added in order, so the bits do not depend on the threads.

mod conv;
mod linear;
mod vectors;

use self::conv::{Activations, Filters, Gradients, Temporary};
use self::linear::{DZ, LOSS, Line, Record, X, forward, input_gradient};
use super::layout::{IMAGE, Layer, LenetStep, UNITS};
use crate::ops::batch::Sample;
use crate::ops::optimizer::Rate;
use crate::runtime::prelude::*;

const TILE_ROWS: usize = 8;
const RECORD: usize = size_of::<Record>() / size_of::<f32>();
/// The most threads that either phase uses.
const MOST_TASKS: usize = 32;

/// One thread's memory.
#[repr(C)]
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
struct Scratch {
    filters: Filters,
    gradients: Gradients,
    temporary: Temporary,
    images: [Activations; TILE_ROWS],
    sums: Line,
    dx: [Line; TILE_ROWS],
}

/// The records hold a [`Record`] for each row of whole tiles, and then each tile's gradients of the
/// convolutions.
pub(super) fn buffers(
    device: &Device,
    layers: &[Layer; 5],
    batch: usize,
) -> Result<(Buffer<f32>, Buffer<u32>)> {
    let tiles = batch.div_ceil(TILE_ROWS);
    let records = device.zeros(tiles * (TILE_ROWS * RECORD + layers[1].end))?;
    Ok((records, device.zeros::<Scratch>(tiles.min(MOST_TASKS))?.cast()))
}

struct Step<'a> {
    op: &'a LenetStep,
    samples: &'a [Sample],
    /// The next step's samples, whose images are fetched ahead.
    next: &'a [Sample],
    rate: Rate,
    records: &'a Buffer<Record>,
    partials: &'a Buffer<f32>,
    scratch: &'a Buffer<Scratch>,
}

pub(super) fn run(op: &LenetStep, cpu: Cpu<'_>) {
    let start = op.batch.next_multiple_of(TILE_ROWS) * RECORD;
    let records = &op.records.view(0, start).cast::<Record>();
    let partials = &op.records.view(start, op.records.len() - start);
    let scratch = &op.scratch.cast();
    // SAFETY: no kernel writes these, and the total is written only between kernels.
    let (order, rates, total) =
        unsafe { (op.samples.buffer.all(), op.rates.all(), &mut op.objective.totals.all_mut()[0]) };
    let mut later = order.chunks(op.batch).skip(1);
    for (samples, &rate) in order.chunks(op.batch).zip(rates) {
        let next = later.next().unwrap_or_default();
        let step = Step { op, samples, next, rate, records, partials, scratch };
        cpu.launch(&Passes(&step), step.tasks(), usize::MAX);
        cpu.launch(&Update(&step), MOST_TASKS, usize::MAX);
        // SAFETY: the threads are done.
        let records = unsafe { records.part(0, samples.len()) };
        *total += records.iter().map(|record| record[LOSS]).sum::<f32>();
    }
}

/// The part of `count` things that these of `all` tasks take.
fn share(count: usize, tasks: &Range<usize>, all: usize) -> Range<usize> {
    count * tasks.start / all..count * tasks.end / all
}

impl Step<'_> {
    fn tiles(&self) -> usize {
        self.samples.len().div_ceil(TILE_ROWS)
    }

    fn tasks(&self) -> usize {
        self.tiles().min(MOST_TASKS)
    }
}

struct Passes<'a>(&'a Step<'a>);

impl Kernel for Passes<'_> {
    /// A task is a share of the tiles.
    #[inline(always)]
    unsafe fn run<S: Simd>(&self, simd: S, tasks: Range<usize>) {
        let step @ &Step { op, .. } = self.0;
        let layers = &op.layers;
        // SAFETY: the first task's scratch is this thread's, and no task writes the rest.
        let (scratch, parameters, words) = unsafe {
            let scratch = &mut step.scratch.part_mut(tasks.start, 1)[0];
            (scratch, op.optimizer.parameters.all(), op.inputs.words.all())
        };
        let Scratch { filters, gradients, temporary, images, sums, dx } = scratch;
        let image_of = |sample: &Sample| {
            let row =
                bytemuck::cast_slice::<u32, u8>(&words[sample.row as usize * op.inputs.pitch..]);
            row.first_chunk::<{ IMAGE.features() }>().expect("a row is an image")
        };
        outlined!(simd, filters.load(simd, parameters, layers, op.scaling));
        for tile in share(step.tiles(), &tasks, step.tasks()) {
            let first = tile * TILE_ROWS;
            let samples = &step.samples[first..step.samples.len().min(first + TILE_ROWS)];
            // SAFETY: this tile's records and gradients belong to this task.
            let (records, partial) = unsafe {
                let partial = step.partials.part_mut(tile * layers[1].end, layers[1].end);
                (step.records.part_mut(first, TILE_ROWS), partial)
            };
            for (row, sample) in samples.iter().enumerate() {
                if let Some(ahead) = step.next.get(first + row) {
                    image_of(ahead).iter().step_by(64).for_each(|line| prefetch(line));
                }
                images[row].forward(simd, image_of(sample), filters, temporary, &mut records[row]);
            }
            // Rows past the batch's end hold what an earlier step left, and are never read.
            let used = samples.len().next_multiple_of(linear::ROWS);
            for (number, layer) in layers[2..].iter().enumerate() {
                let is_hidden = number < 2;
                let places = [X[number], if is_hidden { X[number + 1] } else { DZ[2] }];
                for rows in records[..used].as_chunks_mut().0 {
                    outlined!(simd, forward(simd, parameters, layer, rows, places, is_hidden));
                }
            }
            for (record, sample) in records.iter_mut().zip(samples) {
                let answer = sample.answer as usize;
                linear::cross_entropy(record, layers[4].outputs, answer, step.samples.len());
            }
            for numbered @ (number, layer) in layers[2..].iter().enumerate().rev() {
                for (record, dx) in records.iter_mut().zip(dx.iter_mut()).take(samples.len()) {
                    outlined!(simd, input_gradient(simd, parameters, numbered, record, [sums, dx]));
                    if number > 0 {
                        record[DZ[number - 1]..][..layer.inputs]
                            .copy_from_slice(&dx[..layer.inputs]);
                    }
                }
            }
            bytemuck::write_zeroes(gradients);
            for (image, dx0) in images.iter().zip(dx.iter()).take(samples.len()) {
                // Late in training, many images have no gradient left.
                if dx0.iter().fold(0, |any, grad| any | grad.to_bits() << 1) != 0 {
                    image.backward(simd, dx0, filters, temporary, gradients);
                }
            }
            gradients.store(partial, layers, op.scaling);
        }
    }
}

struct Update<'a>(&'a Step<'a>);

impl Update<'_> {
    /// Steps the [`TILE`] parameters at `start`, whose gradient is the sum of these vectors.
    ///
    /// # Safety
    /// No other thread touches those parameters.
    #[inline(always)]
    unsafe fn by_sum<'a, S: Simd>(
        &self,
        simd: S,
        start: usize,
        parts: impl Iterator<Item = &'a [f32]>,
    ) {
        let mut sum = [0.0; TILE];
        for part in parts {
            for at in (0..TILE).step_by(S::F32_LANES) {
                (Floats::load(simd, &sum, at) + Floats::load(simd, part, at)).store(&mut sum, at);
            }
        }
        // SAFETY: passed on to the caller.
        unsafe { self.0.op.optimizer.step(simd, start, &sum, self.0.rate) };
    }
}

impl Kernel for Update<'_> {
    /// A task is a share of each tensor, so that all tasks cost about the same.
    #[inline(always)]
    unsafe fn run<S: Simd>(&self, simd: S, tasks: Range<usize>) {
        // Four rows of any layer's weights are a whole number of tiles.
        const OUTPUTS: usize = 4;
        let step @ &Step { op, .. } = self.0;
        let convs = op.layers[1].end;
        // SAFETY: no task writes these.
        let (records, partials) = unsafe {
            (step.records.part(0, step.samples.len()), step.partials.part(0, step.tiles() * convs))
        };
        for start in share(convs / TILE, &tasks, MOST_TASKS).map(|tile| tile * TILE) {
            let parts = partials.chunks_exact(convs).map(|partial| &partial[start..]);
            // SAFETY: the shares of different tasks do not overlap.
            unsafe { self.by_sum(simd, start, parts) };
        }
        let mut gradient = [0.0; OUTPUTS * UNITS[0] + UNITS[0]];
        for (number, layer) in op.layers[2..].iter().enumerate() {
            for tile in share(layer.outputs.div_ceil(TILE), &tasks, MOST_TASKS) {
                let parts = records.iter().map(|record| &record[DZ[number] + tile * TILE..]);
                // SAFETY: as above.
                unsafe { self.by_sum(simd, layer.bias + tile * TILE, parts) };
            }
            for group in share(layer.outputs.div_ceil(OUTPUTS), &tasks, MOST_TASKS) {
                let outputs = group * OUTPUTS..layer.outputs.min((group + 1) * OUTPUTS);
                let len = (outputs.len() * layer.inputs).next_multiple_of(TILE);
                // A row overruns by the zeros that pad its inputs, which the next row overwrites.
                for (row, output) in outputs.enumerate() {
                    let dw =
                        gradient[row * layer.inputs..].first_chunk_mut().expect("there is room");
                    outlined!(simd, linear::weight_gradient(simd, records, number, output, dw));
                }
                let start = layer.weights + group * OUTPUTS * layer.inputs;
                // SAFETY: as above.
                unsafe { op.optimizer.step(simd, start, &gradient[..len], step.rate) };
            }
        }
    }
}
