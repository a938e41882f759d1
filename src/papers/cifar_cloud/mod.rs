//! The CIFAR-10 experiment's cloud: ResNet-32's features, and training it from scratch.

mod weights;

pub use weights::ResNet32;

use std::path::Path;

use super::cloud::{self, identity};
use crate::cache::Entry;
use crate::datasets::checkpoint;
use crate::datasets::cifar::PIXELS;
use crate::error::{Error, Result};
use crate::nn::{Architecture, Net};
use crate::ops::batch::{Inputs, Scaling};
use crate::ops::optimizer::OptimizerKind;
use crate::progress::{Bar, Progress};
use crate::runtime::Context;
use crate::store::sha256;
use crate::train::{Resume, Rows, Scorer, TrainConfig};

/// What the last layer reads, for each image.
pub const FEATURES: usize = 64;

/// The published schedule.
pub const SCHEDULE: TrainConfig = TrainConfig {
    tenth_after: &[0.5, 0.75],
    batch: 128,
    decay: 1e-4,
    augment: true,
    ..TrainConfig::new(OptimizerKind::Momentum, 0.1, 200, usize::MAX)
};

/// The images that are on the device at once during inference.
const CHUNK: usize = 1024;

/// Images as a residual net takes them. A crop's padding is black.
pub fn rows(context: &Context, pixels: &[u8], labels: &[u8]) -> Result<Rows> {
    let inputs = Inputs::upload(&context.device, pixels, pixels.len() / labels.len())?;
    Rows::all(&context.device, inputs, Scaling { scale: 1.0 / 255.0, shift: 0.0 }, labels)
}

/// `[image][output]`. The bar counts chunks.
fn outputs(context: &Context, net: &Net, pixels: &[u8], mut bar: Bar<'_>) -> Result<Vec<f32>> {
    let mut outputs = Vec::new();
    for chunk in pixels.chunks(CHUNK * PIXELS) {
        let count = chunk.len() / PIXELS;
        let scores = Scorer::once(context, &rows(context, chunk, &vec![0; count])?, net)?;
        let by_output = context.device.read(&scores.data)?;
        outputs.extend((0..count).flat_map(|image| by_output[image..].iter().step_by(count)));
        bar.advance(1);
    }
    bar.finish();
    Ok(outputs)
}

/// A checkpoint's `[image][class]`.
pub fn logits(context: &Context, path: &Path, pixels: &[u8]) -> Result<Vec<f32>> {
    let resnet = ResNet32::from_tensors(path, &checkpoint::read(path)?)?;
    let (architecture, parameters) =
        Architecture::resnet32().folded(&resnet.parameters, &resnet.statistics);
    let net = Net::new(&context.device, &architecture, &[parameters])?;
    outputs(
        context,
        &net,
        pixels,
        Bar::new("Running ResNet-32", pixels.len().div_ceil(CHUNK * PIXELS)),
    )
}

/// `[image][FEATURES]` for `[image][PIXELS]`, from the cache if they are there.
pub fn features(
    context: &Context,
    resnet: &ResNet32,
    pixels: &[u8],
    progress: &Progress,
) -> Result<Vec<f32>> {
    assert!(pixels.len().is_multiple_of(PIXELS));
    let count = pixels.len() / PIXELS;
    let (whole, mut parameters) =
        Architecture::resnet32().folded(&resnet.parameters, &resnet.statistics);
    let body = whole.without_head();
    let data = format!("{} {}", resnet.fingerprint(), sha256(&[pixels]));
    let entry = Entry::new("features", &identity(context, &body, &data));
    if let Some(mut found) = entry.load(&[count * FEATURES], "the features are worked out again") {
        progress.stage("features", "Loading ResNet-32's features from the cache", 1).finish();
        return Ok(found.remove(0));
    }

    parameters.truncate(body.parameter_count());
    let net = Net::new(&context.device, &body, &[parameters])?;
    let bar = progress.stage("features", "Running ResNet-32", count.div_ceil(CHUNK));
    let features = outputs(context, &net, pixels, bar)?;
    if let Some(at) = features.iter().position(|feature| !feature.is_finite()) {
        return Err(Error::Failed(format!(
            "ResNet-32's features of image {} are not finite. Its weights may be too large for this \
             precision: use other weights, or --precision f32.",
            at / FEATURES
        )));
    }
    cloud::keep(&entry, std::slice::from_ref(&features), "ResNet-32's output");
    Ok(features)
}

/// Trains on images of all ten classes by [`SCHEDULE`], fitted to `epochs`. The
/// outcome is cached, and a run that was killed goes on from its last checkpoint.
pub fn train(
    context: &Context,
    pixels: &[u8],
    labels: &[u8],
    epochs: usize,
    progress: &Progress,
) -> Result<ResNet32> {
    assert!(!labels.is_empty() && pixels.len() == labels.len() * PIXELS);
    let architecture = Architecture::resnet32();
    let config = TrainConfig { epochs, ..SCHEDULE };
    let data = format!("{config:?} {}", sha256(&[pixels, labels]));
    let identity = identity(context, &architecture, &data);
    let entry = Entry::new("clouds", &identity);
    let lengths = [architecture.parameter_count(), architecture.statistic_count()];
    if let Some(mut found) = entry.load(&lengths, "ResNet-32 is trained again") {
        progress.stage("resnet", "Loading ResNet-32 from the cache", 1).finish();
        return Ok(ResNet32 { parameters: found.remove(0), statistics: found.remove(0) });
    }

    let resume = Resume::new(&identity);
    let bar = progress.stage("resnet", "Training ResNet-32", epochs);
    let net =
        cloud::fit(context, &architecture, &rows(context, pixels, labels)?, config, &resume, bar)?;
    let arrays = [net.read(&context.device)?.remove(0), net.read_statistics(&context.device)?];
    if cloud::keep(&entry, &arrays, "ResNet-32") {
        resume.discard();
    }
    let [parameters, statistics] = arrays;
    Ok(ResNet32 { parameters, statistics })
}
