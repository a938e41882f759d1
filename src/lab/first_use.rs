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

use super::restart::{Faults, dropped, restart};
use super::timing::{Effort, Timer, kernel_timer};
use super::tuning::{cache_file, fastest};
use crate::error::{Error, Result};
use crate::ops::is_optional;
use crate::progress::note;
use crate::report::to_json;
use crate::runtime::prelude::Case;
use crate::runtime::{Chooser, Context, Op, OpInfo, Precision, Variant, worst};
use crate::store::write_atomically;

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

impl Memory {
    fn renew(&mut self) {
        self.identity = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos();
    }
}

/// The memory, and where it is kept.
struct Record {
    /// `None` if there is no cache folder, or once a write has failed.
    path: Option<PathBuf>,
    memory: Memory,
}

impl Record {
    fn open(context: &Context) -> Self {
        let path = cache_file(context).map(|path| path.with_extension("shapes.json"));
        let read = |path| serde_json::from_slice(&std::fs::read(path).ok()?).ok();
        let memory = path.as_ref().and_then(read).unwrap_or_else(|| {
            let mut fresh = Memory::default();
            fresh.renew();
            fresh
        });
        Self { path, memory }
    }

    fn save(&mut self) {
        let fix = "Set ENGINE_CACHE_DIR to a folder that can be written.";
        let write = |path: &PathBuf| write_atomically(path, to_json(&self.memory)?.as_bytes(), fix);
        if let Some(Err(error)) = self.path.as_ref().map(write) {
            note(format_args!("warning: the tuning is not cached. {error}"));
            self.path = None;
        }
    }

    fn drop_variant(&mut self, name: String, why: String) {
        note(format_args!("warning: dropping the variant {name} on this GPU, because {why}."));
        self.memory.faults.insert(name, why);
        self.memory.renew();
        self.save();
    }

    /// Nothing more can run in this process's context.
    fn give_up(&self) -> Error {
        restart(&self.memory.faults);
        let problem = "a kernel has ruined this process's GPU context, and its variant is dropped";
        Error::Failed(format!("{problem}. Start the program again."))
    }
}

fn name_of(info: &OpInfo, variant: Variant) -> String {
    format!("{}={}", info.name, variant.name)
}

pub struct FirstUse {
    record: RefCell<Record>,
    /// The dropped variants that this process has spoken of.
    mentioned: RefCell<BTreeSet<String>>,
}

impl FirstUse {
    /// `dropped` has the faults that made the command start again, in case they could not be saved.
    pub fn new(context: &Context) -> Self {
        let mut record = Record::open(context);
        let dropped = dropped();
        let mentioned = RefCell::new(dropped.keys().cloned().collect());
        record.memory.faults.extend(dropped);
        Self { record: RefCell::new(record), mentioned }
    }

    /// Gives every dropped variant another chance. The winners stay, so that a stopped run goes on
    /// with the variants that it had.
    pub fn forget_faults(context: &Context) {
        let mut record = Record::open(context);
        if !std::mem::take(&mut record.memory.faults).is_empty() {
            record.memory.renew();
            record.save();
        }
    }

    fn drop_variant(&self, info: &OpInfo, variant: Variant, why: String) {
        self.mentioned.borrow_mut().insert(name_of(info, variant));
        self.record.borrow_mut().drop_variant(name_of(info, variant), why);
    }

    fn is_dropped(&self, info: &OpInfo, variant: Variant) -> bool {
        let (name, record) = (name_of(info, variant), self.record.borrow());
        let Some(why) = record.memory.faults.get(&name) else { return false };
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
                self.drop_variant(
                    info,
                    variant,
                    format!("it faulted in its first runs ({status})"),
                );
                Err(self.record.borrow().give_up())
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
                expected
                    .iter()
                    .zip(&starts)
                    .try_for_each(|(output, start)| device.write(&output.bytes, start))?;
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
        let check_of =
            |variant: &Variant| format!("op/{}/{}/{}", info.name, case.name, variant.name);
        let mut new = variants.clone();
        new.retain(|variant| !self.record.borrow().memory.passed.contains(&check_of(variant)));
        new.retain(|variant| case.any_precision || variant.precision == Precision::F32);
        if new.is_empty() {
            return Ok(());
        }
        for (&variant, first) in new.iter().zip(self.faults_on(context, (case, 0), &new)?) {
            let second =
                first.map(|_| self.faults_on(context, (case, 1), &[variant])).transpose()?;
            match second.and_then(|mut faults| faults.remove(0)) {
                Some(why) => self.drop_variant(
                    info,
                    variant,
                    format!("it fails {}: {why}", check_of(&variant)),
                ),
                None if self.is_dropped(info, variant) => {}
                None => _ = self.record.borrow_mut().memory.passed.insert(check_of(&variant)),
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
        let key =
            format!("{}/{shape}/{}", info.name, variants.iter().map(|one| one.name).join(","));
        let known = self.record.borrow().memory.winners.get(&key).cloned();
        if let Some(&winner) =
            variants.iter().find(|variant| Some(variant.name) == known.as_deref())
        {
            return Ok(Some(winner));
        }
        let (checked, timed) = replica.map(|replica| (replica.checked, replica.timed)).unzip();
        let checks = match checked.filter(|case| case.checked) {
            Some(own) => vec![own],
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
        let mut record = self.record.borrow_mut();
        record.memory.winners.insert(key, winner.name.into());
        record.save();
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
        self.record.borrow().memory.identity
    }

    fn blame(&self, suspects: &[(&'static OpInfo, Variant)], status: &str) -> Option<Error> {
        let can_do_without = |(info, variant): &&(&OpInfo, Variant)| {
            is_optional(info)
                || info.cuda_variants().last().is_some_and(|last| last.name != variant.name)
        };
        let suspects = suspects.iter().filter(can_do_without).collect_vec();
        for &&(info, variant) in &suspects {
            self.drop_variant(
                info,
                variant,
                format!("it was running when a kernel faulted ({status})"),
            );
        }
        (!suspects.is_empty()).then(|| self.record.borrow().give_up())
    }
}
