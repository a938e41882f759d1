//! The tape. Building a net's forward pass on it records the ops of the backward pass too.
//!
//! Nothing runs here: the result is a list of ops on fixed buffers, which is compiled once and
//! replayed for every step. A [`Value`] that is cloned has several uses, and their gradients are
//! added.
//!
//! A GPU replays the list as a CUDA graph. That freezes its arguments, so the step's number and the
//! rates live in device memory, and a short last batch has a graph of its own.

use std::collections::BTreeMap;
use std::rc::Rc;

use crate::device::Device;
use crate::error::Result;
use crate::ops::batch::{Batch, Inputs, Scaling};
use crate::ops::batch_norm::{BatchNorm, BatchNormBackward, Measured, Moments};
use crate::ops::gather::Gather;
use crate::ops::gemm::{Gemm, Geometry, Parameters, Pass};
use crate::ops::logit_diff::LogitDiff;
use crate::ops::loss::{LossOp, Objective};
use crate::ops::mean_pool::MeanPool;
use crate::ops::relu::Relu;
use crate::ops::shortcut::{Epilogue, MaskedGrad, ShortcutGradient};
use crate::ops::sparse_linear::SparseLinear;
use crate::runtime::{Dimensions, Op, Shape, Tensor};

/// A tensor on the tape.
#[derive(Clone)]
pub struct Value {
    pub tensor: Tensor,
    /// The node that made it, unless no gradient is wanted through it.
    origin: Option<usize>,
    /// Marks a pooled tensor as in use. Once no value holds this, a later op may write to the
    /// tensor.
    _in_use: Option<Rc<()>>,
}

impl From<Tensor> for Value {
    fn from(tensor: Tensor) -> Self {
        Self { tensor, origin: None, _in_use: None }
    }
}

/// Records a node's backward pass, given the gradient of its output. It holds the values that this
/// pass reads, which keeps their tensors in use.
type Backward<'a> = Box<dyn FnOnce(&mut Tape<'a>, Value) -> Result<()> + 'a>;

/// The gradient from one use of a value.
struct Flow {
    /// The value's shape.
    shape: Shape,
    grads: Value,
    /// If the use is a shortcut, the ReLU's output that it led to. The gradients are then that
    /// output's.
    relu_output: Option<Value>,
}

pub struct Tape<'a> {
    device: &'a Device,
    /// The ops, in the order in which they must run.
    pub ops: Vec<Box<dyn Op>>,
    /// Each node is taken when its backward pass is recorded.
    nodes: Vec<Option<Backward<'a>>>,
    /// What has reached each node so far.
    flows: BTreeMap<usize, Vec<Flow>>,
    /// The real rows of the input's batch.
    rows: usize,
    /// Tensors to reuse, each with its mark of use. Without them ResNet-32 would take gigabytes.
    pool: Vec<(Tensor, Rc<()>)>,
}

impl<'a> Tape<'a> {
    pub fn new(device: &'a Device) -> Self {
        Self {
            device,
            ops: Vec::new(),
            nodes: Vec::new(),
            flows: BTreeMap::new(),
            rows: 0,
            pool: Vec::new(),
        }
    }

    pub fn push(&mut self, op: impl Op + 'static) {
        self.ops.push(Box::new(op));
    }

    /// Records an op, and hands back one of its tensors.
    fn record<O: Op + 'static>(&mut self, op: O, output: fn(&O) -> &Tensor) -> Value {
        let tensor = output(&op).clone();
        self.push(op);
        tensor.into()
    }

    /// A tensor that no value has, for an op that writes all of it.
    fn unused_tensor(&mut self, dimensions @ (models, tiles, shape): Dimensions) -> Result<Value> {
        let free = |(tensor, in_use): &(Tensor, Rc<()>)| {
            tensor.dimensions() == dimensions && Rc::strong_count(in_use) == 1
        };
        let place = self.pool.iter().position(free).unwrap_or(self.pool.len());
        if place == self.pool.len() {
            self.pool.push((Tensor::zeros(self.device, models, tiles, shape)?, Rc::new(())));
        }
        let (tensor, in_use) = self.pool[place].clone();
        Ok(Value { tensor, origin: None, _in_use: Some(in_use) })
    }

    /// Says how `y` was made from `x`. `backward` gets `x` and the gradient of `y`, and gives the
    /// gradient of `x` if that is wanted.
    fn node(
        &mut self,
        x: Value,
        y: Value,
        has_parameters: bool,
        backward: impl FnOnce(&mut Self, &Value, Value) -> Result<Option<Value>> + 'a,
    ) -> Value {
        if !has_parameters && x.origin.is_none() {
            return y;
        }
        self.nodes.push(Some(Box::new(move |tape, dy| {
            if let Some(dx) = backward(tape, &x, dy)? {
                tape.send(&x, dx, None);
            }
            Ok(())
        })));
        Value { origin: Some(self.nodes.len() - 1), ..y }
    }

    pub fn input(
        &mut self,
        inputs: &Inputs,
        batch: &Batch,
        scaling: Scaling,
        shape: Shape,
    ) -> Result<Value> {
        self.rows = batch.rows;
        Ok(self.record(Gather::new(self.device, inputs, batch, scaling, shape)?, |op| &op.x))
    }

    /// A first linear layer on sparse rows, which are taken as they are stored.
    pub fn sparse_linear(
        &mut self,
        (inputs, batch): (&Inputs, &Batch),
        outputs: usize,
        parameters: &Parameters,
        gradients: Option<Parameters>,
    ) -> Result<Value> {
        self.rows = batch.rows;
        let y = self.record(
            SparseLinear::forward(self.device, inputs, batch, parameters, outputs)?,
            |op| &op.y,
        );
        let (inputs, batch) = (inputs.clone(), batch.clone());
        Ok(self.node(y.clone(), y, gradients.is_some(), move |tape, _, dy| {
            gradients.iter().for_each(|gradients| {
                tape.push(SparseLinear::backward(&inputs, &batch, gradients, &dy.tensor))
            });
            Ok(None)
        }))
    }

    /// Subtracts a fixed mean from each channel of the inputs, and divides by a fixed deviation.
    pub fn standardise(&mut self, x: Value, channels: &[[f32; 2]]) -> Result<Value> {
        assert!(x.origin.is_none());
        let y = self.unused_tensor(x.tensor.dimensions())?;
        self.push(BatchNorm::fixed(self.device, &x.tensor, channels, &y.tensor)?);
        Ok(y)
    }

    /// A convolution or a linear layer. Without `gradients` it is frozen.
    pub fn gemm(
        &mut self,
        x: Value,
        geometry: Geometry,
        parameters: Parameters,
        gradients: Option<Parameters>,
    ) -> Result<Value> {
        let input = x.tensor.reshaped(geometry.input);
        let y = self
            .gemm_output(geometry, (parameters.models(geometry), input.tiles, geometry.output()))?;
        let operands = [&input, &y.tensor];
        self.push(Gemm::new(self.device, Pass::Forward, geometry, operands, &parameters)?);
        Ok(self.node(x, y, gradients.is_some(), move |tape, x, dy| {
            let (device, dy) = (tape.device, &dy.tensor);
            let gemm = |pass, x, of: &Parameters| Gemm::new(device, pass, geometry, [x, dy], of);
            if let Some(gradients) = gradients {
                tape.push(gemm(Pass::WeightGradient, &input, &gradients)?);
            }
            if x.origin.is_none() {
                return Ok(None);
            }
            let dx = tape.gemm_output(geometry, (dy.models, dy.tiles, geometry.input))?;
            tape.push(gemm(Pass::InputGradient, &dx.tensor, &parameters)?);
            Ok(Some(dx))
        }))
    }

    /// Only a residual net, whose convolutions are padded, is deep enough to need the pool.
    fn gemm_output(&mut self, geometry: Geometry, dimensions: Dimensions) -> Result<Value> {
        let (models, tiles, shape) = dimensions;
        match geometry.is_padded() {
            true => self.unused_tensor(dimensions),
            false => Ok(Tensor::zeros(self.device, models, tiles, shape)?.into()),
        }
    }

    /// A padded convolution, any shortcut and ReLU as one op, which has no backward pass.
    pub fn folded(
        &mut self,
        (x, shortcut): (Value, Option<Value>),
        geometry: Geometry,
        parameters: &Parameters,
    ) -> Result<Value> {
        assert!(x.origin.is_none() && shortcut.iter().all(|x| x.origin.is_none()));
        let y =
            self.unused_tensor((parameters.models(geometry), x.tensor.tiles, geometry.output()))?;
        let op =
            Gemm::new(self.device, Pass::Forward, geometry, [&x.tensor, &y.tensor], parameters)?;
        self.push(op.with_epilogue(with_relu(shortcut.as_ref())));
        Ok(y)
    }

    /// Batch norm, any shortcut, and ReLU. Without `gradients` it takes the running moments, and
    /// has no backward pass.
    pub fn batch_norm(
        &mut self,
        (x, shortcut): (Value, Option<Value>),
        (parameters, running): (Parameters, &Moments),
        gradients: Option<Parameters>,
    ) -> Result<Value> {
        let y = self.unused_tensor(x.tensor.dimensions())?;
        let epilogue = with_relu(shortcut.as_ref());
        let measure = |_| Measured::new(self.device, &x.tensor, self.rows);
        let measured = gradients.as_ref().map(measure).transpose()?;
        let state = (&parameters, running);
        self.push(BatchNorm::new(&x.tensor, state, measured.clone(), epilogue, &y.tensor));
        let Some((gradients, measured)) = gradients.zip(measured) else {
            assert!(x.origin.is_none() && shortcut.iter().all(|x| x.origin.is_none()));
            return Ok(y);
        };
        Ok(self.node(x, y.clone(), true, move |tape, x, dy| {
            let dx = tape.unused_tensor(x.tensor.dimensions())?;
            let kept = (&parameters.weights, measured);
            let grads = MaskedGrad { dy: dy.tensor.clone(), y: Some(y.tensor.clone()) };
            tape.push(BatchNormBackward::new(&x.tensor, kept, grads, &gradients, &dx.tensor));
            if let Some(shortcut) = shortcut {
                tape.send(&shortcut, dy, Some(y));
            }
            Ok(Some(dx))
        }))
    }

    /// ReLU, and with `pool` 2x2 max pooling after it.
    pub fn relu(&mut self, x: Value, pool: bool) -> Result<Value> {
        let y = self.record(Relu::forward(self.device, &x.tensor, pool)?, |op| &op.out);
        Ok(self.node(x, y, false, move |tape, x, dy| {
            let backward = Relu::backward(tape.device, &x.tensor, pool, &dy.tensor)?;
            Ok(Some(tape.record(backward, |op| &op.out)))
        }))
    }

    /// Each channel's mean over its pixels.
    pub fn mean(&mut self, x: Value) -> Result<Value> {
        let y = self.record(MeanPool::forward(self.device, &x.tensor)?, |op| &op.y);
        Ok(self.node(x, y, false, |tape, x, dy| {
            let backward = MeanPool::backward(tape.device, x.tensor.shape, &dy.tensor)?;
            Ok(Some(tape.record(backward, |op| &op.x)))
        }))
    }

    /// Each pair of outputs as one logit, and each run of `nets` nets as one model.
    pub fn logit_diff(&mut self, x: Value, nets: usize) -> Result<Value> {
        let y = self.record(LogitDiff::forward(self.device, &x.tensor, nets)?, |op| &op.logits);
        Ok(self.node(x, y, false, |tape, x, dy| {
            let backward = LogitDiff::backward(tape.device, &x.tensor, &dy.tensor)?;
            Ok(Some(tape.record(backward, |op| &op.outputs)))
        }))
    }

    /// Records the loss, and the whole backward pass from it.
    pub fn minimise(&mut self, logits: Value, objective: &Objective, batch: &Batch) -> Result<()> {
        let loss = LossOp::new(self.device, objective, batch, &logits.tensor)?;
        let grads = self.record(loss, |op| &op.grads);
        self.backpropagate(&logits, grads)
    }

    /// Records the whole backward pass from these derivatives of a loss.
    fn backpropagate(&mut self, logits: &Value, grads: Value) -> Result<()> {
        self.send(logits, grads, None);
        // A node's uses all come after it, so the last one with a flow has all of its flows.
        while let Some((node, flows)) = self.flows.pop_last() {
            let dy = self.total(flows)?;
            self.nodes[node].take().expect("a value leads to one loss")(self, dy)?;
        }
        Ok(())
    }

    fn send(&mut self, to: &Value, mut grads: Value, relu_output: Option<Value>) {
        let (Some(node), shape) = (to.origin, to.tensor.shape) else { return };
        if relu_output.is_none() {
            grads.tensor = grads.tensor.reshaped(shape);
        }
        self.flows.entry(node).or_default().push(Flow { shape, grads, relu_output });
    }

    /// Adds up a value's flows, of which there is at least one.
    fn total(&mut self, mut flows: Vec<Flow>) -> Result<Value> {
        // One that is the value's own gradient starts the sum as it is.
        let whole = flows.iter().position(|flow| flow.relu_output.is_none());
        let mut total = whole.map(|place| flows.remove(place).grads);
        for Flow { shape, grads, relu_output } in &flows {
            let sum = self.unused_tensor((grads.tensor.models, grads.tensor.tiles, *shape))?;
            let grads =
                MaskedGrad { dy: grads.tensor.clone(), y: relu_output.clone().map(|y| y.tensor) };
            self.push(ShortcutGradient::new(grads, total.map(|total| total.tensor), &sum.tensor));
            total = Some(sum);
        }
        Ok(total.expect("there is a flow"))
    }
}

fn with_relu(shortcut: Option<&Value>) -> Epilogue {
    Epilogue { shortcut: shortcut.map(|x| x.tensor.clone()), relu: true }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::nn::{Architecture, Net};
    use crate::ops::loss::Loss;
    use crate::runtime::Fixture;

    #[test]
    fn resnet32_holds_only_the_tensors_that_it_still_needs() {
        let device = Device::cpu(1).unwrap();
        let resnet = Architecture::resnet32();
        let f = &mut Fixture::new(&device);
        let inputs = f.inputs(2, 3072, false).unwrap();
        let batch = f.batch(1, 1, 1, 10).unwrap();
        let net = Net::new(&device, &resnet, &[vec![0.0; resnet.parameter_count()]]).unwrap();
        let objective = Objective::sample(f, Loss::CrossEntropy(10), 1, 2).unwrap();
        let pooled = |gradients: Option<&_>| {
            let mut tape = Tape::new(&device);
            let scaling = Scaling { scale: 1.0, shift: 0.0 };
            let x = tape.input(&inputs, &batch, scaling, resnet.input).unwrap();
            let logits = net.forward(&mut tape, x, gradients).unwrap();
            tape.minimise(logits, &objective, &batch).unwrap();
            tape.pool.len()
        };
        // The input, and for each stage a block's input, its output and a convolution's.
        assert_eq!(pooled(None), 1 + 3 * 3);
        // The input, two for each convolution, and a few for the gradients.
        let training = pooled(Some(&device.zeros(net.parameters.len()).unwrap()));
        assert!(training <= 1 + 2 * 31 + 3 * 3, "{training}");
    }
}
