//! The types that a stored tensor can hold.

use safetensors::Dtype;

pub(super) trait Element: bytemuck::NoUninit {
    const DTYPE: Dtype;
    /// Its number among ONNX's data types.
    const ONNX_TYPE: i32;
}

macro_rules! elements {
    ($($kind:ty: $dtype:ident = $onnx:literal),*) => {$(
        impl Element for $kind {
            const DTYPE: Dtype = Dtype::$dtype;
            const ONNX_TYPE: i32 = $onnx;
        }
    )*};
}

elements!(f32: F32 = 1, i8: I8 = 3, i64: I64 = 7, bool: BOOL = 9, f64: F64 = 11);

/// Turns the bytes of elements from the host's order to little-endian, or back.
pub(super) fn little_endian<T: Element>(bytes: &[u8]) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    if cfg!(target_endian = "big") {
        bytes.chunks_mut(size_of::<T>()).for_each(<[u8]>::reverse);
    }
    bytes
}
