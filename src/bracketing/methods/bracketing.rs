//! Bracketing (Acar, Gangrade and Saligrama, 2020). One model approaches the cloud from below and
//! one from above. Each pays xi times as much for a leak as for a miss.

use super::{Grids, Member, Plan, evenly, label};
use crate::bracketing::select::Family;
use crate::ops::loss::Loss;
use crate::policy::ScoreRule;

pub(super) fn plan(Grids { xi: (count, top), .. }: Grids, classes: usize) -> Plan {
    let xis = Vec::from_iter(evenly(count, [0.0, top]));
    let mut plan = by_class(&xis, classes);
    if classes == 2 {
        // The same loss, as the paper writes it.
        plan.loss = Loss::OneSided;
        for Member { knob, .. } in &mut plan.members {
            let [xi, class] = *knob;
            *knob = if class == 1.0 { [1.0, xi] } else { [xi, 1.0] };
        }
    }
    plan
}

/// A model from below for each class and each xi. Of two classes, that of 0 is the model from above.
pub(super) fn by_class(xis: &[f32], classes: usize) -> Plan {
    let order = if classes == 2 { vec![1, 0] } else { (0..=u8::MAX).take(classes).collect() };
    let members = order.into_iter().flat_map(|class| {
        let name = match (classes, class) {
            (2, 1) => "from below, xi".into(),
            (2, _) => "from above, xi".into(),
            _ => format!("class {class}, xi"),
        };
        xis.iter().map(move |&xi| Member {
            knob: [xi, class.into()],
            offer: ScoreRule::Class { class, negated: class == 0 },
            label: label(&name, xi),
        })
    });
    Plan { loss: Loss::OneClass, family: Family::Brackets, members: members.collect() }
}
