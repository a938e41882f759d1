//! An epoch's order: `shuffled[group][i] = listed[group][p(i)]`.
//!
//! `p` is a six-round Feistel network, keyed by the group's seed and the epoch, and applied again
//! until it lands in range. It has no state, so both back ends give the same order.
//! To augment, each sample also gets a view, from a hash of the same key and `i`.

use super::batch::{CropFlip, Sample, Samples};
use crate::ops::abi;
use crate::runtime::prelude::*;

pub static INFO: OpInfo =
    OpInfo::new("shuffle", &[&CudaVariant::new("plain", "shuffle", GRID)], cases);
const GRID: PlanOf<Shuffle> = |op, _| Some(Grid::covering(op.listed.buffer.len()));

pub struct Shuffle {
    listed: Samples,
    seeds: Buffer<u64>,
    pub shuffled: Samples,
    pub epoch: u32,
    pub augment: bool,
}

impl Shuffle {
    /// One seed for each group.
    pub fn new(device: &Device, listed: &Samples, seeds: &[u64]) -> Result<Self> {
        assert_eq!(seeds.len(), listed.groups);
        to_u32(listed.total)?;
        let shuffled = Samples { buffer: device.zeros(listed.buffer.len())?, ..listed.clone() };
        let seeds = device.upload(seeds)?;
        Ok(Self { listed: listed.clone(), seeds, shuffled, epoch: 0, augment: false })
    }

    #[inline(always)]
    fn apply(&self, listed: &[Sample], seeds: &[u64], shuffled: &mut [Sample]) {
        let total = self.listed.total;
        for ((listed, shuffled), &seed) in
            listed.chunks(total).zip(shuffled.chunks_mut(total)).zip(seeds)
        {
            let order = permutation(total, seed, self.epoch);
            for (sample, from) in shuffled.iter_mut().zip(order) {
                *sample = listed[from as usize];
            }
            if self.augment {
                let key = key(seed, self.epoch);
                shuffled.iter_mut().zip(0..).for_each(|(sample, at)| sample.view = view(key, at));
            }
        }
    }
}

#[inline(always)]
fn mix(mut x: u32) -> u32 {
    x = (x ^ (x >> 16)).wrapping_mul(0x85eb_ca6b);
    x = (x ^ (x >> 13)).wrapping_mul(0xc2b2_ae35);
    x ^ (x >> 16)
}

#[inline(always)]
fn key(seed: u64, epoch: u32) -> u32 {
    mix(mix(mix(seed as u32) ^ (seed >> 32) as u32).wrapping_add(epoch))
}

#[inline(always)]
fn view(key: u32, place: u32) -> u32 {
    mix(mix(place) ^ key) % CropFlip::COUNT
}

/// The width of each half of an index. Very narrow halves would mix badly.
fn half_bits(total: usize) -> u32 {
    total.next_power_of_two().ilog2().div_ceil(2).max(3)
}

#[inline(always)]
fn permutation(total: usize, seed: u64, epoch: u32) -> Vec<u32> {
    let bits = half_bits(total);
    let mask = (1 << half_bits(total)) - 1;
    let key = key(seed, epoch);
    let keys =
        [1, 2, 3, 4, 5, 6_u32].map(|round| mix(key.wrapping_add(round.wrapping_mul(0x9e37_79b9))));
    // All indices that are still out of range go through the network together, as vector code.
    let mut order: Vec<u32> = (0..).take(total).collect();
    let (mut places, mut pending) = (order.clone(), order.clone());
    while !pending.is_empty() {
        for index in &mut pending {
            let (mut left, mut right) = (*index >> bits, *index & mask);
            for key in keys {
                (left, right) = (right, left ^ (mix(right ^ key) & mask));
            }
            *index = left << bits | right;
        }
        let mut kept = 0;
        for at in 0..pending.len() {
            let (place, index) = (places[at], pending[at]);
            order[place as usize] = index;
            (places[kept], pending[kept]) = (place, index);
            kept += usize::from(index as usize >= total);
        }
        pending.truncate(kept);
    }
    order
}

impl Kernel for Shuffle {
    /// There is one task.
    #[inline(always)]
    unsafe fn run<S: Simd>(&self, _: S, _: Range<usize>) {
        // SAFETY: nothing else is running, and `new` allocated the output.
        unsafe {
            self.apply(self.listed.buffer.all(), self.seeds.all(), self.shuffled.buffer.all_mut())
        }
    }
}

impl Op for Shuffle {
    fn info(&self) -> &'static OpInfo {
        &INFO
    }

    fn work(&self) -> Work {
        Work::new(&[self.listed.groups, self.listed.total], 0)
    }

    fn cpu(&self, cpu: Cpu<'_>) {
        cpu.launch(self, 1, 0);
    }

    fn cuda(&self, launch: &Launch<'_>) -> Result<()> {
        let args = args!(abi::batch::ShuffleArgs {
            listed: self.listed.buffer,
            seeds: self.seeds,
            shuffled: self.shuffled.buffer,
            groups: self.listed.groups,
            total: self.listed.total,
            half_bits: half_bits(self.listed.total),
            epoch: self.epoch,
            views: if self.augment { CropFlip::COUNT } else { 0 },
        });
        // SAFETY: `new` gave the output the input's size, and checked the seeds' count.
        unsafe { launch.queue(&args) }
    }

    /// The CPU's order is the definition. The tests below hold that to what a shuffle must be.
    fn reference(&self, device: &Device, _: Precision) -> Result<Vec<Expected>> {
        let listed = self.listed.read(device)?;
        let mut shuffled = listed.clone();
        self.apply(&listed, &device.read(&self.seeds)?, &mut shuffled);
        Ok(vec![Expected::words("shuffled", &self.shuffled.buffer, &shuffled)])
    }
}

fn cases(&Shapes { rows, .. }: &Shapes) -> Vec<Case> {
    let case = |groups: usize, total: usize| {
        Case::new(format!("{groups}x{total}"), move |f| {
            let seeds = &[7, u64::MAX, 1 << 40][..groups];
            let op = Shuffle::new(f.device, &f.samples(groups, total, 2)?, seeds)?;
            Ok(Shuffle { epoch: 5, augment: groups > 1, ..op })
        })
    };
    let epoch = Case::new("epoch", move |f| Shuffle::new(f.device, &f.samples(1, rows, 2)?, &[0]));
    vec![case(1, 1), case(3, 257), case(1, 4096), epoch.benchmark(Cost::new(&[rows], 0, 32 * rows))]
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn every_row_comes_once(total in 1_usize..3000, seed: u64, epoch: u32) {
            let mut order = permutation(total, seed, epoch);
            order.sort_unstable();
            prop_assert!(order.into_iter().eq((0..).take(total)));
        }
    }

    #[test]
    fn a_place_sees_every_view_equally_often_whatever_its_neighbour_sees() {
        let mut counts = [[0.0_f64; CropFlip::COUNT as usize]; 2];
        for key in (0..16_200).map(|epoch| key(1, epoch)) {
            counts[0][view(key, 7) as usize] += 1.0;
            let gap = (view(key, 7) + CropFlip::COUNT - view(key, 8)) % CropFlip::COUNT;
            counts[1][gap as usize] += 1.0;
        }
        for counts in counts {
            // Its mean is 161, and its standard deviation 18.
            let chi_square: f64 = counts.iter().map(|count| (count - 100.0).powi(2) / 100.0).sum();
            assert!(chi_square < 240.0, "{chi_square}");
        }
    }

    #[test]
    fn over_the_epochs_every_row_is_equally_likely_in_every_place() {
        let total = 20;
        let epochs = 20_000;
        let mut counts = vec![0.0_f64; total * total];
        for epoch in 0..epochs {
            for (at, row) in permutation(total, 1, epoch).into_iter().enumerate() {
                counts[at * total + row as usize] += 1.0;
            }
        }
        let expected = f64::from(epochs) / total as f64;
        let chi_square: f64 =
            counts.iter().map(|count| (count - expected).powi(2) / expected).sum();
        // Its mean is 380, and its standard deviation 28.
        assert!(chi_square < 500.0, "{chi_square}");
        assert_ne!(permutation(100, 1, 0), permutation(100, 2, 0));
    }
}
