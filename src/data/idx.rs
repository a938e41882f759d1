//! The IDX format: a magic number, the size of each dimension in big-endian, then the bytes.

use std::cmp::Ordering;
use std::io::{self, BufRead, ErrorKind, Read};

use flate2::bufread::MultiGzDecoder;
use itertools::Itertools;

use crate::error::{Parsed, Refusal};
use crate::store::read_limited;

/// Reads a list of items of unsigned bytes, each with the dimensions `item`, gzipped or not.
/// Memory grows with what the file really holds, whatever its header claims.
pub fn read(mut source: impl BufRead, item: &[u32]) -> Parsed<Vec<u8>> {
    let truncated = |how: String| Refusal::damaged(format!("is truncated: {how}"));
    let unreadable = |error: io::Error| match error.kind() {
        ErrorKind::UnexpectedEof => truncated("its gzip stream ends early".into()),
        _ => error.into(),
    };
    let mut source: Box<dyn Read> = match source.fill_buf()? {
        [0x1f, 0x8b, ..] => Box::new(MultiGzDecoder::new(source)),
        _ => Box::new(source),
    };

    let length = 8 + 4 * item.len();
    let mut header = Vec::new();
    source.by_ref().take(length as u64).read_to_end(&mut header).map_err(unreadable)?;
    let words = header.as_chunks().0.iter().map(|&word| u32::from_be_bytes(word)).collect_vec();
    let kind = if item.is_empty() { "labels" } else { "images" };
    let magic = 0x801 + item.len() as u32;
    if let Some(found) = words.first().filter(|&&found| found != magic) {
        return Err(Refusal::new(
            format!(
                "has the magic number {found:#010x} at byte 0, and IDX {kind} have {magic:#010x}"
            ),
            format!("Put an IDX file of {kind}, in unsigned bytes, here"),
        ));
    } else if header.len() < length {
        return Err(truncated(format!(
            "it ends at byte {} of its {length}-byte header",
            header.len()
        )));
    } else if words[2..] != *item {
        return Err(Refusal::new(
            format!("holds {kind} of {}, by its header from byte 8", words[2..].iter().join("x")),
            format!("Resize them to {}", item.iter().join("x")),
        ));
    }

    let claimed = words[1..].iter().copied().map(u64::from).product();
    // Reading one byte more finds surplus data, and makes gzip verify its checksum.
    let bytes = read_limited(source, claimed).map_err(unreadable)?;
    let claim = format!("its header claims {} {kind}, which is {claimed} bytes", words[1]);
    match (bytes.len() as u64).cmp(&claimed) {
        Ordering::Equal => Ok(bytes),
        Ordering::Less => Err(truncated(format!("{claim}, but only {} follow", bytes.len()))),
        Ordering::Greater => {
            Err(Refusal::damaged(format!("is too long: {claim}, but more follow")))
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
            let labels = read(&file[..], &[]).ok();
            prop_assert_eq!(labels.as_deref(), sound.then(|| &file[8..]));
        }
    }
}
