//! The epoch loop, and the checkpoints from which it goes on after a kill, to the same bits.

use std::cell::Cell;
use std::fs;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;

use super::trainer::Trainer;
use crate::cache::Entry;
use crate::error::Result;
use crate::ops;
use crate::progress::{Bar, note};
use crate::runtime::{Context, Ranking};
use crate::store::{build, cache_dir, sha256, write_atomically};

const FOLDER: &str = "checkpoints";
const INTERVAL: Duration = Duration::from_secs(15);

/// The checkpoints of one command, which have a folder in the cache until its results are written.
pub struct Checkpoints {
    folder: String,
    has_spoken: Cell<bool>,
}

impl Checkpoints {
    /// `command` says all that the user and the device decide. If it ran before and was stopped,
    /// the context gets back the variants that it had then, whatever tuning has said since.
    pub fn open(context: &Context, command: &str) -> Self {
        let choices = Vec::from_iter(ops::all().map(|info| context.allowed(info)));
        let key = (
            build(),
            context.device.arithmetic(),
            context.precision,
            choices,
            context.is_tuned,
            command,
        );
        let key = sha256(&[format!("{key:?}").as_bytes()]);
        let checkpoints =
            Self { folder: format!("{FOLDER}/{}", &key[..32]), has_spoken: Cell::new(false) };
        let Some(path) = checkpoints.path().map(|folder| folder.join("variants.json")) else {
            return checkpoints;
        };
        let saved =
            fs::read(&path).ok().and_then(|json| serde_json::from_slice::<Ranking>(&json).ok());
        match saved {
            Some(ranking) if ranking == *context.ranking.borrow() => {}
            Some(ranking) => {
                note("This command was stopped before, and keeps the variants that it had then.");
                context.ranking.replace(ranking);
            }
            // If this fails so will the first checkpoint, which warns of it.
            None => _ = write_atomically(&path, json!(context.ranking).to_string().as_bytes(), ""),
        }
        checkpoints
    }

    /// The folder, which can go once the results are safe.
    pub fn path(&self) -> Option<PathBuf> {
        Some(cache_dir()?.join(&self.folder))
    }

    /// `identity` names the stage and its data.
    pub fn stage(&self, identity: &str) -> Resume {
        Resume(Some(Entry::new(&self.folder, identity)))
    }

    /// What `work` gives, or gave before the command was stopped. `identity` names it and its data.
    pub fn remembered<T: Serialize + DeserializeOwned>(
        &self,
        identity: &str,
        work: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let Some(path) =
            self.path().map(|folder| folder.join(&sha256(&[identity.as_bytes()])[..32]))
        else {
            return work();
        };
        let sealed = |json: &str| sha256(&[identity.as_bytes(), json.as_bytes()]) + json;
        let text = fs::read_to_string(&path).unwrap_or_default();
        let json = text.get(64..).filter(|json| sealed(json) == text);
        if let Some(saved) = json.and_then(|json| serde_json::from_str(json).ok()) {
            self.once("Going on from a checkpoint.");
            return Ok(saved);
        }
        let outcome = work()?;
        let fix = "Set ENGINE_CACHE_DIR to a folder that can be written, and has room.";
        if let Err(error) =
            write_atomically(&path, sealed(&json!(outcome).to_string()).as_bytes(), fix)
        {
            self.once(&format!("warning: no checkpoint is kept. {error}"));
        }
        Ok(outcome)
    }

    fn once(&self, text: &str) {
        if !self.has_spoken.replace(true) {
            note(text);
        }
    }
}

/// One stage's checkpoint. By default a stage keeps none.
#[derive(Default)]
pub struct Resume(Option<Entry>);

impl Resume {
    /// `identity` says all that decides the bits that the stage ends with.
    pub fn new(identity: &str) -> Self {
        Self(Some(Entry::new(FOLDER, identity)))
    }

    /// Calls `run`, which runs some of the trainer's epochs, until all are done or it returns false.
    /// `state` holds what else the caller hands from one epoch to the next.
    ///
    /// It starts from any checkpoint, and saves one now and then and after the last epoch. If the
    /// cache cannot be written, a warning says so and the training goes on.
    pub fn train<State: AsMut<[Vec<f32>]>>(
        &self,
        trainer: &mut Trainer<'_>,
        bar: &mut Bar<'_>,
        state: &mut State,
        mut run: impl FnMut(&mut Trainer<'_>, &mut State) -> Result<bool>,
    ) -> Result<()> {
        let epochs = trainer.config.epochs;
        let buffers = trainer.state().map(|buffer| buffer.len());
        let lengths = Vec::from_iter(state.as_mut().iter().map(Vec::len).chain([1]).chain(buffers));
        if let Some(entry) = &self.0
            && let Some(arrays) = entry.load(&lengths, "this stage starts again")
        {
            let (kept, snapshot) = arrays.split_at(state.as_mut().len());
            state.as_mut().clone_from_slice(kept);
            trainer.restore(snapshot)?;
            let done = trainer.epochs_done();
            note(format_args!("Going on from a checkpoint, after epoch {done} of {epochs}."));
            bar.skip(done as u64);
        }
        let seconds = std::env::var("ENGINE_CHECKPOINT_SECONDS").ok().and_then(|s| s.parse().ok());
        let mut interval = seconds.map_or(INTERVAL, Duration::from_secs);
        let mut saved = Instant::now();
        let mut shown = trainer.epochs_done();
        while trainer.epochs_done() < epochs && run(trainer, state)? {
            let due = trainer.epochs_done() == epochs || saved.elapsed() >= interval;
            if let Some(entry) = self.0.as_ref().filter(|_| due) {
                if let Err(error) =
                    entry.save(&[state.as_mut().to_vec(), trainer.snapshot()?].concat())
                {
                    note(format_args!("warning: no checkpoint is kept. {error}"));
                    interval = Duration::MAX;
                }
                saved = Instant::now();
            }
            bar.advance((trainer.epochs_done() - shown) as u64);
            shown = trainer.epochs_done();
        }
        Ok(())
    }

    /// Removes the checkpoint, once the outcome is safe elsewhere.
    pub fn discard(&self) {
        self.0.iter().for_each(Entry::remove);
    }
}
