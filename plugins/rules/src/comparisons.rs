//! Comparisons that CEL allows, and that would make a rule which silently never applies, or applies wrongly.

use cel::common::ast::{CallExpr, Expr, operators};
use cel::common::types::{CelList, Kind};
use cel::common::value::Val;
use cel::parser::Expression;
use regex_lite::Regex;

use crate::condition::{Mistake, mistake, written_text};
use crate::facts::{Group, Value, text_of};
use crate::functions::WEEKDAYS;
use crate::rule::Rule;

/// The texts that always have one form: their sample, that form, and an example.
const FORMS: [(&str, &str, &str); 3] = [
    (
        "request.caller",
        "^(agent|unix:.+|tls:.+)$",
        r#""unix:root", "tls:coder" or "agent""#,
    ),
    ("clock()", r"^([01]\d|2[0-4]):[0-5]\d$", r#""09:30""#),
    ("date()", r"^\d{4}-\d\d-\d\d$", r#""2027-12-24""#),
];

/// `samples` are those of the call's operands. A text's sample is the name of its fact.
pub fn check(rule: &Rule, node: &Expression, call: &CallExpr, samples: &[Value]) -> Result<(), Mistake> {
    let ([left_node, right_node], [left, right]) = (&call.args[..], samples) else {
        return Ok(());
    };
    let others = match call.func_name.as_str() {
        operators::EQUALS | operators::NOT_EQUALS => {
            check_can_be_equal(node, left.as_ref(), right.as_ref())?;
            std::slice::from_ref(right)
        }
        operators::IN => {
            let items = right.downcast_ref::<CelList>().map_or(&[][..], CelList::inner);
            for item in items {
                check_can_be_equal(node, left.as_ref(), item.as_ref())?;
            }
            items
        }
        operators::LESS | operators::LESS_EQUALS | operators::GREATER | operators::GREATER_EQUALS => {
            check_has_order(rule, node, left.as_ref())?;
            check_has_order(rule, node, right.as_ref())?;
            std::slice::from_ref(right)
        }
        _ => return Ok(()),
    };
    for other in others {
        check_written_texts(rule, other.as_ref(), left_node)?;
    }
    check_written_texts(rule, left.as_ref(), right_node)
}

/// No fact is ever null, and groups of facts are compared by their facts.
fn check_can_be_equal(node: &Expression, one: &dyn Val, other: &dyn Val) -> Result<(), Mistake> {
    let is_number = |value: &dyn Val| matches!(value.get_type().kind(), Kind::Int | Kind::UInt | Kind::Double);
    let is_alike = one.get_type().kind() == other.get_type().kind() && one.downcast_ref::<Group>().is_none();
    if is_alike || (is_number(one) && is_number(other)) {
        return Ok(());
    }
    let (one, other) = (one.get_type().name(), other.get_type().name());
    Err(mistake(
        node,
        format!("values of type {one} and {other} cannot be compared"),
    ))
}

/// To CEL, "destroy" is less than "shutdown".
fn check_has_order(rule: &Rule, node: &Expression, sample: &dyn Val) -> Result<(), Mistake> {
    let fact = text_of(sample).unwrap_or_default();
    let Some(words) = words_of(rule, fact) else {
        return Ok(());
    };
    let words = words.join(", ");
    let message =
        format!("`{fact}` would be compared by the alphabet; write `in [...]` with those of {words} that you mean");
    Err(mistake(node, message))
}

/// `None` for a fact that can be any text.
fn words_of<'a>(rule: &'a Rule, fact: &str) -> Option<Vec<&'a str>> {
    match rule.words.get(fact) {
        Some(words) => Some(words.iter().map(String::as_str).collect()),
        None => (fact == "weekday()").then(|| WEEKDAYS.to_vec()),
    }
}

/// The fact of which this is a sample can have each text that is written in `node`.
fn check_written_texts(rule: &Rule, sample: &dyn Val, node: &Expression) -> Result<(), Mistake> {
    if let Expr::List(list) = &node.expr {
        return list
            .elements
            .iter()
            .try_for_each(|item| check_written_texts(rule, sample, item));
    }
    let (Some(fact), Some(text)) = (text_of(sample), written_text(node)) else {
        return Ok(());
    };
    if let Some(words) = words_of(rule, fact).filter(|words| !words.contains(&text)) {
        let words = words.join(", ");
        return Err(mistake(
            node,
            format!("`{fact}` is never {text:?}; it is one of {words}"),
        ));
    }
    for (name, form, example) in FORMS {
        if name == fact && !Regex::new(form).expect("a valid pattern").is_match(text) {
            return Err(mistake(
                node,
                format!("`{fact}` is never {text:?}; it is written as {example}"),
            ));
        }
    }
    Ok(())
}
