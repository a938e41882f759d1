mod arrays;
mod kinds;
mod properties;
mod text;

use std::io::{Cursor, Read, Write};
use std::path::Path;

use flate2::Compression;
use flate2::write::GzEncoder;

use super::input::Input;
use super::*;
use crate::caller;
use crate::note::Note;
use crate::testing::npy;

type Loaded = Result<Labelled, String>;
type Rows = Vec<Option<Vec<f32>>>;

fn strings(names: &str) -> Vec<String> {
    names.split_whitespace().map(String::from).collect()
}

fn label(name: &str) -> Wanted {
    Wanted { label: name.into(), ..Wanted::default() }
}

fn dropping() -> Dialect {
    Dialect { drop_bad_rows: true, ..Dialect::default() }
}

fn refusing() -> Dialect {
    Dialect { missing: Some(Missing::Refuse), ..Dialect::default() }
}

fn source(bytes: impl AsRef<[u8]>) -> Cursor<Vec<u8>> {
    Cursor::new(bytes.as_ref().to_vec())
}

fn load_from(bytes: impl AsRef<[u8]>, dialect: &Dialect, wanted: &Wanted) -> Loaded {
    load_as(Some("engine"), source(bytes), dialect, wanted)
}

fn load_as(
    command: Option<&str>,
    input: impl Read + 'static,
    dialect: &Dialect,
    wanted: &Wanted,
) -> Loaded {
    caller::set_command(command.map(String::from));
    let table = load::read(Input::of(input), dialect, wanted);
    table.map_err(|it| it.error(Path::new("t")).to_string())
}

/// With the labels in `y`.
fn loaded(bytes: impl AsRef<[u8]>) -> Loaded {
    labelled_by(bytes, "y")
}

fn labelled_by(bytes: impl AsRef<[u8]>, name: &str) -> Loaded {
    load_from(bytes, &Dialect::default(), &label(name))
}

fn streamed(
    bytes: impl AsRef<[u8]>,
    dialect: &Dialect,
    columns: &str,
) -> Result<(Rows, Vec<String>), String> {
    caller::set_command(Some("engine".into()));
    let input = Input::of(source(bytes));
    let mut rows = Vec::new();
    let layout = Layout { columns: &strings(columns), ..Layout::default() };
    let notes = stream::read(Path::new("t"), input, dialect, &layout, &mut |row| {
        rows.push(row.map(|row| row.values.dense(0, &mut Vec::new()).to_vec()));
        Ok(())
    });
    Ok((rows, Note::strings(&notes.map_err(|error| error.to_string())?)))
}

fn said(notes: &[Note]) -> String {
    Note::strings(notes).join("\n")
}

fn gzipped(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

/// Each of the parts between `…` is in `text`.
#[track_caller]
fn assert_says(text: &str, parts: &str) {
    assert!(parts.split('…').all(|part| text.contains(part)), "{text}\nlacks {parts}");
}

/// Reads a file for both callers, with the labels in `name`. Returns the command line's refusal or
/// notes, having checked that a Rust caller is told the same, and of no flag.
#[track_caller]
fn told(bytes: impl AsRef<[u8]>, name: &str) -> String {
    let [command_line, rust] = [Some("engine"), None].map(|command| {
        let table = load_as(command, source(&bytes), &Dialect::default(), &label(name));
        table.map_or_else(|refusal| refusal, |table| said(&table.notes))
    });
    assert!(!rust.contains("--"), "{rust}");
    assert_eq!(rust.contains("in `ignore`"), command_line.contains("--ignore"), "{rust}");
    assert_eq!(rust.lines().count(), command_line.lines().count());
    for (plain, advised) in rust.lines().zip(command_line.lines()) {
        let plain = plain.split(", or use ").next().unwrap().trim_end_matches('.');
        let plain = plain.trim_end_matches("spell them alike");
        let plain = plain.split("`keep`").next().unwrap().split("give `group`").next().unwrap();
        assert!(advised.starts_with(plain), "{plain}\ndoes not start {advised}");
    }
    command_line
}
