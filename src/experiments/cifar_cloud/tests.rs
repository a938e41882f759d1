use std::path::PathBuf;

use super::*;
use crate::data::checkpoint;
use crate::device::Device;

#[test]
#[cfg_attr(not(published_resnet), ignore = "NOT RUN: needs the files that docs/resnet.md names")]
fn the_published_checkpoint_gives_the_published_logits() {
    let names = ["RESNET32_CHECKPOINT", "RESNET32_LOGITS", "CIFAR10_TEST_BATCH"];
    let [weights, logits, batch] =
        names.map(|name| PathBuf::from(std::env::var_os(name).expect(name)));
    let resnet = ResNet32::from_tensors(&weights, &checkpoint::read(&weights).unwrap()).unwrap();
    let records = std::fs::read(batch).unwrap();
    let (labels, images): (Vec<_>, Vec<_>) =
        records.chunks(1 + PIXELS).map(|record| (record[0], &record[1..])).unzip();
    // An npy file of f32 ends with its values.
    let file = std::fs::read(logits).unwrap();
    let expected: Vec<f32> = bytemuck::pod_collect_to_vec(&file[file.len() - 40 * labels.len()..]);

    let context = Context::new(Device::cpu(2).unwrap(), &[]).unwrap();
    let (architecture, parameters) = resnet.folded();
    let net = Net::new(&context.device, &architecture, &[parameters]).unwrap();
    let found =
        outputs(&context, &net, &images.concat(), Bar::new("Running ResNet-32", 10)).unwrap();

    assert_eq!((found.len(), expected.len()), (100_000, 100_000));
    let gaps = Vec::from_iter(found.iter().zip(&expected).map(|(a, b)| (a - b).abs()));
    assert!(gaps.iter().all(|&gap| gap < 1e-3));
    let is_right = |&(logits, &label): &(&[f32], &u8)| {
        logits.iter().all(|&logit| logit <= logits[usize::from(label)])
    };
    assert_eq!(found.chunks(10).zip(&labels).filter(is_right).count(), 9_263);
    println!("the largest gap is {:e}", gaps.into_iter().fold(0.0, f32::max));
}
