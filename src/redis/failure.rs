//! The `redis` crate's errors, as ours.

use std::time::Duration;

use ::redis::{ConnectionInfo, ErrorKind, RedisError, ServerErrorKind};

use crate::{StoreError, StoreErrorKind};

const DENIED: &str = "it needs a user and password that may run EVAL, EVALSHA, GET, SET, TIME and \
    PING; for a database number SELECT; in a cluster CLUSTER SLOTS and ASKING; and to list, SCAN";

pub(super) fn timed_out() -> RedisError {
    std::io::Error::from(std::io::ErrorKind::TimedOut).into()
}

pub(super) fn kind_of(error: &RedisError) -> StoreErrorKind {
    use ServerErrorKind::{BusyLoading, ClusterDown, MasterDown, TryAgain};
    // Before Redis 7, an error inside a script comes with the code `ERR` and its own in the text.
    let text = error.to_string().to_ascii_lowercase();
    let says = |words: &[&str]| words.iter().any(|word| text.contains(word));
    match error.kind() {
        _ if error.is_timeout() => StoreErrorKind::TimedOut,
        _ if says(&["readonly", "read only"]) => StoreErrorKind::ReadOnly,
        _ if says(&["noauth", "noperm", "wrongpass", "permissions", "can't run this command"]) => {
            StoreErrorKind::Denied
        }
        _ if says(&["wrongtype"]) => StoreErrorKind::Format,
        ErrorKind::AuthenticationFailed => StoreErrorKind::Denied,
        ErrorKind::Io | ErrorKind::ClusterConnectionNotFound => StoreErrorKind::Unreachable,
        ErrorKind::Server(BusyLoading | ClusterDown | MasterDown | TryAgain) => {
            StoreErrorKind::Unreachable
        }
        _ => StoreErrorKind::Setup,
    }
}

/// Whether a server is not there, as opposed to one that answers with a refusal.
pub(super) fn is_absence(error: &RedisError) -> bool {
    matches!(kind_of(error), StoreErrorKind::Unreachable | StoreErrorKind::TimedOut)
}

pub(super) fn address(seeds: &[ConnectionInfo]) -> String {
    seeds.iter().map(|seed| seed.addr().to_string()).collect::<Vec<_>>().join(", ")
}

pub(super) fn describe(
    error: &RedisError,
    seeds: &[ConnectionInfo],
    timeout: Duration,
) -> StoreError {
    let kind = kind_of(error);
    let text = error.to_string();
    let (ours, is_whole) = match kind {
        StoreErrorKind::TimedOut => (format!("no answer within {timeout:?}"), true),
        StoreErrorKind::ReadOnly => {
            ("it is a read-only replica, so connect to the primary".into(), false)
        }
        StoreErrorKind::Denied => (DENIED.into(), false),
        StoreErrorKind::Format => ("a limit's key holds another program's data".into(), true),
        _ if error.kind() == ErrorKind::Server(ServerErrorKind::Moved) => {
            ("it is a node of a cluster, so use `Store::cluster`".into(), true)
        }
        // The server's text repeats the arguments, which may be a password or a key.
        _ if text.contains("unknown command") => (
            "it runs no scripts; if it is a Sentinel, connect to the primary that it names".into(),
            true,
        ),
        _ => (kind.to_string(), false),
    };
    // Blanking a password out would show it by the gaps, so the server's words go as a whole.
    let mut passwords = seeds.iter().filter_map(|seed| seed.redis_settings().password());
    let hides_text = is_whole || passwords.any(|password| text.contains(password));
    StoreError::new(
        kind,
        address(seeds),
        if hides_text { ours } else { format!("{ours} ({text})") },
    )
}
