//! A sweep of a user's own loss.

use bracket_engine::sweep::{
    Answers, Array, Dual, Loss, Member, Model, Net, Outcome, Schedule, Score, Training,
};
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

/// Three classes, whose first weights and batches are the same for any loss.
fn last_loss(loss: impl Fn(&[Dual], usize, &f64) -> Dual) -> bracket_engine::Result<f64> {
    let values = Vec::from_iter((0..2 * 90_u16).map(|at| f32::from(at * 37 % 101)));
    let answers = Vec::from_iter(values.chunks(2).map(|row| (row[0] as usize / 34).to_string()));
    let table = Table::new(&["a", "b"], values, &answers)?;
    let (model, schedule) = (Model::flat(2).linear(3), with!(Schedule::default(), epochs = 3));
    Ok(Engine::open("cpu")?.sweep(&table, &model, &[2.0], loss, &schedule)?[0].loss())
}

#[test]
fn a_loss_may_branch_on_the_class_and_not_on_a_value() {
    let branching = last_loss(|z, class, &knob| match class {
        0 => z.iter().fold(Dual::from(0.0), |sum, z| sum + z.exp()).ln() - z[0],
        _ => knob * class as f64 * (1.0 - z[class]).max(0.0),
    });
    let selecting = last_loss(|z, class, &knob| {
        let (z, class) = (Dual::stack(z), Dual::from(class as f64));
        class.select(knob * class * (1.0 - z.at(class)).max(0.0), -z.log_softmax().at(0.0))
    });
    approx::assert_relative_eq!(branching.unwrap(), selecting.unwrap(), max_relative = 1e-5);
    let line = format!("sweep.rs:{}:", line!() + 1);
    let peeking = last_loss(|z, _, _| if z[0].value() > 0.0 { z[0] } else { z[1] });
    says(peeking, &[&line, "`select`"]);
    says(last_loss(|_, _, &knob| knob.into()), &["does not depend on the outputs"]);
    assert_eq!((Dual::from(-1.0).max(0.0) + 2.0).value(), 2.0);
}

#[test]
fn members_differ_in_shape_and_rate_and_their_weights_have_pytorchs_names() {
    let models = [Model::image(1, 1, 4).conv(2, 2).relu_pool().linear(2), Model::flat(4).linear(2)];
    let member = |(model, rate)| {
        with!(Member::new(Net::new(model, 0).unwrap(), &Loss::cross_entropy()), rate = rate)
    };
    let members = Vec::from_iter(models.iter().zip([0.0, 0.1]).map(member));
    let rows = Array::new(&[1.0, 0.0, 2.0, 0.5, -1.0, 0.0, 0.3, 0.1], 4).unwrap();
    let (engine, answers) = (Engine::open("cpu").unwrap(), Answers::Classes(&[0, 1]));
    let training = with!(Training::default(), validation = Some((rows, answers)));
    let outcomes = engine.train(rows, answers, &members, &training).unwrap();
    assert_eq!(outcomes[0].net.tensors(), members[0].net.tensors());
    // With one batch, an epoch's validation loss is the next one's training loss.
    let Outcome { losses, validation_losses, .. } = &outcomes[1];
    approx::assert_relative_eq!(losses[1..], validation_losses[..19], max_relative = 1e-5);
    assert!(losses[19] < 0.1 * losses[0]);
    let file = outcomes[0].net.to_safetensors().unwrap();
    let file = safetensors::SafeTensors::deserialize(&file).unwrap();
    assert_eq!(
        ["0.weight", "4.bias"].map(|name| file.tensor(name).unwrap().shape().to_vec()),
        [vec![2, 1, 1, 2], vec![2]]
    );
    says(
        engine.train(rows, Answers::Classes(&[0, 2]), &members, &training),
        &["model 0", "class 2"],
    );
}
