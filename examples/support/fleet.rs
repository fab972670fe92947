//! Several copies of this program, all drawing on one bucket in Redis.

use std::error::Error;
use std::process::{Command, Stdio};
use std::time::{Duration, SystemTime};
use std::{env, process, thread};

use penstock::Rate;
use penstock::redis::Store;

const ORDERS: &str = "PENSTOCK_FLEET_ORDERS";

pub struct Fleet {
    pub url: String,
    pub name: String,
    pub capacity: u64,
    pub rate: Rate,
    pub threads: usize,
    pub duration: Duration,
}

/// When a token was asked for and when it was handed over, since the common start.
#[allow(dead_code, reason = "some programs only count them")]
pub struct Grant {
    pub asked: Duration,
    pub granted: Duration,
}

impl Fleet {
    /// Starts this program `processes` times with `args`; it must then call [`work_if_child`].
    /// Gives each process's grants within the duration.
    pub fn run(&self, processes: usize, args: &[&str]) -> Result<Vec<Vec<Grant>>, Box<dyn Error>> {
        let Self { url, name, capacity, rate, threads, duration } = self;
        let start = (SystemTime::UNIX_EPOCH.elapsed()? + Duration::from_millis(500)).as_secs_f64();
        let duration = duration.as_secs_f64();
        let mut command = Command::new(env::current_exe()?);
        command.args(args).stdout(Stdio::piped());
        command.env(
            ORDERS,
            format!("{url}\n{name}\n{capacity}\n{rate}\n{threads}\n{start}\n{duration}"),
        );
        let children = (0..processes).map(|_| command.spawn()).collect::<Result<Vec<_>, _>>()?;

        let mut fleet = Vec::new();
        for output in children.into_iter().map(|child| child.wait_with_output()).collect::<Vec<_>>()
        {
            let output = output?;
            if !output.status.success() {
                return Err(format!("a worker process failed: {}", output.status).into());
            }
            let text = String::from_utf8(output.stdout)?;
            let time = |micros: &str| micros.parse().map(Duration::from_micros).ok();
            let grant = |line: &str| {
                let (asked, granted) = line.strip_prefix("grant ")?.split_once(' ')?;
                Some(Grant { asked: time(asked)?, granted: time(granted)? })
            };
            fleet.push(text.lines().filter_map(grant).collect());
        }
        Ok(fleet)
    }
}

/// In a process that [`Fleet::run`] started, does the work and exits.
pub fn work_if_child() -> Result<(), Box<dyn Error>> {
    let Ok(orders) = env::var(ORDERS) else { return Ok(()) };
    let [url, name, capacity, rate, threads, start, duration] =
        orders.lines().collect::<Vec<_>>()[..]
    else {
        return Err("malformed orders".into());
    };
    let bucket = Store::connect(url)?.bucket(name, capacity.parse()?, rate)?;
    let start = SystemTime::UNIX_EPOCH + Duration::from_secs_f64(start.parse()?);
    let duration = Duration::from_secs_f64(duration.parse()?);
    let threads: usize = threads.parse()?;

    let work = || {
        thread::sleep(start.duration_since(SystemTime::now()).unwrap_or_default());
        let (mut grants, now) = (Vec::new(), || start.elapsed().unwrap_or_default());
        for asked in std::iter::repeat_with(now).take_while(|&asked| asked < duration) {
            match bucket.acquire(1, duration - asked) {
                Ok(_) => grants.push([asked, now()].map(|time| time.as_micros())),
                Err(penstock::AcquireError::TimedOut) => break,
                Err(failure) => return Err(failure),
            }
        }
        Ok(grants)
    };
    let workers = thread::scope(|scope| {
        let workers: Vec<_> = (0..threads).map(|_| scope.spawn(work)).collect();
        workers.into_iter().map(|worker| worker.join().unwrap()).collect::<Result<Vec<_>, _>>()
    })?;
    workers.iter().flatten().for_each(|[asked, granted]| println!("\ngrant {asked} {granted}"));
    process::exit(0)
}
