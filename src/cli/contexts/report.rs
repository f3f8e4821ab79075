//! What a command did in each context, as a table or as JSON.

use std::{collections::BTreeMap, process::ExitCode};

use anyhow::ensure;
use serde::Serialize;
use serde_json::{Value, json};

use crate::{
    cli::{
        terminal,
        terminal::{Format, print},
    },
    common::util::text::{chain, some_of},
};

/// One row of a command that lists things.
pub trait Listed<const COLUMNS: usize>: Serialize {
    const HEADER: [&'static str; COLUMNS];

    fn cells(&self) -> [String; COLUMNS];

    /// Prints the rows of a single cluster.
    fn print_all(rows: &[Self], output: Format) -> anyhow::Result<()>
    where
        Self: Sized,
    {
        print(&match output {
            Format::Json => terminal::json(&rows)?,
            Format::Text => terminal::table(Self::HEADER, rows.iter().map(Self::cells)),
        })
    }
}

/// What a command did in one context.
#[derive(Default, Serialize)]
pub struct Done {
    /// Whether the command did all that it was asked to.
    ok: bool,
    message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    items: Option<Value>,
    /// The items as a table, in which the first row is the header.
    #[serde(skip)]
    table: Vec<Vec<String>>,
    /// Whether the cluster has nothing by the name that the command was given.
    #[serde(skip)]
    is_absent: bool,
}

impl Done {
    pub fn saying(message: impl Into<String>) -> Self {
        Self { ok: true, message: message.into(), ..Self::default() }
    }

    pub fn absent_if(self, is_absent: bool) -> Self {
        Self { is_absent, ..self }
    }

    pub fn missed_if(self, is_missed: bool) -> Self {
        Self { ok: !is_missed, ..self }
    }

    /// Adds items that only the JSON shows.
    pub fn with_items(self, items: &impl Serialize) -> Self {
        Self { items: Some(json!(items)), ..self }
    }

    pub fn with_rows<const COLUMNS: usize, R: Listed<COLUMNS>>(self, rows: &[R]) -> Self {
        let table = [R::HEADER.map(String::from)].into_iter().chain(rows.iter().map(R::cells));
        Self { table: table.map(Vec::from).collect(), ..self.with_items(&rows) }
    }
}

/// The result of every context.
#[derive(Default)]
pub struct ContextsReport {
    contexts: BTreeMap<String, Done>,
    /// The failures that belong to no single context.
    problems: Vec<String>,
}

impl ContextsReport {
    pub(super) fn add(&mut self, context: &str, result: anyhow::Result<Done>) {
        let done = result.unwrap_or_else(|error| Done::saying(chain(error.as_ref())).missed_if(true));
        self.contexts.insert(context.into(), done);
    }

    pub(super) fn fail(&mut self, problem: String) {
        self.problems.push(problem);
    }

    /// Makes the command fail if no cluster has `what`, whose name is then probably misspelled.
    pub fn expecting(mut self, what: &str) -> Self {
        if self.contexts.values().all(|done| done.is_absent || !done.ok) {
            self.fail(format!("no cluster that answered knows {what}"));
        }
        self
    }

    /// Prints the report, and fails if any context was missed.
    pub fn finish(mut self, output: Format) -> anyhow::Result<ExitCode> {
        let missed: Vec<_> =
            self.contexts.iter().filter(|(_, done)| !done.ok).map(|(name, _)| &**name).collect();
        print(&match output {
            Format::Text => self.text(),
            Format::Json => terminal::json(&self.json(&missed))?,
        })?;
        if !missed.is_empty() {
            let all = self.contexts.len();
            self.problems.push(format!(
                "{} of {all} contexts were missed: {}",
                missed.len(),
                some_of(&missed)
            ));
        }
        ensure!(self.problems.is_empty(), "{}", self.problems.join(". "));
        Ok(ExitCode::SUCCESS)
    }

    fn json(&self, missed: &[&str]) -> Value {
        #[derive(Serialize)]
        struct Entry<'a> {
            context: &'a str,
            #[serde(flatten)]
            done: &'a Done,
        }
        let contexts: Vec<_> = self.contexts.iter().map(|(context, done)| Entry { context, done }).collect();
        let ok = missed.is_empty() && self.problems.is_empty();
        json!({"ok": ok, "missed": missed, "problems": self.problems, "contexts": contexts})
    }

    /// Returns the items of all contexts, if there are any, and then one line for each context.
    fn text(&self) -> String {
        let with_context = |context: &str, cells: &[String]| [&[context.to_owned()], cells].concat();
        let mut items = Vec::new();
        for (context, done) in &self.contexts {
            let Some((header, rows @ [_, ..])) = done.table.split_first() else { continue };
            if items.is_empty() {
                items.push(with_context("CONTEXT", header));
            }
            items.extend(rows.iter().map(|row| with_context(context, row)));
        }
        let line = |(context, done): (&String, &Done)| {
            [if done.ok { "ok" } else { "FAIL" }.to_owned(), context.clone(), done.message.clone()]
        };
        let lines = terminal::table(["STATUS", "CONTEXT", "RESULT"], self.contexts.iter().map(line));
        if items.is_empty() { lines } else { format!("{}\n{lines}", terminal::columns(items)) }
    }
}
