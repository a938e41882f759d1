//! The pipeline of `engine run cascade-*` and `engine fit-cascade`. It trains the classifiers, sweeps
//! each method's knob, and measures every cascade on held-out rows as the policy that would ship.

use std::collections::HashMap;
use std::path::PathBuf;

use itertools::Itertools;

use super::classified::Classified;
use super::feature::Sensor;
use super::fitter::{Fitter, Solved};
use super::lp::general::write_mps;
use super::method::Method;
use super::resume::Resume;
use super::training::Training;
use crate::error::Result;
use crate::ops::host::Host;
use crate::policy::Gate;
use crate::progress::Progress;
use crate::report::cascade::Solve;
use crate::report::hull::Point;
use crate::store::{check_writable, stream_atomically};
use crate::tables::Table;

/// Up to so many numbers, a fit is too fine for threads to share well, so each takes knobs of its own.
const SMALL: usize = 1 << 24;
const EXPORT_FIX: &str = "Give --export-lp a folder that can be written, on a disk with room.";

pub struct Pipeline<'a> {
    /// The programs' names start with it.
    pub name: &'a str,
    pub methods: &'a [Method],
    pub alpha_values: usize,
    pub share_values: usize,
    /// Only `alternating` draws anything, and so it alone is swept for each.
    pub seeds: &'a [u64],
    pub resume: Resume<'a>,
    pub most_iterations: usize,
    /// A folder for each linear program as an MPS file.
    pub export: Option<PathBuf>,
}

/// One cascade, which [`Training::policy`] makes of its gates.
pub struct Swept {
    /// This and the knob are `None` for one that stops every row at one stage.
    pub method: Option<Method>,
    pub knob: Option<f64>,
    /// `None` if it is the same for every seed.
    pub seed: Option<u64>,
    pub gates: Vec<Gate>,
    pub held_out: Point,
}

pub struct Outcome<'a> {
    pub training: Training<'a>,
    /// It starts with the cascade that stops every row at each stage in turn.
    pub cascades: Vec<Swept>,
    pub solves: Vec<Solve>,
    pub notes: Vec<String>,
}

impl Outcome<'_> {
    /// The cascades within a budget that err less than every cheaper one, from cheap to dear.
    pub fn front(&self, budget: f64) -> Vec<&Swept> {
        // Stopping at the first stage takes none of the budget. The slack is for rounding in the mean.
        let within = self.cascades.iter().filter(|swept| swept.held_out.budget <= budget + 1e-9);
        let mut front = within.collect_vec();
        front.sort_by(|Swept { held_out: a, .. }, Swept { held_out: b, .. }| {
            a.budget.total_cmp(&b.budget).then(a.error.total_cmp(&b.error))
        });
        front.dedup_by(|later, kept| later.held_out.error >= kept.held_out.error);
        front
    }
}

impl Pipeline<'_> {
    pub fn run<'a>(
        &self,
        host: &Host<'_>,
        progress: &Progress,
        sensors: &[Sensor],
        train: &'a Table,
        held_out: &Table,
    ) -> Result<Outcome<'a>> {
        if let Some(folder) = &self.export {
            check_writable(&folder.join(format!("{}.mps", self.name)), EXPORT_FIX)?;
        }
        let training = Training::new(host, progress, train, sensors, self.resume)?;
        let mut cascades = Vec::new();
        let held_out = Classified::new(host, &training, held_out)?;
        let mut add = |method, knob, seed, gates: Vec<Gate>| {
            let held_out = held_out.measure(host, &gates);
            cascades.push(Swept { method, knob, seed, gates, held_out });
        };
        (0..sensors.len()).for_each(|stage| add(None, None, None, training.fixed(stage)));
        let mut solves = Vec::new();
        // A row's variables take about so many numbers for each gate.
        let numbers = train.rows() * (training.features.len() + 20) * (sensors.len() - 1);
        let is_small = numbers <= SMALL && numbers * host.threads() <= 8 * SMALL;
        let together =
            if is_small && host.context.for_a_thread().is_some() { 8 * host.threads() } else { 1 };
        for &method in self.methods {
            let count =
                if method == Method::Myopic { self.share_values } else { self.alpha_values };
            let is_seeded = method == Method::Alternating;
            let seeds = &self.seeds[..if is_seeded { self.seeds.len() } else { 1 }];
            let title = format!("Sweeping {}", method.name());
            let mut bar = progress.stage(method.name(), &title, count * seeds.len());
            // A method that has been swept to its end needs no basis.
            let mut fitter = None;
            let new_fitter = || Fitter::new(host, &training, method, self.most_iterations);
            for &seed in seeds {
                let grid = method.grid(count, sensors);
                // The knobs that have been fitted ahead of their turn.
                let mut ready = HashMap::new();
                for (index, &knob) in grid.iter().enumerate() {
                    let step = format!("{method:?} {seed} {index} of {count}");
                    let (gates, records): (_, Vec<_>) = self.resume.or(&step, || {
                        let fitter: &Fitter<'_> = match &fitter {
                            Some(fitter) => fitter,
                            None => fitter.insert(new_fitter()?),
                        };
                        if !ready.contains_key(&index) {
                            let knobs = grid[index..].iter().take(together).collect();
                            let fits =
                                host.deal(knobs, |host, &knob| fitter.fit(host, knob, seed))?;
                            ready.extend((index..).zip(fits));
                        }
                        let fit = ready.remove(&index).expect("it was fitted above");
                        let record = |solved| self.record(fitter, solved, (method, index, knob));
                        Ok((fit.gates, fit.programs.iter().map(record).try_collect()?))
                    })?;
                    solves.extend(records);
                    if let Some(gates) = gates {
                        add(Some(method), Some(knob), is_seeded.then_some(seed), gates);
                    }
                    bar.advance(1);
                }
            }
            bar.finish();
        }
        let unconverged = (1..).zip(&training.convergence).filter(|(_, fit)| !fit.converged);
        let stages = unconverged.map(|(stage, fit)| {
            format!("stage {stage}'s classifier had not converged after {} steps.", fit.steps)
        });
        let unsolved = solves.iter().filter(|solve| solve.objective.is_none());
        let programs = unsolved.map(|Solve { name, iterations, alpha, .. }| {
            format!("{name} did not converge in {iterations} iterations at alpha {alpha:.4}, and is left out.")
        });
        let notes = stages.chain(programs).collect();
        Ok(Outcome { training, cascades, solves, notes })
    }

    /// Describes the solve of a method's knob with this index, and exports its program if that is wanted.
    fn record(
        &self,
        fitter: &Fitter<'_>,
        solved: &Solved,
        (method, index, alpha): (Method, usize, f64),
    ) -> Result<Solve> {
        let Solved { gate, solution, seconds, .. } = solved;
        let gate = gate.map_or(String::new(), |gate| format!("-gate{}", gate + 1));
        let name = format!("{}-{}-{index:02}{gate}", self.name, method.name());
        if let Some(path) = self.export.as_ref().map(|all| all.join(format!("{name}.mps"))) {
            stream_atomically(&path, EXPORT_FIX, |out| {
                write_mps(out, &name, &fitter.program(solved))
            })?;
        }
        Ok(Solve {
            name,
            method: method.name().into(),
            alpha,
            status: solution.status.name().into(),
            iterations: solution.iterations,
            gap: Some(solution.gap).filter(|gap| gap.is_finite()),
            objective: solution.optimum.as_ref().map(|optimum| optimum.objective),
            seconds: *seconds,
        })
    }
}
