//! Chooses a GPU's variant for an op when a job first needs it, at that job's shapes.
//!
//! Each candidate is held to the f64 reference, and those that pass are raced. One that is wrong,
//! faults or hangs is dropped, and all of this is remembered for the machine and the build.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::op_checks::{check_name, suits};
use super::restart::{Faults, restart};
use super::timing::{Effort, Timer, kernel_timer};
use super::tuning::{cache_file, fastest, save};
use crate::error::{Error, Result};
use crate::ops::is_optional;
use crate::progress::note;
use crate::runtime::prelude::Case;
use crate::runtime::{Chooser, Context, Op, OpInfo, Variant, worst};

/// How long one wait for a check's or a race's launches may take. They take milliseconds.
const PATIENCE: Duration = Duration::from_secs(5);
const RACE: Effort = Effort {
    samples: 5,
    warm_up_seconds: 0.002,
    sample_seconds: 0.001,
    most_seconds: 0.05,
    settles: false,
};

#[derive(Default, Serialize, Deserialize)]
struct Memory {
    /// A choice stays as it is for as long as this does.
    identity: u128,
    faults: Faults,
    /// The checks that have passed, and the winner for each op, shape and list of candidates.
    passed: BTreeSet<String>,
    winners: BTreeMap<String, String>,
}

/// An identity that no earlier memory has had.
fn new_identity() -> u128 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos()
}

fn name_of(info: &OpInfo, variant: Variant) -> String {
    format!("{}={}", info.name, variant.name)
}

pub struct FirstUse {
    memory: RefCell<Memory>,
    /// The memory's file. `None` if there is no cache folder, or once a write has failed.
    path: RefCell<Option<PathBuf>>,
    /// The dropped variants that this process has spoken of.
    mentioned: RefCell<BTreeSet<String>>,
}

impl FirstUse {
    /// `dropped` has the faults that made the command start again, in case they could not be saved.
    pub(super) fn new(context: &Context, dropped: Faults) -> Self {
        let path = cache_file(context).map(|path| path.with_extension("shapes.json"));
        let read = |path| serde_json::from_slice(&std::fs::read(path).ok()?).ok();
        let fresh = Memory { identity: new_identity(), ..Memory::default() };
        let mut memory = path.as_ref().and_then(read).unwrap_or(fresh);
        let mentioned = RefCell::new(dropped.keys().cloned().collect());
        memory.faults.extend(dropped);
        Self { memory: memory.into(), path: path.into(), mentioned }
    }

    /// Gives every dropped variant another chance. The winners stay, so that a stopped run goes on
    /// with the variants that it had.
    pub fn forget_faults(context: &Context) {
        let chooser = Self::new(context, Faults::new());
        if !chooser.memory.borrow().faults.is_empty() {
            chooser.change_faults(Faults::clear);
        }
    }

    fn save(&self) {
        let mut path = self.path.borrow_mut();
        if let Some(Err(error)) = path.as_ref().map(|path| save(path, &self.memory)) {
            note(format_args!("warning: the tuning is not cached. {error}"));
            *path = None;
        }
    }

    fn change_faults(&self, change: impl FnOnce(&mut Faults)) {
        change(&mut self.memory.borrow_mut().faults);
        self.memory.borrow_mut().identity = new_identity();
        self.save();
    }

    fn drop_variant(&self, info: &OpInfo, variant: Variant, why: String) {
        let name = name_of(info, variant);
        note(format_args!("warning: dropping the variant {name} on this GPU, because {why}."));
        self.mentioned.borrow_mut().insert(name.clone());
        self.change_faults(|faults| _ = faults.insert(name, why));
    }

    /// Nothing more can run in this process's context.
    fn give_up(&self) -> Error {
        restart(&self.memory.borrow().faults);
        let problem = "a kernel has ruined this process's GPU context, and its variant is dropped";
        Error::Failed(format!("{problem}. Start the program again."))
    }

    fn is_dropped(&self, info: &OpInfo, variant: Variant) -> bool {
        let (name, memory) = (name_of(info, variant), self.memory.borrow());
        let Some(why) = memory.faults.get(&name) else { return false };
        if self.mentioned.borrow_mut().insert(name.clone()) {
            let again = "`engine tune` tries it again";
            note(format_args!(
                "warning: the variant {name} stays dropped, because {why}. {again}."
            ));
        }
        true
    }

    /// Does some work that runs one variant. If the driver refuses it, the variant is dropped and there
    /// is no result. If it faults or hangs, the context is lost as well.
    fn watched<T>(
        &self,
        context: &Context,
        (info, variant): (&OpInfo, Variant),
        work: impl FnOnce() -> Result<T>,
    ) -> Result<Option<T>> {
        let gpu = context.device.gpu().filter(|_| !self.is_dropped(info, variant));
        let Some(gpu) = gpu else { return Ok(None) };
        context.device.finish()?;
        match gpu.within(PATIENCE, || (work(), gpu.kernel_fault())) {
            (_, Some(status)) => {
                let why = format!("it faulted in its first runs ({status})");
                self.drop_variant(info, variant, why);
                Err(self.give_up())
            }
            (Err(Error::Failed(refusal)), None) => {
                self.drop_variant(info, variant, refusal);
                Ok(None)
            }
            (outcome, None) => outcome.map(Some),
        }
    }

    /// What is wrong with each variant, on one draw of a case's inputs. They share one reference.
    fn faults_on(
        &self,
        context: &Context,
        (case, seed): (&Case, u64),
        variants: &[Variant],
    ) -> Result<Vec<Option<String>>> {
        let device = &context.device;
        let (mut faults, is_intact) = device.guarded(|| {
            let op = case.build_from(device, seed)?;
            let expected = op.reference(device, variants[0].precision)?;
            expected.iter().try_for_each(|output| output.poison(device))?;
            let starts: Vec<_> =
                expected.iter().map(|output| device.read(&output.bytes)).try_collect()?;
            let fault = |&variant: &Variant| {
                if !context.fits(&*op, variant) {
                    return Ok(None);
                }
                for (output, start) in expected.iter().zip(&starts) {
                    device.write(&output.bytes, start)?;
                }
                let run = || context.run_variant(&*op, variant);
                if self.watched(context, (op.info(), variant), run)?.is_none() {
                    return Ok(None);
                }
                let verdicts: Vec<_> =
                    expected.iter().map(|output| output.verdict(device)).try_collect()?;
                Ok(worst(verdicts).err())
            };
            variants.iter().map(fault).collect::<Result<Vec<_>>>()
        })?;
        if !is_intact {
            faults.fill(Some("it wrote outside a buffer".into()));
        }
        Ok(faults)
    }

    /// Drops the variants that fail a case. A loss with a kink can turn one rounding into a gap, so a
    /// variant that fails gets a second draw of the inputs, by itself.
    fn check(
        &self,
        context: &Context,
        info: &OpInfo,
        case: &Case,
        variants: &mut Vec<Variant>,
    ) -> Result<()> {
        let check_of = |&variant: &Variant| check_name(info, case, variant);
        let is_new = |variant: &Variant| !self.memory.borrow().passed.contains(&check_of(variant));
        let mut new = variants.clone();
        new.retain(|variant| suits(case, *variant) && is_new(variant));
        if new.is_empty() {
            return Ok(());
        }
        for (&variant, first) in new.iter().zip(self.faults_on(context, (case, 0), &new)?) {
            let name = check_of(&variant);
            if first.is_some()
                && let Some(why) = self.faults_on(context, (case, 1), &[variant])?.remove(0)
            {
                self.drop_variant(info, variant, format!("it fails {name}: {why}"));
            } else if !self.is_dropped(info, variant) {
                self.memory.borrow_mut().passed.insert(name);
            }
        }
        variants.retain(|&variant| !self.is_dropped(info, variant));
        Ok(())
    }

    /// The place of the fastest variant. With no room for the case, that of the first.
    fn race(&self, context: &Context, case: &Case, variants: &[Variant]) -> Result<usize> {
        let op = match case.build(&context.device) {
            Err(Error::GpuMemory(_)) => return Ok(0),
            built => built?,
        };
        let (op, mut timers) = (&*op, Vec::new());
        for &variant in variants {
            let one = (op.info(), variant);
            let start = || kernel_timer(&context.device, move || context.run_variant(op, variant));
            let timer = context.fits(op, variant).then(|| self.watched(context, one, start));
            let Some(mut timer) = timer.transpose()?.flatten() else { return Ok(0) };
            timers.push(Box::new(move |times| {
                Ok(self.watched(context, one, || timer(times))?.unwrap_or(f64::MAX))
            }) as Timer<'_>);
        }
        Ok(fastest(&RACE.race(&mut timers)?.iter().map(|timing| timing.seconds).collect_vec()))
    }

    /// The best of some variants of one precision, unless one of them is dropped on the way.
    fn best_of(
        &self,
        context: &Context,
        op: &dyn Op,
        mut variants: Vec<Variant>,
    ) -> Result<Option<Variant>> {
        let (info, replica) = (op.info(), op.replica());
        let shape = replica.as_ref().map_or(op.class(), |replica| &replica.timed.name);
        let names = variants.iter().map(|variant| variant.name).join(",");
        let key = format!("{}/{shape}/{names}", info.name);
        let known = self.memory.borrow().winners.get(&key).cloned();
        if let Some(&winner) =
            variants.iter().find(|variant| Some(variant.name) == known.as_deref())
        {
            return Ok(Some(winner));
        }
        let (checked, timed) = replica.map(|replica| (replica.checked, replica.timed)).unzip();
        let checks = match checked.filter(|case| case.checked) {
            Some(case) => vec![case],
            None => info.cases().filter(|case| case.checked).collect(),
        };
        let count = variants.len();
        checks.iter().try_for_each(|case| self.check(context, info, case, &mut variants))?;
        // What is left has a key of its own.
        if variants.len() < count {
            return Ok(None);
        }
        let timed = timed.or_else(|| info.cases().find(|case| case.tuned)).filter(|_| count > 1);
        let winner = variants[timed.map_or(Ok(0), |case| self.race(context, &case, &variants))?];
        if variants.iter().any(|&variant| self.is_dropped(info, variant)) {
            return Ok(None);
        }
        self.memory.borrow_mut().winners.insert(key, winner.name.into());
        self.save();
        Ok(Some(winner))
    }
}

impl Chooser for FirstUse {
    fn choose(
        &self,
        context: &Context,
        op: &dyn Op,
        mut candidates: Vec<Variant>,
    ) -> Result<Option<Variant>> {
        let has_a_choice = candidates.len() > 1 || is_optional(op.info());
        loop {
            candidates.retain(|&variant| !self.is_dropped(op.info(), variant));
            let Some(first) = candidates.first().filter(|_| has_a_choice) else {
                return Ok(candidates.first().copied());
            };
            // Timings on the emulator mean nothing, so there the first sound variant wins.
            let most = if context.device.is_emulator() { 1 } else { usize::MAX };
            let rivals = candidates.iter().take_while(|rival| rival.precision == first.precision);
            if let Some(best) = self.best_of(context, op, rivals.take(most).copied().collect())? {
                return Ok(Some(best));
            }
        }
    }

    fn identity(&self) -> u128 {
        self.memory.borrow().identity
    }

    fn blame(&self, suspects: &[(&'static OpInfo, Variant)], status: &str) -> Option<Error> {
        let can_do_without = |(info, variant): &&(&OpInfo, Variant)| {
            is_optional(info)
                || info.cuda_variants().last().is_some_and(|last| last.name != variant.name)
        };
        let suspects = suspects.iter().filter(can_do_without).collect_vec();
        let why = format!("it was running when a kernel faulted ({status})");
        suspects.iter().for_each(|&&(info, variant)| self.drop_variant(info, variant, why.clone()));
        (!suspects.is_empty()).then(|| self.give_up())
    }
}
