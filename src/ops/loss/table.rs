//! Every loss, by name. A new one goes here and in `kernels/loss.cuh`, and nowhere else: a row of
//! the table, its formula in f64, and its vector form.

use crate::runtime::prelude::*;

/// The numbers that set one model's loss apart from the rest of its sweep.
pub type Knob = [f32; 2];

/// The most heads of a method's loss.
pub const MOST_HEADS: usize = 3;

/// What the ops need to know of a loss.
#[derive(Clone, Copy)]
pub struct Spec {
    pub name: &'static str,
    pub heads: usize,
    /// How many nets share the heads. Two nets have one head each.
    pub nets: usize,
    /// Whether it takes any number of classes, and not just two.
    pub any_classes: bool,
    /// Whether each model has a number of its own for each training row.
    pub side_data: bool,
    /// Whether a row's loss needs means over the whole batch: see [`Loss::mean_terms`].
    pub batch_means: bool,
    /// Knobs from across their range, for the checks.
    pub knobs: &'static [Knob],
}

const BASE: Spec = Spec {
    name: "",
    heads: 1,
    nets: 1,
    any_classes: false,
    side_data: false,
    batch_means: false,
    knobs: &[[0.0; 2]],
};

macro_rules! losses {
    ($($(#[$doc:meta])* $Name:ident => $spec:expr,)*) => {
        /// What a model learns. Where there are two classes, head 0 is the prediction.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Loss {
            /// Softmax over this many classes. With `p` the answer's probability, the loss is
            /// `-ln p + a (1 - p)`. The knob `a` weighs a bounded cost for being unsure. Given probabilities
            /// `q`, the first term is `-sum q ln p` over all classes.
            CrossEntropy(usize),
            /// A user's own, of this many heads. The objective has its program.
            Traced(usize),
            $($(#[$doc])* $Name,)*
        }

        impl Loss {
            /// The losses that every fused sweep has.
            pub const OF_METHODS: &[Self] = &[$(Self::$Name),*];

            #[inline(always)]
            pub fn spec(self) -> Spec {
                match self {
                    Self::CrossEntropy(heads) => {
                        Spec { name: "softmax", heads, knobs: &[[0.0; 2], [3.0, 0.0]], ..BASE }
                    }
                    Self::Traced(heads) => Spec { name: "traced", heads, any_classes: true, ..BASE },
                    $(Self::$Name => $spec,)*
                }
            }
        }
    };
}

// The rows are in the order of `LossKind` in `kernels/loss.cuh`.
losses! {
    /// The log-loss with a weight for each class: the knob is (weight of 1, weight of 0).
    OneSided => Spec {
        name: "one-sided",
        knobs: &[[1.0, 2.4], [1.0, 0.0], [24.0, 1.0], [0.0, 1.0], [1.0, 1.0]],
        ..BASE
    },
    /// Alternating minimisation's predictor and gate, given each row's assignment as side data.
    Gated => Spec { name: "gated", heads: 2, nets: 2, side_data: true, ..BASE },
    /// A predictor and a rejector. The knob is the cost of deferring, below one half.
    SumRelaxation => Spec {
        name: "sum-relaxation",
        heads: 2,
        nets: 2,
        knobs: &[[0.3, 0.0], [0.0, 0.0], [0.495, 0.0], [0.1, 0.0]],
        ..BASE
    },
    /// SelectiveNet's prediction, selection and auxiliary heads. The knob is the coverage to reach.
    Selective => Spec {
        name: "selective",
        heads: 3,
        batch_means: true,
        knobs: &[[0.8, 0.0], [0.0, 0.0], [1.0, 0.0], [0.3, 0.0]],
        ..BASE
    },
    /// From below for one class among any number. The knob is (the weight of a leak, the class).
    /// Class 0's logit is negated, so that with two classes it is the model from above.
    OneClass => Spec {
        name: "one-class",
        any_classes: true,
        knobs: &[[2.4, 1.0], [5.0, 0.0], [0.0, 1.0], [24.0, 2.0]],
        ..BASE
    },
    /// The same, but a miss costs at most 1, so that hopeless rows stop pulling.
    Bounded => Spec {
        name: "bounded",
        any_classes: true,
        knobs: &[[2.4, 0.0], [5.0, 1.0], [0.0, 0.0], [24.0, 2.0]],
        ..BASE
    },
}

impl Loss {
    #[inline(always)]
    pub fn heads(self) -> usize {
        self.spec().heads
    }

    /// How many nets share the heads, unless they are linear and so share nothing anyway.
    pub fn nets(self) -> usize {
        self.spec().nets
    }

    /// How many classes there are in a check.
    pub fn classes(self) -> usize {
        match self {
            Self::CrossEntropy(classes) | Self::Traced(classes) => classes,
            _ => 2 + usize::from(self.spec().any_classes),
        }
    }

    /// The kernels' number for a method's loss.
    pub fn code(self) -> Option<u32> {
        (0..).zip(Self::OF_METHODS).find(|&(_, &loss)| loss == self).map(|(code, _)| code)
    }
}

impl std::fmt::Display for Loss {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::CrossEntropy(heads) | Self::Traced(heads) => {
                write!(out, "{}-{heads}", self.spec().name)
            }
            _ => out.write_str(self.spec().name),
        }
    }
}

pub fn softplus(z: f64) -> f64 {
    z.max(0.0) + (-z.abs()).exp().ln_1p()
}

pub fn sigmoid(z: f64) -> f64 {
    1.0 / (1.0 + (-z).exp())
}

/// One row as a loss sees it, in f64; or a vector of rows.
#[derive(Clone, Copy)]
pub(super) struct Example<Logits, T> {
    pub z: Logits,
    pub answer: T,
    /// Zero for a loss with no side data.
    pub side: T,
}

pub(super) type ExactRow<'a> = Example<&'a [f64], f64>;
/// Heads that the loss lacks are zero.
pub(super) type Rows<S> = Example<[Floats<S>; MOST_HEADS], Floats<S>>;

impl Loss {
    /// A batch's mean loss, as the papers write it. There is no gradient formula here: the checks
    /// take finite differences, so a slip in a kernel's algebra cannot be repeated.
    pub(super) fn reference(self, [a, b]: [f64; 2], rows: &[ExactRow<'_>]) -> f64 {
        let mean = |of: &dyn Fn(ExactRow<'_>) -> f64| {
            rows.iter().copied().map(of).sum::<f64>() / rows.len() as f64
        };
        let entropy = |z: f64, answer: f64| softplus((1.0 - 2.0 * answer) * z);
        match self {
            Self::CrossEntropy(_) => mean(&|ExactRow { z, answer, .. }| {
                let odds = z.iter().map(|other| (other - z[answer as usize]).exp()).sum::<f64>();
                odds.ln() + a * (1.0 - odds.recip())
            }),
            Self::Traced(_) => unreachable!("its program has the reference"),
            Self::OneSided => mean(&|ExactRow { z, answer: g, .. }| {
                a * g * softplus(-z[0]) + b * (1.0 - g) * softplus(z[0])
            }),
            Self::OneClass | Self::Bounded => mean(&|ExactRow { z, answer, .. }| {
                let t = if b == 0.0 { -z[0] } else { z[0] };
                let miss = if self == Self::Bounded { sigmoid(-t) } else { softplus(-t) };
                if answer == b { miss } else { a * softplus(t) }
            }),
            Self::Gated => mean(&|ExactRow { z, answer, side: q }| {
                (1.0 - q) * (entropy(z[0], answer) + softplus(z[1])) + q * softplus(-z[1])
            }),
            Self::SumRelaxation => mean(&|ExactRow { z, answer, .. }| {
                let predict = 1.0 + (z[1] - (2.0 * answer - 1.0) * z[0]) / 2.0;
                predict.max(a * (1.0 - z[1] / (1.0 - 2.0 * a))).max(0.0)
            }),
            Self::Selective => {
                let coverage = mean(&|row| sigmoid(row.z[1]));
                let risk =
                    mean(&|row| sigmoid(row.z[1]) * entropy(row.z[0], row.answer)) / coverage;
                let auxiliary = mean(&|row| entropy(row.z[2], row.answer));
                0.5 * (risk + 32.0 * (a - coverage).max(0.0).powi(2)) + 0.5 * auxiliary
            }
        }
    }

    /// For a loss with batch means, the two terms whose means [`Self::vector`] is given.
    #[inline(always)]
    pub(super) fn mean_terms<S: Simd>(self, Rows { z, answer, .. }: Rows<S>) -> [Floats<S>; 2] {
        match self {
            Self::Selective => {
                let s = z[1].sigmoid();
                [s, s * (-(answer * 2.0 + -1.0) * z[0]).softplus()]
            }
            _ => [answer.like(0.0); 2],
        }
    }

    /// The losses of a vector of rows, and the derivatives of the batch's summed loss by their
    /// logits.
    #[inline(always)]
    pub(super) fn vector<S: Simd>(
        self,
        knob @ [a, _]: Knob,
        Rows { z, answer, side }: Rows<S>,
        means: [f32; 2],
    ) -> (Floats<S>, [Floats<S>; MOST_HEADS]) {
        let y = answer * 2.0 + -1.0;
        let zero = y.like(0.0);
        match self {
            Self::CrossEntropy(_) | Self::Traced(_) => {
                unreachable!("it has a form of its own, for any number of heads")
            }
            Self::OneSided | Self::OneClass | Self::Bounded => {
                let sides = self.sides(knob).expect("these three have sides");
                let (loss, grad) = Sides::splat(y, sides).loss(answer, z[0], z[0].decay());
                (loss, [grad, zero, zero])
            }
            Self::Gated => {
                let (entropy, entropy_grad) = log_loss(y, z[0]);
                let kept = y.like(1.0) - side;
                let loss = kept * (entropy + z[1].softplus()) + side * (-z[1]).softplus();
                (loss, [kept * entropy_grad, z[1].sigmoid() - side, zero])
            }
            Self::SumRelaxation => {
                let steepness = a / (1.0 - 2.0 * a);
                let predict = ((z[1] - y * z[0]) * 0.5 + 1.0).at_least(0.0);
                let reject = z[1] * -steepness + a;
                let rejects = reject.above(predict);
                let half = predict.above(zero).select(y.like(0.5), zero);
                let dh = rejects.select(zero, -y * half);
                let dr = rejects.select(y.like(-steepness), half);
                (rejects.select(reject, predict), [dh, dr, zero])
            }
            Self::Selective => {
                let coverage = means[0].max(1e-30);
                let risk = means[1] / coverage;
                let shortfall = (a - coverage).max(0.0);
                let (entropy, entropy_grad) = log_loss(y, z[0]);
                let s = z[1].sigmoid();
                let share = s / coverage;
                let auxiliary = -y * z[2];
                let selection =
                    (-z[1]).sigmoid() * (share * (entropy - risk) - s * (64.0 * shortfall));
                let loss = share * entropy + 32.0 * shortfall * shortfall + auxiliary.softplus();
                let grads =
                    [share * entropy_grad * 0.5, selection * 0.5, y * auxiliary.sigmoid() * -0.5];
                (loss * 0.5, grads)
            }
        }
    }

    /// A model's loss, if it only weighs the two sides of one logit. The linear sweep then takes
    /// many such models at once, one in each lane.
    #[inline(always)]
    pub(in crate::ops) fn sides(self, [a, b]: Knob) -> Option<Sides<f32>> {
        let sign = if b == 0.0 { -1.0 } else { 1.0 };
        match self {
            Self::OneSided => Some(Sides { class: 1.0, sign: 1.0, weights: [a, b], bounded: 0.0 }),
            Self::OneClass => Some(Sides { class: b, sign, weights: [1.0, a], bounded: 0.0 }),
            Self::Bounded => Some(Sides { class: b, sign, weights: [1.0, a], bounded: 1.0 }),
            _ => None,
        }
    }
}

/// The log-loss of a logit `z` for an answer `y` of -1 or 1, and its derivative.
#[inline(always)]
fn log_loss<S: Simd>(y: Floats<S>, z: Floats<S>) -> (Floats<S>, Floats<S>) {
    ((-y * z).softplus(), -y * (-y * z).sigmoid())
}

/// A loss of one logit, for one model or for a vector of them.
#[derive(Clone, Copy)]
pub(in crate::ops) struct Sides<T> {
    pub class: T,
    /// The sign of the logit that the class's rows should have.
    pub sign: T,
    /// The weights of a miss and of a leak.
    pub weights: [T; 2],
    /// 1 if a miss costs a sigmoid, and 0 if a softplus.
    pub bounded: T,
}

impl<S: Simd> Sides<Floats<S>> {
    #[inline(always)]
    fn splat(y: Floats<S>, Sides { class, sign, weights, bounded }: Sides<f32>) -> Self {
        let weights = [y.like(weights[0]), y.like(weights[1])];
        Self { class: y.like(class), sign: y.like(sign), weights, bounded: y.like(bounded) }
    }

    /// The loss of a logit whose [`Floats::decay`] is `e`, and its derivative.
    #[inline(always)]
    pub(in crate::ops) fn loss(
        self,
        answer: Floats<S>,
        z: Floats<S>,
        e: Floats<S>,
    ) -> (Floats<S>, Floats<S>) {
        let off = answer - self.class;
        let zero = z.like(0.0);
        let other = (off * off).above(zero);
        let y = other.select(-self.sign, self.sign);
        let weight = other.select(self.weights[1], self.weights[0]);
        let bounded = other.select(zero, self.bounded).above(zero);
        let s = (-y * z).sigmoid_from(e);
        let loss = bounded.select(s, (-y * z).softplus_from(e));
        (weight * loss, weight * (-y * bounded.select(s * (z.like(1.0) - s), s)))
    }
}
