//! Keeping track of the requests that are under way, for each limit.

use hashbrown::HashMap;

use crate::feedback::{Overlap, Sent};
use crate::permit::Grant;
use crate::sync::Mutex;
use crate::{Cost, Feedback, Permit};

/// A limit's issuer and life, within which serials can be compared.
type LimitId = (u32, u32);

/// It holds a limit only while that has a request under way.
pub(super) struct Flights<C>(Mutex<HashMap<LimitId, Overlap<C>>>);

/// A request from its grant to its response. If it fails or is cancelled, dropping this ends it.
pub(crate) struct Flight<'a, C: Cost> {
    flights: &'a Flights<C>,
    permit: Permit<C>,
    /// Nothing once it has ended, or if it was free and so has no place among the grants.
    sent: Option<Sent<C>>,
}

impl<C: Cost> Flights<C> {
    pub(super) fn new() -> Self {
        Self(Mutex::new(HashMap::new()))
    }

    pub(super) fn start(&self, permit: Permit<C>) -> Flight<'_, C> {
        let sent = (!permit.cost().is_zero()).then(|| {
            let mut limits = self.0.lock();
            limits.entry(limit_id(&permit)).or_insert_with(Overlap::new).send(permit.grant.serial)
        });
        Flight { flights: self, permit, sent }
    }
}

impl<C: Cost> Flight<'_, C> {
    /// A copy, since a call is reported first and settled later.
    pub(super) fn permit(&self) -> Permit<C> {
        self.permit.issuer.permit(self.permit.grant)
    }

    /// Puts right the counts in `feedback`. Returns what else is to be reported, after that.
    pub(super) fn end(&mut self, feedback: &mut Feedback<C>) -> Option<(Permit<C>, Feedback<C>)> {
        let sent = self.sent.take()?;
        let id = limit_id(&self.permit);
        let mut limits = self.flights.0.lock();
        let overlap = limits.get_mut(&id)?;
        let correction = overlap.end(sent, feedback);
        if overlap.is_over() {
            limits.remove(&id);
        }
        let correction = correction?;
        let grant = Grant { serial: correction.serial, ..self.permit.grant };
        Some((self.permit.issuer.permit(grant), correction.feedback))
    }
}

impl<C: Cost> Drop for Flight<'_, C> {
    fn drop(&mut self) {
        self.end(&mut Feedback::accepted());
    }
}

fn limit_id<C>(permit: &Permit<C>) -> LimitId {
    (permit.issuer.0, permit.grant.serial.life())
}
