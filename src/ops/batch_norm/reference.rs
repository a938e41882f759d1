//! Batch norm in plain f64.

use super::layer::{BatchNorm, BatchNormBackward, EPSILON, MOMENTUM};
use crate::runtime::prelude::*;

const TOLERANCE: f64 = 2e-5;

/// The mean and the variance.
pub fn moments(values: impl Iterator<Item = f64> + Clone) -> [f64; 2] {
    let count = values.clone().count() as f64;
    let mean = values.clone().sum::<f64>() / count;
    [mean, values.map(|value| (value - mean).powi(2)).sum::<f64>() / count]
}

pub fn standardised(x: f64, [mean, variance]: [f64; 2]) -> f64 {
    (x - mean) / (variance + EPSILON).sqrt()
}

/// Where a channel's elements lie in the first `rows` rows. `line` counts the channels of all
/// models.
fn places(x: &Tensor, line: usize, rows: usize) -> impl Iterator<Item = usize> + Clone {
    let (model, channel) = (line / x.shape.channels, line % x.shape.channels);
    let features = channel * x.shape.pixels()..(channel + 1) * x.shape.pixels();
    features.flat_map(move |feature| (0..rows).map(move |row| x.index(model, row, feature)))
}

pub(super) fn batch_moments(device: &Device, x: &Tensor, rows: usize) -> Result<Vec<f64>> {
    let values = widen(device, &x.data)?;
    let of = |line| moments(places(x, line, rows).map(|at| values[at]));
    Ok((0..x.models * x.shape.channels).flat_map(of).collect())
}

pub(super) fn forward(op: &BatchNorm, device: &Device) -> Result<Vec<Expected>> {
    let mut used = widen(device, &op.running)?;
    let mut expected = Vec::new();
    if let Some(measured) = &op.measured {
        let mut running =
            std::mem::replace(&mut used, batch_moments(device, &op.x, measured.rows)?);
        let n = (measured.rows * op.x.shape.pixels()) as f64;
        let unbiased = used.iter().zip([1.0, n / (n - 1.0).max(1.0)].into_iter().cycle());
        for (running, (moment, factor)) in running.iter_mut().zip(unbiased) {
            *running += MOMENTUM * (moment * factor - *running);
        }
        expected.push(Expected::new("running", &op.running, running, 2e-6).in_place());
        expected.push(Expected::new("moments", &measured.moments, used.clone(), 2e-6));
    }
    let (scales, shifts) = (&op.parameters.weights, &op.parameters.bias);
    let (scales, shifts) = (widen(device, scales)?, widen(device, shifts)?);
    let mut y = widen(device, &op.x.data)?;
    for (line, &moments) in used.as_chunks().0.iter().enumerate() {
        for at in places(&op.x, line, op.x.tiles * TILE) {
            y[at] = scales[line] * standardised(y[at], moments) + shifts[line];
        }
    }
    op.epilogue.reference(device, &op.y, &mut y)?;
    expected.push(Expected::new("y", &op.y.data, y, TOLERANCE));
    Ok(expected)
}

pub(super) fn backward(op: &BatchNormBackward, device: &Device) -> Result<Vec<Expected>> {
    let x = widen(device, &op.x.data)?;
    let g = op.grads.reference(device)?;
    let scales = widen(device, &op.scales)?;
    let all = widen(device, &op.measured.moments)?;
    let mut dx = vec![0.0; x.len()];
    let mut dscales = Vec::new();
    let mut dshifts = Vec::new();
    for (line, &moments) in all.as_chunks().0.iter().enumerate() {
        let real = places(&op.x, line, op.measured.rows);
        let h = |at: usize| standardised(x[at], moments);
        let n = real.clone().count() as f64;
        let dshift: f64 = real.clone().map(|at| g[at]).sum();
        let dscale: f64 = real.clone().map(|at| g[at] * h(at)).sum();
        let gain = scales[line] / (moments[1] + EPSILON).sqrt();
        real.for_each(|at| dx[at] = gain * (g[at] - dshift / n - h(at) * dscale / n));
        dscales.push(dscale);
        dshifts.push(dshift);
    }
    Ok(vec![
        Expected::new("dx", &op.dx.data, dx, TOLERANCE),
        Expected::new("dscale", &op.gradients.weights, dscales, TOLERANCE),
        Expected::new("dshift", &op.gradients.bias, dshifts, TOLERANCE),
    ])
}
