//! A Rust caller is refused in its own words.

use bracket_engine::{Engine, Error, FitOptions, LocalModel, Table};

use crate::says;

#[test]
fn a_bad_file_is_refused_with_no_advice_of_a_flag() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "id,a,y\n1,1,p\n2,2,p\nz,2,q\n").unwrap();
    says(Table::read(&file, "y", &[]), &["or \"id\" in `ignore` if"]);
    assert_eq!(Table::read(&file, "y", &["id"]).unwrap().columns(), ["a"]);
}

#[test]
fn a_table_or_an_option_that_will_not_do_is_refused() {
    says(Table::new(&["a"], vec![1.0], &["x", "y"]), &["2 rows"]);
    says(Table::new(&["a", "a"], vec![1.0; 4], &["x", "y"]), &["one name"]);
    says(Table::new(&["a"], vec![1.0, f32::NAN], &["x", "y"]), &["row 1 has NaN"]);
    says(Table::new(&["a"], vec![1.0; 2], &["x", "x"]), &["has 1"]);
    let table = Table::new(&["a"], vec![1.0; 2], &["y", "x"]).unwrap();
    let options = with!(FitOptions::default(), target = f64::NAN);
    assert!(table.rows().map(|(_, class)| class).eq([1, 0]));
    assert!(matches!(Engine::open("cpu").unwrap().fit(&table, &options), Err(Error::Usage(_))));
}

#[test]
fn a_fit_that_is_refused_advises_no_flag() {
    let answers = Vec::from_iter((0..800).map(|row| if row % 2 == 0 { "x" } else { "y" }));
    let table = Table::new(&["a"], vec![1.0; 800], &answers).unwrap();
    let default = FitOptions::default;
    for (options, advice) in [
        (with!(default(), target = 1.0), "Lower the target"),
        (with!(default(), target = 0.999), "raise delta"),
        (with!(default(), model = LocalModel::NarrowLenet), "`image`"),
    ] {
        let refusal = Engine::open("cpu").unwrap().fit(&table, &options).unwrap_err().to_string();
        assert!(refusal.contains(advice) && !refusal.contains("--"), "{refusal}");
    }
}
