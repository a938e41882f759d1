//! A batch's logits, into the scores of a whole list.

use super::batch::{Batch, BatchArgs, Scores};
use super::case::{Case, Expected, widen};
use crate::device::simd::Cpu;
use crate::device::{Device, Gpu, Grid};
use crate::error::{Result, to_u32};
use crate::runtime::{Op, OpInfo, Shape, TILE, Tensor, kernel_struct};

pub static INFO: OpInfo = OpInfo { name: "collect", cuda: &["plain"], cases };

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

    fn cpu(&self, _: Cpu<'_>) {
        // SAFETY: no other op is running, and the three buffers are of different kinds.
        unsafe { self.copy(self.batch.start(), self.logits.data.all(), self.scores.data.all_mut()) }
    }

    fn cuda(&self, gpu: &Gpu, _: &str) -> Result<()> {
        kernel_struct! {
            struct Args { batch: BatchArgs, logits: u64, scores: u64, models: u32, heads: u32 }
        }
        let Scores { models, heads, .. } = self.scores;
        let args = Args {
            batch: self.batch.args()?,
            logits: self.logits.data.address(),
            scores: self.scores.data.address(),
            models: to_u32(models)?,
            heads: to_u32(heads)?,
        };
        // SAFETY: `new` matched the logits and the scores to the batch.
        unsafe { gpu.launch("collect", Grid::covering(models * heads * self.batch.rows), args) }
    }

    fn reference(&self, device: &Device) -> Result<Vec<Expected>> {
        let (logits, mut scores) =
            (widen(device, &self.logits.data)?, widen(device, &self.scores.data)?);
        let Scores { heads, rows, .. } = self.scores;
        let start = device.read(&self.batch.step)?[0] as usize * self.batch.size;
        for (at, score) in scores.iter_mut().enumerate() {
            if (start..start + self.batch.rows).contains(&(at % rows)) {
                *score = logits
                    [self.logits.index(at / rows / heads, at % rows - start, at / rows % heads)];
            }
        }
        Ok(vec![Expected::new("scores", &self.scores.data, scores, 0.0).in_place()])
    }
}

fn cases() -> Vec<Case> {
    let case = |(models, heads, size, rows): (usize, usize, usize, usize)| {
        Case::new(format!("{models}x{heads}x{rows}"), move |f| {
            let batch = f.batch(1, size, rows, 2)?;
            let logits = f.tensor(models, batch.tiles(), Shape::flat(heads))?;
            Ok(Collect::new(&batch, &logits, &Scores::zeros(f.device, models, heads, size + rows)?))
        })
    };
    [(1, 1, 1, 1), (5, 3, 41, 37)].map(case).into()
}
