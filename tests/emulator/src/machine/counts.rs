//! What a launch executed. docs/counts.md gives the rules.

use super::{Mask, WARP, lanes};
use crate::kernel::Class;

#[derive(Clone, Copy, Default)]
pub struct Counts {
    /// The steps that warps executed, by [`Class`].
    pub steps: [u64; 5],
    /// The instructions of the block that has the most.
    pub busiest_block: u64,
    /// The cycles of the block whose path is the longest.
    pub critical_path: u64,
    pub shared_wavefronts: u64,
    pub global_sectors: u64,
    /// The tensor cores' multiply-adds, each times the bits that it occupies them with.
    pub tensor_bits: u64,
}

const BANKS: usize = 32;
const SECTOR: u64 = 32;

impl Counts {
    pub fn of(&self, class: Class) -> u64 {
        self.steps[class as usize]
    }

    pub fn instructions(&self) -> u64 {
        self.steps.iter().sum::<u64>() - self.of(Class::Uncounted)
    }

    pub fn add(&mut self, other: &Self) {
        self.steps.iter_mut().zip(other.steps).for_each(|(own, other)| *own += other);
        self.busiest_block = self.busiest_block.max(other.busiest_block);
        self.critical_path = self.critical_path.max(other.critical_path);
        self.tensor_bits += other.tensor_bits;
        self.shared_wavefronts += other.shared_wavefronts;
        self.global_sectors += other.global_sectors;
    }

    /// An access is served in phases of at most 128 bytes. Each phase takes as many wavefronts as
    /// its fullest bank has distinct words.
    pub fn shared_access(&mut self, offsets: &[u32; WARP], mask: Mask, bytes: u32) {
        // An access is aligned, so two that meet in one bank meet in all of theirs.
        let unit = bytes.max(4);
        let phase = (4 * BANKS / unit as usize).min(WARP);
        for first in (0..WARP).step_by(phase) {
            // Most phases have no two words in one bank, which one word for each bank can show.
            let active = mask & Mask::MAX >> (WARP - phase) << first;
            let index = |lane: usize| offsets[lane] >> unit.trailing_zeros();
            let mut last = [0; BANKS];
            lanes(active).for_each(|lane| last[index(lane) as usize & (phase - 1)] = index(lane));
            if lanes(active).all(|lane| last[index(lane) as usize & (phase - 1)] == index(lane)) {
                self.shared_wavefronts += u64::from(active != 0);
                continue;
            }
            let mut depths = [0_u8; BANKS];
            let mut seen = [[0_u16; WARP]; BANKS];
            for lane in lanes(active) {
                let index = index(lane);
                let bank = index as usize & (phase - 1);
                let depth = usize::from(depths[bank]);
                if !seen[bank][..depth].contains(&(index as u16)) {
                    seen[bank][depth] = index as u16;
                    depths[bank] += 1;
                }
            }
            self.shared_wavefronts += u64::from(depths.into_iter().max().unwrap_or(0));
        }
    }

    /// An aligned access of up to 32 bytes lies in one sector.
    pub fn global_access(&mut self, addresses: &[u64; WARP], mask: Mask) {
        let mut seen = [0; WARP];
        let (mut count, mut highest) = (0, 0);
        for sector in lanes(mask).map(|lane| addresses[lane] / SECTOR) {
            if sector > highest || (sector != highest && !seen[..count].contains(&sector)) {
                seen[count] = sector;
                count += 1;
                highest = highest.max(sector);
            }
        }
        self.global_sectors += count as u64;
    }
}
