//! What a stopped run has fitted already.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::Result;
use crate::train::Checkpoints;

/// Any checkpoints, with what identifies the training rows. By default nothing is kept.
#[derive(Clone, Copy, Default)]
pub struct Resume<'a>(pub Option<(&'a Checkpoints, &'a str)>);

impl Resume<'_> {
    pub(super) fn or<T: Serialize + DeserializeOwned>(
        self,
        step: &str,
        work: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        match self.0 {
            Some((checkpoints, rows)) => checkpoints.remembered(&format!("{step} {rows}"), work),
            None => work(),
        }
    }
}
