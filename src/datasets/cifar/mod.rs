//! CIFAR-10, whole or some classes of it, from the cache or from a folder.

mod batch;
mod folder;
mod official;
mod python;
#[cfg(all(test, feature = "downloads"))]
mod tests;

use std::path::{Path, PathBuf};
use std::slice;

use itertools::Itertools;

use self::batch::TEST;
pub use self::batch::{CLASSES, PIXELS};
use self::official::{CLASS_HASHES, OFFICIAL};
use super::download::Cache;
use super::{Images, fingerprint};
use crate::error::{Error, Result};
use crate::store::{sha256, sha256_of_file, stream_atomically};

pub struct Cifar {
    pub train: Images,
    pub test: Images,
    folder: PathBuf,
}

/// Two classes' images in the files' order, still labelled from 0 to 9.
pub struct Pair {
    pub classes: [u8; 2],
    pub train: Images,
    pub test: Images,
    /// A SHA-256 of these images and labels alone, whatever else their files held.
    pub fingerprint: String,
}

impl Cifar {
    /// Reads the data set from the cache, into which it is downloaded if need be.
    pub fn obtain() -> Result<Self> {
        Self::from_folder(&OFFICIAL.cached(&Cache::from_env()?)?)
    }

    /// Reads the data set from the batch files, the folder that the archive unpacks to, or the
    /// archive, of the binary edition or the Python one.
    pub fn from_folder(folder: &Path) -> Result<Self> {
        let [train, test] = folder::read(folder, &OFFICIAL)?;
        Ok(Self { train, test, folder: folder.into() })
    }

    pub fn of_classes(&self, classes: [u8; 2]) -> Result<Pair> {
        if classes[0] == classes[1] {
            return Err(Error::Usage("a pair needs two different classes.".into()));
        }
        self.require(&classes)?;
        let [train, test] = [&self.train, &self.test].map(|images| {
            let (labels, pixels): (_, Vec<_>) = batch::records(images, &classes).unzip();
            Images { pixels: pixels.concat(), labels }
        });
        let fingerprint = fingerprint(&train, &test);
        Ok(Pair { classes, train, test, fingerprint })
    }

    /// Tells whether all ten classes are here, each with exactly its official images.
    pub fn is_canonical(&self) -> bool {
        (0..CLASSES.len() as u8).all(|class| is_canonical(&self.train, &self.test, class))
    }

    /// Writes `classes` as one training and one test batch, which [`Self::from_folder`] reads.
    /// Each file is whole or absent, and a folder with only one of them is refused when read.
    pub fn write_subset(&self, classes: &[u8], folder: &Path) -> Result<()> {
        self.require(classes)?;
        let path = |index: usize| folder.join(OFFICIAL.batches[index].name);
        let parts = [(0, &self.train), (TEST, &self.test)];
        for index in (0..=TEST).filter(|&index| path(index).exists()) {
            let ours = parts.iter().find(|part| part.0 == index).map(|(_, images)| {
                let records = batch::records(images, classes);
                let pieces = records.flat_map(|(label, pixels)| [slice::from_ref(label), pixels]);
                sha256(&pieces.collect::<Vec<_>>())
            });
            if ours.is_none() || ours != sha256_of_file(&path(index)).ok() {
                let fix = "Write the subset to a folder of its own.";
                return Err(Error::file(&path(index), "already holds other images", fix));
            }
        }
        parts.iter().try_for_each(|&(index, images)| {
            let fix = "Choose a folder that can be written, on a disk with room.";
            stream_atomically(&path(index), fix, |file| batch::write(file, images, classes))
        })
    }

    /// Fails unless there are classes, and each has training and test images.
    fn require(&self, classes: &[u8]) -> Result<()> {
        if classes.is_empty() {
            return Err(Error::Usage("name at least one class.".into()));
        }
        for class in classes {
            let name = CLASSES.get(usize::from(*class)).ok_or_else(|| {
                Error::Usage(format!("there is no class {class}: CIFAR-10's are 0 to 9."))
            })?;
            for (part, images) in [("training", &self.train), ("test", &self.test)] {
                if !images.labels.contains(class) {
                    let held = (0..).zip(CLASSES).filter(|(held, _)| images.labels.contains(held));
                    let held = held.map(|(held, name)| format!("{held} ({name})")).join(", ");
                    return Err(Error::file(
                        &self.folder,
                        format!("has no {part} images of class {class} ({name}), only of {held}"),
                        "Choose among those, or give --data-dir the whole of CIFAR-10.",
                    ));
                }
            }
        }
        Ok(())
    }
}

impl Pair {
    /// Tells whether each class has exactly its official images, in their order.
    pub fn is_canonical(&self) -> bool {
        self.classes.iter().all(|&class| is_canonical(&self.train, &self.test, class))
    }
}

fn is_canonical(train: &Images, test: &Images, class: u8) -> bool {
    class_hash(train, test, class) == CLASS_HASHES[usize::from(class)]
}

/// Returns the SHA-256 of two others, in hexadecimal: of a class's training pixels, and of its test
/// pixels.
fn class_hash(train: &Images, test: &Images, class: u8) -> String {
    let [train, test] = [train, test].map(|images| {
        sha256(&batch::records(images, &[class]).map(|(_, pixels)| pixels).collect::<Vec<_>>())
    });
    sha256(&[train.as_bytes(), test.as_bytes()])
}
