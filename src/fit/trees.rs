//! Small boosted trees, which find what gradient descent cannot: the odd thresholds of a column of money. Their splits
//! become a net's inputs, and they teach it. They do not ship.

use std::cmp::Reverse;

use itertools::{Itertools, izip};

use crate::ops::host::Host;
use crate::ops::loss::reference::{sigmoid, softplus};
use crate::tables::Labelled;

/// The trees see up to so many rows and values, and at least so many rows.
const MOST_ROWS: usize = 50_000;
const MOST_VALUES: usize = 4_000_000;
const FEWEST_ROWS: usize = 2_000;
/// There are as many trees as read so many values at each level, within these bounds.
const WORK: usize = 600_000_000;
const TREES: [usize; 2] = [8, 1_000];
/// A class gets no more trees once so many have not lowered its loss on the validation rows.
const PATIENCE: usize = 60;
const DEPTH: usize = 3;
const LEAVES: usize = 1 << DEPTH;
const BINS: usize = 256;
const RATE: f32 = 0.3;
/// The L2 term on a leaf's value, and a limit that keeps a rare class's first steps in bounds.
const PENALTY: f32 = 1.0;
const LARGEST_LEAF: f32 = 4.0;
/// A split that no tree has yet costs an input, so its gain counts for only this share.
const NEW_SPLIT: f32 = 0.8;

/// The first and second derivatives of a row's loss, or their sums.
type Slopes = [f32; 2];

fn add(a: Slopes, b: Slopes) -> Slopes {
    [a[0] + b[0], a[1] + b[1]]
}

fn less(a: Slopes, b: Slopes) -> Slopes {
    [a[0] - b[0], (a[1] - b[1]).max(0.0)]
}

/// Twice what a Newton step takes off the loss.
fn worth([first, second]: Slopes) -> f32 {
    first * first / (second + PENALTY)
}

/// A feature's values as the bins between some thresholds.
struct Binned {
    thresholds: Vec<f32>,
    /// Whether any tree splits at each.
    is_used: Vec<bool>,
    bins: Vec<u8>,
    /// The commonest bin's sums follow from the others', so a histogram reads only these training rows.
    commonest: usize,
    others: Vec<u32>,
}

#[derive(Clone, Copy)]
pub(super) struct Split {
    pub feature: usize,
    pub threshold: f32,
    pub gain: f32,
}

impl Binned {
    /// The first `train` values set the thresholds. Half part the rows evenly, and half the different values, which
    /// finds those of a long tail.
    fn new(values: &[f32], train: usize) -> Self {
        let sorted =
            values[..train].iter().copied().sorted_unstable_by(f32::total_cmp).collect_vec();
        let different = sorted.iter().copied().dedup().collect_vec();
        let spread =
            |all: &[f32]| (1..BINS / 2).map(|at| all[at * all.len() / (BINS / 2)]).collect_vec();
        let lower = if different.len() <= BINS {
            different.clone()
        } else {
            [spread(&sorted), spread(&different)].concat()
        };
        let threshold = |value: f32| {
            let next = *different.get(different.partition_point(|&other| other <= value))?;
            Some(value.midpoint(next)).filter(|&middle| middle < next).or(Some(value))
        };
        let thresholds = lower
            .into_iter()
            .filter_map(threshold)
            .sorted_unstable_by(f32::total_cmp)
            .dedup()
            .collect_vec();
        let bins = values
            .iter()
            .map(|x| thresholds.partition_point(|threshold| threshold < x) as u8)
            .collect_vec();
        let mut counts = [0; BINS];
        bins[..train].iter().for_each(|&bin| counts[usize::from(bin)] += 1);
        let commonest = counts.iter().position_max().unwrap_or(0);
        let others = (0..)
            .zip(&bins[..train])
            .filter(|&(_, &bin)| usize::from(bin) != commonest)
            .map(|(row, _)| row)
            .collect();
        Self { is_used: vec![false; thresholds.len()], thresholds, bins, commonest, others }
    }

    /// For each leaf, whose sums are given: the best split's gain as it counts, its threshold's place, and its true gain.
    fn best_splits(
        &self,
        leaves: &[u8],
        slopes: &[Slopes],
        totals: &[Slopes],
    ) -> Vec<(f32, usize, f32)> {
        let width = self.thresholds.len() + 1;
        let mut sums = vec![[0.0; 2]; totals.len() * width];
        for row in self.others.iter().map(|&row| row as usize) {
            let sum = &mut sums[usize::from(leaves[row]) * width + usize::from(self.bins[row])];
            *sum = add(*sum, slopes[row]);
        }
        let best = |(bins, &all): (&mut [Slopes], &Slopes)| {
            bins[self.commonest] = bins.iter().copied().fold(all, less);
            let (mut below, mut best) = ([0.0; 2], (0.0, 0, 0.0));
            for (at, (&bin, &is_used)) in bins.iter().zip(&self.is_used).enumerate() {
                below = add(below, bin);
                let gain = worth(below) + worth(less(all, below)) - worth(all);
                let counted = if is_used { gain } else { gain * NEW_SPLIT };
                best = if counted > best.0 { (counted, at, gain) } else { best };
            }
            best
        };
        sums.chunks_mut(width).zip(totals).map(best).collect()
    }
}

/// Node `n` leads to `2n + 1` and, above its threshold, to `2n + 2`.
struct Tree {
    splits: Vec<Split>,
    leaves: [f32; LEAVES],
}

/// For each class, trees that tell it from the rest.
pub(super) struct Forest {
    classes: usize,
    /// Each class that has trees, with its first logit and those trees.
    boosted: Vec<(usize, f32, Vec<Tree>)>,
}

impl Forest {
    /// It stops by the `validation` rows or else, given a forest `like` it, has as many trees as that.
    pub fn new(
        host: &Host<'_>,
        table: &Labelled,
        [train, validation]: [&[usize]; 2],
        quick: bool,
        like: Option<&Self>,
    ) -> Self {
        let width = table.columns.len();
        let most = (MOST_VALUES / width).clamp(FEWEST_ROWS, MOST_ROWS);
        let train = &train[..train.len().min(most)];
        let rows = [train, &validation[..validation.len().min(most / 3)]].concat();
        let column = |feature: usize| {
            Binned::new(&rows.iter().map(|&at| table.row(at)[feature]).collect_vec(), train.len())
        };
        let mut features = host.map(0..width, 100 * rows.len(), column);
        let read: usize = features
            .iter()
            .map(|feature| feature.others.len() + 16 * feature.thresholds.len())
            .sum();
        let trees =
            (WORK / (read + 8 * rows.len())).clamp(TREES[0], TREES[1]) / if quick { 8 } else { 1 };
        let counts = train.iter().map(|&at| usize::from(table.answers[at])).counts();
        let commonest = counts
            .iter()
            .sorted_by_key(|&(class, count)| (Reverse(count), class))
            .map(|(&class, _)| class);
        // Two classes are one problem.
        let classes =
            commonest.take(if table.classes.len() == 2 { 1 } else { trees }).collect_vec();
        let planned = match like {
            Some(forest) => {
                forest.boosted.iter().map(|(class, _, trees)| (*class, trees.len())).collect_vec()
            }
            None => classes.iter().map(|&class| (class, trees / classes.len())).collect(),
        };
        let boost = |(class, count): (usize, usize)| {
            let wanted =
                rows.iter().map(|&at| usize::from(table.answers[at]) == class).collect_vec();
            let within = counts.get(&class).copied().unwrap_or(0);
            let first = ((within as f32 + 0.5) / ((train.len() - within) as f32 + 0.5)).ln();
            (class, first, boost(host, &mut features, wanted.split_at(train.len()), first, count))
        };
        Self { classes: table.classes.len(), boosted: planned.into_iter().map(boost).collect() }
    }

    /// Its splits, from the greatest total gain down.
    pub fn splits(&self) -> Vec<Split> {
        let all = self
            .boosted
            .iter()
            .flat_map(|boosted| &boosted.2)
            .flat_map(|tree| &tree.splits)
            .filter(|split| split.gain > 0.0);
        let all = all
            .copied()
            .sorted_by_key(|split| (split.feature, split.threshold.to_bits()))
            .collect_vec();
        let same = all.chunk_by(|a, b| (a.feature, a.threshold) == (b.feature, b.threshold));
        let summed =
            same.map(|same| Split { gain: same.iter().map(|split| split.gain).sum(), ..same[0] });
        summed.sorted_by(|a, b| b.gain.total_cmp(&a.gain)).collect()
    }

    /// Whether it has an answer for every class.
    pub fn can_teach(&self) -> bool {
        self.classes == 2
            || self.boosted.iter().all(|boosted| !boosted.2.is_empty())
                && 2 * self.boosted.len() > self.classes
    }

    /// `[row][class]`, for rows of features that lie one after another.
    pub fn probabilities(&self, rows: &[f32], width: usize) -> Vec<f32> {
        let mut all = vec![0.0; rows.len() / width * self.classes];
        for (class, first, trees) in &self.boosted {
            let mut logits = vec![*first; rows.len() / width];
            for Tree { splits, leaves } in trees {
                for (logit, row) in logits.iter_mut().zip(rows.chunks(width)) {
                    let step = |node: usize, _| {
                        2 * node
                            + 1
                            + usize::from(row[splits[node].feature] > splits[node].threshold)
                    };
                    *logit += leaves[(0..DEPTH).fold(0, step) - splits.len()];
                }
            }
            for (row, logit) in all.chunks_mut(self.classes).zip(logits) {
                row[*class] = (sigmoid(logit.into()) as f32).max(1e-30);
                if let [a, b] = row {
                    *if *class == 0 { b } else { a } = sigmoid((-logit).into()) as f32;
                }
            }
        }
        for row in all.chunks_mut(self.classes) {
            let sum: f32 = row.iter().sum();
            row.iter_mut().for_each(|p| *p = if *p > 1e-12 * sum { *p / sum } else { 0.0 });
        }
        all
    }
}

/// Up to so many trees for one class, given which training and validation rows have it.
fn boost(
    host: &Host<'_>,
    features: &mut [Binned],
    (train, validation): (&[bool], &[bool]),
    first: f32,
    count: usize,
) -> Vec<Tree> {
    let mut logits = vec![first; train.len() + validation.len()];
    let (mut trees, mut best) = (Vec::new(), (f64::INFINITY, 0));
    while trees.len() < count.min(best.1 + PATIENCE) {
        let slopes = logits.iter().zip(train).map(|(&logit, &is_wanted)| {
            let p = 1.0 / (1.0 + (-logit.clamp(-30.0, 30.0)).exp());
            [p - f32::from(is_wanted), p * (1.0 - p)]
        });
        let (tree, leaves) = grow(host, features, &slopes.collect_vec(), logits.len());
        logits
            .iter_mut()
            .zip(leaves)
            .for_each(|(logit, leaf)| *logit += tree.leaves[usize::from(leaf)]);
        trees.push(tree);
        let losses = logits[train.len()..].iter().zip(validation);
        let loss: f64 = losses
            .map(|(&z, &is_wanted)| softplus(f64::from(if is_wanted { -z } else { z })))
            .sum();
        best = if loss <= best.0 { (loss, trees.len()) } else { best };
    }
    trees.truncate(best.1);
    trees
}

/// Grows a tree level by level on the rows that have slopes, and gives the leaf of each of all `rows`.
fn grow(
    host: &Host<'_>,
    features: &mut [Binned],
    slopes: &[Slopes],
    rows: usize,
) -> (Tree, Vec<u8>) {
    let (mut splits, mut leaves) = (Vec::new(), vec![0_u8; rows]);
    let totals = |leaves: &[u8]| {
        let mut sums = [[0.0; 2]; LEAVES];
        izip!(leaves, slopes).for_each(|(&leaf, &slope)| {
            sums[usize::from(leaf)] = add(sums[usize::from(leaf)], slope)
        });
        sums
    };
    for count in (0..DEPTH).map(|level| 1 << level) {
        let totals = &totals(&leaves)[..count];
        let found = host.map(&*features, 4 * slopes.len(), |feature| {
            feature.best_splits(&leaves, slopes, totals)
        });
        let best = |leaf: usize| {
            let feature =
                found.iter().position_min_by(|a, b| b[leaf].0.total_cmp(&a[leaf].0)).unwrap_or(0);
            let (counted, at, gain) = found[feature][leaf];
            let Binned { thresholds, is_used, .. } = &mut features[feature];
            let threshold =
                thresholds.get(at).filter(|_| counted > 0.0).inspect(|_| is_used[at] = true);
            splits.push(Split {
                feature,
                threshold: threshold.copied().unwrap_or(f32::INFINITY),
                gain,
            });
            (feature, threshold.map_or(u8::MAX, |_| at as u8))
        };
        let bins = (0..count).map(best).collect_vec();
        for (row, leaf) in leaves.iter_mut().enumerate() {
            let (feature, last_below) = bins[usize::from(*leaf)];
            *leaf = 2 * *leaf + u8::from(features[feature].bins[row] > last_below);
        }
    }
    let steps = totals(&leaves).map(|[first, second]| {
        -RATE * (first / (second + PENALTY)).clamp(-LARGEST_LEAF, LARGEST_LEAF)
    });
    (Tree { splits, leaves: steps }, leaves)
}
