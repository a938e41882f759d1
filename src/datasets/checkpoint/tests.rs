use std::fs;

use half::{bf16, f16};
use proptest::prelude::*;
use tempfile::tempdir;

use super::*;
use crate::datasets::pickle::MOST_STEPS;
use crate::testing::{says, seeded};

fn text(text: &str) -> Vec<u8> {
    [&b"X"[..], &(text.len() as u32).to_le_bytes(), text.as_bytes()].concat()
}

fn int(int: i64) -> Vec<u8> {
    [&b"\x8a\x08"[..], &int.to_le_bytes()].concat()
}

fn tuple(items: &[Vec<u8>]) -> Vec<u8> {
    [b"(", &items.concat()[..], b"t"].concat()
}

fn call(function: &str, arguments: &[Vec<u8>]) -> Vec<u8> {
    [format!("c{function}\n").as_bytes(), &tuple(arguments), b"R"].concat()
}

fn dict(entries: &[(&str, Vec<u8>)]) -> Vec<u8> {
    let items: Vec<_> = entries.iter().flat_map(|(key, it)| [text(key), it.clone()]).collect();
    [&call("collections\nOrderedDict", &[])[..], b"(", &items.concat(), b"u"].concat()
}

/// A reference to the one storage of this type, whose key is the type's name.
fn storage(kind: &str, view: Vec<u8>) -> Vec<u8> {
    let class = format!("ctorch\n{kind}Storage\n").into_bytes();
    [tuple(&[text("storage"), class, text(kind), text("cuda:0"), int(6), view]), b"Q".into()]
        .concat()
}

fn tensor_of(storage: Vec<u8>, offset: i64, shape: &[i64], strides: &[i64]) -> Vec<u8> {
    let ints = |ints: &[i64]| tuple(&ints.iter().copied().map(int).collect::<Vec<_>>());
    let arguments = [storage, int(offset), ints(shape), ints(strides), vec![0x89], dict(&[])];
    call("torch._utils\n_rebuild_tensor_v2", &arguments)
}

fn tensor(kind: &str, offset: i64, shape: &[i64], strides: &[i64]) -> Vec<u8> {
    tensor_of(storage(kind, b"N".into()), offset, shape, strides)
}

/// The numbers 0 to 5.
fn elements(kind: &str) -> Vec<u8> {
    let element = |number: u8| match kind {
        "Half" => f16::from(number).to_le_bytes().to_vec(),
        "BFloat16" => bf16::from(number).to_le_bytes().into(),
        "Float" => f32::from(number).to_le_bytes().into(),
        "Double" => f64::from(number).to_le_bytes().into(),
        _ => i64::from(number).to_le_bytes().into(),
    };
    (0..6).flat_map(element).collect()
}

fn saved(object: &[u8], kinds: &[&str]) -> Vec<u8> {
    let magic = [&b"\x8a\x0a"[..], &torch::MAGIC].concat();
    let keys: Vec<_> = kinds.iter().flat_map(|kind| text(kind)).collect();
    let pickles = [&magic[..], b"M\xe9\x03", b"}", object, &[b"](", &keys[..], b"e"].concat()];
    let pickles = pickles.map(|pickle| [b"\x80\x02", pickle, b"."].concat());
    let storages = kinds.iter().map(|kind| [6u64.to_le_bytes().into(), elements(kind)].concat());
    pickles.into_iter().chain(storages).flatten().collect()
}

const KINDS: [&str; 5] = ["Long", "Half", "Float", "BFloat16", "Double"];

/// A matrix of each type, beside an optimiser and a score.
fn sample_torch() -> Vec<u8> {
    let names = KINDS.map(|kind| format!("module.{kind}"));
    let entries = [0, 1, 2, 3, 4].map(|at| (&*names[at], tensor(KINDS[at], 0, &[2, 3], &[3, 1])));
    let state = [dict(&entries), dict(&[("_metadata", dict(&[]))]), b"b".into()].concat();
    let momentum = dict(&[("momentum", tensor("Float", 0, &[6], &[1]))]);
    let score = b"G\x40\x57\0\0\0\0\0\0".into();
    saved(&dict(&[("optimizer", momentum), ("state_dict", state), ("best", score)]), &KINDS)
}

/// The same matrices.
fn sample_safetensors() -> Vec<u8> {
    let dtypes = [Dtype::I64, Dtype::F16, Dtype::F32, Dtype::BF16, Dtype::F64];
    let bytes = KINDS.map(elements);
    let view = |at: usize| TensorView::new(dtypes[at], vec![2, 3], &bytes[at]).unwrap();
    safetensors::serialize((0..5).map(|at| (format!("module.{}", KINDS[at]), view(at))), None)
        .unwrap()
}

fn load(file: &[u8]) -> Result<Tensors> {
    let folder = tempdir().unwrap();
    fs::write(folder.path().join("weights"), file).unwrap();
    read(&folder.path().join("weights"))
}

fn stored(shape: &[usize], values: &[u8]) -> Stored {
    Stored { shape: shape.into(), values: values.iter().copied().map(f32::from).collect() }
}

#[test]
fn both_formats_give_every_float_type_and_drop_counters() {
    let matrix = |kind: &&str| (kind.to_string(), stored(&[2, 3], &[0, 1, 2, 3, 4, 5]));
    let expected: Tensors = KINDS[1..].iter().map(matrix).collect();
    assert_eq!(load(&sample_torch()).unwrap(), expected);
    assert_eq!(load(&sample_safetensors()).unwrap(), expected);
}

#[test]
fn strides_and_offsets_are_honoured() {
    let view = storage("Float", tuple(&[text("view"), int(2), int(4)]));
    let scalar = tensor("Float", 5, &[], &[]);
    for (tensor, expected) in [
        (tensor("Float", 0, &[3, 2], &[1, 3]), stored(&[3, 2], &[0, 3, 1, 4, 2, 5])),
        (tensor("Float", 1, &[2, 2], &[0, 2]), stored(&[2, 2], &[1, 3, 1, 3])),
        (tensor("Float", 0, &[0, 3], &[3, 1]), stored(&[0, 3], &[])),
        (tensor_of(view, 1, &[2], &[1]), stored(&[2], &[3, 4])),
        (call("torch._utils\n_rebuild_parameter", &[scalar, vec![0x88]]), stored(&[], &[5])),
    ] {
        assert_eq!(load(&saved(&dict(&[("w", tensor)]), &["Float"])).unwrap()["w"], expected);
    }
}

#[test]
fn what_pytorchs_safe_loader_allows_may_stand_beside_the_weights() {
    let list = [b"]", &int(30)[..], b"a"].concat();
    let counts = [b"}", &int(30)[..], &int(1), b"s"].concat();
    let object = dict(&[
        ("milestones", call("collections\nCounter", &[counts])),
        ("device", call("torch\ndevice", &[text("cuda"), int(0)])),
        ("shape", call("torch\nSize", &[tuple(&[int(2)])])),
        ("dtype", b"ctorch\nbfloat16\n".into()),
        ("seen", call("__builtin__\nset", &[list])),
        ("frozen", [b"\x8f(", &int(1)[..], b"\x90"].concat()),
        ("w", tensor("Float", 4, &[2], &[1])),
    ]);
    assert_eq!(load(&saved(&object, &["Float"])).unwrap()["w"], stored(&[2], &[4, 5]));
    says(load(&saved(&call("torch\nload", &[]), &[])), &["Nothing was run"]);
}

#[test]
fn older_and_newer_pickles_are_read() {
    let w = tensor("Float", 4, &[2], &[1]);
    let pairs = [b"]]U\x01wa", &w[..], b"aa"].concat();
    let python_2 = call("collections\nOrderedDict", &[pairs]);
    let framed = b"\x95\0\0\0\0\0\0\0\0\x8c\x0bcollections\x94\x8c\x0bOrderedDict\x94\x93)R";
    let protocol_4 = [&framed[..], b"\x8c\x01w\x94Nsh\x02", &w, b"s"].concat();
    for object in [python_2, protocol_4] {
        assert_eq!(load(&saved(&object, &["Float"])).unwrap()["w"], stored(&[2], &[4, 5]));
    }
}

#[test]
fn what_is_written_is_read_back() {
    let odd = Stored { shape: vec![1, 3], values: vec![0.1, f32::MIN_POSITIVE / 2.0, f32::MAX] };
    let tensors = Tensors::from([("a".into(), odd), ("b".into(), stored(&[], &[7]))]);
    says(to_bytes(&[("a".into(), stored(&[2], &[7]))].into()), &["cannot be saved"]);
    assert_eq!(load(&to_bytes(&tensors).unwrap()).unwrap(), tensors);
    says(read(&tempdir().unwrap().path().join("absent")), &["absent: cannot be read"]);
}

#[test]
fn any_other_function_is_named_and_refused() {
    let nested = dict(&[("w", tensor("Float", 0, &[], &[])), ("x", call("posix\nsystem", &[]))]);
    for (file, name) in [
        (saved(&nested, &["Float"]), "posix.system at byte"),
        (saved(&[text("builtins"), text("eval"), vec![0x93]].concat(), &[]), "builtins.eval"),
        (saved(b"(ios\npopen\n", &[]), "os.popen"),
        (saved(&call("torch\nload", &[]), &[]), "torch.load"),
        (saved(&call("torch.storage\n_load_from_bytes", &[]), &[]), "._load_from_bytes"),
        (b"cos\nsystem\n(S'true'\ntR.".into(), "os.system at byte 0"),
        (b"c\x1b[2J\nf\n".into(), "\\x1b[2J.f"),
    ] {
        says(load(&file), &["weights: names the function", name, "Nothing was run"]);
    }
}

#[test]
fn a_bad_file_is_named_with_its_fault() {
    let one = |tensor| saved(&dict(&[("w", tensor)]), &["Float"]);
    let w = tensor("Float", 0, &[6], &[1]);
    let nested = dict(&[("b", dict(&[("w", w.clone())]))]);
    let safetensors = sample_safetensors();
    let byte = TensorView::new(Dtype::F8_E4M3, vec![1], &[0]).unwrap();
    for (file, fault) in [
        (Vec::new(), "is empty"),
        (b"PK\x03\x04".into(), "is a zip file that cannot be read"),
        (b"version https".into(), "starts \"version https\""),
        (b"\x80\x02}.".into(), "not one that torch.save wrote"),
        (saved(&dict(&[("a", nested)]), &["Float"]), "no floating-point"),
        (saved(&dict(&[("w", w.clone()), ("module.w", w.clone())]), &["Float"]), "w twice"),
        (saved(&dict(&[("w", w)]), &[]), "w with no storage"),
        (one(tensor("Float", 1, &[6], &[1])), "w that reaches outside"),
        (one(tensor("Float", 0, &[4], &[i64::MAX])), "w that reaches outside"),
        (one(tensor("Float", 5, &[2], &[-1])), "w that is malformed"),
        (one(tensor("Float", 0, &[2, 3], &[1])), "w that is malformed"),
        (one(tensor("Float", 0, &[1 << 40], &[0])), "more values than"),
        (one(tensor("Float", 0, &[1 << 40, 1 << 40], &[0, 0])), "more values than"),
        (saved(b"h\x07", &[]), "malformed pickle at byte 27"),
        (saved(b"\x82\x01", &[]), "instruction 0x82"),
        (safetensors[..safetensors.len() - 1].into(), "is truncated"),
        ([&safetensors[..], &[0]].concat(), "too long"),
        (b"\xff\xff\xff\xff\0\0\0\0{".into(), "header of 4294967295 bytes"),
        (b"\x01\0\0\0\0\0\0\0{".into(), "malformed header"),
        (safetensors::serialize([("w", byte)], None).unwrap(), "w of type F8_E4M3"),
    ] {
        says(load(&file), &["weights: ", fault]);
    }
}

#[test]
fn depth_cycles_and_repeats_exhaust_nothing() {
    let deep = [&b")"[..], &vec![0x85; 200_000]].concat();
    says(load(&saved(&deep, &[])), &["no floating-point"]);
    let cycle = [b"}q\0", &text("state_dict")[..], b"h\0s"].concat();
    says(load(&saved(&cycle, &[])), &["no floating-point"]);
    says(load(&saved(&vec![b'N'; MOST_STEPS], &[])), &["steps"]);

    let pairs = [b"ccollections\nOrderedDict\nq\0((NN\x86q\x01", &b"h\x01".repeat(9999)[..]];
    let copies = [&pairs.concat()[..], b"ttq\x02", &b"h\0h\x02R".repeat(9999)].concat();
    says(load(&saved(&copies, &[])), &["steps"]);
}

#[test]
fn a_file_cut_anywhere_is_refused() {
    for file in [sample_torch(), sample_safetensors()] {
        assert!((0..file.len()).all(|length| parse(&file[..length]).is_err()));
    }
}

proptest! {
    #![proptest_config(seeded(4000, 32))]

    #[test]
    fn a_mutated_file_is_refused_or_gives_sound_tensors(
        torch in prop::bool::weighted(0.8),
        edits in prop::collection::vec((any::<prop::sample::Index>(), 0..4, any::<u8>()), 1..4),
    ) {
        let mut file = if torch { sample_torch() } else { sample_safetensors() };
        for (at, edit, byte) in edits {
            let at = at.index(file.len());
            match edit {
                0 => file.insert(at, byte),
                1 => drop(file.remove(at)),
                2 => file[at] ^= 1 << (byte % 8),
                _ => file[at] = byte,
            }
        }
        let tensors = parse(&file).unwrap_or_default();
        for Stored { shape, values } in tensors.values() {
            prop_assert_eq!(shape.iter().product::<usize>(), values.len());
        }
        prop_assert!(tensors.values().map(|it| it.values.len()).sum::<usize>() <= file.len());
    }
}

/// As a current `torch.save` writes it.
fn zipped(object: &[u8], more: &[(&str, &[u8])]) -> Vec<u8> {
    let mut zip = zip::ZipWriter::new(std::io::Cursor::new(Vec::new()));
    let (pickle, floats) = ([b"\x80\x02", object, b"."].concat(), elements("Float"));
    for (name, bytes) in
        [("data.pkl", &pickle[..]), ("data/Float", &floats), ("version", b"3\n")].iter().chain(more)
    {
        zip.start_file(format!("best/{name}"), zip::write::SimpleFileOptions::default()).unwrap();
        std::io::Write::write_all(&mut zip, bytes).unwrap();
    }
    zip.finish().unwrap().into_inner()
}

#[test]
fn a_zip_is_read_wherever_its_weights_are_and_whatever_wrapped_them() {
    let weights =
        |name: &str| dict(&[(name, tensor_of(storage("Float", Vec::new()), 1, &[2], &[2]))]);
    let expected = Tensors::from([("fc.w".into(), stored(&[2], &[1, 3]))]);
    let others = [("epoch", int(3)), ("optimizer_state_dict", dict(&[("state", weights("step"))]))];
    let under = |key| dict(&[&others[..], &[(key, weights("_orig_mod.module.fc.w"))]].concat());
    let twice = dict(&[("ema", weights("other")), ("model", weights("fc._orig_mod.w"))]);
    for object in [weights("fc.w"), under("model_state_dict"), under("my_weights"), twice] {
        assert_eq!(parse(&zipped(&object, &[("byteorder", b"little")])).unwrap(), expected);
    }
    let refusal = |object: &[u8], more| parse(&zipped(object, more)).unwrap_err().problem;
    let both = dict(&[("a", weights("w")), ("b", weights("w"))]);
    assert!(refusal(&both, &[]).contains("each of a and b"));
    assert!(refusal(&call("posix\nsystem", &[text("ls")]), &[]).contains("posix.system"));
    assert!(refusal(&weights("w"), &[("byteorder", b"big")]).contains("big-endian"));
    assert!(refusal(&weights("w"), &[("constants.pkl", b"")]).contains("TorchScript"));
}
