//! Makes text from strangers safe to print.

use std::fmt::Write;

/// Controls, bidirectional marks and what is invisible or joins its neighbour are not.
fn is_printable(c: char) -> bool {
    matches!(c, ' '..='~') || c.escape_debug().len() == 1
}

/// A name or a key as one word of a shell, so that it can be pasted into the next command.
pub fn word(bytes: &[u8]) -> String {
    let is_bare = |c: char| c.is_alphanumeric() || "-_.,:/@+".contains(c);
    match str::from_utf8(bytes) {
        Ok(text) if text.chars().all(|c| is_printable(c) && c != '\'') => {
            // A table has a dash where there is no key.
            let needs_quotes = matches!(text, "" | "-") || !text.chars().all(is_bare);
            if needs_quotes { format!("'{text}'") } else { text.into() }
        }
        _ => {
            let mut word = String::from("$'");
            for chunk in bytes.utf8_chunks() {
                word += &line(&chunk.valid().replace('\\', r"\\").replace('\'', r"\x27"));
                push_hex(&mut word, chunk.invalid());
            }
            word + "'"
        }
    }
}

/// Leaves nothing that ends the line or that a terminal would act on.
pub fn line(text: &str) -> String {
    let mut line = String::new();
    for c in text.chars() {
        match is_printable(c) {
            true => line.push(c),
            false => push_hex(&mut line, c.encode_utf8(&mut [0; 4]).as_bytes()),
        }
    }
    line
}

fn push_hex(text: &mut String, bytes: &[u8]) {
    bytes.iter().for_each(|byte| _ = write!(text, r"\x{byte:02x}"));
}

/// JSON's own rules let bidirectional marks and some controls through.
pub fn json(value: &serde_json::Value) -> String {
    let mut json = String::new();
    for c in value.to_string().chars() {
        match is_printable(c) {
            true => json.push(c),
            false => c
                .encode_utf16(&mut [0; 2])
                .iter()
                .for_each(|unit| _ = write!(json, r"\u{unit:04x}")),
        }
    }
    json
}

/// For text that repeats an argument, which may be a store's URL in the wrong place.
pub fn without_password(text: &str) -> String {
    let mut text = text.to_owned();
    if let (Some(colon), Some(at)) = (text.find(':'), text.rfind('@'))
        && colon < at
    {
        text.replace_range(colon + 1..at, "***");
    }
    // The URL of a Unix socket has it in the query.
    if let Some(start) = text.find("pass=") {
        text.replace_range(start.., "pass=***");
    }
    text
}
