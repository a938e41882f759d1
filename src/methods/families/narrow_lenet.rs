//! The paper's local net for images, and ours of the same size.

use crate::nn::Layer;
use crate::policy::Model;

/// Two convolutions and poolings leave nothing of a smaller image.
pub const LEAST_SIDE: usize = 16;

pub fn body(image: &Model) -> Model {
    image.with(&Layer::NARROW_LENET_BODY)
}

/// It has three 3x3 convolutions in place of a body's layers, and no hidden linear layer.
pub fn deeper(body: &Model) -> Model {
    let layers = [6, 10, 9].map(|filters| [Layer::conv(filters, 3), Layer::ReluPool]);
    Model { layers: layers.concat(), ..body.clone() }
}
