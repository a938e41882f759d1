//! `cp.async`. A copy lands only when its thread waits for it, so that a missing wait shows.

use super::access::Operand;
use super::races::Access;
use super::{Mask, Outcome, WARP, Warp, lanes, mask_of};

struct Pending {
    /// Its mask has the lanes that have not landed yet.
    to: Access,
    data: [[u8; 16]; WARP],
    /// For each lane, the groups that it had committed when the copy started.
    group: [u32; WARP],
}

/// A warp's copies in flight. Groups belong to threads, so each lane counts its own.
#[derive(Default)]
pub struct Copies {
    pending: Vec<Pending>,
    committed: [u32; WARP],
}

impl Copies {
    pub(super) fn in_flight(&self) -> impl Iterator<Item = &Access> {
        self.pending.iter().map(|copy| &copy.to)
    }

    pub fn commit(&mut self, mask: Mask) {
        lanes(mask).for_each(|lane| self.committed[lane] += 1);
    }
}

impl Warp<'_> {
    /// Each lane reads `sizes[lane]` bytes from global memory, and the rest of its copy is zeros.
    pub fn start_copy(
        &mut self,
        (to, targets): (&Operand, [u64; WARP]),
        (from, sources): (&Operand, [u64; WARP]),
        sizes: [u32; WARP],
        mask: Mask,
    ) -> Outcome {
        let reading = mask & mask_of(|lane| sizes[lane] != 0);
        let mut data = [[0; 16]; WARP];
        for lane in lanes(reading) {
            let part = Operand { bytes: sizes[lane], ..*from };
            part.check(lane, 0, from.bytes as usize, || "the copy".into())?;
            from.check_alignment(lane, sources[lane])?;
            let source = self.global_pointer(&part, lane, sources[lane])?;
            // SAFETY: both ends have just been checked, and a copy has at most 16 bytes.
            unsafe { source.copy_to(data[lane].as_mut_ptr(), sizes[lane] as usize) };
        }
        if self.launch.counting {
            self.counts.global_access(&sources, reading);
        }
        self.locate_at(to, &targets, mask)?;
        let to = self.places.access;
        if let Some(races) = &mut self.races {
            let is_same = |lane: usize, rival: Option<usize>| {
                rival.is_some_and(|rival| data[rival] == data[lane])
            };
            races.start_copy(&to, &is_same, self.launch.kernel)?;
        }
        self.copies.pending.push(Pending { to, data, group: self.copies.committed });
        Ok(())
    }

    /// Lands the copies of all committed groups but the latest `left`.
    pub fn wait_for_copies(&mut self, left: u32, mask: Mask) {
        let shared: &mut [u8] = bytemuck::cast_slice_mut(self.shared);
        let Copies { pending, committed } = &mut self.copies;
        for Pending { to, data, group } in pending.iter_mut() {
            let due = mask & to.mask & mask_of(|lane| committed[lane] - group[lane] > left);
            for lane in lanes(due) {
                let (offset, bytes) = (to.offsets[lane] as usize, to.bytes as usize);
                shared[offset..offset + bytes].copy_from_slice(&data[lane][..bytes]);
            }
            if let Some(races) = &mut self.races {
                races.finish_copy(&Access { mask: due, ..*to });
            }
            to.mask &= !due;
        }
        pending.retain(|copy| copy.to.mask != 0);
    }
}
