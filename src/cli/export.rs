//! `engine export`

use std::fs::File;
use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use super::common::{Common, refuse, write};
use crate::api::{Error, HeaderOptions, Policy, Prefix, Result};
use crate::progress::note;
use crate::report::{FORMAT, VERSION};
use crate::store::{read_limited, write_atomically};

#[derive(Clone, Copy, clap::ValueEnum)]
enum Language {
    /// One C99 header, with no allocation and no dependency
    C,
    /// A model in standard ONNX operators, from `x` to `decision`
    Onnx,
}

#[derive(clap::Args)]
pub(super) struct Args {
    /// A policy.safetensors
    policy: PathBuf,
    /// What to write [default: onnx if --out ends in .onnx, and else c]
    #[arg(long)]
    to: Option<Language>,
    /// Write it to this file, and not on standard output
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// Replace that file even if it is no earlier export
    #[arg(long, requires = "out")]
    force: bool,
    /// What every name in the header starts with, so that a program can hold several policies
    #[arg(long, default_value = "policy")]
    prefix: Prefix,
    /// Leave out the names of the columns, the classes and the sensors
    #[arg(long)]
    no_names: bool,
}

pub(super) fn run(args: &Args, common: &Common) -> Result<()> {
    let policy = Policy::load(&args.policy)?;
    let out = args.out.as_ref().and_then(|out| out.canonicalize().ok());
    if out.is_some() && out == args.policy.canonicalize().ok() {
        return Err(Error::Usage("--out names the policy itself. Choose another file.".into()));
    }
    if let Some(out) = args.out.as_ref().filter(|out| !args.force && !is_replaceable(out)) {
        let fix = "Add --force to replace it, or choose another --out.";
        return Err(Error::file(out, "already exists, and is no earlier export", fix));
    }
    let extension = args.out.as_ref().and_then(|out| out.extension());
    let is_onnx = extension.is_some_and(|extension| extension.eq_ignore_ascii_case("onnx"));
    match args.to.unwrap_or(if is_onnx { Language::Onnx } else { Language::C }) {
        Language::C => c_header(&policy, args, common),
        Language::Onnx => onnx_model(&policy, args, common),
    }
}

/// Whether nothing is lost by writing there: it is no file, or is empty, or starts as an export does.
fn is_replaceable(path: &Path) -> bool {
    let start = || File::open(path).and_then(|file| read_limited(file, 64));
    // An ONNX model has its format's version, and then the length and the name of its producer.
    let is_ours = |start: Vec<u8>| match &start[..] {
        [0x08, _, 0x12, _, producer @ ..] => producer.starts_with(b"bracket-engine"),
        text => text.is_empty() || text.starts_with(b"/* Written by bracket-engine "),
    };
    !path.is_file() || start().is_ok_and(is_ours)
}

fn save(path: &Path, bytes: &[u8]) -> Result<()> {
    write_atomically(path, bytes, "Choose a file that can be written, on a disk with room.")
}

fn onnx_model(policy: &Policy, args: &Args, common: &Common) -> Result<()> {
    refuse("--to onnx", "--prefix", args.prefix != Prefix::default())?;
    refuse("--to onnx", "--no-names", args.no_names)?;
    let model = policy.to_onnx();
    match &args.out {
        Some(path) => {
            save(path, &model)?;
            let json =
                serde_json::json!({"format": FORMAT, "version": VERSION, "bytes": model.len()});
            common.print(&json, String::new)
        }
        None if common.json || io::stdout().is_terminal() => Err(Error::Usage(
            "an ONNX model is binary. Give --out policy.onnx, or send it to a file without --json."
                .into(),
        )),
        None => write(model),
    }
}

fn c_header(policy: &Policy, args: &Args, common: &Common) -> Result<()> {
    let options = HeaderOptions { prefix: args.prefix.clone(), without_names: args.no_names };
    let header = policy.to_c_with(&options);
    let size = policy.footprint();
    let json = serde_json::json!({
        "format": FORMAT,
        "version": VERSION,
        "header": header.text,
        "flash_bytes": size.bytes,
        "name_bytes": header.name_bytes,
        "stack_bytes": header.stack_bytes,
        "multiply_adds": size.multiply_adds,
    });
    let names = match header.name_bytes {
        0 => String::new(),
        bytes => format!(" Its names take {bytes} bytes more, if they are used."),
    };
    note(format_args!(
        "The header needs {} bytes of flash beside its code, about {} bytes of stack, and {} \
         multiply-adds for a row.{names}",
        size.bytes, header.stack_bytes, size.multiply_adds
    ));
    args.out.iter().try_for_each(|path| save(path, header.text.as_bytes()))?;
    common.print(&json, || if args.out.is_some() { String::new() } else { header.text })
}
