//! A kernel's basic blocks, and an order of them in which parted lanes meet again.
//!
//! A warp runs the lanes with the lowest program counter first. They wait for the others at a join
//! only if everything that leads there comes before it, and nvcc puts unlikely blocks last.

use std::collections::BTreeSet;
use std::ops::Range;

use petgraph::Direction::Incoming;
use petgraph::algo::condensation;
use petgraph::graph::NodeIndex;
use petgraph::graphmap::DiGraphMap;
use petgraph::visit::{Dfs, Walker};

use crate::kernel::{ALWAYS, Action, Kernel, Step};

pub(super) struct BasicBlock {
    pub steps: Range<usize>,
    pub successors: Vec<usize>,
}

fn targets(step: &Step) -> Option<&[usize]> {
    match &step.action {
        Action::Branch(target) => Some(std::slice::from_ref(target)),
        Action::Switch(targets) => Some(targets),
        Action::Exit => Some(&[]),
        _ => None,
    }
}

fn falls_through(step: &Step) -> bool {
    targets(step).is_none() || step.guard != ALWAYS || step.negated != 0
}

pub(super) fn retarget(steps: &mut [Step], new: impl Fn(usize) -> usize) {
    for step in steps {
        match &mut step.action {
            Action::Branch(target) => *target = new(*target),
            Action::Switch(targets) => targets.iter_mut().for_each(|target| *target = new(*target)),
            _ => {}
        }
    }
}

pub(super) fn basic_blocks(steps: &[Step]) -> Vec<BasicBlock> {
    let mut starts = vec![0, steps.len()];
    for (at, step) in steps.iter().enumerate() {
        starts.extend(targets(step).into_iter().flat_map(|to| to.iter().copied().chain([at + 1])));
    }
    starts.sort_unstable();
    starts.dedup();
    let block = |range: &[usize]| {
        let last = &steps[range[1] - 1];
        let next = targets(last)
            .into_iter()
            .flatten()
            .copied()
            .chain(falls_through(last).then_some(range[1]));
        let successors = next.map(|step| starts.partition_point(|&start| start < step)).collect();
        BasicBlock { steps: range[0]..range[1], successors }
    };
    starts.windows(2).map(block).collect()
}

/// Appends some blocks in topological order, and otherwise as they stood. A loop stays together:
/// its header, and then the rest of it in the same way.
fn sort(all: &DiGraphMap<usize, ()>, members: &BTreeSet<usize>, order: &mut Vec<usize>) {
    let mut graph = DiGraphMap::<usize, ()>::new();
    for &block in members {
        graph.add_node(block);
        graph.extend(
            all.neighbors(block).filter(|next| members.contains(next)).map(|next| (block, next)),
        );
    }
    let loops = condensation(graph.into_graph::<u32>(), true);
    let earliest = |part: NodeIndex| (loops[part].iter().copied().min(), part);
    let mut before = Vec::from_iter(
        loops.node_indices().map(|part| loops.neighbors_directed(part, Incoming).count()),
    );
    let mut ready = BTreeSet::from_iter(loops.externals(Incoming).map(earliest));
    while let Some((_, part)) = ready.pop_first() {
        let mut blocks = BTreeSet::from_iter(loops[part].iter().copied());
        let is_entered = |&block: &usize| {
            block == 0
                || all.neighbors_directed(block, Incoming).any(|from| !blocks.contains(&from))
        };
        let header = blocks.iter().copied().find(is_entered).unwrap_or(loops[part][0]);
        order.push(header);
        blocks.remove(&header);
        if !blocks.is_empty() {
            sort(all, &blocks, order);
        }
        for next in loops.neighbors(part) {
            before[next.index()] -= 1;
            ready.extend((before[next.index()] == 0).then(|| earliest(next)));
        }
    }
}

/// Moves the blocks into that order. A jump that this makes necessary is not counted.
pub(super) fn arrange(kernel: &mut Kernel) {
    let blocks = basic_blocks(&kernel.steps);
    let edges = blocks
        .iter()
        .enumerate()
        .flat_map(|(from, block)| block.successors.iter().map(move |&to| (from, to)));
    let mut graph = DiGraphMap::<usize, ()>::from_edges(edges);
    graph.add_node(0);
    // What cannot be reached is left out, and so the entry stays first.
    let mut order = Vec::new();
    sort(&graph, &Dfs::new(&graph, 0).iter(&graph).collect(), &mut order);

    let mut old = Vec::from_iter(kernel.steps.drain(..).zip(kernel.sites.drain(..)).map(Some));
    let mut places = vec![0; old.len()];
    for (turn, &block) in order.iter().enumerate() {
        let range = blocks[block].steps.clone();
        places[range.start] = kernel.steps.len();
        for (step, site) in old[range.clone()].iter_mut().filter_map(Option::take) {
            kernel.steps.push(step);
            kernel.sites.push(site);
        }
        if kernel.steps.last().is_some_and(falls_through)
            && order.get(turn + 1) != Some(&(block + 1))
        {
            kernel.steps.push(Step::uncounted(Action::Branch(range.end)));
            kernel.sites.extend(kernel.sites.last().copied());
        }
    }
    retarget(&mut kernel.steps, |step| places[step]);
}
