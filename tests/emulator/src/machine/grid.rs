//! Shares a launch's blocks out among the host's threads.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use fastrand::Rng;

use super::block::Block;
use super::{Counts, FaultKind, Heap};
use crate::kernel::Kernel;
use crate::settings::{Order, Settings};

pub struct Launch<'a> {
    pub kernel: &'a Kernel,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub dynamic_shared: u32,
    /// The bytes of the parameters, aligned for any load.
    pub parameters: &'a [u128],
    pub heap: &'a Heap,
    pub multiprocessors: u32,
    pub settings: &'a Settings,
    /// Whether wavefronts and sectors are counted, which takes time.
    pub counting: bool,
    /// For the shuffled order.
    pub seed: u64,
}

impl Launch<'_> {
    pub fn blocks(&self) -> u64 {
        self.grid.into_iter().map(u64::from).product()
    }

    pub fn threads(&self) -> u32 {
        self.block.into_iter().product()
    }

    /// The block that has this turn. Multiplying by a prime above any grid's side shuffles them.
    fn block_in_turn(&self, turn: u64) -> u64 {
        const PRIME: u128 = 2_654_435_761;
        match self.settings.order {
            Order::Forward => turn,
            Order::Backward => self.blocks() - 1 - turn,
            Order::Shuffled => {
                ((u128::from(turn) * PRIME + u128::from(self.seed)) % u128::from(self.blocks()))
                    as u64
            }
        }
    }
}

/// The error is that of the earliest block that has one, however many threads there are.
pub fn run(launch: &Launch<'_>, pool: &rayon::ThreadPool) -> Result<Counts, (FaultKind, String)> {
    let (next, failed) = (AtomicU64::new(0), AtomicBool::new(false));
    let results = Mutex::new((Counts::default(), Vec::new()));
    let work = || {
        let (mut state, mut counts, mut fault) = (None, Counts::default(), None);
        while !failed.load(Relaxed) {
            let turn = next.fetch_add(1, Relaxed);
            if turn >= launch.blocks() {
                break;
            }
            let mut random = Rng::with_seed(launch.seed << 32 ^ turn);
            let state = state.get_or_insert_with(|| Block::new(launch));
            match state.run(launch.block_in_turn(turn), &mut random) {
                Ok(of_block) => counts.add(&of_block),
                Err(error) => {
                    fault = Some((turn, error));
                    failed.store(true, Relaxed);
                }
            }
        }
        let mut results = results.lock().expect("no thread panics while it holds the lock");
        results.0.add(&counts);
        results.1.extend(fault);
    };
    pool.in_place_scope(|scope| {
        for _ in 1..launch.blocks().min(pool.current_num_threads() as u64) {
            scope.spawn(|_| work());
        }
        work();
    });
    let (counts, faults) = results.into_inner().expect("a panic has been passed on by now");
    faults.into_iter().min_by_key(|fault| fault.0).map_or(Ok(counts), |fault| Err(fault.1))
}
