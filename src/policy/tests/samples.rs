//! Seeded policies of every kind.

use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};
use serde_json::json;

use super::*;
use crate::nn::Layer::{Mean, Relu, ReluPool};
use crate::tables::Categories;

pub struct Samples(pub ChaCha8Rng);

pub fn names(stem: &str, count: usize) -> Vec<String> {
    (0..count).map(|at| format!("{stem}{at}")).collect()
}

pub fn about() -> About {
    About {
        method: "bracketing".into(),
        source: "calls.csv".into(),
        target: Some(0.99),
        certificate: Some(Certificate::new(0.99, 0.05, 1000, 4)),
        settings: json!({"seed": 0, "model": "linear", "rate": 0.01}),
        ..About::default()
    }
}

/// Names that would end a literal, a comment or a line, or are too long for a C99 literal.
pub fn awkward_names() -> Vec<String> {
    let short = [
        "\"quoted\", with a comma",
        "two\nlines\r\t",
        "back\\",
        "what??/",
        "<script>alert('x')</script>",
        "*/ #error /*",
        "=1+1",
        "größe7 温度",
        "policy_decide POLICY_COLUMNS",
        "\"sha256\":\"",
        "",
    ];
    short.map(String::from).into_iter().chain(["é'?\\".repeat(1000)]).collect()
}

pub fn models_of(policy: &mut Policy) -> &mut Vec<ThresholdedModel> {
    let Rule::Models(models) = &mut policy.rule else { panic!("a cascade") };
    models
}

pub fn stages_of(policy: &mut Policy) -> &mut Vec<Stage> {
    let Rule::Cascade(cascade) = &mut policy.rule else { panic!("not a cascade") };
    &mut cascade.stages
}

fn strided(filters: usize, window: usize, stride: usize) -> Layer {
    Layer::Conv { filters, window, stride }
}

/// The policy with a scaling and a guard that are the same throughout each channel.
pub fn by_channel(mut policy: Policy, channels: usize, channels_last: bool) -> Policy {
    let columns = policy.columns.len();
    let channel = |at: usize| if channels_last { at % channels } else { at / (columns / channels) };
    let steps = || (0..columns).map(|at| channel(at) as f32 / 32.0);
    policy.scaling = Scaling::new(steps().collect(), steps().map(|step| 1.0 - step).collect());
    policy.preprocessing.guard = steps().map(|step| [-2.0 - step, 2.0 + 4096.0 * step]).collect();
    policy.validated().unwrap()
}

impl Samples {
    pub fn new(seed: u64) -> Self {
        Self(ChaCha8Rng::seed_from_u64(seed))
    }

    pub fn values(&mut self, count: usize, bound: f32) -> Vec<f32> {
        (0..count).map(|_| self.0.random_range(-bound..bound)).collect()
    }

    pub fn model(&mut self, input: [usize; 3], layers: &[Layer], nets: usize) -> Model {
        self.filled(Model { input, layers: layers.into(), ..Model::default() }, nets)
    }

    /// An MLP on a crop of an image of 2 x 9 x 11, pooled.
    pub fn pooled(&mut self, outputs: usize, channels_last: bool) -> Model {
        let pool = Some(Pool { top: 2, left: 1, window: 3, rows: 2, columns: 3 });
        let layers = self.mlp(1, outputs, 0).layers;
        self.filled(Model { input: [2, 9, 11], channels_last, pool, layers, ..Model::default() }, 1)
    }

    /// Pooling and int8 weights, with one scaling for all columns.
    pub fn pooled_int8(&mut self) -> Policy {
        let rules = vec![
            (self.pooled(3, true).stored_as(Weights::Int8), ScoreRule::Softmax),
            (self.pooled(1, false), ScoreRule::Margin),
        ];
        Policy { scaling: Scaling::uniform(198, 1.0, 0.0), ..self.models(3, rules) }
    }

    fn filled(&mut self, mut model: Model, nets: usize) -> Model {
        for _ in 0..nets {
            let layer = |step: model::Step| {
                let taps = step.weights / step.biases.max(1);
                self.values(step.weights + step.biases, 2.0 / (taps.max(1) as f32).sqrt())
            };
            let net = model.steps().flat_map(layer).collect();
            model.nets.push(net);
        }
        model
    }

    pub fn linear(&mut self, width: usize, outputs: usize) -> Model {
        self.model([width, 1, 1], &[Layer::Linear { outputs }], 1)
    }

    pub fn mlp(&mut self, width: usize, outputs: usize, nets: usize) -> Model {
        let layers = [Layer::Linear { outputs: 9 }, Layer::Relu, Layer::Linear { outputs }];
        self.model([width, 1, 1], &layers, nets)
    }

    pub fn lenet(&mut self, input: [usize; 3], window: usize, nets: usize) -> Model {
        let mut layers = Layer::NARROW_LENET_BODY.to_vec();
        [layers[0], layers[2]] = [Layer::conv(3, window); 2];
        layers.extend([Layer::Linear { outputs: 2 }, Layer::LogitDiff]);
        self.model(input, &layers, nets)
    }

    /// A net on a window of 64 samples from each of 6 channels.
    pub fn window_net(&mut self, channels_last: bool) -> Model {
        let last = Layer::Linear { outputs: 7 };
        let layers = [strided(20, 5, 2), Relu, strided(24, 5, 2), Relu, Mean, last];
        Model { channels_last, ..self.model([6, 1, 64], &layers, 1) }
    }

    fn strided_image_net(&mut self) -> Model {
        let conv = Layer::conv(8, 3);
        let mut layers = vec![strided(6, 5, 2), Relu, conv, ReluPool, conv, Relu];
        layers.extend(self.mlp(1, 1, 0).layers);
        self.model([1, 28, 28], &layers, 1)
    }

    /// Three models of odd sizes: one whose height comes down to 1, one on a window, and one that
    /// pools pixels which are stored channels last.
    pub fn convolutional(&mut self) -> Policy {
        let [one, three] = [1, 3].map(|outputs| Layer::Linear { outputs });
        let image = [strided(5, 3, 2), ReluPool, Layer::conv(6, 2), three];
        let window = [strided(4, 5, 3), ReluPool, Layer::conv(7, 3), Relu, Mean, one];
        let pool = Some(Pool { top: 1, left: 0, window: 2, rows: 3, columns: 4 });
        let pooled = Model { input: [3, 7, 9], channels_last: true, pool, ..Model::default() };
        let pooled = self.filled(pooled.with(&[Layer::conv(4, 2), Relu, Mean, one]), 2);
        let rules = vec![
            (self.model([3, 7, 9], &image, 1).stored_as(Weights::Int8), ScoreRule::Softmax),
            (self.model([3, 1, 63], &window, 1), ScoreRule::Class { class: 2, negated: false }),
            (pooled, ScoreRule::GateHigh),
        ];
        let policy = by_channel(self.models(3, rules), 3, false);
        self.thresholded(policy)
    }

    pub fn policy(&mut self, columns: usize, classes: usize, rule: Rule) -> Policy {
        let scale = self.values(columns, 0.5).iter().map(|value| 1.0 + value).collect();
        let scaling = Scaling::new(self.values(columns, 0.5), scale);
        let [columns, classes] = [names("x", columns), names("class ", classes)];
        let preprocessing = Preprocessing::default();
        Policy { columns, classes, preprocessing, scaling, rule, about: about(), file: None }
            .validated()
            .unwrap()
    }

    pub fn models(&mut self, classes: usize, rules: Vec<(Model, ScoreRule)>) -> Policy {
        let columns = rules[0].0.input.iter().product();
        let thresholded = |(model, rule)| ThresholdedModel { model, rule, threshold: 0.0 };
        let rule = Rule::Models(rules.into_iter().map(thresholded).collect());
        let policy = self.policy(columns, classes, rule);
        self.thresholded(policy)
    }

    /// Each model fires on about one row in `1 + the number of models`.
    fn thresholded(&mut self, mut policy: Policy) -> Policy {
        let (columns, count) = (policy.columns.len(), policy.rule.models().len());
        for v in 0..count {
            let mut all =
                Vec::from_iter((0..16).map(|_| confidence(&policy, v, &self.values(columns, 2.0))));
            all.sort_by(f32::total_cmp);
            models_of(&mut policy)[v].threshold = all[16 * count / (count + 1)];
        }
        policy
    }

    /// Its gates have weights, or a weight on the top probability, or both. Column 3 is in no
    /// sensor, column 0 is in two, and the last of five classes has no logit.
    pub fn cascade(&mut self, weighted: bool, confident: bool) -> Policy {
        let mut linear = |count: usize| Linear {
            weights: (0..count).map(|_| self.0.random_range(-1.0..1.0)).collect(),
            bias: self.0.random_range(-0.1..0.1),
        };
        let mut stages = Vec::new();
        let mut read = 0;
        for (k, columns) in [vec![4, 0], vec![6], vec![1, 2, 5, 0]].into_iter().enumerate() {
            read += columns.len();
            let mut gate =
                Gate { linear: linear(if weighted { read } else { 0 }), confidence: 0.0 };
            if confident {
                (gate.linear.bias, gate.confidence) = (gate.linear.bias + 0.55, -1.0);
            }
            stages.push(Stage {
                sensor: format!("sensor {k}"),
                columns,
                cost: [0.1, 17.0, 2.5][k],
                classifier: (0..4).map(|_| linear(read)).collect(),
                gate: (k < 2).then_some(gate),
            });
        }
        self.policy(7, 5, Rule::Cascade(Cascade { stages }))
    }

    /// Two nets, pixels stored channels last, and thresholds that are finite and not.
    pub fn small_models(&mut self) -> Policy {
        let layers =
            [Layer::conv(2, 2), Layer::ReluPool, Layer::Linear { outputs: 2 }, Layer::LogitDiff];
        let image = Model { channels_last: true, ..self.model([2, 3, 4], &layers, 2) };
        let rules = vec![
            (image, ScoreRule::GateLow),
            (self.mlp(24, 3, 1), ScoreRule::Softmax),
            (self.linear(24, 1), ScoreRule::Class { class: 2, negated: true }),
            (self.linear(24, 1), ScoreRule::Margin),
        ];
        let mut policy = self.models(3, rules);
        models_of(&mut policy)[3].threshold = f32::INFINITY;
        policy
    }

    /// Its columns are a number, a number with a fill, names, and codes that may be missing.
    pub fn encoded(&mut self, as_cascade: bool) -> Policy {
        let categories =
            |names: &[&str]| Categories::new(names.iter().map(|&name| name.into()).collect());
        let encoding = vec![
            Column::default(),
            Column { fill: Some(0.25), ..Column::default() },
            Column { categories: categories(&["east", "Süd \"*/", "west"]), fill: None },
            Column { categories: categories(&["-1", "2"]), fill: Some(0.0) },
        ];
        let (policy, guard) = if as_cascade {
            let mut stage = |columns: Vec<usize>, read: usize| {
                let mut linear = || Linear {
                    weights: self.values(read, 1.0).into_iter().map(f64::from).collect(),
                    bias: 0.0,
                };
                let gate = (read < 9).then(|| Gate { linear: linear(), confidence: 0.1 });
                let classifier = vec![linear(), linear()];
                Stage { sensor: String::new(), columns, cost: 1.0, classifier, gate }
            };
            let stages = vec![stage(vec![6, 7, 8, 0], 4), stage(vec![1, 2, 3, 4, 5], 9)];
            (self.policy(9, 2, Rule::Cascade(Cascade { stages })), Vec::new())
        } else {
            let model = self.mlp(9, 3, 1);
            let open = [f32::MIN, f32::MAX];
            let guard = vec![[-1.5, 1.75], [-1.9, 1.9], open, open];
            (self.models(3, vec![(model, ScoreRule::Softmax)]), guard)
        };
        let preprocessing = Preprocessing { encoding, guard, selection: Vec::new() };
        Policy { columns: names("x", 4), preprocessing, ..policy }.validated().unwrap()
    }

    /// On the columns of [`Self::encoded`]: the first is not read, and the others give steps. Its scaling is coarse.
    pub fn with_steps(&mut self) -> Policy {
        let whole = self.encoded(false);
        let selection = vec![
            Selected { column: 1, value: true, steps: vec![-1.0, 0.125, 0.5, 1.5], missing: true },
            Selected { column: 2, steps: vec![0.0, 2.0], ..Selected::default() },
            Selected { column: 3, steps: vec![2.0], missing: true, ..Selected::default() },
        ];
        let model = self.mlp(10, 3, 1).stored_as(Weights::Int8);
        let policy = self.models(3, vec![(model, ScoreRule::Gap)]);
        let mut scaling = policy.scaling.coarse();
        (scaling.centre[0], scaling.scale[0]) = (-64.0, 1.0 / 128.0);
        let preprocessing = whole.preprocessing.selecting(selection);
        let mut policy = Policy { columns: whole.columns, preprocessing, scaling, ..policy }
            .validated()
            .unwrap();
        let (rows, mut margins) = (self.encoded_rows().concat(), Vec::new());
        policy
            .decide_rows(&rows, |_, score| margins.extend(score.map(|score| score.margin)))
            .unwrap();
        margins.sort_by(f32::total_cmp);
        models_of(&mut policy)[0].threshold += margins[margins.len() / 2];
        policy
    }

    /// It reads a third of 600 columns, and keeps their zeros.
    pub fn of_words(&mut self, weights: Weights) -> Policy {
        let model = self.mlp(200, 5, 1).stored_as(weights);
        let policy = self.models(5, vec![(model, ScoreRule::Gap)]);
        let read =
            |at: usize| Selected { column: 3 * at + at % 2, value: true, ..Selected::default() };
        let preprocessing = Preprocessing {
            selection: (0..200).map(read).collect(),
            guard: vec![[-2.0, 2.0]; 200],
            encoding: Vec::new(),
        };
        let scaling = Scaling::uniform(200, 1.25, 0.0);
        self.thresholded(
            Policy { columns: names("", 600), preprocessing, scaling, ..policy }
                .validated()
                .unwrap(),
        )
    }

    /// Rows for [`Self::encoded`], some of which have what training never saw.
    pub fn encoded_rows(&mut self) -> Vec<Vec<f32>> {
        let codes = [0.0, 1.0, 2.0, -1.0, 2.0, f32::NAN, 0.5, f32::INFINITY];
        let row = |at: usize| {
            let mut row = self.values(2, 2.0);
            row[usize::from(!at.is_multiple_of(25))] *=
                if at.is_multiple_of(5) { f32::NAN } else { 1.0 };
            row.extend([codes[at % 3 + at % 7 / 6 * 5], codes[3 + at % 4 + at % 11 / 10]]);
            row
        };
        (0..600).map(row).collect()
    }

    /// Each of them answers some rows, and defers or goes on for others.
    pub fn every_kind(&mut self) -> Vec<Policy> {
        let class = |class, negated| ScoreRule::Class { class, negated };
        let pixels = Model { channels_last: true, ..self.lenet([3, 13, 16], 3, 2) };
        let models = [
            (2, vec![(self.linear(37, 1), class(1, false)), (self.linear(37, 1), class(0, true))]),
            (5, Vec::from_iter((0..5).map(|c| (self.mlp(8, 1, 1), class(c, false))))),
            (2, vec![(self.linear(1, 1), ScoreRule::Margin)]),
            (2, vec![(self.mlp(11, 3, 1), ScoreRule::GateHigh)]),
            (2, vec![(self.mlp(11, 1, 2), ScoreRule::GateLow)]),
            (2, vec![(self.linear(5, 2), ScoreRule::Softmax)]),
            (7, vec![(self.mlp(20, 7, 1), ScoreRule::Softmax)]),
            (300, vec![(self.linear(3, 300), ScoreRule::Softmax)]),
            (2, vec![(self.lenet([3, 32, 32], 5, 1), ScoreRule::Margin)]),
            (2, vec![(pixels.clone(), ScoreRule::GateHigh)]),
            (2, vec![(pixels.stored_as(Weights::Int8), ScoreRule::GateHigh)]),
            (2, vec![(self.mlp(101, 1, 2).stored_as(Weights::Int8), ScoreRule::GateLow)]),
            (7, vec![(self.mlp(20, 7, 1).stored_as(Weights::Int8), ScoreRule::Softmax)]),
        ];
        let mut all = Vec::from(models.map(|(classes, rules)| self.models(classes, rules)));
        all.extend([self.small_models(), self.pooled_int8()]);
        all.extend([(true, false), (false, true), (true, true)].map(|(w, c)| self.cascade(w, c)));
        for (weights, channels_last) in [(Weights::F32, false), (Weights::Int8, true)] {
            let image = vec![(self.strided_image_net().stored_as(weights), ScoreRule::Margin)];
            let window =
                vec![(self.window_net(channels_last).stored_as(weights), ScoreRule::Softmax)];
            let window = by_channel(self.models(7, window), 6, channels_last);
            all.extend([self.models(2, image), self.thresholded(window)]);
        }
        all.extend([
            self.convolutional(),
            self.of_words(Weights::F32),
            self.of_words(Weights::Int8),
        ]);
        all
    }
}

pub fn confidence(policy: &Policy, v: usize, row: &[f32]) -> f32 {
    let mut decider = policy.decider();
    decider.decide(row).unwrap();
    decider.scores[v].0
}
