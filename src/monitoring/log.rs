//! A table of rows with the big model's answers, as a policy sees it. One that can tell nothing of the
//! policy is refused.

use std::collections::HashMap;

use itertools::Itertools;

use super::selection::Selection;
use crate::caller;
use crate::error::{Error, Result};
use crate::note::{Note, NoteKind};
use crate::policy::{Decider, Decision, Fingerprint, Policy};
use crate::tables::copies::RowHasher;
use crate::tables::{
    self, Categories, Dialect, Layout, NO_GROUP, Origin, Row, UNKNOWN, id_key, identity,
    is_missing, listed, quoted,
};

/// So many spellings of labels are remembered, which keeps the memory constant.
const MOST_SPELLINGS: usize = 1_000;
/// The column in which `predict` marks the rows to audit.
const MARKER: &str = "audit";
const ONLY_LATER: &str = "Give it only rows that came later.";

#[derive(Clone, Copy)]
pub struct Log<'a> {
    pub origin: Origin<'a>,
    pub dialect: &'a Dialect,
    /// The column with the big model's answers.
    pub label: &'a str,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Purpose {
    Certify,
    /// Only the rows of a window must be new.
    Audit {
        window: Option<usize>,
    },
}

/// A good row, which the policy has just decided.
pub(super) struct Logged<'a> {
    pub values: Row<'a>,
    pub hash: u64,
    /// It may be [`UNKNOWN`].
    pub class: u16,
    /// If the log has a column of groups. A row whose cell is empty is a group of its own.
    pub group: Option<u64>,
    pub decision: Decision,
    pub decider: &'a Decider<'a>,
}

pub(super) fn is_independent(group: Option<&str>) -> bool {
    group == Some(NO_GROUP)
}

impl Log<'_> {
    pub(super) fn name(&self) -> String {
        self.origin.path().file_name().unwrap_or_default().to_string_lossy().into()
    }

    pub(super) fn refusal(&self, problem: impl ToString, fix: impl ToString) -> Error {
        Error::file(self.origin.path(), problem, fix)
    }

    /// Gives `each` every good row, and returns the notes. The groups are those of the column `group`,
    /// or else of the policy's own if the log has that.
    pub(super) fn read(
        &self,
        policy: &Policy,
        group: Option<&str>,
        purpose: Purpose,
        mut each: impl FnMut(Logged<'_>) -> Result<()>,
    ) -> Result<Vec<Note>> {
        let named = group.filter(|_| !is_independent(group));
        let labels = Vec::from_iter([self.label].into_iter().chain(named).map(String::from));
        let id = policy.about.group.as_deref().filter(|_| group.is_none());
        let layout = Layout { id, marker: Some(MARKER), ..policy.layout(&labels) };
        let classes = Categories::new(policy.classes().into());
        let mut spellings = HashMap::<String, u16>::new();
        let [mut rows, mut unknown] = [0_u64; 2];
        let (mut decider, mut hasher) = (policy.decider(), RowHasher::default());
        let mut matchers = policy.about.fingerprints.iter().map(Fingerprint::matcher).collect_vec();
        let is_sparse = policy.was_fitted_to_sparse_rows();
        let mut selection = Selection::default();
        let width = policy.columns().len();
        let mut add =
            |values: Row<'_>, [label, id]: [Option<&str>; 2], decision, decider: &Decider<'_>| {
                let label = label.unwrap_or_default();
                let class = spellings.get(label).copied().unwrap_or_else(|| {
                    let class = classes.find_class(label).map_or(UNKNOWN, |class| class as u16);
                    spellings
                        .extend((spellings.len() < MOST_SPELLINGS).then(|| (label.into(), class)));
                    class
                });
                rows += 1;
                unknown += u64::from(class == UNKNOWN);
                let hash = hasher.hash_row(values, width, is_sparse);
                matchers.iter_mut().for_each(|matcher| matcher.add(hash));
                selection.add(decision, decider.score());
                let group =
                    id.map(|id| if is_missing(id) && named.is_none() { rows } else { id_key(id) });
                each(Logged { values, hash, class, group, decision, decider })
            };
        let mut notes = tables::blocks(self.origin, self.dialect, &layout, |block| {
            let Some(all) = block.rows() else { return Ok(()) };
            let (mut at, mut outcome) = (0, Ok(()));
            decider.decide_all(all, |decision, decider| {
                let values = if let Row::Dense(all) = all {
                    Row::Dense(&all[at * width..][..width])
                } else {
                    all
                };
                let mut strings = block.strings(at);
                if outcome.is_ok() {
                    outcome = add(values, [strings.next(), strings.next()], decision, decider);
                }
                at += 1;
            });
            outcome
        })?;
        let strangers = spellings.iter().filter(|&(_, &class)| class == UNKNOWN);
        let strangers = listed(strangers.map(|(label, _)| quoted(label)).sorted());
        let last =
            if let Purpose::Audit { window: Some(last) } = purpose { last as u64 } else { rows };
        if rows == 0 {
            return Err(self.refusal("has only bad rows", "Give it rows with a label each."));
        } else if unknown == rows {
            let known = listed(policy.classes().iter().map(|name| quoted(name)));
            let problem = format!(
                "has no label that the policy knows: it has {strangers}, and the policy {known}"
            );
            let merge = caller::choose(", or use --merge", "");
            let fix = format!(
                "Name the column with the big model's answers, and spell them as the policy does{merge}."
            );
            return Err(self.refusal(problem, fix));
        } else if let Some(share) = matchers.iter().find_map(|matcher| matcher.share(last)) {
            let problem = format!(
                "has about {:.0}% of the rows that the policy was fitted to or calibrated on, and those flatter it",
                100.0 * share
            );
            // Other labels are news, though these rows can only speak against the policy.
            let is_a_class =
                |label: &String| policy.classes().iter().any(|c| *c == identity(label));
            if purpose == Purpose::Certify || spellings.keys().all(is_a_class) {
                return Err(self.refusal(problem, ONLY_LATER));
            }
            notes.push(NoteKind::FittedRows.says(self.refusal(problem, ONLY_LATER).to_string()));
        }
        if let Some(problem) = selection.problem(policy) {
            let marks = caller::choose("predict --audit-share", "`audit_share`");
            let fix = format!(
                "Give it a random sample of all rows, deferred or not, such as {marks} draws. If it is one, \
                 the rows have drifted too far for these weights: fit again."
            );
            return Err(self.refusal(problem, fix));
        } else if unknown > 0 {
            notes.push(NoteKind::Unseen.says(format!(
                "{unknown} of {rows} rows have a class that the policy does not know: {strangers}. Each that it \
                 answers counts as a disagreement."
            )));
        }
        Ok(notes)
    }
}
