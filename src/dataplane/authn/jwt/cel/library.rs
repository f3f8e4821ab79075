//! The functions that an expression may call. A call to any other function is rejected when the file is
//! loaded.

use std::sync::{Arc, LazyLock};

use cel::{
    Env, ExecutionError, IdedExpr, Value,
    common::{
        ast::{CallExpr, Expr, operators},
        functions::Function,
        types::{CelDouble, CelOptional, CelString, DYN_TYPE, Kind},
        value::{CowVal, Val},
    },
    extensions,
};

use super::{functions, sandbox};

/// Function names, with the numbers of arguments that each accepts, not counting a receiver.
type Signatures = &'static [(&'static str, &'static [usize])];

const FUNCTIONS: Signatures = &[
    ("optional.none", &[0]),
    ("bool bytes double duration dyn int size string timestamp type uint", &[1]),
    ("lists.range optional.of optional.ofNonZeroValue strings.quote", &[1]),
    ("matches sets.contains sets.equivalent sets.intersects", &[2]),
];

const METHODS: Signatures = &[
    ("lowerAscii size trim upperAscii hasValue value", &[0]),
    ("distinct first isSorted last max min reverse sort sum", &[0]),
    ("flatten join getDate getDayOfMonth getDayOfWeek getDayOfYear getFullYear", &[0, 1]),
    ("getHours getMilliseconds getMinutes getMonth getSeconds", &[0, 1]),
    ("charAt contains endsWith find format matches or orValue startsWith", &[1]),
    ("findAll indexOf lastIndexOf split substring", &[1, 2]),
    ("slice", &[2]),
    ("replace", &[2, 3]),
];

const MAY_GIVE_BOOL: &str = "bool contains endsWith hasValue isSorted matches max min orValue startsWith value \
                             sets.contains sets.equivalent sets.intersects";

/// The functions that ace-proxy implements itself. `rewrite` turns `x.f(y)` into `@f(x, y)`.
const OURS: [(&str, Function); 15] = [
    ("matches", |args| plain("matches", args, functions::matches)),
    ("find", |args| plain("find", args, functions::find)),
    ("findAll", |args| plain("findAll", args, functions::find_all)),
    ("format", |args| plain("format", args, functions::format)),
    ("indexOf", |args| plain("indexOf", args, functions::index_of)),
    ("lastIndexOf", |args| plain("lastIndexOf", args, functions::last_index_of)),
    ("first", |args| plain("first", args, functions::first)),
    ("last", |args| plain("last", args, functions::last)),
    ("isSorted", |args| plain("isSorted", args, functions::is_sorted)),
    ("min", |args| plain("min", args, functions::min)),
    ("max", |args| plain("max", args, functions::max)),
    ("sum", |args| plain("sum", args, functions::sum)),
    ("sets.contains", |args| plain("sets.contains", args, functions::contains_all)),
    ("sets.equivalent", |args| plain("sets.equivalent", args, functions::equivalent)),
    ("sets.intersects", |args| plain("sets.intersects", args, functions::intersects)),
];

/// The name of a function that always fails. In the apiserver, `claims` is an object with fields and not a
/// map.
pub const WHOLE_CLAIMS: &str = "@wholeClaims";
const NO_MAP: &str = "kube-apiserver too refuses `in` and size() on claims itself: write has(claims.NAME)";

/// The functions that `rewrite` wraps around one operand.
const WRAPPERS: [(&str, Function); 7] = [
    (WHOLE_CLAIMS, |_| Err(ExecutionError::function_error(WHOLE_CLAIMS, NO_MAP))),
    ("@visited", |args| guard(args, |value| sandbox::spend(size(value)))),
    ("@searched", |args| guard(args, |value| sandbox::spend(if is_list(value) { size(value) } else { 1 }))),
    ("@paired", |args| guard(args, |value| sandbox::spend(size(value).saturating_mul(size(value))))),
    ("@list", |args| guard(args, |value| expect(is_list(value), value, "list"))),
    ("@inUtc", |args| plain("getter", args, functions::in_utc)),
    ("@doubleAsInGo", double_as_in_go),
];

pub static ENVIRONMENT: LazyLock<Arc<Env>> =
    LazyLock::new(|| Arc::new(environment().expect("no function is declared twice")));

fn environment() -> Result<Env, cel::DeclarationError> {
    let mut env = Env::stdlib();
    env.add_extension(extensions::strings)?;
    env.add_extension(extensions::lists)?;
    for (name, function) in OURS {
        for count in 1..=3 {
            let types = std::iter::repeat_with(|| DYN_TYPE).take(count).collect();
            env.add_overload(&format!("@{name}"), &format!("@{name}/{count}"), types, function)?;
        }
    }
    for (name, function) in WRAPPERS {
        env.add_overload(name, name, vec![DYN_TYPE], function)?;
    }
    env.add_overload("@indexable", "@indexable", vec![DYN_TYPE, DYN_TYPE], indexable)?;
    Ok(env)
}

/// Returns the function's full name and its receiver. `sets.contains(a, b)` parses like a method of `sets`.
pub fn callee(call: &CallExpr) -> (String, Option<&IdedExpr>) {
    if let Some(Expr::Ident(namespace)) = call.target.as_ref().map(|target| &target.expr) {
        let name = format!("{namespace}.{}", call.func_name);
        if FUNCTIONS.iter().any(|(names, _)| is_among(names, &name)) {
            return (name, None);
        }
    }
    (call.func_name.clone(), call.target.as_deref())
}

pub fn is_known(name: &str, is_method: bool, arguments: usize) -> bool {
    let mut signatures = if is_method { METHODS } else { FUNCTIONS }.iter();
    is_operator(name)
        || signatures.any(|(names, counts)| is_among(names, name) && counts.contains(&arguments))
}

pub fn is_ours(name: &str) -> bool {
    OURS.iter().any(|(ours, _)| *ours == name)
}

pub fn may_give_bool(name: &str) -> bool {
    use operators::{ADD, DIVIDE, MODULO, MULTIPLY, NEGATE, OPT_INDEX, OPT_SELECT, SUBSTRACT};
    let never = [ADD, DIVIDE, MODULO, MULTIPLY, NEGATE, OPT_INDEX, OPT_SELECT, SUBSTRACT];
    if is_operator(name) { !never.contains(&name) } else { is_among(MAY_GIVE_BOOL, name) }
}

/// Returns whether the parser generated the name, which an author cannot write.
fn is_operator(name: &str) -> bool {
    !name.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '_' | '.'))
}

fn is_among(names: &str, name: &str) -> bool {
    names.split(' ').any(|listed| listed == name)
}

type FunctionResult<'b, 'v> = Result<CowVal<'b, 'v>, ExecutionError>;

/// Calls a function that takes plain values and returns `None` for invalid arguments.
fn plain<'b, 'v>(
    name: &str,
    args: Vec<CowVal<'b, 'v>>,
    function: fn(&[Value]) -> Option<Value>,
) -> FunctionResult<'b, 'v> {
    sandbox::spend(args.iter().map(|arg| if is_list(arg.as_ref()) { size(arg.as_ref()) } else { 1 }).sum())?;
    let values = args.iter().map(|arg| Value::try_from(arg.as_ref())).collect::<Result<Vec<_>, _>>()?;
    let result = function(&values).ok_or_else(|| ExecutionError::function_error(name, "bad arguments"))?;
    Ok(CowVal::Owned(Box::<dyn Val>::try_from(result)?))
}

/// Returns the only argument unchanged, if `check` accepts it.
fn guard<'b, 'v>(
    mut args: Vec<CowVal<'b, 'v>>,
    check: fn(&dyn Val) -> Result<(), ExecutionError>,
) -> FunctionResult<'b, 'v> {
    let value = args.pop().ok_or(ExecutionError::MissingArgumentOrTarget)?;
    check(value.as_ref()).map(|()| value)
}

fn double_as_in_go<'b, 'v>(args: Vec<CowVal<'b, 'v>>) -> FunctionResult<'b, 'v> {
    let value = guard(args, |_| Ok(()))?;
    let text = value.downcast_ref::<CelDouble>().map(|double| functions::double_text(*double.inner()));
    Ok(text.map_or(value, |text| CowVal::owned(CelString::from(text))))
}

/// Returns the first argument unchanged, unless it is a list and the second argument is not a number.
fn indexable<'b, 'v>(mut args: Vec<CowVal<'b, 'v>>) -> FunctionResult<'b, 'v> {
    let key = args.pop().ok_or(ExecutionError::MissingArgumentOrTarget)?;
    if matches!(key.get_type().kind(), Kind::Int | Kind::UInt | Kind::Double) {
        return guard(args, |_| Ok(()));
    }
    guard(args, |value| {
        let value = value.downcast_ref::<CelOptional>().and_then(CelOptional::option).unwrap_or(value);
        expect(!is_list(value), value, "map")
    })
}

fn expect(fits: bool, value: &dyn Val, wanted: &str) -> Result<(), ExecutionError> {
    let error =
        || ExecutionError::UnexpectedType { got: value.get_type().name().into(), want: wanted.into() };
    fits.then_some(()).ok_or_else(error)
}

fn is_list(value: &dyn Val) -> bool {
    value.get_type().kind() == Kind::List
}

fn size(value: &dyn Val) -> usize {
    value.as_sizer().map_or(0, |sizer| usize::try_from(*sizer.size().inner()).unwrap_or(usize::MAX))
}
