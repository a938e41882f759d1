//! One sheet of an xlsx workbook. A title, a header and a bad cell are found as they are in text.

use std::fmt::{Display, Write};
use std::io::{BufRead, BufReader, Read};
use std::rc::Rc;

use calamine::{
    Cell, Data, DataRef, DataType, Range, Reader, Sheet, SheetType, SheetVisible, Xlsx,
};
use itertools::Itertools;

use super::arrays::{Zip, damaged};
use super::limits::{MOST_COLUMNS, MOST_ROW_BYTES, too_large};
use super::lines;
use super::message::{listed, quoted};
use super::names::same_name;
use super::record::Record;
use crate::error::{Parsed, Refusal};

/// A workbook may unpack to so much, and its sheet may span so many cells.
const MOST_BYTES: u64 = 1 << 30;
const MOST_CELLS: u64 = 1 << 25;
/// This bounds each of its parts that is held in memory, such as the shared strings.
const MOST_HELD_BYTES: u64 = 64 << 20;

fn unreadable(cause: impl Display) -> Refusal {
    let cause = String::from_iter(cause.to_string().chars().filter(|c| !c.is_control()).take(200));
    let problem = format!("is a workbook that cannot be read: {cause}");
    Refusal::new(problem, "Save it again as xlsx or CSV")
}

fn unpacks_past(limit: u64, what: &str) -> Refusal {
    let problem =
        format!("is a workbook that unpacks past the limit of {} MiB {what}", limit >> 20);
    Refusal::new(problem, "Save the sheet as CSV or Parquet")
}

/// Holds the parts to the sizes that the archive claims, and those to the limits, before any is parsed.
fn check_sizes(zip: &mut Zip) -> Parsed<()> {
    let mut parts = Vec::new();
    for member in 0..zip.len() {
        let part = zip.by_index_raw(member).map_err(damaged)?;
        let name = part.name().map_err(damaged)?.to_lowercase();
        let is_held =
            ["strings", "styles", "workbook", "rels"].iter().any(|word| name.contains(word));
        if is_held && part.size() > MOST_HELD_BYTES {
            return Err(unpacks_past(MOST_HELD_BYTES, "of shared strings or styles"));
        }
        parts.push((part.size(), name.ends_with(".xml") || name.ends_with(".rels")));
    }
    if parts.iter().fold(0, |sum, part| part.0.saturating_add(sum)) > MOST_BYTES {
        return Err(unpacks_past(MOST_BYTES, "in all"));
    }
    for (member, (size, is_xml)) in parts.into_iter().enumerate() {
        let part = zip.by_index(member).map_err(damaged)?.take(size + 1);
        let mut part = BufReader::with_capacity(1 << 16, part);
        let mut since_a_tag = 0;
        while let chunk @ [_, ..] = part.fill_buf()? {
            let length = chunk.len();
            since_a_tag = if chunk.contains(&b'<') { 0 } else { since_a_tag + length };
            if is_xml && since_a_tag > MOST_ROW_BYTES {
                return Err(unpacks_past(MOST_ROW_BYTES as u64, "for one cell"));
            }
            part.consume(length);
        }
        if part.get_ref().limit() == 0 {
            return Err(unreadable("a part is longer than the archive says"));
        }
    }
    Ok(())
}

fn sheet_name(sheets: &[Sheet], asked: Option<&str>) -> Parsed<String> {
    let sheets = sheets.iter().filter(|sheet| sheet.typ == SheetType::WorkSheet);
    let names = listed(sheets.clone().map(|sheet| quoted(&sheet.name)));
    let is_meant = |sheet: &&Sheet| match asked {
        Some(name) => same_name(&sheet.name, name),
        None => sheet.visible == SheetVisible::Visible,
    };
    sheets.filter(is_meant).exactly_one().map(|sheet| sheet.name.clone()).map_err(|_| {
        let problem = match asked {
            Some(name) => format!("has no sheet named {}, only {names}", quoted(name)),
            None => format!("has several sheets: {names}"),
        };
        let refusal = Refusal::new(problem, "Save the table as a workbook's only sheet");
        refusal.or_use("--sheet NAME").or_use_in_rust("`sheet`")
    })
}

/// Adds a cell as pandas would write it in CSV.
fn spell(cell: &Data, text: &mut String) -> std::fmt::Result {
    match cell {
        Data::Bool(value) => text.write_str(if *value { "True" } else { "False" }),
        Data::DateTime(time) => match time.to_ymd_hms_milli() {
            (year, month, day, 0, 0, 0, _) => write!(text, "{year:04}-{month:02}-{day:02}"),
            (year, month, day, hour, minute, second, _) => {
                write!(text, "{year:04}-{month:02}-{day:02} {hour:02}:{minute:02}:{second:02}")
            }
        },
        Data::String(value) => text.write_str(&value.replace(['\r', '\n'], " ")),
        other => write!(text, "{other}"),
    }
}

/// Each cell of a merged range has the range's value.
pub fn sheet(mut zip: Zip, asked: Option<&str>) -> Parsed<lines::Sheet> {
    check_sizes(&mut zip)?;
    let mut workbook = Xlsx::new(zip.into_inner()).map_err(unreadable)?;
    let name = sheet_name(workbook.sheets_metadata(), asked)?;
    let merged = workbook.merge_cells_by_sheet_name(&name).map_err(unreadable)?;
    let mut reader = workbook.worksheet_cells_reader(&name).map_err(unreadable)?;
    let (mut cells, mut end, mut bytes) = (vec![Cell::new((0, 0), Data::Empty)], (0, 0), 0);
    // A shared string or a merged range may stand for far more than the file holds.
    let mut count = |(row, column): (u32, u32), cell: &Data| {
        end = (end.0.max(row), end.1.max(column));
        bytes += 8 + cell.get_string().map_or(0, str::len) as u64;
        if (u64::from(end.0) + 1) * (u64::from(end.1) + 1) > MOST_CELLS
            || end.1 as usize >= MOST_COLUMNS
        {
            return Err(too_large(MOST_CELLS, "cells in a sheet"));
        }
        if bytes > MOST_BYTES { Err(unpacks_past(MOST_BYTES, "of cells")) } else { Ok(()) }
    };
    while let Some(cell) = reader.next_cell().map_err(unreadable)? {
        if *cell.get_value() != DataRef::Empty {
            let value = Data::from(cell.get_value().clone());
            count(cell.get_position(), &value)?;
            cells.push(Cell::new(cell.get_position(), value));
        }
    }
    cells.sort_by_key(Cell::get_position);
    let mut sheet = Range::from_sparse(cells).map_err(unreadable)?;
    for area in merged {
        let value = sheet.get_value(area.start).filter(|value| !value.is_empty());
        let Some(value) = value.cloned() else { continue };
        count(area.end, &value)?;
        let (rows, columns) = (area.start.0..=area.end.0, area.start.1..=area.end.1);
        for place in rows.rev().cartesian_product(columns.rev()) {
            count(place, &value)?;
            sheet.set_value(place, value.clone());
        }
    }
    Ok(Rc::new(move |row, record: &mut Record| {
        let cells = if row < sheet.height() as u64 { &sheet[row as usize] } else { &[][..] };
        record.text.clear();
        record.ends = cells
            .iter()
            .map(|cell| spell(cell, &mut record.text).map_or(0, |()| record.text.len()))
            .collect();
        record.numbers = cells.iter().map(Data::get_float).collect();
        record.is_empty_line = record.text.is_empty();
        !cells.is_empty()
    }))
}
