//! An emulator of `libcuda.so` that interprets PTX on the CPU. It is stricter than a card, and
//! counts what it executes. docs/emulator.md is its manual.
//!
//! A module's text goes through `ptx` to a syntax tree, and through `decode` and `isa` to a
//! `kernel`. `machine` runs that, and `driver` is the API around it all.

mod decode;
mod driver;
mod isa;
mod kernel;
mod machine;
mod ptx;
mod settings;
