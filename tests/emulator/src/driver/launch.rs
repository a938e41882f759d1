//! Holds a launch to the limits of its kernel and its card, runs it, and records its counts.

use std::cell::OnceCell;
use std::process::Command;
use std::sync::Arc;

use super::device::{LARGEST_BLOCK, LARGEST_GRID, MOST_THREADS, REGISTERS, SHARED_WITHOUT_OPT_IN};
use super::status::{Result, Status, note, refuse};
use super::stream::Work;
use super::{Driver, Handle, append, give};
use crate::kernel::{Class, Kernel};
use crate::machine::{self, Counts, Launch, WARP};

pub struct Function {
    kernel: Arc<Kernel>,
    /// The dynamic shared memory that a launch may ask for.
    dynamic_limit: u32,
    /// For each thread, if ptxas can say.
    registers: OnceCell<Option<u32>>,
}

/// A launch that is queued. Its parameters are frozen, in a graph as well.
pub struct Request {
    kernel: Arc<Kernel>,
    grid: [u32; 3],
    block: [u32; 3],
    dynamic_shared: u32,
    parameters: Vec<u128>,
}

/// Registers go to whole warps, eight to a thread at a time.
fn registers_fit(threads: u32, each: u32) -> bool {
    threads.next_multiple_of(WARP as u32) * each.next_multiple_of(8) <= REGISTERS
}

impl Function {
    pub fn new(kernel: Kernel) -> Self {
        let dynamic_limit = SHARED_WITHOUT_OPT_IN - kernel.static_shared;
        Self { kernel: Arc::new(kernel), dynamic_limit, registers: OnceCell::new() }
    }
}

impl Driver {
    fn function(&self, function: Handle) -> Result<&Function> {
        self.functions.get(&function).ok_or(Status::INVALID_HANDLE)
    }

    /// PTX has any number of registers, so only the assembler knows how many a kernel takes.
    fn assembled_registers(&self, kernel: &Kernel, arch: u32) -> Option<u32> {
        let folder = tempfile::tempdir().ok()?;
        std::fs::write(folder.path().join("module.ptx"), &kernel.sources.text).ok()?;
        let mut ptxas = Command::new(&self.settings.ptxas);
        ptxas
            .args(["-v", &format!("-arch=sm_{arch}"), "--entry", &kernel.name])
            .arg(folder.path().join("module.ptx"));
        let report = ptxas.arg("-o").arg(folder.path().join("module.cubin")).output().ok()?.stderr;
        String::from_utf8_lossy(&report)
            .split_once("Used ")?
            .1
            .split_once(" registers")?
            .0
            .parse()
            .ok()
    }

    fn check(&self, function: &Function, request: &Request) -> Result {
        let Request { kernel, grid, block, .. } = request;
        let no = |status, why: String| refuse(status, format!("{}: {why}", kernel.name));
        let within = |sizes: &[u32; 3], largest: [u32; 3]| {
            (0..3).all(|axis| (1..=largest[axis]).contains(&sizes[axis]))
        };
        if !within(block, LARGEST_BLOCK) || block.iter().product::<u32>() > MOST_THREADS {
            return no(Status::INVALID_VALUE, format!("a bad block size {block:?}"));
        }
        if !within(grid, LARGEST_GRID) {
            return no(Status::INVALID_VALUE, format!("a bad grid size {grid:?}"));
        }
        let threads: u32 = block.iter().product();
        if let Some(most) = kernel.max_threads.filter(|&most| most < threads.into()) {
            return no(
                Status::INVALID_VALUE,
                format!("a block of {threads} exceeds __launch_bounds__({most})"),
            );
        }
        if let Some(required) = kernel.required_block.filter(|required| required != block) {
            return no(
                Status::INVALID_VALUE,
                format!("the block is {block:?}, and .reqntid is {required:?}"),
            );
        }
        if request.dynamic_shared > function.dynamic_limit {
            let (asked, limit) = (request.dynamic_shared, function.dynamic_limit);
            let why = format!(
                "{asked} bytes of dynamic shared memory, of {limit} allowed; above 48 KB it needs an opt-in"
            );
            return no(Status::INVALID_VALUE, why);
        }
        // ptxas keeps a kernel within what its launch bounds allow, and any within 255 registers.
        if kernel.max_threads.is_some()
            || kernel.required_block.is_some()
            || registers_fit(threads, 255)
        {
            return Ok(());
        }
        let arch = self.contexts[self.current()?].card.arch;
        let registers = function.registers.get_or_init(|| {
            self.assembled_registers(kernel, arch).or_else(|| {
                note(format_args!("{}: its registers are not checked, since ptxas did not run; set EMULATOR_PTXAS", kernel.name));
                None
            })
        });
        match registers.filter(|&each| !registers_fit(threads, each)) {
            Some(each) => no(
                Status::LAUNCH_OUT_OF_RESOURCES,
                format!("too many registers: {each} for each of {threads} threads"),
            ),
            None => Ok(()),
        }
    }

    pub(super) fn launch(&mut self, card: usize, request: &Request) -> Result {
        let Request { kernel, grid, block, dynamic_shared, parameters } = request;
        self.log_once(&kernel.name)?;
        self.launches += 1;
        let pool = match &mut self.pool {
            Some(pool) => pool,
            none => {
                let built =
                    rayon::ThreadPoolBuilder::new().num_threads(self.settings.threads).build();
                none.insert(built.or_else(|error| {
                    refuse(Status::UNKNOWN, format!("{error}. Lower EMULATOR_THREADS."))
                })?)
            }
        };
        let launch = Launch {
            kernel,
            grid: *grid,
            block: *block,
            dynamic_shared: *dynamic_shared,
            parameters,
            heap: &self.heap,
            multiprocessors: self.contexts[card].card.multiprocessors,
            settings: &self.settings,
            counting: self.settings.counts.is_some(),
            seed: self.launches,
        };
        match machine::run(&launch, pool) {
            Ok(counts) => append(self.settings.counts.as_deref(), &line_of(&launch, &counts)),
            Err((kind, message)) => refuse(kind.into(), format!("{}: {message}", kernel.name)),
        }
    }
}

/// A line of JSON. A kernel's name has no character that needs an escape.
fn line_of(launch: &Launch<'_>, counts: &Counts) -> String {
    let fields = [
        ("blocks", launch.blocks()),
        ("threads", launch.threads().into()),
        ("instructions", counts.instructions()),
        ("busiest_block", counts.busiest_block),
        ("fma", counts.of(Class::Fma)),
        ("mma", counts.of(Class::Mma)),
        ("shared_wavefronts", counts.shared_wavefronts),
        ("global_sectors", counts.global_sectors),
        ("barriers", counts.of(Class::Barrier)),
    ];
    let fields = String::from_iter(fields.map(|(name, count)| format!(", \"{name}\": {count}")));
    format!("{{\"kernel\": \"{}\"{fields}}}", launch.kernel.name)
}

/// Copies the parameters from a list of pointers to each, or else from the one buffer in `extra`.
///
/// # Safety
/// Each of the two is null, or as `cuLaunchKernel` documents it.
unsafe fn gather(
    kernel: &Kernel,
    each: *const *const u8,
    mut extra: *const usize,
) -> Result<Vec<u128>> {
    const BUFFER_POINTER: usize = 1;
    const BUFFER_SIZE: usize = 2;
    let size = kernel.parameter_bytes();
    let mut packed = vec![0_u128; size.div_ceil(16)];
    let start = packed.as_mut_ptr().cast::<u8>();
    // SAFETY: `packed` has room for every parameter, and the rest is passed on to the caller.
    unsafe {
        if !each.is_null() {
            for (index, &(offset, bytes)) in kernel.parameters.iter().enumerate() {
                let value = each.add(index).read();
                if value.is_null() {
                    return refuse(
                        Status::INVALID_VALUE,
                        format!("{}: parameter {index} is missing", kernel.name),
                    );
                }
                start.add(offset as usize).copy_from(value, bytes as usize);
            }
            return Ok(packed);
        }
        let (mut buffer, mut given) = (std::ptr::null(), 0);
        while !extra.is_null() && extra.read() != 0 {
            match extra.read() {
                BUFFER_POINTER => buffer = extra.add(1).cast::<*const u8>().read(),
                BUFFER_SIZE => given = extra.add(1).cast::<*const usize>().read().read(),
                _ => return Err(Status::INVALID_VALUE),
            }
            extra = extra.add(2);
        }
        // A struct that holds the parameters may be padded at its end.
        if !(size..=size.next_multiple_of(8)).contains(&given) || (buffer.is_null() && size != 0) {
            let why = format!(
                "{}: the PTX takes parameters of another size: {size} bytes, and not {given}",
                kernel.name
            );
            return refuse(Status::INVALID_VALUE, why);
        }
        start.copy_from(buffer, size);
    }
    Ok(packed)
}

/// These are the numbers of `CUfunction_attribute`.
const STATIC_SHARED: u32 = 1;
const LOCAL: u32 = 3;
const MOST_DYNAMIC_SHARED: u32 = 8;
const CARVEOUT: u32 = 9;

fn not_emulated<T>(attribute: u32) -> Result<T> {
    refuse(Status::INVALID_VALUE, format!("function attribute {attribute} is not emulated"))
}

api! {
    fn cuFuncGetAttribute(driver, value: *mut u32, attribute: u32, function: Handle) {
        let Function { kernel, dynamic_limit, .. } = driver.function(function)?;
        match attribute {
            STATIC_SHARED => give(value, kernel.static_shared),
            LOCAL => give(value, kernel.local_bytes),
            MOST_DYNAMIC_SHARED => give(value, *dynamic_limit),
            _ => not_emulated(attribute),
        }
    }

    fn cuFuncSetAttribute(driver, function: Handle, attribute: u32, value: u32) {
        let limit = driver.contexts[driver.current()?].card.shared_limit;
        let function = driver.functions.get_mut(&function).ok_or(Status::INVALID_HANDLE)?;
        match attribute {
            MOST_DYNAMIC_SHARED if value > limit - function.kernel.static_shared => {
                return refuse(Status::INVALID_VALUE, "more shared memory than the card has");
            }
            MOST_DYNAMIC_SHARED => function.dynamic_limit = value,
            CARVEOUT => {}
            _ => return not_emulated(attribute),
        }
        Ok(())
    }

    fn cuLaunchKernel(
        driver,
        function: Handle,
        grid_x: u32,
        grid_y: u32,
        grid_z: u32,
        block_x: u32,
        block_y: u32,
        block_z: u32,
        dynamic_shared: u32,
        stream: Handle,
        parameters: *const *const u8,
        extra: *const usize,
    ) {
        driver.current()?;
        let function = driver.function(function)?;
        let request = Request {
            kernel: function.kernel.clone(),
            grid: [grid_x, grid_y, grid_z],
            block: [block_x, block_y, block_z],
            dynamic_shared,
            parameters: gather(&function.kernel, parameters, extra)?,
        };
        driver.check(function, &request)?;
        driver.submit(stream, Work::Launch(request))
    }
}
