use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

use super::*;
use crate::tables::npy::to_bytes;

pub fn npz(method: CompressionMethod, arrays: &[(&str, &[u8])]) -> Vec<u8> {
    let mut zip = ZipWriter::new(Cursor::new(Vec::new()));
    for (name, bytes) in arrays {
        zip.start_file(name, SimpleFileOptions::default().compression_method(method)).unwrap();
        zip.write_all(bytes).unwrap();
    }
    zip.finish().unwrap().into_inner()
}

/// Two images of 2 by 3 that count from 0 to 11, in Fortran order.
pub fn images() -> Vec<u8> {
    npy("'|u1'", "True", "2, 2, 3", &[0, 6, 3, 9, 1, 7, 4, 10, 2, 8, 5, 11])
}

pub fn structured() -> Vec<u8> {
    npy("[('x', '|i1', (2,)), ('y', '|S2')]", "False", "2,", b"\x01\xffno\x03\x04a\0")
}

#[test]
fn a_bare_array_has_numbered_columns() {
    let bytes = to_bytes(&[2, 3], &[0.5_f32, 1.0, 2.0, 3.5, 0.0, 4.0]);
    let table = labelled_by(gzipped(&bytes), "1").unwrap();
    assert_eq!((table.columns, table.classes), (strings("0 2"), strings("0 1")));
    assert_eq!((table.values, table.answers), (vec![0.5, 2.0, 3.5, 4.0], vec![1, 0]));
    assert_says(&loaded(&bytes).unwrap_err(), "count from 0 to 2");

    let stream = |columns| streamed(&bytes, &Dialect::default(), columns);
    assert_eq!(stream("2 0").unwrap().0[1], Some(vec![4.0, 3.5]));
    let (rows, notes) = stream("a b c").unwrap();
    assert!(rows[1] == Some(vec![3.5, 0.0, 4.0]) && notes[0].contains("in order"));
    assert_says(&stream("a b").unwrap_err(), "must be 2, not 3");
}

#[test]
fn an_archives_arrays_stand_side_by_side_and_only_those_in_use_must_fit() {
    let labels = to_bytes(&[2, 1], &[7_i64, 3]);
    let pickle = npy("'|O'", "False", "2,", b"?");
    let arrays: [(_, &[u8]); 4] = [
        ("X.npy", &images()),
        ("y.npy", &labels),
        ("o.npy", &pickle),
        ("n.npy", &to_bytes(&[1], &[1_u8])),
    ];
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("t");
    std::fs::write(&path, npz(CompressionMethod::Deflated, &arrays)).unwrap();
    caller::set_command(Some("engine".into()));
    let read = |name, ignore, only| {
        let wanted = Wanted { ignore: strings(ignore), only: strings(only), ..label(name) };
        load(Origin::Path(&path), &Dialect::default(), &wanted).map_err(|error| error.to_string())
    };
    let table = read("y", "o n", "").unwrap();
    assert_eq!(table.values, Vec::from_iter((0..12_u8).map(f32::from)));
    assert_eq!(
        (&*table.columns[5], table.shape, table.answers),
        ("X.5", Some(vec![2, 3]), vec![1, 0])
    );
    let table = read("y", "", "x.4 x").unwrap();
    assert_eq!((table.widths, table.shape, table.values[0]), (vec![1, 5], None, 4.0));
    assert_says(&read("y", "n", "").unwrap_err(), "\"o\" holds Python objects…astype…--ignore o");
    assert_says(&read("y", "o", "").unwrap_err(), "2 in \"y\", and 1 in \"n\"…--ignore n");
    assert_says(&told(std::fs::read(&path).unwrap(), "y"), "--ignore o");
    assert_says(&told(npz(CompressionMethod::Stored, &[arrays[1], arrays[3]]), "y"), "--ignore n");
    assert_says(&read("x", "", "").unwrap_err(), "6 columns…argmax");
}

#[test]
fn fields_are_named_columns() {
    let table = loaded(structured()).unwrap();
    assert_eq!((table.columns, table.classes), (strings("x.0 x.1"), strings("a no")));
    assert_eq!(table.values, [1.0, -1.0, 3.0, 4.0]);
}

#[test]
fn a_bad_array_is_refused_before_its_values_are_read() {
    for (bytes, says) in [
        (npy("'<f4'", "False", "99999999999, 2", b""), "limit of 20000000 rows"),
        (npy("'<f4'", "False", "1, 99999999999", b""), "limit of 100000 columns"),
        (npy("'|u1'", "False", "9999999, 999", b""), "limit of 500000000 cells"),
        (npy("'<U99999999'", "False", "1, 2", b""), "MiB in a row"),
        (npy("'<U9999'", "True", "9999999, 2", b""), "limit of 4 GiB"),
        (npy("'<f4'", "True", "9999999, 9", b""), "cut short"),
        (npy("'|u1'", "False", "1, 2", b"abc"), "goes on after"),
        (npy("'<c8'", "False", "1, 2", b""), "neither real numbers nor text"),
        (npy("'<f4'", "False", "0, 2", b""), "no rows"),
        (npy("'<f4'", "False", "", b""), "single value"),
        (to_bytes(&[1, 2], &[0.0, 1e300]), "row 0 (from 0), column \"1\": \"1e300\" is too large"),
        (
            npz(CompressionMethod::Stored, &[("xl/workbook.xml", b"")]),
            "workbook that cannot be read",
        ),
    ] {
        assert_says(&told(bytes, "0"), says);
    }
}
