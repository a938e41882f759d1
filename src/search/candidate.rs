//! One net that the search may try, and the form in which it would ship.

use itertools::Itertools;

use super::{Task, View};
use crate::nn::{Architecture, Layer};
use crate::policy::{Footprint, Model, ScoreRule, Weights};

/// All that decides a policy's size.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct NetShape {
    /// Its place among the task's views.
    pub view: usize,
    pub hidden: Vec<usize>,
    pub weights: Weights,
}

fn rule(classes: usize) -> ScoreRule {
    if classes == 2 { ScoreRule::Margin } else { ScoreRule::Softmax }
}

impl NetShape {
    /// Two classes need only one logit.
    fn model(&self, views: &[View], classes: usize, net: Vec<f32>) -> Model {
        let mut layers = Layer::hidden(&self.hidden);
        layers.push(Layer::Linear { outputs: if classes == 2 { 1 } else { classes } });
        Model { layers, nets: vec![net], ..views[self.view].stem.clone() }
    }

    pub fn footprint(&self, views: &[View], classes: usize) -> Footprint {
        let model = Model { weights: self.weights, ..self.model(views, classes, Vec::new()) };
        Footprint::of(&views[self.view].scaling, [(&model, rule(classes))])
    }
}

#[derive(Clone, Debug)]
pub(super) struct Candidate {
    pub shape: NetShape,
    /// It competes with those of its size, which is the budget halved this many times.
    pub halvings: usize,
    pub rate: f64,
    pub decay: f32,
    /// The weight of the loss's bounded part: see [`crate::ops::loss::Loss::CrossEntropy`].
    pub bounded: f32,
    /// The standard deviation of the noise on the copies of its scaled training rows.
    pub noise: f32,
}

impl Task<'_> {
    pub(super) fn classes(&self) -> usize {
        self.group.classes.len()
    }
}

impl Candidate {
    /// It trains with a logit for each class.
    pub fn architecture(&self, task: &Task<'_>) -> Architecture {
        Architecture::mlp(task.views[self.shape.view].width(), &self.shape.hidden, task.classes())
    }

    pub fn footprint(&self, task: &Task<'_>) -> Footprint {
        self.shape.footprint(task.views, task.classes())
    }

    pub fn rule(&self, task: &Task<'_>) -> ScoreRule {
        rule(task.classes())
    }

    /// The trained net as a policy holds it.
    pub fn shipped(&self, task: &Task<'_>, parameters: &[f32]) -> Model {
        let mut net = parameters.to_vec();
        if task.classes() == 2 {
            let inputs = self.shape.hidden.last().copied();
            let inputs = inputs.unwrap_or(task.views[self.shape.view].width());
            let last = net.split_off(net.len() - 2 * (inputs + 1));
            net.extend((0..inputs).map(|input| last[inputs + input] - last[input]));
            net.push(last[2 * inputs + 1] - last[2 * inputs]);
        }
        self.shape.model(task.views, task.classes(), net).stored_as(self.shape.weights)
    }

    /// As in `24 x 24 pixels pooled 3 x 3, 64 → 16 → 1 in int8, cross entropy, rate 0.01, decay 1e-4`.
    pub fn describe(&self, task: &Task<'_>) -> String {
        let Self { shape, rate, decay, bounded, noise, .. } = self;
        let view = &task.views[shape.view];
        let pool = view.stem.pool.map_or(String::new(), |pool| format!("{pool}, "));
        let last = if task.classes() == 2 { 1 } else { task.classes() };
        let widths = [&[view.width()][..], &shape.hidden, &[last]].concat().iter().join(" → ");
        let weights = if shape.weights.is_f32() { "f32" } else { "int8" };
        let loss = match bounded {
            0.0 => "cross entropy".into(),
            weight => format!("bounded loss {weight}"),
        };
        let noise = if *noise > 0.0 { format!(", noise {noise}") } else { String::new() };
        format!("{pool}{widths} in {weights}, {loss}, rate {rate}, decay {decay:.1e}{noise}")
    }
}
