//! Batch norm. For each model and channel, over the `n` pixels of the batch's real rows:
//!
//! ```text
//! h = (x - mean) / sqrt(variance + 1e-5)        y = epilogue(scale * h + shift)
//! dshift = sum of g      dscale = sum of g h    dx = scale (g - dshift / n - h dscale / n) / sqrt(..)
//! ```
//!
//! where `g` is the gradient that passes the epilogue's ReLU. Training takes the batch's own mean
//! and variance, and moves the running ones a tenth of the way to them (the variance times `n / (n
//! - 1)`). Inference takes the running ones. Padding rows enter no sum, and their `dx` is zero.

mod cpu;
mod layer;
pub mod reference;

pub use layer::{BatchNorm, BatchNormBackward, EPSILON, Measured, Moments};

use super::gemm::Parameters;
use super::shortcut::{Epilogue, MaskedGrad};
use crate::ops::abi;
use crate::runtime::prelude::*;

pub static FORWARD: OpInfo = OpInfo::new("batch-norm-forward", FORWARD_VARIANTS, |shapes| {
    cases(shapes, 3, |case, f| case.forward(f, true))
});
pub static INFERENCE: OpInfo = OpInfo::new("batch-norm-inference", FORWARD_VARIANTS, |shapes| {
    cases(shapes, 3, |case, f| case.forward(f, false))
});
pub static BACKWARD: OpInfo = OpInfo::new("batch-norm-backward", BACKWARD_VARIANTS, |shapes| {
    cases(shapes, 4, CaseShape::backward)
});
const FORWARD_VARIANTS: Variants =
    &[&CudaVariant::new("vector", "norm_forward_vector", |op: &BatchNorm, _| grid(&op.x))];
const BACKWARD_VARIANTS: Variants =
    &[&CudaVariant::new("vector", "norm_backward_vector", |op: &BatchNormBackward, _| grid(&op.x))];

/// A thread block takes a plane, and a thread four rows of about four pixels, if there are enough.
fn grid(x: &Tensor) -> Option<Grid> {
    Some(Grid::blocks(x.planes(), x.shape.pixels().next_multiple_of(32).min(512) as u32))
}

/// `Planes` in the kernels.
fn planes(x: &Tensor, measured: Option<&Measured>) -> Args<abi::batch_norm::Planes> {
    args!(abi::batch_norm::Planes {
        x,
        moments: measured.map(|measured| &measured.moments),
        partial: measured.map(|measured| &measured.partial),
        tiles: x.tiles,
        channels: x.shape.channels,
        width: x.shape.width,
        pixels: x.shape.pixels(),
        rows: measured.map_or(0, |measured| measured.rows),
        unused: 0_u32,
    })
}

impl Op for BatchNorm {
    fn info(&self) -> &'static OpInfo {
        if self.measured.is_some() { &FORWARD } else { &INFERENCE }
    }

    fn work(&self) -> Work {
        Work::over(&self.x)
    }

    fn cpu(&self, cpu: Cpu<'_>) {
        cpu::launch(cpu, self, &self.x);
    }

    fn cuda(&self, launch: &Launch<'_>) -> Result<()> {
        let planes = planes(&self.x, self.measured.as_ref());
        let args = args!(abi::batch_norm::BatchNormArgs {
            planes,
            epilogue: self.epilogue.args(self.y.shape),
            scales: self.parameters.weights,
            shifts: self.parameters.bias,
            running: self.running,
            y: self.y,
        });
        // SAFETY: `new` held every buffer to the planes of `x`.
        unsafe {
            if self.measured.is_some() {
                launch.gpu.launch("norm_moments_vector", launch.grid, &planes)?;
            }
            launch.queue(&args)
        }
    }

    fn reference(&self, device: &Device, _: Precision) -> Result<Vec<Expected>> {
        reference::forward(self, device)
    }
}

impl Op for BatchNormBackward {
    fn info(&self) -> &'static OpInfo {
        &BACKWARD
    }

    fn work(&self) -> Work {
        Work::over(&self.x)
    }

    fn cpu(&self, cpu: Cpu<'_>) {
        cpu::launch(cpu, self, &self.x);
    }

    fn cuda(&self, launch: &Launch<'_>) -> Result<()> {
        let args = args!(abi::batch_norm::BatchNormGradientArgs {
            planes: planes(&self.x, Some(&self.measured)),
            grads: self.grads.args(),
            scales: self.scales,
            dscales: self.gradients.weights,
            dshifts: self.gradients.bias,
            dx: self.dx,
        });
        // SAFETY: `new` held every buffer to the planes of `x`.
        unsafe {
            launch.gpu.launch("norm_sums_vector", launch.grid, &args)?;
            launch.queue(&args)
        }
    }

    fn reference(&self, device: &Device, _: Precision) -> Result<Vec<Expected>> {
        reference::backward(self, device)
    }
}

/// The shapes of a case. Its padding rows hold noise, which must not reach the sums.
#[derive(Clone, Copy)]
struct CaseShape {
    models: usize,
    rows: usize,
    shape: Shape,
    shortcut: Option<Shape>,
    relu: bool,
    /// The inputs lie within 1 of this.
    centre: f32,
}

impl CaseShape {
    fn forward(self, f: &mut Fixture<'_>, training: bool) -> Result<BatchNorm> {
        let x = self.input(f)?;
        let channels = self.models * self.shape.channels;
        let parameters = self.parameters(f)?;
        let running = f.uniform(2 * channels, 0.1, 2.0)?;
        let measured = training.then(|| Measured::new(f.device, &x, self.rows)).transpose()?;
        let epilogue = Epilogue { relu: self.relu, ..Epilogue::sample(f, self.shortcut, &x)? };
        let y = x.zeros_like(f.device)?;
        Ok(BatchNorm::new(&x, (&parameters, &running), measured, epilogue, &y))
    }

    fn backward(self, f: &mut Fixture<'_>) -> Result<BatchNormBackward> {
        let x = self.input(f)?;
        let scales = self.parameters(f)?.weights;
        let measured = Measured::new(f.device, &x, self.rows)?;
        let moments = reference::batch_moments(f.device, &x, self.rows)?;
        f.device.write(&measured.moments, &Vec::from_iter(moments.iter().map(|&m| m as f32)))?;
        let grads = MaskedGrad::sample(f, &x, self.relu)?;
        let gradients = self.parameters(f)?;
        let dx = x.zeros_like(f.device)?;
        Ok(BatchNormBackward::new(&x, (&scales, measured), grads, &gradients, &dx))
    }

    fn input(self, f: &mut Fixture<'_>) -> Result<Tensor> {
        let x = Tensor::zeros(f.device, self.models, self.rows.div_ceil(TILE), self.shape)?;
        f.fill(&x.data, self.centre - 1.0, self.centre + 1.0)?;
        Ok(x)
    }

    fn parameters(self, f: &mut Fixture<'_>) -> Result<Parameters> {
        let len = self.models * self.shape.channels;
        Ok(Parameters { weights: f.uniform(len, -2.0, 2.0)?, bias: f.uniform(len, -1.0, 1.0)? })
    }
}

/// The op reads and writes this many tensors of one shape.
fn cases<O: Op>(
    shapes: &Shapes,
    tensors: usize,
    build: fn(CaseShape, &mut Fixture<'_>) -> Result<O>,
) -> Vec<Case> {
    let case = |name: &str, shape: CaseShape| Case::new(name, move |f| build(shape, f));
    let image = Shape::image;
    let shape = image(3, 7, 11);
    let base = CaseShape { models: 1, rows: 37, shape, shortcut: None, relu: true, centre: 0.3 };
    let small = CaseShape { rows: 19, shape: image(5, 3, 2), ..base };
    let stage = shapes.resnet_stage(2);
    let resnet = CaseShape { rows: shapes.batch, shape: stage, shortcut: Some(stage), ..base };
    let cost = Cost::streaming(shapes.batch, stage, tensors * stage.features());
    vec![
        case("one", CaseShape { rows: 1, shape: Shape::flat(1), relu: false, ..base }),
        case("short-batch", CaseShape { models: 2, shortcut: Some(shape), ..base }).tuned(true),
        case("halved-shortcut", CaseShape { rows: 32, shortcut: Some(image(2, 5, 4)), ..small }),
        // The mean of the squares less the square of the mean would keep too few bits here.
        case("far-from-zero", CaseShape { centre: 30.0, relu: false, ..small }),
        case("resnet-2", resnet).benchmark(cost),
    ]
}
