//! A Parquet file, or a folder of them, a batch of rows at a time.

use std::collections::{HashMap, HashSet};
use std::fmt::Display;
use std::fs::{self, File};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow_array::{ArrayRef, StringArray};
use arrow_schema::{DataType, Schema};
use itertools::Itertools;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReader,
    ParquetRecordBatchReaderBuilder,
};
use parquet::arrow::{ProjectionMask, parquet_to_arrow_schema};
use serde_json::Value;

use super::arrow::{self, EARLY_ROWS};
use super::cells::{Batch, Batches, Field};
use super::message::quoted;
use super::reader::Stored;
use crate::error::{Parsed, Refusal};

const DEEPEST_FOLDER: usize = 16;

fn damaged(cause: impl Display) -> Refusal {
    let cause = String::from_iter(cause.to_string().chars().filter(|c| !c.is_control()).take(200));
    Refusal::damaged(format!("is a Parquet file that is damaged or cut short: {cause}"))
}

/// The crate's decoders trust some of the lengths in a page.
fn guarded<T, E: Display>(work: impl FnOnce() -> Result<T, E>) -> Parsed<T> {
    let outcome =
        catch_unwind(AssertUnwindSafe(work)).map_err(|_| damaged("a page is malformed"))?;
    outcome.map_err(damaged)
}

/// One file, once it is open.
struct Part {
    file: File,
    metadata: ArrowReaderMetadata,
    /// The types that its writer meant. Its dictionaries are read as their values.
    declared: Schema,
    /// The columns that its folders give it, as `site=north` does.
    constants: Vec<(String, String)>,
    /// Its quoted name, if it is in a folder.
    name: String,
    reader: Option<ParquetRecordBatchReader>,
}

impl Part {
    fn open(file: File) -> Parsed<Self> {
        let plain = || ArrowReaderOptions::new().with_skip_arrow_metadata(true);
        let stored = guarded(|| ArrowReaderMetadata::load(&file, plain()))?;
        let about = stored.metadata().file_metadata();
        let declared =
            guarded(|| parquet_to_arrow_schema(about.schema_descr(), about.key_value_metadata()))?;
        let fields =
            stored.schema().fields().iter().zip(declared.fields()).map(|(stored, meant)| {
                let is_coded = matches!(meant.data_type(), DataType::Dictionary(..));
                if is_coded { stored.clone() } else { meant.clone() }
            });
        let options = plain().with_schema(Arc::new(Schema::new(fields.collect_vec())));
        let metadata =
            guarded(|| ArrowReaderMetadata::try_new(stored.metadata().clone(), options))?;
        Ok(Self {
            file,
            metadata,
            declared,
            constants: Vec::new(),
            name: String::new(),
            reader: None,
        })
    }

    fn in_folder(folder: &Path, path: &Path) -> Parsed<Self> {
        let inner = path.strip_prefix(folder).unwrap_or(path);
        let folders = inner.parent().into_iter().flatten().map(|name| name.to_string_lossy());
        let constant = |name: &str| {
            let decoded = |text| percent_encoding::percent_decode_str(text).decode_utf8_lossy();
            let (column, value) = name.split_once('=')?;
            let value = if value == "__HIVE_DEFAULT_PARTITION__" { "" } else { value };
            Some((decoded(column).into(), decoded(value).into()))
        };
        let constants = folders.filter_map(|name| constant(&name)).collect();
        let name = quoted(&inner.to_string_lossy());
        let part = File::open(path).map_err(Refusal::from).and_then(Self::open).map_err(|_| {
            Refusal::new(
                format!("is a folder, in which {name} is no sound Parquet file"),
                "Name one table's file, or a folder that holds only its Parquet files",
            )
        })?;
        Ok(Self { constants, name, ..part })
    }

    fn rows(&self) -> usize {
        self.metadata.metadata().file_metadata().num_rows().try_into().unwrap_or(0)
    }

    /// The batches have these columns in the file's order.
    fn reader(&self, columns: Vec<usize>) -> Parsed<ParquetRecordBatchReader> {
        let mask = ProjectionMask::roots(self.metadata.parquet_schema(), columns);
        let (file, metadata) = (self.file.try_clone()?, self.metadata.clone());
        let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(file, metadata);
        guarded(|| builder.with_projection(mask).with_batch_size(EARLY_ROWS).build())
    }

    fn fields(&self) -> Parsed<Vec<Field>> {
        let pairs = self.metadata.metadata().file_metadata().key_value_metadata();
        let pandas = pairs.into_iter().flatten().find(|pair| pair.key == "pandas");
        let pandas =
            pandas.and_then(|pair| serde_json::from_str::<Value>(pair.value.as_ref()?).ok());
        let indices = pandas.and_then(|about| about["index_columns"].as_array().cloned());
        let mut fields = Vec::new();
        for (at, field) in self.declared.fields().iter().enumerate() {
            let mut shape = None;
            if arrow::element(field.data_type()).is_some() {
                let mut reader = self.reader(vec![at])?;
                let first = guarded(|| reader.next().transpose())?;
                shape = first.and_then(|batch| arrow::shape(batch.column(0)));
            }
            let is_index = indices.iter().flatten().any(|name| name == field.name());
            // pandas stores a period as a count.
            let is_period = field.extension_type_name() == Some("pandas.period");
            let kind = if is_period { &DataType::Date32 } else { field.data_type() };
            fields.push(Field::new(field.name(), kind, shape, is_index));
        }
        let constants = self.constants.iter().map(|constant| &constant.0);
        let constants = constants.filter(|name| self.declared.index_of(name).is_err());
        fields.extend(constants.map(|name| Field {
            stored: Stored::Unknown,
            ..Field::new(name, &DataType::Utf8, None, false)
        }));
        Ok(fields)
    }

    /// The next batch. Its columns are found by name, and so the file may have them in another order.
    fn next(&mut self, names: &[&String]) -> Parsed<Option<Batch>> {
        if self.reader.is_none() {
            let all = self.declared.fields().iter().map(|field| field.name());
            let wanted = HashSet::<_>::from_iter(names.iter().copied());
            self.reader = Some(self.reader(all.positions(|name| wanted.contains(name)).collect())?);
        }
        let batch = guarded(|| self.reader.as_mut().and_then(Iterator::next).transpose())?;
        let Some(batch) = batch else { return Ok(None) };
        let (schema, rows) = (batch.schema(), batch.num_rows());
        let columns = schema.fields().iter().map(|field| field.name()).zip(batch.columns());
        let columns = HashMap::<_, _>::from_iter(columns);
        let array = |name: &String| {
            let constant = || {
                let (_, value) = self.constants.iter().find(|constant| constant.0 == *name)?;
                Some(Arc::new(StringArray::from(vec![value.as_str(); rows])) as ArrayRef)
            };
            columns.get(name).map(|&array| array.clone()).or_else(constant).ok_or_else(|| {
                let (file, name) = (&self.name, quoted(name));
                let problem = format!("is a folder, in which {file} has no column {name}");
                Refusal::new(problem, "Give all of its files the same columns")
            })
        };
        Ok(Some(Batch { arrays: names.iter().copied().map(array).try_collect()?, rows }))
    }
}

/// The files of a folder and of those within it, as Spark, Dask and pandas write a table.
fn files_in(folder: &Path, depth: usize, files: &mut Vec<PathBuf>) -> Parsed<()> {
    let paths: Vec<_> = fs::read_dir(folder)?.map_ok(|entry| entry.path()).try_collect()?;
    let name = |path: &PathBuf| path.file_name().unwrap_or_default().to_string_lossy().into_owned();
    // So part-2 comes before part-10.
    let padded = |path: &PathBuf| {
        let name = name(path);
        let runs = name.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
        runs.map(|run| (if run[0].is_ascii_digit() { run.len() } else { 0 }, run.to_vec()))
            .collect_vec()
    };
    let shown = paths.into_iter().filter(|path| !name(path).starts_with(['.', '_']));
    for path in shown.sorted_by_cached_key(padded) {
        if path.is_dir() && depth < DEEPEST_FOLDER {
            files_in(&path, depth + 1, files)?;
        } else {
            files.push(path);
        }
    }
    Ok(())
}

pub fn open(file: File) -> Parsed<Batches> {
    let part = Part::open(file)?;
    batches(part.rows(), part, std::iter::empty())
}

pub fn open_folder(folder: &Path) -> Parsed<Batches> {
    let mut files = Vec::new();
    files_in(folder, 0, &mut files)?;
    let (mut filled, mut rows) = (Vec::new(), 0);
    for path in files.into_iter().rev() {
        let count = Part::in_folder(folder, &path)?.rows();
        rows += count;
        filled.extend((count > 0).then_some(path));
    }
    let folder = folder.to_owned();
    let mut parts = filled.into_iter().rev().map(move |path| Part::in_folder(&folder, &path));
    let first = parts.next().ok_or_else(|| {
        Refusal::new("is a folder with no rows in Parquet files", "Name the table's own file")
    })?;
    batches(rows, first?, parts)
}

/// The first part gives the fields. Each later one is opened when its turn comes.
fn batches(
    rows: usize,
    mut part: Part,
    mut later: impl Iterator<Item = Parsed<Part>> + 'static,
) -> Parsed<Batches> {
    let fields = part.fields()?;
    let names = fields.iter().map(|field| field.name.clone()).collect_vec();
    let next = move |used: &[usize]| loop {
        if let Some(batch) = part.next(&used.iter().map(|&field| &names[field]).collect_vec())? {
            return Ok(Some(batch));
        }
        let Some(next) = later.next() else { return Ok(None) };
        part = next?;
    };
    Ok(Batches { fields, rows, next: Box::new(next) })
}
