//! The program as any solver takes it, and as an MPS file.

use std::io::{self, Write};

use super::basis::Features;
use super::savings::Savings;

/// A linear program in general form: minimise `cost . x`, such that each constraint's terms add up
/// to at least its floor.
pub trait General {
    fn floors(&self) -> Vec<f64>;

    /// Yields the variables one at a time, so that a large program is never held whole.
    fn variables(&self) -> impl Iterator<Item = Variable>;
}

pub struct Variable {
    name: String,
    cost: f64,
    /// A variable that is not free is at least 0.
    free: bool,
    /// Each term is a constraint's index and a coefficient. The indices rise.
    terms: Vec<(usize, f64)>,
}

/// Yields the gates' weights. `terms` takes a row, a gate and the value of the weight's feature.
fn weights(
    features: &Features,
    terms: impl Fn(usize, usize, f64) -> [(usize, f64); 2],
) -> impl Iterator<Item = Variable> {
    let gates = features.gates.iter().enumerate();
    let places = gates.flat_map(|(k, list)| (0..list.len()).map(move |place| (k, place)));
    places.map(move |(k, place)| {
        let column = features.gates[k][place];
        let terms = (0..features.rows).flat_map(|i| terms(i, k, features.at(i, column))).collect();
        Variable { name: format!("w{}_{place}", k + 1), cost: 0.0, free: true, terms }
    })
}

/// The paper's form, with its errata mended. An example has a constraint for each stage, and then
/// those of beta and kappa for each gate.
pub struct Paper<'a>(pub &'a Features, pub &'a Savings);

impl General for Paper<'_> {
    fn floors(&self) -> Vec<f64> {
        let &Self(features, &Savings { stages, .. }) = self;
        [vec![0.0; stages], vec![1.0; 2 * (stages - 1)]].concat().repeat(features.rows)
    }

    fn variables(&self) -> impl Iterator<Item = Variable> {
        let &Self(features, savings @ &Savings { stages, .. }) = self;
        let risk = move |i, k| i * (3 * stages - 2) + k;
        let hinge = move |i, k| risk(i, stages + 2 * k);
        let examples = savings.rows().enumerate().flat_map(move |(i, pi)| {
            let variable = |name, cost, terms| Variable { name, cost, free: false, terms };
            let risks = |from, value| (from..stages).map(move |k| (risk(i, k), value));
            let mut all = vec![variable(format!("gamma{i}"), 1.0, risks(0, 1.0).collect())];
            for k in 0..stages - 1 {
                let beta = vec![(risk(i, k), -pi[k + 1..].iter().sum::<f64>()), (hinge(i, k), 1.0)];
                all.push(variable(format!("beta{i}_{}", k + 1), 0.0, beta));
                let kappa = risks(k + 1, -pi[k]).chain([(hinge(i, k) + 1, 1.0)]).collect();
                all.push(variable(format!("kappa{i}_{}", k + 1), 0.0, kappa));
            }
            all
        });
        weights(features, move |i, k, x| [(hinge(i, k), x), (hinge(i, k) + 1, -x)]).chain(examples)
    }
}

/// The form that our solver takes: see `chain.rs`. An example has three constraints for each gate.
pub struct Chained<'a>(pub &'a Features, pub &'a Savings);

impl General for Chained<'_> {
    fn floors(&self) -> Vec<f64> {
        let gate = |pi: &[f64], k: usize| [pi[k + 1..].iter().sum(), pi[k], 0.0];
        self.1.rows().flat_map(|pi| (0..pi.len() - 1).flat_map(move |k| gate(pi, k))).collect()
    }

    fn variables(&self) -> impl Iterator<Item = Variable> {
        let gates = self.0.gates.len();
        let floors = self.floors();
        let weights = weights(self.0, move |i, k, x| {
            let at = 3 * (i * gates + k);
            [(at, floors[at] * x), (at + 1, -floors[at + 1] * x)]
        });
        weights.chain((0..self.0.rows * gates).map(move |link| {
            let at = 3 * link;
            let first = link % gates == 0;
            let before = (if first { at } else { at - 2 }..at).map(|row| (row, -1.0));
            let terms = before.chain((at..at + 3).map(|row| (row, 1.0))).collect();
            Variable { name: format!("t{link}"), cost: first.into(), free: true, terms }
        }))
    }
}

/// This holds the variables' costs, their terms, and the floors. A bound is one more constraint.
pub type Sparse = (Vec<f64>, Vec<Vec<(usize, f64)>>, Vec<f64>);

pub fn sparse(program: &impl General) -> Sparse {
    let mut floors = program.floors();
    let columns = program.variables().map(|Variable { cost, free, terms, .. }| {
        let bound = (!free).then_some((floors.len(), 1.0));
        floors.extend(bound.map(|_| 0.0));
        (cost, terms.into_iter().filter(|term| term.1 != 0.0).chain(bound).collect())
    });
    let (costs, columns) = columns.unzip();
    (costs, columns, floors)
}

/// Writes the program in free MPS, with every number exact.
pub fn write_mps(out: &mut dyn Write, name: &str, program: &impl General) -> io::Result<()> {
    let mut out = io::BufWriter::new(out);
    let floors = program.floors();
    writeln!(out, "NAME {name}\nROWS\n N risk")?;
    (0..floors.len()).try_for_each(|row| writeln!(out, " G r{row}"))?;
    writeln!(out, "COLUMNS")?;
    let mut unbounded = Vec::new();
    for Variable { name, cost, free, terms } in program.variables() {
        // A cost of 0 is written too, since it declares a variable that has no other term.
        writeln!(out, " {name} risk {cost}")?;
        let mut terms = terms.iter().filter(|term| term.1 != 0.0);
        terms.try_for_each(|(row, value)| writeln!(out, " {name} r{row} {value:?}"))?;
        unbounded.extend(free.then_some(name));
    }
    writeln!(out, "RHS")?;
    let mut floors = floors.iter().enumerate().filter(|(_, floor)| **floor != 0.0);
    floors.try_for_each(|(row, floor)| writeln!(out, " rhs r{row} {floor:?}"))?;
    writeln!(out, "BOUNDS")?;
    unbounded.iter().try_for_each(|name| writeln!(out, " FR bound {name}"))?;
    writeln!(out, "ENDATA")?;
    out.flush()
}
