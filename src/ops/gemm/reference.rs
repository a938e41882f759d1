//! Convolution and linear layers in plain f64.

use super::layer::{Gemm, Geometry, Pass};
use crate::runtime::prelude::*;

/// Calls `term(output, weight, input)` with the indices of every term of one row's formula.
pub fn for_each_term(geometry: Geometry, mut term: impl FnMut(usize, usize, usize)) {
    let (Geometry { input, window, padding, stride, .. }, output) = (geometry, geometry.output());
    let (pixels, taps, area) = (output.pixels(), geometry.taps(), geometry.window_area());
    for pixel in 0..pixels {
        let (top, left) = (pixel / output.width * stride, pixel % output.width * stride);
        // The places in the window that lie over the input, along one axis.
        let inside = |start: usize, side: usize| {
            padding.saturating_sub(start)..window.min(side + padding - start)
        };
        let (rows, columns) = (inside(top, input.height), inside(left, input.width));
        for c in 0..input.channels {
            for u in rows.clone() {
                for v in columns.clone() {
                    let tap = c * area + u * window + v;
                    let row = c * input.height + top + u - padding;
                    let under = row * input.width + left + v - padding;
                    for filter in 0..geometry.filters {
                        term(filter * pixels + pixel, filter * taps + tap, under);
                    }
                }
            }
        }
    }
}

/// One model on one row.
pub fn forward(geometry: Geometry, weights: &[f64], bias: &[f64], x: &[f64]) -> Vec<f64> {
    let output = geometry.output();
    let start = |out: usize| if geometry.bias { bias[out / output.pixels()] } else { 0.0 };
    let mut y: Vec<_> = (0..output.features()).map(start).collect();
    for_each_term(geometry, |out, weight, input| y[out] += weights[weight] * x[input]);
    y
}

pub(super) fn expected(op: &Gemm, device: &Device, precision: Precision) -> Result<Vec<Expected>> {
    // The operands are rounded here too, so only the sums differ. Tensor cores may truncate theirs.
    let tolerance = if precision == Precision::F32 { 3e-5 } else { 6e-5 };
    let operands = |buffer: &Buffer<f32>, round: fn(Precision, f32) -> f32| -> Result<Vec<f64>> {
        Ok(device.read(buffer)?.into_iter().map(|value| round(precision, value).into()).collect())
    };
    let geometry = op.geometry;
    let parameters = &op.parameters;
    let (x, y) =
        (operands(&op.x.data, Precision::round)?, operands(&op.y.data, Precision::round_gradient)?);
    let w = operands(&parameters.weights, Precision::round)?;
    let b = widen(device, &parameters.bias)?;
    let [mut new_x, mut new_y, mut new_w, mut new_b] = [&x, &y, &w, &b].map(|v| vec![0.0; v.len()]);

    for model in 0..op.y.models {
        let w_at = model * geometry.filters * geometry.taps();
        let b_at = model * geometry.biases();
        for row in 0..op.y.tiles * TILE {
            let x_at: Vec<_> = op.x.row(model / (op.y.models / op.x.models), row).collect();
            let y_at: Vec<_> = op.y.row(model, row).collect();
            match op.pass {
                Pass::Forward => {
                    let x: Vec<_> = x_at.iter().map(|&at| x[at]).collect();
                    let y = forward(geometry, &w[w_at..], &b[b_at..], &x);
                    y_at.iter().zip(y).for_each(|(&at, value)| new_y[at] = value);
                }
                Pass::InputGradient => for_each_term(geometry, |out, weight, input| {
                    new_x[x_at[input]] += w[w_at + weight] * y[y_at[out]];
                }),
                Pass::WeightGradient => {
                    for_each_term(geometry, |out, weight, input| {
                        new_w[w_at + weight] += x[x_at[input]] * y[y_at[out]];
                    });
                    for (out, &at) in y_at.iter().enumerate().filter(|_| geometry.bias) {
                        new_b[b_at + out / op.y.shape.pixels()] += y[at];
                    }
                }
            }
        }
    }
    op.epilogue.reference(device, &op.y, &mut new_y)?;
    Ok(match op.pass {
        Pass::Forward => vec![Expected::new("y", &op.y.data, new_y, tolerance)],
        Pass::InputGradient => vec![Expected::new("dx", &op.x.data, new_x, tolerance)],
        Pass::WeightGradient => vec![
            Expected::new("dw", &parameters.weights, new_w, tolerance),
            Expected::new("db", &parameters.bias, new_b, tolerance),
        ],
    })
}
