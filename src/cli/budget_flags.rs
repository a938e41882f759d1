//! The flags that bound a local model's size, which `fit` and `run` both take.

use super::values::parse_size;
use crate::bracketing::Budget;
use crate::policy::Weights;

#[derive(clap::Args)]
pub(super) struct BudgetFlags {
    /// The most trained values that the policy may have [search: 4096 with no budget; mnist-budget: 1570]
    #[arg(long, value_name = "N", value_parser = parse_size)]
    max_parameters: Option<usize>,
    /// The most constant data that the policy's C header may need, but for names
    #[arg(long, value_name = "N", value_parser = parse_size)]
    max_bytes: Option<usize>,
    /// How the policy stores its weights [default: f32; under --max-bytes, whichever does better]
    #[arg(long)]
    weights: Option<Weights>,
}

impl BudgetFlags {
    pub fn budget(&self) -> Budget {
        Budget {
            parameters: self.max_parameters,
            bytes: self.max_bytes,
            weights: self.weights,
            overhead: 0,
        }
    }

    /// Each flag, and whether it was given.
    pub fn given(&self) -> [(&'static str, bool); 3] {
        [
            ("--max-parameters", self.max_parameters.is_some()),
            ("--max-bytes", self.max_bytes.is_some()),
            ("--weights", self.weights.is_some()),
        ]
    }
}
