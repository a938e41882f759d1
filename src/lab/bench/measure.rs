//! Times the cases, beside libtorch if asked.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::cases;
use super::results::{Measured, Peaks, Refused, Results, RungDetail, Settings, Software};
use super::subject::{Bench, Case, Subject};
use crate::device::ptx::{self, version_text};
use crate::error::Result;
use crate::lab::libtorch::{Libtorch, Rung, Work};
use crate::lab::timing::{Effort, Timer, Timing};
use crate::ops::batch::Advance;
use crate::ops::peak::Peak;
use crate::progress::Bar;
use crate::report::{FORMAT, VERSION, to_json};
use crate::runtime::{Context, Cost, Fixture, Op, Precision, Shapes};
use crate::store::write_atomically;

pub struct Options {
    pub filter: String,
    pub shapes: Shapes,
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
    libtorch: Option<Libtorch>,
}

pub fn measure(context: &Context, options: &Options) -> Result<Results> {
    let device = &context.device;
    let bench = Bench::new(context, &options.shapes, true);
    let mut cases = cases::matching(&options.shapes, &options.filter)?;
    let mut effort =
        if options.quick || device.is_emulator() { Effort::LEAST } else { Effort::FULL };
    effort.samples = options.samples.unwrap_or(effort.samples);
    let start = || Libtorch::start(context, options.threads, options.compiled);
    let libtorch = options.libtorch.then(start).transpose()?;
    let stream = Peak::new(device, if device.is_emulator() { 1 << 10 } else { 64 << 20 }, 1)?;
    let race = Race { context, options, effort, stream, libtorch };

    let Options { cold, quick, threads, .. } = *options;

    let mut results = Results {
        format: FORMAT,
        version: VERSION.into(),
        commit: env!("ENGINE_COMMIT").into(),
        device: device.label(),
        hardware: device.description(),
        threads,
        seed: 0,
        meaningful: !device.is_emulator(),
        software: Software {
            rustc: env!("ENGINE_RUSTC").into(),
            nvcc: ptx::build().map(|build| version_text(build.cuda)),
            driver: device.gpu().map(|gpu| version_text(gpu.info().driver)),
            libtorch: race.libtorch.as_ref().map(|libtorch| libtorch.version.clone()),
        },
        settings: Settings {
            filter: options.filter.clone(),
            precision: context.precision.name().into(),
            cold,
            quick,
            samples: effort.samples,
            shapes: options.shapes.clone(),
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
    cases.retain(|case| !results.has(&case.0));
    let mut bar = Bar::new("Timing", cases.len());
    for Case(name, build) in &cases {
        race.run(name, build(&bench)?, &mut results)?;
        if let Some(path) = &options.resume {
            let fix = "Give --resume another file.";
            write_atomically(path, to_json(&results)?.as_bytes(), fix)?;
        }
        bar.advance(1);
    }
    bar.finish();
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
        let (values, rounds) = match device.gpu() {
            _ if device.is_emulator() => (1, 2),
            Some(gpu) => (gpu.info().multiprocessors * 2048 * 16 * 4, 2048),
            None => (self.options.threads * 192 * 64, 2048),
        };
        let arithmetic = Peak::new(device, values, rounds)?;
        let empty = Advance(Fixture::new(device).batch(1, 1, 1, 1)?);
        let ops: [&dyn Op; 3] = [&arithmetic, &self.stream, &empty];
        let mut timers = Vec::<Timer<'_>>::new();
        for op in ops {
            let variant = context.choose(op)?;
            timers.push(Box::new(move |times| {
                device.time(|| (0..times).try_for_each(|_| context.run_variant(op, variant)))
            }));
        }
        let timings = self.effort.race(&mut timers)?;
        Ok(Peaks {
            gflops: arithmetic.cost().flops as f64 / timings[0].seconds / 1e9,
            gbs: self.stream.cost().bytes as f64 / timings[1].seconds / 1e9,
            launch_seconds: timings[2].seconds,
        })
    }

    /// Holds a rung to our result, and finds its best number of threads.
    fn admit(
        &self,
        rung: &Rung<'_>,
        ours: &[f64],
    ) -> Result<std::result::Result<RungDetail, String>> {
        let gap = gap(&rung.result()?, ours);
        if gap.is_nan() || gap > MOST_GAP {
            return Ok(Err(format!("its result differs from ours by {gap:.1e}")));
        }
        let most = if self.context.device.gpu().is_some() { 1 } else { self.options.threads };
        let mut counts: Vec<_> =
            (0..).map(|power| 1 << power).take_while(|&count| count < most).chain([most]).collect();
        if most > 1 {
            let timer = |&count: &usize| -> Timer<'_> {
                Box::new(move |times| rung.time(times, count, false))
            };
            let brief = Effort { samples: 3, ..self.effort };
            let timings = brief.race(&mut counts.iter().map(timer).collect::<Vec<_>>())?;
            let best = (0..counts.len())
                .min_by(|&a, &b| timings[a].seconds.total_cmp(&timings[b].seconds));
            counts.swap(0, best.unwrap_or(0));
        }
        let gap = (!ours.is_empty()).then_some(gap);
        Ok(Ok(RungDetail { spread: 0.0, samples: 0, threads: counts[0], gap }))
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
        for rung in rungs.unwrap_or_default() {
            match self.admit(&rung, &subject.result).unwrap_or_else(|error| Err(error.to_string()))
            {
                Ok(detail) => admitted.push((rung, detail)),
                Err(reason) => refuse(format!("libtorch {}", rung.name), reason),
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
        let capturable =
            |work: &Work| work.kind.starts_with("step/") || work.kind.starts_with("select/");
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
            timers.push(Box::new(move |times| {
                if cold {
                    context.run(&self.stream)?;
                }
                let work = || (0..times).try_for_each(|_| (contender.run)());
                if whole { context.device.wall_time(work) } else { context.device.time(work) }
            }));
        }
        for (rung, detail) in &rungs {
            timers.push(Box::new(move |times| rung.time(times, detail.threads, cold)));
        }
        // A cold sample is a single run, since a second would find the caches warm.
        let single = Effort { warm_up_seconds: 0.0, sample_seconds: 0.0, ..self.effort };
        let mut timings = if cold { single } else { self.effort }.race(&mut timers)?;
        timings.iter_mut().for_each(|timing| timing.seconds /= subject.steps as f64);
        drop(timers);

        let mut libtorch = BTreeMap::new();
        let mut details = BTreeMap::new();
        for ((rung, detail), Timing { seconds, spread, samples }) in
            rungs.into_iter().zip(timings.split_off(subject.contenders.len()))
        {
            libtorch.insert(rung.name.clone(), seconds);
            details.insert(rung.name, RungDetail { spread, samples, ..detail });
        }
        let fastest = libtorch.values().copied().reduce(f64::min).filter(|_| !lacks_graph);
        let shape = subject.shape();
        let Cost { flops, bytes, .. } = subject.cost;
        let clock = if whole || context.device.gpu().is_none() { "wall" } else { "events" };
        for (contender, timing) in subject.contenders.into_iter().zip(timings) {
            let [gflops, gbs] = [flops, bytes].map(|count| count as f64 / timing.seconds / 1e9);
            let fair = contender
                .precision
                .is_none_or(|own| [Precision::F32, context.precision].contains(&own));
            results.cases.push(Measured {
                name: name.into(),
                variant: contender.variant,
                shape: shape.clone(),
                clock: clock.into(),
                timing,
                flops: flops as u64,
                bytes: bytes as u64,
                gflops,
                gbs,
                peak_share: gflops / results.peak.gflops,
                bandwidth_share: gbs / results.peak.gbs,
                libtorch: libtorch.clone(),
                rungs: details.clone(),
                ratio: fastest.filter(|_| fair).map(|seconds| seconds / timing.seconds),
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
