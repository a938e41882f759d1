//! Training a cloud model, and keeping it in the cache.

use rand::SeedableRng;
use rand::rngs::ChaCha8Rng;

use crate::cache::Entry;
use crate::error::{Error, Result};
use crate::nn::{Architecture, Net};
use crate::ops::loss::{Loss, Objective};
use crate::ops::{AUTOGRAD_OPS, OPTIONAL_OPS, RESIDUAL_OPS, gemm};
use crate::progress::{Bar, Progress, note};
use crate::runtime::Context;
use crate::store::build;
use crate::train::{Resume, Rows, Scorer, Sweep, TrainConfig, Trainer};

/// The cloud has a seed of its own, so that every run defers to the same model.
const SEED: u64 = 0;

pub struct Cloud {
    pub net: Net,
    pub cached: bool,
}

/// A net with its initial weights, to be trained with cross entropy.
pub fn untrained(context: &Context, architecture: &Architecture, rows: &Rows) -> Result<Sweep> {
    let device = &context.device;
    let loss = Loss::CrossEntropy(architecture.output.features());
    let weights = architecture.initial(&mut ChaCha8Rng::seed_from_u64(SEED));
    let net = Net::new(device, architecture, &[weights])?;
    Ok(Sweep::new(net, Objective::new(device, loss, &[[0.0; 2]], rows.listed.total)?))
}

/// All that decides the bits of what a net makes of its `inputs`, so that a hit in the cache is what a
/// run would give.
pub(super) fn identity(context: &Context, architecture: &Architecture, inputs: &str) -> String {
    let ops = AUTOGRAD_OPS.iter().chain(RESIDUAL_OPS).chain(OPTIONAL_OPS);
    let of_op = |info| {
        (gemm::CLASSES.map(|class| context.candidates_for(info, class)), context.is_pinned(info))
    };
    let variants = Vec::from_iter(ops.copied().map(of_op));
    let tuning = context.chooser.as_ref().map(|chooser| chooser.identity());
    let arithmetic =
        context.device.arithmetic() + &tuning.map_or(String::new(), |tuning| format!(" {tuning}"));
    format!("{:?}", (build(), arithmetic, variants, architecture, inputs))
}

/// Says whether the arrays were saved. If not, a warning says why, and the run goes on.
pub(super) fn keep(entry: &Entry, arrays: &[Vec<f32>], what: &str) -> bool {
    let warn = |error: &Error| note(format_args!("warning: {what} is not cached. {error}"));
    entry.save(arrays).inspect_err(warn).is_ok()
}

/// Trains a net from its initial weights, or from a checkpoint.
pub(super) fn fit(
    context: &Context,
    architecture: &Architecture,
    rows: &Rows,
    config: TrainConfig,
    resume: &Resume,
    mut bar: Bar<'_>,
) -> Result<Net> {
    let sweep = untrained(context, architecture, rows)?;
    let mut trainer =
        Trainer::new(context, rows, &[SEED], config, std::slice::from_ref(&sweep), true)?;
    resume.train(&mut trainer, &mut bar, &mut [], |trainer, _| {
        let mut epochs = (trainer.epochs_done() + 1..).zip(trainer.epochs_before(config.epochs)?);
        let Some((epoch, _)) = epochs.find(|(_, losses)| !losses[0][0].is_finite()) else {
            return Ok(true);
        };
        let fix = "Run `engine check` on this device to look for a faulty kernel.";
        let problem = format!("the cloud model's loss stopped being finite in epoch {epoch}");
        Err(Error::Failed(format!("{problem}. {fix}")))
    })?;
    bar.finish();
    Ok(sweep.net)
}

impl Cloud {
    /// Loads it from the cache, or else trains it on `rows`, which `data` must identify.
    pub fn obtain(
        context: &Context,
        architecture: &Architecture,
        rows: &Rows,
        data: &str,
        config: TrainConfig,
        progress: &Progress,
    ) -> Result<Self> {
        let inputs = format!("{:?}", (data, rows.listed.total, rows.scaling, config));
        let entry = Entry::new("clouds", &identity(context, architecture, &inputs));
        let device = &context.device;
        if let Some(parameters) =
            entry.load(&[architecture.parameter_count()], "the cloud model is trained again")
        {
            progress.stage("cloud", "Loading the cloud model from the cache", 1).finish();
            return Ok(Self { net: Net::new(device, architecture, &parameters)?, cached: true });
        }
        let bar = progress.stage("cloud", "Training the cloud model", config.epochs);
        let net = fit(context, architecture, rows, config, &Resume::default(), bar)?;
        keep(&entry, &net.read(device)?, "the cloud model");
        Ok(Self { net, cached: false })
    }

    /// The class with the largest logit, for each row.
    pub fn answers(&self, context: &Context, rows: &Rows) -> Result<Vec<u16>> {
        let scores = Scorer::once(context, rows, &self.net)?;
        let logits = context.device.read(&scores.data)?;
        let answer = |row: usize| {
            let classes = (0..=u16::MAX).zip(logits[row..].iter().step_by(scores.rows));
            classes
                .reduce(|best, class| if class.1 > best.1 { class } else { best })
                .map_or(0, |best| best.0)
        };
        Ok((0..scores.rows).map(answer).collect())
    }
}
