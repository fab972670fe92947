//! Makes a doctest of each Rust snippet in the README and in `docs/`.

macro_rules! pages {
    ($($(#[$needs:meta])? $name:ident: $path:literal,)+) => {
        $($(#[$needs])? #[doc = include_str!($path)] mod $name {})+
    };
}

pages! {
    #[cfg(all(feature = "redis", feature = "ureq"))]
    readme: "../README.md",
    #[cfg(all(feature = "reqwest", feature = "serde", feature = "tower", feature = "ureq"))]
    adapters: "../docs/adapters.md",
    algorithms: "../docs/algorithms.md",
    #[cfg(all(feature = "reqwest", feature = "ureq"))]
    clients: "../docs/clients.md",
    comparison: "../docs/comparison.md",
    design: "../docs/design.md",
    keys: "../docs/keys.md",
    performance: "../docs/performance.md",
    #[cfg(all(feature = "http", feature = "tower"))]
    servers: "../docs/servers.md",
    #[cfg(all(feature = "redis", feature = "sqlite"))]
    stores: "../docs/stores.md",
    #[cfg(feature = "tokio")]
    testing: "../docs/testing.md",
    upstream: "../docs/upstream.md",
}
