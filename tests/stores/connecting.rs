//! Reaching a store: passwords, databases, clusters and TLS.

use penstock::redis::Store;

use crate::servers::{Redis, eventually};
use crate::{HOUR, assert_about, failure, hint, patient};

#[test]
#[ignore = "needs redis-server"]
fn url_gives_the_password_and_the_database() {
    let server = Redis::with(&["--requirepass", "s3cr@t"]);
    let url = |password| format!(" redis://:{password}@127.0.0.1:{}/3\n", server.port);
    let builder = Store::builder(url("s3cr%40t")).prefix("quota/");
    let store = patient(builder.clone());
    let bucket = store.bucket("api", 5, "1/h").unwrap();
    bucket.try_acquire(1).unwrap();
    assert!(server.say("AUTH s3cr@t\r\nSELECT 3\r\nEXISTS quota/api").ends_with(":1"));

    let refused = failure(Store::builder(url("s3cr-wrong")).timeout(HOUR).connect());
    assert!(refused.contains("password"), "{refused}");
    assert!(failure(Store::builder(server.url()).timeout(HOUR).connect()).contains("NOAUTH"));
    assert!(!format!("{builder:?} {store:?} {bucket:?} {refused}").contains("s3cr"));
}

#[test]
#[ignore = "needs redis-server"]
fn connect_refuses_what_cannot_work() {
    let primary = Redis::start();
    let replica = Redis::with(&["--replicaof", "127.0.0.1", &primary.port.to_string()]);
    assert!(failure(Store::connect(replica.url())).contains("replica"));
    let sentinel = Redis::sentinel();
    assert!(failure(Store::connect(sentinel.url())).contains("Sentinel"));
    primary.say("ACL SETUSER app on >pass ~* +@all -time");
    assert!(
        failure(Store::connect(format!("redis://app:pass@127.0.0.1:{}", primary.port)))
            .contains("TIME")
    );
}

#[test]
#[ignore = "needs redis-server"]
fn limit_outlives_a_cluster_failover() {
    let mut nodes = Redis::cluster();
    let store = Store::cluster(nodes.iter().map(Redis::url)).connect().unwrap();
    let bucket = store.bucket("api", 5, "1/h").unwrap();
    eventually("it answers", || bucket.time_until(1).is_ok());
    bucket.try_acquire(4).unwrap();

    let holder = nodes.iter().position(|node| node.say("DBSIZE") == ":1").unwrap();
    let replica = Redis::node();
    nodes[holder].say(&format!("CLUSTER MEET 127.0.0.1 {}", replica.port));
    let id = nodes[holder].say("CLUSTER MYID").lines().last().unwrap().to_owned();
    eventually("it replicates", || replica.say(&format!("CLUSTER REPLICATE {id}")) == "+OK");
    let is_known = |node: &Redis| node.say("CLUSTER NODES").contains("slave");
    eventually("it has the key", || replica.say("DBSIZE") == ":1" && nodes.iter().all(is_known));
    // It takes over only the slots that it has heard of.
    let knows_all_slots = || replica.say("CLUSTER INFO").contains("slots_assigned:16384");
    eventually("it knows the slots", knows_all_slots);
    nodes[holder].kill();
    replica.say("CLUSTER FAILOVER TAKEOVER");
    eventually("the new primary answers", || bucket.available() == 1);
}

#[cfg(not(feature = "redis-tls"))]
#[test]
fn tls_url_names_the_missing_feature() {
    assert!(failure(Store::connect("rediss://127.0.0.1:1")).contains("`redis-tls`"));
}

#[test]
fn bad_url_is_an_error_that_hides_its_password() {
    for url in [":s3cr@127.0.0.1", "http://:s3cr@127.0.0.1", "redis://:s3cr@127.0.0.1/x", ""] {
        let message = failure(Store::connect(url));
        assert!(message.starts_with("invalid store URL") && !message.contains("s3cr"), "{message}");
    }
    assert!(failure(Store::cluster([""; 0]).connect()).starts_with("invalid store URL"));
}

#[test]
#[ignore = "needs redis-server"]
fn names_spread_over_a_cluster_and_outlive_a_node() {
    let mut nodes = Redis::cluster();
    let store = patient(Store::cluster([nodes[0].url()]));
    let buckets: Vec<_> =
        (0..30).map(|n| store.bucket(format!("tenant {n}"), 2, "1/h").unwrap()).collect();
    for bucket in &buckets {
        bucket.try_acquire(2).unwrap();
        assert_about(hint(bucket.try_acquire(1)), HOUR);
    }
    let keys = nodes.each_ref().map(|node| node.say("DBSIZE")[1..].parse::<usize>().unwrap());
    assert!(keys.iter().sum::<usize>() == 30 && !keys.contains(&0), "{keys:?}");

    let answering = || buckets.iter().filter(|bucket| bucket.time_until(1).is_ok()).count();
    nodes[0].kill();
    eventually("the other nodes answer", || answering() == 30 - keys[0]);
    nodes[0].restart();
    eventually("the node is back", || answering() == 30);
}

#[test]
#[ignore = "needs redis-server"]
fn bucket_follows_its_slot_to_another_node() {
    let nodes = Redis::cluster();
    let store = patient(Store::cluster(nodes.iter().map(Redis::url)));
    let bucket = store.bucket("api", 5, "1/h").unwrap();
    bucket.try_acquire(4).unwrap();

    let holder = nodes.iter().position(|node| node.say("DBSIZE") == ":1").unwrap();
    let (from, to) = (&nodes[holder], &nodes[(holder + 1) % 3]);
    let id = |node: &Redis| node.say("CLUSTER MYID").lines().last().unwrap().to_owned();
    let slot = &from.say("CLUSTER KEYSLOT penstock:api")[1..];
    to.say(&format!("CLUSTER SETSLOT {slot} IMPORTING {}", id(from)));
    from.say(&format!("CLUSTER SETSLOT {slot} MIGRATING {}", id(to)));
    assert_eq!(from.say(&format!("MIGRATE 127.0.0.1 {} penstock:api 0 30000", to.port)), "+OK");
    assert_about(bucket.time_until(2).unwrap(), HOUR);
    for node in [to, from] {
        node.say(&format!("CLUSTER SETSLOT {slot} NODE {}", id(to)));
    }
    assert_about(bucket.time_until(2).unwrap(), HOUR);
    bucket.try_acquire(1).unwrap();
}

#[cfg(feature = "redis-tls")]
#[test]
#[ignore = "needs redis-server and openssl"]
fn tls_checks_the_certificate() {
    use std::process::Command;

    // The system's roots are chosen by the environment, so the trusting client is a child process.
    if let Ok(url) = std::env::var("PENSTOCK_TLS_URL") {
        patient(Store::builder(url)).bucket("api", 1, "1/h").unwrap().try_acquire(1).unwrap();
        return;
    }
    let folder = tempfile::TempDir::new().unwrap();
    let [key, cert] = ["key", "cert"].map(|name| folder.path().join(name).display().to_string());
    let mut openssl = Command::new("openssl");
    openssl.args("req -x509 -newkey rsa:2048 -nodes -subj /CN=penstock -addext".split(' '));
    openssl.args(["subjectAltName=IP:127.0.0.1", "-keyout", &key, "-out", &cert]);
    assert!(openssl.output().unwrap().status.success());
    let port = crate::servers::free_port().to_string();
    let files = ["--tls-cert-file", &cert, "--tls-key-file", &key];
    let server = Redis::with(&[["--tls-port", &port, "--tls-auth-clients", "no"], files].concat());
    // Once it answers, it listens on both ports.
    server.say("PING");

    let url = format!("rediss://127.0.0.1:{port}");
    assert!(failure(Store::builder(&url).timeout(HOUR).connect()).contains("certificate"));
    server.freeze(true);
    assert!(failure(Store::builder(&url).timeout(HOUR / 36_000).connect()).contains("no answer"));
    server.freeze(false);
    let mut child = Command::new(std::env::current_exe().unwrap());
    child.args(["--ignored", "tls_checks"]).env("PENSTOCK_TLS_URL", url).env("SSL_CERT_FILE", cert);
    assert!(child.output().unwrap().status.success());
    assert_eq!(server.say("EXISTS penstock:api"), ":1");
}
