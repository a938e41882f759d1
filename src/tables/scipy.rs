//! A sparse matrix as a table, and the file that `scipy.sparse.save_npz` makes of one.

use std::io::Read;
use std::sync::Arc;

use itertools::{Itertools, izip};

use super::arrays::{Zip, damaged};
use super::limits::{MOST_BYTES, too_large};
use super::message::quoted;
use super::names::Names;
use super::npy::{Element, Header};
use super::reader::{Chosen, Opened, ParsedRow, Source, Stored};
use super::sparse::{Row, SparseRows};
use crate::error::{Parsed, Refusal};

const AS_CSR: &str = "Save it again with scipy.sparse.save_npz(path, X.tocsr())";

/// Its columns are each row's sketch, and whoever reads it takes the rows themselves from [`Source::sparse`].
struct Sketches {
    rows: Arc<SparseRows>,
    done: usize,
}

pub fn open(rows: Arc<SparseRows>) -> Opened {
    let columns = (0..Row::SKETCH).map(|at| format!("sparse rows {at}")).collect();
    (Names { columns, ..Names::default() }, Box::new(Sketches { rows, done: 0 }))
}

impl Source for Sketches {
    fn stored(&self, _: usize) -> Stored {
        Stored::Floats
    }

    fn rows(&self) -> Option<usize> {
        Some(self.rows.shape()[0])
    }

    fn sparse(&self) -> Option<Arc<SparseRows>> {
        Some(self.rows.clone())
    }

    fn next(&mut self, _: &Names, chosen: &Chosen, row: &mut ParsedRow) -> Parsed<bool> {
        if Some(self.done) == self.rows() {
            return Ok(false);
        } else if !chosen.features.is_empty() {
            let sketch = Row::Sparse(self.rows.row(self.done)).sketch();
            izip!(&mut row.values, &chosen.features).for_each(|(x, &at)| *x = sketch[at].into());
        }
        self.done += 1;
        Ok(true)
    }
}

pub fn is_matrix(zip: &Zip) -> bool {
    ["format.npy", "shape.npy", "data.npy"].iter().all(|name| zip.index_for_name(name).is_some())
}

fn malformed() -> Refusal {
    Refusal::new("is a sparse matrix whose arrays do not fit together", AS_CSR)
}

/// One of the file's arrays, flat.
struct Array(Element, Vec<u8>);

impl Array {
    fn read(zip: &mut Zip, name: &str) -> Parsed<Self> {
        let mut file = zip.by_name(&format!("{name}.npy")).map_err(damaged)?;
        let header = Header::read(&mut file)?;
        let length = header.shape.iter().product::<usize>() * header.item_size;
        if length as u64 > MOST_BYTES {
            return Err(too_large(MOST_BYTES >> 30, "GiB of arrays"));
        }
        let mut bytes = Vec::new();
        file.take(length as u64 + 1).read_to_end(&mut bytes)?;
        let element =
            header.fields.first().filter(|_| header.is_plain()).ok_or_else(malformed)?.element;
        if !element.is_readable() {
            return Err(Refusal::new(
                format!("has no real numbers in {}", quoted(name)),
                "Save X.astype(float)",
            ));
        }
        if bytes.len() == length { Ok(Self(element, bytes)) } else { Err(malformed()) }
    }

    fn numbers(&self) -> impl ExactSizeIterator<Item = f64> {
        self.1.chunks(self.0.size).map(|bytes| self.0.number(bytes).unwrap_or(f64::NAN))
    }

    /// What is no index lies outside every matrix.
    fn indices(&self) -> impl ExactSizeIterator<Item = usize> {
        self.numbers().map(|at| if at >= 0.0 { at as usize } else { usize::MAX })
    }
}

pub fn read(mut zip: Zip) -> Parsed<SparseRows> {
    let mut array = |name| Array::read(&mut zip, name);
    let (Array(element, bytes), mut format) = (array("format")?, String::new());
    element.spell(&bytes, &mut format);
    let shape: [usize; 2] = array("shape")?.indices().collect_array().ok_or_else(malformed)?;
    let (outer, inner) = match &format[..] {
        "coo" => (array("row")?.indices().collect_vec(), array("col")?),
        "csr" | "csc" => {
            let (ends, inner) = (array("indptr")?.indices().collect_vec(), array("indices")?);
            let is_whole = ends.first() == Some(&0) && ends.last() == Some(&inner.indices().len());
            if !(is_whole
                && ends.is_sorted()
                && ends.len() - 1 == shape[usize::from(format == "csc")])
            {
                return Err(malformed());
            }
            let lines = ends.array_windows().zip(0..);
            (
                lines
                    .flat_map(|([start, end], line)| std::iter::repeat_n(line, end - start))
                    .collect(),
                inner,
            )
        }
        _ => {
            return Err(Refusal::new(
                format!("is a sparse matrix in the format {}", quoted(&format)),
                AS_CSR,
            ));
        }
    };
    let values = array("data")?;
    if [inner.indices().len(), values.numbers().len()] != [outer.len(); 2] {
        return Err(malformed());
    }
    let entry = |(a, b, value): (_, _, f64)| {
        if format == "csc" { (b, a, value as f32) } else { (a, b, value as f32) }
    };
    SparseRows::checked(shape, izip!(outer, inner.indices(), values.numbers()).map(entry))
}
