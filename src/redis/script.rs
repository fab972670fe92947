//! What is said to `bucket.lua`, and what it answers.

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
        let now = Instant::now();
        let mut send = |name, script: &str| {
            let mut command =
                ::redis::Cmd::with_capacity(7 + 3 * verbs.len(), 128 + 32 * verbs.len());
            command.arg(name).arg(script).arg(1).arg(&limit.key);
            command.arg(limit.capacity).arg(limit.count).arg(limit.period);
            for &verb in verbs {
                command.arg(arguments(verb, now));
            }
            command.query::<Vec<i64>>(connection)
        };
        // `Script::invoke` would load it on every node of a cluster, and fail if any is down.
        let numbers = match send("EVALSHA", &self.hash) {
            Err(error) if error.kind() == ErrorKind::Server(ServerErrorKind::NoScript) => {
                send("EVAL", &self.source)
            }
            result => result,
        }?;
        let received = Instant::now();
        let Some((&time, waits)) =
            numbers.split_first().filter(|(_, waits)| waits.len() == verbs.len())
        else {
            return Err((
                ErrorKind::UnexpectedReturnType,
                "the script's answer has the wrong length",
            )
                .into());
        };
        let answer = |wait: &i64| Answer {
            is_refusal: *wait < 0,
            turn: time.unsigned_abs().saturating_add(wait.unsigned_abs()),
            wait: Duration::from_micros(wait.unsigned_abs()),
            received,
        };
        Ok(waits.iter().map(answer).collect())
    }
}

fn arguments(verb: Verb, now: Instant) -> (&'static str, u64, u64) {
    match verb {
        Verb::Take { cost, asked, patience } => {
            let left = patience.saturating_sub(now.saturating_duration_since(asked));
            ("take", cost, time::saturate(left.as_micros()).min(LONGEST))
        }
        Verb::Peek { cost } => ("peek", cost, 0),
        Verb::Owe { tokens } => ("owe", tokens.min(MAX_COUNT), 0),
        Verb::Refund { tokens, granted } => ("refund", tokens.min(MAX_COUNT), granted),
        Verb::Pause { span } => ("pause", time::nanos(span).div_ceil(1_000).min(LONGEST), 0),
    }
}
