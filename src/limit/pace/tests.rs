use super::*;

const ROUNDS: u64 = 400;

/// A pace, after a random history that includes the extremes of every input.
struct Script {
    random: fastrand::Rng,
    slot: Option<Pace>,
    ceiling: f64,
    now: Instant,
    max_pause: Span,
}

impl Script {
    fn new(seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let ceiling = random.choice([1e-15, 1e-11, 1e-8, 1e-5, 3.0, 1e9]).unwrap();
        Self { random, slot: None, ceiling, now: Instant::ORIGIN, max_pause: Span::FOREVER }
    }

    fn weight(&mut self) -> f64 {
        let weights = [0.0, 0.25, 1.0, 1.0, 1.0, 1.0, 7.0, 2_000.0, 2_f64.powi(53)];
        let kinds = if self.random.u8(..20) == 0 { weights.len() } else { weights.len() - 2 };
        weights[self.random.usize(..kinds)]
    }

    fn span(&mut self) -> Span {
        self.random.choice([0, 0, 0, 1, 1_000, 50_000_000, 10_000_000_000]).map(Span).unwrap()
    }

    fn step(&mut self) {
        let weight = self.weight();
        match self.random.u8(..10) {
            0..3 => {
                self.max_pause = if self.random.u8(..4) == 0 { self.span() } else { Span::FOREVER };
                let granted = self.now - self.span();
                let resumes = self.now + self.span().min(self.max_pause);
                let call = Refused { weight, granted, resumes, max_pause: self.max_pause };
                Pace::refused(&mut self.slot, self.ceiling, call, self.now);
            }
            3 => {
                let extra = if self.random.bool() { weight } else { -weight };
                self.slot.iter_mut().for_each(|pace| pace.settle(extra));
            }
            4 => self.now = self.now + self.span(),
            _ => self.now = serve(&mut self.slot, weight, self.now),
        }
    }
}

/// Grants a call at its turn, and says when that was.
fn serve(slot: &mut Option<Pace>, weight: f64, now: Instant) -> Instant {
    let turn = slot.as_ref().map_or(now, |pace| pace.turn(0.0, now));
    Pace::take(slot, weight, turn);
    turn
}

#[test]
fn no_history_makes_a_wait_pass_max_pause_or_a_share_nonsense() {
    for seed in 0..ROUNDS {
        let mut script = Script::new(seed);
        for _ in 0..200 {
            script.step();
            let Some(pace) = &script.slot else { continue };
            let turn = pace.turn(0.0, script.now);
            assert!(turn - script.now <= script.max_pause, "seed {seed}: {pace:?}");
            assert!(pace.latest(2_f64.powi(53), script.now) < Instant::NEVER, "seed {seed}");
            assert!(pace.share() > 0.0 && pace.share() <= 1.0, "seed {seed}: {pace:?}");
            assert!(pace.is_forgotten(turn + Span::secs(700)), "seed {seed}: {pace:?}");
            assert!(!format!("{pace:?}").contains("NaN"), "seed {seed}: {pace:?}");
        }
    }
}

#[test]
fn true_turn_lies_between_the_two_bounds() {
    for seed in 0..5 * ROUNDS {
        let mut script = Script::new(seed);
        (0..script.random.u32(..150)).for_each(|_| script.step());
        let Some(pace) = script.slot.clone() else { continue };
        let from = script.now;
        let mut ahead = 0.0;
        for _ in 0..200 {
            let weight = script.weight();
            script.now = serve(&mut script.slot, weight, script.now);
            let bounds = pace.turn(ahead, from)..=pace.latest(ahead, from);
            assert!(bounds.contains(&script.now), "seed {seed}: {:?}, {bounds:?}", script.now);
            ahead += weight;
        }
    }
}

#[test]
fn stray_is_forgotten_within_a_minute_or_a_few_hundred_grants() {
    let now = Instant::ORIGIN;
    let call = Refused { weight: 1.0, granted: now, resumes: now, max_pause: Span::FOREVER };
    let mut slot = None;
    Pace::refused(&mut slot, 1e-11, call, now);
    let pace = slot.clone().unwrap();
    assert!(!pace.is_slowing());
    assert!(pace.is_forgotten(now + Span::secs(60)));
    (0..200).for_each(|_| Pace::take(&mut slot, 1.0, now));
    assert!(slot.is_none());
}
