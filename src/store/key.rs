//! A limit's key in a store: its name, and for a `Keyed` a separator and the key's text.
//!
//! Text never holds the bytes 0xFD to 0xFF, so no two limits have the same key.

const SEPARATOR: &[u8] = b"\xff:key:";
const NO_KEY: u8 = 0xfe;
const MISSING_KEY: u8 = 0xfd;

/// The longest text of a key, in bytes. Keys come from strangers, and each is held in every process.
const MAX_KEY_LEN: usize = 1_024;

/// What follows a name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum KeyPart<'a> {
    None,
    Text(&'a str),
    /// The limit that a server's requests without a key share.
    Missing,
}

fn last_separator(bytes: &[u8]) -> Option<usize> {
    bytes.windows(SEPARATOR.len()).rposition(|part| part == SEPARATOR)
}

impl<'a> KeyPart<'a> {
    /// The bytes that follow `name`. A key that is too long has none.
    pub(super) fn suffix(self, name: &[u8]) -> Option<Box<[u8]>> {
        let parts: [&[u8]; 2] = match self {
            Self::None if last_separator(name).is_some() => [&[NO_KEY], b""],
            Self::None => [b"", b""],
            Self::Text(text) if text.len() > MAX_KEY_LEN => return None,
            Self::Text(text) => [SEPARATOR, text.as_bytes()],
            Self::Missing => [SEPARATOR, &[MISSING_KEY]],
        };
        Some(parts.concat().into())
    }

    /// Takes a stored key apart into a name and what follows it.
    pub(super) fn split(stored: &'a [u8]) -> (&'a [u8], Self) {
        let Some(at) = last_separator(stored) else { return (stored, Self::None) };
        let rest = &stored[at + SEPARATOR.len()..];
        match (rest, str::from_utf8(rest)) {
            (_, Ok(text)) => (&stored[..at], Self::Text(text)),
            ([MISSING_KEY], _) => (&stored[..at], Self::Missing),
            _ => (stored.trim_suffix(&[NO_KEY]), Self::None),
        }
    }
}
