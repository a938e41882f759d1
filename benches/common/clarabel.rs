//! The general solver that the tests and `benches/lp.rs` hold ours against.

use clarabel::algebra::CscMatrix;
use clarabel::solver::{DefaultSettings, DefaultSolver, IPSolver, NonnegativeConeT, SolverStatus};

/// Each variable's cost, its terms by rising constraint, and each constraint's floor.
pub type Program = (Vec<f64>, Vec<Vec<(usize, f64)>>, Vec<f64>);

/// The least cost. On a degenerate program clarabel may stop just short of the tolerance, which is
/// let pass: every caller compares the objective.
pub fn minimum((costs, columns, floors): &Program, tolerance: f64) -> f64 {
    let mut starts = vec![0];
    let mut rows = Vec::new();
    let mut values = Vec::new();
    for column in columns {
        rows.extend(column.iter().map(|term| term.0));
        values.extend(column.iter().map(|term| -term.1));
        starts.push(rows.len());
    }
    let variables = costs.len();
    let constraints = floors.len();
    let settings = DefaultSettings {
        verbose: false,
        tol_gap_abs: tolerance,
        tol_gap_rel: tolerance,
        tol_feas: tolerance,
        ..DefaultSettings::default()
    };
    let mut solver = DefaultSolver::new(
        &CscMatrix::zeros((variables, variables)),
        costs,
        &CscMatrix::new(constraints, variables, starts, rows, values),
        &Vec::from_iter(floors.iter().map(|floor| -floor)),
        &[NonnegativeConeT(constraints)],
        settings,
    )
    .expect("the sizes agree");
    solver.solve();
    let status = solver.solution.status;
    assert!(matches!(status, SolverStatus::Solved | SolverStatus::AlmostSolved), "{status:?}");
    solver.solution.obj_val
}
