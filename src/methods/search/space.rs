//! The candidates: for each size, the largest nets of each family that fit, with some schedules and losses.

use itertools::{Itertools, iproduct};
use rand::SeedableRng;
use rand::rngs::ChaCha8Rng;
use rand::seq::SliceRandom;

use super::candidate::{Candidate, Problem, is_convolutional};
use super::task::Search;
use crate::error::Result;
use crate::methods::Budget;
use crate::methods::families::SEARCHED;
use crate::policy::Model;

/// The parameters that the largest nets have with no budget, and with a vast one. Either grows if
/// the rows are so wide that it would allow less than this many hidden units.
const USUAL_PARAMETERS: usize = 4_096;
const MOST_PARAMETERS: usize = 32_768;
const FEWEST_UNITS: usize = 16;
/// The sizes go down to the budget halved this many times.
const MOST_HALVINGS: usize = 5;

/// There are as many convolutional nets of the largest size as would take this many multiply-adds to
/// decide the last round's rows, but from a twelfth to a half as many as the other nets.
const CONVOLUTIONAL_WORK: usize = 1_600_000_000_000;

const RATES: [f64; 3] = [0.003, 0.01, 0.03];
const CONVOLUTIONAL_RATES: [f64; 2] = [0.01, 0.02];
/// The L2 term's weight is one of these over the number of rows, as a prior's would be.
const DECAYS: [f32; 3] = [0.3, 1.5, 7.5];
const BOUNDED: [f32; 2] = [0.0, 3.0];
const NOISES: [f32; 3] = [0.0, 0.1, 0.2];

/// Each family's smallest body on each view.
fn smallest(budget: Budget, problem: Problem<'_>) -> impl Iterator<Item = Model> {
    let all = iproduct!(problem.views, SEARCHED, budget.storage());
    all.map(|(view, family, weights)| Model { weights, ..view.input.with(family.smallest) })
        .filter(Model::fits_together)
}

/// Refuses a budget that no net fits.
pub fn check(budget: Budget, problem: Problem<'_>) -> Result<()> {
    let sizes = || smallest(budget, problem).map(|body| problem.footprint(&body));
    if sizes().any(|size| budget.allows(size)) { Ok(()) } else { Err(budget.refusal(sizes())) }
}

/// Each family's largest bodies within a budget, which bounds the parameters.
fn largest(budget: Budget, problem: Problem<'_>) -> Vec<Model> {
    let fits = |body: &Model| body.fits_together() && budget.allows(problem.footprint(body));
    let usable = smallest(budget, problem).filter(fits).map(|body| problem.view_of(&body)).dedup();
    // More inputs mean fewer units, and the two balance near the square root of the parameters.
    let balance = (3.0 * budget.parameters.unwrap_or(0) as f64).sqrt();
    let distance = |input: &Model| (input.width() as f64 / balance).ln().abs();
    let usable = usable.map(|view| &problem.views[view].input);
    let usable = usable.sorted_by(|a, b| distance(a).total_cmp(&distance(b))).collect_vec();
    let mut all = Vec::new();
    for (weights, family) in iproduct!(budget.storage(), SEARCHED) {
        let inputs = usable.iter().map(|&input| Model { weights, ..input.clone() }).collect_vec();
        for body in (family.largest)(&inputs, &fits) {
            all.extend((!all.contains(&body)).then_some(body));
        }
    }
    if all.is_empty() {
        all.extend(smallest(budget, problem).find(fits));
    }
    all
}

/// They are in the order of their sizes, from the largest.
pub(super) fn candidates(search: &Search<'_>, seed: u64) -> Result<Vec<Candidate>> {
    let &Search { problem: problem @ Problem { views, classes }, mut budget, .. } = search;
    check(budget, problem)?;
    let narrowest = views.iter().map(|view| view.input.width()).min().unwrap_or(0);
    let is_bounded = budget.parameters.or(budget.bytes).is_some();
    let most = if is_bounded { MOST_PARAMETERS } else { USUAL_PARAMETERS };
    let most = most.max(FEWEST_UNITS * (narrowest + classes + 2));
    let parameters = [budget.parameters, budget.bytes].into_iter().flatten().fold(most, usize::min);
    budget.parameters = Some(parameters);

    // The largest size has so many nets in the first round, and each smaller one a quarter as many.
    let nets = if search.effort.quick { 12 } else { 96 };
    let noises = &NOISES[..if search.copies() > 1 { NOISES.len() } else { 1 }];
    let settings = |usual: &[f64]| {
        let rates = search.effort.rate.map_or(usual.into(), |rate| vec![rate]);
        iproduct!(rates, DECAYS, BOUNDED, noises.iter().copied()).collect_vec()
    };
    let mut convolutional_nets = None;
    let random = &mut ChaCha8Rng::seed_from_u64(seed);
    let mut all = Vec::new();
    for halvings in 0..=MOST_HALVINGS {
        let mut shapes = self::largest(budget, problem);
        // Where f32 fits too, int8 has nothing to gain. Smaller sizes show what few bytes can do.
        if budget.storage().len() > 1 {
            let in_f32 =
                shapes.iter().filter(|shape| shape.weights.is_f32()).cloned().collect_vec();
            let is_same =
                |a: &Model, b: &Model| (a.input, a.pool, &a.layers) == (b.input, b.pool, &b.layers);
            let needs_int8 = |shape: &Model| !in_f32.iter().any(|other| is_same(shape, other));
            let is_tight = shapes.iter().any(needs_int8);
            shapes.retain(|shape| shape.weights.is_f32() || needs_int8(shape));
            budget.weights = budget.storage().get(usize::from(is_tight)).copied();
        }
        let parameters = |shape: &Model| problem.footprint(shape).parameters;
        let Some(largest) = shapes.iter().map(parameters).max() else { break };
        let (mut convolutional, dense): (Vec<_>, Vec<_>) =
            shapes.into_iter().partition(is_convolutional);
        // Too few of these are tried to spend any on those that leave much of the budget unused.
        let most = convolutional.iter().map(parameters).max().unwrap_or(0);
        convolutional.retain(|shape| 2 * parameters(shape) > most);
        let affordable = *convolutional_nets.get_or_insert_with(|| {
            let total: usize =
                convolutional.iter().map(|shape| shape.architecture().forward_flops() / 2).sum();
            let each = (total / convolutional.len().max(1)).saturating_mul(search.last_round());
            (CONVOLUTIONAL_WORK / each.max(1)).clamp(nets / 12, nets / 2)
        });
        let groups = [
            (dense, settings(&RATES), nets),
            (convolutional, settings(&CONVOLUTIONAL_RATES), affordable),
        ];
        for (mut shapes, settings, nets) in groups {
            // Every shape comes up equally often, and each time with other settings.
            let count = if halvings == 0 { nets } else { nets.div_ceil(4) };
            shapes.shuffle(random);
            let mut orders = vec![settings.clone(); shapes.len()];
            orders.iter_mut().for_each(|order| order.shuffle(random));
            let pairs = iproduct!(0..settings.len(), shapes.iter().zip(&orders)).take(count);
            all.extend(pairs.map(|(turn, (shape, order))| {
                let (rate, decay, bounded, noise) = order[turn];
                // The bounded part makes the loss steeper, and the decay keeps pace.
                let decay = decay * (1.0 + bounded / 2.0) / search.train.rows.len() as f32;
                Candidate { body: shape.clone(), halvings, rate, decay, bounded, noise }
            }));
        }
        budget.parameters = Some(largest / 2);
    }
    Ok(all)
}
