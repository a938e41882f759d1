//! The shapes at which the layers are checked, tuned and benchmarked.

use itertools::{Itertools, chain};

use super::layer::{Gemm, Geometry, Parameters, Pass};
use crate::ops::shortcut::Epilogue;
use crate::runtime::prelude::*;

/// Makes a pass on random operands. `sharing` models read each of `groups` inputs.
fn sample(
    f: &mut Fixture<'_>,
    pass: Pass,
    geometry: Geometry,
    [groups, sharing, tiles]: [usize; 3],
) -> Result<Gemm> {
    let models = groups * sharing;
    let weights = f.uniform(models * geometry.filters * geometry.taps(), -1.0, 1.0)?;
    let parameters =
        Parameters { weights, bias: f.uniform(models * geometry.biases(), -1.0, 1.0)? };
    let x =
        f.tensor(if pass == Pass::InputGradient { models } else { groups }, tiles, geometry.input)?;
    let y = f.tensor(models, tiles, geometry.output())?;
    Gemm::new(f.device, pass, geometry, [&x, &y], &parameters)
}

fn case(name: &str, pass: Pass, sizes: [usize; 3], geometry: Geometry) -> Case {
    Case::new(name, move |f| sample(f, pass, geometry, sizes))
}

/// The same, where a persistent grid has two multiprocessors.
fn on_few_blocks(name: &str, pass: Pass, sizes: [usize; 3], geometry: Geometry) -> Case {
    Case::new(name, move |f| {
        Ok(Gemm { multiprocessors: Some(2), ..sample(f, pass, geometry, sizes)? })
    })
}

/// Batches of about the same size share a replica. A padded layer may have a shortcut, which only the
/// fixed cases check.
pub(super) fn replica(op: &Gemm) -> Replica {
    const MOST_CHECKED_FLOPS: usize = 20_000_000;
    let (Geometry { input, filters, window, padding, stride, .. }, groups) =
        (op.geometry, op.x.models);
    let (sharing, flops) = (op.y.models / groups, op.y.models * TILE * op.geometry.flops());
    let layer = [input.channels, input.height, input.width, filters, window, padding, stride];
    let with = |tiles: usize| {
        let name = [groups, sharing, tiles * TILE].iter().chain(&layer).join("x");
        case(&name, op.pass, [groups, sharing, tiles], op.geometry)
    };
    let checked = with((MOST_CHECKED_FLOPS / flops).clamp(1, 3));
    let checked =
        if op.geometry.is_padded() { checked.only_tuned() } else { checked.checked_within(flops) };
    Replica { checked, timed: with(op.y.tiles.next_power_of_two()) }
}

/// A case for tuning each class of shapes but the smallest. Only a real GPU is worth the larger ones.
fn of_each_class(pass: Pass, geometry: fn(usize) -> Geometry) -> [Case; 3] {
    [("medium", 128), ("large", 896), ("huge", 2048)].map(|(name, width)| {
        let build = move |f: &mut Fixture<'_>| {
            let on_a_gpu = f.device.gpu().is_some() && !f.device.is_emulator();
            let layer = geometry(if on_a_gpu { width } else { 128 });
            let rows = if on_a_gpu { 2 * width } else { 128 }.div_ceil(layer.output().pixels());
            sample(f, pass, layer, [1, 1, rows.div_ceil(TILE)])
        };
        Case::new(name, build).only_tuned()
    })
}

fn layer([channels, height, width, filters, window]: [usize; 5]) -> Geometry {
    Geometry::conv(Shape::image(channels, height, width), filters, window)
}

/// `models` share one input of `rows` rows.
fn benchmark(name: &str, pass: Pass, geometry: Geometry, models: usize, rows: usize) -> Case {
    let cost = cost(geometry, models, rows);
    case(name, pass, [1, models, rows.div_ceil(TILE)], geometry).benchmark(cost)
}

/// The product of two square matrices, from f32 and from operands that are rounded already.
fn squares(side: usize) -> [Case; 2] {
    let layer = Geometry::linear(side, side);
    let from_f32 = benchmark(&format!("matmul/{side}"), Pass::Forward, layer, 1, side);
    let rounded = benchmark(&format!("matmul-rounded/{side}"), Pass::Forward, layer, 1, side);
    [
        from_f32,
        rounded.benchmark(Cost { is_rounded: true, repeatable: false, ..cost(layer, 1, side) }),
    ]
}

fn cost(geometry: Geometry, models: usize, rows: usize) -> Cost {
    let Shape { channels, height, width } = geometry.input;
    let filters = models * geometry.filters;
    let Geometry { window, stride, .. } = geometry;
    let sizes: &[usize] = match (geometry.is_padded(), geometry.is_linear()) {
        // A window of 3 goes without saying.
        (true, _) if window == 3 => &[rows, channels, height, width, filters, stride],
        (true, _) => &[rows, channels, height, width, filters, stride, window],
        (false, true) => &[rows, channels, filters],
        (false, false) => &[rows, channels, height, width, filters, window],
    };
    let activations = rows * (geometry.input.features() + models * geometry.output().features());
    let floats = activations + filters * geometry.taps() + models * geometry.biases();
    let cost = Cost::with_twin(sizes, rows * models * geometry.flops(), floats);
    Cost { repeatable: true, ..cost }
}

/// The benchmarks of the experiments' layers and the user's, of one kind.
fn unpadded_benchmarks(shapes: &Shapes, pass: Pass, linear: bool) -> impl Iterator<Item = Case> {
    let mut layers = vec![
        ("lenet-2".to_owned(), layer([6, 12, 12, 16, 5]), 1),
        ("lenet-3".into(), Geometry::linear(256, 120), 1),
        ("lenet-4".into(), Geometry::linear(120, 84), 1),
        ("lenet-5".into(), Geometry::linear(84, 2), 1),
    ];
    // A first layer has no input gradient.
    if pass != Pass::InputGradient {
        layers.insert(0, ("lenet-1".into(), layer([1, 28, 28, 6, 5]), 1));
        layers.push(("sweep".into(), Geometry::linear(Shapes::MNIST, 1), shapes.models));
    }
    layers.extend(shapes.convs.iter().map(|&sizes| (sizes.iter().join("x"), layer(sizes), 1)));
    layers.extend(
        shapes.linears.iter().map(|&[i, o]| (format!("{i}x{o}"), Geometry::linear(i, o), 1)),
    );
    layers.retain(|(_, geometry, _)| geometry.is_linear() == linear);
    layers
        .into_iter()
        .map(move |(name, layer, models)| benchmark(&name, pass, layer, models, shapes.batch))
}

pub fn conv(shapes: &Shapes, pass: Pass) -> Vec<Case> {
    let checks = [
        case("one-position", pass, [1, 1, 1], layer([1, 3, 3, 1, 3])),
        case("window-1", pass, [2, 1, 1], layer([3, 1, 2, 2, 1])),
        case("primes", pass, [3, 1, 3], layer([3, 7, 11, 7, 3])),
        case("shared-input", pass, [2, 7, 2], layer([2, 6, 9, 3, 5])),
        case("one-row", pass, [2, 1, 2], layer([3, 1, 13, 5, 3])),
        case("many-channels", pass, [1, 1, 1], layer([19, 5, 4, 17, 2])),
        case("past-one-block", pass, [1, 1, 1], layer([33, 3, 4, 131, 2])),
        case("lenet-1", pass, [1, 1, 4], layer([1, 28, 28, 6, 5])).tuned(true),
        case("lenet-2", pass, [1, 1, 4], layer([6, 12, 12, 16, 5])).tuned(true),
    ];
    let tuned = of_each_class(pass, |width| layer([width, 4, 5, width, 2]));
    chain!(checks, tuned, unpadded_benchmarks(shapes, pass, false)).collect()
}

pub fn linear(shapes: &Shapes, pass: Pass) -> Vec<Case> {
    let checks = [
        case("one", pass, [1, 1, 1], Geometry::linear(1, 1)),
        case("primes", pass, [3, 1, 5], Geometry::linear(67, 23)),
        case("shared-input", pass, [2, 13, 3], Geometry::linear(131, 3)),
        on_few_blocks("two-panels", pass, [1, 1, 1], Geometry::linear(1031, 521)),
        on_few_blocks("several-tiles", pass, [1, 1, 17], Geometry::linear(196, 197)),
        case("long-batch", pass, [1, 2, 37], Geometry::linear(64, 5)),
        case("past-one-block", pass, [1, 1, 9], Geometry::linear(133, 139)),
        Case::new("small-gradients", move |f| {
            let op = sample(f, pass, Geometry::linear(19, 21), [1, 1, 2])?;
            // Unscaled, f16 would keep four bits of these at most.
            f.fill(&op.y.data, -1e-6, 1e-6).map(|()| op)
        }),
        case("lenet-3", pass, [1, 1, 4], Geometry::linear(256, 120)).tuned(true),
    ];
    let squares =
        shapes.sizes.iter().filter(|_| pass == Pass::Forward).flat_map(|&side| squares(side));
    let tuned = of_each_class(pass, |width| Geometry::linear(width, width));
    chain!(checks, tuned, unpadded_benchmarks(shapes, pass, true), squares).collect()
}

pub fn padded(shapes: &Shapes, pass: Pass) -> Vec<Case> {
    // Tuning needs a layer that fills a GPU. Elsewhere that would only slow the checks down.
    let resnet = Case::new("resnet", move |f| {
        let on_a_gpu = f.device.gpu().is_some() && !f.device.is_emulator();
        let [channels, side, tiles] = if on_a_gpu { [32, 16, 4] } else { [16, 4, 1] };
        let geometry = layer([channels, side, side, channels, 3]).padded(1, 1, false);
        sample(f, pass, geometry, [1, 1, tiles])
    });
    let mut cases = vec![
        case("one-pixel", pass, [1, 1, 1], layer([1, 1, 1, 1, 3]).padded(1, 1, true)),
        case("primes", pass, [2, 1, 2], layer([3, 5, 11, 7, 3]).padded(1, 1, true)),
        case("wide-margin", pass, [1, 1, 1], layer([2, 3, 2, 3, 3]).padded(2, 1, false)),
        case("no-margin", pass, [1, 1, 1], layer([2, 7, 3, 1, 3]).padded(0, 1, false)),
        case("one-row", pass, [2, 1, 2], layer([3, 1, 18, 5, 5]).padded(0, 2, true)),
        case("stride-alone", pass, [1, 1, 1], layer([2, 8, 10, 3, 3]).padded(0, 2, true)),
        case("halving", pass, [1, 1, 2], layer([5, 6, 7, 11, 3]).padded(1, 2, false)),
        case("shared-input", pass, [2, 3, 1], layer([2, 8, 5, 3, 5]).padded(2, 3, true)),
        case("past-one-block", pass, [1, 1, 1], layer([17, 2, 2, 67, 3]).padded(1, 1, false)),
        on_few_blocks(
            "many-channels",
            pass,
            [2, 1, 1],
            layer([33, 3, 4, 34, 3]).padded(1, 2, true),
        ),
        resnet.tuned(true),
    ];
    cases.extend(of_each_class(pass, |width| layer([width, 2, 4, width, 3]).padded(1, 1, false)));
    let with_shortcut = |name: &str, filters, stride, from| {
        Case::new(name, move |f| {
            let op =
                sample(f, pass, layer([2, 5, 6, filters, 3]).padded(1, stride, true), [2, 2, 2])?;
            Epilogue::sample(f, Some(from), &op.y).map(|epilogue| op.with_epilogue(epilogue))
        })
    };
    if pass == Pass::Forward {
        cases.push(with_shortcut("shortcut", 5, 1, Shape::image(5, 5, 6)));
        cases.push(with_shortcut("wide-shortcut", 33, 2, Shape::image(3, 5, 6)));
        cases.push(with_shortcut("halved-shortcut", 5, 1, Shape::image(2, 9, 12)));
        cases.push(with_shortcut("halving-with-shortcut", 5, 2, Shape::image(3, 5, 6)));
    }
    for (name, from, to) in [("resnet-1", 1, 1), ("resnet-2-halving", 1, 2), ("resnet-3", 3, 3)] {
        let unpadded =
            Geometry::conv(shapes.resnet_stage(from), shapes.resnet_stage(to).channels, 3);
        let geometry = unpadded.padded(1, 1 + to - from, false);
        cases.push(benchmark(name, pass, geometry, 1, shapes.batch));
    }
    for sizes @ [.., window, stride] in &shapes.strided_convs {
        let geometry =
            layer(std::array::from_fn(|at| sizes[at])).padded(window / 2, *stride, false);
        cases.push(benchmark(&sizes.iter().join("x"), pass, geometry, 1, shapes.batch));
    }
    cases
}
