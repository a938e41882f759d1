//! `engine kernels`

use std::iter::once;

use itertools::Itertools;
use serde::Serialize;

use super::common::Common;
use crate::device::built_kernels;
use crate::device::ptx::{self, Module};
use crate::device::simd::Isa;
use crate::error::{Error, Result};
use crate::ops;
use crate::report::{FORMAT, VERSION, cells, plain_table};

#[derive(clap::Args)]
pub(super) struct Args {
    /// Only the ops and kernels whose names hold this text
    filter: Option<String>,
    /// Print the PTX of the one file of kernels that the filter names
    #[arg(long, requires = "filter", conflicts_with = "json")]
    show_ptx: bool,
}

#[derive(Serialize)]
struct Listing {
    format: u32,
    version: &'static str,
    /// `None` in a build without nvcc.
    build: Option<String>,
    cpu_variants: Vec<&'static str>,
    ops: Vec<Variants>,
    kernels: Vec<Kernel>,
}

#[derive(Serialize)]
struct Variants {
    op: &'static str,
    cuda_variants: Vec<&'static str>,
}

#[derive(Serialize)]
struct Kernel {
    name: &'static str,
    file: String,
    registers: usize,
    /// This is the static shared memory, to which a launch may add.
    shared_bytes: usize,
    spill_bytes: usize,
    local_bytes: usize,
}

fn show_ptx(common: &Common, filter: &str, named: impl Fn(&str) -> bool) -> Result<()> {
    let modules = built_kernels()?.modules;
    // The whole name of a file or of a kernel comes before a part of one.
    let is_named =
        |module: &&Module| module.name == filter || module.entries().any(|name| name == filter);
    let mut found = modules.iter().filter(is_named).collect_vec();
    if found.is_empty() {
        found.extend(modules.iter().filter(|module| module.entries().any(&named)));
    }
    let [module] = found[..] else {
        let problem = format!("{filter:?} is in {} files of kernels", found.len());
        let names = modules.iter().map(|module| module.name).join(", ");
        return Err(Error::Usage(format!("{problem}. Name one of: {names}")));
    };
    common.print(&(), || module.ptx.into())
}

pub(super) fn run(args: &Args, common: &Common) -> Result<()> {
    let filter = args.filter.as_deref().unwrap_or_default();
    let named = |name: &str| name.replace('_', "-").contains(&filter.replace('_', "-"));
    if args.show_ptx {
        return show_ptx(common, filter, named);
    }
    let mut kernels = Vec::new();
    for module in ptx::modules() {
        for name in module.entries().filter(|name| named(name) || named(module.name)) {
            let usage = |unit| module.usage(name, unit).unwrap_or(0);
            kernels.push(Kernel {
                name,
                file: format!("{}.cu", module.name),
                registers: usage("registers"),
                shared_bytes: usage("bytes smem"),
                spill_bytes: usage("bytes spill stores"),
                local_bytes: usage("bytes stack frame"),
            });
        }
    }
    let mut ops = Vec::new();
    for info in ops::all().filter(|info| named(info.name)) {
        let cuda_variants = info.cuda_variants().map(|row| row.name).collect();
        ops.push(Variants { op: info.name, cuda_variants });
    }
    if ops.is_empty() && kernels.is_empty() {
        let problem = format!("no op's or kernel's name holds {filter:?}");
        return Err(Error::Usage(format!("{problem}. Leave it out to see them all.")));
    }
    let build = ptx::build().map(ToString::to_string);
    let cpu_variants = Isa::available().into_iter().map(Isa::name).collect();
    let listing = Listing { format: FORMAT, version: VERSION, build, cpu_variants, ops, kernels };
    common.print(&listing, || text(&listing))
}

fn text(listing: &Listing) -> String {
    let ops = listing.ops.iter().map(|op| cells![op.op, op.cuda_variants.join(", ")]);
    let ops =
        plain_table(once(cells!["op", "CUDA variants, the default first"]).chain(ops), usize::MAX);
    let kernels = listing
        .kernels
        .iter()
        .map(|k| cells![k.name, k.file, k.registers, k.shared_bytes, k.spill_bytes, k.local_bytes]);
    let kernels = match &listing.build {
        None => "This engine was built without nvcc, so it has no CUDA kernels.".into(),
        Some(build) => {
            let header =
                once(cells!["kernel", "file", "registers", "static shared", "spilled", "local"]);
            let sizes = "Sizes are in bytes, as ptxas gives them for that architecture.";
            format!("{}\n\nBuilt with {build}. {sizes}", plain_table(header.chain(kernels), 2))
        }
    };
    format!("{ops}\n\nOn this CPU every op has: {}\n\n{kernels}\n", listing.cpu_variants.join(", "))
}
