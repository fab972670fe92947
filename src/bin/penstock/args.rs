//! The command line. The doc comments of its fields are the text of `--help`.

use std::ffi::OsString;
use std::fmt;
use std::time::Duration;

use clap::error::{ContextKind, ErrorKind};
use clap::{Parser, Subcommand, ValueEnum};
use penstock::Rate;

use crate::escape;
use crate::failure::Failure;

/// Shares rate limits with other processes, and shows and steers them.
#[derive(Parser)]
#[command(name = "penstock", version, arg_required_else_help = false)]
pub struct Args {
    #[command(subcommand)]
    pub action: Action,
    #[command(flatten)]
    pub place: Place,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Store")]
pub struct Place {
    /// An SQLite file or a redis:// URL; for a cluster, one or more URLs with commas between
    #[arg(long, global = true, env = "PENSTOCK_STORE", hide_env_values = true)]
    pub store: Option<OsString>,
    /// What Redis keys start with, if not "penstock:"
    #[arg(long, global = true, env = "PENSTOCK_PREFIX", hide_env_values = true)]
    pub prefix: Option<OsString>,
}

#[derive(Subcommand)]
pub enum Action {
    /// Wait for a turn, and then become the command
    #[command(after_help = "A timeout exits with 75, and other errors of penstock's own with 2.")]
    Run(Run),
    /// Show every limit that is in use
    List {
        /// Print a JSON array
        #[arg(long)]
        json: bool,
    },
    /// Show what is left of a limit, and why a call would wait
    Status {
        #[command(flatten)]
        target: Target,
        /// Print a JSON object
        #[arg(long)]
        json: bool,
    },
    /// Grant nothing for a while, in any process
    Pause {
        #[command(flatten)]
        target: Target,
        /// For how long, as in 30s, 1.5m or 2h
        #[arg(value_parser = duration, allow_hyphen_values = true)]
        duration: Duration,
    },
    /// End a pause
    Resume {
        #[command(flatten)]
        target: Target,
    },
    /// Make a limit as good as new, and serve those who wait
    Reset {
        #[command(flatten)]
        target: Target,
    },
}

#[derive(clap::Args)]
pub struct Target {
    /// The limit's name
    name: OsString,
    /// One key of the limit, such as a customer or a host
    #[arg(long, allow_hyphen_values = true)]
    pub key: Option<String>,
}

#[derive(clap::Args)]
pub struct Run {
    /// The limit, as in 10/s or 1000/day
    #[arg(long)]
    pub rate: Rate,
    /// sliding-log, sliding-counter, fixed-window, bucket or leaky-bucket
    #[arg(long, value_parser = algorithm, default_value = "sliding-log")]
    pub algorithm: Algorithm,
    /// A bucket's largest burst [default: the rate's count]
    #[arg(long, allow_negative_numbers = true)]
    pub capacity: Option<u64>,
    /// How many tokens this run takes
    #[arg(long, default_value_t = 1, allow_negative_numbers = true)]
    pub cost: u64,
    /// Give up after this long, as in 30s; 0 never waits
    #[arg(long, value_parser = duration, allow_hyphen_values = true)]
    pub timeout: Option<Duration>,
    #[command(flatten)]
    pub target: Target,
    /// The program and its arguments. Without one, it only waits
    #[arg(last = true)]
    pub command: Vec<OsString>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Algorithm {
    #[value(alias = "slidinglog")]
    SlidingLog,
    #[value(alias = "slidingcounter")]
    SlidingCounter,
    #[value(alias = "fixedwindow")]
    FixedWindow,
    #[value(alias = "tokenbucket")]
    Bucket,
    #[value(alias = "leakybucket")]
    LeakyBucket,
}

impl Args {
    /// For `--help` and `--version` this prints the answer and exits.
    pub fn read() -> Result<Self, Failure> {
        Self::try_parse().map_err(|error| match error.use_stderr() {
            true => Failure::new(escape::without_password(&in_one_line(&error))),
            false => error.exit(),
        })
    }
}

/// Clap's cause and tips, without its paragraphs on usage.
fn in_one_line(error: &clap::Error) -> String {
    let text = error.to_string();
    let is_wanted = |part: &&str| !part.starts_with("Usage:") && !part.starts_with("For more");
    let join_lines = |part: &str| part.lines().map(str::trim).collect::<Vec<_>>().join(" ");
    let parts = text.trim_start_matches("error: ").split("\n\n");
    let mut parts: Vec<_> = parts.filter(is_wanted).map(join_lines).collect();

    let usage = error.get(ContextKind::Usage).map_or_default(ToString::to_string);
    if error.kind() == ErrorKind::UnknownArgument && usage.contains(" run ") && parts.len() == 1 {
        parts.push("a command goes after '--'".into());
    }
    parts.join("; ")
}

impl Target {
    pub fn name(&self) -> &[u8] {
        self.name.as_encoded_bytes()
    }
}

/// For a message.
impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&escape::without_password(&escape::word(self.name())))?;
        match &self.key {
            Some(key) => write!(f, " --key {}", escape::word(key.as_bytes())),
            None => Ok(()),
        }
    }
}

/// As `--algorithm` takes it.
impl fmt::Display for Algorithm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.to_possible_value().expect("none is hidden").get_name())
    }
}

pub fn algorithm(text: &str) -> Result<Algorithm, String> {
    Algorithm::from_str(&text.trim().replace(['-', '_', ' '], ""), true).map_err(|_| {
        let names: Vec<_> = Algorithm::value_variants().iter().map(Algorithm::to_string).collect();
        format!("it must be one of {}", names.join(", "))
    })
}

fn duration(text: &str) -> Result<Duration, String> {
    const ADVICE: &str = "write a number and a unit, as in 30s, 1.5m or 2h";
    if text.split(|c: char| !c.is_alphabetic()).any(|unit| unit == "M") {
        return Err("M may mean minutes or months; write min, or days as in 30d".into());
    }
    // The parser would read "1 30s" as 130 seconds.
    let words: Vec<_> = text.split_whitespace().collect();
    let splits_a_number = |pair: &[&str]| {
        !pair[0].ends_with(char::is_alphabetic) && !pair[1].starts_with(char::is_alphabetic)
    };
    if words.windows(2).any(splits_a_number) {
        return Err(ADVICE.into());
    }
    humantime::parse_duration(&text.trim().to_lowercase()).map_err(|error| match error {
        humantime::DurationError::NumberOverflow => error.to_string(),
        _ => ADVICE.into(),
    })
}
