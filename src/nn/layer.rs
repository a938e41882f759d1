//! A layer as a net is described, for training and in a policy's file alike.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum Layer {
    Linear {
        outputs: usize,
    },
    /// It is unpadded. Its window is square, or a line on an input of one row.
    Conv {
        filters: usize,
        window: usize,
        #[serde(default = "unit_stride")]
        stride: usize,
    },
    Relu,
    /// ReLU, then max pooling of 2x2 squares, or of pairs on an input of one row. It drops an odd edge.
    ReluPool,
    /// Each channel's mean over its pixels.
    Mean,
    /// Each pair of outputs gives `z1 - z0`.
    #[serde(rename = "contrast")]
    LogitDiff,
}

fn unit_stride() -> usize {
    1
}

impl Layer {
    /// A convolution with a stride of 1.
    pub const fn conv(filters: usize, window: usize) -> Self {
        Self::Conv { filters, window, stride: 1 }
    }

    /// All of the narrow LeNet but its last linear layer.
    pub const NARROW_LENET_BODY: [Self; 6] = {
        let conv = Self::conv(3, 5);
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
