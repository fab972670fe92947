//! The methods that every store's handle has.

/// For a struct `Store` with a field `owner`.
macro_rules! handle_methods {
    () => {
        impl Store {
            /// The token bucket called `name`. This is cheap and sends nothing. It is short for
            /// [`ThrottleBuilder::store`](crate::ThrottleBuilder::store), which takes any algorithm.
            ///
            /// # Errors
            ///
            /// If the capacity is zero or above 2<sup>53</sup>, or the rate is invalid.
            pub fn bucket(
                &self,
                name: impl AsRef<[u8]>,
                capacity: u64,
                rate: impl $crate::IntoRate,
            ) -> Result<$crate::TokenBucket, $crate::ConfigError> {
                let bucket = $crate::algorithm::Bucket::new(capacity, rate)?;
                Ok($crate::Throttle::builder(bucket).store(self, name).build())
            }

            /// Blocks until the store has all settlements, reports, pauses and other changes so far.
            ///
            /// They get there promptly by themselves. Dropping the last handle and limiter of a
            /// store also waits for them.
            ///
            /// # Errors
            ///
            /// If the store fails, or takes longer than its timeout. They are then sent again later.
            pub fn flush(&self) -> Result<(), $crate::StoreError> {
                self.owner.flush()
            }

            /// Every limit that the store holds, in no order. A limit that is as good as new may be
            /// missing. It reads a few hundred at a time, writes nothing, and holds up no caller.
            pub fn limits(&self) -> $crate::StoredLimits {
                $crate::StoredLimits::new(&self.owner)
            }

            /// The limit called `name`, or with a `key`, that key of the [`Keyed`](crate::Keyed)
            /// called `name`. It gives `None` if the store holds no such limit. It writes nothing.
            ///
            /// # Errors
            ///
            /// If the store fails, or what it holds there is damaged.
            pub fn limit(
                &self,
                name: impl AsRef<[u8]>,
                key: Option<&str>,
            ) -> Result<Option<$crate::StoredLimit>, $crate::StoreError> {
                $crate::StoredLimit::find(&self.owner, name.as_ref(), key)
            }

            /// What is wrong with the store, or with one of its limits, with the full text. It is
            /// `None` again once that is over.
            pub fn last_error(&self) -> Option<$crate::StoreError> {
                self.owner.last_error()
            }
        }

        impl $crate::Store for Store {}

        impl $crate::store::Sealed for Store {
            fn owner(&self) -> &std::sync::Arc<$crate::store::dispatcher::Owner> {
                &self.owner
            }
        }
    };
}
pub(crate) use handle_methods;

/// Holds a store's timeout between 1 ms and a day.
pub(crate) fn clamp_timeout(timeout: std::time::Duration) -> std::time::Duration {
    timeout.clamp(std::time::Duration::from_millis(1), std::time::Duration::from_secs(86_400))
}
