//! The papers' experiments.

pub mod cifar_cloud;
pub mod cifar_pair;
pub mod cloud;
mod compare;
pub mod merge;
pub mod mnist_odd_even;
pub mod options;
mod published;
