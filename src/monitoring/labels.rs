//! A table of rows with the big model's answers, as a policy sees it.

use std::collections::HashMap;

use crate::data::table::{self, Categories, Dialect, Origin, UNKNOWN, listed, quoted};
use crate::error::{Error, Result};
use crate::policy::Policy;

/// So many spellings of labels are remembered, which keeps the memory constant.
const MOST_SPELLINGS: usize = 1_000;

#[derive(Clone, Copy)]
pub struct Log<'a> {
    pub origin: Origin<'a>,
    pub dialect: &'a Dialect,
    /// The column with the big model's answers.
    pub label: &'a str,
}

impl Log<'_> {
    pub(super) fn name(&self) -> String {
        self.origin.path().file_name().unwrap_or_default().to_string_lossy().into()
    }

    /// Gives `each` every good row, with its class or [`UNKNOWN`], and any cell of `group`. Returns the notes.
    pub(super) fn read(
        &self,
        policy: &Policy,
        group: Option<&str>,
        mut each: impl FnMut(&[f32], u8, Option<&String>) -> Result<()>,
    ) -> Result<Vec<String>> {
        let labels = Vec::from_iter([self.label].into_iter().chain(group).map(String::from));
        let classes = Categories::new(policy.classes().into());
        let mut spellings = HashMap::<String, u8>::new();
        let [mut rows, mut unknown] = [0_u64; 2];
        let mut notes =
            table::stream(self.origin, self.dialect, &policy.layout(&labels), &mut |row| {
                let Some(row) = row else { return Ok(()) };
                let label = &row.labels[0];
                let class = spellings.get(label).copied().unwrap_or_else(|| {
                    let class = classes.find(label).map_or(UNKNOWN, |class| class as u8);
                    spellings
                        .extend((spellings.len() < MOST_SPELLINGS).then(|| (label.clone(), class)));
                    class
                });
                rows += 1;
                unknown += u64::from(class == UNKNOWN);
                each(row.values, class, row.labels.get(1))
            })?;
        if rows == 0 {
            return Err(Error::file(
                self.origin.path(),
                "has only bad rows",
                "Give it rows with a label each.",
            ));
        } else if unknown > 0 {
            let mut names = Vec::from_iter(
                spellings.iter().filter(|own| *own.1 == UNKNOWN).map(|own| quoted(own.0)),
            );
            names.sort();
            notes.push(format!(
                "{unknown} of {rows} rows have a class that the policy does not know: {}. Each that it \
                 answers counts as a disagreement.",
                listed(names.into_iter())
            ));
        }
        Ok(notes)
    }
}
