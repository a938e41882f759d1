//! One table from the seeds of a cascade run, or from runs that were made apart.

use itertools::Itertools;

use super::merge::{mean_and_spread, merged_header};
use super::stored::Stored;
use crate::error::{Error, Result};
use crate::report::Report;
use crate::report::cascade::{Cascades, MethodRow, Part, Spread};

/// Fills in a report's results from its parts, of which there is at least one.
pub(super) fn summarise(body: &mut Cascades) {
    let all = || body.parts.iter().flat_map(|part| &part.results);
    let mean = |first: &MethodRow| {
        let budgets =
            all().filter(|row| row.method == first.method).map(|row| row.budget).collect_vec();
        let moments =
            budgets.iter().copied().collect::<Option<Vec<_>>>().map(|all| mean_and_spread(&all));
        let spread = Spread { parts: budgets.len(), budget: moments.map(|moments| moments[1]) };
        MethodRow {
            budget: moments.map(|moments| moments[0]),
            spread: (body.parts.len() > 1).then_some(spread),
            ..first.clone()
        }
    };
    body.results = all().unique_by(|row| &row.method).map(mean).collect();
    body.settings.methods = body.results.iter().map(|row| row.method.clone()).collect();
    if body.parts.len() == 1 {
        body.parts.clear();
    }
}

/// Merges runs of one experiment, of which there is at least one.
pub fn merge(runs: &[Stored]) -> Result<Report<Cascades>> {
    let mut reports: Vec<_> = runs.iter().map(Stored::parse::<Cascades>).try_collect()?;
    let rows = |Cascades { settings, .. }: &Cascades| {
        (settings.data_sha256.clone(), settings.train_rows, settings.test_rows)
    };
    let first = rows(&reports[0].body);
    let mut parts = Vec::<Part>::new();
    let mut solves = Vec::new();
    for (Stored { path, .. }, Report { header, body }) in runs.iter().zip(&mut reports) {
        let refuse = |problem: String| Err(Error::file(path, problem, "Leave one of the two out."));
        if rows(body) != first {
            return refuse("has other rows than an earlier run".into());
        }
        if body.parts.is_empty() {
            body.parts.push(Part { seed: header.seed, results: body.results.clone() });
        }
        for Part { seed, results } in body.parts.drain(..) {
            let Some(known) = parts.iter_mut().find(|known| known.seed == seed) else {
                parts.push(Part { seed, results });
                continue;
            };
            let is_known =
                |row: &&MethodRow| known.results.iter().any(|old| old.method == row.method);
            if let Some(MethodRow { method, .. }) = results.iter().find(is_known) {
                return refuse(format!("has {method} for seed {seed}, and so has an earlier run"));
            }
            known.results.extend(results);
        }
        solves.append(&mut body.solves);
    }
    let header = merged_header(&reports);
    let solves =
        solves.into_iter().unique_by(|solve| (solve.name.clone(), solve.alpha.to_bits())).collect();
    let mut body = Cascades { parts, solves, ..reports.remove(0).body };
    summarise(&mut body);
    Ok(Report { header, body })
}
