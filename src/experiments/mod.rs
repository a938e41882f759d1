//! The papers' experiments.

pub mod cifar_cloud;
pub mod cloud;
mod compare;
pub mod mnist_odd_even;
mod published;
