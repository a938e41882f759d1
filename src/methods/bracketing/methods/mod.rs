//! The methods. Each file declares one, or a family: its loss, grid, start, rounds and score rule.

mod adapt_lin;
mod bracketing;
mod local_threshold;
mod selective_net;
mod sum_relaxation;

use std::sync::LazyLock;

use clap::ValueEnum;
use clap::builder::PossibleValue;
use itertools::Itertools;
pub use local_threshold::PLAIN;

use super::method::{Method, Offered};
use crate::error::{Error, Result};

/// Every method, in the order of the tables.
pub static ALL: LazyLock<Vec<Method>> = LazyLock::new(|| {
    let families = [
        bracketing::METHODS,
        &[PLAIN],
        adapt_lin::METHODS,
        sum_relaxation::METHODS,
        selective_net::METHODS,
    ];
    families.concat()
});

impl Method {
    /// The method that `--method` calls so.
    pub fn named(name: &str) -> Option<Self> {
        ALL.iter().copied().find(|method| method.name == name)
    }
}

impl ValueEnum for Method {
    fn value_variants<'a>() -> &'a [Self] {
        &ALL
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        Some(PossibleValue::new(self.name).help(self.help))
    }
}

/// The methods that were asked for, or else the usual ones that take so many classes.
pub fn chosen(asked: &[Method], classes: usize) -> Result<Vec<Method>> {
    let apply = || ALL.iter().copied().filter(|method| method.takes(classes));
    match asked.iter().find(|method| !method.takes(classes)) {
        Some(Method { name, .. }) => Err(Error::Usage(format!(
            "{name} is for two classes, and there are {classes}. Choose from: {}",
            apply().map(|method| method.name).join(", ")
        ))),
        None if asked.is_empty() => {
            Ok(apply().filter(|method| method.offered == Offered::ByDefault).collect())
        }
        None => Ok(asked.iter().copied().unique_by(|method| method.name).collect()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::methods::bracketing::Grids;

    #[test]
    fn no_two_methods_share_a_name_or_a_stream() {
        assert!(ALL.iter().map(|method| method.name).all_unique());
        assert!(ALL.iter().map(|method| method.stream).all_unique());
    }

    #[test]
    fn grids_run_from_end_to_end() {
        let ends = |name: &str| {
            let members = (Method::named(name).unwrap().plan)(Grids::new(21, 24.0, 25), 2).members;
            (members.len(), members[0].knob, members[members.len() - 1].knob)
        };
        assert_eq!(ends("bracketing"), (42, [1.0, 0.0], [24.0, 1.0]));
        assert_eq!(ends("bracketing-bounded"), (42, [1.5, 1.0], [64.0, 0.0]));
        assert_eq!(ends("local-threshold"), (1, [1.0, 1.0], [1.0, 1.0]));
        assert_eq!(ends("adapt-lin"), (25, [0.0, 0.0], [1.0, 0.0]));
        assert_eq!(ends("sum-relaxation"), (25, [0.0, 0.0], [0.495, 0.0]));
        assert_eq!(ends("selective-net"), (25, [0.0, 0.0], [1.0, 0.0]));
    }
}
