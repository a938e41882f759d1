//! Budget learning on hand-written CUDA kernels: sweeps of tiny local models that answer when they
//! can, and defer to a large cloud model when they cannot.
//!
//! Most work is done with the `engine` command; see the README. From Rust:
//!
//! - [`Engine::fit`] fits a certified [`Policy`] to a [`Table`].
//! - [`Policy::load`] and [`Policy::decide`] apply one, and need no device.
//! - [`Policy::audit`] and [`Policy::recalibrate`] keep one honest after it ships.
//! - [`Engine::fit_cascade`] fits a cascade of sensors to a [`Frame`].
//! - [`Engine::train`] and [`Engine::sweep`] train nets and a loss of your own: see [`sweep`].
//! - [`Gate::certify`] says when any other model may answer.
//! - [`two_stage`] is the bracketing paper's learner, with its sample-size bounds.
//!
//! ```no_run
//! use bracket_engine::{Engine, FitOptions, Table};
//!
//! let table = Table::read("calls.csv", "answer", &["id"])?;
//! let policy = Engine::open("auto")?.fit(&table, &FitOptions::default())?.policy;
//! match policy.decide(&[0.3, 17.0])?.answer {
//!     Some(class) => println!("{}", policy.classes()[class]),
//!     None => println!("ask the big model"),
//! }
//! # Ok::<(), bracket_engine::Error>(())
//! ```

#[doc(inline)]
pub use bracket_engine_core::api::*;
#[doc(hidden)]
pub use bracket_engine_core::internal;

// The core declares this symbol, and the linker joins the two.
#[unsafe(no_mangle)]
static BRACKET_ENGINE_BUILD: internal::Build = include!(concat!(env!("OUT_DIR"), "/build.rs"));
