//! The IDX format: a magic number, the size of each dimension in big-endian, then the bytes.

use std::cmp::Ordering;
use std::io::{self, BufRead, ErrorKind, Read};

use flate2::bufread::MultiGzDecoder;
use itertools::Itertools;

use crate::error::{Parsed, Refusal};
use crate::store::read_limited;

/// Reads a list of items of unsigned bytes, each with the dimensions `item`, gzipped or not. With no
/// dimensions they are labels, which may be of any integer type, and have further columns.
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

    let kind = if item.is_empty() { "labels" } else { "images" };
    let mut header = Vec::new();
    let mut words = |count: usize| {
        let (start, length) = (header.len(), header.len() + 4 * count);
        source.by_ref().take(4 * count as u64).read_to_end(&mut header).map_err(unreadable)?;
        if header.len() < length {
            return Err(truncated(format!("it ends at byte {} of its header", header.len())));
        }
        Ok(header[start..].as_chunks().0.iter().map(|&word| u32::from_be_bytes(word)).collect_vec())
    };
    let found = words(1)?[0];
    // The bytes of a value, and the dimensions.
    let (size, dimensions) = match (found.to_be_bytes(), item) {
        ([0, 0, code @ (8 | 9 | 0x0b | 0x0c), count @ (1 | 2)], []) => {
            (1_usize << code.saturating_sub(10), count)
        }
        ([0, 0, 8, count], _) if usize::from(count) == 1 + item.len() => (1, count),
        _ => {
            let magic = 0x801 + item.len();
            let values = if item.is_empty() { "integers" } else { "unsigned bytes" };
            return Err(Refusal::new(
                format!(
                    "has the magic number {found:#010x} at byte 0, and IDX {kind} have {magic:#010x}"
                ),
                format!("Put an IDX file of {kind}, in {values}, here"),
            ));
        }
    };
    let sizes = words(dimensions.into())?;
    if !item.is_empty() && sizes[1..] != *item {
        return Err(Refusal::new(
            format!("holds {kind} of {}, by its header from byte 8", sizes[1..].iter().join("x")),
            format!("Resize them to {}", item.iter().join("x")),
        ));
    }

    let claimed = sizes.iter().fold(size as u64, |all, &side| all.saturating_mul(side.into()));
    let claimed = claimed.min(u64::MAX - 1);
    // Reading one byte more finds surplus data, and makes gzip verify its checksum.
    let bytes = read_limited(source, claimed).map_err(unreadable)?;
    let claim = format!("its header claims {} {kind}, which is {claimed} bytes", sizes[0]);
    match (bytes.len() as u64).cmp(&claimed) {
        Ordering::Equal if item.is_empty() && found != 0x801 => {
            labels(&bytes, size, sizes.get(1).map_or(1, |&side| side as usize), found >> 8 != 8)
        }
        Ordering::Equal => Ok(bytes),
        Ordering::Less => Err(truncated(format!("{claim}, but only {} follow", bytes.len()))),
        Ordering::Greater => {
            Err(Refusal::damaged(format!("is too long: {claim}, but more follow")))
        }
    }
}

/// The first of each row's integers of so many bytes, which is the class in QMNIST.
fn labels(bytes: &[u8], size: usize, columns: usize, is_signed: bool) -> Parsed<Vec<u8>> {
    let value = |integer: &[u8]| {
        let sign = -i64::from(is_signed && integer[0] >= 0x80);
        integer.iter().fold(sign, |high, &byte| high << 8 | i64::from(byte))
    };
    let rows = bytes.chunks((size * columns).max(1));
    let is_one_hot = |row: &[u8]| row.chunks(size).map(value).filter(|&cell| cell != 0).eq([1]);
    if columns > 2 && rows.clone().all(is_one_hot) {
        return Err(Refusal::new("holds one-hot labels", "Save each row's class as one number"));
    }
    let label = |(number, row): (usize, &[u8])| {
        let class = value(&row[..size]);
        u8::try_from(class).map_err(|_| {
            let problem = format!("has the label {class} in row {number} (from 0)");
            Refusal::new(problem, "Number the classes from 0 to 255, in the first column")
        })
    };
    rows.enumerate().map(label).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn labels_of_any_integer_type_and_with_further_columns_are_read() {
        let file = |code: u8, size: usize, sizes: &[u32], values: &[i32]| {
            let header = sizes.iter().flat_map(|side| side.to_be_bytes());
            let body = values.iter().flat_map(|value| value.to_be_bytes()[4 - size..].to_vec());
            let magic = [0, 0, code, sizes.len() as u8];
            let bytes = magic.into_iter().chain(header).chain(body).collect_vec();
            read(&bytes[..], &[]).map_err(|refusal| refusal.problem)
        };
        for (code, size) in [(8, 1), (9, 1), (0x0b, 2), (0x0c, 4)] {
            assert_eq!(file(code, size, &[2], &[7, 0]), Ok(vec![7, 0]));
            assert_eq!(file(code, size, &[2, 3], &[7, 4, 100, 0, 1, -5]), Ok(vec![7, 0]));
            let one_hot = file(code, size, &[2, 3], &[0, 0, 1, 1, 0, 0]);
            assert!(one_hot.unwrap_err().contains("one-hot"));
        }
        assert!(file(9, 1, &[2], &[7, -1]).unwrap_err().contains("-1 in row 1"));
        assert!(file(0x0c, 4, &[1], &[256]).unwrap_err().contains("256 in row 0"));
        assert!(file(0x0d, 4, &[1], &[0]).unwrap_err().contains("magic number"));
    }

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
