//! The `redis` crate's errors, as ours.

use std::time::Duration;

use ::redis::{ConnectionInfo, ErrorKind, RedisError, ServerErrorKind};

use crate::{StoreError, StoreErrorKind};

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
        ErrorKind::AuthenticationFailed => StoreErrorKind::Denied,
        ErrorKind::Io | ErrorKind::ClusterConnectionNotFound => StoreErrorKind::Unreachable,
        ErrorKind::Server(BusyLoading | ClusterDown | MasterDown | TryAgain) => {
            StoreErrorKind::Unreachable
        }
        _ => StoreErrorKind::Setup,
    }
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
    let mut cause = match kind {
        StoreErrorKind::TimedOut => format!("no answer within {timeout:?}"),
        StoreErrorKind::ReadOnly => {
            format!("it is a read-only replica, so connect to the primary ({error})")
        }
        StoreErrorKind::Denied => format!(
            "it needs a user and password that may run EVAL, EVALSHA, GET, SET and TIME ({error})"
        ),
        _ if error.kind() == ErrorKind::Server(ServerErrorKind::Moved) => {
            format!("it is a node of a cluster, so use `Store::cluster` ({error})")
        }
        _ if error.to_string().contains("unknown command") => {
            "it runs no scripts; if it is a Sentinel, connect to the primary that it names".into()
        }
        _ => error.to_string(),
    };
    // A server that does not know a command repeats its arguments.
    for password in seeds.iter().filter_map(|seed| seed.redis_settings().password()) {
        cause = cause.replace(password, "<password>");
    }
    StoreError::new(kind, address(seeds), cause)
}
