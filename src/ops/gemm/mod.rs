//! Convolution and linear layers, with their gradients. For each model and row:
//!
//! ```text
//! y[f][i][j] = b[f] + sum over (c, u, v) of w[f][c][u][v] * x[c][i + u][j + v]
//! ```
//!
//! A padded convolution is an op of its own. It reads `x[c][stride * i + u - padding][..]`, which
//! is zero off the edge; it need not have a bias; and it can end in an [`Epilogue`].
//!
//! On an input of one row the window has one row too, which makes the convolution 1-D.
//! A linear layer is the case of one pixel and a 1x1 window. Where `x` has fewer copies than there
//! are models, consecutive models share one, and are computed as a single wide layer.

mod cases;
mod copies;
mod cpu;
mod cuda;
mod divisor;
mod layer;
mod packed;
pub mod reference;
mod rounded;
mod slices;

pub use cuda::CLASSES;
pub use layer::{Gemm, Geometry, Parameters, Pass};

use self::layer::Offsets;
use super::shortcut::Epilogue;
use crate::runtime::prelude::*;

macro_rules! passes {
    ($family:literal, $variants:expr, $cases:expr) => {
        [
            OpInfo::new(concat!($family, "-forward"), $variants, |s| $cases(s, Pass::Forward)),
            OpInfo::new(concat!($family, "-input-gradient"), $variants, |s| {
                $cases(s, Pass::InputGradient)
            }),
            OpInfo::new(concat!($family, "-weight-gradient"), $variants, |s| {
                $cases(s, Pass::WeightGradient)
            }),
        ]
    };
}

// Each is in the order of `Pass`.
pub static CONV: [OpInfo; 3] = passes!("conv", cuda::CONV_VARIANTS, cases::conv);
pub static LINEAR: [OpInfo; 3] = passes!("linear", cuda::LINEAR_VARIANTS, cases::linear);
pub static PADDED_CONV: [OpInfo; 3] = passes!("padded-conv", cuda::PADDED_VARIANTS, cases::padded);

impl Gemm {
    /// The forward pass writes `y`. Given its gradient there, the other two write that of `x`,
    /// which then has a copy for each model, or those of the parameters.
    pub fn new(
        device: &Device,
        pass: Pass,
        geometry: Geometry,
        [x, y]: [&Tensor; 2],
        parameters: &Parameters,
    ) -> Result<Self> {
        let Parameters { weights, bias } = parameters;
        assert_eq!((x.shape, x.tiles, y.shape), (geometry.input, y.tiles, geometry.output()));
        assert!(y.models.is_multiple_of(x.models) && geometry.padding < geometry.window);
        assert!(pass != Pass::InputGradient || x.models == y.models);
        assert_eq!(bias.len(), y.models * geometry.biases());
        assert_eq!(weights.len(), y.models * geometry.filters * geometry.taps());
        assert_disjoint(&[&x.data, &y.data, weights, bias], &[]);
        let mut op = Self {
            pass,
            geometry,
            x: x.clone(),
            parameters: parameters.clone(),
            y: y.clone(),
            epilogue: Epilogue::default(),
            offsets: Offsets::new(geometry, y),
            scratch: device.zeros(0)?,
            copies: Default::default(),
            multiprocessors: None,
        };
        let scratch_len = if device.gpu().is_some() { cuda::scratch_len } else { cpu::scratch_len };
        op.scratch = device.zeros(scratch_len(&op))?;
        Ok(op)
    }

    /// Only the forward pass of a padded convolution can have one.
    pub fn with_epilogue(self, epilogue: Epilogue) -> Self {
        assert!(self.geometry.is_padded() && self.pass == Pass::Forward);
        epilogue.assert_suits(&self.y);
        Self { epilogue, ..self }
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

    fn class(&self) -> &'static str {
        cuda::class(self)
    }

    fn work(&self) -> Work {
        let flops = self.y.models * self.y.tiles * TILE * self.geometry.flops();
        Work::new(&[&[self.x.models][..], &self.sizes()].concat(), flops)
    }

    fn replica(&self) -> Option<Replica> {
        Some(cases::replica(self))
    }

    fn keep_rounded_operands(&self) -> bool {
        self.copies.keep()
    }

    fn cpu(&self, cpu: Cpu<'_>) {
        cpu::run(self, cpu);
    }

    fn cuda(&self, launch: &Launch<'_>) -> Result<()> {
        cuda::run(self, launch)
    }

    fn reference(&self, device: &Device, precision: Precision) -> Result<Vec<Expected>> {
        reference::expected(self, device, precision)
    }
}
