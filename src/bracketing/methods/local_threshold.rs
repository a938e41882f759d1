//! Local thresholding: the plain model, which defers where its top probability is low. The
//! thresholds are set on that probability's logit, which f32 resolves far better near 1.

use super::{Member, Plan};
use crate::bracketing::select::Family;
use crate::ops::loss::Loss;
use crate::policy::ScoreRule;

pub(super) fn plan(classes: usize) -> Plan {
    // With equal weights, the one-sided loss is cross entropy.
    let (loss, offer) = match classes {
        2 => (Loss::OneSided, ScoreRule::Margin),
        _ => (Loss::CrossEntropy(classes), ScoreRule::Softmax),
    };
    let plain = Member { knob: [1.0, 1.0], offer, label: "plain".into() };
    Plan { loss, family: Family::Gates, members: vec![plain] }
}
