//! The optimisers. With `g = gradient + decay * w`, which is an L2 term and not AdamW:
//!
//! ```text
//! SGD       w -= step * g
//! momentum  u = 0.9 u + g;  w -= step * u
//! Adam      m += 0.1 (g - m);  v += 0.001 (g^2 - v);  w -= step * m / (spread * sqrt(v) + 1e-8)
//! ```

use std::ops::Range;

use super::case::{Case, Expected, widen};
use crate::device::simd::{Cpu, Floats, Kernel, Simd};
use crate::device::{Buffer, Device, Gpu, Grid};
use crate::error::Result;
use crate::runtime::{Op, OpInfo, TILE, kernel_struct};

pub static SGD: OpInfo =
    OpInfo { name: "sgd", cuda: &["plain"], cases: || cases(OptimizerKind::Sgd) };
pub static MOMENTUM: OpInfo =
    OpInfo { name: "momentum", cuda: &["plain"], cases: || cases(OptimizerKind::Momentum) };
pub static ADAM: OpInfo =
    OpInfo { name: "adam", cuda: &["plain"], cases: || cases(OptimizerKind::Adam) };

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OptimizerKind {
    Sgd,
    /// Only the autograd has it.
    Momentum,
    Adam,
}

kernel_struct! {
    /// One step's rate, with Adam's bias corrections folded in.
    pub struct Rate { pub step: f32, pub spread: f32 }
}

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
    /// Adam's first and second moments. SGD has none.
    pub(super) moments: Option<[Buffer<f32>; 2]>,
    /// Momentum's `u`.
    pub(super) velocity: Option<Buffer<f32>>,
    pub(super) decay: f32,
}

kernel_struct! {
    pub(super) struct OptimizerArgs { first: u64, second: u64, decay: f32, last_step: u32 }
}

impl Optimizer {
    /// The parameters fill a whole number of `TILE`s.
    pub fn new(
        device: &Device,
        parameters: &Buffer<f32>,
        rule: OptimizerKind,
        decay: f32,
    ) -> Result<Self> {
        assert!(parameters.len().is_multiple_of(TILE));
        let moments = match rule {
            OptimizerKind::Sgd | OptimizerKind::Momentum => None,
            OptimizerKind::Adam => {
                Some([device.zeros(parameters.len())?, device.zeros(parameters.len())?])
            }
        };
        let velocity = (rule == OptimizerKind::Momentum).then(|| device.zeros(parameters.len()));
        Ok(Self { parameters: parameters.clone(), moments, velocity: velocity.transpose()?, decay })
    }

    /// The parameters, and then any moments or velocity.
    pub fn state(&self) -> impl Iterator<Item = &Buffer<f32>> {
        std::iter::once(&self.parameters).chain(self.moments.iter().flatten()).chain(&self.velocity)
    }

    pub(super) fn args(&self) -> OptimizerArgs {
        let [first, second] =
            self.moments.as_ref().map_or([0; 2], |m| m.each_ref().map(Buffer::address));
        let first = self.velocity.as_ref().map_or(first, Buffer::address);
        OptimizerArgs { first, second, decay: self.decay, last_step: 0 }
    }
}

#[inline(always)]
pub(super) fn sgd<S: Simd>(w: Floats<S>, gradient: Floats<S>, decay: f32, rate: Rate) -> Floats<S> {
    w.mul_add(w.like(decay), gradient).mul_add(w.like(-rate.step), w)
}

/// Adam on one vector. Returns the new `[w, m, v]`.
#[inline(always)]
pub(super) fn adam<S: Simd>(
    [w, m, v]: [Floats<S>; 3],
    gradient: Floats<S>,
    decay: f32,
    rate: Rate,
) -> [Floats<S>; 3] {
    // The L2 term drives a dead unit's state toward subnormal numbers, which cost some processors
    // a hundred cycles each. So what is too small to matter becomes zero.
    #[inline(always)]
    fn flush<S: Simd>(value: Floats<S>, under: f32) -> Floats<S> {
        value.like(under).above(value.abs()).select(value.like(0.0), value)
    }
    let g = flush(w.mul_add(w.like(decay), gradient), 1e-17);
    let m = flush((g - m).mul_add(w.like(0.1), m), 1e-25);
    let v = flush((g * g - v).mul_add(w.like(0.001), v), 1e-34);
    [flush(w - m * rate.step / v.sqrt().mul_add(w.like(rate.spread), w.like(1e-8)), 1e-12), m, v]
}

/// An [`Optimizer`] in f64.
pub(super) struct Reference {
    pub parameters: Vec<f64>,
    moments: Option<[Vec<f64>; 2]>,
    velocity: Option<Vec<f64>>,
    decay: f64,
}

impl Reference {
    pub fn read(device: &Device, of: &Optimizer) -> Result<Self> {
        let moments = match &of.moments {
            Some([first, second]) => Some([widen(device, first)?, widen(device, second)?]),
            None => None,
        };
        let velocity = of.velocity.as_ref().map(|velocity| widen(device, velocity)).transpose()?;
        Ok(Self {
            parameters: widen(device, &of.parameters)?,
            moments,
            velocity,
            decay: of.decay.into(),
        })
    }

    pub fn apply(&mut self, index: usize, gradient: f64, rate: Rate) {
        let g = gradient + self.decay * self.parameters[index];
        let g = self.velocity.as_mut().map_or(g, |u| {
            u[index] = 0.9 * u[index] + g;
            u[index]
        });
        let direction = self.moments.as_mut().map_or(g, |[m, v]| {
            m[index] = 0.9 * m[index] + 0.1 * g;
            v[index] = 0.999 * v[index] + 0.001 * g * g;
            m[index] / (f64::from(rate.spread) * v[index].sqrt() + 1e-8)
        });
        self.parameters[index] -= f64::from(rate.step) * direction;
    }

    pub fn expected(self, of: &Optimizer, tolerance: f64) -> impl Iterator<Item = Expected> {
        let values = std::iter::once(self.parameters).chain(self.moments.into_iter().flatten());
        let values = values.chain(self.velocity);
        (["parameters", "first moments", "second moments"].into_iter().zip(of.state()).zip(values))
            .map(move |((name, buffer), values)| {
                Expected::new(name, buffer, values, tolerance).in_place()
            })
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
    /// Whoever runs it keeps `step` below the number of rates.
    pub fn new(
        optimizer: &Optimizer,
        gradients: &Buffer<f32>,
        rates: &Buffer<Rate>,
        step: &Buffer<u32>,
    ) -> Self {
        assert_eq!(optimizer.parameters.len(), gradients.len());
        let (gradients, rates, step) = (gradients.clone(), rates.clone(), step.clone());
        Self { optimizer: optimizer.clone(), gradients, rates, step }
    }
}

impl Kernel for OptimizerStep {
    /// A task is `TILE` parameters.
    #[inline(always)]
    unsafe fn run<S: Simd>(&self, simd: S, tasks: Range<usize>) {
        let (start, len, decay) = (tasks.start * TILE, tasks.len() * TILE, self.optimizer.decay);
        // SAFETY: these parameters and moments belong to these tasks, and no task writes the rest.
        let (w, gradients, mut moments, rate) = unsafe {
            (
                self.optimizer.parameters.part_mut(start, len),
                self.gradients.part(start, len),
                self.optimizer
                    .moments
                    .as_ref()
                    .map(|m| m.each_ref().map(|m| m.part_mut(start, len))),
                self.rates.all()[self.step.all()[0] as usize],
            )
        };
        if let Some(velocity) = &self.optimizer.velocity {
            // SAFETY: like the moments.
            let velocity = unsafe { velocity.part_mut(start, len) };
            for at in (0..len).step_by(S::F32_LANES) {
                let old = Floats::load(simd, w, at);
                let g = old.mul_add(old.like(decay), Floats::load(simd, gradients, at));
                let u = Floats::load(simd, velocity, at).mul_add(old.like(0.9), g);
                u.store(velocity, at);
                u.mul_add(old.like(-rate.step), old).store(w, at);
            }
            return;
        }
        for at in (0..len).step_by(S::F32_LANES) {
            let (old, gradient) = (Floats::load(simd, w, at), Floats::load(simd, gradients, at));
            if let Some([m, v]) = &mut moments {
                let state = [old, Floats::load(simd, m, at), Floats::load(simd, v, at)];
                let state = adam(state, gradient, decay, rate);
                state[0].store(w, at);
                state[1].store(m, at);
                state[2].store(v, at);
            } else {
                sgd(old, gradient, decay, rate).store(w, at);
            }
        }
    }
}

impl Op for OptimizerStep {
    fn info(&self) -> &'static OpInfo {
        match self.optimizer {
            Optimizer { moments: Some(_), .. } => &ADAM,
            Optimizer { velocity: Some(_), .. } => &MOMENTUM,
            _ => &SGD,
        }
    }

    fn cpu(&self, cpu: Cpu<'_>) {
        cpu.launch(self, self.gradients.len() / TILE, TILE * 16);
    }

    fn cuda(&self, gpu: &Gpu, _: &str) -> Result<()> {
        kernel_struct! {
            struct Args {
                optimizer: OptimizerArgs,
                parameters: u64, gradients: u64, rates: u64, step: u64, count: u64,
            }
        }
        let args = Args {
            optimizer: OptimizerArgs {
                last_step: crate::error::to_u32(self.rates.len() - 1)?,
                ..self.optimizer.args()
            },
            parameters: self.optimizer.parameters.address(),
            gradients: self.gradients.address(),
            rates: self.rates.address(),
            step: self.step.address(),
            count: self.gradients.len() as u64,
        };
        let entry = if self.optimizer.velocity.is_some() { "momentum" } else { "update" };
        // SAFETY: the constructors gave the parameters, moments and gradients one length.
        unsafe { gpu.launch(entry, Grid::covering(self.gradients.len()), args) }
    }

    fn reference(&self, device: &Device) -> Result<Vec<Expected>> {
        let rate = device.read(&self.rates)?[device.read(&self.step)?[0] as usize];
        let mut state = Reference::read(device, &self.optimizer)?;
        for (index, gradient) in widen(device, &self.gradients)?.into_iter().enumerate() {
            state.apply(index, gradient, rate);
        }
        Ok(state.expected(&self.optimizer, 1e-6).collect())
    }
}

fn cases(rule: OptimizerKind) -> Vec<Case> {
    let case = |len: usize| {
        Case::new(len.to_string(), move |f| {
            let optimizer = Optimizer::new(f.device, &f.uniform(len, -1.0, 1.0)?, rule, 0.03)?;
            if let Some([first, second]) = &optimizer.moments {
                f.device.write(first, &f.values(len, -1.0, 1.0))?;
                f.device.write(second, &f.values(len, 0.0, 0.1))?;
            }
            if let Some(velocity) = &optimizer.velocity {
                f.device.write(velocity, &f.values(len, -1.0, 1.0))?;
            }
            let rates = f.device.upload(&[rule.rate(0.5, 0), rule.rate(0.1, 1)])?;
            Ok(OptimizerStep::new(
                &optimizer,
                &f.uniform(len, -1.0, 1.0)?,
                &rates,
                &f.device.upload(&[1])?,
            ))
        })
        .timed(len > 40_000)
    };
    [TILE, 37 * TILE, 43_792].map(case).into()
}

#[cfg(test)]
mod tests {
    use approx::assert_relative_eq;

    use super::*;

    /// With the bias corrections, a constant gradient moves a weight by the rate at every step.
    #[test]
    fn adam_is_unbiased_from_its_first_step() {
        let moments = Some([vec![0.0], vec![0.0]]);
        let mut state = Reference { parameters: vec![0.0], moments, velocity: None, decay: 0.0 };
        for done in 0..50 {
            state.apply(0, 3.0, OptimizerKind::Adam.rate(0.01, done));
            assert_relative_eq!(
                state.parameters[0],
                -0.01 * (done + 1) as f64,
                max_relative = 1e-6
            );
        }
    }
}
