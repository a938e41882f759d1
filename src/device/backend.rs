//! A device: the CPU's threads or one GPU, and the buffers that belong to it.

use std::cell::RefCell;
use std::marker::PhantomData;
use std::time::Instant;

use bytemuck::Pod;

use super::args::Args;
use super::buffer::{Buffer, DeviceId, Storage};
use super::gpu::Gpu;
use super::pool::Pool;
use super::{ptx, simd};
use crate::error::Result;

/// A guard zone is as long as an allocation's alignment, which it therefore keeps.
const GUARD: [u8; 256] = [0xff; 256];

/// The CPU or one GPU.
pub enum Backend {
    Cpu(Pool),
    Cuda(Box<Gpu>),
}

/// A back end, and the only safe way to the contents of its buffers.
///
/// It stays on one thread, and an op has returned before the next call starts. So no read or write
/// here can race with a kernel's threads.
pub struct Device {
    backend: Backend,
    id: DeviceId,
    /// While [`Self::guarded`] runs, the zones on both sides of each new buffer.
    guards: RefCell<Option<Vec<Buffer<u8>>>>,
    one_thread: PhantomData<*const ()>,
}

impl Device {
    pub fn cpu(threads: usize) -> Result<Self> {
        Ok(Self::on(Backend::Cpu(Pool::new(threads)?), DeviceId::unused()))
    }

    pub fn cuda(ordinal: usize) -> Result<Self> {
        let id = DeviceId::unused();
        Ok(Self::on(Backend::Cuda(Box::new(Gpu::open(ordinal, id)?)), id))
    }

    fn on(backend: Backend, id: DeviceId) -> Self {
        Self { backend, id, guards: RefCell::new(None), one_thread: PhantomData }
    }

    pub fn gpu(&self) -> Option<&Gpu> {
        match &self.backend {
            Backend::Cpu(_) => None,
            Backend::Cuda(gpu) => Some(gpu),
        }
    }

    /// Whether this is the emulator, on which timings mean nothing.
    pub fn is_emulator(&self) -> bool {
        self.gpu().is_some_and(|gpu| gpu.info().is_emulator())
    }

    pub fn backend(&self) -> &Backend {
        &self.backend
    }

    /// `cpu`, `cuda:N`, or `emulator` on the emulator.
    pub fn label(&self) -> String {
        self.gpu().map_or("cpu".into(), |gpu| gpu.info().label())
    }

    /// The hardware, in words.
    pub fn description(&self) -> String {
        match &self.backend {
            Backend::Cpu(pool) => describe_cpu(pool.threads()),
            Backend::Cuda(gpu) => gpu.info().to_string(),
        }
    }

    /// What decides the bits of a result, apart from the variants. Threads do not.
    pub fn arithmetic(&self) -> String {
        let Some(info) = self.gpu().map(Gpu::info) else { return "cpu".into() };
        format!("{} sm_{} {:?}", info.name, info.arch, ptx::build().map(|build| build.cuda))
    }

    pub fn zeros<T: Pod>(&self, len: usize) -> Result<Buffer<T>> {
        // A length that overflows is refused as too large, like any other.
        let bytes = len.saturating_mul(size_of::<T>());
        let mut guards = self.guards.borrow_mut();
        let margin = if guards.is_some() { GUARD.len() } else { 0 };
        let total = bytes.saturating_add(2 * margin).max(1);
        let storage = match &self.backend {
            Backend::Cpu(_) => Storage::host(total)?,
            Backend::Cuda(gpu) => gpu.allocate(total)?,
        };
        let all = Buffer::<u8>::new(storage, self.id, total);
        if let Some(guards) = guards.as_mut() {
            for zone in [all.view(0, margin), all.view(margin + bytes, margin)] {
                self.write(&zone, &GUARD)?;
                guards.push(zone);
            }
        }
        Ok(all.view(margin, bytes).cast())
    }

    pub fn upload<T: Pod>(&self, values: &[T]) -> Result<Buffer<T>> {
        let buffer = self.zeros(values.len())?;
        self.write(&buffer, values)?;
        Ok(buffer)
    }

    /// An array of structs for a kernel to read.
    pub fn upload_structs<S: Pod>(&self, structs: &[Args<S>]) -> Result<Buffer<S>> {
        structs.iter().try_for_each(|args| args.checks.pass(self.id))?;
        self.upload(&Vec::from_iter(structs.iter().map(|args| args.value)))
    }

    /// Replaces a buffer's contents, after the work that is already queued.
    pub fn write<T: Pod>(&self, buffer: &Buffer<T>, values: &[T]) -> Result<()> {
        assert_eq!(buffer.len(), values.len(), "a write must fill its buffer");
        self.id.must_own(buffer.device())?;
        match &self.backend {
            // SAFETY: no kernel is running (see `Device`), so nothing else refers to the buffer.
            Backend::Cpu(_) => unsafe { buffer.all_mut() }.copy_from_slice(values),
            Backend::Cuda(gpu) => gpu.write(buffer, values)?,
        }
        Ok(())
    }

    /// Fills a buffer with zeros, after the work that is already queued. The host does not wait.
    pub fn clear<T: Pod>(&self, buffer: &Buffer<T>) -> Result<()> {
        self.id.must_own(buffer.device())?;
        match &self.backend {
            // SAFETY: no kernel is running (see `Device`), so nothing else refers to the buffer.
            Backend::Cpu(_) => unsafe { buffer.all_mut() }.fill(T::zeroed()),
            Backend::Cuda(gpu) => gpu.clear(buffer)?,
        }
        Ok(())
    }

    /// Copies one buffer to another, after the work that is already queued. The host does not wait.
    pub fn copy<T: Pod>(&self, from: &Buffer<T>, to: &Buffer<T>) -> Result<()> {
        assert!(from.len() == to.len() && !from.overlaps(to), "a copy must fill another buffer");
        [from, to].iter().try_for_each(|buffer| self.id.must_own(buffer.device()))?;
        match &self.backend {
            // SAFETY: no kernel is running (see `Device`), and the two do not overlap.
            Backend::Cpu(_) => unsafe { to.all_mut().copy_from_slice(from.all()) },
            Backend::Cuda(gpu) => gpu.copy(from, to)?,
        }
        Ok(())
    }

    /// A buffer's contents, once the queued work has run.
    pub fn read<T: Pod>(&self, buffer: &Buffer<T>) -> Result<Vec<T>> {
        self.id.must_own(buffer.device())?;
        match &self.backend {
            // SAFETY: no kernel is running (see `Device`), so nothing writes to the buffer.
            Backend::Cpu(_) => Ok(unsafe { buffer.all() }.to_vec()),
            Backend::Cuda(gpu) => gpu.read(buffer),
        }
    }

    /// Puts a zone of NaN on both sides of each buffer that `work` makes, so that a stray read
    /// spoils a result. Also returns whether the zones are still intact, which a stray write would
    /// change.
    ///
    /// The emulator checks every access itself, and zones would only hide a buffer's ends.
    pub fn guarded<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<(T, bool)> {
        self.guards.replace((!self.is_emulator()).then(Vec::new));
        let outcome = work();
        let zones = self.guards.take();
        let value = outcome?;
        let mut intact = true;
        for zone in zones.iter().flatten() {
            intact &= self.read(zone)? == GUARD;
        }
        Ok((value, intact))
    }

    /// The seconds that the device takes over what `work` queues: by its events, on a GPU.
    pub fn time(&self, work: impl FnOnce() -> Result<()>) -> Result<f64> {
        match &self.backend {
            Backend::Cpu(_) => self.wall_time(work),
            Backend::Cuda(gpu) => gpu.time(work),
        }
    }

    /// The seconds of `work` by the wall clock, from an idle device to an idle device.
    pub fn wall_time(&self, work: impl FnOnce() -> Result<()>) -> Result<f64> {
        self.finish()?;
        let started = Instant::now();
        work()?;
        self.finish()?;
        Ok(started.elapsed().as_secs_f64())
    }

    /// Waits for the queued work.
    pub fn finish(&self) -> Result<()> {
        self.gpu().map_or(Ok(()), Gpu::synchronise)
    }
}

/// The CPU back end on this machine, in words.
pub fn describe_cpu(threads: usize) -> String {
    let model = std::fs::read_to_string("/proc/cpuinfo").ok().and_then(|text| {
        let line = text.lines().find(|line| line.starts_with("model name"))?;
        Some(format!("{}, ", line.split_once(':')?.1.trim()))
    });
    let plural = if threads == 1 { "" } else { "s" };
    let isa = simd::Isa::available()[0].name();
    format!("{}{isa}, {threads} thread{plural}", model.unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[repr(C)]
    #[derive(Clone, Copy, Pod, bytemuck::Zeroable)]
    struct Step {
        view: crate::device::Pointer<u32>,
    }

    #[test]
    fn a_buffer_is_refused_by_any_device_but_its_own() {
        let [owner, other] = [1, 1].map(|threads| Device::cpu(threads).unwrap());
        let view = owner.upload(&[1_u32, 2]).unwrap().view(1, 1);
        assert!(other.read(&view).is_err() && other.write(&view, &[3]).is_err());
        assert_eq!(owner.read(&view).unwrap(), [2]);
        let args = crate::device::args!(Step { view });
        assert!(owner.upload_structs(&[args]).is_ok() && other.upload_structs(&[args]).is_err());
    }
}
