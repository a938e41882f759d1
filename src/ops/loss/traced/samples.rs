//! Programs for the checks and the benchmarks.

use super::graph::Graph;
use super::graph::Operation::*;
use super::program::Program;

impl Program {
    pub fn cross_entropy(classes: usize) -> Self {
        let mut g = Graph::default();
        let [z, answer] = [g.input(Outputs, classes), g.input(Answer, 1)];
        let logarithms = g.log_softmax(z);
        let of_answer = g.pick(logarithms, answer);
        let loss = g.negative(of_answer);
        Self::new(g, loss, [classes, 0, 0]).expect("the loss is small, and has a gradient")
    }

    /// A smooth loss that has every operation, and a branch that is NaN where it is passed over. It
    /// reads a target for each head, and two knobs.
    pub fn of_every_operation(heads: usize) -> Self {
        let mut g = Graph::default();
        let [z, answer, targets, knobs] =
            [(Outputs, heads), (Answer, 1), (Targets, heads), (Knobs, 2)]
                .map(|(input, len)| g.input(input, len));
        let [zero, one] = [0.0, 1.0].map(|value| g.constant(value));
        let table = Vec::from_iter((0..heads * heads).map(|at| (at % 7) as f32 / 4.0));
        let costs = g.lookup(&table, heads, answer);
        let soft = g.apply(Softplus, &[z]);
        let weighted = g.apply(Mul, &[soft, costs]);
        let [power, base] = [0, 1].map(|at| g.slice(knobs, at, 1));
        let gate = g.apply(Sigmoid, &[z]);
        let focus = g.apply(Pow, &[gate, power]);
        let growth = g.apply(Pow, &[base, gate]);
        let ratio = g.apply(Div, &[focus, growth]);
        let ratio = g.apply(Exp, &[ratio, gate]);
        let root = g.apply(Sqrt, &[targets]);
        let spoilt = g.apply(Mul, &[root, z]);
        let is_positive = g.apply(Less, &[zero, targets]);
        let branch = g.apply(Where, &[is_positive, spoilt, ratio]);
        let [front, back] = [0, heads / 2].map(|start| g.slice(gate, start, heads - heads / 2));
        let neighbours = g.apply(Mul, &[front, back]);
        let is_first = g.apply(Equal, &[answer, zero]);
        let scale = g.apply(Add, &[is_first, one]);
        let top = g.reduce(Largest, z);
        let logarithms = g.log_softmax(z);
        let [first, of_answer] = [g.pick(gate, zero), g.pick(logarithms, answer)];
        let stacked = g.stack(&[first, of_answer]);
        let stacked = g.apply(Mul, &[stacked, knobs]);
        let terms = [weighted, branch, neighbours, g.apply(Mul, &[top, scale]), stacked];
        let loss = terms.into_iter().fold(zero, |sum, term| {
            let term = g.reduce(Sum, term);
            g.apply(Add, &[sum, term])
        });
        Self::new(g, loss, [heads, heads, 2]).expect("the loss is small, and has a gradient")
    }
}
