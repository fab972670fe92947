//! Servers that are set up wrongly, or barely well enough.

use penstock::StoreErrorKind::{Denied, Setup};
use penstock::redis::{Store, StoreBuilder};

use crate::servers::{Redis, eventually, free_port};
use crate::support::secs;
use crate::{connect, failure, kind, patient};

const ALWAYS: [&str; 6] = ["eval", "evalsha", "get", "set", "time", "ping"];

/// Makes the user `app`, who may run these commands on penstock's keys and nothing else.
fn allow(server: &Redis, commands: &[&str]) {
    let rules = format!("reset on >pass-17 ~penstock:* +{}", commands.join(" +"));
    assert_eq!(server.say(&format!("ACL SETUSER app {rules}")), "+OK");
}

fn as_app(server: &Redis) -> String {
    format!("redis://app:pass-17@127.0.0.1:{}", server.port)
}

#[track_caller]
fn refusal(builder: &StoreBuilder) -> penstock::StoreError {
    builder.clone().timeout(secs(30)).connect().unwrap_err()
}

/// `restrict` is the server on which one command after another is taken away.
fn check_acl(builder: &StoreBuilder, restrict: &Redis, commands: &[&str]) {
    for missing in commands {
        let others: Vec<_> = commands.iter().copied().filter(|it| it != missing).collect();
        allow(restrict, &others);
        let error = builder.clone().timeout(secs(30)).connect().expect_err(missing);
        assert_eq!(error.kind(), Denied, "without {missing}: {error}");
        assert!(error.to_string().contains(&missing.to_uppercase().replace('|', " ")), "{error}");
    }
    allow(restrict, commands);
    let store = patient(builder.clone());
    for name in 0..20 {
        let bucket = store.bucket(name.to_string(), 5, "1/h").unwrap();
        bucket.settle(bucket.try_acquire(4).unwrap(), 2);
        assert_eq!(bucket.available(), 3);
    }
    assert!(store.limit("0", None).unwrap().is_some());
    assert_eq!(store.limits().next().unwrap().unwrap_err().kind(), Denied);
}

#[test]
#[ignore = "needs redis-server"]
fn documented_commands_are_enough_with_a_database_and_connect_misses_each() {
    let server = Redis::start();
    let commands = [&ALWAYS[..], &["select"]].concat();
    check_acl(&Store::builder(format!("{}/2", as_app(&server))), &server, &commands);
}

#[test]
#[ignore = "needs redis-server"]
fn documented_commands_are_enough_in_a_cluster_and_connect_misses_each_on_any_node() {
    let nodes = Redis::cluster();
    let commands = [&ALWAYS[..], &["cluster|slots", "asking"]].concat();
    nodes.iter().for_each(|node| allow(node, &commands));
    check_acl(&Store::cluster([as_app(&nodes[0])]), &nodes[2], &commands);
}

#[test]
#[ignore = "needs redis-server"]
fn clusters_error_of_set_up_is_named_every_time() {
    let nodes = Redis::cluster();
    let single = Redis::start();
    for _ in 0..10 {
        let as_single = refusal(&Store::builder(nodes[0].url()));
        assert!(as_single.to_string().contains("`Store::cluster`"), "{as_single}");
        let as_cluster = refusal(&Store::cluster([single.url()]));
        assert!(as_cluster.to_string().contains("cluster support disabled"), "{as_cluster}");
        assert_eq!(refusal(&Store::cluster([as_app(&nodes[0])])).kind(), Denied);
    }
    let lazy = Store::cluster([as_app(&nodes[0])]).timeout(secs(30)).connect_lazy().unwrap();
    let bucket = lazy.bucket("api", 5, "1/h").unwrap();
    (0..10).for_each(|_| assert_eq!(kind(bucket.try_acquire(1)), Denied));
    nodes.iter().for_each(|node| allow(node, &["@all"]));
    eventually("it is let in", || bucket.try_acquire(1).is_ok());
}

#[test]
#[ignore = "needs redis-server"]
fn cluster_with_no_slots_or_no_node_within_reach_is_refused() {
    let mut node = Redis::node();
    let builder = Store::cluster([node.url()]);
    let error = refusal(&builder).to_string();
    assert!(error.contains("no slots"), "{error}");

    let closed = free_port();
    node.become_cluster_behind(closed);
    let error = refusal(&builder).to_string();
    assert!(error.contains(&format!("127.0.0.1:{closed}")), "{error}");
}

#[test]
#[ignore = "needs redis-server"]
fn store_that_was_refused_gets_in_once_the_server_is_put_right() {
    let server = Redis::start();
    let check = |expected, put_right: &dyn Fn()| {
        let builder = Store::builder(format!("{}/2", as_app(&server))).timeout(secs(30));
        let bucket = builder.connect_lazy().unwrap().bucket("api", 5, "1/h").unwrap();
        (0..3).for_each(|_| assert_eq!(kind(bucket.try_acquire(1)), expected));
        put_right();
        eventually("it is let in", || bucket.try_acquire(1).is_ok());
    };
    check(Denied, &|| allow(&server, &["@all"]));
    allow(&server, &ALWAYS);
    check(Denied, &|| allow(&server, &["@all"]));
}

#[test]
#[ignore = "needs redis-server"]
fn store_gets_in_once_the_server_has_its_database() {
    let mut server = Redis::with(&["--databases", "1"]);
    let builder = Store::builder(format!("{}2", server.url())).timeout(secs(30));
    assert!(refusal(&builder).to_string().contains("out of range"));
    let bucket = builder.connect_lazy().unwrap().bucket("api", 5, "1/h").unwrap();
    (0..3).for_each(|_| assert_eq!(kind(bucket.try_acquire(1)), Setup));
    server.restart_with(&[]);
    eventually("it is let in", || bucket.try_acquire(1).is_ok());
}

#[test]
#[ignore = "needs redis-server"]
fn server_out_of_memory_is_named_and_keeps_its_connection() {
    let server = Redis::start();
    let store = connect(&server);
    let bucket = store.bucket("api", 5, "1/h").unwrap();
    bucket.try_acquire(1).unwrap();
    server.say("CONFIG SET maxmemory 1");
    let before = server.count("total_connections_received:");
    (0..50).for_each(|_| assert_eq!(kind(bucket.try_acquire(1)), Setup));
    // The one is that which asks.
    assert_eq!(server.count("total_connections_received:"), before + 1);
    assert!(store.last_error().unwrap().to_string().contains("OOM"));
    server.say("CONFIG SET maxmemory 0");
    bucket.try_acquire(4).unwrap();
}

#[test]
#[ignore = "needs redis-server"]
fn password_that_occurs_in_the_servers_words_leaves_no_gap_in_them() {
    let server = Redis::start();
    let message = |password: &str| {
        server.say(&format!("ACL SETUSER app reset on >{password} ~* +@all -eval"));
        failure(Store::connect(format!("redis://app:{password}@127.0.0.1:{}", server.port)))
    };
    let whole = message("unheard-of");
    assert!(whole.contains("no permissions to run"), "{whole}");
    let masked = ["permissions", "has", "perm", "o"].map(message);
    assert!(masked.iter().all(|it| *it == masked[0]), "{masked:#?}");
    assert!(whole.starts_with(&masked[0]) && !masked[0].contains("perm"), "{}", masked[0]);
}
