//! A device with a choice of variants, and the programs that run on it.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use itertools::Itertools;

use super::op::{Launch, Op, OpInfo, Work};
use super::precision::Precision;
use crate::caller;
use crate::device::simd::{Cpu, Isa};
use crate::device::{Backend, Device, Gpu, Graph};
use crate::error::{Error, Result};
use crate::progress::add_kernel_seconds;

/// One way to run an op on a context's device.
#[derive(Clone, Copy)]
pub struct Variant {
    pub name: &'static str,
    pub precision: Precision,
    code: Code,
}

#[derive(Clone, Copy)]
enum Code {
    Cpu(Isa),
    /// The row of the op's table that has the variant's name.
    Cuda,
    /// The row of this name, with a user's kernels in place of ours.
    Custom(&'static str),
}

/// Only the name, which is what cache keys hold.
impl fmt::Debug for Variant {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.name.fmt(out)
    }
}

/// `OP=NAME` from the command line. The op `all` stands for every op that has the variant.
#[derive(Clone)]
pub struct Pin {
    pub op: String,
    pub variant: String,
    /// The ops that there are.
    pub ops: Vec<&'static OpInfo>,
}

/// For each op, the variants that passed their checks, the fastest first. A named class of its
/// shapes has an entry of its own, under `OP/CLASS`.
pub type Ranking = BTreeMap<String, Vec<String>>;

/// Picks among the variants that could run an op on a GPU.
pub trait Chooser {
    /// The candidates take the op's shapes, and the preferred comes first. It may launch them.
    fn choose(
        &self,
        context: &Context,
        op: &dyn Op,
        candidates: Vec<Variant>,
    ) -> Result<Option<Variant>>;

    /// It makes the same choices for as long as this stays the same.
    fn identity(&self) -> u128;

    /// One of these has faulted with this status. Returns what to tell the user, if it drops any.
    fn blame(&self, suspects: &[(&'static OpInfo, Variant)], status: &str) -> Option<Error>;
}

/// For each op and variant, and each of its shapes, the calls and their seconds.
type Profile = BTreeMap<(&'static str, &'static str), BTreeMap<Work, (u64, f64)>>;

/// What everything above the ops works with. Only this type asks which back end it has.
pub struct Context {
    pub device: Device,
    pub precision: Precision,
    /// Stands in for `precision` during [`Self::with_precision`].
    scoped: Cell<Option<Precision>>,
    isas: Vec<Isa>,
    pinned: BTreeMap<&'static str, Variant>,
    /// An op that is in it takes only these variants, in this order.
    pub ranking: RefCell<Ranking>,
    /// Whether tuning has had its say.
    pub is_tuned: bool,
    /// Without one, the first candidate runs.
    pub chooser: Option<Box<dyn Chooser>>,
    is_choosing: Cell<bool>,
    /// The variants that have been queued since the GPU last finished its work, and how often it had.
    unfinished: RefCell<(Vec<(&'static OpInfo, Variant)>, u64)>,
    /// The variants that run a user's own kernel, by op.
    custom: BTreeMap<&'static str, Vec<Variant>>,
    used: RefCell<BTreeMap<&'static str, BTreeSet<&'static str>>>,
    /// If set, each op is timed as it runs, and so no graph is used.
    pub profile: Option<RefCell<Profile>>,
    /// What opening the device and tuning took, for a profile.
    pub startup_seconds: f64,
    /// Once another thread sets this, every op fails.
    pub interrupt: Arc<AtomicBool>,
}

impl Context {
    pub fn new(device: Device, pins: &[Pin]) -> Result<Self> {
        let mut context = Self {
            device,
            precision: Precision::F32,
            scoped: Cell::default(),
            isas: Isa::available(),
            pinned: BTreeMap::new(),
            ranking: RefCell::default(),
            is_tuned: false,
            chooser: None,
            is_choosing: Cell::default(),
            unfinished: RefCell::default(),
            custom: BTreeMap::new(),
            used: RefCell::default(),
            profile: None,
            startup_seconds: 0.0,
            interrupt: Arc::default(),
        };
        pins.iter().try_for_each(|pin| context.pin(pin))?;
        Ok(context)
    }

    /// What opens a context like this one on another thread, with no threads of its own. There is none
    /// on a GPU, or while the ops are timed.
    pub fn for_a_thread(&self) -> Option<impl Fn() -> Result<Self> + Sync + use<>> {
        let (pinned, interrupt) = (self.pinned.clone(), self.interrupt.clone());
        let ranking = self.ranking.borrow().clone();
        (self.device.gpu().is_none() && self.profile.is_none()).then_some(move || {
            let (pinned, ranking) = (pinned.clone(), ranking.clone().into());
            Ok(Self {
                pinned,
                ranking,
                interrupt: interrupt.clone(),
                ..Self::new(Device::cpu(1)?, &[])?
            })
        })
    }

    /// Ops that have variants of this precision then prefer them. The rest stay in f32.
    pub fn at_precision(self, precision: Precision) -> Result<Self> {
        if precision != Precision::F32 && self.device.gpu().is_none() {
            let name = precision.name();
            let fix = caller::choose("Use --precision f32.", "Use f32.");
            let problem =
                format!("the CPU back end has no {name}: that needs a GPU's tensor cores");
            return Err(Error::Failed(format!("{problem}. {fix}")));
        }
        Ok(Self { precision, ..self })
    }

    /// Chooses variants at another precision while `work` runs.
    pub fn with_precision<T>(&self, precision: Precision, work: impl FnOnce() -> T) -> T {
        let outer = self.scoped.replace(Some(precision));
        let result = work();
        self.scoped.set(outer);
        result
    }

    fn pin(&mut self, Pin { op, variant, ops }: &Pin) -> Result<()> {
        let mut offered = BTreeSet::new();
        for info in ops.iter().filter(|info| op == "all" || op == info.name) {
            let variants = self.variants(info);
            offered.extend(variants.iter().map(|one| one.name));
            self.pinned.extend(
                variants.iter().find(|one| one.name == variant).map(|&one| (info.name, one)),
            );
        }
        let problem = if offered.is_empty() {
            let ops = ops.iter().map(|info| info.name).join(", ");
            format!("there is no op {op:?}. Choose from: all, {ops}")
        } else if !offered.contains(variant.as_str()) {
            let device = self.device.label();
            format!(
                "there is no variant {variant:?} on {device}. Choose from: {}",
                offered.iter().join(", ")
            )
        } else {
            return Ok(());
        };
        Err(Error::Usage(format!("--variant {op}={variant}: {problem}")))
    }

    pub fn is_pinned(&self, info: &OpInfo) -> bool {
        self.pinned.contains_key(info.name)
    }

    /// The variants that an op has on this device, the preferred first.
    pub fn variants(&self, info: &OpInfo) -> Vec<Variant> {
        let on_cpu = |&isa: &Isa| Variant {
            name: isa.name(),
            precision: Precision::F32,
            code: Code::Cpu(isa),
        };
        let rows = info.cuda_variants();
        match self.device.gpu() {
            None => self.isas.iter().filter(|_| info.has_cpu_form).map(on_cpu).collect(),
            Some(_) => rows
                .map(|row| Variant { name: row.name, precision: row.precision, code: Code::Cuda })
                .collect(),
        }
    }

    /// Gives a variant a twin that launches the user's kernels, named `custom-` and its own name.
    pub fn add_custom(&mut self, info: &OpInfo, ours: Variant) {
        // Variants' names are static, and a process makes only these few.
        let name = format!("custom-{}", ours.name).leak();
        let twin = Variant { name, code: Code::Custom(ours.name), ..ours };
        self.custom.entry(info.name).or_default().push(twin);
    }

    /// What can be checked and timed: the pinned variant, or else all of them; and a user's own.
    pub fn allowed(&self, info: &OpInfo) -> Vec<Variant> {
        let mut all =
            self.pinned.get(info.name).map_or_else(|| self.variants(info), |&one| vec![one]);
        all.extend(self.custom.get(info.name).into_iter().flatten());
        all
    }

    /// The variants that a run may take, the preferred first.
    pub fn candidates(&self, info: &OpInfo) -> Vec<Variant> {
        self.candidates_for(info, "")
    }

    /// The same for one class of the op's shapes.
    pub fn candidates_for(&self, info: &OpInfo, class: &str) -> Vec<Variant> {
        if let Some(&pinned) = self.pinned.get(info.name) {
            return vec![pinned];
        }
        let precision = self.scoped.get().unwrap_or(self.precision);
        let mut variants = self.variants(info);
        variants.retain(|variant| [precision, Precision::F32].contains(&variant.precision));
        let rank = |variants: &mut Vec<Variant>, key: &str| {
            let ranking = self.ranking.borrow();
            let Some(ranked) = ranking.get(key) else { return };
            let place = |variant: &Variant| ranked.iter().position(|name| name == variant.name);
            variants.retain(|variant| place(variant).is_some());
            variants.sort_by_key(place);
        };
        rank(&mut variants, info.name);
        if !class.is_empty() {
            let is_first = |name| {
                info.cuda_variants().any(|row| row.name == name && row.first_for.contains(&class))
            };
            variants.sort_by_key(|variant| !is_first(variant.name));
            rank(&mut variants, &format!("{}/{class}", info.name));
        }
        variants.sort_by_key(|variant| variant.precision != precision);
        variants
    }

    fn plan(&self, op: &dyn Op, variant: Variant) -> Option<Launch<'_>> {
        let row = if let Code::Custom(ours) = variant.code { ours } else { variant.name };
        Launch::plan(&self.device, op, row)
    }

    /// Whether a variant can take an op's shapes.
    pub fn fits(&self, op: &dyn Op, variant: Variant) -> bool {
        matches!(variant.code, Code::Cpu(_)) || self.plan(op, variant).is_some()
    }

    /// The variants that have been chosen so far, by op.
    pub fn variants_used(&self) -> BTreeMap<String, Vec<String>> {
        let owned = |names: &BTreeSet<&str>| names.iter().map(|&name| name.into()).collect();
        self.used.borrow().iter().map(|(&op, names)| (op.into(), owned(names))).collect()
    }

    /// The variant that [`Self::run`] takes.
    pub fn choose(&self, op: &dyn Op) -> Result<Variant> {
        self.choose_if_any(op)?.ok_or_else(|| self.misfit(op))
    }

    /// `None` if every variant is dropped, or cannot take the op's shapes.
    pub fn choose_if_any(&self, op: &dyn Op) -> Result<Option<Variant>> {
        let candidates = self.candidates_for(op.info(), op.class());
        let mut fitting = candidates.into_iter().filter(|&variant| self.fits(op, variant));
        let variant = match self.chooser.as_ref().filter(|_| !self.is_pinned(op.info())) {
            Some(chooser) => {
                self.is_choosing.set(true);
                let chosen = chooser.choose(self, op, fitting.collect());
                self.is_choosing.set(false);
                chosen?
            }
            None => fitting.next(),
        };
        if let Some(variant) = variant {
            self.used.borrow_mut().entry(op.info().name).or_default().insert(variant.name);
        }
        Ok(variant)
    }

    fn misfit(&self, op: &dyn Op) -> Error {
        let flags = "Leave out --variant, add --no-tune, or lower --batch.";
        Error::Failed(format!(
            "the pinned or tuned variants of {} cannot take these shapes on this GPU. {}",
            op.info().name,
            caller::choose(flags, "Use a smaller batch.")
        ))
    }

    /// Runs an op, or on a GPU queues it.
    pub fn run(&self, op: &dyn Op) -> Result<()> {
        self.run_variant(op, self.choose(op)?)
    }

    /// Runs one of the op's allowed variants, which must fit.
    pub fn run_variant(&self, op: &dyn Op, variant: Variant) -> Result<()> {
        self.uninterrupted()?;
        let Some(profile) = self.profile.as_ref().filter(|_| !self.is_choosing.get()) else {
            return self.dispatch(op, variant);
        };
        if let Some(gpu) = self.device.gpu() {
            gpu.load_for(|| self.dispatch(op, variant))?;
        }
        let seconds = self.device.time(|| self.dispatch(op, variant))?;
        add_kernel_seconds(seconds);
        let mut profile = profile.borrow_mut();
        let entry = profile.entry((op.info().name, variant.name)).or_default();
        let entry = entry.entry(op.work()).or_default();
        *entry = (entry.0 + 1, entry.1 + seconds);
        Ok(())
    }

    fn note_queued(&self, info: &'static OpInfo, variant: Variant) {
        let now = self.device.gpu().map_or(0, Gpu::times_finished);
        let (queued, since) = &mut *self.unfinished.borrow_mut();
        if std::mem::replace(since, now) != now {
            queued.clear();
        }
        let is_known =
            |(other, its): &(&OpInfo, Variant)| (other.name, its.name) == (info.name, variant.name);
        if !self.is_pinned(info) && !queued.iter().any(is_known) {
            queued.push((info, variant));
        }
    }

    /// If a job has failed because a kernel faulted, the variants that were running are dropped.
    pub fn recover<T>(&self, outcome: Result<T>) -> Result<T> {
        outcome.map_err(|error| {
            let blame = || {
                let (chooser, gpu) = (self.chooser.as_ref()?, self.device.gpu()?);
                let (queued, since) = &*self.unfinished.borrow();
                chooser
                    .blame(queued, &gpu.kernel_fault().filter(|_| *since == gpu.times_finished())?)
            };
            blame().unwrap_or(error)
        })
    }

    fn uninterrupted(&self) -> Result<()> {
        if self.interrupt.load(Ordering::Relaxed) { Err(Error::Interrupted) } else { Ok(()) }
    }

    fn dispatch(&self, op: &dyn Op, variant: Variant) -> Result<()> {
        if let (Code::Cpu(isa), Backend::Cpu(pool)) = (variant.code, self.device.backend()) {
            op.cpu(Cpu { pool, isa, interrupt: &self.interrupt });
            return self.uninterrupted();
        }
        let launch = self.plan(op, variant).ok_or_else(|| self.misfit(op))?;
        self.note_queued(op.info(), variant);
        match variant.code {
            Code::Custom(_) => launch.gpu.with_custom(|| op.cuda(&launch)),
            _ => op.cuda(&launch),
        }
    }

    /// Fixes a sequence of ops, to be run many times. On a GPU it becomes a CUDA graph.
    pub fn compile(&self, ops: Vec<Box<dyn Op>>) -> Result<Program<'_>> {
        let steps = ops.into_iter().map(|op| Ok((self.choose(&*op)?, op)));
        let mut program =
            Program { context: self, graph: None, ops: steps.collect::<Result<_>>()? };
        if let (Some(gpu), None) = (self.device.gpu(), &self.profile) {
            program.graph = Some(gpu.capture(|| program.run())?);
        }
        Ok(program)
    }
}

/// A fixed sequence of ops.
pub struct Program<'a> {
    context: &'a Context,
    graph: Option<Graph>,
    ops: Vec<(Variant, Box<dyn Op>)>,
}

impl Program<'_> {
    pub fn ops(&self) -> impl Iterator<Item = &dyn Op> {
        self.ops.iter().map(|(_, op)| &**op)
    }

    pub fn run(&self) -> Result<()> {
        if let Some(graph) = &self.graph {
            self.ops.iter().for_each(|(variant, op)| self.context.note_queued(op.info(), *variant));
            // SAFETY: `ops` holds every buffer that the graph refers to.
            return unsafe { graph.launch() };
        }
        self.ops.iter().try_for_each(|(variant, op)| self.context.run_variant(&**op, *variant))
    }
}
