//! Picks the fastest correct variant for each op and class of shapes,
//! and remembers it for this machine and build.

use std::collections::BTreeMap;
use std::path::PathBuf;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::first_use::FirstUse;
use super::op_checks::fault;
use super::restart::dropped;
use super::timing::{Effort, Timer, kernel_timer};
use super::tuning::{cache_file, fastest, save};
use crate::error::Result;
use crate::ops::{self, is_optional};
use crate::progress::Bar;
use crate::report::{FORMAT, VERSION};
use crate::runtime::{Context, Op, OpInfo, Ranking, Variant};

#[derive(Default, Serialize, Deserialize)]
pub struct Tuning {
    pub format: u32,
    pub version: String,
    pub device: String,
    pub hardware: String,
    /// This is false on the emulator, whose timings mean nothing.
    pub meaningful: bool,
    pub ops: Vec<Tuned>,
}

#[derive(Serialize, Deserialize)]
pub struct Tuned {
    pub op: String,
    /// The best variant comes first.
    pub variants: Vec<Trial>,
    /// The same for each named class of the op's shapes.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub classes: BTreeMap<String, Vec<Trial>>,
}

impl Tuned {
    /// Each order of the variants, under its name in a [`Ranking`].
    pub fn orders(&self) -> impl Iterator<Item = (String, &[Trial])> {
        let classes = self
            .classes
            .iter()
            .map(|(class, trials)| (format!("{}/{class}", self.op), &trials[..]));
        std::iter::once((self.op.clone(), &self.variants[..])).chain(classes)
    }
}

#[derive(Clone, Serialize, Deserialize)]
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
        let tuned = infos.iter().map(|info| tune(context, info)).inspect(|_| bar.advance(1));
        let ops = tuned.try_collect()?;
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

    fn ranking(&self) -> Ranking {
        let sound = |(name, trials): (String, &[Trial])| {
            let trials = trials.iter().filter(|trial| trial.fault.is_none());
            (name, trials.map(|trial| trial.variant.clone()).collect())
        };
        self.ops.iter().flat_map(Tuned::orders).map(sound).collect()
    }

    /// Caches the tuning, and returns its path. Timings from the emulator are never kept.
    pub fn remember(&self, context: &Context) -> Result<Option<PathBuf>> {
        let path = cache_file(context).filter(|_| self.meaningful);
        path.map(|path| save(&path, self).map(|()| path)).transpose()
    }
}

fn tune(context: &Context, info: &OpInfo) -> Result<Tuned> {
    let check = |variant: Variant| {
        let fault = fault(context, info, variant)?;
        Ok((variant, Trial { variant: variant.name.into(), seconds: None, fault }))
    };
    let checked = context.allowed(info).into_iter().map(check).collect::<Result<Vec<_>>>()?;
    let timed = info.cases().filter(|case| case.tuned).map(|case| case.build(&context.device));
    let mut by_class =
        timed.collect::<Result<Vec<_>>>()?.into_iter().into_group_map_by(|op| op.class());
    let variants = race(context, &checked, &by_class.remove("").unwrap_or_default())?;
    let classes =
        by_class.iter().map(|(&class, timed)| Ok((class.into(), race(context, &checked, timed)?)));
    Ok(Tuned { op: info.name.into(), variants, classes: classes.collect::<Result<_>>()? })
}

/// Times the sound variants on these ops, and puts all of them in order.
fn race(
    context: &Context,
    checked: &[(Variant, Trial)],
    timed: &[Box<dyn Op>],
) -> Result<Vec<Trial>> {
    let device = &context.device;
    let mut trials = Vec::new();
    let mut timers = Vec::<Timer<'_>>::new();
    let mut racing = Vec::new();
    for &(variant, ref trial) in checked {
        let takes_all = !timed.is_empty() && timed.iter().all(|op| context.fits(&**op, variant));
        if trial.fault.is_none() && takes_all {
            racing.push(trials.len());
            let once = move || timed.iter().try_for_each(|op| context.run_variant(&**op, variant));
            timers.push(kernel_timer(device, once)?);
        }
        trials.push(trial.clone());
    }
    let brief = Effort {
        samples: 7,
        warm_up_seconds: 0.02,
        sample_seconds: 0.005,
        most_seconds: 0.2,
        settles: false,
    };
    let effort = if device.is_emulator() { Effort { samples: 1, ..Effort::LEAST } } else { brief };
    for (index, timing) in racing.into_iter().zip(effort.race(&mut timers)?) {
        trials[index].seconds = Some(timing.seconds);
    }
    Ok(ranked(trials))
}

/// A variant that does not take the tuned shapes stays ahead of the last, which is the plain one and
/// would otherwise take its shapes too.
fn ranked(mut trials: Vec<Trial>) -> Vec<Trial> {
    let plain = trials.last().and_then(|last| last.seconds).unwrap_or(f64::INFINITY);
    let seconds = |trial: &Trial| trial.seconds.unwrap_or(plain);
    let mut order = Vec::new();
    while !trials.is_empty() {
        order.push(trials.remove(fastest(&trials.iter().map(seconds).collect_vec())));
    }
    order.sort_by_key(|trial| trial.fault.is_some());
    order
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

/// Gives a context what `engine tune` has found. A GPU also chooses as it goes; see [`FirstUse`].
pub fn apply(context: &mut Context) {
    context.ranking.replace(remembered(context).map(|tuning| tuning.ranking()).unwrap_or_default());
    context.is_tuned = true;
    if context.device.gpu().is_some() {
        context.chooser = Some(Box::new(FirstUse::new(context, dropped())));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::device::Device;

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
    fn each_class_of_shapes_has_its_own_winner() {
        let context = Context::new(Device::cpu(1).unwrap(), &[]).unwrap();
        let info = &ops::gemm::LINEAR[0];
        let measured = tune(&context, info).unwrap();
        assert!(measured.classes["medium"].iter().all(|trial| trial.seconds.is_some()));
        let order = |names: [&str; 2]| names.map(|name| trial(name, Some(1.0), false)).to_vec();
        let classes = [("medium".into(), order(["lanes4", "scalar"]))].into();
        let tuned = Tuned { variants: order(["scalar", "lanes4"]), classes, ..measured };
        let tuning = Tuning { ops: vec![tuned], ..Tuning::default() };
        context.ranking.replace(tuning.ranking());
        let chosen = |name: &str| {
            let case = info.cases().find(|case| case.name == name).unwrap();
            context.choose(&*case.build(&context.device).unwrap()).unwrap().name
        };
        assert_eq!([chosen("primes"), chosen("past-one-block")], ["scalar", "lanes4"]);
    }
}
