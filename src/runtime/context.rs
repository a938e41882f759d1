//! A device with a choice of variants, and the programs that run on it.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};

use super::{Op, OpInfo, Precision, custom};
use crate::device::simd::{Cpu, Isa};
use crate::device::{Backend, Device, Graph};
use crate::error::{Error, Result};

/// `OP=NAME` from the command line. The op `all` stands for every op that has the variant.
#[derive(Clone, Debug)]
pub struct Pin {
    pub op: String,
    pub variant: String,
}

/// For each op, the variants that passed their checks, the fastest first.
pub type Ranking = BTreeMap<String, Vec<String>>;

/// For each op and variant, its calls and their seconds.
type Profile = BTreeMap<(&'static str, &'static str), (u64, f64)>;

/// What everything above the ops works with. Only this type asks which back end it has.
pub struct Context {
    pub device: Device,
    pub precision: Precision,
    /// Stands in for `precision` during [`Self::with_precision`].
    scoped: Cell<Option<Precision>>,
    isas: Vec<Isa>,
    pinned: BTreeMap<&'static str, &'static str>,
    /// An op that is in it takes only these variants, in this order.
    pub ranking: Ranking,
    /// The variants that run a user's own kernel, by op.
    pub(super) custom: BTreeMap<&'static str, Vec<&'static str>>,
    used: RefCell<BTreeMap<&'static str, BTreeSet<&'static str>>>,
    /// If set, each op is timed as it runs, and so no graph is used.
    pub profile: Option<RefCell<Profile>>,
}

impl Context {
    pub fn new(device: Device, pins: &[Pin]) -> Result<Self> {
        let (precision, scoped, pinned, ranking, custom, used, profile) = Default::default();
        let mut context = Self {
            device,
            precision,
            scoped,
            isas: Isa::available(),
            pinned,
            ranking,
            custom,
            used,
            profile,
        };
        for pin in pins {
            context.pin(pin)?;
        }
        Ok(context)
    }

    /// Ops that have variants of this precision then prefer them. The rest stay in f32.
    pub fn at_precision(self, precision: Precision) -> Result<Self> {
        if precision != Precision::F32 && matches!(self.device.backend(), Backend::Cpu(_)) {
            return Err(Error::Failed(format!(
                "the CPU back end has no {}: that needs a GPU's tensor cores. Use --precision f32.",
                precision.name()
            )));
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

    fn pin(&mut self, Pin { op, variant }: &Pin) -> Result<()> {
        let mut offered = BTreeSet::new();
        for info in crate::ops::all().filter(|info| op == "all" || op == info.name) {
            for name in self.variants(info) {
                offered.insert(name);
                if name == variant {
                    self.pinned.insert(info.name, name);
                }
            }
        }
        let problem = if offered.is_empty() {
            let ops: Vec<_> = crate::ops::all().map(|info| info.name).collect();
            format!("there is no op {op:?}. Choose from: all, {}", ops.join(", "))
        } else if !offered.contains(variant.as_str()) {
            let (device, offered) = (self.device.label(), Vec::from_iter(offered).join(", "));
            format!("there is no variant {variant:?} on {device}. Choose from: {offered}")
        } else {
            return Ok(());
        };
        Err(Error::Usage(format!("--variant {op}={variant}: {problem}")))
    }

    /// The variants that an op has on this device, the preferred first.
    fn variants(&self, info: &OpInfo) -> Vec<&'static str> {
        match self.device.backend() {
            Backend::Cpu(_) => self.isas.iter().map(|isa| isa.name()).collect(),
            Backend::Cuda(_) => info.cuda.to_vec(),
        }
    }

    /// What can be checked and timed: the pinned variant, or else all of them; and a user's own.
    pub fn allowed(&self, info: &OpInfo) -> Vec<&'static str> {
        let mut names =
            self.pinned.get(info.name).map_or_else(|| self.variants(info), |&name| vec![name]);
        names.extend(self.custom.get(info.name).into_iter().flatten());
        names
    }

    /// The variants that a run may take, the preferred first.
    pub fn candidates(&self, info: &OpInfo) -> Vec<&'static str> {
        let mut names = self.allowed(info);
        if !self.pinned.contains_key(info.name) {
            let precision = self.scoped.get().unwrap_or(self.precision);
            names.retain(|name| [precision, Precision::F32].contains(&Precision::of_variant(name)));
            if let Some(ranked) = self.ranking.get(info.name) {
                let place = |name: &&str| ranked.iter().position(|other| other == name);
                names.retain(|name| place(name).is_some());
                names.sort_by_key(place);
            }
            names.sort_by_key(|name| Precision::of_variant(name) != precision);
        }
        names.retain(|name| !name.starts_with(custom::PREFIX));
        names
    }

    /// Whether a variant can take an op's shapes.
    pub fn fits(&self, op: &dyn Op, variant: &str) -> bool {
        match self.device.backend() {
            Backend::Cpu(_) => true,
            Backend::Cuda(gpu) => op.fits(gpu, variant.trim_start_matches(custom::PREFIX)),
        }
    }

    /// The variants that have been chosen so far, by op.
    pub fn variants_used(&self) -> BTreeMap<String, Vec<String>> {
        let owned = |names: &BTreeSet<&str>| names.iter().map(|&name| name.into()).collect();
        self.used.borrow().iter().map(|(&op, names)| (op.into(), owned(names))).collect()
    }

    /// The variant that [`Self::run`] takes.
    pub fn choose(&self, op: &dyn Op) -> Result<&'static str> {
        let name = op.info().name;
        let variant = self.candidates(op.info()).into_iter().find(|variant| self.fits(op, variant));
        let variant = variant.ok_or_else(|| {
            Error::Failed(format!(
                "the pinned or tuned variants of {name} cannot take these shapes on this card. Leave \
                 out --variant, add --no-tune, or lower --batch."
            ))
        })?;
        self.used.borrow_mut().entry(name).or_default().insert(variant);
        Ok(variant)
    }

    /// Runs an op, or on a GPU queues it.
    pub fn run(&self, op: &dyn Op) -> Result<()> {
        self.run_variant(op, self.choose(op)?)
    }

    /// Runs one of the op's allowed variants, which must fit.
    pub fn run_variant(&self, op: &dyn Op, variant: &'static str) -> Result<()> {
        let Some(profile) = &self.profile else { return self.dispatch(op, variant) };
        if let Some(gpu) = self.device.gpu() {
            gpu.load_for(|| self.dispatch(op, variant))?;
        }
        let seconds = self.device.time(|| self.dispatch(op, variant))?;
        let mut profile = profile.borrow_mut();
        let entry = profile.entry((op.info().name, variant)).or_default();
        *entry = (entry.0 + 1, entry.1 + seconds);
        Ok(())
    }

    fn dispatch(&self, op: &dyn Op, variant: &str) -> Result<()> {
        match self.device.backend() {
            Backend::Cpu(pool) => {
                let isa = self.isas.iter().find(|isa| isa.name() == variant);
                op.cpu(Cpu { pool, isa: *isa.expect("the variant came from `allowed`") });
                Ok(())
            }
            Backend::Cuda(gpu) => match variant.strip_prefix(custom::PREFIX) {
                Some(built_in) => gpu.with_custom(|| op.cuda(gpu, built_in)),
                None => op.cuda(gpu, variant),
            },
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
    ops: Vec<(&'static str, Box<dyn Op>)>,
}

impl Program<'_> {
    pub fn run(&self) -> Result<()> {
        match &self.graph {
            // SAFETY: `ops` holds every buffer that the graph refers to.
            Some(graph) => unsafe { graph.launch() },
            None => {
                self.ops.iter().try_for_each(|(name, op)| self.context.run_variant(&**op, name))
            }
        }
    }
}
