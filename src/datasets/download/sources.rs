//! The files that are downloaded.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::Path;

use crate::error::{Error, Result};
use crate::progress::note;
use crate::store::sha256_of_file;

/// A file whose contents are known.
pub struct Pinned {
    pub name: &'static str,
    pub size: u64,
    pub sha256: &'static str,
}

impl Pinned {
    pub fn is_in(&self, folder: &Path) -> io::Result<bool> {
        let path = folder.join(self.name);
        Ok(fs::metadata(&path)?.len() == self.size && sha256_of_file(&path)? == self.sha256)
    }

    /// Tells whether the file is in `folder`, and removes anything else that has its name.
    pub fn keep_if_sound(&self, folder: &Path) -> Result<bool> {
        let path = folder.join(self.name);
        let refused = |action: &str, error: io::Error| {
            Error::file(&path, format!("{action}: {error}"), "Check its permissions, or remove it.")
        };
        match self.is_in(folder) {
            Ok(true) => return Ok(true),
            Ok(false) => {
                fs::remove_file(&path)
                    .map_err(|error| refused("fails its checksum and cannot be removed", error))?;
                note(format_args!("{} failed its checksum, and was removed.", path.display()));
            }
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(error) => return Err(refused("cannot be read", error)),
        }
        Ok(false)
    }
}

/// A file, and the URL of the folder where it is published.
pub struct Remote {
    pub base: &'static str,
    pub file: Pinned,
}

impl Remote {
    pub fn url(&self) -> String {
        format!("{}/{}", self.base, self.file.name)
    }
}

/// Alex Krizhevsky's CIFAR-10, in its binary edition.
pub const CIFAR: Remote = Remote {
    base: "https://www.cs.toronto.edu/~kriz",
    file: Pinned {
        name: "cifar-10-binary.tar.gz",
        size: 170_052_171,
        sha256: "c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd",
    },
};

/// The archive unpacks to this folder.
pub const CIFAR_FOLDER: &str = "cifar-10-batches-bin";

/// Yerlan Idelbayev's ResNet-32 for CIFAR-10.
pub const RESNET: Remote = Remote {
    base: "https://raw.githubusercontent.com/akamaster/pytorch_resnet_cifar10/\
           d5489e8995e81e91ce6b1d69dcc98ad579b0b153/pretrained_models",
    file: Pinned {
        name: "resnet32-d509ac18.th",
        size: 1_890_043,
        sha256: "d509ac1820d7f25398913559d7e81a13229b1e7adc5648e3bfa5e22dc137f850",
    },
};

/// Each file, and the name of what it becomes in the cache.
pub const ALL: [(Remote, &str); 2] = [(CIFAR, CIFAR_FOLDER), (RESNET, RESNET.file.name)];
