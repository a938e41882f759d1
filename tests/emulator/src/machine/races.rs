//! Finds races in shared memory: two threads, one address, one of them a write, and no barrier
//! between. For two lanes of one warp, any instruction that makes the warp meet is barrier enough.
//!
//! Each cell of shared memory remembers its last write and two reads. Reads far outnumber writes,
//! and mostly fall where nothing is written before the next barrier. So they only go into a log,
//! which is entered in the cells when a write comes near one of them.

use super::access::Kind;
use super::{FaultKind, Mask, Outcome, WARP, fault, has, lanes};
use crate::kernel::Kernel;

/// Who made an access, and when, in one word so that it is quick to test and to write. From the top
/// it has the clock of the thread's warp, the step, whether it is a repeated write, its
/// [`Kind`], and the thread.
#[derive(Clone, Copy, Default)]
struct Stamp(u64);

/// The time of a write by `cp.async` that has not been waited for.
const IN_FLIGHT: u32 = u32::MAX;

/// Marks a write that another thread has repeated with the same value. It is kept among the cell's
/// reads, since a different value would still race with it.
const REPEATED: u64 = 1 << 12;

impl Stamp {
    fn new(access: &Access, lane: usize, time: u32) -> Self {
        let low = access.step << 13
            | (access.kind as u32) << 10
            | (access.warp as usize * WARP + lane) as u32;
        Self(u64::from(time) << 32 | u64::from(low))
    }

    /// At 0 there has been no access.
    fn time(self) -> u32 {
        (self.0 >> 32) as u32
    }

    fn step(self) -> usize {
        (self.0 as u32 >> 13) as usize
    }

    fn is(self, kind: Kind) -> bool {
        self.0 >> 10 & 3 == kind as u64
    }

    fn is_repeated(self) -> bool {
        self.0 & REPEATED != 0
    }

    fn thread(self) -> usize {
        self.0 as usize % 1024
    }

    fn warp(self) -> usize {
        self.thread() / WARP
    }
}

/// One instruction's access to shared memory.
#[derive(Clone, Copy, Default)]
#[repr(C, align(32))]
pub struct Access {
    /// From the start of shared memory. An inactive lane repeats an active one's.
    pub offsets: [u32; WARP],
    /// The lowest offset and the highest.
    pub span: [u32; 2],
    pub mask: Mask,
    pub bytes: u32,
    pub step: u32,
    pub warp: u8,
    pub kind: Kind,
}

/// A bit for every 16 bytes of shared memory. An access of one lane lies within those.
struct Lines(Vec<u64>);

impl Lines {
    /// Each word of the bits that the span of an access has, with those bits.
    #[inline(always)]
    fn of(access: &Access) -> impl Iterator<Item = (usize, u64)> + Clone + use<> {
        let [first, last] = access.span.map(|offset| offset as usize / 16);
        (first / 64..last / 64 + 1).map(move |word| {
            let (from, to) = (first.saturating_sub(64 * word), (last - 64 * word).min(63));
            (word, u64::MAX << from & u64::MAX >> (63 - to))
        })
    }

    fn meets(&self, mut span: impl Iterator<Item = (usize, u64)>) -> bool {
        span.any(|(word, bits)| self.0[word] & bits != 0)
    }

    fn mark(&mut self, span: impl Iterator<Item = (usize, u64)>) {
        span.for_each(|(word, bits)| self.0[word] |= bits);
    }
}

/// Whether a lane writes the same value as an earlier lane of its instruction, or with none, the
/// value that is already there.
type IsSame<'a> = &'a dyn Fn(usize, Option<usize>) -> bool;

const MOST_LOGGED: usize = 1 << 15;

pub struct Races {
    /// A cell is as large as the kernel's smallest store, which makes the check exact.
    cell_shift: u32,
    /// Each cell's last write.
    writes: Vec<Stamp>,
    /// Its last read, and the last before that from another warp or, failing that, another lane.
    reads: Vec<[Stamp; 2]>,
    /// Whether the log has been entered in `reads` since the last barrier of the whole block.
    has_reads: bool,
    log: Vec<Access>,
    log_times: Vec<u32>,
    logged: Lines,
    /// Covers every write since the last barrier of the whole block.
    written: Lines,
    clock: u32,
    /// The time of the last barrier of the whole block.
    epoch: u32,
    /// What warp `b` did before the time `known[a][b]` happens before what warp `a` does now.
    /// `known[a][a]` is the clock of warp `a`.
    known: [[u32; WARP]; WARP],
    /// The same for all that any warp has released, by a fence or a `.release` access.
    released: [u32; WARP],
    /// The warps that have made an access since their clocks last advanced.
    touched: Mask,
}

impl Races {
    pub fn new(shared_bytes: u32, smallest_store: u32) -> Self {
        let cells = shared_bytes.div_ceil(smallest_store) as usize;
        let lines = || Lines(vec![0; shared_bytes.div_ceil(16 * 64) as usize]);
        Self {
            cell_shift: smallest_store.trailing_zeros(),
            writes: vec![Stamp(0); cells],
            reads: vec![[Stamp(0); 2]; cells],
            has_reads: false,
            log: Vec::new(),
            log_times: Vec::new(),
            logged: lines(),
            written: lines(),
            clock: 0,
            epoch: 0,
            known: [[0; WARP]; WARP],
            released: [0; WARP],
            touched: 0,
        }
    }

    pub fn start_block(&mut self) {
        if self.clock > 1 << 30 {
            self.writes.fill(Stamp(0));
            self.reads.fill([Stamp(0); 2]);
            self.known = [[0; WARP]; WARP];
            self.released = [0; WARP];
            self.clock = 0;
        }
        self.sync_block(std::iter::empty());
    }

    /// Takes the copies that are still in flight, since a barrier does not complete them.
    pub fn sync_block<'a>(&mut self, in_flight: impl Iterator<Item = &'a Access>) {
        self.clock += 1;
        self.epoch = self.clock;
        (0..WARP).for_each(|warp| self.known[warp][warp] = self.clock);
        self.has_reads = false;
        self.log.clear();
        self.log_times.clear();
        self.logged.0.fill(0);
        self.written.0.fill(0);
        in_flight.for_each(|copy| self.written.mark(Lines::of(copy)));
    }

    pub fn sync_warp(&mut self, warp: usize) {
        if self.touched >> warp & 1 != 0 {
            self.touched &= !(1 << warp);
            self.clock += 1;
            self.known[warp][warp] = self.clock;
        }
    }

    /// Adds what a warp has done and seen to what a named barrier will pass on.
    pub fn arrive(&mut self, warp: usize, barrier: &mut [u32; WARP]) {
        self.sync_warp(warp);
        barrier.iter_mut().zip(self.known[warp]).for_each(|(own, known)| *own = known.max(*own));
    }

    pub fn leave(&mut self, warp: usize, barrier: &[u32; WARP]) {
        self.known[warp].iter_mut().zip(barrier).for_each(|(own, &known)| *own = known.max(*own));
    }

    pub fn release(&mut self, warp: usize) {
        let mut released = self.released;
        self.arrive(warp, &mut released);
        self.released = released;
    }

    /// It does not ask which flag a warp has seen, so it may hide a race, and never makes one up.
    pub fn acquire(&mut self, warp: usize) {
        let released = self.released;
        self.leave(warp, &released);
    }

    /// The clock of the warp that makes an access.
    #[inline(always)]
    fn now(&self, access: &Access) -> u32 {
        let warp = usize::from(access.warp) % WARP;
        self.known[warp][warp]
    }

    #[inline(always)]
    fn cells_of(&self, access: &Access, lane: usize) -> std::ops::Range<usize> {
        let first = access.offsets[lane] as usize >> self.cell_shift;
        first..first + (access.bytes as usize >> self.cell_shift).max(1)
    }

    #[inline(always)]
    fn conflict(&self, earlier: Stamp, now: Stamp) -> bool {
        earlier.time() >= self.epoch
            && (earlier.time() == IN_FLIGHT
                || (earlier.thread() != now.thread()
                    && earlier.time() >= self.known[now.warp()][earlier.warp()]
                    && (earlier.is(Kind::Plain) || now.is(Kind::Plain))))
    }

    #[cold]
    fn report(
        &self,
        kernel: &Kernel,
        cell: usize,
        [does, did]: [&str; 2],
        [earlier, now]: [Stamp; 2],
    ) -> Outcome {
        let (offset, place) = (cell << self.cell_shift, kernel.describe(earlier.step()));
        let (what, cause) = match earlier.time() {
            IN_FLIGHT => ("a missing cp.async wait", "and has not waited for"),
            _ if earlier.warp() == now.warp() => {
                ("a shared-memory race", "with no __syncwarp between")
            }
            _ => ("a shared-memory race", "with no barrier between"),
        };
        let detail = format!(
            "it {does} byte {offset} of shared memory, which thread {} {did} at {place}, {cause}",
            earlier.thread()
        );
        fault(FaultKind::Other, now.thread() % WARP, what, detail)
    }

    #[inline(always)]
    pub fn read(&mut self, access: &Access, kernel: &Kernel) -> Outcome {
        let span = Lines::of(access);
        let time = self.now(access);
        if self.written.meets(span.clone()) {
            self.check_read(access, time, kernel)?;
        }
        if self.log.len() == MOST_LOGGED {
            self.enter_log();
        }
        self.touched |= 1 << access.warp;
        self.logged.mark(span);
        self.log.push(*access);
        self.log_times.push(time);
        Ok(())
    }

    #[inline(never)]
    fn check_read(&self, access: &Access, time: u32, kernel: &Kernel) -> Outcome {
        for lane in lanes(access.mask) {
            let now = Stamp::new(access, lane, time);
            let races = |write: Stamp| self.conflict(write, now) && !write.is(Kind::Swap);
            if let Some(cell) = self.cells_of(access, lane).find(|&cell| races(self.writes[cell])) {
                return self.report(kernel, cell, ["reads", "wrote"], [self.writes[cell], now]);
            }
        }
        Ok(())
    }

    #[inline(never)]
    fn enter_log(&mut self) {
        for (access, time) in self.log.iter().zip(&self.log_times) {
            for lane in lanes(access.mask) {
                let (now, cells) = (Stamp::new(access, lane, *time), self.cells_of(access, lane));
                for [last, other] in &mut self.reads[cells] {
                    let keeps_a_warp = (other.time() >= self.epoch) & (other.warp() != now.warp());
                    let moves = (last.warp() != now.warp())
                        | ((last.thread() != now.thread()) & !keeps_a_warp);
                    *other = std::hint::select_unpredictable(moves, *last, *other);
                    *last = now;
                }
            }
        }
        self.has_reads = true;
        self.log.clear();
        self.log_times.clear();
        self.logged.0.fill(0);
    }

    /// Threads may write the same value to one place, as Triton's do. It comes before the store.
    pub fn write(&mut self, access: &Access, is_same: IsSame<'_>, kernel: &Kernel) -> Outcome {
        self.record_write(access, is_same, self.now(access), kernel)
    }

    /// Until [`Self::finish_copy`], no thread may touch what `cp.async` writes.
    pub fn start_copy(&mut self, access: &Access, is_same: IsSame<'_>, kernel: &Kernel) -> Outcome {
        self.record_write(access, is_same, IN_FLIGHT, kernel)
    }

    /// From here on, the copy is like a store that the thread has just made.
    pub fn finish_copy(&mut self, access: &Access) {
        self.touched |= 1 << access.warp;
        for lane in lanes(access.mask) {
            let cells = self.cells_of(access, lane);
            let now = Stamp::new(access, lane, self.now(access));
            self.writes[cells].fill(now);
        }
    }

    fn record_write(
        &mut self,
        access: &Access,
        is_same: IsSame<'_>,
        time: u32,
        kernel: &Kernel,
    ) -> Outcome {
        let span = Lines::of(access);
        if self.logged.meets(span.clone()) {
            self.enter_log();
        }
        self.touched |= 1 << access.warp;
        self.written.mark(span);
        // Below this, a cell has been neither written nor read since the last barrier.
        let recent = if self.has_reads { 0 } else { u64::from(self.epoch) << 32 };
        let (first, shift) = (Stamp::new(access, 0, time), self.cell_shift);
        for part in 0..(access.bytes as usize >> shift).max(1) {
            for lane in lanes(access.mask) {
                let cell = (access.offsets[lane % WARP] as usize >> shift) + part;
                let now = Stamp(first.0 + lane as u64);
                if self.writes[cell].0 >= recent {
                    self.check_write(access, cell, now, is_same, kernel)?;
                }
                self.writes[cell] = now;
            }
        }
        Ok(())
    }

    #[inline(never)]
    fn check_write(
        &mut self,
        access: &Access,
        cell: usize,
        now: Stamp,
        is_same: IsSame<'_>,
        kernel: &Kernel,
    ) -> Outcome {
        let write = self.writes[cell];
        let (lane, other) = (now.thread() % WARP, write.thread() % WARP);
        let is_rival = write.warp() == now.warp()
            && other < lane
            && has(access.mask, other)
            && access.offsets[other] == access.offsets[lane];
        let harmless = || match (write.time(), now.time()) {
            // Other threads may start the same copy, with the same instruction.
            (IN_FLIGHT, IN_FLIGHT) if !is_rival => {
                write.step() == now.step() && write.warp() != now.warp()
            }
            (IN_FLIGHT, time) if time != IN_FLIGHT => false,
            _ => is_same(lane, is_rival.then_some(other)),
        };
        let repeats = self.conflict(write, now);
        if repeats && !harmless() {
            return self.report(kernel, cell, ["writes", "wrote"], [write, now]);
        }
        for earlier in self.reads[cell].into_iter().filter(|&earlier| self.conflict(earlier, now)) {
            match earlier.is_repeated() {
                true if !harmless() => {
                    return self.report(kernel, cell, ["writes", "wrote"], [earlier, now]);
                }
                false if !now.is(Kind::Swap) => {
                    return self.report(kernel, cell, ["writes", "read"], [earlier, now]);
                }
                _ => {}
            }
        }
        // A writer in another warp is the one to remember, as only a barrier orders that.
        let kept = self.reads[cell][1];
        if repeats
            && write.time() != IN_FLIGHT
            && !(self.conflict(kept, now) && kept.warp() != now.warp())
        {
            self.reads[cell][1] = Stamp(write.0 | REPEATED);
            self.has_reads = true;
        }
        Ok(())
    }
}
