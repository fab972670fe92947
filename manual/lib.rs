//! Makes a doctest of each Rust snippet in the README and in `docs/`.

#![cfg(doctest)]

macro_rules! pages {
    ($($name:ident),+) => {
        $(#[doc = include_str!(concat!("../docs/", stringify!($name), ".md"))] mod $name {})+
    };
}

#[doc = include_str!("../README.md")]
mod readme {}

pages!(
    adapters, algorithms, clients, comparison, design, gateway, keys, operating, servers, stores,
    testing, upstream
);
