//! Simulations, in which a policy's true figures are known from a large fresh sample.

use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};

use bracket_engine::Method;
use bracket_engine::{
    AuditOptions, CascadeOptions, Engine, FitOptions, Frame, Policy, ReadOptions,
    RecalibrateOptions, Sensor, Table, Verdict, show_progress,
};

const TABLES: usize = 200;
/// At a delta of 0.05.
const MOST_MISSES: usize = TABLES / 20;
const FRESH: usize = 20_000;

#[derive(Default)]
struct Rows {
    values: Vec<[f32; 2]>,
    labels: Vec<i64>,
    groups: Vec<i64>,
}

impl Rows {
    /// The label is the side of a line that bends beyond 0.5, and that each group moves by up to `quirk`.
    fn draw(random: &mut ChaCha8Rng, [groups, each]: [usize; 2], shift: f32, quirk: f32) -> Self {
        let mut rows = Self::default();
        for group in 0..groups {
            let mut noise = || random.random_range(-1.0..1.0_f32);
            let (offset, centre) = (quirk * noise(), if each > 1 { noise() } else { 0.0 });
            for _ in 0..each {
                let [a, b] = [centre + noise() + shift, noise() + shift];
                rows.values.push([a, b]);
                rows.labels.push(i64::from(a + offset + 0.1 * noise() > b + (b - 0.5).max(0.0)));
                rows.groups.push(group as i64);
            }
        }
        rows
    }

    fn frame(&self) -> Frame {
        let mut frame = Frame::default();
        for (at, name) in ["a", "b"].into_iter().enumerate() {
            frame.push_numbers(name, self.values.iter().map(|row| row[at]).collect()).unwrap();
        }
        frame.push_text("y", &["0", "1"], self.labels.clone()).unwrap();
        frame.push_numbers("group", self.groups.iter().map(|&id| id as f32).collect()).unwrap();
        frame
    }

    /// The shares that are deferred and answered wrongly, and the mean cost.
    fn figures(&self, policy: &Policy) -> [f64; 3] {
        let (mut sums, mut labels) = ([0.0; 3], self.labels.iter());
        let add = |decision: bracket_engine::Decision, _| {
            let label = *labels.next().unwrap() as usize;
            sums[0] += f64::from(decision.answer.is_none());
            sums[1] += f64::from(decision.answer.is_some_and(|answer| answer != label));
            sums[2] += decision.cost.unwrap_or(0.0);
        };
        policy.decide_rows(self.values.as_flattened(), add).unwrap();
        sums.map(|sum| sum / self.labels.len() as f64)
    }

    fn fit(&self, method: &str, target: f64, by_group: bool) -> Policy {
        show_progress(false);
        let group = by_group.then(|| "group".into());
        let ignore = Vec::from_iter((!by_group).then(|| "group".into()));
        let read = with!(ReadOptions::default(), group = group, ignore = ignore);
        let table = Table::from_frame(&self.frame(), "y", &read).unwrap();
        let methods = vec![Method::named(method).unwrap()];
        let options = with!(
            FitOptions::default(),
            target = target,
            methods = methods,
            guard = false,
            quick = true,
            epochs = Some(4),
            rate = Some(0.1)
        );
        Engine::open("cpu").unwrap().fit(&table, &options).unwrap().policy
    }
}

#[test]
fn after_a_shift_the_audit_says_broken_and_recalibration_holds_over_200_tables() {
    let random = &mut ChaCha8Rng::seed_from_u64(0);
    let further = Rows::draw(random, [FRESH, 1], 0.8, 0.0);
    for method in ["local-threshold", "bracketing"] {
        let policy = Rows::draw(random, [4_000, 1], 0.0, 0.0).fit(method, 0.96, false);
        let verdict = |policy: &Policy| {
            policy.audit(&further.frame(), "y", &AuditOptions::default()).unwrap().verdict
        };
        let wrong = further.figures(&policy)[1];
        assert!(wrong > 0.05 && verdict(&policy) == Verdict::Broken, "{method}: {wrong}");
        let [mut misses, mut usage] = [0.0; 2];
        for _ in 0..TABLES {
            let fresh = Rows::draw(random, [4_000, 1], 0.8, 0.0).frame();
            let new =
                policy.recalibrate(&fresh, "y", &RecalibrateOptions::default()).unwrap().policy;
            let [deferred, wrong, _] = further.figures(&new);
            misses += f64::from(wrong > 0.04);
            usage += deferred / TABLES as f64;
        }
        println!("{method}: {misses} of {TABLES} miss, at a mean usage of {usage:.3}");
        // An exact test misses just as often as delta allows, so this allows two standard errors.
        assert!(misses <= MOST_MISSES as f64 + 6.0 && usage < 0.6);
    }
}

#[test]
fn over_200_tables_a_certificate_by_group_holds_and_one_by_row_does_not() {
    let random = &mut ChaCha8Rng::seed_from_u64(0);
    let new_groups = Rows::draw(random, [FRESH / 2, 2], 0.0, 1.0);
    let (mut misses, mut usage) = ([0; 2], 0.0);
    for _ in 0..TABLES {
        let rows = Rows::draw(random, [160, 25], 0.0, 1.0);
        for by_group in [false, true] {
            let policy = rows.fit("local-threshold", 0.9, by_group);
            let kind = policy.certificate().map(|promise| [promise.by_group, promise.rows == 64]);
            assert!(kind.is_none_or(|kind| kind == [by_group; 2]));
            let [deferred, wrong, _] = new_groups.figures(&policy);
            misses[usize::from(by_group)] += usize::from(wrong > 0.1);
            usage += f64::from(by_group) * deferred / TABLES as f64;
        }
    }
    println!(
        "by row, {} of {TABLES} miss; by group, {} miss at a mean usage of {usage:.3}",
        misses[0], misses[1]
    );
    assert!(misses[1] <= MOST_MISSES && misses[0] > MOST_MISSES && usage < 0.7);
}

#[test]
fn over_200_tables_a_certified_cascade_keeps_its_bounds() {
    show_progress(false);
    let random = &mut ChaCha8Rng::seed_from_u64(0);
    let further = Rows::draw(random, [FRESH, 1], 0.0, 0.0);
    let engine = Engine::open("cpu").unwrap();
    let sensors = ["a", "b"].map(|name| Sensor { columns: vec![name.into()], cost: 1.0 }).to_vec();
    let options =
        with!(CascadeOptions::default(), sensors = sensors, budget = 0.5, delta = Some(0.05));
    let (mut misses, mut mean_cost) = (0, 0.0);
    for _ in 0..TABLES {
        let frame = Rows::draw(random, [600, 1], 0.0, 0.0).frame();
        let policy = engine.fit_cascade(&frame, "y", &options).unwrap().policy;
        let ([_, error, cost], certificate) =
            (further.figures(&policy), policy.certificate().unwrap());
        assert!(certificate.cost == Some(1.5) && certificate.target > 0.4);
        misses += usize::from(!(error <= 1.0 - certificate.target && cost <= 1.5));
        mean_cost += cost / TABLES as f64;
    }
    println!("{misses} of {TABLES} pass a bound, at a mean cost of {mean_cost:.3}");
    assert!(misses <= MOST_MISSES && mean_cost > 1.15);
}
