mod files;
mod header;
mod samples;

use itertools::iproduct;

use self::samples::{Samples, about, awkward_names, by_channel, models_of, names, stages_of};
use super::*;
use crate::tables::{Row, SparseRows};
use crate::testing::says;

/// One net in f64, straight from the formulas.
fn plain_net(model: &Model, net: &[f32], row: &[f32]) -> Vec<f64> {
    let [mut channels, mut height, mut width] = model.input;
    let pixels = height * width;
    let stored = |at| if model.channels_last { at % pixels * channels + at / pixels } else { at };
    let mut x = Vec::from_iter((0..row.len()).map(|at| f64::from(row[stored(at)])));
    if let Some(Pool { top, left, window: k, rows, columns }) = model.pool {
        let mean = |at: usize| {
            let (c, i, j) = (at / columns / rows, at / columns % rows, at % columns);
            let pixel = |t| x[(c * height + top + k * i + t / k) * width + left + k * j + t % k];
            (0..k * k).map(pixel).sum::<f64>() / (k * k) as f64
        };
        (x, height, width) = ((0..channels * rows * columns).map(mean).collect(), rows, columns);
    }
    let mut rest = net.iter().map(|&value| f64::from(value));
    for &layer in &model.layers {
        let mut y = Vec::new();
        // A layer's weights, each times its output's scale, and its biases.
        let mut take = |outputs: usize, taps: usize| {
            let scales = if model.weights == Weights::Int8 { outputs } else { 0 };
            let [mut w, b, scales] = [outputs * taps, outputs, scales]
                .map(|count| Vec::from_iter(rest.by_ref().take(count)));
            for (unit, scale) in w.chunks_mut(taps).zip(scales) {
                unit.iter_mut().for_each(|weight| *weight *= scale);
            }
            (w, b)
        };
        let pixel = |c: usize, i: usize, j: usize| x[(c * height + i) * width + j];
        let shape = match layer {
            Layer::Linear { outputs } => {
                let (w, b) = take(outputs, x.len());
                let dot = |o: usize| (0..x.len()).map(|i| w[o * x.len() + i] * x[i]).sum::<f64>();
                y.extend((0..outputs).map(|o| b[o] + dot(o)));
                [outputs, 1, 1]
            }
            Layer::Conv { filters, window: k, stride: s } => {
                let h = if height == 1 { 1 } else { k };
                let (taps, rows, columns) =
                    (channels * h * k, (height - h) / s + 1, (width - k) / s + 1);
                let (w, b) = take(filters, taps);
                for (f, i, j) in iproduct!(0..filters, 0..rows, 0..columns) {
                    let term =
                        |t| w[f * taps + t] * pixel(t / k / h, s * i + t / k % h, s * j + t % k);
                    y.push(b[f] + (0..taps).map(term).sum::<f64>());
                }
                [filters, rows, columns]
            }
            Layer::Relu | Layer::ReluPool => {
                let k = if layer == Layer::Relu { 1 } else { 2 };
                let h = k.min(height);
                let (rows, columns) = (height / h, width / k);
                for (c, i, j) in iproduct!(0..channels, 0..rows, 0..columns) {
                    let square = (0..h * k).map(|t| pixel(c, h * i + t / k, k * j + t % k));
                    y.push(square.fold(0.0, f64::max));
                }
                [channels, rows, columns]
            }
            Layer::Mean => {
                let pixels = height * width;
                y.extend(x.chunks(pixels).map(|plane| plane.iter().sum::<f64>() / pixels as f64));
                [channels, 1, 1]
            }
            Layer::LogitDiff => {
                y.extend(x.chunks(2).map(|pair| pair[1] - pair[0]));
                [y.len(), 1, 1]
            }
        };
        ([channels, height, width], x) = (shape, y);
    }
    x
}

#[test]
fn heads_are_those_of_plain_f64() {
    let mut samples = Samples::new(1);
    let mut scratch = Scratch::default();
    let mut heads = Vec::new();
    for policy in samples.every_kind() {
        let models = policy.rule.models();
        for ThresholdedModel { model, .. } in models.iter().cycle().take(3 * models.len()) {
            let row = samples.values(policy.features(), 2.0);
            model.heads(Row::Dense(&row), &mut scratch, &mut heads);
            let exact =
                Vec::from_iter(model.nets.iter().flat_map(|net| plain_net(model, net, &row)));
            let heads = Vec::from_iter(heads.iter().map(|&head| f64::from(head)));
            approx::assert_abs_diff_eq!(heads[..], exact[..], epsilon = 1e-5);
        }
    }
}

#[test]
fn each_output_is_quantised_to_the_nearest_of_its_own_steps() {
    let weights = [254.0, -101.2, 0.9, 0.0, 0.0, 0.0, -0.127, 0.0504, 1e-44, 1e-44, 0.0, 0.0];
    let nets = vec![[&weights[..], &[1.0, 2.0, 3.0, 4.0]].concat()];
    let model = Model { nets, ..Model::flat(3).with(&[Layer::Linear { outputs: 4 }]) };
    let net = &model.stored_as(Weights::Int8).nets[0];
    assert_eq!(net[..12], [127.0, -51.0, 0.0, 0.0, 0.0, 0.0, -127.0, 50.0, 0.0, 0.0, 0.0, 0.0]);
    assert_eq!(net[12..], [1.0, 2.0, 3.0, 4.0, 2.0, 0.0, 0.127 / 127.0, 0.0]);
}

#[test]
fn a_description_has_the_strides_the_pooling_and_the_windows() {
    let policy = Samples::new(0).convolutional();
    assert_eq!(
        Vec::from_iter(policy.rule.models().iter().map(|scored| scored.model.describe())),
        [
            "3 x 7 x 9 → 5 filters of 3 x 3 with stride 2 → max pool 2 x 2 → 6 filters of 1 x 2 → 3",
            "3 x 1 x 63 → 4 filters of 1 x 5 with stride 3 → max pool 1 x 2 → 7 filters of 1 x 3 → mean → 1",
            "two nets of 3 x 7 x 9 → 6 x 8 pixels pooled 2 x 2 → 4 filters of 2 x 2 → mean → 1",
        ]
    );
}

#[test]
fn a_footprint_counts_a_pair_for_each_channel_and_the_largest_buffers() {
    let mut samples = Samples::new(0);
    for channels_last in [false, true] {
        let rules = vec![(samples.window_net(channels_last), ScoreRule::Softmax)];
        let plain = samples.models(7, rules);
        let size = by_channel(plain.clone(), 6, channels_last).footprint();
        assert_eq!(size.bytes, plain.footprint().bytes - 8 * 384 + 2 * 8 * 6);
        assert_eq!(size.ram_bytes, 4 * (384 + 20 * 30 + 7));
        assert_eq!(size.multiply_adds, 20 * 30 * 30 + 24 * 13 * 100 + 24 * 13 + 24 * 7);
    }
}

#[test]
fn score_rules_read_their_heads() {
    let heads = [-2.0, 3.0];
    assert_eq!(ScoreRule::Class { class: 7, negated: false }.of(&heads), (-2.0, 7));
    assert_eq!(ScoreRule::Class { class: 0, negated: true }.of(&heads), (2.0, 0));
    assert_eq!([ScoreRule::Margin.of(&heads), ScoreRule::Margin.of(&[0.5])], [(2.0, 0), (0.5, 1)]);
    assert_eq!(
        [ScoreRule::GateHigh.of(&heads), ScoreRule::GateLow.of(&heads)],
        [(3.0, 0), (-3.0, 0)]
    );
    assert_eq!(ScoreRule::Softmax.of(&[-500.0, 500.0]), (1000.0, 1));
    assert_eq!(ScoreRule::Gap.of(&[1.0, 5.0, 2.0, -1.0]), (3.0, 1));
    let (confidence, answer) = ScoreRule::Softmax.of(&[1.0, 2.0, 2.0, -1.0]);
    let exact = 2.0 - (1_f64.exp() + 2_f64.exp() + (-1_f64).exp()).ln();
    assert!(answer == 1 && (f64::from(confidence) - exact).abs() < 2e-7);
    assert!(ScoreRule::GateHigh.of(&[f32::NAN, 1.0]).0.is_nan());
    assert!(ScoreRule::Softmax.of(&[f32::MAX, f32::MIN]).0.is_nan());
}

/// Class `c` fires where twice column `c`, less 2, is above its threshold.
fn one_column_each(thresholds: [f32; 2]) -> Policy {
    let thresholded = |class: u16| {
        let nets = vec![vec![f32::from(1 - class), f32::from(class), 0.0]];
        let model = Model { nets, ..Model::flat(2).with(&[Layer::Linear { outputs: 1 }]) };
        let rule = ScoreRule::Class { class, negated: false };
        ThresholdedModel { model, rule, threshold: thresholds[usize::from(class)] }
    };
    let policy = Samples::new(0).policy(2, 2, Rule::Models(vec![thresholded(0), thresholded(1)]));
    Policy { scaling: Scaling::new(vec![1.0; 2], vec![2.0; 2]), ..policy }
}

fn answer(policy: &Policy, row: &[f32]) -> Option<usize> {
    policy.decide(row).unwrap().answer
}

#[test]
fn it_answers_where_exactly_one_model_fires() {
    let policy = one_column_each([2.0, 2.0]);
    let rows = [[3.0, 0.0], [0.0, 3.0], [3.0, 3.0], [0.0, 0.0], [2.0, 0.0], [3.0, f32::NAN]];
    let answers = rows.map(|row| answer(&policy, &row));
    assert_eq!(answers, [Some(0), Some(1), None, None, None, None]);
    says(policy.decide(&[1.0]), &["the row has 1 values, and the policy takes 2"]);

    let always = one_column_each([f32::INFINITY, f32::NEG_INFINITY]);
    let answers = [[1e30, -1e30], [0.0, f32::INFINITY]].map(|row| answer(&always, &row));
    assert_eq!(answers, [Some(1), None]);
}

#[test]
fn the_margin_is_above_0_just_where_a_policy_answers() {
    let policy = one_column_each([2.0, 2.0]);
    let mut found = Vec::new();
    let rows = [[3.0, 0.0], [0.0, 2.5], [3.0, 4.0], [1.0, 0.0], [3.0, f32::NAN]];
    let add = |_, score: Option<Score>| found.push(score.map(|score| (score.class, score.margin)));
    policy.decide_rows(rows.as_flattened(), add).unwrap();
    assert_eq!(found, [Some((0, 2.0)), Some((1, 1.0)), Some((1, -2.0)), Some((0, -2.0)), None]);
    says(policy.decide_rows(&[1.0; 3], |_, _| ()), &["the row has 1 values"]);
}

#[test]
fn what_training_never_saw_is_deferred_and_the_rest_is_encoded() {
    let mut policy = Samples::new(4).encoded(false);
    models_of(&mut policy)[0].threshold = f32::NEG_INFINITY;
    let nan = f32::NAN;
    let features = |row: [f32; 4]| policy.preprocessing.encode(&row, &mut Vec::new()).to_vec();
    assert_eq!(features([1.0, nan, 2.0, -1.0]), [1.0, 0.25, 1.0, 0.0, 0.0, 1.0, 1.0, 0.0, 0.0]);
    assert_eq!(features([1.0, -1.0, 0.0, nan]), [1.0, -1.0, 0.0, 1.0, 0.0, 0.0, 0.0, 0.0, 1.0]);
    let answers = |row: [f32; 4]| answer(&policy, &row).is_some();
    assert!(answers([1.75, nan, 2.0, nan]));
    let unseen = [
        [nan, 0.0, 0.0, 2.0],
        [0.0, 0.0, nan, 2.0],
        [0.0, 0.0, 3.0, 2.0],
        [0.0, 0.0, 0.0, 0.0],
        [1.8, 0.0, 0.0, 2.0],
    ];
    assert_eq!(unseen.map(answers), [false; 5]);
}

#[test]
fn steps_compare_numbers_and_codes_and_a_dropped_column_is_never_read() {
    let mut policy = Samples::new(4).with_steps();
    models_of(&mut policy)[0].threshold = f32::NEG_INFINITY;
    let nan = f32::NAN;
    let features = |row: [f32; 4]| policy.preprocessing.encode(&row, &mut Vec::new()).to_vec();
    assert_eq!(features([nan, 0.5, 2.0, -1.0]), [0.5, 1.0, 1.0, 0.0, 0.0, 0.0, 0.0, 1.0, 0.0, 0.0]);
    assert_eq!(features([9.0, nan, 1.0, nan]), [0.25, 1.0, 1.0, 0.0, 0.0, 1.0, 0.0, 0.0, 0.0, 1.0]);
    let rows =
        [[nan, 0.5, 1.0, 2.0], [0.0, 0.5, 3.0, 2.0], [0.0, 0.5, 1.0, 0.0], [0.0, 2.0, 1.0, 2.0]];
    assert_eq!(rows.map(|row| answer(&policy, &row).is_some()), [true, false, false, false]);
}

#[test]
fn a_sparse_row_gets_the_bits_that_it_would_if_it_were_dense() {
    let mut samples = Samples::new(3);
    for policy in samples.every_kind() {
        let (width, count) = (policy.columns.len(), 40);
        let mut dense = samples.values(count * width, 2.1);
        dense
            .iter_mut()
            .zip(samples.values(count * width, 1.0))
            .for_each(|(x, luck)| *x *= f32::from(luck > 0.8));
        let entries = dense.iter().enumerate().rev().map(|(at, &x)| (at / width, at % width, x));
        let sparse = SparseRows::new([count, width], entries).unwrap();
        let [one, other] = [Rows::Dense(&dense), Rows::Sparse(&sparse, 0..count)].map(|rows| {
            let mut all = Vec::new();
            policy
                .decide_each(rows.clone(), |decision, score| all.push((decision, score)))
                .unwrap();
            (all, policy.probabilities(rows).unwrap())
        });
        assert!(one.0 == other.0 && one.0.iter().any(|(_, score)| score.is_some()));
        for ((_, score), row) in one.0.iter().zip(other.1.chunks(policy.classes.len())) {
            let Some(score) = score else { continue };
            assert!(
                (row.iter().sum::<f32>() - 1.0).abs() < 1e-5
                    && row.iter().all(|&p| p <= row[score.class])
            );
        }
    }
}

#[test]
fn one_model_that_overflows_silences_the_others() {
    let mut policy = one_column_each([0.0, 0.0]);
    models_of(&mut policy)[1].model.nets[0][1] = f32::MAX;
    assert_eq!([[3.0, 0.9], [3.0, -5.0]].map(|row| answer(&policy, &row)), [Some(0), None]);
}

#[test]
fn a_cascade_decides_as_its_formulas_say_and_reads_only_what_it_pays_for() {
    let mut samples = Samples::new(2);
    let mut policy = samples.cascade(true, true);
    let (stages, mut stops) = (stages_of(&mut policy).clone(), [0; 3]);
    for _ in 0..300 {
        let (row, mut paid) = (samples.values(7, 2.0), [f32::NAN; 7]);
        let mut read = Vec::new();
        let mut cost = 0.0;
        let expected = stages.iter().enumerate().find_map(|(k, stage)| {
            stage.columns.iter().for_each(|&column| paid[column] = row[column]);
            read.extend(stage.columns.iter().map(|&c| f64::from(policy.scaling.one(&row, c))));
            cost += stage.cost;
            let score =
                |l: &Linear| l.bias + l.weights.iter().zip(&read).map(|(w, x)| w * x).sum::<f64>();
            let odds = Vec::from_iter(stage.classifier.iter().map(|class| score(class).exp()));
            let answer = (0..odds.len()).max_by(|&a, &b| odds[a].total_cmp(&odds[b]));
            let top = odds[answer?] / odds.iter().sum::<f64>();
            let goes =
                stage.gate.iter().any(|gate| score(&gate.linear) + gate.confidence * top > 0.0);
            stops[k] += usize::from(!goes);
            (!goes).then_some(Decision { answer, stage: Some(k + 1), cost: Some(cost) })
        });
        assert_eq!(policy.decide(&paid).ok(), expected);
    }
    assert!(stops.iter().all(|&count| count > 10), "{stops:?}");
    let blind = Decision { answer: None, stage: Some(1), cost: Some(0.1) };
    assert_eq!(policy.decide(&[f32::NAN; 7]).unwrap(), blind);
}

#[test]
fn an_unsound_policy_cannot_be_made() {
    let models = Samples::new(3).small_models();
    let cascade = Samples::new(3).cascade(true, true);
    let refused = |policy: &Policy, part: &str, spoil: fn(&mut Policy)| {
        let mut p = policy.clone();
        spoil(&mut p);
        says(p.validated(), &[part]);
    };
    refused(&models, "2 to 4096 classes", |p| p.classes = names("c", 4097));
    refused(&models, "the column \"x0\" twice", |p| p.columns[1] = "x0".into());
    refused(&models, "the scale of \"x2\"", |p| p.scaling.scale[2] = f32::INFINITY);
    refused(&models, "0 centres", |p| p.scaling.centre.clear());
    refused(&models, "target", |p| p.about.target = Some(f64::NAN));
    refused(&models, "certificate", |p| p.about.certificate.as_mut().unwrap().rows = 3);
    refused(&models, "threshold", |p| models_of(p)[0].threshold = f32::NAN);
    refused(&models, "not finite", |p| models_of(p)[0].model.nets[1][0] = f32::NAN);
    refused(&models, "parameters", |p| models_of(p)[1].model.nets[0].push(0.0));
    refused(&models, "layer 1 that", |p| models_of(p)[2].model.layers.push(Layer::LogitDiff));
    refused(&models, "24 columns", |p| models_of(p)[0].model.input = [usize::MAX; 3]);
    refused(&models, "GateLow with 1 heads", |p| models_of(p)[2].rule = ScoreRule::GateLow);
    refused(&models, "and 2 classes", |p| p.classes.truncate(2));
    refused(&cascade, "stage 2 has no gate", |p| stages_of(p)[1].gate = None);
    refused(&cascade, "is the last", |p| stages_of(p).truncate(2));
    refused(&cascade, "beyond the 7", |p| stages_of(p)[0].columns[0] = 7);
    refused(&cascade, "do not fit", |p| stages_of(p)[2].classifier[1].weights.clear());
    refused(&cascade, "not finite", |p| stages_of(p)[2].classifier[1].bias = f64::NAN);
    refused(&cascade, "cost of NaN", |p| stages_of(p)[0].cost = f64::NAN);
}
