//! The speed through an episode: level for a while, and then ever faster.

/// The cruise and the probe grow by these shares of the weight that has borne the speed out. Less
/// is refused more often; more finds a higher limit late.
const CRUISE_PER_PROVEN: f64 = 0.3;
const PROBE_PER_PROVEN: f64 = 0.05;

/// The probe also grows to this many times the weight that a shut upstream has cost. Less, and
/// penalties take most of the time; more, and a window's first measure is corrected late.
const PROBE_PER_LOST: f64 = 35.0;

/// Neither counts for more than this many of the shortest cruises. Fewer keep probing a steady
/// limit; more leave the pace low for long after a calm day or an outage.
const MOST_PROVEN: f64 = 500.0;

/// It goes by the weight taken and not by the time, so that idling earns nothing.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Curve {
    pub(super) base: f64,
    /// The weight of the shortest cruise.
    pub(super) shortest: f64,
    /// The weight that earlier episodes took at about this base.
    pub(super) proven: f64,
    /// The ticks for which overshooting has lately shut the upstream.
    pub(super) shut_for: f64,
}

impl Curve {
    pub(super) const OPEN: Self =
        Self { base: f64::MAX, shortest: 1.0, proven: 0.0, shut_for: 0.0 };

    pub(super) fn proven(&self) -> f64 {
        self.proven.min(MOST_PROVEN * self.shortest)
    }

    /// The weight for which it stays at the base.
    pub(super) fn cruise(&self) -> f64 {
        self.shortest + CRUISE_PER_PROVEN * self.proven()
    }

    /// The weight after that in which the speed grows fourfold.
    fn probe(&self) -> f64 {
        let lost = self.shut_for * self.base - self.shortest;
        let for_loss = (PROBE_PER_LOST * lost).min(MOST_PROVEN * self.shortest);
        for_loss.max(2.0 * self.shortest + PROBE_PER_PROVEN * self.proven())
    }

    pub(super) fn speed(&self, taken: f64) -> f64 {
        self.base * (1.0 + (taken - self.cruise()).max(0.0) / self.probe()).powi(2)
    }

    /// The ticks up to `taken`, if the speed rose smoothly. From the ceiling on it takes none.
    pub(super) fn time(&self, taken: f64, ceiling: f64) -> f64 {
        let probed = 1.0 - (self.base / self.speed(taken).min(ceiling)).sqrt();
        (taken.min(self.cruise()) + self.probe() * probed) / self.base
    }
}
