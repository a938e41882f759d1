//! The tape. Building a net's forward pass on it records the ops of the backward pass too.
//!
//! Nothing runs here: the result is a list of ops on fixed buffers, which is compiled once and
//! replayed for every step. A [`Value`] is moved into its one use, so gradients never need adding.

use crate::device::Device;
use crate::error::Result;
use crate::ops::affine::{Affine, Geometry, Parameters};
use crate::ops::batch::{Batch, Inputs, Scaling};
use crate::ops::contrast::Contrast;
use crate::ops::gather::Gather;
use crate::ops::loss::{LossOp, Objective};
use crate::ops::rectify::Rectify;
use crate::ops::{Op, Shape, Tensor};

/// A tensor on the tape.
pub struct Value {
    pub tensor: Tensor,
    /// What made it, unless no gradient is wanted through it.
    origin: Option<Box<Node>>,
}

enum Node {
    Affine { x: Value, geometry: Geometry, parameters: Parameters, gradients: Option<Parameters> },
    Rectify { x: Value, pool: bool },
    Contrast { x: Value },
}

pub struct Tape<'a> {
    device: &'a Device,
    /// In the order in which they must run.
    pub ops: Vec<Box<dyn Op>>,
}

impl<'a> Tape<'a> {
    pub fn new(device: &'a Device) -> Self {
        Self { device, ops: Vec::new() }
    }

    pub fn push(&mut self, op: impl Op + 'static) {
        self.ops.push(Box::new(op));
    }

    /// Records an op, and hands back one of its tensors.
    fn record<O: Op + 'static>(&mut self, op: O, output: fn(&O) -> &Tensor) -> Tensor {
        let tensor = output(&op).clone();
        self.push(op);
        tensor
    }

    pub fn input(
        &mut self,
        inputs: &Inputs,
        batch: &Batch,
        scaling: Scaling,
        shape: Shape,
    ) -> Result<Value> {
        let gather = Gather::new(self.device, inputs, batch, scaling, shape)?;
        Ok(Value { tensor: self.record(gather, |op| &op.x), origin: None })
    }

    /// A convolution or a linear layer. Without `gradients` it is frozen.
    pub fn affine(
        &mut self,
        x: Value,
        geometry: Geometry,
        parameters: Parameters,
        gradients: Option<Parameters>,
    ) -> Result<Value> {
        let forward = Affine::forward(
            self.device,
            geometry,
            &x.tensor.reshaped(geometry.input),
            &parameters,
        )?;
        let wanted = gradients.is_some() || x.origin.is_some();
        let origin = wanted.then(|| Box::new(Node::Affine { x, geometry, parameters, gradients }));
        Ok(Value { tensor: self.record(forward, |op| &op.y), origin })
    }

    /// ReLU, and with `pool` 2x2 max pooling after it.
    pub fn rectify(&mut self, x: Value, pool: bool) -> Result<Value> {
        let forward = Rectify::forward(self.device, &x.tensor, pool)?;
        let origin = x.origin.is_some().then(|| Box::new(Node::Rectify { x, pool }));
        Ok(Value { tensor: self.record(forward, |op| &op.out), origin })
    }

    /// Each pair of outputs as one logit, and each run of `nets` nets as one model.
    pub fn contrast(&mut self, x: Value, nets: usize) -> Result<Value> {
        let forward = Contrast::forward(self.device, &x.tensor, nets)?;
        let origin = x.origin.is_some().then(|| Box::new(Node::Contrast { x }));
        Ok(Value { tensor: self.record(forward, |op| &op.logits), origin })
    }

    /// Records the loss, and the whole backward pass from it.
    pub fn minimise(&mut self, logits: Value, objective: &Objective, batch: &Batch) -> Result<()> {
        let device = self.device;
        let loss = LossOp::new(device, objective, batch, &logits.tensor)?;
        let (mut dy, mut origin) = (self.record(loss, |op| &op.slopes), logits.origin);
        while let Some(node) = origin {
            origin = match *node {
                Node::Rectify { x, pool } => {
                    dy =
                        self.record(Rectify::backward(device, &x.tensor, pool, &dy)?, |op| &op.out);
                    x.origin
                }
                Node::Contrast { x } => {
                    dy = self.record(Contrast::backward(device, &x.tensor, &dy)?, |op| &op.outputs);
                    x.origin
                }
                Node::Affine { x, geometry, parameters, gradients } => {
                    let input = x.tensor.reshaped(geometry.input);
                    dy = dy.reshaped(geometry.output());
                    if let Some(gradients) = gradients {
                        self.push(Affine::weight_gradient(
                            device, geometry, &input, &dy, &gradients,
                        )?);
                    }
                    if x.origin.is_some() {
                        let backward = Affine::input_gradient(device, geometry, &parameters, &dy)?;
                        dy = self.record(backward, |op| &op.x);
                    }
                    x.origin
                }
            };
        }
        Ok(())
    }
}
