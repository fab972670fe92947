//! What is particular to SQLite.

use std::fs;
use std::path::Path;

use penstock::algorithm::{FixedWindow, SlidingLog};
use penstock::sqlite::Store;
use penstock::{StoreErrorKind, Throttle};
use rusqlite::Connection;

use crate::children::Taker;
use crate::support::ms;
use crate::{HOUR, assert_about, hint, kind, with_file};

#[test]
fn quota_outlives_restarts() {
    with_file(|path| {
        let run = |_| {
            let (store, window) =
                (Store::open(path).unwrap(), FixedWindow::new("1000/9999day").unwrap());
            let quota = Throttle::builder(window).store(&store, "quota").build();
            (0..300).filter(|_| quota.try_acquire(1).is_ok()).count()
        };
        assert_eq!((0..6).map(run).sum::<usize>(), 1_000);
    });
}

#[test]
fn dropping_the_last_handle_delivers_a_pause() {
    with_file(|path| {
        let open = || Store::open(path).unwrap().bucket("api", 5, "100/s").unwrap();
        open().pause_for(HOUR);
        assert_about(hint(open().try_acquire(1)), HOUR);
    });
}

#[test]
fn another_algorithm_under_the_same_name_is_an_error() {
    with_file(|path| {
        let store = Store::open(path).unwrap();
        store.bucket("api", 5, "1/h").unwrap().try_acquire(1).unwrap();
        let log = Throttle::builder(SlidingLog::default()).store(&store, "api").build();
        assert_eq!(kind(log.acquire(1, None)), StoreErrorKind::OtherAlgorithm);
        assert!(
            store.last_error().unwrap().to_string().contains("another algorithm than SlidingLog")
        );
    });
}

#[test]
fn unusable_file_names_the_cause_and_is_left_untouched() {
    let sql = |sql: &'static str| {
        move |path: &Path| Connection::open(path).unwrap().execute_batch(sql).unwrap()
    };
    let protect = |path: &Path| {
        fs::write(path, "").unwrap();
        let mut permissions = fs::metadata(path).unwrap().permissions();
        permissions.set_readonly(true);
        fs::set_permissions(path, permissions).unwrap();
    };
    type Prepare<'a> = &'a dyn Fn(&Path);
    let cases: [(Prepare, &str); 4] = [
        (
            &|path| {
                fs::write(path, "this is no database, but it is long enough".repeat(9)).unwrap()
            },
            "damaged",
        ),
        (&sql("PRAGMA application_id = 0x70656e73; PRAGMA user_version = 2"), "later version"),
        (&sql("CREATE TABLE orders (id)"), "another program's"),
        (&protect, "read-only"),
    ];
    for (prepare, cause) in cases {
        with_file(|path| {
            prepare(path);
            let (before, message) =
                (fs::read(path).unwrap(), Store::open(path).unwrap_err().to_string());
            assert!(message.contains(cause) && message.contains("limits.db"), "{message}");
            assert_eq!(fs::read(path).unwrap(), before);
        });
    }
}

#[test]
fn locked_file_grants_nothing_until_it_is_free() {
    with_file(|path| {
        let bucket =
            Store::builder(path).timeout(ms(300)).open().unwrap().bucket("api", 5, "1/h").unwrap();
        let other = Connection::open(path).unwrap();
        other.execute_batch("BEGIN IMMEDIATE").unwrap();
        assert_eq!(kind(bucket.acquire(1, None)), StoreErrorKind::TimedOut);
        drop(other);
        assert!(bucket.try_acquire(5).is_ok());
    });
}

#[test]
fn idle_rows_go_by_themselves() {
    with_file(|path| {
        let (store, file) = (Store::open(path).unwrap(), Connection::open(path).unwrap());
        let take = |name: u32| {
            assert!(store.bucket(name.to_string(), 5, "1/h").unwrap().try_acquire(1).is_ok())
        };
        (0..100).for_each(take);
        file.execute("UPDATE limits SET keep_until = 0", ()).unwrap();
        (100..102).for_each(take);
        assert_eq!(
            file.query_row("SELECT count(*) FROM limits", (), |row| row.get::<_, i64>(0)),
            Ok(2)
        );
    });
}

#[test]
fn crowd_of_100_processes_makes_one_file_and_shares_it_without_an_error() {
    with_file(|path| {
        let mut crowd: Vec<_> = (0..100).map(|_| Taker::start(path)).collect();
        crowd.iter_mut().for_each(|taker| taker.ask(20));
        assert_eq!(crowd.iter_mut().map(Taker::granted).sum::<u64>(), Taker::QUOTA);
    });
}
