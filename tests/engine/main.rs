//! Whole commands, as a user runs them.

#[cfg(unix)]
mod baseline;
mod beyond;
mod browser;
mod cascade;
mod certificate;
mod cifar;
mod columns;
mod counts;
mod cuda;
mod data_dir;
mod emulator;
#[cfg(target_os = "linux")]
mod firmware;
mod first_use;
mod fit;
#[cfg(unix)]
mod gpu_check;
mod lab;
mod lab_cuda;
mod monitoring;
mod no_gpu;
#[cfg(unix)]
mod out_dir;
mod programs;
mod report;
mod run;
mod sandbox;
mod search;
