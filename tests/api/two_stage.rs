//! The two-stage learner.

use bracket_engine::two_stage::{Learner, Outcome};
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};

#[test]
fn each_stage_reads_its_own_sample_and_half_of_lambda_is_too_much() {
    let learner = Learner::new(0.5, 0.5, 0.5).unwrap();
    let [first, second] = [false, true].map(|answer| Vec::from_iter((0..200).map(|x| (x, answer))));
    let learn = |models: &[u32]| learner.learn(models, |end, x| x < end, &first, &second);
    assert!(matches!(
        learn(&[10, 50, 49, 49]),
        Ok(Outcome::Chosen { index: 2, leakage: 0.245, misses: 0.755, .. })
    ));
    assert!(matches!(learn(&[80, 50]), Ok(Outcome::NoneKept { least_leakage: 0.25, .. })));
}

#[test]
fn too_few_inputs_are_refused_with_the_sizes_that_would_do() {
    let learner = Learner::new(0.04, 0.05, 0.05).unwrap();
    // ln(4 · 100 / 0.05) = 8.98720, times 600 and 800.
    assert_eq!(learner.sample_sizes(100).unwrap(), [5393, 7190]);
    let learn = |sizes: [usize; 2]| {
        let [first, second] = sizes.map(|size| vec![((), true); size]);
        learner.learn(&[(); 100], |(), ()| true, &first, &second)
    };
    assert!(learn([5393, 7190]).is_ok());
    for sizes in [[5392, 7190], [5393, 7189], [0, 0]] {
        assert!(learn(sizes).unwrap_err().to_string().contains("need 5393 and 7190"));
    }
}

#[test]
fn bad_parameters_are_refused_by_name() {
    for bad in [0.0, 1.0, -0.1, f64::NAN, f64::INFINITY] {
        for (name, learner) in [
            ("lambda", Learner::new(bad, 0.1, 0.1)),
            ("epsilon", Learner::new(0.1, bad, 0.1)),
            ("delta", Learner::new(0.1, 0.1, bad)),
        ] {
            assert!(learner.unwrap_err().to_string().starts_with(name));
        }
    }
    assert!(Learner::new(0.1, 0.1, 0.1).unwrap().sample_sizes(0).is_err());
    let endless = Learner::new(0.1, 1e-200, 0.1).unwrap().sample_sizes(1);
    assert!(endless.unwrap_err().to_string().contains("Raise epsilon"));
}

#[test]
fn it_picks_the_threshold_just_above_the_clouds() {
    // The cloud says true above 0.5. Each model fires above its own threshold.
    let models = [0.2, 0.4, 0.55, 0.8];
    let mut random = ChaCha8Rng::seed_from_u64(0);
    let mut draw = |count| -> Vec<(f64, bool)> {
        (0..count).map(|_| random.random()).map(|x| (x, x > 0.5)).collect()
    };

    let learner = Learner::new(0.04, 0.05, 0.01).unwrap();
    let [first, second] = learner.sample_sizes(models.len()).unwrap().map(&mut draw);
    match learner.learn(&models, |threshold, x| x > threshold, &first, &second).unwrap() {
        Outcome::Chosen { index, .. } => assert_eq!(models[index], 0.55),
        Outcome::NoneKept { .. } => panic!("every model leaks too much"),
    }
}
