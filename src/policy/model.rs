//! A local model on the host: a few rows at a time, in f32.

use serde::{Deserialize, Serialize};

use super::arithmetic::{products, sparse_dot};
use super::check::{Checked, all_finite, require};
use super::conv::{Conv, Workspace};
use super::pool::Pool;
use crate::nn::{Architecture, Layer};
use crate::ops::gemm::Geometry;
use crate::ops::host::widely;
use crate::runtime;
use crate::tables::Row;

const MOST_LAYERS: usize = 64;
/// The most values in one layer's input or output.
const MOST_VALUES: usize = 1 << 22;
/// The most multiply-adds in one layer, for one row.
const MOST_PRODUCTS: usize = 1 << 30;

/// Channels, height and width.
type Shape = [usize; 3];

/// How a policy stores its weights.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, clap::ValueEnum,
)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Weights {
    /// Four bytes for each weight
    #[default]
    F32,
    /// One byte for each weight, and a scale for each output
    Int8,
}

impl Weights {
    pub(crate) fn is_f32(self) -> bool {
        self == Self::F32
    }
}

/// The one description of a net, from a family's body to what a policy holds.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Model {
    /// Channels, height and width. A flat row is `[width, 1, 1]`.
    pub input: [usize; 3],
    /// Whether a row is stored height x width x channel. The weights are the same either way.
    pub channels_last: bool,
    /// The layers see an image after this.
    pub pool: Option<Pool>,
    pub layers: Vec<Layer>,
    #[serde(default)]
    pub weights: Weights,
    /// One or two nets of these layers: each layer's weights, its biases and any scales, one layer
    /// after another. The heads are their outputs in a row.
    #[serde(skip)]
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
    /// int8 weights have one for each bias.
    pub scales: usize,
}

/// One layer's part of a net.
#[derive(Clone, Copy)]
pub(super) struct Tensors<'a> {
    pub weights: &'a [f32],
    pub biases: &'a [f32],
    pub scales: &'a [f32],
}

/// The number of values in a shape that [`bounded`] has passed.
pub(super) fn size(shape: Shape) -> usize {
    shape.iter().product()
}

fn bounded(factors: &[usize], most: usize) -> Option<usize> {
    let product = factors.iter().try_fold(1_usize, |product, &factor| product.checked_mul(factor));
    product.filter(|product| (1..=most).contains(product))
}

fn image([channels, height, width]: Shape) -> runtime::Shape {
    runtime::Shape::image(channels, height, width)
}

/// The rows and columns of a layer's window. They are 1 and 1 if it has none.
fn window(layer: Layer, input: Shape) -> [usize; 2] {
    let side = match layer {
        Layer::Conv { window, .. } => window,
        Layer::ReluPool => 2,
        _ => 1,
    };
    [image(input).window_rows(side), side]
}

fn geometry(input: Shape, filters: usize, window: usize, stride: usize) -> Geometry {
    Geometry::conv(image(input), filters, window).padded(0, stride, true)
}

impl Step {
    /// The error says, as a clause, why the layer cannot take that input.
    fn new(layer: Layer, input: Shape, kind: Weights) -> Result<Self, &'static str> {
        const SIZE: &str = "is empty or too large";
        let [channels, height, width] = input;
        let inputs = bounded(&input, MOST_VALUES).ok_or(SIZE)?;
        let [rows, columns] = window(layer, input);
        if rows > height || !(1..=width).contains(&columns) {
            return Err("has a window that does not fit");
        }
        let (output, taps) = match layer {
            Layer::Linear { outputs } => ([outputs, 1, 1], inputs),
            Layer::Conv { stride: 0, .. } => return Err("has a stride of 0"),
            Layer::Conv { stride, .. } if stride > MOST_VALUES => {
                return Err("has too large a stride");
            }
            Layer::Conv { filters, window, stride } => {
                let geometry = geometry(input, filters, window, stride);
                let output = geometry.output();
                ([filters, output.height, output.width], geometry.taps())
            }
            Layer::Relu | Layer::ReluPool => ([channels, height / rows, width / columns], 0),
            Layer::Mean => ([channels, 1, 1], 0),
            Layer::LogitDiff if inputs.is_multiple_of(2) => ([inputs / 2, 1, 1], 0),
            Layer::LogitDiff => return Err("takes pairs of values"),
        };
        let outputs = bounded(&output, MOST_VALUES).ok_or(SIZE)?;
        bounded(&[outputs, taps.max(1)], MOST_PRODUCTS).ok_or(SIZE)?;
        let biases = if taps > 0 { output[0] } else { 0 };
        let scales = if kind == Weights::Int8 { biases } else { 0 };
        Ok(Self { layer, input, output, weights: biases * taps, biases, scales })
    }

    /// The rows and columns of a convolution's or a pooling's window.
    pub fn window(&self) -> [usize; 2] {
        window(self.layer, self.input)
    }

    /// The shape of the layer's weights, as PyTorch has it.
    pub fn weight_shape(&self) -> Option<Vec<usize>> {
        match self.layer {
            Layer::Linear { outputs } => Some(vec![outputs, size(self.input)]),
            Layer::Conv { filters, .. } => Some([[filters, self.input[0]], self.window()].concat()),
            _ => None,
        }
    }

    /// The length of its part of a net.
    pub fn len(&self) -> usize {
        self.weights + self.biases + self.scales
    }

    /// Replaces `y` with a linear layer's outputs.
    fn linear(
        &self,
        Tensors { weights, biases, scales }: Tensors<'_>,
        x: Row<'_>,
        y: &mut Vec<f32>,
    ) {
        let inputs = size(self.input);
        y.clear();
        match x {
            Row::Sparse(x) => {
                y.extend(weights.chunks_exact(inputs).map(|weights| sparse_dot(weights, x)))
            }
            Row::Dense(x) => {
                y.resize(x.len() / inputs * biases.len(), 0.0);
                products(x, weights, inputs, y);
            }
        }
        widely(
            #[inline(always)]
            || {
                for row in y.chunks_exact_mut(biases.len()) {
                    row.iter_mut().zip(scales).for_each(|(sum, scale)| *sum *= scale);
                    row.iter_mut().zip(biases).for_each(|(sum, bias)| *sum += bias);
                }
            },
        );
    }

    /// `x` has whole rows.
    fn run(&self, tensors: Tensors<'_>, x: &[f32], y: &mut Vec<f32>, workspace: &mut Workspace) {
        let Tensors { weights, biases, scales } = tensors;
        let [_, height, width] = self.input;
        // Unlike `f32::max`, this lets NaN through.
        let larger =
            |best: f32, value: f32| if value > best || value.is_nan() { value } else { best };
        y.clear();
        match self.layer {
            Layer::Linear { .. } => self.linear(tensors, Row::Dense(x), y),
            Layer::Conv { filters, window, stride } => {
                let geometry = geometry(self.input, filters, window, stride);
                for x in x.chunks_exact(size(self.input)) {
                    Conv { geometry, weights, biases, scales, x, y, workspace }.run();
                }
            }
            Layer::Relu => {
                y.resize(x.len(), 0.0);
                widely(
                    #[inline(always)]
                    || y.iter_mut().zip(x).for_each(|(y, &x)| *y = if x <= 0.0 { 0.0 } else { x }),
                );
            }
            Layer::ReluPool => {
                let [rows, _] = self.window();
                for plane in x.chunks_exact(height * width) {
                    for band in plane.chunks_exact(rows * width) {
                        // A band of one row is both its upper and its lower row.
                        let [upper, lower] = [&band[..width], &band[band.len() - width..]];
                        let squares = upper.as_chunks().0.iter().zip(lower.as_chunks().0);
                        y.extend(
                            squares.map(|(&[a, b], &[c, d])| {
                                [a, b, c, d].into_iter().fold(0.0, larger)
                            }),
                        );
                    }
                }
            }
            Layer::Mean => {
                let sum = |plane: &[f32]| plane.iter().fold(0.0, |sum, pixel| sum + pixel);
                y.extend(
                    x.chunks_exact(height * width).map(|plane| sum(plane) / plane.len() as f32),
                );
            }
            Layer::LogitDiff => y.extend(x.as_chunks().0.iter().map(|[zero, one]| one - zero)),
        }
    }
}

/// Memory for [`Model::heads`], which grows on the first row.
#[derive(Default)]
pub(crate) struct Scratch {
    dense: Vec<f32>,
    planes: Vec<f32>,
    pooled: Vec<f32>,
    last: Vec<f32>,
    next: Vec<f32>,
    workspace: Workspace,
}

impl Model {
    /// No layers yet, on rows of this many columns.
    pub fn flat(columns: usize) -> Self {
        Self { input: [columns, 1, 1], ..Self::default() }
    }

    /// No layers yet, on images.
    pub fn image(shape: runtime::Shape, channels_last: bool) -> Self {
        let runtime::Shape { channels, height, width } = shape;
        Self { input: [channels, height, width], channels_last, ..Self::default() }
    }

    /// The same with more layers.
    pub fn with(&self, layers: &[Layer]) -> Self {
        Self { layers: [&self.layers, layers].concat(), ..self.clone() }
    }

    /// What trains it, on rows that are scaled and pooled already. Its layers must fit.
    pub fn architecture(&self) -> Architecture {
        Architecture::new(image(self.pooled_input()), &self.layers, self.nets.len().max(1))
    }

    /// How many values the first layer takes.
    pub fn width(&self) -> usize {
        size(self.pooled_input())
    }

    /// Whether each layer fits what comes before it.
    pub fn fits_together(&self) -> bool {
        self.steps().count() == self.layers.len()
    }

    /// The shape that the first layer takes.
    pub fn pooled_input(&self) -> Shape {
        self.pool.map_or(self.input, |pool| [self.input[0], pool.rows, pool.columns])
    }

    /// Ends early at a layer that does not fit.
    pub(super) fn steps(&self) -> impl Iterator<Item = Step> {
        self.layers.iter().scan(self.pooled_input(), |shape, &layer| {
            Step::new(layer, *shape, self.weights).ok().inspect(|step| *shape = step.output)
        })
    }

    /// Each layer, with the shape of any weights as PyTorch has it.
    pub fn weight_shapes(&self) -> impl Iterator<Item = (Layer, Option<Vec<usize>>)> {
        self.steps().map(|step| (step.layer, step.weight_shape()))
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
        require(self.pool.is_none_or(|pool| pool.fits(self.input)), || {
            format!("pools outside its input of {:?}", self.input)
        })?;
        require((1..=MOST_LAYERS).contains(&self.layers.len()), || {
            format!("needs 1 to {MOST_LAYERS} layers, and has {}", self.layers.len())
        })?;
        let mut input = self.pooled_input();
        for (at, &layer) in self.layers.iter().enumerate() {
            let refusal =
                |problem| format!("has a layer {at} that {problem}, on an input of {input:?}");
            input = Step::new(layer, input, self.weights).map_err(refusal)?.output;
        }
        Ok(())
    }

    pub(super) fn check(&self, columns: usize) -> Checked {
        self.check_layers(columns)?;
        require(matches!(self.nets.len(), 1 | 2), || {
            format!("needs 1 or 2 nets, and has {}", self.nets.len())
        })?;
        let count: u64 = self.steps().map(|step| step.len() as u64).sum();
        self.nets.iter().try_for_each(|net| {
            require(net.len() as u64 == count, || {
                format!("has {} parameters, where its layers take {count}", net.len())
            })?;
            require(all_finite(net), || "has a weight that is not finite".into())?;
            let mut weights = self.tensors(net).flat_map(|(_, tensors)| tensors.weights);
            let fit = self.weights.is_f32() || weights.all(|&w| f32::from(w as i8) == w);
            require(fit, || "has a weight that is not an int8".into())
        })
    }

    /// Each layer, with its part of a net that has passed [`Self::check`].
    pub(super) fn tensors<'a>(
        &self,
        mut net: &'a [f32],
    ) -> impl Iterator<Item = (Step, Tensors<'a>)> {
        self.steps().map(move |step| {
            let [weights, biases, scales] = [step.weights, step.biases, step.scales]
                .map(|len| net.split_off(..len).expect("the net fits its layers"));
            (step, Tensors { weights, biases, scales })
        })
    }

    /// The model with each of its first heads raised by so much, if its last layer has their biases.
    /// A net that has none of those heads is dropped.
    pub fn shifted(&self, shifts: &[f32]) -> Option<Self> {
        let (stride, last) = match self.layers[..] {
            [.., Layer::Linear { .. }] => (1, self.steps().last()?),
            [.., Layer::Linear { .. }, Layer::LogitDiff] => {
                (2, self.steps().nth(self.layers.len() - 2)?)
            }
            _ => return None,
        };
        let shifted = |(net, shifts): (&Vec<f32>, &[f32])| {
            let mut net = net.clone();
            let first = net.len() - last.scales - last.biases + stride - 1;
            let biases = net[first..].iter_mut().step_by(stride);
            biases.zip(shifts).for_each(|(bias, shift)| *bias += shift);
            net
        };
        let nets =
            self.nets.iter().zip(shifts.chunks(self.heads_of_a_net())).map(shifted).collect();
        Some(Self { nets, ..self.clone() })
    }

    /// What the first layer sees of one scaled row, whose columns are in their stored order.
    pub fn first_input<'a>(&self, scaled: &'a [f32], scratch: &'a mut Scratch) -> &'a [f32] {
        self.prepared(scaled, &mut scratch.planes, &mut scratch.pooled)
    }

    fn prepared<'a>(
        &self,
        mut row: &'a [f32],
        planes: &'a mut Vec<f32>,
        pooled: &'a mut Vec<f32>,
    ) -> &'a [f32] {
        assert!(row.len().is_multiple_of(size(self.input)));
        let channels = self.input[0];
        if self.channels_last {
            planes.clear();
            for row in row.chunks_exact(size(self.input)) {
                (0..channels).for_each(|c| planes.extend(row[c..].iter().step_by(channels)));
            }
            row = planes;
        }
        let Some(pool) = self.pool else { return row };
        pool.apply(self.input, row, pooled);
        pooled
    }

    /// Replaces `out` with the heads of one sparse row, or of several dense ones. They are scaled, and their
    /// columns are in their stored order.
    pub fn heads(&self, scaled: Row<'_>, scratch: &mut Scratch, out: &mut Vec<f32>) {
        let Scratch { dense, planes, pooled, last, next, workspace } = scratch;
        let is_flat = self.pool.is_none()
            && !self.channels_last
            && matches!(self.layers[0], Layer::Linear { .. });
        let input = match scaled {
            Row::Sparse(_) if is_flat => scaled,
            _ => Row::Dense(self.prepared(scaled.dense(size(self.input), dense), planes, pooled)),
        };
        let rows = if let Row::Dense(x) = input { x.len() / self.width() } else { 1 };
        for (number, net) in self.nets.iter().enumerate() {
            for (at, (step, tensors)) in self.tensors(net).enumerate() {
                match if at == 0 { input } else { Row::Dense(last) } {
                    Row::Dense(x) => step.run(tensors, x, next, workspace),
                    sparse => step.linear(tensors, sparse, next),
                }
                std::mem::swap(last, next);
            }
            let (each, nets) = (last.len() / rows, self.nets.len());
            out.resize(nets * last.len(), 0.0);
            for (to, from) in
                out.chunks_exact_mut(each).skip(number).step_by(nets).zip(last.chunks_exact(each))
            {
                to.copy_from_slice(from);
            }
        }
    }
}
