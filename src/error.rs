//! The one error type. Every message gives the cause and, where there is one, the fix.

use std::path::{Path, PathBuf};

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
        "the GPU ran out of memory {0}. Stop other programs that use it (see nvidia-smi), lower \
         --grid or --batch, or use --device cpu."
    )]
    GpuMemory(String),
    /// Anything else.
    #[error("{0}")]
    Failed(String),
}

impl Error {
    pub(crate) fn file(path: &Path, problem: impl ToString, fix: impl ToString) -> Self {
        Self::File { path: path.into(), problem: problem.to_string(), fix: fix.to_string() }
    }

    pub(crate) fn no_gpu(cause: impl ToString, fix: impl ToString) -> Self {
        Self::NoGpu { cause: cause.to_string(), fix: fix.to_string() }
    }
}

/// Who reads a message. Advice names a flag only for someone who can type one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Caller {
    /// The `engine` command.
    #[default]
    CommandLine,
    /// A program that uses this crate.
    Rust,
}

impl Caller {
    /// Picks the wording that this caller can act on.
    pub fn choose<T>(self, command_line: T, rust: T) -> T {
        if self == Self::CommandLine { command_line } else { rust }
    }
}

/// Converts a size for a kernel's arguments. Kernels index with 31 bits, so that a sum of two
/// indices cannot wrap.
pub fn to_u32(size: usize) -> Result<u32> {
    i32::try_from(size).map(i32::cast_unsigned).map_err(|_| {
        Error::Failed(format!(
            "a size of {size} is over the kernels' limit of 2^31. Lower --grid or --batch."
        ))
    })
}
