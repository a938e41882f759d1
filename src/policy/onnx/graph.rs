//! Builds a graph, one operator at a time. Every value has the rows as its first dimension.

use std::cell::RefCell;

use prost::Message;
use serde_json::Value as Json;

use super::proto::{self, Attribute, Dimension, Entry, Node, Tensor, ValueInfo};
use crate::policy::element::{Element, little_endian};

/// Every runtime since 2021 has this set of operators, which goes with this version of the format.
const OPSET: i64 = 13;
const IR_VERSION: i64 = 7;

/// The decision for a row that is deferred.
pub const DEFER: i64 = -1;

#[derive(Clone, Copy)]
pub enum Value {
    Input,
    Constant(usize),
    Node(usize),
}

impl Value {
    fn name(self) -> String {
        match self {
            Self::Input => "x".into(),
            Self::Constant(number) => format!("constant_{number}"),
            Self::Node(number) => format!("value_{number}"),
        }
    }
}

pub enum Setting<'a> {
    Int(&'a str, i64),
    Ints(&'a str, &'a [usize]),
}

#[derive(Default)]
pub(super) struct Graph(RefCell<proto::Graph>);

fn widened(sizes: &[usize]) -> Vec<i64> {
    sizes.iter().map(|&size| size as i64).collect()
}

impl Graph {
    pub fn constant<T: Element>(&self, shape: &[usize], values: &[T]) -> Value {
        let all = &mut self.0.borrow_mut().initializer;
        let value = Value::Constant(all.len());
        let raw_data = little_endian::<T>(bytemuck::cast_slice(values));
        let (dims, name) = (widened(shape), value.name());
        all.push(Tensor { dims, data_type: T::ONNX_TYPE, name, raw_data });
        value
    }

    pub fn scalar<T: Element>(&self, value: T) -> Value {
        self.constant(&[], &[value])
    }

    pub fn list<T: Element>(&self, values: impl IntoIterator<Item = T>) -> Value {
        let values = Vec::from_iter(values);
        self.constant(&[values.len()], &values)
    }

    pub fn sizes(&self, sizes: &[usize]) -> Value {
        self.list(widened(sizes))
    }

    pub fn op(&self, op_type: &str, inputs: &[Value]) -> Value {
        self.with(op_type, inputs, &[])
    }

    pub fn with(&self, op_type: &str, inputs: &[Value], settings: &[Setting<'_>]) -> Value {
        let attribute = |setting: &Setting<'_>| match *setting {
            Setting::Int(name, i) => {
                Attribute { name: name.into(), i: Some(i), ints: Vec::new(), kind: 2 }
            }
            Setting::Ints(name, all) => {
                Attribute { name: name.into(), i: None, ints: widened(all), kind: 7 }
            }
        };
        let all = &mut self.0.borrow_mut().node;
        let value = Value::Node(all.len());
        all.push(Node {
            input: inputs.iter().map(|input| input.name()).collect(),
            output: value.name(),
            op_type: op_type.into(),
            attribute: settings.iter().map(attribute).collect(),
        });
        value
    }

    pub fn cast<T: Element>(&self, value: Value) -> Value {
        self.with("Cast", &[value], &[Setting::Int("to", T::ONNX_TYPE.into())])
    }

    pub fn columns(&self, value: Value, columns: &[usize]) -> Value {
        self.with("Gather", &[value, self.sizes(columns)], &[Setting::Int("axis", 1)])
    }

    /// This and the next three give one column.
    pub fn largest(&self, value: Value) -> Value {
        self.with("ReduceMax", &[value], &[Setting::Ints("axes", &[1])])
    }

    pub fn first_largest(&self, value: Value) -> Value {
        self.with("ArgMax", &[value], &[Setting::Int("axis", 1)])
    }

    pub fn sum(&self, value: Value) -> Value {
        self.op("ReduceSum", &[value, self.sizes(&[1])])
    }

    /// Whether exactly so many of a row's truths hold.
    pub fn counts(&self, truths: Value, count: usize) -> Value {
        self.op("Equal", &[self.sum(self.cast::<f32>(truths)), self.scalar(count as f32)])
    }

    /// Whether all of a row's `width` values are finite. `most` is the largest of their type.
    pub fn all_finite<T: Element>(&self, value: Value, width: usize, most: T) -> Value {
        self.counts(self.op("LessOrEqual", &[self.op("Abs", &[value]), self.scalar(most)]), width)
    }

    /// The file of a model whose input has so many columns, and whose output is this one column.
    pub fn finish(self, columns: usize, decision: Value, metadata: &[(&str, Json)]) -> Vec<u8> {
        self.op("Squeeze", &[decision, self.sizes(&[1])]);
        let describe = |name: &str, elem_type, width: Option<usize>| {
            let rows = Dimension { dim_value: None, dim_param: Some("rows".into()) };
            let width = width.map(|n| Dimension { dim_value: Some(n as i64), dim_param: None });
            let shape = Some(proto::Shape { dim: std::iter::once(rows).chain(width).collect() });
            let tensor_type = Some(proto::TensorType { elem_type, shape });
            vec![ValueInfo { name: name.into(), kind: Some(proto::Type { tensor_type }) }]
        };
        let mut graph = proto::Graph {
            name: "policy".into(),
            input: describe("x", f32::ONNX_TYPE, Some(columns)),
            output: describe("decision", i64::ONNX_TYPE, None),
            ..self.0.into_inner()
        };
        graph.node.last_mut().into_iter().for_each(|last| last.output = "decision".into());
        let entry =
            |(key, json): &(&str, Json)| Entry { key: key.to_string(), value: json.to_string() };
        let model = proto::Model {
            ir_version: IR_VERSION,
            producer_name: "bracket-engine".into(),
            producer_version: env!("CARGO_PKG_VERSION").into(),
            graph: Some(graph),
            opset_import: vec![proto::OperatorSet { version: OPSET }],
            metadata_props: metadata.iter().map(entry).collect(),
        };
        model.encode_to_vec()
    }
}
