//! The shapes at which the layers are checked and tuned.

use super::{Gemm, Geometry, Parameters, Pass};
use crate::error::Result;
use crate::ops::case::{Case, Fixture};
use crate::ops::shortcut::Epilogue;
use crate::runtime::{Shape, TILE};

impl Gemm {
    /// On random operands. `sharing` models read each of `groups` inputs.
    pub fn sample(
        f: &mut Fixture<'_>,
        pass: Pass,
        geometry: Geometry,
        [groups, sharing, tiles]: [usize; 3],
    ) -> Result<Self> {
        let models = groups * sharing;
        let weights = f.uniform(models * geometry.filters * geometry.taps(), -1.0, 1.0)?;
        let bias = f.uniform(models * geometry.biases(), -1.0, 1.0)?;
        let parameters = Parameters { weights, bias };
        let x = f.tensor(groups, tiles, geometry.input)?;
        let dy = f.tensor(models, tiles, geometry.output())?;
        match pass {
            Pass::Forward => Self::forward(f.device, geometry, &x, &parameters),
            Pass::InputGradient => Self::input_gradient(f.device, geometry, &parameters, &dy),
            Pass::WeightGradient => Self::weight_gradient(f.device, geometry, &x, &dy, &parameters),
        }
    }
}

/// A name, the groups, the models in each, the tiles, and the layer.
type CaseShape = (&'static str, usize, usize, usize, Geometry);

const fn conv(
    channels: usize,
    height: usize,
    width: usize,
    filters: usize,
    window: usize,
) -> Geometry {
    Geometry::conv(Shape::image(channels, height, width), filters, window)
}

pub const CONV: &[CaseShape] = &[
    ("one-position", 1, 1, 1, conv(1, 3, 3, 1, 3)),
    ("window-1", 2, 1, 1, conv(3, 1, 2, 2, 1)),
    ("primes", 3, 1, 3, conv(3, 7, 11, 7, 3)),
    ("shared-input", 2, 7, 2, conv(2, 6, 9, 3, 5)),
    ("many-channels", 1, 1, 1, conv(19, 5, 4, 17, 2)),
    ("past-one-block", 1, 1, 1, conv(33, 3, 4, 131, 2)),
    ("lenet-1", 1, 1, 4, conv(1, 28, 28, 6, 5)),
    ("lenet-2", 1, 1, 4, conv(6, 12, 12, 16, 5)),
];

pub const LINEAR: &[CaseShape] = &[
    ("one", 1, 1, 1, Geometry::linear(1, 1)),
    ("primes", 3, 1, 5, Geometry::linear(67, 23)),
    ("shared-input", 2, 13, 3, Geometry::linear(131, 3)),
    ("two-panels", 1, 1, 1, Geometry::linear(1031, 521)),
    ("long-batch", 1, 2, 37, Geometry::linear(64, 5)),
    ("past-one-block", 1, 1, 9, Geometry::linear(133, 139)),
    ("small-gradients", 1, 1, 2, Geometry::linear(19, 21)),
    ("lenet-3", 1, 1, 64 / TILE, Geometry::linear(256, 120)),
];

pub fn of(shapes: &[CaseShape], pass: Pass) -> Vec<Case> {
    let case = |&(name, groups, sharing, tiles, geometry): &CaseShape| {
        let build = move |f: &mut Fixture<'_>| {
            let op = Gemm::sample(f, pass, geometry, [groups, sharing, tiles])?;
            if name == "small-gradients" {
                // Unscaled, f16 would keep four bits of these at most.
                f.device.write(&op.y.data, &f.values(op.y.data.len(), -1e-6, 1e-6))?;
            }
            Ok(op)
        };
        Case::new(name, build).timed(name.starts_with("lenet"))
    };
    shapes.iter().map(case).collect()
}

pub fn padded(pass: Pass) -> Vec<Case> {
    let layer = |unpadded, padding, stride, bias| Geometry { padding, stride, bias, ..unpadded };
    let mut cases = of(
        &[
            ("one-pixel", 1, 1, 1, layer(conv(1, 1, 1, 1, 3), 1, 1, true)),
            ("primes", 2, 1, 2, layer(conv(3, 5, 11, 7, 3), 1, 1, true)),
            ("wide-margin", 1, 1, 1, layer(conv(2, 3, 2, 3, 3), 2, 1, false)),
            ("no-margin", 1, 1, 1, layer(conv(2, 7, 3, 1, 3), 0, 1, false)),
            ("halving", 1, 1, 2, layer(conv(5, 6, 7, 11, 3), 1, 2, false)),
            ("shared-input", 2, 3, 1, layer(conv(2, 8, 5, 3, 5), 2, 3, true)),
            ("past-one-block", 1, 1, 1, layer(conv(17, 2, 2, 67, 3), 1, 1, false)),
        ],
        pass,
    );
    // Tuning needs a layer that fills a card. Elsewhere that would only slow the checks down.
    let timed = Case::new("resnet", move |f| {
        let on_a_card = f.device.gpu().is_some() && !f.device.is_emulator();
        let (channels, side, tiles) = if on_a_card { (32, 16, 4) } else { (16, 4, 1) };
        let geometry = layer(conv(channels, side, side, channels, 3), 1, 1, false);
        Gemm::sample(f, pass, geometry, [1, 1, tiles])
    });
    cases.push(timed.timed(true));
    let finished = |(name, stride, from): (&str, usize, Shape)| {
        Case::new(name, move |f| {
            let op = Gemm::sample(f, pass, layer(conv(2, 5, 6, 5, 3), 1, stride, true), [2, 2, 2])?;
            let finish = Epilogue::sample(f, Some(from), &op.y)?;
            Gemm::forward_into(f.device, op.geometry, &op.x, &op.parameters, finish, &op.y)
        })
    };
    if pass == Pass::Forward {
        let image = Shape::image;
        cases.extend(
            [
                ("shortcut", 1, image(5, 5, 6)),
                ("halved-shortcut", 1, image(2, 9, 12)),
                ("halving-with-shortcut", 2, image(3, 5, 6)),
            ]
            .map(finished),
        );
    }
    cases
}
