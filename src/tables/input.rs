//! Opens a table, as often as is needed, and tells its format from its first bytes.

use std::fs::File;
use std::io::{self, BufReader, Cursor, Read, Seek};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use flate2::read::MultiGzDecoder;
use zip::ZipArchive;

use super::arrays::{Arrays, damaged};
use super::beside::Labels;
use super::dialect::{Decimal, Dialect};
use super::header::Sought;
use super::limits::{MOST_BYTES, too_large};
use super::lines::{Lines, Sheet};
use super::reader::Opened;
use super::scipy;
use super::sparse::SparseRows;
use super::spool::Spool;
use super::text::Text;
#[cfg(feature = "tables")]
use super::{cells::Typed, frame::Frame, parquet, workbook::sheet};
use crate::error::{Parsed, Refusal};
use crate::tables::npy::MAGIC;

/// Where a table is.
#[derive(Clone, Copy)]
pub enum Origin<'a> {
    /// The path `-` is standard input.
    Path(&'a Path),
    #[cfg(feature = "tables")]
    Frame(&'a Frame),
}

impl<'a> Origin<'a> {
    /// What messages call it.
    pub fn path(self) -> &'a Path {
        match self {
            Self::Path(path) if path == Path::new("-") => Path::new("standard input"),
            Self::Path(path) => path,
            #[cfg(feature = "tables")]
            Self::Frame(_) => Path::new("table"),
        }
    }
}

pub enum Input {
    /// It can be read once.
    Pipe(Box<dyn Read>),
    Spooled(Spool),
    File(File),
    Sheet(Sheet),
    Sparse(Arc<SparseRows>),
    #[cfg(feature = "tables")]
    Frame(Frame),
    /// Its Parquet files are one table.
    Folder(PathBuf),
}

fn rewound(file: &File) -> io::Result<File> {
    let mut file = file.try_clone()?;
    file.rewind().map(|()| file)
}

impl Input {
    pub fn open(origin: Origin<'_>) -> Parsed<Self> {
        let file = match origin {
            #[cfg(feature = "tables")]
            Origin::Frame(frame) => return Ok(Self::Frame(frame.clone())),
            Origin::Path(path) if path == Path::new("-") => return Ok(Self::of(io::stdin())),
            Origin::Path(path) if path.is_dir() => return Ok(Self::Folder(path.into())),
            Origin::Path(path) => File::open(path)?,
        };
        let is_file = file.metadata().is_ok_and(|metadata| metadata.is_file());
        Ok(if is_file { Self::File(file) } else { Self::of(file) })
    }

    pub fn of(bytes: impl Read + 'static) -> Self {
        Self::Pipe(Box::new(bytes))
    }

    /// Lets [`Self::source`] be called more than once. Each call ends the use of the last source.
    pub fn repeatable(self) -> Self {
        match self {
            Self::Pipe(bytes) => Self::Spooled(Spool::new(bytes)),
            other => other,
        }
    }

    /// Opens the table with these columns of labels, wherever they are kept. The first is the big model's.
    pub fn labelled(
        &mut self,
        dialect: &Dialect,
        sought: &Sought,
        labels: &[String],
    ) -> Parsed<Opened> {
        let features = self.source(dialect, sought)?;
        match (&dialect.label_file, self) {
            _ if labels.is_empty() => Ok(features),
            (Some(path), _) => {
                let mut file = Self::open(Origin::Path(path)).map(Self::repeatable);
                let open = &mut |dialect: &Dialect, sought: &Sought| {
                    file.as_mut().map_err(|refusal| refusal.clone())?.source(dialect, sought)
                };
                Labels::of_file(path, open, dialect, labels, features.1.rows())?.beside(features)
            }
            #[cfg(feature = "tables")]
            (None, Self::Frame(frame)) if frame.sparse.is_some() => {
                Labels::named(Typed::open(frame.batches(), dialect)?, labels)?.beside(features)
            }
            _ if features.1.sparse().is_some() => {
                let refusal = Refusal::new(
                    "is a sparse matrix, which has no labels",
                    "Give them in a file of their own",
                );
                Err(refusal.or_use("--label-file FILE").or_use_in_rust("`label_file`"))
            }
            _ => Ok(features),
        }
    }

    #[cfg_attr(not(feature = "tables"), expect(unused_variables))]
    pub fn source(&mut self, dialect: &Dialect, sought: &Sought) -> Parsed<Opened> {
        let bytes: Box<dyn Read> = match self {
            Self::Sparse(rows) => return Ok(scipy::open(rows.clone())),
            #[cfg(feature = "tables")]
            Self::Frame(Frame { sparse: Some(rows), .. }) => return Ok(scipy::open(rows.clone())),
            #[cfg(feature = "tables")]
            Self::Frame(frame) => return Typed::open(frame.batches(), dialect),
            Self::Folder(path) => cfg_select! {
                feature = "tables" => { return Typed::open(parquet::open_folder(path)?, dialect) }
                _ => { return not_built("a folder") }
            },
            Self::Sheet(sheet) => {
                let decimal = dialect.decimal.or(Some(Decimal::Point));
                let dialect = Dialect { delimiter: Some(b'\t'), decimal, ..dialect.clone() };
                let mut lines = Lines::default();
                lines.sheet = Some(sheet.clone());
                return Text::open(lines, &dialect, sought);
            }
            Self::Pipe(bytes) => std::mem::replace(bytes, Box::new(io::empty())),
            Self::Spooled(spool) => Box::new(spool.clone()),
            Self::File(file) => Box::new(rewound(file)?),
        };
        let (mut start, mut bytes) = peek(bytes)?;
        let gzipped = start.starts_with(&[0x1f, 0x8b]);
        if gzipped {
            (start, bytes) = peek(Box::new(MultiGzDecoder::new(bytes)))?;
        }
        // These two formats keep their index at their end.
        let is_zip = matches!(start[..], [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..]);
        let is_parquet = matches!(start[..], [b'P', b'A', b'R', b'1', 0x15 | 0x26]);
        let file = match &self {
            _ if !is_zip && !is_parquet => None,
            Self::File(file) if !gzipped => Some(rewound(file)?),
            _ => {
                let file = copied(&mut bytes)?;
                *self = Self::File(file.try_clone()?);
                Some(file)
            }
        };
        let opened = match file {
            Some(file) if is_parquet => cfg_select! {
                feature = "tables" => { Typed::open(parquet::open(file)?, dialect)? }
                _ => { not_built("Parquet")? }
            },
            Some(file) => {
                let zip = ZipArchive::new(BufReader::new(file)).map_err(damaged)?;
                if zip.file_names().flatten().any(|name| name.ends_with("workbook.xml")) {
                    *self = Self::Sheet(cfg_select! {
                        feature = "tables" => { sheet(zip, dialect.sheet.as_deref())? }
                        _ => { not_built("a workbook")? }
                    });
                    return self.source(dialect, sought);
                } else if scipy::is_matrix(&zip) {
                    *self = Self::Sparse(scipy::read(zip)?.into());
                    return self.source(dialect, sought);
                }
                Arrays::npz(zip)?
            }
            None if start.starts_with(&MAGIC[..4]) => Arrays::npy(Box::new(BufReader::new(bytes)))?,
            None => Text::open(Lines::new(bytes, dialect.encoding), dialect, sought)?,
        };
        if dialect.sheet.is_some() {
            return Err(Refusal::new("is no xlsx workbook, and so has no sheets", "Name no sheet"));
        }
        Ok(opened)
    }
}

#[cfg(not(feature = "tables"))]
fn not_built<T>(what: &str) -> Parsed<T> {
    let problem =
        format!("is {what}, which an engine built without the feature `tables` cannot read");
    Err(Refusal::new(problem, "Save it as CSV, or build with the default features"))
}

/// A temporary file of these bytes.
fn copied(bytes: &mut dyn Read) -> Parsed<File> {
    let mut file = tempfile::tempfile()?;
    if io::copy(&mut bytes.take(MOST_BYTES + 1), &mut file)? > MOST_BYTES {
        return Err(too_large(MOST_BYTES >> 30, "GiB"));
    }
    Ok(rewound(&file)?)
}

/// Returns the first four bytes, and all the bytes. A name may start with PAR1 too, so then it
/// returns a fifth, which starts a page's header in Parquet.
fn peek(mut bytes: Box<dyn Read>) -> Parsed<(Vec<u8>, Box<dyn Read>)> {
    let mut start = Vec::new();
    bytes.by_ref().take(4).read_to_end(&mut start)?;
    bytes.by_ref().take(u64::from(start == b"PAR1")).read_to_end(&mut start)?;
    Ok((start.clone(), Box::new(Cursor::new(start).chain(bytes))))
}
