//! The cascade's solver on ten and a hundred times the rows, from the rows to the objective.

use super::subject::{Bench, Case, Contender, Subject};
use crate::error::Result;
use crate::lab::lp_case::{WIDTHS, solve};
use crate::methods::cascade::lp::sample::Sample;
use crate::runtime::{Cost, Shapes};

pub(super) const GROWTH: &str = "scaling/lp/";

/// By default they have 4,000, 40,000 and 400,000 rows.
pub(super) fn all(shapes: &Shapes) -> [Case; 3] {
    [4, 40, 400].map(|times| {
        let rows = times * (shapes.rows / 27).clamp(1, 5_000);
        Case::new(format!("{GROWTH}{rows}"), move |bench| subject(bench, rows))
    })
}

/// A solve fails unless its own duals show that it is optimal.
fn subject<'a>(bench: &'a Bench<'a>, rows: usize) -> Result<Subject<'a>> {
    let sample = Sample::new(rows, &WIDTHS, true, 0);
    let mut subject =
        Subject::new(Cost::new(&[rows, WIDTHS[0], WIDTHS[1]], 0, 8 * rows * (WIDTHS[1] + 3)));
    let run = move || solve(bench.context, &sample).map(drop);
    subject.enter(Contender::new("interior-point", run), None);
    Ok(subject)
}
