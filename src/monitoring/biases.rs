//! New biases for a model's classes, which follow a boundary that has moved.

use nalgebra::{DMatrix, DVector};

use crate::policy::{Policy, Rule, ScoreRule, ThresholdedModel};
use crate::tables::Row;

const MOST_STEPS: usize = 30;
/// A step takes the cube of the classes, and with more of them each has too few rows for a bias of its own.
const MOST_CLASSES: usize = 255;
/// It keeps the bias of a class that the rows lack, and the scale where they are separable, finite.
const PENALTY: f64 = 0.01;

/// Each row's logits, and its class.
type Rows = [(Vec<f64>, usize)];

/// The cross entropy of `scale * logits + biases`, with its gradient and its Hessian. The scale is the
/// last of the parameters.
fn objective(rows: &Rows, at: &DVector<f64>) -> (f64, DVector<f64>, DMatrix<f64>) {
    let last = at.len() - 1;
    let (mut loss, mut gradient) = (PENALTY * at.norm_squared() / 2.0, at * PENALTY);
    let mut hessian = DMatrix::from_diagonal_element(at.len(), at.len(), PENALTY);
    for (logits, class) in rows {
        let scores = Vec::from_iter(logits.iter().zip(at).map(|(z, bias)| at[last] * z + bias));
        let top = scores.iter().copied().fold(f64::MIN, f64::max);
        let sum: f64 = scores.iter().map(|score| (score - top).exp()).sum();
        let chances = scores.iter().map(|score| (score - top).exp() / sum).enumerate();
        let likely = Vec::from_iter(chances.filter(|chance| chance.1 > 1e-9));
        let mean: f64 = likely.iter().map(|&(k, chance)| chance * logits[k]).sum();
        loss += top + sum.ln() - scores[*class];
        gradient[*class] -= 1.0;
        gradient[last] += mean - logits[*class];
        for &(k, chance) in &likely {
            let off = logits[k] - mean;
            gradient[k] += chance;
            hessian[(k, k)] += chance;
            hessian[(k, last)] += chance * off;
            hessian[(last, k)] += chance * off;
            hessian[(last, last)] += chance * off * off;
            likely.iter().for_each(|&(other, its)| hessian[(k, other)] -= chance * its);
        }
    }
    (loss, gradient, hessian)
}

/// What to add to each logit, by Newton's method.
fn shifts(rows: &Rows) -> Option<Vec<f32>> {
    let last = Some(rows.first()?.0.len()).filter(|&classes| classes <= MOST_CLASSES)?;
    let mut at = DVector::from_fn(last + 1, |place, _| f64::from(place == last));
    let mut here = objective(rows, &at);
    for _ in 0..MOST_STEPS {
        let step = here.2.clone().lu().solve(&here.1)?;
        if step.dot(&here.1) < 1e-3 {
            break;
        }
        let tried = (0..30).map(|halvings| &at - &step * 0.5_f64.powi(halvings));
        let mut tried = tried.map(|next| (objective(rows, &next), next));
        let Some(lower) = tried.find(|(there, _)| there.0 < here.0) else { break };
        (here, at) = lower;
    }
    let shifts = Vec::from_iter(at.iter().take(last).map(|bias| (bias / at[last]) as f32));
    (at[last] > 0.0 && shifts.iter().all(|shift| shift.is_finite())).then_some(shifts)
}

/// The policy with the biases that suit these rows, each with its class. It is `None` unless the policy
/// has one model for all classes: where each has its own, a threshold already moves its boundary. A
/// gate was trained for the old boundary, so the margin takes its place.
pub(super) fn refitted<'a>(
    policy: &Policy,
    rows: impl Iterator<Item = (Row<'a>, u16)>,
) -> Option<Policy> {
    let [ThresholdedModel { model, rule, threshold }] = policy.rule.models() else { return None };
    let rule = match rule {
        ScoreRule::Class { .. } => return None,
        ScoreRule::Softmax | ScoreRule::Gap => *rule,
        ScoreRule::Margin | ScoreRule::GateHigh | ScoreRule::GateLow => ScoreRule::Margin,
    };
    let mut decider = policy.decider();
    let scored = rows.filter_map(|(row, class)| {
        decider.decide_row(row);
        let heads = decider.heads()?.iter().map(|&head| f64::from(head));
        let logits = match rule {
            ScoreRule::Margin => [0.0].into_iter().chain(heads.take(1)).collect(),
            _ => Vec::from_iter(heads),
        };
        (usize::from(class) < logits.len()).then_some((logits, class.into()))
    });
    let shifts = shifts(&Vec::from_iter(scored))?;
    let shifts = if rule != ScoreRule::Margin { shifts } else { vec![shifts[1] - shifts[0]] };
    let model = ThresholdedModel { model: model.shifted(&shifts)?, rule, threshold: *threshold };
    Some(Policy { rule: Rule::Models(vec![model]), ..policy.clone() })
}
