//! ResNet-32's weights on the host, and their names in a checkpoint.

use std::collections::BTreeMap;
use std::path::Path;

use itertools::Itertools;

use crate::datasets::checkpoint::{Stored, Tensors};
use crate::error::{Error, Result};
use crate::store::sha256;

const FIX: &str = "Give the weights of a CIFAR-10 ResNet-32 with zero-padded shortcuts, named as in \
    akamaster/pytorch_resnet_cifar10.";

/// In the order of `Architecture::resnet32`.
#[derive(Clone, Debug, PartialEq)]
pub struct ResNet32 {
    pub(super) parameters: Vec<f32>,
    pub(super) statistics: Vec<f32>,
}

/// The name and shape of each tensor of parameters, in order.
fn parameter_tensors() -> Vec<(String, Vec<usize>)> {
    let mut tensors = Vec::new();
    let mut channels = 3;
    let mut layer = |prefix: &str, number: usize, filters: usize| {
        tensors.push((format!("{prefix}conv{number}.weight"), vec![filters, channels, 3, 3]));
        let norm = |part| (format!("{prefix}bn{number}.{part}"), vec![filters]);
        tensors.extend(["weight", "bias"].map(norm));
        channels = filters;
    };
    layer("", 1, 16);
    for stage in 1..=3 {
        for block in 0..5 {
            (1..=2).for_each(|number| layer(&format!("layer{stage}.{block}."), number, 8 << stage));
        }
    }
    tensors.extend([("linear.weight".into(), vec![10, 64]), ("linear.bias".into(), vec![10])]);
    tensors
}

/// The names of each batch norm's running mean and variance, and its channels, in order.
fn statistic_tensors() -> impl Iterator<Item = ([String; 2], usize)> {
    parameter_tensors().into_iter().filter_map(|(name, shape)| {
        let norm = name.strip_suffix(".bias").filter(|&layer| layer != "linear")?;
        Some((["mean", "var"].map(|moment| format!("{norm}.running_{moment}")), shape[0]))
    })
}

impl ResNet32 {
    /// `path` is for the errors.
    pub fn from_tensors(path: &Path, tensors: &Tensors) -> Result<Self> {
        let other = |problem| Error::file(path, format!("is not a ResNet-32: {problem}"), FIX);
        let broken = |name: &str, at: usize, value: f32| {
            let fix = "Its training may have diverged: use another checkpoint.";
            Error::file(path, format!("has {value} at element {at} of {name}"), fix)
        };
        // A module that holds the net, such as Lightning's, puts a name like `model.` before each.
        let prefixes = tensors.keys().filter_map(|name| name.strip_suffix("layer1.0.conv1.weight"));
        let prefix = prefixes.exactly_one().unwrap_or_default();
        let inside =
            tensors.iter().filter_map(|(name, tensor)| Some((name.strip_prefix(prefix)?, tensor)));
        let tensors = BTreeMap::from_iter(inside);
        let mut left = Vec::from_iter(tensors.keys().copied());
        let mut take = |name: &str, shape: &[usize]| {
            let Stored { shape: theirs, values } =
                tensors.get(name).ok_or_else(|| other(format!("it has no tensor {name}")))?;
            if theirs != shape {
                return Err(other(format!("{name} has the shape {theirs:?}, not {shape:?}")));
            }
            left.retain(|other| *other != name);
            match values.iter().position(|value| !value.is_finite()) {
                Some(at) => Err(broken(name, at, values[at])),
                None => Ok(values),
            }
        };
        let mut parameters = Vec::new();
        let mut statistics = Vec::new();
        for (name, shape) in parameter_tensors() {
            parameters.extend(take(&name, &shape)?);
        }
        for ([mean, variance], channels) in statistic_tensors() {
            let (means, variances) = (take(&mean, &[channels])?, take(&variance, &[channels])?);
            if let Some(at) = variances.iter().position(|&value| value < 0.0) {
                return Err(broken(&format!("{variance}, a variance"), at, variances[at]));
            }
            statistics.extend(means.iter().zip(variances).flat_map(|(&m, &v)| [m, v]));
        }
        left.retain(|name| !name.ends_with(".num_batches_tracked"));
        match left.first() {
            Some(name) => {
                Err(other(format!("it has {} tensors too many, such as {name:?}", left.len())))
            }
            None => Ok(Self { parameters, statistics }),
        }
    }

    /// What [`Self::from_tensors`] takes.
    pub fn to_tensors(&self) -> Tensors {
        let mut tensors = Tensors::new();
        let mut parameters = self.parameters.iter().copied();
        for (name, shape) in parameter_tensors() {
            let values = parameters.by_ref().take(shape.iter().product()).collect();
            tensors.insert(name, Stored { shape, values });
        }
        let mut statistics = self.statistics.as_chunks::<2>().0.iter();
        for (names, channels) in statistic_tensors() {
            let moments = Vec::from_iter(statistics.by_ref().take(channels));
            for (which, name) in names.into_iter().enumerate() {
                let values = moments.iter().map(|moments| moments[which]).collect();
                tensors.insert(name, Stored { shape: vec![channels], values });
            }
        }
        tensors
    }

    /// The same for the same weights, whatever file they came in.
    pub fn fingerprint(&self) -> String {
        sha256(&[&self.parameters, &self.statistics].map(|values| bytemuck::cast_slice(values)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::datasets::checkpoint;
    use crate::nn::Architecture;

    fn numbered() -> ResNet32 {
        let resnet = Architecture::resnet32();
        let count = |len| (0..len).map(|i| i as f32).collect();
        ResNet32 {
            parameters: count(resnet.parameter_count()),
            statistics: count(resnet.statistic_count()),
        }
    }

    #[test]
    fn the_names_follow_the_architecture_and_the_weights_survive_a_file() {
        let lengths =
            parameter_tensors().into_iter().map(|(_, shape)| shape.iter().product::<usize>());
        assert!(Architecture::resnet32().tensor_lengths().filter(|&len| len > 0).eq(lengths));

        let resnet = numbered();
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("cloud.safetensors");
        std::fs::write(&path, checkpoint::to_bytes(&resnet.to_tensors()).unwrap()).unwrap();
        let tensors = checkpoint::read(&path).unwrap();
        assert_eq!(tensors.len(), 157);
        assert_eq!(tensors["layer1.0.bn1.running_var"].values[..2], [33.0, 35.0]);
        let mut read = ResNet32::from_tensors(&path, &tensors).unwrap();
        assert!(read == resnet && read.fingerprint() == resnet.fingerprint());
        let wrapped =
            tensors.iter().map(|(name, tensor)| (format!("model.net.{name}"), tensor.clone()));
        let wrapped =
            wrapped.chain([("loss.weight".into(), tensors["linear.bias"].clone())]).collect();
        assert!(ResNet32::from_tensors(&path, &wrapped).unwrap() == resnet);
        read.statistics[7] += 1.0;
        assert_ne!(read.fingerprint(), resnet.fingerprint());
    }

    #[test]
    fn another_architecture_or_a_broken_value_gets_a_clear_error() {
        type Change = fn(&mut Tensors);
        fn set(tensors: &mut Tensors, name: &str, value: f32) {
            tensors.get_mut(name).unwrap().values[3] = value;
        }
        let changes: [(Change, &str); 6] = [
            (|t| t.retain(|name, _| !name.contains(".3.")), "no tensor layer1.3.conv1.weight"),
            (
                |t| _ = t.insert("layer1.5.bn1.bias".into(), t["bn1.bias"].clone()),
                "too many, such as \"layer1.5.bn1.bias\"",
            ),
            (
                |t| t.get_mut("linear.weight").unwrap().shape = vec![64, 10],
                "linear.weight has the shape [64, 10], not [10, 64]",
            ),
            (|t| set(t, "conv1.weight", f32::NAN), "NaN at element 3 of conv1.weight"),
            (|t| set(t, "bn1.running_mean", f32::INFINITY), "inf at element 3 of bn1.running_mean"),
            (|t| set(t, "bn1.running_var", -1.0), "-1 at element 3 of bn1.running_var, a variance"),
        ];
        for (change, says) in changes {
            let mut tensors = numbered().to_tensors();
            change(&mut tensors);
            let error = ResNet32::from_tensors(Path::new("other.th"), &tensors).unwrap_err();
            let error = error.to_string();
            assert!(error.starts_with("other.th: ") && error.contains(says), "{error}");
        }
    }
}
