//! What the checks of a policy's parts have in common.

/// The error says what is wrong with a policy, as a clause.
pub(crate) type Checked<T = ()> = Result<T, String>;

pub(super) fn require(holds: bool, problem: impl FnOnce() -> String) -> Checked {
    if holds { Ok(()) } else { Err(problem()) }
}

/// It does not stop early, so that the loop is vectorised.
#[inline(always)]
pub(super) fn all_finite(values: &[f32]) -> bool {
    values.iter().fold(true, |all, value| all & value.is_finite())
}

/// Makes text from a file short, and safe for a terminal.
pub(super) fn quoted(text: &str) -> String {
    format!("{:?}", String::from_iter(text.chars().take(100)))
}
