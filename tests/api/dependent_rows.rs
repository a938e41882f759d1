//! Simulations of tables whose rows are not independent, or that have ids, times and wild values. A
//! policy's true agreement is known from many new rows. Under `EXHAUSTIVE=1` each takes 100 tables in
//! their own order, and 100 shuffled.

use std::sync::Arc;

use arrow_array::Float64Array;
use itertools::Itertools;
use rand::rngs::ChaCha8Rng;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};

use bracket_engine::Method;
use bracket_engine::{
    AuditOptions, Engine, FitOptions, Fitted, Frame, LocalModel, NoteKind, Policy, ReadOptions,
    RecalibrateOptions, Table, Verdict, show_progress,
};

const WEEK: f64 = 7.0 * 86_400.0;
const NEW_ROWS: usize = 100_000;

fn is_exhaustive() -> bool {
    std::env::var_os("EXHAUSTIVE").is_some()
}

fn normal(random: &mut ChaCha8Rng) -> f64 {
    let radius = (-2.0 * (1.0 - random.random::<f64>()).ln()).sqrt();
    radius * (std::f64::consts::TAU * random.random::<f64>()).cos()
}

#[derive(Clone)]
struct Rows {
    names: Vec<String>,
    /// Each has its values and its answer.
    rows: Vec<(Vec<f64>, bool)>,
}

impl Rows {
    /// Runs of `each` rows come from one user or visit, and share its answer.
    fn draw(random: &mut ChaCha8Rng, rows: usize, each: usize, jitter: f64) -> Self {
        let mut all = Vec::new();
        for _ in 0..rows / each {
            let x = [(); 6].map(|()| normal(random));
            let answer = x[0] + 0.7 * x[1] - 0.5 * x[2] * x[3] + 0.4 * normal(random) > 0.0;
            let mut seen = |x: f64| if jitter > 0.0 { x + jitter * normal(random) } else { x };
            all.extend((0..each).map(|_| (x.map(&mut seen).into(), answer)));
        }
        Self { names: (0..6).map(|at| format!("x{at}")).collect(), rows: all }
    }

    fn plain(random: &mut ChaCha8Rng, rows: usize) -> Self {
        Self::draw(random, rows, 1, 0.0)
    }

    fn with(mut self, name: &str, mut value: impl FnMut(usize) -> f64) -> Self {
        self.names.push(name.into());
        self.rows.iter_mut().enumerate().for_each(|(at, row)| row.0.push(value(at)));
        self
    }

    fn shuffled(mut self, random: &mut ChaCha8Rng) -> Self {
        self.rows.shuffle(random);
        self
    }

    /// The column `user` is text.
    fn frame(&self) -> Frame {
        let mut frame = Frame::default();
        for (at, name) in self.names.iter().enumerate() {
            let values = self.rows.iter().map(|row| row.0[at]);
            if name == "user" {
                let ids = values.map(|id| format!("u{id}")).collect_vec();
                frame.push_text(name, &ids, (0..ids.len() as i64).collect()).unwrap();
            } else {
                frame.push_array(name, Arc::new(Float64Array::from_iter_values(values))).unwrap();
            }
        }
        let answers = self.rows.iter().map(|row| row.1.into()).collect();
        frame.push_text("y", &["a", "b"], answers).unwrap();
        frame
    }

    fn table(&self) -> Table {
        Table::from_frame(&self.frame(), "y", &ReadOptions::default()).unwrap()
    }

    fn fit_by(&self, model: LocalModel, method: Option<&str>) -> Fitted {
        show_progress(false);
        let methods = Vec::from_iter(method.map(|name| Method::named(name).unwrap()));
        let options = with!(FitOptions::default(), model = model, methods = methods, quick = true);
        Engine::open("cpu").unwrap().fit(&self.table(), &options).unwrap()
    }

    fn fit(&self, model: LocalModel) -> Fitted {
        self.fit_by(model, (model == LocalModel::Linear).then_some("local-threshold"))
    }

    /// The shares that are deferred, and answered wrongly.
    fn figures(&self, policy: &Policy) -> [f64; 2] {
        let place = |name: &String| self.names.iter().position(|other| other == name).unwrap();
        let places = policy.columns().iter().map(place).collect_vec();
        let values = self.rows.iter().flat_map(|row| places.iter().map(|&at| row.0[at] as f32));
        let (mut sums, mut rows) = ([0.0; 2], self.rows.iter());
        let add = |decision: bracket_engine::Decision, _| {
            let answer = usize::from(rows.next().unwrap().1);
            sums[0] += f64::from(decision.answer.is_none());
            sums[1] += f64::from(decision.answer.is_some_and(|class| class != answer));
        };
        policy.decide_rows(&values.collect_vec(), add).unwrap();
        sums.map(|sum| sum / self.rows.len() as f64)
    }
}

/// Asserts that at most delta of the policies miss their target on the new rows, within two standard
/// errors, and returns their mean usage.
fn holds(
    name: &str,
    model: LocalModel,
    new: &Rows,
    draw: impl Fn(&mut ChaCha8Rng) -> Rows,
    check: impl Fn(&Fitted),
) -> f64 {
    let tables = match (is_exhaustive(), model) {
        (true, _) => 100,
        (false, LocalModel::Search) => 1,
        (false, _) => 5,
    };
    let mut usages = [0.0; 2];
    for (is_shuffled, usage) in [false, true].into_iter().zip(&mut usages) {
        let mut misses = 0;
        for seed in 0..tables {
            let random = &mut ChaCha8Rng::seed_from_u64(2 * seed + u64::from(is_shuffled));
            let rows = draw(random);
            let fitted = if is_shuffled { rows.shuffled(random) } else { rows }.fit(model);
            check(&fitted);
            let [deferred, wrong] = new.figures(&fitted.policy);
            misses += u32::from(wrong > 0.01);
            *usage += deferred / tables as f64;
        }
        let order = if is_shuffled { "shuffled" } else { "in order" };
        println!("{name}, {order}: {misses} of {tables} miss, at a mean usage of {usage:.3}");
        let allowed = 0.05 * tables as f64;
        assert!(f64::from(misses) <= (allowed + 2.0 * allowed.sqrt()).max(1.0), "{name}, {order}");
    }
    usages[0].midpoint(usages[1])
}

fn new_rows() -> (Rows, ChaCha8Rng) {
    let mut random = ChaCha8Rng::seed_from_u64(1_000);
    (Rows::plain(&mut random, NEW_ROWS), random)
}

fn has_note(fitted: &Fitted, kind: NoteKind) -> bool {
    fitted.note_details.iter().any(|note| note.kind == kind)
}

#[test]
fn a_certificate_holds_after_the_times_of_its_table_and_beside_a_sentinel() {
    let (new, mut random) = new_rows();
    let plain = |random: &mut ChaCha8Rng| Rows::plain(random, 4_000);
    let usual =
        holds("plain", LocalModel::Linear, &new, plain, |fitted| assert!(fitted.notes.is_empty()));
    let later = new.clone().with("at", |_| 1.7e9 + WEEK * random.random_range(1.0..53.0));
    let stamped = |random: &mut ChaCha8Rng| {
        let rows = plain(random);
        let times = (0..4_000).map(|_| random.random_range(0.0..WEEK).floor());
        let times = times.sorted_by(f64::total_cmp).collect_vec();
        rows.with("at", |at| 1.7e9 + times[at])
    };
    let left_out = |fitted: &Fitted| assert!(has_note(fitted, NoteKind::LeftOut));
    assert!((holds("stamped", LocalModel::Linear, &later, stamped, left_out) - usual).abs() < 0.04);
    let mut gappy = new;
    gappy.rows.iter_mut().step_by(10).for_each(|row| row.0[0] = -9_999.0);
    let usage = holds("sentinel", LocalModel::Linear, &gappy, plain, |_| {});
    assert!((usage - (0.1 + 0.9 * usual)).abs() < 0.005);
}

#[test]
fn a_certificate_holds_for_new_users() {
    let new = Rows::draw(&mut ChaCha8Rng::seed_from_u64(1_000), NEW_ROWS, 1, 0.15);
    let grouped = |fitted: &Fitted| {
        let certificate = fitted.policy.certificate();
        assert!(
            has_note(fitted, NoteKind::Grouped)
                && certificate.is_none_or(|certificate| certificate.by_group)
        );
    };
    let users = |name: &'static str| {
        move |random: &mut ChaCha8Rng| {
            Rows::draw(random, 8_000, 8, 0.15).with(name, |at| (at / 8) as f64)
        }
    };
    assert!(holds("users", LocalModel::Search, &new, users("user"), grouped) < 0.95);
    assert!(holds("numbered users", LocalModel::Linear, &new, users("c6"), grouped) < 0.95);
}

#[test]
fn a_certificate_holds_after_a_table_of_retries() {
    let (new, mut random) = new_rows();
    let new = new.with("ms", |_| normal(&mut random));
    let retries = |random: &mut ChaCha8Rng| {
        Rows::draw(random, 10_000, 10, 0.0).with("ms", |_| normal(random))
    };
    let copied = |fitted: &Fitted| assert!(has_note(fitted, NoteKind::Copies));
    assert!(holds("retries", LocalModel::Search, &new, retries, copied) < 0.95);
}

#[test]
fn ids_and_times_are_left_out_whatever_their_steps_and_measurements_are_kept() {
    type Value = fn(usize, &mut ChaCha8Rng) -> f64;
    let identifiers: [(&str, Value); 12] = [
        ("c", |at, _| at as f64),
        ("c", |at, _| 5e15 + 7.0 * at as f64),
        ("c", |at, random| (40 * at + random.random_range(0..40)) as f64),
        ("c", |_, random| random.random::<u64>() as f64),
        ("c", |at, _| 0.01 * at as f64),
        ("c", |_, random| 1.7e12 + random.random_range(0.0..1e9)),
        ("c", |at, _| 1.7e18 + (at as f64).powi(4)),
        ("c", |at, _| (20_310_401 + at / 100) as f64),
        ("c", |_, random| 47_000.0 + random.random_range(0.0..30.0)),
        ("c", |at, _| (at / 4) as f64),
        ("orderId", |_, random| random.random_range(0.0..300.0_f64).powi(2).floor()),
        ("created_at", |_, random| random.random_range(0.0..50.0)),
    ];
    let measurements: [(&str, Value); 6] = [
        ("c", |_, random| random.random()),
        ("c", |_, random| (40.0 + 12.0 * normal(random)).round()),
        ("c", |_, random| (101_325.0 + 500.0 * normal(random)).round()),
        ("c", |_, random| (10.0 + normal(random)).exp().round()),
        ("grid", |_, random| random.random_range(0..256).into()),
        ("response_time", |_, random| random.random_range(0.0..50.0)),
    ];
    let cases =
        identifiers.iter().map(|case| (case, 6)).chain(measurements.iter().map(|case| (case, 7)));
    for (seed, (&(name, value), features)) in (0..).zip(cases) {
        let random = &mut ChaCha8Rng::seed_from_u64(seed);
        let rows = Rows::plain(random, 2_000).with(name, |at| value(at, random));
        for rows in [rows.clone(), rows.shuffled(random)] {
            assert_eq!(rows.table().columns().len(), features, "case {seed}");
        }
    }
    let random = &mut ChaCha8Rng::seed_from_u64(0);
    let uneven = Rows::draw(random, 4_000, 8, 0.15).with("c", |at| ((at / 8) as f64).powi(3));
    assert_eq!(uneven.shuffled(random).table().columns().len(), 6);
    // Each user has a measurement of their own, which is a feature and also tells their rows apart.
    let sizes = Vec::from_iter((0..2_000).map(|_| (12.0 + normal(random)).exp().round()));
    let users = Rows::draw(random, 8_000, 4, 0.15).with("c", |at| sizes[at / 4]).shuffled(random);
    let policy = users.fit(LocalModel::Linear).policy;
    assert_eq!(policy.columns().len(), 7);
    assert!(policy.certificate().unwrap().by_group);
    // The answers depend on this one, which would otherwise pass for a random id.
    let random = &mut ChaCha8Rng::seed_from_u64(0);
    let mut rows =
        Rows::plain(random, 2_000).with("c", |_| random.random_range(0..1_000_000).into());
    rows.rows.iter_mut().for_each(|row| row.1 = row.0[6] > 4e5);
    assert_eq!(rows.table().columns().len(), 7);
}

#[test]
fn an_audit_of_visits_has_few_false_alarms_though_one_by_row_has_many() {
    let (new, mut random) = new_rows();
    let policy = Rows::plain(&mut random, 4_000).fit(LocalModel::Linear).policy;
    // The policy is just at this target.
    let target = Some(1.0 - new.figures(&policy)[1]);
    let logs = if is_exhaustive() { 100 } else { 10 };
    let mut alarms = [0; 4];
    for _ in 0..logs {
        let log = Rows::draw(&mut random, 10_000, 10, 0.02).with("visit", |at| (at / 10) as f64);
        let (ordered, shuffled) = (log.frame(), log.shuffled(&mut random).frame());
        let ways = [
            (&ordered, None),
            (&shuffled, None),
            (&shuffled, Some("visit")),
            (&ordered, Some("none")),
        ];
        for (alarms, (log, group)) in alarms.iter_mut().zip(ways) {
            let options =
                with!(AuditOptions::default(), target = target, group = group.map(String::from));
            *alarms +=
                usize::from(policy.audit(log, "y", &options).unwrap().verdict == Verdict::Broken);
        }
    }
    println!("of {logs} logs, so many alarm in order, shuffled, by group and by row: {alarms:?}");
    assert!(alarms[..3].iter().all(|&count| count <= (logs / 20).max(1)) && alarms[3] > logs / 2);

    let mut drifted = Rows::draw(&mut random, 10_000, 10, 0.02);
    drifted.rows.iter_mut().for_each(|row| row.1 &= row.0[0] < 1.3);
    let audit = policy.audit(&drifted.frame(), "y", &AuditOptions::default()).unwrap();
    assert_eq!(audit.verdict, Verdict::Broken);
}

#[test]
fn after_a_boundary_moves_recalibration_defers_about_as_little_as_a_new_fit() {
    let random = &mut ChaCha8Rng::seed_from_u64(0);
    let mut draw = |rows: usize, shift: f64| {
        let mut all = Rows::plain(random, rows);
        all.rows
            .iter_mut()
            .for_each(|row| row.1 = row.0[0] + row.0[1] + 0.2 * normal(random) > shift);
        all
    };
    let (old, fresh, further) = (draw(4_000, 0.0), draw(8_000, 0.8), draw(30_000, 0.8));
    let least = further.figures(&fresh.fit(LocalModel::Linear).policy)[0];
    for method in ["local-threshold", "bracketing", "selective-net", "sum-relaxation"] {
        let policy = old.fit_by(LocalModel::Auto, Some(method)).policy;
        let new = policy.recalibrate(&fresh.frame(), "y", &RecalibrateOptions::default()).unwrap();
        let [usage, wrong] = further.figures(&new.policy);
        println!(
            "{method}: usage {usage:.3} and disagreement {wrong:.4}, where a new fit defers {least:.3}"
        );
        assert!(usage < least + 0.06 && wrong < 0.012, "{method}");
    }
}
