//! The constructors and options that both middlewares have.

/// Gives them to a type that has a field `gate` and a function `with_gate`.
macro_rules! options {
    ($middleware:ident) => {
        impl<A: $crate::algorithm::Algorithm> $middleware<A> {
            /// One limit for all requests.
            pub fn new(throttle: impl Into<std::sync::Arc<$crate::Throttle<A>>>) -> Self {
                Self::with_gate($crate::adapter::client::Gate::all(throttle.into()))
            }

            /// One limit for each key that `key_of` gives, such as a route or an API token.
            ///
            /// It returns the `Keyed`'s own key type. If some requests have no key, let that type be
            /// an `Option`: they then share the limit of `None`.
            ///
            /// It sees the request's own headers and extensions, but no header that the client adds
            /// to all. After a redirect it may be called again, with the URI that answered.
            pub fn per_key<K>(
                keyed: impl Into<std::sync::Arc<$crate::Keyed<K, A>>>,
                key_of: impl Fn(&::http::request::Parts) -> K + Send + Sync + 'static,
            ) -> Self
            where
                K: std::hash::Hash + Eq + Clone + Send + Sync + 'static,
            {
                Self::with_gate($crate::adapter::client::Gate::per_key(keyed.into(), key_of))
            }

            /// One limit for each host. A key is the host in lower case, and its port unless that is
            /// the scheme's own: `example.org`, `localhost:8080`.
            pub fn per_host(hosts: impl Into<std::sync::Arc<$crate::Keyed<String, A>>>) -> Self {
                Self::per_key(hosts, $crate::adapter::client::host)
            }

            /// What a request costs that has no [`Estimate`]. The default is one token of each limit.
            #[must_use]
            pub fn cost(mut self, cost: A::Cost) -> Self {
                self.gate.cost = cost;
                self
            }

            /// Fails a request that has waited this long for its token. By default it waits as long
            /// as it takes, or until the request's own timeout.
            #[must_use]
            pub fn timeout(mut self, timeout: impl Into<Option<std::time::Duration>>) -> Self {
                self.gate.timeout = timeout.into();
                self
            }

            /// Cuts any longer wait that the upstream asks for to this. The default is one hour.
            #[must_use]
            pub fn max_pause(mut self, max_pause: std::time::Duration) -> Self {
                self.gate.max_pause = max_pause;
                self
            }
        }
    };
}
pub(crate) use options;
