//! Residual nets with random weights.

use super::layout::{Conv, Head, Resnet, ResnetInference};
use crate::ops::batch::{Inputs, Scaling, Scores};
use crate::ops::gemm::Geometry;
use crate::runtime::prelude::*;

/// The stem, and then a block for each of these widths. One that is wider than the last halves the
/// image.
fn convs(side: usize, blocks: &[usize]) -> Vec<(Geometry, bool)> {
    let conv = |input, filters, stride| Geometry::conv(input, filters, 3).padded(1, stride, true);
    let mut all = vec![(conv(Shape::image(3, side, side), 16, 1), false)];
    for &filters in blocks {
        let input = all[all.len() - 1].0.output();
        let first = conv(input, filters, filters / input.channels);
        all.extend([(first, false), (conv(first.output(), filters, 1), true)]);
    }
    all
}

fn build(
    f: &mut Fixture<'_>,
    layers: &[(Geometry, bool)],
    classes: Option<usize>,
    rows: usize,
) -> Result<ResnetInference> {
    let mut values = Vec::new();
    let mut place = |len: usize, taps: usize| {
        let bound = (4.0 / taps as f32).sqrt();
        values.extend(f.values(len, -bound, bound));
        values.len() - len
    };
    let convs = Vec::from_iter(layers.iter().map(|&(geometry, has_shortcut)| {
        let weights = place(geometry.filters * geometry.taps(), geometry.taps());
        Conv { geometry, weights, bias: place(geometry.filters, 100), has_shortcut }
    }));
    let last = layers[layers.len() - 1].0.filters;
    let head = classes.map(|outputs| Head {
        outputs,
        weights: place(outputs * last, last),
        bias: place(outputs, 4),
    });
    let channels = [[0.4, 0.2], [0.5, 0.3], [0.6, 0.25]];
    let net = Resnet { parameters: f.device.upload(&values)?, channels, convs, head };
    let width = layers[0].0.input.features();
    let inputs = Inputs::upload(f.device, &f.bytes(rows * width), width)?;
    let images = (&inputs, Scaling { scale: 1.0 / 255.0, shift: 0.01 }, &f.samples(1, rows, 1)?);
    let scores = Scores::zeros(f.device, 1, classes.unwrap_or(last), rows)?;
    Ok(ResnetInference::new(f.device, images, net, &scores)?.expect("the kernel takes these nets"))
}

pub(super) fn all(shapes: &Shapes) -> Vec<Case> {
    let case = |name: &str, layers: Vec<_>, classes, rows| {
        Case::new(name, move |f| build(f, &layers, classes, rows))
    };
    let [images, side, blocks] = shapes.resnet;
    let whole = convs(side, &[16, 32, 64].map(|filters| vec![filters; blocks]).concat());
    let flops = images * whole.iter().map(|(conv, _)| conv.flops()).sum::<usize>();
    let weights = whole.iter().map(|(conv, _)| conv.filters * conv.taps()).sum::<usize>();
    let cost = Cost::new(&shapes.resnet, flops, images * 3 * side * side + 4 * weights);
    vec![
        case("one-pixel", convs(1, &[16, 32, 64]), Some(1), 1),
        case("stem", convs(2, &[]), None, 2),
        case("primes", convs(7, &[16, 32, 32, 64, 64]), Some(11), 3),
        case("ragged", convs(29, &[32, 64]), None, 1),
        case("full-size", convs(32, &[16, 32, 64]), Some(10), 1),
        case("images", whole, Some(10), images).benchmark(Cost { repeatable: true, ..cost }),
    ]
}
