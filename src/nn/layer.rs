//! A layer as a net is described, for training and in a policy's file alike.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum Layer {
    Linear {
        outputs: usize,
    },
    /// It is unpadded, with a stride of 1.
    Conv {
        filters: usize,
        window: usize,
    },
    Relu,
    /// ReLU, then 2x2 max pooling, which drops an odd edge.
    ReluPool,
    /// Each pair of outputs gives `z1 - z0`.
    #[serde(rename = "contrast")]
    LogitDiff,
}

impl Layer {
    /// All of the narrow LeNet but its last linear layer.
    pub const NARROW_LENET_BODY: [Self; 6] = {
        let conv = Self::Conv { filters: 3, window: 5 };
        [conv, Self::ReluPool, conv, Self::ReluPool, Self::Linear { outputs: 15 }, Self::Relu]
    };

    /// A linear layer and a ReLU for each of these widths.
    pub fn hidden(widths: &[usize]) -> Vec<Self> {
        widths.iter().flat_map(|&outputs| [Self::Linear { outputs }, Self::Relu]).collect()
    }

    /// The last layers of a net in which each head is the difference of two outputs.
    pub fn differences(heads: usize) -> [Self; 2] {
        [Self::Linear { outputs: 2 * heads }, Self::LogitDiff]
    }
}
