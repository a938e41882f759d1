//! How a policy fares on the rows of each of the big model's answers.

use serde::{Deserialize, Serialize};

use super::bracketing::ratio;
use super::document::{Block, cells, fixed, printable};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ClassFigures {
    pub class: String,
    pub rows: usize,
    /// These two are null for a class with no rows.
    pub usage: Option<f64>,
    pub agreement: Option<f64>,
}

impl ClassFigures {
    pub fn new(class: &str, [rows, deferred, wrong]: [usize; 3]) -> Self {
        let share = |count: usize| ratio(count as f64, rows as f64);
        Self { class: class.into(), rows, usage: share(deferred), agreement: share(rows - wrong) }
    }

    /// A row whose answer is none of the classes is left out.
    pub fn of(classes: &[String], decisions: &[Option<u8>], cloud: &[u8]) -> Vec<Self> {
        let mut counts = [[0; 3]; 256];
        for (decision, &answer) in decisions.iter().zip(cloud) {
            let [rows, deferred, wrong] = &mut counts[usize::from(answer)];
            *rows += 1;
            *deferred += usize::from(decision.is_none());
            *wrong += usize::from(decision.is_some_and(|ours| ours != answer));
        }
        classes.iter().zip(counts).map(|(class, counts)| Self::new(class, counts)).collect()
    }

    pub(super) fn table(all: &[Self]) -> Option<Block> {
        let line = |row: &Self| {
            cells![printable(&row.class), row.rows, fixed(row.usage, 3), fixed(row.agreement, 4)]
        };
        let header = cells!["class", "rows", "usage", "agreement"];
        (!all.is_empty()).then(|| Block::table(header, all.iter().map(line), 1))
    }
}
