use std::fs;

use proptest::prelude::*;
use proptest::sample::{Index, select};
use safetensors::{Dtype, SafeTensors};
use serde_json::Value;
use tempfile::tempdir;

use super::*;
use crate::error::Result;
use crate::policy::container::{NEWEST_FORMAT, seal};
use crate::store::sha256;
use crate::testing::seeded;

const MODELS: &[u8] = include_bytes!("../../../tests/fixtures/policy-format-1.safetensors");
const CASCADE: &[u8] =
    include_bytes!("../../../tests/fixtures/policy-format-1-cascade.safetensors");
const INT8: &[u8] = include_bytes!("../../../tests/fixtures/policy-format-2.safetensors");
const STRIDED: &[u8] = include_bytes!("../../../tests/fixtures/policy-format-5.safetensors");
const STEPS: &[u8] = include_bytes!("../../../tests/fixtures/policy-format-6.safetensors");

fn load(bytes: &[u8]) -> Result<Policy> {
    let folder = tempdir().unwrap();
    let path = folder.path().join("policy.safetensors");
    fs::write(&path, bytes).unwrap();
    Policy::load(path)
}

fn parts(file: &[u8]) -> (&str, &[u8]) {
    let (length, rest) = file.split_first_chunk().unwrap();
    let (header, body) = rest.split_at(u64::from_le_bytes(*length) as usize);
    (str::from_utf8(header).unwrap(), body)
}

/// With the right length and checksum.
fn joined(header: &str, body: &[u8]) -> Vec<u8> {
    let mut file = [&(header.len() as u64).to_le_bytes(), header.as_bytes(), body].concat();
    seal(&mut file);
    file
}

fn edited(file: &[u8], old: &str, new: &str) -> Vec<u8> {
    let (header, body) = parts(file);
    assert!(header.contains(old), "{old}");
    joined(&header.replacen(old, new, 1), body)
}

/// Saves a policy and loads it again, which must give the same policy in the newest format.
fn reloaded(policy: &Policy) -> Policy {
    let folder = tempdir().unwrap();
    let path = folder.path().join("new/policy.safetensors");
    policy.save(&path).unwrap();
    let (back, bytes) = (Policy::load(&path).unwrap(), fs::read(&path).unwrap());
    assert!(back.rule == policy.rule && back.scaling == policy.scaling);
    assert!(back.about == policy.about && back.preprocessing == policy.preprocessing);
    assert_eq!((back.columns(), back.classes()), (policy.columns(), policy.classes()));
    assert_eq!(back.file, Some((NEWEST_FORMAT, sha256(&[&bytes]))));
    assert!(back.to_bytes().unwrap() == bytes && SafeTensors::deserialize(&bytes).is_ok());
    back
}

/// Whether `new` has all that `old` has. The metadata's values are JSON within strings.
fn keeps(new: &Value, old: &Value) -> bool {
    let inner = |text: &Value| serde_json::from_str::<Value>(text.as_str()?).ok();
    match (new, old) {
        (_, Value::Object(old)) => old.iter().all(|(key, old)| {
            ["format", "version", "sha256"].contains(&key.as_str()) || keeps(&new[key], old)
        }),
        (Value::Array(new), Value::Array(old)) => {
            new.len() == old.len() && new.iter().zip(old).all(|(new, old)| keeps(new, old))
        }
        _ => new == old || inner(new).zip(inner(old)).is_some_and(|(new, old)| keeps(&new, &old)),
    }
}

/// A fixture's policy after a save and a reload, which must lose nothing that the fixture has.
fn opened_whole(file: &[u8], format: u64) -> Policy {
    let policy = load(file).unwrap();
    assert_eq!((policy.format(), policy.sha256().unwrap()), (format, sha256(&[file])));
    let saved = policy.to_bytes().unwrap();
    let [new, old] = [&saved[..], file].map(|file| serde_json::from_str(parts(file).0).unwrap());
    assert!(keeps(&new, &old) && parts(&saved).1 == parts(file).1);
    reloaded(&policy)
}

#[test]
fn every_kind_comes_back_as_it_was_saved() {
    let mut samples = Samples::new(4);
    let mut silent = samples.policy(12, 12, Rule::Models(Vec::new()));
    (silent.columns, silent.classes) = (awkward_names(), awkward_names());
    silent.about =
        About { source: awkward_names().concat(), target: None, certificate: None, ..about() };
    silent.scaling.centre[..3].copy_from_slice(&[f32::MAX, 1e-45, 7.038531e-26]);
    let mut all = samples.every_kind();
    all.extend([silent, one_column_each([f32::NEG_INFINITY, 1e-45])]);
    all.extend([false, true].map(|as_cascade| Samples::new(0).encoded(as_cascade)));
    for policy in &all {
        reloaded(policy);
    }
}

#[test]
fn files_of_each_format_open_whole_and_decide_as_recorded() {
    let decisions = |file: &[u8], format| {
        let policy = opened_whole(file, format);
        assert_eq!(policy.certificate(), about().certificate.as_ref());
        let show = |r: usize| {
            let value = |c: usize| ((r * r * 7 + r * c * 13 + c * c * 5) % 41) as f32 / 10.0 - 2.0;
            let row = Vec::from_iter((0..policy.columns().len()).map(value));
            let Decision { answer, stage, .. } = policy.decide(&row).unwrap();
            let stage = stage.map(|stage| format!("@{stage} ")).unwrap_or_default();
            answer.map_or("-".into(), |answer| answer.to_string()) + &stage
        };
        String::from_iter((0..if policy.is_cascade() { 16 } else { 40 }).map(show))
    };
    assert_eq!(decisions(MODELS, 1), "----11--1-1--121-------------111---1-11-");
    assert_eq!(
        decisions(CASCADE, 1),
        "1@1 2@1 1@3 2@3 1@1 2@1 2@1 3@3 1@3 3@3 2@1 3@3 1@1 1@3 1@3 3@3 "
    );
    assert_eq!(decisions(INT8, 2), "-011----11-01-0-11-11111-0-0---0111-1---");
    assert_eq!(decisions(STRIDED, 5), "-1-0--2--0--00---2-122----0021--2-021---");
    let steps = opened_whole(STEPS, 6);
    let show = |r: u8| {
        answer(
            &steps,
            &[
                f32::NAN,
                f32::from(r) / 8.0 - 2.0,
                (r % 3).into(),
                [-1.0, 2.0, f32::NAN][usize::from(r / 3 % 3)],
            ],
        )
    };
    assert_eq!(
        String::from_iter((0..32).map(|r| show(r).map_or("-".into(), |class| class.to_string()))),
        "--0---0-0--0-2-0-022222222222-22"
    );
    let tensors = SafeTensors::deserialize(STRIDED).unwrap();
    let line = tensors.tensor("voices.1.nets.0.layers.0.weight").unwrap();
    assert_eq!(line.shape(), [4, 3, 1, 5]);
    let tensors = SafeTensors::deserialize(INT8).unwrap();
    let first = tensors.tensor("voices.0.nets.0.layers.0.weight").unwrap();
    assert_eq!((first.dtype(), first.shape()), (Dtype::I8, &[9, 12][..]));
    let tensors = SafeTensors::deserialize(MODELS).unwrap();
    let conv = tensors.tensor("voices.0.nets.1.layers.0.weight").unwrap();
    assert_eq!((conv.dtype(), conv.shape()), (Dtype::F32, &[2, 2, 2, 2][..]));
}

#[test]
fn a_refusal_gives_the_cause_and_the_fix() {
    says(Policy::load("no/such/policy.safetensors"), &["cannot be read"]);
    says(load(b""), &["policy.safetensors: is damaged: it is empty. Copy the file again"]);
    says(load(b"a,b,answer\n1,2,yes\n"), &["is not a policy"]);
    says(load(&joined("{}", b"")), &["is not a policy: it is safetensors"]);
    says(load(&MODELS[..100]), &["truncated, and ends at byte 100 within its header"]);
    says(load(&MODELS[..MODELS.len() - 1]), &["within its tensors"]);
    says(load(&[MODELS, b"\n"].concat()), &["after its last tensor"]);
    says(load(b"\xff\xff\xff\xff\xff\xff\xff\xff{}"), &["claims a header of"]);
    let newer = "newer policy format 7, and this engine reads up to format 6. Upgrade";
    for (file, old, new, part) in [
        (MODELS, r#""format":"1""#, r#""format":"7""#, newer),
        (INT8, r#"top\":2"#, r#"top\":4"#, "pools outside its input"),
        (INT8, r#"window\":3"#, r#"window\":0"#, "pools outside its input"),
        (INT8, "int8", "f32", "should be F32 [9, 12], and is I8"),
        (MODELS, "[2,2,2,2]", "[2,8]", "should be F32 [2, 2, 2, 2], and is F32 [2, 8]"),
        (MODELS, r#"outputs\":9"#, r#"outputs\":4000000000"#, "too large"),
        (MODELS, r#"nets\":2"#, r#"nets\":1"#, "belongs to no layer"),
        (MODELS, r#"\"inf\""#, r#"\"NaN\""#, "not a number"),
        (MODELS, r#""classes""#, r#""labels""#, "has no \"classes\""),
        (STRIDED, r#"stride\":2"#, r#"stride\":0"#, "model 0 has a layer 0 that has a stride of 0"),
        (STRIDED, r#"stride\":2"#, r#"stride\":4294967296"#, "too large a stride"),
        (STRIDED, r#"stride\":2"#, r#"stride\":7"#, "layer 1 that has a window that does not fit"),
        (STRIDED, r#"window\":3"#, r#"window\":8"#, "does not fit, on an input of [3, 7, 9]"),
        (STRIDED, r#"window\":5"#, r#"window\":64"#, "does not fit, on an input of [3, 1, 63]"),
        (STRIDED, r#"window\":5"#, r#"window\":0"#, "a window that does not fit"),
        (STEPS, r#"column\":3"#, r#"column\":4"#, "its selection is unsound"),
        (STEPS, r#"column\":3"#, r#"column\":2"#, "its selection is unsound"),
        (CASCADE, "[4,0]", "[4,9]", "beyond the 7"),
        (CASCADE, "[4,0]", "[]", "0 columns"),
    ] {
        says(load(&edited(file, old, new)), &[part]);
    }
}

#[test]
fn no_flipped_bit_and_no_cut_goes_unseen() {
    for at in 0..CASCADE.len() {
        let mut flipped = CASCADE.to_vec();
        flipped[at] ^= 1 << (at % 8);
        assert!(file::decode(&flipped).is_err() && file::decode(&CASCADE[..at]).is_err(), "{at}");
    }
}

/// What is not refused must be fit for every use.
fn refused_or_sound(bytes: &[u8]) {
    match file::decode(bytes) {
        Err(refusal) => assert!(refusal.problem.len() < 1500 && !refusal.problem.contains('\n')),
        Ok(policy) => {
            let decision = policy.decide(&vec![0.5; policy.columns().len()]).unwrap();
            assert!(decision.answer.is_none_or(|answer| answer < policy.classes().len()));
            assert!(policy.to_c().ends_with("#endif\n"));
            assert_eq!(file::decode(&policy.to_bytes().unwrap()).unwrap().rule, policy.rule);
        }
    }
}

const WORDS: &[&str] = &["{", "}", "[", "]", ":", ",", "1", "\"a\"", "\"__metadata__\""];
const NUMBERS: &[&str] = &[
    "0",
    "1",
    "2",
    "3",
    "7",
    "255",
    "256",
    "-1",
    "1e999",
    "4194304",
    "4294967296",
    "2305843009213693951",
    "9223372036854775808",
    "18446744073709551615",
];

proptest! {
    #![proptest_config(seeded(1000, 7))]

    #[test]
    fn arbitrary_bytes_are_refused(
        bytes in prop::collection::vec(any::<u8>(), 0..60),
        words in prop::collection::vec(select(WORDS), 0..12),
    ) {
        prop_assert!(file::decode(&bytes).is_err());
        let header = String::from("{") + &words.concat();
        prop_assert!(file::decode(&joined(&header, &bytes)).is_err());
    }

    #[test]
    fn mutated_bytes_are_refused_or_sound(
        original in select(&[MODELS, CASCADE, INT8, STRIDED]),
        edits in prop::collection::vec((any::<Index>(), 0..8, any::<u8>()), 1..4),
    ) {
        let mut bytes = original.to_vec();
        for (at, edit, byte) in edits {
            let at = at.index(bytes.len());
            match edit {
                0 => bytes.insert(at, byte),
                1 => _ = bytes.remove(at),
                2..5 => bytes[at] ^= 1 << (byte % 8),
                _ => bytes[at] = byte,
            }
        }
        prop_assert!(bytes == original || file::decode(&bytes).is_err());
        seal(&mut bytes);
        refused_or_sound(&bytes);
    }

    #[test]
    fn other_sizes_under_a_right_checksum_are_refused_or_sound(
        original in select(&[MODELS, CASCADE, INT8, STRIDED]),
        edits in prop::collection::vec((any::<Index>(), select(NUMBERS)), 1..3),
    ) {
        let (header, body) = parts(original);
        let mut header = header.to_owned();
        for (which, number) in edits {
            let starts = Vec::from_iter((1..header.len()).filter(|&at| {
                matches!(header.as_bytes()[at - 1..=at], [b':' | b',' | b'[', b'0'..=b'9'])
            }));
            let start = *which.get(&starts);
            let digits = header[start..].bytes().take_while(u8::is_ascii_digit).count();
            header.replace_range(start..start + digits, number);
        }
        refused_or_sound(&joined(&header, body));
    }
}

#[test]
fn a_file_of_format_3_opens_whole_and_decides_as_recorded() {
    let bytes = include_bytes!("../../../tests/fixtures/policy-format-3.safetensors");
    let policy = opened_whole(bytes, 3);
    let decide = |(a, colour, b)| answer(&policy, &[a, policy.code(1, colour), b]);
    let answered = [(2.0, "Red", 0.0), (-2.0, "blue", f32::NAN)];
    let deferred = [(2.0, "pink", 0.0), (90.0, "red", 0.0), (2.0, "", 0.0)];
    assert_eq!((answered.map(decide), deferred.map(decide)), ([Some(1), Some(0)], [None; 3]));
}

#[test]
fn a_file_of_format_4_opens_whole_and_decides_as_recorded() {
    let bytes = include_bytes!("../../../tests/fixtures/policy-format-4.safetensors");
    let policy = opened_whole(bytes, 4);
    assert_eq!(policy.class_type(), crate::api::ClassType::Integer);
    assert_eq!(policy.about.group.as_deref(), Some("user"));
    let decide = |(a, rooms, b)| answer(&policy, &[a, policy.code(1, rooms), b]);
    let rows =
        [(2.0, "5+", 0.0), (-2.0, "1", 0.0), (-2.0, "1", 5e3), (2.0, "0", 0.0), (90.0, "2", 0.0)];
    assert_eq!(rows.map(decide), [Some(1), Some(0), Some(0), None, None]);
    says(load(&edited(bytes, r#"clip\":[[4,"#, r#"clip\":[[5,"#)), &["clipping is unsound"]);
    says(load(&edited(bytes, "integer", "boolean")), &["not of their type"]);
}

#[test]
fn a_file_that_lists_no_codes_has_the_places_for_numbers_among_text() {
    let names = ["1", "2", "5+"].map(String::from);
    assert_eq!(crate::tables::Categories::unlisted_codes(&names), [0.0, 1.0, 2.0]);
}
