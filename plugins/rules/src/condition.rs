//! A rule's `when`: parsing it, evaluating it, and saying where it is wrong.

use cel::common::types::CelBool;
use cel::parser::{Expression, PrattParser};
use cel::{Context, ExecutionError};
use hostler_sdk::Snapshot;

use crate::facts::{self, Value};
use crate::functions;
use crate::rule::Rule;

pub fn parse(source: &str) -> Result<Expression, String> {
    PrattParser::new().parse(source).map_err(|failure| {
        let first = &failure.errors[0];
        let message = first.msg.trim_start_matches("Syntax error: ");
        let message = match source.chars().find(|c| "“”‘’\u{a0}".contains(*c)) {
            Some(lookalike) => format!("{message} (it has {lookalike:?}, where CEL wants a plain quote or space)"),
            None => message.to_owned(),
        };
        match first.pos {
            (0, _) => format!("when: {message}"),
            (line, column) => format!("when: line {line}, column {column}: {message}"),
        }
    })
}

/// Puts the place of a node of the parsed `source` before `message`.
pub fn at_node(source: &str, node: u64, message: &str) -> String {
    // The parser tells where its nodes are only with an error, so it is given one after the end.
    let failure = PrattParser::new().parse(&format!("{source}\n)")).err();
    let places = failure.and_then(|failure| failure.errors.into_iter().find_map(|error| error.source_info));
    let offset = places.and_then(|places| places.offset_for(node));
    let Some(before) = offset.and_then(|(start, _)| source.get(..start as usize)) else {
        return format!("when: {message}");
    };
    let line = before.matches('\n').count() + 1;
    let column = before.chars().rev().take_while(|c| *c != '\n').count() + 1;
    format!("when: line {line}, column {column}: {message}")
}

/// CEL's own functions and Hostler's, with these variables.
pub fn context(variables: Vec<(&str, Value)>) -> Context<'static, 'static> {
    let mut context = Context::default();
    functions::add_to(&mut context);
    for (name, value) in variables {
        context.add_variable_as_val(name, value);
    }
    context
}

pub fn holds(rule: &Rule, snapshot: &Snapshot) -> Result<bool, String> {
    let condition = parse(&rule.when)?;
    let context = context(facts::variables(rule.hook, Some(snapshot)));
    let value = cel::Value::resolve_val(&condition, &context).map_err(|error| describe(&error))?;
    match value.downcast_ref::<CelBool>() {
        Some(holds) => Ok(*holds.inner()),
        None => Err(format!(
            "its condition is of type {}, not bool",
            value.get_type().name()
        )),
    }
}

/// An error of CEL in the words of a rule.
pub fn describe(error: &ExecutionError) -> String {
    match error {
        ExecutionError::NoSuchKey(name) => format!("`{name}` is unknown here, and the rule does not ask with has()"),
        ExecutionError::UndeclaredReference(name) => format!("there is no function `{name}`"),
        ExecutionError::FunctionError { function, message } => format!("{function}(): {message}"),
        ExecutionError::NoSuchOverload(overload) => {
            let function = overload.function().trim_matches(['_', '@']);
            format!("`{function}` does not take ({})", overload.argument_types().join(", "))
        }
        ExecutionError::UnsupportedBinaryOperator(operator, left, right) => {
            format!("`{operator}` does not take ({}, {})", left.type_of(), right.type_of())
        }
        other => other.to_string(),
    }
}
