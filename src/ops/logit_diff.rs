//! Logits from nets that have two outputs for each, and models from runs of nets. If each net has
//! `n` heads, then for net `k` of a model:
//!
//! ```text
//! logits[model][k n + h] = outputs[net][2h + 1] - outputs[net][2h]
//! ```

use crate::ops::abi;
use crate::runtime::prelude::*;

pub static INFO: OpInfo =
    OpInfo::new("contrast", &[&CudaVariant::new("plain", "contrast", GRID)], cases);
const GRID: PlanOf<LogitDiff> = |op, _| Some(Grid::covering(op.logits.data.len()));

/// In the backward pass both tensors hold gradients, and `outputs` is the one written.
pub struct LogitDiff {
    pub outputs: Tensor,
    pub logits: Tensor,
    backward: bool,
}

/// One net on one row, in f64.
pub fn reference(outputs: &[f64]) -> Vec<f64> {
    outputs.as_chunks().0.iter().map(|[zero, one]| one - zero).collect()
}

impl LogitDiff {
    pub fn forward(device: &Device, outputs: &Tensor, nets: usize) -> Result<Self> {
        let (count, tiles, shape) = outputs.dimensions();
        assert!(count.is_multiple_of(nets) && shape.features().is_multiple_of(2));
        let heads = Shape::flat(nets * shape.features() / 2);
        let logits = Tensor::zeros(device, count / nets, tiles, heads)?;
        Ok(Self { outputs: outputs.clone(), logits, backward: false })
    }

    pub fn backward(device: &Device, outputs: &Tensor, grads: &Tensor) -> Result<Self> {
        assert!(outputs.data.len() == 2 * grads.data.len() && outputs.tiles == grads.tiles);
        assert!(outputs.models.is_multiple_of(grads.models));
        Ok(Self { outputs: outputs.zeros_like(device)?, logits: grads.clone(), backward: true })
    }

    fn heads_of_a_net(&self) -> usize {
        self.outputs.shape.features() / 2
    }

    fn apply(&self, outputs: &mut [f32], logits: &mut [f32]) {
        let each = self.heads_of_a_net();
        let nets = self.outputs.models / self.logits.models;
        for (line, pair) in outputs.chunks_mut(2 * TILE).enumerate() {
            let (net, tile) = (line / each / self.logits.tiles, line / each % self.logits.tiles);
            let at = self.logits.index(net / nets, tile * TILE, net % nets * each + line % each);
            let (zeros, ones) = pair.split_at_mut(TILE);
            for ((zero, one), logit) in zeros.iter_mut().zip(ones).zip(&mut logits[at..]) {
                if self.backward {
                    (*zero, *one) = (-*logit, *logit)
                } else {
                    *logit = *one - *zero
                }
            }
        }
    }
}

impl Op for LogitDiff {
    fn info(&self) -> &'static OpInfo {
        &INFO
    }

    fn work(&self) -> Work {
        Work::over(&self.outputs)
    }

    fn cpu(&self, _: Cpu<'_>) {
        // SAFETY: no other op is running, and the constructor allocated one of the two.
        unsafe { self.apply(self.outputs.data.all_mut(), self.logits.data.all_mut()) }
    }

    fn cuda(&self, launch: &Launch<'_>) -> Result<()> {
        let args = args!(abi::logit_diff::LogitDiffArgs {
            outputs: self.outputs,
            logits: self.logits,
            count: self.logits.data.len(),
            tiles: self.logits.tiles,
            heads: self.logits.shape.features(),
            each: self.heads_of_a_net(),
            backward: self.backward,
        });
        // SAFETY: the constructors gave each logit two outputs.
        unsafe { launch.queue(&args) }
    }

    fn reference(&self, device: &Device, _: Precision) -> Result<Vec<Expected>> {
        let mut outputs = widen(device, &self.outputs.data)?;
        let mut logits = widen(device, &self.logits.data)?;
        let nets = self.outputs.models / self.logits.models;
        for (model, row) in self.logits.all_rows() {
            let places = (0..nets).flat_map(|k| self.outputs.row(model * nets + k, row));
            let places = Vec::from_iter(places);
            for (at, &[zero, one]) in self.logits.row(model, row).zip(places.as_chunks().0) {
                let grad = logits[at];
                logits[at] = reference(&[outputs[zero], outputs[one]])[0];
                (outputs[zero], outputs[one]) = (-grad, grad);
            }
        }
        Ok(vec![match self.backward {
            true => Expected::new("dx", &self.outputs.data, outputs, 0.0),
            false => Expected::new("logits", &self.logits.data, logits, 1e-6),
        }])
    }
}

fn cases(shapes: &Shapes) -> Vec<Case> {
    let case = |name: &str, [models, nets, heads, tiles]: [usize; 4]| {
        let backward = name.starts_with("backward");
        Case::new(name, move |f| {
            let outputs = f.tensor(models * nets, tiles, Shape::flat(2 * heads))?;
            if !backward {
                return LogitDiff::forward(f.device, &outputs, nets);
            }
            let dlogits = f.tensor(models, tiles, Shape::flat(nets * heads))?;
            LogitDiff::backward(f.device, &outputs, &dlogits)
        })
    };
    let &Shapes { batch, models, .. } = shapes;
    let cost = Cost::new(&[batch, models], 0, 24 * batch * models);
    vec![
        case("forward-1x1x1", [1, 1, 1, 1]),
        case("forward-3x2x3", [3, 2, 3, 3]),
        case("backward-5x1x3", [5, 1, 3, 5]),
        case("backward-3x2x2", [3, 2, 2, 3]),
        case("pairs", [models, 2, 1, shapes.tiles()]).benchmark(cost),
    ]
}
