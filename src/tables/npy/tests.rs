use proptest::prelude::*;

use super::*;
use crate::error::Parsed;
use crate::testing::{npy, seeded};

fn header(descr: &str, shape: &str) -> Parsed<Header> {
    Header::read(&mut &npy(descr, "False", shape, &[])[..])
}

#[test]
fn a_file_is_written_as_numpy_writes_it() {
    let bytes = to_bytes(&[2], &[-2_i16, 258]);
    let text = b"\x93NUMPY\x01\x00v\x00{'descr': '<i2', 'fortran_order': False, 'shape': (2,), }  ";
    assert!(bytes.starts_with(text) && bytes.len() == 132);
    assert!(bytes.ends_with(b" \n\xfe\xff\x02\x01"));
    assert!(to_bytes::<f32>(&[3, 0], &[])[60..].starts_with(b"(3, 0), }   "));
}

#[test]
fn each_dtype_gives_its_number_and_its_text() {
    for (dtype, bytes, number, text) in [
        ("|b1", &b"\x01"[..], Some(1.0), "True"),
        ("|i1", b"\xfe", Some(-2.0), "-2"),
        (">i2", b"\xff\x00", Some(-256.0), "-256"),
        ("<u2", b"\x00\xff", Some(65_280.0), "65280"),
        ("<i8", &[0xff; 8], Some(-1.0), "-1"),
        ("<i2", b"\x01\x02", Some(513.0), "513"),
        ("<f2", b"\x00\x3e", Some(1.5), "1.5"),
        (">f4", &0.1_f32.to_be_bytes(), Some(0.1_f32.into()), "0.1"),
        ("<f8", &0.1_f64.to_le_bytes(), Some(0.1), "0.1"),
        (">U2", b"\0\0\0\xe9\0\0\0t", None, "ét"),
        ("|S3", b"no\0", None, "no\0"),
    ] {
        let element = header(&format!("'{dtype}'"), "1,").unwrap().fields[0].element;
        let mut spelled = String::new();
        element.spell(bytes, &mut spelled);
        assert_eq!((element.size, element.number(bytes), &*spelled), (bytes.len(), number, text));
    }
}

#[test]
fn fields_lie_one_after_another_with_their_padding() {
    let descr = r"[('it\'s \xe9é', '|u1'), ('', '|V3'), ('x', '<f4', (2, 3)), ('t', '<M8[s]')]";
    let header = header(descr, "5,").unwrap();
    let fields = Vec::from_iter(header.fields.iter().map(|field| (&*field.name, field.offset)));
    assert_eq!((fields, header.item_size), (vec![("it's éé", 0), ("x", 4), ("t", 28)], 36));
}

#[test]
fn a_hostile_header_is_refused() {
    for (descr, shape, says) in [
        ("'|O'", "1,", "Python objects"),
        ("[('a', [('b', '<f4')])]", "1,", "fields within fields"),
        ("'<f4'", &"(".repeat(60_000), "fields within fields"),
        ("'<f4'", "9999999999, 9999999999, 0", "malformed"),
        ("'<f4'", "0, 9999999999, 9999999999", "malformed"),
        ("'<f4'", "-1,", "malformed"),
        (&format!("[('a', '<f4', ({}))]", "1,".repeat(30_000)), "1,", "malformed"),
    ] {
        assert!(header(descr, shape).err().unwrap().problem.contains(says), "{says}");
    }
    let long = Header::read(&mut &b"\x93NUMPY\x02\x00\xff\xff\xff\xff"[..]);
    assert!(long.err().unwrap().problem.contains("malformed"));
}

proptest! {
    #![proptest_config(seeded(256, 7))]

    #[test]
    fn what_is_written_is_read(shape in prop::collection::vec(0..4_usize, 0..5), first: u32) {
        let count = shape.iter().product::<usize>() as u32;
        let values = Vec::from_iter((0..count).map(|i| first.wrapping_add(i)));
        let bytes = to_bytes(&shape, &values);
        let mut rest = &bytes[..];
        let header = Header::read(&mut rest).unwrap();
        let read = rest.chunks(4).map(|bytes| header.fields[0].element.number(bytes).unwrap() as u32);
        prop_assert_eq!((&header.shape, Vec::from_iter(read)), (&shape, values));
    }

    #[test]
    fn any_header_that_is_read_has_its_fields_within_an_item(
        descr in r"'[<>|]?[biufUSVOé][0-9]{0,20}'|\[(\('[a\\xu0']{0,3}', '<[fU][0-9]'(, \([0-9]{1,19},\))?\),){0,3}\]|\PC{0,9}",
        shape in r"([0-9]{1,12},){0,3}|[()0-9, L]{0,6}",
    ) {
        if let Ok(header) = header(&descr, &shape) {
            for Field { element, offset, shape, .. } in header.fields {
                prop_assert!(offset + element.size * shape.iter().product::<usize>() <= header.item_size);
            }
        }
    }
}
