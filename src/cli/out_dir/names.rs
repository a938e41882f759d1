//! The names of the files that a run writes beside its `results.json`.

use std::fs;
use std::path::{Component, Path, PathBuf};

use serde_json::Value;

/// The files in a folder that a run might overwrite, going by their names. Any may be a user's own.
pub(super) fn at_risk(folder: &Path) -> Vec<PathBuf> {
    let inside = |inner: &str, ours: fn(&str) -> Option<bool>| {
        let all = fs::read_dir(folder.join(inner)).into_iter().flatten().flatten();
        all.filter(move |file| file.file_name().to_str().and_then(ours) == Some(true))
            .map(|file| file.path())
    };
    let policies = inside("policies", |name| {
        let target = name.strip_suffix(".safetensors")?.rsplit_once('-')?.1;
        Some(target == "1" || target.starts_with("0."))
    });
    let examples = inside("examples", |name| {
        let kind = name.strip_suffix(".npy")?.rsplit('-').next()?;
        Some(["rows", "cloud", "labels", "scores", "decisions"].contains(&kind))
    });
    let names = [
        "policy.safetensors",
        "test-rows.csv",
        "report.html",
        "curves.csv",
        "curves.svg",
        "front.svg",
    ];
    let fixed = names.into_iter().map(|name| folder.join(name)).filter(|path| path.exists());
    fixed.chain(policies).chain(examples).collect()
}

/// A file that is absent or is not JSON gives null.
fn read_json(path: PathBuf) -> Value {
    serde_json::from_slice(&fs::read(path).unwrap_or_default()).unwrap_or_default()
}

/// The files of an audit that lies beside a policy, and would pass for one of the next.
pub(super) fn of_an_audit(folder: &Path) -> Vec<String> {
    let is_ours = read_json(folder.join("audit.json"))["experiment"] == "audit";
    let goes = is_ours && folder.join("policy.safetensors").exists();
    if goes { ["audit.json", "audit.html"].map(String::from).into() } else { Vec::new() }
}

/// The files that a folder's results say were written with them.
pub(super) fn listed(folder: &Path) -> Vec<String> {
    let results = read_json(folder.join("results.json"));
    // A results file is anyone's to edit, and must not name a file outside its folder.
    let is_inside =
        |name: &&str| Path::new(name).components().all(|part| matches!(part, Component::Normal(_)));
    let names = results["files"].as_array().into_iter().flatten().filter_map(Value::as_str);
    names.filter(is_inside).map(String::from).collect()
}
