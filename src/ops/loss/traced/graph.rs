//! A loss of one row, as a graph of operations on numbers and vectors. A number stands for every
//! element of a vector. `kernels/args/traced_loss.cuh` says what each operation does.

use std::collections::HashMap;

use itertools::Itertools;

use crate::ops::abi::traced_loss as abi;
use crate::ops::loss::table::{sigmoid, softplus};

/// A node's number. Its operands have lower ones.
pub type Id = usize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(usize)]
pub enum Operation {
    Constant = abi::CONSTANT,
    Outputs = abi::OUTPUTS,
    Answer = abi::ANSWER,
    Targets = abi::TARGETS,
    Knobs = abi::KNOBS,
    Lookup = abi::LOOKUP,
    Add = abi::ADD,
    Sub = abi::SUB,
    Mul = abi::MUL,
    Div = abi::DIV,
    Pow = abi::POW,
    Less = abi::LESS,
    Equal = abi::EQUAL,
    Exp = abi::EXP,
    Log = abi::LOG,
    Sqrt = abi::SQRT,
    Sigmoid = abi::SIGMOID,
    Softplus = abi::SOFTPLUS,
    Chain = abi::CHAIN,
    Where = abi::WHERE,
    Sum = abi::SUM,
    Largest = abi::LARGEST,
    Pick = abi::PICK,
    AddAt = abi::ADD_AT,
    Shift = abi::SHIFT,
    /// Its operand, with no gradient. It takes no instruction.
    Detach,
}
use Operation::*;

impl Operation {
    pub(super) fn operands(self) -> usize {
        match self {
            Constant | Outputs | Answer | Targets | Knobs => 0,
            Lookup | Log | Sqrt | Sigmoid | Softplus | Sum | Largest | Shift | Detach => 1,
            Add | Sub | Mul | Div | Pow | Less | Equal | Exp | Chain | Pick => 2,
            Where | AddAt => 3,
        }
    }

    /// One element of an elementwise operation.
    pub fn of(self, [a, b, c]: [f64; 3]) -> f64 {
        match self {
            Add => a + b,
            Sub => a - b,
            Chain if a == 0.0 => 0.0,
            Mul | Chain => a * b,
            Div => a / b,
            Pow => a.powf(b),
            Less => (a < b).into(),
            Equal => (a == b).into(),
            Exp => (a - b).exp(),
            Log => a.ln(),
            Sqrt => a.sqrt(),
            Sigmoid => sigmoid(a),
            Softplus => softplus(a),
            Where if a != 0.0 => b,
            Where => c,
            Detach => a,
            _ => unreachable!("{self:?} is not elementwise"),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Node {
    pub operation: Operation,
    pub len: usize,
    /// The operands, and then any whole numbers that the operation takes.
    pub fields: [usize; 3],
}

impl Node {
    pub fn operands(&self) -> &[Id] {
        &self.fields[..self.operation.operands()]
    }
}

/// Equal nodes are one. The methods take operands whose lengths fit together.
#[derive(Default)]
pub struct Graph {
    pub(super) nodes: Vec<Node>,
    known: HashMap<Node, Id>,
    pub(super) constants: Vec<f32>,
    /// The length of the shortest thing that the answer indexes.
    pub(super) classes: Option<usize>,
}

impl Graph {
    pub(super) fn node(&mut self, operation: Operation, len: usize, given: &[usize]) -> Id {
        let node = Node {
            operation,
            len,
            fields: [0, 1, 2].map(|at| given.get(at).copied().unwrap_or(0)),
        };
        *self.known.entry(node).or_insert_with(|| {
            self.nodes.push(node);
            self.nodes.len() - 1
        })
    }

    pub fn len(&self, id: Id) -> usize {
        self.nodes[id].len
    }

    /// The outputs, the answer, the targets or the knobs.
    pub fn input(&mut self, operation: Operation, len: usize) -> Id {
        self.node(operation, len, &[])
    }

    pub fn constant(&mut self, value: f64) -> Id {
        self.node(Constant, 1, &[(value as f32).to_bits() as usize])
    }

    pub fn as_constant(&self, id: Id) -> Option<f64> {
        let Node { operation, fields, .. } = self.nodes[id];
        (operation == Constant).then(|| f32::from_bits(fields[0] as u32).into())
    }

    /// An elementwise operation.
    pub fn apply(&mut self, operation: Operation, operands: &[Id]) -> Id {
        let known =
            [0, 1, 2].map(|at| operands.get(at).map_or(Some(0.0), |&id| self.as_constant(id)));
        match (operation, known) {
            (_, [Some(a), Some(b), Some(c)]) => self.constant(operation.of([a, b, c])),
            (Add | Sub, [_, Some(0.0), _]) | (Mul | Div | Pow | Chain, [_, Some(1.0), _]) => {
                operands[0]
            }
            (Add, [Some(0.0), ..]) | (Mul | Chain, [Some(1.0), ..]) => operands[1],
            (Pow, [_, Some(2.0), _]) => self.apply(Mul, &[operands[0]; 2]),
            _ => self.node(
                operation,
                operands.iter().map(|&id| self.len(id)).fold(1, usize::max),
                operands,
            ),
        }
    }

    pub fn negative(&mut self, id: Id) -> Id {
        let zero = self.constant(0.0);
        match self.nodes[id] {
            Node { operation: Sub, fields: [a, b, _], .. } if a == zero => b,
            Node { operation: Sub, fields: [a, b, _], .. } => self.apply(Sub, &[b, a]),
            _ => self.apply(Sub, &[zero, id]),
        }
    }

    /// The exponential of a difference takes one pass over a vector, and not two.
    pub fn exp(&mut self, id: Id) -> Id {
        let operands = match self.nodes[id] {
            Node { operation: Sub, fields: [a, b, _], .. } => [a, b],
            _ => [id, self.constant(0.0)],
        };
        self.apply(Exp, &operands)
    }

    /// The sum or the largest.
    pub fn reduce(&mut self, operation: Operation, id: Id) -> Id {
        if self.len(id) == 1 { id } else { self.node(operation, 1, &[id, self.len(id)]) }
    }

    fn note_index(&mut self, index: Id, len: usize) {
        if self.nodes[index].operation == Answer {
            self.classes = Some(self.classes.unwrap_or(len).min(len));
        }
    }

    pub fn pick(&mut self, id: Id, index: Id) -> Id {
        self.note_index(index, self.len(id));
        match self.nodes[id] {
            Node { len: 1, .. } => id,
            // One element of a difference is cheaper than all, as is that of a `log_softmax`.
            Node { operation: Sub, fields: [a, b, _], .. } if self.len(b) == 1 => {
                let picked = self.pick(a, index);
                self.apply(Sub, &[picked, b])
            }
            Node { len, .. } => self.node(Pick, 1, &[id, index, len]),
        }
    }

    /// The vector of these numbers, of which there is at least one.
    pub fn stack(&mut self, numbers: &[Id]) -> Id {
        let vector = self.nodes[numbers[0]].fields[0];
        let is_of_vector = |(at, &id): (usize, &Id)| {
            let Node { operation, fields: [of, index, len], .. } = self.nodes[id];
            (operation, of, len) == (Pick, vector, numbers.len())
                && self.as_constant(index) == Some(at as f64)
        };
        if let [only] = numbers {
            return *only;
        } else if numbers.iter().enumerate().all(is_of_vector) {
            return vector;
        }
        let zero = self.constant(0.0);
        numbers.iter().enumerate().fold(zero, |so_far, (at, &number)| {
            let index = self.constant(at as f64);
            self.node(AddAt, numbers.len(), &[so_far, index, number])
        })
    }

    /// The `len` elements from `start`.
    pub fn slice(&mut self, id: Id, start: usize, len: usize) -> Id {
        if len == self.len(id) {
            return id;
        } else if len > 1 {
            return self.node(Shift, len, &[id, self.len(id), start]);
        }
        let index = self.constant(start as f64);
        self.pick(id, index)
    }

    /// Its largest element is taken off first, so that no exponential overflows.
    pub fn log_softmax(&mut self, z: Id) -> Id {
        let top = self.reduce(Largest, z);
        let top = self.apply(Detach, &[top]);
        let shifted = self.apply(Sub, &[z, top]);
        let powers = self.exp(shifted);
        let sum = self.reduce(Sum, powers);
        let logarithm = self.apply(Log, &[sum]);
        self.apply(Sub, &[shifted, logarithm])
    }

    /// One row of a table whose rows have `len` values.
    pub fn lookup(&mut self, table: &[f32], len: usize, index: Id) -> Id {
        let (rows, start) = (table.len() / len, self.constants.len());
        self.note_index(index, rows);
        self.constants.extend(table);
        self.node(Lookup, len, &[index, rows, start])
    }

    /// One number that is `each[k]` on the rows of class `k`. What the classes do alike is done once,
    /// with their constants looked up by the answer.
    pub fn by_class(&mut self, each: &[Id], done: &mut HashMap<Vec<Id>, Id>) -> Id {
        if let Some(&id) = each.iter().all_equal_value().ok().or_else(|| done.get(each)) {
            return id;
        }
        let nodes = each.iter().map(|&id| self.nodes[id]).collect_vec();
        let kind = |node: &Node| {
            let rest = node.fields[node.operands().len()..].to_vec();
            (
                node.operation,
                node.len,
                rest.into_iter().filter(|_| node.operation != Constant).collect_vec(),
            )
        };
        let is_like_first = nodes.iter().map(|node| kind(node) == kind(&nodes[0])).collect_vec();
        let answer = self.input(Answer, 1);
        let merged = if let Some(other) = is_like_first.iter().position(|is_like| !is_like) {
            let mask = is_like_first.iter().map(|&is_like| f32::from(is_like)).collect_vec();
            let sides = [0, other].map(|stand_in| {
                let side = each.iter().zip(&is_like_first);
                let side = side.map(
                    |(&id, &is_like)| if is_like == (stand_in == 0) { id } else { each[stand_in] },
                );
                self.by_class(&side.collect_vec(), done)
            });
            let mask = self.lookup(&mask, 1, answer);
            self.apply(Where, &[mask, sides[0], sides[1]])
        } else if nodes[0].operation == Constant {
            let values = nodes.iter().map(|node| f32::from_bits(node.fields[0] as u32));
            self.lookup(&values.collect_vec(), 1, answer)
        } else {
            let mut fields = nodes[0].fields;
            for (at, field) in fields.iter_mut().enumerate().take(nodes[0].operands().len()) {
                *field =
                    self.by_class(&nodes.iter().map(|node| node.fields[at]).collect_vec(), done);
            }
            self.node(nodes[0].operation, nodes[0].len, &fields)
        };
        done.insert(each.into(), merged);
        merged
    }
}
