//! `cascade-*`: sweeps each method's knob, and reads the budget for a target error off the hull.

use std::path::PathBuf;
use std::time::Instant;

use super::cascade_data::{Data, Task};
use crate::cascade::hull::{Point, budget_for, lower_hull};
use crate::cascade::lp::general::write_mps;
use crate::cascade::{Fitter, Method, Solved, Training};
use crate::error::Result;
use crate::ops::host::Host;
use crate::progress::{Bar, Stages};
use crate::report::cascade::{Figures, Report, Row, Settings, Solve, Stage, Swept};
use crate::report::{self, FORMAT, VERSION};
use crate::runtime::Context;
use crate::store::{check_writable, stream_atomically};

const QUICK_ROWS: usize = 1_000;
const EXPORT_FIX: &str = "Give --export-lp a folder that can be written, on a disk with room.";

pub struct Options {
    pub task: Task,
    pub quick: bool,
    pub methods: Vec<Method>,
    pub grid: Option<usize>,
    pub seed: u64,
    pub threads: usize,
    pub data_dir: Option<PathBuf>,
    pub export: Option<PathBuf>,
    pub most_iterations: usize,
}

impl Options {
    /// The number of values of a method's knob. A myopic cascade costs next to nothing.
    fn count(&self, method: Method) -> usize {
        let alphas = if self.quick {
            4
        } else if self.task == Task::Mnist {
            16
        } else {
            32
        };
        self.grid.unwrap_or(if method == Method::Myopic { 2 * alphas } else { alphas })
    }
}

impl From<Point> for Figures {
    fn from(Point { budget, error }: Point) -> Self {
        Self { budget, error }
    }
}

struct Sweeper<'a> {
    host: &'a Host<'a>,
    options: &'a Options,
    data: &'a Data,
    training: &'a Training<'a>,
    /// The cascades that always stop, and never.
    ends: [Point; 2],
    solves: Vec<Solve>,
}

impl Sweeper<'_> {
    fn sweep(&mut self, method: Method, bar: &mut Bar) -> Result<Row> {
        let Self { host, options, data, training, ends, .. } = *self;
        let (task, mut fitter) = (options.task, Fitter::new(host, training, method, options.seed)?);
        fitter.most_iterations = options.most_iterations;
        let (mut points, mut cascades) = (ends.to_vec(), Vec::new());
        for (index, knob) in
            method.grid(options.count(method), &task.sensors()).into_iter().enumerate()
        {
            let fit = fitter.fit(knob)?;
            for solved @ Solved { gate, solution, seconds, .. } in &fit.programs {
                let gate = gate.map_or(String::new(), |gate| format!("-gate{}", gate + 1));
                let name = format!("{}-{}-{index:02}{gate}", task.name(), method.name());
                if let Some(folder) = &options.export {
                    let (path, program) =
                        (folder.join(format!("{name}.mps")), fitter.program(solved));
                    stream_atomically(&path, EXPORT_FIX, |out| write_mps(out, &name, &program))?;
                }
                self.solves.push(Solve {
                    name,
                    method: method.name().into(),
                    alpha: knob,
                    status: solution.status,
                    iterations: solution.iterations,
                    gap: Some(solution.gap).filter(|gap| gap.is_finite()),
                    objective: solution.optimum.as_ref().map(|optimum| optimum.objective),
                    seconds: *seconds,
                });
            }
            if let Some(cascade) = &fit.cascade {
                let point @ Point { budget, error } = Point::measure(host, cascade, &data.test);
                cascades.push(Swept { knob, budget, error });
                points.push(point);
            }
            bar.advance();
        }
        let hull = lower_hull(points);
        Ok(Row {
            method: method.name().into(),
            target_error: task.target_error(),
            // The two ends alone are no method's work.
            budget: budget_for(&hull, task.target_error()).filter(|_| !cascades.is_empty()),
            published: task.published(method).filter(|_| data.canonical),
            knob: method.knob().into(),
            cascades,
            hull: hull.into_iter().map(Figures::from).collect(),
        })
    }
}

pub fn run(context: &Context, options: &Options) -> Result<Report> {
    let (started, mut timed) = (Instant::now(), Stages::default());
    let (task, sensors) = (options.task, options.task.sensors());
    let host = &Host::new(context, options.threads)?;
    let most = if options.quick { QUICK_ROWS } else { usize::MAX };
    let data = &timed
        .run("data", "Loading the rows", 1, |_| task.load(options.data_dir.as_deref(), most))?;
    if let Some(folder) = &options.export {
        check_writable(&folder.join(format!("{}.mps", task.name())), EXPORT_FIX)?;
    }
    let training = &timed.run("classifiers", "Training the classifiers", sensors.len(), |bar| {
        Training::new(host, &data.train, &sensors, bar)
    })?;
    let fixed = Vec::from_iter(
        (0..sensors.len()).map(|k| Point::measure(host, &training.fixed(k), &data.test)),
    );
    let stages = Vec::from_iter(sensors.iter().enumerate().map(|(k, sensor)| Stage {
        features: sensor.columns.len(),
        cost: sensor.cost,
        budget: fixed[k].budget,
        train_error: training.error(k),
        test_error: fixed[k].error,
        steps: training.convergence[k].steps,
        converged: training.convergence[k].converged,
    }));

    let ends = [fixed[0], fixed[fixed.len() - 1]];
    let mut sweeper = Sweeper { host, options, data, training, ends, solves: Vec::new() };
    let sweep = |&method: &Method| {
        let title = format!("Sweeping {}", method.name());
        timed.run(method.name(), &title, options.count(method), |bar| sweeper.sweep(method, bar))
    };
    let results = options.methods.iter().map(sweep).collect::<Result<_>>()?;
    timed.seconds.push(("total", started.elapsed().as_secs_f64()));
    Ok(Report {
        format: FORMAT,
        version: VERSION.into(),
        experiment: task.name().into(),
        device: context.device.label(),
        hardware: context.device.description(),
        threads: options.threads,
        seed: options.seed,
        settings: Settings {
            quick: options.quick,
            methods: options.methods.iter().map(|method| method.name().into()).collect(),
            alpha_values: options.count(Method::Lp),
            share_values: options.count(Method::Myopic),
            train_rows: data.train.rows(),
            test_rows: data.test.rows(),
            data_dir: options.data_dir.as_ref().map(|dir| dir.display().to_string()),
            data_sha256: data.fingerprint.clone(),
        },
        variants: context.variants_used(),
        seconds: timed.totals(),
        command: None,
        notes: notes(options, data, &stages, &sweeper.solves),
        stages,
        results,
        solves: sweeper.solves,
        profile: report::profile_of(context),
    })
}

fn notes(options: &Options, data: &Data, stages: &[Stage], solves: &[Solve]) -> Vec<String> {
    let mut notes = Vec::new();
    for (number, stage) in (1..).zip(stages).filter(|(_, stage)| !stage.converged) {
        notes.push(format!(
            "stage {number}'s classifier had not converged after {} steps.",
            stage.steps
        ));
    }
    for Solve { name, iterations, .. } in solves.iter().filter(|solve| solve.objective.is_none()) {
        notes.push(format!("{name} did not converge in {iterations} iterations, and is left out."));
    }
    if options.task == Task::Pima {
        notes.push("as in the paper, the rows that train are also those that test.".into());
    }
    if !data.canonical {
        notes.push("these are not the paper's rows, so its figures are not shown.".into());
    } else if options.quick {
        notes.push("this is a quick run, so the figures do not compare with the paper's.".into());
    }
    notes
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cascade::lp::Status;
    use crate::device::Device;

    #[test]
    fn a_solve_that_does_not_converge_is_reported_and_never_used() {
        let options = Options {
            task: Task::Landsat,
            quick: true,
            methods: vec![Method::LpShifted],
            grid: Some(2),
            seed: 0,
            threads: 1,
            data_dir: None,
            export: None,
            most_iterations: 2,
        };
        let report = run(&Context::new(Device::cpu(1).unwrap(), &[]).unwrap(), &options).unwrap();
        assert_eq!(report.solves.len(), 2);
        for solve in &report.solves {
            assert_eq!((solve.status, solve.objective), (Status::IterationLimit, None));
            assert!(report.text().contains(&format!("{} did not converge", solve.name)));
        }
        assert!(report.results[0].cascades.is_empty() && report.results[0].budget.is_none());
    }
}
