//! Rewriting a checked expression so that the `cel` crate returns what kube-apiserver would.
//!
//! Names that begin with `@` cannot be written in CEL, so they never conflict with the author's names.

use std::mem::take;

use cel::{
    IdedExpr,
    common::ast::{CallExpr, ComprehensionExpr, EntryExpr, Expr, ListExpr, LiteralValue, operators},
};

use super::{check::literal, library};

const KEY: &str = "@key";
const ESCAPES: [(&str, &str); 4] = [("underscores", "__"), ("dot", "."), ("dash", "-"), ("slash", "/")];
const KEYWORDS: &str = "as break const continue else false for function if import in let loop namespace \
                        null package return true var void while";

pub fn rewrite(node: &mut IdedExpr) {
    children(&mut node.expr).into_iter().for_each(rewrite);
    *node = match take(&mut node.expr) {
        Expr::Select(mut select) => {
            select.field = unescaped(&select.operand, &select.field);
            // The crate's `has(a.b)` and `a.?b.c` fail on null or a string, where cel-go reports a missing
            // field.
            match (select.test, is_optional(&select.operand)) {
                (true, _) => method(look_up(*select.operand, text(select.field)), "hasValue"),
                (false, true) => look_up(*select.operand, text(select.field)),
                (false, false) => wrap(Expr::Select(select)),
            }
        }
        Expr::Comprehension(mut comprehension) => {
            apply("@visited", &mut comprehension.iter_range);
            wrap(Expr::Comprehension(comprehension))
        }
        Expr::Call(call) => rewrite_call(call),
        other => wrap(other),
    };
}

fn rewrite_call(mut call: CallExpr) -> IdedExpr {
    let (name, receiver) = library::callee(&call);
    let has_receiver = receiver.is_some();
    if library::is_ours(&name) {
        let receiver = call.target.filter(|_| has_receiver).map(|receiver| *receiver);
        return function(&format!("@{name}"), receiver.into_iter().chain(call.args));
    }
    match (name.as_str(), call.target.as_deref_mut(), call.args.as_mut_slice()) {
        (operators::OPT_SELECT | operators::OPT_INDEX | operators::INDEX, None, [operand, key]) => {
            if let Some(field) = literal(key) {
                *key = text(unescaped(operand, field));
            }
            if name != operators::INDEX || is_optional(operand) {
                return look_up(take(operand), take(key));
            }
        }
        (operators::IN, None, [_, whole]) | ("size", None, [whole]) | ("size", Some(whole), []) if matches!(&whole.expr, Expr::Ident(name) if name == "claims") => {
            apply(library::WHOLE_CLAIMS, whole)
        }
        (operators::IN, None, [_, collection]) => apply("@searched", collection),
        ("string", None, [value]) => apply("@doubleAsInGo", value),
        ("distinct", Some(list), []) => apply("@paired", list),
        ("reverse", Some(list), []) => apply("@list", list),
        (getter, Some(time), []) if getter.starts_with("get") => apply("@inUtc", time),
        // The crate evaluates the fallback even when it is not needed, and fails if the fallback fails.
        ("or" | "orValue", Some(optional), [fallback]) => {
            let held = || wrap(Expr::Ident("@optional".into()));
            let present = if name == "or" { held() } else { method(held(), "value") };
            let choice =
                function(operators::CONDITIONAL, [method(held(), "hasValue"), present, take(fallback)]);
            return bind("@optional", take(optional), choice);
        }
        _ => {}
    }
    wrap(Expr::Call(call))
}

/// Builds `operand[?key]`. The crate returns no value for a key of the wrong type, where cel-go may fail.
fn look_up(operand: IdedExpr, key: IdedExpr) -> IdedExpr {
    let held = || wrap(Expr::Ident(KEY.into()));
    bind(KEY, key, function(operators::OPT_INDEX, [function("@indexable", [operand, held()]), held()]))
}

/// Returns whether `node` came from [`look_up`], after which every further selection is optional too.
fn is_optional(node: &IdedExpr) -> bool {
    matches!(&node.expr, Expr::Comprehension(binding) if binding.accu_var == KEY)
}

fn children(expr: &mut Expr) -> Vec<&mut IdedExpr> {
    match expr {
        Expr::Select(select) => vec![&mut select.operand],
        Expr::Call(call) => call.target.as_deref_mut().into_iter().chain(&mut call.args).collect(),
        Expr::List(list) => list.elements.iter_mut().collect(),
        Expr::Map(map) => {
            let pairs = map.entries.iter_mut().filter_map(|entry| match &mut entry.expr {
                EntryExpr::MapEntry(entry) => Some([&mut entry.key, &mut entry.value]),
                EntryExpr::StructField(_) => None,
            });
            pairs.flatten().collect()
        }
        Expr::Comprehension(comprehension) => {
            let ComprehensionExpr { iter_range, accu_init, loop_cond, loop_step, result, .. } =
                &mut **comprehension;
            vec![iter_range, accu_init, loop_cond, loop_step, result]
        }
        _ => Vec::new(),
    }
}

/// Returns the claim that a field name refers to. Kubernetes reads `claims.kubernetes__dot__io` as the claim
/// `kubernetes.io`, and `__in__` as `in`.
fn unescaped(operand: &IdedExpr, field: &str) -> String {
    if matches!(operand.expr, Expr::Map(_)) {
        return field.into();
    }
    let word = field.strip_prefix("__").and_then(|rest| rest.strip_suffix("__"));
    if let Some(keyword) = word.filter(|&word| KEYWORDS.split(' ').any(|keyword| keyword == word)) {
        return keyword.into();
    }
    let mut name = String::new();
    let mut rest = field;
    while let Some(next) = rest.chars().next() {
        let escape = ESCAPES.iter().find_map(|(word, meaning)| {
            Some((*meaning, rest.strip_prefix("__")?.strip_prefix(word)?.strip_prefix("__")?))
        });
        let (piece, after) = escape.unwrap_or(rest.split_at(next.len_utf8()));
        name.push_str(piece);
        rest = after;
    }
    name
}

fn wrap(expr: Expr) -> IdedExpr {
    IdedExpr { id: 0, expr }
}

fn text(text: String) -> IdedExpr {
    wrap(Expr::Literal(LiteralValue::String(text.into())))
}

fn function(name: &str, args: impl IntoIterator<Item = IdedExpr>) -> IdedExpr {
    wrap(Expr::Call(CallExpr { func_name: name.into(), target: None, args: args.into_iter().collect() }))
}

fn method(receiver: IdedExpr, name: &str) -> IdedExpr {
    wrap(Expr::Call(CallExpr { func_name: name.into(), target: Some(receiver.into()), args: Vec::new() }))
}

fn apply(name: &str, node: &mut IdedExpr) {
    *node = function(name, [take(node)]);
}

/// Binds `name` to `value` in `body`. CEL's only way to name a value is as the accumulator of an empty loop.
fn bind(name: &str, value: IdedExpr, body: IdedExpr) -> IdedExpr {
    wrap(Expr::Comprehension(Box::new(ComprehensionExpr {
        iter_range: wrap(Expr::List(ListExpr::default())),
        iter_var: "@unused".into(),
        iter_var2: None,
        accu_var: name.into(),
        accu_init: value,
        loop_cond: wrap(Expr::Literal(LiteralValue::Boolean(false.into()))),
        loop_step: wrap(Expr::Ident(name.into())),
        result: body,
    })))
}
