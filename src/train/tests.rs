use super::*;
use crate::device::Device;
use crate::nn::Architecture;
use crate::ops::batch::Scaling;
use crate::ops::loss::Loss;
use crate::runtime::Fixture;

/// So the snapshot has the momentum and the running statistics, and nothing hangs on what the tape's
/// tensors held before.
#[test]
fn a_residual_net_goes_on_from_a_snapshot_to_the_same_bits_with_other_threads() {
    let config = TrainConfig {
        rule: OptimizerKind::Momentum,
        rate: 0.1,
        halve_every: usize::MAX,
        tenth_after: &[0.5],
        epochs: 3,
        batch: 48,
        decay: 1e-4,
        augment: true,
    };
    let train = |threads: usize, from: Option<Vec<Vec<f32>>>, until: usize| {
        let context = Context::new(Device::cpu(threads)?, &[])?;
        let (f, resnet) = (&mut Fixture::new(&context.device), Architecture::resnet(10, 4, 2, 3));
        let (inputs, scaling) = (f.inputs(67, 300, false)?, Scaling { scale: 0.004, shift: 0.0 });
        let rows = Rows { inputs, scaling, listed: f.samples(1, 67, 3)? };
        let net = Net::new(f.device, &resnet, &[resnet.initial(&mut f.random)])?;
        let objective = Objective::sample(f, Loss::CrossEntropy(3), 1, 67)?;
        let sweeps = [Sweep { net, objective }];
        let mut trainer = Trainer::new(&context, &rows, &[0], config, &sweeps, false)?;
        from.map_or(Ok(()), |snapshot| trainer.restore(&snapshot))?;
        (trainer.epochs_done()..until).try_for_each(|_| trainer.epoch().map(drop))?;
        let ends = (sweeps[0].net.read(f.device)?, sweeps[0].net.read_statistics(f.device)?);
        trainer.snapshot().map(|snapshot| (snapshot, ends))
    };
    let (stopped, early) = train(2, None, 1).unwrap();
    let (resumed, whole) = (train(3, Some(stopped), 3).unwrap().1, train(1, None, 3).unwrap().1);
    assert!(resumed == whole && early.0 != whole.0 && early.1 != whole.1);
}
