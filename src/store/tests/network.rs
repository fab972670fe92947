//! A network that delays, drops and repeats, between the processes and the server.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::ms;
use super::server::{Command, Server};
use crate::store::dispatcher::{Backend, Call, Owner};
use crate::store::listing::{Page, Pages};
use crate::store::protocol::journal;
use crate::sync::{Mutex, MutexGuard};
use crate::{ManualClock, StoreError, StoreErrorKind};

pub(super) const TIMEOUT: Duration = Duration::from_secs(1);

/// Where the store's clock starts, in microseconds. The tests' windows all start then too.
const EPOCH: f64 = 166_320e10;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Weather {
    pub(super) round_trip: Duration,
    /// Each way takes up to this much longer.
    pub(super) jitter: Duration,
    /// How likely a message is to be lost, and a request to come again up to two seconds later.
    pub(super) loss: f64,
    pub(super) repeats: f64,
    /// Whether the server refuses connections.
    pub(super) is_down: bool,
}

enum Message {
    Request(Command),
    Reply(Vec<u8>),
    Timeout,
}

pub(super) struct Network {
    pub(super) server: Server,
    pub(super) weather: Weather,
    /// By how many microseconds the store's clock has stepped.
    pub(super) clock_step: f64,
    clock: ManualClock,
    rng: fastrand::Rng,
    last_number: u64,
    /// By when they arrive, with the number of their call.
    messages: BTreeMap<(Duration, u64), (u64, Message)>,
    /// With their process.
    calls: BTreeMap<u64, (usize, Call)>,
    /// The calls that have ended, with their process, which may be frozen.
    ended: Vec<(usize, Call, Result<Vec<u8>, StoreErrorKind>)>,
    /// Whether each process is gone.
    is_gone: Vec<bool>,
}

impl Network {
    fn post(&mut self, delay: Duration, call: u64, message: Message) {
        self.last_number += 1;
        self.messages.insert((self.clock.elapsed() + delay, self.last_number), (call, message));
    }

    fn transmit(&mut self, call: u64, message: Message) {
        let jitter = ms(self.rng.u64(..=self.weather.jitter.as_millis() as u64));
        if self.rng.f64() >= self.weather.loss {
            self.post(self.weather.round_trip / 2 + jitter, call, message);
        }
    }

    fn send(&mut self, process: usize, call: Call) {
        if self.weather.is_down || self.is_gone[process] {
            return self.ended.push((process, call, Err(StoreErrorKind::Unreachable)));
        }
        let command = Command::new(&call.key, Some(&call.errand));
        self.last_number += 1;
        let number = self.last_number;
        self.calls.insert(number, (process, call));
        if self.rng.f64() < self.weather.repeats {
            let delay = ms(self.rng.u64(..2_000));
            self.post(delay, number, Message::Request(command.clone()));
        }
        self.transmit(number, Message::Request(command));
        self.post(TIMEOUT, number, Message::Timeout);
    }

    fn run(&mut self, command: &Command) -> Vec<u8> {
        self.server.run(command, EPOCH + self.clock_step + self.clock.elapsed().as_micros() as f64)
    }

    fn deliver(&mut self) {
        let now = self.clock.elapsed();
        while let Some(first) = self.messages.first_entry().filter(|it| it.key().0 <= now) {
            let (number, message) = first.remove();
            let result = match message {
                Message::Request(_) if self.weather.is_down => Err(StoreErrorKind::Unreachable),
                Message::Request(command) => {
                    let reply = self.run(&command);
                    self.transmit(number, Message::Reply(reply));
                    continue;
                }
                Message::Reply(reply) => Ok(reply),
                Message::Timeout => Err(StoreErrorKind::TimedOut),
            };
            if let Some((process, call)) = self.calls.remove(&number) {
                self.ended.push((process, call, result));
            }
        }
    }
}

#[derive(Clone)]
pub(super) struct World {
    pub(super) clock: ManualClock,
    network: Arc<Mutex<Network>>,
}

impl World {
    /// Until the weather changes, each answer comes in no time, so that blocking calls work.
    pub(super) fn new(seed: u64) -> Self {
        let clock = ManualClock::new();
        let network = Network {
            server: Server::default(),
            weather: Weather::default(),
            clock_step: 0.0,
            clock: clock.clone(),
            rng: fastrand::Rng::with_seed(seed),
            last_number: 0,
            messages: BTreeMap::new(),
            calls: BTreeMap::new(),
            ended: Vec::new(),
            is_gone: Vec::new(),
        };
        Self { clock, network: Arc::new(Mutex::new(network)) }
    }

    pub(super) fn network(&self) -> MutexGuard<'_, Network> {
        self.network.lock()
    }

    pub(super) fn process(&self) -> Process {
        let mut network = self.network();
        network.is_gone.push(false);
        let wire = Wire { world: self.clone(), process: network.is_gone.len() - 1 };
        let owner = Owner::new(wire.clone(), Vec::new(), TIMEOUT, self.clock.clone().into());
        owner.dispatcher.next_id.store(network.rng.u64(..), Relaxed);
        Process { owner: Arc::new(owner), wire }
    }

    /// Lets `span` pass, and has the threads of these processes do their work on time.
    pub(super) fn pass(&self, span: Duration, processes: &[&Process]) {
        let end = self.clock.elapsed() + span;
        loop {
            let timers = processes.iter().map(|process| process.work());
            let next = timers.min().unwrap_or(end).min(end);
            let next = self.network().messages.keys().next().map_or(next, |it| it.0.min(next));
            if self.clock.elapsed() == end {
                return;
            }
            self.clock.advance(next.saturating_sub(self.clock.elapsed()));
            self.network().deliver();
        }
    }
}

#[derive(Clone)]
struct Wire {
    world: World,
    process: usize,
}

impl Backend for Wire {
    fn exchange(&self, calls: Vec<Call>) {
        let mut network = self.world.network();
        calls.into_iter().for_each(|call| network.send(self.process, call));
        network.deliver();
        let ended: Vec<_> = network.ended.extract_if(.., |it| it.0 == self.process).collect();
        drop(network);
        for (_, call, reply) in ended {
            let reply = reply.map_err(|kind| StoreError::new(kind, self.place(), kind));
            let unusable = |why| StoreError::unusable(why, self.place(), None);
            let answer = reply.and_then(|it| journal::answer(&it, &call.errand).map_err(unusable));
            call.finish(answer);
        }
    }

    fn has_calls_under_way(&self) -> bool {
        let mut network = self.world.network();
        network.deliver();
        network.ended.iter().any(|it| it.0 == self.process)
    }

    fn read(&self, key: &[u8]) -> Result<Page, StoreError> {
        let reply = self.world.network().run(&Command::new(key, None));
        let (clock, value) = journal::split_reply(&reply).unwrap();
        Ok(vec![(key.into(), clock, value.into())])
    }

    fn scan(self: Arc<Self>, _: &[u8]) -> Pages {
        let mut keys: Vec<_> = self.world.network().server.values.keys().cloned().collect();
        Box::new(move || keys.pop().map(|key| self.read(&key)).transpose())
    }

    fn place(&self) -> String {
        "the simulation".into()
    }
}

/// One process's store. Dropping it kills the process: nothing more of it reaches the server.
pub(super) struct Process {
    pub(super) owner: Arc<Owner>,
    wire: Wire,
}

impl crate::Store for Process {}

impl crate::store::Sealed for Process {
    fn owner(&self) -> &Arc<Owner> {
        &self.owner
    }
}

impl Process {
    /// Does what its store's thread would do now, and says when there is more.
    pub(super) fn work(&self) -> Duration {
        Duration::from_nanos(self.owner.dispatcher.work_here().0)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let Wire { world, process } = &self.wire;
        let mut locked = world.network();
        let network = &mut *locked;
        network.is_gone[*process] = true;
        for (_, (_, call)) in network.calls.extract_if(.., |_, it| it.0 == *process) {
            network.ended.push((*process, call, Err(StoreErrorKind::Unreachable)));
        }
        drop(locked);
        self.work();
    }
}
