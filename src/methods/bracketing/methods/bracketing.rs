//! Bracketing. One model approaches the cloud from below, and one from above. Each pays xi times as
//! much for a leak as for a miss.
//!
//! The bounded form is ours. The log-loss keeps pulling a model toward rows that it can never cover.
//! So after a start on that loss, the models go on with one that charges at most 1 for a miss.

use crate::certify::Scheme;
use crate::error::Result;
use crate::methods::bracketing::method::{Method, Offered, Role, Rounds, Start};
use crate::methods::bracketing::plan::{Grids, Member, Plan, label, linspace, shares};
use crate::methods::bracketing::sweep::{MethodSweep, Phase, Setup};
use crate::ops::loss::Loss;
use crate::policy::ScoreRule;

const BRACKETING: Method = Method {
    name: "bracketing",
    help: "Two one-sided models; defer where they differ",
    role: Role::Proposed,
    offered: Offered::ByDefault,
    many_classes: true,
    stream: 1,
    plan,
    body: Clone::clone,
    start: Start::WarmIfDeep,
    train: None,
};

pub(super) const METHODS: &[Method] = &[
    BRACKETING,
    Method {
        name: "bracketing-bounded",
        help: "Ours: bracketing, with a bounded cost for a miss",
        role: Role::Added,
        stream: 7,
        plan: bounded_plan,
        train: Some(Rounds { name: "bounded", run: train_bounded }),
        ..BRACKETING
    },
    Method {
        name: "bracketing-deep",
        help: "Ours, for cifar-pair: bracketing with deeper nets of the same size, on more images",
        role: Role::Added,
        offered: Offered::OnCifar,
        many_classes: false,
        stream: 9,
        plan: |_, classes| by_class(&[3.0], classes),
        body: crate::methods::families::narrow_lenet::deeper,
        start: Start::Random,
        ..BRACKETING
    },
];

fn plan(grids: Grids, classes: usize) -> Plan {
    let mut plan = by_class(&linspace([0.0, grids.largest_xi], grids.xi_values), classes);
    if classes == 2 {
        // This is the same loss, as the paper writes it.
        plan.loss = Loss::OneSided;
        for Member { knob, .. } in &mut plan.members {
            let [xi, class] = *knob;
            *knob = if class == 1.0 { [1.0, xi] } else { [xi, 1.0] };
        }
    }
    plan
}

/// Xi acts through its logarithm, so the steps are geometric. The loss is that of the first stage.
fn bounded_plan(grids: Grids, classes: usize) -> Plan {
    const ENDS: [f64; 2] = [1.5, 64.0];
    let xis =
        shares(grids.xi_values).map(|share| (ENDS[0] * (ENDS[1] / ENDS[0]).powf(share)) as f32);
    by_class(&Vec::from_iter(xis), classes)
}

/// A model from below for each class and each xi. Of two classes, that of 0 is the model from above.
fn by_class(xis: &[f32], classes: usize) -> Plan {
    let order = if classes == 2 { vec![1, 0] } else { (0..=u16::MAX).take(classes).collect() };
    let members = order.into_iter().flat_map(|class| {
        let name = match (classes, class) {
            (2, 1) => "from below, xi".into(),
            (2, _) => "from above, xi".into(),
            _ => format!("class {class}, xi"),
        };
        xis.iter().map(move |&xi| Member {
            knob: [xi, class.into()],
            rule: ScoreRule::Class { class, negated: class == 0 },
            label: label(&name, xi),
        })
    });
    Plan::new(Loss::OneClass, Scheme::Brackets, members)
}

/// A third of the epochs go to the log-loss, and the rest to the bounded one. Each stage has the
/// whole schedule of rates.
fn train_bounded(setup: &Setup<'_>, sweeps: &mut [MethodSweep]) -> Result<()> {
    let config = setup.config.bounded;
    let first = config.epochs.div_ceil(3);
    let phase = |checkpoint, title_end| Phase { stage: "bounded", checkpoint, title_end };
    setup.train(config.over(first), sweeps, phase("bounded-start", " for the bounded loss"))?;
    sweeps.iter_mut().for_each(|method| method.sweep.objective.loss = Loss::Bounded);
    let rest = (config.epochs - first).max(1);
    setup.train(config.over(rest), sweeps, phase("bounded", " on the bounded loss"))
}
