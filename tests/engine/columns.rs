//! Tables with categories, gaps, groups and rare classes, from `fit` to `predict`.

use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

use crate::fit::table;
use crate::sandbox::{Outcomes, Sandbox, assert_has, cells, rows};

/// The answer follows from the plan and the spend. One row has a plan of its own.
fn customers(count: usize) -> String {
    let mut random = ChaCha8Rng::seed_from_u64(0);
    let line = |row: usize| {
        let plan = if row == 5 { 3 } else { random.random_range(0..3) };
        let spend: f64 = random.random_range(0.0..90.0);
        let gap = random.random_bool(0.1);
        let answer = if plan == 1 || (!gap && spend > 60.0) { "stay" } else { "leave" };
        let spend = if gap { ["", "?", "NA"][row % 3].into() } else { format!("{spend:.2}") };
        let plan = ["basic", "family", "pro", "trial"][plan];
        format!(
            "T-{row},2031-04-{:02},{plan},{},{spend},{},{answer}\n",
            1 + row % 28,
            ["Yes", "no"][row % 2],
            row / 4
        )
    };
    "ticket,opened,plan,autopay,spend,home,answer\n".to_owned()
        + &String::from_iter((0..count).map(line))
}

fn predicted(sandbox: &Sandbox, flags: &str) -> Vec<Vec<String>> {
    cells(&sandbox.engine(&format!("predict run/policy.safetensors {flags}")).outputs(0).0)
}

#[test]
fn a_mixed_table_gets_a_policy_that_predict_follows_and_that_defers_what_is_new() {
    let sandbox = Sandbox::new();
    sandbox.write("t.csv", customers(1_600).as_bytes());
    let fit = "fit t.csv --label answer --target 0.9 --quick --out run --force";
    for (flags, most_bytes) in
        [("--ignore home", 9_999), ("--group home --guard --max-bytes 420", 420)]
    {
        let report = sandbox.cpu(&format!("{fit} {flags}")).json();
        assert_eq!(report["fit"]["columns"], json!(["plan", "autopay", "spend"]));
        assert_has(
            &report["notes"].to_string(),
            &["ticket", "opened", "left out", "are categories", "are filled"],
        );
        let row = &rows(&report)[0];
        assert!(
            row["usage"].as_f64().unwrap() < 0.3
                && row["size"]["bytes"].as_u64().unwrap() <= most_bytes,
            "{row}"
        );
        let all = predicted(&sandbox, "t.csv");
        let listed = cells(&sandbox.read("run/test-rows.csv"));
        let tested =
            Vec::from_iter(listed[1..].iter().map(|line| line[0].parse::<usize>().unwrap()));
        assert!(tested.iter().zip(&listed[1..]).all(|(row, line)| all[row + 1] == line[2..]));
        let whole_groups = tested.chunks(4).all(|own| own.len() == 4 && own[0] / 4 == own[3] / 4);
        assert_eq!(
            [whole_groups, row["certificate"]["by_group"] == true],
            [flags.contains("group"); 2]
        );
    }
    sandbox.write(
        "new.csv",
        b"spend,AUTOPAY,plan\n80,yes,Family\n80,yes,gold\n80,,family\n8000,yes,family\n",
    );
    let answers =
        Vec::from_iter(predicted(&sandbox, "new.csv").into_iter().map(|line| line[1].clone()));
    assert_eq!(answers, ["answer", "stay", "", "", ""]);
    sandbox
        .engine("predict run/policy.safetensors new.csv")
        .says(0, &["\"gold\"", "never saw", "a missing value"]);
    let about = sandbox.engine("inspect run/policy.safetensors").json();
    assert_eq!(
        (&about["policy_format"], &about["inputs"][1]["categories"]),
        (&json!(6), &json!(["no", "Yes"]))
    );
    assert_has(
        &sandbox.engine("inspect run/policy.safetensors").outputs(0).0,
        &["family", "new group", "bytes"],
    );
    sandbox.cpu(&format!("{fit} --group plan")).says(1, &["has 4 groups"]);
    sandbox.cpu(&format!("{fit} --missing refuse")).says(1, &["spend", "--missing fill"]);

    let cascade = "fit-cascade t.csv --label answer --sensor plan:1 --sensor spend,autopay:4 --budget 0.8 --quick";
    let report = sandbox.cpu(&format!("{cascade} --select certified --out run --force")).json();
    let (row, all) = (&rows(&report)[0], predicted(&sandbox, "t.csv"));
    assert!(
        row["error"].as_f64() < row["certificate"]["error"].as_f64()
            && row["certificate"]["cost"] == 4.2,
        "{row}"
    );
    let listed = cells(&sandbox.read("run/test-rows.csv"));
    assert!(listed[1..].iter().all(|line| all[line[0].parse::<usize>().unwrap() + 1] == line[2..]));
    let later = customers(3_200)
        .lines()
        .enumerate()
        .filter(|line| !(1..=1_600).contains(&line.0))
        .map(|line| format!("{}\n", line.1))
        .collect::<String>();
    let audit =
        sandbox.engine("audit run/policy.safetensors - --label answer").write_stdin(later).json();
    assert!(audit["cost"]["bound"] == 4.2 && audit["error"]["upper"].is_number(), "{audit}");
    sandbox.engine("recalibrate run/policy.safetensors t.csv --label answer").says(1, &["cascade"]);
}

#[test]
fn a_rare_class_that_is_answered_wrongly_is_named_and_can_be_certified() {
    let sandbox = Sandbox::new();
    // No line parts the alarms from the hot rows around them.
    let state = |row: &[f32]| match row[0] {
        ..0.0 => "cold",
        0.3..0.36 => "alarm",
        _ => "hot",
    };
    sandbox.write("t.csv", table(4_000, 2, state).as_bytes());
    let fit = "fit t.csv --label answer --target 0.9 --quick --methods local-threshold";
    let of_alarms = |report: &Value| rows(report)[0]["per_class"][0].clone();
    let report = sandbox.cpu(&format!("{fit} --out run")).json();
    assert!(
        of_alarms(&report)["class"] == "alarm"
            && of_alarms(&report)["agreement"].as_f64().unwrap() < 0.5
    );
    assert_has(
        &sandbox.read("run/report.html"),
        &["Warning: where the big model answers &quot;alarm&quot;", "<td class=\"words\">cold"],
    );
    let each = sandbox.cpu(&format!("{fit} --per-class")).json();
    assert!(
        of_alarms(&each)["agreement"].as_f64().unwrap() > 0.8
            && rows(&each)[0]["usage"].as_f64().unwrap() < 0.9,
        "{each}"
    );
    assert!(
        rows(&each)[0]["certificate"]["per_class"] == true
            && !each["notes"].to_string().contains("warning")
    );
    sandbox
        .cpu("fit t.csv --label answer --target 0.99 --per-class")
        .says(1, &["\"alarm\"", "299"]);
}
