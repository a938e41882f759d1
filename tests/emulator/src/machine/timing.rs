//! The critical path: the cycle at which each register and each word of shared memory is ready, if
//! nothing but its operands and barriers ever held an instruction back. docs/counts.md has the rules.

use super::races::Access;
use super::{Mask, Warp, lanes};
use crate::kernel::{Effect, Step};

/// Latencies in cycles. They are assumed, and `scripts/gpu-check --part latency` measures them.
pub mod latency {
    pub const ARITHMETIC: u16 = 4;
    /// Special functions, and conversions to or from a float.
    pub const SPECIAL: u16 = 20;
    /// A full division or square root.
    pub const DIVISION: u16 = 50;
    pub const SHUFFLE: u16 = 25;
    pub const BARRIER: u16 = 25;
    pub const MMA: u16 = 25;
    /// Local and constant memory count as this too.
    pub const SHARED: u16 = 30;
    /// Another block's shared memory, and the cluster's barrier.
    pub const REMOTE: u16 = 200;
    pub const GLOBAL: u16 = 280;
}

impl Warp<'_, '_> {
    /// Makes accesses that add nothing to the current step's cycles.
    pub fn untimed<T>(&mut self, access: impl FnOnce(&mut Self) -> T) -> T {
        let Timing { start, latency, is_detached, .. } = self.state.timing;
        let result = access(self);
        let timing = &mut self.state.timing;
        (timing.start, timing.latency, timing.is_detached) = (start, latency, is_detached);
        result
    }
}

/// One warp's cycles.
#[derive(Default)]
pub struct Timing {
    /// By virtual register. It is empty unless the launch is counted.
    ready: Vec<u64>,
    /// No instruction starts before this, the end of the warp's last barrier or wait.
    floor: u64,
    /// Its latest result, less those that a barrier does not wait for.
    latest: u64,
    /// Its latest result of all.
    end: u64,
    /// When the operands of the current step are ready, and how long it then takes.
    pub start: u64,
    latency: u64,
    /// Whether a barrier leaves the current step in flight.
    is_detached: bool,
}

impl Timing {
    pub fn restart(&mut self, registers: usize) {
        self.ready.clear();
        self.ready.resize(registers, 0);
        (self.floor, self.latest, self.end) = (0, 0, 0);
    }

    pub fn path(&self) -> u64 {
        self.end.max(self.floor)
    }

    /// When the warp can arrive at a barrier.
    pub fn arrival(&self) -> u64 {
        self.latest.max(self.floor)
    }

    pub fn wait_until(&mut self, cycle: u64) {
        self.floor = self.floor.max(cycle);
    }

    #[inline(always)]
    pub fn begin(&mut self, step: &Step) {
        let read = step.names[step.written.into()..].iter();
        self.start = read.fold(self.floor, |start, &name| start.max(self.ready[name as usize]));
        self.latency = step.latency.into();
        // ptxas gives a copy the register of its source, so a load in flight stays in flight.
        self.is_detached = step.effect != Effect::Computes;
    }

    /// The current step takes at least this long.
    pub fn takes(&mut self, latency: u16) {
        self.latency = self.latency.max(latency.into());
    }

    /// The same for a step that no barrier waits for. Returns the cycle at which it ends.
    pub fn takes_detached(&mut self, latency: u16) -> u64 {
        self.takes(latency);
        self.is_detached = true;
        self.start + self.latency
    }

    /// `ready` is that of the memory which the step accesses.
    pub fn access(&mut self, ready: &mut [u64], access: &Access, writes: bool, latency: u16) {
        self.takes(latency);
        match access.bytes {
            ..=4 => self.words::<1>(ready, access, writes),
            8 => self.words::<2>(ready, access, writes),
            16 => self.words::<4>(ready, access, writes),
            _ => self.words::<8>(ready, access, writes),
        }
    }

    /// Each lane's access is aligned, and lies in `N` words.
    #[inline(always)]
    fn words<const N: usize>(&mut self, ready: &mut [u64], access: &Access, writes: bool) {
        let (done, mut latest) = (self.start + self.latency, [self.start; N]);
        for lane in lanes(access.mask) {
            let words = &mut ready[access.offsets[lane] as usize / 4..][..N];
            for (word, latest) in words.iter_mut().zip(&mut latest) {
                if writes { *word = done.max(*word) } else { *latest = (*latest).max(*word) }
            }
        }
        self.start = latest.into_iter().fold(self.start, u64::max);
    }

    /// A register has one cycle for all lanes, so a write by some of them can only make it later.
    #[inline(always)]
    pub fn finish(&mut self, step: &Step, mask: Mask, live: Mask) {
        let done = self.start + self.latency;
        for &name in &step.names[..step.written.into()] {
            let ready = &mut self.ready[name as usize];
            *ready = if mask == live { done } else { done.max(*ready) };
        }
        self.end = self.end.max(done);
        if !self.is_detached {
            self.latest = self.latest.max(done);
        }
    }
}
