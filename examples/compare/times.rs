//! A file with one time in seconds on each line.

use std::time::Duration;

/// The times in order, at least one. Blank lines, `#` comments and headings are passed over.
pub fn parse(bytes: &[u8]) -> Result<Vec<Duration>, String> {
    let mut times = Vec::new();
    let text = encoding_rs::UTF_8.decode(bytes).0.replace("\r\n", "\n");
    for (index, line) in text.split(['\n', '\r']).enumerate() {
        // A spreadsheet's `#N/A` or `#DIV/0!` is a missing time, not a comment.
        let is_error =
            |rest: &str| rest == "N/A" || !rest.contains(' ') && rest.ends_with(['!', '?']);
        let value = line
            .split_once('#')
            .filter(|(_, rest)| !is_error(rest))
            .map_or(line, |(value, _)| value);
        let value = value.trim_matches(|c: char| c.is_whitespace() || "\"',;".contains(c));
        let place = || format!("line {}, {value:?}", index + 1);
        let is_words =
            !value.contains(|c: char| c.is_numeric() || c == '#') && value.parse::<f64>().is_err();
        if value.is_empty() {
            continue;
        } else if times.is_empty() && is_words {
            eprintln!("{}: taken as a heading", place());
        } else {
            times.push(seconds(value).map_err(|cause| format!("{}: {cause}", place()))?);
        }
    }
    times.sort();
    if times.is_empty() { Err("it holds no times".into()) } else { Ok(times) }
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    if text.contains(',') {
        return Err("a comma may mean thousands, decimals or a column; write 1500 or 1.5");
    }
    let number = text.strip_suffix('s').unwrap_or(text).trim_end().parse::<f64>();
    let number = number.map_err(|_| "expected one time in seconds, such as 12.5")?;
    if number.is_nan() || number < 0.0 {
        return Err("a time must be zero or more");
    } else if number >= 1e10 {
        return Err("a time must be under 10^10 seconds; are these milliseconds?");
    }
    // By its digits: as a float, a Unix time is off by enough to cross a window's edge.
    let digits = number.abs().to_string();
    let fraction = digits.split_once('.').map_or("", |(_, fraction)| fraction);
    Ok(Duration::new(number as u64, format!("{fraction:0<9.9}").parse().expect("nine digits")))
}

#[test]
fn files_as_people_save_them_give_the_same_times() {
    let times = [500, 2_000, 1_700_000_000_100].map(Duration::from_millis).to_vec();
    for text in [
        "0.5\n2\n1700000000.1",
        "\u{feff}time\r\n\"0.50\"\r\n\r\n 2 s # the second\r\n1.7000000001e9,\r\n",
        "1700000000.1\r2.\r.5\r",
    ] {
        assert_eq!(parse(text.as_bytes()), Ok(times.clone()), "{text:?}");
    }
    assert_eq!(parse(b"\xff\xfe2\0\n\0"), Ok(vec![Duration::from_secs(2)]));
}

#[test]
fn bad_line_is_named() {
    for (text, cause) in [
        ("1\n1,5", "line 2, \"1,5\": a comma"),
        ("1\r\n\r\nsoon", "line 3, \"soon\": expected one time"),
        ("-1", "line 1, \"-1\": a time must be"),
        ("NaN\n1", "line 1, \"NaN\": a time must be"),
        ("1\n#DIV/0!", "line 2, \"#DIV/0!\": expected one time"),
        ("time\n", "it holds no times"),
    ] {
        assert!(parse(text.as_bytes()).unwrap_err().starts_with(cause), "{text:?}");
    }
}
