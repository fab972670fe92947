//! Rates as people type them.

use std::fmt;
use std::str::FromStr;

use super::{Rate, fraction};
use crate::ConfigError;
use crate::time::{self, MILLISECOND, Nanos, SECOND};

/// Longest first. A unit is written with its first name.
const UNITS: [(Nanos, &[&str]); 8] = [
    (7 * 86_400 * SECOND, &["week", "weeks", "w", "wk"]),
    (86_400 * SECOND, &["day", "days", "d"]),
    (3_600 * SECOND, &["h", "hr", "hrs", "hour", "hours"]),
    (60 * SECOND, &["min", "m", "mins", "minute", "minutes"]),
    (SECOND, &["s", "sec", "secs", "second", "seconds"]),
    (MILLISECOND, &["ms", "msec", "millisecond", "milliseconds"]),
    (1_000, &["us", "µs", "μs", "microsecond", "microseconds"]),
    (1, &["ns", "nanosecond", "nanoseconds"]),
];

const MULTIPLIERS: [(&str, u64); 7] = [
    ("", 1),
    ("k", 1_000),
    ("m", 1_000_000),
    ("g", 1_000_000_000),
    ("ki", 1 << 10),
    ("mi", 1 << 20),
    ("gi", 1 << 30),
];

/// What may be counted, in the singular. The word has no effect.
const NOUNS: [&str; 17] = [
    "",
    "r",
    "q",
    "t",
    "b",
    "req",
    "request",
    "query",
    "queries",
    "call",
    "token",
    "op",
    "operation",
    "msg",
    "message",
    "event",
    "byte",
];

impl FromStr for Rate {
    type Err = ConfigError;

    fn from_str(text: &str) -> Result<Self, ConfigError> {
        parse(text).map_err(|cause| ConfigError::new("rate", text, cause))
    }
}

/// Text that parses back to the same rate.
impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (unit, names) = UNITS
            .iter()
            .find(|(unit, _)| self.period.is_multiple_of(*unit))
            .expect("a nanosecond divides every period");
        f.pad(&match self.period / unit {
            1 => format!("{}/{}", self.count, names[0]),
            units => format!("{}/{units}{}", self.count, names[0]),
        })
    }
}

fn parse(text: &str) -> Result<Rate, String> {
    let text = text.trim();
    if text.is_empty() {
        return Err(r#"it is empty; write a count and a period, as in "100/min""#.into());
    }
    if text.contains(',') {
        return Err("a comma may mean thousands or decimals; write 1000 or 1.5".into());
    }
    let (count, words) = split_number(text)?;
    let count = count.ok_or(r#"it must start with a count, as in "100/min""#)?;
    let (counted, period) = split_period(words)
        .ok_or(r#"it has no period after "/" or "per", as in "100/s" or "100 per minute""#)?;
    let count = match multiplier(counted)? {
        1 => count,
        // In fractions, so that 1.1k is the whole number 1100.
        factor => fraction::meant_by(count).map_or(count * factor as f64, |(top, bottom)| {
            (u128::from(top) * u128::from(factor)) as f64 / bottom as f64
        }),
    };
    Ok(Rate::checked(count, parse_period(period)?)?)
}

/// Splits off the number that `text` starts with, if any.
fn split_number(text: &str) -> Result<(Option<f64>, &str), String> {
    let (digits, rest) = split_digits(text);
    if digits.is_empty() {
        return Ok((None, rest));
    }
    let number = digits.parse().map_err(|_| format!("{digits:?} is not a number"))?;
    Ok((Some(number), rest))
}

fn split_digits(text: &str) -> (String, &str) {
    let is_exponent = |at: usize| {
        text[at..]
            .strip_prefix(['e', 'E'])
            .is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit() || "+-".contains(c)))
    };
    let end = text
        .char_indices()
        .find(|&(at, c)| !(c.is_ascii_digit() || "._+-".contains(c) || is_exponent(at)))
        .map_or(text.len(), |(at, _)| at);
    (text[..end].replace('_', ""), text[end..].trim_start())
}

/// Splits `req/min`, `requests per hour` or `rps` into what is counted and the period.
fn split_period(words: &str) -> Option<(&str, &str)> {
    let lower = words.to_ascii_lowercase();
    let (at, width) = if let Some(at) = lower.find('/') {
        (at, 1)
    } else if let Some(at) = lower.rfind("per").filter(|&at| !lower[at..].starts_with("perat")) {
        (at, 3)
    } else {
        let before = lower.strip_suffix(['s', 'm', 'h', 'd'])?.strip_suffix('p')?;
        (before.ends_with(['r', 'q', 't', 'b']).then_some(before.len())?, 1)
    };
    Some((words[..at].trim(), words[at + width..].trim()))
}

fn multiplier(counted: &str) -> Result<u64, String> {
    let lower = counted.to_ascii_lowercase();
    for (prefix, factor) in MULTIPLIERS {
        let Some(noun) = lower.strip_prefix(prefix).map(str::trim) else { continue };
        if matches!(noun, "bit" | "bits") || (noun == "b" && counted.ends_with('b')) {
            return Err("a small b may mean bits; write bytes with a capital B, as in 5MB/s".into());
        }
        let singular = noun.strip_suffix('s').filter(|singular| singular.len() > 1);
        if NOUNS.contains(&noun) || singular.is_some_and(|singular| NOUNS.contains(&singular)) {
            return Ok(factor);
        }
    }
    Err(format!("{counted:?} is not understood after the count; leave it out"))
}

fn parse_period(text: &str) -> Result<Nanos, String> {
    let (units, name) = split_number(text)?;
    let name = name.to_ascii_lowercase();
    if ["mo", "month", "months", "y", "yr", "year", "years"].contains(&name.as_str()) {
        return Err(r#"months and years have no fixed length; write days, as in "100/30d""#.into());
    }
    let Some(&(unit, _)) = UNITS.iter().find(|(_, names)| names.contains(&name.as_str())) else {
        return Err(format!("the period {text:?} needs a unit: ms, s, min, h, day or week"));
    };
    // Whole numbers do not go through a float, which would round a long count of nanoseconds.
    if let Ok(whole) = split_digits(text).0.parse::<u64>() {
        return Ok(whole.saturating_mul(unit));
    }
    let units = units.unwrap_or(1.0);
    Ok(match fraction::meant_by(units) {
        Some((top, bottom)) => {
            time::saturate((u128::from(top) * u128::from(unit)).div_ceil(bottom.into()))
        }
        // Out of range: the cast gives zero or the maximum, and both are refused.
        None => units as Nanos,
    })
}

#[cfg(feature = "serde")]
impl serde::Serialize for Rate {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

#[cfg(feature = "serde")]
impl<'de> serde::Deserialize<'de> for Rate {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Text;

        impl serde::de::Visitor<'_> for Text {
            type Value = Rate;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(r#"a rate with its period, such as "100/min""#)
            }

            fn visit_str<E: serde::de::Error>(self, text: &str) -> Result<Rate, E> {
                text.parse().map_err(E::custom)
            }
        }

        deserializer.deserialize_str(Text)
    }
}
