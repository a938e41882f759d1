//! The ops. Each has a formula, an f64 reference, a CPU form, a CUDA form and its cases.
//!
//! An op is a struct that holds its buffers, so running it again allocates nothing. Constructors
//! assert that the shapes fit, and allocate the outputs or assert that they overlap no input.
//! The unsafe code in the kernels and launches rests on those two facts.

mod abi;
pub mod assign;
pub mod batch;
pub mod batch_norm;
pub mod collect;
mod conv_net;
pub mod conv_sweep;
mod fused;
pub mod gather;
pub mod gemm;
pub mod gram;
pub mod host;
pub mod import;
pub mod lenet_step;
pub mod linear_sweep;
pub mod logit_diff;
pub mod loss;
pub mod mean_pool;
mod microkernel;
pub mod mlp_sweep;
pub mod narrow_sweep;
pub mod net_sweep;
pub mod optimizer;
pub mod peak;
pub mod relu;
pub mod resnet;
pub mod select;
pub mod shortcut;
pub mod shuffle;
pub mod sparse_linear;
pub mod tensor_peak;
#[cfg(test)]
mod tests;
mod winograd;

use crate::runtime::OpInfo;

/// The ops that train a net through the autograd.
pub static AUTOGRAD_OPS: &[&OpInfo] = &[
    &shuffle::INFO,
    &gather::INFO,
    &gemm::CONV[0],
    &gemm::CONV[1],
    &gemm::CONV[2],
    &gemm::LINEAR[0],
    &gemm::LINEAR[1],
    &gemm::LINEAR[2],
    &relu::RELU[0],
    &relu::RELU[1],
    &relu::RELU_POOL[0],
    &relu::RELU_POOL[1],
    &logit_diff::INFO,
    &loss::CROSS_ENTROPY,
    &loss::METHOD_LOSS,
    &optimizer::SGD,
    &optimizer::ADAM,
    &batch::ADVANCE,
];

/// The further ops that a residual net needs.
pub static RESIDUAL_OPS: &[&OpInfo] = &[
    &gemm::PADDED_CONV[0],
    &gemm::PADDED_CONV[1],
    &gemm::PADDED_CONV[2],
    &batch_norm::FORWARD,
    &batch_norm::INFERENCE,
    &batch_norm::BACKWARD,
    &shortcut::BACKWARD,
    &mean_pool::MEAN_POOL[0],
    &mean_pool::MEAN_POOL[1],
    &optimizer::MOMENTUM,
];

/// The ops that have no plain variant. Where theirs does not fit the GPU or fails its check, the
/// layers' own ops do their work.
pub static OPTIONAL_OPS: &[&OpInfo] = &[&lenet_step::INFO, &conv_sweep::INFO, &resnet::INFO];

pub fn is_optional(info: &OpInfo) -> bool {
    OPTIONAL_OPS.iter().any(|optional| optional.name == info.name)
}

/// Every op.
pub fn all() -> impl Iterator<Item = &'static OpInfo> {
    let others = [
        &linear_sweep::INFO,
        &lenet_step::INFO,
        &mlp_sweep::INFO,
        &conv_sweep::INFO,
        &narrow_sweep::TRAIN,
        &narrow_sweep::SCORE,
        &resnet::INFO,
        &sparse_linear::FORWARD,
        &sparse_linear::WEIGHT_GRADIENT,
        &loss::TRACED_LOSS,
        &import::INFO,
        &collect::INFO,
        &assign::INFO,
        &assign::LP,
        &gram::INFO,
        &select::READOUT,
        &select::TOP_SCORES,
        &select::FIRST_FIRE,
        &select::THRESHOLD_SWEEP,
        &peak::ARITHMETIC,
        &peak::BANDWIDTH,
        &tensor_peak::INFO,
    ];
    AUTOGRAD_OPS.iter().chain(RESIDUAL_OPS).copied().chain(others)
}
