//! Static checks of an expression, which run when the JWT file is loaded.

use std::collections::HashSet;

use cel::{
    Context, IdedExpr,
    common::ast::{CallExpr, ComprehensionExpr, EntryExpr, Expr, LiteralValue, operators},
};

use super::{error::CompileError, functions, input::Variable, library, pattern};

const USER_FIELDS: [&str; 4] = ["username", "uid", "groups", "extra"];
const TYPES: [&str; 11] =
    ["bool", "bytes", "double", "int", "list", "map", "null_type", "optional_type", "string", "type", "uint"];

#[derive(Default)]
pub struct Usage {
    /// The fields of the variable that are read as `.name` or `.?name`.
    pub selected: HashSet<String>,
    /// The fields of the variable that are read as `['name']`.
    pub indexed: HashSet<String>,
    pub may_be_bool: bool,
}

pub fn check(tree: &IdedExpr, variable: Variable) -> Result<Usage, CompileError> {
    let mut checker = Checker { variable, bound: Vec::new(), usage: Usage::default() };
    checker.visit(tree)?;
    Ok(Usage { may_be_bool: may_be_bool(tree), ..checker.usage })
}

struct Checker<'a> {
    variable: Variable,
    /// The variables of the enclosing macros.
    bound: Vec<&'a str>,
    usage: Usage,
}

impl<'a> Checker<'a> {
    fn visit(&mut self, node: &'a IdedExpr) -> Result<(), CompileError> {
        match &node.expr {
            Expr::Literal(_) => Ok(()),
            Expr::Ident(name) => self.name(name),
            Expr::Select(select) => {
                self.field(&select.operand, &select.field)?;
                self.visit(&select.operand)
            }
            Expr::Call(call) => self.call(node, call),
            Expr::Comprehension(comprehension) => self.comprehension(comprehension),
            Expr::List(list) => list.elements.iter().try_for_each(|element| self.visit(element)),
            Expr::Map(map) => map.entries.iter().try_for_each(|entry| match &entry.expr {
                EntryExpr::MapEntry(entry) => self.visit(&entry.key).and_then(|()| self.visit(&entry.value)),
                EntryExpr::StructField(_) => Err(CompileError::NotCel),
            }),
            Expr::Struct(message) => Err(CompileError::Unsupported(format!(
                "builds a {}, which is not supported",
                message.type_name
            ))),
            Expr::Unspecified => Err(CompileError::NotCel),
        }
    }

    fn name(&self, name: &str) -> Result<(), CompileError> {
        let variable = self.variable.name();
        if name == variable || self.bound.contains(&name) || TYPES.contains(&name) {
            return Ok(());
        }
        Err(CompileError::Unsupported(format!(
            "uses the unknown name {name}; the only variable here is {variable}"
        )))
    }

    fn is_variable(&self, node: &IdedExpr) -> bool {
        matches!(&node.expr, Expr::Ident(name) if name == self.variable.name() && !self.bound.contains(&&**name))
    }

    fn field(&mut self, operand: &IdedExpr, field: &str) -> Result<(), CompileError> {
        if self.is_variable(operand) {
            if self.variable == Variable::User && !USER_FIELDS.contains(&field) {
                return Err(CompileError::Unsupported(format!(
                    "uses user.{field}, but a user has only {}",
                    USER_FIELDS.join(", ")
                )));
            }
            self.usage.selected.insert(field.into());
        }
        Ok(())
    }

    fn call(&mut self, node: &IdedExpr, call: &'a CallExpr) -> Result<(), CompileError> {
        let (name, receiver) = library::callee(call);
        if !library::is_known(&name, receiver.is_some(), call.args.len()) {
            let arguments = call.args.len();
            // An error about `ip.isCanonical(x)` is clearer with the function's full name.
            let namespace = match receiver.map(|receiver| &receiver.expr) {
                Some(Expr::Ident(namespace)) if self.name(namespace).is_err() => format!("{namespace}."),
                _ => String::new(),
            };
            // An error about `url(x).getHost()` should name `url`, so the receiver is checked first.
            if namespace.is_empty() {
                receiver.map(|receiver| self.visit(receiver)).transpose()?;
            }
            return Err(CompileError::Unsupported(format!(
                "calls {namespace}{name}() with {arguments} argument(s), which is not supported"
            )));
        }
        let operands: Vec<_> = receiver.into_iter().chain(&call.args).collect();
        match (name.as_str(), operands.as_slice()) {
            (operators::OPT_SELECT, [operand, field]) => {
                self.field(operand, literal(field).unwrap_or_default())?
            }
            (operators::INDEX | operators::OPT_INDEX, [operand, key]) if self.is_variable(operand) => {
                self.usage.indexed.extend(literal(key).map(Into::into));
            }
            ("matches" | "find" | "findAll", [_, regex, ..]) => {
                literal(regex).map(pattern::compile).transpose()?;
            }
            ("format", [template, _]) if !literal(template).is_some_and(functions::is_plain_template) => {
                return Err(CompileError::Unsupported(
                    "calls format(), which is supported only on a literal with %s, %d and %%".into(),
                ));
            }
            ("duration" | "timestamp", [text]) if literal(text).is_some() => {
                let value = Context::with_env(library::ENVIRONMENT.clone()).resolve(node);
                value.map_err(|_| CompileError::Unsupported(format!("holds a {name} that is not valid")))?;
            }
            _ => {}
        }
        operands.into_iter().try_for_each(|operand| self.visit(operand))
    }

    fn comprehension(&mut self, comprehension: &'a ComprehensionExpr) -> Result<(), CompileError> {
        let ComprehensionExpr { iter_range, accu_init, loop_cond, loop_step, result, .. } = comprehension;
        // The apiserver would iterate over the values, whereas CEL specifies the keys.
        if self.is_variable(iter_range) {
            return Err(CompileError::Unsupported(format!(
                "loops over {} itself, which is not supported",
                self.variable.name()
            )));
        }
        self.visit(iter_range)?;
        self.visit(accu_init)?;
        self.bound.extend([comprehension.iter_var.as_str(), comprehension.accu_var.as_str()]);
        [loop_cond, loop_step, result].into_iter().try_for_each(|part| self.visit(part))?;
        self.bound.truncate(self.bound.len() - 2);
        Ok(())
    }
}

pub fn literal(node: &IdedExpr) -> Option<&str> {
    if let Expr::Literal(LiteralValue::String(text)) = &node.expr { Some(text.inner()) } else { None }
}

/// Returns whether the result may be a bool. This is false only where Kubernetes' type checker is certain to
/// agree. That checker does not treat a bare claim as a bool.
fn may_be_bool(node: &IdedExpr) -> bool {
    match &node.expr {
        Expr::Literal(value) => matches!(value, LiteralValue::Boolean(_)),
        Expr::Select(select) => select.test || !is_path(node),
        Expr::Call(call) if call.func_name == operators::CONDITIONAL => {
            call.args.iter().skip(1).all(may_be_bool)
        }
        Expr::Call(call) => !is_path(node) && library::may_give_bool(&library::callee(call).0),
        Expr::Comprehension(comprehension) => !matches!(comprehension.accu_init.expr, Expr::List(_)),
        _ => false,
    }
}

/// Returns whether `node` only selects a field or an element of a variable.
fn is_path(node: &IdedExpr) -> bool {
    match &node.expr {
        Expr::Ident(_) => true,
        Expr::Select(select) => is_path(&select.operand),
        Expr::Call(call) => call.func_name == operators::INDEX && call.args.first().is_some_and(is_path),
        _ => false,
    }
}
