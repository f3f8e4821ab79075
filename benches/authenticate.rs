//! What checking a token costs, beside the one hash that it cannot do without.

use std::hint::black_box;

use ace_proxy::bench::{Fixture, SECRET};
use aws_lc_rs::digest::{SHA3_512, digest};
use criterion::{Criterion, criterion_group, criterion_main};

fn authenticate(criterion: &mut Criterion) {
    criterion.bench_function("sha3", |b| b.iter(|| digest(&SHA3_512, black_box(SECRET.as_bytes()))));

    let runtime = tokio::runtime::Builder::new_current_thread().build().expect("a runtime");
    let _entered = runtime.enter();
    for count in [100, 200_000] {
        let fixture = Fixture::with_tokens(count);
        criterion.bench_function(&format!("warm/{count}"), |b| b.iter(|| assert!(fixture.authenticate())));
    }
}

criterion_group!(benches, authenticate);
criterion_main!(benches);
