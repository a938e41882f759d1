//! Rows that go into a sweep, and logits that come out, on the host or on a GPU.

use crate::device::{Buffer, Device, Lent};
use crate::error::{Error, Result};
use crate::ops::batch::Inputs;
use crate::ops::import::{Import, Strided};
use crate::runtime::Context;

/// Rows of f32, which a sweep takes as they are.
#[derive(Clone, Copy, Debug)]
pub struct Array<'a> {
    pub(super) rows: usize,
    pub(super) width: usize,
    place: Place<'a>,
}

#[derive(Clone, Copy, Debug)]
enum Place<'a> {
    Host(&'a [f32]),
    Gpu(GpuArray),
}

/// Another library's array on a GPU, as DLPack describes one.
#[derive(Clone, Copy, Debug)]
pub struct GpuArray {
    ordinal: usize,
    address: u64,
    layout: Strided,
}

impl GpuArray {
    /// `address` is that of the first element, and the strides count elements. The first axis is the rows.
    ///
    /// # Safety
    /// The memory is there for as long as an engine uses this, and the legacy default stream is behind
    /// all writes to it. If it becomes an [`Array`], it holds f32.
    ///
    /// # Errors
    /// If it is empty, or has more than four axes.
    pub unsafe fn new(
        ordinal: usize,
        address: u64,
        shape: &[usize],
        strides: &[isize],
    ) -> Result<Self> {
        if !(1..=4).contains(&shape.len()) || shape.contains(&0) || strides.len() != shape.len() {
            return Err(Error::Usage(format!(
                "an array has the shape {shape:?}. Give one to four axes, none of them empty."
            )));
        }
        let mut layout = Strided { shape: [1; 4], strides: [0; 4] };
        layout.shape[..shape.len()].copy_from_slice(shape);
        layout.strides[..shape.len()].copy_from_slice(strides);
        Ok(Self { ordinal, address, layout })
    }

    /// All the memory that it spans, for elements of so many bytes.
    fn bytes(self, device: &Device, size: usize) -> Result<Buffer<u8>> {
        let Self { ordinal, address, layout } = self;
        let gpu = device.gpu().filter(|gpu| gpu.info().ordinal == ordinal).ok_or_else(|| {
            let ours = device.label();
            Error::Usage(format!("an array is on cuda:{ordinal}, and the sweep on {ours}. Move it, or choose its device."))
        })?;
        if !address.is_multiple_of(size as u64) {
            return Err(Error::Usage("an array is not aligned. Give a copy of it.".into()));
        }
        let [before, len] = layout.extent();
        // SAFETY: the caller of `new` has vouched for the memory.
        unsafe { gpu.borrow(address - (before * size) as u64, len * size) }
    }

    /// Its elements of `size` bytes, in row-major order.
    pub(super) fn read(self, device: &Device, size: usize) -> Result<Vec<u8>> {
        let (all, Strided { shape, strides }) =
            (device.read(&self.bytes(device, size)?)?, self.layout);
        let places = shape.into_iter().zip(strides).fold(
            vec![self.layout.extent()[0]],
            |starts, (len, stride)| {
                let along = |start: usize| {
                    (0..len).map(move |at| start.wrapping_add_signed(at as isize * stride))
                };
                starts.into_iter().flat_map(along).collect()
            },
        );
        Ok(places.into_iter().flat_map(|at| &all[at * size..][..size]).copied().collect())
    }
}

impl From<GpuArray> for Array<'_> {
    /// It holds f32, and is never copied to the host.
    fn from(array: GpuArray) -> Self {
        let [rows, rest @ ..] = array.layout.shape;
        Self { rows, width: rest.iter().product(), place: Place::Gpu(array) }
    }
}

impl<'a> Array<'a> {
    /// Rows of `width` values, one after another.
    ///
    /// # Errors
    /// If there is no row, or the last is short.
    pub fn new(values: &'a [f32], width: usize) -> Result<Self> {
        if values.is_empty() || !values.len().is_multiple_of(width) {
            return Err(Error::Usage(format!(
                "{} values make no rows of {width}. Give at least one whole row.",
                values.len()
            )));
        }
        Ok(Self { rows: values.len() / width, width, place: Place::Host(values) })
    }

    pub(super) fn is_on_a_gpu(&self) -> bool {
        matches!(self.place, Place::Gpu(_))
    }

    pub(super) fn upload(self, context: &Context) -> Result<Inputs> {
        let device = &context.device;
        let (inputs, faults) = match self.place {
            Place::Host(values) => (
                Inputs::upload(device, values, self.width)?,
                values.iter().filter(|value| !value.is_finite()).count(),
            ),
            Place::Gpu(array) => {
                let import = Import::new(device, array.bytes(device, 4)?.cast(), array.layout)?;
                context.run(&import)?;
                (import.inputs, device.read(&import.faults)?[0] as usize)
            }
        };
        match faults {
            0 => Ok(inputs),
            _ => Err(Error::Usage(format!(
                "{faults} of the rows' values are NaN or infinite in f32. Fill or drop them."
            ))),
        }
    }
}

/// `[model][output][row]`, where the rows were.
pub enum Logits {
    /// For rows on the host.
    Host(Vec<f32>),
    /// For rows on a GPU.
    Gpu(GpuLogits),
}

/// Memory on a GPU, which any stream may read at once.
pub struct GpuLogits(pub(super) Lent);

impl GpuLogits {
    /// It stays valid until this is dropped, which waits for the GPU.
    pub fn address(&self) -> u64 {
        self.0.address()
    }
}
