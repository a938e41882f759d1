//! The one error type. Every message gives the cause and, where there is one, the fix.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use itertools::Itertools;

use crate::caller::choose;

/// A result with this crate's error.
pub type Result<T> = std::result::Result<T, Error>;

/// What can go wrong.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The command line asks for something that makes no sense: exit status 2.
    #[error("{0}")]
    Usage(String),
    /// A file cannot be read or written, or holds the wrong thing.
    #[error("{}: {problem}. {fix}", path.display())]
    File {
        /// The file.
        path: PathBuf,
        /// What is wrong, and where in the file.
        problem: String,
        /// What to do about it.
        fix: String,
    },
    /// No GPU can be used.
    #[error("{cause}. {fix}")]
    NoGpu {
        /// Why not.
        cause: String,
        /// What to do about it.
        fix: String,
    },
    /// The GPU's memory ran out. The text says during what.
    #[error(
        "the GPU ran out of memory {0}. Stop other programs that use it (see nvidia-smi), use \
         fewer models or a smaller batch, or use the CPU."
    )]
    GpuMemory(String),
    /// The caller asked for the work to stop.
    #[error("the work was interrupted")]
    Interrupted,
    /// Anything else.
    #[error("{0}")]
    Failed(String),
}

impl Error {
    pub(crate) fn file(path: &Path, problem: impl ToString, fix: impl ToString) -> Self {
        Self::File { path: path.into(), problem: problem.to_string(), fix: fix.to_string() }
    }

    /// Its message. For the command line, the flags that act on its advice follow.
    pub(crate) fn explained(&self) -> String {
        let flags = match self {
            Self::NoGpu { .. } => " --device cpu takes the CPU, and --device cuda:N another GPU.",
            Self::GpuMemory(_) => " The flags for that are --grid, --batch and --device cpu.",
            _ => "",
        };
        format!("{self}{}", choose(flags, ""))
    }

    pub(crate) fn no_gpu(cause: impl ToString, fix: impl ToString) -> Self {
        Self::NoGpu { cause: cause.to_string(), fix: fix.to_string() }
    }
}

/// What is wrong with a file, and what to do about it. A parser returns this, and its caller, which
/// knows the path, makes an [`Error`] of it.
#[derive(Clone, Debug)]
pub struct Refusal {
    /// A sentence without its subject, which is the file: "is empty".
    pub problem: String,
    /// A sentence without its full stop, so that `options` can follow.
    fix: String,
    /// Other ways out, as the command line and as a program would take them.
    options: Vec<[Option<String>; 2]>,
    /// What else is wrong with the file.
    others: Vec<Refusal>,
}

/// The result of parsing a file.
pub type Parsed<T> = std::result::Result<T, Refusal>;

impl Refusal {
    pub fn new(problem: impl ToString, fix: impl ToString) -> Self {
        let (problem, fix) = (problem.to_string(), fix.to_string());
        Self { problem, fix, options: Vec::new(), others: Vec::new() }
    }

    /// Fails with one message for all of these, if there are any.
    pub fn all(refusals: impl IntoIterator<Item = Self>) -> Parsed<()> {
        let mut all = refusals.into_iter().flat_map(|mut refusal| {
            let others = std::mem::take(&mut refusal.others);
            std::iter::once(refusal).chain(others)
        });
        all.next().map_or(Ok(()), |first| Err(Self { others: all.collect(), ..first }))
    }

    /// Refuses a file that was probably cut or corrupted on its way here.
    pub fn damaged(problem: impl ToString) -> Self {
        Self::new(problem, "Download, copy or save the file again")
    }

    /// Adds a way out that only the command line has.
    pub fn or_use(mut self, flags: impl ToString) -> Self {
        self.options.push([Some(flags.to_string()), None]);
        self
    }

    /// Adds a way out that only a Rust caller has.
    pub fn or_use_in_rust(mut self, argument: impl ToString) -> Self {
        self.options.push([None, Some(argument.to_string())]);
        self
    }

    /// Names the file, and gives only the advice that the caller can take.
    pub fn error(self, path: &Path) -> Error {
        const MOST_SHOWN: usize = 30;
        if self.others.is_empty() {
            return Error::file(path, &self.problem, self.advice());
        }
        let count = 1 + self.others.len();
        let shown = std::iter::once(&self).chain(&self.others).take(MOST_SHOWN);
        let lines =
            shown.map(|fault| format!("\n  - {}. {}", fault.problem, fault.advice())).join("");
        let which = if count > MOST_SHOWN { "These are the first:" } else { "They are:" };
        Error::file(path, format!("has {count} faults"), format!("{which}{lines}"))
    }

    fn advice(&self) -> String {
        let options =
            self.options.iter().flat_map(|[flag, field]| choose(flag, field)).join(", or ");
        let link = if options.is_empty() { "" } else { ", or use " };
        format!("{}{link}{options}.", self.fix)
    }
}

impl From<io::Error> for Refusal {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            ErrorKind::UnexpectedEof => Self::damaged("is cut short"),
            ErrorKind::InvalidData | ErrorKind::InvalidInput => {
                Self::damaged(format!("is damaged: {error}"))
            }
            ErrorKind::OutOfMemory => Self::new("does not fit in memory", "Give it less data"),
            _ => Self::new(format!("cannot be read: {error}"), "Check its path and permissions"),
        }
    }
}

/// The advice for a size that is too large.
pub const USE_LESS: &str = "Use a smaller grid of models, or a smaller batch.";

/// Converts a size for a kernel's arguments. Kernels index with 31 bits, so that a sum of two
/// indices cannot wrap.
pub fn to_u32(size: usize) -> Result<u32> {
    i32::try_from(size).map(i32::cast_unsigned).map_err(|_| {
        Error::Failed(format!("a size of {size} is over the kernels' limit of 2^31. {USE_LESS}"))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_command_line_is_told_of_flags() {
        for error in [Error::GpuMemory("here".into()), Error::no_gpu("none", "Get one.")] {
            crate::caller::set_command(Some("engine".into()));
            assert!(error.explained().contains("--device cpu"));
            crate::caller::set_command(None);
            assert!(!error.explained().contains("--"));
        }
        assert!(!to_u32(usize::MAX).unwrap_err().to_string().contains("--"));
    }
}
