//! What does one call cost? The scoreboard's rows, under criterion.
//!
//! `cargo bench --bench calls -- try_acquire/granted`

mod support;

use std::cell::LazyCell;
use std::time::Duration;

use criterion::{Criterion, Throughput, criterion_group, criterion_main};

fn calls(criterion: &mut Criterion) {
    for row in support::rows::all() {
        let mut group = criterion.benchmark_group(format!("{}/{}", row.group, row.title()));
        group.throughput(Throughput::Elements(row.threads as u64));
        for contender in &row.contenders {
            let run = LazyCell::new(&contender.prepare);
            group.bench_function(contender.name, |bencher| {
                bencher.iter_custom(|calls| run(calls).elapsed)
            });
        }
    }
}

criterion_group! {
    name = benches;
    config = Criterion::default()
        .sample_size(10)
        .warm_up_time(Duration::from_millis(200))
        .measurement_time(Duration::from_secs(1));
    targets = calls
}
criterion_main!(benches);
