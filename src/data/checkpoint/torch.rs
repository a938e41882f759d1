//! The older format of `torch.save`: five pickles, then each storage's count and elements.
//! The pickles are a magic number, a version, notes on the machine, the object, and the keys of
//! the storages in the order that they follow.

use std::collections::HashMap;

use safetensors::Dtype;

use super::pickle::{Cursor, Global, Id, Pickle, Value};
use super::tensors::{FLOATS, Stored, Tensors, float_at, insert, quoted, unsupported};
use crate::error::{Parsed, Refusal};

pub const MAGIC: [u8; 10] = [0x6c, 0xfc, 0x9c, 0x46, 0xf9, 0x20, 0x6a, 0xa8, 0x50, 0x19];
const MOST_DIMENSIONS: usize = 16;
/// Bounds the cost of a name or a key, which a pickle can repeat for two bytes.
const LONGEST_NAME: usize = 1024;

/// A reference to a storage.
struct Storage<'a> {
    key: &'a [u8],
    dtype: Dtype,
    /// A storage that is a view of another starts at this element.
    offset: usize,
}

/// A tensor, as a walk through a storage.
struct TensorView<'a> {
    storage: Storage<'a>,
    offset: usize,
    shape: Vec<usize>,
    strides: Vec<usize>,
}

pub fn parse(file: &[u8]) -> Parsed<Tensors> {
    let mut input = Cursor { file, at: 0 };
    let first = input.pickle()?;
    if !matches!(first.values[first.root], Value::Long(magic) if magic == MAGIC) {
        return Err(unsupported("is a pickle, but not one that torch.save wrote"));
    }
    input.pickle()?;
    input.pickle()?;
    let object = input.pickle()?;
    let storages = read_storages(&object, &mut input)?;

    let top = object.dict(object.root).unwrap_or_default();
    let nested = top.iter().find(|[key, _]| object.text(*key) == Some(b"state_dict"));
    let entries = nested.and_then(|[_, value]| object.dict(*value)).unwrap_or(top);
    // Tensors may share a storage, but not so that a small file fills the memory.
    let mut tensors = Tensors::new();
    let mut room = file.len();
    for &[key, value] in entries {
        let (Some(name), &Value::Tensor(arguments)) = (object.text(key), &object.values[value])
        else {
            continue;
        };
        let faulty = |fault| Refusal::damaged(format!("has a tensor {} {fault}", quoted(name)));
        let view = view(&object, arguments).filter(|_| name.len() <= LONGEST_NAME);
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

/// Parses `("storage", class, key, device, count, None or (key, offset, count))`.
fn storage<'a>(object: &Pickle<'a>, id: Id) -> Option<Storage<'a>> {
    let Value::Persistent(fields) = object.values[id] else { return None };
    let &[_, class, key, _, _, view] = object.list(fields)? else { return None };
    let Value::Global(Global::Storage(dtype)) = object.values[class] else { return None };
    let offset = match object.values[view] {
        Value::None => 0,
        _ => object.size(*object.list(view)?.get(1)?)?,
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
    let storage = storage(object, source)?;
    let shape = sizes(shape)?;
    let strides = sizes(strides)?;
    let offset = storage.offset.checked_add(object.size(offset)?)?;
    (shape.len() == strides.len()).then_some(TensorView { storage, offset, shape, strides })
}

impl TensorView<'_> {
    /// Returns the value that is `index`th in row-major order.
    fn get(&self, bytes: &[u8], mut index: usize) -> Option<f32> {
        let mut place = self.offset;
        for (size, stride) in self.shape.iter().zip(&self.strides).rev() {
            place = place.checked_add(stride.checked_mul(index % size)?)?;
            index /= size;
        }
        float_at(self.storage.dtype, bytes, place)
    }
}
