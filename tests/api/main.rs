//! The public API, as a Rust program calls it.

/// Options with some fields changed. Outside their crate, `..` cannot do that.
macro_rules! with {
    ($options:expr, $($field:ident = $value:expr),+) => {{
        let mut options = $options;
        $(options.$field = $value;)+
        options
    }};
}

#[cfg(feature = "tables")]
mod dependent_rows;
#[cfg(feature = "tables")]
mod monitoring;
mod published;
mod refusals;
mod search;
mod sweep;
mod two_stage;

#[track_caller]
fn says<T>(outcome: bracket_engine::Result<T>, parts: &[&str]) {
    let message = outcome.err().expect("there is an error").to_string();
    assert!(parts.iter().all(|part| message.contains(part)), "{parts:?} is not in: {message}");
}
