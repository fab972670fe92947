//! A small HTTP server on loopback, to stand in for someone else's API.

#![allow(dead_code, reason = "each program uses a part")]

use std::io;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Instant;

use tiny_http::{Header, Request, Response, Server};

/// It stops when dropped.
pub struct Upstream {
    pub url: String,
    server: Arc<Server>,
    thread: Option<JoinHandle<()>>,
}

pub struct Reply {
    pub status: u16,
    pub headers: Vec<(&'static str, String)>,
}

impl Reply {
    pub fn status(status: u16) -> Self {
        Self { status, headers: Vec::new() }
    }

    pub fn header(mut self, name: &'static str, value: impl ToString) -> Self {
        self.headers.push((name, value.to_string()));
        self
    }
}

impl Upstream {
    /// Answers each request with what `handler` makes of its path.
    pub fn start(mut handler: impl FnMut(&str) -> Reply + Send + 'static) -> io::Result<Self> {
        let server = Arc::new(Server::http("127.0.0.1:0").map_err(io::Error::other)?);
        let url = format!("http://{}", server.server_addr());
        let requests = Arc::clone(&server);
        let mut answer = move |request: Request| {
            let reply = handler(request.url());
            let mut response = Response::empty(reply.status);
            for (name, value) in reply.headers {
                response.add_header(Header::from_bytes(name, value).expect("headers are ASCII"));
            }
            // A client that has hung up is its own affair.
            _ = request.respond(response);
        };
        let thread = thread::spawn(move || requests.incoming_requests().for_each(&mut answer));
        Ok(Self { url, server, thread: Some(thread) })
    }
}

impl Drop for Upstream {
    fn drop(&mut self) {
        self.server.unblock();
        _ = self.thread.take().map(JoinHandle::join);
    }
}

/// The upstream's own limit, which owes nothing to penstock: a level that each call raises and that
/// drains with time, as in nginx.
pub struct Meter {
    per_second: f64,
    brim: f64,
    level: f64,
    checked: Instant,
}

impl Meter {
    pub fn new(per_second: f64, brim: f64) -> Self {
        Self { per_second, brim, level: 0.0, checked: Instant::now() }
    }

    pub fn admit(&mut self, amount: f64) -> bool {
        let now = Instant::now();
        self.level = (self.level - (now - self.checked).as_secs_f64() * self.per_second).max(0.0);
        self.checked = now;
        let fits = self.level + amount <= self.brim;
        self.level += if fits { amount } else { 0.0 };
        fits
    }
}
