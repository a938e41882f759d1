//! Reverse-mode differentiation of a graph, by more nodes of the same graph.
//!
//! The chain rule's products are 0 wherever the gradient is. So a branch that `Where` passes over
//! may be infinite or NaN, and spoils nothing.

use super::graph::Operation::*;
use super::graph::{Graph, Id, Node};

/// A node's gradient so far: whole parts, and single elements by their indices.
#[derive(Clone, Default)]
struct Parts {
    whole: Option<Id>,
    elements: Vec<[Id; 2]>,
}

impl Graph {
    /// The gradient of the number `loss` by the outputs. `None` if they do not reach it.
    pub(super) fn gradient(&mut self, loss: Id) -> Option<Id> {
        let mut varies = Vec::new();
        for node in &self.nodes[..=loss] {
            varies.push(match node.operation {
                Outputs => true,
                Less | Equal | Detach | Lookup => false,
                Where => node.operands()[1..].iter().any(|&id| varies[id]),
                Pick => varies[node.fields[0]],
                _ => node.operands().iter().any(|&id| varies[id]),
            });
        }
        let mut parts = vec![Parts::default(); loss + 1];
        parts[loss].whole = Some(self.constant(1.0));
        for id in (0..=loss).rev().filter(|&id| varies[id]) {
            let (node, Parts { whole, elements }) =
                (self.nodes[id], std::mem::take(&mut parts[id]));
            if whole.is_none() && elements.is_empty() {
                continue;
            }
            let whole = whole.unwrap_or_else(|| self.constant(0.0));
            let add =
                |sum, [index, value]: [Id; 2]| self.node(AddAt, node.len, &[sum, index, value]);
            let gradient = elements.into_iter().fold(whole, add);
            match node.operation {
                Outputs => return Some(gradient),
                Pick => parts[node.fields[0]].elements.push([node.fields[1], gradient]),
                _ => {
                    for (at, &operand) in
                        node.operands().iter().enumerate().filter(|(_, id)| varies[**id])
                    {
                        let part = self.part(id, at, gradient);
                        let sum =
                            parts[operand].whole.map_or(part, |sum| self.apply(Add, &[sum, part]));
                        parts[operand].whole = Some(sum);
                    }
                }
            }
        }
        None
    }

    /// What a node with this gradient adds to that of its operand number `at`.
    fn part(&mut self, y: Id, at: usize, gradient: Id) -> Id {
        let Node { operation, len, fields: fields @ [a, b, c] } = self.nodes[y];
        let [zero, half, one] = [0.0, 0.5, 1.0].map(|value| self.constant(value));
        if (operation, at) == (AddAt, 2) {
            return self.pick(gradient, b);
        }
        let mut of = |operation, operands: &[Id]| self.apply(operation, operands);
        let factors = match (operation, at) {
            (Add | AddAt | Sum | Shift | Where, _) | (Sub, 0) => vec![],
            (Sub, _) => vec![of(Sub, &[zero, one])],
            (Mul, _) => vec![fields[1 - at]],
            (Div, 0) => vec![of(Div, &[one, b])],
            (Div, _) => vec![of(Div, &[y, b]), of(Sub, &[zero, one])],
            (Pow, 0) => {
                let lower = of(Sub, &[b, one]);
                vec![b, of(Pow, &[a, lower])]
            }
            (Pow, _) => vec![y, of(Log, &[a])],
            (Exp, 0) => vec![y],
            (Exp, _) => vec![of(Sub, &[zero, one]), y],
            (Log, _) => vec![of(Div, &[one, a])],
            (Sqrt, _) => vec![of(Div, &[half, y])],
            (Sigmoid, _) => vec![y, of(Sub, &[one, y])],
            (Softplus, _) => vec![of(Sigmoid, &[a])],
            // Elements that tie share the gradient, as in PyTorch.
            (Largest, _) => {
                let are_largest = of(Equal, &[a, y]);
                let ties = self.reduce(Sum, are_largest);
                vec![self.apply(Div, &[one, ties]), are_largest]
            }
            _ => unreachable!("no gradient passes through {operation:?}"),
        };
        let part = match (operation, at) {
            (Shift, _) => self.node(Shift, b, &[gradient, len, (c as u32).wrapping_neg() as usize]),
            (Where, 0) => zero,
            (Where, 1) => self.apply(Where, &[a, gradient, zero]),
            (Where, _) => self.apply(Where, &[a, zero, gradient]),
            _ => factors
                .into_iter()
                .fold(gradient, |part, factor| self.apply(Chain, &[part, factor])),
        };
        // A number that stood for a vector takes the sum of that vector's gradient.
        match (self.len(fields[at]), self.len(part)) {
            (1, 1) => {
                let copies = self.constant(len as f64);
                self.apply(Mul, &[part, copies])
            }
            (1, _) => self.reduce(Sum, part),
            _ => part,
        }
    }
}
