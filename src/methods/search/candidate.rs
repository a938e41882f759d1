//! One net that the search may try, and the form in which it would ship.

use super::view::View;
use crate::nn::{Architecture, Layer};
use crate::policy::{Footprint, Model, ScoreRule};

/// The ways in which a net may see a row, and the classes that it tells apart.
#[derive(Clone, Copy)]
pub struct Problem<'a> {
    /// Those of one kind lie side by side.
    pub views: &'a [View],
    pub classes: usize,
}

/// A body on one of the problem's views.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Shape {
    pub view: usize,
    pub body: Model,
}

/// What a net starts with. Nets of one kind learn at a like pace and cost.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Kind {
    Mlp,
    Convolutional,
    Linear,
}

impl Shape {
    pub fn kind(&self) -> Kind {
        match self.body.layers.first() {
            None => Kind::Linear,
            Some(Layer::Conv { .. }) => Kind::Convolutional,
            Some(_) => Kind::Mlp,
        }
    }
}

impl Problem<'_> {
    /// The ways in which a net's logits may give its confidence. The first takes the most bytes.
    pub(super) fn rules(self) -> &'static [ScoreRule] {
        if self.classes == 2 { &[ScoreRule::Margin] } else { &[ScoreRule::Softmax, ScoreRule::Gap] }
    }

    /// Two classes need only one logit.
    fn model(self, body: &Model, net: Vec<f32>) -> Model {
        let outputs = if self.classes == 2 { 1 } else { self.classes };
        Model { nets: vec![net], ..body.with(&[Layer::Linear { outputs }]) }
    }

    /// Whether a policy could hold it.
    pub(super) fn is_valid(self, shape: &Shape) -> bool {
        self.model(&shape.body, Vec::new()).fits_together()
    }

    pub(super) fn footprint(self, Shape { view, body }: &Shape) -> Footprint {
        self.views[*view].footprint.with([(&self.model(body, Vec::new()), self.rules()[0])])
    }

    /// It trains with a logit for each class.
    pub(super) fn architecture(self, Shape { view, body }: &Shape) -> Architecture {
        let architecture = body.with(&[Layer::Linear { outputs: self.classes }]).architecture();
        Architecture { sparse: self.views[*view].entries.is_some(), ..architecture }
    }

    /// The trained net as a policy holds it.
    pub(super) fn shipped(self, body: &Model, parameters: &[f32]) -> Model {
        let mut net = parameters.to_vec();
        if self.classes == 2 {
            let inputs = body.architecture().output.features();
            let last = net.split_off(net.len() - 2 * (inputs + 1));
            net.extend((0..inputs).map(|input| last[inputs + input] - last[input]));
            net.push(last[2 * inputs + 1] - last[2 * inputs]);
        }
        Model { weights: Default::default(), ..self.model(body, net) }.stored_as(body.weights)
    }
}

/// What a net learns to give.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Targets {
    Answers,
    /// The answers, with label smoothing.
    Smoothed,
    /// Those of the big model or, on a view that is taught, of the teacher.
    Probabilities,
}

#[derive(Clone, Debug)]
pub(super) struct Candidate {
    pub shape: Shape,
    /// It competes with those of its size, which is the budget halved this many times.
    pub halvings: usize,
    pub rate: f64,
    pub decay: f32,
    /// The weight of the loss's bounded part: see [`crate::ops::loss::Loss::CrossEntropy`].
    pub bounded: f32,
    /// The standard deviation of the noise on the copies of its scaled training rows.
    pub noise: f32,
    pub targets: Targets,
}

impl Candidate {
    /// It competes only with those for which this is the same, so that the kind that learns soonest
    /// cannot crowd the others out.
    pub fn group(&self) -> (usize, Kind) {
        (self.halvings, self.shape.kind())
    }

    /// As in `64 → 16 → 1 in int8, on steps, cross entropy, rate 0.01, decay 1e-4`.
    pub fn describe(&self, problem: Problem<'_>) -> String {
        let Self { shape: Shape { view, body }, rate, decay, bounded, noise, targets, .. } = self;
        let layers = problem.model(body, Vec::new()).describe();
        let weights = if body.weights.is_f32() { "f32" } else { "int8" };
        let loss = match bounded {
            0.0 => "cross entropy".into(),
            weight => format!("bounded loss {weight}"),
        };
        let view = &problem.views[*view];
        let learnt = match targets {
            Targets::Answers => "",
            Targets::Smoothed => " with label smoothing",
            Targets::Probabilities if view.is_taught => " against boosted trees",
            Targets::Probabilities => " against the probabilities",
        };
        let view = view.kind;
        let noise = if *noise > 0.0 { format!(", noise {noise}") } else { String::new() };
        format!(
            "{layers} in {weights}, on {view}, {loss}{learnt}, rate {rate}, decay {decay:.1e}{noise}"
        )
    }
}
