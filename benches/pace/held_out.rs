//! Upstreams drawn at random. Nothing is tuned on these, so that they can judge what was.

use fastrand::Rng;

use crate::simulation::Scenario;
use crate::simulation::upstream::Limit;

const SEED: u64 = 2_027;
const COUNT: usize = 200;

pub fn scenarios() -> Vec<Scenario> {
    let mut random = Rng::with_seed(SEED);
    (0..COUNT).map(|_| draw(&mut random)).collect()
}

/// Each order of magnitude is as likely as any other.
fn between(random: &mut Rng, least: f64, most: f64) -> f64 {
    least * (most / least).powf(random.f64())
}

fn draw(random: &mut Rng) -> Scenario {
    let has_costs = random.u8(..3) == 0;
    let most_cost = if has_costs { between(random, 10.0, 2_000.0) as u64 } else { 1 };
    let rate = between(random, 0.5, 300.0) * (1 + most_cost) as f64 / 2.0;
    let period = between(random, 1.0, 60.0);
    let least_burst = 2.0 * most_cost as f64;
    let count = (rate * period).max(least_burst).round();
    let limit = match random.u8(..3) {
        0 => Limit::Bucket { rate, burst: (rate * between(random, 0.05, 10.0)).max(least_burst) },
        1 => Limit::Fixed { count, period },
        _ => Limit::Sliding { count, period },
    };
    let mut scenario = Scenario::with(limit, between(random, 0.005, 1.0), most_cost);
    scenario.told = limit.rate_at(0.0) * between(random, 1.0, 30.0);
    scenario.upstream.stray = if random.bool() { between(random, 0.001, 0.05) } else { 0.0 };
    scenario.overestimate = if has_costs { between(random, 1.0, 17.0) as u64 } else { 1 };
    scenario.seed = random.u64(..);
    scenario
}
