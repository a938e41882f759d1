//! Batch norm. For each model and channel, over the `n` pixels of the batch's real rows:
//!
//! ```text
//! h = (x - mean) / sqrt(variance + 1e-5)        y = finish(scale * h + shift)
//! dshift = sum of g      dscale = sum of g h    dx = scale (g - dshift / n - h dscale / n) / sqrt(..)
//! ```
//!
//! where `g` is the gradient that passes the finish's ReLU. Training takes the batch's own mean and
//! variance, and moves the running ones a tenth of the way to them (the variance times `n / (n - 1)`).
//! Inference takes the running ones. Padding rows enter no sum, and their `dx` is zero.

mod cpu;
mod cuda;
pub mod reference;

use super::case::{Case, Expected, Fixture};
use super::gemm::Parameters;
use super::shortcut::{Epilogue, Slopes};
use crate::device::simd::Cpu;
use crate::device::{Buffer, Device, Gpu};
use crate::error::Result;
use crate::runtime::{Op, OpInfo, Shape, TILE, Tensor};

/// `kernels/batch_norm.cu` has both too.
pub const EPSILON: f64 = 1e-5;
const MOMENTUM: f64 = 0.1;

pub static FORWARD: OpInfo = OpInfo {
    name: "batch-norm-forward",
    cuda: &["vector"],
    cases: || cases(|f, shape| Ok(Box::new(BatchNorm::sample(f, shape, true)?))),
};
pub static INFERENCE: OpInfo = OpInfo {
    name: "batch-norm-inference",
    cuda: &["vector"],
    cases: || cases(|f, shape| Ok(Box::new(BatchNorm::sample(f, shape, false)?))),
};
pub static BACKWARD: OpInfo = OpInfo {
    name: "batch-norm-backward",
    cuda: &["vector"],
    cases: || cases(|f, shape| Ok(Box::new(BatchNormBackward::sample(f, shape)?))),
};

/// `[model][channel][mean, variance]`
pub type Moments = Buffer<f32>;

/// What a training pass finds out about its batch.
#[derive(Clone)]
pub struct Measured {
    /// The real ones.
    rows: usize,
    moments: Moments,
    /// On a GPU, two sums for each plane. Both passes use them.
    partial: Buffer<f32>,
}

impl Measured {
    pub fn new(device: &Device, x: &Tensor, rows: usize) -> Result<Self> {
        let moments = device.zeros(2 * x.models * x.shape.channels)?;
        Ok(Self { rows, moments, partial: device.zeros(2 * x.planes())? })
    }

    fn assert_suits(&self, x: &Tensor) {
        assert!(self.rows.div_ceil(TILE) == x.tiles && self.partial.len() == 2 * x.planes());
        assert_eq!(self.moments.len(), 2 * x.models * x.shape.channels);
    }
}

/// The forward pass. The parameters' weights are the scales, and their biases the shifts.
pub struct BatchNorm {
    x: Tensor,
    parameters: Parameters,
    running: Moments,
    /// Present in training.
    measured: Option<Measured>,
    finish: Epilogue,
    y: Tensor,
}

impl BatchNorm {
    pub fn new(
        x: &Tensor,
        (parameters, running): (&Parameters, &Moments),
        measured: Option<Measured>,
        finish: Epilogue,
        y: &Tensor,
    ) -> Self {
        let channels = x.models * x.shape.channels;
        assert!(x.dimensions() == y.dimensions() && x.is_apart_from(y));
        assert_eq!([parameters.weights.len(), parameters.bias.len()], [channels; 2]);
        assert_eq!(running.len(), 2 * channels);
        measured.iter().for_each(|measured| measured.assert_suits(x));
        finish.assert_suits(y);
        let (parameters, running) = (parameters.clone(), running.clone());
        Self { x: x.clone(), parameters, running, measured, finish, y: y.clone() }
    }

    /// `y = (x - mean) / deviation`, given those two for each channel.
    pub fn fixed(device: &Device, x: &Tensor, channels: &[[f32; 2]], y: &Tensor) -> Result<Self> {
        let (channels, epsilon) = (channels.repeat(x.models), EPSILON as f32);
        let moments = channels.iter().flat_map(|&[mean, spread]| [mean, spread * spread - epsilon]);
        let (running, count) = (device.upload(&Vec::from_iter(moments))?, channels.len());
        let parameters =
            Parameters { weights: device.upload(&vec![1.0; count])?, bias: device.zeros(count)? };
        Ok(Self::new(x, (&parameters, &running), None, Epilogue::default(), y))
    }

    pub fn sample(f: &mut Fixture<'_>, sample: Sample, training: bool) -> Result<Self> {
        let (x, channels) = (sample.input(f)?, sample.models * sample.shape.channels);
        let parameters = sample.parameters(f)?;
        let running = f.uniform(2 * channels, 0.1, 2.0)?;
        let measured = training.then(|| Measured::new(f.device, &x, sample.rows)).transpose()?;
        let finish = Epilogue { relu: sample.relu, ..Epilogue::sample(f, sample.shortcut, &x)? };
        Ok(Self::new(&x, (&parameters, &running), measured, finish, &x.zeros_like(f.device)?))
    }
}

impl Op for BatchNorm {
    fn info(&self) -> &'static OpInfo {
        if self.measured.is_some() { &FORWARD } else { &INFERENCE }
    }

    fn cpu(&self, cpu: Cpu<'_>) {
        cpu::launch(cpu, self, &self.x);
    }

    fn cuda(&self, gpu: &Gpu, _: &str) -> Result<()> {
        cuda::forward(self, gpu)
    }

    fn reference(&self, device: &Device) -> Result<Vec<Expected>> {
        reference::forward(self, device)
    }
}

/// The backward pass of a training pass. It replaces `dx` and `gradients`.
pub struct BatchNormBackward {
    x: Tensor,
    scales: Buffer<f32>,
    measured: Measured,
    slopes: Slopes,
    gradients: Parameters,
    dx: Tensor,
}

impl BatchNormBackward {
    pub fn new(
        x: &Tensor,
        (scales, measured): (&Buffer<f32>, Measured),
        slopes: Slopes,
        gradients: &Parameters,
        dx: &Tensor,
    ) -> Self {
        assert!(x.dimensions() == dx.dimensions() && x.is_apart_from(dx));
        assert_eq!(slopes.dy.shape, x.shape);
        let lengths = [scales, &gradients.weights, &gradients.bias].map(Buffer::len);
        assert_eq!(lengths, [x.models * x.shape.channels; 3]);
        measured.assert_suits(x);
        slopes.assert_suits(dx);
        let (scales, gradients) = (scales.clone(), gradients.clone());
        Self { x: x.clone(), scales, measured, slopes, gradients, dx: dx.clone() }
    }

    pub fn sample(f: &mut Fixture<'_>, sample: Sample) -> Result<Self> {
        let (x, scales) = (sample.input(f)?, sample.parameters(f)?.weights);
        let measured = Measured::new(f.device, &x, sample.rows)?;
        let moments = reference::batch_moments(f.device, &x, sample.rows)?;
        f.device.write(&measured.moments, &Vec::from_iter(moments.iter().map(|&m| m as f32)))?;
        let (slopes, gradients) = (Slopes::sample(f, &x, sample.relu)?, sample.parameters(f)?);
        Ok(Self::new(&x, (&scales, measured), slopes, &gradients, &x.zeros_like(f.device)?))
    }
}

impl Op for BatchNormBackward {
    fn info(&self) -> &'static OpInfo {
        &BACKWARD
    }

    fn cpu(&self, cpu: Cpu<'_>) {
        cpu::launch(cpu, self, &self.x);
    }

    fn cuda(&self, gpu: &Gpu, _: &str) -> Result<()> {
        cuda::backward(self, gpu)
    }

    fn reference(&self, device: &Device) -> Result<Vec<Expected>> {
        reference::backward(self, device)
    }
}

/// The shapes of a case. Its padding rows hold noise, which must not reach the sums.
#[derive(Clone, Copy)]
pub struct Sample {
    pub models: usize,
    pub rows: usize,
    pub shape: Shape,
    pub shortcut: Option<Shape>,
    pub relu: bool,
    /// Of the inputs, which lie within 1 of it.
    pub centre: f32,
}

impl Sample {
    fn input(self, f: &mut Fixture<'_>) -> Result<Tensor> {
        let x = Tensor::zeros(f.device, self.models, self.rows.div_ceil(TILE), self.shape)?;
        f.device.write(&x.data, &f.values(x.data.len(), self.centre - 1.0, self.centre + 1.0))?;
        Ok(x)
    }

    fn parameters(self, f: &mut Fixture<'_>) -> Result<Parameters> {
        let len = self.models * self.shape.channels;
        Ok(Parameters { weights: f.uniform(len, -2.0, 2.0)?, bias: f.uniform(len, -1.0, 1.0)? })
    }
}

fn cases(build: fn(&mut Fixture<'_>, Sample) -> Result<Box<dyn Op>>) -> Vec<Case> {
    let (image, shape) = (Shape::image, Shape::image(3, 7, 11));
    let base = Sample { models: 2, rows: 37, shape, shortcut: None, relu: true, centre: 0.3 };
    let small = Sample { models: 1, rows: 19, shape: image(5, 3, 2), ..base };
    let samples = [
        ("one", Sample { rows: 1, shape: Shape::flat(1), relu: false, ..small }),
        ("short-batch", Sample { shortcut: Some(shape), ..base }),
        ("halved-shortcut", Sample { rows: 32, shortcut: Some(image(2, 5, 4)), ..small }),
        // The mean of the squares less the square of the mean would keep too few bits here.
        ("far-from-zero", Sample { centre: 30.0, relu: false, ..small }),
    ];
    let case = |(name, sample): (&'static str, Sample)| {
        Case::boxed(name, move |f| build(f, sample)).timed(name == "short-batch")
    };
    samples.map(case).into()
}
