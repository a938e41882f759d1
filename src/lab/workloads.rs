//! What `cargo bench` times: each op at an experiment's shapes, and whole training steps.

use crate::data::mnist::{Dataset, PIXELS};
use crate::device::{Choice, Device};
use crate::error::{Error, Result};
use crate::experiments::cloud;
use crate::experiments::mnist_odd_even::{LOCAL_SCALING, Schedule, Uploaded, standardising};
use crate::nn::{Architecture, Net};
use crate::ops::loss::{Loss, Objective};
use crate::ops::{self, Context, Shape};
use crate::train::{Sweep, Trainer};

/// Something to time.
pub struct Workload<'a> {
    /// `op/OP/CASE/VARIANT` or `steps/NAME`.
    pub name: String,
    /// The FLOPs of an op, where they dominate; the training steps in one run of the others.
    pub units: Option<u64>,
    /// Does the work this many times, and waits for the device.
    pub run: &'a mut dyn FnMut(u64) -> Result<()>,
}

/// Builds each workload in turn, on a device named as for `--device`.
pub fn for_each_workload(
    device: &str,
    threads: usize,
    mut visit: impl FnMut(Workload<'_>),
) -> Result<()> {
    let context =
        &Context::new(device.parse::<Choice>().map_err(Error::Usage)?.open(threads)?, &[])?;
    let device: &Device = &context.device;
    if device.label() == "emulator" {
        return Err(Error::Failed("timings on the stand-in driver mean nothing".into()));
    }
    for info in ops::all() {
        for case in (info.cases)().into_iter().filter(|case| case.timed) {
            let op = case.build(device)?;
            for variant in
                context.allowed(info).into_iter().filter(|variant| context.fits(&*op, variant))
            {
                let run = &mut |times| {
                    (0..times).try_for_each(|_| context.run_variant(&*op, variant))?;
                    device.finish()
                };
                visit(Workload {
                    name: format!("op/{}/{}/{variant}", info.name, case.name),
                    units: op.flops(),
                    run,
                });
            }
        }
    }

    // A hundred steps on real images, since the CPU's fused sweep skips their zeros.
    const STEPS: usize = 100;
    let (data, paper) = (Dataset::built_in()?, Schedule::PAPER);
    let images = Uploaded::new(device, &data.train)?;
    let rows =
        |scaling| images.labelled(device, &images.first(STEPS * paper.local.batch)?, scaling);
    let (standard, plain) = (rows(standardising(&data.train.pixels))?, rows(LOCAL_SCALING)?);
    let brackets = || -> Result<Sweep> {
        let knobs: Vec<_> =
            (0..21_u8).map(|i| 1.2 * f32::from(i)).flat_map(|xi| [[1.0, xi], [xi, 1.0]]).collect();
        let linear = Architecture::on(Shape::flat(PIXELS)).linear(1);
        let net =
            Net::new(device, &linear, &vec![vec![0.0; linear.parameter_count()]; knobs.len()])?;
        Ok(Sweep {
            net,
            objective: Objective::new(device, Loss::OneSided, &knobs, plain.listed.total)?,
        })
    };
    for (name, rows, recipe, sweep, fuse) in [
        (
            "lenet",
            &standard,
            paper.cloud,
            cloud::untrained(context, &Architecture::lenet(2), &standard)?,
            false,
        ),
        ("linear-sweep/fused", &plain, paper.local, brackets()?, true),
        ("linear-sweep/autograd", &plain, paper.local, brackets()?, false),
    ] {
        // However many epochs a benchmark takes, the rate stays that of the first.
        let recipe = crate::train::Recipe { halve_every: usize::MAX, ..recipe };
        let mut trainer = Trainer::new(context, rows, &[0], recipe, &[sweep], fuse)?;
        let run = &mut |times| (0..times).try_for_each(|_| trainer.epoch().map(drop));
        visit(Workload { name: format!("steps/{name}"), units: Some(STEPS as u64), run });
    }
    Ok(())
}
