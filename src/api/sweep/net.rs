//! A model with its parameters, as PyTorch would hold them.

use rand::SeedableRng;
use rand::rngs::ChaCha8Rng;
use safetensors::Dtype;
use safetensors::tensor::TensorView;

use super::model::Model;
use crate::error::{Error, Result};
use crate::policy::Layer;

/// A model with its parameters.
#[derive(Clone, Debug)]
pub struct Net {
    pub(super) model: Model,
    pub(super) parameters: Vec<f32>,
}

impl Net {
    /// It starts as PyTorch's layers do, but from our own random numbers.
    ///
    /// # Errors
    /// If the layers do not fit each other, the last is not linear, or it is too large for the memory.
    pub fn new(model: &Model, seed: u64) -> Result<Self> {
        let parameters = model.checked()?.initial(&mut ChaCha8Rng::seed_from_u64(seed));
        Ok(Self { model: model.clone(), parameters })
    }

    /// `parameters` has each layer's weights and then its biases.
    ///
    /// # Errors
    /// As for [`Self::new`], or if the layers have another number of parameters.
    pub fn with_parameters(model: &Model, parameters: Vec<f32>) -> Result<Self> {
        match model.checked()?.parameter_count() {
            count if count == parameters.len() => Ok(Self { model: model.clone(), parameters }),
            count => Err(Error::Usage(format!(
                "the model has {count} parameters, and {} are given.",
                parameters.len()
            ))),
        }
    }

    /// Each tensor's name, shape and values, as in the `state_dict` of a `torch.nn.Sequential`. In
    /// that, pooling follows its ReLU, and a `Flatten` comes before the first linear layer on an image.
    pub fn tensors(&self) -> Vec<(String, Vec<usize>, &[f32])> {
        let (mut tensors, mut rest, mut module) = (Vec::new(), &self.parameters[..], 0);
        let mut is_image = self.model.is_image;
        for (layer, shape) in self.model.chain.weight_shapes() {
            module +=
                usize::from(matches!(layer, Layer::Linear { .. }) && std::mem::take(&mut is_image));
            for (part, shape) in
                shape.iter().flat_map(|shape| [("weight", &shape[..]), ("bias", &shape[..1])])
            {
                let values = rest.split_off(..shape.iter().product::<usize>()).unwrap_or_default();
                tensors.push((format!("{module}.{part}"), shape.into(), values));
            }
            module += 1 + usize::from(layer == Layer::ReluPool);
        }
        tensors
    }

    /// Those tensors as a safetensors file.
    ///
    /// # Errors
    /// If that format cannot hold them.
    pub fn to_safetensors(&self) -> Result<Vec<u8>> {
        let view = |(name, shape, values)| {
            Ok((name, TensorView::new(Dtype::F32, shape, bytemuck::cast_slice(values))?))
        };
        let views =
            self.tensors().into_iter().map(view).collect::<std::result::Result<Vec<_>, _>>();
        views
            .and_then(|views| safetensors::serialize(views, None))
            .map_err(|error| Error::Failed(error.to_string()))
    }
}
