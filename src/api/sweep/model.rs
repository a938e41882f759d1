//! The layers of a model.

use crate::error::{Error, Result};
use crate::fit::prepare;
use crate::nn::Architecture;
use crate::policy::{self, Layer};

/// A chain of layers. Whether they fit together is checked when it is swept.
#[derive(Clone, Debug, PartialEq)]
pub struct Model {
    pub(super) chain: policy::Model,
    pub(super) is_image: bool,
}

impl Model {
    /// No layers yet, on rows of this many columns. [`crate::Engine::sweep`] standardises each on its own.
    pub fn flat(columns: usize) -> Self {
        Self { is_image: false, ..Self::image(columns, 1, 1) }
    }

    /// No layers yet, on rows that are images, channel by channel. [`crate::Engine::sweep`] standardises all
    /// pixels alike. On an image of one line, such as a window of sensors, windows are 1-D.
    pub fn image(channels: usize, height: usize, width: usize) -> Self {
        let chain = policy::Model { input: [channels, height, width], ..policy::Model::default() };
        Self { chain, is_image: true }
    }

    fn then(mut self, layer: Layer) -> Self {
        self.chain.layers.push(layer);
        self
    }

    /// Adds a linear layer, with a bias.
    pub fn linear(self, outputs: usize) -> Self {
        self.then(Layer::Linear { outputs })
    }

    /// Adds an unpadded convolution with a square window, a stride of 1 and a bias.
    pub fn conv(self, filters: usize, window: usize) -> Self {
        self.then(Layer::conv(filters, window))
    }

    /// Adds ReLU.
    pub fn relu(self) -> Self {
        self.then(Layer::Relu)
    }

    /// Adds ReLU and 2x2 max pooling.
    pub fn relu_pool(self) -> Self {
        self.then(Layer::ReluPool)
    }

    /// Adds a convolution with a stride.
    pub fn strided_conv(self, filters: usize, window: usize, stride: usize) -> Self {
        self.then(Layer::Conv { filters, window, stride })
    }

    /// Adds each channel's mean over its pixels.
    pub fn mean(self) -> Self {
        self.then(Layer::Mean)
    }

    pub(super) fn checked(&self) -> Result<Architecture> {
        let width =
            self.chain.input.iter().fold(1, |width: usize, &side| width.saturating_mul(side));
        self.chain
            .check_layers(width)
            .map_err(|problem| Error::Usage(format!("the model {problem}.")))?;
        if !matches!(self.chain.layers.last(), Some(Layer::Linear { .. })) {
            return Err(Error::Usage("the model must end with a linear layer.".into()));
        }
        let architecture = self.chain.architecture();
        if architecture.parameter_count() > 1 << 24 {
            check_memory(architecture.parameter_count() as f64)?;
        }
        Ok(architecture)
    }
}

/// Refuses a sweep that would take so many floats, if the host lacks them.
pub(super) fn check_memory(floats: f64) -> Result<()> {
    prepare::check_memory(
        "the sweep".as_ref(),
        4.0 * floats,
        "Give fewer or smaller models, or a smaller batch.",
    )
}
