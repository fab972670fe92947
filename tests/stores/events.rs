//! What an operator is told of a store through `tracing`.

#![cfg(feature = "tracing")]

use std::fmt::{Debug, Write};
use std::sync::Mutex;

use penstock::redis::Store;
use tracing::field::Field;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Metadata, Subscriber};

use crate::children::alone;
use crate::patient;
use crate::servers::{Redis, eventually};

static EVENTS: Mutex<Vec<String>> = Mutex::new(Vec::new());

/// It serves the whole process, since the store's own thread has things to tell.
struct Recorder;

impl Subscriber for Recorder {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.target() == "penstock"
    }

    fn event(&self, event: &Event<'_>) {
        let mut line = event.metadata().level().to_string();
        event.record(&mut |_: &Field, value: &dyn Debug| write!(line, ": {value:?}").unwrap());
        EVENTS.lock().unwrap().push(line);
    }

    fn new_span(&self, _: &Attributes<'_>) -> Id {
        panic!("a limiter opens no span")
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}

    fn record_follows_from(&self, _: &Id, _: &Id) {}

    fn enter(&self, _: &Id) {}

    fn exit(&self, _: &Id) {}
}

fn told() -> Vec<String> {
    std::mem::take(&mut EVENTS.lock().unwrap())
}

#[test]
#[ignore = "needs redis-server"]
fn each_outage_is_told_once_at_its_start_and_once_at_its_end() {
    alone(|| {
        tracing::subscriber::set_global_default(Recorder).unwrap();
        let mut server = Redis::with(&["--requirepass", "s3cret"]);
        let address = format!("127.0.0.1:{}", server.port);
        let store = patient(Store::builder(format!("redis://:s3cret@{address}")));
        let buckets = ["a", "b", "c"].map(|name| store.bucket(name, 100, "1/h").unwrap());
        let granted = || buckets.iter().filter(|bucket| bucket.try_acquire(1).is_ok()).count();
        for _ in 0..2 {
            assert_eq!(granted(), 3);
            assert_eq!(told(), [""; 0]);

            server.kill();
            (0..10).for_each(|_| assert_eq!(granted(), 0));
            let [warning] = &told()[..] else { panic!("not one event") };
            assert!(warning.starts_with("WARN: the store has failed"), "{warning}");
            assert!(warning.contains(&address) && !warning.contains("s3cret"), "{warning}");

            server.restart();
            eventually("its return is told", || !EVENTS.lock().unwrap().is_empty());
            assert_eq!(told(), ["INFO: the store is back"]);
        }
    });
}
