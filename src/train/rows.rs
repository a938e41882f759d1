//! Rows on the device, as a net sees them.

use crate::device::{Buffer, Device};
use crate::error::{Result, to_u32};
use crate::nn::Net;
use crate::nn::autograd::{Tape, Value};
use crate::ops::batch::{Batch, Inputs, Sample, Samples, Scaling};

/// The scaling of inputs that were scaled before they were uploaded.
pub const UNSCALED: Scaling = Scaling { scale: 1.0, shift: 0.0 };

#[derive(Clone)]
pub struct Rows {
    pub inputs: Inputs,
    pub scaling: Scaling,
    pub listed: Samples,
}

impl Rows {
    /// Every row of `inputs` in its order, as one group with these answers.
    pub fn all(
        device: &Device,
        inputs: Inputs,
        scaling: Scaling,
        answers: &[impl Into<u32> + Copy],
    ) -> Result<Self> {
        let order = Vec::from_iter(0..to_u32(answers.len())?);
        Ok(Self { inputs, scaling, listed: Samples::listed(device, &order, answers)? })
    }

    /// One list of rows for each group.
    pub fn of(
        device: &Device,
        inputs: &Inputs,
        scaling: Scaling,
        lists: &[Vec<Sample>],
    ) -> Result<Self> {
        Ok(Self { inputs: inputs.clone(), scaling, listed: Samples::upload(device, lists)? })
    }

    /// The parts, as fused ops take them.
    pub(super) fn images(&self) -> (&Inputs, Scaling, &Samples) {
        (&self.inputs, self.scaling, &self.listed)
    }

    /// Records a net's forward pass on a batch of these rows.
    pub fn logits(
        &self,
        tape: &mut Tape<'_>,
        batch: &Batch,
        net: &Net,
        gradients: Option<&Buffer<f32>>,
    ) -> Result<Value> {
        if self.inputs.are_sparse() {
            return net.forward_sparse(tape, (&self.inputs, batch), gradients);
        }
        let x = tape.input(&self.inputs, batch, self.scaling, net.architecture.input)?;
        net.forward(tape, x, gradients)
    }
}
