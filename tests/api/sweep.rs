//! A sweep of a user's own loss.

use bracket_engine::sweep::{Dual, Model, Schedule, Score};
use bracket_engine::{Engine, FitOptions, Fitted, Table};
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};

use crate::says;

#[test]
fn a_sweep_becomes_a_policy_that_keeps_its_promise_on_fresh_rows() {
    let table = |seed: u64| {
        let mut random = ChaCha8Rng::seed_from_u64(seed);
        let values = Vec::from_iter((0..2 * 3_000).map(|_| random.random::<f32>()));
        let noisy = |row: &[f32]| {
            if row[0] + 0.3 * random.random::<f32>() > row[1] { "1" } else { "0" }
        };
        let answers = Vec::from_iter(values.chunks(2).map(noisy));
        Table::new(&["a", "b"], values, &answers).unwrap()
    };
    let engine = Engine::open("cpu").unwrap();
    let loss = |z: &[Dual], class, &knob: &u8| {
        if class == usize::from(knob) { -z[0] } else { z[0] }.softplus()
    };
    let schedule = with!(Schedule::default(), epochs = 12, rate = 0.1);
    let sweep =
        engine.sweep(&table(0), &Model::flat(2).linear(1), &[0, 1], loss, &schedule).unwrap();
    let certify = |scores: &[Score], table: &Table| {
        let models = Vec::from_iter(sweep.iter().zip(scores.iter().copied()));
        engine.certify(&models, table, &FitOptions::default())
    };
    let Fitted { policy, usage, .. } =
        certify(&[Score::Class(0), Score::Class(1)], &table(1)).unwrap();
    assert!(policy.certificate().is_some() && (0.05..0.4).contains(&usage), "{usage}");
    let is_wrong =
        |&(row, class): &(&[f32], usize)| policy.decide(row).unwrap().answer == Some(1 - class);
    assert!(table(2).rows().filter(is_wrong).count() <= 30);

    let other = Table::new(&["a", "c"], vec![0.0; 4], &["0", "1"]).unwrap();
    says(certify(&[], &table(1)), &["no model"]);
    says(certify(&[Score::Margin], &other), &["other columns"]);
    says(certify(&[Score::Margin, Score::Class(1)], &table(1)), &["or none is"]);
    says(certify(&[Score::Margin, Score::Gate], &table(1)), &["model 1 cannot be scored"]);
    says(certify(&[Score::Class(2)], &table(1)), &["2 classes"]);
}
