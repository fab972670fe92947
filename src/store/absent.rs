//! What stands in for the stores in a build that has none. No link or client can be made, so the
//! compiler removes each branch that would use one.

use std::marker::PhantomData;

use crate::algorithm::rule::Rule;
use crate::notifier::Notifier;
use crate::permit::Issuer;
use crate::scheduler::{Options, Schedule};
use crate::time::Instant;
use crate::{Clock, Cost, Stats};

#[derive(Clone, Debug, Default)]
pub(crate) struct Placement(());

#[derive(Clone, Debug)]
pub(crate) struct Link<C>(!, PhantomData<C>);

#[derive(Clone, Debug)]
pub(crate) struct Client<C>(!, PhantomData<C>);

#[allow(dead_code, reason = "only a store reads it")]
pub(crate) enum KeyPart<'a> {
    None,
    Text(&'a str),
    Missing,
}

impl Placement {
    pub(crate) fn link<C>(self, _: Options) -> Option<Link<C>> {
        None
    }
}

impl<C: Cost> Link<C> {
    pub(crate) fn client(&self, _: KeyPart<'_>, _: &impl Rule, _: Issuer) -> Client<C> {
        match self.0 {}
    }

    pub(crate) fn clock(&self) -> &Clock {
        match self.0 {}
    }

    pub(crate) fn send(&self, _: &Notifier, _: Instant) {}

    pub(crate) fn stats(&self) -> Stats<C> {
        match self.0 {}
    }
}

impl<C: Cost> Client<C> {
    pub(crate) fn with<T>(&self, _: impl FnOnce(&mut dyn Schedule<C>) -> T) -> T {
        match self.0 {}
    }

    pub(crate) fn look<T>(&self, _: impl FnOnce(&mut dyn Schedule<C>) -> T) -> T {
        match self.0 {}
    }

    pub(crate) fn reload(&self, _: &impl Rule, _: bool) {}

    pub(crate) fn is_storable(&self) -> bool {
        match self.0 {}
    }

    pub(crate) fn is_idle(&self, _: Instant, _: bool) -> bool {
        match self.0 {}
    }
}
