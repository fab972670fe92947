//! What a store holds and what it does with a request. All of it is pure.
//!
//! Every process replays the same entries through [`Record::step`], so its results are part of the
//! stored format: a change to it, or to a rule that it runs, needs a new format version. The golden
//! journals in `tests/` hold it to that.

mod any_rule;
mod askers;
mod claims;
mod format;
pub(crate) mod journal;
mod record;
mod released;
mod request;
mod step;
pub(super) mod wire;

pub(crate) use self::any_rule::{AnyRule, Wide, any_rule, as_new_at, members, shorten_logs};
pub(crate) use self::askers::used;
pub(crate) use self::claims::{CLAIM_SPAN, HORIZON, LEAD, MOST_OFFERS};
pub(crate) use self::record::{Claim, Record};
pub(crate) use self::request::{Known, Numbered, Offer, Reply, Request, Spare, Unusable};
