//! Reads `--store`, and gives either kind of store one type.

use std::ffi::OsStr;
use std::path::Path;
use std::time::Duration;

use penstock::{StoreError, StoreErrorKind, StoredLimit, StoredLimits, redis, sqlite};

use crate::args::{Place, Target};
use crate::failure::Failure;

/// Each run connects afresh, which with a name to look up and TLS can outlast the library's default.
const REDIS_TIMEOUT: Duration = Duration::from_secs(5);

const TCP_SCHEMES: [&str; 4] = ["redis", "rediss", "valkey", "valkeys"];
const SOCKET_SCHEMES: [&str; 3] = ["unix", "redis+unix", "valkey+unix"];

pub enum Store {
    File(sqlite::Store),
    Redis(redis::Store),
}

enum Address<'a> {
    File(&'a Path),
    Redis(Vec<&'a str>),
}

impl Store {
    pub fn open(place: &Place) -> Result<Self, Failure> {
        Self::at(place, false)
    }

    pub fn open_or_create(place: &Place) -> Result<Self, Failure> {
        Self::at(place, true)
    }

    fn at(place: &Place, creates: bool) -> Result<Self, Failure> {
        let prefix = place.prefix.as_deref();
        match address(place.store.as_deref().unwrap_or_default()).map_err(Failure::new)? {
            Address::File(_) if prefix.is_some() => {
                Err(Failure::new("--prefix and PENSTOCK_PREFIX are for Redis; a file has none"))
            }
            Address::File(path) => {
                Ok(Self::File(sqlite::Store::builder(path).create(creates).open()?))
            }
            Address::Redis(urls) => Ok(Self::Redis(connect(&urls, prefix)?)),
        }
    }

    pub fn limits(&self) -> StoredLimits {
        match self {
            Self::File(store) => store.limits(),
            Self::Redis(store) => store.limits(),
        }
    }

    pub fn limit(&self, target: &Target) -> Result<Option<StoredLimit>, StoreError> {
        match self {
            Self::File(store) => store.limit(target.name(), target.key.as_deref()),
            Self::Redis(store) => store.limit(target.name(), target.key.as_deref()),
        }
    }

    pub fn last_error(&self) -> Option<StoreError> {
        match self {
            Self::File(store) => store.last_error(),
            Self::Redis(store) => store.last_error(),
        }
    }

    /// As [`limit`](Self::limit), but one that is not there is an error that says why.
    pub fn find(&self, target: &Target) -> Result<StoredLimit, Failure> {
        if let Some(limit) = self.limit(target)? {
            return Ok(limit);
        }
        let mut reason = "it is unknown, or so long unused that it is as good as new";
        if target.key.is_none() {
            // Only a listing has the limit that a server's requests without a key share.
            for limit in self.limits().flatten().filter(|limit| limit.name() == target.name()) {
                match limit.key() {
                    None => return Ok(limit),
                    Some(_) => reason = "that name has keys, so add --key",
                }
            }
        }
        Err(Failure::new(format!("the store holds no limit {target}: {reason}")))
    }
}

fn connect(urls: &[&str], prefix: Option<&OsStr>) -> Result<redis::Store, StoreError> {
    let connect = |mut builder: redis::StoreBuilder| {
        if let Some(prefix) = prefix {
            builder = builder.prefix(prefix.as_encoded_bytes());
        }
        builder.timeout(REDIS_TIMEOUT).connect()
    };
    let is_a_node = |error: &StoreError| {
        error.kind() == StoreErrorKind::Setup && error.to_string().contains("Store::cluster")
    };
    if let [url] = urls {
        match connect(redis::Store::builder(url)) {
            Err(error) if is_a_node(&error) => {}
            result => return result,
        }
    }
    connect(redis::Store::cluster(urls))
}

/// A mistyped URL must not be taken for a file: that would be a quota of its own, with a password
/// for a name. For the same reason no error repeats the text.
fn address(typed: &OsStr) -> Result<Address<'_>, &'static str> {
    let lossy = typed.to_string_lossy();
    let first_part = lossy.split('/').next().unwrap_or_default();
    let has_login = lossy.split_once(':').is_some_and(|(_, rest)| rest.contains('@'));
    let is_path = match Path::new(typed).is_absolute() {
        true => !(has_login && lossy.starts_with("//")),
        false => first_part == "." || !(has_login || first_part.contains([':', '@'])),
    };
    let text = typed.to_str().map(str::trim);
    match text {
        Some("") => return Err("no store: give --store a file or a URL, or set PENSTOCK_STORE"),
        _ if is_path => return Ok(Address::File(text.map_or(Path::new(typed), Path::new))),
        _ => {}
    }
    let text = text.unwrap_or_default();
    let (scheme, rest) = text.split_once(':').unwrap_or_default();
    match scheme.to_ascii_lowercase().as_str() {
        "sqlite" | "file" if rest.is_empty() || rest.contains(['?', '%']) => {
            Err("invalid store: give the file's plain path, with no options or escapes")
        }
        "file" if rest.starts_with("///") => Ok(Address::File(Path::new(&rest[2..]))),
        "sqlite" | "file" if rest.starts_with("//") => {
            Err("invalid store: programs differ on what // means there; give the file's plain path")
        }
        "sqlite" | "file" => Ok(Address::File(Path::new(rest))),
        scheme if SOCKET_SCHEMES.contains(&scheme) => Ok(Address::Redis(vec![text])),
        scheme if TCP_SCHEMES.contains(&scheme) && rest.starts_with("//") => urls(text),
        _ => Err("invalid store: write redis://[user][:password@]host[:port], or ./ before a file"),
    }
}

fn urls(text: &str) -> Result<Address<'_>, &'static str> {
    let mut urls: Vec<_> = text.split(',').map(str::trim).collect();
    // A password may hold a comma.
    if !urls.iter().all(|url| url.contains("://")) {
        urls = vec![text];
    }
    // The start of such a password would be taken for the host or the port, and printed.
    let is_cut_short = |url: &&str| {
        let after_scheme = url.split_once("://").unwrap_or_default().1;
        after_scheme.rsplit_once('@').is_some_and(|(login, _)| login.contains(['/', '?', '#']))
    };
    if urls.iter().any(is_cut_short) {
        return Err("invalid store: in a password, write / as %2F, ? as %3F and # as %23");
    }
    Ok(Address::Redis(urls))
}
