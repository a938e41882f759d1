//! The libtorch baselines of `benches/libtorch/`, as processes that take turns with the engine.

mod build;

use std::cell::RefCell;
use std::io::{BufRead, BufReader, Read, Write};
use std::path::PathBuf;
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};
use std::time::Duration;

use itertools::Itertools;

use self::build::{Program, write_file};
use crate::error::{Error, Result};
use crate::progress::note;
use crate::runtime::Context;

/// How long libtorch's idle threads spin before they sleep. Its default of 200 ms would take a core
/// from the engine's turn; this still covers the gaps between its own ops.
const SPIN: Duration = Duration::from_millis(10);

/// The same work as one of our cases. `benches/libtorch/` says what each kind's numbers are.
pub struct Work {
    pub kind: &'static str,
    pub numbers: Vec<f64>,
    pub files: Vec<(&'static str, Vec<f32>)>,
}

impl Work {
    /// It has no files yet. Its numbers are the sizes, and then any other settings.
    pub fn new(kind: &'static str, sizes: &[usize], settings: &[f64]) -> Self {
        let numbers =
            sizes.iter().map(|&size| size as f64).chain(settings.iter().copied()).collect();
        Self { kind, numbers, files: Vec::new() }
    }
}

struct Process {
    child: Child,
    pipes: RefCell<(ChildStdin, BufReader<ChildStdout>)>,
}

impl Process {
    /// Starts the process, and also returns its libtorch's version.
    fn start(command: &mut Command) -> Result<(Self, String)> {
        let started = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut child = started
            .map_err(|e| Error::Failed(format!("cannot start {:?}: {e}", command.get_program())))?;
        let pipes = child.stdin.take().zip(child.stdout.take().map(BufReader::new));
        let process = Self { pipes: RefCell::new(pipes.expect("both were piped")), child };
        let version = process.reply()?;
        Ok((process, version))
    }

    fn reply(&self) -> Result<String> {
        // Libraries may print lines of their own.
        for line in self.pipes.borrow_mut().1.by_ref().lines().map_while(std::io::Result::ok) {
            match line.split_once(' ').unwrap_or((&line, "")) {
                ("ok", rest) => return Ok(rest.into()),
                ("error", rest) => return Err(Error::Failed(format!("libtorch says: {rest}"))),
                _ => {}
            }
        }
        let stopped = "the libtorch baseline has stopped; any message of its own is above";
        Err(Error::Failed(stopped.into()))
    }

    fn ask(&self, command: &str) -> Result<String> {
        // If the write fails, the process has gone, and the missing reply says so.
        let _ = writeln!(self.pipes.borrow_mut().0, "{command}");
        self.reply()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // It holds nothing worth saving, and may have ended already.
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

pub struct Libtorch {
    pub version: String,
    /// This is set on a GPU if the program could be built only without its graph rungs.
    pub why_no_graphs: Option<String>,
    /// The C++ program, and perhaps the script for `torch.compile`.
    processes: Vec<Process>,
    folder: tempfile::TempDir,
}

/// Keeps this thread, and the processes that it starts, on one core. Otherwise each side has a core
/// of its own, which idles during the other's turns and is up to half slower on waking. That falls
/// on whichever has the fewest turns.
fn stay_on_this_core() {
    #[cfg(target_os = "linux")]
    {
        use rustix::thread::{CpuSet, sched_getcpu, sched_setaffinity};
        let mut cores = CpuSet::new();
        if let core @ ..CpuSet::MAX_CPU = sched_getcpu() {
            cores.set(core);
            // Where this is not allowed, the timings are only noisier.
            let _ = sched_setaffinity(None, &cores);
        }
    }
}

fn scratch() -> Result<tempfile::TempDir> {
    tempfile::tempdir().map_err(|error| {
        Error::Failed(format!("cannot make a temporary folder: {error}. Set TMPDIR."))
    })
}

/// Builds the program with every rung, and returns its place in the cache.
pub fn build_only(cuda: bool) -> Result<PathBuf> {
    let folder = scratch()?;
    match build::program(folder.path(), cuda)? {
        Program { why_no_graphs: Some(why), .. } => Err(Error::Failed(why)),
        Program { path, .. } if path.starts_with(folder.path()) => Err(Error::Failed(
            "the baseline builds, but cannot be kept. Set ENGINE_CACHE_DIR.".into(),
        )),
        Program { path, .. } => Ok(path),
    }
}

impl Libtorch {
    /// Builds the program if need be. `compiled` adds the rung of `torch.compile`.
    pub fn start(context: &Context, threads: usize, compiled: bool) -> Result<Self> {
        let folder = scratch()?;
        let gpu = context.device.gpu();
        let device = gpu.map_or("cpu".into(), |gpu| format!("cuda:{}", gpu.info().ordinal));
        let start = |command: &mut Command| {
            command.args([&device, &threads.to_string(), context.precision.name()]);
            command.env("OMP_NUM_THREADS", threads.to_string());
            command.env("KMP_BLOCKTIME", SPIN.as_millis().to_string());
            Process::start(command.current_dir(folder.path()))
        };
        let Program { path, why_no_graphs } = build::program(folder.path(), gpu.is_some())?;
        if threads == 1 && gpu.is_none() {
            stay_on_this_core();
        }
        let (process, version) = start(&mut Command::new(path))?;
        let mut processes = vec![process];
        if compiled {
            match start(Command::new("python3").arg(folder.path().join("compiled.py"))) {
                Ok((process, _)) => processes.push(process),
                Err(error) => note(format_args!(
                    "warning: there is no `compiled` rung, which needs PyTorch in python3: {error}"
                )),
            }
        }
        Ok(Self { version, why_no_graphs, processes, folder })
    }

    /// Replaces the case that was set up before.
    pub fn set_up(&self, work: &Work) -> Result<Vec<Rung<'_>>> {
        for (name, values) in &work.files {
            write_file(&self.folder.path().join(name), bytemuck::cast_slice(values))?;
        }

        let mut rungs = Vec::new();
        for process in &self.processes {
            let names =
                process.ask(&format!("case {} {}", work.kind, work.numbers.iter().join(" ")))?;
            rungs.extend(names.split_whitespace().map(|name| Rung { name: name.into(), process }));
        }
        Ok(rungs)
    }
}

/// One of libtorch's ways to do the work.
pub struct Rung<'a> {
    pub name: String,
    process: &'a Process,
}

impl Rung<'_> {
    fn numbers(&self, command: &str) -> Result<Vec<f64>> {
        // What is not a number becomes NaN, which passes no comparison.
        let reply = self.process.ask(command)?;
        Ok(reply.split_whitespace().map(|word| word.parse().unwrap_or(f64::NAN)).collect())
    }

    /// What one run from the start ends with. Ask before timing.
    pub fn result(&self) -> Result<Vec<f64>> {
        self.numbers(&format!("result {}", self.name))
    }

    pub fn time(&self, times: u64, threads: usize, cold: bool) -> Result<f64> {
        let reply =
            self.numbers(&format!("time {} {times} {threads} {}", self.name, u8::from(cold)))?;
        if threads > 1 {
            std::thread::sleep(SPIN);
        }
        let seconds = reply.first().copied().filter(|seconds| seconds.is_finite());
        seconds.ok_or_else(|| Error::Failed(format!("libtorch gave no time for {}", self.name)))
    }
}
