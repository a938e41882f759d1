//! The losses. The op adds a batch's summed loss to each model's total, and writes the derivative
//! of the mean loss by the logits. `reference.rs` has the formulas.

pub(super) mod cpu;
pub mod reference;

use super::batch::{Batch, BatchArgs};
use super::case::{Case, Expected, Fixture};
use crate::device::simd::Cpu;
use crate::device::{Buffer, Device, Gpu, Grid};
use crate::error::{Result, to_u32};
use crate::runtime::{Op, OpInfo, Shape, TILE, Tensor, kernel_struct};

pub static CROSS_ENTROPY: OpInfo = OpInfo {
    name: "cross-entropy",
    cuda: &["plain"],
    cases: || cases(&[Loss::CrossEntropy(1), Loss::CrossEntropy(2), Loss::CrossEntropy(11)]),
};

pub static METHOD_LOSS: OpInfo =
    OpInfo { name: "method-loss", cuda: &["vector", "plain"], cases: || cases(&Loss::OF_METHODS) };

/// What a model learns. Those of two or three heads are for two classes, and head 0 is the prediction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loss {
    /// Softmax over this many classes.
    CrossEntropy(usize),
    /// The log-loss with a weight for each class: the knob is (weight of 1, weight of 0).
    OneSided,
    /// Alternating minimisation's predictor and gate, given each row's assignment as side data.
    Gated,
    /// A predictor and a rejector. The knob is the cost of deferring, below one half.
    SumRelaxation,
    /// SelectiveNet's prediction, selection and auxiliary heads. The knob is the coverage to reach.
    Selective,
    /// From below for one class among any number. The knob is (the weight of a leak, the class).
    /// Class 0's logit is negated, so that with two classes it is the model from above.
    OneClass,
    /// The same, but a miss costs at most 1, so that hopeless rows stop pulling.
    Bounded,
}

impl Loss {
    /// The losses that the fused sweep has, in the order of `LossKind` in `loss.cuh`.
    pub const OF_METHODS: [Self; 6] = [
        Self::OneSided,
        Self::Gated,
        Self::SumRelaxation,
        Self::Selective,
        Self::OneClass,
        Self::Bounded,
    ];

    pub fn heads(self) -> usize {
        match self {
            Self::CrossEntropy(classes) => classes,
            Self::OneSided | Self::OneClass | Self::Bounded => 1,
            Self::Gated | Self::SumRelaxation => 2,
            Self::Selective => 3,
        }
    }

    /// How many nets share the heads, unless they are linear and so share nothing anyway.
    pub fn nets(self) -> usize {
        if matches!(self, Self::Gated | Self::SumRelaxation) { 2 } else { 1 }
    }

    /// How many there are in a check. The losses for one class take any number.
    pub fn classes(self) -> usize {
        match self {
            Self::CrossEntropy(classes) => classes,
            Self::OneClass | Self::Bounded => 3,
            _ => 2,
        }
    }

    /// A model's loss, if it is one of the three that weigh the two sides of one logit.
    pub(super) fn sides(self, [a, b]: Knob) -> Option<Sides<f32>> {
        match self {
            Self::OneSided => Some(Sides { class: 1.0, sign: 1.0, weights: [a, b], bounded: 0.0 }),
            Self::OneClass | Self::Bounded => Some(Sides {
                class: b,
                sign: if b == 0.0 { -1.0 } else { 1.0 },
                weights: [1.0, a],
                bounded: f32::from(self == Self::Bounded),
            }),
            _ => None,
        }
    }

    /// The kernels' number for a method's loss.
    pub fn code(self) -> Option<u32> {
        (0..).zip(Self::OF_METHODS).find(|&(_, loss)| loss == self).map(|(code, _)| code)
    }
}

impl std::fmt::Display for Loss {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::CrossEntropy(classes) => write!(out, "softmax-{classes}"),
            Self::OneSided => out.write_str("one-sided"),
            Self::Gated => out.write_str("gated"),
            Self::SumRelaxation => out.write_str("sum-relaxation"),
            Self::Selective => out.write_str("selective"),
            Self::OneClass => out.write_str("one-class"),
            Self::Bounded => out.write_str("bounded"),
        }
    }
}

/// The numbers that set one model's loss apart from the rest of its sweep.
pub type Knob = [f32; 2];

/// A loss of one logit, for one model or for a vector of them.
#[derive(Clone, Copy)]
pub(super) struct Sides<T> {
    pub class: T,
    /// Of the logit that the class's rows should have.
    pub sign: T,
    /// Of a miss, and of a leak.
    pub weights: [T; 2],
    /// 1 if a miss costs a sigmoid, and 0 if a softplus.
    pub bounded: T,
}

impl<T> Sides<T> {
    #[inline(always)]
    pub fn map<U>(self, of: impl Fn(T) -> U) -> Sides<U> {
        let Self { class, sign, weights: [miss, leak], bounded } = self;
        Sides {
            class: of(class),
            sign: of(sign),
            weights: [of(miss), of(leak)],
            bounded: of(bounded),
        }
    }
}

/// A sweep's loss, and where it adds up.
#[derive(Clone)]
pub struct Objective {
    pub loss: Loss,
    /// `[model]`
    pub knobs: Buffer<Knob>,
    /// `[model][position]`, for [`Loss::Gated`].
    pub side: Option<Buffer<f32>>,
    /// `[model]`: the sum over rows, since it was last cleared.
    pub totals: Buffer<f32>,
}

impl Objective {
    /// For training lists of `rows` rows. The side data starts at zero.
    pub fn new(device: &Device, loss: Loss, knobs: &[Knob], rows: usize) -> Result<Self> {
        let side = (loss == Loss::Gated).then(|| device.zeros(knobs.len() * rows)).transpose()?;
        Ok(Self { loss, knobs: device.upload(knobs)?, side, totals: device.zeros(knobs.len())? })
    }

    /// With knobs across their whole range, and random side data.
    pub fn sample(f: &mut Fixture<'_>, loss: Loss, models: usize, rows: usize) -> Result<Self> {
        let knobs: &[Knob] = match loss {
            Loss::OneSided => &[[1.0, 2.4], [1.0, 0.0], [24.0, 1.0], [0.0, 1.0], [1.0, 1.0]],
            Loss::SumRelaxation => &[[0.3, 0.0], [0.0, 0.0], [0.495, 0.0], [0.1, 0.0]],
            Loss::Selective => &[[0.8, 0.0], [0.0, 0.0], [1.0, 0.0], [0.3, 0.0]],
            Loss::OneClass => &[[2.4, 1.0], [5.0, 0.0], [0.0, 1.0], [24.0, 2.0]],
            Loss::Bounded => &[[2.4, 0.0], [5.0, 1.0], [0.0, 0.0], [24.0, 2.0]],
            Loss::Gated | Loss::CrossEntropy(_) => &[[0.0; 2]],
        };
        let knobs: Vec<_> = knobs.iter().copied().cycle().take(models).collect();
        let objective = Self::new(f.device, loss, &knobs, rows)?;
        if let Some(side) = &objective.side {
            f.device.write(side, &f.values(side.len(), 0.0, 1.0))?;
        }
        Ok(objective)
    }

    pub fn models(&self) -> usize {
        self.knobs.len()
    }

    /// Whether kernels can index this objective with these draws.
    pub(super) fn suits(&self, samples: &super::batch::Samples) -> bool {
        self.models().is_multiple_of(samples.groups)
            && (samples.class_bound <= self.loss.classes()
                || matches!(self.loss, Loss::OneClass | Loss::Bounded))
            && self.side.as_ref().is_none_or(|side| side.len() == self.models() * samples.total)
    }
}

pub struct LossOp {
    objective: Objective,
    batch: Batch,
    logits: Tensor,
    pub slopes: Tensor,
    /// `[model][answers, side data][row]`, on the CPU.
    scratch: Buffer<f32>,
}

impl LossOp {
    pub fn new(
        device: &Device,
        objective: &Objective,
        batch: &Batch,
        logits: &Tensor,
    ) -> Result<Self> {
        let (models, heads) = (objective.models(), objective.loss.heads());
        assert_eq!(logits.dimensions(), (models, batch.tiles(), Shape::flat(heads)));
        assert!(objective.suits(&batch.samples));
        let (slopes, scratch) =
            (logits.zeros_like(device)?, device.zeros(models * 2 * batch.tiles() * TILE)?);
        Ok(Self {
            objective: objective.clone(),
            batch: batch.clone(),
            logits: logits.clone(),
            slopes,
            scratch,
        })
    }
}

impl Op for LossOp {
    fn info(&self) -> &'static OpInfo {
        if self.objective.loss.code().is_some() { &METHOD_LOSS } else { &CROSS_ENTROPY }
    }

    fn cpu(&self, cpu: Cpu<'_>) {
        cpu.launch(self, self.logits.models, self.batch.rows * self.objective.loss.heads() * 100);
    }

    fn cuda(&self, gpu: &Gpu, variant: &str) -> Result<()> {
        kernel_struct! {
            struct Args {
                batch: BatchArgs,
                logits: u64, knobs: u64, side: u64, dlogits: u64, totals: u64,
                models: u32, heads: u32, kind: u32, unused: u32,
            }
        }
        let Objective { loss, knobs, side, totals } = &self.objective;
        let args = Args {
            batch: self.batch.args()?,
            logits: self.logits.data.address(),
            knobs: knobs.address(),
            side: side.as_ref().map_or(0, Buffer::address),
            dlogits: self.slopes.data.address(),
            totals: totals.address(),
            models: to_u32(knobs.len())?,
            heads: to_u32(loss.heads())?,
            kind: loss.code().unwrap_or(0),
            unused: 0,
        };
        let (entry, blocks) = match (loss, variant) {
            (Loss::CrossEntropy(_), _) => ("cross_entropy", knobs.len()),
            // A warp for each model.
            (_, "vector") => ("method_loss_vector", knobs.len().div_ceil(4)),
            _ => ("method_loss_plain", knobs.len()),
        };
        // SAFETY: `new` held the logits, the side data and the answers to the loss and the batch.
        unsafe { gpu.launch(entry, Grid::blocks(blocks, 128), args) }
    }

    fn reference(&self, device: &Device) -> Result<Vec<Expected>> {
        reference::expected(self, device)
    }
}

fn cases(losses: &[Loss]) -> Vec<Case> {
    let shapes = [
        ("one", 1, 1, 1, 1),
        ("primes", 2, 10, 41, 37),
        ("long", 1, 3, 163, 163),
        ("extreme", 1, 5, 19, 19),
        ("sweep", 1, 42, 64, 64),
    ];
    let case = |loss: Loss, (name, groups, models, size, rows)| {
        Case::new(format!("{loss}-{name}"), move |f| {
            let batch = f.batch(groups, size, rows, to_u32(loss.classes())?)?;
            let objective = Objective::sample(f, loss, models, size + rows)?;
            f.device.write(&objective.totals, &f.values(models, 0.0, 1.0))?;
            let logits = f.tensor(models, batch.tiles(), Shape::flat(loss.heads()))?;
            let values = match name {
                "extreme" => f.picks(logits.data.len(), &[-100.0, 100.0, 0.25]),
                _ => f.values(logits.data.len(), -4.0, 4.0),
            };
            f.device.write(&logits.data, &values)?;
            LossOp::new(f.device, &objective, &batch, &logits)
        })
        .timed(name == "sweep" && loss == Loss::OneSided)
    };
    losses.iter().flat_map(|&loss| shapes.map(|shape| case(loss, shape))).collect()
}
