//! How a policy fares on the rows of each of the big model's answers.

use std::cmp::Reverse;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::bracketing::ratio;
use super::document::{Block, cells, fixed, printable};

/// The terminal lists up to so many classes, and of more only the worst.
const MOST_LISTED: usize = 30;
const WORST: usize = 10;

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
    pub fn of(classes: &[String], decisions: &[Option<u16>], cloud: &[u16]) -> Vec<Self> {
        let mut counts = vec![[0; 3]; classes.len()];
        for (decision, &answer) in decisions.iter().zip(cloud) {
            let Some([rows, deferred, wrong]) = counts.get_mut(usize::from(answer)) else {
                continue;
            };
            *rows += 1;
            *deferred += usize::from(decision.is_none());
            *wrong += usize::from(decision.is_some_and(|ours| ours != answer));
        }
        classes.iter().zip(counts).map(|(class, counts)| Self::new(class, counts)).collect()
    }

    /// The blocks of a document's body and of its details. Of many classes, the body has those that fare worst.
    pub(super) fn tables(all: &[Self]) -> [Vec<Block>; 2] {
        let line = |row: &Self| {
            cells![printable(&row.class), row.rows, fixed(row.usage, 3), fixed(row.agreement, 4)]
        };
        let table = |rows: Vec<&Self>| {
            Block::table(
                cells!["class", "rows", "usage", "agreement"],
                rows.into_iter().map(line),
                1,
            )
        };
        let whole = table(all.iter().collect());
        if all.len() <= MOST_LISTED {
            return [Vec::from_iter((!all.is_empty()).then_some(whole)), Vec::new()];
        }
        let wrong =
            |row: &Self| (row.rows as f64 * (1.0 - row.agreement.unwrap_or(1.0))).round() as usize;
        let worst = all.iter().sorted_by_key(|row| Reverse(wrong(row))).take(WORST).collect();
        let title = format!("Of {} classes, these have the most disagreements:", all.len());
        [vec![Block::line(title), table(worst)], vec![Block::heading("Every class"), whole]]
    }
}
