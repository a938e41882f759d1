//! Candidates that are indexed by one price, so that their number does not grow with the classes.
//!
//! At a price nu, each class takes the model and the threshold that maximise its rows covered less
//! nu times its leaks. As nu falls, the classes move along the concave hulls of cover against
//! leaks. The chain makes those moves one leak at a time, so it has the points between corners too.

use std::collections::BTreeMap;

use itertools::izip;

use super::candidate::{Candidate, Pick, ScoreTable, allowance};
use super::choice::{Choice, Models, Scheme, counts_up_to};
use crate::policy::ScoreRule;

/// For each target, the candidate of least usage among those that meet it on the validation rows.
/// Thresholds come from the scores of `source`.
pub fn best_by_price(
    models: Models<'_>,
    [source, validation]: [&ScoreTable; 2],
    targets: &[f64],
) -> Vec<Choice> {
    let boldest = targets.iter().copied().fold(1.0, f64::min);
    let chain = chain(models, source, 2 * allowance(boldest, source.rows()));
    let tallies = Vec::from_iter(chain.iter().map(|candidate| validation.tally(candidate)));
    let choose = |&target: &f64| {
        let allowed = allowance(target, validation.rows());
        let meeting = chain.iter().zip(&tallies).filter(|(_, t)| t.wrong <= allowed && t.local > 0);
        match meeting.min_by_key(|(_, tally)| (tally.rows - tally.local, tally.wrong)) {
            Some((candidate, &validation)) => {
                Choice { candidate: candidate.clone(), validation, candidates: chain.len() }
            }
            None => Choice::always_defer(validation.rows(), chain.len()),
        }
    };
    targets.iter().map(choose).collect()
}

/// For 0 leaks, 1 leak and so on: the most rows that one of `models` then covers, and how.
fn best_covers(table: &ScoreTable, models: &[usize], most: usize) -> Vec<(usize, Pick)> {
    let mut best = Vec::<(usize, Pick)>::new();
    for &model in models {
        let mut covers = Vec::new();
        let mut leaks = Vec::new();
        let rows = izip!(&table.confidence[model], &table.answers[model], &table.cloud);
        for (&confidence, answer, cloud) in rows.filter(|row| !row.0.is_nan()) {
            if answer == cloud { covers.push(confidence) } else { leaks.push(confidence) }
        }
        let falling = |a: &f32, b: &f32| b.total_cmp(a);
        leaks.resize(leaks.len().max(most + 1), f32::NEG_INFINITY);
        leaks.select_nth_unstable_by(most, falling);
        leaks.truncate(most + 1);
        leaks.sort_unstable_by(falling);
        covers.sort_unstable_by(falling);
        for (count, threshold) in leaks.into_iter().enumerate() {
            let covered = covers.partition_point(|&confidence| confidence > threshold);
            let cover = (covered, Pick { model, threshold });
            match best.get_mut(count) {
                Some(known) if known.0 < covered => *known = cover,
                Some(_) => {}
                None => best.push(cover),
            }
        }
    }
    best
}

/// The price at which each further leak is worth taking: the slope of the concave hull over it.
fn prices(covers: &[(usize, Pick)]) -> Vec<f64> {
    let slope = |a: usize, b: usize| (covers[b].0 - covers[a].0) as f64 / (b - a) as f64;
    let mut corners = Vec::new();
    for c in 0..covers.len() {
        while let [.., a, b] = corners[..]
            && slope(a, b) < slope(b, c)
        {
            corners.pop();
        }
        corners.push(c);
    }
    corners.windows(2).flat_map(|ends| vec![slope(ends[0], ends[1]); ends[1] - ends[0]]).collect()
}

/// From cautious to bold, up to `most` leaks of the table's rows in all. The first few are tighter
/// than no leak at all, since fresh rows leak more than those that set the thresholds.
fn chain(models: Models<'_>, table: &ScoreTable, most: usize) -> Vec<Candidate> {
    let mut by_class = BTreeMap::<_, Vec<_>>::new();
    for (model, rule) in models.rules.iter().enumerate().filter(|(m, _)| models.usable[*m]) {
        let class = match (models.scheme, rule) {
            (Scheme::Brackets, &ScoreRule::Class { class, .. }) => class,
            _ => 0,
        };
        by_class.entry(class).or_default().push(model);
    }
    if by_class.is_empty() {
        return Vec::new();
    }
    let most = most.min(table.rows());
    let covers = Vec::from_iter(by_class.values().map(|models| best_covers(table, models, most)));
    let mut moves = Vec::new();
    for (class, covers) in covers.iter().enumerate() {
        moves.extend(prices(covers).into_iter().filter(|&nu| nu > 0.0).map(|nu| (nu, class)));
    }
    moves.sort_by(|a, b| b.0.total_cmp(&a.0));

    let mut leaks = vec![0; covers.len()];
    let mut done = 0;
    let last = most.min(moves.len());
    let counts = counts_up_to(last).filter(|&count| count < last).chain([last]);
    let chain = Vec::from_iter(counts.map(|count| {
        moves[done..count].iter().for_each(|&(_, class)| leaks[class] += 1);
        done = count;
        let picks = covers.iter().zip(&leaks).map(|(covers, &leaks)| covers[leaks]);
        // A model that covers nothing could only leak.
        Candidate {
            picks: picks.filter(|(covered, _)| *covered > 0).map(|(_, pick)| pick).collect(),
        }
    }));
    [table.tightened(&chain[0]), chain].concat()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const ROWS: usize = 60;

    proptest! {
        /// Two models for each of three classes, whose scores have many ties.
        #[test]
        fn at_each_price_the_chain_has_the_best_of_all_models_and_thresholds(
            cloud in prop::collection::vec(0..3_u16, ROWS),
            noise in prop::collection::vec(-8..=8_i8, 6 * ROWS),
            price in 0.3..12.0_f64,
        ) {
            let scores = noise.chunks(ROWS).zip(0_u16..).map(|(noise, model)| {
                let score = |(&n, &answer)| f32::from(n) + if answer == model / 2 { 7.0 } else { 0.0 };
                (noise.iter().zip(&cloud).map(score).collect(), vec![model / 2; ROWS])
            });
            let table = ScoreTable::new(cloud.clone(), scores);
            let rules = [0, 0, 1, 1, 2, 2].map(|class| ScoreRule::Class { class, negated: false });
            let models = Models { scheme: Scheme::Brackets, rules: &rules, usable: &[true; 6] };
            let worth = |pick: Pick| {
                let tally = table.tally(&Candidate { picks: vec![pick] });
                (tally.local - tally.wrong) as f64 - price * tally.wrong as f64
            };
            let best_of = |class: usize| {
                let picks = (-9..=15_i8).flat_map(|t| [0, 1].map(|i| Pick { model: 2 * class + i, threshold: t.into() }));
                picks.map(worth).fold(f64::MIN, f64::max)
            };
            let of_chain = chain(models, &table, ROWS).into_iter().map(|c| c.picks.into_iter().map(worth).sum());
            let found = of_chain.fold(f64::MIN, f64::max);
            let wanted: f64 = (0..3).map(best_of).sum();
            // The chain stops at as many leaks as there are rows.
            prop_assert!((found - wanted).abs() < 1e-9 || price < 1.0 && found < wanted, "{found} {wanted}");
        }
    }
}
