//! `mnist-budget`: the task and the cloud of `mnist-odd-even`, with the best local model that the
//! search finds within the paper's size.

use itertools::Itertools;

use super::mnist::{self, ODD_EVEN, PAPER, QUICK, Setting, standardising};
use super::options::RunOptions;
use super::published;
use super::runner::{BracketingExperiment, Runner, Schedule};
use crate::datasets::mnist::PIXELS;
use crate::error::{Result, to_u32};
use crate::methods::search::{self, Effort, Problem, Search, View};
use crate::methods::{Budget, Features, HeldOut, RawRows};
use crate::ops::batch::Inputs;
use crate::policy::Model;
use crate::report::bracketing::Tradeoff;
use crate::runtime::Shape;

pub const EXPERIMENT: BracketingExperiment = BracketingExperiment {
    name: "mnist-budget",
    help: "Odd against even with the best net that a search finds within the paper's 1,570 parameters",
    paper: Schedule { train_rows: 50_000, validation_rows: 10_000, ..PAPER },
    quick: Schedule { train_rows: 4_000, validation_rows: 4_000, ..QUICK },
    flags: &["cloud-epochs", "data-dir", "max-parameters", "max-bytes", "weights"],
    methods: || vec![search::METHOD],
    is_default: |_| false,
    resumes: true,
    published: published::mnist_budget,
    run,
    ..ODD_EVEN
};

/// The paper's two linear brackets have this many.
const PARAMETERS: usize = 2 * (PIXELS + 1);
const SIDE: usize = PIXELS.isqrt();

fn run(runner: &mut Runner<'_>) -> Result<()> {
    let &mut Runner { experiment, context, options, progress, .. } = runner;
    let RunOptions { budget: given, quick, epochs, batch, rate, .. } = options.flags;
    let parameters = given.parameters.or(given.bytes.is_none().then_some(PARAMETERS));
    let budget = Budget { parameters, ..given };
    let data = mnist::images(runner)?;
    let standard = standardising(&data.train.pixels);
    let features = Features::of_pixels(experiment.name, PIXELS, standard, &data.test.pixels);
    let views = View::of_image(
        &features.preprocessing,
        &features.scaling,
        &Model::image(Shape::image(1, SIDE, SIDE), false),
    );
    let problem = Problem { views: &views, classes: 2 };
    search::check(budget, problem, None)?;

    let setting = Setting::new(runner, &data, ODD_EVEN.name, vec!["even".into(), "odd".into()])?;
    let bar = progress.stage("answers", "Asking the cloud", 1);
    let images = data.train.labels.len();
    let splits = options.splits(images)?;
    // The cloud sees each image once, however many seeds draw it.
    let asked = splits.iter().flatten().flatten().copied().sorted().dedup().collect_vec();
    let mut answers = vec![0; 2 * images];
    // After the images come their shifted copies, which only training sees.
    let mut pixels = data.train.pixels.to_vec();
    pixels.extend(data.train.pixels.chunks(PIXELS).enumerate().flat_map(shifted));
    for (first, pixels) in [0, images].into_iter().zip(pixels.chunks(images * PIXELS)) {
        let inputs = Inputs::upload(&context.device, pixels, PIXELS)?;
        let found = asked.iter().zip(setting.ask(&inputs, &asked)?);
        found.for_each(|(&image, answer)| answers[first + image as usize] = answer);
    }
    let answered = |rows: Vec<u32>| {
        let cloud = rows.iter().map(|&image| answers[image as usize]).collect();
        HeldOut { rows, cloud, labels: None }
    };
    let copies = to_u32(images)?;
    bar.finish();

    let (effort, raw) = (Effort { quick, epochs, batch, rate }, RawRows::Bytes(&pixels));
    let mut sizes = Vec::new();
    for (&seed, [train, validation]) in options.seeds.iter().zip(splits) {
        let train = answered(train.iter().flat_map(|&image| [image, copies + image]).collect());
        let search = Search {
            problem,
            budget,
            effort,
            layers: None,
            raw,
            probabilities: &[],
            teacher: None,
            train,
            validation: answered(validation),
        };
        let group = runner.seeded(&setting.group, seed);
        sizes.push(runner.compare(&features, &[group], &search)?.sizes);
    }

    let results = &mut runner.results;
    results.settings.cloud_rows = images.min(options.schedule.cloud_rows);
    results.front = Tradeoff::front(means(&sizes));
    if let Some(report) = results.search.as_mut().filter(|_| data.is_mnist()) {
        let copies = results.settings.train_rows / 2;
        let rows = results.settings.refit_rows.unwrap_or(copies) - copies;
        report.paper = published::mnist_table();
        report.beyond_the_paper = vec![
            "pooled pixels and hidden layers, chosen among many on validation images".into(),
            "Adam with a cosine schedule, and a choice of losses".into(),
            format!("{rows} training images, where the paper has {}", PAPER.train_rows),
            format!("{copies} copies of those, shifted by a pixel, with the cloud's answers"),
        ];
    }
    Ok(())
}

/// An image, moved by a pixel in one of four directions, which its number decides.
fn shifted((number, image): (usize, &[u8])) -> impl Iterator<Item = u8> {
    let (down, across) = [(0, 1), (0, -1), (1, 0), (-1, 0)][number % 4];
    let moved = |at: usize, by| at.checked_add_signed(by).filter(|&at| at < SIDE);
    (0..PIXELS).map(move |at| {
        let source = moved(at / SIDE, down).zip(moved(at % SIDE, across));
        source.map_or(0, |(y, x)| image[y * SIDE + x])
    })
}

/// For each size, the seeds' mean usage, with the largest of their nets.
fn means(seeds: &[Vec<Tradeoff>]) -> Vec<Tradeoff> {
    let of_size = |size: usize| {
        let nets = seeds.iter().map(|nets| nets.get(size).copied()).collect::<Option<Vec<_>>>()?;
        let usage = nets.iter().map(|net| net.usage).sum::<f64>() / nets.len() as f64;
        Some(Tradeoff { usage, ..nets.into_iter().max_by_key(|net| net.bytes)? })
    };
    (0..).map_while(of_size).collect()
}
