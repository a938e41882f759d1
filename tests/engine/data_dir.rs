//! `--data-dir`

use std::fs;
use std::io::Write;

use crate::sandbox::{IDX_NAMES, Outcomes, SMALL, SMALL_FILES, Sandbox, rows};

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn any_naming_and_compression_gives_the_same_results() {
    let sandbox = Sandbox::with_small_data();
    let plain = sandbox.cpu(SMALL).json();
    assert_eq!(
        [&plain["settings"]["train_rows"], &plain["settings"]["validation_rows"]],
        [297, 34]
    );
    assert!(rows(&plain).iter().all(|row| row["published"].is_null()), "this is not MNIST");

    type Rename = fn(&str) -> String;
    let forms: [&[(Rename, bool)]; 8] = [
        &[(|name| format!("MNIST/raw/{name}"), false)],
        &[(|name| format!("QMNIST/raw/qmnist-{}", name.replace("idx1-ubyte", "idx2-int")), false)],
        &[(|name| format!("{name}.gz"), true)],
        &[(|name| format!("{name}.gz"), false)],
        &[(|name| name.into(), true)],
        &[(|name| name.replace("-idx", ".idx"), false)],
        &[(|name| format!("EMNIST-digits-{}.gz", name.replace("t10k", "test")), true)],
        &[
            (|name| name.into(), false),
            (|name| format!("{name}.gz"), true),
            (|name| format!("._{name}"), false),
        ],
    ];
    for form in forms {
        fs::remove_dir_all(sandbox.path("data")).unwrap();
        for (rename, zipped) in form {
            for (name, bytes) in IDX_NAMES.iter().zip(&*SMALL_FILES) {
                sandbox.write(
                    &format!("data/{}", rename(name)),
                    &if *zipped { gzip(bytes) } else { bytes.clone() },
                );
            }
        }
        assert_eq!(sandbox.cpu(SMALL).json()["results"], plain["results"]);
    }
}

#[test]
fn a_bad_file_is_named_with_its_fault_before_any_training() {
    let [images, labels, _, test_labels] = &*SMALL_FILES;
    let with_word = |bytes: &[u8], at: usize, word: u32| {
        [&bytes[..at], &word.to_be_bytes(), &bytes[at + 4..]].concat()
    };
    let mut corrupt = gzip(images);
    let checksum = corrupt.len() - 8;
    corrupt[checksum] ^= 1;
    let faults: [(usize, Vec<u8>, &[&str]); 12] = [
        (0, images[..5000].to_vec(), &["truncated", "claims 331 images", "only 4984 follow"]),
        (0, images[..10].to_vec(), &["truncated", "byte 10"]),
        (0, Vec::new(), &["truncated", "byte 0"]),
        (0, gzip(images)[..5000].to_vec(), &["truncated", "gzip"]),
        (0, corrupt, &["damaged", "again"]),
        (0, labels.clone(), &["magic number 0x00000801", "0x00000803"]),
        (0, b"<html>404</html>".to_vec(), &["magic number"]),
        (0, with_word(images, 4, u32::MAX), &["claims 4294967295 images"]),
        (0, gzip(&with_word(images, 4, u32::MAX)), &["claims 4294967295 images"]),
        (0, with_word(images, 8, 32), &["32x28", "28x28"]),
        (1, test_labels.clone(), &["101 labels", "331 images"]),
        (3, [test_labels, &[0][..]].concat(), &["too long"]),
    ];
    for (file, bytes, parts) in faults {
        let sandbox = Sandbox::with_small_data();
        sandbox.write(&format!("data/{}", IDX_NAMES[file]), &bytes);
        sandbox.cpu(SMALL).says(1, &[&[IDX_NAMES[file]], parts].concat());
        assert!(!sandbox.path("cache").exists());
    }
}

#[test]
fn a_folder_without_one_whole_set_is_refused() {
    Sandbox::new().cpu(SMALL).says(1, &["data: cannot be listed", "--data-dir"]);

    let sandbox = Sandbox::with_small_data();
    sandbox.write("data/fashion-train-images-idx3-ubyte", &SMALL_FILES[0]);
    sandbox.cpu(SMALL).says(1, &["fashion-train-images", "one data set"]);

    let sandbox = Sandbox::with_small_data();
    fs::remove_file(sandbox.path("data/t10k-labels-idx1-ubyte")).unwrap();
    sandbox.cpu(SMALL).says(1, &["no file named like t10k-labels-idx1-ubyte"]);
}

#[test]
fn the_smallest_set_runs_even_if_blank_and_a_smaller_one_is_refused() {
    for (count, status, says) in
        [(10, 0, "Results are in"), (9, 1, "at least 10"), (0, 1, "holds 0 images")]
    {
        let sandbox = Sandbox::with_small_data();
        let images = [
            &[0, 0, 8, 3, 0, 0, 0, count, 0, 0, 0, 28, 0, 0, 0, 28],
            &vec![0; 784 * usize::from(count)][..],
        ];
        sandbox.write("data/train-images-idx3-ubyte", &images.concat());
        sandbox.write(
            "data/train-labels-idx1-ubyte",
            &[&[0, 0, 8, 1, 0, 0, 0, count], &vec![7; count.into()][..]].concat(),
        );
        sandbox.cpu(SMALL).says(status, &[says]);
    }
}
