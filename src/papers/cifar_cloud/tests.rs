use std::path::PathBuf;

use itertools::Itertools;

use super::*;
use crate::datasets::checkpoint;
use crate::device::Device;
use crate::runtime::Precision;

/// The labels, the published logits, and ours, of the first so many test images.
fn published(context: &Context, count: usize) -> (Vec<u8>, Vec<f32>, Vec<f32>) {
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

    let (architecture, parameters) =
        Architecture::resnet32().folded(&resnet.parameters, &resnet.statistics);
    let net = Net::new(&context.device, &architecture, &[parameters]).unwrap();
    let found =
        outputs(context, &net, &images[..count].concat(), Bar::new("Running ResNet-32", 10));
    (labels, expected[..10 * count].into(), found.unwrap())
}

/// It needs a GPU, or the emulator's folder in `LD_LIBRARY_PATH`.
#[test]
#[cfg_attr(not(published_resnet), ignore = "NOT RUN: needs the files that docs/resnet.md names")]
fn the_published_checkpoint_gives_the_published_classes_on_the_chip() {
    for precision in [Precision::Bf16, Precision::F16] {
        let context =
            Context::new(Device::cuda(0).unwrap(), &[]).unwrap().at_precision(precision).unwrap();
        let (_, expected, found) = published(&context, 32);
        assert!(context.variants_used().contains_key("resnet"));
        let order = |logits: &[f32]| {
            (0..10).sorted_by(|&a, &b| logits[b].total_cmp(&logits[a])).collect_vec()
        };
        let mut clear = 0;
        for (theirs, ours) in expected.chunks(10).zip(found.chunks(10)) {
            let best = order(theirs);
            if theirs[best[0]] - theirs[best[1]] >= 0.5 {
                assert_eq!(order(ours)[0], best[0]);
                clear += 1;
            }
        }
        let gap =
            found.iter().zip(&expected).map(|(a, b)| (a - b).abs()).max_by(f32::total_cmp).unwrap();
        println!("{precision:?}: {clear} clear images agree, and the largest gap is {gap}");
        assert!(clear > 24 && gap < 1.0);
    }
}

#[test]
#[cfg_attr(not(published_resnet), ignore = "NOT RUN: needs the files that docs/resnet.md names")]
fn the_published_checkpoint_gives_the_published_logits() {
    let context = Context::new(Device::cpu(2).unwrap(), &[]).unwrap();
    let (labels, expected, found) = published(&context, 10_000);
    assert_eq!((found.len(), expected.len()), (100_000, 100_000));
    let gaps = Vec::from_iter(found.iter().zip(&expected).map(|(a, b)| (a - b).abs()));
    assert!(gaps.iter().all(|&gap| gap < 1e-3));
    let is_right = |&(logits, &label): &(&[f32], &u8)| {
        logits.iter().all(|&logit| logit <= logits[usize::from(label)])
    };
    assert_eq!(found.chunks(10).zip(&labels).filter(is_right).count(), 9_263);
    println!("the largest gap is {:e}", gaps.into_iter().fold(0.0, f32::max));
}
