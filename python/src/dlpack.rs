//! Arrays on a GPU, in and out, by DLPack's capsule `dltensor`.

use std::ffi::{CStr, c_void};
use std::ptr::NonNull;
use std::sync::Arc;

use bracket_engine::sweep::{self, GpuLogits};
use pyo3::exceptions::{PyBufferError, PyValueError};
use pyo3::ffi;
use pyo3::prelude::*;

use crate::raised;

const FRESH: &CStr = c"dltensor";
const USED: &CStr = c"used_dltensor";
const CUDA: i32 = 2;
const FLOAT: u8 = 2;

/// DLPack's `DLManagedTensor`.
#[repr(C)]
struct Managed {
    data: u64,
    /// Its kind and its number.
    device: [i32; 2],
    axes: i32,
    code: u8,
    bits: u8,
    lanes: u16,
    shape: *const i64,
    /// Null for row-major order.
    strides: *const i64,
    byte_offset: u64,
    context: *mut c_void,
    deleter: Option<unsafe extern "C" fn(*mut Managed)>,
}

/// A tensor that we must delete.
pub struct Owner(NonNull<Managed>);

// SAFETY: nothing changes the tensor, and DLPack lets any thread call its deleter.
unsafe impl Send for Owner {}
// SAFETY: as for `Send`.
unsafe impl Sync for Owner {}

impl Drop for Owner {
    fn drop(&mut self) {
        // SAFETY: the tensor is alive until this, its one deletion.
        unsafe { self.0.as_ref().deleter.inspect(|deleter| deleter(self.0.as_ptr())) };
    }
}

/// Another library's array on a GPU.
#[pyclass(frozen, module = "bracket_engine._native")]
pub struct Borrowed {
    /// The array is valid for as long as its owner lives.
    pub array: (sweep::GpuArray, Arc<Owner>),
    #[pyo3(get)]
    shape: Vec<usize>,
    /// DLPack's code of the elements, and their bits.
    #[pyo3(get)]
    pub element: (u8, usize),
    #[pyo3(get)]
    ordinal: usize,
}

impl Borrowed {
    pub fn is_f32(&self) -> bool {
        self.element == (FLOAT, 32)
    }
}

#[pymethods]
impl Borrowed {
    /// Takes what `__dlpack__(stream=1)` gives for an array on a GPU.
    #[new]
    fn new(capsule: &Bound<'_, PyAny>) -> PyResult<Self> {
        // SAFETY: any object may be asked. A capsule of this name holds a tensor, which becomes ours by
        // the renaming, and whose shape and strides have a number for each axis.
        unsafe {
            let tensor = NonNull::new(
                ffi::PyCapsule_GetPointer(capsule.as_ptr(), FRESH.as_ptr()).cast::<Managed>(),
            );
            let tensor = tensor.ok_or_else(|| PyErr::fetch(capsule.py()))?;
            ffi::PyCapsule_SetName(capsule.as_ptr(), USED.as_ptr());
            let (owner, managed) = (Arc::new(Owner(tensor)), tensor.as_ref());
            let read =
                |from: *const i64| (0..managed.axes as usize).map(move |axis| *from.add(axis));
            let shape = Vec::from_iter(read(managed.shape).map(|len| len as usize));
            let strides: Vec<_> = match managed.strides.is_null() {
                true => (1..=shape.len())
                    .map(|next| shape[next..].iter().product::<usize>() as isize)
                    .collect(),
                false => read(managed.strides).map(|stride| stride as isize).collect(),
            };
            let (ordinal, bits) = (
                managed.device[1] as usize,
                usize::from(managed.bits) * usize::from(managed.lanes),
            );
            if !bits.is_multiple_of(8) {
                return Err(PyValueError::new_err(
                    "an array's elements are not whole bytes. Convert it to float32.",
                ));
            }
            let array =
                sweep::GpuArray::new(ordinal, managed.data + managed.byte_offset, &shape, &strides);
            Ok(Self {
                array: (array.map_err(raised)?, owner),
                shape,
                element: (managed.code, bits),
                ordinal,
            })
        }
    }
}

/// Logits on a GPU, as models x rows x outputs, for any library's `from_dlpack`.
#[pyclass(frozen, module = "bracket_engine._native")]
pub struct GpuArray {
    pub logits: Arc<GpuLogits>,
    pub ordinal: i32,
    #[pyo3(get)]
    pub shape: (i64, i64, i64),
}

/// A tensor of ours, with what it points to.
#[repr(C)]
struct Exported {
    managed: Managed,
    shape_and_strides: Box<[i64; 6]>,
    _logits: Arc<GpuLogits>,
}

unsafe extern "C" fn delete(tensor: *mut Managed) {
    // SAFETY: this is the deleter of boxed `Exported`s alone, which start with their tensor.
    drop(unsafe { Box::from_raw(tensor.cast::<Exported>()) });
}

/// A consumer that has taken the tensor has renamed the capsule.
unsafe extern "C" fn delete_unless_taken(capsule: *mut ffi::PyObject) {
    // SAFETY: Python passes the capsule, and under this name it still owns an `Exported`.
    unsafe {
        if ffi::PyCapsule_IsValid(capsule, FRESH.as_ptr()) != 0 {
            delete(ffi::PyCapsule_GetPointer(capsule, FRESH.as_ptr()).cast());
        }
    }
}

#[pymethods]
impl GpuArray {
    fn __dlpack_device__(&self) -> (i32, i32) {
        (CUDA, self.ordinal)
    }

    /// All writes have ended, so no stream has to wait. A consumer of any version takes this capsule.
    #[pyo3(signature = (*, stream = None, max_version = None, dl_device = None, copy = None))]
    fn __dlpack__<'py>(
        &self,
        py: Python<'py>,
        stream: Option<i64>,
        max_version: Option<(u32, u32)>,
        dl_device: Option<(i32, i32)>,
        copy: Option<bool>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let _ = (stream, max_version);
        if copy == Some(true) || dl_device.is_some_and(|wanted| wanted != self.__dlpack_device__())
        {
            return Err(PyBufferError::new_err(
                "the logits are shared where they are. Take them, and then copy them.",
            ));
        }
        let (models, rows, outputs) = self.shape;
        let shape_and_strides = Box::new([models, rows, outputs, rows * outputs, 1, rows]);
        let managed = Managed {
            data: self.logits.address(),
            device: [CUDA, self.ordinal],
            axes: 3,
            code: FLOAT,
            bits: 32,
            lanes: 1,
            shape: shape_and_strides.as_ptr(),
            strides: shape_and_strides[3..].as_ptr(),
            byte_offset: 0,
            context: std::ptr::null_mut(),
            deleter: Some(delete),
        };
        let tensor = Box::into_raw(Box::new(Exported {
            managed,
            shape_and_strides,
            _logits: self.logits.clone(),
        }));
        // SAFETY: the capsule takes over the box, and the call gives a new reference or null.
        unsafe {
            Bound::from_owned_ptr_or_err(
                py,
                ffi::PyCapsule_New(tensor.cast(), FRESH.as_ptr(), Some(delete_unless_taken)),
            )
        }
    }
}
