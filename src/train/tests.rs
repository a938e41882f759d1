use super::{Rows, Sweep, TrainConfig, Trainer};
use crate::device::Device;
use crate::nn::Architecture;
use crate::nn::Net;
use crate::ops::batch::Scaling;
use crate::ops::loss::Loss;
use crate::ops::loss::Objective;
use crate::ops::optimizer::OptimizerKind;
use crate::runtime::Context;
use crate::runtime::Fixture;

/// So the snapshot has the momentum and the running statistics, and nothing hangs on what the tape's
/// tensors held before.
#[test]
fn a_residual_net_goes_on_from_a_snapshot_to_the_same_bits_with_other_threads() {
    let config = TrainConfig {
        tenth_after: &[0.5],
        batch: 48,
        decay: 1e-4,
        augment: true,
        ..TrainConfig::new(OptimizerKind::Momentum, 0.1, 3, usize::MAX)
    };
    let train = |threads: usize, from: Option<Vec<Vec<f32>>>, until: usize| {
        let context = Context::new(Device::cpu(threads)?, &[])?;
        let f = &mut Fixture::new(&context.device);
        let resnet = Architecture::resnet(10, 4, 2, 3);
        let scaling = Scaling { scale: 0.004, shift: 0.0 };
        let rows =
            Rows { inputs: f.inputs(67, 300, false)?, scaling, listed: f.samples(1, 67, 3)? };
        let net = Net::new(f.device, &resnet, &[resnet.initial(&mut f.random)])?;
        let objective = Objective::sample(f, Loss::CrossEntropy(3), 1, 67)?;
        let sweeps = [Sweep::new(net, objective)];
        let mut trainer = Trainer::new(&context, &rows, &[0], config, &sweeps, false)?;
        from.map_or(Ok(()), |snapshot| trainer.restore(&snapshot))?;
        (trainer.epochs_done()..until).try_for_each(|_| trainer.epoch().map(drop))?;
        let ends = (sweeps[0].net.read(f.device)?, sweeps[0].net.read_statistics(f.device)?);
        trainer.snapshot().map(|snapshot| (snapshot, ends))
    };
    let (stopped, early) = train(2, None, 1).unwrap();
    let resumed = train(3, Some(stopped), 3).unwrap().1;
    let whole = train(1, None, 3).unwrap().1;
    assert!(resumed == whole && early.0 != whole.0 && early.1 != whole.1);
}
