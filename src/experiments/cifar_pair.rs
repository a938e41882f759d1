use super::mnist_odd_even::Schedule;
use crate::ops::batch::Scaling;
pub const LOCAL_SCALING: Scaling = Scaling { scale: 1.0 / 64.15, shift: -120.71 / 64.15 };
pub const PAPER: Schedule = {
    let mut s = Schedule::PAPER;
    s.local = s.cloud;
    s
};
