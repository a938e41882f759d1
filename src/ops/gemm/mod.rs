//! Convolution and linear layers, with their gradients. For each model and row:
//!
//! ```text
//! y[f][i][j] = b[f] + sum over (c, u, v) of w[f][c][u][v] * x[c][i + u][j + v]
//! ```
//!
//! A padded convolution is an op of its own. It reads `x[c][stride * i + u - padding][..]`, which is
//! zero off the edge; it need not have a bias; and it can end in a [`Epilogue`].
//!
//! A linear layer is the case of one pixel and a 1x1 window. Where `x` has fewer copies than there
//! are models, consecutive models share one, and are computed as a single wide layer.

mod cases;
mod cpu;
mod cuda;
pub mod reference;

use super::case::Expected;
use super::shortcut::Epilogue;
use crate::device::simd::Cpu;
use crate::device::{Backend, Buffer, Device, Gpu};
use crate::error::Result;
use crate::runtime::{Op, OpInfo, Precision, Shape, Tensor};

pub use cuda::is_built;

macro_rules! info {
    ($name:literal, $shapes:ident, $pass:ident) => {
        OpInfo {
            name: $name,
            cuda: cuda::VARIANTS,
            cases: || cases::of(cases::$shapes, Pass::$pass),
        }
    };
    ($name:literal, $pass:ident) => {
        OpInfo { name: $name, cuda: cuda::PADDED_VARIANTS, cases: || cases::padded(Pass::$pass) }
    };
}

/// In the order of [`Pass`].
pub static CONV: [OpInfo; 3] = [
    info!("conv-forward", CONV, Forward),
    info!("conv-input-gradient", CONV, InputGradient),
    info!("conv-weight-gradient", CONV, WeightGradient),
];

/// In the order of [`Pass`].
pub static LINEAR: [OpInfo; 3] = [
    info!("linear-forward", LINEAR, Forward),
    info!("linear-input-gradient", LINEAR, InputGradient),
    info!("linear-weight-gradient", LINEAR, WeightGradient),
];

/// In the order of [`Pass`].
pub static PADDED_CONV: [OpInfo; 3] = [
    info!("padded-conv-forward", Forward),
    info!("padded-conv-input-gradient", InputGradient),
    info!("padded-conv-weight-gradient", WeightGradient),
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pass {
    Forward,
    InputGradient,
    WeightGradient,
}

/// The sizes of one layer.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Geometry {
    pub input: Shape,
    pub filters: usize,
    pub window: usize,
    /// On each side. It is less than the window.
    pub padding: usize,
    pub stride: usize,
    pub bias: bool,
}

impl Geometry {
    pub const fn linear(inputs: usize, outputs: usize) -> Self {
        Self::conv(Shape::flat(inputs), outputs, 1)
    }

    pub const fn conv(input: Shape, filters: usize, window: usize) -> Self {
        Self { input, filters, window, padding: 0, stride: 1, bias: true }
    }

    /// Whether it needs the ops of [`PADDED_CONV`].
    pub fn is_padded(self) -> bool {
        self.padding > 0 || self.stride > 1 || !self.bias
    }

    pub fn is_linear(self) -> bool {
        self.input.pixels() == 1 && !self.is_padded()
    }

    /// The input with its padding.
    fn framed(self) -> Shape {
        let Shape { channels, height, width } = self.input;
        Shape::image(channels, height + 2 * self.padding, width + 2 * self.padding)
    }

    pub fn output(self) -> Shape {
        let positions = |side: usize| (side - self.window) / self.stride + 1;
        Shape::image(self.filters, positions(self.framed().height), positions(self.framed().width))
    }

    pub fn biases(self) -> usize {
        if self.bias { self.filters } else { 0 }
    }

    /// The weights of one filter.
    pub fn taps(self) -> usize {
        self.input.channels * self.window * self.window
    }
}

/// A layer's parameters, or their gradients.
#[derive(Clone)]
pub struct Parameters {
    /// `[model][filter][tap]`
    pub weights: Buffer<f32>,
    /// `[model][filter]`, or empty.
    pub bias: Buffer<f32>,
}

impl Parameters {
    pub fn models(&self, geometry: Geometry) -> usize {
        self.weights.len() / (geometry.filters * geometry.taps())
    }
}

/// One pass of one layer. Which of the three operands it writes depends on the pass; in the two
/// backward passes the one written, and `y`, hold gradients.
pub struct Gemm {
    pass: Pass,
    geometry: Geometry,
    pub x: Tensor,
    parameters: Parameters,
    pub y: Tensor,
    finish: Epilogue,
    offsets: cpu::Offsets,
    scratch: Buffer<f32>,
}

impl Gemm {
    /// Writes `y`, which it allocates.
    pub fn forward(
        device: &Device,
        geometry: Geometry,
        x: &Tensor,
        parameters: &Parameters,
    ) -> Result<Self> {
        let y = Tensor::zeros(device, parameters.models(geometry), x.tiles, geometry.output())?;
        Self::new(device, Pass::Forward, geometry, x.clone(), parameters, y)
    }

    /// Writes a `y` that is given. Only a padded convolution can have a finish.
    pub fn forward_into(
        device: &Device,
        geometry: Geometry,
        x: &Tensor,
        parameters: &Parameters,
        finish: Epilogue,
        y: &Tensor,
    ) -> Result<Self> {
        assert!(geometry.is_padded() || (finish.shortcut.is_none() && !finish.relu));
        finish.assert_suits(y);
        let op = Self::new(device, Pass::Forward, geometry, x.clone(), parameters, y.clone())?;
        Ok(Self { finish, ..op })
    }

    /// Writes the gradient of the input to `x`, which it allocates, with a copy for each model.
    pub fn input_gradient(
        device: &Device,
        geometry: Geometry,
        parameters: &Parameters,
        dy: &Tensor,
    ) -> Result<Self> {
        let dx = Tensor::zeros(device, dy.models, dy.tiles, geometry.input)?;
        Self::input_gradient_into(device, geometry, parameters, dy, &dx)
    }

    /// The same, to a `dx` that is given.
    pub fn input_gradient_into(
        device: &Device,
        geometry: Geometry,
        parameters: &Parameters,
        dy: &Tensor,
        dx: &Tensor,
    ) -> Result<Self> {
        assert_eq!(dx.models, dy.models);
        Self::new(device, Pass::InputGradient, geometry, dx.clone(), parameters, dy.clone())
    }

    /// Replaces `gradients`.
    pub fn weight_gradient(
        device: &Device,
        geometry: Geometry,
        x: &Tensor,
        dy: &Tensor,
        gradients: &Parameters,
    ) -> Result<Self> {
        Self::new(device, Pass::WeightGradient, geometry, x.clone(), gradients, dy.clone())
    }

    fn new(
        device: &Device,
        pass: Pass,
        geometry: Geometry,
        x: Tensor,
        parameters: &Parameters,
        y: Tensor,
    ) -> Result<Self> {
        assert_eq!((x.shape, x.tiles, y.shape), (geometry.input, y.tiles, geometry.output()));
        assert!(y.models.is_multiple_of(x.models) && x.is_apart_from(&y));
        assert!(geometry.padding < geometry.window);
        assert_eq!(parameters.bias.len(), y.models * geometry.biases());
        assert_eq!(parameters.weights.len(), y.models * geometry.filters * geometry.taps());
        let (parameters, offsets) = (parameters.clone(), cpu::Offsets::new(geometry, &y));
        let (finish, scratch) = (Epilogue::default(), device.zeros(0)?);
        let mut op = Self { pass, geometry, x, parameters, y, finish, offsets, scratch };
        op.scratch = device.zeros(match device.backend() {
            Backend::Cpu(_) => cpu::scratch_len(&op),
            Backend::Cuda(_) => cuda::scratch_len(&op),
        })?;
        Ok(op)
    }

    /// The filters of all models that read one copy of `x`.
    fn wide_filters(&self) -> usize {
        self.y.models / self.x.models * self.geometry.filters
    }
}

impl Op for Gemm {
    fn info(&self) -> &'static OpInfo {
        let family = match self.geometry {
            layer if layer.is_padded() => &PADDED_CONV,
            layer if layer.is_linear() => &LINEAR,
            _ => &CONV,
        };
        &family[self.pass as usize]
    }

    fn cpu(&self, cpu: Cpu<'_>) {
        cpu::run(self, cpu);
    }

    fn cuda(&self, gpu: &Gpu, variant: &str) -> Result<()> {
        cuda::run(self, gpu, variant)
    }

    fn fits(&self, _: &Gpu, variant: &str) -> bool {
        is_built(Precision::of_variant(variant))
    }

    fn reference(&self, device: &Device) -> Result<Vec<Expected>> {
        self.reference_at(device, Precision::F32)
    }

    fn reference_at(&self, device: &Device, precision: Precision) -> Result<Vec<Expected>> {
        reference::expected(self, device, precision)
    }

    fn flops(&self) -> Option<u64> {
        Some(2 * (self.y.data.len() * self.geometry.taps()) as u64)
    }
}
