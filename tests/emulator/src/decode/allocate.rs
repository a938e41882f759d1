//! Gives the virtual registers their places. PTX has thousands, of which about a hundred are live
//! at once. Sharing places keeps a block's registers in the host's cache.

use fixedbitset::FixedBitSet;

use super::{Register, flow};
use crate::kernel::{ALWAYS, Kernel, Slot, Step, Width};

struct BasicBlock {
    steps: std::ops::Range<usize>,
    successors: Vec<usize>,
    /// The registers that it overwrites in every lane which passes through it.
    killed: FixedBitSet,
    live_in: FixedBitSet,
}

fn basic_blocks(steps: &[Step], registers: &[Register]) -> Vec<BasicBlock> {
    let block = |flow::BasicBlock { steps: range, successors }| {
        let mut killed = FixedBitSet::with_capacity(registers.len());
        let mut live_in = killed.clone();
        for step in &steps[range.clone()] {
            let (written, read) = step.slots.split_at(step.written.into());
            live_in.extend(read.iter().map(|&slot| slot as usize).filter(|&slot| !killed[slot]));
            let kills = |&slot: &usize| step.guard == ALWAYS || registers[slot].temporary;
            killed.extend(written.iter().map(|&slot| slot as usize).filter(kills));
        }
        BasicBlock { steps: range, successors, killed, live_in }
    };
    flow::basic_blocks(steps).into_iter().map(block).collect()
}

fn live_out(blocks: &[BasicBlock], block: usize) -> FixedBitSet {
    let mut live = FixedBitSet::new();
    blocks[block].successors.iter().for_each(|&next| live.union_with(&blocks[next].live_in));
    live
}

fn propagate(blocks: &mut [BasicBlock]) {
    let mut changed = true;
    while std::mem::take(&mut changed) {
        for block in (0..blocks.len()).rev() {
            let mut live = live_out(blocks, block);
            live.difference_with(&blocks[block].killed);
            changed |= !live.is_subset(&blocks[block].live_in);
            blocks[block].live_in.union_with(&live);
        }
    }
}

/// For each register that is used, the first and the last step at which it is live.
fn live_ranges(steps: &[Step], blocks: &[BasicBlock], count: usize) -> Vec<Option<[usize; 2]>> {
    let mut ranges = vec![None; count];
    let mut cover = |register: usize, step: usize| {
        let [first, last] = ranges[register].unwrap_or([step; 2]);
        ranges[register] = Some([first.min(step), last.max(step)]);
    };
    for (index, block) in blocks.iter().enumerate() {
        block.live_in.ones().for_each(|register| cover(register, block.steps.start));
        live_out(blocks, index).ones().for_each(|register| cover(register, block.steps.end - 1));
    }
    for (at, step) in steps.iter().enumerate() {
        step.slots.iter().chain([&step.guard]).for_each(|&slot| cover(slot as usize, at));
    }
    ranges
}

/// Lanes that have parted stay apart in the shared places, since every write is masked.
pub(super) fn registers(kernel: &mut Kernel, registers: &[Register]) {
    let mut blocks = basic_blocks(&kernel.steps, registers);
    propagate(&mut blocks);
    let mut ranges = live_ranges(&kernel.steps, &blocks, registers.len());
    let mut undefined = blocks[0].live_in.clone();
    for &(slot, ..) in &kernel.constants {
        ranges[slot as usize] = Some([0, usize::MAX]);
        undefined.remove(slot as usize);
    }

    let mut order =
        Vec::from_iter((0..).zip(ranges).filter_map(|(slot, range)| Some((range?, slot))));
    order.sort_by_key(|&([first, _], slot): &(_, usize)| (first, slot));
    // For each width, its places, and the last step at which each is taken.
    let (mut narrow, mut wide) = (Vec::new(), Vec::new());
    let mut places = vec![0; registers.len()];
    for ([first, last], register) in order {
        let (taken, rows): (&mut Vec<(Slot, usize)>, _) = match registers[register].width {
            Width::Predicate => {
                places[register] = kernel.predicates as Slot;
                kernel.predicates += 1;
                continue;
            }
            Width::Narrow => (&mut narrow, 1),
            Width::Wide => (&mut wide, 2),
        };
        let free = taken.iter().position(|&(_, until)| until < first).unwrap_or_else(|| {
            taken.push((kernel.rows as Slot, 0));
            kernel.rows += rows;
            taken.len() - 1
        });
        taken[free].1 = last;
        places[register] = taken[free].0;
        if undefined[register] {
            kernel.undefined.extend((places[register]..).take(rows));
        }
    }

    let in_steps =
        kernel.steps.iter_mut().flat_map(|step| step.slots.iter_mut().chain([&mut step.guard]));
    let constants = kernel.constants.iter_mut().map(|constant| &mut constant.0);
    in_steps.chain(constants).for_each(|slot| *slot = places[*slot as usize]);
}
