//! What fitting ends with.

use crate::error::Result;
use crate::note::Note;
use crate::policy::Policy;
use crate::report::Results;
use crate::report::bracketing::PolicyRow;

/// A policy, and how it fared on test rows that played no part in making it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Fitted {
    /// If nothing could be certified it always defers, and has no certificate.
    pub policy: Policy,
    /// The share that it deferred.
    pub usage: f64,
    /// The share that it deferred, or answered as the big model did.
    pub agreement: f64,
    /// The share of those that it answered on which it agreed, if it answered any.
    pub local_agreement: Option<f64>,
    /// What was skipped, merged or left out on the way.
    pub notes: Vec<String>,
    /// The same notes, each with its kind and its severity.
    pub note_details: Vec<Note>,
    /// All the results, as the command's `results.json` has them. `Engine::certify` leaves it empty.
    pub json: String,
    /// The same in every form.
    pub results: Results,
}

impl Fitted {
    pub(crate) fn new(
        policy: Policy,
        &PolicyRow { usage, agreement, local_agreement, .. }: &PolicyRow,
        results: Results,
    ) -> Result<Self> {
        let (notes, note_details) = (Note::strings(results.notes()), results.notes().into());
        Ok(Self {
            policy,
            usage,
            agreement,
            local_agreement,
            notes,
            note_details,
            json: results.json()?,
            results,
        })
    }
}
