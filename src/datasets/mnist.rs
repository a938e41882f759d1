//! MNIST, built in; or any other IDX set of 28x28 images, from a folder.

use std::cell::Cell;
use std::fs::File;
use std::io::BufReader;
use std::path::{Path, PathBuf};
use std::thread::{self, JoinHandle};

use super::{Images, fingerprint, idx, list};
use crate::error::{Error, Result};

pub const SIDE: usize = 28;
pub const PIXELS: usize = SIDE * SIDE;
const IMAGE: [u32; 2] = [SIDE as u32; 2];

/// [`Dataset::fingerprint`] of the canonical MNIST.
const MNIST_FINGERPRINT: &str = "eb2109aee0932b86fc5b546213a59e9c22de3489445db3edcacb9d959c9f4e31";

macro_rules! built_in {
    ($name:literal, $item:expr) => {
        idx::read(&include_bytes!(concat!("../../data/mnist/", $name))[..], $item)
            .map_err(|refusal| refusal.error(Path::new($name)))?
    };
}

pub struct Dataset {
    pub train: Images,
    pub test: Images,
    /// A SHA-256 of the contents, whatever their files' names and compression.
    pub fingerprint: String,
}

impl Dataset {
    /// The fewest training images that leave one for validation.
    const FEWEST: usize = 10;

    /// With no folder, it is the built-in MNIST.
    pub fn load(folder: Option<&Path>) -> Result<Self> {
        folder.map_or_else(Self::built_in, Self::from_folder)
    }

    pub fn built_in() -> Result<Self> {
        let train = Images {
            pixels: built_in!("train-images-idx3-ubyte.gz", &IMAGE),
            labels: built_in!("train-labels-idx1-ubyte.gz", &[]),
        };
        let test = Images {
            pixels: built_in!("t10k-images-idx3-ubyte.gz", &IMAGE),
            labels: built_in!("t10k-labels-idx1-ubyte.gz", &[]),
        };
        Ok(Self::new(train, test))
    }

    pub fn from_folder(folder: &Path) -> Result<Self> {
        let folder = &within(folder)?;
        let mut files = list(folder, "the four IDX files")?;
        files.retain(|path| path.is_file() && !path.to_string_lossy().contains(".tsv"));
        let part = |prefixes: &[&str], fewest: usize| {
            let find = |kind| find(folder, &files, prefixes, kind);
            let images = find("images-idx3")?;
            let labels = find("labels-idx1").or_else(|first| find("labels-idx2").or(Err(first)))?;
            read_part(images, labels, fewest)
        };
        Ok(Self::new(part(&["train"], Self::FEWEST)?, part(&["t10k", "test"], 1)?))
    }

    fn new(train: Images, test: Images) -> Self {
        Self { fingerprint: fingerprint(&train, &test), train, test }
    }

    pub fn is_mnist(&self) -> bool {
        self.fingerprint == MNIST_FINGERPRINT
    }
}

/// A data set that may be unpacked on a thread of its own, while a GPU is being opened.
pub struct Loading {
    folder: Option<PathBuf>,
    started: Cell<Option<JoinHandle<Result<Dataset>>>>,
}

impl Loading {
    /// Nothing is read yet.
    pub fn new(folder: Option<PathBuf>) -> Self {
        Self { folder, started: Cell::default() }
    }

    pub fn start(&self) {
        let folder = self.folder.clone();
        self.started
            .set(thread::Builder::new().spawn(move || Dataset::load(folder.as_deref())).ok());
    }

    /// Waits for what was started, or else loads it now.
    pub fn finish(&self) -> Result<Dataset> {
        let loaded = self.started.take().and_then(|thread| thread.join().ok());
        loaded.unwrap_or_else(|| Dataset::load(self.folder.as_deref()))
    }
}

fn lowercase_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().to_lowercase()
}

/// The folder itself if it has images, and else the `raw` folder below it that torchvision made.
fn within(folder: &Path) -> Result<PathBuf> {
    let has_images = |folder: &Path| {
        let paths = list(folder, "").unwrap_or_default();
        paths.iter().any(|path| lowercase_name(path).contains("idx3"))
    };
    let below = list(folder, "the four IDX files")?.into_iter().map(|path| path.join("raw"));
    let found = Vec::from_iter(below.chain([folder.join("raw")]).filter(|raw| has_images(raw)));
    match &found[..] {
        [only] if !has_images(folder) => Ok(only.clone()),
        [first, second, ..] if !has_images(folder) => {
            let problem = format!("has both {} and {}", first.display(), second.display());
            Err(Error::file(folder, problem, "Give --data-dir one of them."))
        }
        _ => Ok(folder.into()),
    }
}

/// Returns the file whose name has, say, `train-images-idx3`, with dashes, dots or underscores.
fn find<'a>(
    folder: &Path,
    files: &'a [PathBuf],
    prefixes: &[&str],
    kind: &str,
) -> Result<&'a Path> {
    let stem = |path: &Path| {
        let name = lowercase_name(path);
        let dashed = name.replace(['.', '_'], "-");
        let named = prefixes.iter().any(|prefix| dashed.contains(&format!("{prefix}-{kind}")));
        (named && !name.starts_with('.')).then(|| dashed.trim_end_matches("-gz").to_owned())
    };
    let mut matches = files.iter().filter_map(|path| Some((path, stem(path)?)));
    let usual = format!("{}-{kind}-ubyte", prefixes[0]);
    let Some((first, first_stem)) = matches.next() else {
        let fix = "Put that file in it, gzipped or not, or leave out --data-dir to use the built-in MNIST.";
        return Err(Error::file(folder, format!("has no file named like {usual}"), fix));
    };
    // A file beside its own gzipped copy is common, and no doubt arises.
    let Some((second, _)) = matches.find(|(_, stem)| *stem != first_stem) else { return Ok(first) };
    let problem = format!("both {} and {} could be {usual}", first.display(), second.display());
    Err(Error::file(folder, problem, "Keep one data set to a folder."))
}

fn read_part(images: &Path, labels: &Path, fewest: usize) -> Result<Images> {
    let read = |path: &Path, item: &[u32]| {
        let read = || idx::read(BufReader::new(File::open(path)?), item);
        read().map_err(|refusal| refusal.error(path))
    };
    let part = Images { pixels: read(images, &IMAGE)?, labels: read(labels, &[])? };
    let count = part.pixels.len() / PIXELS;
    let label_count = part.labels.len();
    if count != label_count {
        let problem =
            format!("holds {label_count} labels, but {} holds {count} images", images.display());
        return Err(Error::file(labels, problem, "Use the two files of one data set."));
    }
    if count < fewest {
        let fix = format!("Give it at least {fewest}.");
        return Err(Error::file(images, format!("holds {count} images"), fix));
    }
    Ok(part)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::sha256;

    #[test]
    fn the_built_in_files_are_the_canonical_mnist() {
        let data = Dataset::built_in().unwrap();
        let unpacked = |header: &[u32], body: &[u8]| {
            sha256(&[&header.iter().flat_map(|word| word.to_be_bytes()).collect::<Vec<_>>(), body])
        };
        assert_eq!(
            [
                unpacked(&[0x803, 60_000, 28, 28], &data.train.pixels),
                unpacked(&[0x801, 60_000], &data.train.labels),
                unpacked(&[0x803, 10_000, 28, 28], &data.test.pixels),
                unpacked(&[0x801, 10_000], &data.test.labels),
            ],
            [
                "ba891046e6505d7aadcbbe25680a0738ad16aec93bde7f9b65e87a2fc25776db",
                "65a50cbbf4e906d70832878ad85ccda5333a97f0f4c3dd2ef09a8a9eef7101c5",
                "0fa7898d509279e482958e8ce81c8e77db3f2f8254e26661ceb7762c4d494ce7",
                "ff7bcfd416de33731a308c3f266cc351222c34898ecbeaf847f06e48f7ec33f2",
            ]
        );
        assert!(data.is_mnist());
    }
}
