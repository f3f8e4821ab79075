//! Limits and refusals. What expressions mean is tested against kube-apiserver, in `tests/it/jwt`.

use std::thread;

use cel::Value;
use proptest::prelude::*;
use serde_json::{Value as Json, json};

use super::{
    error::MAX_NESTING,
    expression::Expression,
    functions,
    input::{Input, Variable},
    pattern,
    sandbox::{SandboxError, isolated},
};

fn sandboxed<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T, SandboxError> {
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(isolated(work))
}

fn compile(source: &str) -> Result<Expression, String> {
    let source = source.to_owned();
    sandboxed(move || Expression::compile(&source, Variable::Claims))
        .unwrap()
        .map_err(|error| error.to_string())
}

fn evaluate(source: &str, claims: &Json) -> Result<Value, String> {
    let expression = compile(source)?;
    let claims = claims.clone();
    let evaluated = sandboxed(move || expression.evaluate(&Input::new(Variable::Claims, &claims)));
    evaluated.unwrap().map_err(|error| error.to_string())
}

#[tokio::test]
async fn the_reactor_runs_on_while_the_sandbox_is_busy() {
    let (release, held) = std::sync::mpsc::channel();
    let releasing = async {
        tokio::task::yield_now().await;
        release.send(7).unwrap();
    };
    let (received, ()) =
        tokio::join!(isolated(move || held.recv_timeout(std::time::Duration::from_secs(90))), releasing);
    assert_eq!(received.unwrap(), Ok(7));
}

#[test]
fn what_is_not_supported_is_refused_by_name() {
    for (source, name) in [
        ("url(claims.a).getHost()", "url()"),
        ("false && ip.isCanonical(claims.a)", "ip.isCanonical()"),
        ("claims.a.all(k, v, k == v)", "all() with 3"),
        ("claims.a.map(x, x.shout())", "shout()"),
        ("claims.a.startsWith()", "startsWith() with 0"),
        ("split(claims.a, ',')", "split()"),
        ("user.username", "unknown name user"),
        ("claims.a.map(x, x) + [x]", "unknown name x"),
        ("claims.exists(k, k == 'a')", "loops over claims"),
        ("'%.2f'.format([1.0])", "format()"),
        ("claims.a.matches('(')", "unclosed group"),
        (r"claims.a.matches(r'(a)\1')", "regular expression"),
        ("duration('soon')", "duration"),
        ("Thing{a: 1}", "Thing"),
        ("claims.a +", "at 1:"),
    ] {
        let error = compile(source).err().unwrap();
        assert!(error.contains(name), "{source}: {error}");
    }
}

#[test]
fn no_depth_overflows_even_a_small_stack() {
    let claims = (0..120).fold(json!(1), |inner, _| json!({"a": inner}));
    let shapes =
        [("(", ")"), ("[", "]"), ("dyn(", ")"), ("", "+1"), ("", ".a"), ("", ".?a"), ("", ".?a.orValue(1)")];
    let shapes =
        shapes.into_iter().chain([("[1].map(x,", ")"), ("true?1:", ""), ("claims.?b.orValue(", ")")]);
    let attempt = move || {
        for (before, after) in shapes {
            let nested = |depth| format!("{}claims{}", before.repeat(depth), after.repeat(depth));
            assert!(compile(&nested(10)).is_ok(), "{before}{after}");
            for depth in [30, usize::from(MAX_NESTING) - 2] {
                let _ = evaluate(&nested(depth), &claims);
            }
            assert!(evaluate(&nested(1500), &claims).unwrap_err().contains("deep"), "{before}{after}");
        }
    };
    thread::Builder::new().stack_size(512 << 10).spawn(attempt).unwrap().join().unwrap();
}

#[test]
fn a_panic_stays_inside() {
    assert!(sandboxed(|| std::panic::resume_unwind(Box::new(()))).is_err());
}

#[test]
fn runaway_work_is_cut_short_even_where_the_error_would_be_swallowed() {
    let claims = json!({"a": (0..2000).collect::<Vec<_>>()});
    for source in [
        "claims.a.all(x, claims.a.exists(y, true)) || true",
        "claims.a.all(x, 0 in claims.a)",
        "sets.contains(claims.a, claims.a)",
        "claims.a.distinct()",
    ] {
        assert!(evaluate(source, &claims).unwrap_err().contains("too costly"), "{source}");
    }
    assert_eq!(evaluate("claims.a.all(x, x in [x])", &claims), Ok(Value::Bool(true)));
}

#[test]
fn errors_quote_no_claim() {
    for source in ["claims + 1", "int(claims.a)", "claims.a.matches(claims.a)", "claims.a < 1", "{claims: 1}"]
    {
        assert!(!evaluate(source, &json!({"a": "(s3cret"})).unwrap_err().contains("s3cret"), "{source}");
    }
}

proptest! {
    #![proptest_config(crate::common::util::testing::seeded())]

    #[test]
    fn doubles_are_written_so_that_they_read_back(number in any::<f64>()) {
        prop_assert_eq!(functions::double_text(number).parse(), Ok(number));
    }

    #[test]
    fn quoted_text_matches_itself_and_no_pattern_panics(text in r"[\[\]\\^:&~Qdé1-]{0,10}") {
        let _ = pattern::compile(&text);
        let quoted = pattern::compile(&format!(r"^\Q{text}\E$")).unwrap();
        prop_assert!(quoted.is_match(&text));
    }
}
