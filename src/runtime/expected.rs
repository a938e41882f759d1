//! How an op's outputs are held to its f64 reference.

use bytemuck::Pod;

use crate::device::{Buffer, Device};
use crate::error::Result;

/// A number that a kernel writes.
pub trait Element: Pod + Into<f64> {}
impl<T: Pod + Into<f64>> Element for T {}

/// A buffer's contents as f64.
pub fn widen<T: Element>(device: &Device, buffer: &Buffer<T>) -> Result<Vec<f64>> {
    Ok(device.read(buffer)?.into_iter().map(Into::into).collect())
}

/// What one output should hold.
pub struct Expected {
    name: &'static str,
    pub bytes: Buffer<u8>,
    /// Reads those bytes as the output's own type.
    read: fn(&Device, &Buffer<u8>) -> Result<Vec<f64>>,
    /// `None` if no element may be finite.
    values: Option<Vec<f64>>,
    tolerance: f64,
    in_place: bool,
}

impl Expected {
    /// An output that the op writes in full. See [`compare`] for the tolerance; 0 is exact.
    pub fn new<T: Element>(
        name: &'static str,
        buffer: &Buffer<T>,
        values: Vec<f64>,
        tolerance: f64,
    ) -> Self {
        let read = |device: &Device, bytes: &Buffer<u8>| widen(device, &bytes.cast::<T>());
        Self { name, bytes: buffer.cast(), read, values: Some(values), tolerance, in_place: false }
    }

    /// An output of structs whose fields are all `u32`, which must be met exactly.
    pub fn words<T: Pod>(name: &'static str, buffer: &Buffer<T>, values: &[T]) -> Self {
        let words = bytemuck::cast_slice::<_, u32>(values).iter().map(|&word| word.into());
        Self::new(name, &buffer.cast::<u32>(), words.collect(), 0.0)
    }

    /// The losses of models that have diverged. None may stay finite, or it would go unreported.
    pub fn diverged(name: &'static str, losses: &Buffer<f32>) -> Self {
        Self { values: None, ..Self::new(name, losses, Vec::new(), 0.0).in_place() }
    }

    /// The op reads this output too, so it must not be poisoned.
    pub fn in_place(self) -> Self {
        Self { in_place: true, ..self }
    }

    /// Spoils the output before a run, so that an element which the op skips shows.
    pub fn poison(&self, device: &Device) -> Result<()> {
        if self.in_place {
            return Ok(());
        }
        // NaN as a float. As an integer it is not the all-ones word, which may be a right answer.
        let poison = 0xfffe_fdfc_u32.to_ne_bytes().repeat(self.bytes.len().div_ceil(4));
        device.write(&self.bytes, &poison[..self.bytes.len()])
    }

    /// What the output holds now.
    pub fn found(&self, device: &Device) -> Result<Vec<f64>> {
        (self.read)(device, &self.bytes)
    }

    pub fn verdict(&self, device: &Device) -> Result<Verdict> {
        let found = self.found(device)?;
        Ok(match (&self.values, found.iter().position(|value| value.is_finite())) {
            (Some(values), _) => compare(self.name, &found, values, self.tolerance),
            (None, Some(at)) => Err(format!("{}[{at}] is finite, for a model of NaN", self.name)),
            (None, None) => Ok(0.0),
        })
    }
}

/// The largest error, or the first element that is wrong.
pub type Verdict = std::result::Result<f64, String>;

/// The first failure, or else the largest error.
pub fn worst(verdicts: impl IntoIterator<Item = Verdict>) -> Verdict {
    verdicts.into_iter().try_fold(0.0, |worst: f64, verdict| Ok(worst.max(verdict?)))
}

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
    let derivative = |index: usize| {
        moved[index] = point[index] + STEP;
        let above = f(&moved);
        moved[index] = point[index] - STEP;
        let below = f(&moved);
        moved[index] = point[index];
        (above - below) / (2.0 * STEP)
    };
    (0..point.len()).map(derivative).collect()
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
