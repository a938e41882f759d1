//! The contract that every op meets: its two forms, its reference, its variants and its cases.

use std::any::Any;
use std::fmt::Debug;

use itertools::Itertools;

use super::expected::Expected;
use super::fixture::{Fixture, Shapes};
use super::precision::Precision;
use super::tensor::{Shape, TILE, Tensor};
use crate::device::simd::Cpu;
use crate::device::{Args, Device, Gpu, GpuInfo, Grid};
use crate::error::Result;

/// One operation on buffers.
pub trait Op: Any {
    fn info(&self) -> &'static OpInfo;

    /// Shapes of one class suit the same variant. Most ops have only the unnamed class.
    fn class(&self) -> &'static str {
        ""
    }

    /// Its sizes and the FLOPs of one run, for a profile.
    fn work(&self) -> Work;

    /// Ops like this one, on which a GPU's variants are checked and raced when a job first needs
    /// them. Without any, that takes the op's fixed cases.
    fn replica(&self) -> Option<Replica> {
        None
    }

    /// Whether a run would come so near a tie of pooling or ReLU that rounding could decide where a
    /// whole gradient goes.
    fn meets_a_tie(&self, _: &Device) -> Result<bool> {
        Ok(false)
    }

    /// For a benchmark: later runs of the variant that ran last read the rounded copies that it made
    /// of its operands. It is false if that made none.
    fn keep_rounded_operands(&self) -> bool {
        false
    }

    /// Runs on the CPU, where the variant is the instruction set.
    fn cpu(&self, cpu: Cpu<'_>);

    /// Queues one of its CUDA variants. It may be inside a graph's capture.
    fn cuda(&self, launch: &Launch<'_>) -> Result<()>;

    /// What the outputs should be after a run, worked out in f64 from the buffers as they are now.
    /// A variant of reduced precision rounds the operands of its GEMMs, and so may this.
    fn reference(&self, device: &Device, precision: Precision) -> Result<Vec<Expected>>;
}

/// Two ops with a job's own shapes, on seeded inputs. Their names say those shapes.
pub struct Replica {
    /// It has few enough steps or rows for the f64 reference.
    pub checked: Case,
    /// It has enough of them to be timed.
    pub timed: Case,
}

/// The sizes of one run of an op, as `--profile` shows them.
///
/// | Op | Shape |
/// |---|---|
/// | linear and convolution layers | copies of the input × m × n × k |
/// | `linear-sweep` | heads × rows × columns |
/// | `mlp-sweep`, `conv-sweep` | nets × rows × batch |
/// | `narrow-sweep`, `narrow-score` | nets × rows |
/// | `lenet-step` | rows × batch |
/// | `resnet` | rows × convolutions |
/// | selection, `assign`, `shuffle` | models, pairs or groups × rows |
/// | `gram` | weights × the matrix's side |
/// | optimisers | parameters |
/// | the others | models × rows × features |
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Work {
    pub sizes: Vec<usize>,
    /// Those of the plain dense algorithm, or 0 where they do not dominate.
    pub flops: usize,
}

impl Work {
    pub fn new(sizes: &[usize], flops: usize) -> Self {
        Self { sizes: sizes.into(), flops }
    }

    /// For an op that only streams this tensor: its models, rows and features.
    pub fn over(tensor: &Tensor) -> Self {
        Self::new(&[tensor.models, tensor.tiles * TILE, tensor.shape.features()], 0)
    }
}

/// What is known of an op apart from any shape.
pub struct OpInfo {
    pub name: &'static str,
    cuda: Variants,
    cases: fn(&Shapes) -> Vec<Case>,
    /// It is false for an op that needs tensor cores.
    pub has_cpu_form: bool,
}

impl OpInfo {
    /// The cases serve the tests, `engine check`, `engine tune` and the benchmarks.
    pub const fn new(name: &'static str, cuda: Variants, cases: fn(&Shapes) -> Vec<Case>) -> Self {
        Self { name, cuda, cases, has_cpu_form: true }
    }

    pub const fn only_on_a_gpu(self) -> Self {
        Self { has_cpu_form: false, ..self }
    }

    /// One row for each name in its table.
    pub fn cuda_variants(&self) -> impl Iterator<Item = &'static CudaVariant> {
        self.cuda.iter().copied().unique_by(|row| row.name)
    }

    /// The cases of fixed shapes, for checking and tuning.
    pub fn cases(&self) -> impl Iterator<Item = Case> + use<> {
        (self.cases)(&Shapes::new(true)).into_iter().filter(|case| case.cost.is_none())
    }

    pub fn benchmarks(&self, shapes: &Shapes) -> impl Iterator<Item = (Cost, Case)> + use<> {
        (self.cases)(shapes).into_iter().filter_map(|case| Some((case.cost.clone()?, case)))
    }
}

/// An op's CUDA variants, the preferred first. The last is f32, and takes any shape. Rows may share
/// a name, and the first of them that takes a shape then runs.
pub type Variants = &'static [&'static CudaVariant];

/// One row of [`Variants`].
pub struct CudaVariant<P: ?Sized = dyn PlanOfAnyOp> {
    pub name: &'static str,
    pub precision: Precision,
    /// The classes of shapes for which it goes ahead of the rows before it.
    pub first_for: &'static [&'static str],
    entry: &'static str,
    plan: P,
}

/// A variant's launch for an op, or `None` if it does not take the op's shapes. That is a [`Grid`],
/// or a pair of one and the settings that the op's launch must know of the variant.
pub type PlanOf<O, P = Grid> = fn(&O, &GpuInfo) -> Option<P>;

/// Lets the tables of all ops have one type.
pub trait PlanOfAnyOp: Sync {
    fn of(&self, op: &dyn Any, info: &GpuInfo) -> Option<(Grid, Box<dyn Any>)>;
}

impl<O: Any> PlanOfAnyOp for PlanOf<O> {
    fn of(&self, op: &dyn Any, info: &GpuInfo) -> Option<(Grid, Box<dyn Any>)> {
        Some((self(downcast(op), info)?, Box::new(())))
    }
}

impl<O: Any, S: Any> PlanOfAnyOp for PlanOf<O, (Grid, S)> {
    fn of(&self, op: &dyn Any, info: &GpuInfo) -> Option<(Grid, Box<dyn Any>)> {
        self(downcast(op), info).map(|(grid, settings)| (grid, Box::new(settings) as _))
    }
}

fn downcast<O: Any>(op: &dyn Any) -> &O {
    op.downcast_ref().expect("an op's table is written for that op")
}

impl<O, P> CudaVariant<PlanOf<O, P>> {
    /// An f32 variant. In a table that several ops share, `{op}` in the entry stands for their
    /// names.
    pub const fn new(name: &'static str, entry: &'static str, plan: PlanOf<O, P>) -> Self {
        Self { name, precision: Precision::F32, first_for: &[], entry, plan }
    }

    /// The same on tensor cores.
    pub const fn at(self, precision: Precision) -> Self {
        Self { precision, ..self }
    }

    pub const fn first_for(self, classes: &'static [&'static str]) -> Self {
        Self { first_for: classes, ..self }
    }
}

/// A variant's kernel and grid for one op.
pub struct Launch<'a> {
    /// A variant may make its scratch on first use. A graph's capture is never the first.
    pub device: &'a Device,
    pub gpu: &'a Gpu,
    pub precision: Precision,
    entry: String,
    pub grid: Grid,
    settings: Box<dyn Any>,
}

impl<'a> Launch<'a> {
    /// `None` if this build, this GPU or the op's shapes rule the variant out.
    pub(super) fn plan(device: &'a Device, op: &dyn Op, variant: &str) -> Option<Self> {
        let gpu = device.gpu()?;
        let rows = op.info().cuda.iter();
        rows.filter(|row| row.name == variant && row.precision.is_built()).find_map(|row| {
            let (grid, settings) = row.plan.of(op, gpu.info())?;
            let entry = row.entry.replace("{op}", &op.info().name.replace('-', "_"));
            let fits = gpu.can_launch(&entry, grid);
            fits.then_some(Self { device, gpu, precision: row.precision, entry, grid, settings })
        })
    }

    /// The variant's settings, if it has some of this type.
    pub fn settings<S: Any>(&self) -> Option<&S> {
        self.settings.downcast_ref()
    }

    /// # Safety
    /// As for [`Gpu::launch`].
    pub unsafe fn queue(&self, args: &Args<dyn Debug>) -> Result<()> {
        // SAFETY: passed on to the caller.
        unsafe { self.queue_on(self.grid, args) }
    }

    /// # Safety
    /// As for [`Gpu::launch`].
    pub unsafe fn queue_on(&self, grid: Grid, args: &Args<dyn Debug>) -> Result<()> {
        // SAFETY: passed on to the caller.
        unsafe { self.gpu.launch(&self.entry, grid, args) }
    }
}

type Build = dyn Fn(&mut Fixture<'_>) -> Result<Box<dyn Op>>;

/// An op at one set of shapes, on seeded inputs.
pub struct Case {
    pub name: String,
    /// Whether `engine tune` races the variants on it.
    pub tuned: bool,
    /// False if it is too large for the reference.
    pub checked: bool,
    /// False if its values are beyond what a reduced precision holds.
    pub any_precision: bool,
    cost: Option<Cost>,
    build: Box<Build>,
}

impl Case {
    pub fn new<O: Op>(
        name: impl ToString,
        build: impl Fn(&mut Fixture<'_>) -> Result<O> + 'static,
    ) -> Self {
        let build: Box<Build> = Box::new(move |f| Ok(Box::new(build(f)?)));
        let name = name.to_string();
        Self { name, tuned: false, checked: true, any_precision: true, cost: None, build }
    }

    pub fn tuned(self, tuned: bool) -> Self {
        Self { tuned, ..self }
    }

    pub fn only_tuned(self) -> Self {
        Self { tuned: true, checked: false, ..self }
    }

    /// Leaves it unchecked if its reference would take this many FLOPs, and they are too many.
    pub fn checked_within(self, flops: usize) -> Self {
        Self { checked: flops <= Cost::MOST_CHECKED_FLOPS, ..self }
    }

    pub fn only_f32(self) -> Self {
        Self { any_precision: false, ..self }
    }

    /// Makes it the benchmark `op/OP/NAME`, or `op/NAME` if its name has a slash of its own.
    pub fn benchmark(self, cost: Cost) -> Self {
        Self { cost: Some(cost), ..self }
    }

    /// The op, on the same inputs every time.
    pub fn build(&self, device: &Device) -> Result<Box<dyn Op>> {
        self.build_from(device, 0)
    }

    pub fn build_from(&self, device: &Device, seed: u64) -> Result<Box<dyn Op>> {
        (self.build)(&mut Fixture::seeded(device, seed))
    }
}

/// The work in one call of a benchmark.
#[derive(Clone, Default)]
pub struct Cost {
    /// The sizes, in the order in which `benches/libtorch/ops.h` takes them.
    pub sizes: Vec<usize>,
    /// The FLOPs of the plain dense algorithm, where they dominate.
    pub flops: usize,
    /// The bytes of each input and output, counted once.
    pub bytes: usize,
    pub in_libtorch: bool,
    /// Whether the op reads nothing that it writes, so that all variants can run on one copy of it.
    pub repeatable: bool,
    /// Whether both sides start from operands that are rounded already, which takes a GPU.
    pub is_rounded: bool,
}

impl Cost {
    /// Above this many FLOPs the f64 reference is too slow, and only the op's fixed cases are
    /// checked.
    pub const MOST_CHECKED_FLOPS: usize = 300_000_000;

    pub fn new(sizes: &[usize], flops: usize, bytes: usize) -> Self {
        Self { sizes: sizes.to_vec(), flops, bytes, ..Self::default() }
    }

    /// For an op that libtorch has too, whose inputs and outputs are this many floats.
    pub fn with_twin(sizes: &[usize], flops: usize, floats: usize) -> Self {
        Self { in_libtorch: true, ..Self::new(sizes, flops, 4 * floats) }
    }

    /// For such an op that only streams this many floats for each row of a batch of images.
    pub fn streaming(rows: usize, shape: Shape, floats: usize) -> Self {
        Self::with_twin(&[rows, shape.channels, shape.height, shape.width], 0, rows * floats)
    }
}
