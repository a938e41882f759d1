use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use zip::CompressionMethod;

use super::arrays::{images, npz, structured};
use super::*;
use crate::testing::seeded;

/// Whatever is not refused is a whole table of finite numbers.
fn check(bytes: &[u8]) {
    for name in ["y", "0"] {
        let Ok(table) = load_from(bytes, &dropping(), &label(name)) else { continue };
        assert_eq!(table.values.len(), table.rows.len() * table.columns.len());
        assert!(table.values.iter().all(|value| value.is_finite()));
        assert!(table.answers.iter().all(|&answer| usize::from(answer) < table.classes.len()));
        assert!(table.rows.is_sorted() && table.rows.len() == table.answers.len());
    }
    if let Ok((rows, _)) = streamed(bytes, &dropping(), "x.0 x.1") {
        assert!(
            rows.iter().flatten().all(|row| row.len() == 2 && row.iter().all(|v| v.is_finite()))
        );
    }
}

fn valid_files() -> Vec<Vec<u8>> {
    let text = b"sep=;\nTitle\n;x.0;x.1;y\r\n0;1.234;\"2\";\"a\nb\"\r\n\r\n1;0,5;-3e2;c\r\n";
    let labels = crate::tables::npy::to_bytes(&[2], &[1.0_f32, 2.0]);
    let arrays: [(_, &[u8]); 2] = [("x.npy", &images()), ("y.npy", &labels)];
    let [stored, deflated] =
        [CompressionMethod::Stored, CompressionMethod::Deflated].map(|method| npz(method, &arrays));
    vec![text.to_vec(), gzipped(text), images(), structured(), stored, deflated]
}

proptest! {
    #![proptest_config(seeded(400, 7))]

    #[test]
    fn no_bytes_panic(
        start in select(vec![&b""[..], b"x.0,x.1,y\n", b"\xff\xfe", b"\x1f\x8b", b"PK\x03\x04", b"\x93NUMPY\x01\0"]),
        rest in vec(any::<u8>(), 0..80),
    ) {
        check(&[start, &rest].concat());
    }

    #[test]
    fn no_text_panics(text in "(x.0;x.1;y\n|[12];[-−.,e012 ]{1,6};[pq]\n|sep=|[,;\t\"\r\n \u{feff}é]){0,14}") {
        check(text.as_bytes());
    }

    #[test]
    fn no_damaged_file_panics(
        mut bytes in select(valid_files()),
        changes in vec((any::<Index>(), prop_oneof![any::<u8>(), b'0'..=b'9']), 0..4),
        end in prop::option::weighted(0.2, any::<Index>()),
    ) {
        for (place, byte) in changes {
            *place.get_mut(&mut bytes) = byte;
        }
        check(&bytes[..end.map_or(bytes.len(), |end| end.index(bytes.len()))]);
    }

    #[test]
    fn every_dialect_gives_back_what_was_written(
        rows in vec((-9999..9999_i16, prop::num::f32::NORMAL, 0..2_usize), 0..6),
        delimiter in select(&[",", ";", "\t", "|"][..]),
        end in select(&["\n", "\r\n", "\r"][..]),
        encoding in 0..6_usize,
        [comma, quote, title, gzip] in any::<[bool; 4]>(),
    ) {
        let classes = ["café, \"noir\"", "thé;vert"];
        let rows = rows.into_iter().map(|(a, b, y)| ([f32::from(a) / 1000.0, b], y));
        let rows = Vec::from_iter(rows.chain([([0.5, 1.0], 0), ([2.0, 3.0], 1)]));
        let line = |cells: [String; 3]| {
            let cells = cells.map(|cell| match quote || cell.contains(delimiter) {
                true => format!("\"{}\"", cell.replace('"', "\"\"")),
                false => cell,
            });
            cells.join(delimiter) + end
        };
        let mut text = if title { format!("Calls, May{end}{end}") } else { String::new() };
        text += &line(["a", "b", "y"].map(String::from));
        for ([a, b], y) in &rows {
            let [a, b] = [a, b].map(|it| format!("{it:?}").replace('.', if comma { "," } else { "." }));
            text += &line([a, b, classes[*y].into()]);
        }
        let marked = format!("\u{feff}{text}");
        let bytes = match encoding {
            0 => text.into_bytes(),
            1 => marked.into_bytes(),
            2 => encoding_rs::WINDOWS_1252.encode(&text).0.into_owned(),
            3 => text.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            4 => marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            _ => marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        };
        let bytes = if gzip { gzipped(&bytes) } else { bytes };
        let named = [None, None, Some(encoding_rs::WINDOWS_1252), Some(encoding_rs::UTF_16LE), None, None];
        let dialect = Dialect { encoding: named[encoding], ..Dialect::default() };
        let table = load_from(&bytes, &dialect, &label("y")).unwrap();
        prop_assert_eq!(table.classes, classes);
        prop_assert_eq!(table.values, Vec::from_iter(rows.iter().flat_map(|row| row.0)));
        prop_assert_eq!(table.answers, Vec::from_iter(rows.iter().map(|row| row.1 as u16)));
        let expected = Vec::from_iter(rows.iter().map(|([a, b], _)| Some(vec![*b, *a])));
        prop_assert_eq!(streamed(&bytes, &dialect, "b a").unwrap().0, expected);
    }
}
