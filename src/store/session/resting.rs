//! A session that has nothing to do, in as few bytes as it can be woken from.

use std::sync::Arc;

use super::remote::Remote;
use super::{Session, View};
use crate::events::Restraints;
use crate::limit::Limit;
use crate::permit::Issuer;
use crate::scheduler::supply::Supply;
use crate::scheduler::{Options, Scheduler};
use crate::store::link::Tie;
use crate::store::protocol::wire::{Wire, structs};
use crate::store::protocol::{AnyRule, Record, as_new_at, shorten_logs};
use crate::time::{Instant, Span};
use crate::{Cost, StoreErrorKind};

/// A session stays awake this long after a round trip. Waking costs a few microseconds and the
/// journal's fold, and staying awake a few kilobytes.
const AWAKE: Span = Span::millis(250);

/// One that is needed again within this stays awake for as long. Strangers' keys do not come back.
const AWAKE_IF_REGULAR: Span = Span::secs(2);

/// At `max_keys`, a key may go once it has rested this long. The store still holds its use, but this
/// process could no longer restore that.
const LONG_REST: Span = Span::secs(60);

#[derive(Debug)]
pub(crate) struct Resting {
    packed: Box<[u8]>,
    /// From when a new session would do as well, and from when it would do for want of room.
    as_new_at: Instant,
    spare_at: Instant,
    failure: Option<StoreErrorKind>,
    restraints: Restraints,
    is_closed: bool,
}

struct Packed {
    record: Record,
    clock: Instant,
    received: Option<Instant>,
    fallback: Option<Limit<AnyRule>>,
    has_written: bool,
    lost_from: Option<u64>,
    reloads: Vec<(AnyRule, Instant)>,
}

structs! {
    Packed { record, clock, received, fallback, has_written, lost_from, reloads }
}

impl<C: Cost> Session<C> {
    pub(crate) fn start(tie: &Arc<Tie<C>>, issuer: Issuer, view: View, is_storable: bool) -> Self {
        let remote = Remote::new(tie, issuer, view, is_storable);
        Scheduler::new(remote, Options { issuer, ..tie.options })
    }

    /// When to see whether it can rest. Until then it keeps a timer, by which a flush finds it.
    #[inline]
    pub(crate) fn next_rest(&self) -> Instant {
        let remote = &self.limit;
        let awake = if remote.is_regular { AWAKE_IF_REGULAR } else { AWAKE };
        let awake_until = remote.trips.ended.map_or(self.now, |ended| ended + awake);
        let is_busy = || {
            self.line.is_some()
                || remote.trips.under_way.is_some()
                || remote.pace(self.now).is_some()
                || self.next_trip().min(self.next_event()) < Instant::NEVER
        };
        if awake_until <= self.now && is_busy() { self.now + AWAKE } else { awake_until }
    }

    pub(crate) fn rest(&mut self) -> Resting {
        let now = self.now;
        let remote = &mut self.limit;
        let trips = &mut remote.trips;
        let fallback = remote.fallback.take().map(|it| *it).filter(|it| !it.is_fresh(now));
        let fallback_ends = fallback.as_ref().map_or(now, |limit| as_new_at(limit, now));
        let expires = remote.view.to_local(remote.view.record.expires);
        let use_ends = if trips.has_written { expires } else { now };

        let mut record = std::mem::take(&mut remote.view.record);
        record.askers.truncate(1);
        record.claims.clear();
        record.receipts.clear();
        record.forgotten = Instant::ORIGIN;
        shorten_logs(&mut record.askers[0].limit);
        let packed = Packed {
            record,
            clock: remote.view.clock,
            received: remote.view.received,
            fallback,
            has_written: trips.has_written,
            lost_from: trips.lost_from,
            reloads: std::mem::take(&mut trips.reloads),
        };
        let mut bytes = Vec::with_capacity(256);
        packed.put(&mut bytes);
        Resting {
            packed: bytes.as_slice().into(),
            as_new_at: fallback_ends.max(use_ends),
            spare_at: fallback_ends.max(use_ends.min(now + LONG_REST)),
            failure: trips.failure,
            restraints: self.restraints,
            is_closed: self.is_closed,
        }
    }
}

impl Resting {
    /// Whether it may be dropped.
    pub(crate) fn is_idle(&self, now: Instant, needs_room: bool) -> bool {
        now >= if needs_room { self.spare_at } else { self.as_new_at }
    }

    pub(crate) fn wake<C: Cost>(
        &self,
        tie: &Arc<Tie<C>>,
        issuer: Issuer,
        is_storable: bool,
    ) -> Session<C> {
        let packed = Packed::get(&mut &*self.packed).expect("this process packed it");
        let view = View::new(packed.record, packed.clock, packed.received);
        let mut session = Session::start(tie, issuer, view, is_storable);
        session.restraints = self.restraints;
        session.is_closed = self.is_closed;
        let remote = &mut session.limit;
        let now = tie.dispatcher.clock.now();
        remote.is_regular = packed.received.is_some_and(|last| now - last < AWAKE_IF_REGULAR);
        remote.fallback = packed.fallback.map(Box::new);
        remote.trips.has_written = packed.has_written;
        remote.trips.lost_from = packed.lost_from;
        remote.trips.reloads = packed.reloads;
        remote.trips.failure = self.failure;
        session
    }
}
