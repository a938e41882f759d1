//! The two passes, and what they share.

use crate::ops::gemm::Parameters;
use crate::ops::shortcut::{Epilogue, MaskedGrad};
use crate::runtime::prelude::*;

/// `kernels/batch_norm.cu` has both too.
pub const EPSILON: f64 = 1e-5;

pub(super) const MOMENTUM: f64 = 0.1;

/// `[model][channel][mean, variance]`
pub type Moments = Buffer<f32>;

/// What a training pass finds out about its batch.
#[derive(Clone)]
pub struct Measured {
    /// The rows that are not padding.
    pub(super) rows: usize,
    pub(super) moments: Moments,
    /// On a GPU, two sums for each plane. Both passes use them.
    pub(super) partial: Buffer<f32>,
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
    pub(super) x: Tensor,
    pub(super) parameters: Parameters,
    pub(super) running: Moments,
    /// Only a training pass has this.
    pub(super) measured: Option<Measured>,
    pub(super) epilogue: Epilogue,
    pub(super) y: Tensor,
}

impl BatchNorm {
    pub fn new(
        x: &Tensor,
        (parameters, running): (&Parameters, &Moments),
        measured: Option<Measured>,
        epilogue: Epilogue,
        y: &Tensor,
    ) -> Self {
        let channels = x.models * x.shape.channels;
        assert_eq!(x.dimensions(), y.dimensions());
        assert_disjoint(&[&y.data, running], &[&x.data, &parameters.weights, &parameters.bias]);
        assert_eq!([parameters.weights.len(), parameters.bias.len()], [channels; 2]);
        assert_eq!(running.len(), 2 * channels);
        measured.iter().for_each(|measured| measured.assert_suits(x));
        epilogue.assert_suits(y);
        let parameters = parameters.clone();
        let running = running.clone();
        Self { x: x.clone(), parameters, running, measured, epilogue, y: y.clone() }
    }

    /// `y = (x - mean) / deviation`, given those two for each channel.
    pub fn fixed(device: &Device, x: &Tensor, channels: &[[f32; 2]], y: &Tensor) -> Result<Self> {
        let channels = channels.repeat(x.models);
        let epsilon = EPSILON as f32;
        let moments = channels.iter().flat_map(|&[mean, spread]| [mean, spread * spread - epsilon]);
        let running = device.upload(&Vec::from_iter(moments))?;
        let count = channels.len();
        let parameters =
            Parameters { weights: device.upload(&vec![1.0; count])?, bias: device.zeros(count)? };
        Ok(Self::new(x, (&parameters, &running), None, Epilogue::default(), y))
    }
}

/// The backward pass of a training pass. It replaces `dx` and `gradients`.
pub struct BatchNormBackward {
    pub(super) x: Tensor,
    pub(super) scales: Buffer<f32>,
    pub(super) measured: Measured,
    pub(super) grads: MaskedGrad,
    pub(super) gradients: Parameters,
    pub(super) dx: Tensor,
}

impl BatchNormBackward {
    pub fn new(
        x: &Tensor,
        (scales, measured): (&Buffer<f32>, Measured),
        grads: MaskedGrad,
        gradients: &Parameters,
        dx: &Tensor,
    ) -> Self {
        assert!(x.dimensions() == dx.dimensions() && grads.dy.shape == x.shape);
        assert_disjoint(&[&dx.data, &gradients.weights, &gradients.bias], &[&x.data, scales]);
        let lengths = [scales, &gradients.weights, &gradients.bias].map(Buffer::len);
        assert_eq!(lengths, [x.models * x.shape.channels; 3]);
        measured.assert_suits(x);
        grads.assert_suits(dx);
        let scales = scales.clone();
        let gradients = gradients.clone();
        Self { x: x.clone(), scales, measured, grads, gradients, dx: dx.clone() }
    }
}
