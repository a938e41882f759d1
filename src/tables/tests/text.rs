use std::io;

use super::*;
use crate::tables::limits::MOST_COLUMNS;

#[test]
fn a_table_reads_the_same_however_it_was_saved_and_each_guess_is_noted() {
    let clean = loaded("a,b,y\n1234.5,2,no\n-3,0.25,sí\n").unwrap();
    assert_eq!(clean.values, [1234.5, 2.0, -3.0, 0.25]);
    assert_eq!(clean.answers, [0, 1]);
    assert_eq!((&clean.columns, &clean.classes), (&strings("a b"), &strings("no sí")));
    assert!(clean.notes.is_empty());
    for (bytes, note) in [
        ("\u{feff}a; b ;Y\r\n1234.5;2;no\r\n;;\r\n-3; 25e-2 ;sí".as_bytes(), "row 3: blank"),
        ("sep=;\na;b;y\n1.234,5;2;no\n−3;0,25;sí\n".as_bytes(), "decimal comma…thousands"),
        ("y\r\rModel\ty\ra\tb\ty\t\r1234.5\t2\tno\r-3\t.25\tsí\t\r".as_bytes(), "row 1 and 2 more"),
        (",a,b,y\n0,\"1,234.5\",2, \"no\"\n\"1\n\",-3,0.25,sí\n".as_bytes(), "unnamed…spans"),
        ("Unnamed: 0,a,b,y,,\n0,1234.5,2,no,,\n1,-3,0.25,si\u{301}\n".as_bytes(), "Unnamed: 0"),
        ("a,b,y\n\"1\",1234.5,2,no\n\"2\",-3,0.25,sí\n".as_bytes(), "unnamed"),
    ] {
        let table = loaded(bytes).unwrap();
        assert_says(&told(bytes, "y"), note);
        assert_eq!(
            Labelled { notes: Vec::new(), rows: vec![0, 1], file_rows: 2, ..table },
            clean,
            "{note}"
        );
    }
}

#[test]
fn a_legacy_encoding_is_refused_by_the_flag_that_reads_it() {
    assert_says(
        &loaded(b"a,y\n1,s\xc3\xad\n2,no\n3,s\xed\n").unwrap_err(),
        "row 4…UTF-8…--encoding",
    );
    let unmarked = Vec::from_iter("a,y\n1,yes\n2,no\n".encode_utf16().flat_map(u16::to_le_bytes));
    assert_says(&loaded(unmarked).unwrap_err(), "--encoding");
}

#[test]
fn a_number_like_1_234_is_settled_by_other_cells_or_by_the_flag() {
    let first = |rows: &str, decimal| {
        let dialect = Dialect { decimal, ..Dialect::default() };
        load_from(format!("a;y\n{rows}"), &dialect, &label("y")).map(|it| it.values[0])
    };
    assert_eq!(first("1,234;p\n0,5;q", None), Ok(1.234));
    assert_eq!(first("1,234;p\n0.5;q", None), Ok(1234.0));
    assert_eq!(first("1.234;p\n0,5;q", None), Ok(1234.0));
    assert_eq!(first("1,234;p\n5;q", Some(Decimal::Point)), Ok(1234.0));
    assert_eq!(first("1,234;p\n5;q", Some(Decimal::Comma)), Ok(1.234));
    assert_says(&told("a;y\n1,234;p\n5;q", "y"), "row 2, column 1…thousands…--decimal");
    assert_says(&told("a;y\n0.5;p\n0,5;q", "y"), "row 3…but row 2 has…--decimal");
    let late = format!("a;y\n1.234;p\n{}0,5;q", "1;p\n".repeat(1001));
    assert_says(&told(late, "y"), "row 1004…row 2…--decimal");
    assert_says(&told("a;y\n1.234;p\n5;q", "y"), "decimal point…--decimal comma");
}

#[test]
fn a_bad_row_is_refused_with_its_place_or_dropped_with_a_note() {
    for (row, says) in [
        ("1,,p", "row 4, column 2 (\"b\"): the cell is empty"),
        ("1,2,", "column 3 (\"y\"): the cell is empty"),
        ("1,2,NaN", "missing value"),
        ("NaN,2,p", "row 4, column 1 (\"a\"): \"NaN\" is not a finite number"),
        ("1e39,2,p", "too large"),
        ("1,5 kg,p", "\"5 kg\" is not a number"),
        ("1,5,2,p", "row 4 has 4 cells, and the header 3"),
        ("1,2", "row 4 has 2 cells"),
    ] {
        let text = format!("a,b,y\r\n1,2,p\r\n\r\n{row}\r\n3,true,q");
        let refusal = load_from(&text, &refusing(), &label("y")).unwrap_err();
        assert_says(&refusal, &format!("t: …{says}…--drop-bad-rows"));
        let table = load_from(text, &dropping(), &label("y")).unwrap();
        assert_eq!((table.rows, table.values), (vec![0, 3], vec![1.0, 2.0, 3.0, 1.0]));
        assert_says(&said(&table.notes), &format!("dropped 1 of 3…{says}…true and false"));
    }
    let all_bad = load_from("id,a,y\n,1,p\n,2,q", &dropping(), &label("y"));
    assert_says(&all_bad.unwrap_err(), "only bad rows…--ignore id");
}

#[test]
fn a_bad_table_is_refused_with_the_way_out() {
    let ids = |rows| String::from_iter((0..rows).map(|row| format!("1,{row}.5\n")));
    for (text, says) in [
        ("", "no rows"),
        ("a,y\n", "no rows"),
        ("1,2\n3,4\n", "no header…--no-header"),
        ("Title\na,yy\n1,2\n", "row 2, the header, has no column named \"y\"…nearest is \"yy\""),
        ("a,b\n1,2\n", "only \"a\", \"b\""),
        ("a,A ,y\n1,2,p\n", "column 1 (\"a\") and column 2 (\"A\")…--ignore a"),
        ("a,y\n1,p\n2, p\n", "only one class"),
        (",y\n1,p\n", "no column left"),
        ("a,y\n1,\"p\n2,q\n", "row 2, column 2: a quote is never closed"),
        ("\x7fELF\0\0\x15", "neither UTF-8 text"),
        ("PAR1\x15\0\0", "Parquet…cut short"),
        (&format!("a,y\n{}", ids(5000)), "row 4098…over 4096…a continuous measurement or an id"),
        (&format!("a,y\n{}", ids(30)), "30 different values in 30 rows"),
        (&",".repeat(MOST_COLUMNS), "limit of 100000 columns"),
    ] {
        assert_says(&told(text, "y"), says);
    }
    assert_says(&told(b"\xff\xfe\n\0", "y"), "no rows");
    assert_says(&loaded(&gzipped(b"a,y\n1,p\n2,q\n")[..25]).unwrap_err(), "cut short");
    let endless = load_as(Some("engine"), io::repeat(b'1'), &dropping(), &label("y"));
    assert_says(&endless.unwrap_err(), "row 1 is over the limit of 16 MiB");
    let missing = load(Origin::Path(Path::new("no/such.csv")), &dropping(), &label("y"));
    assert_says(&missing.unwrap_err().to_string(), "no/such.csv: cannot be read");
}

#[test]
fn classes_are_sorted_whatever_the_order_of_the_rows() {
    for (labels, classes, note) in [
        ("10 1.0 9 1 -0.50 01", "-0.50 01 1 9 10", "\"1\" and \"01\""),
        ("Yes no yes 10 Yes", "10 no Yes yes", "--merge \"yes\" \"Yes\""),
        ("NA eu", "eu NA", "not as a missing value"),
    ] {
        let rows = Vec::from_iter(labels.split(' ').map(|label| format!("0,{label}\n")));
        for rows in [rows.concat(), rows.iter().rev().cloned().collect()] {
            let table = loaded(format!("a,y\n{rows}")).unwrap();
            assert_eq!(table.classes, strings(classes));
            assert_says(&said(&table.notes), note);
        }
    }
    assert!(names::same_name(" Größe  2", "GRO\u{308}SSE 2") && !names::same_name("a_b", "a.b"));
}

#[test]
fn columns_are_chosen_and_true_labels_are_matched_to_the_classes() {
    let read = |ignore, only| {
        let (ignore, only, truth) = (strings(ignore), strings(only), Some("T".into()));
        let text = "id,a,b,y,t\nx,1,2,q,Q\nz,3,4,p,r\n";
        load_from(text, &Dialect::default(), &Wanted { ignore, only, truth, ..label("y") })
    };
    let table = read("ID", "").unwrap();
    assert_eq!((table.answers, table.truth), (vec![1, 0], Some(vec![1, UNKNOWN])));
    assert_says(&said(&table.notes), "1 of 2 rows…never gave: \"r\"");
    assert_eq!(read("", "b a").unwrap().values, [2.0, 1.0, 4.0, 3.0]);
    assert_says(&read("", "id a").unwrap_err(), "holds ids…--categorical id");
    assert_says(&read("", "a y").unwrap_err(), "\"y\" is named as a feature");
}

#[test]
fn flags_overrule_what_is_found() {
    let read = |bytes: &[u8], dialect| load_from(bytes, &dialect, &label("1")).unwrap();
    assert_says(&told("0,1\n5,6\n7,8\n", "1"), "only numbers, read as the header…--no-header");
    let absent = Dialect { header: HeaderRow::Absent, ..Dialect::default() };
    assert_eq!(read(b"0,5;1\n2,5;0\n", absent).values, [0.5, 2.5]);
    let header = HeaderRow::At(2);
    let encoding = Some(encoding_rs::WINDOWS_1251);
    let given = Dialect { header, encoding, delimiter: Some(b' '), ..Dialect::default() };
    let table = read(b"x 1\n7 1\n5 \xe4\xe0\n6 no\n", given);
    assert_eq!((table.columns, table.classes), (strings("7"), strings("no да")));
}

#[test]
fn a_stream_takes_its_columns_by_name_and_marks_bad_rows() {
    let text = "note,B,note,a\n\"x,\ny\",2,,1\n,?,,3\n,6,,5\n";
    let (rows, _) = streamed(text, &dropping(), "a b").unwrap();
    assert_eq!(rows, [Some(vec![1.0, 2.0]), None, Some(vec![5.0, 6.0])]);
    let refusal = streamed(text, &Dialect::default(), "a b").unwrap_err();
    assert!(refusal.contains("row 4, column 2") && !refusal.contains("--ignore"));
}

#[test]
fn a_row_from_a_pipe_is_given_before_the_next_is_written() {
    let (reader, mut writer) = io::pipe().unwrap();
    writer.write_all(b"a,b\r1.234,0\r").unwrap();
    let mut writer = Some(writer);
    let mut seen = Vec::new();
    let input = Input::of(reader);
    let layout = Layout { columns: &strings("b"), ..Layout::default() };
    let notes = stream::read(Path::new("-"), input, &dropping(), &layout, &mut |row| {
        seen.extend_from_slice(row.unwrap().values.dense(1, &mut Vec::new()));
        match &mut writer {
            Some(writer) if seen.len() < 3 => write!(writer, "\n0,{}\r", seen.len()).unwrap(),
            _ => writer = None,
        }
        Ok(())
    });
    assert_eq!((seen, notes.unwrap()), (vec![0.0, 1.0, 2.0], Vec::new()));
}

#[test]
fn an_experiments_table_has_other_names_for_its_columns_and_no_flags() {
    let read = |text: &[u8]| {
        let schema = Schema { columns: strings("a b.1|bee label"), classes: 2 };
        schema.read(source(text)).map_err(|refusal| refusal.error(Path::new("t")).to_string())
    };
    let (table, Described { notes, .. }) =
        read(b"Title\nlabel;b_1;A\nyes;0,1;1\nn\xc3\xb6;4;-3\n").unwrap();
    assert_eq!((table.values, table.labels), (vec![1.0, 0.1, -3.0, 4.0], vec![0, 1]));
    assert!(notes.len() == 2 && !said(&notes).contains("--"), "{notes:?}");
    for (text, says) in [
        ("a,label\n", "no column named b.1 or bee…a,b.1,label"),
        ("a,bee,A,label\n", "both column 1 and column 3 named a"),
        ("a,bee,label\n1,2,p\n1,2,q\n1,2,r", "row 4, column 3…\"r\" is one class too many"),
        ("a,bee,label\n1,2,p\n", "only one class"),
        ("a,bee,label\n1,?,p\n", "remove the row."),
    ] {
        assert_says(&read(text.as_bytes()).err().unwrap(), says);
    }
}
