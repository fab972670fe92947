//! A store that is down, slow or restarted.

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::thread;

use penstock::redis::Store;

use crate::servers::{Redis, eventually, free_port};
use crate::support::ms;
use crate::{HOUR, assert_about, connect, failure, hint, patient};

#[test]
fn server_that_is_down_is_an_error_that_names_it() {
    let address = format!("127.0.0.1:{}", free_port());
    assert!(failure(Store::connect(format!("redis://{address}"))).contains(&address));
    assert!(failure(Store::cluster([format!("redis://{address}")]).connect()).contains(&address));
}

#[test]
fn server_that_never_greets_is_an_error() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("redis://{}", silent.local_addr().unwrap());
    let message = failure(Store::builder(&url).timeout(ms(50)).connect());
    assert!(message.ends_with("no answer within 50ms"), "{message}");
    failure(Store::cluster([url]).timeout(ms(50)).connect());
}

#[test]
#[ignore = "needs redis-server"]
fn server_that_falls_silent_grants_nothing_and_is_used_again_later() {
    let server = Redis::start();
    let store = Store::connect(server.url()).unwrap();
    let bucket = store.bucket("api", 1_000, "1000/s").unwrap();
    server.say("CLIENT PAUSE 600000 WRITE");
    thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| assert!(failure(bucket.acquire(1, None)).ends_with("within 1s")));
        }
    });
    server.say("CLIENT UNPAUSE");
    eventually("it grants again", || bucket.try_acquire(1).is_ok());
}

#[test]
#[ignore = "needs redis-server"]
fn next_call_works_after_a_script_flush_or_a_restart() {
    let mut server = Redis::start();
    let bucket = connect(&server).bucket("api", 2, "1/h").unwrap();
    bucket.try_acquire(1).unwrap();
    server.say("SCRIPT FLUSH");
    bucket.try_acquire(1).unwrap();
    server.restart();
    bucket.try_acquire(2).unwrap();
}

#[test]
#[ignore = "needs redis-server"]
fn server_killed_under_load_grants_nothing_until_it_is_back() {
    let mut server = Redis::start();
    let bucket = connect(&server).bucket("api", 50, "5000/s").unwrap();
    let (stop, grants) = (AtomicBool::new(false), [const { AtomicU64::new(0) }; 8]);
    let everyone_is_served = || {
        grants.iter().for_each(|count| count.store(0, SeqCst));
        eventually("every thread is served", || grants.iter().all(|count| count.load(SeqCst) > 10));
    };
    thread::scope(|scope| {
        for count in &grants {
            scope.spawn(|| {
                for _ in (0..10_000_000).take_while(|_| !stop.load(SeqCst)) {
                    count.fetch_add(bucket.acquire(1, None).is_ok().into(), SeqCst);
                }
            });
        }
        for _ in 0..3 {
            everyone_is_served();
            server.kill();
            (0..20).for_each(|_| _ = failure(bucket.acquire(1, None)));
            server.restart();
        }
        everyone_is_served();
        stop.store(true, SeqCst);
    });
}

/// The URL of a relay to `server`. `forward` is given each request and its answer, and passes the
/// answer on to the client or hangs up.
fn relay(
    server: &Redis,
    forward: impl Fn(&str, &[u8], &mut TcpStream) -> io::Result<()> + Send + Sync + 'static,
) -> String {
    let (listener, port) = (TcpListener::bind("127.0.0.1:0").unwrap(), server.port);
    let url = format!("redis://{}", listener.local_addr().unwrap());
    let serve = move |mut client: TcpStream| -> io::Result<()> {
        let (mut server, mut buf) = (TcpStream::connect(("127.0.0.1", port))?, [0; 8192]);
        while let len @ 1.. = client.read(&mut buf)? {
            let request = String::from_utf8_lossy(&buf[..len]).into_owned();
            server.write_all(&buf[..len])?;
            let len = server.read(&mut buf)?;
            forward(&request, &buf[..len], &mut client)?;
        }
        Ok(())
    };
    thread::spawn(move || {
        listener.incoming().take(3).for_each(|client| _ = client.and_then(&serve))
    });
    url
}

#[test]
#[ignore = "needs redis-server"]
fn refund_whose_answer_is_lost_is_not_sent_again() {
    let server = Redis::start();
    let url = relay(&server, |request, answer, client| match request.contains("refund\0") {
        true => Err(io::ErrorKind::ConnectionAborted.into()),
        false => client.write_all(answer),
    });
    let bucket = patient(Store::builder(url)).bucket("api", 10, "1/h").unwrap();
    let permit = bucket.try_acquire(9).unwrap();
    failure(bucket.settle(permit, 7));
    assert_about(hint(bucket.try_acquire(4)), HOUR);
}

#[test]
#[ignore = "needs redis-server"]
fn answer_that_trickles_in_too_late_is_no_grant() {
    let server = Redis::start();
    let url = relay(&server, |_, answer, client| match answer.starts_with(b"$") {
        true => answer.chunks(3).try_for_each(|piece| {
            thread::sleep(ms(200));
            client.write_all(piece)
        }),
        false => client.write_all(answer),
    });
    let bucket = Store::connect(url).unwrap().bucket("api", 10, "1/h").unwrap();
    assert!(failure(bucket.try_acquire(1)).ends_with("within 1s"));
}

#[cfg(feature = "tokio")]
#[test]
#[ignore = "needs redis-server"]
fn runtime_that_cannot_send_holds_up_no_thread() {
    use futures_lite::future::{block_on, poll_once};

    let server = Redis::start();
    let bucket = connect(&server).bucket("api", 10, "1/h").unwrap();
    let mut builder = tokio::runtime::Builder::new_current_thread();
    let runtime = builder.enable_time().max_blocking_threads(1).build().unwrap();
    let (release, held) = std::sync::mpsc::channel::<()>();
    runtime.spawn_blocking(move || held.recv());

    let mut task = Box::pin(bucket.acquire_async(1, None));
    assert!(runtime.block_on(poll_once(&mut task)).is_none());
    bucket.try_acquire(1).unwrap();
    runtime.block_on(task).unwrap();

    let handle = runtime.handle().clone();
    drop((release, runtime));
    let _inside = handle.enter();
    assert!(failure(block_on(bucket.acquire_async(1, None))).contains("cancelled"));
}
