//! Places each layer's tensors in shared memory, and launches `kernels/resnet*.cu`.

use super::layout::{Resnet, ResnetInference, Tables};
use crate::ops::abi::resnet::{Conv as Placed, ResnetArgs, SharedTensor, ZEROS};
use crate::ops::gemm::Geometry;
use crate::runtime::prelude::*;

pub(super) const VARIANTS: Variants = &[
    &CudaVariant::new("on-chip-bf16", "resnet_on_chip_bf16", GRID).at(Precision::Bf16),
    &CudaVariant::new("on-chip-f16", "resnet_on_chip_f16", GRID).at(Precision::F16),
    &CudaVariant::new("on-chip", "resnet_on_chip_f32", GRID),
    &CudaVariant::new("cluster", "resnet_on_chip_cluster_f32", CLUSTER).first_for(&[FEW]),
];

/// The class of so few images that a block for each would leave half of an H100 idle.
const FEW: &str = "few";

pub(super) fn class(op: &ResnetInference) -> &'static str {
    if op.samples.total <= 64 { FEW } else { "" }
}

/// Each launch sets the blocks.
const GRID: PlanOf<ResnetInference> = |_, _| Some(Grid::blocks(0, 256));
const CLUSTER: PlanOf<ResnetInference> = |_, _| Some(Grid { cluster: 4, ..Grid::blocks(0, 128) });

/// Shared memory has two halves of this many bytes, and each holds the largest tensor.
const HALF: u32 = ZEROS as u32 / 2;
/// A launch takes this many images, which keeps it short.
const IMAGES: usize = 8192;
/// The words of a square of 16 filters and 16 channels, with its nine taps, in three planes.
const SQUARE: usize = 9 * 3 * 128;

impl SharedTensor {
    /// A square tensor of at most a half, with its channels in sixteens.
    fn of(shape: Shape, start: u32) -> Option<Self> {
        let bytes = 2 * shape.channels.next_multiple_of(16) * shape.pixels().next_multiple_of(8);
        let fits = shape.height == shape.width && (start % HALF) as usize + bytes <= HALF as usize;
        fits.then_some(Self { start, channels: shape.channels as u32, side: shape.width as u32 })
    }
}

impl Placed {
    fn squares(&self) -> u32 {
        self.y.channels / 16 * self.x.channels.div_ceil(16)
    }
}

/// A layer writes to the half that it does not read. One with a shortcut writes over that or, where
/// it is smaller, behind its own input. `None` if the kernel cannot take the net.
pub(super) fn plan(net: &Resnet) -> Option<Vec<Placed>> {
    let mut all = Vec::<Placed>::new();
    let mut x =
        SharedTensor::of(net.convs.first()?.geometry.input, 0).filter(|x| x.channels == 3)?;
    for conv in &net.convs {
        let Geometry { input, filters, window, padding, stride, bias } = conv.geometry;
        let known = (window, padding, bias) == (3, 1, true) && [16, 32, 64].contains(&filters);
        let follows = input == Shape::image(x.channels as usize, x.side as usize, x.side as usize);
        let shortcut = if conv.has_shortcut { Some(all.last()?.x) } else { None };
        let output = conv.geometry.output();
        let start = match shortcut {
            None => HALF - x.start / HALF * HALF,
            Some(kept) if kept.channels as usize == filters && kept.side == x.side => kept.start,
            // Its input must end where this starts, as it does if it too fits there.
            Some(_) => SharedTensor::of(input, x.start + HALF / 2)?.start,
        };
        let y = SharedTensor::of(output, start).filter(|_| known && follows && stride <= 2)?;
        let reaches = |kept: SharedTensor| {
            let sides = stride == 1 && [kept.side, kept.side.div_ceil(2)].contains(&y.side);
            sides && kept.channels.is_multiple_of(16) && kept.channels <= y.channels
        };
        if !shortcut.is_none_or(reaches) {
            return None;
        }
        all.push(Placed {
            x,
            y,
            shortcut: shortcut.unwrap_or(SharedTensor { start: 0, channels: 0, side: 0 }),
            stride: stride as u32,
            reciprocal: (1_u32 << 16).div_ceil(y.side),
            weights: conv.weights.try_into().ok()?,
            bias: conv.bias.try_into().ok()?,
            first_square: all.last().map_or(0, |last| last.first_square + last.squares()),
        });
        x = y;
    }
    Some(all)
}

pub(super) fn tables(device: &Device, convs: &[Placed]) -> Result<Tables> {
    let squares = convs.iter().map(|conv| conv.squares() as usize).sum();
    Ok(Tables { convs: device.upload(convs)?, squares, packed: device.zeros(squares * SQUARE)? })
}

pub(super) fn run(op: &ResnetInference, launch: &Launch<'_>) -> Result<()> {
    let ResnetInference { net, tables, samples, .. } = op;
    let args = |first_row: usize| {
        args!(ResnetArgs {
            inputs: op.inputs.args(),
            samples: samples.buffer,
            parameters: net.parameters,
            convs: tables.convs,
            packed: tables.packed.cast(),
            scores: op.scores.data,
            conv_count: net.convs.len(),
            total: samples.total,
            first_row,
            outputs: net.head.map_or(0, |head| head.outputs),
            head_weights: net.head.map_or(0, |head| head.weights),
            head_bias: net.head.map_or(0, |head| head.bias),
            scales: op.standardising().map(|[scale, _]| scale),
            shifts: op.standardising().map(|[_, shift]| shift),
        })
    };
    let packer = format!("resnet_pack_{}", launch.precision.name());
    // SAFETY: the constructor held the parameters, the rows and the scores to their buffers, `plan`
    // the tensors to shared memory, and `tables` made room for the weights.
    unsafe {
        launch.gpu.launch(&packer, Grid::blocks(tables.squares, 9 * 32), &args(0))?;
        (0..samples.total).step_by(IMAGES).try_for_each(|first| {
            let blocks = IMAGES.min(samples.total - first) * launch.grid.cluster as usize;
            launch.queue_on(Grid { blocks, ..launch.grid }, &args(first))
        })
    }
}
