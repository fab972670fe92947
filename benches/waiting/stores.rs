//! Real processes on one limit, in each store.

use std::time::Duration;

use penstock::Priority;

use crate::distance::relay;
use crate::fleet::{Fleet, Grant, Work};
use crate::support::rows::servers::Redis;

const SPAN: Duration = Duration::from_secs(6);

fn share_of_rate(fleet: &Fleet, tokens: usize) -> f64 {
    100.0 * tokens as f64 / (fleet.capacity as f64 + fleet.rate.per_second() * SPAN.as_secs_f64())
}

fn jain(processes: &[Vec<Grant>], works: &[Work]) -> f64 {
    let of_thread = |grants: &[Grant], thread| {
        grants.iter().filter(|grant| grant.thread == thread).count() as f64
    };
    let threads = processes
        .iter()
        .zip(works)
        .flat_map(|(grants, work)| (0..work.threads).map(move |it| of_thread(grants, it)));
    let counts: Vec<_> = threads.collect();
    counts.iter().sum::<f64>().powi(2)
        / (counts.len() as f64 * counts.iter().map(|count| count * count).sum::<f64>())
}

fn run(store: &str) {
    let mut runs = 0;
    let mut fleet = |capacity, rate: &str| {
        runs += 1;
        Fleet {
            name: format!("run {runs}"),
            ..Fleet::new(store.into(), capacity, rate.parse().unwrap(), SPAN)
        }
    };
    let count = |processes: &[Vec<Grant>]| processes.iter().map(Vec::len).sum::<usize>();

    let (unequal, works) = (fleet(10, "300/s"), [2, 8, 32, 64].map(Work::of));
    let processes = unequal.run(&works, &[]).unwrap();
    println!(
        "    2, 8, 32 and 64 threads: {:.1}% of the rate, Jain {:.3}",
        share_of_rate(&unequal, count(&processes)),
        jain(&processes, &works)
    );

    let (giving_up, impatient) =
        (fleet(1, "100/s"), Work { timeout: Duration::from_millis(250), ..Work::of(17) });
    let share = share_of_rate(&giving_up, count(&giving_up.run(&[impatient; 3], &[]).unwrap()));
    println!(
        "    callers that give up, at twice the rate: {share:.1}%, then a wait of {:.0?}",
        giving_up.bucket().unwrap().time_until(1).unwrap()
    );

    let (refunding, generous) =
        (fleet(4_000, "15k/s"), Work { estimate: 1_000, actual: 250, ..Work::of(8) });
    println!(
        "    estimates of 4 times the cost: {:.1}%",
        share_of_rate(&refunding, 250 * count(&refunding.run(&[generous; 3], &[]).unwrap()))
    );

    let flood = fleet(1, "200/s")
        .run(&[Work { is_urgent: true, ..Work::of(40) }, Work::of(40)], &[])
        .unwrap();
    println!(
        "    a flood of High beside Normal: {:.1} to 1",
        flood[0].len() as f64 / flood[1].len() as f64
    );

    let backlog = fleet(1, "20/s");
    let (worker, bucket) = (backlog.spawn(Work::of(200), &[]).unwrap(), backlog.bucket().unwrap());
    let wait = |second: u64| {
        backlog.sleep_until(Duration::from_millis(1_013 * second));
        let asked = backlog.elapsed();
        bucket.request(1).priority(Priority::High).wait().unwrap();
        backlog.elapsed() - asked
    };
    println!("    High behind a backlog of 10 s: at most {:.0?}", (1..5).map(wait).max().unwrap());
    drop(worker);

    let killing = fleet(1, "100/s");
    let [killed, other] = [50, 4].map(|threads| killing.spawn(Work::of(threads), &[]).unwrap());
    killing.sleep_until(SPAN / 3);
    drop(killed);
    let mut times: Vec<_> = other.finish().unwrap().iter().map(|grant| grant.granted).collect();
    times.sort();
    println!(
        "    the longest gap around a kill: {:.0?}",
        times.windows(2).map(|pair| pair[1] - pair[0]).max().unwrap()
    );
}

pub fn processes() {
    let (server, folder) = (Redis::start(), tempfile::TempDir::new().unwrap());
    for (name, store) in
        [("Redis", server.url()), ("SQLite", folder.path().join("limits.db").display().to_string())]
    {
        println!("  {name}");
        run(&store);
    }
}

pub fn far() {
    let (server, runtime) = (Redis::start(), tokio::runtime::Runtime::new().unwrap());
    for round_trip in [60, 100, 200].map(Duration::from_millis) {
        let url = format!("redis://{}/", relay(&runtime, server.port, round_trip));
        for capacity in [1, 100] {
            let fleet = Fleet {
                name: format!("{capacity} at {round_trip:?}"),
                ..Fleet::new(url.clone(), capacity, "100/s".parse().unwrap(), SPAN * 2)
            };
            let grants = fleet.run(&[Work::of(64); 3], &[]).unwrap().concat();
            // By then the processes have connected, and the burst is spent.
            let steady = SPAN / 2..SPAN / 2 + SPAN;
            let count = grants.iter().filter(|grant| steady.contains(&grant.granted)).count();
            println!(
                "  {round_trip:?} away, capacity {capacity}: {:.1}% of the rate; {} in all, of at most {}",
                100.0 * count as f64 / (fleet.rate.per_second() * SPAN.as_secs_f64()),
                grants.len(),
                capacity as f64 + fleet.rate.per_second() * fleet.duration.as_secs_f64(),
            );
        }
    }
}

/// The rate is too slow for stock, so each call is a transaction. A call that fails ends the run.
pub fn crowd() {
    let folder = tempfile::TempDir::new().unwrap();
    let path = folder.path().join("limits.db").display().to_string();
    let fleet = Fleet::new(path, 1_000_000_000, "1/h".parse().unwrap(), SPAN * 2);
    let grants = fleet.run(&[Work::of(1); 100], &[]).unwrap().concat();
    let longest = grants.iter().map(|grant| grant.granted - grant.asked).max().unwrap();
    println!("  {} calls, of which the longest took {longest:.0?}", grants.len());
}
