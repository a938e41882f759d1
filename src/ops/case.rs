//! An op's cases: seeded inputs, and how outputs are held to the f64 reference.

use bytemuck::Pod;
use rand::rngs::ChaCha8Rng;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};

use super::batch::{Batch, CropFlip, Inputs, Sample, Samples};
use crate::device::{Buffer, Device};
use crate::error::Result;
use crate::runtime::{Op, Shape, Tensor};

type Build = dyn Fn(&mut Fixture<'_>) -> Result<Box<dyn Op>>;

/// One set of shapes for an op.
pub struct Case {
    pub name: String,
    /// Whether it has an experiment's shapes, and so is worth timing.
    pub timed: bool,
    /// False if it is too large for the reference.
    pub checked: bool,
    build: Box<Build>,
}

impl Case {
    pub fn new<O: Op + 'static>(
        name: impl Into<String>,
        build: impl Fn(&mut Fixture<'_>) -> Result<O> + 'static,
    ) -> Self {
        Self::boxed(name, move |f| Ok(Box::new(build(f)?)))
    }

    pub fn boxed(
        name: impl Into<String>,
        build: impl Fn(&mut Fixture<'_>) -> Result<Box<dyn Op>> + 'static,
    ) -> Self {
        Self { name: name.into(), timed: false, checked: true, build: Box::new(build) }
    }

    pub fn timed(self, timed: bool) -> Self {
        Self { timed, ..self }
    }

    pub fn only_timed(self) -> Self {
        Self { timed: true, checked: false, ..self }
    }

    /// The op, on the same inputs every time.
    pub fn build(&self, device: &Device) -> Result<Box<dyn Op>> {
        (self.build)(&mut Fixture::new(device))
    }
}

/// Makes seeded inputs.
pub struct Fixture<'a> {
    pub device: &'a Device,
    pub random: ChaCha8Rng,
}

impl<'a> Fixture<'a> {
    pub fn new(device: &'a Device) -> Self {
        Self { device, random: ChaCha8Rng::seed_from_u64(0) }
    }

    pub fn values(&mut self, len: usize, low: f32, high: f32) -> Vec<f32> {
        (0..len).map(|_| self.random.random_range(low..high)).collect()
    }

    pub fn uniform(&mut self, len: usize, low: f32, high: f32) -> Result<Buffer<f32>> {
        self.device.upload(&self.values(len, low, high))
    }

    /// Values from a short list, so that many are tied.
    pub fn picks<T: Pod>(&mut self, len: usize, from: &[T]) -> Vec<T> {
        (0..len).map(|_| from[self.random.random_range(0..from.len())]).collect()
    }

    pub fn tensor(&mut self, models: usize, tiles: usize, shape: Shape) -> Result<Tensor> {
        let tensor = Tensor::zeros(self.device, models, tiles, shape)?;
        self.device.write(&tensor.data, &self.values(tensor.data.len(), -1.0, 1.0))?;
        Ok(tensor)
    }

    /// Floats in (-1, 1), or bytes of which four fifths are zero, as in MNIST.
    pub fn inputs(&mut self, rows: usize, width: usize, floats: bool) -> Result<Inputs> {
        if floats {
            return Inputs::upload(self.device, &self.values(rows * width, -1.0, 1.0), width);
        }
        let mut pixel = || if self.random.random_bool(0.2) { self.random.random() } else { 0_u8 };
        let pixels: Vec<u8> = (0..rows * width).map(|_| pixel()).collect();
        Inputs::upload(self.device, &pixels, width)
    }

    /// For each group, `total` draws in a random order, of rows below `total`.
    pub fn samples(&mut self, groups: usize, total: usize, classes: u32) -> Result<Samples> {
        let total = crate::error::to_u32(total)?;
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

    /// The same draws, each with a random view.
    pub fn viewed(&mut self, samples: &Samples) -> Result<Samples> {
        let mut all = samples.read(self.device)?;
        all.iter_mut().for_each(|draw| draw.view = self.random.random_range(0..CropFlip::COUNT));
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
}

/// A number that a kernel writes.
pub trait Element: Pod + Into<f64> {}
impl<T: Pod + Into<f64>> Element for T {}

/// A buffer's contents as f64.
pub fn widen<T: Element>(device: &Device, buffer: &Buffer<T>) -> Result<Vec<f64>> {
    Ok(device.read(buffer)?.into_iter().map(Into::into).collect())
}

trait Output {
    fn read(&self, device: &Device) -> Result<Vec<f64>>;
    fn poison(&self, device: &Device) -> Result<()>;
}

impl<T: Element> Output for Buffer<T> {
    fn read(&self, device: &Device) -> Result<Vec<f64>> {
        widen(device, self)
    }

    fn poison(&self, device: &Device) -> Result<()> {
        let mut values = vec![T::zeroed(); self.len()];
        // NaN as a float. As an integer it is not the all-ones word, which may be a right answer.
        bytemuck::cast_slice_mut::<T, u8>(&mut values)
            .chunks_mut(4)
            .for_each(|word| word.copy_from_slice(&0xfffe_fdfc_u32.to_ne_bytes()[..word.len()]));
        device.write(self, &values)
    }
}

/// What one output should hold.
pub struct Expected {
    name: &'static str,
    buffer: Box<dyn Output>,
    values: Vec<f64>,
    tolerance: f64,
    updated_in_place: bool,
}

impl Expected {
    /// An output that the op writes in full. See [`compare`] for the tolerance; 0 is exact.
    pub fn new<T: Element>(
        name: &'static str,
        buffer: &Buffer<T>,
        values: Vec<f64>,
        tolerance: f64,
    ) -> Self {
        Self { name, buffer: Box::new(buffer.clone()), values, tolerance, updated_in_place: false }
    }

    /// The op reads this output too, so it must not be poisoned.
    pub fn in_place(self) -> Self {
        Self { updated_in_place: true, ..self }
    }

    /// Spoils the output before a run, so that an element which the op skips shows.
    pub fn poison(&self, device: &Device) -> Result<()> {
        if self.updated_in_place { Ok(()) } else { self.buffer.poison(device) }
    }

    /// What the output holds now.
    pub fn found(&self, device: &Device) -> Result<Vec<f64>> {
        self.buffer.read(device)
    }

    pub fn verdict(&self, device: &Device) -> Result<Verdict> {
        Ok(compare(self.name, &self.found(device)?, &self.values, self.tolerance))
    }
}

/// The largest error, or the first element that is wrong.
pub type Verdict = std::result::Result<f64, String>;

/// Compares element by element. An error is measured against the element's own size plus the root
/// mean square of them all, since a sum that cancels is only as exact as its terms. NaN never
/// passes, and an infinity must be met exactly.
pub fn compare(name: &str, found: &[f64], expected: &[f64], tolerance: f64) -> Verdict {
    if found.len() != expected.len() {
        return Err(format!("{name} has {} elements, expected {}", found.len(), expected.len()));
    }
    let squares: f64 = expected.iter().filter(|v| v.is_finite()).map(|v| v * v).sum();
    let typical = (squares / expected.len() as f64).sqrt().max(1e-20);
    let mut worst: f64 = 0.0;
    for (index, (&got, &want)) in found.iter().zip(expected).enumerate() {
        let error = if got == want { 0.0 } else { (got - want).abs() / (want.abs() + typical) };
        if error.is_nan() || error > tolerance {
            return Err(format!("{name}[{index}] is {got:e}, expected {want:e}"));
        }
        worst = worst.max(error);
    }
    Ok(worst)
}

/// The derivatives of `f` at `point`, by central differences.
pub fn differences(point: &[f64], f: impl Fn(&[f64]) -> f64) -> Vec<f64> {
    const STEP: f64 = 1e-6;
    let mut moved = point.to_vec();
    let slope = |index: usize| {
        moved[index] = point[index] + STEP;
        let above = f(&moved);
        moved[index] = point[index] - STEP;
        let below = f(&moved);
        moved[index] = point[index];
        (above - below) / (2.0 * STEP)
    };
    (0..point.len()).map(slope).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_comparison_refuses_nan_infinity_one_wrong_element_and_a_wrong_length() {
        assert_eq!(compare("y", &[1.0, f64::INFINITY], &[1.0, f64::INFINITY], 0.0), Ok(0.0));
        assert!(compare("y", &[1.000_001], &[1.0], 1e-5).is_ok());
        for (found, expected) in [
            (f64::NAN, 1.0),
            (1.0, f64::NAN),
            (f64::NAN, f64::NAN),
            (1e300, f64::INFINITY),
            (1.1, 1.0),
        ] {
            let verdict = compare("y", &[2.0, found], &[2.0, expected], 1e-3);
            assert!(verdict.unwrap_err().starts_with("y[1] is"));
        }
        assert!(compare("y", &[1.0], &[1.0, 1.0], 1.0).is_err());
    }
}
