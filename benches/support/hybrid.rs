//! trypema's hybrid limiter, which decides in the process and tells Redis afterwards.

use std::sync::Arc;

use tokio::runtime::{Builder, Runtime};
use trypema::hybrid::HybridRateLimiterProvider;
use trypema::redis::RedisKey;
use trypema::{RateLimit, RateLimitDecision, RateLimiterBuilder, WindowSize};

/// A sliding window of one second, with its defaults otherwise.
pub struct Hybrid {
    provider: Arc<HybridRateLimiterProvider>,
    key: RedisKey,
    rate: RateLimit,
    runtime: Runtime,
}

impl Hybrid {
    pub fn connect(url: &str, per_second: f64) -> Self {
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let provider = runtime.block_on(async {
            let connection =
                redis::Client::open(url).unwrap().get_connection_manager().await.unwrap();
            let builder = HybridRateLimiterProvider::builder(connection);
            builder.window_size(WindowSize::seconds_or_panic(1)).build().unwrap()
        });
        let key = RedisKey::try_from("bench").unwrap();
        Self { provider, key, rate: RateLimit::per_second_or_panic(per_second), runtime }
    }

    /// As its docs advise for a hot path.
    pub fn check(&self) -> bool {
        let limiter = self.provider.absolute();
        let ask_redis = || self.runtime.block_on(limiter.inc(&self.key, &self.rate, 1)).unwrap();
        let decision = limiter.try_inc(self.key.as_key_ref(), 1).unwrap().unwrap_or_else(ask_redis);
        matches!(decision, RateLimitDecision::Allowed)
    }
}
