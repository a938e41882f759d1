//! The candidates: for each size, the widest nets that fit, with some schedules and losses.

use itertools::{Itertools, iproduct};
use rand::SeedableRng;
use rand::rngs::ChaCha8Rng;
use rand::seq::SliceRandom;

use super::candidate::{Candidate, NetShape};
use super::{Search, Task, View};
use crate::bracketing::Budget;
use crate::error::{Caller, Result};

/// The parameters that the largest nets have with no budget, and with a vast one. Either grows if
/// the rows are so wide that it would allow less than this many hidden units.
const USUAL_PARAMETERS: usize = 4_096;
const MOST_PARAMETERS: usize = 32_768;
const FEWEST_UNITS: usize = 16;
const WIDEST_LAYER: usize = 512;
/// The second hidden layer's width, in halves of the first's. At 0 there is none.
const SECOND_LAYERS: [usize; 4] = [0, 1, 2, 4];
/// The sizes go down to the budget halved this many times.
const MOST_HALVINGS: usize = 5;
/// Each size tries this many of an image's views.
const VIEWS: usize = 6;

const RATES: [f64; 3] = [0.003, 0.01, 0.03];
/// The L2 term's weight is one of these over the number of rows, as a prior's would be.
const DECAYS: [f32; 3] = [0.3, 1.5, 7.5];
const BOUNDED: [f32; 2] = [0.0, 3.0];
const NOISES: [f32; 3] = [0.0, 0.1, 0.2];

/// The smallest nets of each view.
fn smallest(budget: Budget, views: &[View]) -> impl Iterator<Item = NetShape> {
    let all = iproduct!(0..views.len(), [vec![], vec![1]], budget.storage());
    all.map(|(view, hidden, weights)| NetShape { view, hidden, weights })
}

pub(super) fn check(budget: Budget, views: &[View], classes: usize, caller: Caller) -> Result<()> {
    let sizes = || smallest(budget, views).map(|shape| shape.footprint(views, classes));
    if sizes().any(|size| budget.allows(size)) {
        Ok(())
    } else {
        Err(budget.refusal(sizes(), caller))
    }
}

/// The widest nets of each depth and proportion within a budget, which bounds the parameters.
fn widest(budget: Budget, views: &[View], classes: usize) -> Vec<NetShape> {
    let fits = |shape: &NetShape| budget.allows(shape.footprint(views, classes));
    let mut usable =
        smallest(budget, views).filter(fits).map(|shape| shape.view).dedup().collect_vec();
    let widths = Vec::from_iter(1..=WIDEST_LAYER);
    let mut all = Vec::new();
    // A linear model gains from every input. For the others, more inputs mean fewer units, and the
    // two balance near the square root of the parameters.
    let balance = (3.0 * budget.parameters.unwrap_or(0) as f64).sqrt();
    let distance = |&view: &usize| (views[view].width() as f64 / balance).ln().abs();
    usable.sort_by(|a, b| distance(a).total_cmp(&distance(b)));
    for weights in budget.storage() {
        let linear = usable.iter().map(|&view| NetShape { view, hidden: Vec::new(), weights });
        all.extend(linear.filter(fits).max_by_key(|shape| views[shape.view].width()));
        for (&view, halves) in iproduct!(usable.iter().take(VIEWS), SECOND_LAYERS) {
            let shape = |first: usize, second: usize| {
                let hidden = [first, second].into_iter().filter(|&width| width > 0).collect();
                NetShape { view, hidden, weights }
            };
            let second = |first: usize| (first * halves).div_ceil(2);
            let first = widths.partition_point(|&first| fits(&shape(first, second(first))));
            // The second layer takes what the first has left.
            let most = if halves == 0 { 0 } else { (2 * second(first)).min(WIDEST_LAYER) };
            let second = widths[..most].partition_point(|&second| fits(&shape(first, second)));
            all.extend((first > 0).then(|| shape(first, second)));
        }
    }
    all.into_iter().unique().collect()
}

/// They are in the order of their sizes, from the largest.
pub(super) fn candidates(search: &Search<'_>, task: &Task<'_>) -> Result<Vec<Candidate>> {
    let (views, classes, mut budget) = (task.views, task.classes(), search.budget);
    check(budget, views, classes, search.caller)?;
    let narrowest = views.iter().map(View::width).min().unwrap_or(0);
    let is_bounded = budget.parameters.or(budget.bytes).is_some();
    let most = if is_bounded { MOST_PARAMETERS } else { USUAL_PARAMETERS };
    let most = most.max(FEWEST_UNITS * (narrowest + classes + 2));
    let parameters = [budget.parameters, budget.bytes].into_iter().flatten().fold(most, usize::min);
    budget.parameters = Some(parameters);

    let rates = search.effort.rate.map_or(RATES.into(), |rate| vec![rate]);
    let noises = &NOISES[..if task.copies() > 1 { NOISES.len() } else { 1 }];
    let settings = iproduct!(rates, DECAYS, BOUNDED, noises.iter().copied()).collect_vec();
    let random = &mut ChaCha8Rng::seed_from_u64(task.group.seed);
    let mut all = Vec::new();
    for halvings in 0..=MOST_HALVINGS {
        let mut shapes = widest(budget, views, classes);
        // Where f32 fits too, int8 has nothing to gain. Smaller sizes show what few bytes can do.
        if budget.storage().len() > 1 {
            let in_f32 =
                shapes.iter().filter(|shape| shape.weights.is_f32()).cloned().collect_vec();
            let is_same = |a: &NetShape, b: &NetShape| (a.view, &a.hidden) == (b.view, &b.hidden);
            let is_tight = shapes.iter().any(|own| !in_f32.iter().any(|other| is_same(own, other)));
            shapes.retain(|own| {
                own.weights.is_f32() || !in_f32.iter().any(|other| is_same(own, other))
            });
            budget.weights = budget.storage().get(usize::from(is_tight)).copied();
        }
        let Some(largest) =
            shapes.iter().map(|shape| shape.footprint(views, classes).parameters).max()
        else {
            break;
        };
        // Every shape comes up equally often, and each time with other settings.
        let count = if halvings == 0 { search.effort.nets } else { search.effort.nets / 4 };
        shapes.shuffle(random);
        let mut orders = vec![settings.clone(); shapes.len()];
        orders.iter_mut().for_each(|order| order.shuffle(random));
        let pairs = iproduct!(0..settings.len(), shapes.iter().zip(&orders)).take(count.max(1));
        all.extend(pairs.map(|(turn, (shape, order))| {
            let (rate, decay, bounded, noise) = order[turn];
            // The bounded part makes the loss steeper, and the decay keeps pace.
            let decay = decay * (1.0 + bounded / 2.0) / task.train.rows.len() as f32;
            Candidate { shape: shape.clone(), halvings, rate, decay, bounded, noise }
        }));
        budget.parameters = Some(largest / 2);
    }
    Ok(all)
}
