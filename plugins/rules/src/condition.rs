//! A rule's `when`: parsing it, evaluating it, and saying where it is wrong.

use cel::common::ast::{Expr, LiteralValue};
use cel::common::types::CelBool;
use cel::parser::{Expression, PrattParser};
use cel::{Context, ExecutionError};
use hostler_sdk::Snapshot;

use crate::facts::{self, Value};
use crate::functions;
use crate::rule::Rule;

/// What people write by habit, by the words of the parser's error, and what CEL wants.
const HABITS: [(&str, &str); 5] = [
    ("'='", "write == to compare"),
    ("'and'", "write &&"),
    ("'or'", "write ||"),
    ("'not'", "write !"),
    (
        "trailing characters",
        "write a unit as quantity(\"8GiB\") or duration(\"24h\")",
    ),
];

/// What is wrong with one node of a condition.
pub struct Mistake {
    pub node: u64,
    pub message: String,
}

pub fn mistake(node: &Expression, message: String) -> Mistake {
    Mistake { node: node.id, message }
}

pub fn written_text(node: &Expression) -> Option<&str> {
    match &node.expr {
        Expr::Literal(LiteralValue::String(text)) => Some(text.inner()),
        _ => None,
    }
}

pub fn parse(source: &str) -> Result<Expression, String> {
    PrattParser::new().parse(source).map_err(|failure| {
        let first = &failure.errors[0];
        let mut message = first.msg.trim_start_matches("Syntax error: ").to_owned();
        if let Some(lookalike) = source.chars().find(|c| "“”‘’\u{a0}".contains(*c)) {
            message += &format!(" (it has {lookalike:?}, where CEL wants a plain quote or space)");
        } else if let Some((_, advice)) = HABITS.iter().find(|(habit, _)| message.contains(habit)) {
            message += &format!("; {advice}");
        }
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

/// The functions that `condition` can call, with these variables.
pub fn context(condition: &Expression, variables: Vec<(&str, Value)>) -> Context<'static, 'static> {
    // Setting up CEL's own functions takes longer than most conditions do. Its operators need none of that.
    let is_cels_own = |name: &&str| name.starts_with(char::is_alphabetic) && !functions::is_ours(name);
    let mut context = if condition.references().functions().iter().any(is_cels_own) {
        Context::default()
    } else {
        Context::empty()
    };
    functions::add_to(&mut context);
    for (name, value) in variables {
        context.add_variable_as_val(name, value);
    }
    context
}

pub fn holds(rule: &Rule, snapshot: &Snapshot) -> Result<bool, String> {
    let condition = parse(&rule.when)?;
    let context = context(&condition, facts::variables(rule.hook, Some(snapshot)));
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
        // A fact's name comes with its group.
        ExecutionError::NoSuchKey(key) if !key.contains('.') => {
            format!("there is no key `{key}`; label({key:?}) is empty for a label that is missing")
        }
        ExecutionError::NoSuchKey(name) => format!("`{name}` is unknown here, and the rule does not ask with has()"),
        ExecutionError::UndeclaredReference(name) => format!("there is no function `{name}`"),
        ExecutionError::FunctionError { function, message } => format!("{function}(): {message}"),
        ExecutionError::NoSuchOverload(overload) => {
            let function = overload.function().trim_matches(['_', '@']);
            format!("`{function}` does not take ({})", overload.argument_types().join(", "))
        }
        ExecutionError::UnsupportedBinaryOperator(operator, left, right) => {
            let (left, right) = (left.type_of(), right.type_of());
            format!("`{operator}` does not take ({left}, {right}); int() and double() convert a value")
        }
        other => other.to_string(),
    }
}
