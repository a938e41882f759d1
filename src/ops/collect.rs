//! A batch's logits, into the scores of a whole list.

use super::batch::{Batch, Scores};
use crate::ops::abi;
use crate::runtime::prelude::*;

pub static INFO: OpInfo =
    OpInfo::new("collect", &[&CudaVariant::new("plain", "collect", GRID)], cases);
const GRID: PlanOf<Collect> =
    |op, _| Some(Grid::covering(op.scores.models * op.scores.heads * op.batch.rows));

/// `scores[model][head][start of the batch + r] = logits[model][r][head]`.
pub struct Collect {
    batch: Batch,
    logits: Tensor,
    scores: Scores,
}

impl Collect {
    pub fn new(batch: &Batch, logits: &Tensor, scores: &Scores) -> Self {
        assert_eq!(logits.dimensions(), (scores.models, batch.tiles(), Shape::flat(scores.heads)));
        assert_eq!(scores.rows, batch.samples.total);
        assert_disjoint(&[&scores.data], &[&logits.data]);
        Self { batch: batch.clone(), logits: logits.clone(), scores: scores.clone() }
    }

    fn copy<T: Copy>(&self, start: usize, logits: &[T], scores: &mut [T]) {
        for (line, scores) in scores.chunks_mut(self.scores.rows).enumerate() {
            let (model, head) = (line / self.scores.heads, line % self.scores.heads);
            for (tile, scores) in scores[start..][..self.batch.rows].chunks_mut(TILE).enumerate() {
                let from = self.logits.index(model, tile * TILE, head);
                scores.copy_from_slice(&logits[from..][..scores.len()]);
            }
        }
    }
}

impl Op for Collect {
    fn info(&self) -> &'static OpInfo {
        &INFO
    }

    fn work(&self) -> Work {
        Work::over(&self.logits)
    }

    fn cpu(&self, _: Cpu<'_>) {
        // SAFETY: no other op is running, and `new` found the logits and the scores disjoint.
        unsafe { self.copy(self.batch.start(), self.logits.data.all(), self.scores.data.all_mut()) }
    }

    fn cuda(&self, launch: &Launch<'_>) -> Result<()> {
        let args = args!(abi::batch::CollectArgs {
            batch: self.batch.args(),
            logits: self.logits,
            scores: self.scores.data,
            models: self.scores.models,
            heads: self.scores.heads,
        });
        // SAFETY: `new` matched the logits and the scores to the batch.
        unsafe { launch.queue(&args) }
    }

    fn reference(&self, device: &Device, _: Precision) -> Result<Vec<Expected>> {
        let logits = widen(device, &self.logits.data)?;
        let mut scores = widen(device, &self.scores.data)?;
        let Scores { heads, rows, .. } = self.scores;
        let start = self.batch.start_of(device.read(&self.batch.step)?[0]);
        for (line, row) in itertools::iproduct!(0..scores.len() / rows, 0..self.batch.rows) {
            scores[line * rows + start + row] =
                logits[self.logits.index(line / heads, row, line % heads)];
        }
        Ok(vec![Expected::new("scores", &self.scores.data, scores, 0.0).in_place()])
    }
}

fn cases(&Shapes { batch: rows, models, .. }: &Shapes) -> Vec<Case> {
    let on = |f: &mut Fixture<'_>, batch: Batch, models, heads| {
        let logits = f.tensor(models, batch.tiles(), Shape::flat(heads))?;
        let scores = Scores::zeros(f.device, models, heads, batch.samples.total)?;
        Ok(Collect::new(&batch, &logits, &scores))
    };
    vec![
        Case::new("1x1x1", move |f| f.batch(1, 1, 1, 2).and_then(|batch| on(f, batch, 1, 1))),
        Case::new("5x3x37", move |f| f.batch(1, 41, 37, 2).and_then(|batch| on(f, batch, 5, 3))),
        Case::new("past-the-end", move |f| f.late_batch().and_then(|batch| on(f, batch, 2, 2))),
        Case::new("sweep", move |f| {
            f.batch(1, rows, rows, 2).and_then(|batch| on(f, batch, models, 1))
        })
        .benchmark(Cost::new(&[rows, models], 0, 8 * rows * models)),
    ]
}
