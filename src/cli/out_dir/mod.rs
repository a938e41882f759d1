//! Where a command's results go. Earlier results are replaced only under `--force`.

mod names;
mod replace;

use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};

use itertools::Itertools;

use self::replace::FIX;
use crate::api::{Error, Result, Results};
use crate::progress::note;
use crate::store::check_writable;

/// What a command writes.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    /// An earlier run's policies would pass for its own, and so must go.
    Run,
    /// Its folder may be that of a run, whose policies must stay.
    Report,
    Bench,
    /// Its files have names of their own, so that they can lie beside the policy.
    Audit,
}

// The flags that say where a command's results go.
#[derive(clap::Args)]
pub(super) struct Destination {
    /// The folder for the results, their page and any policies [default: a new one under runs/]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Replace earlier results in that folder
    #[arg(long)]
    force: bool,
}

impl Destination {
    pub(super) fn open(&self, name: String, kind: Kind) -> Result<OutDir> {
        OutDir::new(self.out.as_deref(), name, kind, self.force)
    }
}

pub(super) struct OutDir {
    /// `--out` or, under `--force`, the folder under `runs/`.
    chosen: Option<PathBuf>,
    /// Otherwise, that folder's name. A number is added if it is taken.
    name: String,
    kind: Kind,
    force: bool,
    /// The chosen folder, locked for as long as the command runs.
    _lock: Option<File>,
}

/// A file system without locks gives `None`.
fn lock(folder: &Path) -> Result<Option<File>> {
    let Ok(file) = File::open(folder) else { return Ok(None) };
    match file.try_lock() {
        Err(TryLockError::WouldBlock) => Err(Error::file(
            folder,
            "is in use by another command, which will write its results there",
            "Wait for that to end, or choose another --out.",
        )),
        locked => Ok(locked.ok().map(|()| file)),
    }
}

impl OutDir {
    /// Fails now, rather than after the work.
    pub(super) fn new(
        chosen: Option<&Path>,
        name: String,
        kind: Kind,
        force: bool,
    ) -> Result<Self> {
        let chosen = chosen.map(PathBuf::from).or(force.then(|| Path::new("runs").join(&name)));
        let mut out = Self { chosen, name, kind, force, _lock: None };
        let folder = out.chosen.as_deref().unwrap_or(Path::new("runs"));
        check_writable(&folder.join(out.results()), FIX)?;
        out._lock = out.chosen.as_deref().map_or(Ok(None), lock)?;
        out.check_free()?;
        Ok(out)
    }

    /// Fails if one of the command's inputs could be overwritten.
    pub(super) fn sparing<'a>(self, inputs: impl IntoIterator<Item = &'a Path>) -> Result<Self> {
        let at_risk = self.chosen.as_deref().map(|folder| self.at_risk(folder)).unwrap_or_default();
        let at_risk = Vec::from_iter(at_risk.iter().flat_map(|path| path.canonicalize()));
        let is_at_risk =
            |input: &&Path| input.canonicalize().is_ok_and(|real| at_risk.contains(&real));
        let Some(input) = inputs.into_iter().find(is_at_risk) else { return Ok(self) };
        let problem = "is an input, and has the name of a file that the results would replace";
        Err(Error::file(input, problem, "Rename it, or choose another --out."))
    }

    fn results(&self) -> &'static str {
        match self.kind {
            Kind::Run | Kind::Report => "results.json",
            Kind::Bench => "bench.json",
            Kind::Audit => "audit.json",
        }
    }

    /// The results first.
    fn at_risk(&self, folder: &Path) -> Vec<PathBuf> {
        let others = if self.kind == Kind::Run { names::at_risk(folder) } else { Vec::new() };
        let results = Some(folder.join(self.results())).filter(|path| path.exists());
        results.into_iter().chain(others).collect()
    }

    fn check_free(&self) -> Result<()> {
        let folder = self.chosen.as_deref().filter(|_| !self.force);
        let taken = folder.and_then(|folder| self.at_risk(folder).into_iter().next());
        let fix = "Add --force to replace it, or choose another --out.";
        taken.map_or(Ok(()), |path| Err(Error::file(&path, "already exists", fix)))
    }

    /// Making the folder claims it, so two runs that end together get one each.
    fn claim(&self) -> PathBuf {
        let taken = |folder: &Path| {
            fs::create_dir(folder).is_err_and(|e| e.kind() == std::io::ErrorKind::AlreadyExists)
        };
        let mut folder = Path::new("runs").join(&self.name);
        let mut number = 1;
        // If this fails so will the write, which says why.
        let _ = fs::create_dir_all("runs");
        while taken(&folder) {
            number += 1;
            folder.set_file_name(format!("{}.{number}", self.name));
        }
        folder
    }

    /// Writes results with their page and their other files, which they then list.
    pub(super) fn save(&self, results: &mut Results) -> Result<()> {
        let page = if self.kind == Kind::Audit { "audit.html" } else { "report.html" };
        let files = [results.files(), vec![(page.into(), results.html().into())]].concat();
        // A report may replace a run's results, whose other files stay.
        let kept = self.chosen.as_deref().filter(|_| self.kind == Kind::Report).map(names::listed);
        let names = files.iter().map(|file| file.0.clone()).chain(kept.unwrap_or_default());
        results.header.files = names.unique().collect();
        let path = self.write(&results.json()?, &files)?;
        note(format_args!("Results are in {}, with {page} beside it", path.display()));
        Ok(())
    }

    /// Writes the results and the other files as one, and returns the results' path. Of what was
    /// there, only the earlier run's files, an audit of its policy, and those of the same names go.
    pub(super) fn write(&self, json: &str, others: &[(String, Vec<u8>)]) -> Result<PathBuf> {
        // Another program may have put files there meanwhile. This run's work is not lost for that.
        let chosen = self.chosen.clone().filter(|_| {
            let warn =
                |error: &Error| note(format_args!("warning: {error} This run goes under runs/."));
            self.check_free().inspect_err(warn).is_ok()
        });
        let folder = chosen.unwrap_or_else(|| self.claim());
        let results = folder.join(self.results());
        let others = others.iter().map(|(name, bytes)| (name.as_str(), bytes.as_slice()));
        let files = Vec::from_iter(others.chain([(self.results(), json.as_bytes())]));
        let earlier = (self.kind == Kind::Run)
            .then(|| [names::listed(&folder), names::of_an_audit(&folder)].concat());
        replace::replace(&folder, &files, &earlier.unwrap_or_default()).map(|()| results)
    }
}
