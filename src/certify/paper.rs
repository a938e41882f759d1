//! The paper's candidates for two classes, scored on the device.
//!
//! - Gates: each model alone, with each source value of its confidence as the least that fires.
//! - Brackets: each model from below with each from above. For each `i` up to the target's share of
//!   the source rows, both thresholds are set so that each side leaks `i` of them.

use itertools::iproduct;

use super::candidate::{Candidate, Pick, ScoreTable, Scored, Tally, allowance};
use super::choice::{Choice, Models, Scheme};
use super::priced::best_by_price;
use crate::device::Device;
use crate::error::{Result, to_u32};
use crate::ops::select::{FirstFire, Limit, Pair, Readout, ThresholdSweep, TopScores};
use crate::policy::ScoreRule;
use crate::runtime::{Context, Op};

/// [`best_by_price`] if there are more than two classes. With two, the candidates are the paper's.
pub fn best(
    context: &Context,
    models: Models<'_>,
    [source, validation]: [Scored<'_>; 2],
    targets: &[f64],
) -> Result<Vec<Choice>> {
    let Models { scheme, rules, usable } = models;
    if rules.iter().any(|rule| rule.code().is_none()) {
        let read = |scored| ScoreTable::read(&context.device, scored, rules);
        return Ok(best_by_price(models, [&read(source)?, &read(validation)?], targets));
    }
    let pairs = pairs(scheme, rules, usable)?;
    if pairs.is_empty() {
        return Ok(vec![Choice::always_defer(validation.1.total, 0); targets.len()]);
    }
    let selector =
        Selector::new(&context.device, scheme, (rules, pairs), [source, validation], targets)?;
    selector.run(context)?;
    selector.choices(&context.device)
}

/// The ops that lead from scores to the best candidate for each target.
pub struct Selector {
    pairs: Vec<Pair>,
    pub limits: Vec<Limit>,
    rows: usize,
    inclusive: bool,
    readouts: [Readout; 2],
    top: TopScores,
    fired: FirstFire,
    sweep: ThresholdSweep,
}

impl Selector {
    /// There is at least one pair and one target.
    pub fn new(
        device: &Device,
        scheme: Scheme,
        (rules, pairs): (&[ScoreRule], Vec<Pair>),
        [train, validation]: [Scored<'_>; 2],
        targets: &[f64],
    ) -> Result<Self> {
        let rows = validation.1.total;
        let inclusive = scheme == Scheme::Gates;
        let limit = |&target: &f64| {
            let indices = match scheme {
                Scheme::Gates => train.1.total,
                Scheme::Brackets => allowance(target, train.1.total) + 1,
            };
            Ok(Limit { indices: to_u32(indices)?, wrong: to_u32(allowance(target, rows))? })
        };
        let limits = targets.iter().map(limit).collect::<Result<Vec<_>>>()?;
        let count = limits.iter().fold(1, |most, limit| most.max(limit.indices as usize));
        let read = |(scores, listed): Scored<'_>| Readout::new(device, scores, listed, rules);
        let readouts = [read(train)?, read(validation)?];
        let top =
            TopScores::new(device, &readouts[0].predictions, count, scheme == Scheme::Brackets)?;
        let fired = FirstFire::new(device, &readouts[1].predictions, &top.thresholds, inclusive)?;
        let sweep = ThresholdSweep::new(device, fired.clone(), &pairs, &limits)?;
        Ok(Self { pairs, limits, rows, inclusive, readouts, top, fired, sweep })
    }

    /// The ops, in the order in which they must run.
    pub fn ops(&self) -> [&dyn Op; 5] {
        [&self.readouts[0], &self.top, &self.readouts[1], &self.fired, &self.sweep]
    }

    pub fn run(&self, context: &Context) -> Result<()> {
        self.ops().into_iter().try_for_each(|op| context.run(op))
    }

    /// Reads the best candidate for each target, once the ops have run.
    pub fn choices(&self, device: &Device) -> Result<Vec<Choice>> {
        let count = self.top.thresholds.count;
        let thresholds = device.read(&self.top.thresholds.values)?;
        let mut choices = Vec::new();
        for (limit, best) in self.limits.iter().zip(device.read(&self.sweep.bests)?) {
            let pick = |model: usize| {
                let threshold = thresholds[model * count + best.index as usize];
                let threshold = if self.inclusive { threshold.next_down() } else { threshold };
                Pick { model, threshold }
            };
            let models =
                self.pairs.get(best.pair as usize).into_iter().flat_map(|pair| pair.models());
            let [local, wrong] = [best.local as usize, best.wrong as usize];
            choices.push(Choice {
                candidate: Candidate { picks: models.map(pick).collect() },
                validation: Tally { rows: self.rows, local, wrong },
                candidates: self.pairs.len() * limit.indices as usize,
            });
        }
        Ok(choices)
    }
}

/// A scheme's candidates, apart from their thresholds.
pub fn pairs(scheme: Scheme, rules: &[ScoreRule], usable: &[bool]) -> Result<Vec<Pair>> {
    let models = || (0..rules.len()).filter(|&model| usable[model]);
    let side = |rule| models().filter(move |&model| rules[model] == rule);
    match scheme {
        Scheme::Gates => models().map(|model| Pair::new(model, None)).collect(),
        Scheme::Brackets => iproduct!(side(ScoreRule::FROM_BELOW), side(ScoreRule::FROM_ABOVE))
            .map(|(below, above)| Pair::new(below, Some(above)))
            .collect(),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::ops::batch::{Samples, Scores};

    const ROWS: usize = 40;
    const BELOW: ScoreRule = ScoreRule::FROM_BELOW;
    const ABOVE: ScoreRule = ScoreRule::FROM_ABOVE;
    const BRACKETS: [ScoreRule; 4] = [BELOW, BELOW, ABOVE, ABOVE];

    /// The cloud's answers, and four models' logits that lean toward them, with many ties.
    type Sample = (Vec<u16>, Vec<f32>);

    fn sample() -> impl Strategy<Value = Sample> {
        let noise = prop::collection::vec(-6..=6_i8, 4 * ROWS);
        (prop::collection::vec(0..2_u16, ROWS), noise).prop_map(|(cloud, noise)| {
            let logit =
                |(i, &n): (usize, &i8)| f32::from(n) + 6.0 * f32::from(cloud[i % ROWS]) - 3.0;
            let logits = noise.iter().enumerate().map(logit).collect();
            (cloud, logits)
        })
    }

    fn choose(
        scheme: Scheme,
        rules: &[ScoreRule],
        usable: &[bool],
        sets: [&Sample; 2],
        target: f64,
    ) -> (Choice, [Tally; 2]) {
        let context = Context::new(Device::cpu(1).unwrap(), &[]).unwrap();
        let device = &context.device;
        let scored = sets.map(|(cloud, logits)| {
            let scores =
                Scores { data: device.upload(logits).unwrap(), models: 4, heads: 1, rows: ROWS };
            (scores, Samples::listed(device, &[0; ROWS], cloud).unwrap())
        });
        let both = scored.each_ref().map(|(scores, listed)| (scores, listed));
        let choice =
            best(&context, Models { scheme, rules, usable }, both, &[target]).unwrap().remove(0);
        let tables = both.map(|scored| ScoreTable::read(device, scored, rules).unwrap());
        let tallies = tables.map(|table| table.tally(&choice.candidate));
        (choice, tallies)
    }

    /// The most local answers among decisions with at most `allowed` wrong ones.
    fn most_local(
        candidates: impl Iterator<Item = Vec<Option<u16>>>,
        cloud: &[u16],
        allowed: usize,
    ) -> usize {
        let tallies = candidates.map(|decisions| Tally::of(&decisions, cloud));
        tallies.filter(|tally| tally.wrong <= allowed).map(|tally| tally.local).max().unwrap_or(0)
    }

    proptest! {
        /// The rule in the paper's own terms, h- and h+, with none of the ops' machinery.
        #[test]
        fn brackets_are_chosen_as_the_paper_says(train in sample(), validation in sample(), allowed in 0..8_usize) {
            let target = 1.0 - allowed as f64 / ROWS as f64;
            let (choice, [on_train, on_validation]) =
                choose(Scheme::Brackets, &BRACKETS, &[true; 4], [&train, &validation], target);
            let ranked = |model: usize, class: u16, sign: f32, i: usize| {
                let of_class = (0..ROWS).filter(|&row| train.0[row] == class);
                let mut logits: Vec<_> = of_class.map(|row| sign * train.1[model * ROWS + row]).collect();
                logits.sort_by(|a, b| b.total_cmp(a));
                sign * logits.get(i).unwrap_or(&f32::NEG_INFINITY)
            };
            let bracket = |below: usize, above: usize, i| {
                let decide = |row| {
                    let lower = validation.1[below * ROWS + row] > ranked(below, 0, 1.0, i);
                    let upper = validation.1[above * ROWS + row] >= ranked(above, 1, -1.0, i);
                    (lower == upper).then_some(u16::from(lower))
                };
                (0..ROWS).map(decide).collect()
            };
            let all = (0..4 * (allowed + 1)).map(|n| bracket(n % 2, 2 + n / 2 % 2, n / 4));
            prop_assert_eq!(choice.candidates, all.len());
            prop_assert_eq!(choice.validation.local, most_local(all, &validation.0, allowed));
            prop_assert_eq!(choice.validation, on_validation);
            // Disagreement is at most the sum of the two sides' leakage.
            prop_assert!(on_train.wrong <= 2 * allowed);
        }

        #[test]
        fn gates_are_chosen_among_usable_models_only(train in sample(), validation in sample(), usable: [bool; 4]) {
            let (choice, [_, on_validation]) =
                choose(Scheme::Gates, &[ScoreRule::Margin; 4], &usable, [&train, &validation], 0.9);
            let gate = |at: usize| {
                let logits = validation.1[at / ROWS * ROWS..][..ROWS].iter();
                logits.map(|z| (z.abs() >= train.1[at].abs()).then_some(u16::from(*z > 0.0))).collect()
            };
            let all = (0..4 * ROWS).filter(|at| usable[at / ROWS]).map(gate);
            prop_assert_eq!(choice.validation.local, most_local(all, &validation.0, 4));
            prop_assert_eq!(choice.validation, on_validation);
            prop_assert!(choice.candidate.picks.iter().all(|pick| usable[pick.model]));
        }
    }
}
