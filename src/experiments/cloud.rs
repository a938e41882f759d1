//! Training a cloud model, and keeping it in the cache.

use std::collections::HashMap;
use std::io::ErrorKind;
use std::path::Path;

use rand::SeedableRng;
use rand::rngs::ChaCha8Rng;
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};

use crate::error::{Error, Result};
use crate::nn::{Architecture, Net};
use crate::ops::loss::{Loss, Objective};
use crate::ops::{AUTOGRAD_OPS, Context};
use crate::progress::{Stages, note};
use crate::report::VERSION;
use crate::store::{cache_dir, sha256, write_atomically};
use crate::train::{Recipe, Rows, Scorer, Sweep, Trainer};

/// The cloud has a seed of its own, so that every run defers to the same model.
const SEED: u64 = 0;
/// Raise this when a change to the ops or the trainer changes the bits that training ends with.
const TRAINING_REVISION: u32 = 1;

pub struct Cloud {
    pub net: Net,
    pub cached: bool,
}

/// A net with its initial weights, to be trained with cross entropy.
pub fn untrained(context: &Context, architecture: &Architecture, rows: &Rows) -> Result<Sweep> {
    let (device, loss) = (&context.device, Loss::CrossEntropy(architecture.output.features()));
    let net = Net::new(
        device,
        architecture,
        &[architecture.initial(&mut ChaCha8Rng::seed_from_u64(SEED))],
    )?;
    Ok(Sweep { net, objective: Objective::new(device, loss, &[[0.0; 2]], rows.listed.total)? })
}

impl Cloud {
    /// From the cache, or else trained on `rows`, which `data` must identify.
    pub fn obtain(
        context: &Context,
        architecture: &Architecture,
        (rows, data): (&Rows, &str),
        recipe: Recipe,
        stages: &mut Stages,
    ) -> Result<Self> {
        // The key has all that decides the weights' bits, so a hit is what training would give.
        let device = &context.device;
        let variants: Vec<_> = AUTOGRAD_OPS.iter().map(|info| context.candidates(info)).collect();
        let key =
            (VERSION, TRAINING_REVISION, device.arithmetic(), variants, data, architecture, recipe);
        let key = sha256(&[format!("{key:?} {} {:?}", rows.listed.total, rows.scaling).as_bytes()]);
        let path =
            cache_dir().map(|dir| dir.join("clouds").join(format!("{}.safetensors", &key[..32])));

        let found =
            path.as_deref().and_then(|path| load(path, &key, architecture.parameter_count()));
        if let Some(parameters) = found {
            let load = |_: &mut _| Net::new(device, architecture, &[parameters]);
            let net = stages.run("cloud", "Loading the cloud model from the cache", 1, load)?;
            return Ok(Self { net, cached: true });
        }

        let sweep = untrained(context, architecture, rows)?;
        stages.run("cloud", "Training the cloud model", recipe.epochs, |bar| {
            let mut trainer =
                Trainer::new(context, rows, &[SEED], recipe, std::slice::from_ref(&sweep), false)?;
            for epoch in 1..=recipe.epochs {
                if !trainer.epoch()?[0][0].is_finite() {
                    return Err(Error::Failed(format!(
                        "the cloud model's loss stopped being finite in epoch {epoch}. Run `engine \
                         check` on this device to look for a faulty kernel."
                    )));
                }
                bar.advance();
            }
            Ok(())
        })?;
        let parameters = sweep.net.read(device)?.remove(0);
        match path.map(|path| save(&path, &key, &parameters)) {
            Some(Ok(())) => {}
            Some(Err(error)) => {
                note(format_args!("warning: the cloud model is not cached. {error}"))
            }
            None => {
                note("warning: the cloud model is not cached. Set ENGINE_CACHE_DIR to a folder.")
            }
        }
        Ok(Self { net: sweep.net, cached: false })
    }

    /// The class with the largest logit, for each row.
    pub fn answers(&self, context: &Context, rows: &Rows) -> Result<Vec<u8>> {
        let scores = Scorer::once(context, rows, &self.net)?;
        let logits = context.device.read(&scores.data)?;
        let answer = |row: usize| {
            let classes = (0..=u8::MAX).zip(logits[row..].iter().step_by(scores.rows));
            classes
                .reduce(|best, class| if class.1 > best.1 { class } else { best })
                .map_or(0, |best| best.0)
        };
        Ok((0..scores.rows).map(answer).collect())
    }
}

/// Covers the key too, so that an entry under another's name is not taken for it.
fn checksum(key: &str, bytes: &[u8]) -> String {
    sha256(&[key.as_bytes(), bytes])
}

fn save(path: &Path, key: &str, parameters: &[f32]) -> Result<()> {
    let bytes: Vec<_> = parameters.iter().flat_map(|value| value.to_le_bytes()).collect();
    let metadata = HashMap::from([("sha256".into(), checksum(key, &bytes))]);
    let file = TensorView::new(Dtype::F32, vec![parameters.len()], &bytes)
        .and_then(|tensor| safetensors::serialize([("parameters", tensor)], Some(metadata)))
        .map_err(|error| Error::Failed(error.to_string()))?;
    write_atomically(path, &file, "Set ENGINE_CACHE_DIR to a folder that can be written.")
}

/// `None` if the entry is absent or damaged.
fn load(path: &Path, key: &str, count: usize) -> Option<Vec<f32>> {
    let parse = |file: Vec<u8>| {
        let stored =
            SafeTensors::read_metadata(&file).ok()?.1.metadata().as_ref()?.get("sha256")?.clone();
        let bytes = SafeTensors::deserialize(&file).ok()?.tensor("parameters").ok()?.data();
        let sound = bytes.len() == 4 * count && stored == checksum(key, bytes);
        sound.then(|| bytes.as_chunks().0.iter().map(|&value| f32::from_le_bytes(value)).collect())
    };
    let parameters = match std::fs::read(path) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            return None;
        }
        file => file.ok().and_then(parse),
    };
    if parameters.is_none() {
        note(format_args!(
            "warning: {} is damaged; the cloud model is trained again.",
            path.display()
        ));
    }
    parameters
}
