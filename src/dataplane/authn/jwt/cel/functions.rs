//! The functions of Kubernetes' CEL that the `cel` crate lacks or implements differently.
//!
//! Each function takes its receiver as the first argument, and returns `None` where Kubernetes returns an
//! error.

use std::{cmp::Ordering, sync::Arc};

use cel::{Value, objects::OptionalValue};

use super::{pattern, sandbox};

pub fn matches(args: &[Value]) -> Option<Value> {
    let [Value::String(text), Value::String(regex)] = args else { return None };
    Some(Value::Bool(pattern::compile(regex).ok()?.is_match(text)))
}

pub fn find(args: &[Value]) -> Option<Value> {
    let [Value::String(text), Value::String(regex)] = args else { return None };
    Some(pattern::compile(regex).ok()?.find(text).map_or("", |found| found.as_str()).into())
}

pub fn find_all(args: &[Value]) -> Option<Value> {
    let (text, regex, limit) = match args {
        [Value::String(text), Value::String(regex)] => (text, regex, -1),
        [Value::String(text), Value::String(regex), Value::Int(limit)] => (text, regex, *limit),
        _ => return None,
    };
    let regex = pattern::compile(regex).ok()?;
    let found = regex.find_iter(text).take(limit.try_into().unwrap_or(usize::MAX));
    Some(found.map(|found| found.as_str()).collect::<Vec<_>>().into())
}

/// Returns whether `template` uses only `%s`, `%d` and `%%`. The other verbs differ between Kubernetes and
/// the `cel` crate.
pub fn is_plain_template(template: &str) -> bool {
    template.replace("%%", "").split('%').skip(1).all(|rest| rest.starts_with(['s', 'd']))
}

pub fn format(args: &[Value]) -> Option<Value> {
    let [Value::String(template), Value::List(values)] = args else { return None };
    let mut text = String::new();
    let mut values = values.iter();
    let mut rest = template.as_str();
    while let Some((before, after)) = rest.split_once('%') {
        let (verb, after) = after.split_at_checked(1)?;
        text += before;
        text += &match (verb, if verb == "%" { None } else { Some(values.next()?) }) {
            ("%", None) => "%".into(),
            ("s" | "d", Some(Value::Int(number))) => number.to_string(),
            ("s" | "d", Some(Value::UInt(number))) => number.to_string(),
            ("s", Some(Value::String(text))) => text.to_string(),
            ("s", Some(Value::Float(number))) => double_text(*number),
            ("s", Some(Value::Bool(truth))) => truth.to_string(),
            ("s", Some(Value::Null)) => "null".into(),
            _ => return None,
        };
        rest = after;
    }
    Some((text + rest).into())
}

/// Formats a double as Go's `%g` does. A numeric id of 1234567 becomes `1.234567e+06`, and existing role
/// bindings rely on that form.
pub fn double_text(number: f64) -> String {
    let scientific = format!("{number:e}");
    let parts =
        scientific.split_once('e').and_then(|(digits, power)| Some((digits, power.parse::<i32>().ok()?)));
    match parts {
        Some((digits, power)) if !(-4..6).contains(&power) => format!("{digits}e{power:+03}"),
        None if number.is_infinite() => if number > 0.0 { "+Inf" } else { "-Inf" }.into(),
        _ => number.to_string(),
    }
}

/// Converts a timestamp to UTC. Unless a zone is given, Kubernetes reads a timestamp's fields in UTC and not
/// in the timestamp's own offset.
pub fn in_utc(args: &[Value]) -> Option<Value> {
    match args {
        [Value::Timestamp(time)] => Some(Value::Timestamp(time.to_utc().fixed_offset())),
        _ => args.first().cloned(),
    }
}

pub fn index_of(args: &[Value]) -> Option<Value> {
    match args {
        [Value::List(items), wanted] => Some(index(items.iter().position(|item| item == wanted))),
        _ => search(args, |mut starts, from| starts.find(|&start| from.is_none_or(|from| start >= from))),
    }
}

pub fn last_index_of(args: &[Value]) -> Option<Value> {
    match args {
        [Value::List(items), wanted] => Some(index(items.iter().rposition(|item| item == wanted))),
        _ => search(args, |starts, from| {
            starts.take_while(|&start| from.is_none_or(|from| start <= from)).last()
        }),
    }
}

type Starts<'a> = Box<dyn Iterator<Item = usize> + 'a>;

/// Finds the positions, in characters, at which one string occurs in another, and lets `choose` pick one.
fn search(args: &[Value], choose: fn(Starts, Option<usize>) -> Option<usize>) -> Option<Value> {
    let [Value::String(text), Value::String(wanted), rest @ ..] = args else { return None };
    let from = match rest {
        [] => None,
        [Value::Int(from)] if wanted.is_empty() => return Some(Value::Int(*from)),
        [Value::Int(from)] => Some(usize::try_from(*from).ok()?),
        _ => return None,
    };
    if from.is_some_and(|from| from >= text.chars().count()) {
        return Some(index(None));
    }
    let places = text.char_indices().map(|(at, _)| at).chain([text.len()]).enumerate();
    let starts = places.filter(|&(_, at)| text[at..].starts_with(wanted.as_str())).map(|(place, _)| place);
    Some(index(choose(Box::new(starts), from)))
}

fn index(found: Option<usize>) -> Value {
    Value::Int(found.and_then(|index| index.try_into().ok()).unwrap_or(-1))
}

fn list(args: &[Value]) -> Option<&[Value]> {
    if let [Value::List(items)] = args { Some(items) } else { None }
}

fn optional(value: Option<&Value>) -> Value {
    Value::Opaque(Arc::new(value.cloned().map_or_else(OptionalValue::none, OptionalValue::of)))
}

pub fn first(args: &[Value]) -> Option<Value> {
    Some(optional(list(args)?.first()))
}

pub fn last(args: &[Value]) -> Option<Value> {
    Some(optional(list(args)?.last()))
}

pub fn is_sorted(args: &[Value]) -> Option<Value> {
    let mut pairs = list(args)?.windows(2);
    pairs
        .try_fold(true, |sorted, pair| Some(sorted && pair[0].partial_cmp(&pair[1])?.is_le()))
        .map(Value::Bool)
}

pub fn min(args: &[Value]) -> Option<Value> {
    extreme(list(args)?, Ordering::Less)
}

pub fn max(args: &[Value]) -> Option<Value> {
    extreme(list(args)?, Ordering::Greater)
}

fn extreme(items: &[Value], better: Ordering) -> Option<Value> {
    let (first, rest) = items.split_first()?;
    rest.iter()
        .try_fold(first, |best, item| Some(if item.partial_cmp(best)? == better { item } else { best }))
        .cloned()
}

pub fn sum(args: &[Value]) -> Option<Value> {
    match list(args)? {
        [] => Some(Value::Int(0)),
        [first @ (Value::Int(_) | Value::UInt(_) | Value::Float(_) | Value::Duration(_)), rest @ ..] => {
            rest.iter().try_fold(first.clone(), |total, item| (total + item.clone()).ok())
        }
        _ => None,
    }
}

fn sets(args: &[Value], test: fn(&[Value], &[Value]) -> bool) -> Option<Value> {
    let [Value::List(left), Value::List(right)] = args else { return None };
    sandbox::spend(left.len().saturating_mul(right.len())).ok()?;
    Some(Value::Bool(test(left, right)))
}

fn includes(whole: &[Value], part: &[Value]) -> bool {
    part.iter().all(|item| whole.contains(item))
}

pub fn contains_all(args: &[Value]) -> Option<Value> {
    sets(args, includes)
}

pub fn equivalent(args: &[Value]) -> Option<Value> {
    sets(args, |left, right| includes(left, right) && includes(right, left))
}

pub fn intersects(args: &[Value]) -> Option<Value> {
    sets(args, |left, right| left.iter().any(|item| right.contains(item)))
}
