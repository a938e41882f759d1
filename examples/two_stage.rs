//! Brackets a cloud with the two-stage learner: `cargo run --example two_stage`.
//!
//! The cloud says whether a point lies in an ellipse. A local model can only compare the point's
//! distance from the centre with one radius.

use bracket_engine::Error;
use bracket_engine::two_stage::{Learner, Outcome};
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};

const LAMBDA: f64 = 0.02;

type Point = [f64; 2];

fn cloud([x, y]: Point) -> bool {
    (x / 0.8).powi(2) + (y / 0.6).powi(2) < 1.0
}

/// The local model's answer.
fn within(radius: f64, [x, y]: Point) -> bool {
    x * x + y * y < radius * radius
}

fn draw(random: &mut ChaCha8Rng, count: usize) -> Vec<Point> {
    (0..count).map(|_| [(); 2].map(|()| random.random_range(-1.0..1.0))).collect()
}

/// The radius to trust where it gives `answer`: true from below, and false from above.
fn learn_side(answer: bool, random: &mut ChaCha8Rng) -> Result<f64, Error> {
    let radii = Vec::from_iter((0..=150).map(|step| f64::from(step) / 100.0));
    let learner = Learner::new(LAMBDA, 0.02, 0.025)?;
    let [first, second] = learner.sample_sizes(radii.len())?.map(|size| {
        Vec::from_iter(draw(random, size).into_iter().map(|point| (point, cloud(point) == answer)))
    });
    let fires = |&radius: &f64, &point: &Point| within(radius, point) == answer;
    match learner.learn(&radii, fires, &first, &second)? {
        Outcome::Chosen { index, leakage, misses, .. } => {
            println!(
                "{answer}: radius {:.2} leaks {leakage:.4} of {} inputs and misses {misses:.4} of {}",
                radii[index],
                first.len(),
                second.len()
            );
            Ok(radii[index])
        }
        Outcome::NoneKept { least_leakage, .. } => {
            Err(Error::Failed(format!("every radius leaks {least_leakage:.4} or more")))
        }
    }
}

fn main() -> Result<(), Error> {
    let mut random = ChaCha8Rng::seed_from_u64(0);
    let (inner, outer) = (learn_side(true, &mut random)?, learn_side(false, &mut random)?);

    let fresh = draw(&mut random, 100_000);
    let share = |counts: &dyn Fn(Point) -> bool| {
        fresh.iter().filter(|&&point| counts(point)).count() as f64 / fresh.len() as f64
    };
    let defers = |point| within(inner, point) != within(outer, point);
    let usage = share(&defers);
    let agreement = share(&|point| defers(point) || within(inner, point) == cloud(point));
    println!("on fresh inputs: usage {usage:.3}, agreement {agreement:.4}");

    // Each side leaks at most 3λ/4. The ring from 0.6 to 0.8 leaks nothing, and defers 22%.
    assert!(agreement >= 1.0 - 2.0 * 0.75 * LAMBDA && usage < 0.22);
    Ok(())
}
