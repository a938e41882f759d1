//! The PTX that build.rs made, and what can be read off it.

/// What nvcc produced.
pub struct Build {
    /// The compiler's release, in the driver's notation: 13.0 is 13000.
    pub cuda: u32,
    /// The lowest compute capability served: 80 for sm_80.
    pub arch: u32,
    /// One text for each file in `kernels/`.
    pub modules: &'static [&'static str],
}

include!(concat!(env!("OUT_DIR"), "/ptx.rs"));

/// `None` in a build without nvcc.
pub fn build() -> Option<&'static Build> {
    BUILD.as_ref()
}

/// A version in the driver's notation, as people write it.
pub fn version_text(version: u32) -> String {
    format!("{}.{}", version / 1000, version % 1000 / 10)
}

/// Each entry point's name, and the size of the one struct that it takes.
pub fn entries(ptx: &str) -> impl Iterator<Item = (&str, usize)> {
    ptx.split(".entry ").skip(1).filter_map(|entry| {
        let (name, parameters) = entry.split_once(')')?.0.split_once('(')?;
        Some((name, parameters.split_once('[')?.1.split_once(']')?.0.parse().ok()?))
    })
}
