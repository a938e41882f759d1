//! What the top-level build.rs made. lib.rs embeds it, so that a new kernel or commit only relinks.

#![allow(missing_docs, reason = "only build.rs names these")]

pub struct Build {
    pub commit: &'static str,
    pub rustc: &'static str,
    /// `None` in a build without nvcc.
    pub kernels: Option<Kernels>,
}

/// What nvcc produced.
pub struct Kernels {
    /// The compiler's release, in the driver's notation: 13.0 is 13000.
    pub cuda: u32,
    /// The lowest compute capability served: 80 for sm_80.
    pub arch: u32,
    pub modules: &'static [Module],
    /// The compiler's path, and each file of `kernels/` by name, for compiling a user's kernel.
    pub nvcc: &'static str,
    pub sources: &'static [(&'static str, &'static str)],
}

/// One `.cu` file of `kernels/`.
pub struct Module {
    pub name: &'static str,
    /// The lowest compute capability that its PTX serves.
    pub arch: u32,
    /// Whether it serves no later one.
    pub is_exact: bool,
    pub ptx: &'static str,
    /// What `ptxas -v` said of it, for that architecture.
    pub report: &'static str,
    /// Machine code, each with the architecture that it is for.
    pub cubins: &'static [(u32, &'static [u8])],
}

// SAFETY: lib.rs defines the symbol, with this type.
#[cfg(not(test))]
unsafe extern "Rust" {
    #[link_name = "BRACKET_ENGINE_BUILD"]
    pub safe static BUILD: Build;
}

/// The unit tests run on the CPU.
#[cfg(test)]
pub static BUILD: Build = Build { commit: "unknown", rustc: "unknown", kernels: None };
