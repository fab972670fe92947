//! Finding the remaining counts among a response's headers.
//!
//! Nearly every upstream spreads a count over a family of headers whose names differ in one word.
//! The IETF and Shopify put it in a single field.

use std::time::Duration;

use sfv::{BareItem, Dictionary, Item, List, ListEntry, Parser};

use super::values::{Headers, count, millis, number, seconds};
use crate::feedback::quota::Refill;

const UNNAMED: &str = "default";

/// How long a count holds that comes with neither a reset nor a window.
const UNSTATED_RESET: Duration = Duration::from_secs(1);

/// As much of one count as a response states.
pub(super) struct Stated {
    pub(super) name: String,
    pub(super) remaining: Option<u64>,
    pub(super) reset: Duration,
    pub(super) refill: Refill,
}

impl Stated {
    /// It takes a remaining count or a reset to say anything.
    fn new(name: &str, remaining: Option<u64>, reset: Option<Duration>) -> Option<Self> {
        let refill = if reset.is_some() { Refill::AtReset } else { Refill::Unstated };
        let reset = reset.or(remaining.map(|_| UNSTATED_RESET))?;
        Some(Self { name: name.to_owned(), remaining, reset, refill })
    }
}

/// For a response that states no count, this looks once at each name and allocates nothing.
pub(super) fn read(headers: Headers) -> Vec<Stated> {
    let mut counts = Vec::new();
    for name in headers.0.keys().filter(|name| name.as_str().contains("limit")) {
        let values = headers.all(name);
        match name.as_str() {
            "ratelimit" => counts.extend(values.flat_map(ietf)),
            "x-shopify-shop-api-call-limit" => counts.extend(values.filter_map(shopify)),
            name => counts.extend(Family::led_by(name, headers).iter().flat_map(Family::read)),
        }
    }
    counts
}

/// The headers whose names are `vendor`, `before`, one word such as `reset`, and `after`.
struct Family<'a> {
    headers: Headers<'a>,
    /// It ends with `ratelimit` or `rate-limit`.
    vendor: &'a str,
    before: &'a str,
    after: &'a str,
}

impl<'a> Family<'a> {
    /// A family is led by its `remaining`, or by its reset if it has none, so that it is read once.
    fn led_by(name: &'a str, headers: Headers<'a>) -> Option<Self> {
        let end_of = |mark: &str| Some(name.find(mark)? + mark.len());
        let (vendor, rest) = name.split_at(end_of("ratelimit").or_else(|| end_of("rate-limit"))?);
        let around = |word: &str| {
            let (before, after) = rest.split_once(word)?;
            Some(Self { headers, vendor, before, after })
        };
        around("-remaining").or_else(|| {
            let family = around("-reset-after").or_else(|| around("-reset"))?;
            family.get("remaining").is_none().then_some(family)
        })
    }

    fn header(&self, word: &str) -> String {
        [self.vendor, self.before, "-", word, self.after].concat()
    }

    fn get(&self, word: &str) -> Option<&'a str> {
        self.headers.first(self.header(word))
    }

    /// A gateway may add its own count under the same headers. Each then has its own reset, or else
    /// the lowest is taken.
    fn read(&self) -> Vec<Stated> {
        let all = |word| self.headers.all(self.header(word));
        let reset_word = if self.get("reset-after").is_some() { "reset-after" } else { "reset" };
        if all("remaining").count() == all(reset_word).count() {
            let pairs = all("remaining").map(leading_count).zip(all(reset_word));
            return pairs.filter_map(|(left, reset)| self.stated(left, Some(reset))).collect();
        }
        let lowest = all("remaining").filter_map(leading_count).min();
        self.stated(lowest, self.get(reset_word)).into_iter().collect()
    }

    fn stated(&self, remaining: Option<u64>, reset: Option<&str>) -> Option<Stated> {
        let counted = [self.before, self.after].concat();
        let name = counted.strip_prefix('-').or_else(|| self.get("resource"));
        let name = name.or_else(|| self.get("bucket")).unwrap_or(UNNAMED);
        let Some(reset) = reset else {
            let window = self.window();
            let refill = if window.is_some() { Refill::WithinWindow } else { Refill::Unstated };
            return Some(Stated { refill, ..Stated::new(name, remaining, window)? });
        };
        let mut stated = Stated::new(name, remaining, Some(self.headers.until_reset(reset)?))?;
        // These are the model APIs' buckets, whose reset says when they are full.
        if counted.ends_with("-requests") || counted.ends_with("-tokens") {
            stated.refill = Refill::Steadily(self.get("limit").and_then(leading_count));
        }
        Some(stated)
    }

    /// The length of the window, which is the latest that its reset can be.
    fn window(&self) -> Option<Duration> {
        let mut parameters = self.get("remaining")?.split(';');
        match parameters.find_map(|parameter| parameter.trim().strip_prefix("w=")) {
            Some(window) => seconds(number(window)?),
            None => millis(self.get("interval-milliseconds")?),
        }
    }
}

/// Reads `76` and `76;w=21600`.
fn leading_count(text: &str) -> Option<u64> {
    count(text.split(';').next()?)
}

/// Reads what is used and the size: `32/40`.
fn shopify(text: &str) -> Option<Stated> {
    let (used, size) = text.split_once('/')?;
    Stated::new(UNNAMED, Some(count(size)?.saturating_sub(count(used)?)), None)
}

/// Reads `"burst";r=50;t=30, "daily";r=900`, and draft 7's `limit=100, remaining=50, reset=30`.
fn ietf(text: &str) -> Vec<Stated> {
    if let Ok(policies) = Parser::new(text).parse::<List>() {
        return policies.iter().filter_map(item).filter_map(ietf_policy).collect();
    }
    let members = Parser::new(text).parse::<Dictionary>().unwrap_or_default();
    let member = |key: &str| members.get(key).and_then(item).map(|it| &it.bare_item);
    ietf_count(UNNAMED, member("remaining"), member("reset")).into_iter().collect()
}

/// Later drafts have `a` for `r`, and `w` for `t`.
fn ietf_policy(policy: &Item) -> Option<Stated> {
    let quoted = policy.bare_item.as_string().map(|name| name.as_str());
    let bare = policy.bare_item.as_token().map(|name| name.as_str());
    let either = |keys: [&str; 2]| keys.into_iter().find_map(|key| policy.params.get(key));
    ietf_count(quoted.or(bare).unwrap_or(UNNAMED), either(["r", "a"]), either(["t", "w"]))
}

fn ietf_count(name: &str, left: Option<&BareItem>, reset: Option<&BareItem>) -> Option<Stated> {
    let whole = |value: &BareItem| u64::try_from(i64::from(value.as_integer()?)).ok();
    let reset = match reset {
        Some(reset) => Some(seconds(whole(reset)? as f64)?),
        None => None,
    };
    Stated::new(name, left.and_then(whole), reset)
}

fn item(entry: &ListEntry) -> Option<&Item> {
    match entry {
        ListEntry::Item(item) => Some(item),
        ListEntry::InnerList(_) => None,
    }
}
