//! Each constructor refuses buffers that overlap, which the kernels' safety rests on.

use std::panic::{AssertUnwindSafe, catch_unwind};

use super::assign::{Assign, Form};
use super::batch::{Scaling, Scores};
use super::collect::Collect;
use super::gemm::{Gemm, Geometry, Parameters, Pass};
use super::linear_sweep::{self, LinearSweep};
use super::loss::{Loss, Objective};
use super::narrow_sweep::{self, IMAGE, NarrowSweep, Nets};
use super::optimizer::{Optimizer, OptimizerKind, OptimizerStep};
use crate::runtime::prelude::*;

/// `build` gets two buffers of this length: once disjoint, and once overlapping.
#[track_caller]
fn assert_refuses_overlap<O>(
    len: usize,
    build: impl Fn(&mut Fixture<'_>, [Buffer<f32>; 2]) -> Result<O>,
) {
    let device = Device::cpu(1).unwrap();
    let all = device.zeros(2 * len).unwrap();
    let attempt = |second| {
        build(&mut Fixture::new(&device), [all.view(0, len), all.view(second, len)]).unwrap()
    };
    attempt(len);
    assert!(catch_unwind(AssertUnwindSafe(|| attempt(len - TILE))).is_err());
}

fn job(f: &mut Fixture<'_>, parameters: &Buffer<f32>) -> (Objective, Optimizer) {
    let optimizer = Optimizer::new(f.device, parameters, OptimizerKind::Sgd, 0.0).unwrap();
    (Objective::sample(f, Loss::OneSided, 1, 1).unwrap(), optimizer)
}

#[test]
fn the_jobs_of_a_fused_sweep_share_no_buffer() {
    assert_refuses_overlap(32, |f, buffers| {
        let jobs = buffers.map(|parameters| job(f, &parameters));
        let jobs = jobs.map(|(objective, optimizer)| linear_sweep::Job {
            objective,
            optimizer,
            bias_start: 1,
        });
        let inputs = f.inputs(1, 1, true)?;
        let rates = f.device.zeros(1)?;
        LinearSweep::new(f.device, (&inputs, 1.0), &f.samples(1, 1, 2)?, 1, &rates, jobs.into())
    });
    assert_refuses_overlap(2048, |f, buffers| {
        let jobs = buffers.map(|parameters| {
            let (objective, optimizer) = job(f, &parameters);
            let nets = Nets { parameters, starts: [0; 8], models: 1, nets: 1, heads: 1 };
            narrow_sweep::Job { nets, objective, optimizer }
        });
        let scaling = Scaling { scale: 1.0, shift: 0.0 };
        let images = (&f.inputs(1, IMAGE.features(), false)?, scaling, &f.samples(1, 1, 2)?);
        NarrowSweep::train(f.device, images, 1, &f.device.zeros(1)?, jobs.into())
    });
}

#[test]
fn an_output_overlaps_no_input() {
    let tensor = |data| Tensor { data, models: 1, tiles: 1, shape: Shape::flat(2) };
    assert_refuses_overlap(32, |f, [parameters, gradients]| {
        let optimizer = job(f, &parameters).1;
        Ok(OptimizerStep::new(&optimizer, &gradients, &f.device.zeros(1)?, &f.device.zeros(1)?))
    });
    assert_refuses_overlap(32, |f, [q, data]| {
        let scores = Scores { data, models: 1, heads: 2, rows: 16 };
        Assign::new(f.device, Form::Soft, &scores, &f.samples(1, 16, 2)?, &[0.5], &q.view(16, 16))
    });
    assert_refuses_overlap(32, |f, [logits, data]| {
        let scores = Scores { data, models: 1, heads: 2, rows: 16 };
        Ok(Collect::new(&f.batch(1, 8, 8, 2)?, &tensor(logits), &scores))
    });
    assert_refuses_overlap(32, |f, [x, all]| {
        let parameters = Parameters { weights: all.view(0, 4), bias: all.view(4, 2) };
        let operands = [&tensor(x), &f.tensor(1, 1, Shape::flat(2))?];
        Gemm::new(f.device, Pass::WeightGradient, Geometry::linear(2, 2), operands, &parameters)
    });
}
