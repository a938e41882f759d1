//! What each of Arrow's types means, for Parquet files and for frames alike.

use std::fmt::Write;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::*;
use arrow_array::{Array, ArrayRef, ArrowPrimitiveType};
use arrow_schema::{DataType, TimeUnit};
use chrono::DateTime;
use itertools::Itertools;

use super::names::trimmed;
use super::reader::Stored;

/// No label or category is as long, so the rest of a text tells nothing.
const MOST_TEXT_BYTES: usize = 2_000;
/// The length of a column's lists is told from so many rows.
pub const EARLY_ROWS: usize = 1_024;
/// Stands among the places in an array for a value that is missing.
const NONE: usize = usize::MAX;

#[derive(Clone)]
pub enum Cell {
    Empty,
    Double(f64),
    Single(f32),
    Signed(i64),
    Unsigned(u64),
    Truth(bool),
    Text(Arc<str>),
    /// Microseconds since 1970.
    Instant(i64),
}

impl Cell {
    /// Replaces `text` by the cell as pandas would write it in CSV.
    pub fn spell(&self, text: &mut String) {
        text.clear();
        // Writing to a string cannot fail.
        let _ = match self {
            Self::Empty => Ok(()),
            Self::Double(value) => write!(text, "{}", value + 0.0),
            Self::Single(value) => write!(text, "{}", value + 0.0),
            Self::Signed(value) => write!(text, "{value}"),
            Self::Unsigned(value) => write!(text, "{value}"),
            Self::Truth(value) => text.write_str(if *value { "True" } else { "False" }),
            Self::Text(value) => text.write_str(trimmed(value)),
            &Self::Instant(micros) => match DateTime::from_timestamp_micros(micros) {
                Some(time) if micros % 86_400_000_000 == 0 => write!(text, "{}", time.date_naive()),
                Some(time) => write!(text, "{}", time.naive_utc()),
                None => write!(text, "{micros} us after 1970"),
            },
        };
    }
}

/// What a column of single values of this type holds.
pub fn stored(kind: &DataType) -> Stored {
    use DataType::*;
    match kind {
        Boolean => Stored::Booleans,
        Null => Stored::Unknown,
        Utf8 | LargeUtf8 | Utf8View | Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => {
            Stored::Text
        }
        Timestamp(..) | Date32 | Date64 | Time32(_) | Time64(_) | Interval(_) => Stored::Dates,
        Dictionary(_, values) => match stored(values) {
            Stored::Integers => Stored::IntegerCodes,
            Stored::Floats => Stored::FloatCodes,
            other => other,
        },
        _ if kind.is_integer() => Stored::Integers,
        _ if kind.is_numeric() || matches!(kind, Duration(_)) => Stored::Floats,
        _ => Stored::Nested,
    }
}

/// The type of the values in a column of lists, or of lists of lists.
pub fn element(kind: &DataType) -> Option<&DataType> {
    use DataType::*;
    let (List(inner) | LargeList(inner) | FixedSizeList(inner, _)) = kind else { return None };
    element(inner.data_type()).or(Some(inner.data_type()))
}

/// The values of all of an array's lists, and where each of these rows' lists lies among them.
fn lists<'a>(array: &'a dyn Array, rows: &[usize]) -> Option<(&'a ArrayRef, Vec<[usize; 2]>)> {
    let spans = |span: &dyn Fn(usize) -> [usize; 2]| {
        let of_row =
            |&row: &usize| if row == NONE || array.is_null(row) { [NONE; 2] } else { span(row) };
        rows.iter().map(of_row).collect()
    };
    if let Some(list) = array.as_list_opt::<i32>() {
        Some((list.values(), spans(&|row| [row, row + 1].map(|at| list.offsets()[at] as usize))))
    } else if let Some(list) = array.as_list_opt::<i64>() {
        Some((list.values(), spans(&|row| [row, row + 1].map(|at| list.offsets()[at] as usize))))
    } else {
        let list = array.as_fixed_size_list_opt()?;
        let length = list.value_length() as usize;
        Some((list.values(), spans(&|row| [row * length, (row + 1) * length])))
    }
}

/// The shape of a row, in a column of lists of numbers that nearly all have one length.
pub fn shape(mut array: &dyn Array) -> Option<Vec<usize>> {
    element(array.data_type()).filter(|kind| stored(kind).is_number())?;
    let mut rows = Vec::from_iter(0..array.len().min(EARLY_ROWS));
    let mut shape = Vec::new();
    while let Some((values, mut spans)) = lists(array, &rows) {
        spans.retain(|span| span[0] != NONE);
        let counts = spans.iter().map(|[start, end]| end - start).counts();
        let is_usual =
            |&(length, count): &(usize, usize)| length > 0 && 10 * count >= 9 * spans.len();
        shape.push(counts.into_iter().find(is_usual)?.0);
        rows = spans.iter().filter(|[start, end]| start < end).map(|span| span[0]).collect();
        array = values.as_ref();
    }
    Some(shape)
}

/// Adds the cells of these rows. In a column of lists of some `shape`, they are each row's `index`th value.
pub fn extend(
    cells: &mut Vec<Cell>,
    array: &dyn Array,
    rows: &[usize],
    shape: &[usize],
    index: usize,
) {
    let Some((&length, inner)) = shape.split_first() else { return single(cells, array, rows) };
    let Some((values, spans)) = lists(array, rows) else { return single(cells, array, rows) };
    let size: usize = inner.iter().product();
    let place = |&[start, end]: &[usize; 2]| {
        if end - start == length { start + index / size } else { NONE }
    };
    let first = cells.len();
    extend(cells, values.as_ref(), &spans.iter().map(place).collect_vec(), inner, index % size);
    for (cell, &[start, end]) in cells[first..].iter_mut().zip(&spans) {
        if start != NONE && end - start != length {
            *cell = Cell::Text(format!("a list of {}, not {length}", end - start).into());
        }
    }
}

/// Each row's place in an array, or [`NONE`] where it is null.
fn present(array: &dyn Array, rows: &[usize]) -> Vec<usize> {
    let Some(nulls) = array.nulls() else { return rows.into() };
    rows.iter().map(|&row| if row == NONE || nulls.is_null(row) { NONE } else { row }).collect()
}

struct Adding<'a> {
    cells: &'a mut Vec<Cell>,
    array: &'a dyn Array,
    rows: &'a [usize],
}

impl Adding<'_> {
    fn each(self, cell: impl Fn(usize) -> Cell) {
        self.cells
            .extend(self.rows.iter().map(|&row| if row == NONE { Cell::Empty } else { cell(row) }));
    }

    fn of<T: ArrowPrimitiveType>(self, cell: impl Fn(T::Native) -> Cell) {
        let values: &[T::Native] = self.array.as_primitive::<T>().values();
        self.each(|row| cell(values[row]));
    }

    fn bytes<'b>(self, of: &dyn Fn(usize) -> &'b [u8]) {
        self.each(|row| {
            let bytes = &of(row)[..of(row).len().min(MOST_TEXT_BYTES)];
            let escaped = |_| Arc::from(bytes.escape_ascii().to_string());
            Cell::Text(str::from_utf8(bytes).map_or_else(escaped, Arc::from))
        });
    }

    /// Only the values are looked at, which is all that differs between the units of a time.
    fn ticks(self, cell: &dyn Fn(i64) -> Cell) {
        let data = self.array.to_data();
        match data.data_type().primitive_width() {
            Some(4) => self.each(|row| cell(data.buffer::<i32>(0)[row].into())),
            _ => self.each(|row| cell(data.buffer::<i64>(0)[row])),
        }
    }
}

fn per_second(unit: &TimeUnit) -> i64 {
    match unit {
        TimeUnit::Second => 1,
        TimeUnit::Millisecond => 1_000,
        TimeUnit::Microsecond => 1_000_000,
        TimeUnit::Nanosecond => 1_000_000_000,
    }
}

/// A decimal is the number that its digits would be in text.
fn decimal(digits: impl std::fmt::Display, scale: i8) -> Cell {
    Cell::Double(format!("{digits}e{}", -i32::from(scale)).parse().unwrap_or(f64::NAN))
}

fn single(cells: &mut Vec<Cell>, array: &dyn Array, rows: &[usize]) {
    use DataType::*;
    let rows = &present(array, rows);
    if let Some(dictionary) = array.as_any_dictionary_opt() {
        let mut keys = Vec::new();
        single(&mut keys, dictionary.keys(), rows);
        let place = |key: Cell| match key {
            Cell::Signed(key) => key as usize,
            Cell::Unsigned(key) => key as usize,
            _ => NONE,
        };
        return single(cells, dictionary.values(), &keys.into_iter().map(place).collect_vec());
    }
    let add = Adding { cells, array, rows };
    let micros = |per_second: i64| {
        move |ticks| Cell::Instant((i128::from(ticks) * 1_000_000 / i128::from(per_second)) as i64)
    };
    match array.data_type() {
        Boolean => add.each(|row| Cell::Truth(array.as_boolean().value(row))),
        Int8 => add.of::<Int8Type>(|x| Cell::Signed(x.into())),
        Int16 => add.of::<Int16Type>(|x| Cell::Signed(x.into())),
        Int32 => add.of::<Int32Type>(|x| Cell::Signed(x.into())),
        Int64 => add.of::<Int64Type>(Cell::Signed),
        UInt8 => add.of::<UInt8Type>(|x| Cell::Signed(x.into())),
        UInt16 => add.of::<UInt16Type>(|x| Cell::Signed(x.into())),
        UInt32 => add.of::<UInt32Type>(|x| Cell::Signed(x.into())),
        UInt64 => add.of::<UInt64Type>(Cell::Unsigned),
        Float16 => add.of::<Float16Type>(|x| Cell::Single(x.into())),
        Float32 => add.of::<Float32Type>(Cell::Single),
        Float64 => add.of::<Float64Type>(Cell::Double),
        &Decimal32(_, scale) => add.of::<Decimal32Type>(|x| decimal(x, scale)),
        &Decimal64(_, scale) => add.of::<Decimal64Type>(|x| decimal(x, scale)),
        &Decimal128(_, scale) => add.of::<Decimal128Type>(|x| decimal(x, scale)),
        &Decimal256(_, scale) => add.of::<Decimal256Type>(|x| decimal(x, scale)),
        Duration(unit) => add.ticks(&|ticks| Cell::Double(ticks as f64 / per_second(unit) as f64)),
        Timestamp(unit, _) | Time32(unit) | Time64(unit) => add.ticks(&micros(per_second(unit))),
        Date32 => add.ticks(&|days| micros(1)(86_400 * days)),
        Date64 => add.ticks(&micros(1_000)),
        Utf8 => add.bytes(&|row| array.as_string::<i32>().value(row).as_bytes()),
        LargeUtf8 => add.bytes(&|row| array.as_string::<i64>().value(row).as_bytes()),
        Utf8View => add.bytes(&|row| array.as_string_view().value(row).as_bytes()),
        Binary => add.bytes(&|row| array.as_binary::<i32>().value(row)),
        LargeBinary => add.bytes(&|row| array.as_binary::<i64>().value(row)),
        BinaryView => add.bytes(&|row| array.as_binary_view().value(row)),
        FixedSizeBinary(_) => add.bytes(&|row| array.as_fixed_size_binary().value(row)),
        _ => add.each(|_| Cell::Empty),
    }
}
