//! One pass over a list of rows, batch by batch.

use crate::device::Buffer;
use crate::error::Result;
use crate::nn::Net;
use crate::nn::autograd::{Tape, Value};
use crate::ops::batch::{Advance, Batch, Inputs, Samples, Scaling, Scores};
use crate::ops::collect::Collect;
use crate::ops::narrow_sweep::NarrowSweep;
use crate::runtime::{Context, Program};

/// Rows on the device, as a net sees them.
#[derive(Clone)]
pub struct Rows {
    pub inputs: Inputs,
    pub scaling: Scaling,
    pub listed: Samples,
}

impl Rows {
    /// Records a net's forward pass on a batch of these rows.
    pub fn logits(
        &self,
        tape: &mut Tape<'_>,
        batch: &Batch,
        net: &Net,
        gradients: Option<&Buffer<f32>>,
    ) -> Result<Value> {
        let x = tape.input(&self.inputs, batch, self.scaling, net.architecture.input)?;
        net.forward(tape, x, gradients)
    }
}

pub(super) struct Pass<'a> {
    context: &'a Context,
    step: Buffer<u32>,
    /// With how often each runs: one for the full batches, and one for a short last batch.
    programs: Vec<(Program<'a>, usize)>,
}

impl<'a> Pass<'a> {
    /// `record` puts one step on the tape.
    pub(super) fn new(
        context: &'a Context,
        samples: &Samples,
        size: usize,
        record: impl Fn(&mut Tape<'_>, &Batch) -> Result<()>,
    ) -> Result<Self> {
        let (step, mut programs) = (context.device.zeros(1)?, Vec::new());
        for (rows, repeats) in [(size, samples.total / size), (samples.total % size, 1)] {
            if rows * repeats > 0 {
                let batch = Batch { samples: samples.clone(), step: step.clone(), size, rows };
                let mut tape = Tape::new(&context.device);
                record(&mut tape, &batch)?;
                tape.push(Advance(batch));
                programs.push((context.compile(tape.ops)?, repeats));
            }
        }
        Ok(Self { context, step, programs })
    }

    pub(super) fn run(&self) -> Result<()> {
        self.context.device.write(&self.step, &[0])?;
        for (program, repeats) in &self.programs {
            (0..*repeats).try_for_each(|_| program.run())?;
        }
        Ok(())
    }
}

/// Works out a net's logits on every row of a list, as often as wanted.
pub struct Scorer<'a> {
    run: Box<dyn Fn() -> Result<()> + 'a>,
    pub scores: Scores,
}

impl<'a> Scorer<'a> {
    const BATCH: usize = 256;

    /// With `fuse`, a fused kernel is used if one can be.
    pub fn new(context: &'a Context, rows: &Rows, net: &Net, fuse: bool) -> Result<Self> {
        let scores = net.blank_scores(&context.device, rows.listed.total)?;
        if let Some(nets) = net.as_narrow().filter(|_| fuse) {
            let images = (&rows.inputs, rows.scaling, &rows.listed);
            let op = NarrowSweep::score(&context.device, images, nets, &scores)?;
            return Ok(Self { run: Box::new(move || context.run(&op)), scores });
        }
        let pass = Pass::new(context, &rows.listed, Self::BATCH, |tape, batch| {
            let logits = rows.logits(tape, batch, net, None)?;
            tape.push(Collect::new(batch, &logits.tensor, &scores));
            Ok(())
        })?;
        Ok(Self { run: Box::new(move || pass.run()), scores })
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
