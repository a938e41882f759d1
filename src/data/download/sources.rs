//! The files that are downloaded.

use super::{Pinned, Remote};

/// Alex Krizhevsky's CIFAR-10, in its binary edition.
pub const CIFAR: Remote = Remote {
    base: "https://www.cs.toronto.edu/~kriz",
    file: Pinned {
        name: "cifar-10-binary.tar.gz",
        size: 170_052_171,
        sha256: "c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd",
    },
};

/// What that unpacks to.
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
