//! A cloud that is 1 on a convex polygon, between an inner and an outer polygon of fewer sides.
//!
//! Coordinates are integers, so every test of a side is exact. With rounding, a point near a
//! corner could pass a chord of the inner polygon and yet fail a side of the cloud.

use itertools::Itertools;

use super::{Bracket, Classifier, all_but, require, require_sample};
use crate::error::Result;

pub type Point = [i32; 2];

/// A directed line. It admits the points on it and on its left.
#[derive(Clone, Copy)]
struct Side {
    from: [i64; 2],
    along: [i64; 2],
}

fn cross(a: [i64; 2], b: [i64; 2]) -> i128 {
    i128::from(a[0]) * i128::from(b[1]) - i128::from(a[1]) * i128::from(b[0])
}

impl Side {
    fn new(from: Point, to: Point) -> Self {
        let [from, to] = [from, to].map(|point| point.map(i64::from));
        Self { from, along: [to[0] - from[0], to[1] - from[1]] }
    }

    /// Returns a multiple of the point's distance from the line, which is positive on the left.
    fn height(&self, point: [i64; 2]) -> i128 {
        cross(self.along, [point[0] - self.from[0], point[1] - self.from[1]])
    }

    fn admits(&self, point: &Point) -> bool {
        self.height(point.map(i64::from)) >= 0
    }

    /// Tells whether the turn to `later` is under a half turn, so that the two meet ahead.
    fn meets(&self, later: &Self) -> bool {
        cross(self.along, later.along) > 0
    }
}

/// A polygon is closed and strictly convex. Its sides run anticlockwise.
pub struct Polygon {
    sides: Vec<Side>,
}

impl Polygon {
    /// Takes the corners in anticlockwise order.
    pub fn new(corners: &[Point]) -> Result<Self> {
        let polygon = Self::through(corners);
        let count = corners.len();
        // Left turns alone would let a star through.
        let supports = |(index, side): (usize, &Side)| {
            (2..count).all(|step| side.height(corners[(index + step) % count].map(i64::from)) > 0)
        };
        require(
            count >= 3 && polygon.sides.iter().enumerate().all(supports),
            "a polygon needs three or more corners, convex, anticlockwise and no three in line",
        )?;
        Ok(polygon)
    }

    fn through(corners: &[Point]) -> Self {
        let ends = corners.iter().circular_tuple_windows();
        Self { sides: ends.map(|(&from, &to)| Side::new(from, to)).collect() }
    }

    /// Returns the corners, for drawing. An outer polygon's corners are not integers.
    pub fn corners(&self) -> Vec<[f64; 2]> {
        let corner = |(side, next): (&Side, &Side)| {
            let reach = next.height(side.from) as f64 / cross(side.along, next.along) as f64;
            [0, 1].map(|axis| side.from[axis] as f64 + reach * side.along[axis] as f64)
        };
        self.sides.iter().circular_tuple_windows().map(corner).collect()
    }

    /// Builds two polygons of at most d sides, for a usage of at most 1 − 1/⌈D/(d − 2)⌉. From d = D
    /// up both are the cloud. No triangle is made by dropping a parallelogram's side, so d ≥ 4.
    pub fn bracket(&self, sample: &[Point], d: usize) -> Result<Bracket<Self>> {
        require_sample(sample)?;
        require(d >= 4, format_args!("d is {d}, but a polygon's bracket needs at least 4 sides"))?;
        let (inside, outside): (Vec<Point>, Vec<Point>) =
            sample.iter().partition(|point| self.answer(point));
        let bound = all_but(1, self.sides.len().div_ceil(d - 2));
        let d = d.min(self.sides.len());
        Ok(Bracket { lower: self.inner(&inside, d), upper: self.outer(&outside, d), bound })
    }

    /// Returns the heaviest piece of the fan from the first corner. The last piece may have fewer
    /// sides.
    fn inner(&self, inside: &[Point], d: usize) -> Self {
        let corners = Vec::from_iter(self.sides.iter().map(|side| side.from.map(|at| at as i32)));
        let piece = |first: usize| {
            let arc = &corners[first..corners.len().min(first + d - 1)];
            Self::through(&[&corners[..1], arc].concat())
        };
        (1..corners.len() - 1)
            .step_by(d - 2)
            .map(piece)
            .max_by_key(|piece| inside.iter().filter(|point| piece.answer(point)).count())
            .expect("three corners make a piece")
    }

    /// Drops sides until d remain. What is left is some of the cloud's sides, so it cannot leak.
    fn outer(&self, outside: &[Point], d: usize) -> Self {
        let mut sides = self.sides.clone();
        while sides.len() > d {
            let count = sides.len();
            // Dropping a side lets in the points that it alone keeps out.
            let mut added = vec![0_usize; count];
            for point in outside {
                if let Ok(only) = sides.iter().positions(|side| !side.admits(point)).exactly_one() {
                    added[only] += 1;
                }
            }
            let lightest = (0..count)
                .filter(|index| {
                    sides[(index + count - 1) % count].meets(&sides[(index + 1) % count])
                })
                .min_by_key(|&index| added[index])
                .expect("of five or more sides, at most two have neighbours that do not meet");
            sides.remove(lightest);
        }
        Self { sides }
    }
}

impl Classifier<Point> for Polygon {
    fn answer(&self, input: &Point) -> bool {
        self.sides.iter().all(|side| side.admits(input))
    }
}

#[cfg(test)]
mod tests {
    use std::f64::consts::TAU;

    use rand::RngExt;
    use rand::rngs::ChaCha8Rng;

    use super::super::tests::{cases, hold, samples};
    use super::*;

    const SQUARE: [Point; 4] = [[0, 0], [4, 0], [4, 4], [0, 4]];
    /// The floor's neighbours are parallel.
    const HOUSE: [Point; 5] = [[0, 0], [4, 0], [4, 4], [2, 6], [0, 4]];

    /// Returns the corners and their neighbours, the middles of sides and chords, and the far ends.
    fn awkward(corners: &[Point]) -> Vec<Point> {
        let mut points = vec![[i32::MIN; 2], [i32::MAX; 2], [i32::MIN, i32::MAX]];
        for &[x, y] in corners {
            let near = |step: i32| [x.saturating_add(step % 3 - 1), y.saturating_add(step / 3 - 1)];
            points.extend((0..9).map(near));
            points.extend(corners.iter().map(|&[u, v]| [x.midpoint(u), y.midpoint(v)]));
        }
        points
    }

    fn hold_at_every_d(corners: &[Point], reach: f64, random: &mut ChaCha8Rng) {
        let cloud = Polygon::new(corners).unwrap();
        let awkward = awkward(corners);
        let skew = random.random_range(1..=3);
        let edgy = random.random::<f64>();
        let [sample, mut others] = samples(random, |random| {
            if random.random_bool(edgy) {
                return awkward[random.random_range(0..awkward.len())];
            }
            [(); 2].map(|()| (reach * (2.0 * random.random::<f64>().powi(skew) - 1.0)) as i32)
        });
        others.extend(awkward);
        // Each half of the proof must stand alone, so the inside and the outside are tried too.
        let (inside, outside) = sample.iter().partition(|point| cloud.answer(point));
        for sample in [sample, inside, outside].iter().filter(|sample| !sample.is_empty()) {
            for d in 4..=corners.len() + 1 {
                let bracket = cloud.bracket(sample, d).unwrap();
                let pieces = (corners.len() - 2).div_ceil(d - 2);
                assert!(hold(&bracket, &cloud, sample, &others) <= all_but(1, pieces));
                for Polygon { sides } in [&bracket.lower, &bracket.upper] {
                    let mut pairs = sides.iter().circular_tuple_windows();
                    assert!((3..=d).contains(&sides.len()) && pairs.all(|(a, b)| a.meets(b)));
                }
            }
        }
    }

    /// Returns some of a small lattice's directions, in order, each followed by the same steps
    /// back. Sides come in parallel pairs, and many inputs lie on them.
    fn symmetric(random: &mut ChaCha8Rng) -> Vec<Point> {
        let all = [[1, 0], [2, 1], [1, 1], [1, 2], [0, 1], [-1, 2], [-1, 1], [-2, 1]];
        let steps = Vec::from_iter(all.iter().filter(|[x, y]| x * y == 0 || random.random()));
        let mut at = [0, -4];
        let mut walk = |sign: i32, [x, y]: Point| {
            at = [at[0] + sign * x, at[1] + sign * y];
            at
        };
        let signed =
            [1, -1].into_iter().flat_map(|sign| steps.iter().map(move |step| (sign, step)));
        signed.map(|(sign, step)| walk(sign, **step)).collect()
    }

    #[test]
    fn no_random_polygon_leaks_or_passes_its_bound() {
        for mut random in cases(150) {
            // A short arc leaves one long side, whose neighbours diverge.
            let count = random.random_range(3..=14);
            let arc = TAU * random.random_range(0.1..1.0);
            let radii = [2e9, random.random_range(2e7..2e9)];
            let corners = Vec::from_iter((0..count).map(|index| {
                let angle = arc * (index as f64 + random.random_range(0.0..0.8)) / count as f64;
                [(radii[0] * angle.cos()) as i32, (radii[1] * angle.sin()) as i32]
            }));
            hold_at_every_d(&corners, 2.1e9, &mut random);
        }
    }

    #[test]
    fn parallel_sides_and_regular_polygons_hold_too() {
        let (low, high) = (i32::MIN, i32::MAX);
        for (case, mut random) in cases(60).enumerate() {
            let count = 3 + case % 10;
            let regular = Vec::from_iter((0..count).map(|index| {
                let (sin, cos) = (TAU * index as f64 / count as f64).sin_cos();
                [cos, sin].map(|at| (1e3 * at).round() as i32)
            }));
            hold_at_every_d(&regular, 1.5e3, &mut random);
            hold_at_every_d(&symmetric(&mut random), 10.0, &mut random);
            hold_at_every_d(&SQUARE, 8.0, &mut random);
            hold_at_every_d(&HOUSE, 8.0, &mut random);
            let widest = [[low, low], [high, low], [high, 0], [0, high], [low, high]];
            hold_at_every_d(&widest, 2.1e9, &mut random);
        }
    }

    #[test]
    fn the_lightest_side_whose_neighbours_meet_is_dropped() {
        let cloud = Polygon::new(&HOUSE).unwrap();
        // Nothing is under the floor, but it must stay. The left wall keeps out the fewest.
        let outside = [[[5, 1], [4, 5], [0, 5]].repeat(2), vec![[-1, 1]]].concat();
        let bracket = cloud.bracket(&[outside, vec![[1, 4]]].concat(), 4).unwrap();
        assert_eq!(bracket.upper.corners(), [[4.0, 0.0], [4.0, 4.0], [2.0, 6.0], [-4.0, 0.0]]);
        assert_eq!(bracket.lower.corners(), [[2.0, 6.0], [0.0, 4.0], [0.0, 0.0]]);
        let decisions = [[0, 4], [3, 1], [-1, 1], [2, -1]].map(|point| bracket.decide(&point));
        assert_eq!(decisions, [Some(true), None, None, Some(false)]);
        assert_eq!(bracket.bound, 2.0 / 3.0);
    }

    #[test]
    fn what_is_not_a_convex_polygon_is_refused() {
        let order = |order: &[usize]| Vec::from_iter(order.iter().map(|&index| HOUSE[index]));
        for bad in [&[][..], &[0, 1], &[2, 1, 0], &[0, 2, 4, 1, 3], &[0, 1, 1, 2]] {
            assert!(Polygon::new(&order(bad)).is_err(), "{bad:?}");
        }
        assert!(Polygon::new(&[[0, 0], [1, 0], [2, 0], [1, 1]]).is_err());
        let cloud = Polygon::new(&SQUARE).unwrap();
        assert!(cloud.bracket(&[[0, 0]], 3).is_err() && cloud.bracket(&[], 4).is_err());
        assert_eq!(cloud.bracket(&[[0, 0]], usize::MAX).unwrap().bound, 0.0);
    }
}
