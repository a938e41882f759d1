//! The values of a loss while it is traced, so that it is written once and never differentiated by hand.

use std::ops::{Add, Div, Mul, Neg, Range, Sub};

use super::tracing::{self, Place};
use crate::ops::loss::traced::Operation::{
    self, Detach, Equal, Largest, Less, Log, Pow, Sigmoid, Softplus, Sqrt, Sum, Where,
};
use crate::ops::loss::traced::{Graph, Id};

/// A number or a vector in a loss. It takes `+`, `-`, `*` and `/`, with another or with an `f64` on
/// either side. A number stands for every element of a vector.
///
/// A loss is called once, to record what it does, and then runs inside the kernels in f32. So it cannot
/// branch on a value: use [`Self::select`]. What cannot be recorded makes the sweep fail, with its line.
#[derive(Clone, Copy, Debug)]
pub struct Dual(pub(super) Place);

impl From<f64> for Dual {
    fn from(value: f64) -> Self {
        Self(Place::Number(value))
    }
}

impl Dual {
    #[track_caller]
    fn record<const N: usize>(
        operands: [Self; N],
        node: impl FnOnce(&mut Graph, [Id; N]) -> Result<Id, String>,
    ) -> Self {
        Self(tracing::record(operands.map(|operand| operand.0), node))
    }

    #[track_caller]
    fn elementwise<const N: usize>(operation: Operation, operands: [Self; N]) -> Self {
        let known =
            [0, 1, 2].map(|at| operands.get(at).map_or(Some(0.0), |operand| operand.0.number()));
        if let [Some(a), Some(b), Some(c)] = known {
            return operation.of([a, b, c]).into();
        }
        Self::record(operands, |graph, ids| {
            let mut lens = ids.iter().map(|&id| graph.len(id)).filter(|&len| len > 1);
            match lens.next().and_then(|first| Some((first, lens.find(|&len| len != first)?))) {
                Some((one, other)) => {
                    Err(format!("vectors of {one} and {other} elements meet. Give them one length"))
                }
                None => Ok(graph.apply(operation, &ids)),
            }
        })
    }

    /// The number, if it is made of plain `f64`s alone. Any other has none while it is traced.
    #[track_caller]
    pub fn value(self) -> f64 {
        let refusal = "`value` cannot be traced. To branch, use `less` and `select`";
        let Some(number) = self.0.number() else {
            Self::record([self], |_, _| Err(refusal.into()));
            return f64::NAN;
        };
        number
    }

    /// How many elements it has.
    pub fn elements(self) -> usize {
        self.0.len()
    }

    /// Row `index` of a table of constants, whose rows have `width` values.
    #[track_caller]
    pub fn lookup(table: &[f32], width: usize, index: impl Into<Self>) -> Self {
        Self::record([index.into()], |graph, [index]| {
            if table.is_empty() || !table.len().is_multiple_of(width) {
                return Err(format!(
                    "a table of {} values has no rows of {width}. Give whole rows",
                    table.len()
                ));
            }
            check_index(graph, index, table.len() / width)
                .map(|()| graph.lookup(table, width, index))
        })
    }

    /// One element. The index is a number, such as the answer.
    #[track_caller]
    pub fn at(self, index: impl Into<Self>) -> Self {
        Self::record([self, index.into()], |graph, [id, index]| {
            check_index(graph, index, graph.len(id)).map(|()| graph.pick(id, index))
        })
    }

    /// Some neighbouring elements.
    #[track_caller]
    pub fn slice(self, range: Range<usize>) -> Self {
        Self::record([self], |graph, [id]| match graph.len(id) {
            len if range.is_empty() || range.end > len => Err(format!(
                "the slice {range:?} is empty, or outside a vector of {len} elements. Take one within it"
            )),
            _ => Ok(graph.slice(id, range.start, range.len())),
        })
    }

    /// The vector of these numbers. It costs nothing if they are all the outputs, in order.
    #[track_caller]
    pub fn stack(numbers: &[Self]) -> Self {
        Self(tracing::record_all(
            &Vec::from_iter(numbers.iter().map(|number| number.0)),
            |graph, ids| {
                if ids.is_empty() || ids.iter().any(|&id| graph.len(id) > 1) {
                    return Err("only numbers can be stacked, and at least one".into());
                }
                Ok(graph.stack(ids))
            },
        ))
    }

    /// The sum of the elements.
    #[track_caller]
    pub fn sum(self) -> Self {
        Self::record([self], |graph, [id]| Ok(graph.reduce(Sum, id)))
    }

    /// The largest element. Those that tie share its gradient.
    #[track_caller]
    pub fn largest(self) -> Self {
        Self::record([self], |graph, [id]| Ok(graph.reduce(Largest, id)))
    }

    /// The logarithms of the softmax of the elements.
    #[track_caller]
    pub fn log_softmax(self) -> Self {
        Self::record([self], |graph, [id]| Ok(graph.log_softmax(id)))
    }

    /// The same value, through which no gradient passes.
    #[track_caller]
    pub fn detach(self) -> Self {
        Self::elementwise(Detach, [self])
    }

    /// `e^x`
    #[track_caller]
    pub fn exp(self) -> Self {
        match self.0.number() {
            Some(number) => number.exp().into(),
            None => Self::record([self], |graph, [id]| Ok(graph.exp(id))),
        }
    }

    /// The natural logarithm.
    #[track_caller]
    pub fn ln(self) -> Self {
        Self::elementwise(Log, [self])
    }

    /// The square root.
    #[track_caller]
    pub fn sqrt(self) -> Self {
        Self::elementwise(Sqrt, [self])
    }

    /// `x^power`
    #[track_caller]
    pub fn pow(self, power: impl Into<Self>) -> Self {
        Self::elementwise(Pow, [self, power.into()])
    }

    /// `1 / (1 + e^-x)`
    #[track_caller]
    pub fn sigmoid(self) -> Self {
        Self::elementwise(Sigmoid, [self])
    }

    /// `ln(1 + e^x)`, which is finite for any finite `x`.
    #[track_caller]
    pub fn softplus(self) -> Self {
        Self::elementwise(Softplus, [self])
    }

    /// 1 where it is less than the other, and else 0.
    #[track_caller]
    pub fn less(self, other: impl Into<Self>) -> Self {
        Self::elementwise(Less, [self, other.into()])
    }

    /// 1 where the two are equal, and else 0.
    #[track_caller]
    pub fn equals(self, other: impl Into<Self>) -> Self {
        Self::elementwise(Equal, [self, other.into()])
    }

    /// `yes` where it is not 0, and else `no`. The one that is passed over may be NaN.
    #[track_caller]
    pub fn select(self, yes: impl Into<Self>, no: impl Into<Self>) -> Self {
        Self::elementwise(Where, [self, yes.into(), no.into()])
    }

    /// The larger of the two; at a tie, `self`.
    #[track_caller]
    pub fn max(self, other: impl Into<Self>) -> Self {
        let other = other.into();
        self.less(other).select(other, other.equals(other).select(self, other))
    }
}

fn check_index(graph: &Graph, index: Id, len: usize) -> Result<(), String> {
    match graph.as_constant(index) {
        _ if graph.len(index) > 1 => Err("a vector is used as an index. Give a number".into()),
        Some(at) if !(at.fract() == 0.0 && (0.0..len as f64).contains(&at)) => {
            Err(format!("the index is {at}. Give a whole number from 0 to {}", len - 1))
        }
        _ => Ok(()),
    }
}

impl Neg for Dual {
    type Output = Self;
    #[track_caller]
    fn neg(self) -> Self {
        match self.0.number() {
            Some(number) => (-number).into(),
            None => Self::record([self], |graph, [id]| Ok(graph.negative(id))),
        }
    }
}

macro_rules! operators {
    ($($Trait:ident $method:ident),*) => {$(
        impl<T: Into<Dual>> $Trait<T> for Dual {
            type Output = Self;
            #[track_caller]
            fn $method(self, other: T) -> Self {
                Self::elementwise(Operation::$Trait, [self, other.into()])
            }
        }
        impl $Trait<Dual> for f64 {
            type Output = Dual;
            #[track_caller]
            fn $method(self, other: Dual) -> Dual {
                Dual::from(self).$method(other)
            }
        }
    )*};
}
operators!(Add add, Sub sub, Mul mul, Div div);
