//! Columns that are not plain numbers, and headers that are not there.

use super::*;

fn lines(rows: usize, line: impl Fn(usize) -> String) -> String {
    (0..rows).map(|row| line(row) + "\n").collect()
}

fn customers() -> String {
    let line = |row: usize| {
        let plan = ["basic", "pro", "pro ", "", "4"][row % 5];
        let spend = ["1.5", "?", "NA", "", "20", "NaN", "3"][row % 7];
        let (day, shop, label) = (1 + row % 3, [7, 30][row % 2], ["p", "q"][row % 2]);
        format!("T-{row},2031-04-0{day},{plan},{spend},{shop},,{label}")
    };
    "id,opened,plan,spend,shop,unused,y\n".to_owned() + &lines(70, line)
}

#[test]
fn text_is_categories_gaps_are_kept_and_ids_and_dates_are_left_out() {
    let table = loaded(customers()).unwrap();
    assert_eq!(table.columns, strings("plan spend shop"));
    assert_eq!(table.categories[0].names(), strings("4 basic pro"));
    assert_eq!(
        format!("{:?}", &table.values[..12]),
        "[-16000000.0, 1.5, 7.0, -16000001.0, NaN, 30.0, -16000001.0, NaN, 7.0, NaN, NaN, 30.0]"
    );
    assert_says(
        &told(customers(), "y"),
        "\"id\") holds ids…\"opened\") holds dates…\"unused\") holds no values",
    );

    let wanted =
        Wanted { categorical: strings("shop opened"), group: Some("id".into()), ..label("y") };
    let table = load_from(customers(), &Dialect::default(), &wanted).unwrap();
    assert_eq!(table.categories[0].names().len(), 3);
    assert_eq!(table.categories[3].codes(), [7.0, 30.0]);
    assert_eq!(table.groups, Some((0..70).collect()));

    let wanted = Wanted { ignore: strings("unused"), ..label("y") };
    let kept = load_from(customers(), &dropping(), &wanted).unwrap();
    assert!(kept.rows.len() == 24 && kept.values.iter().all(|value| value.is_finite()));
}

#[test]
fn all_that_is_wrong_comes_in_one_message() {
    let text =
        format!("a,b,c,y\n{}x,inf,1,p\n1,2\nz,2,,\n", lines(9, |row| format!("1,2,3,{}", row % 2)));
    let says = "4 faults…row 12 has 2 cells…\"x\" is not a number, as in 1 more row…--categorical a…\"inf\"…(\"y\"): the cell is empty";
    assert_says(&told(&text, "y"), says);
    let refusal = load_from(customers(), &refusing(), &label("y")).unwrap_err();
    assert_says(&refusal, "3 faults…\"plan\"…\"spend\"…\"unused\"…--missing fill");
    let wanted = Wanted { ignore: strings("aa"), categorical: strings("cc"), ..label("y") };
    assert_says(&load_from(text, &dropping(), &wanted).unwrap_err(), "2 faults…\"aa\"…\"cc\"");
}

#[test]
fn a_column_of_many_values_is_left_out_or_else_refused() {
    let text =
        "word,a,y\n".to_owned() + &lines(20_000, |row| format!("w{},1,{}", row % 1_500, row % 2));
    assert_says(&told(&text, "y"), "over 1000 different values in 20000 rows, and is left out");
    let wanted = Wanted { categorical: strings("word"), ..label("y") };
    assert_says(
        &load_from(text, &dropping(), &wanted).unwrap_err(),
        "row 1002…over 1000 categories",
    );
}

#[test]
fn a_row_of_data_is_not_taken_for_the_header() {
    let digits = lines(60, |row| {
        format!("{},{},{},{}", ["k", "l"][row % 2], (7 + row) % 10, (3 + 7 * row) % 10, row % 3 % 2)
    });
    let flowers = lines(60, |row| {
        format!("{}.5,{}.25,{}", row % 7, row % 5, ["setosa", "virginica"][row / 30])
    });
    let tickets = lines(60, |row| format!("T-{row},{},{}", (5 + row) % 9, (3 + row) % 4));
    let letters = lines(60, |row| format!("{},{}", ["p", "e"][row % 2], ["x", "b", "f"][row % 3]));
    for (text, name) in [
        (&digits, "3"),
        (&digits, "9"),
        (&flowers, "setosa"),
        (&flowers, "virginica"),
        (&tickets, "3"),
        (&letters, "p"),
    ] {
        assert_says(&told(text, name), "no header…--no-header");
    }
    let numbers = lines(60, |row| format!("{},{},{}", row % 5, (2 * row + 4) % 7, row % 2));
    assert_says(&streamed(&numbers, &Dialect::default(), "1 6").unwrap_err(), "no header");
    for header in ["2019,2020,class", "1,2,class", "3,2,class"] {
        assert_eq!(labelled_by(format!("{header}\n{flowers}"), "class").unwrap().rows.len(), 60);
    }
    assert_eq!(labelled_by(format!("id,2020,2021\n{tickets}"), "2021").unwrap().columns, ["2020"]);
}

#[test]
fn columns_may_be_aligned_with_spaces() {
    let clean = loaded("a,b,y\n1.5,-20,dry\n10,3,very wet\n").unwrap();
    for text in [
        "   a    b  y\n 1.5  -20  dry\n  10    3  \"very wet\"  \n",
        "a b y\n1.5   -20 dry\n10 \t 3 \"very wet\"\n",
        "     a    b  y\n0  1.5  -20  dry\n1   10    3  \"very wet\"\n",
        " a b y\n0 1.5 -20 dry\n1 10 3 \"very wet\"\n",
    ] {
        for delimiter in [None, Some(b' ')] {
            let table = load_from(text, &Dialect { delimiter, ..Dialect::default() }, &label("y"));
            assert_eq!(Labelled { notes: Vec::new(), ..table.unwrap() }, clean, "{text}");
        }
    }
    let absent = Dialect { header: HeaderRow::Absent, ..Dialect::default() };
    let table = load_from("S0    -1.5   dry\nS37   2.25   wet\n", &absent, &label("2")).unwrap();
    assert_eq!((table.values, table.classes), (vec![-1.5, 2.25], strings("dry wet")));
    assert!(loaded("a b y\n1  p\n3 4 q\n").unwrap().values[1].is_nan());
}

#[test]
fn labels_that_differ_by_a_mark_are_named_and_merged_only_if_asked() {
    let text = "a,y\n1,<=50K\n2,<=50K.\n3,>50K\n4,'>50K'\n5,-1\n6,1\n";
    let notes = told(text, "y");
    assert_says(
        &notes,
        "\">50K\" and \"'>50K'\", \"<=50K\" and \"<=50K.\". If…--merge \"<=50K.\" \"<=50K\"",
    );
    assert_eq!(loaded(text).unwrap().classes.len(), 6);
    let merge = vec![["<=50K.".into(), "<=50K".into()]];
    let merged = load_from(text, &Dialect { merge, ..Dialect::default() }, &label("y")).unwrap();
    assert_eq!((merged.classes.len(), merged.answers[0]), (5, merged.answers[1]));
}

#[test]
fn full_width_digits_are_numbers_and_full_width_letters_get_a_warning() {
    let text = "a,y\n－１５．５,stay\n2,ｓｔａｙ\n3,go\n4,stay\n";
    assert_eq!(loaded(text).unwrap().values[0], -15.5);
    assert_says(&told(text, "y"), "--merge \"ｓｔａｙ\" \"stay\"");
}

#[test]
fn values_that_differ_stay_apart_and_only_likely_slips_get_a_warning() {
    for (pair, is_slip) in [
        (["c", "C"], true),
        (["1.1", "1.10"], true),
        (["01", "1"], true),
        (["not spam", "not_spam"], true),
        (["'1'", "'-1'"], false),
        (["C", "C++"], false),
        (["A+", "A-"], false),
        ([".5", "5"], false),
    ] {
        let table = loaded(format!("a,y\n1,{}\n2,{}\n", pair[0], pair[1])).unwrap();
        assert_eq!(table.classes.len(), 2, "{pair:?}");
        assert_eq!(said(&table.notes).contains("--merge"), is_slip, "{pair:?}");
    }
    let text = "unit,y\n".to_owned()
        + &lines(12, |row| format!("{},{}", ["mW", "MW", "kW"][row % 3], row % 2));
    let units = loaded(&text).unwrap().categories.remove(0);
    assert_eq!(
        ["mW", " MW ", "mw", "KW"].map(|text| units.find(text)),
        [Some(2), Some(1), None, Some(0)]
    );
    assert_says(&told(&text, "y"), "different categories…--merge \"mW\" \"MW\"");
    let merging = Dialect { merge: vec![["mW".into(), "MW".into()]], ..Dialect::default() };
    assert_eq!(load_from(text, &merging, &label("y")).unwrap().categories[0].names(), ["kW", "MW"]);
}

#[test]
fn a_few_numbers_beside_a_common_text_are_categories() {
    let text = "rooms,y\n".to_owned()
        + &lines(40, |row| format!("{},{}", ["1", "2", "3", "5+"][row % 4], row % 2));
    assert_eq!(loaded(text).unwrap().categories[0].codes(), [1.0, 2.0, 3.0, -16e6]);
}
