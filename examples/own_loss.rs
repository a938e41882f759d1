//! Sweeps a model and a loss of your own in the fused kernels: here a small MLP that approaches a
//! disc from inside, on a squared hinge loss that charges xi for a leak. Then it certifies a policy.
//!
//!     cargo run --release --example own_loss

use bracket_engine::sweep::{Dual, Model, Schedule, Score};
use bracket_engine::{Engine, FitOptions, Result, Table};

/// Points spread evenly over a square, from number `first` on. The disc's edge is blurred.
fn points(first: u32) -> Result<Table> {
    let mut values = Vec::new();
    let mut answers = Vec::new();
    for n in first..first + 2_000 {
        let [x, y, blur] = [0.819_172_5, 0.671_043_6, 0.549_700_5]
            .map(|step| 2.0 * (f64::from(n) * step).fract() - 1.0);
        values.extend([x as f32, y as f32]);
        answers.push(if x.hypot(y) < 0.7 + 0.15 * blur { "inside" } else { "outside" });
    }
    Table::new(&["x", "y"], values, &answers)
}

fn main() -> Result<()> {
    const INSIDE: usize = 0;
    let [train, test] = [points(0)?, points(2_000)?];
    let xis = [1.0, 2.0, 5.0, 10.0];
    let model = Model::flat(2).linear(16).relu().linear(1);
    let loss = |z: &[Dual], class: usize, &xi: &f64| {
        let (side, weight) = if class == INSIDE { (1.0, 1.0) } else { (-1.0, xi) };
        let short = (1.0 - side * z[0]).max(0.0);
        weight * short * short
    };
    let engine = Engine::open("auto")?;
    let sweep = engine.sweep(&train, &model, &xis, loss, &Schedule::default())?;

    let mut leaks = Vec::new();
    for (xi, trained) in xis.iter().zip(&sweep) {
        let mut fired = [0, 0];
        for (row, class) in test.rows() {
            fired[class] += u32::from(trained.outputs(row)?[0] > 0.0);
        }
        println!(
            "xi {xi:>2}: loss {:.3}, covers {} rows, leaks {}",
            trained.loss(),
            fired[0],
            fired[1]
        );
        assert!(fired[INSIDE] > 200);
        leaks.push(fired[1]);
    }
    assert!(4 * leaks[3] < leaks[0]);

    let models = Vec::from_iter(sweep.iter().map(|trained| (trained, Score::Class(INSIDE as u8))));
    let fitted = engine.certify(&models, &points(4_000)?, &FitOptions::default())?;
    println!("the certified policy defers {:.3} of the rows", fitted.usage);
    assert!(fitted.policy.certificate().is_some() && fitted.usage < 0.9);
    Ok(())
}
