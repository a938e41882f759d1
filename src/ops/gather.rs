//! A batch's rows, as the first layer's input.

use std::ops::Range;

use super::batch::{Batch, BatchArgs, CropFlip, Inputs, InputsArgs, Row, Scaling};
use super::case::{Case, Expected};
use crate::device::simd::{Cpu, Kernel, Simd};
use crate::device::{Device, Gpu, Grid};
use crate::error::{Result, to_u32};
use crate::runtime::{Op, OpInfo, Shape, TILE, Tensor, kernel_struct};

pub static INFO: OpInfo = OpInfo { name: "gather", cuda: &["plain"], cases };

/// `x[group][r][c] = inputs[row of draw r][c] * scale + shift`, and 0 in padding rows. An
/// image is taken in its draw's view.
pub struct Gather {
    inputs: Inputs,
    batch: Batch,
    scaling: Scaling,
    pub x: Tensor,
}

impl Gather {
    pub fn new(
        device: &Device,
        inputs: &Inputs,
        batch: &Batch,
        scaling: Scaling,
        shape: Shape,
    ) -> Result<Self> {
        assert!(shape.features() == inputs.width && batch.samples.row_bound <= inputs.rows);
        let x = Tensor::zeros(device, batch.samples.groups, batch.tiles(), shape)?;
        Ok(Self { inputs: inputs.clone(), batch: batch.clone(), scaling, x })
    }
}

impl Kernel for Gather {
    /// A task is one tile of one group.
    #[inline(always)]
    unsafe fn run<S: Simd>(&self, _: S, tasks: Range<usize>) {
        let (Scaling { scale, shift }, size) = (self.scaling, self.inputs.width * TILE);
        for task in tasks {
            // SAFETY: only this task writes this tile, and no task writes anything else.
            let (tile, samples, words) = unsafe {
                let samples = self.batch.of_model(task / self.x.tiles, self.x.models);
                (self.x.data.part_mut(task * size, size), samples, self.inputs.words.all())
            };
            let samples = &samples[task % self.x.tiles * TILE..];
            let tile = tile.as_chunks_mut::<TILE>().0;
            for lane in 0..TILE {
                let column = tile.iter_mut().map(|feature| &mut feature[lane]);
                let view = samples.get(lane).map_or(0, |draw| draw.view);
                match samples.get(lane).map(|draw| self.inputs.row(words, draw.row as usize)) {
                    Some(row) if view != 0 => {
                        for (x, at) in column.zip(CropFlip::new(view).sources(self.x.shape)) {
                            *x = at.map_or(0.0, |at| row.at(at)) * scale + shift;
                        }
                    }
                    Some(Row::Bytes(row)) => {
                        column.zip(row).for_each(|(x, &raw)| *x = f32::from(raw) * scale + shift);
                    }
                    Some(Row::Floats(row)) => {
                        column.zip(row).for_each(|(x, &raw)| *x = raw * scale + shift);
                    }
                    None => column.for_each(|x| *x = 0.0),
                }
            }
        }
    }
}

impl Op for Gather {
    fn info(&self) -> &'static OpInfo {
        &INFO
    }

    fn cpu(&self, cpu: Cpu<'_>) {
        cpu.launch(self, self.x.models * self.x.tiles, self.inputs.width * TILE * 16);
    }

    fn cuda(&self, gpu: &Gpu, _: &str) -> Result<()> {
        kernel_struct! {
            struct Args {
                inputs: InputsArgs, batch: BatchArgs, x: u64,
                scale: f32, shift: f32, height: u32, width: u32,
            }
        }
        let (Scaling { scale, shift }, x) = (self.scaling, self.x.data.address());
        let (height, width) = (to_u32(self.x.shape.height)?, to_u32(self.x.shape.width)?);
        let args = Args {
            inputs: self.inputs.args()?,
            batch: self.batch.args()?,
            x,
            scale,
            shift,
            height,
            width,
        };
        // SAFETY: `new` sized `x` for the batch, and held the draws' rows to the inputs.
        unsafe { gpu.launch("gather", Grid::covering(self.x.data.len()), args) }
    }

    fn reference(&self, device: &Device) -> Result<Vec<Expected>> {
        let seen = self.inputs.viewer(device, self.scaling, self.x.shape)?;
        let mut x = vec![0.0; self.x.data.len()];
        for (group, samples) in self.batch.read(device, self.x.models)?.iter().enumerate() {
            for (r, draw) in samples.iter().enumerate() {
                self.x.row(group, r).zip(seen(draw)).for_each(|(at, v)| x[at] = v);
            }
        }
        Ok(vec![Expected::new("x", &self.x.data, x, 1e-6)])
    }
}

fn cases() -> Vec<Case> {
    let shapes = [
        (1, 1, 1, 1, false),
        (3, 37, 17, 13, false),
        (2, 19, 19, 7, true),
        (1, 64, 64, 784, false),
    ];
    let case = |(groups, size, rows, width, floats)| {
        let kind = if floats { "floats" } else { "bytes" };
        Case::new(format!("{groups}x{rows}x{width}-{kind}"), move |f| {
            let inputs = f.inputs(size + rows, width, floats)?;
            let scaling = Scaling { scale: 0.013, shift: -0.4 };
            Gather::new(
                f.device,
                &inputs,
                &f.batch(groups, size, rows, 2)?,
                scaling,
                Shape::flat(width),
            )
        })
        .timed(width == 784)
    };
    let viewed = Case::new("views", |f| {
        let (shape, batch) = (Shape::image(2, 7, 11), f.batch(2, 19, 19, 2)?);
        let (inputs, samples) = (f.inputs(38, shape.features(), true)?, f.viewed(&batch.samples)?);
        let scaling = Scaling { scale: 1.3, shift: -0.4 };
        Gather::new(f.device, &inputs, &Batch { samples, ..batch }, scaling, shape)
    });
    shapes.map(case).into_iter().chain([viewed]).collect()
}
