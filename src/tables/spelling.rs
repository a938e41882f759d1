//! When two spellings of a label or a category are the same value, and what type labels have.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};
use unicode_normalization::UnicodeNormalization;

use super::names::{self, trimmed};

/// A value as it is compared. Only spaces around it and the `.0` of a whole number mean nothing.
pub fn identity(text: &str) -> Cow<'_, str> {
    let text = trimmed(text);
    let is_whole = |whole: &&str| {
        let digits = whole.strip_prefix('-').unwrap_or(whole);
        !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit())
    };
    if !text.is_ascii() {
        return text.nfc().collect::<String>().into();
    }
    // NumPy's savetxt writes every number with 18 decimals and an exponent.
    let is_numpys = text.split_once('.').is_some_and(|(_, rest)| rest.find('e') == Some(18));
    match is_numpys.then(|| value(text)).flatten() {
        Some(value) => value.to_string().into(),
        None => text.strip_suffix(".0").filter(is_whole).unwrap_or(text).into(),
    }
}

/// Returns a label's value, if an f64 keeps it apart from other labels.
pub fn value(label: &str) -> Option<f64> {
    let value: f64 = match label.split_once(',') {
        Some((whole, fraction)) if fraction.len() != 3 => format!("{whole}.{fraction}").parse(),
        _ => label.parse(),
    }
    .ok()?;
    // A code such as 1E5 or 2e10 is not how a program writes a number.
    let code = label.contains(['e', 'E']) && !label.contains(['.', ',', '+', '-']);
    // Adding 0 turns -0 into 0.
    (!code && (value == 0.0 || (1e-15..1e15).contains(&value.abs()))).then_some(value + 0.0)
}

/// Spellings that differ only in case or spacing, or that are equal numbers, have one such key.
pub fn loose_key(label: &str) -> String {
    value(trimmed(label)).map_or_else(|| names::key(label), |value| value.to_string())
}

/// Spellings that may be slips for each other have one such key: it also drops quotes, a mark at the
/// end, and what parts two words.
pub fn slip_key(label: &str) -> String {
    let bare = label.trim_matches(['\'', '"', '`']).trim_end_matches(['.', ',', ';', ':']);
    let key = loose_key(if bare.is_empty() { label } else { bare });
    let letters = Vec::from_iter(key.chars());
    let is_letter = |at: usize| letters.get(at).is_some_and(|letter| letter.is_alphabetic());
    let parts =
        |at: usize| "-_ ".contains(letters[at]) && at > 0 && is_letter(at - 1) && is_letter(at + 1);
    (0..letters.len()).filter(|&at| !parts(at)).map(|at| letters[at]).collect()
}

/// The type of the labels that a policy learnt.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum ClassType {
    /// Each class is its name.
    #[default]
    Text,
    /// Each name is a whole number.
    Integer,
    /// Each name is a number.
    Float,
    /// The names are false and true.
    Boolean,
}

impl ClassType {
    /// The type that these names spell, where nothing else tells it.
    pub(crate) fn of(names: &[String]) -> Self {
        let is_plain = |name: &String| name.parse().is_ok_and(|x: f64| x.to_string() == *name);
        let fits =
            |&kind: &Self| kind.fits(names) && (kind != Self::Float || names.iter().all(is_plain));
        [Self::Boolean, Self::Integer, Self::Float].into_iter().find(fits).unwrap_or(Self::Text)
    }

    /// Whether each name is a value of this type, and no two are the same one.
    pub(crate) fn fits(self, names: &[String]) -> bool {
        let values: Option<Vec<_>> = names.iter().map(|name| self.value(name)).collect();
        values.is_some_and(|all| (0..all.len()).all(|at| !all[..at].contains(&all[at])))
    }

    /// A class as JSON has it, if its name is of this type.
    pub(crate) fn value(self, name: &str) -> Option<serde_json::Value> {
        match self {
            Self::Text => Some(name.into()),
            Self::Integer => {
                name.parse::<i64>().ok().filter(|value| value.to_string() == name).map(Into::into)
            }
            Self::Float => name.parse::<f64>().ok().filter(|x| x.is_finite()).map(Into::into),
            Self::Boolean => name.to_ascii_lowercase().parse::<bool>().ok().map(Into::into),
        }
    }
}
