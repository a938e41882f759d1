//! `value = value * factor + addend`, some number of rounds. One round on a large buffer measures a
//! device's bandwidth, and many rounds in registers its arithmetic.

use crate::ops::abi;
use crate::runtime::prelude::*;

pub static ARITHMETIC: OpInfo = OpInfo::new("peak-arithmetic", VARIANTS, |_| cases(19));
pub static BANDWIDTH: OpInfo = OpInfo::new("peak-bandwidth", VARIANTS, |_| cases(1));
const VARIANTS: Variants = &[&CudaVariant::new("plain", "{op}", |op: &Peak, _| {
    Some(Grid::covering(op.values.len() / if op.rounds == 1 { 4 } else { 16 }))
})];

/// Independent sums: enough to cover the latency of two FMA units, and few enough for 16 registers.
const CHAINS: usize = 12;
const BLOCK: usize = CHAINS * TILE;
/// The values drift toward 1, and so never become subnormal.
const FACTOR: f32 = 0.99;
const ADDEND: f32 = 0.01;

pub struct Peak {
    values: Buffer<f32>,
    rounds: u32,
}

impl Peak {
    /// Makes the op on at least `count` values.
    pub fn new(device: &Device, count: usize, rounds: u32) -> Result<Self> {
        Ok(Self { values: device.zeros(count.next_multiple_of(BLOCK))?, rounds })
    }

    pub fn cost(&self) -> Cost {
        let count = self.values.len();
        Cost::new(&[count], 2 * count * self.rounds as usize, 8 * count)
    }
}

impl Kernel for Peak {
    /// A task is one `BLOCK` of values.
    #[inline(always)]
    unsafe fn run<S: Simd>(&self, simd: S, tasks: Range<usize>) {
        // SAFETY: these values belong to these tasks.
        let values = unsafe { self.values.part_mut(tasks.start * BLOCK, tasks.len() * BLOCK) };
        let (factor, addend) = (Floats::splat(simd, FACTOR), Floats::splat(simd, ADDEND));
        for values in values.chunks_exact_mut(CHAINS * S::F32_LANES) {
            let mut chains = [factor; CHAINS];
            for (i, chain) in chains.iter_mut().enumerate() {
                *chain = Floats::load(simd, values, i * S::F32_LANES);
            }
            for _ in 0..self.rounds {
                for chain in &mut chains {
                    *chain = chain.mul_add(factor, addend);
                }
            }
            for (i, chain) in chains.into_iter().enumerate() {
                chain.store(values, i * S::F32_LANES);
            }
        }
    }
}

impl Op for Peak {
    fn info(&self) -> &'static OpInfo {
        if self.rounds == 1 { &BANDWIDTH } else { &ARITHMETIC }
    }

    fn work(&self) -> Work {
        Work::new(&[self.values.len()], self.cost().flops)
    }

    fn cpu(&self, cpu: Cpu<'_>) {
        cpu.launch(self, self.values.len() / BLOCK, BLOCK * self.rounds as usize);
    }

    fn cuda(&self, launch: &Launch<'_>) -> Result<()> {
        let args = args!(abi::peak::PeakArgs {
            values: self.values,
            count: self.values.len(),
            rounds: self.rounds,
            factor: FACTOR,
            addend: ADDEND,
        });
        // SAFETY: `new` made the count a multiple of 16.
        unsafe { launch.queue(&args) }
    }

    fn reference(&self, device: &Device, _: Precision) -> Result<Vec<Expected>> {
        let rounds =
            |value| (0..self.rounds).fold(value, |v, _| v * f64::from(FACTOR) + f64::from(ADDEND));
        let values = widen(device, &self.values)?.into_iter().map(rounds).collect();
        Ok(vec![Expected::new("values", &self.values, values, 1e-5).in_place()])
    }
}

fn cases(rounds: u32) -> Vec<Case> {
    let count = 23 * BLOCK;
    vec![Case::new(count, move |f| Ok(Peak { values: f.uniform(count, -1.0, 1.0)?, rounds }))]
}
