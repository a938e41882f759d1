//! One net's two passes over a batch, on a padded copy of its parameters.

use super::product::{Ends, Product, dots, transpose};
use crate::ops::net_sweep::{Job, Layer};
use crate::ops::optimizer::{Rate, step_all};
use crate::runtime::prelude::*;

/// For a layer of so few outputs, dot products give the weights' gradients sooner than a transposition would.
const FEW_OUTPUTS: usize = 2;

/// Floats that start on a cache line.
pub(super) type Line = Aligned<pulp::Scalar>;

/// Some features of a batch, in the two layouts that the products read.
pub(super) struct Activations {
    /// `[row / TILE][feature][row % TILE]`, with the features rounded up to a `TILE`.
    pub by_feature: Line,
    /// `[feature / TILE][row][feature % TILE]`
    pub by_row: Line,
    /// They are laid out like `by_feature`.
    pub grads: Line,
}

impl Activations {
    pub fn new(rows: usize, features: usize) -> Self {
        let zeros = || Line::zeros(rows.next_multiple_of(TILE) * features.next_multiple_of(TILE));
        Self { by_feature: zeros(), by_row: zeros(), grads: zeros() }
    }
}

/// The floats from one tile of rows to the next, in [`Activations::by_feature`].
#[inline(always)]
pub(super) fn panel(features: usize) -> usize {
    features.next_multiple_of(TILE) * TILE
}

/// A layer, and where the net's own copy has its weights and biases.
struct Placed {
    layer: Layer,
    /// The floats in a unit's weights, which fill whole vectors.
    pitch: usize,
    weights: usize,
    bias: usize,
}

pub(super) struct Net {
    layers: Vec<Placed>,
    len: usize,
    /// The parameters, and then any moments.
    state: Vec<Line>,
}

impl Net {
    /// Makes room for a copy of one of a job's nets.
    pub fn new(job: &Job, net: usize, lanes: usize) -> Self {
        let mut len = 0;
        let mut place = |floats: usize| {
            len += floats.next_multiple_of(lanes);
            len - floats.next_multiple_of(lanes)
        };
        let placed = |layer: &Layer| {
            let pitch = layer.inputs.next_multiple_of(lanes);
            let weights = place(layer.outputs * pitch);
            Placed { layer: layer.of_net(net), pitch, weights, bias: place(layer.outputs) }
        };
        let layers = job.nets.layers.iter().map(placed).collect();
        Self { layers, len, state: job.optimizer.state().map(|_| Line::zeros(len)).collect() }
    }

    /// The floats of its gradients.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Calls `copy` on each run of the net's own floats, with the same run of the job's.
    ///
    /// # Safety
    /// No other thread touches this net's parameters and moments.
    pub unsafe fn transfer(&mut self, job: &Job, copy: fn(&mut [f32], &mut [f32])) {
        for (line, shared) in self.state.iter_mut().zip(job.optimizer.state()) {
            // SAFETY: passed on to the caller.
            let mut run = |at: usize, from, len| unsafe {
                copy(&mut line[at..at + len], shared.part_mut(from, len));
            };
            for &Placed { layer, pitch, weights, bias } in &self.layers {
                for unit in 0..layer.outputs {
                    run(weights + unit * pitch, layer.weights + unit * layer.inputs, layer.inputs);
                }
                run(bias, layer.bias, layer.outputs);
            }
        }
    }

    /// Writes each layer's outputs, for so many tiles of rows.
    #[inline(always)]
    pub fn forward<S: Simd>(
        &self,
        simd: S,
        x: &Activations,
        all: &mut [Activations],
        tiles: usize,
    ) {
        let parameters = &self.state[0];
        for (number, &Placed { layer, pitch, weights, bias }) in self.layers.iter().enumerate() {
            let (before, rest) = all.split_at_mut(number);
            let relu = number + 1 < self.layers.len();
            let product = Product {
                a: parameters[weights..].as_ptr(),
                a_row: pitch,
                a_term: 1,
                a_run: 0,
                b: before.last().unwrap_or(x).by_feature[..tiles * panel(layer.inputs)].as_ptr(),
                b_panel: panel(layer.inputs),
                c: rest[0].by_feature[..tiles * panel(layer.outputs)].as_mut_ptr(),
                c_row: TILE,
                c_panel: panel(layer.outputs),
                rows: layer.outputs,
                columns: tiles * TILE,
                runs: 1,
                terms: layer.inputs,
                ends: Ends::Forward { bias: parameters[bias..].as_ptr(), relu },
            };
            // SAFETY: the activations were sliced to these sizes, and `new` placed the layer.
            unsafe { product.run(simd) };
        }
    }

    /// Writes the parameters' gradients, given those of the last layer's outputs.
    #[inline(always)]
    pub fn backward<S: Simd>(
        &self,
        simd: S,
        x: &Activations,
        all: &mut [Activations],
        tiles: usize,
        gradients: &mut [f32],
    ) {
        for (number, &Placed { layer, pitch, weights, bias }) in
            self.layers.iter().enumerate().rev()
        {
            let (before, rest) = all.split_at_mut(number);
            let dy = &rest[0].grads[..tiles * panel(layer.outputs)];
            let floats = tiles * panel(layer.inputs);
            for unit in 0..layer.outputs {
                let mut sum = Floats::zero(simd);
                for tile in 0..tiles {
                    let line = &dy[tile * panel(layer.outputs) + unit * TILE..][..TILE];
                    for lane in (0..TILE).step_by(S::F32_LANES) {
                        sum = sum + Floats::load(simd, line, lane);
                    }
                }
                gradients[bias + unit] = sum.sum();
            }
            if let Some(below) = before.last_mut() {
                let product = Product {
                    a: self.state[0][weights..].as_ptr(),
                    a_row: 1,
                    a_term: pitch,
                    a_run: 0,
                    b: dy.as_ptr(),
                    b_panel: panel(layer.outputs),
                    c: below.grads[..floats].as_mut_ptr(),
                    c_row: TILE,
                    c_panel: panel(layer.inputs),
                    rows: layer.inputs,
                    columns: tiles * TILE,
                    runs: 1,
                    terms: layer.outputs,
                    ends: Ends::Masked(below.by_feature[..floats].as_ptr()),
                };
                // SAFETY: as in `forward`.
                unsafe { product.run(simd) };
                if layer.outputs <= FEW_OUTPUTS {
                    let units = gradients[weights..].chunks_mut(pitch).take(layer.outputs);
                    for (unit, gradients) in units.enumerate() {
                        let dy = dy
                            .chunks(panel(layer.outputs))
                            .map(|tile| &tile[unit * TILE..][..TILE]);
                        dots(simd, dy, &below.by_feature, panel(layer.inputs), gradients);
                    }
                    continue;
                }
                let sizes = [tiles, layer.inputs.next_multiple_of(TILE), pitch];
                transpose(&below.by_feature, &mut below.by_row, sizes);
            }
            let product = Product {
                a: dy.as_ptr(),
                a_row: TILE,
                a_term: 1,
                a_run: panel(layer.outputs),
                b: before.last().unwrap_or(x).by_row[..floats].as_ptr(),
                b_panel: tiles * TILE * TILE,
                c: gradients[weights..][..layer.outputs * pitch].as_mut_ptr(),
                c_row: pitch,
                c_panel: TILE,
                rows: layer.outputs,
                columns: pitch,
                runs: tiles,
                terms: TILE,
                ends: Ends::Plain,
            };
            // SAFETY: as in `forward`.
            unsafe { product.run(simd) };
        }
    }

    /// The padding takes steps too, on what other nets have left in the activations. Nothing reads it.
    #[inline(always)]
    pub fn update<S: Simd>(&mut self, simd: S, gradients: &[f32], decay: f32, rate: Rate) {
        step_all(simd, self.state.iter_mut().map(|line| &mut **line), gradients, decay, rate);
    }
}
