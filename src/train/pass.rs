//! One pass over a list of rows, batch by batch.

use super::fused::SCORING;
use super::rows::Rows;
use crate::device::Buffer;
use crate::error::Result;
use crate::nn::Net;
use crate::nn::autograd::Tape;
use crate::ops::batch::{Advance, Batch, Samples, Scores};
use crate::ops::collect::Collect;
use crate::runtime::{Context, Program};

/// The full batches of a list and then a short last one, each with how often it runs. A CUDA graph
/// freezes its arguments, so the two need programs of their own.
pub(super) fn batches(
    samples: &Samples,
    step: &Buffer<u32>,
    size: usize,
) -> impl Iterator<Item = (Batch, usize)> {
    let kinds = [(size, samples.total / size), (samples.total % size, 1)];
    kinds.into_iter().filter(|(rows, repeats)| rows * repeats > 0).map(move |(rows, repeats)| {
        (Batch { samples: samples.clone(), step: step.clone(), size, rows }, repeats)
    })
}

/// One pass over a list of rows.
pub struct Pass<'a> {
    context: &'a Context,
    step: Buffer<u32>,
    /// Each program, with the rows of its batch and how often it runs.
    programs: Vec<(Program<'a>, usize, usize)>,
}

impl<'a> Pass<'a> {
    /// `record` puts one step on the tape.
    pub fn new(
        context: &'a Context,
        samples: &Samples,
        size: usize,
        record: impl Fn(&mut Tape<'_>, &Batch) -> Result<()>,
    ) -> Result<Self> {
        let step = context.device.zeros(1)?;
        let mut programs = Vec::new();
        for (batch, repeats) in batches(samples, &step, size) {
            let mut tape = Tape::new(&context.device);
            record(&mut tape, &batch)?;
            tape.push(Advance(batch.clone()));
            programs.push((context.compile(tape.ops)?, batch.rows, repeats));
        }
        Ok(Self { context, step, programs })
    }

    pub fn run(&self) -> Result<()> {
        self.run_with(|_| Ok(()))
    }

    /// Calls `after_step` with the number of rows in each batch.
    pub fn run_with(&self, mut after_step: impl FnMut(usize) -> Result<()>) -> Result<()> {
        self.context.device.clear(&self.step)?;
        for (program, rows, repeats) in &self.programs {
            (0..*repeats).try_for_each(|_| program.run().and_then(|()| after_step(*rows)))?;
        }
        Ok(())
    }
}

/// Works out a net's logits on every row of a list, as often as wanted.
pub struct Scorer<'a> {
    run: Box<dyn Fn() -> Result<()> + 'a>,
    pub scores: Scores,
    pub is_fused: bool,
}

impl<'a> Scorer<'a> {
    const BATCH: usize = 256;

    /// With `fuse`, a fused kernel is used if one can be.
    pub fn new(context: &'a Context, rows: &Rows, net: &Net, fuse: bool) -> Result<Self> {
        let scores = net.blank_scores(&context.device, rows.listed.total)?;
        for score in SCORING.iter().filter(|_| fuse) {
            if let Some(op) = score(context, rows, net, &scores)? {
                return Ok(Self {
                    run: Box::new(move || context.run(&*op)),
                    scores,
                    is_fused: true,
                });
            }
        }
        let pass = Pass::new(context, &rows.listed, Self::BATCH, |tape, batch| {
            let logits = rows.logits(tape, batch, net, None)?;
            tape.push(Collect::new(batch, &logits.tensor, &scores));
            Ok(())
        })?;
        Ok(Self { run: Box::new(move || pass.run()), scores, is_fused: false })
    }

    /// Brings the scores up to date with the net.
    pub fn run(&self) -> Result<()> {
        (self.run)()
    }

    pub fn once(context: &Context, rows: &Rows, net: &Net) -> Result<Scores> {
        Scorer::new(context, rows, net, true)?.into_scores()
    }

    pub fn into_scores(self) -> Result<Scores> {
        self.run()?;
        Ok(self.scores)
    }
}
