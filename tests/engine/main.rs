//! Whole commands, as a user runs them.

mod cuda;
mod data_dir;
mod lab;
mod lab_cuda;
mod no_gpu;
mod run;
mod sandbox;
mod stand_in;
