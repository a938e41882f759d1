//! A tall f64 matrix as `[chunk][column][CHUNK]`, and its products with vectors on the host.

use std::ops::{Deref, DerefMut};

use crate::device::Buffer;
use crate::error::Result;
use crate::ops::host::{Host, widely};

/// Rows that lie side by side. Sums over rows go chunk by chunk, whatever the threads.
pub const CHUNK: usize = crate::ops::abi::gram::CHUNK;

/// One number for each row of a chunk.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C, align(64))]
pub struct Run([f64; CHUNK]);

impl Deref for Run {
    type Target = [f64; CHUNK];
    #[inline(always)]
    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl DerefMut for Run {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.0
    }
}

impl Run {
    pub const ZERO: Self = Self::all(0.0);

    pub const fn all(value: f64) -> Self {
        Self([value; CHUNK])
    }

    /// Adds up `term` of each row, in an order that suits vectors.
    #[inline(always)]
    pub fn sum(term: impl Fn(usize) -> f64) -> f64 {
        let mut lanes = [0.0; 16];
        for first in 0..CHUNK / 16 {
            for (lane, total) in lanes.iter_mut().enumerate() {
                *total += term(16 * first + lane);
            }
        }
        for half in [8, 4, 2, 1] {
            for lane in 0..half {
                lanes[lane] += lanes[lane + half];
            }
        }
        lanes[0]
    }

    /// The listed columns of a chunk, each times its weight, added up.
    pub fn combine(chunk: &[Self], list: &[usize], weights: &[f64]) -> Self {
        assert_eq!(list.len(), weights.len());
        let mut out = Self::ZERO;
        widely(
            #[inline(always)]
            || {
                let (fours, rest) = list.as_chunks::<4>();
                for (&[a, b, c, d], &[p, q, r, s]) in fours.iter().zip(weights.as_chunks::<4>().0) {
                    let (a, b, c, d) = (&chunk[a], &chunk[b], &chunk[c], &chunk[d]);
                    for i in 0..CHUNK {
                        out[i] += (a[i] * p + b[i] * q) + (c[i] * r + d[i] * s);
                    }
                }
                for (&column, &weight) in rest.iter().zip(&weights[4 * fours.len()..]) {
                    for (out, value) in out.iter_mut().zip(chunk[column].iter()) {
                        *out += value * weight;
                    }
                }
            },
        );
        out
    }

    /// The dot product of each listed column of a chunk with this run.
    pub fn project(&self, chunk: &[Self], list: &[usize]) -> Vec<f64> {
        let mut out = vec![0.0; list.len()];
        widely(
            #[inline(always)]
            || {
                for (out, &column) in out.iter_mut().zip(list) {
                    let column = &chunk[column];
                    *out = Self::sum(|i| column[i] * self[i]);
                }
            },
        );
        out
    }
}

/// The sum of each chunk's vector, in order.
pub fn add_up(parts: impl IntoIterator<Item = Vec<f64>>) -> Vec<f64> {
    let add = |mut total: Vec<f64>, part: Vec<f64>| {
        total.iter_mut().zip(part).for_each(|(total, value)| *total += value);
        total
    };
    parts.into_iter().reduce(add).unwrap_or_default()
}

/// A matrix that never changes, which both the device and the host read.
pub struct Columns {
    pub(super) buffer: Buffer<f64>,
    /// The host needs its own copy only beside a GPU. On the CPU the buffer serves both.
    copy: Option<Vec<Run>>,
    pub chunks: usize,
    pub count: usize,
}

impl Columns {
    /// `fill` gets each chunk's number and its columns, which start at zero.
    pub fn new(
        host: &Host<'_>,
        chunks: usize,
        count: usize,
        fill: impl Fn(usize, &mut [Run]) + Sync,
    ) -> Result<Self> {
        let device = &host.context.device;
        let buffer = device.zeros::<f64>(chunks * count * CHUNK)?;
        let mut copy = device.gpu().map(|_| vec![Run::ZERO; chunks * count]);
        let runs = match &mut copy {
            Some(copy) => &mut copy[..],
            // SAFETY: nothing else has the buffer yet.
            None => bytemuck::cast_slice_mut(unsafe { buffer.all_mut() }),
        };
        let parts = runs.chunks_mut(count.max(1)).enumerate();
        host.map(parts, 4 * count * CHUNK, |(chunk, runs)| fill(chunk, runs));
        if let Some(copy) = &copy {
            device.write(&buffer, bytemuck::cast_slice(copy))?;
        }
        Ok(Self { buffer, copy, chunks, count })
    }

    pub fn chunk(&self, index: usize) -> &[Run] {
        let runs = match &self.copy {
            Some(copy) => &copy[..],
            // SAFETY: only `Gram` gets the buffer, and it never writes to it.
            None => bytemuck::cast_slice(unsafe { self.buffer.all() }),
        };
        &runs[index * self.count..][..self.count]
    }
}
