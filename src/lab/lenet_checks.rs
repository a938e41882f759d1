//! The fused LeNet step against the autograd.

use super::op_checks::Check;
use super::training_checks::{CONFIG, sample_sweep, wide};
use crate::error::Result;
use crate::nn::Architecture;
use crate::ops::batch::Scaling;
use crate::ops::lenet_step::{IMAGE, LenetStep};
use crate::ops::loss::Loss;
use crate::ops::optimizer::Optimizer;
use crate::runtime::{Context, Fixture, Verdict, compare, worst};
use crate::train::{Rows, Sweep, TrainConfig, Trainer};

/// How many random nets must agree, and among how many they are sought. One that comes near a tie of
/// pooling or ReLU is passed over, since rounding alone could then move a whole gradient.
const SAMPLES: usize = 2;
const MOST_TRIED: u64 = 200;

/// Two steps, of which the second has a batch that is not full.
const TRAINING: TrainConfig = TrainConfig { rate: 0.2, epochs: 1, batch: 2, ..CONFIG };
const ROWS: usize = 3;

pub(super) fn all(context: &Context) -> [Check<'_>; 2] {
    [2, 10].map(|classes| {
        Check::new(format!("fused/lenet-{classes}"), move || fused(context, classes))
    })
}

/// It is the same for the same `stream`.
fn sample(context: &Context, classes: u32, stream: u64) -> Result<(Rows, Sweep)> {
    let f = &mut Fixture::new(&context.device);
    f.random.set_stream(stream);
    let rows = Rows {
        inputs: f.inputs(ROWS, IMAGE.features(), false)?,
        scaling: Scaling { scale: 0.05, shift: -1.0 },
        listed: f.samples(1, ROWS, classes)?,
    };
    let loss = Loss::CrossEntropy(classes as usize);
    Ok((rows, sample_sweep(f, &Architecture::lenet(loss.heads()), loss, 1, ROWS)?))
}

/// The trainer after its epoch; and the epoch's loss, then how far each tensor's weights moved.
fn train(
    context: &Context,
    (rows, sweep): (Rows, Sweep),
    fuse: bool,
) -> Result<(Trainer<'_>, Vec<Vec<f64>>)> {
    let weights = || Ok::<_, crate::error::Error>(wide(&sweep.net.read(&context.device)?[0]));
    let start = weights()?;
    let mut trainer =
        Trainer::new(context, &rows, &[1], TRAINING, std::slice::from_ref(&sweep), fuse)?;
    let mut outcome = vec![wide(&trainer.epoch()?[0])];
    let mut steps = weights()?.into_iter().zip(start).map(|(end, start)| end - start);
    outcome.extend(
        sweep.net.architecture.tensor_lengths().map(|len| steps.by_ref().take(len).collect()),
    );
    Ok((trainer, outcome))
}

/// `None` where the fused step is not used, as on a GPU with too little shared memory.
fn fused(context: &Context, classes: u32) -> Result<Option<Verdict>> {
    let device = &context.device;
    let TrainConfig { optimizer: rule, batch, decay, .. } = TRAINING;
    let mut verdicts = Vec::new();
    for stream in 0..MOST_TRIED {
        let fresh = || sample(context, classes, stream);
        let (trainer, fused) = train(context, fresh()?, true)?;
        if !trainer.is_fused() {
            return Ok(None);
        }
        // The f64 reference decides this, so a wrong kernel cannot have its nets passed over.
        let (rows, Sweep { net, objective, .. }) = fresh()?;
        let optimizer = Optimizer::new(device, &net.parameters, rule, decay)?;
        let rates = device.upload(&TRAINING.rates(0, ROWS.div_ceil(batch)))?;
        let images = (&rows.inputs, rows.scaling, trainer.order());
        if LenetStep::new(device, images, batch, &rates, (&objective, &optimizer))?
            .meets_a_tie(device)?
        {
            continue;
        }
        let autograd = train(context, fresh()?, false)?.1;
        let names =
            ["loss".into()].into_iter().chain((0..).map(|tensor| format!("tensor {tensor}")));
        let all = itertools::izip!(names, fused, autograd);
        verdicts.push(worst(all.map(|(name, one, other)| compare(&name, &one, &other, 2e-4))));
        if verdicts.len() == SAMPLES {
            return Ok(Some(worst(verdicts)));
        }
    }
    Ok(Some(Err(format!("only {} of {MOST_TRIED} nets were clear of ties", verdicts.len()))))
}
