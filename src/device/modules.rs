//! The kernels on a GPU. Each file of `kernels/` is a module, which is loaded on first use.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::Arc;

use cudarc::driver::{CudaContext, CudaFunction, CudaModule, DriverError};
use cudarc::nvrtc::Ptx;

use super::driver::failed;
use super::gpu_info::built_kernels;
use super::ptx::{self, Module};
use crate::error::Result;
use crate::progress::note;

#[derive(Clone)]
pub(super) struct Entry {
    pub function: CudaFunction,
    pub argument_size: Option<usize>,
    pub shared_bytes: usize,
}

type Entries = HashMap<String, Entry>;

pub(super) struct Modules {
    context: Arc<CudaContext>,
    /// The GPU's architecture: 90 for sm_90.
    arch: u32,
    /// Each of our kernels that this GPU can run, with its module and its own shared memory.
    homes: HashMap<&'static str, (&'static Module, usize)>,
    loaded: RefCell<Entries>,
    /// A user's own kernels.
    custom: RefCell<Entries>,
}

fn entries(module: &Arc<CudaModule>, text: &str) -> std::result::Result<Entries, DriverError> {
    let load = |entry: ptx::Entry<'_>| {
        let (argument_size, shared_bytes) = (entry.argument_size(), entry.shared_bytes());
        let function = module.load_function(entry.name)?;
        Ok((entry.name.into(), Entry { function, argument_size, shared_bytes }))
    };
    ptx::entries(text).map(load).collect()
}

impl Modules {
    pub(super) fn new(context: Arc<CudaContext>, arch: u32) -> Result<Self> {
        let all = built_kernels()?.modules.iter().filter(|module| module.serves(arch));
        let homes = |module: &'static Module| {
            ptx::entries(module.ptx).map(move |entry| (entry.name, (module, entry.shared_bytes())))
        };
        let homes = all.clone().flat_map(homes).collect();
        let modules =
            Self { context, arch, homes, loaded: RefCell::default(), custom: RefCell::default() };
        // A driver that cannot compile must fail now, while another device can still be chosen.
        let for_the_driver = all.filter(|module| module.machine_code(arch).is_none());
        let smallest = for_the_driver.min_by_key(|module| module.ptx.len());
        smallest.map_or(Ok(()), |module| modules.load(module))?;
        Ok(modules)
    }

    pub(super) fn shared_bytes(&self, entry: &str) -> Option<usize> {
        self.homes.get(entry).map(|home| home.1)
    }

    /// Each keeps its module loaded.
    pub(super) fn functions(&self) -> Vec<Entry> {
        self.loaded.borrow().values().cloned().collect()
    }

    fn load(&self, module: &Module) -> Result<()> {
        let machine_code =
            module.machine_code(self.arch).map(|cubin| Ptx::from_binary(cubin.into()));
        // Whatever the driver has against the machine code, the PTX is still worth a try.
        let loaded = machine_code.and_then(|cubin| self.context.load_module(cubin).ok());
        let from_ptx = || {
            let what = format!("{}.cu from PTX for sm_{}", module.name, self.arch);
            note(format_args!("The driver is compiling {what}, which can take some seconds"));
            self.context.load_module(Ptx::from_src(module.ptx))
        };
        let found =
            loaded.map_or_else(from_ptx, Ok).and_then(|loaded| entries(&loaded, module.ptx));
        let found =
            found.map_err(failed(format_args!("loading the kernels of {}.cu", module.name)))?;
        self.loaded.borrow_mut().extend(found);
        Ok(())
    }

    pub(super) fn load_custom(&self, text: &str) -> std::result::Result<(), DriverError> {
        self.custom.replace(entries(&self.context.load_module(Ptx::from_src(text))?, text)?);
        Ok(())
    }

    /// With `custom`, a user's kernel of this name comes before ours.
    pub(super) fn entry(&self, name: &str, custom: bool) -> Result<Option<Entry>> {
        if let Some(entry) = self.custom.borrow().get(name).filter(|_| custom) {
            return Ok(Some(entry.clone()));
        }
        if !self.loaded.borrow().contains_key(name) {
            self.homes.get(name).map_or(Ok(()), |home| self.load(home.0))?;
        }
        Ok(self.loaded.borrow().get(name).cloned())
    }
}
