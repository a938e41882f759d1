//! The net in plain f64, rounded where the kernel rounds.

use super::layout::{Conv, Head, ResnetInference};
use crate::ops::batch::Scaling;
use crate::ops::gemm::{Geometry, reference::forward};
use crate::ops::mean_pool;
use crate::ops::shortcut::Shortcut;
use crate::runtime::prelude::*;

pub(super) fn expected(
    op: &ResnetInference,
    device: &Device,
    precision: Precision,
) -> Result<Vec<Expected>> {
    // A sum near the middle of two 16-bit values may go to the other, and later layers see that.
    let tolerance = match precision {
        Precision::Bf16 => 8e-3,
        Precision::F32 => 3e-6,
        _ => 1e-3,
    };
    let round = |value: f64| f64::from(precision.round(value as f32));
    let parameters = widen(device, &op.net.parameters)?;
    let rounded = Vec::from_iter(parameters.iter().copied().map(round));
    let image = op.net.convs[0].geometry.input;
    let stored = op.inputs.viewer(device, Scaling { scale: 1.0, shift: 0.0 }, image)?;
    let total = op.samples.total;
    let mut scores = vec![0.0; op.scores.data.len()];
    for (row, sample) in op.samples.read(device)?.iter().enumerate() {
        let standardised = stored.see(sample).into_iter().enumerate().map(|(at, value)| {
            let [scale, shift] = op.standardising()[at / image.pixels()].map(f64::from);
            round(value * scale + shift)
        });
        let mut x = (image, Vec::from_iter(standardised));
        let mut before = x.clone();
        for &Conv { geometry, weights, bias, has_shortcut } in &op.net.convs {
            let mut z = forward(geometry, &rounded[weights..], &parameters[bias..], &x.1);
            if has_shortcut {
                let links = Shortcut::between(before.0, geometry.output()).links();
                links.for_each(|(to, from)| z[to] += before.1[from]);
            }
            let y = z.into_iter().map(|z| round(z.max(0.0))).collect();
            before = std::mem::replace(&mut x, (geometry.output(), y));
        }
        let mut outputs = mean_pool::reference(x.0, &x.1);
        if let Some(Head { outputs: count, weights, bias }) = op.net.head {
            let head = Geometry::linear(outputs.len(), count);
            outputs = forward(head, &parameters[weights..], &parameters[bias..], &outputs);
        }
        scores[row..].iter_mut().step_by(total).zip(outputs).for_each(|(to, value)| *to = value);
    }
    Ok(vec![Expected::new("scores", &op.scores.data, scores, tolerance)])
}
