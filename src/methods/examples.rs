//! The npy files with which other tools can check a policy's figures.

use super::ship::{HeldOut, Shipped};
use crate::report::Files;
use crate::tables::npy;

fn example(prefix: &str, kind: &str, bytes: Vec<u8>) -> (String, Vec<u8>) {
    (format!("examples/{prefix}{kind}.npy"), bytes)
}

/// The numbers of the rows that the figures are on, with the cloud's answers and any true labels.
pub fn row_files(prefix: &str, test: &HeldOut) -> Files {
    let shape = [test.rows.len()];
    let classes = |kind, classes: &[u16]| {
        let wide = Vec::from_iter(classes.iter().map(|&class| class.cast_signed()));
        example(prefix, kind, npy::to_bytes(&shape, &wide))
    };
    let mut files = vec![example(prefix, "rows", npy::to_bytes(&shape, &test.rows))];
    files.push(classes("cloud", &test.cloud));
    files.extend(test.labels.as_ref().map(|labels| classes("labels", labels)));
    files
}

/// Each row's confidences, and its answer, which is -1 where it is deferred.
pub fn decision_files(prefix: &str, shipped: &Shipped) -> Files {
    let Shipped { row, scores, decisions, .. } = shipped;
    let answers =
        Vec::from_iter(decisions.iter().map(|answer| answer.map_or(-1, u16::cast_signed)));
    vec![
        example(prefix, "scores", npy::to_bytes(&[answers.len(), row.models.len()], scores)),
        example(prefix, "decisions", npy::to_bytes(&[answers.len()], &answers)),
    ]
}
