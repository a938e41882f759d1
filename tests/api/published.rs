//! The published ResNet-32, against PyTorch's logits.

use std::path::PathBuf;

use bracket_engine::internal::resnet32_logits;
use bracket_engine::{Engine, EngineOptions, Precision};

const PIXELS: usize = 3 * 32 * 32;

/// The labels, the published logits, and ours, of the first so many test images.
fn published(engine: &Engine, on_chip: bool, count: usize) -> (Vec<u8>, Vec<f32>, Vec<f32>) {
    let names = ["RESNET32_CHECKPOINT", "RESNET32_LOGITS", "CIFAR10_TEST_BATCH"];
    let [weights, logits, batch] =
        names.map(|name| PathBuf::from(std::env::var_os(name).expect(name)));
    let records = std::fs::read(batch).unwrap();
    let (labels, images): (Vec<_>, Vec<_>) =
        records.chunks(1 + PIXELS).map(|record| (record[0], &record[1..])).unzip();
    // An npy file of f32 ends with its values.
    let file = std::fs::read(logits).unwrap();
    let expected: Vec<f32> = bytemuck::pod_collect_to_vec(&file[file.len() - 40 * labels.len()..]);

    let (found, was_on_chip) =
        resnet32_logits(engine, &weights, &images[..count].concat()).unwrap();
    assert_eq!(was_on_chip, on_chip);
    (labels, expected[..10 * count].into(), found)
}

/// It needs a GPU, or the emulator's folder in `LD_LIBRARY_PATH`.
#[test]
#[cfg_attr(not(published_resnet), ignore = "NOT RUN: needs the files that docs/resnet.md names")]
fn the_published_checkpoint_gives_the_published_logits_on_the_chip() {
    // In f32, 32 images go to clusters, and 72 to a block each.
    let cases = [
        (Precision::F32, 32, 1e-4),
        (Precision::F32, 72, 1e-4),
        (Precision::Bf16, 32, 0.25),
        (Precision::F16, 32, 0.04),
    ];
    for (precision, count, tolerance) in cases {
        let options = with!(EngineOptions::default(), precision = precision, no_tune = true);
        let (_, expected, found) =
            published(&Engine::open_with("cuda", &options).unwrap(), true, count);
        let gaps = Vec::from_iter(found.iter().zip(&expected).map(|(a, b)| (a - b).abs()));
        println!(
            "{precision:?}: the largest gap is {:e}",
            gaps.iter().copied().fold(0.0, f32::max)
        );
        assert!(gaps.iter().all(|&gap| gap < tolerance));
    }
}

#[test]
#[cfg_attr(not(published_resnet), ignore = "NOT RUN: needs the files that docs/resnet.md names")]
fn the_published_checkpoint_gives_the_published_logits() {
    let (labels, expected, found) = published(&Engine::open("cpu").unwrap(), false, 10_000);
    assert_eq!((found.len(), expected.len()), (100_000, 100_000));
    let gaps = Vec::from_iter(found.iter().zip(&expected).map(|(a, b)| (a - b).abs()));
    assert!(gaps.iter().all(|&gap| gap < 1e-3));
    let is_right = |&(logits, &label): &(&[f32], &u8)| {
        logits.iter().all(|&logit| logit <= logits[usize::from(label)])
    };
    assert_eq!(found.chunks(10).zip(&labels).filter(is_right).count(), 9_263);
    println!("the largest gap is {:e}", gaps.into_iter().fold(0.0, f32::max));
}
