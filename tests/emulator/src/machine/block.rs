//! Runs one thread block.
//!
//! A warp runs as far as it can, up to its next barrier, before another starts. That is the widest
//! skew that a card may show, so a missing barrier also spoils what goes through global memory.

use std::mem::take;
use std::ops::Range;

use fastrand::Rng;

use super::address::shared_origin;
use super::copies::Copies;
use super::places::Places;
use super::races::Races;
use super::warp::{Group, Stop, TURN, Waiting};
use super::{Counts, Fault, FaultKind, Launch, Mask, Outcome, Registers, WARP, Warp};
use super::{each_lane, fault, has, lanes};
use crate::kernel::{Action, Constant, Reduction, Slot, Width};

/// What a warp keeps between its turns.
struct Context {
    registers: Registers,
    copies: Copies,
    groups: Vec<Group>,
    local: Vec<u128>,
    existing: Mask,
    live: Mask,
    /// The step at which it stopped.
    step: usize,
}

/// One of a block's 16 barriers, since it last opened.
#[derive(Clone, Copy, Default)]
struct Barrier {
    /// These have a bit for each warp.
    arrived: Mask,
    waiting: Mask,
    /// The threads whose predicate was true, for a reduction.
    votes: u32,
    known: [u32; WARP],
}

/// The state of one block at a time, which a host thread uses again for each of its blocks.
pub struct Block<'a> {
    launch: &'a Launch<'a>,
    warps: Vec<Context>,
    barriers: [Barrier; 16],
    shared: Vec<u128>,
    shared_bounds: Vec<Range<u32>>,
    races: Option<Races>,
    places: Places,
    counts: Counts,
}

fn unflatten(index: u64, [x, y, _]: [u32; 3]) -> [u32; 3] {
    let (x, y) = (u64::from(x), u64::from(y));
    [index % x, index / x % y, index / x / y].map(|part| part as u32)
}

fn constant(launch: &Launch<'_>, which: Constant, block: u64, thread: usize) -> u64 {
    let own_bit = 1_u32 << (thread % WARP);
    match which {
        Constant::Bits(bits) => bits,
        Constant::ThreadIndex(axis) => unflatten(thread as u64, launch.block)[axis].into(),
        Constant::BlockSize(axis) => launch.block[axis].into(),
        Constant::BlockIndex(axis) => unflatten(block, launch.grid)[axis].into(),
        Constant::GridSize(axis) => launch.grid[axis].into(),
        Constant::Lane => (thread % WARP) as u64,
        Constant::WarpIndex => (thread / WARP) as u64,
        Constant::LaneMask { below, own, above } => {
            let parts = [(below, own_bit - 1), (own, own_bit), (above, !(own_bit - 1) ^ own_bit)];
            parts.into_iter().filter(|part| part.0).map(|part| u64::from(part.1)).sum()
        }
        Constant::Multiprocessor => block % u64::from(launch.multiprocessors),
        Constant::Multiprocessors => launch.multiprocessors.into(),
        Constant::DynamicShared => launch.dynamic_shared.into(),
        Constant::SharedAddress(variable, offset) => {
            let start = shared_origin(variable) + launch.kernel.shared[variable].offset;
            u64::from(start).wrapping_add_signed(offset)
        }
    }
}

fn fill(registers: &mut Registers, slot: Slot, width: Width, value: impl Fn(usize) -> u64) {
    match width {
        Width::Predicate => registers.predicates[slot as usize] = value(0) as Mask,
        Width::Narrow => {
            registers.set_narrow(slot, Mask::MAX, each_lane(|lane| value(lane) as u32))
        }
        Width::Wide => registers.set_wide(slot, Mask::MAX, each_lane(value)),
    }
}

impl<'a> Block<'a> {
    pub fn new(launch: &'a Launch<'a>) -> Self {
        let (kernel, threads) = (launch.kernel, launch.threads() as usize);
        let warp = |first: usize| {
            let mut registers = Registers::new(kernel.rows, kernel.predicates);
            for &(slot, width, which) in &kernel.constants {
                match which {
                    Constant::Bits(bits) => fill(&mut registers, slot, width, |_| bits),
                    _ => fill(&mut registers, slot, width, |lane| {
                        constant(launch, which, 0, first + lane)
                    }),
                }
            }
            Context {
                registers,
                copies: Copies::default(),
                groups: Vec::new(),
                local: vec![0; WARP * kernel.local_bytes.div_ceil(16) as usize],
                existing: Mask::MAX >> WARP.saturating_sub(threads - first),
                live: 0,
                step: 0,
            }
        };
        let shared_bounds = Vec::from_iter(kernel.shared.iter().map(|variable| {
            variable.offset..variable.offset + variable.bytes.unwrap_or(launch.dynamic_shared)
        }));
        let bytes = shared_bounds.iter().map(|bounds| bounds.end).max().unwrap_or(0);
        Self {
            launch,
            warps: (0..threads).step_by(WARP).map(warp).collect(),
            barriers: Default::default(),
            shared: vec![0; bytes.div_ceil(16) as usize],
            shared_bounds,
            races: (launch.settings.check_races && bytes != 0)
                .then(|| Races::new(bytes, kernel.smallest_store)),
            places: Places::default(),
            counts: Counts::default(),
        }
    }

    fn start(&mut self, block: u64) {
        let launch = self.launch;
        for warp in &mut self.warps {
            for &(slot, width, which) in &launch.kernel.constants {
                if matches!(which, Constant::BlockIndex(_) | Constant::Multiprocessor) {
                    let value = constant(launch, which, block, 0);
                    fill(&mut warp.registers, slot, width, |_| value);
                }
            }
            launch.kernel.undefined.iter().for_each(|&slot| warp.registers.poison(slot));
            warp.local.fill(u128::MAX);
            warp.live = warp.existing;
            warp.groups.push(Group { step: 0, lanes: warp.existing, waiting: Waiting::No });
            // The last block may have ended with copies in flight.
            let abandoned = take(&mut warp.copies);
            if let Some(races) = &mut self.races {
                abandoned.in_flight().for_each(|copy| races.finish_copy(copy));
            }
        }
        self.barriers = Default::default();
        self.shared.fill(u128::MAX);
        self.races.iter_mut().for_each(Races::start_block);
        self.counts = Counts::default();
    }

    /// After an error, the state is not fit for another block.
    pub fn run(&mut self, block: u64, random: &mut Rng) -> Result<Counts, (FaultKind, String)> {
        self.start(block);
        let mut current = 0;
        match self.run_warps(random, &mut current) {
            Ok(()) => Ok(Counts { busiest_block: self.counts.instructions(), ..self.counts }),
            Err(fault) => {
                let Fault { kind, what, detail, lane } = *fault;
                let place = self.launch.kernel.describe(self.warps[current].step);
                let thread = current * WARP + lane;
                Err((
                    kind,
                    format!("{what} at {place}, in thread {thread} of block {block}: {detail}"),
                ))
            }
        }
    }

    /// `current` is left at the warp that an error is about.
    fn run_warps(&mut self, random: &mut Rng, current: &mut usize) -> Outcome {
        let settings = self.launch.settings;
        let mut ready = Vec::new();
        loop {
            let waiting = self.barriers.iter().fold(0, |all, barrier| all | barrier.waiting);
            let can_run = |&warp: &usize| self.warps[warp].live != 0 && !has(waiting, warp);
            ready.extend((0..self.warps.len()).filter(can_run));
            if ready.is_empty() {
                let Some(stuck) = lanes(waiting).next() else { return Ok(()) };
                *current = stuck;
                return self.divergent_barrier(stuck);
            }
            let mut lane_order = each_lane(|lane| lane as u8);
            settings.order.arrange(&mut lane_order, random);
            settings.order.arrange(&mut ready, random);
            for warp in ready.drain(..) {
                *current = warp;
                if let Stop::Barrier = self.give_turn(warp, lane_order)? {
                    self.arrive(warp)?;
                }
            }
            if self.counts.instructions() > settings.watchdog {
                let detail = format!(
                    "its block is past {} instructions, the limit that EMULATOR_WATCHDOG sets",
                    settings.watchdog
                );
                return fault(FaultKind::Timeout, 0, "a loop that does not end", detail);
            }
        }
    }

    fn give_turn(&mut self, index: usize, lane_order: [u8; WARP]) -> Outcome<Stop> {
        let context = &mut self.warps[index];
        let mut warp = Warp {
            registers: take(&mut context.registers),
            copies: take(&mut context.copies),
            index,
            step: context.step,
            existing: context.existing,
            live: context.live,
            lane_order,
            counts: self.counts,
            places: &mut self.places,
            launch: self.launch,
            turn: TURN,
            groups: &mut context.groups,
            local: &mut context.local,
            shared: &mut self.shared,
            shared_bounds: &self.shared_bounds,
            races: self.races.as_mut(),
        };
        let stop = warp.run();
        Warp {
            registers: context.registers,
            copies: context.copies,
            step: context.step,
            live: context.live,
            counts: self.counts,
            ..
        } = warp;
        stop
    }

    fn divergent_barrier(&self, warp: usize) -> Outcome {
        let step = self.warps[warp].step;
        let elsewhere = |(_, other): &(usize, &Context)| other.live == 0 || other.step != step;
        let detail = match self.warps.iter().enumerate().find(elsewhere) {
            Some((other, Context { live: 0, .. })) => format!("warp {other} has exited without it"),
            Some((other, context)) => {
                format!("warp {other} waits at {}", self.launch.kernel.describe(context.step))
            }
            None => "it waits for more threads than can come".into(),
        };
        fault(FaultKind::Other, 0, "a divergent barrier", detail)
    }

    fn arrive(&mut self, warp: usize) -> Outcome {
        let (kernel, context) = (self.launch.kernel, &self.warps[warp]);
        let step = &kernel.steps[context.step];
        let (&Action::Barrier { aligned, waits, reduction }, &[.., number, threads]) =
            (&step.action, &*step.slots)
        else {
            unreachable!("the warp stopped at a barrier");
        };
        let [number, threads] =
            [number, threads].map(|slot| context.registers.narrow(slot)[0] as usize);
        if number >= self.barriers.len() || !threads.is_multiple_of(WARP) {
            let detail = format!("there is no barrier {number} of {threads} threads");
            return fault(FaultKind::Other, 0, "a wrong barrier", detail);
        }
        let barrier = &mut self.barriers[number];
        // Every thread must reach the same `__syncthreads()`. A count of threads lifts that rule.
        // The compiler may copy a barrier, so only its source lines can tell two apart.
        if let Some(first) = lanes(barrier.waiting).next().filter(|_| aligned && threads == 0) {
            let lines = |step: usize| kernel.sources.lines(kernel.sites[step]);
            let theirs = self.warps[first].step;
            if theirs != context.step && lines(theirs).ne(lines(context.step)) {
                let detail = format!("warp {first} waits at {}", kernel.describe(theirs));
                return fault(FaultKind::Other, 0, "a divergent barrier", detail);
            }
        }
        barrier.arrived |= 1 << warp;
        barrier.waiting |= Mask::from(waits) << warp;
        if reduction.is_some() {
            let votes = context.registers.predicates[step.slots[1] as usize];
            barrier.votes += (votes & context.existing).count_ones();
        }
        if let Some(races) = self.races.as_mut().filter(|_| threads != 0) {
            races.arrive(warp, &mut barrier.known);
        }
        let expected = if threads == 0 { self.warps.len() } else { threads / WARP };
        if barrier.arrived.count_ones() as usize == expected {
            let barrier = take(barrier);
            self.open(&barrier);
        }
        Ok(())
    }

    fn open(&mut self, barrier: &Barrier) {
        if let Some(races) = &mut self.races {
            if barrier.waiting.count_ones() as usize == self.warps.len() {
                races.sync_block(self.warps.iter().flat_map(|warp| warp.copies.in_flight()));
            } else {
                lanes(barrier.waiting).for_each(|warp| races.leave(warp, &barrier.known));
            }
        }
        let voters: u32 =
            lanes(barrier.arrived).map(|warp| self.warps[warp].existing.count_ones()).sum();
        for warp in lanes(barrier.waiting) {
            let Context { registers, step, .. } = &mut self.warps[warp];
            let step = &self.launch.kernel.steps[*step];
            let Action::Barrier { reduction: Some(reduction), .. } = step.action else { continue };
            let (width, result) = match reduction {
                Reduction::Count => (Width::Narrow, barrier.votes),
                Reduction::All => {
                    (Width::Predicate, Mask::from(barrier.votes == voters).wrapping_neg())
                }
                Reduction::Any => (Width::Predicate, Mask::from(barrier.votes != 0).wrapping_neg()),
            };
            fill(registers, step.slots[0], width, |_| result.into());
        }
    }
}
