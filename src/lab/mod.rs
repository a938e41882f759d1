//! What researchers run on the kernels themselves.

pub mod bench;
pub mod check;
pub mod compare;
pub mod custom;
pub mod first_use;
mod fused_checks;
pub mod libtorch;
pub mod lp_case;
mod op_checks;
mod resnet_checks;
mod restart;
mod timing;
mod training_checks;
pub mod tune;
mod tuning;
