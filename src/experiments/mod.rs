//! The papers' experiments, and fitting a user's table.

pub mod cascade;
pub mod cascade_data;
pub mod cifar_cloud;
pub mod cifar_pair;
pub mod cloud;
mod compare;
pub mod constructions;
pub mod fit;
pub mod merge;
pub mod mnist;
pub mod options;
pub mod outcome;
mod published;
pub mod synthetic;
