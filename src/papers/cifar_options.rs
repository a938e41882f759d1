//! The flags that only `engine run cifar-pair` has.

use std::path::PathBuf;

use itertools::Itertools;

use super::published::{PAIRS, pair_name};
use crate::datasets::cifar::CLASSES;

#[derive(Clone, Default, clap::Args)]
#[command(next_help_heading = "For cifar-pair")]
pub(super) struct CifarOptions {
    /// Two classes by number or name, as in 8-7 or ship-horse; several, with commas; or all of the paper's ten [default: 0-3]
    #[arg(long, value_name = "A-B", value_parser = parse_pairs)]
    pair: Option<Pairs>,
    /// ResNet-32's weights: the published checkpoint, or safetensors [default: downloaded]
    #[arg(long, value_name = "FILE")]
    pub(super) cloud_weights: Option<PathBuf>,
    /// Train ResNet-32 from scratch, and save it beside the results
    #[arg(long, conflicts_with = "cloud_weights")]
    pub(super) train_cloud: bool,
    /// Only write the pair's images to a folder, which --data-dir takes
    #[arg(long, value_name = "DIR")]
    pub(super) extract: Option<PathBuf>,
}

#[derive(Clone)]
struct Pairs(Vec<[u8; 2]>);

fn parse_class(word: &str) -> Result<u8, String> {
    let word = word.trim();
    let is_meant = |&class: &u8| {
        CLASSES[usize::from(class)].eq_ignore_ascii_case(word) || class.to_string() == word
    };
    let known = (0..10).find(is_meant);
    known.ok_or(format!("there is no class {word:?}. Give 0 to 9, or: {}", CLASSES.join(", ")))
}

fn parse_pairs(text: &str) -> Result<Pairs, String> {
    if text.trim().eq_ignore_ascii_case("all") {
        return Ok(Pairs(PAIRS.map(|pair| pair.0).into()));
    }
    let pair = |text: &str| {
        let (a, b) = text.split_once('-').ok_or("write it like 8-7, ship-horse or all")?;
        let pair = [parse_class(a)?, parse_class(b)?];
        (pair[0] != pair[1]).then_some(pair).ok_or("a pair needs two different classes".to_owned())
    };
    let pairs = text.split(',').map(pair).collect::<Result<Vec<_>, _>>()?;
    Ok(Pairs(pairs.into_iter().unique().collect()))
}

impl CifarOptions {
    pub(super) fn pairs(&self) -> Vec<[u8; 2]> {
        self.pair.clone().map_or(vec![[0, 3]], |pairs| pairs.0)
    }

    /// What follows the experiment's name in that of its folder.
    pub(super) fn folder_name(&self) -> String {
        let pairs = match self.pairs() {
            pairs if pairs == PAIRS.map(|pair| pair.0) => "all".into(),
            pairs if pairs.len() <= 3 => pairs.into_iter().map(pair_name).join("+"),
            pairs => format!("{}-pairs", pairs.len()),
        };
        let trained = if self.train_cloud { "-train-cloud" } else { "" };
        format!("-{pairs}{trained}")
    }
}
