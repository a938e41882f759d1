//! One size that is given as a list, so that a run has each case at each of its values.

use serde::{Deserialize, Serialize};

use crate::runtime::Shapes;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Axis {
    Batch,
    Models,
    Width,
    Images,
}

impl Axis {
    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    pub fn set(self, shapes: &mut Shapes, value: usize) {
        match self {
            Self::Batch => shapes.batch = value,
            Self::Models => {
                (shapes.models, shapes.narrow_models, shapes.mlp_models) =
                    (value, Some(value), Some(value));
            }
            Self::Width => shapes.width = value,
            Self::Images => shapes.resnet[0] = value,
        }
    }
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Curve {
    pub axis: Axis,
    pub values: Vec<usize>,
}

/// Which cases a command is about.
pub struct Selection {
    /// Only the cases whose names hold this.
    pub filter: String,
    pub shapes: Shapes,
    pub curve: Option<Curve>,
}

impl Selection {
    /// The shapes at each point of the curve, with what follows its cases' names, as in `@batch=16`.
    pub(super) fn points(&self) -> Vec<(Shapes, String)> {
        let Some(Curve { axis, values }) = &self.curve else {
            return vec![(self.shapes.clone(), String::new())];
        };
        let point = |&value: &usize| {
            let mut shapes = self.shapes.clone();
            axis.set(&mut shapes, value);
            (shapes, format!("@{}={value}", axis.name()))
        };
        values.iter().map(point).collect()
    }
}
