//! Checkpoints, from which a long stage of training goes on after a kill, to the same bits.

use std::time::{Duration, Instant};

use super::Trainer;
use crate::cache::Entry;
use crate::error::Result;
use crate::progress::note;

const INTERVAL: Duration = Duration::from_secs(15);

/// One stage's checkpoint. It has the trainer's state, and arrays of the caller's `own`.
pub struct Resume {
    /// `None` for a stage that keeps no checkpoint.
    entry: Option<Entry>,
    interval: Duration,
    saved: Instant,
}

impl Resume {
    /// `identity` says all that decides the bits that the stage ends with.
    pub fn new(identity: Option<&str>) -> Self {
        let seconds = std::env::var("ENGINE_CHECKPOINT_SECONDS").ok().and_then(|s| s.parse().ok());
        Self {
            entry: identity.map(|identity| Entry::new("checkpoints", identity)),
            interval: seconds.map_or(INTERVAL, Duration::from_secs),
            saved: Instant::now(),
        }
    }

    /// If there is a checkpoint, puts a new trainer and `own` back as they were.
    pub fn load(&self, trainer: &mut Trainer<'_>, own: &mut [Vec<f32>]) -> Result<()> {
        let Some(entry) = &self.entry else { return Ok(()) };
        let state = trainer.state().map(|buffer| buffer.len());
        let lengths = Vec::from_iter(own.iter().map(Vec::len).chain([1]).chain(state));
        if let Some(arrays) = entry.load(&lengths, "this stage starts again") {
            own.clone_from_slice(&arrays[..own.len()]);
            trainer.restore(&arrays[own.len()..])?;
            let (done, all) = (trainer.epochs_done, trainer.recipe.epochs);
            note(format_args!("Going on from a checkpoint, after epoch {done} of {all}."));
        }
        Ok(())
    }

    /// Call it after each epoch. It saves now and then, and after the last. If the cache cannot be
    /// written, a warning says so, and the training goes on.
    pub fn keep(&mut self, trainer: &Trainer<'_>, own: &[Vec<f32>]) -> Result<()> {
        let last = trainer.epochs_done == trainer.recipe.epochs;
        let due = last || self.saved.elapsed() >= self.interval;
        let Some(entry) = self.entry.as_ref().filter(|_| due) else { return Ok(()) };
        if let Err(error) = entry.save(&[own.to_vec(), trainer.snapshot()?].concat()) {
            note(format_args!("warning: no checkpoint is kept. {error}"));
            self.interval = Duration::MAX;
        }
        self.saved = Instant::now();
        Ok(())
    }

    /// Once the outcome is safe elsewhere.
    pub fn discard(&self) {
        self.entry.iter().for_each(Entry::remove);
    }
}
