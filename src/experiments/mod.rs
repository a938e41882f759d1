//! The papers' experiments.

pub mod cascade;
pub mod cascade_data;
pub mod cifar_cloud;
pub mod cifar_pair;
pub mod cloud;
mod compare;
pub mod merge;
pub mod mnist_odd_even;
pub mod options;
mod published;
