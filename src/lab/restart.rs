//! Starting the command again in a new process. That is the only way on from a kernel that has
//! faulted or hangs, since it ruins the process's GPU context.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::process::Command;

use crate::progress::note;

/// Why each of these variants is dropped, by its name.
pub(super) type Faults = BTreeMap<String, String>;

/// Takes the dropped variants to the new process, which may have no cache to find them in.
const VARIABLE: &str = "ENGINE_DROPPED_VARIANTS";

/// The variants that made this command start again.
pub(super) fn dropped() -> Faults {
    serde_json::from_str(&std::env::var(VARIABLE).unwrap_or_default()).unwrap_or_default()
}

/// It returns if it cannot, as within a program that calls the library.
pub(super) fn restart(faults: &Faults) {
    // What has been read from a pipe cannot be read again.
    let is_pipe = |word: OsString| {
        word == "-"
            || std::fs::metadata(word).is_ok_and(|found| !found.is_file() && !found.is_dir())
    };
    let (Ok(program), Ok(faults)) = (std::env::current_exe(), serde_json::to_string(faults)) else {
        return;
    };
    if crate::caller::command().is_none() || std::env::args_os().skip(1).any(is_pipe) {
        return;
    }
    note("Starting again without it.");
    let mut command = Command::new(program);
    command.args(std::env::args_os().skip(1)).env(VARIABLE, faults);
    #[cfg(unix)]
    let _ = std::os::unix::process::CommandExt::exec(&mut command);
    #[cfg(not(unix))]
    if let Ok(status) = command.status() {
        std::process::exit(status.code().unwrap_or(1));
    }
}
