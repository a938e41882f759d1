use std::fs;

use flate2::{Compression, write::GzEncoder};
use tempfile::{TempDir, tempdir};

use super::batch::RECORD;
use super::official::Edition;
use super::*;
use crate::datasets::download::sources::CIFAR_FOLDER;
use crate::datasets::testing::{Server, names, pin};
use crate::testing::says;

type Files = Vec<(String, Vec<u8>)>;

/// Six batches of twenty records, two of each class. No two images are alike.
fn batches() -> Files {
    let record = |serial: usize| {
        let pixels = (0..PIXELS).map(move |pixel| (serial + pixel) as u8);
        [(serial * 7 % 10) as u8].into_iter().chain(pixels)
    };
    let batch = |index: usize| (20 * index..20 * (index + 1)).flat_map(record).collect();
    (0..=TEST).map(|index| (OFFICIAL.batches[index].name.into(), batch(index))).collect()
}

fn folder_of(files: &[(String, Vec<u8>)]) -> TempDir {
    let folder = tempdir().unwrap();
    for (name, bytes) in files {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }
    folder
}

fn load(files: &[(String, Vec<u8>)]) -> Result<Cifar> {
    Cifar::from_folder(folder_of(files).path())
}

fn within(folder: &str, files: Files) -> Files {
    files.into_iter().map(|(name, bytes)| (format!("{folder}/{name}"), bytes)).collect()
}

/// In reverse order, and with names as they are, however hostile.
fn archive_of(files: &Files) -> Vec<u8> {
    let mut tar = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::none()));
    for (name, bytes) in files.iter().rev() {
        let mut header = tar::Header::new_gnu();
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        header.set_size(bytes.len() as u64);
        header.set_cksum();
        tar.append(&header, &bytes[..]).unwrap();
    }
    tar.into_inner().unwrap().finish().unwrap()
}

/// [`batches`], as if they were the official ones and `archive` were published.
fn publish(archive: &[u8]) -> (Server, Edition) {
    let server = Server::start(archive, &[]);
    let files = batches();
    let batches = std::array::from_fn(|index| pin(OFFICIAL.batches[index].name, &files[index].1));
    let archive = server.remote(OFFICIAL.archive.file.name);
    (server, Edition { archive, batches })
}

fn contents(data: &Cifar) -> String {
    super::fingerprint(&data.train, &data.test)
}

#[test]
fn every_layout_gives_the_records_in_order() {
    let data = load(&batches()).unwrap();
    assert_eq!([data.train.labels.len(), data.test.labels.len()], [100, 20]);
    assert_eq!(data.train.labels[..4], [0, 7, 4, 1]);
    let firsts = data.train.pixels.iter().chain(&data.test.pixels).step_by(PIXELS);
    assert!(firsts.copied().eq(0..120));
    assert!(!data.is_canonical());

    let nested = within(CIFAR_FOLDER, batches());
    let parts = [data.train, data.test];
    let archive = archive_of(&nested);
    let (_, edition) = publish(&archive);
    let name = edition.archive.file.name;
    let unpacked = folder_of(&nested);
    let packed = folder_of(&[(name.into(), archive)]);
    for path in [unpacked.path(), packed.path(), &packed.path().join(name)] {
        assert!(folder::read(path, &edition).unwrap() == parts);
    }
}

#[test]
fn a_subset_gives_the_same_pair_as_the_whole() {
    let whole = load(&batches()).unwrap();
    let folder = tempdir().unwrap();
    let pair = whole.of_classes([7, 4]).unwrap();
    assert_eq!(pair.test.labels, [7, 4, 7, 4]);
    assert!(pair.test.pixels.iter().step_by(PIXELS).eq(&[101, 102, 111, 112]));
    assert!(!pair.is_canonical());
    assert_ne!(pair.fingerprint, whole.of_classes([7, 5]).unwrap().fingerprint);

    let path = folder.path().join("new");
    whole.write_subset(&[4, 0, 7], &path).unwrap();
    assert_eq!(names(&path), ["data_batch_1.bin", "test_batch.bin"]);
    let subset = Cifar::from_folder(&path).unwrap();
    let again = subset.of_classes([4, 7]).unwrap();
    assert!(again.train == pair.train && again.test == pair.test);
    assert_eq!(again.fingerprint, pair.fingerprint);
    assert_ne!(contents(&subset), contents(&whole));
    let hash = |data: &Cifar, class| class_hash(&data.train, &data.test, class);
    assert_eq!(hash(&subset, 4), hash(&whole, 4));
    assert_ne!(hash(&subset, 4), hash(&whole, 7));

    let absent = ["new:", "no training images of class 3 (cat)", "0 (airplane), 4 (deer), 7"];
    says(subset.of_classes([4, 3]), &absent);
    says(subset.write_subset(&[3], folder.path()), &absent);
    says(whole.of_classes([4, 10]), &["no class 10"]);
    says(whole.of_classes([4, 4]), &["two different"]);
}

#[test]
fn a_subset_replaces_no_other_images() {
    let source = folder_of(&batches());
    let folder = tempdir().unwrap();
    let whole = Cifar::from_folder(source.path()).unwrap();
    says(whole.write_subset(&[0, 3], source.path()), &["data_batch_1.bin", "other images"]);
    assert_eq!(contents(&Cifar::from_folder(source.path()).unwrap()), contents(&whole));

    whole.write_subset(&[0, 3], folder.path()).unwrap();
    whole.write_subset(&[3, 0], folder.path()).unwrap();
    says(whole.write_subset(&[0, 4], folder.path()), &["other images"]);
}

#[test]
fn a_bad_batch_is_named_with_its_fault() {
    let sound = &batches()[1].1;
    let mut mislabelled = sound.clone();
    mislabelled[2 * RECORD] = 10;
    let faults: [(Vec<u8>, &[&str]); 8] = [
        (sound[..7000].into(), &["truncated", "byte 7000", "2 whole records and 854"]),
        (sound[..1].into(), &["truncated", "byte 1,"]),
        (Vec::new(), &["empty"]),
        (mislabelled, &["label 10 at byte 6146"]),
        (b"\x80\x02}q\x01(U\x04data".into(), &["pickle", "Python edition", ".bin off"]),
        (vec![11; 100 * (RECORD + 1)], &["CIFAR-100"]),
        (b"\x1f\x8b\x08\0".into(), &["gzipped"]),
        (b"<html>".into(), &["label 60 at byte 0"]),
    ];
    for (bytes, parts) in faults {
        let mut files = batches();
        files[1].1 = bytes;
        says(load(&files), &[&["data_batch_2.bin"], parts].concat());
    }
}

#[test]
fn other_editions_and_missing_files_are_named() {
    for (name, fault) in [
        ("cifar-10-matlab.tar.gz", "Matlab edition"),
        ("cifar-100-binary/train.bin", "CIFAR-100"),
        ("train.bin", "CIFAR-100"),
        ("notes.txt", "no data_batch_1.bin"),
        ("cifar-10-binary.tar.gz", "cannot be unpacked"),
    ] {
        says(load(&[(name.into(), vec![0; 99])]), &[fault, "cifar-10-binary.tar.gz"]);
    }
    let python = archive_of(&vec![("cifar-10-batches-py/data_batch_4".into(), vec![0x80])]);
    says(load(&[("cifar-10-binary.tar.gz".into(), python)]), &["data_batch_4", "truncated"]);
    says(Cifar::from_folder(&tempdir().unwrap().path().join("no")), &["cannot be listed"]);

    for index in [0, 2, TEST] {
        let mut files = batches();
        let (name, _) = files.remove(index);
        says(load(&files), &[&format!("has no {name}")]);
    }
}

#[test]
fn beside_an_official_batch_none_may_be_short_or_absent() {
    let (_, edition) = publish(&[]);
    let mut files = batches();
    files[4].1.truncate(12 * RECORD);
    let cut = ["data_batch_5.bin: is truncated", "12 records of 20"];
    says(folder::read(folder_of(&files).path(), &edition), &cut);
    files.remove(4);
    says(folder::read(folder_of(&files).path(), &edition), &["has no data_batch_5.bin"]);
    assert_eq!(load(&files).unwrap().train.labels.len(), 80, "these are not official");
}

#[test]
fn the_cache_takes_only_the_six_batches_and_mends_them() {
    let mut files = within(CIFAR_FOLDER, batches());
    files.extend(["../escape", "cifar-10-batches-bin/readme.html"].map(|it| (it.into(), vec![1])));
    let archive = archive_of(&files);
    let root = tempdir().unwrap();
    let (server, edition) = publish(&archive);
    let cache = Cache::for_test(&root.path().join("data"));
    let check = |requests: usize| {
        let folder = edition.cached(&cache).unwrap();
        let read = |name: String| (name.clone(), fs::read(folder.join(name)).unwrap());
        assert!(names(&folder).into_iter().map(read).eq(batches()));
        assert_eq!(server.starts().len(), requests);
        folder
    };
    check(1);
    let folder = check(1);
    assert_eq!([names(root.path()), names(&cache.folder)], [["data"], [CIFAR_FOLDER]]);

    fs::write(folder.join("data_batch_3.bin"), &batches()[0].1).unwrap();
    check(2);

    let given = cache.folder.join(edition.archive.file.name);
    fs::remove_dir_all(folder).unwrap();
    fs::write(&given, archive).unwrap();
    check(2);
    assert!(given.exists());
}

#[test]
fn a_bad_archive_leaves_no_bad_batch() {
    let mut altered = batches();
    altered[3].1[9] ^= 1;
    let whole = archive_of(&batches());
    for (archive, fault, kept) in [
        (archive_of(&altered), "data_batch_4.bin that fails its checksum", 2),
        (archive_of(&batches().split_off(1)), "holds no data_batch_1.bin", 5),
        (whole[..whole.len() / 4].into(), "cannot be unpacked", 1),
    ] {
        let (_, edition) = publish(&archive);
        let root = tempdir().unwrap();
        says(edition.cached(&Cache::for_test(root.path())), &[fault]);
        let folder = root.path().join(CIFAR_FOLDER);
        let sound = edition.batches.iter().filter(|batch| batch.is_in(&folder).unwrap_or(false));
        assert_eq!([sound.count(), names(&folder).len()], [kept; 2]);
    }
}

#[test]
fn a_write_that_fails_part_way_leaves_nothing() {
    let folder = tempdir().unwrap();
    let outcome = stream_atomically(&folder.path().join("batch"), "Make room.", |file| {
        file.write_all(&[0; RECORD])?;
        Err(std::io::ErrorKind::StorageFull.into())
    });
    says(outcome, &["batch: cannot be written", "Make room."]);
    assert_eq!(names(folder.path()), [""; 0]);
}

/// A batch as Python 2 pickled the official ones.
fn pickled(records: &[u8]) -> Vec<u8> {
    let count = (records.len() / RECORD) as u8;
    let pixels = Vec::from_iter(records.chunks(RECORD).flat_map(|record| &record[1..]).copied());
    let labels = Vec::from_iter(records.chunks(RECORD).flat_map(|record| [b'K', record[0]]));
    [
        &b"\x80\x02}(U\x04datacnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\0\x85U\x01b\x87R(K\x01K"[..],
        &[count],
        b"M\0\x0c\x86cnumpy\ndtype\nU\x02u1K\0K\x01\x87R(K\x03U\x01|NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\0tb\x89T",
        &(pixels.len() as u32).to_le_bytes(),
        &pixels,
        b"tbU\x06labels](",
        &labels,
        b"eu.",
    ]
    .concat()
}

#[test]
fn the_python_edition_gives_the_same_images_and_runs_no_code() {
    let binary = load(&batches()).unwrap();
    let pickle = |(name, bytes): (String, Vec<u8>)| (name.replace(".bin", ""), pickled(&bytes));
    let mut files = Vec::from_iter(batches().into_iter().map(pickle));
    let inside = within(python::FOLDER, files.clone());
    for form in [files.clone(), inside.clone(), vec![(python::ARCHIVE.into(), archive_of(&inside))]]
    {
        let data = load(&form).unwrap();
        assert!(data.train == binary.train && data.test == binary.test);
    }
    files[1].1 = b"\x80\x02cposix\nsystem\nU\x02ls\x85R.".into();
    says(load(&files), &["data_batch_2", "posix.system", "Nothing was run"]);
    files.remove(1);
    says(load(&files), &["has no data_batch_2"]);
}
