//! The `EMULATOR_*` variables. docs/emulator.md lists them.

use std::path::PathBuf;
use std::str::FromStr;

use fastrand::Rng;

/// The order in which blocks, warps and lanes take their turns.
#[derive(Clone, Copy)]
pub enum Order {
    Forward,
    Backward,
    Shuffled,
}

impl Order {
    pub fn arrange<T>(self, items: &mut [T], random: &mut Rng) {
        match self {
            Self::Forward => {}
            Self::Backward => items.reverse(),
            Self::Shuffled => random.shuffle(items),
        }
    }
}

/// A card to pose as.
#[derive(Clone, Copy)]
pub struct Card {
    /// 90 for sm_90.
    pub arch: u32,
    pub multiprocessors: u32,
    /// The most shared memory that a block can opt in to.
    pub shared_limit: u32,
    /// The most threads, and the most blocks, that a multiprocessor holds at once.
    pub resident_threads: u32,
    pub resident_blocks: u32,
}

impl Card {
    fn named(name: &str) -> Option<Self> {
        let arch = name.strip_prefix("sm_")?.parse().ok()?;
        let (multiprocessors, kilobytes) = match arch {
            35 | 50 | 52 | 60 | 61 => (20, 48),
            70 => (80, 96),
            75 => (40, 64),
            80 => (108, 163),
            86 => (28, 99),
            89 | 120 => (128, 99),
            90 | 100 => (132, 227),
            _ => return None,
        };
        let (resident_threads, resident_blocks) = match arch {
            75 => (1024, 16),
            86 => (1536, 16),
            89 | 120 => (1536, 24),
            _ => (2048, 32),
        };
        let shared_limit = kilobytes << 10;
        Some(Self { arch, multiprocessors, shared_limit, resident_threads, resident_blocks })
    }
}

pub struct Settings {
    pub cards: Vec<Card>,
    /// The CUDA version that is served: 13.0 is 13000.
    pub driver: u32,
    pub memory: usize,
    /// Calls that fail, each as `cuInit` or, for one card, `cuDevicePrimaryCtxRetain:0`.
    pub errors: Vec<(String, u32)>,
    pub order: Order,
    pub threads: usize,
    pub check_races: bool,
    pub prints_to_stdout: bool,
    /// The warp instructions after which a block is taken never to end.
    pub watchdog: u64,
    /// `FILE:LINE` of a barrier to leave out.
    pub dropped_barrier: Option<String>,
    /// A kernel whose launch never ends, as one that hangs a card.
    pub hanging_kernel: Option<String>,
    pub name: String,
    pub log: Option<PathBuf>,
    pub calls: Option<PathBuf>,
    pub counts: Option<PathBuf>,
    pub ptxas: PathBuf,
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

fn setting<T>(
    name: &str,
    default: &str,
    expected: &str,
    parse: impl Fn(&str) -> Option<T>,
) -> Result<T, String> {
    let text = variable(name).unwrap_or(default.into());
    parse(&text).ok_or(format!("{name} is {text:?}, and must be {expected}"))
}

fn number<T: FromStr>(name: &str, default: &str) -> Result<T, String> {
    setting(name, default, "a whole number", |text| text.parse().ok())
}

impl Settings {
    pub fn read() -> Result<Self, String> {
        let cards = |text: &str| match text {
            "none" => Some(Vec::new()),
            _ => text.split(',').map(Card::named).collect(),
        };
        let error = |text: &str| {
            let (call, code) = text.split_once('=')?;
            Some((call.into(), code.parse().ok()?))
        };
        let errors = |text: &str| text.split_terminator(',').map(error).collect();
        let order = |text: &str| match text {
            "forward" => Some(Order::Forward),
            "backward" => Some(Order::Backward),
            "shuffled" => Some(Order::Shuffled),
            _ => None,
        };
        let races = |text: &str| ["off", "on"].contains(&text).then_some(text == "on");
        let stream = |text: &str| ["stderr", "stdout"].contains(&text).then_some(text == "stdout");
        let pinned =
            concat!(env!("CARGO_MANIFEST_DIR"), "/../../target/nvcc/nvidia/cu13/bin/ptxas");
        Ok(Self {
            cards: setting("EMULATOR_CARD", "sm_90", "none, or a list like sm_70,sm_90", cards)?,
            driver: number("EMULATOR_DRIVER", "13990")?,
            memory: number::<usize>("EMULATOR_MEMORY_MB", "4096")?.saturating_mul(1 << 20),
            errors: setting("EMULATOR_ERRORS", "", "a list like cuInit=803", errors)?,
            order: setting("EMULATOR_ORDER", "shuffled", "forward, backward or shuffled", order)?,
            threads: number("EMULATOR_THREADS", "0")?,
            check_races: setting("EMULATOR_RACES", "on", "on or off", races)?,
            prints_to_stdout: setting("EMULATOR_PRINTF", "stderr", "stderr or stdout", stream)?,
            // That is half a second of a multiprocessor which issues four in every cycle.
            watchdog: number("EMULATOR_WATCHDOG", "4000000000")?,
            dropped_barrier: variable("EMULATOR_DROP_BARRIER"),
            name: variable("EMULATOR_NAME").unwrap_or("emulator".into()),
            hanging_kernel: variable("EMULATOR_HANG"),
            log: variable("EMULATOR_LOG").map(PathBuf::from),
            calls: variable("EMULATOR_CALLS").map(PathBuf::from),
            counts: variable("EMULATOR_COUNTS").map(PathBuf::from),
            ptxas: variable("EMULATOR_PTXAS").unwrap_or(pinned.into()).into(),
        })
    }
}
