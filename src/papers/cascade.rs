//! `cascade-*`: the four tasks of Wang, Trapeznikov and Saligrama, "An LP for Sequential Learning
//! Under Budgets", AISTATS 2014. The budget for a target error is read off each method's hull.

use clap::ValueEnum;
use serde_json::json;

use super::experiment::{Description, Experiment, Plan, Work};
use super::merge_cascades::{merge, summarise};
use super::options::RunOptions;
use super::stored::Stored;
use crate::datasets::sensors::{self, SensorData};
use crate::error::{Error, Result};
use crate::methods::cascade::lp::MOST_ITERATIONS;
use crate::methods::cascade::{self, Classified, Method, Outcome, Pipeline, Resume, Sensor};
use crate::note::Note;
use crate::ops::host::Host;
use crate::policy::{About, Policy};
use crate::progress::Progress;
use crate::report::cascade::{Cascades, CascadesSettings, MethodRow, Part, Saved, Stage, Swept};
use crate::report::hull::{Point, budget_for, lower_hull};
use crate::report::{Files, Header, Results};
use crate::runtime::Context;
use crate::tables::Described;
use crate::train::Checkpoints;

const QUICK_ROWS: usize = 1_000;

pub struct CascadeExperiment {
    name: &'static str,
    help: &'static str,
    data: &'static SensorData,
    alpha_values: usize,
    target_error: f64,
    /// The budgets at which the paper's `myopic`, `alternating` and `lp` reach that error.
    published: [f64; 3],
}

pub const MNIST: CascadeExperiment = CascadeExperiment {
    name: "cascade-mnist",
    help: "Sensor cascades on MNIST at four resolutions",
    data: &sensors::MNIST,
    alpha_values: 16,
    target_error: 0.11,
    published: [0.81, 0.51, 0.33],
};

pub const LANDSAT: CascadeExperiment = CascadeExperiment {
    name: "cascade-landsat",
    help: "Sensor cascades on the four bands of Landsat images",
    data: &sensors::LANDSAT,
    alpha_values: 32,
    target_error: 0.19,
    published: [0.71, 0.42, 0.44],
};

pub const LETTER: CascadeExperiment = CascadeExperiment {
    name: "cascade-letter",
    help: "Sensor cascades on three groups of features of printed letters",
    data: &sensors::LETTER,
    alpha_values: 32,
    target_error: 0.40,
    published: [0.73, 0.51, 0.51],
};

pub const PIMA: CascadeExperiment = CascadeExperiment {
    name: "cascade-pima",
    help: "Sensor cascades on the Pima diabetes tests; needs pima.csv in --data-dir",
    data: &sensors::PIMA,
    alpha_values: 32,
    target_error: 0.22,
    published: [0.73, 0.48, 0.51],
};

impl Experiment for CascadeExperiment {
    fn describe(&self) -> Description {
        let flags = vec!["methods", "grid", "data-dir", "export-lp", "profile"];
        let methods = Method::chosen(&[]).into_iter().map(Method::name).collect();
        Description { name: self.name, help: self.help, flags, methods }
    }

    fn plan(&'static self, options: &RunOptions, threads: usize) -> Result<Option<Plan>> {
        if options.export_lp.is_some() && !methods(options).iter().any(|method| method.is_program())
        {
            let fix = "Add lp, lp-shifted, lp-confidence or lp-stagewise to --methods.";
            return Err(Error::Usage(format!("--export-lp would have no program to write. {fix}")));
        } else if self.data.needs_folder() && options.data_dir.is_none() {
            return Err(Error::Usage(format!(
                "{} needs --data-dir: its rows are medical records, and are not built in. Save the \
                 Pima Indians diabetes table, with a header, as pima.csv in a folder, and name the folder.",
                self.name
            )));
        }
        let data_dir = options.data_dir.clone().filter(|_| !self.data.needs_folder());
        let (folder, options) =
            (RunOptions { data_dir, ..options.clone() }.folder_name(self.name), options.clone());
        let work = Work::OnDevice(Box::new(move |context| {
            self.run(context, &options, threads, MOST_ITERATIONS)
        }));
        Ok(Some(Plan { folder, input: None, work }))
    }

    fn merge(&self, runs: &[Stored]) -> Result<Results> {
        Ok(merge(runs)?.into())
    }
}

fn methods(options: &RunOptions) -> Vec<Method> {
    let asked = options.methods.iter().flat_map(|name| Method::from_str(name, false));
    Method::chosen(&Vec::from_iter(asked))
}

impl CascadeExperiment {
    fn run(
        &self,
        context: &Context,
        options: &RunOptions,
        threads: usize,
        most_iterations: usize,
    ) -> Result<Results> {
        let (&RunOptions { quick, grid, .. }, methods, seeds) =
            (options, &methods(options), &options.seeds());
        // Only MNIST runs for long. A program that is not solved again could not be exported.
        let resumes = self.name == MNIST.name && options.export_lp.is_none();
        let checkpoints =
            resumes.then(|| Checkpoints::open(context, &options.folder_name(self.name)));
        let checkpoints = checkpoints.as_ref();
        let progress = &Progress::start();
        let bar = progress.stage("data", "Loading the rows", 1);
        let most_rows = if quick { QUICK_ROWS } else { usize::MAX };
        let data = self.data.load(options.data_dir.as_deref(), most_rows)?;
        bar.finish();
        let sensors = Vec::from_iter((1..).zip((self.data.sensors)()).map(|(number, columns)| {
            Sensor { name: format!("sensor {number}"), ..Sensor::of_unit_cost(columns) }
        }));
        let alphas = if quick { 4 } else { self.alpha_values };
        let pipeline = Pipeline {
            name: self.name,
            methods,
            alpha_values: grid.unwrap_or(alphas),
            // A myopic cascade costs next to nothing.
            share_values: grid.unwrap_or(2 * alphas),
            seeds,
            resume: Resume(checkpoints.map(|all| (all, &data.fingerprint[..]))),
            most_iterations,
            export: options.export_lp.clone(),
        };
        let host = &Host::new(context, threads)?;
        let outcome = pipeline.run(host, progress, &sensors, &data.train, &data.test)?;

        let fixed = |stage: usize| outcome.cascades[stage].held_out;
        let stage = |(k, sensor): (usize, &Sensor)| Stage {
            features: sensor.columns.len(),
            cost: sensor.cost,
            budget: fixed(k).budget,
            train_error: outcome.training.error(k),
            test_error: fixed(k).error,
            steps: outcome.training.convergence[k].steps,
            converged: outcome.training.convergence[k].converged,
        };
        let mut files = Files::new();
        let trained_on = &Classified::new(host, &outcome.training, &data.train)?;
        let mut row = |method: Method, seed: u64| -> Result<MethodRow> {
            let of_method = outcome.cascades.iter().filter(|swept| swept.method == Some(method));
            let sweep = of_method.filter(|swept| swept.seed.is_none_or(|other| other == seed));
            let saved = self.cheapest(host, trained_on, sweep.clone()).map(|swept| {
                let is_seeded = swept.seed.is_some() && seeds.len() > 1;
                let prefix = if is_seeded { format!("seed{seed}-") } else { String::new() };
                let file =
                    format!("policies/{prefix}{}-{}.safetensors", method.name(), self.target_error);
                if files.iter().all(|known| known.0 != file) {
                    let policy = self.policy(&outcome, swept, &data.names)?;
                    files.push((file.clone(), policy.to_bytes()?));
                }
                let Point { budget, error } = swept.held_out;
                Result::Ok(Saved { file, knob: swept.knob.unwrap_or_default(), budget, error })
            });
            let ends = [0, sensors.len() - 1].map(fixed);
            let points = ends.into_iter().chain(sweep.clone().map(|swept| swept.held_out));
            let hull = lower_hull(points.collect());
            let cascades = sweep.clone().filter_map(|swept| {
                let Point { budget, error } = swept.held_out;
                Some(Swept { knob: swept.knob?, budget, error })
            });
            let listed = [Method::Myopic, Method::Alternating, Method::Lp];
            let place = listed.iter().position(|&other| other == method && data.canonical);
            Ok(MethodRow {
                method: method.name().into(),
                target_error: self.target_error,
                // The two ends alone are no method's work.
                budget: sweep.clone().next().and(budget_for(&hull, self.target_error)),
                published: place.map(|place| self.published[place]),
                knob: method.knob().into(),
                cascades: cascades.collect(),
                hull,
                policy: saved.transpose()?,
                spread: None,
            })
        };
        let part = |&seed: &u64| {
            let results = methods.iter().map(|&method| row(method, seed)).collect::<Result<_>>()?;
            Ok(Part { seed, results })
        };
        let parts = seeds.iter().map(part).collect::<Result<_>>()?;
        let mut results = Cascades {
            settings: CascadesSettings {
                quick,
                methods: methods.iter().map(|method| method.name().into()).collect(),
                alpha_values: pipeline.alpha_values,
                share_values: pipeline.share_values,
                train_rows: data.train.rows(),
                test_rows: data.test.rows(),
                data_dir: options.data_dir.as_ref().map(|dir| dir.display().to_string()),
                data_sha256: data.fingerprint.clone(),
            },
            stages: sensors.iter().enumerate().map(stage).collect(),
            results: Vec::new(),
            solves: outcome.solves,
            parts,
        };
        summarise(&mut results);
        let mut notes = outcome.notes;
        if seeds.len() > 1 {
            notes.push(
                "the split is the paper's, so a seed draws only the starts of alternating.".into(),
            );
        }
        if self.data.tests_on_training_rows() {
            notes.push("as in the paper, the rows that train are also those that test.".into());
        }
        if !data.canonical {
            notes.push("these are not the paper's rows, so its figures are not shown.".into());
        } else if quick {
            notes.push(
                "this is a quick run, so the figures do not compare with the paper's.".into(),
            );
        }
        let header =
            Header::on_host(self.name, threads, seeds[0], progress).on_device(context, progress);
        let notes = notes.into_iter().map(Note::of_run).collect();
        let mut results = Results::new(Header { notes, ..header }, results, files);
        results.checkpoints = checkpoints.and_then(Checkpoints::path);
        Ok(results)
    }

    /// The cheapest that reaches the target on the training rows, or else the one that errs least there.
    fn cheapest<'a>(
        &self,
        host: &Host<'_>,
        rows: &Classified<'_>,
        all: impl Iterator<Item = &'a cascade::Swept>,
    ) -> Option<&'a cascade::Swept> {
        let measured = all.map(|swept| (rows.measure(host, &swept.gates), swept));
        let excess = |at: &Point| at.error.max(self.target_error);
        let best = measured.min_by(|(a, _), (b, _)| {
            excess(a).total_cmp(&excess(b)).then(a.budget.total_cmp(&b.budget))
        });
        best.map(|best| best.1)
    }

    fn policy(
        &self,
        outcome: &Outcome<'_>,
        swept: &cascade::Swept,
        names: &Described,
    ) -> Result<Policy> {
        let about = About {
            method: swept.method.map_or("fixed", Method::name).into(),
            source: self.name.into(),
            target: Some(((1.0 - self.target_error) * 1e4).round() / 1e4),
            settings: json!({"seed": swept.seed, "knob": swept.knob}),
            ..About::default()
        };
        let [columns, classes] = [names.columns.clone(), names.classes.clone()];
        Policy { columns, classes, about, ..outcome.training.policy(&swept.gates)? }.validated()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::device::Device;

    #[test]
    fn a_solve_that_does_not_converge_is_reported_and_never_used() {
        let options = RunOptions {
            quick: true,
            methods: vec!["lp-shifted".into()],
            grid: Some(2),
            ..RunOptions::default()
        };
        let context = Context::new(Device::cpu(1).unwrap(), &[]).unwrap();
        let report = LANDSAT.run(&context, &options, 1, 2).unwrap();
        let Cascades { solves, results, .. } =
            serde_json::from_str(&report.json().unwrap()).unwrap();
        assert_eq!(solves.len(), 2);
        for solve in solves {
            assert_eq!((&solve.status[..], solve.objective), ("iteration-limit", None));
            assert!(report.text().contains(&format!("{} did not converge", solve.name)));
        }
        assert!(results[0].cascades.is_empty() && results[0].budget.is_none());
    }
}
