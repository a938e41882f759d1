//! Whole commands, as a user runs them.

mod beyond;
mod browser;
mod cascade;
mod cifar;
mod cuda;
mod data_dir;
mod fit;
mod lab;
mod lab_cuda;
mod no_gpu;
mod report;
mod run;
mod sandbox;
mod stand_in;
