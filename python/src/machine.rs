//! Work on a device, on a thread of its own, so that Python's other threads run and Ctrl-C is seen.

use std::num::NonZeroUsize;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bracket_engine::{Devices, Engine, EngineOptions};
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;

use crate::{json, one_of, raised};

const BETWEEN_SIGNAL_CHECKS: Duration = Duration::from_millis(20);

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct Machine {
    device: String,
    verbose: bool,
    threads: Option<NonZeroUsize>,
    precision: String,
    variants: Vec<(String, String)>,
    tune: bool,
    profile: bool,
}

impl Machine {
    /// After Ctrl-C it returns at once, and the thread ends at its next kernel.
    pub fn run<T: Send + 'static>(
        self,
        py: Python<'_>,
        work: impl FnOnce(&Engine) -> bracket_engine::Result<T> + Send + 'static,
    ) -> PyResult<T> {
        let mut options = EngineOptions::default();
        options.threads = self.threads;
        options.precision = one_of("precision", &self.precision)?;
        options.variants.clone_from(&self.variants);
        options.no_tune = !self.tune;
        options.profile = self.profile;
        let interrupt = Arc::new(AtomicBool::new(false));
        let flag = interrupt.clone();
        let (sender, receiver) = channel();
        std::thread::Builder::new().stack_size(8 << 20).spawn(move || {
            bracket_engine::show_progress(self.verbose);
            let outcome = Engine::open_with(&self.device, &options).and_then(|mut engine| {
                engine.interrupt_on(flag);
                work(&engine)
            });
            // Nobody listens after an interrupt.
            let _ = sender.send(outcome);
        })?;
        let receiver = Mutex::new(receiver);
        loop {
            match py
                .detach(|| receiver.lock().map(|own| own.recv_timeout(BETWEEN_SIGNAL_CHECKS)).ok())
            {
                Some(Ok(outcome)) => return outcome.map_err(raised),
                Some(Err(RecvTimeoutError::Timeout)) => {
                    py.check_signals().inspect_err(|_| interrupt.store(true, Ordering::Relaxed))?;
                }
                _ => {
                    return Err(PyRuntimeError::new_err(
                        "the engine's thread ended with no result",
                    ));
                }
            }
        }
    }
}

#[pyfunction]
pub fn devices(py: Python<'_>) -> PyResult<String> {
    json(&py.detach(|| Devices::list(&EngineOptions::default())))
}

#[pyfunction]
pub fn unusable_gpu(py: Python<'_>) -> Option<String> {
    py.detach(Devices::unusable_gpu)
}
