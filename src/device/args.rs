//! The struct that a kernel takes by value, laid out as C does.

use bytemuck::Pod;

use super::buffer::{Buffer, DeviceId};
use crate::error::{Result, to_u32};

/// Lists a kernel struct's fields in its order, as in `args! { x: self.x, rows }`. The names are
/// for the reader. A buffer becomes a pointer, `None` a null one, and a `usize` or `bool` a `u32`.
macro_rules! args {
    ($($name:ident $(: $value:expr)?),* $(,)?) => {{
        let mut args = $crate::device::Args::default();
        $($crate::device::Arg::append(&$crate::device::args!(@value $name $($value)?), &mut args);)*
        args
    }};
    (@value $name:ident) => { $name };
    (@value $name:ident $value:expr) => { $value };
}
pub(crate) use args;

/// A kernel's argument. Its sizes and buffers are checked when it is used.
#[derive(Clone, Copy, Default)]
pub struct Args {
    pub(super) room: [u64; 32],
    bytes: usize,
    align: usize,
    largest_size: usize,
    /// The first buffer's device, and any other that a later buffer has.
    devices: [Option<DeviceId>; 2],
}

impl Args {
    fn push<T: Pod>(&mut self, value: T) {
        let start = self.bytes.next_multiple_of(size_of::<T>());
        self.bytes = start + size_of::<T>();
        self.align = self.align.max(size_of::<T>());
        let room: &mut [u8] = bytemuck::cast_slice_mut(&mut self.room);
        room[start..self.bytes].copy_from_slice(bytemuck::bytes_of(&value));
    }

    fn note_device(&mut self, device: DeviceId) {
        let is_other = self.devices[0].is_some_and(|first| first != device);
        self.devices[usize::from(is_other)] = Some(device);
    }

    /// The struct, padded like any that holds a pointer, if it can be used on this device.
    pub(super) fn words(&self, device: DeviceId) -> Result<&[u64]> {
        to_u32(self.largest_size)?;
        self.devices.into_iter().flatten().try_for_each(|owner| device.must_own(owner))?;
        Ok(&self.room[..self.bytes.div_ceil(8)])
    }
}

/// A value that can be a field of a kernel's struct.
pub trait Arg {
    fn append(&self, args: &mut Args);
}

macro_rules! fields {
    ($($Type:ty: |$value:ident, $args:ident| $append:expr;)*) => {$(
        impl Arg for $Type {
            fn append(&self, $args: &mut Args) {
                let $value = *self;
                $append;
            }
        }
    )*};
}
fields! {
    u32: |value, args| args.push(value);
    u64: |value, args| args.push(value);
    f32: |value, args| args.push(value);
    bool: |value, args| args.push(u32::from(value));
    usize: |size, args| {
        args.largest_size = args.largest_size.max(size);
        args.push(size as u32)
    };
    // A struct within a struct is aligned and padded to its widest field.
    Args: |inner, args| {
        args.bytes = args.bytes.next_multiple_of(inner.align);
        args.align = args.align.max(inner.align);
        let fields: &[u32] = bytemuck::cast_slice(&inner.room);
        let len = inner.bytes.next_multiple_of(inner.align) / 4;
        fields[..len].iter().for_each(|&word| args.push(word));
        args.largest_size = args.largest_size.max(inner.largest_size);
        inner.devices.into_iter().flatten().for_each(|device| args.note_device(device))
    };
}

impl<T: Pod> Arg for Buffer<T> {
    fn append(&self, args: &mut Args) {
        args.note_device(self.device());
        args.push(self.address());
    }
}

impl<T: Arg> Arg for Option<T> {
    fn append(&self, args: &mut Args) {
        match self {
            Some(pointer) => pointer.append(args),
            None => args.push(0_u64),
        }
    }
}

impl<T: Arg, const N: usize> Arg for [T; N] {
    fn append(&self, args: &mut Args) {
        self.iter().for_each(|element| element.append(args));
    }
}

impl<T: Arg> Arg for &T {
    fn append(&self, args: &mut Args) {
        (*self).append(args);
    }
}
