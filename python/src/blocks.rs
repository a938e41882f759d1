//! A policy's rows, straight from the blocks in which pandas keeps a DataFrame.
//!
//! pandas takes far longer to hand over a column than a policy takes to decide a row. This takes only cells whose
//! meaning is beyond doubt, and leaves any other table to the reader, which has the messages.

use std::cell::Cell;
use std::fmt::Display;

use bracket_engine::Policy;
use pyo3::buffer::{ElementType, PyBuffer, PyUntypedBuffer};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyFloat, PyInt, PyList, PyString};

/// A block's columns take so many rows in turn, while those are in the cache.
const ROWS: usize = 256;

/// One of the policy's columns.
#[derive(Clone, Copy, FromPyObject)]
pub struct Place(usize, /** Whether it holds categories. */ bool);

pub struct Rows<'a> {
    pub policy: &'a Policy,
    /// `[row][column]`
    pub values: &'a [Cell<f32>],
}

impl Rows<'_> {
    fn column(&self, Place(column, _): Place) -> impl ExactSizeIterator<Item = &Cell<f32>> {
        self.values.iter().skip(column).step_by(self.policy.columns().len())
    }

    /// A number among categories is looked up as the reader spells it.
    fn number(&self, Place(column, is_text): Place, value: f64, spelling: impl Display) -> f32 {
        if is_text { self.policy.code(column, &spelling.to_string()) } else { value as f32 }
    }

    fn object(
        &self,
        place @ Place(column, is_text): Place,
        cell: &Bound<'_, PyAny>,
    ) -> Option<f32> {
        if let Ok(text) = cell.cast_exact::<PyString>() {
            is_text.then_some(self.policy.code(column, text.to_str().ok()?))
        } else if let Ok(float) = cell.cast_exact::<PyFloat>() {
            (!is_text || float.value().is_nan()).then_some(float.value() as f32)
        } else if let Ok(flag) = cell.cast_exact::<PyBool>() {
            Some(self.truth(place, flag.is_true()))
        } else if cell.is_exact_instance_of::<PyInt>() {
            cell.extract().ok().map(|whole: i64| self.number(place, whole as f64, whole))
        } else {
            cell.is_none().then_some(f32::NAN)
        }
    }

    fn truth(&self, place: Place, flag: bool) -> f32 {
        self.number(place, flag.into(), if flag { "True" } else { "False" })
    }

    fn objects(&self, place: Place, cells: &Bound<'_, PyAny>) -> Option<()> {
        let cells =
            cells.cast::<PyList>().ok().filter(|cells| cells.len() == self.column(place).len())?;
        self.column(place)
            .zip(cells)
            .try_for_each(|(out, cell)| self.object(place, &cell).map(|value| out.set(value)))
    }

    /// `buffer` is `[column][row]`, with any strides, and holds `T`, for which any bits are a value.
    fn typed<T: bytemuck::Pod>(
        &self,
        buffer: &PyUntypedBuffer,
        places: &[Option<Place>],
        value: impl Fn(Place, T) -> f32,
    ) -> Option<()> {
        let width = self.policy.columns().len();
        let rows = self.values.len() / width;
        let &[by_column, by_row] = buffer.strides() else { return None };
        if buffer.shape() != [places.len(), rows]
            || buffer.item_size() != size_of::<T>()
            || buffer.suboffsets().is_some()
        {
            return None;
        }
        for (first, out) in (0..).step_by(ROWS).zip(self.values.chunks(ROWS * width)) {
            for (column, place) in (0..).zip(places) {
                let &Some(place) = place else { continue };
                for (row, out) in (first..).zip(out.chunks_exact(width)) {
                    let at =
                        buffer.buf_ptr().wrapping_byte_offset(column * by_column + row * by_row);
                    // SAFETY: the buffer has this shape, these strides and items of this size.
                    out[place.0].set(value(place, unsafe { at.cast::<T>().read_unaligned() }));
                }
            }
        }
        Some(())
    }

    fn numbers(&self, buffer: &PyUntypedBuffer, places: &[Option<Place>]) -> Option<()> {
        macro_rules! by_type {
            ($($kind:ident $bytes:literal $T:ty),*) => {
                match ElementType::from_format(buffer.format()) {
                    // A longer format names a byte order.
                    _ if buffer.format().count_bytes() != 1 => None,
                    ElementType::Bool => self.typed(buffer, places, |place, x: u8| self.truth(place, x != 0)),
                    $(ElementType::$kind { bytes: $bytes } => {
                        self.typed(buffer, places, |place, x: $T| self.number(place, x as f64, x + <$T>::default()))
                    })*
                    _ => None,
                }
            };
        }
        by_type!(
            Float 4 f32, Float 8 f64,
            SignedInteger 1 i8, SignedInteger 2 i16, SignedInteger 4 i32, SignedInteger 8 i64,
            UnsignedInteger 1 u8, UnsignedInteger 2 u16, UnsignedInteger 4 u32, UnsignedInteger 8 u64
        )
    }

    fn categorical(&self, place: Place, values: &Bound<'_, PyAny>) -> PyResult<Option<()>> {
        let py = values.py();
        let index = values.getattr(intern!(py, "categories"))?;
        let categories = match arrow_cells(&index.getattr(intern!(py, "array"))?)? {
            Some(cells) => cells,
            None => index.call_method0(intern!(py, "tolist"))?,
        };
        let known = categories.cast::<PyList>()?.iter().map(|cell| self.object(place, &cell));
        let Some(known) = known.collect::<Option<Vec<_>>>() else { return Ok(None) };
        let codes = values.getattr(intern!(py, "codes"))?.call_method0(intern!(py, "tolist"))?;
        for (out, code) in self.column(place).zip(codes.extract::<Vec<isize>>()?) {
            out.set(known.get(code.cast_unsigned()).copied().unwrap_or(f32::NAN));
        }
        Ok(Some(()))
    }

    /// Fills the columns that a block has, unless a cell needs reading. `places` has those of the table's columns.
    pub fn take(&self, block: &Bound<'_, PyAny>, places: &[Option<Place>]) -> PyResult<Option<()>> {
        let py = block.py();
        let own = block.getattr(intern!(py, "mgr_locs"))?.getattr(intern!(py, "as_array"))?;
        let own = PyBuffer::<isize>::get(&own)?.to_vec(py)?;
        let places = Vec::from_iter(own.iter().map(|at| *places.get(at.cast_unsigned())?));
        let values = block.getattr(intern!(py, "values"))?;
        if places.iter().all(Option::is_none) {
            return Ok(Some(()));
        } else if values.get_type().name()? == "ndarray" {
            let Ok(buffer) = PyUntypedBuffer::get(&values) else { return Ok(None) };
            if buffer.format() != c"O" {
                return Ok(self.numbers(&buffer, &places));
            }
            for (at, place) in places.into_iter().enumerate() {
                let Some(place) = place else { continue };
                if self
                    .objects(place, &values.get_item(at)?.call_method0(intern!(py, "tolist"))?)
                    .is_none()
                {
                    return Ok(None);
                }
            }
            return Ok(Some(()));
        }
        let [Some(place)] = places[..] else { return Ok(None) };
        match arrow_cells(&values)? {
            Some(cells) => Ok(self.objects(place, &cells)),
            None if values.hasattr(intern!(py, "categories"))? => self.categorical(place, &values),
            None => Ok(None),
        }
    }
}

/// The cells of an array that can give them through Arrow, which is much quicker than its own `tolist`.
fn arrow_cells<'py>(array: &Bound<'py, PyAny>) -> PyResult<Option<Bound<'py, PyAny>>> {
    let export = array.getattr_opt(intern!(array.py(), "__arrow_array__"))?;
    export.map(|export| export.call0()?.call_method0(intern!(array.py(), "to_pylist"))).transpose()
}
