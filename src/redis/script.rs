//! What is said to `bucket.lua`, and what it answers.

use std::ffi::CStr;
use std::time::{Duration, Instant};

use ::redis::{ConnectionLike, ErrorKind, RedisResult, ServerErrorKind};

use crate::rate::{MAX_COUNT, checked_capacity};
use crate::{ConfigError, Rate, time};

pub(super) const SOURCE: &str = include_str!("bucket.lua");

/// Microseconds on the server's clock.
pub(super) type Micros = u64;

/// About 70 years: added to the time, it still fits the whole numbers of a Lua double.
const LONGEST: Micros = 1 << 51;

/// One bucket as the script knows it. It refills `count` tokens every `period`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Limit {
    pub(super) key: Vec<u8>,
    pub(super) capacity: u64,
    count: u64,
    period: Micros,
}

impl Limit {
    pub(super) fn new(key: Vec<u8>, capacity: u64, rate: Rate) -> Result<Self, ConfigError> {
        let cause = "a shared bucket refills from one token in 70 years to 2^53 in a microsecond";
        let (count, period) =
            rate.per(1_000, LONGEST).ok_or_else(|| ConfigError::new("rate", rate, cause))?;
        Ok(Self { key, capacity: checked_capacity(capacity)?, count, period })
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Verb {
    /// Reserves a turn, unless it lies more than `patience` after `asked`.
    Take {
        cost: u64,
        asked: Instant,
        patience: Duration,
    },
    Peek {
        cost: u64,
    },
    Owe {
        tokens: u64,
    },
    Refund {
        tokens: u64,
        granted: Micros,
    },
    Pause {
        span: Duration,
    },
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Answer {
    pub(super) is_refusal: bool,
    /// The turn on the server's clock.
    pub(super) turn: Micros,
    /// How far off the turn was when the server decided.
    pub(super) wait: Duration,
    /// When the answer arrived, which is after the server decided.
    pub(super) received: Instant,
}

impl Answer {
    pub(super) fn wait_left(&self) -> Duration {
        self.wait.saturating_sub(self.received.elapsed())
    }
}

pub(super) struct Script {
    source: String,
    hash: String,
}

impl Script {
    pub(super) fn new(source: &str) -> Self {
        Self { source: source.into(), hash: ::redis::Script::new(source).get_hash().into() }
    }

    /// Has the server judge each of `verbs` on its own, in order, in one round trip.
    pub(super) fn run(
        &self,
        connection: &mut dyn ConnectionLike,
        limit: &Limit,
        verbs: &[Verb],
    ) -> RedisResult<Vec<Answer>> {
        let request = request(limit, verbs);
        let mut send = |name, script: &str| {
            let mut command = ::redis::Cmd::with_capacity(5, 128 + request.len());
            command
                .arg(name)
                .arg(script)
                .arg(1)
                .arg(&limit.key)
                .arg(&request)
                .query::<Vec<u8>>(connection)
        };
        // `Script::invoke` would load it on every node of a cluster, and fail if any is down.
        let reply = match send("EVALSHA", &self.hash) {
            Err(error) if error.kind() == ErrorKind::Server(ServerErrorKind::NoScript) => {
                send("EVAL", &self.source)
            }
            result => result,
        }?;
        let received = Instant::now();
        let numbers = reply.as_chunks().0.split_first();
        let Some((time, waits)) = numbers.filter(|(_, waits)| waits.len() == verbs.len()) else {
            let cause = "the script's answer has the wrong length";
            return Err((ErrorKind::UnexpectedReturnType, cause).into());
        };
        let time = f64::from_le_bytes(*time) as Micros;
        let answer = |wait: f64| Answer {
            is_refusal: wait < 0.0,
            turn: time.saturating_add(wait.abs() as Micros),
            wait: Duration::from_micros(wait.abs() as Micros),
            received,
        };
        Ok(waits.iter().copied().map(f64::from_le_bytes).map(answer).collect())
    }
}

/// The script's one argument. No number is above 2^53, so each is exact as a double.
fn request(limit: &Limit, verbs: &[Verb]) -> Vec<u8> {
    let double = |number: u64| (number as f64).to_le_bytes();
    let (now, mut request) = (Instant::now(), Vec::with_capacity(24 * (1 + verbs.len())));
    request.extend([limit.capacity, limit.count, limit.period].map(double).as_flattened());
    for &verb in verbs {
        let (name, amount, detail) = arguments(verb, now);
        request.extend(name.to_bytes_with_nul());
        request.extend([amount, detail].map(double).as_flattened());
    }
    request
}

fn arguments(verb: Verb, now: Instant) -> (&'static CStr, u64, u64) {
    match verb {
        Verb::Take { cost, asked, patience } => {
            let left = patience.saturating_sub(now.saturating_duration_since(asked));
            (c"take", cost, time::saturate(left.as_micros()).min(LONGEST))
        }
        Verb::Peek { cost } => (c"peek", cost, 0),
        Verb::Owe { tokens } => (c"owe", tokens.min(MAX_COUNT), 0),
        Verb::Refund { tokens, granted } => (c"refund", tokens.min(MAX_COUNT), granted),
        Verb::Pause { span } => (c"pause", time::nanos(span).div_ceil(1_000).min(LONGEST), 0),
    }
}
