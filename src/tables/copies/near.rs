//! Rows that are nearly equal.
//!
//! Under any smooth density, a ball of twice the radius holds at least twice the rows. So where a
//! row has neighbours within some radius, and hardly any more within twice that, those are its copies.

use itertools::Itertools;
use rand::rngs::ChaCha8Rng;
use rand::seq::index;
use rand::{RngExt, SeedableRng};

use super::scale::Scale;
use super::{Links, Matrix};

/// Distances are taken in so many of the columns that tie least, and with less than this chance.
const COLUMNS: std::ops::RangeInclusive<usize> = 3..=16;
pub const MOST_TIES: f64 = 0.05;
/// So many rows are each compared with all of a pool.
const PROBES: usize = 256;
const POOL: usize = 16_384;
/// In standard deviations: values that lie further apart than this simply differ.
const APART: f32 = 0.25;
const NEIGHBOURS: usize = 128;
/// Copies are then sought within the leaves of so many random k-d trees.
const TREES: usize = 8;
const LEAF: usize = 48;

pub struct Search<'a> {
    matrix: Matrix<'a>,
    scales: &'a [Scale],
    fine: Vec<Scale>,
    pool: Vec<usize>,
    /// `[fine column][place in the pool]`
    values: Vec<Vec<f32>>,
    probes: Vec<usize>,
}

impl<'a> Search<'a> {
    pub fn new(matrix: Matrix<'a>, scales: &'a [Scale]) -> Option<Self> {
        let fine = scales.iter().copied().filter(|scale| scale.ties < MOST_TIES);
        let fine = fine.sorted_by(|a, b| a.ties.total_cmp(&b.ties)).take(*COLUMNS.end());
        let fine = Some(fine.collect_vec()).filter(|fine| COLUMNS.contains(&fine.len()))?;
        // A random sample would lose a row's copies, which a box in the middle of the table keeps.
        let mut pool = Vec::from_iter(0..matrix.rows());
        for scale in fine.iter().cycle() {
            if pool.len() <= POOL {
                break;
            }
            let mut keyed = pool.iter().map(|&row| (scale.of(matrix.row(row)), row)).collect_vec();
            let order = |a: &(f32, usize), b: &(f32, usize)| a.0.total_cmp(&b.0);
            let upper = keyed.select_nth_unstable_by(pool.len() / 4, order).2;
            let middle = upper.select_nth_unstable_by(pool.len() / 2, order).0;
            pool = middle.iter().map(|keyed| keyed.1).sorted_unstable().collect();
        }
        let column = |scale: &Scale| pool.iter().map(|&row| scale.of(matrix.row(row))).collect();
        let values = fine.iter().map(column).collect();
        let random = &mut ChaCha8Rng::seed_from_u64(0);
        let probes = index::sample(random, pool.len(), PROBES.min(pool.len())).into_vec();
        Some(Self { matrix, scales, fine, pool, values, probes })
    }

    /// A probe's nearest others by the sum of a term for each column, with those sums, in no order.
    fn nearest(
        &self,
        probe: usize,
        columns: &[usize],
        count: usize,
        term: impl Fn(f32) -> f32,
    ) -> Vec<(f32, usize)> {
        let mut sums = vec![0.0; self.pool.len()];
        for values in columns.iter().map(|&at| &self.values[at]) {
            let probed = values[probe];
            sums.iter_mut().zip(values).for_each(|(sum, value)| *sum += term(value - probed));
        }
        sums[probe] = f32::INFINITY;
        let (mut kept, mut limit) = (Vec::new(), f32::INFINITY);
        let shorten = |kept: &mut Vec<(f32, usize)>| {
            let furthest = kept.select_nth_unstable_by(count - 1, |a, b| a.0.total_cmp(&b.0)).1.0;
            kept.truncate(count);
            furthest
        };
        for (place, &sum) in sums.iter().enumerate() {
            if sum < limit {
                kept.push((sum, place));
                if kept.len() == 3 * count {
                    limit = shorten(&mut kept);
                }
            }
        }
        if kept.len() > count {
            shorten(&mut kept);
        }
        kept
    }

    /// The columns in which the likest pairs of rows differ wholly. `None` if those are half of all.
    pub fn varying(&self) -> Option<Vec<usize>> {
        let all = Vec::from_iter(0..self.fine.len());
        let mut pairs = Vec::new();
        for &probe in &self.probes {
            let nearest = self.nearest(probe, &all, NEIGHBOURS, |gap| gap.abs().min(APART));
            let trimmed = |&(whole, other): &(f32, usize)| {
                // The third of the columns that differ most have no say, and in a tie may differ most.
                let gaps = self.values.iter().map(|values| (values[probe] - values[other]).abs());
                let gaps = gaps.sorted_by(f32::total_cmp).take(all.len() - all.len() / 3);
                (gaps.sum::<f32>(), whole, other)
            };
            let likest = nearest.iter().map(trimmed);
            let likest = likest.min_by(|a, b| a.0.total_cmp(&b.0).then(b.1.total_cmp(&a.1)));
            let rows = |other: usize| [self.pool[probe], self.pool[other]];
            pairs.extend(likest.map(|(gap, _, other)| (gap, rows(other))));
        }
        pairs.sort_by(|a, b| a.0.total_cmp(&b.0));
        pairs.truncate(PROBES / 8);
        let varies = |scale: &&Scale| {
            let differs = |&&(_, rows): &&(f32, [usize; 2])| {
                let [a, b] = rows.map(|row| scale.of(self.matrix.row(row)));
                (a - b).abs() > APART
            };
            4 * pairs.iter().filter(differs).count() > pairs.len()
        };
        let varying = self.scales.iter().filter(varies).map(|scale| scale.column).collect_vec();
        (2 * varying.len() < self.scales.len()).then_some(varying)
    }

    /// The square of the distance within which rows are copies, if there is such a gap.
    fn radius(&self, columns: &[usize]) -> Option<f32> {
        let distances = |&probe: &usize| {
            let nearest = self.nearest(probe, columns, NEIGHBOURS, |gap| gap * gap);
            nearest.into_iter().map(|pair| pair.0).sorted_by(f32::total_cmp).collect_vec()
        };
        let all = self.probes.iter().map(distances).collect_vec();
        let most = self.matrix.most_copies().min(NEIGHBOURS - 1);
        let merit = |radius: f32| {
            let [mut probes, mut crowded, mut inside, mut shell] = [0; 4];
            for sorted in &all {
                let [near, within_twice] =
                    [radius, 4.0 * radius].map(|limit| sorted.partition_point(|&gap| gap <= limit));
                crowded += usize::from(within_twice > most);
                if within_twice <= most {
                    probes += usize::from(near > 0);
                    inside += near;
                    shell += within_twice - near;
                }
            }
            // Where most rows lie in large clusters, the small ones are clusters too.
            inside
                .checked_sub(4 * shell)
                .filter(|_| probes >= (all.len() / 10).max(24).max(crowded / 2))
        };
        // Rounding makes a gap of its own, which is one step wide.
        let least = columns.iter().map(|&at| self.fine[at].step.powi(2)).sum::<f32>().max(1e-12);
        let radii = std::iter::successors(Some(least), |radius| Some(1.5 * radius));
        let radii = radii.take_while(|&radius| radius < columns.len() as f32 / 4.0);
        let best = radii.filter_map(|radius| Some((merit(radius)?, radius)));
        best.min_by_key(|best| std::cmp::Reverse(best.0)).map(|best| 1.5 * best.1)
    }

    /// Links the rows that are copies in all but the `varying` columns.
    pub fn links(&self, varying: &[usize]) -> Option<Links> {
        let columns = self.fine.iter().positions(|scale| !varying.contains(&scale.column));
        let columns = Some(columns.collect_vec()).filter(|all| COLUMNS.contains(&all.len()))?;
        let radius = self.radius(&columns)?;
        let rows = self.matrix.values.chunks(self.matrix.width);
        let values = rows.flat_map(|row| columns.iter().map(|&at| self.fine[at].of(row)));
        let points = Matrix { values: &values.collect_vec(), width: columns.len() };
        let mut links = Links::new(points.rows());
        let mut rows = Vec::from_iter(0..points.rows());
        let random = &mut ChaCha8Rng::seed_from_u64(0);
        for _ in 0..TREES {
            link_within(points, &mut rows, radius, &mut links, random);
        }
        Some(links)
    }
}

fn link_within(
    points: Matrix<'_>,
    rows: &mut [usize],
    radius: f32,
    links: &mut Links,
    random: &mut ChaCha8Rng,
) {
    if rows.len() <= LEAF {
        for (&a, &b) in rows.iter().tuple_combinations() {
            let gaps = points.row(a).iter().zip(points.row(b)).map(|(x, y)| (x - y) * (x - y));
            if gaps.sum::<f32>() <= radius {
                links.join(a, b);
            }
        }
        return;
    }
    let column = random.random_range(0..points.width);
    let cut = random.random_range(rows.len() / 3..2 * rows.len() / 3);
    let value = |row: usize| points.row(row)[column];
    rows.select_nth_unstable_by(cut, |&a, &b| value(a).total_cmp(&value(b)));
    let (lower, upper) = rows.split_at_mut(cut);
    link_within(points, lower, radius, links, random);
    link_within(points, upper, radius, links, random);
}
