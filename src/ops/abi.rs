//! The kernels' structs, constants and layouts of shared memory, which build.rs makes of
//! `kernels/args/`. There is a module for each header.
#![allow(dead_code, unused_imports, non_camel_case_types, clippy::all, reason = "it is C")]

use std::cmp::max;

use crate::device::Pointer;

type float = f32;
type double = f64;
type float4 = [f32; 4];
type uint4 = [u32; 4];

fn round_up(count: usize, multiple: usize) -> usize {
    count.next_multiple_of(multiple)
}

include!(concat!(env!("OUT_DIR"), "/abi.rs"));
