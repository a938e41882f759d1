//! The optimisers. With `g = gradient + decay * w`, which is an L2 term and not AdamW:
//!
//! ```text
//! SGD       w -= step * g
//! momentum  u = 0.9 u + g;  w -= step * u
//! Adam      m += 0.1 (g - m);  v += 0.001 (g^2 - v);  w -= step * m / (spread * sqrt(v) + 1e-8)
//! ```

use crate::ops::abi;
use crate::runtime::prelude::*;

pub static SGD: OpInfo = OpInfo::new("sgd", UPDATE, |shapes| cases(shapes, OptimizerKind::Sgd));
pub static ADAM: OpInfo = OpInfo::new("adam", UPDATE, |shapes| cases(shapes, OptimizerKind::Adam));
pub static MOMENTUM: OpInfo =
    OpInfo::new("momentum", &[&CudaVariant::new("plain", "momentum", GRID)], |shapes| {
        cases(shapes, OptimizerKind::Momentum)
    });
const UPDATE: Variants = &[&CudaVariant::new("plain", "update", GRID)];
const GRID: PlanOf<OptimizerStep> = |op, _| Some(Grid::covering(op.gradients.len()));

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OptimizerKind {
    Sgd,
    /// Only the autograd has it.
    Momentum,
    Adam,
}

pub use abi::optimizer::Rate;

impl OptimizerKind {
    /// The rate of the step that has `done` steps before it.
    pub fn rate(self, rate: f64, done: u64) -> Rate {
        let unbias = |beta: f64| 1.0 - beta.powf(done as f64 + 1.0);
        let (step, spread) = match self {
            Self::Sgd | Self::Momentum => (rate, 1.0),
            Self::Adam => (rate / unbias(0.9), unbias(0.999).sqrt().recip()),
        };
        Rate { step: step as f32, spread: spread as f32 }
    }
}

/// All parameters of a sweep's models in one buffer, with the optimiser's state for them.
#[derive(Clone)]
pub struct Optimizer {
    pub parameters: Buffer<f32>,
    pub(super) kind: OptimizerKind,
    /// Adam's `m` and `v`, or momentum's `u`. SGD has none.
    pub(super) moments: Vec<Buffer<f32>>,
    pub(super) decay: f32,
}

impl Optimizer {
    /// The parameters fill a whole number of `TILE`s.
    pub fn new(
        device: &Device,
        parameters: &Buffer<f32>,
        kind: OptimizerKind,
        decay: f32,
    ) -> Result<Self> {
        assert!(parameters.len().is_multiple_of(TILE));
        let count = match kind {
            OptimizerKind::Sgd => 0,
            OptimizerKind::Momentum => 1,
            OptimizerKind::Adam => 2,
        };
        let moments = (0..count).map(|_| device.zeros(parameters.len())).collect::<Result<_>>()?;
        Ok(Self { parameters: parameters.clone(), kind, moments, decay })
    }

    /// The parameters, and then any moments.
    pub fn state(&self) -> impl Iterator<Item = &Buffer<f32>> {
        std::iter::once(&self.parameters).chain(&self.moments)
    }

    /// Steps the parameters from `start` on the CPU, one for each of a whole number of `TILE`s of
    /// gradients.
    ///
    /// # Safety
    /// No other thread touches those parameters and their moments.
    #[inline(always)]
    pub(super) unsafe fn step<S: Simd>(
        &self,
        simd: S,
        start: usize,
        gradients: &[f32],
        rate: Rate,
    ) {
        // SAFETY: passed on to the caller.
        let parts = self.state().map(|buffer| unsafe { buffer.part_mut(start, gradients.len()) });
        step_all(simd, parts, gradients, self.decay, rate);
    }

    /// Only a kernel that reads the step from memory looks at `last_step`.
    pub(super) fn args(&self, last_step: usize) -> Args<abi::optimizer::Optimizer> {
        args!(abi::optimizer::Optimizer {
            first: self.moments.first(),
            second: self.moments.get(1),
            decay: self.decay,
            last_step
        })
    }
}

#[inline(always)]
pub(super) fn sgd<S: Simd>(w: Floats<S>, gradient: Floats<S>, decay: f32, rate: Rate) -> Floats<S> {
    w.mul_add(w.like(decay), gradient).mul_add(w.like(-rate.step), w)
}

/// Steps the parameters that start `state`. The moments that follow them tell the optimiser.
#[inline(always)]
pub(super) fn step_all<'a, S: Simd>(
    simd: S,
    state: impl Iterator<Item = &'a mut [f32]>,
    gradients: &[f32],
    decay: f32,
    rate: Rate,
) {
    /// Adam's two halves are so many vectors apart. As one chain, too few would be under way to keep the divider busy.
    const LAG: usize = 8;
    let mut state = state.map(|line| S::as_mut_simd_f32s(line).0);
    let w = state.next().unwrap_or_default();
    let len = w.len();
    let gradients = &S::as_simd_f32s(gradients).0[..len];
    match (state.next(), state.next()) {
        (Some(m), Some(v)) => {
            let (m, v) = (&mut m[..len], &mut v[..len]);
            for at in 0..len + LAG {
                if at < len {
                    adam_moments(
                        [&mut w[at], &mut m[at], &mut v[at]],
                        Floats::new(simd, gradients[at]),
                        decay,
                    );
                }
                let behind = at.wrapping_sub(LAG);
                if behind < len {
                    adam_descent(
                        [&mut w[behind], &mut m[behind], &mut v[behind]],
                        Floats::zero(simd),
                        rate,
                    );
                }
            }
        }
        (Some(u), None) => {
            for ((w, &gradient), u) in w.iter_mut().zip(gradients).zip(u) {
                let old = Floats::new(simd, *w);
                let g = old.mul_add(old.like(decay), old.with(gradient));
                *u = old.with(*u).mul_add(old.like(0.9), g).1;
                *w = old.with(*u).mul_add(old.like(-rate.step), old).1;
            }
        }
        _ => {
            for (w, &gradient) in w.iter_mut().zip(gradients) {
                *w = sgd(Floats::new(simd, *w), Floats::new(simd, gradient), decay, rate).1;
            }
        }
    }
}

/// The L2 term drives a dead unit's state toward subnormal numbers, which cost some processors
/// a hundred cycles each. So what is too small to matter becomes zero.
#[inline(always)]
fn flush<S: Simd>(value: Floats<S>, under: f32) -> Floats<S> {
    value.like(under).above(value.abs()).zero(value)
}

#[inline(always)]
fn adam_moments<S: Simd>(state: [&mut S::f32s; 3], gradient: Floats<S>, decay: f32) {
    let [w, m, v] = [gradient.with(*state[0]), gradient.with(*state[1]), gradient.with(*state[2])];
    let g = flush(w.mul_add(w.like(decay), gradient), 1e-17);
    *state[1] = (g - m).mul_add(w.like(0.1), m).1;
    *state[2] = (g * g - v).mul_add(w.like(0.001), v).1;
}

/// `any` gives only the instruction set.
#[inline(always)]
fn adam_descent<S: Simd>(state: [&mut S::f32s; 3], any: Floats<S>, rate: Rate) {
    let [w, m, v] = [any.with(*state[0]), any.with(*state[1]), any.with(*state[2])];
    let w = w - m * rate.step / v.sqrt().mul_add(w.like(rate.spread), w.like(1e-8));
    *state[0] = flush(w, 1e-12).1;
    *state[1] = flush(m, 1e-25).1;
    *state[2] = v.like(1e-34).above(v).zero(v).1;
}

/// Adam on one vector, whose `[w, m, v]` it replaces.
#[inline(always)]
pub(super) fn adam<S: Simd>(
    [w, m, v]: [&mut S::f32s; 3],
    gradient: Floats<S>,
    decay: f32,
    rate: Rate,
) {
    adam_moments([w, m, v], gradient, decay);
    adam_descent([w, m, v], gradient, rate);
}

/// An [`Optimizer`] in f64.
pub(super) struct Reference {
    pub parameters: Vec<f64>,
    moments: Vec<Vec<f64>>,
    decay: f64,
}

impl Reference {
    pub fn read(device: &Device, of: &Optimizer) -> Result<Self> {
        let moments =
            of.moments.iter().map(|moment| widen(device, moment)).collect::<Result<_>>()?;
        Ok(Self { parameters: widen(device, &of.parameters)?, moments, decay: of.decay.into() })
    }

    pub fn apply(&mut self, index: usize, gradient: f64, rate: Rate) {
        let g = gradient + self.decay * self.parameters[index];
        let direction = match &mut self.moments[..] {
            [u] => {
                u[index] = 0.9 * u[index] + g;
                u[index]
            }
            [m, v] => {
                m[index] = 0.9 * m[index] + 0.1 * g;
                v[index] = 0.999 * v[index] + 0.001 * g * g;
                m[index] / (f64::from(rate.spread) * v[index].sqrt() + 1e-8)
            }
            _ => g,
        };
        self.parameters[index] -= f64::from(rate.step) * direction;
    }

    pub fn expected(&self, of: &Optimizer, tolerance: f64) -> Vec<Expected> {
        self.expected_within(of, 0..self.parameters.len(), tolerance)
    }

    /// The same for a part of the parameters, whose errors are measured against its own size.
    pub fn expected_within(
        &self,
        of: &Optimizer,
        part: Range<usize>,
        tolerance: f64,
    ) -> Vec<Expected> {
        let values = std::iter::once(&self.parameters).chain(&self.moments);
        let all =
            itertools::izip!(["parameters", "first moments", "second moments"], of.state(), values);
        let expected = all.map(|(name, buffer, values)| {
            let buffer = buffer.view(part.start, part.len());
            Expected::new(name, &buffer, values[part.clone()].into(), tolerance).in_place()
        });
        expected.collect()
    }
}

/// One step for every parameter, at the rate `rates[*step]`.
pub struct OptimizerStep {
    optimizer: Optimizer,
    gradients: Buffer<f32>,
    rates: Buffer<Rate>,
    step: Buffer<u32>,
}

impl OptimizerStep {
    /// A step past the last rate takes that one.
    pub fn new(
        optimizer: &Optimizer,
        gradients: &Buffer<f32>,
        rates: &Buffer<Rate>,
        step: &Buffer<u32>,
    ) -> Self {
        assert_eq!(optimizer.parameters.len(), gradients.len());
        assert!(rates.len() > 0 && step.len() == 1);
        assert_disjoint(&Vec::from_iter(optimizer.state()), &[gradients]);
        Self {
            optimizer: optimizer.clone(),
            gradients: gradients.clone(),
            rates: rates.clone(),
            step: step.clone(),
        }
    }

    fn rate_of(rates: &[Rate], step: &[u32]) -> Rate {
        rates[(step[0] as usize).min(rates.len() - 1)]
    }
}

impl Kernel for OptimizerStep {
    /// A task is `TILE` parameters.
    #[inline(always)]
    unsafe fn run<S: Simd>(&self, simd: S, tasks: Range<usize>) {
        let start = tasks.start * TILE;
        // SAFETY: these parameters and moments belong to these tasks, and no task writes the rest.
        unsafe {
            let rate = Self::rate_of(self.rates.all(), self.step.all());
            self.optimizer.step(simd, start, self.gradients.part(start, tasks.len() * TILE), rate);
        }
    }
}

impl Op for OptimizerStep {
    fn info(&self) -> &'static OpInfo {
        match self.optimizer.kind {
            OptimizerKind::Sgd => &SGD,
            OptimizerKind::Momentum => &MOMENTUM,
            OptimizerKind::Adam => &ADAM,
        }
    }

    fn work(&self) -> Work {
        Work::new(&[self.gradients.len()], 0)
    }

    fn cpu(&self, cpu: Cpu<'_>) {
        cpu.launch(self, self.gradients.len() / TILE, TILE * 16);
    }

    fn cuda(&self, launch: &Launch<'_>) -> Result<()> {
        let args = args!(abi::optimizer::OptimizerArgs {
            optimizer: self.optimizer.args(self.rates.len() - 1),
            parameters: self.optimizer.parameters,
            gradients: self.gradients,
            rates: self.rates,
            step: self.step,
            count: self.gradients.len(),
        });
        // SAFETY: the constructors gave the parameters, moments and gradients one length.
        unsafe { launch.queue(&args) }
    }

    fn reference(&self, device: &Device, _: Precision) -> Result<Vec<Expected>> {
        let rate = Self::rate_of(&device.read(&self.rates)?, &device.read(&self.step)?);
        let mut state = Reference::read(device, &self.optimizer)?;
        for (index, gradient) in widen(device, &self.gradients)?.into_iter().enumerate() {
            state.apply(index, gradient, rate);
        }
        Ok(state.expected(&self.optimizer, 1e-6))
    }
}

fn cases(shapes: &Shapes, kind: OptimizerKind) -> Vec<Case> {
    let case = |name: &str, len: usize, step: u32, decay: f32, rates: [f64; 2]| {
        Case::new(name, move |f| {
            let optimizer = Optimizer::new(f.device, &f.uniform(len, -1.0, 1.0)?, kind, decay)?;
            for (moment, (low, high)) in optimizer.moments.iter().zip([(-1.0, 1.0), (0.0, 0.1)]) {
                f.fill(moment, low, high)?;
            }
            let rates = f.device.upload(&[kind.rate(rates[0], 0), kind.rate(rates[1], 1)])?;
            let step = f.device.upload(&[step])?;
            Ok(OptimizerStep::new(&optimizer, &f.uniform(len, -1.0, 1.0)?, &rates, &step))
        })
    };
    let checked = |name, len, step| case(name, len, step, 0.03, [0.5, 0.1]);
    // The parameters, and for each of them the FLOPs and the floats that are read or written.
    let (name, count, flops, floats) = match kind {
        OptimizerKind::Sgd => ("sweep", shapes.models * (Shapes::MNIST + 1), 4, 3),
        OptimizerKind::Momentum => ("resnet", 464_154, 6, 5),
        OptimizerKind::Adam => ("lenet", 43_746, 14, 7),
    };
    let count = count.next_multiple_of(TILE);
    let cost = Cost::with_twin(&[count], flops * count, floats * count);
    vec![
        checked("16", 16, 1),
        checked("592", 592, 1),
        checked("43792", 43_792, 1).tuned(true),
        checked("past-the-end", 16, 1000),
        case(name, count, 0, 1e-5, [1e-3; 2]).benchmark(cost),
    ]
}

#[cfg(test)]
mod tests {
    use approx::assert_relative_eq;

    use super::*;

    /// With the bias corrections, a constant gradient moves a weight by the rate at every step.
    #[test]
    fn adam_is_unbiased_from_its_first_step() {
        let mut state =
            Reference { parameters: vec![0.0], moments: vec![vec![0.0]; 2], decay: 0.0 };
        for done in 0..50 {
            state.apply(0, 3.0, OptimizerKind::Adam.rate(0.01, done));
            let expected = -0.01 * (done + 1) as f64;
            assert_relative_eq!(state.parameters[0], expected, max_relative = 1e-6);
        }
    }
}
