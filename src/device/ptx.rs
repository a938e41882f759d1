//! The PTX and the machine code that build.rs made, and what can be read off any PTX.

use crate::build_info::BUILD;
pub use crate::build_info::{Kernels as Build, Module};

/// `None` in a build without nvcc.
pub fn build() -> Option<&'static Build> {
    BUILD.kernels.as_ref()
}

/// Every file of kernels. A build without nvcc has none.
pub fn modules() -> &'static [Module] {
    build().map_or(&[], |build| build.modules)
}

/// A version in the driver's notation, as people write it.
pub fn version_text(version: u32) -> String {
    format!("{}.{}", version / 1000, version % 1000 / 10)
}

impl std::fmt::Display for Build {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "CUDA {}, for sm_{} and later", version_text(self.cuda), self.arch)
    }
}

impl Module {
    /// The names of its entry points.
    pub fn entries(&self) -> impl Iterator<Item = &'static str> {
        entries(self.ptx).map(|entry| entry.name)
    }

    /// Whether a GPU of this architecture can run it.
    pub fn serves(&self, gpu_arch: u32) -> bool {
        self.arch == gpu_arch || self.arch < gpu_arch && !self.is_exact
    }

    /// Machine code runs on GPUs of its own major version, from its minor version on.
    pub fn machine_code(&self, gpu_arch: u32) -> Option<&'static [u8]> {
        let fits = |arch: u32| arch / 10 == gpu_arch / 10 && arch <= gpu_arch;
        self.cubins.iter().find(|cubin| fits(cubin.0)).map(|cubin| cubin.1)
    }

    /// The number that stands before `unit`, such as "registers", in an entry point's report.
    pub fn usage(&self, entry: &str, unit: &str) -> Option<usize> {
        let report = self.report.split_once(&format!("Function properties for {entry}\n"))?.1;
        let of_entry = report.split("Compiling entry").next()?;
        of_entry.split_once(unit)?.0.split_whitespace().next_back()?.parse().ok()
    }
}

/// A kernel in some PTX.
pub struct Entry<'a> {
    pub name: &'a str,
    /// Their declarations.
    pub parameters: &'a str,
    body: &'a str,
}

impl Entry<'_> {
    /// The size of its first parameter, if that is a struct.
    pub fn struct_size(&self) -> Option<usize> {
        self.parameters.split(',').next()?.split_once('[')?.1.split_once(']')?.0.parse().ok()
    }

    /// The same, if it takes nothing else.
    pub fn argument_size(&self) -> Option<usize> {
        self.struct_size().filter(|_| !self.parameters.contains(','))
    }

    /// The size of the `T` in its `dynamic_shared<T>()`, or 0.
    pub fn shared_bytes(&self) -> usize {
        let rest = self.body.split_once("// dynamic_shared_bytes ").map(|(_, rest)| rest);
        rest.and_then(|rest| rest.split_whitespace().next()?.parse().ok()).unwrap_or(0)
    }
}

pub fn entries(ptx: &str) -> impl Iterator<Item = Entry<'_>> {
    ptx.split(".entry ").skip(1).filter_map(|entry| {
        let (head, body) = entry.split_once(')')?;
        let (name, parameters) = head.split_once('(')?;
        Some(Entry { name: name.trim(), parameters, body })
    })
}
