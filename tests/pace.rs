//! The pace that a limiter learns from an upstream's 429s.

#[path = "support/simulation.rs"]
mod simulation;
mod support;

use penstock::Feedback;
use penstock::algorithm::FixedWindow;
use simulation::Penstock;
use support::{hint, manual, secs};

#[test]
fn learned_pace_uses_the_quota_and_is_seldom_refused() {
    // The benchmark runs the ones that take too long here.
    let is_quick = |it: &simulation::Scenario| it.limit_at(0.0) * it.seconds < 200_000.0;
    for (name, scenario, least_used, most_refused) in
        simulation::scenarios().into_iter().filter(|it| is_quick(&it.1))
    {
        let outcome = scenario.run(Penstock::boxed);
        let (used, refused) = (scenario.share_used(&outcome), outcome.share_refused());
        assert!(
            used >= least_used && refused <= most_refused,
            "{name}: {used} used, {refused} refused"
        );
        assert!(outcome.least_share(scenario.clients) >= 0.5, "{name}");
    }
}

#[test]
fn pace_slows_a_window_without_a_burst_and_goes_after_a_long_quiet() {
    let (window, clock) = manual(FixedWindow::new("100/min").unwrap());
    window.report(window.try_acquire(1).unwrap(), Feedback::throttled().retry_after(secs(0)));
    clock.advance(hint(window.try_acquire(1)));
    assert_eq!((0..99).filter(|_| window.try_acquire(1).is_ok()).count(), 1);
    assert!(window.rate().count() < 100.0 && window.stats().throttled == 1);
    clock.advance(secs(3_600));
    assert_eq!((window.rate(), window.available()), ("100/min".parse().unwrap(), 100));
}
