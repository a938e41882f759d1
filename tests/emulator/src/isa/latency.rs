//! The cycles that an instruction takes, by its opcode.

use crate::machine::timing::latency::{ARITHMETIC, DIVISION, MMA, SHUFFLE, SPECIAL};
use crate::ptx::syntax::Type;

/// Memory accesses and waits have none here, since theirs depends on what they reach.
pub fn of(instruction: &str) -> u16 {
    let mut words = instruction.split('.');
    let opcode = words.next().unwrap_or_default();
    let has = |name| words.clone().any(|word| word == name);
    match opcode {
        "div" | "rcp" | "sqrt" if has("approx") => SPECIAL,
        "div" | "rcp" | "sqrt" | "rem" => DIVISION,
        "rsqrt" | "sin" | "cos" | "lg2" | "ex2" | "tanh" => SPECIAL,
        "cvt" if words.clone().filter_map(Type::named).any(|of| !of.is_integer()) => SPECIAL,
        "shfl" | "movmatrix" | "redux" | "vote" | "match" => SHUFFLE,
        "mma" => MMA,
        "wmma" if has("mma") => MMA,
        "mov" | "cvta" | "ld" | "ldu" | "st" | "atom" | "red" | "ldmatrix" | "stmatrix"
        | "wmma" | "cp" | "wgmma" | "mbarrier" | "tensormap" | "bar" | "barrier" | "membar"
        | "fence" | "prefetch" | "prefetchu" | "nanosleep" | "griddepcontrol" | "setmaxnreg"
        | "call" => 0,
        _ => ARITHMETIC,
    }
}
