//! Fits a certified policy to a table, saves it, loads it again, and applies it.
//!
//!     cargo run --release --example fit_and_apply

use bracket_engine::{Engine, FitOptions, Policy, Table};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let table =
        Table::read(concat!(env!("CARGO_MANIFEST_DIR"), "/data/uci/landsat.csv.gz"), "label", &[])?;
    let mut options = FitOptions::default();
    (options.target, options.quick) = (0.95, true);
    let fitted = Engine::open("auto")?.fit(&table, &options)?;
    println!(
        "usage {:.3}, agreement {:.4}, {:?}",
        fitted.usage,
        fitted.agreement,
        fitted.policy.certificate()
    );
    assert!(fitted.usage < 0.5 && fitted.policy.certificate().is_some());

    let folder = tempfile::tempdir()?;
    let path = folder.path().join("policy.safetensors");
    fitted.policy.save(&path)?;

    // Applying a policy needs no device.
    let policy = Policy::load(&path)?;
    for (row, _) in table.rows().step_by(1_000) {
        let decision = policy.decide(row)?;
        assert_eq!(decision, fitted.policy.decide(row)?);
        println!(
            "{}",
            decision.answer.map_or("(ask the big model)", |class| &policy.classes()[class])
        );
    }
    Ok(())
}
