//! Finding out a request's settings, which ureq does not show to middleware.
//!
//! It does show them to a resolver and to a connector. So a copy of the settings is sent through an
//! agent whose resolver and connector only hand them back. That does no I/O.

use std::fmt;
use std::sync::LazyLock;
use std::time::Duration;

use ::http::{Request, Uri};
use ::ureq::config::Config;
use ::ureq::unversioned::resolver::{ResolvedSocketAddrs, Resolver};
use ::ureq::unversioned::transport::{ConnectionDetails, Connector, NextTimeout};
use ::ureq::{Agent, Error, RequestExt, SendBody};

#[derive(Clone, Copy, Debug)]
pub(super) struct Settings {
    pub(super) status_as_error: bool,
    /// Of ureq's timeouts, only this one spans the wait. The others are for parts of an exchange.
    pub(super) global_timeout: Option<Duration>,
}

impl Settings {
    pub(super) fn of(request: &Request<SendBody>) -> Result<Self, Error> {
        static MIRROR: LazyLock<Agent> =
            LazyLock::new(|| Agent::with_parts(Config::default(), Mirror, Mirror));
        let mut copy = Request::new(());
        *copy.uri_mut() = Uri::from_static("https://settings.invalid/");
        *copy.extensions_mut() = request.extensions().clone();
        match MIRROR.run(copy.middleware_config().ok_or_else(missing)?.build()) {
            Err(Error::Other(error)) => {
                error.downcast().map(|settings| *settings).map_err(Error::Other)
            }
            // The request itself would have failed so, as with a timeout of zero.
            Err(error) => Err(error),
            Ok(_) => unreachable!("the mirror connects to nothing"),
        }
    }
}

pub(super) fn missing() -> Error {
    Error::Other("an earlier middleware dropped the request's extensions".into())
}

#[derive(Debug)]
struct Mirror;

fn reflect(config: &Config) -> Error {
    let status_as_error = config.http_status_as_error();
    Error::Other(Box::new(Settings { status_as_error, global_timeout: config.timeouts().global }))
}

impl Resolver for Mirror {
    fn resolve(
        &self,
        _: &Uri,
        config: &Config,
        _: NextTimeout,
    ) -> Result<ResolvedSocketAddrs, Error> {
        Err(reflect(config))
    }
}

/// With a proxy, ureq may go to the connector without resolving anything.
impl Connector for Mirror {
    type Out = ();

    fn connect(&self, details: &ConnectionDetails, _: Option<()>) -> Result<Option<()>, Error> {
        Err(reflect(details.config))
    }
}

impl fmt::Display for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

impl std::error::Error for Settings {}
