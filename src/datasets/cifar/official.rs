//! CIFAR-10 as it is published: its checksums, its archive, and its copy in the cache.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use flate2::read::GzDecoder;

use crate::datasets::download::sources::{CIFAR, CIFAR_FOLDER, Pinned, Remote};
use crate::datasets::download::{Cache, MAKE_ROOM};
use crate::error::{Refusal, Result};
use crate::store::{read_limited, sha256, write_atomically};

/// An archive, and in it five training batches and the test batch.
pub struct Edition {
    pub archive: Remote,
    pub batches: [Pinned; 6],
}

const fn batch(name: &'static str, sha256: &'static str) -> Pinned {
    Pinned { name, size: 30_730_000, sha256 }
}

#[rustfmt::skip]
pub const OFFICIAL: Edition = Edition {
    archive: CIFAR,
    batches: [
        batch("data_batch_1.bin", "cee916563c9f80d84e3cc88e17fdc0941787f1244f00a67874d45b261883ada5"),
        batch("data_batch_2.bin", "a591ca11fa1708a91ee40f54b3da4784ccd871ecf2137de63f51ada8b3fa57ed"),
        batch("data_batch_3.bin", "bbe8596564c0f86427f876058170b84dac6670ddf06d79402899d93ceea26f67"),
        batch("data_batch_4.bin", "014e562d6e23c72197cc727519169a60359f5eccd8945ad5a09d710285ff4e48"),
        batch("data_batch_5.bin", "755304fc0b379caeae8c14f0dac912fbc7d6cd469eb67a1029a08a39453a9add"),
        batch("test_batch.bin", "8e2eb146ae340b09e24670f29cabc6326dba54da8789dab6768acf480273f65b"),
    ],
};

/// The `class_hash` of each class of the official files.
pub const CLASS_HASHES: [&str; 10] = [
    "3bc82dd57fdcba1d3b109ba34f84d34cbcd168831579f861539c674e1078a9a0",
    "bc5d96d39d0d58dea31d754f0de29f13875fb4566af3799da286a6a46b69d696",
    "d9f806970d18879b29a4302a1048eb7652ba4e240ce4c17824ad9629a6cf539f",
    "96dcd333defdece250b0ce21d75307a965a6b88303f6977c458b0fe8af0f5e02",
    "da7814901d7808978b753744ac19eb6687f2e5a9803f80563160c820be19fe5f",
    "cd60289ae07e7cc4f49f82ea3ab61824e76cdb0ebf1a557efbbc3d2a14c5717c",
    "861d7801af30ab61c65602cd826a443460d1f7b9848678b93dddc061668042aa",
    "53b2cf6ea6dfc0936d13f29fc659f4d8682911bda31de19bab819a9cd1840cc3",
    "954816826bfa172178d62f5ede4e4092b23177c34deaf6ffdcd563e61b498ae1",
    "9a7537730251aa9f6e776bd2598d12766fb887a03dcc1a68b3ae7f35e3cd26b4",
];

impl Edition {
    /// Returns the cache's folder of the six batches, each of them verified.
    pub fn cached(&self, cache: &Cache) -> Result<PathBuf> {
        let folder = cache.folder.join(CIFAR_FOLDER);
        // Check without the lock first, so that a full cache may be read-only.
        if self.batches.iter().all(|batch| batch.is_in(&folder).unwrap_or(false)) {
            return Ok(folder);
        }
        let lock = cache.lock(&self.archive)?;
        let sound = self.batches.iter().map(|batch| batch.keep_if_sound(&folder));
        let sound: Vec<bool> = sound.collect::<Result<_>>()?;
        if sound.contains(&false) {
            let given = self.archive.file.keep_if_sound(&cache.folder)?;
            let archive = cache.folder.join(self.archive.file.name);
            if !given {
                cache.download(&self.archive, &lock)?;
            }
            self.unpack(&archive, |index, bytes| {
                let path = folder.join(self.batches[index].name);
                if sound[index] { Ok(()) } else { write_atomically(&path, &bytes, MAKE_ROOM) }
            })?;
            if !given {
                let _ = fs::remove_file(archive);
            }
        }
        Ok(folder)
    }

    /// Hands each batch to `take` with its index, once it is verified. Names in the archive are
    /// only compared, and never used as paths.
    pub fn unpack(
        &self,
        archive: &Path,
        mut take: impl FnMut(usize, Vec<u8>) -> Result<()>,
    ) -> Result<()> {
        let broken = |problem: String| self.refusal(problem).error(archive);
        let unreadable = |error: io::Error| broken(format!("cannot be unpacked: {error}"));
        let mut tar = tar::Archive::new(GzDecoder::new(File::open(archive).map_err(unreadable)?));
        let mut found = [false; 6];
        // The entries are raw, because a long name would be read into memory whatever its length.
        for entry in tar.entries().map_err(unreadable)?.raw(true) {
            let entry = entry.map_err(unreadable)?;
            let path = PathBuf::from(&*String::from_utf8_lossy(&entry.path_bytes()));
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            if let Some(other) = other_edition(&name) {
                return Err(broken(format!("holds {other}")));
            }
            let index = self.batches.iter().position(|batch| batch.name == name);
            let Some(index) = index.filter(|_| entry.header().entry_type().is_file()) else {
                continue;
            };
            let batch = &self.batches[index];
            let bytes = read_limited(entry, batch.size).map_err(unreadable)?;
            if sha256(&[&bytes]) != batch.sha256 {
                return Err(broken(format!("holds a {name} that fails its checksum")));
            }
            take(index, bytes)?;
            found[index] = true;
        }
        let absent = self.batches.iter().zip(found).find(|(_, found)| !found);
        absent.map_or(Ok(()), |(batch, _)| Err(broken(format!("holds no {}", batch.name))))
    }

    /// Refuses a file that is not of this edition.
    pub fn refusal(&self, problem: impl ToString) -> Refusal {
        let url = self.archive.url();
        let fix =
            format!("Use CIFAR-10's binary edition, {url}, or leave out --data-dir to download it");
        Refusal::new(problem, fix)
    }
}

/// Says what a file of this name belongs to, if that is often mistaken for an edition that is read.
pub fn other_edition(name: &str) -> Option<String> {
    let edition = match name {
        "cifar-10-matlab.tar.gz" | "cifar-10-batches-mat" | "test_batch.mat" => {
            "CIFAR-10's Matlab edition"
        }
        "fine_label_names.txt" | "train.bin" => "CIFAR-100",
        _ if name.starts_with("cifar-100") => "CIFAR-100",
        _ => return None,
    };
    Some(format!("{name}, which is of {edition}"))
}
