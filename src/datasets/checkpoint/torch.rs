//! The two formats of `torch.save`. The current one is a zip file with the object's pickle, and a
//! member for each storage. The older has five pickles, then each storage's count and elements. Those
//! pickles are a magic number, a version, notes on the machine, the object, and the keys of the
//! storages in the order that they follow.

use std::collections::HashMap;
use std::io;

use itertools::Itertools;
use safetensors::Dtype;
use zip::ZipArchive;

use super::tensors::{FLOATS, LARGEST_FILE, Stored, Tensors, float_at, insert, unsupported};
use crate::datasets::pickle::{Cursor, Global, Holds, Id, Pickle, Value, quoted};
use crate::error::{Parsed, Refusal};
use crate::store::read_limited;

/// Where training scripts keep the weights, if they save several dictionaries of tensors.
const USUAL_KEYS: [&[u8]; 5] =
    [b"state_dict", b"model_state_dict", b"model", b"model_state", b"net"];
pub const MAGIC: [u8; 10] = [0x6c, 0xfc, 0x9c, 0x46, 0xf9, 0x20, 0x6a, 0xa8, 0x50, 0x19];
const MOST_DIMENSIONS: usize = 16;
/// Bounds the cost of a name or a key, which a pickle can repeat for two bytes.
const LONGEST_NAME: usize = 1024;

/// A reference to a storage.
struct Storage<'a> {
    key: &'a [u8],
    dtype: Dtype,
    /// A tensor, or a storage that is a view of another, starts at this element.
    offset: usize,
}

/// A tensor, as a walk through a storage.
struct TensorView<'a> {
    storage: Storage<'a>,
    shape: Vec<usize>,
    strides: Vec<usize>,
}

pub fn parse(file: &[u8]) -> Parsed<Tensors> {
    let mut input = Cursor::new(file, Holds::Tensors);
    let first = input.pickle()?;
    if !matches!(first.values[first.root], Value::Long(magic) if magic == MAGIC) {
        return Err(unsupported("is a pickle, but not one that torch.save wrote"));
    }
    input.pickle()?;
    input.pickle()?;
    let object = input.pickle()?;
    let storages = read_storages(&object, &mut input)?;
    tensors(&object, &storages, file.len())
}

pub fn parse_zip(file: &[u8]) -> Parsed<Tensors> {
    let damaged = |error| Refusal::damaged(format!("is a zip file that cannot be read: {error}"));
    let mut zip = ZipArchive::new(io::Cursor::new(file)).map_err(damaged)?;
    let mut members = HashMap::new();
    let mut size = 0;
    for index in 0..zip.len() {
        let member = zip.by_index(index).map_err(damaged)?;
        // They all lie in one folder, which is named for the file.
        let name = member.name().map_err(damaged)?.split_once('/').map(|(_, name)| name.to_owned());
        let bytes = read_limited(member, (LARGEST_FILE - size) as u64)?;
        size += bytes.len();
        if size > LARGEST_FILE {
            let limit = LARGEST_FILE >> 20;
            return Err(unsupported(format!("unpacks past the limit of {limit} MiB")));
        }
        members.extend(name.map(|name| (name, bytes)));
    }
    let pickle = members
        .get("data.pkl")
        .ok_or_else(|| unsupported("is a zip file, but not one that torch.save wrote"))?;
    if members.contains_key("constants.pkl") {
        return Err(unsupported("is a TorchScript program"));
    } else if members.get("byteorder").is_some_and(|order| order != b"little") {
        return Err(unsupported("was saved on a big-endian machine"));
    }
    let storages = members
        .iter()
        .filter_map(|(name, bytes)| Some((name.strip_prefix("data/")?.as_bytes(), &bytes[..])));
    tensors(&Cursor::new(pickle, Holds::Tensors).pickle()?, &storages.collect(), size)
}

/// The entries that hold the weights: those of the dictionary with a usual key, or else of the
/// only one below the top that has tensors, or else the top's own.
fn state_dict<'a>(object: &'a Pickle<'_>) -> Parsed<&'a [[Id; 2]]> {
    let count = |entries: &[[Id; 2]]| {
        entries.iter().filter(|pair| matches!(object.values[pair[1]], Value::Tensor(_))).count()
    };
    let top = object.dict(object.root).unwrap_or_default();
    let below =
        top.iter().filter_map(|&[key, value]| Some((object.text(key)?, object.dict(value)?)));
    let below = below.take(100).filter(|dict| count(dict.1) > 0).collect_vec();
    let usual = USUAL_KEYS.iter().find_map(|key| below.iter().find(|dict| dict.0 == *key));
    match (usual, &below[..]) {
        (Some(dict), _) => Ok(dict.1),
        (None, all) if all.iter().all(|dict| count(dict.1) < count(top)) => Ok(top),
        (None, [only]) => Ok(only.1),
        (None, several) => {
            let keys = several.iter().take(8).map(|dict| quoted(dict.0)).join(" and ");
            Err(unsupported(format!("has tensors under each of {keys}")))
        }
    }
}

/// Tensors may share a storage, but together they have no more values than `room`, so that a small
/// file cannot fill the memory.
fn tensors(
    object: &Pickle<'_>,
    storages: &HashMap<&[u8], &[u8]>,
    mut room: usize,
) -> Parsed<Tensors> {
    let mut tensors = Tensors::new();
    for &[key, value] in state_dict(object)? {
        let (Some(name), &Value::Tensor(arguments)) = (object.text(key), &object.values[value])
        else {
            continue;
        };
        let faulty = |fault| Refusal::damaged(format!("has a tensor {} {fault}", quoted(name)));
        let view = view(object, arguments).filter(|_| name.len() <= LONGEST_NAME);
        let view = view.ok_or_else(|| faulty("that is malformed"))?;
        if !FLOATS.contains(&view.storage.dtype) {
            continue;
        }
        let count = view.shape.iter().try_fold(1, |count: usize, &size| count.checked_mul(size));
        let count = count.filter(|&count| count <= room);
        let count = count.ok_or_else(|| faulty("with more values than the file could hold"))?;
        room -= count;
        let bytes = storages.get(view.storage.key).ok_or_else(|| faulty("with no storage"))?;
        let values: Option<_> = (0..count).map(|index| view.get(bytes, index)).collect();
        let values = values.ok_or_else(|| faulty("that reaches outside its storage"))?;
        insert(&mut tensors, &String::from_utf8_lossy(name), Stored { shape: view.shape, values })?;
    }
    Ok(tensors)
}

/// Returns each storage's bytes, by its key. Only the object's references say how wide its elements
/// are.
fn read_storages<'a>(
    object: &Pickle<'a>,
    input: &mut Cursor<'a>,
) -> Parsed<HashMap<&'a [u8], &'a [u8]>> {
    let mut dtypes = HashMap::new();
    for Storage { key, dtype, .. } in (0..object.values.len()).flat_map(|id| storage(object, id)) {
        if *dtypes.entry(key).or_insert(dtype) != dtype {
            return Err(Refusal::damaged(format!("gives the storage {} two types", quoted(key))));
        }
    }
    let at = input.at;
    let malformed = || Refusal::damaged(format!("has a malformed list of storages at byte {at}"));
    let keys = input.pickle()?;
    let mut storages = HashMap::new();
    for &key in keys.list(keys.root).ok_or_else(malformed)? {
        let key = keys.text(key).ok_or_else(malformed)?;
        let dtype = dtypes.remove(key).ok_or_else(malformed)?;
        let count = input.number(8)?;
        storages.insert(key, input.take(count.saturating_mul(dtype.bitsize() / 8))?);
    }
    Ok(storages)
}

/// Parses `("storage", class, key, device, count)`, which in the older format ends with `None` or
/// `(key, offset, count)`.
fn storage<'a>(object: &Pickle<'a>, id: Id) -> Option<Storage<'a>> {
    let Value::Persistent(fields) = object.values[id] else { return None };
    let &[_, class, key, _, _, ref view @ ..] = object.list(fields)? else { return None };
    let Value::Global(Global::Storage(dtype)) = object.values[class] else { return None };
    let offset = match *view {
        [view] if !matches!(object.values[view], Value::None) => {
            object.size(*object.list(view)?.get(1)?)?
        }
        _ => 0,
    };
    let key = object.text(key).filter(|key| key.len() <= LONGEST_NAME)?;
    Some(Storage { key, dtype, offset })
}

/// Parses `(storage, offset, shape, strides, ..)`.
fn view<'a>(object: &Pickle<'a>, arguments: Id) -> Option<TensorView<'a>> {
    let &[source, offset, shape, strides, ..] = object.list(arguments)? else { return None };
    let sizes = |id| -> Option<Vec<usize>> {
        let items = object.list(id).filter(|items| items.len() <= MOST_DIMENSIONS)?;
        items.iter().map(|&item| object.size(item)).collect()
    };
    let (mut storage, shape, strides) = (storage(object, source)?, sizes(shape)?, sizes(strides)?);
    storage.offset = storage.offset.checked_add(object.size(offset)?)?;
    (shape.len() == strides.len()).then_some(TensorView { storage, shape, strides })
}

impl TensorView<'_> {
    /// Returns the value that is `index`th in row-major order.
    fn get(&self, bytes: &[u8], mut index: usize) -> Option<f32> {
        let mut place = self.storage.offset;
        for (size, stride) in self.shape.iter().zip(&self.strides).rev() {
            place = place.checked_add(stride.checked_mul(index % size)?)?;
            index /= size;
        }
        float_at(self.storage.dtype, bytes, place)
    }
}
