//! A folder to run `engine` in, with a cache of its own; small data sets; the emulator.

use std::fs;
use std::io::Read;
use std::path::PathBuf;
use std::sync::LazyLock;

use assert_cmd::Command;
use serde_json::Value;

pub const ROOT: &str = env!("CARGO_MANIFEST_DIR");
pub const IDX_NAMES: [&str; 4] = [
    "train-images-idx3-ubyte",
    "train-labels-idx1-ubyte",
    "t10k-images-idx3-ubyte",
    "t10k-labels-idx1-ubyte",
];
/// A run on [`Sandbox::with_small_data`].
pub const SMALL: &str = "run mnist-odd-even --data-dir data --cloud-epochs 6 --epochs 4 --grid 3";

/// The first 331 training and 101 test images of MNIST, as the files of [`IDX_NAMES`].
pub static SMALL_FILES: LazyLock<[Vec<u8>; 4]> = LazyLock::new(|| first_images(331, 101));

fn first_images(train: u32, test: u32) -> [Vec<u8>; 4] {
    IDX_NAMES.map(|name| {
        let count: u32 = if name.starts_with("train") { train } else { test };
        let len = if name.contains("images") { 16 + count * 784 } else { 8 + count };
        let file = fs::File::open(format!("{ROOT}/data/mnist/{name}.gz")).unwrap();
        let mut bytes = Vec::new();
        flate2::read::GzDecoder::new(file).take(len.into()).read_to_end(&mut bytes).unwrap();
        bytes[4..8].copy_from_slice(&count.to_be_bytes());
        bytes
    })
}

/// Whether the tests on the emulator also do what takes too long for CI.
pub fn is_exhaustive() -> bool {
    std::env::var_os("EXHAUSTIVE").is_some()
}

pub struct Sandbox(tempfile::TempDir);

impl Sandbox {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn with_small_data() -> Self {
        Self::with_files(&SMALL_FILES)
    }

    pub fn with_images(train: u32, test: u32) -> Self {
        Self::with_files(&first_images(train, test))
    }

    fn with_files(files: &[Vec<u8>; 4]) -> Self {
        let sandbox = Self::new();
        for (name, bytes) in IDX_NAMES.iter().zip(files) {
            sandbox.write(&format!("data/{name}"), bytes);
        }
        sandbox
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, bytes: &[u8]) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), bytes).unwrap();
    }

    #[cfg(unix)]
    pub fn write_program(&self, name: &str, text: &str) {
        use std::os::unix::fs::PermissionsExt;

        self.write(name, text.as_bytes());
        fs::set_permissions(self.path(name), fs::Permissions::from_mode(0o755)).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn engine(&self, words: &str) -> Command {
        Command::from_std(self.process(words))
    }

    /// The same, for a test that stops it.
    pub fn process(&self, words: &str) -> std::process::Command {
        let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_engine"));
        command.current_dir(self.0.path()).env("ENGINE_CACHE_DIR", self.path("cache"));
        command.args(words.split_whitespace());
        command
    }

    pub fn cpu(&self, words: &str) -> Command {
        self.engine(&format!("{words} --device cpu"))
    }

    /// With the emulator in reach. The words choose the device.
    pub fn emulated(&self, words: &str) -> Command {
        let mut command = self.engine(words);
        command.env("LD_LIBRARY_PATH", LIBCUDA.parent().unwrap());
        command
    }
}

/// The emulator's `libcuda.so`.
pub static LIBCUDA: LazyLock<PathBuf> =
    LazyLock::new(|| script("emulated").arg("--library").outputs(0).0.trim().into());

/// One of `scripts/`, set to use the engine under test.
pub fn script(name: &str) -> Command {
    let mut command = Command::new(format!("{ROOT}/scripts/{name}"));
    command.env("ENGINE", env!("CARGO_BIN_EXE_engine"));
    command
}

/// The compiler that built the kernels.
pub fn nvcc() -> PathBuf {
    fs::read_to_string(concat!(env!("OUT_DIR"), "/ptx/nvcc-path")).unwrap().into()
}

/// Fails unless the kernels are from the pinned compiler, for the default GPUs.
pub fn require_pinned_build() {
    if !cfg!(pinned_kernels) {
        panic!("build with scripts/install-nvcc's compiler, for sm_80");
    }
}

pub trait Outcomes {
    /// Standard output and standard error, given that the exit status is `status`.
    fn outputs(&mut self, status: i32) -> (String, String);

    fn json(&mut self) -> Value;

    /// Exits with `status`, and says each of `parts` on standard error.
    #[track_caller]
    fn says(&mut self, status: i32, parts: &[&str]) {
        assert_has(&self.outputs(status).1, parts);
    }
}

impl Outcomes for Command {
    #[track_caller]
    fn outputs(&mut self, status: i32) -> (String, String) {
        let output = self.output().unwrap();
        let [out, err] =
            [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        assert_eq!(output.status.code(), Some(status), "{out}\n{err}");
        (out, err)
    }

    #[track_caller]
    fn json(&mut self) -> Value {
        serde_json::from_str(&self.arg("--json").outputs(0).0).unwrap()
    }
}

#[track_caller]
pub fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in:\n{text}");
    }
}

/// Of CSV, with the header first.
pub fn cells(text: &str) -> Vec<Vec<String>> {
    let mut reader = csv::ReaderBuilder::new().has_headers(false).from_reader(text.as_bytes());
    reader.deserialize().map(Result::unwrap).collect()
}

pub fn rows(report: &Value) -> &[Value] {
    report["results"].as_array().unwrap()
}

pub fn figure(report: &Value, method: &str, target: f64, field: &str) -> f64 {
    let row = rows(report).iter().find(|row| row["method"] == method && row["target"] == target);
    row.unwrap()[field].as_f64().unwrap()
}

/// Two runs of all seven methods have each usage within `tolerance`. Targets are within .02 of 1, so
/// each agreement must be within a tenth of that.
#[track_caller]
pub fn assert_close(one: &Value, other: &Value, tolerance: f64) {
    assert_eq!((rows(one).len(), rows(other).len()), (21, 21));
    for (a, b) in rows(one).iter().zip(rows(other)) {
        for (field, tolerance) in [("usage", tolerance), ("agreement", tolerance / 10.0)] {
            let gap = (a[field].as_f64().unwrap() - b[field].as_f64().unwrap()).abs();
            assert!(gap <= tolerance + 1e-12, "{field} differs by {gap}:\n{a}\n{b}");
        }
    }
}

/// `FILE:LINE` of the first line that has this text.
pub fn line_with(file: &str, text: &str) -> String {
    let source = fs::read_to_string(format!("{ROOT}/{file}")).unwrap();
    let line = source.lines().position(|line| line.contains(text)).unwrap() + 1;
    format!("{}:{line}", file.rsplit('/').next().unwrap())
}
