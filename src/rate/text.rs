//! Rates as people type them.

use std::fmt;
use std::str::FromStr;

use super::fraction;
use super::value::Rate;
use crate::ConfigError;
use crate::time::{self, Span};

/// No rate needs more text than this.
const MAX_LEN: usize = 200;

/// Longest first. A unit is written with its first name.
const UNITS: [(Span, &[&str]); 8] = [
    (Span::secs(7 * 86_400), &["week", "weeks", "w", "wk"]),
    (Span::secs(86_400), &["day", "days", "d"]),
    (Span::secs(3_600), &["h", "hr", "hrs", "hour", "hours"]),
    (Span::secs(60), &["min", "m", "mins", "minute", "minutes"]),
    (Span::secs(1), &["s", "sec", "secs", "second", "seconds"]),
    (Span::millis(1), &["ms", "msec", "millisecond", "milliseconds"]),
    (Span::micros(1), &["us", "µs", "μs", "microsecond", "microseconds"]),
    (Span(1), &["ns", "nanosecond", "nanoseconds"]),
];

/// Longest first, so that `ki` is not read as `k`.
const MULTIPLIERS: [(&str, u64); 15] = [
    ("thousand", 1_000),
    ("trillion", 1_000_000_000_000),
    ("billion", 1_000_000_000),
    ("hundred", 100),
    ("million", 1_000_000),
    ("dozen", 12),
    ("giga", 1_000_000_000),
    ("kilo", 1_000),
    ("mega", 1_000_000),
    ("gi", 1 << 30),
    ("ki", 1 << 10),
    ("mi", 1 << 20),
    ("g", 1_000_000_000),
    ("k", 1_000),
    ("m", 1_000_000),
];

/// What may follow a multiplier with no space between, in the singular. Other words that start
/// like a multiplier, such as `keys` and `messages`, are not read as one.
const JOINED_NOUNS: [&str; 20] = [
    "",
    "r",
    "q",
    "t",
    "b",
    "bit",
    "byte",
    "req",
    "request",
    "query",
    "queries",
    "call",
    "tok",
    "token",
    "op",
    "operation",
    "msg",
    "message",
    "event",
    "point",
];

/// Words that change the count in a way that is not read here, so they must not pass for a noun.
const UNREAD_MAGNITUDES: [&str; 22] = [
    "tb", "tib", "ti", "pb", "pib", "bn", "bil", "mn", "mm", "mil", "mio", "mln", "lakh", "crore",
    "kibibyte", "mebibyte", "gibibyte", "terabyte", "tebibyte", "petabyte", "octet", "percent",
];

/// The words that may stand before the period, besides "/" and "per".
const BEFORE_PERIOD: [&str; 5] = ["every", "each", "a", "an", "in"];

impl FromStr for Rate {
    type Err = ConfigError;

    fn from_str(text: &str) -> Result<Self, ConfigError> {
        if text.trim().len() > MAX_LEN {
            let start = &text[..text.floor_char_boundary(40)];
            let cause = format!("it goes on for {} bytes, and {MAX_LEN} is the most", text.len());
            return Err(ConfigError::new("rate", start, cause));
        }
        parse(text).map_err(|cause| ConfigError::new("rate", text, cause))
    }
}

/// Text that parses back to the same rate.
impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (unit, names) = UNITS
            .iter()
            .find(|(unit, _)| self.period.0.is_multiple_of(unit.0))
            .expect("a nanosecond divides every period");
        f.pad(&match self.period.0 / unit.0 {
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
    if let Some(rates) = as_list(text) {
        let cause = "it is several limits, so make one algorithm for each and use them as a tuple";
        return Err(format!("{cause}: {rates}"));
    }
    if text.contains(',') {
        return Err("a comma may mean thousands or decimals; write 1000 or 1.5".into());
    }
    let (count, words) = split_number(text)?;
    let count = count.ok_or(r#"it must start with a count, as in "100/min""#)?;
    let (counted, period) = split_period(words)
        .ok_or(r#"it has no period after "/" or "per", as in "100/s" or "100 per minute""#)?;
    // Apart from the count, as in "500 B/s", or in "Bps", a lone B is the symbol for bytes.
    let is_apart = text[..text.len() - words.len()].ends_with(char::is_whitespace);
    let is_bytes = counted == "B" && (is_apart || words.eq_ignore_ascii_case("bps"));
    let count = match multiplier(if is_bytes { "bytes" } else { counted })? {
        1 => count,
        // In fractions, so that 1.1k is the whole number 1100.
        factor => fraction::meant_by(count).map_or(count * factor as f64, |(top, bottom)| {
            (u128::from(top) * u128::from(factor)) as f64 / bottom as f64
        }),
    };
    Ok(Rate::checked(count, parse_period(period)?)?)
}

/// If `text` is a list of things that look like rates, gives them as a tuple.
fn as_list(text: &str) -> Option<String> {
    let text = text.replace(" and ", ";").replace(" AND ", ";");
    let items: Vec<_> = text.split([';', ',', '&', '|', '\n']).map(str::trim).collect();
    let is_rate = |item: &&str| split_period(item).is_some();
    let items: Vec<_> = items.into_iter().filter(is_rate).map(|item| format!("{item:?}")).collect();
    (items.len() > 1).then(|| format!("({})", items.join(", ")))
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
    let is_letter = |c: char| c.is_alphabetic();
    let whole_word = |word: &str| {
        let stands_alone = |&(at, _): &(usize, &str)| {
            !lower[..at].ends_with(is_letter) && !lower[at + word.len()..].starts_with(is_letter)
        };
        lower.rmatch_indices(word).find(stands_alone).map(|(at, _)| (at, word.len()))
    };
    // These two may be run together with their neighbours, but "operations" holds no "per".
    let run_together = |word: &str| {
        let at = lower.rfind(word).filter(|&at| !lower[at..].starts_with("perat"))?;
        Some((at, word.len()))
    };
    let short_form = || {
        let before = lower.strip_suffix(['s', 'm', 'h', 'd'])?.strip_suffix('p')?;
        // "ops" is a plural, and a long word that ends so is no abbreviation.
        let letters = before.rsplit(|c| !is_letter(c)).next()?;
        ((1..=4).contains(&letters.len()) && !letters.ends_with('o')).then_some((before.len(), 1))
    };
    let (at, width) = (lower.find('/').map(|at| (at, 1)))
        .or_else(|| whole_word("per"))
        .or_else(|| BEFORE_PERIOD.into_iter().find_map(whole_word))
        .or_else(|| run_together("every"))
        .or_else(|| run_together("per"))
        .or_else(short_form)?;
    Some((words[..at].trim(), words[at + width..].trim()))
}

/// Reads what stands between the count and the period. Only a multiplier at its start has an
/// effect, so any other word that could change the count is an error.
fn multiplier(counted: &str) -> Result<u64, String> {
    let is_one_of = |word: &str, list: &[&str]| {
        let singular = word.strip_suffix('s').filter(|singular| singular.len() > 1);
        list.contains(&word) || singular.is_some_and(|singular| list.contains(&singular))
    };
    let split = |word: &str| {
        MULTIPLIERS.into_iter().find_map(|(prefix, factor)| {
            let noun = word.strip_prefix(prefix)?;
            is_one_of(noun, &JOINED_NOUNS).then(|| (factor, noun.to_owned()))
        })
    };
    let mut factor = 1;
    for (index, typed) in counted.split_whitespace().enumerate() {
        let word = typed.to_ascii_lowercase();
        let (times, noun) = split(&word).unwrap_or((1, word));
        if noun == "b" && times == 1 && index == 0 {
            return Err(
                "B may mean bytes or billions; write \"bytes\", or G for billions, as in \"1G/min\""
                    .into(),
            );
        } else if is_one_of(&noun, &["bit"]) || (noun == "b" && typed.ends_with('b')) {
            return Err("a small b may mean bits; write bytes with a capital B, as in 5MB/s".into());
        }
        let is_word = noun.chars().all(|c| c.is_alphabetic() || "-_".contains(c));
        // A lone T may be tokens or trillions. Before a noun it can only be the latter.
        let is_trillions = noun == "t" && counted.split_whitespace().count() > index + 1;
        let is_magnitude =
            is_one_of(&noun, &UNREAD_MAGNITUDES) || noun.ends_with("bit") || noun.ends_with("bits");
        if !is_word || is_magnitude || is_trillions || (times > 1 && index > 0) {
            return Err(format!(
                "{typed:?} is not understood after the count; write the count in digits"
            ));
        }
        factor *= times;
    }
    Ok(factor)
}

/// Reads one or more numbers with their units, such as `15 minutes` or `1m30s`.
fn parse_period(text: &str) -> Result<Span, String> {
    let mut period = Span::ZERO;
    let mut rest = text;
    let mut last_unit = Span::FOREVER;
    loop {
        let (digits, (units, after)) = (split_digits(rest).0, split_number(rest)?);
        let (typed, after) =
            after.split_at(after.find(|c: char| !c.is_alphabetic()).unwrap_or(after.len()));
        let name = typed.to_ascii_lowercase();
        rest = after.trim_start();
        if ["mo", "month", "months", "y", "yr", "year", "years"].contains(&name.as_str()) {
            return Err(
                r#"months and years have no fixed length; write days, as in "100/30d""#.into()
            );
        } else if typed == "M" && units.is_some() && period == Span::ZERO && rest.is_empty() {
            return Err(r#"M may mean minutes or months; write "min", or days as in "30d""#.into());
        }
        // Each unit after the first is shorter than the one before, and has a number.
        let is_in_order =
            |unit: Span| unit < last_unit && (units.is_some() || period == Span::ZERO);
        let unit =
            UNITS.iter().find(|(unit, names)| names.contains(&name.as_str()) && is_in_order(*unit));
        let Some(&(unit, _)) = unit else {
            return Err(format!("the period {text:?} needs a unit: ms, s, min, h, day or week"));
        };
        // Whole numbers do not go through a float, which would round a long count of nanoseconds.
        let span = match (digits.parse(), units.unwrap_or(1.0)) {
            (Ok(whole), _) => unit.times(whole),
            (_, ..0.0) => return Ok(Span::ZERO),
            (_, units) => Span(fraction::meant_by(units).map_or(units as u64, |(top, bottom)| {
                time::saturate((u128::from(top) * u128::from(unit.0)).div_ceil(bottom.into()))
            })),
        };
        period = period + span;
        last_unit = unit;
        if rest.is_empty() {
            return Ok(period);
        }
    }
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
