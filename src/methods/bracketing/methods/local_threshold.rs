//! Local thresholding: the plain model, which defers where its top probability is low. The
//! thresholds are set on that probability's logit, which f32 resolves far better near 1.

use crate::certify::Scheme;
use crate::methods::bracketing::method::{Method, Offered, Role, Start};
use crate::methods::bracketing::plan::{Member, Plan};
use crate::ops::loss::Loss;
use crate::policy::ScoreRule;

/// Its model is also the warm start of other methods.
pub const PLAIN: Method = Method {
    name: "local-threshold",
    help: "One plain model; defer where it is unsure",
    role: Role::Rival,
    offered: Offered::ByDefault,
    many_classes: true,
    stream: 2,
    plan: |_, classes| {
        // With equal weights, the one-sided loss is cross entropy.
        let (loss, rule) = match classes {
            2 => (Loss::OneSided, ScoreRule::Margin),
            _ => (Loss::CrossEntropy(classes), ScoreRule::Softmax),
        };
        Plan::new(loss, Scheme::Gates, [Member { knob: [1.0, 1.0], rule, label: "plain".into() }])
    },
    body: Clone::clone,
    start: Start::Random,
    train: None,
};
