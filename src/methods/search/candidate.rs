//! One net that the search may try, and the form in which it would ship.

use super::view::View;
use crate::nn::{Architecture, Layer};
use crate::policy::{Footprint, Model, ScoreRule};

/// The ways in which a net may see a row, and the classes that it tells apart.
#[derive(Clone, Copy)]
pub struct Problem<'a> {
    pub views: &'a [View],
    pub classes: usize,
}

impl Problem<'_> {
    /// The place of the view that a body has.
    pub(super) fn view_of(self, body: &Model) -> usize {
        self.views
            .iter()
            .take_while(|view| (view.input.input, view.input.pool) != (body.input, body.pool))
            .count()
    }

    pub(super) fn rule(self) -> ScoreRule {
        if self.classes == 2 { ScoreRule::Margin } else { ScoreRule::Softmax }
    }

    /// Two classes need only one logit.
    fn model(self, body: &Model, net: Vec<f32>) -> Model {
        let outputs = if self.classes == 2 { 1 } else { self.classes };
        Model { nets: vec![net], ..body.with(&[Layer::Linear { outputs }]) }
    }

    pub(super) fn footprint(self, body: &Model) -> Footprint {
        let scaling = &self.views[self.view_of(body)].scaling;
        Footprint::of(scaling, [(&self.model(body, Vec::new()), self.rule())])
    }

    /// It trains with a logit for each class.
    pub(super) fn architecture(self, body: &Model) -> Architecture {
        body.with(&[Layer::Linear { outputs: self.classes }]).architecture()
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

pub(super) fn is_convolutional(body: &Model) -> bool {
    matches!(body.layers.first(), Some(Layer::Conv { .. }))
}

#[derive(Clone, Debug)]
pub(super) struct Candidate {
    pub body: Model,
    /// It competes with those of its size, which is the budget halved this many times.
    pub halvings: usize,
    pub rate: f64,
    pub decay: f32,
    /// The weight of the loss's bounded part: see [`crate::ops::loss::Loss::CrossEntropy`].
    pub bounded: f32,
    /// The standard deviation of the noise on the copies of its scaled training rows.
    pub noise: f32,
}

impl Candidate {
    /// Until the last round, it competes only with those for which this is the same. Convolutions
    /// cost far more, and must be halved even while they all lead.
    pub fn group(&self) -> (usize, bool) {
        (self.halvings, is_convolutional(&self.body))
    }

    /// As in `64 → 16 → 1 in int8, cross entropy, rate 0.01, decay 1e-4`.
    pub fn describe(&self, problem: Problem<'_>) -> String {
        let Self { body, rate, decay, bounded, noise, .. } = self;
        let layers = problem.model(body, Vec::new()).describe();
        let weights = if body.weights.is_f32() { "f32" } else { "int8" };
        let loss = match bounded {
            0.0 => "cross entropy".into(),
            weight => format!("bounded loss {weight}"),
        };
        let noise = if *noise > 0.0 { format!(", noise {noise}") } else { String::new() };
        format!("{layers} in {weights}, {loss}, rate {rate}, decay {decay:.1e}{noise}")
    }
}
