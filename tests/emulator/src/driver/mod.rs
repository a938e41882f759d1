//! The part of the CUDA driver API that the emulator offers.
//!
//! Work is queued, and runs only at a synchronisation, so that a missing one shows. Each function
//! trusts its pointers as the real one does.

/// Defines functions of the API. The body sees the [`Driver`] under the first parameter's name.
macro_rules! api {
    ($($(#[$meta:meta])* fn $name:ident($driver:pat_param $(, $argument:ident: $type:ty)* $(,)?) $body:block)*) => {$(
        $(#[$meta])*
        #[unsafe(no_mangle)]
        #[allow(unused_unsafe)]
        pub unsafe extern "C" fn $name($($argument: $type),*) -> u32 {
            // SAFETY: the caller keeps to the contract of NVIDIA's function of this name.
            super::enter(stringify!($name), |$driver| unsafe { $body })
        }
    )*};
}

mod device;
mod launch;
mod limits;
mod memory;
mod module;
mod status;
mod stream;
mod tensor_map;

use std::cell::Cell;
use std::collections::{HashMap, HashSet};
use std::io::Write;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::{LazyLock, Mutex, PoisonError};

use self::status::{Result, Status, refuse};
use crate::machine::Heap;
use crate::settings::{Card, Settings};

/// What the API passes as a pointer to an opaque struct.
type Handle = usize;

/// A card and its primary context. The context's handle is the card's ordinal plus one.
struct Context {
    card: Card,
    /// The sizes of its allocations, by address, and their sum.
    allocations: HashMap<u64, usize>,
    allocated: usize,
    /// A failed kernel ruins the context, as on a card.
    sticky: Option<Status>,
}

struct Driver {
    settings: Settings,
    initialised: bool,
    contexts: Vec<Context>,
    heap: Heap,
    modules: HashMap<Handle, module::Module>,
    functions: HashMap<Handle, limits::Function>,
    streams: stream::Streams,
    last_handle: Handle,
    pool: Option<rayon::ThreadPool>,
    launches: u64,
    /// The kernel of `EMULATOR_HANG` has started, so no wait ends any more.
    is_hung: bool,
    logged: HashSet<String>,
}

thread_local! {
    static CURRENT: Cell<Handle> = const { Cell::new(0) };
}

static DRIVER: LazyLock<std::result::Result<Mutex<Driver>, String>> = LazyLock::new(|| {
    let settings = Settings::read()?;
    let context = |&card| Context { card, allocations: HashMap::new(), allocated: 0, sticky: None };
    Ok(Mutex::new(Driver {
        contexts: settings.cards.iter().map(context).collect(),
        settings,
        initialised: false,
        heap: Heap::default(),
        modules: HashMap::new(),
        functions: HashMap::new(),
        streams: stream::Streams::default(),
        // The handles below it are those of contexts, and of their default streams.
        last_handle: 1 << 16,
        pool: None,
        launches: 0,
        is_hung: false,
        logged: HashSet::new(),
    }))
});

fn enter(name: &str, body: impl FnOnce(&mut Driver) -> Result) -> u32 {
    let outcome = match &*DRIVER {
        Err(problem) => refuse(Status::INVALID_VALUE, problem),
        Ok(driver) => {
            let driver = &mut driver.lock().unwrap_or_else(PoisonError::into_inner);
            let call = || {
                driver
                    .log_call(name)
                    .and_then(|()| driver.planted(name))
                    .and_then(|()| body(driver))
            };
            catch_unwind(AssertUnwindSafe(call)).unwrap_or_else(|_| {
                refuse(Status::UNKNOWN, format!("{name} met a bug in the emulator"))
            })
        }
    };
    outcome.err().map_or(0, |status| status.0)
}

/// Writes a result through the caller's pointer.
///
/// # Safety
/// The pointer is null, or valid for a write.
unsafe fn give<T>(pointer: *mut T, value: T) -> Result {
    if pointer.is_null() {
        return Err(Status::INVALID_VALUE);
    }
    // SAFETY: passed on to the caller.
    unsafe { pointer.write(value) };
    Ok(())
}

/// Appends a line with one write, so that several processes can share the file.
fn append(path: Option<&Path>, line: &str) -> Result {
    let Some(path) = path else { return Ok(()) };
    let file = std::fs::OpenOptions::new().create(true).append(true).open(path);
    file.and_then(|mut file| file.write_all(format!("{line}\n").as_bytes())).or_else(|error| {
        refuse(Status::UNKNOWN, format!("{} cannot be written: {error}", path.display()))
    })
}

impl Driver {
    fn new_handle(&mut self) -> Handle {
        self.last_handle += 1;
        self.last_handle
    }

    /// Fails if `EMULATOR_ERRORS` names this call.
    fn planted(&self, call: &str) -> Result {
        let error = self.settings.errors.iter().find(|error| error.0 == call);
        error.map_or(Ok(()), |error| Err(Status(error.1)))
    }

    fn log_call(&self, line: &str) -> Result {
        append(self.settings.calls.as_deref(), line)
    }

    /// Adds a line to `EMULATOR_LOG` the first time that it happens.
    fn log_once(&mut self, line: &str) -> Result {
        match self.settings.log.is_some() && self.logged.insert(line.into()) {
            true => append(self.settings.log.as_deref(), line),
            false => Ok(()),
        }
    }

    /// The ordinal of the calling thread's card, if its context can be used.
    fn current(&self) -> Result<usize> {
        if !self.initialised {
            return Err(Status::NOT_INITIALIZED);
        }
        let ordinal = CURRENT.get().checked_sub(1).ok_or(Status::INVALID_CONTEXT)?;
        self.contexts[ordinal].sticky.map_or(Ok(ordinal), Err)
    }
}
