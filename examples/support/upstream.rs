//! A small HTTP server on loopback, to stand in for someone else's API.

#![allow(dead_code, reason = "each program uses a part")]

use std::io;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use axum::Router;
use axum::http::{StatusCode, Uri};
use axum::response::AppendHeaders;
use tokio::runtime::{Builder, Runtime};

/// It stops when dropped.
pub struct Upstream {
    pub url: String,
    _runtime: Runtime,
}

pub struct Reply {
    pub status: u16,
    pub headers: Vec<(&'static str, String)>,
    pub body: String,
}

impl Reply {
    pub fn status(status: u16) -> Self {
        Self { status, headers: Vec::new(), body: String::new() }
    }

    pub fn body(self, body: impl ToString) -> Self {
        Self { body: body.to_string(), ..self }
    }

    pub fn header(mut self, name: &'static str, value: impl ToString) -> Self {
        self.headers.push((name, value.to_string()));
        self
    }
}

impl Upstream {
    /// Answers each request with what `handler` makes of its path.
    pub fn start(handler: impl FnMut(&str) -> Reply + Send + 'static) -> io::Result<Self> {
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0"))?;
        let url = format!("http://{}", listener.local_addr()?);
        let handler = Arc::new(Mutex::new(handler));
        let answer = move |uri: Uri| async move {
            let Reply { status, headers, body } = handler.lock().unwrap()(uri.path());
            (StatusCode::from_u16(status).unwrap(), AppendHeaders(headers), body)
        };
        runtime.spawn(axum::serve(listener, Router::new().fallback(answer)).into_future());
        Ok(Self { url, _runtime: runtime })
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

    /// How much more would have fitted at the last call.
    pub fn room(&self) -> u64 {
        (self.brim - self.level) as u64
    }
}
