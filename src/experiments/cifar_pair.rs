//! `cifar-pair`: narrow LeNets that tell two classes of CIFAR-10 apart, and defer to a ResNet-32.

use std::collections::btree_map::{BTreeMap, Entry};
use std::path::{Path, PathBuf};
use std::time::Instant;

use super::cifar_cloud::{self, FEATURES, RECIPE, ResNet32};
use super::cloud::Cloud;
use super::compare::{Compared, Group, Split, Task};
use super::options::{OTHER_SCHEDULE, Options, Run, Schedule};
use super::published::PAIRS;
use crate::bracketing::methods::{Grids, Local};
use crate::data::cifar::{CLASSES, Cifar, PIXELS};
use crate::data::{Images, checkpoint};
use crate::error::{Error, Result, to_u32};
use crate::nn::Architecture;
use crate::ops::batch::{Inputs, Sample, Samples, Scaling};
use crate::ops::narrow_sweep::IMAGE;
use crate::ops::optimizer::OptimizerKind;
use crate::policy;
use crate::progress::Stages;
use crate::report::Settings;
use crate::runtime::{Context, Shape};
use crate::store::sha256;
use crate::train::{Checkpoints, Rows, TrainConfig};

pub const NAME: &str = "cifar-pair";
/// By the mean and spread of all of CIFAR-10's training pixels, so that it needs no other class.
pub const LOCAL_SCALING: Scaling = Scaling { scale: 1.0 / 64.15, shift: -120.71 / 64.15 };

/// The cloud's recipe is that of the pair's head. Its rows and the test's are half of each class.
pub const PAPER: Schedule = Schedule {
    cloud: TrainConfig {
        rule: OptimizerKind::Sgd,
        rate: 1e-2,
        halve_every: 50,
        epochs: 100,
        augment: false,
        ..LOCAL
    },
    local: LOCAL,
    bounded: LOCAL,
    grids: Grids::new((36, 65.0), 40),
    cloud_rows: usize::MAX,
    train_rows: 5_000,
    validation_rows: 1_000,
    test_rows: usize::MAX,
};

const LOCAL: TrainConfig = TrainConfig {
    rule: OptimizerKind::Adam,
    rate: 1e-3,
    halve_every: 75,
    tenth_after: &[],
    epochs: 300,
    batch: 64,
    decay: 1e-5,
    augment: true,
};

pub const QUICK: Schedule = Schedule {
    cloud: TrainConfig { epochs: 20, halve_every: 10, ..PAPER.cloud },
    local: TrainConfig { epochs: 24, halve_every: 12, ..LOCAL },
    bounded: TrainConfig { epochs: 24, halve_every: 12, ..LOCAL },
    grids: Grids::new((4, 12.0), 4),
    cloud_rows: 3_000,
    train_rows: 2_000,
    validation_rows: 1_000,
    test_rows: 1_000,
};

/// Where ResNet-32's weights come from.
#[derive(Clone, Debug)]
pub enum Weights {
    Published,
    File(PathBuf),
    /// For this many epochs.
    Trained(usize),
}

#[derive(Debug)]
pub struct Choice {
    /// In each, the second class is the answer 1.
    pub pairs: Vec<[u8; 2]>,
    pub weights: Weights,
}

pub fn papers_pairs() -> Vec<[u8; 2]> {
    PAIRS.iter().map(|pair| pair.0).collect()
}

pub fn name([a, b]: [u8; 2]) -> String {
    format!("{a}-{b}")
}

pub fn load(data_dir: Option<&Path>) -> Result<Cifar> {
    data_dir.map_or_else(Cifar::obtain, Cifar::from_folder)
}

/// The numbers of a class's first `most` images.
fn first_of(images: &Images, class: u8, most: usize) -> Result<Vec<u32>> {
    let numbered = (0..to_u32(images.labels.len())?).zip(&images.labels);
    Ok(numbered.filter(|(_, label)| **label == class).map(|(image, _)| image).take(most).collect())
}

fn pixels_of(images: &Images, numbers: &[u32]) -> Vec<u8> {
    Vec::from_iter(numbers.iter().map(|&at| &images.pixels[at as usize * PIXELS..][..PIXELS]))
        .concat()
}

fn read_weights(path: &Path) -> Result<ResNet32> {
    ResNet32::from_tensors(path, &checkpoint::read(path)?)
}

/// On the first `most` images of each class.
fn train_resnet(
    context: &Context,
    train: &Images,
    (most, epochs): (usize, usize),
    stages: &mut Stages,
) -> Result<ResNet32> {
    let classes = (0..10).map(|class| first_of(train, class, most));
    let mut numbers = classes.collect::<Result<Vec<_>>>()?.concat();
    numbers.sort_unstable();
    let labels = Vec::from_iter(numbers.iter().map(|&at| train.labels[at as usize]));
    cifar_cloud::train(context, &pixels_of(train, &numbers), &labels, epochs, stages)
}

/// The images of one class that a run uses, for training and for testing; and their features.
struct Class {
    images: [Vec<u32>; 2],
    features: Vec<f32>,
}

/// A pair's lists of training, validation and test rows, with the cloud's answers.
struct Asked {
    group: Group,
    lists: [Vec<Sample>; 3],
    cloud_rows: usize,
    cached: bool,
}

/// Fits the pair's head on ResNet-32's features, and has it answer for every image.
fn ask(
    context: &Context,
    options: &Options,
    classes: [&Class; 2],
    mut group: Group,
    stages: &mut Stages,
) -> Result<Asked> {
    let (device, features) = (&context.device, classes.map(|class| &class.features[..]).concat());
    let (inputs, scaling) =
        (Inputs::upload(device, &features, FEATURES)?, Scaling { scale: 1.0, shift: 0.0 });
    // Of the training and of the test images: each one's row of features, its label, and its number.
    let ([mut places, mut images], mut labels, mut row) =
        (<[[Vec<u32>; 2]; 2]>::default(), [vec![], vec![]], 0..);
    for (label, class) in (0..).zip(classes) {
        for (set, numbers) in class.images.iter().enumerate() {
            places[set].extend(row.by_ref().take(numbers.len()));
            labels[set].extend(std::iter::repeat_n(label, numbers.len()));
            images[set].extend(numbers);
        }
    }
    let rows = |set: usize| {
        Ok(Rows {
            inputs: inputs.clone(),
            scaling,
            listed: Samples::listed(device, &places[set], &labels[set])?,
        })
    };
    let (train, test, head) =
        (rows(0)?, rows(1)?, Architecture::on(Shape::flat(FEATURES)).linear(2));
    let identity =
        sha256(&[bytemuck::cast_slice(&features), bytemuck::cast_slice(&places[0]), &labels[0]]);
    let cloud = Cloud::obtain(context, &head, (&train, &identity), options.schedule.cloud, stages)?;

    let answers = cloud.answers(context, &train)?;
    let list = |chosen: Vec<u32>| {
        let (images, answers): (Vec<_>, Vec<_>) =
            chosen.iter().map(|&at| (images[0][at as usize], answers[at as usize])).unzip();
        Samples::list(&images, &answers)
    };
    let [for_training, for_validation] =
        options.schedule.split((0..to_u32(answers.len())?).collect(), group.seed).map(list);
    (group.test_answers, group.test_labels) = (cloud.answers(context, &test)?, labels[1].clone());
    let lists = [for_training, for_validation, Samples::list(&images[1], &group.test_answers)];
    Ok(Asked { group, lists, cloud_rows: answers.len(), cached: cloud.cached })
}

/// The first seed's groups, without the cloud's answers yet. It fails if a pair has too few images.
fn groups(data: &Cifar, options: &Options, pairs: &[[u8; 2]]) -> Result<Vec<Group>> {
    /// The fewest that leave one for validation.
    const FEWEST: usize = 10;
    let group = |&classes: &[u8; 2]| {
        let pair = data.of_classes(classes)?;
        if pair.train.labels.len() < FEWEST {
            let problem = format!(
                "has {} training images of pair {}",
                pair.train.labels.len(),
                name(classes)
            );
            let folder = options.data_dir.clone().unwrap_or_default();
            return Err(Error::file(&folder, problem, format!("At least {FEWEST} are needed.")));
        }
        Ok(Group {
            pair: Some(name(classes)),
            seed: options.seeds[0],
            classes: classes.map(|class| CLASSES[usize::from(class)].into()).into(),
            canonical: pair.is_canonical(),
            data_sha256: pair.fingerprint,
            test_answers: Vec::new(),
            test_labels: Vec::new(),
        })
    };
    pairs.iter().map(group).collect()
}

/// Also gives the cloud's weights.
pub fn run(
    context: &Context,
    options: &Options,
    choice: &Choice,
    checkpoints: &Checkpoints,
) -> Result<(Run, ResNet32)> {
    let (started, mut stages) = (Instant::now(), Stages::default());
    let (device, schedule) = (&context.device, &options.schedule);
    // A wrong file of weights is refused before anything is downloaded.
    let given =
        if let Weights::File(path) = &choice.weights { Some(read_weights(path)?) } else { None };
    let data = load(options.data_dir.as_deref())?;
    let groups =
        stages.run("data", "Checking the images", 1, |_| groups(&data, options, &choice.pairs))?;
    let (resnet, source) = match (given, &choice.weights) {
        (Some(resnet), _) => (resnet, "file"),
        (None, &Weights::Trained(epochs)) => (
            train_resnet(context, &data.train, (schedule.cloud_rows / 10, epochs), &mut stages)?,
            "trained",
        ),
        (None, _) => (read_weights(&checkpoint::published()?)?, "published"),
    };

    let resnet_epochs =
        if let Weights::Trained(epochs) = choice.weights { Some(epochs) } else { None };
    let trained_on_less = resnet_epochs.is_some() && !data.is_canonical();

    let mut classes = BTreeMap::new();
    for &class in choice.pairs.as_flattened() {
        if let Entry::Vacant(entry) = classes.entry(class) {
            let train = first_of(&data.train, class, schedule.cloud_rows / 2)?;
            let test = first_of(&data.test, class, schedule.test_rows / 2)?;
            let pixels = [pixels_of(&data.train, &train), pixels_of(&data.test, &test)].concat();
            let features = cifar_cloud::features(context, &resnet, &pixels, &mut stages)?;
            entry.insert(Class { images: [train, test], features });
        }
    }
    let mut asked = Vec::new();
    for (pair, group) in choice.pairs.iter().zip(groups) {
        for &seed in &options.seeds {
            let (own, group) =
                (pair.map(|class| &classes[&class]), Group { seed, ..group.clone() });
            asked.push(ask(context, options, own, group, &mut stages)?);
        }
    }
    let [train, test] =
        [data.train, data.test].map(|images| Inputs::upload(device, &images.pixels, PIXELS));
    let (train, test) = (train?, test?);

    // Pairs share launches if they have as many rows. The autograd's activations would not fit.
    let alike = |a: &Asked, b: &Asked| {
        options.fuse && a.lists.iter().zip(&b.lists).all(|(a, b)| a.len() == b.len())
    };
    let (mut compared, mut settings) = (Compared::default(), None);
    for pairs in asked.chunk_by(alike) {
        let rows = |list: usize, inputs: &Inputs| {
            let lists = Vec::from_iter(pairs.iter().map(|pair| pair.lists[list].clone()));
            Ok(Rows {
                inputs: inputs.clone(),
                scaling: LOCAL_SCALING,
                listed: Samples::upload(device, &lists)?,
            })
        };
        let groups = pairs.iter().map(|pair| pair.group.clone()).collect();
        let split = Split {
            train: rows(0, &train)?,
            validation: rows(1, &train)?,
            test: rows(2, &test)?,
            groups,
        };
        let identity = pairs.iter().flat_map(|pair| {
            [pair.group.data_sha256.as_bytes(), bytemuck::cast_slice(&pair.lists[0])]
        });
        let task = Task {
            name: NAME,
            local: Local::NarrowLenet(IMAGE),
            columns: (0..PIXELS).map(|pixel| pixel.to_string()).collect(),
            scaling: policy::Scaling::uniform(PIXELS, LOCAL_SCALING.scale, LOCAL_SCALING.shift),
            several: asked.len() > 1,
            checkpoints: Some((checkpoints, sha256(&Vec::from_iter(identity)))),
        };
        compared.add(context, (options, &task), &split, &mut stages)?;
        settings.get_or_insert_with(|| options.settings(context, pairs[0].cloud_rows, &split));
    }

    let settings = Settings {
        cloud_weights: Some(source.into()),
        cloud_sha256: Some(resnet.fingerprint()),
        resnet_epochs,
        ..settings.expect("there is a pair")
    };
    let body = Architecture::resnet32().without_head().parameter_count();
    let cloud = (body + 2 * (FEATURES + 1), asked.iter().all(|pair| pair.cached));
    let mut run = options.report(context, NAME, (settings, cloud), compared, (&stages, started));
    let report = &mut run.report;
    if asked.iter().any(|pair| !pair.group.canonical) {
        report.notes.push("these are not all of CIFAR-10's images of the classes, so the paper's figures are not shown.".into());
    } else if *schedule != PAPER || resnet_epochs.is_some_and(|epochs| epochs != RECIPE.epochs) {
        report.notes.push(OTHER_SCHEDULE.into());
    }
    if trained_on_less {
        report.notes.push("ResNet-32 was trained on other images than all of CIFAR-10's.".into());
    }
    Ok((run, resnet))
}
