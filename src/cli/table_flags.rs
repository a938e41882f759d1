//! The flags of every command that reads a user's table.

use std::path::PathBuf;

use crate::api::{Decimal, Dialect, Encoding, HeaderRow, Missing};

#[derive(clap::Args)]
#[command(next_help_heading = "Reading the table")]
pub(super) struct TableFlags {
    /// Leave out rows with an empty cell, NaN, text for a number, or too few or too many cells; predict defers them
    #[arg(long)]
    drop_bad_rows: bool,
    /// For features that are empty, NA, NaN or ? [default: fill; under --drop-bad-rows, or for a policy of plain numbers, refuse]
    #[arg(long)]
    missing: Option<Missing>,
    /// The sheet to read, of a workbook that has several
    #[arg(long, value_name = "NAME")]
    sheet: Option<String>,
    /// Read one label as another, as in --merge up. up; or a category as its twin, as in --merge Red red
    #[arg(long, num_args = 2, value_names = ["FROM", "TO"], allow_hyphen_values = true)]
    merge: Vec<String>,
    /// Between cells: comma, semicolon, tab, space (or a run of them), or one character [default: found]
    #[arg(long, value_name = "MARK", value_parser = parse_delimiter)]
    delimiter: Option<u8>,
    /// The decimal mark, point or comma; the other may mark thousands [default: found]
    #[arg(long, value_name = "MARK", value_parser = parse_decimal)]
    decimal: Option<Decimal>,
    /// Of text with no byte order mark, such as windows-1252 [default: UTF-8]
    #[arg(long, value_name = "NAME", value_parser = parse_encoding)]
    encoding: Option<&'static Encoding>,
    /// The line with the columns' names, from 1 [default: found]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    header_row: Option<u32>,
    /// The text has no row of names: its columns are 0, 1, ...
    #[arg(long, conflicts_with = "header_row")]
    no_header: bool,
}

/// Where the answers are.
#[derive(clap::Args)]
pub(super) struct LabelFlags {
    /// The column with the big model's answers, or for fit-cascade with the true labels
    #[arg(long, value_name = "COLUMN", required_unless_present = "label_file")]
    label: Option<String>,
    /// A file with those answers, one for each row of a table that lacks them, such as a sparse matrix
    #[arg(long, value_name = "FILE")]
    pub label_file: Option<PathBuf>,
}

impl LabelFlags {
    pub(super) fn name(&self) -> &str {
        self.label.as_deref().unwrap_or("label")
    }

    pub(super) fn dialect(&self, flags: &TableFlags) -> Dialect {
        Dialect { label_file: self.label_file.clone(), ..flags.dialect() }
    }
}

impl TableFlags {
    pub(super) fn dialect(&self) -> Dialect {
        let header = match self.header_row {
            Some(row) => HeaderRow::At(row.into()),
            None if self.no_header => HeaderRow::Absent,
            None => HeaderRow::Found,
        };
        Dialect {
            delimiter: self.delimiter,
            decimal: self.decimal,
            encoding: self.encoding,
            header,
            drop_bad_rows: self.drop_bad_rows,
            missing: self.missing,
            sheet: self.sheet.clone(),
            merge: self.merge.as_chunks().0.to_vec(),
            ..Dialect::default()
        }
    }
}

fn parse_delimiter(text: &str) -> Result<u8, &'static str> {
    match text.as_bytes() {
        b"comma" => Ok(b','),
        b"semicolon" => Ok(b';'),
        b"tab" | b"\\t" | b"\t" => Ok(b'\t'),
        b"space" | b" " => Ok(b' '),
        &[mark] if mark.is_ascii_punctuation() && !b"\".+-".contains(&mark) => Ok(mark),
        _ => Err("give comma, semicolon, tab, space, or one mark such as |"),
    }
}

fn parse_decimal(text: &str) -> Result<Decimal, &'static str> {
    match text {
        "point" | "." => Ok(Decimal::Point),
        "comma" | "," => Ok(Decimal::Comma),
        _ => Err("give point or comma"),
    }
}

fn parse_encoding(text: &str) -> Result<&'static Encoding, &'static str> {
    Encoding::for_label_no_replacement(text.as_bytes())
        .ok_or("give a name such as utf-8, utf-16le, latin1, windows-1251, shift_jis or gbk")
}
