use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::Command;

use rand::RngExt;
use tempfile::{TempDir, tempdir};

use super::samples::confidence;
use super::*;

const STRICT: &str = "-Wall -Wextra -Werror -pedantic -Wshadow -Wconversion -Wdouble-promotion";

/// A folder in which C is written, compiled and run.
struct Project(TempDir);

impl Project {
    fn new() -> Self {
        Self(tempdir().unwrap())
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.0.path().join(name), contents).unwrap();
    }

    fn run(&self, program: impl AsRef<Path>, arguments: &str) -> String {
        let mut command = Command::new(program.as_ref());
        let output =
            command.current_dir(&self.0).args(arguments.split_whitespace()).output().unwrap();
        assert!(
            output.status.success(),
            "{arguments}: {}",
            String::from_utf8_lossy(&output.stderr)
        );
        String::from_utf8(output.stdout).unwrap()
    }

    /// Builds this program as strict C99, and returns what it prints.
    fn output_of(&self, main: &str, more_arguments: &str) -> String {
        self.write("main.c", main);
        self.run("cc", &format!("-std=c99 {STRICT} {more_arguments} main.c -o main"));
        self.run(self.0.path().join("main"), "")
    }
}

fn prefixed(policy: &Policy, prefix: &str) -> String {
    policy.to_c_with(&HeaderOptions { prefix: prefix.parse().unwrap(), without_names: false }).text
}

/// The flags under which a compiler is keenest to fuse a product with a sum.
fn fusing() -> &'static str {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("fma") {
        return "-O2 -ffp-contract=fast -mfma";
    }
    "-O2 -ffp-contract=fast"
}

/// Random rows; the two neighbours of each change of decision between them; and extreme values.
fn rows(policy: &Policy, samples: &mut Samples) -> Vec<Vec<f32>> {
    let width = policy.columns.len();
    let mut decider = policy.decider();
    let mut decide = |row: &[f32]| decider.decide(row).unwrap();
    let count = if width > 100 { 24 } else { 100 };
    let mut rows = Vec::from_iter((0..count).map(|_| samples.values(width, 2.0)));
    for at in 1..count {
        let mut near = rows[at - 1].clone();
        let mut far = rows[at].clone();
        let first = decide(&near);
        if first != decide(&far) {
            for _ in 0..30 {
                let middle = Vec::from_iter(near.iter().zip(&far).map(|(a, &b)| a.midpoint(b)));
                let end = if decide(&middle) == first { &mut near } else { &mut far };
                *end = middle;
            }
            rows.extend([near, far]);
        }
    }
    let extremes =
        [f32::NAN, f32::INFINITY, f32::NEG_INFINITY, f32::MAX, -2e38, 1e30, 300.0, 1e-42];
    for value in extremes.repeat(3) {
        let mut row = samples.values(width, 2.0);
        row[samples.0.random_range(0..width)] = value;
        rows.extend([row, vec![value; width]]);
    }
    rows
}

const DRIVER: &str = r#"
static FILE *rows;
static float x[4096];
static int next(long width) { return fread(x, sizeof *x, (size_t)width, rows) == (size_t)width; }
#define MODELS(p, P) while (next(P##_COLUMNS)) printf("%d\n", p##_decide(x));
#define CASCADE(p, P) while (next(P##_COLUMNS)) { \
    int stage, answer; double cost; p##_state state; float values[P##_READINGS] = {0}; \
    p##_start(&state); \
    do { \
        for (long i = 0; i < p##_sensor_widths[state.stage]; i++) \
            values[i] = x[p##_sensor_columns[state.stage][i]]; \
    } while (p##_step(&state, values) == P##_MORE); \
    answer = p##_decide_staged(x, &stage, &cost); \
    if (answer != p##_decide(x) || answer != p##_step(&state, values)) return 1; \
    if (stage != state.stage || cost != state.cost) return 2; \
    printf("%d %d %.17f\n", answer, stage, cost); \
}
int main(void) {
"#;

/// Compiles all of the policies into one program, and holds it to Rust on each one's rows.
fn compare(cases: &[(Policy, Vec<Vec<f32>>)]) {
    let project = Project::new();
    let mut includes = String::from("#include <stdio.h>\n");
    let mut calls = String::new();
    for (p, (policy, rows)) in cases.iter().enumerate() {
        project.write(&format!("{p}.h"), prefixed(policy, &format!("p{p}")));
        project.write(&format!("{p}.rows"), bytemuck::cast_slice::<f32, u8>(&rows.concat()));
        includes += &format!("#include \"{p}.h\"\n");
        let kind = if policy.is_cascade() { "CASCADE" } else { "MODELS" };
        calls +=
            &format!("rows = fopen(\"{p}.rows\", \"rb\");\n{kind}(p{p}, P{p})\nfclose(rows);\n");
    }
    let main = format!("{includes}{DRIVER}{calls}}}\n");
    let output = project.output_of(&main, fusing());
    // These take narrower vectors, and none.
    for flags in ["-O1".into(), format!("{} -Os", fusing())] {
        assert_eq!(project.output_of(&main, &flags), output, "{flags}");
    }
    project.run("cc", &format!("-x c++ -std=c++11 {STRICT} -fsyntax-only main.c"));
    let mut lines = output.lines();
    for (p, (policy, rows)) in cases.iter().enumerate() {
        for (r, row) in rows.iter().enumerate() {
            let Decision { answer, stage, cost } = policy.decide(row).unwrap();
            let staged = stage.zip(cost).map(|(stage, cost)| format!(" {stage} {cost:.17}"));
            let expected =
                answer.map_or("-1".into(), |a| a.to_string()) + &staged.unwrap_or_default();
            assert_eq!(lines.next(), Some(&expected[..]), "policy {p}, row {r}");
        }
    }
    assert_eq!(lines.next(), None);
}

#[test]
fn c_decides_every_kind_of_policy_as_rust_does() {
    let mut samples = Samples::new(5);
    let mut cases = Vec::new();
    for policy in samples.every_kind() {
        let rows = rows(&policy, &mut samples);
        let outcome = |row: &Vec<f32>| policy.decide(row).map(|d| (d.answer, d.stage)).unwrap();
        assert!(BTreeSet::from_iter(rows[..24].iter().map(outcome)).len() > 1, "{}", cases.len());
        cases.push((policy, rows));
    }
    let silent = samples.policy(3, 2, Rule::Models(Vec::new()));
    for policy in [silent, one_column_each([f32::INFINITY, f32::NEG_INFINITY])] {
        let rows = rows(&policy, &mut samples);
        cases.push((policy, rows));
    }
    compare(&cases);
}

/// Each pair of policies puts a threshold on the two sides of one row's score.
#[test]
fn c_agrees_to_the_last_bit_of_a_score() {
    let mut samples = Samples::new(6);
    let mut cases = Vec::new();
    for (classes, spread) in [(3, 2.0), (6, 2.0), (11, 20.0), (19, 200.0)] {
        let model = samples.mlp(13, classes, 1);
        let mut policy = samples.models(classes, vec![(model, ScoreRule::Softmax)]);
        let row = samples.values(13, spread);
        let score = confidence(&policy, 0, &row);
        for (threshold, fires) in [(score, false), (score.next_down(), true)] {
            models_of(&mut policy)[0].threshold = threshold;
            assert_eq!(answer(&policy, &row).is_some(), fires);
            cases.push((policy.clone(), vec![row.clone()]));
        }

        let cascade = samples.cascade(true, true);
        let row = samples.values(7, 2.0);
        let biased = |bias: f64| {
            let mut policy = cascade.clone();
            stages_of(&mut policy)[0].gate.as_mut().unwrap().linear.bias = bias;
            policy
        };
        let mut ends = [-20.0_f64, 20.0];
        while ends[0].next_up() < ends[1] {
            let middle = ends[0].midpoint(ends[1]);
            ends[usize::from(biased(middle).decide(&row).unwrap().stage > Some(1))] = middle;
        }
        cases.extend(ends.map(|bias| (biased(bias), vec![row.clone()])));
    }
    compare(&cases);
}

#[test]
fn names_stay_text_and_the_header_stands_alone() {
    let project = Project::new();
    let mut samples = Samples::new(7);
    let mut policy = samples.cascade(true, false);
    let names = awkward_names();
    (policy.columns, policy.classes) = (names[..7].into(), names.clone());
    (policy.about.source, policy.about.method) = (names.concat(), names[5].clone());
    stages_of(&mut policy)[2].sensor.clone_from(&names[8]);
    let header = policy.to_c();
    assert!(header.is_ascii() && header.lines().all(|line| line.len() < 4095));
    project.write("policy.h", &header);
    project.write("models.h", prefixed(&samples.small_models(), "My_POLICY"));
    project.write("silent.h", samples.policy(1, 2, Rule::Models(Vec::new())).to_c());
    project
        .write("idle.c", "#include \"policy.h\"\n#include \"policy.h\"\n#include \"models.h\"\n");
    let main = r#"#include <stdio.h>
        #include "policy.h"
        int main(void) {
            for (long i = 0; i < POLICY_COLUMNS; i++) printf("%s|", policy_column_names[i]);
            for (long i = -1; i <= POLICY_CLASSES; i++) printf("%s|", policy_class_name(i));
            printf("%s|%s|%s", policy_source(), policy_method(), policy_sensor_name(2));
        }
        "#;
    let output = project.output_of(main, "idle.c");
    project.run("cc", &format!("-x c++ -std=c++11 {STRICT} -fsyntax-only idle.c"));
    let alone = "-nostdinc -ffreestanding -c policy.h models.h silent.h";
    project.run("cc", &format!("-x c -std=c99 {STRICT} {alone}"));
    let columns = names[..7].join("|");
    let classes = names.join("|");
    let source = names.concat();
    let expected = format!("{columns}||{classes}||{source}|{}|{}", names[5], names[8]);
    assert_eq!(output, expected);

    let fast = ["-ffast-math", "-fsyntax-only", "idle.c"];
    let refusal = Command::new("cc").current_dir(&project.0).args(fast).output().unwrap();
    assert!(String::from_utf8_lossy(&refusal.stderr).contains("-fno-fast-math"));
}

/// What a compiler makes of a function that decides: the bytes of each section of constant data.
fn compiled_data(policy: &Policy, flags: &str) -> Vec<(String, usize)> {
    let project = Project::new();
    let main = "#include \"policy.h\"\nint decide(const float *x) { return policy_decide(x); }\n";
    project.write("main.c", main);
    project.write("policy.h", policy.to_c());
    project.run("cc", &format!("-std=c99 {flags} -c main.c"));
    let section = |line: &str| {
        let [name, bytes, _] = Vec::from_iter(line.split_whitespace())[..] else { return None };
        name.contains("data").then(|| (name.into(), bytes.parse().unwrap()))
    };
    project.run("size", "-A main.o").lines().filter_map(section).collect()
}

#[test]
#[cfg(target_os = "linux")]
fn a_policys_bytes_are_those_of_its_compiled_header() {
    let mut samples = Samples::new(9);
    let brackets = (0..26).map(|class| {
        (samples.linear(17, 1).stored_as(Weights::Int8), ScoreRule::Class { class, negated: false })
    });
    let brackets = brackets.collect();
    let softmax = vec![(samples.mlp(36, 6, 1), ScoreRule::Softmax)];
    let all = [
        samples.models(26, brackets),
        samples.models(6, softmax),
        samples.pooled_int8(),
        samples.convolutional(),
        samples.with_steps(),
        samples.of_words(Weights::Int8),
    ];
    // The figure is for a microcontroller. With vectors, a compiler keeps copies of some constants.
    for (policy, flags) in
        iproduct!(&all, ["-Os", "-O2 -U__SSE2__ -U__ARM_NEON -fno-tree-vectorize"])
    {
        let sections = compiled_data(policy, flags);
        let found: usize = sections.iter().map(|section| section.1).sum();
        let said = policy.footprint().bytes;
        assert!(found.abs_diff(said) <= 128, "{said} bytes, but with {flags}: {sections:?}");
    }
    let placed =
        compiled_data(&all[1], "-Os -DPOLICY_STORAGE=__attribute__((section(\".own_data\")))");
    let own = placed.iter().find(|section| section.0 == ".own_data").unwrap().1;
    // The compiler aligns each table.
    assert!((0..64).contains(&(own - 4 * (2 * 36 + 9 * 37 + 6 * 10))), "{placed:?}");
}

#[test]
fn names_can_be_left_out_by_a_flag_or_by_a_macro() {
    let policy = Samples::new(10).small_models();
    let bare = policy.to_c_with(&HeaderOptions { without_names: true, ..HeaderOptions::default() });
    assert!(policy.to_c().contains("class 2") && !bare.text.contains("class 2"));
    let data = |flags| compiled_data(&policy, flags).iter().map(|section| section.1).sum::<usize>();
    // Without optimisation a compiler keeps even the names that nothing reads.
    assert!(data("-O0") > data("-O0 -DPOLICY_NO_NAMES") + 8 * policy.columns.len());
}

#[test]
fn a_prefix_must_be_a_c_name() {
    for prefix in ["", "1st", "_a", "a_", "a__b", "a-b", "a b", "é", "a*/", &"a".repeat(33)] {
        says(prefix.parse::<Prefix>(), &["cannot start a C name"]);
    }
    let header = prefixed(&one_column_each([0.0; 2]), "wake_word");
    assert!(header.contains("int wake_word_decide(const float *x)"));
    assert!(header.contains("#define WAKE_WORD_COLUMNS 2"));
    assert!(!header.to_lowercase().contains("policy_"));
}

#[test]
fn categories_gaps_and_the_guard_are_treated_alike_in_c() {
    let mut samples = Samples::new(9);
    let policies = [samples.encoded(false), samples.encoded(true), samples.with_steps()];
    let cases = policies.map(|policy| (policy, samples.encoded_rows()));
    for (policy, rows) in &cases {
        let answered = rows.iter().filter(|row| answer(policy, row).is_some()).count();
        assert!((30..570).contains(&answered), "{answered}");
    }
    compare(&cases);

    let policy = &cases[0].0;
    let texts = [(2, "WEST"), (2, "Süd \"*/"), (2, "eas"), (3, "-1"), (3, "2"), (3, "")];
    let calls = texts.map(|(column, text)| {
        format!("printf(\"%f\\n\", (double)policy_code({column}, {text:?}));")
    });
    let main =
        format!("#include <stdio.h>\n{}int main(void) {{ {} }}\n", policy.to_c(), calls.concat());
    let output = Project::new().output_of(&main, "");
    let codes = output.lines().map(|line| line.parse::<f32>().unwrap());
    let codes = codes.map(|code| if code > 1e38 { f32::INFINITY } else { code });
    let expected = "[2.0, 1.0, inf, -1.0, 2.0, NaN]";
    assert_eq!(format!("{:?}", Vec::from_iter(codes)), expected);
    assert_eq!(format!("{:?}", texts.map(|(column, text)| policy.code(column, text))), expected);
}
