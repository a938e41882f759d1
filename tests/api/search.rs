//! The search keeps its budget and its certificate.

use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};

use bracket_engine::{Engine, FitOptions, LocalModel, Policy, Table, Weights};

/// Points of a square, in three classes whose borders are curved and blurred. Each seed has its own.
struct World([f32; 4]);

impl World {
    fn new(random: &mut ChaCha8Rng) -> Self {
        Self([(); 4].map(|()| random.random_range(4.0..12.0)))
    }

    /// The chance of each class.
    fn chances(&self, [x, y]: [f32; 2]) -> [f32; 3] {
        let [a, b, c, d] = self.0;
        let odds = [0.0, a * x + b * (y * y - 0.3), c * y - d * x.abs()].map(f32::exp);
        odds.map(|weight| weight / odds.iter().sum::<f32>())
    }

    fn table(&self, rows: usize, random: &mut ChaCha8Rng) -> Table {
        let values = Vec::from_iter((0..2 * rows).map(|_| random.random_range(-1.0..1.0)));
        let answer = |&point: &[f32; 2]| {
            let [first, second, _] = self.chances(point);
            let draw = random.random::<f32>();
            ["0", "1", "2"][usize::from(draw > first) + usize::from(draw > first + second)]
        };
        let answers = Vec::from_iter(values.as_chunks().0.iter().map(answer));
        Table::new(&["x", "y"], values, &answers).unwrap()
    }

    /// A policy's true usage and disagreement, by the midpoint rule.
    fn truth(&self, policy: &Policy) -> [f32; 2] {
        const SIDE: u16 = 96;
        let places = || (0..SIDE).map(|at| (2.0 * f32::from(at) + 1.0) / f32::from(SIDE) - 1.0);
        let [mut deferred, mut wrong] = [0.0; 2];
        for (x, y) in itertools::iproduct!(places(), places()) {
            match policy.decide(&[x, y]).unwrap().answer {
                Some(class) => wrong += 1.0 - self.chances([x, y])[class],
                None => deferred += 1.0,
            }
        }
        [deferred, wrong].map(|sum| sum / f32::from(SIDE * SIDE))
    }
}

fn short_search(seed: u64) -> FitOptions {
    with!(
        FitOptions::default(),
        target = 0.95,
        seed = seed,
        model = LocalModel::Search,
        quick = true,
        epochs = Some(8)
    )
}

#[test]
fn over_200_tables_a_searched_and_quantised_policy_misses_its_target_as_seldom_as_delta_allows() {
    const TABLES: u8 = 200;
    let engine = Engine::open("cpu").unwrap();
    let (mut misses, mut usage, mut disagreement) = (0, 0.0, 0.0);
    for seed in 0..TABLES.into() {
        let random = &mut ChaCha8Rng::seed_from_u64(seed);
        let world = World::new(random);
        let options =
            with!(short_search(seed), max_parameters = Some(60), weights = Some(Weights::Int8));
        let policy = engine.fit(&world.table(1_500, random), &options).unwrap().policy;
        assert!(policy.certificate().is_some());
        let [deferred, wrong] = world.truth(&policy);
        misses += u8::from(wrong.is_nan() || wrong > 0.05);
        usage += deferred / f32::from(TABLES);
        disagreement += wrong / f32::from(TABLES);
    }
    println!("{misses} of {TABLES} miss; mean usage {usage:.3}, disagreement {disagreement:.4}");
    // At a chance of 0.05, more than 17 would come up once in 80 times.
    assert!(misses <= 17, "{misses}");
    assert!(usage < 0.5 && disagreement > 0.02, "it does not keep its promise by deferring");
}

#[test]
fn every_budget_is_kept_or_refused_with_the_least_that_would_do() {
    let engine = Engine::open("cpu").unwrap();
    let random = &mut ChaCha8Rng::seed_from_u64(0);
    let table = World::new(random).table(600, random);
    for model in [LocalModel::Search, LocalModel::Linear, LocalModel::Mlp] {
        for in_bytes in [false, true] {
            let fit = |most: usize| {
                let (max_parameters, max_bytes) =
                    ((!in_bytes).then_some(most), in_bytes.then_some(most));
                let options = with!(
                    short_search(0),
                    model = model,
                    max_parameters = max_parameters,
                    max_bytes = max_bytes,
                    target = 0.7
                );
                let size = engine.fit(&table, &options)?.policy.footprint();
                bracket_engine::Result::Ok(if in_bytes { size.bytes } else { size.parameters })
            };
            let refusal = fit(0).unwrap_err().to_string();
            let least: usize =
                refusal.trim_end_matches('.').rsplit(' ').next().unwrap().parse().unwrap();
            assert!(fit(least - 1).is_err() && !refusal.contains("--"), "{refusal}");
            // The search keeps room for the softmax's constants, which its winner may not need.
            let spare = if in_bytes && model == LocalModel::Search { 48 } else { 0 };
            for most in [least, least + 7, 3 * least, 11 * least] {
                assert!(
                    (least - spare..=most).contains(&fit(most).unwrap()),
                    "{model:?} within {most}"
                );
            }
        }
    }
}
