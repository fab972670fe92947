//! A gateway of three processes on a distant Redis, in front of a model API, as `docs/gateway.md`
//! builds it. One tenant floods. Midway a plan is raised, Redis restarts empty and a process is killed.
//!
//! It runs on real time, so it asserts only what a slow machine cannot break. With `--nocapture` it
//! prints the share of the upstream's quota that was used, and how long the quiet tenant waited.

#![cfg(all(feature = "redis", feature = "reqwest"))]

#[path = "support/distance.rs"]
mod distance;
#[path = "support/servers.rs"]
mod servers;

use std::assert_matches;
use std::collections::HashMap;
use std::io::{self, Write};
use std::net::SocketAddr;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime, UNIX_EPOCH};
use std::{array, env, thread};

use axum::extract::State;
use axum::http::{HeaderMap, HeaderName, StatusCode};
use penstock::algorithm::Bucket;
use penstock::redis::Store;
use penstock::reqwest::{Charge, Estimate, RateLimit};
use penstock::{AcquireError, Keyed, Priority, Throttle};
use reqwest_middleware::{ClientBuilder, ClientWithMiddleware, Error, reqwest::Client};
use servers::{Process, Redis, eventually};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::time::sleep;

const ORDERS: &str = "PENSTOCK_GATEWAY_ORDERS";

const ROUND_TRIP: Duration = Duration::from_millis(40);
const OUTAGE: Duration = Duration::from_millis(250);
/// No answer that a process acts on took longer than this, however slow the machine.
const STORE_TIMEOUT: Duration = Duration::from_millis(500);

/// The upstream's limits, and what each allows in a second. The output tokens run out first.
const LIMITS: [&str; 3] = ["requests", "input-tokens", "output-tokens"];
const PER_SECOND: [u64; 3] = [110, 55_000, 10_000];
/// The upstream's burst, in seconds of refill. The gateway's is one, which leaves room for lateness.
const UPSTREAM_BURST: f64 = 2.0;
/// Each call reserves this many output tokens, and uses half as many on average.
const MAX_OUTPUT: u64 = 200;

/// A tenant's calls in one process. With fewer, two processes cannot fill the upstream's quota.
/// More would only make the shared line longer.
const SLOTS: usize = 20;
/// A tenant with no more calls than these in a process goes ahead of the busy ones.
const FEW_CALLS: usize = 5;
/// A tenant's burst, in tokens of input and output together.
const TENANT_BURST: u64 = 12_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Tenant {
    /// Has 200 callers in each process.
    Flooding,
    /// Wants more than its plan, which is raised.
    Growing,
    /// Calls three times a second in each process, whether or not it has been answered.
    Quiet,
}

impl Tenant {
    const ALL: [Self; 3] = [Self::Flooding, Self::Growing, Self::Quiet];

    /// Tokens a second. The upstream has room for about 60,000.
    fn plan(self, is_raised: bool) -> f64 {
        match self {
            Self::Flooding => 44_000.0,
            Self::Growing if is_raised => 24_000.0,
            Self::Growing | Self::Quiet => 12_000.0,
        }
    }
}

impl std::fmt::Display for Tenant {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(formatter, "{self:?}")
    }
}

/// Seconds on the clock that Redis and all the processes share.
fn now() -> f64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs_f64()
}

/// One call of a tenant. It goes to the upstream as the body, so a killed process takes no record along.
#[derive(Clone, Copy, Debug)]
struct Call {
    process: usize,
    tenant: Tenant,
    input: u64,
    arrived: f64,
    /// The tenant's quota granted it between these two times.
    asked: f64,
    granted: f64,
}

impl Call {
    fn to_body(self) -> String {
        let Self { process, tenant, input, arrived, asked, granted } = self;
        format!("{process} {} {input} {arrived} {asked} {granted}", tenant as usize)
    }

    fn from_body(body: &str) -> Self {
        let fields: Vec<f64> = body.split(' ').map(|field| field.parse().unwrap()).collect();
        Self {
            process: fields[0] as usize,
            tenant: Tenant::ALL[fields[1] as usize],
            input: fields[2] as u64,
            arrived: fields[3],
            asked: fields[4],
            granted: fields[5],
        }
    }
}

/// One of the three processes.
struct Gateway {
    process: usize,
    slots: HashMap<Tenant, Semaphore>,
    quotas: Keyed<Tenant, Bucket>,
    client: ClientWithMiddleware,
    upstream_url: String,
}

impl Gateway {
    fn new(process: usize, store: &Store, upstream_url: &str, is_raised: Arc<AtomicBool>) -> Self {
        let plan = move |tenant: &Tenant| {
            Bucket::new(TENANT_BURST, tenant.plan(is_raised.load(Ordering::SeqCst))).ok()
        };
        let quotas = Keyed::builder(Self::common_plan()).per_key(plan).store(store, "tenants");

        let limit =
            |index: usize| Bucket::new(PER_SECOND[index], PER_SECOND[index] as f64).unwrap();
        let limits = (limit(0), limit(1), limit(2));
        let model = Throttle::builder(limits).counts(LIMITS).store(store, "model").build();
        let client = Client::builder().no_proxy().build().unwrap();
        Self {
            process,
            slots: Tenant::ALL.map(|tenant| (tenant, Semaphore::new(SLOTS))).into(),
            quotas: quotas.build(),
            client: ClientBuilder::new(client).with(RateLimit::new(model)).build(),
            upstream_url: upstream_url.into(),
        }
    }

    fn common_plan() -> Bucket {
        Bucket::new(TENANT_BURST, Tenant::Quiet.plan(false)).unwrap()
    }

    async fn serve(&self, tenant: Tenant) {
        let arrived = now();
        let input = fastrand::u64(250..=750);
        let _slot = self.slots[&tenant].acquire().await.unwrap();
        let (asked, permit) = loop {
            let asked = now();
            match self.quotas.acquire_async(&tenant, input + MAX_OUTPUT, None).await {
                Ok(permit) => break (asked, permit),
                Err(error) => sit_out(&error).await,
            }
        };
        let call = Call { process: self.process, tenant, input, arrived, asked, granted: now() };
        let output = self.complete(call).await;
        self.quotas.settle(&tenant, permit, input + output);
    }

    fn priority(&self, tenant: Tenant) -> Priority {
        let calls = SLOTS - self.slots[&tenant].available_permits();
        if calls <= FEW_CALLS { Priority::High } else { Priority::Normal }
    }

    /// Tries until the upstream takes the call, and gives its output tokens.
    async fn complete(&self, call: Call) -> u64 {
        loop {
            let request = self.client.post(&self.upstream_url).body(call.to_body());
            let request = request.with_extension(Estimate::new([1, call.input, MAX_OUTPUT]));
            let request = request.with_extension(self.priority(call.tenant));
            let response = match request.send().await {
                Ok(response) => response,
                Err(Error::Middleware(error)) => {
                    sit_out(error.downcast_ref().unwrap()).await;
                    continue;
                }
                Err(error) => panic!("the upstream failed: {error}"),
            };
            if response.status() == StatusCode::TOO_MANY_REQUESTS {
                continue;
            }
            let charge = Charge::of(response.extensions()).unwrap();
            let output = response.text().await.unwrap().parse().unwrap();
            charge.settle([1, call.input, output]);
            return output;
        }
    }
}

/// There is no fallback, since its grants would come on top of a tenant's quota.
async fn sit_out(error: &AcquireError) {
    assert_matches!(error, AcquireError::Store { .. });
    sleep(Duration::from_millis(50)).await;
}

/// Raises the plan at each line of its input, and ends with that input. So it cannot outlive the test.
fn work(orders: &str) -> ! {
    let orders: Vec<_> = orders.split(' ').collect();
    // A task's panic would otherwise go unnoticed.
    std::panic::set_hook(Box::new(|panic| {
        eprintln!("{panic}");
        std::process::exit(1);
    }));
    let store = Store::builder(orders[1]).timeout(STORE_TIMEOUT).connect_lazy().unwrap();
    let is_raised = Arc::new(AtomicBool::new(false));
    let gateway = Gateway::new(orders[0].parse().unwrap(), &store, orders[2], is_raised.clone());
    let gateway: &'static Gateway = Box::leak(Box::new(gateway));

    let runtime = runtime();
    for (tenant, callers) in [(Tenant::Flooding, 200), (Tenant::Growing, SLOTS)] {
        for _ in 0..callers {
            runtime.spawn(async move {
                loop {
                    gateway.serve(tenant).await;
                }
            });
        }
    }
    runtime.spawn(async move {
        loop {
            sleep(Duration::from_millis(fastrand::u64(0..667))).await;
            tokio::spawn(gateway.serve(Tenant::Quiet));
        }
    });

    for _ in io::stdin().lines() {
        is_raised.store(true, Ordering::SeqCst);
        gateway.quotas.reload(Gateway::common_plan());
    }
    std::process::exit(0)
}

fn runtime() -> tokio::runtime::Runtime {
    tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap()
}

/// Runs this file's one test again, which finds its orders and becomes a gateway.
fn start_worker(process: usize, relay: SocketAddr, upstream: SocketAddr) -> Process {
    let mut command = Command::new(env::current_exe().unwrap());
    command.args(["--ignored", "--nocapture"]);
    command.env(ORDERS, format!("{process} redis://{relay}/ http://{upstream}/"));
    Process(command.stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap())
}

/// A call that the upstream took.
#[derive(Clone, Copy, Debug)]
struct Served {
    call: Call,
    at: f64,
    output: u64,
}

/// The model API. Its buckets are its own, so that they do not share a fault with penstock's.
#[derive(Default)]
struct Upstream {
    used: [f64; 3],
    last_refill: f64,
    calls: u64,
    strays: u64,
    over_limit: u64,
    served: Vec<Served>,
}

impl Upstream {
    fn refill(&mut self) {
        let time = now();
        for (used, rate) in self.used.iter_mut().zip(PER_SECOND) {
            *used = (*used - rate as f64 * (time - self.last_refill)).max(0.0);
        }
        self.last_refill = time;
    }

    fn remaining(&self, index: usize) -> f64 {
        PER_SECOND[index] as f64 * UPSTREAM_BURST - self.used[index]
    }

    /// Reserves the most that the call can cost, and gives its real output.
    fn admit(&mut self, call: Call) -> Option<u64> {
        self.refill();
        self.calls += 1;
        if self.calls.is_multiple_of(100) {
            self.strays += 1;
            return None;
        }
        let cost = [1.0, call.input as f64, MAX_OUTPUT as f64];
        if (0..3).any(|index| cost[index] > self.remaining(index)) {
            self.over_limit += 1;
            return None;
        }
        self.used = array::from_fn(|index| self.used[index] + cost[index]);
        let output = fastrand::u64(0..=MAX_OUTPUT);
        self.served.push(Served { call, at: now(), output });
        Some(output)
    }

    /// Gives back what was reserved and not used.
    fn finish(&mut self, output: u64) -> HeaderMap {
        self.used[2] -= (MAX_OUTPUT - output) as f64;
        self.refill();
        let mut headers = HeaderMap::new();
        for (index, limit) in LIMITS.into_iter().enumerate() {
            let name =
                |field| HeaderName::try_from(format!("x-ratelimit-{field}-{limit}")).unwrap();
            let reset = format!("{:.3}s", self.used[index] / PER_SECOND[index] as f64);
            headers.insert(name("remaining"), (self.remaining(index) as u64).into());
            headers.insert(name("reset"), reset.try_into().unwrap());
        }
        headers
    }
}

async fn answer(
    State(upstream): State<Arc<Mutex<Upstream>>>,
    body: String,
) -> Result<(HeaderMap, String), StatusCode> {
    let admitted = upstream.lock().unwrap().admit(Call::from_body(&body));
    let output = admitted.ok_or(StatusCode::TOO_MANY_REQUESTS)?;
    sleep(Duration::from_millis(50 + output / 2)).await;
    let headers = upstream.lock().unwrap().finish(output);
    Ok((headers, output.to_string()))
}

/// When things happened.
struct Timeline {
    start: f64,
    /// The first bursts have been spent.
    warm: f64,
    raised: f64,
    /// From before Redis was killed, until every process had been served again.
    restart: std::ops::Range<f64>,
    end: f64,
}

impl Timeline {
    fn refill(&self, tenant: Tenant, from: f64, to: f64) -> f64 {
        let raised = self.raised.clamp(from, to);
        tenant.plan(false) * (raised - from) + tenant.plan(true) * (to - raised)
    }

    /// The most by which `tenant` went beyond its burst and its refill in any span, in tokens.
    ///
    /// A turn may be used late, so a span also has the refill of the `lateness` before it. A span
    /// that meets the restart has `forgotten` tokens more.
    fn excess(&self, served: &[Served], tenant: Tenant, lateness: f64, forgotten: u64) -> f64 {
        let mut own: Vec<_> = served.iter().filter(|it| it.call.tenant == tenant).collect();
        own.sort_by(|left, right| left.call.granted.total_cmp(&right.call.granted));
        let mut worst = f64::MIN;
        for first in &own {
            let from = self.start.max(first.call.asked - lateness);
            let mut used = 0;
            for last in own.iter().filter(|it| it.call.asked >= first.call.asked) {
                used += last.call.input + last.output;
                let to = last.call.granted;
                let meets_restart = from < self.restart.end && to > self.restart.start;
                let burst = TENANT_BURST + if meets_restart { forgotten } else { 0 };
                worst = worst.max(used as f64 - burst as f64 - self.refill(tenant, from, to));
            }
        }
        worst
    }
}

/// As `docs/stores.md` defines it, in seconds.
fn lateness(round_trip: Duration) -> f64 {
    0.050 + 2.0 * round_trip.as_secs_f64()
}

fn print_figures(upstream: &Upstream, timeline: &Timeline) {
    let Upstream { calls, strays, over_limit, served, .. } = upstream;
    let span = timeline.warm..timeline.end;
    let measured = || served.iter().filter(|it| span.contains(&it.at));
    println!("{calls} calls, {strays} stray 429s, {over_limit} over the upstream's limits");
    for (index, limit) in LIMITS.into_iter().enumerate() {
        let used: u64 = measured().map(|it| [1, it.call.input, it.output][index]).sum();
        let quota = PER_SECOND[index] as f64 * (span.end - span.start);
        println!("{limit}: {:.1}% of the upstream's quota", 100.0 * used as f64 / quota);
    }
    for tenant in Tenant::ALL {
        let own = measured().filter(|it| it.call.tenant == tenant);
        let used: u64 = own.map(|it| it.call.input + it.output).sum();
        let share = 100.0 * used as f64 / timeline.refill(tenant, span.start, span.end);
        let excess = timeline.excess(served, tenant, lateness(ROUND_TRIP), 0).max(0.0);
        println!("{tenant}: {share:.1}% of its quota, and at worst {excess:.0} tokens too many");
    }
    let quiet = served.iter().filter(|it| it.call.tenant == Tenant::Quiet);
    let mut waits: Vec<_> = quiet.map(|it| 1e3 * (it.at - it.call.arrived)).collect();
    waits.sort_by(f64::total_cmp);
    let [p50, p99, most] = [50, 99, 100].map(|rank| waits[(waits.len() * rank).div_ceil(100) - 1]);
    println!(
        "Quiet waited {} times: p50 {p50:.0} ms, p99 {p99:.0} ms, most {most:.0} ms",
        waits.len()
    );
}

#[test]
#[ignore = "needs redis-server"]
fn no_tenant_exceeds_its_quota_or_starves_through_a_raise_a_restart_and_a_kill() {
    if let Ok(orders) = env::var(ORDERS) {
        work(&orders);
    }
    let mut redis = Redis::start();
    let upstream = Arc::new(Mutex::new(Upstream::default()));
    let runtime = runtime();
    let relay_address = distance::relay(&runtime, redis.port, ROUND_TRIP);
    let api_socket = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
    let api_address = api_socket.local_addr().unwrap();
    let api = axum::Router::new().fallback(answer).with_state(Arc::clone(&upstream));
    runtime.spawn(async { axum::serve(api_socket, api).await });

    // Lets some seconds pass, or longer until each process has served each tenant anew.
    let run_for = |seconds: u64, processes: usize| {
        let since = now();
        thread::sleep(Duration::from_secs(seconds));
        for process in 0..processes {
            for tenant in Tenant::ALL {
                let is_new = |it: &Served| {
                    it.call.process == process && it.call.tenant == tenant && it.call.asked > since
                };
                eventually(&format!("process {process} serves {tenant}"), || {
                    upstream.lock().unwrap().served.iter().any(is_new)
                });
            }
        }
    };

    let start = now();
    let mut workers: Vec<_> =
        (0..3).map(|id| start_worker(id, relay_address, api_address)).collect();
    run_for(3, 3);
    let warm = now();
    run_for(4, 3);

    let raised = now();
    for worker in &mut workers {
        writeln!(worker.0.stdin.as_mut().unwrap(), "raise").unwrap();
    }
    run_for(2, 3);

    let down = now();
    redis.kill();
    thread::sleep(OUTAGE);
    redis.restart();
    run_for(0, 3);
    let restart = down..now();
    run_for(2, 3);

    drop(workers.pop());
    run_for(8, 2);
    let timeline = Timeline { start, warm, raised, restart, end: now() };

    for worker in &mut workers {
        drop(worker.0.stdin.take());
        eventually("the process ends", || worker.0.try_wait().unwrap().is_some());
        assert!(worker.0.wait().unwrap().success());
    }
    let upstream = upstream.lock().unwrap();
    print_figures(&upstream, &timeline);
    // On a slow machine a round trip may take the whole timeout. And the first process to reach the
    // empty Redis may know of no use, and so find a full bucket.
    for tenant in Tenant::ALL {
        let excess =
            timeline.excess(&upstream.served, tenant, lateness(STORE_TIMEOUT), TENANT_BURST);
        assert!(excess <= 0.0, "{tenant} got {excess:.0} tokens too many");
    }
}
