//! The IDX format: a magic number, the size of each dimension in big-endian, then the bytes.

use std::io::{self, BufRead, ErrorKind, Read};
use std::path::Path;

use flate2::bufread::MultiGzDecoder;

use crate::error::{Error, Result};

const FETCH_AGAIN: &str = "Download or copy the file again.";

/// Reads a list of items of unsigned bytes, each with the dimensions `item`, gzipped or not.
/// Memory grows with what the file really holds, whatever its header claims.
pub fn read(path: &Path, mut source: impl BufRead, item: &[u32]) -> Result<Vec<u8>> {
    let broken = |problem: String| Error::file(path, problem, FETCH_AGAIN);
    let unreadable = |error: io::Error| match error.kind() {
        ErrorKind::UnexpectedEof => broken("is truncated: its gzip stream ends early".into()),
        ErrorKind::InvalidInput | ErrorKind::InvalidData => broken(format!("is damaged: {error}")),
        _ => Error::file(path, format!("cannot be read: {error}"), "Check the file and its disk."),
    };
    let mut source: Box<dyn Read> = match source.fill_buf().map_err(unreadable)? {
        [0x1f, 0x8b, ..] => Box::new(MultiGzDecoder::new(source)),
        _ => Box::new(source),
    };
    let mut take = |most: u64| {
        let mut bytes = Vec::new();
        source.by_ref().take(most).read_to_end(&mut bytes).map(|_| bytes).map_err(unreadable)
    };

    let header_len = 8 + 4 * item.len();
    let header = take(header_len as u64)?;
    let words: Vec<_> = header.as_chunks().0.iter().map(|&word| u32::from_be_bytes(word)).collect();
    let (kind, magic) =
        (if item.is_empty() { "labels" } else { "images" }, 0x801 + item.len() as u32);
    if let Some(found) = words.first().filter(|&&found| found != magic) {
        let problem = format!(
            "has the magic number {found:#010x} at byte 0, and IDX {kind} have {magic:#010x}"
        );
        return Err(Error::file(
            path,
            problem,
            format!("Put an IDX file of {kind}, in unsigned bytes, here."),
        ));
    }
    if header.len() < header_len {
        let problem = format!(
            "is truncated: it ends at byte {} of its {header_len}-byte header",
            header.len()
        );
        return Err(broken(problem));
    }
    let (count, dimensions) = (words[1], &words[2..]);
    if dimensions != item {
        let text = |sizes: &[u32]| sizes.iter().map(u32::to_string).collect::<Vec<_>>().join("x");
        let problem = format!("holds {kind} of {}, by its header from byte 8", text(dimensions));
        return Err(Error::file(path, problem, format!("Resize them to {}.", text(item))));
    }

    let claimed = item.iter().fold(u64::from(count), |bytes, &size| bytes * u64::from(size));
    // Asking for one byte more finds surplus data, and makes gzip verify its checksum.
    let bytes = take(claimed + 1)?;
    let claim = format!("its header claims {count} {kind}, which is {claimed} bytes");
    match (bytes.len() as u64).cmp(&claimed) {
        std::cmp::Ordering::Equal => Ok(bytes),
        std::cmp::Ordering::Less => {
            Err(broken(format!("is truncated: {claim}, but only {} follow", bytes.len())))
        }
        std::cmp::Ordering::Greater => {
            Err(broken(format!("is too long: {claim}, but more follow")))
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn a_file_is_read_whole_or_refused(
            start in prop::sample::select(vec![&[][..], &[0x1f, 0x8b, 8], &[0, 0, 8, 1], &[0, 0, 8, 1, 0, 0, 0, 3]]),
            rest in prop::collection::vec(any::<u8>(), 0..12),
        ) {
            let file = [start, &rest].concat();
            let sound = file.len() >= 8 && file[..7] == [0, 0, 8, 1, 0, 0, 0] && file.len() == 8 + usize::from(file[7]);
            let labels = read(Path::new("labels"), &file[..], &[]).ok();
            prop_assert_eq!(labels.as_deref(), sound.then(|| &file[8..]));
        }
    }
}
