//! The op, and the tables of its kernels.

use crate::ops::net_sweep::NetSweep;

pub type ConvSweep = NetSweep<Tables>;

#[derive(Default)]
pub struct Tables {}
