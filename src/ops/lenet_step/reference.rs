//! The LeNet's epoch in plain f64.

use super::layout::{FILTERS1, FILTERS2, IMAGE, LenetStep, SIDE0, SIDE1, SIDE2, UNITS, WINDOW};
use crate::ops::conv_net::{Layer, Trace};
use crate::ops::optimizer;
use crate::runtime::prelude::*;

const TOLERANCE: f64 = 1e-4;

/// Takes the op through its epoch, and returns the optimiser's state and the summed loss. While a
/// row's image brings the net near a tie of pooling or ReLU, `redraw` may give it another.
pub(super) fn simulate(
    op: &LenetStep,
    device: &Device,
    mut redraw: impl FnMut(u32) -> Option<Vec<u8>>,
) -> Result<(optimizer::Reference, f64)> {
    let layers = [
        (1, SIDE0, WINDOW, FILTERS1, 2),
        (FILTERS1, SIDE1, WINDOW, FILTERS2, 2),
        (FILTERS2, SIDE2, SIDE2, UNITS[1], 1),
        (UNITS[1], 1, 1, UNITS[2], 1),
        (UNITS[2], 1, 1, op.layers[4].outputs, 1),
    ]
    .map(Layer::from);
    let places = Vec::from_iter(op.layers.iter().flat_map(|layer| {
        (0..layer.outputs).flat_map(|unit| {
            (layer.weights + unit * layer.inputs..).take(layer.inputs).chain([layer.bias + unit])
        })
    }));
    let mut images = op.inputs.viewer(device, op.scaling, IMAGE)?;
    let mut state = optimizer::Reference::read(device, &op.optimizer)?;
    let mut total = widen(device, &op.objective.totals)?[0];
    for (samples, rate) in op.samples.read(device)?.chunks(op.batch).zip(device.read(&op.rates)?) {
        let parameters = Vec::from_iter(places.iter().map(|&at| state.parameters[at]));
        let mut gradient = vec![0.0; parameters.len()];
        for sample in samples {
            let mut trace = Trace::forward(&layers, &parameters, images.see(sample));
            while trace.is_near_a_tie()
                && let Some(pixels) = redraw(sample.row)
            {
                images.replace(sample.row, &pixels);
                trace = Trace::forward(&layers, &parameters, images.see(sample));
            }
            let z = trace.outputs();
            let top = z.iter().copied().fold(f64::NEG_INFINITY, f64::max);
            let sum: f64 = z.iter().map(|z| (z - top).exp()).sum();
            total += sum.ln() + (top - z[sample.answer as usize]);
            let dz = z.iter().zip(0..).map(|(z, class)| {
                ((z - top).exp() / sum - f64::from(class == sample.answer)) / samples.len() as f64
            });
            trace.backward(&parameters, dz.collect(), &mut gradient);
        }
        places.iter().zip(gradient).for_each(|(&at, g)| state.apply(at, g, rate));
    }
    Ok((state, total))
}

pub(super) fn expected(op: &LenetStep, device: &Device) -> Result<Vec<Expected>> {
    if device.read(&op.optimizer.parameters)?.iter().any(|w| w.is_nan()) {
        return Ok(vec![Expected::diverged("totals", &op.objective.totals)]);
    }
    let (state, total) = simulate(op, device, |_| None)?;
    let total = Expected::new("totals", &op.objective.totals, vec![total], TOLERANCE).in_place();
    // Each layer alone, since their gradients differ in size.
    let parts = op.layers.iter().map(|layer| layer.weights..layer.end);
    let layers = parts.flat_map(|part| state.expected_within(&op.optimizer, part, TOLERANCE));
    Ok(layers.chain([total]).collect())
}

pub(super) fn meets_a_tie(op: &LenetStep, device: &Device) -> Result<bool> {
    let mut tied = false;
    simulate(op, device, |_| {
        tied = true;
        None
    })?;
    Ok(tied)
}
