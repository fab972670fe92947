//! A polite crawler: one limit for each host, a lower one for a small site, and a pause when a
//! site asks for it. Each page is a task, so a slow host delays no other.
//!
//! `cargo run --example crawler --features reqwest`

#[path = "support/upstream.rs"]
mod upstream;

use std::error::Error;
use std::time::Instant;

use penstock::Keyed;
use penstock::algorithm::Bucket;
use penstock::reqwest::RateLimit;
use reqwest_middleware::reqwest::{Client, Url};
use reqwest_middleware::{ClientBuilder, ClientWithMiddleware};
use tokio::task::JoinSet;
use upstream::{Meter, Reply, Upstream};

type Failure = Box<dyn Error + Send + Sync>;

const PAGES: u32 = 20;

/// A site whose page `n` links to `2n` and `2n + 1`. It may be busy once, at page 4.
fn start_site(per_second: f64, mut is_busy: bool) -> std::io::Result<Upstream> {
    let mut meter = Meter::new(per_second, 5.0);
    Upstream::start(move |path| {
        let Ok(page @ 1..=PAGES) = path[1..].parse() else { return Reply::status(404) };
        if page == 4 && std::mem::take(&mut is_busy) {
            return Reply::status(503).header("retry-after", 1);
        } else if !meter.admit(1.0) {
            return Reply::status(429).header("retry-after", 1);
        }
        let links = (2 * page..=PAGES).take(2);
        links.fold(Reply::status(200), |reply, link| reply.header("link", format!("</{link}>")))
    })
}

/// Gives a page's links, and how often it was refused first.
async fn fetch(client: ClientWithMiddleware, url: Url) -> Result<(Vec<Url>, u32), Failure> {
    for refusals in 0..5 {
        // A retry needs no sleep of its own: the middleware has paused the host.
        let response = client.get(url.clone()).send().await?;
        if !matches!(response.status().as_u16(), 429 | 503) {
            let mut links = Vec::new();
            for link in response.error_for_status()?.headers().get_all("link") {
                links.push(url.join(link.to_str()?.trim_matches(['<', '>']))?);
            }
            return Ok((links, refusals));
        }
    }
    Err(format!("{url} was refused five times in a row").into())
}

async fn crawl(name: &str, site: &Upstream, client: &ClientWithMiddleware) -> Result<(), Failure> {
    let start = Instant::now();
    let mut pages = 0;
    let mut refusals = 0;
    let mut fetches = JoinSet::new();
    fetches.spawn(fetch(client.clone(), Url::parse(&site.url)?.join("1")?));
    while let Some(page) = fetches.join_next().await {
        let (links, refused) = page??;
        pages += 1;
        refusals += refused;
        for link in links {
            fetches.spawn(fetch(client.clone(), link));
        }
    }
    println!(
        "{name:24} {pages} pages in {:.1} s, {refusals} refused",
        start.elapsed().as_secs_f64()
    );
    Ok(())
}

fn main() -> Result<(), Failure> {
    let large = start_site(20.0, false)?;
    let busy = start_site(20.0, true)?;
    let small = start_site(6.0, false)?;

    let small_host = small.url.replace("http://", "");
    let gentle = Bucket::new(1, "6/s")?;
    let hosts = Keyed::<String, _>::builder(Bucket::new(2, "20/s")?)
        .per_key(move |host| (*host == small_host).then(|| gentle.clone()))
        .build();
    let client = Client::builder().no_proxy().build()?;
    let client = ClientBuilder::new(client).with(RateLimit::per_host(hosts)).build();

    tokio::runtime::Runtime::new()?.block_on(async {
        tokio::try_join!(
            crawl("large site, 20/s", &large, &client),
            crawl("busy site, pauses us 1 s", &busy, &client),
            crawl("small site, 6/s", &small, &client),
        )
    })?;
    Ok(())
}
