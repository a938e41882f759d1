//! For interfaces.py: prints the seconds in which a policy decides a file of f32 rows.

use std::hint::black_box;
use std::time::Instant;

use bracket_engine::Policy;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let [_, policy, rows] = &Vec::from_iter(std::env::args())[..] else {
        eprintln!("NOT RUN: benches/interfaces.py gives this a policy and its rows");
        return Ok(());
    };
    let (policy, rows) =
        (Policy::load(policy)?, bytemuck::pod_collect_to_vec(&std::fs::read(rows)?));
    let started = Instant::now();
    policy.decide_rows(&rows, |decision, _| _ = black_box(decision))?;
    println!("{}", started.elapsed().as_secs_f64());
    Ok(())
}
