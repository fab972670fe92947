//! Several copies of this program, all drawing on one bucket in a store.

#![allow(dead_code, reason = "each program uses a part")]

use std::error::Error;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, SystemTime};
use std::{env, process, thread};

use penstock::algorithm::Bucket;
use penstock::{AcquireError, Priority, Rate, Throttle, TokenBucket};

const ORDERS: &str = "PENSTOCK_FLEET_ORDERS";

pub struct Fleet {
    /// A Redis URL, or the path of an SQLite file.
    pub store: String,
    pub name: String,
    pub capacity: u64,
    pub rate: Rate,
    /// When all processes begin, and for how long they work.
    pub start: SystemTime,
    pub duration: Duration,
}

/// What one process does: each of its threads asks again as soon as it has an answer.
#[derive(Clone, Copy)]
pub struct Work {
    pub threads: usize,
    pub estimate: u64,
    pub actual: u64,
    pub is_urgent: bool,
    pub timeout: Duration,
}

impl Work {
    pub fn of(threads: usize) -> Self {
        Self {
            threads,
            estimate: 1,
            actual: 1,
            is_urgent: false,
            timeout: Duration::from_secs(3_600),
        }
    }
}

/// When a thread asked and when it was handed its tokens, since the common start.
#[derive(Clone, Copy, Debug)]
pub struct Grant {
    pub thread: usize,
    pub asked: Duration,
    pub granted: Duration,
}

/// It is killed when dropped.
pub struct Worker(pub Child);

impl Fleet {
    pub fn new(store: String, capacity: u64, rate: Rate, duration: Duration) -> Self {
        let start = SystemTime::now() + Duration::from_millis(500);
        Self { store, name: format!("fleet-{}", process::id()), capacity, rate, start, duration }
    }

    pub fn bucket(&self) -> Result<TokenBucket, Box<dyn Error>> {
        let builder = Throttle::builder(Bucket::new(self.capacity, self.rate)?);
        #[cfg(feature = "sqlite")]
        if !self.store.contains("://") {
            return Ok(builder
                .store(&penstock::sqlite::Store::open(&self.store)?, &self.name)
                .build());
        }
        let store = penstock::redis::Store::builder(&self.store)
            .timeout(Duration::from_secs(10))
            .connect()?;
        Ok(builder.store(&store, &self.name).build())
    }

    pub fn elapsed(&self) -> Duration {
        self.start.elapsed().unwrap_or_default()
    }

    pub fn sleep_until(&self, elapsed: Duration) {
        thread::sleep((self.start + elapsed).duration_since(SystemTime::now()).unwrap_or_default());
    }

    /// Starts this program with `args`. It must then call [`work_if_child`].
    pub fn spawn(&self, work: Work, args: &[&str]) -> Result<Worker, Box<dyn Error>> {
        let Self { store, name, capacity, rate, .. } = self;
        let times =
            [self.start.duration_since(SystemTime::UNIX_EPOCH)?, self.duration, work.timeout];
        let [start, duration, timeout] = times.map(|time| time.as_micros() as u64);
        let numbers = [
            *capacity,
            start,
            duration,
            timeout,
            work.threads as u64,
            work.estimate,
            work.actual,
            work.is_urgent.into(),
        ];
        let orders = format!(
            "{store}\n{name}\n{rate}\n{}",
            numbers.map(|number| number.to_string()).join("\n")
        );
        Ok(Worker(
            Command::new(env::current_exe()?)
                .args(args)
                .env(ORDERS, orders)
                .stdout(Stdio::piped())
                .spawn()?,
        ))
    }

    /// Gives each process's grants.
    pub fn run(&self, works: &[Work], args: &[&str]) -> Result<Vec<Vec<Grant>>, Box<dyn Error>> {
        let workers =
            works.iter().map(|&work| self.spawn(work, args)).collect::<Result<Vec<_>, _>>()?;
        workers.into_iter().map(Worker::finish).collect()
    }
}

impl Worker {
    pub fn finish(mut self) -> Result<Vec<Grant>, Box<dyn Error>> {
        let text = std::io::read_to_string(self.0.stdout.take().ok_or("no output")?)?;
        if !self.0.wait()?.success() {
            return Err(format!("a worker process failed: {text}").into());
        }
        let grant = |line: &str| {
            let mut numbers = line.strip_prefix("grant ")?.split(' ').flat_map(str::parse);
            let (thread, mut times) =
                (numbers.next()? as usize, numbers.map(Duration::from_micros));
            Some(Grant { thread, asked: times.next()?, granted: times.next()? })
        };
        Ok(text.lines().filter_map(grant).collect())
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

/// In a process that a [`Fleet`] started, does the work and exits.
pub fn work_if_child() -> Result<(), Box<dyn Error>> {
    let Ok(orders) = env::var(ORDERS) else { return Ok(()) };
    let lines: Vec<_> = orders.lines().collect();
    let numbers = lines[3..].iter().map(|line| line.parse()).collect::<Result<Vec<u64>, _>>()?;
    let [capacity, start, duration, timeout, threads, estimate, actual, is_urgent] = numbers[..]
    else {
        return Err("malformed orders".into());
    };
    let [start, duration, timeout] = [start, duration, timeout].map(Duration::from_micros);
    let start = SystemTime::UNIX_EPOCH + start;
    let fleet = Fleet {
        store: lines[0].into(),
        name: lines[1].into(),
        capacity,
        rate: lines[2].parse()?,
        start,
        duration,
    };
    let (bucket, priority) =
        (fleet.bucket()?, if is_urgent == 1 { Priority::High } else { Priority::Normal });

    let work = |thread| {
        fleet.sleep_until(Duration::ZERO);
        let mut report = String::new();
        for asked in
            std::iter::repeat_with(|| fleet.elapsed()).take_while(|&asked| asked < duration)
        {
            match bucket
                .request(estimate)
                .priority(priority)
                .timeout(timeout.min(duration - asked))
                .wait()
            {
                Ok(permit) => {
                    report += &format!(
                        "\ngrant {thread} {} {}",
                        asked.as_micros(),
                        fleet.elapsed().as_micros()
                    );
                    if actual != estimate {
                        // The call, after which its real cost is known.
                        thread::sleep(Duration::from_millis(30));
                        bucket.settle(permit, actual);
                    }
                }
                Err(AcquireError::TimedOut) => {}
                Err(failure) => return Err(failure),
            }
        }
        Ok(report)
    };
    let report = thread::scope(|scope| {
        let workers: Vec<_> =
            (0..threads).map(|thread| scope.spawn(move || work(thread))).collect();
        workers.into_iter().map(|worker| worker.join().unwrap()).collect::<Result<String, _>>()
    })?;
    drop(bucket);
    println!("{report}");
    process::exit(0)
}
