//! A pipe that can be read again from its start.

use std::cell::RefCell;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::rc::Rc;

use tempfile::SpooledTempFile;

/// A longer copy goes to a temporary file.
const IN_MEMORY: usize = 64 << 20;

struct Shared {
    source: Box<dyn Read>,
    copy: SpooledTempFile,
    length: u64,
}

/// Each clone reads on from its own place.
#[derive(Clone)]
pub struct Spool {
    shared: Rc<RefCell<Shared>>,
    place: u64,
}

impl Spool {
    pub fn new(source: Box<dyn Read>) -> Self {
        let shared = Shared { source, copy: SpooledTempFile::new(IN_MEMORY), length: 0 };
        Self { shared: Rc::new(RefCell::new(shared)), place: 0 }
    }
}

impl Read for Spool {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Shared { source, copy, length } = &mut *self.shared.borrow_mut();
        copy.seek(SeekFrom::Start(self.place))?;
        let is_new = self.place == *length;
        let count = if is_new { source.read(buffer)? } else { copy.read(buffer)? };
        if is_new {
            copy.write_all(&buffer[..count])?;
            *length += count as u64;
        }
        self.place += count as u64;
        Ok(count)
    }
}
