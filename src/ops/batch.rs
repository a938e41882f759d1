//! Rows on the device: the inputs, each group's list of them, and the batch of the current step.

use rand::RngExt;
use rand::seq::SliceRandom;

use crate::ops::abi;
use crate::runtime::prelude::*;

pub use abi::common::Sample;
use abi::sparse_linear::SparseEntry;

/// An image, perhaps mirrored, and cropped to its own size after padding with zeros.
#[derive(Clone, Copy)]
pub struct CropFlip {
    mirrored: bool,
    down: isize,
    across: isize,
}

impl CropFlip {
    const PADDING: u32 = 4;
    const CROPS: u32 = 2 * Self::PADDING + 1;
    /// They are numbered from 0.
    pub const COUNT: u32 = 2 * Self::CROPS * Self::CROPS;

    pub fn new(number: u32) -> Self {
        let shift = |n| ((n + Self::PADDING) % Self::CROPS) as isize - Self::PADDING as isize;
        let crop = number / 2;
        Self { mirrored: number % 2 == 1, down: shift(crop / Self::CROPS), across: shift(crop) }
    }

    /// The line of the stored image that is seen at line `y`, unless that is padding.
    #[inline(always)]
    pub fn line(self, y: usize, height: usize) -> Option<usize> {
        y.checked_add_signed(self.down).filter(|&y| y < height)
    }

    /// The same for column `x`.
    #[inline(always)]
    pub fn column(self, x: usize, width: usize) -> Option<usize> {
        let x = if self.mirrored { width - 1 - x } else { x };
        x.checked_add_signed(self.across).filter(|&x| x < width)
    }

    /// For each feature, the one of the stored row that is seen there.
    pub fn sources(self, shape: Shape) -> impl Iterator<Item = Option<usize>> {
        let Shape { channels, height, width } = shape;
        (0..channels * height).flat_map(move |at| {
            let line = self.line(at % height, height).map(|y| (at - at % height + y) * width);
            (0..width).map(move |x| Some(line? + self.column(x, width)?))
        })
    }
}

/// `[group][total]`: each group's rows, in some order.
#[derive(Clone)]
pub struct Samples {
    pub(super) buffer: Buffer<Sample>,
    pub groups: usize,
    pub total: usize,
    /// Every sample's row and answer are below these.
    pub(super) row_bound: usize,
    pub(super) class_bound: usize,
}

impl Samples {
    /// One list for each group, all of one length, which is not zero.
    pub fn upload(device: &Device, lists: &[Vec<Sample>]) -> Result<Self> {
        let all = lists.concat();
        let total = lists[0].len();
        assert!(total > 0 && lists.iter().all(|list| list.len() == total));
        assert!(all.iter().all(|sample| (sample.position as usize) < total));
        let bound = |of: fn(&Sample) -> u32| all.iter().map(of).max().map_or(0, |m| m as usize + 1);
        let row_bound = bound(|sample| sample.row);
        let class_bound = bound(|sample| sample.answer);
        let buffer = device.upload(&all)?;
        Ok(Self { buffer, groups: lists.len(), total, row_bound, class_bound })
    }

    /// These rows with these answers, in this order.
    pub fn list(rows: &[u32], answers: &[impl Into<u32> + Copy]) -> Vec<Sample> {
        let sample = |(&row, answer, position)| Sample { row, position, answer, view: 0 };
        itertools::izip!(rows, answers.iter().map(|&class| class.into()), 0..).map(sample).collect()
    }

    /// One group: see [`Self::list`].
    pub fn listed(
        device: &Device,
        rows: &[u32],
        answers: &[impl Into<u32> + Copy],
    ) -> Result<Self> {
        Self::upload(device, &[Self::list(rows, answers)])
    }

    /// Gives it the order of another list of the same rows.
    pub fn copy_from(&self, device: &Device, other: &Self) -> Result<()> {
        assert!(
            other.row_bound <= self.row_bound
                && other.class_bound <= self.class_bound
                && other.total == self.total
        );
        device.copy(&other.buffer, &self.buffer)
    }

    pub fn read(&self, device: &Device) -> Result<Vec<Sample>> {
        device.read(&self.buffer)
    }

    /// One group's list, alone.
    pub fn of_group(&self, group: usize) -> Self {
        Self { buffer: self.buffer.view(group * self.total, self.total), groups: 1, ..*self }
    }

    /// Where the list of a model's group starts.
    pub fn start_for(&self, model: usize, models: usize) -> usize {
        model / (models / self.groups) * self.total
    }
}

/// Rows of bytes or of `f32`, each padded with zeros to a multiple of 16 bytes, for vector loads.
/// Sparse rows have no words, and only a sparse layer reads them.
#[derive(Clone)]
pub struct Inputs {
    pub(super) sparse: Option<SparseInputs>,
    pub(super) words: Buffer<u32>,
    pub rows: usize,
    pub width: usize,
    pub(super) pitch: usize,
    pub(super) floats: bool,
}

/// Compressed sparse rows.
#[derive(Clone)]
pub(super) struct SparseInputs {
    pub starts: Buffer<u32>,
    pub entries: Buffer<SparseEntry>,
}

impl SparseInputs {
    /// Every row, dense, for a reference.
    pub fn widen(&self, device: &Device, width: usize) -> Result<Vec<Vec<f64>>> {
        let entries = device.read(&self.entries)?;
        let dense = |&[start, end]: &[u32; 2]| {
            let mut row = vec![0.0; width];
            entries[start as usize..end as usize]
                .iter()
                .for_each(|entry| row[entry.column as usize] = entry.value.into());
            row
        };
        Ok(device.read(&self.starts)?.array_windows().map(dense).collect())
    }
}

/// A type that inputs can have.
pub trait Input: Element {}
impl Input for u8 {}
impl Input for f32 {}

/// One row of [`Inputs`].
pub(super) enum Row<'a> {
    Bytes(&'a [u8]),
    Floats(&'a [f32]),
}

impl Row<'_> {
    #[inline(always)]
    pub(super) fn at(&self, column: usize) -> f32 {
        match self {
            Self::Bytes(row) => row[column].into(),
            Self::Floats(row) => row[column],
        }
    }
}

impl Inputs {
    pub fn upload<T: Input>(device: &Device, values: &[T], width: usize) -> Result<Self> {
        Self::filled(device, [values.len() / width, width], |row, out| {
            out.copy_from_slice(&values[row * width..][..width])
        })
    }

    /// `fill` writes each row. They go up in pieces, so the host never holds a second copy.
    pub fn filled<T: Input>(
        device: &Device,
        [rows, width]: [usize; 2],
        fill: impl Fn(usize, &mut [T]),
    ) -> Result<Self> {
        const PIECE_WORDS: usize = 1 << 18;
        let inputs = Self::zeros::<T>(device, [rows, width])?;
        let Self { ref words, pitch, .. } = inputs;
        let mut piece = vec![0_u32; pitch * (PIECE_WORDS / pitch).clamp(1, rows.max(1))];
        for first in (0..rows).step_by(piece.len() / pitch) {
            let len = piece.len().min((rows - first) * pitch);
            for (padded, row) in piece[..len].chunks_mut(pitch).zip(first..) {
                fill(row, &mut bytemuck::cast_slice_mut(padded)[..width]);
            }
            device.write(&words.view(first * pitch, len), &piece[..len])?;
        }
        Ok(inputs)
    }

    pub(super) fn zeros<T: Input>(device: &Device, [rows, width]: [usize; 2]) -> Result<Self> {
        let pitch = (width * size_of::<T>()).div_ceil(16) * 4;
        let words = device.zeros(rows * pitch)?;
        Ok(Self { sparse: None, words, rows, width, pitch, floats: size_of::<T>() == 4 })
    }

    /// Each row has its columns, rising, with their values.
    pub fn sparse<'a>(
        device: &Device,
        rows: impl Iterator<Item = &'a [(u32, f32)]>,
        width: usize,
    ) -> Result<Self> {
        // No buffer is empty.
        let (mut starts, mut entries) = (vec![1], vec![SparseEntry { column: 0, value: 0.0 }]);
        for row in rows {
            assert!(
                row.is_sorted_by(|a, b| a.0 < b.0)
                    && row.iter().all(|entry| (entry.0 as usize) < width)
            );
            entries.extend(row.iter().map(|&(column, value)| SparseEntry { column, value }));
            starts.push(to_u32(entries.len())?);
        }
        let sparse = Some(SparseInputs {
            starts: device.upload(&starts)?,
            entries: device.upload(&entries)?,
        });
        Ok(Self {
            sparse,
            words: device.zeros(1)?,
            rows: starts.len() - 1,
            width,
            pitch: 0,
            floats: true,
        })
    }

    pub fn are_sparse(&self) -> bool {
        self.sparse.is_some()
    }

    pub fn are_bytes(&self) -> bool {
        !self.floats
    }

    pub fn row_bytes(&self) -> usize {
        4 * self.pitch
    }

    /// A row, given the contents of `self.words`.
    #[inline(always)]
    pub(super) fn row<'a>(&self, words: &'a [u32], row: usize) -> Row<'a> {
        let words = &words[row * self.pitch..][..self.pitch];
        match self.floats {
            true => Row::Floats(&bytemuck::cast_slice(words)[..self.width]),
            false => Row::Bytes(&bytemuck::cast_slice(words)[..self.width]),
        }
    }

    /// The rows as images of this shape, for a reference.
    pub fn viewer(&self, device: &Device, scaling: Scaling, shape: Shape) -> Result<Viewer> {
        Ok(Viewer { rows: self.widen(device, scaling)?, scaling, shape })
    }

    /// Every row, scaled, for a reference.
    pub fn widen(&self, device: &Device, scaling: Scaling) -> Result<Vec<Vec<f64>>> {
        if let Some(sparse) = &self.sparse {
            return sparse.widen(device, self.width);
        }
        let words = device.read(&self.words)?;
        let widen = |row: usize| {
            let row = self.row(&words, row);
            (0..self.width).map(|column| scaling.apply(row.at(column))).collect()
        };
        Ok((0..self.rows).map(widen).collect())
    }

    pub(super) fn args(&self) -> Args<abi::common::Inputs> {
        let Self { words, width, pitch, floats, .. } = self;
        assert!(!self.are_sparse(), "sparse rows have no words");
        args!(abi::common::Inputs { words, width, pitch, floats, unused: 0_u32 })
    }
}

/// A model sees `input * scale + shift`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Scaling {
    pub scale: f32,
    pub shift: f32,
}

impl Scaling {
    fn apply(self, input: f32) -> f64 {
        f64::from(input) * f64::from(self.scale) + f64::from(self.shift)
    }
}

/// Images in f64.
pub struct Viewer {
    rows: Vec<Vec<f64>>,
    scaling: Scaling,
    shape: Shape,
}

impl Viewer {
    /// The image of a sample as a net sees it: mirrored, cropped and scaled.
    pub fn see(&self, sample: &Sample) -> Vec<f64> {
        let row = &self.rows[sample.row as usize];
        let sources = CropFlip::new(sample.view).sources(self.shape);
        sources.map(|at| at.map_or(self.scaling.shift.into(), |at| row[at])).collect()
    }

    pub fn replace(&mut self, row: u32, pixels: &[u8]) {
        self.rows[row as usize] = pixels.iter().map(|&x| self.scaling.apply(x.into())).collect();
    }
}

/// The batch of the current step. A graph freezes its arguments, so the step is in device memory.
/// A step past the list's end takes its last rows.
#[derive(Clone)]
pub struct Batch {
    pub samples: Samples,
    pub step: Buffer<u32>,
    /// The rows of a full batch.
    pub size: usize,
    /// The rows of this one.
    pub rows: usize,
}

impl Batch {
    pub fn tiles(&self) -> usize {
        self.rows.div_ceil(TILE)
    }

    /// Where the batch of a step starts in a list.
    pub(super) fn start_of(&self, step: u32) -> usize {
        (step as usize * self.size).min(self.samples.total - self.rows)
    }

    /// # Safety
    /// Nothing writes to the step.
    pub(super) unsafe fn start(&self) -> usize {
        // SAFETY: passed on to the caller.
        self.start_of(unsafe { self.step.all() }[0])
    }

    /// One model's samples, on the host.
    ///
    /// # Safety
    /// Nothing writes to the step or the samples while the slice lives.
    pub(super) unsafe fn of_model(&self, model: usize, models: usize) -> &[Sample] {
        let list = self.samples.start_for(model, models);
        // SAFETY: passed on to the caller.
        unsafe { self.samples.buffer.part(list + self.start(), self.rows) }
    }

    /// Each model's samples, for a reference.
    pub fn read(&self, device: &Device, models: usize) -> Result<Vec<Vec<Sample>>> {
        let all = self.samples.read(device)?;
        let start = self.start_of(device.read(&self.step)?[0]);
        let of = |model| all[self.samples.start_for(model, models) + start..][..self.rows].to_vec();
        Ok((0..models).map(of).collect())
    }

    pub(super) fn args(&self) -> Args<abi::common::Batch> {
        let Self { samples: Samples { buffer, groups, total, .. }, step, size, rows } = self;
        assert!(rows <= total, "a batch must lie within its list");
        args!(abi::common::Batch { samples: buffer, step, groups, total, size, rows })
    }
}

/// `[model][head][rows]`: the logits of every row of a list.
#[derive(Clone)]
pub struct Scores {
    pub data: Buffer<f32>,
    pub models: usize,
    pub heads: usize,
    pub rows: usize,
}

impl Scores {
    pub fn zeros(device: &Device, models: usize, heads: usize, rows: usize) -> Result<Self> {
        Ok(Self { data: device.zeros(models * heads * rows)?, models, heads, rows })
    }

    /// The scores of one of this many groups.
    pub fn of_group(&self, group: usize, groups: usize) -> Self {
        let len = self.data.len() / groups;
        Self { data: self.data.view(group * len, len), models: self.models / groups, ..*self }
    }

    /// One model's `[row][head]`, for a reference.
    pub fn by_row(&self, device: &Device, model: usize) -> Result<Vec<f64>> {
        let by_head = widen(device, &self.of_model(model))?;
        Ok((0..by_head.len())
            .map(|at| by_head[at % self.heads * self.rows + at / self.heads])
            .collect())
    }

    /// One model's `[head][rows]`.
    pub fn of_model(&self, model: usize) -> Buffer<f32> {
        self.data.view(model * self.heads * self.rows, self.heads * self.rows)
    }
}

impl Fixture<'_> {
    /// Floats in (-1, 1), or bytes of which four fifths are zero, as in MNIST.
    pub fn inputs(&mut self, rows: usize, width: usize, floats: bool) -> Result<Inputs> {
        if floats {
            return Inputs::upload(self.device, &self.values(rows * width, -1.0, 1.0), width);
        }
        let mut pixel = || if self.random.random_bool(0.2) { self.random.random() } else { 0_u8 };
        let pixels: Vec<u8> = (0..rows * width).map(|_| pixel()).collect();
        Inputs::upload(self.device, &pixels, width)
    }

    /// Rows with from none to `most` floats in (-1, 1).
    pub fn sparse_inputs(&mut self, rows: usize, width: usize, most: usize) -> Result<Inputs> {
        let row = |_| {
            let count = self.random.random_range(0..=most);
            let mut columns = rand::seq::index::sample(&mut self.random, width, count).into_vec();
            columns.sort_unstable();
            Vec::from_iter(
                columns.into_iter().map(|column| column as u32).zip(self.values(count, -1.0, 1.0)),
            )
        };
        let rows = Vec::from_iter((0..rows).map(row));
        Inputs::sparse(self.device, rows.iter().map(Vec::as_slice), width)
    }

    /// For each group, `total` samples in a random order, of rows below `total`.
    pub fn samples(&mut self, groups: usize, total: usize, classes: u32) -> Result<Samples> {
        let total = to_u32(total)?;
        let mut lists = Vec::new();
        for _ in 0..groups {
            let mut list = Vec::from_iter((0..total).map(|position| Sample {
                row: self.random.random_range(0..total),
                position,
                answer: self.random.random_range(0..classes),
                view: 0,
            }));
            list.shuffle(&mut self.random);
            lists.push(list);
        }
        Samples::upload(self.device, &lists)
    }

    /// The same samples, each with a random view.
    pub fn viewed(&mut self, samples: &Samples) -> Result<Samples> {
        let mut all = samples.read(self.device)?;
        all.iter_mut()
            .for_each(|sample| sample.view = self.random.random_range(0..CropFlip::COUNT));
        Samples::upload(self.device, &Vec::from_iter(all.chunks(samples.total).map(Vec::from)))
    }

    /// The last batch of an epoch: `rows` rows, after one batch of `size`.
    pub fn batch(
        &mut self,
        groups: usize,
        size: usize,
        rows: usize,
        classes: u32,
    ) -> Result<Batch> {
        let samples = self.samples(groups, size + rows, classes)?;
        Ok(Batch { samples, step: self.device.upload(&[1])?, size, rows })
    }

    /// A batch of 3 rows among 8, at a step far past the end of their list.
    pub(super) fn late_batch(&mut self) -> Result<Batch> {
        Ok(Batch { step: self.device.upload(&[1000])?, ..self.batch(1, 5, 3, 2)? })
    }
}

pub static ADVANCE: OpInfo = OpInfo::new(
    "advance",
    &[&CudaVariant::new("plain", "advance", |_: &Advance, _| Some(Grid::blocks(1, 1)))],
    |_| vec![Case::new("1", |f| Ok(Advance(f.batch(1, 1, 1, 1)?)))],
);

/// Moves on to the next batch: the last op of a step.
pub struct Advance(pub Batch);

impl Op for Advance {
    fn info(&self) -> &'static OpInfo {
        &ADVANCE
    }

    fn work(&self) -> Work {
        Work::new(&[1], 0)
    }

    fn cpu(&self, _: Cpu<'_>) {
        // SAFETY: no other op is running.
        let step = unsafe { self.0.step.all_mut() };
        step[0] += 1;
    }

    fn cuda(&self, launch: &Launch<'_>) -> Result<()> {
        // SAFETY: the kernel's struct is the step's address alone.
        unsafe { launch.queue(&args!(abi::batch::AdvanceArgs { step: self.0.step })) }
    }

    fn reference(&self, device: &Device, _: Precision) -> Result<Vec<Expected>> {
        let next = vec![widen(device, &self.0.step)?[0] + 1.0];
        Ok(vec![Expected::new("step", &self.0.step, next, 0.0).in_place()])
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn the_views_are_every_crop_and_its_mirror_image() {
        let seen = |number, shape| Vec::from_iter(CropFlip::new(number).sources(shape));
        let small = Shape::image(2, 2, 3);
        assert_eq!(seen(0, small), Vec::from_iter((0..12).map(Some)));
        assert_eq!(seen(1, small)[..6], [2, 1, 0, 5, 4, 3].map(Some));
        assert_eq!(seen(2, small)[..3], [Some(1), Some(2), None]);
        assert_eq!(seen(18, small)[3..9], [None, None, None, Some(9), Some(10), Some(11)]);
        // Two pixels tell the views apart, and the middle one reaches all 81 places.
        let all =
            Vec::from_iter((0..CropFlip::COUNT).map(|number| seen(number, Shape::image(1, 9, 9))));
        assert_eq!(all.iter().collect::<HashSet<_>>().len(), 162);
        assert_eq!(all.iter().filter_map(|view| view[40]).collect::<HashSet<_>>().len(), 81);
    }
}
