//! The options of every command, and what every command does with them.

use std::io::{self, Write};
use std::num::NonZeroUsize;

use serde::Serialize;

use super::out_dir::OutDir;
use crate::api::{Engine, EngineOptions, Error, Precision, Result, Results};
use crate::device::Choice;
use crate::parse::up_to;
use crate::progress::note;
use crate::report::{headed, to_json};
use crate::runtime::Context;

#[derive(clap::Args)]
#[command(next_help_heading = "Options of every command")]
pub(super) struct Common {
    /// auto, cpu, cuda or cuda:N. `auto` says what it chose; `cuda` fails rather than fall back
    #[arg(long, global = true, default_value = "auto", value_parser = |text: &str| text.parse::<Choice>().map(|_| text.to_owned()))]
    pub device: String,
    /// CPU threads; results do not depend on it [default: all]
    #[arg(long, global = true, value_name = "N", value_parser = up_to(1024))]
    pub threads: Option<usize>,
    /// Pin an op's variant, as in conv-forward=plain or all=avx2; `engine kernels` lists them
    #[arg(long, global = true, value_name = "OP=NAME", value_parser = parse_pin)]
    pub variant: Vec<(String, String)>,
    /// The operands of matrix products; all but f32 need a GPU's tensor cores
    #[arg(long, global = true, default_value = "f32")]
    pub precision: Precision,
    /// Use the default variants, unchecked, and not those that tuning picks
    #[arg(long, global = true)]
    pub no_tune: bool,
    /// Print the result as one JSON object
    #[arg(long, global = true)]
    pub json: bool,
}

impl Common {
    fn options(&self) -> EngineOptions {
        let Self { precision, no_tune, .. } = *self;
        let (threads, variants) = (self.threads.and_then(NonZeroUsize::new), self.variant.clone());
        EngineOptions { threads, variants, precision, no_tune, profile: false }
    }

    pub fn threads(&self) -> usize {
        self.options().threads()
    }

    /// The device, for work on the kernels themselves.
    pub fn open(&self, tuned: bool) -> Result<Context> {
        let options = EngineOptions { no_tune: self.no_tune || !tuned, ..self.options() };
        Ok(Engine::open_with(&self.device, &options)?.context)
    }

    /// Does the work on the chosen device. Under `auto`, a GPU that runs out of memory is given up.
    pub fn on_device<T>(&self, profile: bool, work: impl Fn(&Engine) -> Result<T>) -> Result<T> {
        let options = EngineOptions { profile, ..self.options() };
        let engine = Engine::open_with(&self.device, &options)?;
        match engine.context.recover(work(&engine)) {
            Err(why @ Error::GpuMemory(_)) if self.device.parse() == Ok(Choice::Auto) => {
                note(format_args!("Starting again on the CPU, because {}", why.explained()));
                drop(engine);
                // Any pinned variants were the GPU's.
                work(&Engine::open_with("cpu", &EngineOptions { variants: Vec::new(), ..options })?)
            }
            outcome => outcome,
        }
    }

    /// Writes the results and prints them: if one of the two fails, the other is still done.
    pub fn deliver(&self, out: &OutDir, mut results: Results) -> Result<()> {
        let saved = out.save(&mut results).inspect(|()| results.discard_checkpoints());
        saved.and(self.show(&results))
    }

    pub fn show(&self, results: &Results) -> Result<()> {
        if self.json {
            results.notes().iter().for_each(|text| note(headed(text)));
        }
        write(if self.json { results.json()? } else { results.text() })
    }

    /// Prints the result on standard output, as JSON or as text.
    pub fn print(&self, result: &impl Serialize, text: impl FnOnce() -> String) -> Result<()> {
        write(if self.json { to_json(result)? } else { text() })
    }
}

pub(super) fn write(output: impl AsRef<[u8]>) -> Result<()> {
    printed(io::stdout().write_all(output.as_ref()).and_then(|()| io::stdout().flush()))
}

pub(super) fn printed(outcome: io::Result<()>) -> Result<()> {
    match outcome {
        // A reader such as `head` has seen all that it wants.
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Error::Failed(format!("cannot write to standard output: {error}")))
        }
        _ => Ok(()),
    }
}

fn parse_pin(text: &str) -> std::result::Result<(String, String), &'static str> {
    let (op, variant) = text.split_once('=').ok_or("write it like conv-forward=plain")?;
    Ok((op.into(), variant.into()))
}

/// Fails if a flag was given that does not apply to this `work`.
pub(super) fn refuse(work: &str, flag: &str, is_given: bool) -> Result<()> {
    let problem = format!("{flag} does not apply to {work}. Leave it out.");
    if is_given { Err(Error::Usage(problem)) } else { Ok(()) }
}
