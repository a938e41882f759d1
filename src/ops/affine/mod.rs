//! Convolution and linear layers, with their gradients. For each model and row:
//!
//! ```text
//! y[f][i][j] = b[f] + sum over (c, u, v) of w[f][c][u][v] * x[c][i + u][j + v]
//! ```
//!
//! A linear layer is the case of one pixel and a 1x1 window. Where `x` has fewer copies than there
//! are models, consecutive models share one, and are computed as a single wide layer.

mod cpu;
mod cuda;
pub mod reference;

use super::case::{Case, Expected, Fixture};
use super::{Op, OpInfo, Precision, Shape, TILE, Tensor};
use crate::device::simd::Cpu;
use crate::device::{Backend, Buffer, Device, Gpu};
use crate::error::Result;

pub use cuda::is_built;

macro_rules! info {
    ($name:literal, $shapes:ident, $pass:ident) => {
        OpInfo { name: $name, cuda: cuda::VARIANTS, cases: || cases($shapes, Pass::$pass) }
    };
}

/// In the order of [`Pass`].
pub static CONV: [OpInfo; 3] = [
    info!("conv-forward", CONV_CASES, Forward),
    info!("conv-input-gradient", CONV_CASES, InputGradient),
    info!("conv-weight-gradient", CONV_CASES, WeightGradient),
];

/// In the order of [`Pass`].
pub static LINEAR: [OpInfo; 3] = [
    info!("linear-forward", LINEAR_CASES, Forward),
    info!("linear-input-gradient", LINEAR_CASES, InputGradient),
    info!("linear-weight-gradient", LINEAR_CASES, WeightGradient),
];

#[derive(Clone, Copy, PartialEq, Eq)]
enum Pass {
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
}

impl Geometry {
    pub const fn linear(inputs: usize, outputs: usize) -> Self {
        Self { input: Shape::flat(inputs), filters: outputs, window: 1 }
    }

    pub fn is_linear(self) -> bool {
        self.input.pixels() == 1
    }

    pub fn output(self) -> Shape {
        let Shape { height, width, .. } = self.input;
        Shape::image(self.filters, height + 1 - self.window, width + 1 - self.window)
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
    /// `[model][filter]`
    pub bias: Buffer<f32>,
}

/// One pass of one layer. Which of the three operands it writes depends on the pass; in the two
/// backward passes the one written, and `y`, hold gradients.
pub struct Affine {
    pass: Pass,
    geometry: Geometry,
    pub x: Tensor,
    parameters: Parameters,
    pub y: Tensor,
    offsets: cpu::Offsets,
    /// For the backward passes.
    scratch: Buffer<f32>,
}

impl Affine {
    /// Writes `y`, which it allocates.
    pub fn forward(
        device: &Device,
        geometry: Geometry,
        x: &Tensor,
        parameters: &Parameters,
    ) -> Result<Self> {
        let models = parameters.bias.len() / geometry.filters;
        let y = Tensor::zeros(device, models, x.tiles, geometry.output())?;
        Self::new(device, Pass::Forward, geometry, x.clone(), parameters, y)
    }

    /// Writes the gradient of the input to `x`, which it allocates, with a copy for each model.
    pub fn input_gradient(
        device: &Device,
        geometry: Geometry,
        parameters: &Parameters,
        dy: &Tensor,
    ) -> Result<Self> {
        let dx = Tensor::zeros(device, dy.models, dy.tiles, geometry.input)?;
        Self::new(device, Pass::InputGradient, geometry, dx, parameters, dy.clone())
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
        assert!(y.models.is_multiple_of(x.models));
        assert_eq!(parameters.bias.len(), y.models * geometry.filters);
        assert_eq!(parameters.weights.len(), parameters.bias.len() * geometry.taps());
        let (parameters, offsets) = (parameters.clone(), cpu::Offsets::new(geometry, &y));
        let mut op = Self { pass, geometry, x, parameters, y, offsets, scratch: device.zeros(0)? };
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

impl Op for Affine {
    fn info(&self) -> &'static OpInfo {
        &(if self.geometry.is_linear() { &LINEAR } else { &CONV })[self.pass as usize]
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

/// A name, the groups, the models in each, the tiles, and the layer.
type CaseShape = (&'static str, usize, usize, usize, Geometry);

const fn conv(
    channels: usize,
    height: usize,
    width: usize,
    filters: usize,
    window: usize,
) -> Geometry {
    Geometry { input: Shape::image(channels, height, width), filters, window }
}

const CONV_CASES: &[CaseShape] = &[
    ("one-position", 1, 1, 1, conv(1, 3, 3, 1, 3)),
    ("window-1", 2, 1, 1, conv(3, 1, 2, 2, 1)),
    ("primes", 3, 1, 3, conv(3, 7, 11, 7, 3)),
    ("shared-input", 2, 7, 2, conv(2, 6, 9, 3, 5)),
    ("many-channels", 1, 1, 1, conv(19, 5, 4, 17, 2)),
    ("past-one-block", 1, 1, 1, conv(33, 3, 4, 131, 2)),
    ("lenet-1", 1, 1, 4, conv(1, 28, 28, 6, 5)),
    ("lenet-2", 1, 1, 4, conv(6, 12, 12, 16, 5)),
];

const LINEAR_CASES: &[CaseShape] = &[
    ("one", 1, 1, 1, Geometry::linear(1, 1)),
    ("primes", 3, 1, 5, Geometry::linear(67, 23)),
    ("shared-input", 2, 13, 3, Geometry::linear(131, 3)),
    ("two-panels", 1, 1, 1, Geometry::linear(1031, 521)),
    ("long-batch", 1, 2, 37, Geometry::linear(64, 5)),
    ("past-one-block", 1, 1, 9, Geometry::linear(133, 139)),
    ("small-gradients", 1, 1, 2, Geometry::linear(19, 21)),
    ("lenet-3", 1, 1, 64 / TILE, Geometry::linear(256, 120)),
];

fn cases(shapes: &'static [CaseShape], pass: Pass) -> Vec<Case> {
    let case = |&(name, groups, sharing, tiles, geometry): &CaseShape| {
        let build = move |f: &mut Fixture<'_>| {
            let filters = groups * sharing * geometry.filters;
            let weights = f.uniform(filters * geometry.taps(), -1.0, 1.0)?;
            let parameters = Parameters { weights, bias: f.uniform(filters, -1.0, 1.0)? };
            let x = f.tensor(groups, tiles, geometry.input)?;
            let dy = f.tensor(groups * sharing, tiles, geometry.output())?;
            if name == "small-gradients" {
                // Unscaled, f16 would keep four bits of these at most.
                f.device.write(&dy.data, &f.values(dy.data.len(), -1e-6, 1e-6))?;
            }
            match pass {
                Pass::Forward => Affine::forward(f.device, geometry, &x, &parameters),
                Pass::InputGradient => Affine::input_gradient(f.device, geometry, &parameters, &dy),
                Pass::WeightGradient => {
                    Affine::weight_gradient(f.device, geometry, &x, &dy, &parameters)
                }
            }
        };
        Case::new(name, build).timed(name.starts_with("lenet"))
    };
    shapes.iter().map(case).collect()
}
