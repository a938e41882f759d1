//! Exported policies on simulated microcontrollers.

use std::f32::consts::TAU;
use std::fs;
use std::io::Read;
use std::time::Duration;

use assert_cmd::Command;
use itertools::Itertools;
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};
use serde_json::Value;

use crate::sandbox::{Outcomes, ROOT, Sandbox, assert_has, cells, is_exhaustive};

const STRICT: &str = "-Os -Wall -Wextra -Werror -Wconversion -Wshadow";
const AVR: &str = "avr-gcc -mmcu=atmega328p";

struct Board {
    compiler: &'static str,
    linking: &'static str,
    section: &'static str,
    simulator: &'static str,
    /// The bytes of rows that its flash has room for.
    room: usize,
}

const ATMEGA: Board = Board {
    compiler: AVR,
    linking: "",
    section: ".progmem.data",
    simulator: "simavr -m atmega328p -f 16000000",
    room: 20_000,
};
/// It stands in where a policy needs more than the ATmega328P's 2 KiB of RAM.
const LARGE_ATMEGA: Board = Board {
    compiler: "avr-gcc -mmcu=atmega1284p",
    simulator: "simavr -m atmega1284p -f 16000000",
    ..ATMEGA
};
/// It computes in software.
const CORTEX_M3: Board = Board {
    compiler: "arm-none-eabi-gcc -mcpu=cortex-m3 -ffreestanding",
    linking: "-nostdlib -Wl,--section-start=.vectors=0 -lgcc",
    section: ".rodata",
    simulator: "qemu-system-arm -M mps2-an385 -nographic -semihosting -nic none -kernel",
    room: 1 << 20,
};
/// Its FPU has a fused multiply-add, which the compiler uses where it may.
const CORTEX_M4: Board = Board {
    compiler: "arm-none-eabi-gcc -mcpu=cortex-m4 -mfloat-abi=hard -ffreestanding",
    simulator: "qemu-system-arm -M mps2-an386 -nographic -semihosting -nic none -kernel",
    ..CORTEX_M3
};

fn tool(sandbox: &Sandbox, words: &str) -> Command {
    let mut words = words.split_whitespace();
    let mut command = Command::new(words.next().unwrap());
    command.args(words).current_dir(sandbox.path("")).timeout(Duration::from_secs(300));
    command
}

/// Writes `policy.h`, and returns what `export` says of it.
fn export(sandbox: &Sandbox, policy: &str) -> Value {
    let export = sandbox.engine(&format!("export {policy} --to c")).json();
    sandbox.write("policy.h", export["header"].as_str().unwrap().as_bytes());
    export
}

/// Writes `t.csv`, whose columns are named by this stem and their numbers.
fn write_table(sandbox: &Sandbox, stem: &str, rows: &[Vec<u8>]) {
    let header = (0..rows[0].len()).map(|column| format!("{stem}{column}")).join(",");
    let lines = rows.iter().map(|row| row.iter().join(",")).join("\n");
    sandbox.write("t.csv", format!("{header}\n{lines}\n").as_bytes());
}

/// Holds each board to `predict` on `t.csv`, whose rows are these bytes, and to what `export` says.
fn assert_boards_agree(
    sandbox: &Sandbox,
    policy: &str,
    rows: &[Vec<u8>],
    classes: &[String],
    flag: &str,
) {
    let said = export(sandbox, policy);
    let predicted = cells(&sandbox.engine(&format!("predict {policy} t.csv")).outputs(0).0);
    let class = |row: &Vec<String>| classes.iter().position(|name| *name == row[1]);
    let expected = predicted[1..].iter().map(class).collect_vec();
    assert!(expected.len() == rows.len() && expected.iter().unique().count() > 2);
    sandbox.write("main.c", include_bytes!("main.c"));
    let promised = said["stack_bytes"].as_u64().unwrap();
    let painted = promised + 64;
    let flag = format!("{flag} -DPAINTED={painted}");
    // Beside the decision, the firmware holds a row and its own frame.
    let atmega = if painted as usize + rows[0].len() + 128 <= 2048 { ATMEGA } else { LARGE_ATMEGA };
    for Board { compiler, linking, section, simulator, room } in [atmega, CORTEX_M3, CORTEX_M4] {
        tool(sandbox, &format!("{compiler} -std=gnu99 {STRICT} {flag} -c main.c")).outputs(0);
        let data = format!(
            ".section {section}\n.global rows, rows_end\nrows: .incbin \"rows\"\nrows_end:\n"
        );
        sandbox.write("rows.s", data.as_bytes());
        let mut output = String::new();
        for part in rows.chunks(room / rows[0].len()) {
            sandbox.write("rows", &part.concat());
            tool(sandbox, &format!("{compiler} main.o rows.s -o main.elf {linking}")).outputs(0);
            let (out, err) = tool(sandbox, &format!("{simulator} main.elf")).outputs(0);
            output += &(out + &err);
        }
        let numbers = |kind: &str| {
            let words = output.split(kind).skip(1).map(|word| word.bytes().take(4));
            words
                .map(|word| word.fold(0, |sum, digit| 16 * sum + usize::from(digit - b'a')))
                .collect_vec()
        };
        let decisions = numbers("@d").into_iter().map(|number| number.checked_sub(1));
        assert_eq!(decisions.collect_vec(), expected, "{compiler}");
        assert_has(&output, &[&classes[1], "search"]);
        let stack = numbers("@s").into_iter().max().unwrap() as u64;
        println!("{compiler}: {stack} bytes of stack, of {promised}");
        assert!((promised / 2..=promised).contains(&stack), "{compiler}: {stack} of {promised}");
        if compiler.starts_with("avr") {
            let sizes = tool(sandbox, "avr-size -A main.o").outputs(0).0;
            let bytes = |prefix: &str| {
                let sections = sizes.lines().filter(|line| line.starts_with(prefix));
                sections
                    .map(|line| line.split_whitespace().nth(1).unwrap().parse::<u64>().unwrap())
                    .sum::<u64>()
            };
            assert!(bytes(".data") + bytes(".rodata") + bytes(".bss") < 32, "{sizes}");
            assert!(
                bytes(".progmem").abs_diff(said["flash_bytes"].as_u64().unwrap()) <= 128,
                "{sizes}"
            );
        }
    }
}

#[test]
#[cfg_attr(not(microcontrollers), ignore = "NOT RUN: needs the simulators in docs/testing.md")]
fn the_int8_mnist_policy_decides_rows_of_bytes_as_predict_does() {
    let sandbox = Sandbox::new();
    sandbox.cpu("run mnist-budget --quick --weights int8 --targets 0.999 --out run").outputs(0);
    let file = fs::File::open(format!("{ROOT}/data/mnist/t10k-images-idx3-ubyte.gz")).unwrap();
    let mut bytes = Vec::new();
    // The simulated AVR takes most of a second for a row.
    let count = if is_exhaustive() { 1_000 } else { 30 };
    flate2::read::GzDecoder::new(file).take(16 + 784 * count).read_to_end(&mut bytes).unwrap();
    let rows = bytes[16..].chunks(784).map(Vec::from).collect_vec();
    write_table(&sandbox, "", &rows);
    let policy = "run/policies/search-0.999.safetensors";
    assert_boards_agree(&sandbox, policy, &rows, &["even", "odd"].map(String::from), "-DBYTES");
}

#[test]
#[cfg_attr(not(microcontrollers), ignore = "NOT RUN: needs the simulators in docs/testing.md")]
fn a_searched_softmax_decides_rows_of_floats_as_predict_does() {
    let sandbox = Sandbox::new();
    let table = format!("{ROOT}/data/uci/landsat.csv.gz");
    let fit =
        format!("fit {table} --label label --target 0.95 --quick --max-parameters 500 --out run");
    let report = sandbox.cpu(&fit).json();
    let names =
        |field: &str| serde_json::from_value::<Vec<String>>(report["fit"][field].clone()).unwrap();
    let mut text = String::new();
    flate2::read::GzDecoder::new(fs::File::open(table).unwrap()).read_to_string(&mut text).unwrap();
    let text = text.lines().step_by(50).join("\n");
    sandbox.write("t.csv", text.as_bytes());
    let all = cells(&text);
    let places = names("columns")
        .iter()
        .map(|name| all[0].iter().position(|own| own == name).unwrap())
        .collect_vec();
    let floats = |row: &Vec<String>| {
        places.iter().flat_map(|&at| row[at].parse::<f32>().unwrap().to_le_bytes()).collect()
    };
    let rows = all[1..].iter().map(floats).collect_vec();
    assert_boards_agree(&sandbox, "run/policy.safetensors", &rows, &names("classes"), "");
}

#[test]
#[cfg_attr(not(microcontrollers), ignore = "NOT RUN: needs the simulators in docs/testing.md")]
fn a_searched_convolution_decides_1000_windows_as_predict_does() {
    let sandbox = Sandbox::new();
    let classes = ["fast", "medium", "slow"];
    let random = &mut ChaCha8Rng::seed_from_u64(0);
    // Each channel is a noisy sine of its own phase, as an 8-bit sensor would give it.
    let mut window = |class: usize| {
        let mut row = Vec::new();
        for level in [100.0, 128.0, 150.0] {
            let (cycles, phase) = ([7.0, 5.0, 3.0][class], random.random_range(0.0..TAU));
            let sine = (0..32_u8).map(|at| (phase + TAU * cycles * f32::from(at) / 32.0).sin());
            row.extend(sine.map(|x| (level + 40.0 * x + random.random_range(-40.0..40.0)) as u8));
        }
        row
    };
    let header = (0..96).map(|column| format!("x{column}")).join(",");
    let line = |at: usize| format!("{},{}", window(at % 3).iter().join(","), classes[at % 3]);
    let lines = (0..4000).map(line).join("\n");
    sandbox.write("sines.csv", format!("{header},y\n{lines}\n").as_bytes());
    let fit = "fit sines.csv --label y --window 3x32 --max-bytes 1024 --quick --out run";
    sandbox.cpu(fit).outputs(0);

    let policy = "run/policy.safetensors";
    let about = sandbox.engine(&format!("inspect {policy}")).json();
    assert_has(about["models"][0]["description"].as_str().unwrap(), &["filters of 1 x "]);
    assert!(about["size"]["bytes"].as_u64().unwrap() <= 1024);
    let rows = (0..1000).map(|at| window(at % 3)).collect_vec();
    write_table(&sandbox, "x", &rows);
    let classes = serde_json::from_value::<Vec<String>>(about["classes"].clone()).unwrap();
    assert_boards_agree(&sandbox, policy, &rows, &classes, "-DBYTES");
}

#[test]
#[cfg_attr(not(microcontrollers), ignore = "NOT RUN: needs the simulators in docs/testing.md")]
fn stored_convolutions_with_strides_and_means_decide_as_predict_does() {
    let sandbox = Sandbox::new();
    let random = &mut ChaCha8Rng::seed_from_u64(0);
    let rows = (0..60).map(|_| (0..189).map(|_| random.random_range(0..3)).collect()).collect_vec();
    write_table(&sandbox, "x", &rows);
    let policy = format!("{ROOT}/tests/fixtures/policy-format-5.safetensors");
    let classes = [0, 1, 2].map(|class| format!("class {class}"));
    assert_boards_agree(&sandbox, &policy, &rows, &classes, "-DBYTES");
}

#[test]
#[cfg_attr(not(microcontrollers), ignore = "NOT RUN: needs the simulators in docs/testing.md")]
fn on_avr_each_kind_of_model_compiles_and_a_cascade_stops_the_build() {
    let sandbox = Sandbox::new();
    let main = "#include \"policy.h\"\nint decide(const float *x) { return policy_decide(x); }\n";
    sandbox.write("main.c", main.as_bytes());
    let compile = |flags: &str| tool(&sandbox, &format!("{AVR} {STRICT} {flags} -c main.c"));
    for format in [1, 2, 4, 5] {
        export(&sandbox, &format!("{ROOT}/tests/fixtures/policy-format-{format}.safetensors"));
        for flags in
            ["-std=c99 -pedantic", "-x c++ -std=c++11", "-std=gnu99 -DPOLICY_STORAGE=__flash"]
        {
            compile(flags).outputs(0);
        }
    }
    export(&sandbox, &format!("{ROOT}/tests/fixtures/policy-format-1-cascade.safetensors"));
    compile("-std=c99").says(1, &["A cascade needs a 64-bit double"]);

    sandbox.write(
        "t.csv",
        crate::fit::table(200, 300, |row| if row[0] > 0.0 { "a" } else { "b" }).as_bytes(),
    );
    let fit =
        "fit t.csv --label answer --target 0.5 --hidden 32 --methods local-threshold --epochs 1";
    sandbox.cpu(&format!("{fit} --out run")).outputs(0);
    export(&sandbox, "run/policy.safetensors");
    compile("-std=c99").says(1, &["#error", "16-bit pointers", "--max-bytes"]);
    tool(&sandbox, &format!("{} {STRICT} -c main.c", CORTEX_M3.compiler)).outputs(0);
}
