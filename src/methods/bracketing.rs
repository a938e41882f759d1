//! Bracketing (Acar, Gangrade and Saligrama, 2020). One model approaches the cloud from below and
//! one from above. Each pays xi times as much for a leak as for a miss.

use super::{Grids, Member, Plan, evenly, label};
use crate::ops::loss::Loss;
use crate::ops::select::Reading;
use crate::select::Family;

pub(super) fn plan(Grids { xi: (count, top), .. }: Grids) -> Plan {
    let below = |xi| Member {
        knob: [1.0, xi],
        reading: Reading::FromBelow,
        label: label("from below, xi", xi),
    };
    let above = |xi| Member {
        knob: [xi, 1.0],
        reading: Reading::FromAbove,
        label: label("from above, xi", xi),
    };
    let members = evenly(count, top).map(below).chain(evenly(count, top).map(above)).collect();
    Plan { loss: Loss::OneSided, family: Family::Brackets, members }
}
