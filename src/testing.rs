//! What the tests of readers share.

use proptest::test_runner::{Config, RngSeed};

use crate::error::Result;

#[track_caller]
pub fn says<T>(outcome: Result<T>, parts: &[&str]) {
    let Err(error) = outcome else { panic!("no error, where one should say {parts:?}") };
    let message = error.to_string();
    assert!(parts.iter().all(|part| message.contains(part)), "{parts:?} is not in: {message}");
}

/// Makes a property test try the same cases on every run.
pub fn seeded(cases: u32, seed: u64) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(seed), failure_persistence: None, ..Config::default() }
}

/// Makes an npy file of version 1, with a header in Latin-1 that may be malformed.
pub fn npy(descr: &str, fortran: &str, shape: &str, values: &[u8]) -> Vec<u8> {
    let header = format!("{{'descr': {descr}, 'fortran_order': {fortran}, 'shape': ({shape})}}\n");
    let header = Vec::from_iter(header.chars().map(|letter| letter as u8));
    [&b"\x93NUMPY\x01\0"[..], &(header.len() as u16).to_le_bytes(), &header, values].concat()
}
