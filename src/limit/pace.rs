use crate::time::{Instant, Span};

fn p(index: usize) -> f64 {
    static P: std::sync::LazyLock<Vec<f64>> = std::sync::LazyLock::new(|| std::env::var("P").unwrap().split(',').map(|x| x.parse().unwrap()).collect());
    P[index]
}

const QUIET: Span = Span::secs(600);
const FORGET_AFTER: f64 = 5_000.0;

#[derive(Clone, Debug)]
pub(crate) struct Pace {
    speed: f64,
    pub(crate) ceiling: f64,
    next: Instant,
    estimate: f64,
    scale: f64,
    steps: f64,
    last_cut: Instant,
    last_grant: Instant,
    answer_time: Span,
    backoff: Span,
    is_probing: bool,
    first: Instant,
    accepted: f64,
    elapsed: f64,
    grants: f64,
    refusals: f64,
    since_cut: f64,
    at_ceiling: f64,
    is_measured: bool,
}

impl Pace {
    pub(crate) fn share(&self) -> f64 {
        self.speed / self.ceiling
    }

    pub(crate) fn is_forgotten(&self, now: Instant) -> bool {
        now > self.next + QUIET || self.at_ceiling > FORGET_AFTER
    }

    pub(crate) fn turn(&self, weight_ahead: f64, from: Instant) -> Instant {
        if self.speed >= self.ceiling { return from; }
        self.next.max(from) + self.time_for(weight_ahead)
    }

    fn time_for(&self, weight: f64) -> Span {
        Span((weight / self.speed) as u64)
    }

    pub(crate) fn take(slot: &mut Option<Self>, weight: f64, due: Instant) {
        slot.take_if(|pace| pace.is_forgotten(due));
        let Some(pace) = slot else { return };
        pace.elapsed += (due.min(pace.next + pace.answer_time) - pace.last_grant).0 as f64;
        pace.last_grant = due;
        pace.accepted += weight;
        pace.first = pace.first.min(due);
        pace.since_cut += weight;
        pace.grants += 1.0;
        pace.steps += 1.0;
        let x = pace.steps / pace.scale - 1.0;
        let g = if x < 0.0 { p(0) * x * x * x } else { p(2) * x * x * x } + p(9) * (x + 1.0);
        pace.speed = (pace.estimate * g.min(50.0).exp()).min(pace.ceiling);
        if pace.speed >= pace.ceiling { pace.at_ceiling += 1.0; }
        let probe = if std::mem::take(&mut pace.is_probing) { Span(pace.answer_time.0 / 2 * 3) } else { Span::ZERO };
        pace.next = due + pace.time_for(weight).max(probe);
    }

    pub(crate) fn settle(&mut self, extra_weight: f64) {
        let change = self.time_for(extra_weight.abs());
        self.next = if extra_weight > 0.0 { self.next + change } else { self.next - change };
        self.accepted += extra_weight;
    }

    pub(crate) fn refused(slot: &mut Option<Self>, ceiling: f64, weight: f64, granted: Instant, resumes: Instant, now: Instant) {
        slot.take_if(|pace| pace.is_forgotten(now));
        let Some(pace) = slot else {
            let speed = ceiling * p(10);
            *slot = Some(Self {
                speed, ceiling, next: resumes.max(now + Span((weight / speed) as u64)), estimate: speed, scale: p(3), steps: 0.0, last_cut: now, last_grant: now,
                answer_time: now - granted, backoff: Span::ZERO, is_probing: false, first: Instant::NEVER, accepted: 0.0, elapsed: 0.0, grants: 0.0, refusals: 0.0, since_cut: 0.0, at_ceiling: 0.0, is_measured: false,
            });
            return;
        };
        if granted <= pace.last_cut {
            if pace.is_measured { pace.accepted -= weight; pace.refusals += 1.0; }
            return;
        }
        pace.accepted -= weight;
        pace.refusals += 1.0;
        pace.answer_time = now - granted;
        let later = (pace.last_grant - granted).0 as f64;
        let in_flight = (pace.since_cut - weight).max(0.0) * later / ((pace.last_grant - pace.first).0 as f64).max(later).max(1.0);
        let interval = pace.time_for(weight);
        if (granted - pace.first).0 as f64 <= (p(4) - 1.0) * interval.0 as f64 {
            pace.backoff = Span((pace.backoff.max(interval).0 as f64 * p(5)) as u64).max(Span((pace.answer_time.0 as f64 * p(12)) as u64));
            pace.is_probing = true;
            pace.steps = pace.steps.min(pace.scale);
        } else {
            pace.backoff = Span((pace.backoff.min(granted - pace.first).0 as f64 * p(13)) as u64);
            if pace.accepted - in_flight >= p(1) * weight {
                let measured = (pace.accepted - in_flight) / (pace.elapsed - later).max(1.0);
                let refusals = pace.refusals;
                pace.estimate = measured.min(pace.speed.max(pace.estimate)).max(pace.estimate * p(11));
                let wanted = p(3) * refusals.powf(p(6)) * (10.0 * pace.estimate / ceiling).powf(p(7));
                pace.scale = (pace.scale.powf(p(8)) * wanted.powf(1.0 - p(8))).clamp(20.0, 1e5);
                (pace.accepted, pace.elapsed, pace.grants, pace.refusals) = (in_flight, later, 0.0, 0.0);
                pace.is_measured = true;
            }
            pace.steps = 0.0;
        }
        pace.speed = pace.estimate * (1.0 - p(0));
        pace.since_cut = 0.0; pace.first = Instant::NEVER;
        pace.at_ceiling = 0.0;
        pace.last_cut = now;
        pace.next = resumes.max(now + if pace.is_probing { pace.backoff } else { interval });
    }
}
