//! `sum += a b` on operands that stay in registers, some number of rounds. It measures the tensor
//! cores' arithmetic through `mma.sync`.

use crate::ops::abi;
use crate::runtime::prelude::*;

pub static INFO: OpInfo = OpInfo::new("peak-tensor", VARIANTS, cases).only_on_a_gpu();
const VARIANTS: Variants = &[
    &CudaVariant::new("mma-tf32", "peak_mma_tf32", GRID).at(Precision::Tf32),
    &CudaVariant::new("mma-bf16", "peak_mma_bf16", GRID).at(Precision::Bf16),
    &CudaVariant::new("mma-f16", "peak_mma_f16", GRID).at(Precision::F16),
];
const GRID: PlanOf<TensorPeak> = |op, _| Some(Grid::covering(op.values.len()));

/// A warp's independent sums.
const CHAINS: usize = 8;

/// A value is the thread's whole row of `a`. All of `b` is 1 / 16.
pub struct TensorPeak {
    values: Buffer<f32>,
    rounds: u32,
}

fn depth(precision: Precision) -> usize {
    if precision == Precision::Tf32 { 8 } else { 16 }
}

impl TensorPeak {
    /// Makes the op on so many thread blocks.
    pub fn new(device: &Device, blocks: usize, rounds: u32) -> Result<Self> {
        // Zeros would spare the tensor cores power, and let them run faster than on real data.
        let rows = (0..=u8::MAX).cycle().take(256 * blocks).map(|at| f32::from(at / 4) - 31.5);
        Ok(Self { values: device.upload(&Vec::from_iter(rows))?, rounds })
    }

    pub fn flops(&self, precision: Precision) -> usize {
        self.values.len() / 32 * CHAINS * self.rounds as usize * 2 * 16 * 8 * depth(precision)
    }
}

impl Op for TensorPeak {
    fn info(&self) -> &'static OpInfo {
        &INFO
    }

    fn work(&self) -> Work {
        Work::new(&[self.values.len()], 0)
    }

    fn cpu(&self, _: Cpu<'_>) {
        unreachable!("the CPU has no variant of this op")
    }

    fn cuda(&self, launch: &Launch<'_>) -> Result<()> {
        let Self { values, rounds } = self;
        // SAFETY: there is a value for each thread of whole blocks.
        unsafe { launch.queue(&args!(abi::peak::TensorPeakArgs { values, rounds })) }
    }

    /// The kernel divides the sums by what they should have grown by, and takes the negative.
    fn reference(&self, device: &Device, _: Precision) -> Result<Vec<Expected>> {
        let negated = widen(device, &self.values)?.into_iter().map(|value| -value).collect();
        Ok(vec![Expected::new("values", &self.values, negated, 1e-6).in_place()])
    }
}

fn cases(_: &Shapes) -> Vec<Case> {
    vec![Case::new("3x19", |f| TensorPeak::new(f.device, 3, 19))]
}
