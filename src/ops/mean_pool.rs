//! Global mean pooling: `y[c]` is the mean of `x[c]`'s pixels, and each pixel's gradient is
//! `dy[c] / pixels`.

use std::ops::Range;

use super::case::{Case, Expected, widen};
use crate::device::simd::{Cpu, Kernel, Simd};
use crate::device::{Device, Gpu, Grid};
use crate::error::Result;
use crate::runtime::{Op, OpInfo, Shape, TILE, Tensor, kernel_struct};

/// Forward, then backward.
pub static MEAN_POOL: [OpInfo; 2] = [
    OpInfo { name: "mean-pool-forward", cuda: &["plain"], cases: || cases(false) },
    OpInfo { name: "mean-pool-backward", cuda: &["plain"], cases: || cases(true) },
];

/// In the backward pass both tensors hold gradients, and `x` is the one written.
pub struct MeanPool {
    backward: bool,
    pub x: Tensor,
    pub y: Tensor,
}

/// One row, in f64.
pub fn reference(shape: Shape, x: &[f64]) -> Vec<f64> {
    x.chunks(shape.pixels()).map(|plane| plane.iter().sum::<f64>() / plane.len() as f64).collect()
}

impl MeanPool {
    pub fn forward(device: &Device, x: &Tensor) -> Result<Self> {
        let y = Tensor::zeros(device, x.models, x.tiles, Shape::flat(x.shape.channels))?;
        Ok(Self { backward: false, x: x.clone(), y })
    }

    pub fn backward(device: &Device, input: Shape, dy: &Tensor) -> Result<Self> {
        assert_eq!(dy.shape, Shape::flat(input.channels));
        let x = Tensor::zeros(device, dy.models, dy.tiles, input)?;
        Ok(Self { backward: true, x, y: dy.clone() })
    }
}

impl Kernel for MeanPool {
    /// A task is one channel of one tile.
    #[inline(always)]
    unsafe fn run<S: Simd>(&self, _: S, tasks: Range<usize>) {
        let pixels = self.x.shape.pixels();
        for plane in tasks {
            // SAFETY: this plane of both tensors belongs to this task.
            let (x, y) = unsafe {
                let x = self.x.data.part_mut(plane * pixels * TILE, pixels * TILE);
                let y = self.y.data.part_mut(plane * TILE, TILE);
                (x.as_chunks_mut::<TILE>().0, &mut y.as_chunks_mut::<TILE>().0[0])
            };
            if self.backward {
                x.fill(y.map(|slope| slope / pixels as f32));
                continue;
            }
            let mut sum = [0.0; TILE];
            for column in x {
                sum.iter_mut().zip(column).for_each(|(sum, value)| *sum += *value);
            }
            *y = sum.map(|sum| sum / pixels as f32);
        }
    }
}

impl Op for MeanPool {
    fn info(&self) -> &'static OpInfo {
        &MEAN_POOL[usize::from(self.backward)]
    }

    fn cpu(&self, cpu: Cpu<'_>) {
        cpu.launch(self, self.x.planes(), self.x.shape.pixels() * TILE * 16);
    }

    fn cuda(&self, gpu: &Gpu, _: &str) -> Result<()> {
        kernel_struct! {
            struct Args { x: u64, y: u64, planes: u64, pixels: u64 }
        }
        let args = Args {
            x: self.x.data.address(),
            y: self.y.data.address(),
            planes: self.x.planes() as u64,
            pixels: self.x.shape.pixels() as u64,
        };
        let (entry, written) = match self.backward {
            false => ("mean_pool_forward", &self.y),
            true => ("mean_pool_backward", &self.x),
        };
        // SAFETY: the constructors gave `y` one column for each plane of `x`.
        unsafe { gpu.launch(entry, Grid::covering(written.data.len()), args) }
    }

    fn reference(&self, device: &Device) -> Result<Vec<Expected>> {
        let (mut x, mut y) = (widen(device, &self.x.data)?, widen(device, &self.y.data)?);
        let shape = self.x.shape;
        for model in 0..self.x.models {
            for row in 0..self.x.tiles * TILE {
                if self.backward {
                    for (feature, at) in self.x.row(model, row).enumerate() {
                        let slope = y[self.y.index(model, row, feature / shape.pixels())];
                        x[at] = slope / shape.pixels() as f64;
                    }
                } else {
                    let x = Vec::from_iter(self.x.row(model, row).map(|at| x[at]));
                    let means = self.y.row(model, row).zip(reference(shape, &x));
                    means.for_each(|(at, mean)| y[at] = mean);
                }
            }
        }
        Ok(vec![match self.backward {
            false => Expected::new("y", &self.y.data, y, 3e-6),
            true => Expected::new("dx", &self.x.data, x, 3e-7),
        }])
    }
}

fn cases(backward: bool) -> Vec<Case> {
    let case = |(name, models, tiles, shape): (&'static str, _, _, Shape)| {
        Case::new(name, move |f| match backward {
            false => MeanPool::forward(f.device, &f.tensor(models, tiles, shape)?),
            true => {
                let dy = f.tensor(models, tiles, Shape::flat(shape.channels))?;
                MeanPool::backward(f.device, shape, &dy)
            }
        })
        .timed(name == "primes")
    };
    [("one", 1, 1, Shape::flat(1)), ("primes", 3, 2, Shape::image(5, 7, 11))].map(case).into()
}
