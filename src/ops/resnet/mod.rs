//! A residual net's inference in one op, with batch norm folded in, on tensor cores.
//!
//! ```text
//! x = (stored * scale + shift), by channel
//! y = ReLU(conv3x3(x) + bias + any shortcut), for each convolution
//! scores = the mean of each channel, or a linear head on those
//! ```
//!
//! The weights and every layer's outputs are rounded to 16 bits, the shortcuts' too, or for f32 split
//! into three such planes. Only a GPU has this op; elsewhere the layers' own ops do its work.

mod cases;
mod cuda;
mod layout;
mod reference;

pub use layout::{Conv, Head, Resnet, ResnetInference};

use super::batch::{Inputs, Samples, Scaling, Scores};
use crate::runtime::prelude::*;

pub static INFO: OpInfo = OpInfo::new("resnet", cuda::VARIANTS, cases::all).only_on_a_gpu();

impl ResnetInference {
    /// `None` if the device is no GPU, or the net's activations would not stay on the chip.
    pub fn new(
        device: &Device,
        (inputs, scaling, samples): (&Inputs, Scaling, &Samples),
        net: Resnet,
        scores: &Scores,
    ) -> Result<Option<Self>> {
        let Some(convs) = device.gpu().and_then(|_| cuda::plan(&net)) else { return Ok(None) };
        let last = net.convs[net.convs.len() - 1].geometry.filters;
        let outputs = net.head.map_or(last, |head| head.outputs);
        assert_eq!((scores.models, scores.heads, scores.rows), (1, outputs, samples.total));
        assert!(inputs.width == net.convs[0].geometry.input.features());
        assert!(samples.groups == 1 && samples.row_bound <= inputs.rows);
        let layers = net.convs.iter().map(|&Conv { geometry, weights, bias, .. }| {
            (weights, bias, geometry.filters, geometry.taps())
        });
        let head = net.head.map(|head| (head.weights, head.bias, head.outputs, last));
        for (weights, bias, units, taps) in layers.chain(head) {
            assert!((weights + units * taps).max(bias + units) <= net.parameters.len());
        }
        assert_disjoint(&[&scores.data], &[&net.parameters]);
        let tables = cuda::tables(device, &convs)?;
        let (inputs, samples, scores) = (inputs.clone(), samples.clone(), scores.clone());
        Ok(Some(Self { inputs, scaling, samples, net, scores, tables }))
    }
}

impl Op for ResnetInference {
    fn info(&self) -> &'static OpInfo {
        &INFO
    }

    fn class(&self) -> &'static str {
        cuda::class(self)
    }

    fn work(&self) -> Work {
        let each = self.net.convs.iter().map(|conv| conv.geometry.flops()).sum::<usize>();
        Work::new(&[self.samples.total, self.net.convs.len()], self.samples.total * each)
    }

    fn cpu(&self, _: Cpu<'_>) {
        unreachable!("`new` makes this op only for a GPU")
    }

    fn cuda(&self, launch: &Launch<'_>) -> Result<()> {
        cuda::run(self, launch)
    }

    fn reference(&self, device: &Device, precision: Precision) -> Result<Vec<Expected>> {
        reference::expected(self, device, precision)
    }
}
