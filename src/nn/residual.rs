//! Residual nets: their layers, their start, and their faster form for inference.

use super::architecture::{Architecture, Node};
use super::layer::Layer;
use crate::ops::batch_norm::EPSILON;
use crate::ops::gemm::Geometry;
use crate::runtime::Shape;

/// Each channel's mean and deviation. They are ImageNet's, which the published weights expect.
pub const RESNET_CHANNELS: [[f32; 2]; 3] = [[0.485, 0.229], [0.456, 0.224], [0.406, 0.225]];

impl Architecture {
    /// The cloud model of the CIFAR-10 experiment.
    pub fn resnet32() -> Self {
        Self::resnet(32, 16, 5, 10)
    }

    /// Three stages of `blocks` blocks, on square RGB images with values from 0 to 1. The first
    /// stage has `filters` channels. Each later one has twice as many, and half the rows and
    /// columns.
    pub fn resnet(side: usize, filters: usize, blocks: usize, classes: usize) -> Self {
        let input = Shape::image(3, side, side);
        let mut net = Self::on(input).then(Node::Standardise(&RESNET_CHANNELS), input);
        net = net.normed_conv(filters, 1, None);
        for block in 0..3 * blocks {
            let input = net.output;
            let wide = filters << (block / blocks);
            net = net.then(Node::Fork, input).normed_conv(wide, wide / input.channels, None);
            net = net.normed_conv(wide, 1, Some(input));
        }
        let input = net.output;
        net.then(Node::Mean(input), Shape::flat(input.channels))
            .with(Layer::Linear { outputs: classes })
    }

    fn normed_conv(self, filters: usize, stride: usize, shortcut: Option<Shape>) -> Self {
        let geometry = Geometry::conv(self.output, filters, 3).padded(1, stride, false);
        let shape = geometry.output();
        self.then(Node::Gemm(geometry), shape).then(Node::BatchNorm { shape, shortcut }, shape)
    }

    /// Counts one model's running statistics, which are `[layer][channel][mean, variance]`.
    pub fn statistic_count(&self) -> usize {
        let of = |layer: &Node| match layer {
            Node::BatchNorm { shape, .. } => 2 * shape.channels,
            _ => 0,
        };
        self.layers.iter().map(of).sum()
    }

    /// The same function for inference, with each batch norm folded into the convolution before it.
    /// Also gives its parameters.
    pub fn folded(&self, mut parameters: &[f32], statistics: &[f32]) -> (Self, Vec<f32>) {
        assert!(parameters.len() == self.parameter_count());
        assert!(statistics.len() == self.statistic_count());
        let mut moments = statistics.as_chunks().0.iter();
        let mut layers = Vec::new();
        let mut folded = Vec::new();
        for &layer in &self.layers {
            let of_layer = layer.take(&mut parameters);
            let Node::BatchNorm { shape, shortcut } = layer else {
                layers.push(layer);
                folded.extend(of_layer);
                continue;
            };
            let Some(Node::Gemm(geometry @ Geometry { bias: false, .. })) = layers.pop() else {
                unreachable!("`normed_conv` makes every batch norm")
            };
            let (scales, shifts) = of_layer.split_at(shape.channels);
            let weights = folded.len() - geometry.filters * geometry.taps();
            for (filter, &[mean, variance]) in (0..geometry.filters).zip(&mut moments) {
                let gain = f64::from(scales[filter]) / (f64::from(variance) + EPSILON).sqrt();
                for weight in &mut folded[weights + filter * geometry.taps()..][..geometry.taps()] {
                    *weight = (f64::from(*weight) * gain) as f32;
                }
                folded.push((f64::from(shifts[filter]) - f64::from(mean) * gain) as f32);
            }
            layers.push(Node::Folded { geometry: Geometry { bias: true, ..geometry }, shortcut });
        }
        (Self { layers, ..self.clone() }, folded)
    }

    /// Up to the features that its last layer, a linear one, reads. Its parameters are the first of
    /// the whole net's.
    pub fn without_head(mut self) -> Self {
        let Some(Node::Gemm(head)) = self.layers.pop() else { unreachable!("it has a head") };
        Self { output: head.input, ..self }
    }
}

#[cfg(test)]
mod tests {
    use approx::assert_relative_eq;
    use rand::SeedableRng;
    use rand::rngs::ChaCha8Rng;

    use super::*;

    #[test]
    fn resnet32_has_the_published_size_and_start() {
        let resnet = Architecture::resnet32();
        assert_eq!((resnet.parameter_count(), resnet.statistic_count()), (464_154, 2 * 1136));
        let start = resnet.initial(&mut ChaCha8Rng::seed_from_u64(0));
        // From the end: the head, the last batch norm, and the last convolution.
        let (rest, norm) = start[..start.len() - 650].split_at(start.len() - 650 - 128);
        assert_eq!(norm, [[1.0; 64], [0.0; 64]].concat());
        let weights = &rest[rest.len() - 64 * 576..];
        let moment = |power| weights.iter().map(|w| w.powi(power)).sum::<f32>() / (64.0 * 576.0);
        assert_relative_eq!(moment(2), 2.0 / 576.0, max_relative = 0.03);
        assert_relative_eq!(moment(4) / moment(2).powi(2), 3.0, max_relative = 0.05);
    }
}
