//! What `list` and `status` print.

use std::io::{self, BufWriter, Write};
use std::time::Duration;

use penstock::{Status, StoredLimit, StoredLimits};
use serde_json::json;
use tabwriter::TabWriter;

use crate::failure::Failure;
use crate::{args, escape};

/// The key is last, where a stranger's long one widens no other row.
const HEADER: &str = "NAME\tALGORITHM\tRATE\tAVAILABLE\tNEXT\tCAUSE\tWAITING\tKEY";

/// A limit that cannot be read does not hide the others.
pub fn list(stored: StoredLimits, is_json: bool) -> Result<(), Failure> {
    let mut limits = Vec::new();
    let mut last_error = None;
    for limit in stored {
        match limit {
            Ok(limit) => limits.push(limit),
            Err(error) => last_error = Some(error),
        }
    }
    limits.sort_by_cached_key(|limit| (limit.name().to_owned(), limit.key().map(str::to_owned)));
    print(|out| if is_json { write_array(out, &limits) } else { write_table(out, &limits) })?;
    last_error.map_or(Ok(()), |error| Err(Failure::new(format!("the list is not whole: {error}"))))
}

pub fn status(limit: &StoredLimit, is_json: bool) -> Result<(), Failure> {
    print(|out| match is_json {
        true => writeln!(out, "{}", object(limit)),
        false => write_table(out, std::slice::from_ref(limit)),
    })
}

/// Rounds up, so that whoever waits this long is not early.
pub fn time(span: Duration) -> String {
    let rounded = match span.as_secs() {
        0 => Duration::from_millis(span.subsec_nanos().div_ceil(1_000_000).into()),
        seconds => Duration::from_secs(seconds.saturating_add((span.subsec_nanos() > 0).into())),
    };
    humantime::format_duration(rounded).to_string().replace(' ', "")
}

fn print(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<(), Failure> {
    let mut out = BufWriter::new(io::stdout().lock());
    match write(&mut out).and_then(|()| out.flush()) {
        // A reader such as `head` leaves when it has what it wants.
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Failure::new(format!("cannot write the output: {error}")))
        }
        _ => Ok(()),
    }
}

fn write_table(out: &mut dyn Write, limits: &[StoredLimit]) -> io::Result<()> {
    let mut table = TabWriter::new(out);
    writeln!(table, "{HEADER}")?;
    for limit in limits {
        let name = escape::word(limit.name());
        let key = limit.key().map_or("-".into(), |key| escape::word(key.as_bytes()));
        for (algorithm, status) in limit.algorithms().zip(limit.statuses()) {
            let algorithm =
                args::algorithm(algorithm).map_or(algorithm.into(), |it| it.to_string());
            writeln!(table, "{name}\t{algorithm}\t{}\t{key}", cells(status))?;
        }
    }
    table.flush()
}

fn cells(status: &Status) -> String {
    let rate = match status.rate == status.configured_rate {
        true => status.rate.to_string(),
        false => format!("{} (configured {})", status.rate, status.configured_rate),
    };
    // A leaky bucket takes any cost, and so has no number to show.
    let available = match status.capacity {
        u64::MAX => "-".into(),
        capacity => format!("{}/{capacity}", status.available),
    };
    let wait = match status.cause {
        Some(cause) => format!("{}\t{cause}", time(status.retry_after)),
        None => "now\t-".into(),
    };
    format!("{rate}\t{available}\t{wait}\t{}", status.waiting)
}

fn write_array(out: &mut dyn Write, limits: &[StoredLimit]) -> io::Result<()> {
    write!(out, "[")?;
    for (index, limit) in limits.iter().enumerate() {
        let comma = if index == 0 { "" } else { "," };
        write!(out, "{comma}\n{}", object(limit))?;
    }
    writeln!(out, "\n]")
}

fn object(limit: &StoredLimit) -> String {
    let name =
        str::from_utf8(limit.name()).map_or_else(|_| json!(limit.name()), |text| json!(text));
    escape::json(&json!({
        "name": name,
        "key": limit.key(),
        "algorithms": limit.algorithms().collect::<Vec<_>>(),
        "statuses": limit.statuses(),
    }))
}
