//! Where the work runs: buffers, CPU threads and vector dispatch, and the CUDA context.

mod args;
mod backend;
mod buffer;
mod card;
mod choice;
mod driver;
mod gpu;
mod modules;
mod pool;
pub mod ptx;
pub mod simd;

pub(crate) use args::args;
pub use args::{Arg, Args};
pub use backend::{Backend, Device, describe_cpu};
pub use buffer::{Buffer, assert_disjoint};
pub use card::{Card, built_kernels};
pub use choice::Choice;
pub use gpu::{Gpu, Graph, Grid};
pub use pool::Pool;
