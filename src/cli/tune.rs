//! `engine tune`

use super::common::Common;
use crate::error::{Error, Result};
use crate::lab::first_use::FirstUse;
use crate::lab::tune::{Tuned, Tuning};
use crate::progress::note;
use crate::report::{duration, plain_table};

fn text(tuning: &Tuning) -> String {
    let mut rows = vec![["op", "variants, the best first", "time", ""].map(String::from).to_vec()];
    for (name, trials) in tuning.ops.iter().flat_map(Tuned::orders) {
        for (place, trial) in trials.iter().enumerate() {
            let op = if place == 0 { name.clone() } else { String::new() };
            let fault = trial.fault.as_ref().map(|fault| format!("REFUSED: {fault}"));
            let time = trial.seconds.map(duration).unwrap_or_default();
            rows.push(vec![op, trial.variant.clone(), time, fault.unwrap_or_default()]);
        }
    }
    plain_table(rows, usize::MAX) + "\n"
}

pub(super) fn run(common: &Common) -> Result<()> {
    let context = common.open(false)?;
    let tuning = Tuning::measure(&context)?;
    FirstUse::forget_faults(&context);
    common.print(&tuning, || text(&tuning))?;
    match tuning.remember(&context)? {
        Some(path) => note(format_args!("Remembered in {}", path.display())),
        None if tuning.meaningful => {
            note("warning: the tuning is not cached. Set ENGINE_CACHE_DIR to a folder.")
        }
        None => {
            note("These timings are meaningless, being of the emulator, and are not remembered.")
        }
    }
    let trials = tuning.ops.iter().flat_map(|op| &op.variants);
    let faults = trials.filter(|trial| trial.fault.is_some()).count();
    let problem = format!("{faults} variants failed their checks, and will not be used");
    if faults == 0 { Ok(()) } else { Err(Error::Failed(problem)) }
}
