//! The shapes to try: for each size, the largest nets of each family that fit.

use itertools::{Itertools, iproduct};

use super::candidate::{Kind, Problem, Shape};
use super::task::Search;
use super::view::View;
use crate::error::Result;
use crate::methods::Budget;
use crate::methods::families::SEARCHED;
use crate::nn::Layer;
use crate::policy::Model;

/// With no budget the largest nets have so many parameters for each training row, within these bounds.
const PARAMETERS_OF_A_ROW: usize = 4;
const PARAMETERS: [usize; 2] = [4_096, 32_768];
/// Wide rows and many classes get the first of these numbers of hidden units, or as many as that many parameters allow.
const UNITS: (usize, usize) = (256, 1 << 18);
const SPARSE_UNITS: (usize, usize) = (128, 1 << 22);
const FEWEST_UNITS: usize = 16;
/// A linear model is bounded only by this, which is a quarter of what a policy's file holds.
const MOST_LINEAR_PARAMETERS: usize = 1 << 24;
/// The sizes go down to the largest halved this many times.
const MOST_HALVINGS: usize = 5;
/// The largest size tries so many of a table's views of each kind, and each smaller size one.
const FLAT_VIEWS: usize = 2;

fn fits(budget: Budget, problem: Problem<'_>, shape: &Shape) -> bool {
    problem.is_valid(shape) && budget.allows(problem.footprint(shape))
}

/// On each view, these layers or else each family's smallest body.
fn smallest<'a>(
    budget: Budget,
    problem: Problem<'a>,
    layers: Option<&'a [Layer]>,
) -> impl Iterator<Item = Shape> {
    let all = layers
        .map_or_else(|| SEARCHED.iter().map(|family| family.smallest).collect(), |only| vec![only]);
    let shapes = iproduct!(problem.views.iter().enumerate(), all, budget.storage());
    let shapes = shapes.map(|((view, View { input, .. }), layers, weights)| Shape {
        view,
        body: Model { weights, ..input.with(layers) },
    });
    shapes.filter(move |shape| problem.is_valid(shape))
}

/// Refuses a budget that no net fits.
pub fn check(budget: Budget, problem: Problem<'_>, layers: Option<&[Layer]>) -> Result<()> {
    let sizes = || smallest(budget, problem, layers).map(|shape| problem.footprint(&shape));
    if sizes().any(|size| budget.allows(size)) { Ok(()) } else { Err(budget.refusal(sizes())) }
}

/// Each family's largest bodies within a budget, which bounds the parameters, on views of one kind.
fn largest(budget: Budget, problem: Problem<'_>, kind: &str, flat_views: usize) -> Vec<Shape> {
    let usable = smallest(budget, problem, None)
        .filter(|shape| problem.views[shape.view].kind == kind && fits(budget, problem, shape));
    // More inputs mean fewer units, and the two balance near the square root of the parameters.
    let balance = (3.0 * budget.parameters.unwrap_or(0) as f64).sqrt();
    let width = |view: usize| problem.views[view].input.width();
    let distance = |view: usize| (width(view) as f64 / balance).ln().abs();
    let mut views = usable
        .map(|shape| shape.view)
        .dedup()
        .sorted_by(|&a, &b| distance(a).total_cmp(&distance(b)))
        .collect_vec();
    if let Some(&widest) =
        views.iter().max_by_key(|&&view| width(view)).filter(|&&view| problem.views[view].is_flat())
    {
        views.truncate(flat_views);
        // A table may need all of its columns, however few units they leave.
        views.extend(
            (!problem.views[widest].is_taught && !views.contains(&widest)).then_some(widest),
        );
    }
    let shape = |body: Model| {
        let is_seen = |&&view: &&usize| {
            (problem.views[view].input.input, problem.views[view].input.pool)
                == (body.input, body.pool)
        };
        views.iter().find(is_seen).map(|&view| Shape { view, body })
    };
    let mut all = Vec::new();
    for (weights, family) in iproduct!(budget.storage(), SEARCHED) {
        let inputs = views
            .iter()
            .map(|&view| Model { weights, ..problem.views[view].input.clone() })
            .collect_vec();
        let is_within =
            |body: &Model| shape(body.clone()).is_some_and(|shape| fits(budget, problem, &shape));
        for shape in (family.largest)(&inputs, &is_within).into_iter().filter_map(shape) {
            all.extend((!all.contains(&shape)).then_some(shape));
        }
    }
    all
}

impl Search<'_> {
    /// The parameters of the largest nets that have hidden layers.
    fn most_parameters(&self) -> usize {
        let Self { problem: Problem { views, classes }, budget, .. } = *self;
        let for_units = |view: &View| {
            let (units, most) = if view.entries.is_some() { SPARSE_UNITS } else { UNITS };
            let each = view.input.width() + classes + 2;
            (units * each).min(most).max(FEWEST_UNITS * each).min(MOST_LINEAR_PARAMETERS)
        };
        // Steps and pooled pixels come in many widths, and the first view has a row as it is.
        let wide = if views[0].is_flat() { for_units(&views[0]) } else { 0 };
        let usual = match budget.parameters.or(budget.bytes) {
            Some(_) => PARAMETERS[1],
            None => {
                (PARAMETERS_OF_A_ROW * self.train.rows.len()).clamp(PARAMETERS[0], PARAMETERS[1])
            }
        };
        [budget.parameters, budget.bytes].into_iter().flatten().fold(usual.max(wide), usize::min)
    }

    /// For each kind of view, these layers on the widest that the budget allows.
    fn widest(&self, layers: &[Layer]) -> Vec<Shape> {
        let Self { problem, budget, .. } = *self;
        let most = budget
            .parameters
            .map_or(MOST_LINEAR_PARAMETERS, |most| most.min(MOST_LINEAR_PARAMETERS));
        let budget = Budget { parameters: Some(most), ..budget };
        let fitting =
            smallest(budget, problem, Some(layers)).filter(|shape| fits(budget, problem, shape));
        let by_kind = fitting.chunk_by(|shape| problem.views[shape.view].kind);
        let widest = by_kind.into_iter().map(|(_, shapes)| {
            shapes.max_by_key(|shape| (shape.body.width(), shape.body.weights.is_f32()))
        });
        widest.flatten().collect()
    }

    /// The shapes of each size, from the largest. Those with layers have only these kinds of view.
    pub(super) fn sizes(&self, kinds: &[&str]) -> Vec<Vec<Shape>> {
        let Self { problem, mut budget, .. } = *self;
        let fixed = self.widest(self.layers.unwrap_or_default());
        if self.layers.is_some() {
            return vec![fixed];
        }
        budget.parameters = Some(self.most_parameters());
        let mut sizes = Vec::new();
        for halvings in 0..=MOST_HALVINGS {
            let views = if halvings == 0 { FLAT_VIEWS } else { 1 };
            let mut shapes =
                kinds.iter().flat_map(|kind| largest(budget, problem, kind, views)).collect_vec();
            // Where f32 fits too, int8 has nothing to gain. Smaller sizes show what few bytes can do.
            if budget.storage().len() > 1 {
                let in_f32 = shapes
                    .iter()
                    .filter(|shape| shape.body.weights.is_f32())
                    .cloned()
                    .collect_vec();
                let needs_int8 = |shape: &Shape| {
                    !in_f32.iter().any(|other| {
                        (shape.view, &shape.body.layers) == (other.view, &other.body.layers)
                    })
                };
                let is_tight = shapes.iter().any(needs_int8);
                shapes.retain(|shape| shape.body.weights.is_f32() || needs_int8(shape));
                budget.weights = budget.storage().get(usize::from(is_tight)).copied();
            }
            let parameters = |shape: &Shape| problem.footprint(shape).parameters;
            let Some(most) = shapes.iter().map(parameters).max() else { break };
            // Too few convolutions are tried to spend any on those that leave much of the budget unused.
            let is_convolutional = |shape: &&Shape| shape.kind() == Kind::Convolutional;
            let fullest = shapes.iter().filter(is_convolutional).map(parameters).max().unwrap_or(0);
            shapes.retain(|shape| match shape.kind() {
                Kind::Convolutional => 2 * parameters(shape) > fullest,
                Kind::Linear => {
                    halvings > 0 && fixed.iter().all(|linear| parameters(linear) > most)
                }
                // On wide rows a second hidden layer seldom pays, and few nets can be tried.
                Kind::Mlp => {
                    shape.body.layers.len() == 2
                        || !problem.views[shape.view].is_wide()
                        || most <= PARAMETERS[1]
                }
            });
            sizes.push(shapes);
            budget.parameters = Some(most / 2);
        }
        sizes.resize(sizes.len().max(1), Vec::new());
        sizes[0].extend(fixed);
        if sizes[0].is_empty() {
            sizes[0].extend(
                smallest(self.budget, problem, None)
                    .find(|shape| fits(self.budget, problem, shape)),
            );
        }
        sizes
    }
}
