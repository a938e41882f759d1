//! A local model on the host: one row at a time, in f32.

use super::arithmetic::dot;
use super::check::{Checked, all_finite, require};
use crate::nn::Layer;

const MOST_LAYERS: usize = 64;
/// The most values in one layer's input or output.
const MOST_VALUES: usize = 1 << 22;
/// The most multiply-adds in one layer, for one row.
const MOST_PRODUCTS: usize = 1 << 30;

/// Channels, height and width.
type Shape = [usize; 3];

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Model {
    /// Channels, height and width. A flat row is `[width, 1, 1]`.
    pub input: [usize; 3],
    /// Whether a row is stored height x width x channel. The weights are the same either way.
    pub channels_last: bool,
    pub layers: Vec<Layer>,
    /// One or two nets of these layers: each layer's weights and then its biases, one layer after
    /// another. The heads are their outputs in a row.
    pub nets: Vec<Vec<f32>>,
}

/// A layer in its place in a net.
#[derive(Clone, Copy)]
pub(super) struct Step {
    pub layer: Layer,
    pub input: Shape,
    pub output: Shape,
    /// How many weights it has.
    pub weights: usize,
    pub biases: usize,
}

/// The number of values in a shape that [`bounded`] has passed.
pub(super) fn size(shape: Shape) -> usize {
    shape.iter().product()
}

fn bounded(factors: &[usize], most: usize) -> Option<usize> {
    let product = factors.iter().try_fold(1_usize, |product, &factor| product.checked_mul(factor));
    product.filter(|product| (1..=most).contains(product))
}

impl Step {
    /// `None` if the layer does not fit that input, or is too large.
    fn new(layer: Layer, input: Shape) -> Option<Self> {
        let [channels, height, width] = input;
        let inputs = bounded(&input, MOST_VALUES)?;
        let (output, taps) = match layer {
            Layer::Linear { outputs } => ([outputs, 1, 1], inputs),
            Layer::Conv { filters, window } => {
                let taps = bounded(&[channels, window, window], inputs)?;
                ([filters, height.checked_sub(window)? + 1, width.checked_sub(window)? + 1], taps)
            }
            Layer::Relu => (input, 0),
            Layer::ReluPool => ([channels, height / 2, width / 2], 0),
            Layer::LogitDiff => ([inputs.is_multiple_of(2).then_some(inputs / 2)?, 1, 1], 0),
        };
        bounded(&[bounded(&output, MOST_VALUES)?, taps.max(1)], MOST_PRODUCTS)?;
        let biases = if taps > 0 { output[0] } else { 0 };
        Some(Self { layer, input, output, weights: biases * taps, biases })
    }

    /// The shape of the layer's weights, as PyTorch has it.
    pub fn weight_shape(&self) -> Option<Vec<usize>> {
        match self.layer {
            Layer::Linear { outputs } => Some(vec![outputs, size(self.input)]),
            Layer::Conv { filters, window } => Some(vec![filters, self.input[0], window, window]),
            _ => None,
        }
    }

    /// Takes its weights and its biases off the front of a net's parameters.
    pub fn take<'a>(&self, parameters: &mut &'a [f32]) -> (&'a [f32], &'a [f32]) {
        let own;
        (own, *parameters) = parameters.split_at(self.weights + self.biases);
        own.split_at(self.weights)
    }

    fn run(&self, (weights, biases): (&[f32], &[f32]), x: &[f32], y: &mut Vec<f32>) {
        let [_, height, width] = self.input;
        let [_, rows, columns] = self.output;
        // Unlike `f32::max`, this lets NaN through.
        let larger =
            |best: f32, value: f32| if value > best || value.is_nan() { value } else { best };
        y.clear();
        match self.layer {
            Layer::Linear { .. } => {
                let outputs = weights.chunks_exact(x.len()).zip(biases);
                y.extend(outputs.map(|(weights, bias)| dot(weights, x) + bias));
            }
            Layer::Conv { filters, window } => {
                // The sums of a filter keep the input's width, so that each tap is one long loop.
                let span = (rows - 1) * width + columns;
                for (taps, &bias) in weights.chunks_exact(weights.len() / filters).zip(biases) {
                    let start = y.len();
                    y.resize(start + span, bias);
                    for (at, line) in taps.chunks_exact(window).enumerate() {
                        let first = (at / window * height + at % window) * width;
                        for (v, weight) in line.iter().enumerate() {
                            let terms = y[start..].iter_mut().zip(&x[first + v..]);
                            terms.for_each(|(sum, x)| *sum += weight * x);
                        }
                    }
                    for i in 1..rows {
                        let from = start + i * width;
                        y.copy_within(from..from + columns, start + i * columns);
                    }
                    y.truncate(start + rows * columns);
                }
            }
            Layer::Relu => y.extend(x.iter().map(|&value| larger(0.0, value))),
            Layer::ReluPool => {
                let planes = x.chunks_exact(height * width);
                for pair in planes.flat_map(|plane| plane.chunks_exact(2 * width)) {
                    let square = |j| [j, j + 1, width + j, width + j + 1].map(|at| pair[at]);
                    y.extend((0..columns).map(|j| square(2 * j).into_iter().fold(0.0, larger)));
                }
            }
            Layer::LogitDiff => y.extend(x.as_chunks().0.iter().map(|[zero, one]| one - zero)),
        }
    }
}

/// Memory for [`Model::heads`], which grows on the first row.
#[derive(Default)]
pub(crate) struct Scratch {
    planes: Vec<f32>,
    last: Vec<f32>,
    next: Vec<f32>,
}

impl Model {
    /// Ends early at a layer that does not fit.
    pub(super) fn steps(&self) -> impl Iterator<Item = Step> {
        self.layers.iter().scan(self.input, |shape, &layer| {
            Step::new(layer, *shape).inspect(|step| *shape = step.output)
        })
    }

    /// The outputs of all the layers of a net, for one row.
    pub fn activations(&self) -> usize {
        self.steps().map(|step| size(step.output)).sum()
    }

    pub(super) fn heads_of_a_net(&self) -> usize {
        self.steps().last().map_or(0, |step| size(step.output))
    }

    /// Checks all but the weights.
    pub fn check_layers(&self, columns: usize) -> Checked {
        require(bounded(&self.input, columns) == Some(columns), || {
            format!("takes an input of {:?}, and there are {columns} columns", self.input)
        })?;
        require((1..=MOST_LAYERS).contains(&self.layers.len()), || {
            format!("needs 1 to {MOST_LAYERS} layers, and has {}", self.layers.len())
        })?;
        let fitting = self.steps().count();
        require(fitting == self.layers.len(), || {
            format!("has a layer {fitting} that does not fit its input, or is too large")
        })
    }

    pub(super) fn check(&self, columns: usize) -> Checked {
        self.check_layers(columns)?;
        require(matches!(self.nets.len(), 1 | 2), || {
            format!("needs 1 or 2 nets, and has {}", self.nets.len())
        })?;
        let count: u64 = self.steps().map(|step| (step.weights + step.biases) as u64).sum();
        self.nets.iter().try_for_each(|net| {
            require(net.len() as u64 == count, || {
                format!("has {} parameters, where its layers take {count}", net.len())
            })?;
            require(all_finite(net), || "has a weight that is not finite".into())
        })
    }

    /// Replaces `out` with the heads of one scaled row, whose columns are in their stored order.
    pub fn heads(&self, scaled: &[f32], scratch: &mut Scratch, out: &mut Vec<f32>) {
        assert_eq!(scaled.len(), size(self.input));
        let Scratch { planes, last, next } = scratch;
        let channels = self.input[0];
        let input = if self.channels_last {
            planes.clear();
            (0..channels).for_each(|c| planes.extend(scaled[c..].iter().step_by(channels)));
            planes
        } else {
            scaled
        };
        out.clear();
        for net in &self.nets {
            let mut parameters = &net[..];
            for (at, step) in self.steps().enumerate() {
                step.run(step.take(&mut parameters), if at == 0 { input } else { last }, next);
                std::mem::swap(last, next);
            }
            assert!(parameters.is_empty(), "the net does not fit its layers");
            out.extend_from_slice(last);
        }
    }
}
