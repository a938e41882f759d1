//! Bounded bracketing, which is ours. The log-loss keeps pulling a model toward rows that it can
//! never cover. So after a start on that loss, the models go on with one that charges at most 1
//! for a miss. Leaks keep their log-loss.

use super::{Grids, Plan, along, bracketing};
use crate::train::TrainConfig;

/// The ends of xi's grid. Its effect is that of its logarithm, so the steps are geometric.
const XI: [f64; 2] = [1.5, 64.0];

/// With the loss of the first stage.
pub(super) fn plan(grids: Grids, classes: usize) -> Plan {
    let xis = along(grids.xi.0).map(|share| (XI[0] * (XI[1] / XI[0]).powf(share)) as f32);
    bracketing::by_class(&Vec::from_iter(xis), classes)
}

/// A third of the epochs on the log-loss, and the rest on the bounded one. Each has the whole
/// schedule of rates.
pub(super) fn stages(config: TrainConfig) -> [TrainConfig; 2] {
    let first = config.epochs.div_ceil(3);
    [first, (config.epochs - first).max(1)].map(|epochs| config.over(epochs))
}
