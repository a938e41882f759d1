//! How large a policy may be.

use itertools::Itertools;

use crate::caller::choose;
use crate::error::Error;
use crate::parse;
use crate::policy::{Footprint, Weights};

// By default nothing is bounded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::Args)]
pub struct Budget {
    /// The most trained values that the policy may have [mnist-budget: 1570]
    #[arg(long = "max-parameters", value_name = "N", value_parser = parse::size)]
    pub parameters: Option<usize>,
    /// The most constant data that the policy's C header may need, but for names
    #[arg(long = "max-bytes", value_name = "N", value_parser = parse::size)]
    pub bytes: Option<usize>,
    /// How the policy stores its weights [default: f32; under --max-bytes, whichever does better]
    #[arg(long)]
    pub weights: Option<Weights>,
}

impl Budget {
    /// The ways in which weights may be stored, the more exact first.
    pub fn storage(self) -> Vec<Weights> {
        match (self.weights, self.bytes) {
            (Some(chosen), _) => vec![chosen],
            (None, Some(_)) => vec![Weights::F32, Weights::Int8],
            (None, None) => vec![Weights::F32],
        }
    }

    /// Each bound that a size breaks: its unit, the bound, and the size.
    fn broken(self, size: Footprint) -> impl Iterator<Item = (&'static str, usize, usize)> {
        let all =
            [("parameters", self.parameters, size.parameters), ("bytes", self.bytes, size.bytes)];
        all.into_iter()
            .filter_map(|(unit, most, size)| Some((unit, most.filter(|&m| size > m)?, size)))
    }

    pub fn allows(self, size: Footprint) -> bool {
        self.broken(size).next().is_none()
    }

    /// The error for a budget that allows none of these sizes. It gives the least that would do.
    pub fn refusal(self, sizes: impl Iterator<Item = Footprint>) -> Error {
        let needs = |broken: &Vec<(_, _, usize)>| broken.iter().map(|bound| bound.2).collect_vec();
        let all = sizes.map(|size| self.broken(size).collect_vec());
        let nearest = all.min_by_key(|broken| (broken.len(), needs(broken))).unwrap_or_default();
        let given = nearest.iter().map(|(unit, most, _)| format!("{most} {unit}")).join(" and ");
        let setting = |&(unit, _, least): &(&str, usize, usize)| {
            choose(format!("--max-{unit} {least}"), format!("a `max_{unit}` of {least}"))
        };
        let least = nearest.iter().map(setting).join(" with ");
        Error::Usage(format!("no local model fits in {given}. The least that would do is {least}."))
    }
}
