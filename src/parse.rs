//! Parsers of the values that several commands take.

use clap::builder::RangedU64ValueParser;

pub fn up_to(most: u64) -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(1..=most)
}

pub fn target(text: &str) -> Result<f64, &'static str> {
    let target = text.trim().parse().ok().filter(|target| *target > 0.0 && *target <= 1.0);
    target.ok_or("a target is a share above 0 and at most 1, such as 0.99")
}

pub fn rate(text: &str) -> Result<f64, &'static str> {
    let rate = text.parse().ok().filter(|rate: &f64| *rate > 0.0 && rate.is_finite());
    rate.ok_or("a rate is a number above 0, such as 0.01")
}

pub fn price(text: &str) -> Result<f64, &'static str> {
    let price = text.trim().parse().ok().filter(|price| (1e-100..1e100).contains(price));
    price.ok_or("a price is a number above 0 with no unit, such as 0.002")
}

pub fn delta(text: &str) -> Result<f64, &'static str> {
    let delta = text.trim().parse().ok().filter(|delta| (1e-100..=0.5).contains(delta));
    delta.ok_or("delta is a chance above 0 and at most 0.5, such as 0.05")
}

/// A budget of 0 passes, so that its refusal can say what would do.
pub fn size(text: &str) -> Result<usize, &'static str> {
    text.trim().parse().map_err(|_| "a size is a whole number with no unit or comma, such as 8192")
}

pub fn width(text: &str) -> Result<usize, &'static str> {
    text.trim().parse().map_err(|_| "give one or two whole numbers, such as 64,32")
}

pub fn split(text: &str) -> Result<[f64; 4], &'static str> {
    let numbers = text.split(',').map(|word| word.trim().trim_end_matches('%').parse().ok());
    let four = numbers.collect::<Option<Vec<f64>>>().and_then(|all| all.try_into().ok());
    four.ok_or(
        "give the four percentages that train, validate, calibrate and test, such as 70,10,15,5",
    )
}
