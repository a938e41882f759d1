//! Labelled rows of numbers, from a CSV file with a header.

use std::io::Read;
use std::path::Path;

use csv::StringRecord;

use crate::error::{Error, Result};
use crate::store::sha256;

/// Of text, once unpacked.
const MOST_BYTES: u64 = 1 << 30;

pub struct Table {
    pub width: usize,
    /// `[row][width]`
    pub values: Vec<f64>,
    /// Classes are numbered from 0 as they first appear.
    pub labels: Vec<u8>,
}

/// What a file must hold. Columns are found by name, in any order and case; others are ignored.
pub struct Schema {
    /// The numbers, and last the label. Each may have several names, parted by `|`.
    pub columns: Vec<String>,
    /// At most 256.
    pub classes: usize,
}

impl Table {
    pub fn rows(&self) -> usize {
        self.labels.len()
    }

    pub fn row(&self, row: usize) -> &[f64] {
        &self.values[row * self.width..][..self.width]
    }

    pub fn part(&self, rows: impl Iterator<Item = usize> + Clone) -> Self {
        let values = rows.clone().flat_map(|row| self.row(row)).copied().collect();
        Self { width: self.width, values, labels: rows.map(|row| self.labels[row]).collect() }
    }

    /// A SHA-256 of the contents, however they were spelled.
    pub fn fingerprint(&self) -> String {
        sha256(&[&Vec::from_iter(self.values.iter().flat_map(|v| v.to_le_bytes())), &self.labels])
    }

    /// `path` is only for messages. The source may be gzipped.
    pub fn read(path: &Path, source: impl Read, schema: &Schema) -> Result<Self> {
        let text = text(path, source)?;
        let (delimiter, header_line, header) = find_header(path, &text, schema)?;
        let places = schema.places(path, header_line, &header)?;
        let (width, mut classes) = (places.len() - 1, Vec::<(String, u64)>::new());
        let mut table = Self { width, values: Vec::new(), labels: Vec::new() };
        for (line, record) in records(&text, delimiter).filter(|(line, _)| *line > header_line) {
            let wrong = |place: usize, problem: &str, fix: &str| {
                let column = format!("column {} ({})", place + 1, quoted(&header[place]));
                Error::file(path, format!("row {line}, {column}: {problem}"), fix)
            };
            // Spreadsheets add and drop empty cells at the end of a row.
            if filled(&record) > header.len() || record.len() < filled(&header) {
                let (found, expected) = (record.len(), header.len());
                let problem = format!("row {line} has {found} cells, and the header {expected}");
                let fix = "Give each row one cell for each column, and remove any notes.";
                return Err(Error::file(path, problem, fix));
            }
            if let Some(&place) = places.iter().find(|&&place| record[place].is_empty()) {
                return Err(wrong(place, "the cell is empty", "Fill it in, or remove the row."));
            }
            for &place in &places[..width] {
                let value = record[place].parse().ok().filter(|v: &f32| v.is_finite());
                table.values.push(value.and(record[place].parse().ok()).ok_or_else(|| {
                    let problem = format!("{} is not a finite number", quoted(&record[place]));
                    let fix = "Write it like 1234.5, with a decimal point and no unit, or remove the row.";
                    wrong(place, &problem, fix)
                })?);
            }
            let name = record[places[width]].to_lowercase();
            let class = classes.iter().position(|class| class.0 == name).unwrap_or(classes.len());
            if class == schema.classes {
                let known =
                    classes.iter().map(|(name, line)| format!("{} (row {line})", quoted(name)));
                let (name, known) = (quoted(&name), Vec::from_iter(known).join(", "));
                let problem = format!("{name} is one class too many, after {known}");
                return Err(wrong(places[width], &problem, "Spell each class one way."));
            } else if class == classes.len() {
                classes.push((name, line));
            }
            table.labels.push(class as u8);
        }
        if classes.len() < 2 {
            let problem = if classes.is_empty() { "has no rows" } else { "has only one class" };
            return Err(Error::file(path, problem, "Give it rows of at least two classes."));
        }
        Ok(table)
    }
}

impl Schema {
    /// Each column's places in a header.
    fn matches<'a>(&'a self, header: &'a StringRecord) -> impl Iterator<Item = Vec<usize>> {
        let plain = |name: &str| name.to_lowercase().replace(|c: char| !c.is_alphanumeric(), "");
        let cells = Vec::from_iter(header.iter().map(plain));
        self.columns.iter().map(move |names| {
            let names = Vec::from_iter(names.split('|').map(plain));
            (0..cells.len()).filter(|&place| names.contains(&cells[place])).collect()
        })
    }

    fn header(&self) -> String {
        Vec::from_iter(self.columns.iter().filter_map(|names| names.split('|').next())).join(",")
    }

    fn places(&self, path: &Path, line: u64, header: &StringRecord) -> Result<Vec<usize>> {
        let place = |(names, places): (&String, Vec<usize>)| {
            let problem = match places[..] {
                [place] => return Ok(place),
                [] => "no column".into(),
                [first, second, ..] => {
                    format!("both column {} and column {}", first + 1, second + 1)
                }
            };
            let problem = format!(
                "row {line}, the header, has {problem} named {}",
                names.replace('|', " or ")
            );
            Err(Error::file(path, problem, format!("Name each of these once: {}", self.header())))
        };
        self.columns.iter().zip(self.matches(header)).map(place).collect()
    }
}

fn text(path: &Path, source: impl Read) -> Result<String> {
    let all = |source: &mut dyn Read, fix| {
        let mut bytes = Vec::new();
        match source.take(MOST_BYTES).read_to_end(&mut bytes) {
            Ok(len) if (len as u64) < MOST_BYTES => Ok(bytes),
            Ok(_) => Err(Error::file(path, "holds over 1 GB of text", "Give it fewer rows.")),
            Err(error) => Err(Error::file(path, format!("cannot be read: {error}"), fix)),
        }
    };
    let mut bytes = all(&mut { source }, "Check that it is a file, and its permissions.")?;
    if bytes.starts_with(&[0x1f, 0x8b]) {
        bytes = all(&mut flate2::read::MultiGzDecoder::new(&bytes[..]), "Fetch or gzip it again.")?;
    }
    let valid = str::from_utf8(&bytes).map_or_else(|error| error.valid_up_to(), str::len);
    let valid = bytes[..valid].iter().position(|&byte| byte == 0).unwrap_or(valid);
    if valid < bytes.len() {
        let row = 1 + bytes[..valid].iter().filter(|&&byte| byte == b'\n').count();
        return Err(Error::file(
            path,
            format!("row {row} is not UTF-8 text"),
            "Save it as CSV in UTF-8.",
        ));
    }
    // The reader numbers rows by their line feeds.
    Ok(String::from_utf8_lossy(&bytes).replace("\r\n", "\n").replace('\r', "\n"))
}

/// The rows that are not blank, each with the line that it starts on.
fn records(text: &str, delimiter: u8) -> impl Iterator<Item = (u64, StringRecord)> {
    let mut builder = csv::ReaderBuilder::new();
    builder.delimiter(delimiter).has_headers(false).flexible(true).trim(csv::Trim::All);
    builder.from_reader(text.as_bytes()).into_records().filter_map(|record| {
        let record = record.expect("any UTF-8 in memory is flexible CSV");
        // The position is from before the empty lines that the reader skipped.
        let start = record.position()?;
        let skipped = text.bytes().skip(start.byte() as usize).take_while(|&byte| byte == b'\n');
        (filled(&record) > 0).then_some((start.line() + skipped.count() as u64, record))
    })
}

/// The cells up to the last that is not empty.
fn filled(record: &StringRecord) -> usize {
    record.len() - record.iter().rev().take_while(|cell| cell.is_empty()).count()
}

/// The delimiter and the early row that give the most known names. A title may stand above it.
fn find_header(path: &Path, text: &str, schema: &Schema) -> Result<(u8, u64, StringRecord)> {
    let candidates = b",;\t|".iter().flat_map(|&delimiter| {
        records(text, delimiter).take(20).map(move |(line, record)| (delimiter, line, record))
    });
    let known = |record: &StringRecord| schema.matches(record).filter(|at| !at.is_empty()).count();
    let best = candidates.min_by_key(|(_, _, record)| std::cmp::Reverse(known(record)));
    best.filter(|(_, _, record)| known(record) > 0).ok_or_else(|| {
        let fix =
            format!("Start it with this row, and part the cells by commas: {}", schema.header());
        Error::file(path, "has no header that names its columns", fix)
    })
}

/// A user's text, short and with no control characters.
fn quoted(text: &str) -> String {
    let short: String = text.chars().take(40).collect();
    format!("{short:?}{}", if short.len() < text.len() { "..." } else { "" })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn read(bytes: &[u8]) -> std::result::Result<(Vec<f64>, Vec<u8>), String> {
        let schema =
            Schema { columns: ["a", "b.1|bee", "label"].map(String::from).into(), classes: 2 };
        let table = Table::read(Path::new("t.csv"), bytes, &schema).map_err(|e| e.to_string())?;
        Ok((table.values, table.labels))
    }

    #[test]
    fn a_table_reads_the_same_however_it_was_saved() {
        for text in [
            "a,b.1,label\n1,2.5,no\n-3,4,yes\n",
            "\u{feff}A; Bee ;LABEL\r\n1;2.5;No\r\n;;\r\n\r\n-3; 4e0 ;YES",
            "A title\r\rlabel\tb_1\ta\t\r0\t2.5\t1\r1\t4\t-3\t\r",
            ",a,\"b.1\",note,label\n0,\"1\",2.5,\"x,\ny\",no\n1,-3,4,,yes\n",
        ] {
            assert_eq!(
                read(text.as_bytes()),
                Ok((vec![1.0, 2.5, -3.0, 4.0], vec![0, 1])),
                "{text}"
            );
        }
    }

    #[test]
    fn a_fault_is_named_with_its_place() {
        for (rows, says) in [
            ("1,,no", "row 4, column 2 (\"b.1\"): the cell is empty"),
            ("NaN,2,no", "row 4, column 1 (\"a\"): \"NaN\" is not a finite number"),
            ("1e300,2,no", "\"1e300\" is not a finite"),
            ("\"1,5\",2,no", "decimal point"),
            ("1,5,2,no", "row 4 has 4 cells, and the header 3"),
            ("1,2", "row 4 has 2 cells"),
            ("1,2,yes\n1,2,y", "row 5, column 3 (\"label\"): \"y\" is one class too many"),
            ("1,2,NO", "only one class"),
            ("1,2,\0", "row 4 is not UTF-8"),
        ] {
            let message =
                read(format!("a,b.1,label\r\n1,2,no\r\n\r\n{rows}").as_bytes()).unwrap_err();
            assert!(message.starts_with("t.csv: ") && message.contains(says), "{message}");
        }
        for (bytes, says) in [
            (&b""[..], "no header"),
            (b"1,2,no\n", "a,b.1,label"),
            (b"a,label\n", "no column named b.1 or bee"),
            (b"a,bee,A,label\n", "both column 1 and column 3 named a"),
            (b"a,bee,label\n", "no rows"),
            (b"\xff\xfea\0", "not UTF-8"),
            (b"\x1f\x8b\x08", "cannot be read"),
        ] {
            assert!(read(bytes).unwrap_err().contains(says), "{says}");
        }
    }

    proptest! {
        #[test]
        fn no_text_panics_or_gives_a_bad_table(rows in "([12],[-.e12]{1,3},[xy]\n|[,;\"\r\n \u{feff}é]){0,12}") {
            if let Ok((values, labels)) = read(format!("a,bee,label\n{rows}").as_bytes()) {
                prop_assert!(values.len() == 2 * labels.len() && values.iter().all(|v| v.is_finite()));
            }
        }
    }
}
