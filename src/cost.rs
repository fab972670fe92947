//! What a request costs: one number, or one for each limit of a tuple.

use std::fmt::Debug;

use crate::{AcquireError, Rate};

/// A number of tokens: `u64`, or `[u64; N]` for a tuple of `N` limits. This trait is sealed.
#[expect(private_bounds, reason = "that seals it")]
pub trait Cost: Copy + Debug + Eq + Send + Sync + Unpin + 'static + Tokens {
    /// One rate for each limit: [`Rate`], or `[Rate; N]` for a tuple.
    type Rates: Copy + Debug + PartialEq + Send + Sync + Rates;
}

impl Cost for u64 {
    type Rates = Rate;
}

impl<const N: usize> Cost for [u64; N] {
    type Rates = [Rate; N];
}

/// The most limits that a tuple can have.
pub(crate) const MAX_MEMBERS: usize = 4;

/// The arithmetic of a [`Cost`], member by member.
pub(crate) trait Tokens: Copy {
    const MEMBERS: usize;

    fn from_fn(member: impl FnMut(usize) -> u64) -> Self;

    fn member(&self, index: usize) -> u64;

    #[inline]
    fn zero() -> Self {
        Self::from_fn(|_| 0)
    }

    /// One token of each limit.
    #[inline]
    fn ones() -> Self {
        Self::from_fn(|_| 1)
    }

    #[inline]
    fn is_zero(&self) -> bool {
        (0..Self::MEMBERS).all(|index| self.member(index) == 0)
    }

    /// The number, if there is only one.
    #[inline]
    fn single(&self) -> Option<u64> {
        (Self::MEMBERS == 1).then(|| self.member(0))
    }

    #[inline]
    fn plus(self, other: Self) -> Self {
        Self::from_fn(|index| self.member(index).saturating_add(other.member(index)))
    }

    #[inline]
    fn minus(self, other: Self) -> Self {
        Self::from_fn(|index| self.member(index).saturating_sub(other.member(index)))
    }

    #[inline]
    fn greatest(self, other: Self) -> Self {
        Self::from_fn(|index| self.member(index).max(other.member(index)))
    }

    #[inline]
    fn least(self, other: Self) -> Self {
        Self::from_fn(|index| self.member(index).min(other.member(index)))
    }

    /// As a cost of the largest tuple. The members that it does not have are zero.
    #[cfg(any(feature = "_store", feature = "reqwest", feature = "ureq"))]
    fn widen(self) -> [u64; MAX_MEMBERS] {
        std::array::from_fn(|index| if index < Self::MEMBERS { self.member(index) } else { 0 })
    }

    #[cfg(feature = "_store")]
    fn narrow(wide: [u64; MAX_MEMBERS]) -> Self {
        Self::from_fn(|index| wide[index])
    }

    /// `value` for the member at `index`, and `others` for the rest.
    fn only(index: usize, value: u64, others: u64) -> Self {
        Self::from_fn(|member| if member == index { value } else { others })
    }

    #[inline]
    fn within(self, capacity: Self) -> Result<(), AcquireError> {
        for index in 0..Self::MEMBERS {
            let cost = self.member(index);
            let capacity = capacity.member(index);
            if cost > capacity {
                return Err(AcquireError::ExceedsCapacity { cost, capacity });
            }
        }
        Ok(())
    }
}

impl Tokens for u64 {
    const MEMBERS: usize = 1;

    #[inline]
    fn from_fn(mut member: impl FnMut(usize) -> u64) -> Self {
        member(0)
    }

    #[inline]
    fn member(&self, _: usize) -> u64 {
        *self
    }
}

impl<const N: usize> Tokens for [u64; N] {
    const MEMBERS: usize = N;

    #[inline]
    fn from_fn(member: impl FnMut(usize) -> u64) -> Self {
        std::array::from_fn(member)
    }

    #[inline]
    fn member(&self, index: usize) -> u64 {
        self[index]
    }
}

/// One rate for each member.
pub(crate) trait Rates {
    fn from_fn(member: impl FnMut(usize) -> Rate) -> Self;

    fn member(&self, index: usize) -> Rate;
}

impl Rates for Rate {
    fn from_fn(mut member: impl FnMut(usize) -> Rate) -> Self {
        member(0)
    }

    fn member(&self, _: usize) -> Rate {
        *self
    }
}

impl<const N: usize> Rates for [Rate; N] {
    fn from_fn(member: impl FnMut(usize) -> Rate) -> Self {
        std::array::from_fn(member)
    }

    fn member(&self, index: usize) -> Rate {
        self[index]
    }
}
