//! Local thresholding: the plain model, which defers where its top probability is low. That
//! probability rises with the size of the logit, so the thresholds are set on the logit.

use super::{Member, Plan};
use crate::ops::loss::Loss;
use crate::ops::select::Reading;
use crate::select::Family;

pub(super) fn plan() -> Plan {
    // With equal weights, the one-sided loss is cross entropy.
    let plain = Member { knob: [1.0, 1.0], reading: Reading::Margin, label: "plain".into() };
    Plan { loss: Loss::OneSided, family: Family::Gates, members: vec![plain] }
}
