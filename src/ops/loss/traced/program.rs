//! A graph and its gradient as instructions, whose values share room once they are dead.

use std::collections::HashMap;

use super::graph::Operation::{self, *};
use super::graph::{Graph, Id, Node};
use crate::ops::abi::traced_loss::{Instruction, Operand, TRACED_ROWS};

const MOST_INSTRUCTIONS: usize = 100_000;
/// Of the values that are alive at once.
const MOST_ELEMENTS: usize = 1 << 16;

/// A node with places for its ids. A place is where a value starts among the room's elements, which is a
/// multiple of four, plus 1 if it has more than one.
#[derive(Clone, Copy)]
pub(super) struct Step {
    pub operation: Operation,
    pub length: u32,
    pub to: u32,
    pub fields: [u32; 3],
}

/// A place as the kernels take it.
pub(super) fn operand(place: u32) -> Operand {
    const ELEMENT_BYTES: u32 = 4 * TRACED_ROWS as u32;
    Operand { start: (place & !3) * ELEMENT_BYTES, step: place % 2 * 4 * ELEMENT_BYTES }
}

impl Step {
    pub fn instruction(&self) -> Instruction {
        let Self { operation, length, to, fields } = *self;
        let (places, numbers) = fields.split_at(operation.operands());
        let [a, b, c] = [0, 1, 2].map(|at| operand(places.get(at).copied().unwrap_or(0)));
        let [first, second] = [0, 1].map(|at| numbers.get(at).copied().unwrap_or(0));
        let [to, end] = [to, to + length.next_multiple_of(4)].map(|place| operand(place).start);
        Instruction { operation: operation as u32, length, to, end, a, b, c, first, second }
    }
}

pub struct Program {
    /// The nodes that the loss and its gradient need.
    pub(super) steps: Vec<Step>,
    pub(super) constants: Vec<f32>,
    /// The places of the loss and its gradient.
    pub(super) results: [u32; 2],
    pub(super) room_floats: usize,
    /// The graph up to the loss, which is last, for the reference.
    pub(super) nodes: Vec<Node>,
    /// How many outputs, targets and knobs it reads.
    pub sizes: [usize; 3],
    /// Every answer must be below this.
    pub classes: usize,
}

impl Program {
    /// `loss` is a number. The error is a clause about the loss.
    pub fn new(mut graph: Graph, loss: Id, sizes: [usize; 3]) -> Result<Self, String> {
        let gradient =
            graph.gradient(loss).ok_or("does not depend on the outputs, so nothing would train")?;
        let nodes = &graph.nodes;
        let source = |mut id: Id| {
            while nodes[id].operation == Detach {
                id = nodes[id].fields[0];
            }
            id
        };
        let results = [loss, gradient].map(source);
        let mut last_use = vec![None; nodes.len()];
        results.iter().for_each(|&id| last_use[id] = Some(nodes.len()));
        for (id, node) in nodes.iter().enumerate().rev() {
            for &operand in node.operands() {
                let (operand, used) = (source(operand), last_use[id].map(|_| id));
                last_use[operand] = last_use[operand].or(used);
            }
        }

        let (mut places, mut steps, mut elements) = (vec![0; nodes.len()], Vec::new(), 0);
        let mut free = HashMap::<usize, Vec<u32>>::new();
        for (id, node) in nodes.iter().enumerate() {
            if last_use[id].is_none() {
                continue;
            }
            let mut fields = node.fields.map(|field| field as u32);
            let mut dead = Vec::new();
            for (field, operand) in
                fields.iter_mut().zip(node.operands().iter().map(|&id| source(id)))
            {
                *field = places[operand];
                dead.extend(
                    last_use[operand]
                        .take_if(|last| *last == id)
                        .map(|_| (nodes[operand].len, *field)),
                );
            }
            // A result may lie over an operand of its own length: each element is read before it is written.
            dead.into_iter().for_each(|(len, place)| free.entry(len).or_default().push(place));
            places[id] = free.entry(node.len).or_default().pop().unwrap_or_else(|| {
                elements += node.len.next_multiple_of(4);
                (elements - node.len.next_multiple_of(4) + usize::from(node.len > 1)) as u32
            });
            steps.push(Step {
                operation: node.operation,
                length: node.len as u32,
                to: places[id],
                fields,
            });
        }
        if steps.len() > MOST_INSTRUCTIONS || elements > MOST_ELEMENTS {
            return Err(format!(
                "takes {} operations and room for {elements} values, with its gradient. The limits are \
                 {MOST_INSTRUCTIONS} and {MOST_ELEMENTS}, so work on whole vectors, and on fewer at once",
                steps.len()
            ));
        }
        Ok(Self {
            steps,
            results: results.map(|id| places[id]),
            room_floats: elements * TRACED_ROWS,
            nodes: nodes[..=loss].into(),
            sizes,
            classes: graph.classes.unwrap_or(usize::MAX),
            constants: graph.constants,
        })
    }

    /// One row's loss in f64, straight from the graph.
    pub(super) fn reference(
        &self,
        outputs: &[f64],
        answer: u32,
        [targets, knobs]: [&[f64]; 2],
    ) -> f64 {
        let mut values = Vec::<Vec<f64>>::new();
        for node @ &Node { operation, len, fields: [a, b, c] } in &self.nodes {
            let at = |id: Id, at: usize| values[id][if values[id].len() == 1 { 0 } else { at }];
            let index = |id: Id, len: usize| (0..len).find(|&index| index as f64 == at(id, 0));
            let element = |i: usize| match operation {
                Constant => f32::from_bits(a as u32).into(),
                Outputs => outputs[i],
                Answer => answer.into(),
                Targets => targets[i],
                Knobs => knobs[i],
                Lookup => {
                    index(a, b).map_or(f64::NAN, |row| self.constants[c + row * len + i].into())
                }
                Sum => values[a].iter().sum(),
                Largest => values[a].iter().copied().fold(f64::NEG_INFINITY, f64::max),
                Pick => index(b, c).map_or(f64::NAN, |index| at(a, index)),
                AddAt => at(a, i) + if index(b, len) == Some(i) { at(c, 0) } else { 0.0 },
                Shift => at(a, i + c),
                _ => operation
                    .of([0, 1, 2]
                        .map(|place| node.operands().get(place).map_or(0.0, |&id| at(id, i)))),
            };
            let value = (0..len).map(element).collect();
            values.push(value);
        }
        values[values.len() - 1][0]
    }
}
