//! The program as any solver takes it, and as an MPS file.

use std::io::{self, Write};

use super::{Features, Savings};

/// Minimise `cost . x`, such that each constraint's terms add up to at least its floor.
pub trait General {
    fn floors(&self) -> Vec<f64>;

    /// Each variable in turn.
    fn visit(&self, visit: &mut dyn FnMut(Variable<'_>));
}

pub struct Variable<'a> {
    pub name: std::fmt::Arguments<'a>,
    pub cost: f64,
    /// Otherwise it is at least 0.
    pub free: bool,
    /// Each with its constraint, rising.
    pub terms: &'a [(usize, f64)],
}

/// The paper's form, with its errata mended. An example has a constraint for each stage, and then
/// those of beta and kappa for each gate.
pub struct Paper<'a>(pub &'a Features, pub &'a Savings);

impl General for Paper<'_> {
    fn floors(&self) -> Vec<f64> {
        let stages = self.1.stages;
        [vec![0.0; stages], vec![1.0; 2 * (stages - 1)]].concat().repeat(self.0.rows)
    }

    fn visit(&self, visit: &mut dyn FnMut(Variable<'_>)) {
        let (Self(features, savings), stages) = (self, self.1.stages);
        let each = 3 * stages - 2;
        for (k, list) in features.gates.iter().enumerate() {
            for (place, &column) in list.iter().enumerate() {
                let terms = Vec::from_iter((0..features.rows).flat_map(|i| {
                    let (at, value) = (i * each + stages + 2 * k, features.at(i, column));
                    [(at, value), (at + 1, -value)]
                }));
                let name = format_args!("w{}_{place}", k + 1);
                visit(Variable { name, cost: 0.0, free: true, terms: &terms });
            }
        }
        for (i, pi) in savings.rows().enumerate() {
            let mut own = |name: std::fmt::Arguments<'_>, cost, terms: &[(usize, f64)]| {
                visit(Variable { name, cost, free: false, terms });
            };
            let risks =
                |from: usize, value: f64| (from..stages).map(move |k| (i * each + k, value));
            own(format_args!("gamma{i}"), 1.0, &Vec::from_iter(risks(0, 1.0)));
            for k in 0..stages - 1 {
                let (hinge, later) = (i * each + stages + 2 * k, pi[k + 1..].iter().sum::<f64>());
                own(
                    format_args!("beta{i}_{}", k + 1),
                    0.0,
                    &[(i * each + k, -later), (hinge, 1.0)],
                );
                let terms = Vec::from_iter(risks(k + 1, -pi[k]).chain([(hinge + 1, 1.0)]));
                own(format_args!("kappa{i}_{}", k + 1), 0.0, &terms);
            }
        }
    }
}

/// The form that our solver takes: see `chain.rs`. An example has three constraints for each gate.
pub struct Chained<'a>(pub &'a Features, pub &'a Savings);

impl General for Chained<'_> {
    fn floors(&self) -> Vec<f64> {
        let gate = |pi: &[f64], k: usize| [pi[k + 1..].iter().sum(), pi[k], 0.0];
        self.1.rows().flat_map(|pi| (0..pi.len() - 1).flat_map(move |k| gate(pi, k))).collect()
    }

    fn visit(&self, visit: &mut dyn FnMut(Variable<'_>)) {
        let (features, gates, floors) = (self.0, self.0.gates.len(), self.floors());
        for (k, list) in features.gates.iter().enumerate() {
            for (place, &column) in list.iter().enumerate() {
                let terms = Vec::from_iter((0..features.rows).flat_map(|i| {
                    let (at, value) = (3 * (i * gates + k), features.at(i, column));
                    [(at, floors[at] * value), (at + 1, -floors[at + 1] * value)]
                }));
                let name = format_args!("w{}_{place}", k + 1);
                visit(Variable { name, cost: 0.0, free: true, terms: &terms });
            }
        }
        for link in 0..features.rows * gates {
            let (at, first) = (3 * link, link % gates == 0);
            let before = (if first { at } else { at - 2 }..at).map(|row| (row, -1.0));
            let terms = Vec::from_iter(before.chain((at..at + 3).map(|row| (row, 1.0))));
            visit(Variable {
                name: format_args!("t{link}"),
                cost: first.into(),
                free: true,
                terms: &terms,
            });
        }
    }
}

/// The cost of each variable, its terms, and the floors, where a bound is one more constraint.
pub type Sparse = (Vec<f64>, Vec<Vec<(usize, f64)>>, Vec<f64>);

pub fn sparse(program: &dyn General) -> Sparse {
    let (mut costs, mut columns, mut floors) = (Vec::new(), Vec::new(), program.floors());
    program.visit(&mut |Variable { cost, free, terms, .. }| {
        let bound = (!free).then_some((floors.len(), 1.0));
        floors.extend(bound.map(|_| 0.0));
        costs.push(cost);
        columns.push(terms.iter().copied().filter(|term| term.1 != 0.0).chain(bound).collect());
    });
    (costs, columns, floors)
}

/// In free MPS, with every number exact.
pub fn write_mps(out: &mut dyn Write, name: &str, program: &dyn General) -> io::Result<()> {
    let (mut out, floors, mut free) = (io::BufWriter::new(out), program.floors(), Vec::new());
    writeln!(out, "NAME {name}\nROWS\n N risk")?;
    (0..floors.len()).try_for_each(|row| writeln!(out, " G r{row}"))?;
    let mut written = writeln!(out, "COLUMNS");
    program.visit(&mut |variable| {
        if written.is_err() {
            return;
        }
        let name = variable.name.to_string();
        let mut terms = variable.terms.iter().filter(|term| term.1 != 0.0);
        // A cost of 0 is written too, since it declares a variable that has no other term.
        written = writeln!(out, " {name} risk {}", variable.cost).and_then(|()| {
            terms.try_for_each(|(row, value)| writeln!(out, " {name} r{row} {value:?}"))
        });
        free.extend(variable.free.then_some(name));
    });
    written?;
    writeln!(out, "RHS")?;
    let mut floors = floors.iter().enumerate().filter(|(_, floor)| **floor != 0.0);
    floors.try_for_each(|(row, floor)| writeln!(out, " rhs r{row} {floor:?}"))?;
    writeln!(out, "BOUNDS")?;
    free.iter().try_for_each(|name| writeln!(out, " FR bound {name}"))?;
    writeln!(out, "ENDATA")?;
    out.flush()
}
