//! Checkpoints, from which a long stage of training goes on after a kill, to the same bits.

use std::fs;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use super::Trainer;
use crate::cache::Entry;
use crate::error::Result;
use crate::ops;
use crate::progress::note;
use crate::runtime::{Context, Ranking};
use crate::store::{cache_dir, sha256, write_atomically};

const FOLDER: &str = "checkpoints";
const INTERVAL: Duration = Duration::from_secs(15);

/// Tells this engine from others. One built with uncommitted changes goes by when that was.
fn build() -> String {
    let commit = env!("ENGINE_COMMIT");
    let built =
        || std::env::current_exe().and_then(fs::metadata).and_then(|file| file.modified()).ok();
    format!("{} {commit} {:?}", env!("CARGO_PKG_VERSION"), commit.ends_with("-dirty").then(built))
}

/// The checkpoints of one command, which have a folder in the cache until its results are written.
pub struct Checkpoints {
    folder: String,
}

impl Checkpoints {
    /// `command` says all that the user and the device decide. If it ran before and was stopped,
    /// the context gets back the variants that it had then, whatever tuning has said since.
    pub fn open(context: &mut Context, command: &str) -> Self {
        let choices = Vec::from_iter(ops::all().map(|info| context.allowed(info)));
        let key = (build(), context.device.arithmetic(), context.precision, choices, command);
        let key = sha256(&[format!("{key:?}").as_bytes()]);
        let checkpoints = Self { folder: format!("{FOLDER}/{}", &key[..32]) };
        if let Some(path) = checkpoints.path().map(|folder| folder.join("variants.json")) {
            match fs::read(&path)
                .ok()
                .and_then(|json| serde_json::from_slice::<Ranking>(&json).ok())
            {
                Some(ranking) if ranking == context.ranking => {}
                Some(ranking) => {
                    note(
                        "This command was stopped before, and keeps the variants that it had then.",
                    );
                    context.ranking = ranking;
                }
                // If this fails so will the first checkpoint, which warns of it.
                None => drop(
                    serde_json::to_vec(&context.ranking)
                        .map(|json| write_atomically(&path, &json, "")),
                ),
            }
        }
        checkpoints
    }

    fn path(&self) -> Option<PathBuf> {
        Some(cache_dir()?.join(&self.folder))
    }

    /// `identity` names the stage and its data.
    pub fn stage(&self, identity: &str) -> Resume {
        Resume::with(Some(Entry::new(&self.folder, identity)))
    }

    pub fn discard(self) {
        // What cannot be removed only takes up room.
        let _ = self.path().map(fs::remove_dir_all);
    }
}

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
        Self::with(identity.map(|identity| Entry::new(FOLDER, identity)))
    }

    fn with(entry: Option<Entry>) -> Self {
        let seconds = std::env::var("ENGINE_CHECKPOINT_SECONDS").ok().and_then(|s| s.parse().ok());
        Self {
            entry,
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
            let (done, all) = (trainer.epochs_done, trainer.config.epochs);
            note(format_args!("Going on from a checkpoint, after epoch {done} of {all}."));
        }
        Ok(())
    }

    /// Call it after each epoch. It saves now and then, and after the last. If the cache cannot be
    /// written, a warning says so, and the training goes on.
    pub fn keep(&mut self, trainer: &Trainer<'_>, own: &[Vec<f32>]) -> Result<()> {
        let last = trainer.epochs_done == trainer.config.epochs;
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
