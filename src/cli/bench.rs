//! `engine bench`

use std::path::PathBuf;

use itertools::Itertools;

use super::common::Common;
use super::out_dir::{Kind, OutDir};
use crate::error::{Error, Result};
use crate::lab::bench::{self, Axis, Curve, Options, Selection};
use crate::lab::custom::with_custom;
use crate::lab::libtorch;
use crate::parse;
use crate::progress::note;
use crate::report::{FORMAT, VERSION, to_json};
use crate::runtime::Shapes;

#[derive(Clone, Copy, clap::ValueEnum)]
enum Baseline {
    /// From LIBTORCH, or else the PyTorch that python3 imports
    Libtorch,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum BaselineDevice {
    Cpu,
    Cuda,
}

#[derive(clap::Args)]
pub(super) struct Args {
    /// Only the cases whose names hold this text, such as step/ or op/conv
    filter: Option<String>,
    /// Only print the cases' names
    #[arg(long, conflicts_with_all = ["against", "build_baseline", "once", "count", "out", "resume"])]
    list: bool,
    /// Take turns with a baseline, which is built on first use
    #[arg(long)]
    against: Option<Baseline>,
    /// Race torch.compile on the CPU too; on a GPU it runs by default
    #[arg(long, requires = "against")]
    compiled: bool,
    /// Leave torch.compile out on a GPU too
    #[arg(long, requires = "against", conflicts_with = "compiled")]
    no_compiled: bool,
    /// Only build the baseline, which needs no GPU, and print its path
    #[arg(long, value_name = "FOR", conflicts_with_all = ["against", "filter"])]
    build_baseline: Option<BaselineDevice>,
    /// A PTX or .cu file whose kernels stand in for ours of the same names, as more variants
    #[arg(long, value_name = "FILE")]
    ptx: Option<PathBuf>,
    /// Launch each variant once, unchecked and untimed, for Nsight Compute
    #[arg(long, conflicts_with_all = ["against", "cold", "samples", "out", "resume"])]
    once: bool,
    /// Count instructions and memory accesses on the emulator; `scripts/count` sets that up
    #[arg(long, conflicts_with_all = ["against", "cold", "out", "resume", "once"])]
    count: bool,
    /// Count only the variant that a run would take
    #[arg(long, requires = "count")]
    default_only: bool,
    /// Keep the results in this file after each case, and go on from the cases that it has
    #[arg(long, value_name = "FILE")]
    resume: Option<PathBuf>,
    /// Empty the caches before each sample
    #[arg(long)]
    cold: bool,
    /// Tiny shapes and three samples: a rehearsal, not a measurement
    #[arg(long)]
    quick: bool,
    /// Samples of each contender; a slow one gives fewer [default: 21, and up to 63 until they settle]
    #[arg(long, value_name = "N", value_parser = parse::up_to(10_000))]
    samples: Option<usize>,
    /// Where bench.json and bench.html go [default: a new folder under runs/]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Replace earlier results in that folder
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    shapes: ShapeArgs,
}

#[derive(clap::Args)]
#[command(
    next_help_heading = "Shapes (one of the first three or --images may be a list, as in 16,64,256)"
)]
struct ShapeArgs {
    /// Rows in a batch [default: 64]
    #[arg(long, value_name = "N", value_delimiter = ',', value_parser = parse::up_to(8192))]
    batch: Vec<usize>,
    /// Models in a sweep, and in selection [default: 42; 72 narrow LeNets; 64 MLPs]
    #[arg(long, value_name = "N", value_delimiter = ',', value_parser = parse::up_to(8192))]
    models: Vec<usize>,
    /// Inputs of the dense linear sweep [default: 784]
    #[arg(long, value_name = "N", value_delimiter = ',', value_parser = parse::up_to(16_384))]
    width: Vec<usize>,
    /// Training steps in one run; narrow LeNets take a tenth as many [default: 100, and 10 with --count]
    #[arg(long, value_name = "N", value_parser = parse::up_to(1000))]
    steps: Option<usize>,
    /// Images in one call of infer/resnet32 [default: 256]
    #[arg(long, value_name = "N", value_delimiter = ',', value_parser = parse::up_to(8192))]
    images: Vec<usize>,
    /// Sides of the square GEMMs [default: 1024,4096]
    #[arg(long, value_name = "A,B", value_delimiter = ',', value_parser = parse::up_to(16_384))]
    sizes: Vec<usize>,
    /// More convolutions: channels, height, width, filters and window, as in 3x32x32x16x5. With a
    /// stride after those, one is padded by half its window, and is among the op/padded-conv cases
    #[arg(long, value_name = "CxHxWxFxK[xS]", value_delimiter = ',', value_parser = parse_conv)]
    conv: Vec<[usize; 6]>,
    /// More linear layers: inputs and outputs, as in 512x256
    #[arg(long, value_name = "IxO", value_delimiter = ',', value_parser = parse_sizes::<2>)]
    linear: Vec<[usize; 2]>,
}

fn parse_sizes<const N: usize>(text: &str) -> std::result::Result<[usize; N], String> {
    let size = |word: &str| word.parse().ok().filter(|size| (1..=16_384).contains(size));
    let sizes: Option<Vec<_>> = text.split('x').map(size).collect();
    let sizes = sizes.and_then(|sizes| sizes.try_into().ok());
    sizes.ok_or(format!("it takes {N} sizes from 1 to 16384, with an x between them"))
}

/// The stride is 0 for an unpadded convolution.
fn parse_conv(text: &str) -> std::result::Result<[usize; 6], String> {
    let unpadded = parse_sizes(text).map(|[c, h, w, f, k]| [c, h, w, f, k, 0]);
    let sizes =
        unpadded.or_else(|five| parse_sizes(text).map_err(|_| five + ", and perhaps a stride"));
    let sizes @ [channels, height, width, filters, window, stride] = sizes?;
    if window > height.min(width) {
        return Err("the window must fit in the image".into());
    }
    let pixels = if stride > 0 { (height + window) * (width + window) } else { height * width };
    let fits = (channels * filters * window * window).max(channels.max(filters) * pixels) < 1 << 27;
    fits.then_some(sizes)
        .ok_or("the weights, and one row's activations, must each be under 2^27".into())
}

impl ShapeArgs {
    fn select(&self, filter: String, base: Shapes) -> Result<Selection> {
        let convs =
            |is_padded: bool| self.conv.iter().filter(move |conv| (conv[5] > 0) == is_padded);
        let mut shapes = Shapes {
            steps: self.steps.unwrap_or(base.steps),
            sizes: if self.sizes.is_empty() { base.sizes } else { self.sizes.clone() },
            convs: convs(false).map(|conv| std::array::from_fn(|at| conv[at])).collect(),
            strided_convs: convs(true).copied().collect(),
            linears: self.linear.clone(),
            ..base
        };
        let lists = [&self.batch, &self.models, &self.width, &self.images];
        let mut curve = None::<Curve>;
        for (axis, values) in
            [Axis::Batch, Axis::Models, Axis::Width, Axis::Images].into_iter().zip(lists)
        {
            values.iter().take(1).for_each(|&value| axis.set(&mut shapes, value));
            let values = values.iter().copied().unique().collect_vec();
            if values.len() > 1
                && let Some(first) = curve.replace(Curve { axis, values })
            {
                let [one, other] = [first.axis, axis].map(Axis::name);
                return Err(Error::Usage(format!(
                    "--{one} and --{other} are both lists. Give one list at a time."
                )));
            }
        }
        Ok(Selection { filter, shapes, curve })
    }
}

pub(super) fn run(args: &Args, common: &Common) -> Result<()> {
    if let Some(device) = args.build_baseline {
        let path = libtorch::build_only(device == BaselineDevice::Cuda)?;
        let result = serde_json::json!({"format": FORMAT, "version": VERSION, "baseline": path.to_string_lossy()});
        return common.print(&result, || format!("{}\n", path.display()));
    }
    let mut base = Shapes::new(args.quick);
    if args.count {
        // Counts have no noise to average out, and interpreting a step is slow.
        base.steps = base.steps.min(10);
    }
    let selection = args.shapes.select(args.filter.clone().unwrap_or_default(), base)?;
    let open = |tuned| with_custom(common.open(tuned)?, args.ptx.as_deref());
    if args.list {
        let names = bench::list(&common.open(false)?, &selection)?;
        let result = serde_json::json!({"format": FORMAT, "version": VERSION, "cases": names});
        return common.print(&result, || names.join("\n") + "\n");
    }
    if args.count {
        let counts = bench::count(&open(false)?, &selection, args.default_only)?;
        return common.print(&counts, || counts.text());
    }
    if args.once {
        let context = open(false)?;
        let ran = bench::run_once(&context, &selection)?;
        let result = serde_json::json!({"format": FORMAT, "version": VERSION, "device": context.device.label(), "ran": ran});
        return common.print(&result, || ran.join("\n") + "\n");
    }

    let out = OutDir::new(args.out.as_deref(), "bench".into(), Kind::Bench, args.force)?;
    let mut context = open(true)?;
    // A benchmark checks what it times, and the emulator has nothing to race.
    context.chooser.take_if(|_| context.device.is_emulator());
    let options = Options {
        selection,
        threads: common.threads(),
        samples: args.samples,
        quick: args.quick,
        cold: args.cold,
        libtorch: args.against.is_some(),
        compiled: args.compiled || (context.device.gpu().is_some() && !args.no_compiled),
        resume: args.resume.clone(),
    };
    let results = bench::measure(&context, &options)?;
    let saved =
        out.write(&to_json(&results)?, &[("bench.html".into(), results.document().html().into())]);
    common.print(&results, || results.document().text())?;
    note(format_args!("Results are in {}, and a page beside it", saved?.display()));
    let Some(first) = results.refused.first() else { return Ok(()) };
    let problem = format!("{} contenders were refused, and not timed", results.refused.len());
    let first = format!("{} {}: {}", first.name, first.variant, first.reason);
    Err(Error::Failed(format!("{problem}. The first is {first}")))
}
