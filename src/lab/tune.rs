//! Picks the fastest correct variant of each op, and remembers it for this machine and build.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::op_checks::fault;
use super::timing::{Effort, Timer};
use crate::device::ptx;
use crate::error::Result;
use crate::ops;
use crate::progress::{Bar, note};
use crate::report::{FORMAT, VERSION, to_json};
use crate::runtime::{Context, OpInfo, Ranking};
use crate::store::{cache_dir, sha256, write_atomically};

/// An earlier variant keeps its place unless another beats it by this factor. Noise alone would
/// otherwise choose between equals, and the choice decides a run's bits.
const MARGIN: f64 = 1.03;

#[derive(Serialize, Deserialize)]
pub struct Tuning {
    pub format: u32,
    pub version: String,
    pub device: String,
    pub hardware: String,
    /// This is false on the stand-in driver, whose timings mean nothing.
    pub meaningful: bool,
    pub ops: Vec<Tuned>,
}

#[derive(Serialize, Deserialize)]
pub struct Tuned {
    pub op: String,
    /// The best variant comes first.
    pub variants: Vec<Trial>,
}

#[derive(Serialize, Deserialize)]
pub struct Trial {
    pub variant: String,
    /// The time of the op's tuned cases, unless it has none or the variant cannot take them all.
    pub seconds: Option<f64>,
    /// Why it is never used.
    pub fault: Option<String>,
}

impl Tuning {
    /// Checks and times every variant of each op that has a choice.
    pub fn measure(context: &Context) -> Result<Self> {
        let device = &context.device;
        let infos: Vec<_> = with_a_choice(context).collect();
        let mut bar = Bar::new("Tuning the kernels", infos.len());
        let ops = infos
            .iter()
            .map(|info| tune(context, info))
            .inspect(|_| bar.advance(1))
            .collect::<Result<_>>()?;
        bar.finish();
        Ok(Self {
            format: FORMAT,
            version: VERSION.into(),
            device: device.label(),
            hardware: device.description(),
            meaningful: !device.is_emulator(),
            ops,
        })
    }

    pub fn faults(&self) -> impl Iterator<Item = &str> {
        self.ops.iter().flat_map(|op| &op.variants).filter_map(|trial| trial.fault.as_deref())
    }

    fn ranking(&self) -> Ranking {
        let sound = |op: &Tuned| {
            let trials = op.variants.iter().filter(|trial| trial.fault.is_none());
            (op.op.clone(), trials.map(|trial| trial.variant.clone()).collect())
        };
        self.ops.iter().map(sound).collect()
    }

    /// Caches the tuning, and returns its path. Timings from the stand-in driver are never kept.
    pub fn remember(&self, context: &Context) -> Result<Option<PathBuf>> {
        let Some(path) = cache_file(context).filter(|_| self.meaningful) else { return Ok(None) };
        let fix = "Set ENGINE_CACHE_DIR to a folder that can be written.";
        write_atomically(&path, to_json(self)?.as_bytes(), fix)?;
        Ok(Some(path))
    }
}

fn tune(context: &Context, info: &OpInfo) -> Result<Tuned> {
    let device = &context.device;
    let timed = info.cases().filter(|case| case.tuned).map(|case| case.build(device));
    let timed = &timed.collect::<Result<Vec<_>>>()?;
    let mut trials = Vec::new();
    let mut timers = Vec::<Timer<'_>>::new();
    let mut racing = Vec::new();
    for variant in context.allowed(info) {
        let fault = fault(context, info, variant)?;
        let takes_all = !timed.is_empty() && timed.iter().all(|op| context.fits(&**op, variant));
        if fault.is_none() && takes_all {
            racing.push(trials.len());
            let once = move |_| timed.iter().try_for_each(|op| context.run_variant(&**op, variant));
            timers.push(Box::new(move |times| device.time(|| (0..times).try_for_each(once))));
        }
        trials.push(Trial { variant: variant.name.into(), seconds: None, fault });
    }
    let brief =
        Effort { samples: 7, warm_up_seconds: 0.02, sample_seconds: 0.005, most_seconds: 0.2 };
    let effort = if device.is_emulator() { Effort { samples: 1, ..Effort::LEAST } } else { brief };
    for (index, timing) in racing.into_iter().zip(effort.race(&mut timers)?) {
        trials[index].seconds = Some(timing.seconds);
    }
    Ok(Tuned { op: info.name.into(), variants: ranked(trials) })
}

/// A variant that does not take the tuned shapes stays ahead of the last, which is the plain one and
/// would otherwise take its shapes too.
fn ranked(mut trials: Vec<Trial>) -> Vec<Trial> {
    let plain = trials.last().and_then(|last| last.seconds).unwrap_or(f64::INFINITY);
    let seconds = |trial: &Trial| trial.seconds.unwrap_or(plain);
    let mut order = Vec::new();
    while let Some(least) = trials.iter().map(seconds).reduce(f64::min) {
        let first = trials.iter().position(|trial| seconds(trial) <= least * MARGIN).unwrap_or(0);
        order.push(trials.remove(first));
    }
    order.sort_by_key(|trial| trial.fault.is_some());
    order
}

fn cache_file(context: &Context) -> Option<PathBuf> {
    let device = &context.device;
    let driver = device.gpu().map(|gpu| gpu.info().driver);
    let machine = format!("{VERSION} {} {driver:?}", device.description());
    let kernels = ptx::modules().iter().map(|m| m.ptx.as_bytes());
    let key = sha256(&Vec::from_iter(kernels.chain([machine.as_bytes()])));
    Some(cache_dir()?.join("tuning").join(format!("{}.json", &key[..32])))
}

fn is_optional(info: &OpInfo) -> bool {
    ops::OPTIONAL_OPS.iter().any(|optional| optional.name == info.name)
}

/// The ops that have more than one variant to choose from, or that a run can do without.
fn with_a_choice(context: &Context) -> impl Iterator<Item = &'static OpInfo> {
    ops::all().filter(|info| context.allowed(info).len() > 1 || is_optional(info))
}

/// `None` if the entry is absent or damaged, or lacks a variant, as one made under `--variant`
/// does.
fn remembered(context: &Context) -> Option<Tuning> {
    let tuning: Tuning = serde_json::from_slice(&std::fs::read(cache_file(context)?).ok()?).ok()?;
    let tried = |info: &OpInfo| {
        let tuned = tuning.ops.iter().find(|tuned| tuned.op == info.name);
        let has =
            |name| tuned.is_some_and(|op| op.variants.iter().any(|trial| trial.variant == name));
        context.allowed(info).iter().all(|variant| has(variant.name))
    };
    (tuning.format == FORMAT && with_a_choice(context).all(tried)).then_some(tuning)
}

/// Gives a context its remembered tuning. On a real GPU that has none, tunes first.
pub fn apply(context: &mut Context) {
    let first_use = context.device.gpu().is_some() && !context.device.is_emulator();
    context.ranking = match remembered(context) {
        Some(tuning) => tuning.ranking(),
        None if first_use => tune_now(context, Tuning::measure),
        None => Ranking::new(),
    };
}

fn tune_now(context: &Context, measure: fn(&Context) -> Result<Tuning>) -> Ranking {
    match measure(context) {
        Ok(tuning) => {
            tuning.faults().for_each(|fault| note(format_args!("warning: not using {fault}")));
            if let Err(error) = tuning.remember(context) {
                note(format_args!("warning: the tuning is not cached. {error}"));
            }
            tuning.ranking()
        }
        Err(error) => {
            note(format_args!("warning: tuning failed, so the plain variants run: {error}"));
            let plainest = |info: &OpInfo| {
                context
                    .allowed(info)
                    .pop()
                    .filter(|_| !is_optional(info))
                    .map(|last| last.name.into())
            };
            ops::all().map(|info| (info.name.into(), Vec::from_iter(plainest(info)))).collect()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::device::Device;
    use crate::error::Error;
    use crate::ops::optimizer::SGD;

    fn trial(variant: &str, seconds: Option<f64>, fault: bool) -> Trial {
        Trial { variant: variant.into(), seconds, fault: fault.then(|| "wrong".into()) }
    }

    #[test]
    fn the_faster_goes_first_but_not_by_a_hair() {
        let trials = [("wrong", None, true), ("untimed", None, false), ("a", Some(1.02), false)];
        let more = [("b", Some(1.0), false), ("c", Some(0.5), false), ("plain", Some(9.0), false)];
        let order =
            ranked(trials.into_iter().chain(more).map(|(v, s, f)| trial(v, s, f)).collect());
        let names = Vec::from_iter(order.iter().map(|trial| &*trial.variant));
        assert_eq!(names, ["c", "a", "b", "untimed", "plain", "wrong"]);
    }

    #[test]
    fn first_use_drops_a_faulty_variant_and_falls_back_to_the_plainest_if_tuning_fails() {
        let mut context = Context::new(Device::cpu(1).unwrap(), &[]).unwrap();
        context.ranking = tune_now(&context, |_| {
            let variants = vec![
                trial("lanes16", Some(1.0), false),
                trial("scalar", Some(2.0), false),
                trial("lanes4", None, true),
            ];
            let ops = vec![Tuned { op: "sgd".into(), variants }];
            let (version, device, hardware) = Default::default();
            Ok(Tuning { format: FORMAT, version, device, hardware, meaningful: false, ops })
        });
        let names =
            |context: &Context| Vec::from_iter(context.candidates(&SGD).iter().map(|one| one.name));
        assert_eq!(names(&context), ["lanes16", "scalar"]);
        context.ranking = tune_now(&context, |_| Err(Error::Failed("planted".into())));
        assert_eq!(names(&context), [context.allowed(&SGD).last().unwrap().name]);
    }
}
