//! The rate that an upstream takes, learned from its 429s alone.
//!
//! A pace is an even drip on top of the configured limit, so it suits any algorithm. Its one idea
//! is to measure: stray 429s mean nothing, but a *run* of them shows that the upstream has nothing
//! left, so what it accepted between two runs, over that time, is its rate.
//!
//! Each run ends an *episode*. The next cruises just under the measure, and then probes upwards
//! until there is another run: later and more gently, the longer the measure has held.
//!
//! Speeds are weights per tick. The constants were tuned on the `pace` benchmark's named scenarios,
//! and on random upstreams from another seed than the one that it reports on.

mod curve;
mod drip;

use crate::time::{Instant, Span};
use curve::Curve;
use drip::Drip;

/// The score that makes a run, at 1 for each 429. Lower, and strays make runs; higher, and every
/// probe is refused more often.
const RUN: f64 = 4.0;

/// What each grant takes off the score, and so the share of 429s that passes for noise. Lower, and
/// noise slows the pace; higher, and so large a share can be refused for good.
const NOISE: f64 = 0.11;

/// A pause that the upstream asks for scores 1 more for each of these. Shorter, and strays with a
/// `Retry-After` make runs; longer, and a penalty never does, since nobody calls while it lasts.
const PAUSE_PER_REFUSAL: Span = Span::secs(10);

/// The share of the measure to cruise at. Lower wastes quota; higher never drains the upstream's
/// bucket, so that any jitter is refused.
const CRUISE: f64 = 0.99;

/// The share of what an episode knew that the next keeps, whatever it measures. Lower, and one odd
/// episode in a window stalls the pace; higher, and a limit that fell takes many runs to reach.
const KEEPS: f64 = 0.5;

/// The same for the time that a shut upstream has cost. Lower, and a few short episodes let the next
/// probe run through a whole window; higher, and one outage slows every later probe.
const KEEPS_OF_LOSS: f64 = 0.85;

/// The shortest cruise is this many calls near the ceiling, plus as many round trips. Fewer, and a
/// probe runs away before its first 429 is back; more find a higher limit late.
const SHORTEST: f64 = 50.0;

/// After a run nobody calls for this many round trips. Fewer miss the 429s that are under way; more
/// leave the upstream idle.
const DRAIN: f64 = 1.5;

/// While the upstream is shut, each try waits this share of the time that it has been. Less is
/// refused more often; more sleeps through its opening.
const BACKOFF: f64 = 0.4;

/// The longest wait until the calls have shown that they are slow ones. Shorter spins on a slow
/// upstream; longer lets a hiccup stall a daily quota that is spent in bursts.
const FIRST_WAIT: Span = Span::secs(1);

/// A permit bears the time when it was served, which is up to this long after its turn.
const SERVED_WITHIN: Span = Span::millis(2);

/// A pace that holds nobody back is kept for so many grants or so long after its last 429. Less
/// forgets a run as it forms, or a measure within one window; more keeps the fast path shut.
const AFTER_STRAY: (u32, Span) = (100, Span::secs(30));
const AFTER_RUN: (u32, Span) = (5_000, Span::secs(600));

#[derive(Clone, Debug, Default)]
pub(crate) struct Pace {
    /// The configured speed. At this one the pace holds nobody back, and only goes on measuring.
    pub(crate) ceiling: f64,
    drip: Drip,
    phase: Phase,
    curve: Curve,
    score: f64,
    episode: Tally,
    /// Since the score was last zero. Cruising can only lower the episode's measure; this lifts it.
    run: Tally,
    /// The speed at this episode's first 429.
    first_refused_at: Option<f64>,
    /// What this episode has granted, at its estimate, and how much of that came back.
    taken: f64,
    refunded: f64,
    /// The last refund, if no grant came since. A refused call is settled just before its 429.
    last_refund: f64,
    /// The usual estimate of a refused call, and the share of an estimate that is really spent.
    usual_weight: f64,
    spent_share: f64,
    /// In ticks.
    round_trip: f64,
    resumes: Instant,
    calm_grants: u32,
}

#[derive(Clone, Copy, Debug, Default)]
enum Phase {
    /// There has been no run.
    #[default]
    Watching,
    /// A run has ended an episode at this speed, and its last answers are still to come.
    Draining { speed: f64, base: f64, proven: f64 },
    /// Calls have been going since this grant.
    Flowing(Instant),
    /// The first of them was refused. That says nothing of the rate, so the measure is kept.
    Shut,
}

/// What the upstream made of the calls that were granted from `since` on.
#[derive(Clone, Copy, Debug, Default)]
struct Tally {
    since: Instant,
    accepted: f64,
    /// In ticks, without the time in which nobody asked.
    busy: f64,
}

impl Tally {
    fn rate(&self) -> f64 {
        self.accepted / self.busy.max(1.0)
    }
}

/// A call that the upstream answered with a 429.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Refused {
    /// What it was estimated at, whatever it was settled at.
    pub(crate) weight: f64,
    pub(crate) granted: Instant,
    /// When the upstream takes calls again, as far as it has said.
    pub(crate) resumes: Instant,
    /// The longest that the pace may make any call wait.
    pub(crate) max_pause: Span,
}

fn ticks(span: Span) -> f64 {
    span.0 as f64
}

impl Pace {
    /// Whether it holds calls back now.
    pub(crate) fn is_slowing(&self) -> bool {
        self.drip.speed < self.ceiling
    }

    /// The share of the configured rate that it has settled on.
    pub(crate) fn share(&self) -> f64 {
        (self.drip.speed / self.ceiling).min(1.0)
    }

    pub(crate) fn is_forgotten(&self, now: Instant) -> bool {
        self.calm_grants > self.memory().0 || now > self.kept_until()
    }

    fn memory(&self) -> (u32, Span) {
        if let Phase::Watching = self.phase { AFTER_STRAY } else { AFTER_RUN }
    }

    fn kept_until(&self) -> Instant {
        self.turn(0.0, self.resumes) + self.memory().1
    }

    /// When a request is due behind others of this weight in all, who start at `from`. It is exact
    /// with none ahead, and otherwise never later than the true turn.
    pub(crate) fn turn(&self, weight_ahead: f64, from: Instant) -> Instant {
        if !self.is_slowing() {
            return from;
        }
        let first = self.drip.due().max(from);
        if weight_ahead <= self.drip.credit {
            return first;
        }
        let time = |weight: f64| self.curve.time(self.taken + weight, self.ceiling);
        let rounded_down = time(weight_ahead) - time(self.drip.credit) - 1.0;
        // Those ahead may be a single call.
        let turn = first + Span(rounded_down as u64).min(self.drip.longest_wait);
        // Something else may hold them up until the pace is forgotten.
        turn.min(self.kept_until()).max(first)
    }

    /// As [`turn`](Self::turn), but never earlier than the true turn, unless a 429 or a debt comes.
    pub(crate) fn latest(&self, weight_ahead: f64, from: Instant) -> Instant {
        let first = self.turn(0.0, from);
        // A higher ceiling can bring the curve back into force.
        let slowest = self.drip.speed.min(self.curve.speed(self.taken));
        if slowest >= self.ceiling || weight_ahead == 0.0 {
            return first;
        }
        // Both the first turn and the rest are rounded down to a tick.
        let rest = Span((weight_ahead / slowest + 2.0) as u64);
        (first + rest).min(Instant::NEVER - Span(1)).max(first)
    }

    /// Counts a grant that was due at `due`.
    pub(crate) fn take(slot: &mut Option<Self>, weight: f64, due: Instant) {
        slot.take_if(|pace| pace.is_forgotten(due));
        let Some(pace) = slot else { return };
        let idle_from = pace.drip.overflows().max(pace.resumes) + Span(pace.round_trip as u64);
        let mut busy = ticks(due.min(idle_from) - pace.drip.last_grant);
        if let Phase::Draining { .. } = pace.phase {
            pace.begin_episode(due);
            // An upstream with a small burst saves nothing up while the answers drain.
            busy = (busy - DRAIN * pace.round_trip).max(0.0);
        }
        if let Phase::Draining { .. } | Phase::Shut = pace.phase {
            pace.phase = Phase::Flowing(due);
        }
        for tally in [&mut pace.episode, &mut pace.run] {
            tally.accepted += weight;
            tally.busy += busy;
        }
        let speed = pace.curve.speed(pace.taken);
        pace.drip.take(weight, due, (speed < pace.ceiling).then_some(speed));
        pace.taken += weight;
        pace.last_refund = 0.0;
        pace.score = (pace.score - NOISE).max(0.0);
        pace.calm_grants += u32::from(!pace.is_slowing());
    }

    /// A grant turned out to weigh this much more than its estimate, or less.
    pub(crate) fn settle(&mut self, extra_weight: f64) {
        self.last_refund = (-extra_weight).max(0.0);
        self.refunded += self.last_refund;
        self.episode.accepted += extra_weight;
        self.run.accepted += extra_weight;
        if let Phase::Flowing(_) = self.phase {
            self.drip.settle(extra_weight);
        }
        self.measure();
    }

    /// Learns from a 429, under a configured speed of `ceiling`.
    pub(crate) fn refused(slot: &mut Option<Self>, ceiling: f64, call: Refused, now: Instant) {
        slot.take_if(|pace| pace.is_forgotten(now));
        // However long its pause, one 429 is no run.
        let pause = if slot.is_some() { call.resumes - now } else { Span::ZERO };
        let pace = slot.get_or_insert_with(|| Self::watching(ceiling, call.weight, now));
        pace.count_refusal(call, now);
        let mut shut_for = 0.0;
        match pace.phase {
            Phase::Draining { .. } => pace.measure(),
            Phase::Shut => {}
            Phase::Flowing(first) if call.granted < first => {}
            Phase::Flowing(first) if call.granted <= first + SERVED_WITHIN => {
                shut_for = pace.run.busy;
                pace.phase = Phase::Shut;
                pace.hold(BACKOFF * (shut_for + pace.round_trip), now);
            }
            Phase::Watching | Phase::Flowing(_) => {
                pace.first_refused_at.get_or_insert(pace.drip.speed.min(pace.ceiling));
                if pace.score == 0.0 {
                    pace.run = Tally { since: now, ..Tally::default() };
                }
                pace.score += 1.0 + ticks(pause) / ticks(PAUSE_PER_REFUSAL);
                if pace.score >= RUN {
                    pace.end_episode(now);
                }
            }
        }
        pace.drip.limit_waits(call.max_pause, now);
        if let Phase::Draining { .. } | Phase::Shut = pace.phase {
            shut_for += ticks(pace.turn(0.0, pace.resumes) - now);
            pace.curve.shut_for = pace.curve.shut_for.max(shut_for);
        }
    }

    fn watching(ceiling: f64, weight: f64, now: Instant) -> Self {
        Self {
            ceiling,
            drip: Drip::open(now),
            curve: Curve::OPEN,
            episode: Tally { since: now, ..Tally::default() },
            usual_weight: weight,
            spent_share: 1.0,
            ..Self::default()
        }
    }

    fn count_refusal(&mut self, call: Refused, now: Instant) {
        let refund = std::mem::take(&mut self.last_refund).min(call.weight);
        for tally in [&mut self.episode, &mut self.run] {
            tally.accepted += refund - if call.granted >= tally.since { call.weight } else { 0.0 };
        }
        self.refunded -= refund;
        if self.taken > 0.0 {
            self.spent_share = (1.0 - self.refunded / self.taken).clamp(0.0, 1.0);
        }
        // It takes the time of an accepted call. If it took none, one 429 would draw the next.
        if let Phase::Flowing(_) = self.phase {
            self.drip.settle(refund - call.weight * (1.0 - self.spent_share));
        }
        self.usual_weight += (call.weight - self.usual_weight) / RUN;
        self.round_trip = ticks(now - call.granted);
        self.resumes = self.resumes.max(call.resumes);
        self.calm_grants = 0;
    }

    /// Waits for these ticks, and for one call's at least.
    fn hold(&mut self, time: f64, now: Instant) {
        let one_call = self.drip.time_for(self.usual_weight * self.spent_share);
        self.drip.hold(now + Span(time as u64).max(one_call));
    }

    fn end_episode(&mut self, now: Instant) {
        let speed = self.drip.speed.min(self.ceiling);
        let proven = self.curve.proven() + self.taken;
        self.phase = Phase::Draining { speed, base: self.curve.base.min(speed), proven };
        let is_burst = self.episode.accepted > self.ceiling * self.episode.busy;
        let watched = if is_burst { Span::ZERO } else { Span(self.episode.busy as u64) };
        self.drip.longest_wait = watched.max(FIRST_WAIT);
        self.curve.shut_for *= KEEPS_OF_LOSS;
        self.score = 0.0;
        self.taken = 0.0;
        self.measure();
        self.hold(DRAIN * self.round_trip, now);
    }

    /// Plans the next episode by the one that is draining, as far as its answers have come.
    fn measure(&mut self) {
        let Phase::Draining { speed, base, proven } = self.phase else { return };
        // What a probe gains after its first 429 may be taken from the upstream's other clients.
        let in_run = self.run.rate().min(self.first_refused_at.unwrap_or(speed) / CRUISE);
        let measure = self.episode.rate().max(in_run).max(KEEPS * base).min(speed);
        let speed = (CRUISE * measure).max(f64::EPSILON * self.ceiling);
        let agreement = (speed / base).min(base / speed);
        // The further under the ceiling, the more there is to win by probing soon.
        let call = (speed / self.ceiling).sqrt() * self.usual_weight.max(1.0);
        let shortest = SHORTEST * (call + speed * self.round_trip);
        let proven = agreement.powi(2) * proven;
        self.curve = Curve { base: speed, shortest, proven, ..self.curve };
        self.drip.speed = speed;
    }

    fn begin_episode(&mut self, now: Instant) {
        let busy = KEEPS * self.episode.busy;
        self.episode = Tally { since: now, accepted: busy * self.curve.base / CRUISE, busy };
        self.run = Tally { since: now, ..Tally::default() };
        self.first_refused_at = None;
        self.refunded = 0.0;
    }
}

#[cfg(test)]
mod tests;
