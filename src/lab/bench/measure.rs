//! Times the cases, beside libtorch if asked.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::PathBuf;

use itertools::Itertools;

use super::curve::Selection;
use super::results::{BenchSettings, Measured, Peaks, Refused, Results, RungDetail, Software};
use super::subject::Subject;
use super::{for_each_case, list};
use crate::build_info::BUILD;
use crate::device::ptx::{self, version_text};
use crate::error::{Error, Result};
use crate::lab::libtorch::{Libtorch, Rung, Work};
use crate::lab::timing::{Effort, Timer, Timing, kernel_timer};
use crate::ops::batch::Advance;
use crate::ops::peak::Peak;
use crate::ops::tensor_peak::{self, TensorPeak};
use crate::report::{FORMAT, VERSION, to_json};
use crate::runtime::{Context, Cost, Fixture, Op, Precision};
use crate::store::write_atomically;

pub struct Options {
    pub selection: Selection,
    pub threads: usize,
    pub samples: Option<usize>,
    pub quick: bool,
    /// Empty the caches before every run.
    pub cold: bool,
    pub libtorch: bool,
    /// Also race `torch.compile`.
    pub compiled: bool,
    /// A file that gets the results after each case, and whose cases are not timed again.
    pub resume: Option<PathBuf>,
}

/// A rung whose result is further than this from ours has done other work, and is not timed.
/// Rounding alone stays far inside it.
const MOST_GAP: f64 = 0.02;

/// The rung that replays a step as a CUDA graph, which is libtorch's best way on a GPU.
const GRAPH: &str = "libtorch graph";

struct Race<'a> {
    context: &'a Context,
    options: &'a Options,
    effort: Effort,
    /// This streams a buffer that is larger than any cache.
    stream: Peak,
    /// It gives the peak, and is each case's control.
    arithmetic: Peak,
    libtorch: Option<Libtorch>,
}

pub fn measure(context: &Context, options: &Options) -> Result<Results> {
    let device = &context.device;
    let selection = &options.selection;
    // A filter that matches nothing is refused before libtorch is built.
    list(context, selection)?;
    let mut effort =
        if options.quick || device.is_emulator() { Effort::LEAST } else { Effort::FULL };
    effort.samples = options.samples.unwrap_or(effort.samples);
    effort.settles &= options.samples.is_none();
    let start = || Libtorch::start(context, options.threads, options.compiled);
    let libtorch = options.libtorch.then(start).transpose()?;
    let stream = Peak::new(device, if device.is_emulator() { 1 << 10 } else { 64 << 20 }, 1)?;
    let (values, rounds) = match device.gpu() {
        _ if device.is_emulator() => (1, 2),
        Some(gpu) => (gpu.info().multiprocessors * 2048 * 16 * 4, 2048),
        None => (options.threads * 192 * 64, 2048),
    };
    let arithmetic = Peak::new(device, values, rounds)?;
    let race = Race { context, options, effort, stream, arithmetic, libtorch };

    let Options { cold, quick, threads, .. } = *options;
    let mut results = Results {
        format: FORMAT,
        version: VERSION.into(),
        commit: BUILD.commit.into(),
        device: device.label(),
        hardware: device.description(),
        threads,
        seed: 0,
        meaningful: !device.is_emulator(),
        software: Software {
            rustc: BUILD.rustc.into(),
            nvcc: ptx::build().map(|build| version_text(build.cuda)),
            driver: device.gpu().map(|gpu| version_text(gpu.info().driver)),
            libtorch: race.libtorch.as_ref().map(|libtorch| libtorch.version.clone()),
        },
        settings: BenchSettings {
            filter: selection.filter.clone(),
            precision: context.precision.name().into(),
            cold,
            quick,
            samples: effort.samples,
            shapes: selection.shapes.clone(),
            curve: selection.curve.clone(),
        },
        peak: race.peaks()?,
        cases: Vec::new(),
        refused: Vec::new(),
    };
    if let Some(reason) = race.libtorch.as_ref().and_then(|libtorch| libtorch.why_no_graphs.clone())
    {
        results.refused.push(Refused { name: "every case".into(), variant: GRAPH.into(), reason });
    }
    options.resume.as_deref().map_or(Ok(()), |path| results.resume(path))?;
    let done = results.names();
    for_each_case(context, selection, ("Timing", true), &done, |name, subject| {
        race.run(name, subject, &mut results)?;
        let Some(path) = &options.resume else { return Ok(()) };
        write_atomically(path, to_json(&results)?.as_bytes(), "Give --resume another file.")
    })?;
    Ok(results)
}

/// The largest relative difference. It is NaN if the two cannot be compared.
fn gap(theirs: &[f64], ours: &[f64]) -> f64 {
    let gaps = theirs.iter().zip(ours).map(|(a, b)| if a == b { 0.0 } else { ((a - b) / b).abs() });
    let start = if theirs.len() == ours.len() { 0.0 } else { f64::NAN };
    gaps.fold(start, |most, gap| if gap > most || gap.is_nan() { gap } else { most })
}

impl Race<'_> {
    fn peaks(&self) -> Result<Peaks> {
        let context = self.context;
        let device = &self.context.device;
        let empty = Advance(Fixture::new(device).batch(1, 1, 1, 1)?);
        let ops: [&dyn Op; 3] = [&self.arithmetic, &self.stream, &empty];
        let mut runs =
            ops.iter().map(|&op| Ok((op, context.choose(op)?))).collect::<Result<Vec<_>>>()?;
        let (blocks, rounds) = match device.gpu().filter(|_| !device.is_emulator()) {
            Some(gpu) => (8 * gpu.info().multiprocessors, 2048),
            None => (1, 1),
        };
        let tensor = TensorPeak::new(device, blocks, rounds)?;
        let mut precisions = context.variants(&tensor_peak::INFO);
        precisions.retain(|&variant| context.fits(&tensor, variant));
        runs.extend(precisions.iter().map(|&variant| (&tensor as &dyn Op, variant)));
        let timer = |(op, variant)| kernel_timer(device, move || context.run_variant(op, variant));
        let timings =
            self.effort.race(&mut runs.into_iter().map(timer).collect::<Result<Vec<_>>>()?)?;
        let rate = |count: usize, timing: &Timing| count as f64 / timing.seconds / 1e9;
        let rates = precisions.iter().zip(&timings[ops.len()..]).map(|(variant, timing)| {
            (variant.precision.name().into(), rate(tensor.flops(variant.precision), timing))
        });
        Ok(Peaks {
            gflops: rate(self.arithmetic.cost().flops, &timings[0]),
            gbs: rate(self.stream.cost().bytes, &timings[1]),
            launch_seconds: timings[2].seconds,
            tensor_gflops: rates.collect(),
        })
    }

    /// Holds a rung to our result, and finds its best number of threads.
    fn admit(&self, rung: &Rung<'_>, ours: &[f64]) -> Result<RungDetail> {
        let gap = gap(&rung.result()?, ours);
        if gap.is_nan() || gap > MOST_GAP {
            return Err(Error::Failed(format!("its result differs from ours by {gap:.1e}")));
        }
        let mut threads =
            if self.context.device.gpu().is_some() { 1 } else { self.options.threads };
        if threads > 1 {
            let fewer = (0..).map(|power| 1 << power).take_while(|&count| count < threads);
            let counts = fewer.chain([threads]).collect_vec();
            let timer = |&count: &usize| -> Timer<'_> {
                Box::new(move |times| rung.time(times, count, false))
            };
            let brief = Effort { samples: 3, ..self.effort };
            let timings = brief.race(&mut counts.iter().map(timer).collect_vec())?;
            let best = timings.iter().position_min_by(|a, b| a.seconds.total_cmp(&b.seconds));
            threads = counts[best.unwrap_or(0)];
        }
        Ok(RungDetail { spread: 0.0, samples: 0, threads, gap: (!ours.is_empty()).then_some(gap) })
    }

    /// The rungs that can be timed. The others go to `refuse`.
    fn rungs(
        &self,
        subject: &Subject<'_>,
        mut refuse: impl FnMut(String, String),
    ) -> Vec<(Rung<'_>, RungDetail)> {
        let work = subject.baseline.as_ref().filter(|_| !subject.contenders.is_empty());
        let Some((torch, work)) = self.libtorch.as_ref().zip(work) else { return Vec::new() };
        let rungs =
            torch.set_up(work).inspect_err(|error| refuse("libtorch".into(), error.to_string()));
        let mut admitted = Vec::new();
        // Most calls in an op's graph would find the caches warm.
        let is_warm = |rung: &Rung<'_>| !subject.whole && rung.name.starts_with("graph-");
        for rung in rungs.into_iter().flatten().filter(|rung| !(self.options.cold && is_warm(rung)))
        {
            match self.admit(&rung, &subject.result) {
                Ok(detail) => admitted.push((rung, detail)),
                Err(error) => refuse(format!("libtorch {}", rung.name), error.to_string()),
            }
        }
        admitted
    }

    fn run(&self, name: &str, mut subject: Subject<'_>, results: &mut Results) -> Result<()> {
        let context = self.context;
        let cold = self.options.cold;
        let whole = subject.whole;
        let mut refuse =
            |variant, reason| results.refused.push(Refused { name: name.into(), variant, reason });
        subject.refused.drain(..).for_each(|(variant, reason)| refuse(variant, reason));
        let rungs = self.rungs(&subject, &mut refuse);
        // A cold sample is one call, and a graph of one would only add to its launch.
        let replayed = !whole && !cold;
        let capturable = |work: &Work| {
            replayed || work.kind.starts_with("step/") || work.kind.starts_with("select/")
        };
        let lacks_graph = context.device.gpu().is_some()
            && self.libtorch.is_some()
            && subject.baseline.as_ref().is_some_and(capturable)
            && !rungs.iter().any(|(rung, _)| rung.name.starts_with("graph-"));
        if lacks_graph {
            let reason = "there is no such rung, and a ratio to the others would flatter us";
            refuse(GRAPH.into(), reason.into());
        }

        let mut timers = Vec::<Timer<'_>>::new();
        for contender in &mut subject.contenders {
            if replayed {
                let run = RefCell::new(&mut contender.run);
                timers.push(kernel_timer(&context.device, move || run.borrow_mut()())?);
                continue;
            }
            timers.push(Box::new(move |times| {
                if cold {
                    context.run(&self.stream)?;
                }
                let work = || (0..times).try_for_each(|_| (contender.run)());
                context.device.wall_time(work)
            }));
        }
        for (rung, detail) in &rungs {
            timers.push(Box::new(move |times| rung.time(times, detail.threads, cold)));
        }
        timers.push(kernel_timer(&context.device, || context.run(&self.arithmetic))?);
        // A cold sample is a single run, since a second would find the caches warm.
        let single = Effort { warm_up_seconds: 0.0, sample_seconds: 0.0, ..self.effort };
        let mut timings = if cold { single } else { self.effort }.race(&mut timers)?;
        let control = timings.pop();
        let mut timings =
            Vec::from_iter(timings.into_iter().map(|timing| timing.per_step(subject.steps)));
        drop(timers);

        let mut libtorch = BTreeMap::new();
        let mut details = BTreeMap::new();
        for ((rung, detail), Timing { seconds, spread, samples, .. }) in
            rungs.into_iter().zip(timings.split_off(subject.contenders.len()))
        {
            libtorch.insert(rung.name.clone(), seconds);
            details.insert(rung.name, RungDetail { spread, samples, ..detail });
        }
        let fastest = libtorch.values().copied().reduce(f64::min).filter(|_| !lacks_graph);
        let shape = subject.shape();
        let Cost { flops, bytes, .. } = subject.cost;
        let clock = if replayed && context.device.gpu().is_some() { "graph" } else { "wall" };
        for (contender, timing) in subject.contenders.into_iter().zip(timings) {
            let [gflops, gbs] = [flops, bytes].map(|count| count as f64 / timing.seconds / 1e9);
            let precision = contender.precision;
            let fair =
                [Precision::F32, context.precision].contains(&precision.unwrap_or(Precision::F32));
            let tensor_peak = precision.and_then(|at| results.peak.tensor_gflops.get(at.name()));
            results.cases.push(Measured {
                name: name.into(),
                variant: contender.variant,
                shape: shape.clone(),
                clock: clock.into(),
                control: control.clone(),
                flops: flops as u64,
                bytes: bytes as u64,
                gflops,
                gbs,
                peak_share: gflops / tensor_peak.unwrap_or(&results.peak.gflops),
                bandwidth_share: gbs / results.peak.gbs,
                libtorch: libtorch.clone(),
                rungs: details.clone(),
                ratio: fastest.filter(|_| fair).map(|seconds| seconds / timing.seconds),
                timing,
            });
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::gap;

    #[test]
    fn a_gap_is_the_worst_and_nan_or_a_missing_number_spoils_it() {
        assert_eq!(gap(&[1.0, 3.0, 0.0], &[1.0, 2.0, 0.0]), 0.5);
        assert!(gap(&[f64::NAN, 3.0], &[1.0, 2.0]).is_nan() && gap(&[], &[1.0]).is_nan());
    }
}
