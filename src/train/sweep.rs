//! Models that train side by side.

use crate::error::Result;
use crate::nn::{Architecture, Net};
use crate::ops::batch::Inputs;
use crate::ops::loss::{Loss, Objective};
use crate::runtime::Fixture;

/// Models that differ only in their start and their loss's knob.
#[derive(Clone)]
pub struct Sweep {
    pub net: Net,
    pub objective: Objective,
    /// Without these, it has the trainer's.
    pub overrides: Option<Overrides>,
}

/// What sets a sweep apart from the others that train on its batches.
#[derive(Clone)]
pub struct Overrides {
    /// Other columns of the same rows.
    pub inputs: Inputs,
    /// The schedule's rates are multiplied by this.
    pub rate_factor: f32,
    pub decay: f32,
}

impl Sweep {
    pub fn new(net: Net, objective: Objective) -> Self {
        Self { net, objective, overrides: None }
    }

    /// So many models with random weights and knobs, for a check on so many rows.
    pub fn sample(
        f: &mut Fixture<'_>,
        net: &Architecture,
        loss: Loss,
        [models, rows]: [usize; 2],
    ) -> Result<Self> {
        let starts = Vec::from_iter((0..models * net.nets).map(|_| net.initial(&mut f.random)));
        Ok(Self::new(Net::new(f.device, net, &starts)?, Objective::sample(f, loss, models, rows)?))
    }
}
