//! Fills in a kernel's struct from buffers and sizes.

use std::marker::PhantomData;

use bytemuck::{Pod, Zeroable};

use super::buffer::{Buffer, DeviceId};
use crate::error::{Result, to_u32};

/// Takes a struct's literal, as in `args!(ReluArgs { x: self.x, width })`, and converts each value
/// to its field's type: a buffer to a pointer, `None` to a null one, a `usize` or `bool` to a `u32`.
/// The literal may end in `..base`, whose fields are taken as they are.
macro_rules! args {
    ($($kind:ident)::+ { $($name:ident $(: $value:expr)?),* $(, ..$rest:expr)? $(,)? }) => {{
        let mut checks = $crate::device::Checks::default();
        let value = $($kind)::+ {
            $($name: $crate::device::Arg::field(&$crate::device::args!(@ $name $($value)?), &mut checks),)*
            $(..$rest)?
        };
        $crate::device::Args { value, checks }
    }};
    (@ $name:ident) => { $name };
    (@ $name:ident $value:expr) => { $value };
}
pub(crate) use args;

/// An address on a device.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Pointer<T>(u64, PhantomData<T>);

/// A kernel's struct. Its sizes and buffers are checked when it is used.
#[derive(Clone, Copy)]
pub struct Args<S: ?Sized> {
    pub checks: Checks,
    pub value: S,
}

#[derive(Clone, Copy, Default)]
pub struct Checks {
    largest_size: usize,
    /// The first buffer's device, and any other that a later buffer has.
    devices: [Option<DeviceId>; 2],
}

impl Checks {
    fn note_device(&mut self, device: DeviceId) {
        let is_other = self.devices[0].is_some_and(|first| first != device);
        self.devices[usize::from(is_other)] = Some(device);
    }

    /// Fails unless the struct can be used on this device.
    pub(super) fn pass(self, device: DeviceId) -> Result<()> {
        to_u32(self.largest_size)?;
        self.devices.into_iter().flatten().try_for_each(|owner| device.must_own(owner))
    }
}

/// A value that can fill a field of type `F`.
pub trait Arg<F> {
    fn field(&self, checks: &mut Checks) -> F;
}

macro_rules! lossless {
    ($($From:ty => $To:ty),*) => {$(
        impl Arg<$To> for $From {
            fn field(&self, _: &mut Checks) -> $To {
                *self as $To
            }
        }
    )*};
}
lossless!(u32 => u32, f32 => f32, bool => u32, usize => u64);

impl Arg<u32> for usize {
    fn field(&self, checks: &mut Checks) -> u32 {
        checks.largest_size = checks.largest_size.max(*self);
        *self as u32
    }
}

impl<S: Copy> Arg<S> for Args<S> {
    fn field(&self, checks: &mut Checks) -> S {
        checks.largest_size = checks.largest_size.max(self.checks.largest_size);
        self.checks.devices.into_iter().flatten().for_each(|device| checks.note_device(device));
        self.value
    }
}

impl<T: Pod> Arg<Pointer<T>> for Buffer<T> {
    fn field(&self, checks: &mut Checks) -> Pointer<T> {
        checks.note_device(self.device());
        Pointer(self.address(), PhantomData)
    }
}

impl<F: Zeroable, A: Arg<F>> Arg<F> for Option<A> {
    fn field(&self, checks: &mut Checks) -> F {
        self.as_ref().map_or(F::zeroed(), |value| value.field(checks))
    }
}

impl<F, A: Arg<F>, const N: usize> Arg<[F; N]> for [A; N] {
    fn field(&self, checks: &mut Checks) -> [F; N] {
        self.each_ref().map(|element| element.field(checks))
    }
}

impl<F, A: Arg<F>> Arg<F> for &A {
    fn field(&self, checks: &mut Checks) -> F {
        (*self).field(checks)
    }
}
