//! The papers' experiments.

pub mod cifar_pair;
pub mod cloud;
mod compare;
pub mod mnist_odd_even;
mod published;
