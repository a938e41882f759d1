//! A Parquet file, a batch of rows at a time.

use std::fmt::Display;
use std::fs::File;
use std::panic::{AssertUnwindSafe, catch_unwind};

use half::f16;
use parquet::basic::{ConvertedType, LogicalType, TimeUnit, Type};
use parquet::column::reader::{ColumnReader, ColumnReaderImpl};
use parquet::data_type::DataType;
use parquet::errors::ParquetError;
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::schema::types::{ColumnDescPtr, ColumnDescriptor};

use super::cells::{Batches, Cell};
use super::limits::{MOST_COLUMNS, too_large};
use super::reader::Stored;
use crate::error::{Parsed, Refusal};

/// No label or category is as long, so the rest of a text tells nothing.
const MOST_TEXT_BYTES: usize = 2_000;

fn damaged(cause: impl Display) -> Refusal {
    let cause = String::from_iter(cause.to_string().chars().filter(|c| !c.is_control()).take(200));
    Refusal::damaged(format!("is a Parquet file that is damaged or cut short: {cause}"))
}

/// The crate's decoders trust some of the lengths in a page.
fn guarded<T>(work: impl FnOnce() -> Result<T, ParquetError>) -> Parsed<T> {
    let outcome =
        catch_unwind(AssertUnwindSafe(work)).map_err(|_| damaged("a page is malformed"))?;
    outcome.map_err(damaged)
}

/// What a column's integers or bytes stand for.
#[derive(Clone, Copy)]
enum Meaning {
    Plain,
    Unsigned,
    /// A time, in units of `times / over` microseconds.
    Instant {
        times: i64,
        over: i64,
    },
    Decimal {
        scale: i32,
    },
    Half,
}

impl Meaning {
    fn of(column: &ColumnDescriptor) -> Self {
        use ConvertedType::*;
        match (column.logical_type_ref(), column.converted_type()) {
            (Some(LogicalType::Timestamp(own) | LogicalType::Time(own)), _) => match own.unit {
                TimeUnit::MILLIS => Self::Instant { times: 1_000, over: 1 },
                TimeUnit::MICROS => Self::Instant { times: 1, over: 1 },
                TimeUnit::NANOS => Self::Instant { times: 1, over: 1_000 },
            },
            (Some(LogicalType::Float16), _) => Self::Half,
            (_, DATE) => Self::Instant { times: 86_400_000_000, over: 1 },
            (_, TIME_MILLIS | TIMESTAMP_MILLIS) => Self::Instant { times: 1_000, over: 1 },
            (_, TIME_MICROS | TIMESTAMP_MICROS) => Self::Instant { times: 1, over: 1 },
            (_, UINT_32 | UINT_64) => Self::Unsigned,
            (_, DECIMAL) => Self::Decimal { scale: column.type_scale() },
            _ => Self::Plain,
        }
    }

    fn integer(self, value: i64, unsigned: u64) -> Cell {
        match self {
            Self::Unsigned => Cell::Unsigned(unsigned),
            Self::Instant { times, over } => Cell::Instant(value.saturating_mul(times) / over),
            Self::Decimal { scale } => Cell::Double(value as f64 / 10_f64.powi(scale)),
            Self::Plain | Self::Half => Cell::Signed(value),
        }
    }

    fn bytes(self, bytes: &[u8]) -> Cell {
        match (self, bytes) {
            (Self::Half, &[low, high]) => Cell::Single(f16::from_le_bytes([low, high]).into()),
            (Self::Decimal { scale }, [first, rest @ ..]) if rest.len() < 16 => {
                let whole = rest.iter().fold(i128::from(first.cast_signed()), |high, &byte| {
                    high << 8 | i128::from(byte)
                });
                Cell::Double(whole as f64 / 10_f64.powi(scale))
            }
            _ => {
                let bytes = &bytes[..bytes.len().min(MOST_TEXT_BYTES)];
                let escaped = |_| bytes.escape_ascii().to_string().into();
                Cell::Text(str::from_utf8(bytes).map_or_else(escaped, Into::into))
            }
        }
    }
}

pub struct Parquet {
    file: SerializedFileReader<File>,
    /// Each column's first leaf, with its number.
    leaves: Vec<(usize, ColumnDescPtr)>,
    /// The row groups that have been opened, and the rows that are left in the last.
    groups: usize,
    left: usize,
    readers: Vec<ColumnReader>,
}

impl Parquet {
    pub fn open(file: File) -> Parsed<Self> {
        let file = guarded(|| SerializedFileReader::new(file))?;
        let schema = file.metadata().file_metadata().schema_descr();
        let mut leaves = Vec::from_iter(schema.columns().iter().cloned().enumerate());
        leaves.dedup_by_key(|(leaf, _)| schema.get_column_root_idx(*leaf));
        if leaves.len() > MOST_COLUMNS {
            return Err(too_large(MOST_COLUMNS, "columns"));
        }
        Ok(Self { file, leaves, groups: 0, left: 0, readers: Vec::new() })
    }

    fn next_batch(
        &mut self,
        columns: &mut [(usize, Vec<Cell>)],
        most: usize,
    ) -> Result<usize, ParquetError> {
        while self.left == 0 {
            if self.groups == self.file.num_row_groups() {
                return Ok(0);
            }
            let group = self.file.get_row_group(self.groups)?;
            let readers =
                columns.iter().map(|(place, _)| group.get_column_reader(self.leaves[*place].0));
            self.readers = readers.collect::<Result<_, _>>()?;
            self.left = usize::try_from(group.metadata().num_rows())?;
            self.groups += 1;
        }
        let rows = most.min(self.left);
        for (reader, (place, cells)) in self.readers.iter_mut().zip(columns) {
            use ColumnReader::*;
            let column = &self.leaves[*place].1;
            let meaning = Meaning::of(column);
            let batch = Batch { cells, rows, is_optional: column.max_def_level() > 0 };
            match reader {
                BoolColumnReader(own) => batch.fill(own, |&x| Cell::Truth(x)),
                Int32ColumnReader(own) => {
                    batch.fill(own, |&x| meaning.integer(x.into(), x.cast_unsigned().into()))
                }
                Int64ColumnReader(own) => {
                    batch.fill(own, |&x| meaning.integer(x, x.cast_unsigned()))
                }
                Int96ColumnReader(own) => batch.fill(own, |x| Cell::Instant(x.to_micros())),
                FloatColumnReader(own) => batch.fill(own, |&x| Cell::Single(x)),
                DoubleColumnReader(own) => batch.fill(own, |&x| Cell::Double(x)),
                ByteArrayColumnReader(own) => batch.fill(own, |x| meaning.bytes(x.data())),
                FixedLenByteArrayColumnReader(own) => batch.fill(own, |x| meaning.bytes(x.data())),
            }?;
        }
        self.left -= rows;
        Ok(rows)
    }
}

struct Batch<'a> {
    cells: &'a mut Vec<Cell>,
    rows: usize,
    is_optional: bool,
}

impl Batch<'_> {
    fn fill<T: DataType>(
        self,
        reader: &mut ColumnReaderImpl<T>,
        cell: impl Fn(&T::T) -> Cell,
    ) -> Result<(), ParquetError> {
        let (mut levels, mut values) = (Vec::new(), Vec::new());
        reader.read_records(
            self.rows,
            self.is_optional.then_some(&mut levels),
            None,
            &mut values,
        )?;
        let mut values = values.iter().map(cell);
        if self.is_optional {
            let or_empty =
                |&level: &i16| if level == 0 { Some(Cell::Empty) } else { values.next() };
            self.cells.extend(levels.iter().map_while(or_empty));
        } else {
            self.cells.extend(values);
        }
        let short = || ParquetError::EOF("a column has fewer rows than its group".into());
        (self.cells.len() == self.rows).then_some(()).ok_or_else(short)
    }
}

impl Batches for Parquet {
    fn columns(&self) -> Vec<(String, Stored)> {
        let describe = |(_, column): &(usize, ColumnDescPtr)| {
            let path = column.path().parts();
            let stored = match (Meaning::of(column), column.physical_type()) {
                _ if path.len() > 1 || column.max_rep_level() > 0 => Stored::Nested,
                (Meaning::Instant { .. }, _) | (_, Type::INT96) => Stored::Dates,
                (Meaning::Plain, Type::BYTE_ARRAY | Type::FIXED_LEN_BYTE_ARRAY) => Stored::Unknown,
                _ => Stored::Numbers,
            };
            (path.first().cloned().unwrap_or_default(), stored)
        };
        self.leaves.iter().map(describe).collect()
    }

    fn rows(&self) -> usize {
        self.file.metadata().file_metadata().num_rows().try_into().unwrap_or(0)
    }

    fn read(&mut self, columns: &mut [(usize, Vec<Cell>)], most: usize) -> Parsed<usize> {
        guarded(|| self.next_batch(columns, most))
    }
}
