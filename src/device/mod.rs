//! Where the work runs: buffers, CPU threads and vector dispatch, and the CUDA context.

mod args;
mod backend;
mod buffer;
mod choice;
mod driver;
mod exchange;
mod floats;
mod gpu;
mod gpu_info;
mod modules;
mod pool;
pub mod ptx;
pub mod simd;

pub(crate) use args::args;
pub use args::{Arg, Args, Checks, Pointer};
pub use backend::{Backend, Device, describe_cpu};
pub use buffer::{Buffer, assert_disjoint};
pub use choice::Choice;
pub use driver::has_a_gpu;
pub use exchange::Lent;
pub use gpu::{Gpu, Graph, Grid, LAUNCH_SUFFIX};
pub use gpu_info::{GpuInfo, built_kernels};
pub use pool::Pool;
