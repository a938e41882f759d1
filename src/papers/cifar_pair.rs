//! `cifar-pair`: narrow LeNets that tell two classes of CIFAR-10 apart, and defer to a ResNet-32.

use std::collections::BTreeMap;
use std::path::Path;

use itertools::Itertools;

use super::cifar_cloud::{self, FEATURES, ResNet32, SCHEDULE};
use super::cloud::Cloud;
use super::published::{self, pair_name};
use super::runner::{BracketingExperiment, OTHER_SCHEDULE, Options, Runner, Schedule};
use crate::datasets::cifar::{CLASSES, Cifar, PIXELS};
use crate::datasets::{Images, checkpoint};
use crate::error::{Error, Result, to_u32};
use crate::methods::bracketing::{
    Grids, Method, Offered, Protocol, Role, SweepConfig, Sweeps, methods,
};
use crate::methods::families::narrow_lenet;
use crate::methods::{Features, Group, HeldOut};
use crate::nn::Architecture;
use crate::ops::batch::{Inputs, Sample, Samples, Scaling};
use crate::ops::narrow_sweep::IMAGE;
use crate::ops::optimizer::OptimizerKind::{Adam, Sgd};
use crate::policy::Model;
use crate::progress::note;
use crate::store::sha256;
use crate::train::{Rows, TrainConfig, UNSCALED};

pub const EXPERIMENT: BracketingExperiment = BracketingExperiment {
    name: "cifar-pair",
    help: "Narrow LeNets that defer to a ResNet-32, on two classes of CIFAR-10",
    classes: 2,
    paper: PAPER,
    quick: QUICK,
    flags: &["grid", "cloud-epochs", "data-dir", "pair", "cloud-weights", "train-cloud", "extract"],
    methods: || methods::ALL.iter().map(|method| method.name).collect(),
    is_default: |method| method.role != Role::Added,
    resumes: true,
    published: published::cifar,
    prepare,
    run,
};

/// The file in which a ResNet-32 that was trained here goes beside the results.
const TRAINED_WEIGHTS: &str = "resnet32.safetensors";
/// It goes by the mean and spread of all of CIFAR-10's training pixels, and so needs no other class.
pub const LOCAL_SCALING: Scaling = Scaling { scale: 1.0 / 64.15, shift: -120.71 / 64.15 };
pub const LOCAL: TrainConfig =
    TrainConfig { augment: true, ..TrainConfig::new(Adam, 1e-3, 300, 75) };
const QUICK_LOCAL: TrainConfig = TrainConfig { epochs: 24, halve_every: 12, ..LOCAL };

/// The cloud's schedule is that of the pair's head. Its rows and the test's are half of each class.
const PAPER: Schedule = Schedule {
    cloud: TrainConfig::new(Sgd, 1e-2, 100, 50),
    local: SweepConfig { train: LOCAL, bounded: LOCAL, grids: Grids::new(36, 65.0, 40) },
    cloud_rows: usize::MAX,
    train_rows: 5_000,
    validation_rows: 1_000,
    test_rows: usize::MAX,
};

const QUICK: Schedule = Schedule {
    cloud: TrainConfig::new(Sgd, 1e-2, 20, 10),
    local: SweepConfig { train: QUICK_LOCAL, bounded: QUICK_LOCAL, grids: Grids::new(4, 12.0, 4) },
    cloud_rows: 3_000,
    train_rows: 2_000,
    validation_rows: 1_000,
    test_rows: 1_000,
};

/// The schedule of `bracketing-deep`, which follows the flags that change the paper's.
fn deep_schedule(paper: SweepConfig) -> SweepConfig {
    let TrainConfig { rate, epochs, .. } = paper.train;
    let train = TrainConfig {
        rate: 10.0 * rate,
        epochs: epochs.div_ceil(2),
        halve_every: usize::MAX,
        cosine: true,
        decay: 1e-4,
        ..paper.train
    };
    SweepConfig { train, ..paper }
}

fn load(data_dir: Option<&Path>) -> Result<Cifar> {
    data_dir.map_or_else(Cifar::obtain, Cifar::from_folder)
}

/// Under `--extract` it writes the pairs' images, and nothing is left to do.
fn prepare(Options { flags, .. }: &Options) -> Result<Option<String>> {
    let Some(folder) = &flags.cifar.extract else { return Ok(Some(flags.cifar.folder_name())) };
    let classes = flags.cifar.pairs().into_iter().flatten().unique().collect_vec();
    load(flags.data_dir.as_deref())?.write_subset(&classes, folder)?;
    note(format_args!("The images are in {}. Give that folder to --data-dir.", folder.display()));
    Ok(None)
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

/// The images of one class that a run uses, for training and for testing; and their features.
struct Class {
    images: [Vec<u32>; 2],
    features: Vec<f32>,
}

/// A pair at one seed, with the cloud's answers.
struct Asked {
    group: Group,
    train: Vec<Sample>,
    validation: Vec<Sample>,
    /// All the training images that do not validate.
    all_train: Vec<Sample>,
    cached: bool,
}

/// Fits the pair's head on ResNet-32's features, and has it answer for every image.
fn ask(runner: &Runner<'_>, classes: [&Class; 2], group: &Group, seed: u64) -> Result<Asked> {
    let &Runner { context, options: Options { schedule, .. }, progress, .. } = runner;
    let features = classes.map(|class| &class.features[..]).concat();
    let inputs = Inputs::upload(&context.device, &features, FEATURES)?;
    // The training and the test images each have their rows of features, numbers and labels.
    let [mut places, mut images] = <[[Vec<u32>; 2]; 2]>::default();
    let mut labels = [vec![], vec![]];
    let mut row = 0..;
    for (label, class) in (0..).zip(classes) {
        for (set, numbers) in class.images.iter().enumerate() {
            places[set].extend(row.by_ref().take(numbers.len()));
            labels[set].extend(std::iter::repeat_n(label, numbers.len()));
            images[set].extend(numbers);
        }
    }
    let rows = |set: usize| {
        Rows::of(&context.device, &inputs, UNSCALED, &[Samples::list(&places[set], &labels[set])])
    };
    let head = Architecture::linear(FEATURES, 2);
    let identity =
        sha256(&[bytemuck::cast_slice(&features), bytemuck::cast_slice(&places[0]), &labels[0]]);
    let cloud = Cloud::obtain(context, &head, &rows(0)?, &identity, schedule.cloud, progress)?;

    let answers = cloud.answers(context, &rows(0)?)?;
    let list = |chosen: Vec<u32>| {
        let (images, answers): (Vec<_>, Vec<_>) =
            chosen.iter().map(|&at| (images[0][at as usize], answers[at as usize])).unzip();
        Samples::list(&images, &answers)
    };
    let all = 0..to_u32(answers.len())?;
    let [train, validation] = schedule.split(all.clone().collect(), seed);
    let all_train = list(all.filter(|at| !validation.contains(at)).collect());
    let [train, validation] = [train, validation].map(list);
    let test = HeldOut {
        rows: images[1].clone(),
        cloud: cloud.answers(context, &rows(1)?)?,
        labels: Some(labels[1].iter().map(|&label| label.into()).collect()),
    };
    let group = runner.seeded(&Group { test, ..group.clone() }, seed);
    Ok(Asked { group, train, validation, all_train, cached: cloud.cached })
}

/// A pair's group, without its rows yet. It fails if the pair has too few images.
fn group(data: &Cifar, options: &Options, classes: [u8; 2]) -> Result<Group> {
    /// The fewest that leave one for validation.
    const FEWEST: usize = 10;
    let pair = data.of_classes(classes)?;
    let count = pair.train.labels.len();
    if count < FEWEST {
        let problem = format!("has {count} training images of pair {}", pair_name(classes));
        let folder = options.flags.data_dir.clone().unwrap_or_default();
        return Err(Error::file(&folder, problem, format!("At least {FEWEST} are needed.")));
    }
    Ok(Group {
        pair: Some(pair_name(classes)),
        classes: classes.map(|class| CLASSES[usize::from(class)].into()).into(),
        canonical: pair.is_canonical(),
        data_sha256: pair.fingerprint,
        ..Group::default()
    })
}

/// Trains ResNet-32 on the schedule's share of each class, and saves it beside the results.
fn train_resnet(runner: &mut Runner<'_>, train: &Images, epochs: usize) -> Result<ResNet32> {
    let classes =
        (0..10).map(|class| first_of(train, class, runner.options.schedule.cloud_rows / 10));
    let mut numbers: Vec<u32> = classes.flatten_ok().try_collect()?;
    numbers.sort_unstable();
    let labels = numbers.iter().map(|&at| train.labels[at as usize]).collect_vec();
    let pixels = pixels_of(train, &numbers);
    let resnet = cifar_cloud::train(runner.context, &pixels, &labels, epochs, runner.progress)?;
    runner.files.push((TRAINED_WEIGHTS.into(), checkpoint::to_bytes(&resnet.to_tensors())?));
    note(format_args!("The cloud's weights will be in {TRAINED_WEIGHTS}, beside the results"));
    Ok(resnet)
}

fn run(runner: &mut Runner<'_>) -> Result<()> {
    let &mut Runner { context, options, progress, .. } = runner;
    let Options { schedule, flags, .. } = options;
    let (pairs, resnet_epochs) = (&flags.cifar.pairs(), flags.resnet_epochs());
    // A wrong file of weights is refused before anything is downloaded.
    let given = flags.cifar.cloud_weights.as_deref().map(read_weights).transpose()?;
    let data = load(flags.data_dir.as_deref())?;
    let bar = progress.stage("data", "Checking the images", 1);
    let groups: Vec<_> = pairs.iter().map(|&pair| group(&data, options, pair)).try_collect()?;
    bar.finish();
    let (resnet, source) = match (given, resnet_epochs) {
        (Some(resnet), _) => (resnet, "file"),
        (None, Some(epochs)) => (train_resnet(runner, &data.train, epochs)?, "trained"),
        (None, None) => (read_weights(&checkpoint::published()?)?, "published"),
    };

    let mut classes = BTreeMap::new();
    for &class in pairs.as_flattened().iter().unique() {
        let train = first_of(&data.train, class, schedule.cloud_rows / 2)?;
        let test = first_of(&data.test, class, schedule.test_rows / 2)?;
        let pixels = [pixels_of(&data.train, &train), pixels_of(&data.test, &test)].concat();
        let features = cifar_cloud::features(context, &resnet, &pixels, progress)?;
        classes.insert(class, Class { images: [train, test], features });
    }
    let asked =
        pairs.iter().zip(&groups).cartesian_product(&options.seeds).map(
            |((pair, group), &seed)| ask(runner, pair.map(|class| &classes[&class]), group, seed),
        );
    let asked: Vec<_> = asked.try_collect()?;
    let train = Inputs::upload(&context.device, &data.train.pixels, PIXELS)?;
    let test = Inputs::upload(&context.device, &data.test.pixels, PIXELS)?;

    let features = Features::of_pixels(EXPERIMENT.name, PIXELS, LOCAL_SCALING, &data.test.pixels);
    let mut compare =
        |methods: &[Method], config, pairs: &[Asked], of_training: fn(&Asked) -> Vec<Sample>| {
            let [lists, validation] = [of_training, |pair| pair.validation.clone()]
                .map(|of| pairs.iter().map(of).collect_vec());
            let identity = pairs.iter().zip(&lists).flat_map(|(pair, list)| {
                [pair.group.data_sha256.as_bytes(), bytemuck::cast_slice(list)]
            });
            let sweeps = Sweeps {
                methods,
                config,
                body: narrow_lenet::body(&Model::image(IMAGE, false)),
                train: Rows::of(&context.device, &train, LOCAL_SCALING, &lists)?,
                validation: Rows::of(&context.device, &train, LOCAL_SCALING, &validation)?,
                protocol: Protocol::Paper { test: test.clone() },
                identity: format!("{} {methods:?}", sha256(&identity.collect_vec())),
            };
            let groups = pairs.iter().map(|pair| pair.group.clone()).collect_vec();
            runner.compare(&features, &groups, &sweeps)
        };
    let (deep, usual): (Vec<Method>, Vec<Method>) =
        options.methods.iter().partition(|method| method.offered == Offered::OnCifar);
    // Pairs share launches if they have as many rows. The autograd's activations would not fit.
    let sizes =
        |pair: &Asked| [pair.train.len(), pair.validation.len(), pair.group.test.rows.len()];
    let together = asked.chunk_by(|a, b| !flags.no_fuse && sizes(a) == sizes(b));
    for pairs in together.filter(|_| !usual.is_empty()) {
        compare(&usual, schedule.local, pairs, |pair| pair.train.clone())?;
    }
    for pair in asked.chunks(1).filter(|_| !deep.is_empty()) {
        compare(&deep, deep_schedule(schedule.local), pair, |pair| pair.all_train.clone())?;
    }
    runner.notes.extend(deep.iter().map(|Method { name, .. }| {
        format!(
            "unlike the paper, {name} has three 3x3 convolutions, a cosine schedule, and the \
             cloud's answers on all the training images that do not validate."
        )
    }));

    let Runner { results, notes, .. } = runner;
    results.settings.cloud_rows = asked[0].all_train.len() + asked[0].validation.len();
    results.settings.cloud_weights = Some(source.into());
    results.settings.cloud_sha256 = Some(resnet.fingerprint());
    results.settings.resnet_epochs = resnet_epochs;
    results.cloud.parameters =
        Architecture::resnet32().without_head().parameter_count() + 2 * (FEATURES + 1);
    results.cloud.cached = asked.iter().all(|pair| pair.cached);
    if groups.iter().any(|group| !group.canonical) {
        notes.push("these are not all of CIFAR-10's images of the classes, so the paper's figures are not shown.".into());
    } else if *schedule != PAPER || resnet_epochs.is_some_and(|epochs| epochs != SCHEDULE.epochs) {
        notes.push(OTHER_SCHEDULE.into());
    }
    if resnet_epochs.is_some() && !data.is_canonical() {
        notes.push("ResNet-32 was trained on other images than all of CIFAR-10's.".into());
    }
    Ok(())
}
