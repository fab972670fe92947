//! The rate that an upstream takes, learned from its 429s alone.
//!
//! A pace is an even drip on top of the configured limit, so it suits any algorithm. It appears at
//! the first 429, and runs in *episodes*, each of which ends with a 429:
//!
//! - The upstream had nothing left at both ends of an episode, so what it accepted in between,
//!   over that time, is an estimate of its rate.
//! - The next episode starts a little under the estimate, stays near it for a while, and then grows
//!   ever faster. It grows by grants and not by seconds, so idle time earns nothing.
//! - The first estimate is only a guess. If the upstream takes it, the pace searches upwards quickly.
//! - The more calls an episode had refused, the longer the next stays near the estimate.
//! - If the very first call after a 429 is refused too, a window is shut. Single calls then probe
//!   it at growing intervals, and the estimate is kept for when it opens.
//!
//! The constants were tuned in the `pace` benchmark's simulation.

use crate::time::{Instant, Span};

/// The first estimate, as a share of the configured rate.
const FIRST_ESTIMATE: f64 = 0.2;

/// The search from there begins after this many grants, and grows by this much with each further
/// one, but only by so much in the time that an answer takes.
const SEARCH_AFTER: f64 = 10.0;
const SEARCH_PER_GRANT: f64 = 0.02;
const SEARCH_PER_ANSWER: f64 = 0.1;

/// A search overshoots, so only this share of its last speed is the next estimate. It overshoots
/// more in a window, which takes any speed until it shuts.
const SEARCH_KEEPS: f64 = 0.85;
const SEARCH_KEEPS_IN_WINDOW: f64 = 0.55;

/// An episode is measured once it has accepted this many grants. Shorter ones run together.
const SHORTEST_EPISODE: f64 = 5.0;

/// One short episode can measure far too little, so the estimate keeps at least this share of
/// itself. Each time in a row that this is not enough, it may fall by that much more.
const KEEPS: f64 = 0.9;
const KEEPS_LESS: f64 = 0.97;

/// The curve of an episode: how far it starts under the estimate, its slope, and how sharply it
/// rises after it has got there.
const DIP: f64 = 0.09;
const SLOPE: f64 = 0.017;
const RISE: f64 = 0.024;

/// For each call that was refused, the pace takes this many grants to get back to the estimate.
const GRANTS_PER_REFUSAL: f64 = 115.0;
const MOST_GRANTS: f64 = 10_000.0;

/// Each probe waits this much longer than the last, and the next shut window starts from this
/// share of where the last one ended.
const PROBE_GROWTH: f64 = 1.15;
const PROBE_MEMORY: f64 = 0.3;

/// A pace is forgotten after no grant for this long, or after this many at the configured rate.
const QUIET: Span = Span::secs(600);
const CALM_GRANTS: u32 = 5_000;

/// Speeds are weights per tick.
#[derive(Clone, Debug)]
pub(crate) struct Pace {
    speed: f64,
    /// The configured speed. At this one the pace holds nobody back, and only goes on measuring.
    pub(crate) ceiling: f64,
    estimate: f64,
    keeps: f64,
    /// When the next grant is due.
    next: Instant,
    /// The grants that it takes to get back to the estimate, and how many of them have been made.
    scale: f64,
    steps: f64,
    calm_grants: u32,
    /// How long the last 429 took to come back.
    answer_time: Span,
    probe_interval: Span,
    is_probing: bool,
    last_cut: Cut,
    episode: Episode,
}

/// The last 429 that was news, and the grants since.
#[derive(Clone, Copy, Debug)]
struct Cut {
    time: Instant,
    first_grant: Instant,
    last_grant: Instant,
    granted: f64,
}

#[derive(Clone, Copy, Debug, Default)]
struct Episode {
    /// The first has only a guess for an estimate, and begins with the flood that was sent unpaced.
    follows_another: bool,
    accepted: f64,
    /// In ticks, without the time in which nobody asked.
    elapsed: f64,
    refusals: f64,
}

/// A call that the upstream answered with a 429.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Refused {
    /// What it was estimated at, whatever it was settled at.
    pub(crate) weight: f64,
    pub(crate) granted: Instant,
    /// When the upstream takes calls again, as far as it has said.
    pub(crate) resumes: Instant,
    /// The longest that the pace may make the next call wait.
    pub(crate) max_pause: Span,
}

fn scaled(span: Span, factor: f64) -> Span {
    Span((span.0 as f64 * factor) as u64)
}

impl Pace {
    /// The share of the configured rate that it lets through.
    pub(crate) fn share(&self) -> f64 {
        self.speed / self.ceiling
    }

    pub(crate) fn is_forgotten(&self, now: Instant) -> bool {
        now > self.next + QUIET || self.calm_grants > CALM_GRANTS
    }

    /// When a request is due behind others of this weight in all, who start at `from`.
    pub(crate) fn turn(&self, weight_ahead: f64, from: Instant) -> Instant {
        if self.speed < self.ceiling {
            self.next.max(from) + self.time_for(weight_ahead)
        } else {
            from
        }
    }

    fn time_for(&self, weight: f64) -> Span {
        Span((weight / self.speed) as u64)
    }

    /// How far the search has grown beyond the first guess, as an exponent.
    fn search(&self) -> f64 {
        if self.episode.follows_another {
            return 0.0;
        }
        let unrefused = self.last_cut.last_grant - self.last_cut.first_grant;
        let answers = unrefused.0 as f64 / self.answer_time.0.max(1) as f64;
        let by_grants = SEARCH_PER_GRANT * (self.steps - SEARCH_AFTER);
        by_grants.min(SEARCH_PER_ANSWER * (answers - 2.0)).max(0.0)
    }

    /// Counts a grant that was due at `due`.
    pub(crate) fn take(slot: &mut Option<Self>, weight: f64, due: Instant) {
        slot.take_if(|pace| pace.is_forgotten(due));
        let Some(pace) = slot else { return };
        let Self { last_cut: cut, episode, .. } = pace;
        episode.elapsed += (due.min(pace.next + pace.answer_time) - cut.last_grant).0 as f64;
        episode.accepted += weight;
        (cut.first_grant, cut.last_grant, cut.granted) =
            (cut.first_grant.min(due), due, cut.granted + weight);

        pace.steps += 1.0;
        let past_estimate = pace.steps / pace.scale - 1.0;
        let bend = if past_estimate < 0.0 { DIP } else { RISE };
        let growth = bend * past_estimate.powi(3) + SLOPE * (past_estimate + 1.0);
        pace.speed = (pace.estimate * (growth + pace.search()).exp()).min(pace.ceiling);
        pace.calm_grants += u32::from(pace.speed >= pace.ceiling);

        // Nobody follows a probe until its answer has had time to come.
        let is_probe = std::mem::take(&mut pace.is_probing);
        pace.next = due
            + pace.time_for(weight).max(scaled(pace.answer_time, if is_probe { 1.5 } else { 0.0 }));
    }

    /// A grant turned out to weigh this much more than its estimate, or less.
    pub(crate) fn settle(&mut self, extra_weight: f64) {
        let change = self.time_for(extra_weight.abs());
        self.next = if extra_weight > 0.0 { self.next + change } else { self.next - change };
        self.episode.accepted += extra_weight;
    }

    /// Learns from a 429, under a configured speed of `ceiling`.
    pub(crate) fn refused(slot: &mut Option<Self>, ceiling: f64, call: Refused, now: Instant) {
        let Refused { weight, granted, resumes, max_pause } = call;
        slot.take_if(|pace| pace.is_forgotten(now));
        let (pace, wait) = match slot {
            // A call that left before the last cut says nothing new about the rate.
            Some(pace) if granted <= pace.last_cut.time && granted < pace.last_cut.first_grant => {
                if pace.episode.follows_another {
                    pace.episode.accepted -= weight;
                    pace.episode.refusals += 1.0;
                }
                return;
            }
            Some(pace) => {
                let wait = pace.cut(weight, granted, now);
                (pace, wait)
            }
            None => {
                let pace = slot.insert(Self::new(ceiling, now));
                let wait = pace.time_for(weight);
                (pace, wait)
            }
        };
        (pace.answer_time, pace.calm_grants) = (now - granted, 0);
        pace.last_cut =
            Cut { time: now, first_grant: Instant::NEVER, granted: 0.0, ..pace.last_cut };
        pace.next = resumes.max(now + wait.min(max_pause));
    }

    fn new(ceiling: f64, now: Instant) -> Self {
        Self {
            speed: FIRST_ESTIMATE * ceiling,
            ceiling,
            estimate: FIRST_ESTIMATE * ceiling,
            keeps: KEEPS,
            next: now,
            scale: GRANTS_PER_REFUSAL,
            steps: 0.0,
            calm_grants: 0,
            answer_time: Span::ZERO,
            probe_interval: Span::ZERO,
            is_probing: false,
            last_cut: Cut { time: now, first_grant: Instant::NEVER, last_grant: now, granted: 0.0 },
            episode: Episode::default(),
        }
    }

    /// Slows down after a 429 that is news, and says how long the next call waits.
    fn cut(&mut self, weight: f64, granted: Instant, now: Instant) -> Span {
        self.episode.accepted -= weight;
        self.episode.refusals += 1.0;
        let (interval, since_first) = (self.time_for(weight), granted - self.last_cut.first_grant);
        self.is_probing = since_first <= scaled(interval, 0.35);
        if self.is_probing {
            self.probe_interval = scaled(self.probe_interval.max(interval), PROBE_GROWTH)
                .max(scaled(now - granted, 0.3));
            self.steps = self.steps.min(self.scale);
        } else {
            if self.search() > 0.0 {
                let is_window = self.probe_interval > Span::ZERO;
                let keeps = if is_window { SEARCH_KEEPS_IN_WINDOW } else { SEARCH_KEEPS };
                self.estimate = self.estimate.max(keeps * self.speed);
            }
            self.probe_interval = scaled(self.probe_interval.min(since_first), PROBE_MEMORY);
            self.steps = 0.0;
            self.measure(weight, granted);
        }
        self.speed = (self.estimate * (1.0 - DIP)).min(self.ceiling * (1.0 - DIP));
        if self.is_probing { self.probe_interval } else { interval }
    }

    /// Ends the episode at the grant that was refused, if it is long enough to measure.
    fn measure(&mut self, weight: f64, granted: Instant) {
        let Self { last_cut: cut, episode, .. } = *self;
        // What was granted after that one belongs to the next episode.
        let later = (cut.last_grant - granted).0 as f64;
        let under_way = (cut.granted - weight).max(0.0) * later
            / ((cut.last_grant - cut.first_grant).0 as f64).max(1.0);
        if episode.accepted - under_way < SHORTEST_EPISODE * weight {
            return;
        }
        let measured = (episode.accepted - under_way) / (episode.elapsed - later).max(1.0);
        let floor = self.keeps * self.estimate;
        self.keeps = if measured < floor { self.keeps * KEEPS_LESS } else { KEEPS };
        self.estimate = measured.min(self.speed.max(self.estimate)).max(floor);

        // A slower client grows sooner, so that clients who share an upstream even out.
        let wanted = GRANTS_PER_REFUSAL
            * episode.refusals
            * (10.0 * self.estimate / self.ceiling).powf(0.55);
        self.scale = (self.scale * wanted * wanted).cbrt().clamp(20.0, MOST_GRANTS);
        self.episode = Episode {
            follows_another: true,
            accepted: under_way,
            elapsed: later,
            ..Episode::default()
        };
    }
}
