//! What checking a token costs, beside the one hash that it cannot do without.

use std::hint::black_box;

use ace_proxy::bench::{Fixture, SECRET};
use aws_lc_rs::digest::{SHA3_512, digest};
use criterion::{Criterion, criterion_group, criterion_main};

fn authenticate(criterion: &mut Criterion) {
    criterion.bench_function("sha3", |b| b.iter(|| digest(&SHA3_512, black_box(SECRET.as_bytes()))));

    let runtime = tokio::runtime::Builder::new_current_thread().build().expect("a runtime");
    let _entered = runtime.enter();
    for (name, tokens, locks) in
        [("warm/100", 100, 0), ("warm/200000", 200_000, 0), ("warm/1000-locks", 100, 1000)]
    {
        let fixture = Fixture::new(tokens, locks);
        criterion.bench_function(name, |b| b.iter(|| assert!(fixture.authenticate())));
    }
}

criterion_group!(benches, authenticate);
criterion_main!(benches);
