//! An SQLite file, or a part of it, is deleted while processes use it.

use std::fs;
use std::path::Path;

use penstock::StoreErrorKind::Unreachable;
use penstock::sqlite::Store;
use rusqlite::Connection;

use crate::children::Taker;
use crate::{kind, open, with_file};

fn delete(path: &Path, endings: &[&str]) {
    for ending in endings {
        fs::remove_file(format!("{}{ending}", path.display())).unwrap();
    }
}

/// One process sleeps through it all, and so holds on to what was deleted.
fn check_one_quota_after_deleting(endings: &[&str]) {
    for is_newcomer_first in [true, false] {
        with_file(|path| {
            let [mut sleeper, mut veteran, mut newcomer] = [(); 3].map(|()| Taker::start(path));
            assert_eq!(sleeper.take(1), 1);
            // With many more, SQLite would copy a part of the log to the main file.
            assert_eq!(veteran.take(99), 99);
            delete(path, endings);
            let mut order = [&mut veteran, &mut newcomer];
            order.rotate_left(is_newcomer_first.into());
            let mut granted = 100;
            for _ in 0..5 {
                granted += order.iter_mut().map(|taker| taker.take(100)).sum::<u64>();
            }
            granted += sleeper.take(100);
            assert_eq!(granted, Taker::QUOTA, "newcomer first: {is_newcomer_first}");

            let file = Connection::open(path).unwrap();
            let verdict = file.query_row("PRAGMA integrity_check", (), |row| row.get(0));
            assert_eq!(verdict, Ok(String::from("ok")));
        });
    }
}

#[test]
fn processes_share_one_quota_after_all_three_files_are_deleted() {
    check_one_quota_after_deleting(&["", "-wal", "-shm"]);
}

#[test]
fn processes_share_one_quota_after_the_main_file_alone_is_deleted() {
    check_one_quota_after_deleting(&[""]);
}

#[test]
fn processes_share_one_quota_after_the_log_and_its_index_are_deleted() {
    check_one_quota_after_deleting(&["-wal", "-shm"]);
}

#[test]
fn processes_share_one_quota_after_the_index_alone_is_deleted() {
    check_one_quota_after_deleting(&["-shm"]);
}

#[test]
fn processes_share_one_quota_after_the_log_alone_is_deleted() {
    with_file(|path| {
        let [mut sleeper, mut veteran, mut newcomer] = [(); 3].map(|()| Taker::start(path));
        assert_eq!(sleeper.take(1), 1);
        assert_eq!(veteran.take(99), 99);
        delete(path, &["-wal"]);
        assert_eq!(veteran.take(100), 100);
        assert_eq!(newcomer.take(900), 800);
    });
}

#[test]
fn idle_store_of_the_same_process_does_not_keep_a_deleted_log_in_use() {
    with_file(|path| {
        let _idle = open(path);
        let quota = Taker::quota(&open(path));
        quota.try_acquire(600).unwrap();
        delete(path, &["-wal", "-shm"]);
        let mut newcomer = Taker::start(path);
        assert_eq!(newcomer.take(100), 100);
        quota.try_acquire(100).unwrap();
        assert_eq!(newcomer.take(300), 200);
    });
}

#[test]
fn deleted_file_that_may_not_be_made_is_an_error_until_it_is_back() {
    with_file(|path| {
        drop(open(path));
        let quota = Taker::quota(&Store::builder(path).create(false).open().unwrap());
        quota.try_acquire(600).unwrap();
        delete(path, &[""]);
        assert_eq!(kind(quota.try_acquire(1)), Unreachable);
        assert!(!path.exists());
        assert_eq!(Taker::start(path).take(1), 1);
        assert_eq!(quota.available(), 399);
    });
}
