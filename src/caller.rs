//! Who reads the messages of this thread. Advice names a flag only for someone who can type one.

use std::cell::RefCell;

thread_local!(static COMMAND: RefCell<Option<String>> = const { RefCell::new(None) });

/// Says that the user typed this command. Until then, the caller is a program.
pub fn set_command(command: Option<String>) {
    COMMAND.set(command);
}

pub fn command() -> Option<String> {
    COMMAND.with_borrow(Clone::clone)
}

/// Picks the wording that the caller can act on.
pub fn choose<T>(command_line: T, program: T) -> T {
    if COMMAND.with_borrow(Option::is_some) { command_line } else { program }
}

/// An option as the caller spells it, given its field's name.
pub fn option(field: &str) -> String {
    choose(format!("--{}", field.replace('_', "-")), format!("`{field}`"))
}
