//! The rows of an npy file, or of the arrays of an npz file side by side.

use std::io::{self, Read, Seek};

use zip::ZipArchive;
use zip::result::ZipError;

use super::message::{Parsed, Refusal, ignore_flag, listed, quoted};
use super::names::{Group, Names, trimmed};
use super::reader::{Chosen, Fault, Row, Source, Step, checked};
use super::{LONGEST_ROW, MOST_BYTES, MOST_COLUMNS};
use crate::data::npy::{Element, Field, Header, Unread};

const MOST_ARRAYS: usize = 10_000;
/// In bytes. An array's name is repeated in each of its columns.
const LONGEST_NAME: usize = 250;
const AS_NUMBERS: &str = "Save numbers with .astype(float), and labels with .astype(str)";

pub trait Seekable: Read + Seek {}

impl<T: Read + Seek> Seekable for T {}

enum Origin {
    Npy(Box<dyn Read>),
    Npz(ZipArchive<Box<dyn Seekable>>),
}

struct Array {
    /// Empty for an npy file's.
    name: String,
    /// Its place in the archive.
    member: Option<usize>,
    rows: usize,
    row_bytes: usize,
    /// Whether `bytes` holds only the current row.
    streamed: bool,
    bytes: Vec<u8>,
}

/// Row `i` is at byte `start + i * step` of its array.
#[derive(Clone, Copy)]
struct Column {
    array: usize,
    element: Element,
    start: usize,
    step: usize,
}

pub struct Arrays {
    origin: Origin,
    arrays: Vec<Array>,
    /// What cannot be read is refused only if it is asked for.
    columns: Vec<Result<Column, Box<Refusal>>>,
    rows: usize,
    done: usize,
    scratch: String,
}

impl Arrays {
    fn new(origin: Origin) -> Self {
        let (arrays, columns, scratch) = Default::default();
        Self { origin, arrays, columns, rows: 0, done: 0, scratch }
    }

    pub fn npy(mut input: Box<dyn Read>) -> Parsed<(Names, Self)> {
        let header = Header::read(&mut input).map_err(refusal)?;
        let mut names = Names { made_up: is_plain(&header), ..Names::default() };
        let mut arrays = Self::new(Origin::Npy(input));
        arrays.add(&mut names, "", None, &header)?;
        Ok((names, arrays))
    }

    pub fn npz(input: Box<dyn Seekable>) -> Parsed<(Names, Self)> {
        let mut zip = ZipArchive::new(input).map_err(damaged)?;
        if zip.len() > MOST_ARRAYS {
            return Err(Refusal::too_large(format_args!("{MOST_ARRAYS} arrays")));
        }
        // The archive moves in once its members are known.
        let (mut names, mut arrays) =
            (Names::default(), Self::new(Origin::Npy(Box::new(io::empty()))));
        for member in 0..zip.len() {
            let mut file = zip.by_index(member).map_err(damaged)?;
            let Some(name) = file.name().strip_suffix(".npy").map(|name| trimmed(name).to_owned())
            else {
                continue;
            };
            let added = Header::read(&mut file).map_err(refusal).and_then(|header| {
                names.made_up = names.columns.is_empty() && is_plain(&header);
                arrays.add(&mut names, &name, Some(member), &header)
            });
            if let Err(mut refusal) = added {
                refusal.problem = format!("the array {} {}", quoted(&name), refusal.problem);
                arrays.columns.push(Err(Box::new(refusal)));
                names.columns.push(name.chars().take(LONGEST_NAME).collect());
            }
        }
        if names.columns.is_empty() {
            return Err(Refusal::new(
                "is a zip file with no NumPy arrays, such as a workbook",
                "Save a workbook as CSV, and unpack an archive",
            ));
        }
        arrays.origin = Origin::Npz(zip);
        Ok((names, arrays))
    }

    /// Adds all of an array's columns, or none.
    fn add(
        &mut self,
        names: &mut Names,
        name: &str,
        member: Option<usize>,
        header: &Header,
    ) -> Parsed<()> {
        let (rows, inner) = self.check(name, header)?;
        let (first, array, plain) = (self.columns.len(), self.arrays.len(), is_plain(header));
        let row_bytes = header.item * inner.iter().product::<usize>();
        let fortran = header.fortran && !inner.is_empty();
        let streamed = member.is_none() && !fortran;
        for Field { name: field, element, offset, shape } in &header.fields {
            let (shape, base) = (if plain { inner } else { shape }, joined(name, trimmed(field)));
            let places = self.columns.len()..self.columns.len() + shape.iter().product::<usize>();
            for index in 0..places.len() {
                let bare = shape.is_empty() && !base.is_empty();
                let column = if bare { base.clone() } else { joined(&base, &index.to_string()) };
                let (start, step) = match fortran {
                    true => (rows * transposed(index, shape) * element.size, element.size),
                    false => (offset + index * element.size, row_bytes),
                };
                self.columns.push(match element.is_readable() {
                    true => Ok(Column { array, element: *element, start, step }),
                    false => Err(Box::new(Refusal::new(
                        format!("column {} holds neither real numbers nor text", quoted(&column)),
                        AS_NUMBERS,
                    ))),
                });
                names.columns.push(column);
            }
            if !shape.is_empty() && !base.is_empty() {
                names.groups.push(Group { name: base, places, shape: shape.to_vec() });
            }
        }
        if !plain && !name.is_empty() {
            let places = first..self.columns.len();
            names.groups.push(Group { name: name.into(), places, shape: Vec::new() });
        }
        let bytes = Vec::new();
        self.arrays.push(Array { name: name.into(), member, rows, row_bytes, streamed, bytes });
        Ok(())
    }

    /// The rows and the shape of each, if the array can be part of a table.
    fn check<'a>(&self, name: &str, header: &'a Header) -> Parsed<(usize, &'a [usize])> {
        let fix = "Save an array with one row for each example";
        let Some((&rows, inner)) = header.shape.split_first() else {
            return Err(Refusal::new("is a single value", fix));
        };
        if !is_plain(header) && !inner.is_empty() {
            return Err(Refusal::new("has fields, and more than one dimension", fix));
        }
        let items: usize = inner.iter().product();
        let widths = header.fields.iter().map(|field| field.shape.iter().product::<usize>());
        let width = widths.clone().fold(0, usize::saturating_add).saturating_mul(items);
        if width == 0 || widths.clone().any(|width| width == 0) {
            Err(Refusal::new("has no columns, or a field with none", fix))
        } else if width.saturating_add(self.columns.len()) > MOST_COLUMNS {
            Err(Refusal::too_large(format_args!("{MOST_COLUMNS} columns")))
        } else if items * header.item > LONGEST_ROW {
            Err(Refusal::too_large(format_args!("{} MiB in a row", LONGEST_ROW >> 20)))
        } else if header.fields.iter().any(|field| name.len() + field.name.len() > LONGEST_NAME) {
            Err(Refusal::new(format!("has a name of over {LONGEST_NAME} bytes"), "Shorten it"))
        } else {
            Ok((rows, inner))
        }
    }

    fn cell(&self, place: usize) -> Parsed<(Element, &[u8])> {
        let column = self.columns[place].as_ref().map_err(|refusal| Refusal::clone(refusal))?;
        let array = &self.arrays[column.array];
        let row = if array.streamed { 0 } else { self.done - 1 };
        Ok((
            column.element,
            &array.bytes[column.start + row * column.step..][..column.element.size],
        ))
    }
}

impl Source for Arrays {
    fn prepare(&mut self, names: &Names, chosen: &Chosen) -> Parsed<()> {
        let mut used = Vec::new();
        for &place in chosen.labels.iter().chain(&chosen.features) {
            match &self.columns[place] {
                Ok(column) => used.push(column.array),
                Err(refusal) if chosen.can_ignore && !chosen.labels.contains(&place) => {
                    return Err(Refusal::clone(refusal).or_use(ignore_flag(&names.columns[place])));
                }
                Err(refusal) => return Err(Refusal::clone(refusal)),
            }
        }
        let Some(first) = used.first().map(|&array| &self.arrays[array]) else { return Ok(()) };
        used.sort_unstable();
        used.dedup();
        let arrays = used.iter().map(|&array| &self.arrays[array]);
        if let Some(other) = arrays.clone().find(|other| other.rows != first.rows) {
            let [one, another] =
                [first, other].map(|it| format!("{} in {}", it.rows, quoted(&it.name)));
            let problem = format!("has arrays that differ in their rows: {one}, and {another}");
            let refusal = Refusal::new(problem, "Save arrays of one length");
            return Err(if chosen.can_ignore {
                refusal.or_use(ignore_flag(&other.name))
            } else {
                refusal
            });
        }
        self.rows = first.rows;
        chosen.check_size(self.rows)?;
        let held = arrays.filter(|array| !array.streamed).map(|array| array.rows * array.row_bytes);
        if held.fold(0, usize::saturating_add) as u64 > MOST_BYTES {
            return Err(Refusal::too_large(format_args!("{} GiB of arrays", MOST_BYTES >> 30)));
        }
        for array in used {
            let array = &mut self.arrays[array];
            match &mut self.origin {
                Origin::Npy(_) if array.streamed => array.bytes.resize(array.row_bytes, 0),
                Origin::Npy(input) => array.fill(input)?,
                Origin::Npz(zip) => {
                    let mut file =
                        zip.by_index(array.member.unwrap_or_default()).map_err(damaged)?;
                    Header::read(&mut file).map_err(refusal)?;
                    array.fill(&mut file)?;
                }
            }
        }
        Ok(())
    }

    fn next(&mut self, _: &Names, chosen: &Chosen, row: &mut Row) -> Parsed<Step> {
        if let (Origin::Npy(input), [array @ Array { streamed: true, .. }]) =
            (&mut self.origin, &mut self.arrays[..])
        {
            if self.done < self.rows {
                input.read_exact(&mut array.bytes).map_err(Refusal::unreadable)?;
            } else {
                check_end(input)?;
            }
        }
        if self.done == self.rows {
            return Ok(Step::End);
        }
        self.done += 1;
        let mut text = std::mem::take(&mut self.scratch);
        for (value, &place) in row.values.iter_mut().zip(&chosen.features) {
            let (element, bytes) = self.cell(place)?;
            let stored = element.number(bytes);
            let number = stored.or_else(|| {
                element.spell(bytes, &mut text);
                trimmed(&text).parse().ok()
            });
            match checked(number, || {
                stored.map_or_else(|| trimmed(&text).into(), |it| format!("{it:e}"))
            }) {
                Ok(number) => *value = number,
                Err(cause) => return Ok(Step::Bad(Fault::Cell(place, cause))),
            }
        }
        for (label, &place) in row.labels.iter_mut().zip(&chosen.labels) {
            let (element, bytes) = self.cell(place)?;
            element.spell(bytes, &mut text);
            trimmed(&text).clone_into(label);
        }
        self.scratch = text;
        Ok(Step::Good)
    }

    fn row(&self) -> String {
        format!("row {} (from 0)", self.done.saturating_sub(1))
    }

    fn notes(&self) -> Vec<String> {
        let Origin::Npz(zip) = &self.origin else { return Vec::new() };
        let others = listed(zip.file_names().filter(|name| !name.ends_with(".npy")).map(quoted));
        Vec::from_iter((!others.is_empty()).then(|| format!("skipped what is no array: {others}")))
    }
}

impl Array {
    /// Memory grows with the bytes that come, not with those that the header claims.
    fn fill(&mut self, input: &mut dyn Read) -> Parsed<()> {
        let length = self.rows * self.row_bytes;
        input.take(length as u64).read_to_end(&mut self.bytes).map_err(Refusal::unreadable)?;
        if self.bytes.len() < length {
            return Err(Refusal::unreadable(io::ErrorKind::UnexpectedEof.into()));
        }
        check_end(input)
    }
}

/// Reaching the end also has gzip and zip check their sums.
fn check_end(input: &mut dyn Read) -> Parsed<()> {
    match input.take(1).read_to_end(&mut Vec::new()).map_err(Refusal::unreadable)? {
        0 => Ok(()),
        _ => Err(Refusal::new("goes on after its array's last row", "Save all rows as one array")),
    }
}

fn is_plain(header: &Header) -> bool {
    matches!(&header.fields[..], [field] if field.name.is_empty())
}

fn joined(outer: &str, inner: &str) -> String {
    let dot = if outer.is_empty() || inner.is_empty() { "" } else { "." };
    format!("{outer}{dot}{inner}")
}

/// The place in Fortran order of what is at `index` in C order.
fn transposed(mut index: usize, shape: &[usize]) -> usize {
    shape.iter().rfold(0, |place, side| {
        let along = index % side;
        index /= side;
        place * side + along
    })
}

fn refusal(unread: Unread) -> Refusal {
    match unread {
        Unread::Io(error) => Refusal::unreadable(error),
        Unread::Malformed => {
            Refusal::new("has a malformed npy header", "Save it again with numpy.save")
        }
        Unread::Objects => Refusal::new("holds Python objects, which are not read", AS_NUMBERS),
        Unread::Dtype => Refusal::new("has a dtype that is not read", AS_NUMBERS),
    }
}

fn damaged(error: ZipError) -> Refusal {
    Refusal::new(
        format!("is a zip file that cannot be read: {error}"),
        "Save it again with numpy.savez",
    )
}
