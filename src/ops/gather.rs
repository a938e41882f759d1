//! A batch's rows, as the first layer's input.

use super::batch::{Batch, CropFlip, Inputs, Sample, Scaling};
use crate::device::simd::transposed;
use crate::ops::abi;
use crate::runtime::prelude::*;

pub static INFO: OpInfo =
    OpInfo::new("gather", &[&CudaVariant::new("plain", "gather", GRID)], cases);
const GRID: PlanOf<Gather> = |op, _| Some(Grid::covering(op.x.data.len()));

/// `x[group][r][c] = inputs[row of sample r][c] * scale + shift`, and 0 in padding rows. An
/// image is taken in its sample's view.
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
        assert!(!inputs.are_sparse());
        assert!(shape.features() == inputs.width && batch.samples.row_bound <= inputs.rows);
        let x = Tensor::zeros(device, batch.samples.groups, batch.tiles(), shape)?;
        Ok(Self { inputs: inputs.clone(), batch: batch.clone(), scaling, x })
    }
}

/// Stored rows, and how a net sees them.
pub(super) struct Source<'a> {
    pub inputs: &'a Inputs,
    /// The contents of `inputs`.
    pub words: &'a [u32],
    pub scaling: Scaling,
    pub shape: Shape,
}

impl Source<'_> {
    /// Fills `[feature][TILE]` with the first samples' rows, and with zeros past the last.
    #[inline(always)]
    pub fn fill<S: Simd>(&self, simd: S, samples: &[Sample], tile: &mut [f32]) {
        let Scaling { scale, shift } = self.scaling;
        let tile = tile.as_chunks_mut::<TILE>().0;
        self.transpose(simd, samples, tile);
        for lane in 0..TILE {
            let column = tile.iter_mut().map(|feature| &mut feature[lane]);
            match samples.get(lane) {
                Some(sample) if sample.view != 0 => {
                    let row = self.inputs.row(self.words, sample.row as usize);
                    for (x, at) in column.zip(CropFlip::new(sample.view).sources(self.shape)) {
                        *x = at.map_or(0.0, |at| row.at(at)) * scale + shift;
                    }
                }
                Some(_) => {}
                None => column.for_each(|x| *x = 0.0),
            }
        }
    }

    /// Fills a tile with its samples' rows as they are stored. Whole words move into their lanes,
    /// a block at a time, and are then unpacked and scaled.
    #[inline(always)]
    fn transpose<S: Simd>(&self, simd: S, samples: &[Sample], tile: &mut [[f32; TILE]]) {
        const BLOCK: usize = 64;
        let Self { inputs: &Inputs { pitch, floats, .. }, words, .. } = *self;
        let each = if floats { 1 } else { 4 };
        let mut block = [[0; TILE]; BLOCK];
        for (first, features) in (0..pitch).step_by(BLOCK).zip(tile.chunks_mut(BLOCK * each)) {
            for lane in (0..TILE.min(samples.len())).step_by(4) {
                // Past the last sample, that one is taken again.
                let rows: [_; 4] = std::array::from_fn(|i| {
                    let start = samples[(lane + i).min(samples.len() - 1)].row as usize * pitch;
                    words[start..][first..pitch.min(first + BLOCK)].as_chunks::<4>().0
                });
                for (at, lines) in (0..rows[0].len()).zip(block.as_chunks_mut::<4>().0) {
                    let square = transposed([rows[0][at], rows[1][at], rows[2][at], rows[3][at]]);
                    for (line, four) in lines.iter_mut().zip(square) {
                        line[lane..lane + 4].copy_from_slice(&four);
                    }
                }
            }
            for (features, line) in features.chunks_mut(each).zip(&block) {
                for (lane, &words) in
                    (0..).step_by(S::F32_LANES).zip(bytemuck::cast_slice::<_, S::u32s>(line))
                {
                    for (shift, feature) in [0, 8, 16, 24].into_iter().zip(&mut *features) {
                        let value = match floats {
                            true => Floats::new(simd, pulp::cast(words)),
                            false => Floats::from_byte(simd, words, shift),
                        };
                        (value * self.scaling.scale + self.scaling.shift).store(feature, lane);
                    }
                }
            }
        }
    }
}

impl TaskKernel for Gather {
    /// A task is one tile of one group.
    #[inline(always)]
    unsafe fn task<S: Simd>(&self, simd: S, task: usize) {
        let size = self.inputs.width * TILE;
        // SAFETY: only this task writes this tile, and no task writes anything else.
        let (tile, samples, words) = unsafe {
            let samples = self.batch.of_model(task / self.x.tiles, self.x.models);
            (self.x.data.part_mut(task * size, size), samples, self.inputs.words.all())
        };
        let samples = &samples[task % self.x.tiles * TILE..];
        Source { inputs: &self.inputs, words, scaling: self.scaling, shape: self.x.shape }
            .fill(simd, samples, tile);
    }
}

impl Op for Gather {
    fn info(&self) -> &'static OpInfo {
        &INFO
    }

    fn work(&self) -> Work {
        Work::over(&self.x)
    }

    fn cpu(&self, cpu: Cpu<'_>) {
        cpu.launch(self, self.x.models * self.x.tiles, self.inputs.width * TILE * 16);
    }

    fn cuda(&self, launch: &Launch<'_>) -> Result<()> {
        let args = args!(abi::batch::GatherArgs {
            inputs: self.inputs.args(),
            batch: self.batch.args(),
            x: self.x,
            scale: self.scaling.scale,
            shift: self.scaling.shift,
            height: self.x.shape.height,
            width: self.x.shape.width,
        });
        // SAFETY: `new` sized `x` for the batch, and held the samples' rows to the inputs.
        unsafe { launch.queue(&args) }
    }

    fn reference(&self, device: &Device, _: Precision) -> Result<Vec<Expected>> {
        let images = self.inputs.viewer(device, self.scaling, self.x.shape)?;
        let mut x = vec![0.0; self.x.data.len()];
        for (group, samples) in self.batch.read(device, self.x.models)?.iter().enumerate() {
            for (r, sample) in samples.iter().enumerate() {
                self.x.row(group, r).zip(images.see(sample)).for_each(|(at, v)| x[at] = v);
            }
        }
        Ok(vec![Expected::new("x", &self.x.data, x, 1e-6)])
    }
}

fn cases(&Shapes { batch: rows, .. }: &Shapes) -> Vec<Case> {
    const SCALING: Scaling = Scaling { scale: 0.013, shift: -0.4 };
    let flat = |name: &str, [groups, size, rows, width]: [usize; 4], floats| {
        Case::new(name, move |f| {
            let inputs = f.inputs(size + rows, width, floats)?;
            let batch = f.batch(groups, size, rows, 2)?;
            Gather::new(f.device, &inputs, &batch, SCALING, Shape::flat(width))
        })
    };
    let width = Shapes::MNIST;
    let cost = Cost { bytes: 5 * rows * width, ..Cost::with_twin(&[rows, width], 0, 0) };
    vec![
        flat("1x1x1-bytes", [1, 1, 1, 1], false),
        flat("3x17x13-bytes", [3, 37, 17, 13], false),
        flat("2x19x7-floats", [2, 19, 19, 7], true),
        flat("1x64x784-bytes", [1, 64, 64, 784], false).tuned(true),
        Case::new("views", |f| {
            let shape = Shape::image(2, 7, 11);
            let batch = f.batch(2, 19, 19, 2)?;
            let inputs = f.inputs(38, shape.features(), true)?;
            let batch = Batch { samples: f.viewed(&batch.samples)?, ..batch };
            Gather::new(f.device, &inputs, &batch, Scaling { scale: 1.3, ..SCALING }, shape)
        }),
        Case::new("past-the-end", |f| {
            Gather::new(f.device, &f.inputs(8, 2, true)?, &f.late_batch()?, SCALING, Shape::flat(2))
        }),
        flat("mnist", [1, rows, rows, width], false).benchmark(cost),
    ]
}
